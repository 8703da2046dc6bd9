"""The Bayes factor against a Normal linear null, with flat priors on its coefficients and log σ.

It is the ratio of two densities of the null's residuals, or of their direction if σ is free. Those
have one law under the whole null, so the factor has a mean of 1 under every member.
"""

import functools
import math

import numpy as np
from scipy import optimize, special, stats

from pymc_universal._invariant.tolerances import END_PRECISION

#: Powers of 2 by which a g-prior's variance is spread about its centre, and their weights.
OCTAVES = np.arange(-3, 40)
LOG_WEIGHTS = special.log_softmax(-2 * np.log1p(np.abs(OCTAVES)))
FARTHEST_END = 1e6  # standard errors; an interval that holds this is unbounded


def log_bayes_factor(
    reduction: np.ndarray, remainder: np.ndarray, log_determinant: np.ndarray, degrees: float
) -> np.ndarray:
    """Compare residuals r of covariance σ²V with the null's, of covariance σ²I.

    Parameters
    ----------
    reduction, remainder : numpy.ndarray
        rᵀr - rᵀV⁻¹r, and rᵀV⁻¹r. Both are asked for, since either difference may cancel.
    log_determinant : numpy.ndarray
        That of V. These three are broadcast together.
    degrees : float
        The residuals' degrees of freedom; infinite if σ is known to be 1.
    """
    if degrees == math.inf:
        return (reduction - log_determinant) / 2
    return (degrees * np.log1p(reduction / remainder) - log_determinant) / 2


def along_axes(
    squares: np.ndarray, unexplained: float, variances: np.ndarray, degrees: float
) -> np.ndarray:
    """Return the log factor of priors that add variance along some orthonormal axes.

    `squares` are the squared coordinates of the residuals, and `variances` are in units of σ².
    Both have shape (..., n_axes). `unexplained` is the sum of squares beyond the axes.
    """
    shrunk = squares / (1 + variances)
    reduction = (shrunk * variances).sum(axis=-1)
    remainder = unexplained + shrunk.sum(axis=-1)
    return log_bayes_factor(reduction, remainder, np.log1p(variances).sum(axis=-1), degrees)


def detectable_variance(n_added: int) -> float:
    """Return about the g that suits an effect which a test of this many columns can just see."""
    return (10 + 5 * math.sqrt(n_added)) / max(n_added, 1)


def log_e_value(
    explained: float, unexplained: float, n_added: int, degrees: float, sign: float = 0
) -> float:
    """Test against added columns, under a fixed mixture of g-priors on β / σ.

    The sums of squares are those of the null's residuals within the columns' span and beyond it.
    With one column, the prior may be on one sign of β only. `sign` is then 1 if the estimate has
    that sign, and -1 if not. The e-value rises with the t statistic, so it holds too against every
    β of the other sign.
    """
    g = detectable_variance(n_added) * 2.0**OCTAVES
    reduction = explained * g / (1 + g)
    remainder = unexplained + explained / (1 + g)
    logs = log_bayes_factor(reduction, remainder, n_added * np.log1p(g), degrees)
    if sign:
        # Half of the prior has twice the weight, times that half's share of the posterior.
        z = sign * np.sqrt(reduction)
        if degrees == math.inf:
            logs += math.log(2) + special.log_ndtr(z)
        else:
            logs += math.log(2) + stats.t.logcdf(z / np.sqrt(remainder / degrees), degrees)
    return float(np.logaddexp.reduce(LOG_WEIGHTS + logs))


def of_t_statistic(t: float, degrees: float, side: int = 0) -> float:
    """Return the log e-value of one column; with a `side`, against positive or negative β only.

    `degrees` are those of the t statistic, and so one fewer than the null's residuals have.
    """
    return log_e_value(t**2, degrees, 1, degrees + 1, side * math.copysign(1, t))


@functools.lru_cache
def critical_t(log_threshold: float, degrees: float) -> float:
    """Return the size of t statistic from which the two-sided log e-value passes a threshold."""

    def excess(t: float) -> float:
        return of_t_statistic(t, degrees) - log_threshold

    if excess(FARTHEST_END) <= 0:
        return math.inf
    return optimize.brentq(excess, 0, FARTHEST_END, xtol=END_PRECISION) + 10 * END_PRECISION
