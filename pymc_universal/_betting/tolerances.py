"""The constants that bear on the validity of the model-free methods."""

import numpy as np

#: Nats taken off a log wealth before a bound is raised. With none, rounding could narrow a set.
WEALTH_MARGIN = 1e-9
#: Added to a payoff, in units of the data's scale. With none, rounding could make one negative,
#: and to clip that at 0 would make the bet unfair.
PAYOFF_MARGIN = 1e-9
#: The distances from each end and minimum at which a payoff is examined. One that dips below 0
#: between or beyond them, unseen, is not a fair bet.
OUTWARD = np.geomspace(1e-9, 1e12, 1200)
#: The lowest local minima of a payoff on that grid that are refined, and how often. With fewer,
#: the true minimum could be missed.
N_DIPS = 8
N_REFINEMENTS = 6
#: The relative error allowed in a population's size times a quantile. With none, rounding down
#: could leave the null one event fewer than it allows.
COUNT_ROUNDING = 1e-12
#: The most of its wealth that a bet on a ratio can lose on a row. At 1, the quadratic bound on the
#: log wealth fails.
MOST_LOST = 0.9

#: With only a finite variance: the largest stake, over the running standard deviation, and the rows
#: that come before any bet. Larger or earlier stakes raise the error rate in finite samples.
LARGEST_STAKE = 0.2
UNSTAKED_ROWS = 50

#: The error allowed in the sum of a row's propensities, as when thirds are written as 0.333. A
#: larger one would accept propensities that bias the weights.
SUM_ERROR = 2e-3
#: The e-value at which the arms' counts refute the propensities. Right ones reach it once in so
#: many times, and a higher one lets more wrong ones through.
COUNTS_E_VALUE = 1e4
#: A covariate that is the outcome or the arm would bias the comparison. It is refused if their
#: correlation is above this,
LEAK_CORRELATION = 0.9999
#: unless that could be chance, with fewer rows than this or fewer values off the median than that.
LEAK_ROWS = 40
LEAK_UNUSUAL_VALUES = 6
