"""Closed forms for Gaussian linear models."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import stats
from scipy.special import logsumexp

#: Powers of 2 by which the prior's variance is spread about its centre, and their weights.
OCTAVES = np.arange(-3, 40)
LOG_WEIGHTS = -2 * np.log1p(np.abs(OCTAVES)) - logsumexp(-2 * np.log1p(np.abs(OCTAVES)))
#: Validity: a direction dropped from a null would count as evidence, so only rounding error goes.
RANK_ERROR = 1e-14
#: Validity: the same for what lies beyond another span. A model that follows a null's directions to
#: within this is taken to follow them exactly.
RANK_ERROR_BEYOND = 1e-9


def span(columns: np.ndarray, beyond: np.ndarray | None = None) -> np.ndarray:
    """Return orthonormal columns for a span, less an orthonormal one, whatever their units."""
    lengths = np.linalg.norm(columns, axis=0)
    columns = columns[:, lengths > 0] / lengths[lengths > 0]
    if beyond is not None:
        for _ in range(2):
            columns = columns - beyond @ (beyond.T @ columns)
    left, values, _ = np.linalg.svd(columns, full_matrices=False)
    error = RANK_ERROR if beyond is None else RANK_ERROR_BEYOND
    return left[:, values > error * max(columns.shape[1], 10)]


@dataclass(frozen=True)
class LinearNull:
    """The distributions of ``offset + weights * (columns @ γ + σ * noise)``, for every γ and σ.

    Attributes
    ----------
    offset, weights : numpy.ndarray
        The mean and the scale of one member, the reference, for each term.
    columns : numpy.ndarray
        Orthonormal.
    scaled : bool
        Whether σ is free. If not, it is 1.
    """

    offset: np.ndarray
    weights: np.ndarray
    columns: np.ndarray
    scaled: bool

    @property
    def degrees(self) -> int:
        """The degrees of freedom of the residuals."""
        return len(self.offset) - self.columns.shape[1]

    def whitened(self, y: np.ndarray) -> np.ndarray:
        """Express outcomes as standard Normal noise under the reference."""
        return (y - self.offset) / self.weights

    def residuals(self, white: np.ndarray) -> np.ndarray:
        """Return the residuals, rescaled if σ is free. Every member distributes them alike."""
        for _ in range(2):
            white = white - self.columns @ (self.columns.T @ white)
        return white * math.sqrt(self.degrees / (white @ white)) if self.scaled else white

    def log_maximum(self, y: np.ndarray) -> float:
        """Return the maximum log-likelihood."""
        white = self.whitened(y)
        squares, size = np.sum((white - self.columns @ (self.columns.T @ white)) ** 2), len(y)
        deviance = size * (1 + np.log(squares / size)) if self.scaled else squares
        return float(-(deviance + size * math.log(2 * math.pi)) / 2 - np.log(self.weights).sum())

    def log_e_value(self, y: np.ndarray, added: np.ndarray, side: int = 0) -> float:
        """Test against orthonormal added columns, under a fixed mixture of g-priors on β / σ.

        With one column, `side` may give the sign of β. The e-value then rises with the t statistic,
        so it holds too against every β of the other sign.
        """
        residual, count = self.residuals(self.whitened(y)), added.shape[1]
        explained = added.T @ residual
        # About the variance that suits an effect which the test can only just see.
        g = (10 + 5 * math.sqrt(count)) / count * 2.0**OCTAVES
        gain = g / (1 + g) * (explained @ explained) / 2
        if self.scaled:
            left = np.sum((residual - added @ explained) ** 2) + explained @ explained / (1 + g)
            gain = -self.degrees / 2 * np.log(left / self.degrees)
        if side:
            # Half of the prior has twice the weight, times that half's share of the posterior.
            z = side * explained[0] * np.sqrt(g / (1 + g))
            law = (
                stats.t(self.degrees, 0, np.sqrt(left / self.degrees))
                if self.scaled
                else stats.norm
            )
            gain = gain + math.log(2) + law.logcdf(z)
        return float(logsumexp(LOG_WEIGHTS - count / 2 * np.log1p(g) + gain))
