"""The efficient REML score at one member, studentised, whose tail is that of a quadratic form.

Let w be the whitened residuals, and A_j the whitened covariance's slope along each coordinate of φ.
The score is S_j = (wᵀ A_j w - tr A_j) / 2, and its information is I. For an entry with gradient g,

    T = u · S / (1 + v · S),    u = I⁻¹ g / √(g · I⁻¹ g),    v = (I⁻¹ - u uᵀ) k / 2,

where k = E[(u · S)² S]. The divisor estimates how far the other parameters' true values stretch
u · S, so T changes little with the member. Validity: u and v read no outcome, so any would do.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pymc_universal._exact.covariance import quadratic_form
from pymc_universal._exact.covariance.statistic import Covariance

LEAST_DIVISOR = 1e-6
COLLINEAR = 1e-9  # the relative eigenvalue of the information, below which a direction is dropped


@dataclass(frozen=True)
class CovarianceScore:
    """The score at a member.

    Attributes
    ----------
    slopes : numpy.ndarray
        Those of the residuals' covariance. Shape (n_params, n_residuals, n_residuals).
    residuals : numpy.ndarray
        The observed ones. Shape (n_residuals,).
    """

    covariance: Covariance
    slopes: np.ndarray
    residuals: np.ndarray

    @cached_property
    def _tangents(self) -> np.ndarray:
        return self.covariance.whitener @ self.slopes @ self.covariance.whitener.T

    @cached_property
    def _counted(self) -> np.ndarray:
        return (self._tangents * self.covariance.multiplicities).reshape(len(self.slopes), -1)

    def _traces(self, matrix: np.ndarray) -> np.ndarray:
        """Return the trace of each tangent times a symmetric matrix, or times each of several."""
        return matrix.reshape(*matrix.shape[:-2], -1) @ self._counted.T

    @cached_property
    def information(self) -> np.ndarray:
        """I. Shape (n_params, n_params)."""
        return self._traces(self._tangents) / 2

    @cached_property
    def means(self) -> np.ndarray:
        """Half of each trace, which S takes from its quadratic form. Shape (n_params,)."""
        return self._traces(np.eye(len(self.residuals))) / 2

    @cached_property
    def observed(self) -> np.ndarray:
        """S. Shape (n_params,)."""
        white = self.covariance.whitener @ self.residuals
        return self._tangents @ white @ white / 2 - self.means

    def tail(self, gradient: np.ndarray) -> float:
        """Bound the chance that T is as large as it was, against a rise along some gradient."""
        norms = np.sqrt(self.information.diagonal() + 1e-300)
        norms = np.outer(norms, norms)
        inverse = np.linalg.pinv(self.information / norms, COLLINEAR, hermitian=True) / norms
        variance = gradient @ inverse @ gradient
        if not 0 < variance < math.inf:
            return 1.0
        u = inverse @ gradient / math.sqrt(variance)
        along_u = np.tensordot(u, self._tangents, 1)
        v = (inverse - np.outer(u, u)) @ self._traces(along_u @ along_u) / 2
        t = u @ self.observed / max(1 + v @ self.observed, LEAST_DIVISOR)
        # For t > 0, T is at least t only if (u - t v) · S is. A lower t is no evidence.
        if not t > 0:
            return 1.0
        form = np.tensordot(u - t * v, self._tangents, 1) / 2
        counts = self.covariance.multiplicities
        is_single = counts == 1
        weights = np.r_[
            form.diagonal()[~is_single], np.linalg.eigvalsh(form[np.ix_(is_single, is_single)])
        ]
        degrees = np.r_[counts[~is_single], counts[is_single]]
        return quadratic_form.tail(weights, degrees, t + (u - t * v) @ self.means)
