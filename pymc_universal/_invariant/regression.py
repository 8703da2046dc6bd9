"""The linear algebra of Normal linear models."""

import math
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from scipy import sparse

from pymc_universal._invariant import bayes_factor
from pymc_universal._invariant.tolerances import (
    ESTIMABLE,
    EXACT_FIT,
    RANK_ERROR,
    RANK_ERROR_BEYOND,
)

#: Orthonormal columns. Shape (n_terms, n_columns).
Basis: TypeAlias = np.ndarray | sparse.sparray


def project_out(values: np.ndarray, basis: Basis) -> np.ndarray:
    """Return the part of `values`, of shape (n_terms, ...), that is orthogonal to a basis."""
    for _ in range(2):  # The second pass removes the rounding error of the first.
        values = values - basis @ (basis.T @ values)
    return values


def span(columns: np.ndarray, beyond: Basis | None = None) -> np.ndarray:
    """Return a basis for the span of some columns, whatever their units, less that of another."""
    lengths = np.linalg.norm(columns, axis=0)
    columns = columns[:, lengths > 0] / lengths[lengths > 0]
    if beyond is None:
        return reduced_svd(columns)[0]
    return reduced_svd(project_out(columns, beyond), RANK_ERROR_BEYOND)[0]


def reduced_svd(
    matrix: np.ndarray, error: float = RANK_ERROR
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the SVD of a matrix whose columns had unit length, less what is rounding error."""
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    kept = values > error * max(matrix.shape[1], 10)
    return left[:, kept], values[kept], right[kept]


@dataclass(frozen=True)
class LinearNull:
    """The distributions of ``offset + weights * (columns @ γ + σ * noise)``, for every γ and σ.

    Attributes
    ----------
    offset, weights : numpy.ndarray
        The mean and the scale of one member, the reference. Shape (n_terms,).
    columns : numpy.ndarray
        Orthonormal. Shape (n_terms, n_columns).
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

    @property
    def degrees_of_scale(self) -> float:
        """Those with which σ is estimated; infinite if it is known."""
        return self.degrees if self.scaled else math.inf

    def whitened(self, y: np.ndarray) -> np.ndarray:
        """Express outcomes, of shape (n_terms,), as standard Normal noise under the reference."""
        return (y - self.offset) / self.weights

    def fitted(self, white: np.ndarray) -> np.ndarray:
        """Return the least-squares fit to whitened outcomes."""
        return self.columns @ (self.columns.T @ white)

    def residuals(self, white: np.ndarray) -> np.ndarray:
        """Return the residuals, rescaled if σ is free. Every member distributes them alike."""
        residuals = project_out(white, self.columns)
        if self.scaled:
            residuals *= math.sqrt(self.degrees / (residuals @ residuals))
        return residuals

    def log_maximum(self, y: np.ndarray) -> float:
        """Return the maximum log-likelihood."""
        white = self.whitened(y)
        squares = np.sum((white - self.fitted(white)) ** 2)
        size = len(y)
        deviance = size * (1 + np.log(squares / size)) if self.scaled else squares
        return float(-(deviance + size * math.log(2 * math.pi)) / 2 - np.log(self.weights).sum())

    def log_e_value(self, y: np.ndarray, basis: Basis, n_added: int) -> float:
        """Test against a basis, whose span adds `n_added` dimensions to that of the columns."""
        residuals = self.residuals(self.whitened(y))
        coordinates = basis.T @ residuals
        unexplained = np.sum((residuals - basis @ coordinates) ** 2)
        return bayes_factor.log_e_value(
            coordinates @ coordinates, unexplained, n_added, self.degrees_of_scale
        )


class LeastSquares:
    """One factorisation of a design, which gives every contrast's estimate and standard error.

    Parameters
    ----------
    design, white : numpy.ndarray
        The whitened design and outcomes. Shapes (n_terms, n_coefficients) and (n_terms,).
    scaled : bool
        Whether σ is free. If not, it is 1.
    absorbed : Basis, optional
        More columns, which are in no contrast.

    Attributes
    ----------
    n_residuals, degrees : int and float
        The residuals' degrees of freedom, and those of σ's estimate: infinite if it is known.
    basis, residuals : numpy.ndarray
        Orthonormal columns along which the errors of `loadings` lie, and what the fit leaves.
    """

    def __init__(
        self, design: np.ndarray, white: np.ndarray, scaled: bool, absorbed: Basis | None = None
    ) -> None:
        lengths = np.linalg.norm(design, axis=0)
        self._is_used = lengths > 0
        self._lengths = lengths[self._is_used]
        absorbed = design[:, :0] if absorbed is None else absorbed
        design = project_out(design[:, self._is_used] / self._lengths, absorbed)
        self.basis, self._values, self._right = reduced_svd(design)
        rest = project_out(white, absorbed)
        self.residuals = project_out(rest, self.basis)
        self._coordinates = self.basis.T @ rest
        self.rank = len(self._values) + absorbed.shape[1]
        self.n_residuals = len(white) - self.rank
        self.degrees = self.n_residuals if scaled else math.inf
        self.sigma = 1.0
        if scaled:
            # Residuals that are rounding error would otherwise be scaled up into evidence.
            floor = EXACT_FIT * np.abs(white).max()
            length = max(np.linalg.norm(self.residuals), floor, np.finfo(float).tiny)
            self.sigma = float(length) / math.sqrt(max(self.n_residuals, 1))

    def loadings(self, contrasts: np.ndarray) -> np.ndarray:
        """Write contrasts' errors in terms of independent ones of variance σ².

        From shape (n_contrasts, n_coefficients) to (n_contrasts, n_errors). A contrast that is
        not estimable has NaN.
        """
        scaled = contrasts[:, self._is_used] / self._lengths
        inside = scaled @ self._right.T
        outside = np.linalg.norm(scaled - inside @ self._right, axis=1)
        is_estimable = outside <= ESTIMABLE * np.linalg.norm(scaled, axis=1)
        is_estimable &= ~contrasts[:, ~self._is_used].any(axis=1)
        return np.where(is_estimable[:, None], inside / self._values, np.nan)

    def estimates(self, contrasts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each contrast's estimate and standard error; NaN if it is not estimable."""
        loadings = self.loadings(contrasts)
        return loadings @ self._coordinates, self.sigma * np.linalg.norm(loadings, axis=1)
