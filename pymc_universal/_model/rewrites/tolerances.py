"""The thresholds of the rewrites that bear on validity."""

# Priors that were computed from the outcomes. One that is missed carries D0 into the estimate.
#: The relative error within which a constant matches a statistic. Lower, some are missed.
MATCH_ERROR = 1e-9
#: A constant with no more significant digits is the user's own. Higher, some are missed.
ROUND_DIGITS = 2
#: A lone bound with no more significant digits is the user's own. Higher, some are missed.
BOUND_DIGITS = 4
#: An array with more entries is the user's own. Lower, some are missed.
MAX_PRIOR_ENTRIES = 20

#: In a Potential, an array within this share of its range of a function of the outcomes is that
#: function. Lower, it stays a covariate, and gives the outcomes away.
FUNCTION_ERROR = 1e-9
#: A covariate whose rank correlation with an entry of its row is this near 1 is that entry. If it
#: is missed, the entries are checked in an order in which one predicts itself.
SAME_RANKS = 1e-9
#: The fewest scores of a factor. Lower, short arrays of constants become effects, and their prior
#: becomes part of the null.
FEWEST_SCORES = 20
#: A covariance this small is the jitter that lets a kernel be factored. Higher, a null drops
#: effects that it really has.
JITTER = 1e-4
#: An eigenvalue of a map's Laplacian below this belongs to a connected region's mean. Higher, an
#: ICAR loses directions in which it varies.
ZERO_EIGENVALUE = 1e-9
#: In steps, how far an outcome may be from its place on a grid. Higher, outcomes that were never
#: rounded are given the probabilities of intervals that overlap.
GRID_ERROR = 1e-3

# Quantile functions, through which effects are integrated. An error here is one in the likelihood.
#: The width of a panel of the interpolant, in standard deviations. Wider, it errs by over 1e-6.
PANEL_WIDTH = 2.0
#: The Chebyshev nodes of a panel. Fewer, it errs by over 1e-6 for shapes down to 0.1.
N_NODES = 12
#: In standard deviations, where the interpolant ends. Higher, a tail's probability underflows.
FARTHEST = 36.0
#: Above this shape, an expansion about the Normal is more accurate than SciPy's inverse.
LARGE_SHAPE = 1e5
#: A quantile below this is given by the first term of its CDF's series, as SciPy's underflows.
TINY_QUANTILE = 1e-100
