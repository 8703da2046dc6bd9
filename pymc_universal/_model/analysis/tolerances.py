"""The thresholds and the tables of the proofs from a graph. A wrong proof leaves a peak unfound."""

import numpy as np

#: The densities that are log-concave in a location, and the place of that argument. Any other
#: family here would have its rival peaks go unsearched.
CONCAVE_IN_LOCATION = {"Gumbel": 0, "Laplace": 0, "Logistic": 0, "LogNormal": 0, "Normal": 0}
#: The same, in the logit, softmax, probit or cloglog of a probability.
CONCAVE_IN_LINK = {"Bernoulli": 0, "Binomial": 1, "Categorical": 0, "Multinomial": 1}
#: The same, in the log of an argument.
CONCAVE_IN_LOG = {"Exponential": 0, "Gamma": 1, "Poisson": 0, "WeibullBeta": 1}
#: The same, in one over the spread and the location over it, even if censored (Pratt, 1981).
CONCAVE_WITH_SPREAD = {*CONCAVE_IN_LOCATION, "WeibullBeta"}

#: The relative rounding error of the large terms that cancel in a log-density. Lower, a numerator
#: can gain from rounding, and a denominator lose.
CANCELLING_ERROR = 1.5e-14
#: The most free parameters. The Hessian that verifies a maximum is a dense matrix of this size.
MAX_PARAMETERS = 2_000
#: A joint transform with a larger second difference along a coordinate is nonlinear in it. Higher,
#: a coordinate that can run off to a boundary is searched as if it could not.
MIN_SECOND_DIFFERENCE = 1e-9

#: Radians by which the rows' phases spread across one subregion, which has one local fit. Higher, a
#: subregion holds several peaks.
HALF_CYCLE = np.pi
#: Times count as a regular grid, whose frequencies repeat, if they span fewer steps than this.
#: Higher, irregular times pass for a grid, and frequencies beyond its first cycle go unsearched.
MAX_GRID = 1e4
#: In steps, how far each may be from that grid. Higher has the same effect.
GRID_ERROR = 1e-3
#: The fewest distinct rates at which rows' phases move, for a frequency. Higher, some are missed.
MIN_RATES = 3
