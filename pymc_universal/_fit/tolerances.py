"""The constants of the search for a maximum. A wrong one could leave a peak unfound."""

#: Nats left when a local fit is first compared with the others.
ROUGH = 1e-4
#: Nats left at which one more Newton step predicts a peak's height to well within `SAME`.
NEARLY_THERE = 0.03
#: A climb has arrived at a known peak if it is at most the first below it, in nats, and Newton's
#: step lands within the second of it, in standard errors. Higher values could end a climb that was
#: bound for another peak.
ARRIVAL_DEPTH, ARRIVAL_MISS = 0.5, 0.2
#: Local fits that end this close in value are taken to have found one peak.
SAME = 5e-3
#: A rough fit within this many nats of the best is finished and verified.
CONTENDER = 1.0
#: A search that has not settled after this many starts has failed.
MAX_STARTS = 600
#: Starts in a row that must gain nothing. Fewer are needed if a search of similar data
#: has supplied its peaks, and fewer still if that found only one and the rows are plentiful.
PATIENCE, SHARED_PATIENCE, REGULAR_PATIENCE = 24, 10, 4
#: The first and the last of those, where the peak is on the edge of a support.
EDGE_PATIENCE, REGULAR_EDGE_PATIENCE = 12, 1
#: Where only a few scales can give another peak, fits start this far along each log.
SCALE_JUMPS = (-3.0, 2.0)
#: A scale of latent values is scanned if it moves far within this many standard errors.
SCALE_RADIUS = 2.0
#: The pairs of nonlinear parameters whose values a thorough search tries swapping.
MAX_EXCHANGES = 15
#: The points that a thorough search scans, for each pair of nonlinear parameters and in
#: all, and the best of them from which it climbs.
SCANNED_POINTS, MOST_SCANNED_POINTS, BEST_OF_SCAN = 200, 2_000, 5
#: Rows for each parameter that count as plentiful.
PLENTIFUL = 15
#: Further idle starts for each rival peak, and the most that they can add.
PER_RIVAL, MOST_FOR_RIVALS = 8, 150
#: A peak more than this many nats below the best is not one of its crowd.
RELEVANT = 12.0
#: A climb that far below has stalled if it gains under the first, in nats, over the second many
#: rounds. A larger gain or fewer rounds could end one that is on a long way up to the highest peak.
RIVAL_GAIN, RIVAL_ROUNDS = 0.1, 8
#: The most that the chance may be of one more start finding a new peak.
UNSEEN = 0.05
#: Up to this many subregions are each searched in full.
FEW_SUBREGIONS = 12
#: Of more subregions, this many of the best are searched in full at a time.
CONTENDERS = 3
#: A coordinate that has moved this far may have slid along a level ridge.
SLID = 1e6
#: Nats that holding it still may lose, to rounding error, if the ridge is level.
LEVEL = 1e-2
#: A fit has lost its digits if this relative change moves its value by more than that.
LAST_DIGITS = 2e-15
#: The coordinates that are held still, one after another, before such a fit is given up.
MOST_HELD = 8

#: Nats above a density as wide as the data, at which a fit that never ends has collapsed.
DEGENERATE = 12.0
#: Nats above a density as wide as the value itself. Floats are no finer.
RESOLUTION = 30.0

#: A log or a logit this far from the best peak is on that peak's plateau, and is no rival.
ON_PLATEAU = 12
#: A smooth climb that stalls below the best peak, with a log this far from its value
#: there, has met rounding error on a plateau. It is not finished by the ellipsoid method.
FAR_LOG = 15.0

#: A log or logit that can move farther than the first is scanned, up to the second many.
WEAK_SCALE, MOST_SCANNED = 1.2, 3
#: The step of a scan, and the steps that it takes down and up from the plateau's edge.
SCAN_STEP, STEPS_DOWN, STEPS_UP = 0.7, 6, 9

#: A fit rests on a bound if it loses at most this many nats on moving there.
RESTING = 1e-2
#: A bound may hide a higher peak if a fit loses at most this many nats on moving there.
NEAR_BOUND = 12.0
#: A fit has run to a bound if it keeps at most this share of the prior's distance from it.
RUN_TO_BOUND = 1e-4
#: A log or logit with a smaller standard error has not run to a bound, which gives 1.
FIRM_ERROR = 0.25
#: That is believed only this near 0. On a plateau, a flat direction can hide a standard error.
FIRM_REACH = 4.0
#: The most steps that an integer or a switchpoint takes past its bound.
MAX_STEPS_PAST_BOUND = 500

#: Singular values below this share of the largest are the error of finite differences.
RANK_ERROR = 1e-7

#: Signed coordinates up to which every pair is reflected. With more, a set can miss the piece that
#: changing just two signs gives, unless a start reaches it.
MOST_REFLECTED_IN_PAIRS = 8
#: The peaks as high as the best that a search reports. A set can miss the piece at any other.
MOST_TIED = 5
#: A log or logit with a larger standard error is on a plateau, and does not tell two peaks apart.
WEAK_LOG_ERROR = 0.9
