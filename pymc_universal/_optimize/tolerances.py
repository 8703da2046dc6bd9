"""The optimisers' constants that bear on validity. A wrong one could pass a slope for a peak."""

#: The share of the whole curvature that is added in every direction, which keeps Newton's step
#: finite where a function is level. It is a few hundred times the curvature's rounding error.
RIDGE = 1e-13
#: Where a function may not be concave, the least eigenvalue at a peak, as a share of the largest.
FIRM_EIGENVALUE = 1e-8
#: A log or a logit with a larger standard error may be on a plateau, with much to gain inside.
LONGEST_LOG_ERROR = 1.0
