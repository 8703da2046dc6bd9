"""The optimisers' constants that bear on validity. A wrong one could pass a slope for a peak."""

#: The share of the whole curvature that is added in every direction, which keeps Newton's step
#: finite where a function is level. It is a few hundred times the curvature's rounding error.
RIDGE = 1e-13
#: Where a function may not be concave, the least eigenvalue at a peak, as a share of the largest.
FIRM_EIGENVALUE = 1e-8
#: A log or a logit with a larger standard error may be on a plateau, with much to gain inside.
LONGEST_LOG_ERROR = 1.0

#: Nats. A climb ends when less than this is left to gain, and it joins the gap.
TOLERANCE = 1e-10

#: Nats. A point with no progress is a maximum only if the predicted gain is below the
#: first, or is explained by the objective's noise and below the second. That gain joins the gap.
NEGLIGIBLE_GAIN, MAX_NOISY_GAIN = 1e-6, 1e-2
#: Whitened curvature is 1 at a regular maximum. Below this, the predicted gain cannot be
#: trusted, and the direction is scanned for higher ground.
FIRM_CURVATURE = 0.5
#: A curvature that falls below the second over this many standard errors was a kink's.
KINK_STEP, KINK_CURVATURE = 0.03, 0.2
#: Nats that a step along one coordinate is sized to gain, if its slope holds.
AXIS_GAIN = 1e-3
#: A scan takes changes within the first, in nats, as level ground. It ends at a fall of
#: less than the second, which is the start of a smooth descent, or after the third in length.
LEVEL, GENTLE_FALL, LONGEST_SCAN = 1e-8, 1e-4, 1e3

#: Nats. The constraints count as met once moving onto them would cost less than the first
#: (plus rounding error), or once that cost and the last round's change are within the second.
CONSTRAINT_MET, CONSTRAINT_SETTLED = 1e-8, 1e-6
#: The relative error within which a point on a plane must meet its equations.
ON_PLANE = 1e-11

#: Only what lies in an ellipsoid is bounded. Its first radii are this many times the step
#: that changes the objective by a nat, or for a log or a logit the second number.
ELLIPSOID_REACH, ELLIPSOID_LOG_RADIUS = 100.0, 0.5
#: Nats. A fresh ellipsoid that gains less ends the search. The gain joins the gap.
NO_GAIN = 100 * TOLERANCE
#: Nats. An ellipsoid that can shrink no further verifies a maximum only within this gap.
MAX_ELLIPSOID_GAP = 1e-3

#: The relative size of the last Newton step onto a surface. Its square is about the error left.
SOLVED = 1e-7
