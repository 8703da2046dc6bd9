"""Serial correlation: residuals that resemble those of the rows next to them.

In a split, each row of D0 is given a density that leans toward its known neighbours: the row before
it, and the row after it if that is in D1. Each is normalised given D1 and the earlier rows of D0,
so their product is a density for D0. The correlation itself is learned on D1 alone.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from pymc_universal._check.residuals import Residuals
from pymc_universal._invariant import bayes_factor
from pymc_universal._invariant.regression import LinearNull
from pymc_universal._likelihood.interface import Likelihood
from pymc_universal._likelihood.outcome import Outcome

NAME = "serial correlation"
PRIOR_PAIRS = 6  # uncorrelated pairs that are added to D1's, to shrink its estimate toward 0
CLEAR = 2.0  # standard errors, from which a correlation is worth predicting D0 a second time
HIGHEST = 0.97  # correlation that is tried
WILDEST = 3.0  # residual that a neighbour follows, so that an outlier misleads only a little
N_SIZES, POSITIVE_SHARE = 16, 0.8  # of the correlations over which a Bayes factor is averaged


def applies(likelihood: Likelihood) -> bool:
    """Tell whether each row can be predicted from D1 and the rows above it, and from no others."""
    if likelihood.is_product:
        return True
    # A series of effects, or a joint draw, has a dependence of its own and is predicted by that.
    has_groups = likelihood.most_linked > 0 and not likelihood.predicts_in_order
    return has_groups and len(likelihood.outcomes) == 1


def follows_previous(rows: np.ndarray) -> np.ndarray:
    """Mark the rows that come straight after the one listed before them, with none missing."""
    return np.diff(rows, prepend=rows[:1]) == 1


def pairs(outcome: Outcome, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Given a value for each term, return those of adjacent rows: the earlier, and the later."""
    by_row = values.reshape(len(outcome), -1)
    later = np.flatnonzero(follows_previous(outcome.rows))
    return by_row[later - 1].ravel(), by_row[later].ravel()


@dataclass(frozen=True)
class Autoregression:
    """A first-order autoregression of the residuals, as learned from D1.

    Attributes
    ----------
    centre, variance : float
        Of the residuals. An interval counts as its mean, so a discrete outcome's vary less than 1.
    is_clear : bool
        Whether the correlation stands out from its own noise.
    known : numpy.ndarray
        D1's centred residuals by the user's row number, and NaN elsewhere. It has one spare row,
        which stands before the first and after the last.
    """

    correlation: float
    centre: float
    variance: float
    is_clear: bool
    known: np.ndarray

    @classmethod
    def learn(cls, outcome: Outcome, residuals: Residuals) -> "Autoregression":
        """Fit it to the adjacent pairs among some rows."""
        scores = np.clip(residuals.means, -WILDEST, WILDEST)
        centre = float(scores.mean())
        variance = float(scores.var())
        earlier, later = pairs(outcome, scores - centre)
        information = len(later) * variance * min(variance, 1) + PRIOR_PAIRS
        correlation = float(np.clip(earlier @ later / information, -HIGHEST, HIGHEST))
        by_row = (scores - centre).reshape(len(outcome), -1)
        known = np.full((max(outcome.length, outcome.rows.max() + 1) + 1, by_row.shape[1]), np.nan)
        known[outcome.rows] = by_row
        is_clear = abs(earlier @ later) > CLEAR * variance * math.sqrt(len(later))
        return cls(correlation, centre, min(variance, 1), bool(is_clear), known)

    def log_ratio(self, outcome: Outcome, residuals: Residuals) -> np.ndarray:
        """Return each outcome's log-density less the model's, for rows that D1 does not hold."""
        own = (np.clip(residuals.means, -WILDEST, WILDEST) - self.centre).reshape(len(outcome), -1)
        last = len(self.known) - 1
        before, after = (self.known[np.minimum(outcome.rows + step, last)] for step in (-1, 1))
        # Validity: a row may read the row of D0 before it, but never the row of D0 after it.
        later = np.flatnonzero(follows_previous(outcome.rows))
        before[later] = own[later - 1]
        neighbours = np.array([before.ravel(), after.ravel()])
        count = np.isfinite(neighbours).sum(axis=0)
        # The law of one step of a Gaussian autoregression, given none, one or both of these.
        explained = self.correlation**2 * self.variance
        overlap = 1 + explained * (count == 2)
        mean = self.correlation * np.nansum(neighbours, axis=0) / overlap
        sd = np.sqrt(1 - count * explained / overlap)
        log_slope = np.broadcast_to(-np.log(sd), residuals.ends.shape)
        return residuals.log_ratio([(1.0, (residuals.ends - mean) / sd, log_slope)])


def log_bayes_factor(null: LinearNull, outcome: Outcome, residuals: np.ndarray) -> float:
    """Test a Normal linear model against the same with AR(1) errors, over a fixed grid."""
    smallest = min(1.5 / math.sqrt(len(residuals)), 0.3)
    sizes = np.tanh(np.geomspace(smallest, math.atanh(HIGHEST), N_SIZES))
    weights = np.repeat([POSITIVE_SHARE, 1 - POSITIVE_SHARE], N_SIZES) / N_SIZES
    return float(logsumexp(log_ratios(null, outcome, residuals, np.r_[sizes, -sizes]), b=weights))


def log_ratios(
    null: LinearNull, outcome: Outcome, residuals: np.ndarray, correlations: np.ndarray
) -> np.ndarray:
    """Return the restricted log-likelihood at each correlation, less that at 0.

    That is the ratio of the two densities of the residuals, or of their direction if σ is free, so
    its mean is 1 under every member of the model.
    """
    both = np.c_[null.columns, residuals]
    earlier, later = (both[places] for places in pairs(outcome, np.arange(len(residuals))))
    plain = both.T @ both
    squares = earlier.T @ earlier + later.T @ later
    cross = earlier.T @ later
    found = []
    for rho in correlations:
        # The inner products of the columns and the residuals, under the errors' precision.
        gram = plain + (rho**2 * squares - rho * (cross + cross.T)) / (1 - rho**2)
        pivots = np.diag(np.linalg.cholesky(gram)) ** 2
        remainder = pivots[-1]
        log_determinant = np.log(pivots[:-1]).sum() + len(later) * math.log1p(-(rho**2))
        found.append(
            bayes_factor.log_bayes_factor(
                plain[-1, -1] - remainder, remainder, log_determinant, null.degrees_of_scale
            )
        )
    return np.array(found)
