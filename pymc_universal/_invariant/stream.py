"""The anytime-valid t-test and regression: the invariant e-value of the rows so far.

The residuals' direction has one law under the whole of a Gaussian linear null. Its density under
any fixed prior on the added coefficients, over that law's, is a martingale. Each prior here is a
g-prior of some first rows' covariates, so later rows never change it. It counts as 0 until those
rows have arrived, which only lowers the e-value.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import optimize
from scipy.special import logsumexp

from pymc_universal._invariant import bayes_factor
from pymc_universal._invariant.tolerances import (
    END_PRECISION,
    EXACT_FIT,
    RANK_ERROR_BEYOND,
    RANK_ERROR_OF_FIRST_ROWS,
)

#: The first prior comes from this many rows more than there are parameters. Each next has twice
#: as many more, and suits the effect that `REACH` times its rows can just show.
FIRST_ROWS, REACH = 2, 8
N_PRIORS = 40
#: Multiples of the first prior's variance, for effects that a handful of rows can show.
WIDER = 4.0 ** np.arange(4, 0, -1)
_WEIGHTS = (1 + np.abs(np.arange(-len(WIDER), N_PRIORS) - 5) / 3) ** -2.5
LOG_WEIGHTS = np.log(_WEIGHTS / _WEIGHTS.sum())


@dataclass(frozen=True)
class Regression:
    """Some rows of `[null's columns, added columns, outcomes]`, kept as a triangular factor."""

    factor: np.ndarray
    n_null: int
    n_rows: int = 0
    #: Whether the rows have shown every direction of the null.
    has_full_rank: bool = False

    def including(self, rows: np.ndarray) -> "Regression":
        """Take in more rows, of shape (n_rows, n_columns)."""
        factor = np.linalg.qr(np.vstack([self.factor, rows]), mode="r")
        size = self.n_null
        full = self.has_full_rank or _seen(factor[:, :size]).shape[1] == size
        return Regression(factor, size, self.n_rows + len(rows), full)

    def residuals(self) -> tuple[np.ndarray, int]:
        """Return what the null leaves of the other columns, and its degrees of freedom."""
        size = self.n_null
        if self.has_full_rank:
            return self.factor[size:, size:], self.n_rows - size
        seen = _seen(self.factor[:, :size])
        rest = self.factor[:, size:]
        return rest - seen @ (seen.T @ rest), self.n_rows - seen.shape[1]

    def prior(self) -> np.ndarray:
        """Return a square root of the added coefficients' g-prior, in units of σ."""
        added = self.residuals()[0][:, :-1]
        lengths = np.linalg.norm(self.factor[:, self.n_null : -1], axis=0)
        scales = np.divide(1, lengths, out=np.zeros_like(lengths), where=lengths > 0)
        _, values, right = np.linalg.svd(added * scales, full_matrices=False)
        count = int((values > RANK_ERROR_BEYOND).sum())
        g = bayes_factor.detectable_variance(count) / REACH
        root = np.zeros((len(scales), len(scales)))
        root[:, :count] = scales[:, None] * right[:count].T / values[:count] * math.sqrt(g)
        return root


def _seen(columns: np.ndarray) -> np.ndarray:
    """Return a basis for the directions of the null that some rows show."""
    left, values, _ = np.linalg.svd(columns, full_matrices=False)
    return left[:, values > RANK_ERROR_OF_FIRST_ROWS]


@dataclass(frozen=True)
class InvariantLook:
    """The evidence at one look, against any value of the first added coefficient.

    Attributes
    ----------
    explained, slope : numpy.ndarray
        The outcomes' residuals, and the first column's, in the span of the added columns.
        Shape (n_added,).
    unexplained : float
        The sum of squares beyond that span.
    axes, variances : numpy.ndarray
        For each prior, its principal axes in that span and the variance that it adds along each.
        Shapes (n_priors, n_added, n_added) and (n_priors, n_added).
    degrees : float
        Those of the residuals; infinite if σ is known.
    """

    explained: np.ndarray
    slope: np.ndarray
    unexplained: float
    axes: np.ndarray
    variances: np.ndarray
    degrees: float

    @classmethod
    def of(cls, rows: Regression, priors: Sequence[np.ndarray], scaled: bool) -> "InvariantLook":
        """Reduce the rows so far."""
        left, degrees = rows.residuals()
        # Rows of zeros make the factor square however few the data are.
        factor = np.linalg.qr(np.vstack([left, np.zeros((left.shape[1],) * 2)]), mode="r")
        roots = np.array([*(priors[0] * math.sqrt(each) for each in WIDER), *priors])
        axes, values, _ = np.linalg.svd(factor[:-1, :-1] @ roots)
        # Residuals that are rounding error would otherwise be scaled up into evidence.
        noise = (EXACT_FIT * np.linalg.norm(rows.factor[:, -1])) ** 2 + 1e-300
        unexplained = factor[-1, -1] ** 2 + noise
        degrees_of_scale = degrees if scaled else math.inf
        return cls(factor[:-1, -1], factor[:-1, 0], unexplained, axes, values**2, degrees_of_scale)

    def log_e_value(self, value: float = 0.0) -> float:
        """Test that the first added coefficient has this value, and any others are 0."""
        squares = ((self.explained - value * self.slope) @ self.axes) ** 2
        logs = bayes_factor.along_axes(squares, self.unexplained, self.variances, self.degrees)
        return float(logsumexp(LOG_WEIGHTS[: len(logs)] + logs))

    def interval(self, alpha: float) -> tuple[float, float]:
        """Return the values that are not rejected, if there is one added column."""
        if not self.variances.any():
            return -math.inf, math.inf
        estimate = self.explained[0] / self.slope[0]
        error = 1 / abs(self.slope[0])
        if self.degrees < math.inf:
            error *= math.sqrt(self.unexplained / max(self.degrees - 1, 1))

        def excess(log_distance: float) -> float:
            return self.log_e_value(estimate + math.exp(log_distance) * error) + math.log(alpha)

        farthest = math.log(bayes_factor.FARTHEST_END)
        if excess(farthest) < 0:
            return -math.inf, math.inf
        log_distance = optimize.brentq(excess, -farthest, farthest, xtol=END_PRECISION)
        width = error * math.exp(log_distance + 10 * END_PRECISION)
        return estimate - width, estimate + width
