"""The sandwich variance, in its leave-one-unit-out form (HC3), and when the data call for it.

It needs only the model's mean to be right, but holds only in large samples. It is used only to
raise a p-value, so a finite-sample guarantee under the whole model is kept.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse, special

from pymc_universal._exact.tolerances import FULL_LEVERAGE

BY_CHANCE = 0.1  # how often a right model calls for the sandwich


@dataclass(frozen=True)
class Spread:
    """The sandwich variance of some estimates, which are uncorrelated under the model.

    Attributes
    ----------
    variance : float
        The sum of their variances.
    n_estimates, degrees : float
        The degrees of freedom of their sum of squares, and of `variance`.
    reason : str
        Why the data call for it.
    """

    variance: float
    n_estimates: float
    degrees: float
    reason: str


@dataclass(frozen=True)
class Widening:
    """The large-sample test of one entry."""

    estimate: float
    spread: Spread

    @property
    def reason(self) -> str:
        """Why the data call for it."""
        return self.spread.reason

    def tail(self, value: float, side: int) -> float:
        """Return the one-sided p-value."""
        t = side * (self.estimate - value) / math.sqrt(self.spread.variance)
        return float(special.stdtr(self.spread.degrees, -t))

    def interval(self, level: float) -> tuple[float, float]:
        """Return the values that the two-sided test keeps."""
        half = -special.stdtrit(self.spread.degrees, level / 2) * math.sqrt(self.spread.variance)
        return self.estimate - half, self.estimate + half


@dataclass(frozen=True)
class Clusters:
    """The independent units.

    Attributes
    ----------
    labels : numpy.ndarray
        The unit of each outcome, numbered from 0. Shape (n_terms,).
    are_given : bool
        Whether the user named them. The sandwich is then always used.
    """

    labels: np.ndarray
    are_given: bool


class Sandwich:
    """The sandwich of a fit that is locally least squares.

    Parameters
    ----------
    basis : numpy.ndarray
        Orthonormal columns that span the whitened design. Shape (n_terms, n_coefficients).
    residuals : numpy.ndarray
        With a variance of 1 under the model. Shape (n_terms,).
    kurtosis : numpy.ndarray or float
        Their excess kurtosis under the model.
    is_scaled : bool
        Whether they were divided by their own root mean square.
    """

    def __init__(
        self,
        basis: np.ndarray,
        residuals: np.ndarray,
        clusters: Clusters,
        kurtosis: np.ndarray | float = 0.0,
        is_scaled: bool = False,
    ) -> None:
        self._basis, self._residuals, self._clusters = basis, residuals, clusters
        self._kurtosis, self._is_scaled = kurtosis, is_scaled
        self._inflated, self._unseen = _leaving_out(basis, clusters.labels)
        terms = np.arange(len(basis))
        self._by_unit = sparse.csr_array((np.ones(len(terms)), (clusters.labels, terms)))

    @property
    def covariance(self) -> np.ndarray:
        """That of the estimates `basis.T @ y`. Shape (n_coefficients, n_coefficients)."""
        influences = self._by_unit @ (self._inflated * self._residuals[:, None])
        return influences.T @ influences + self._unseen.T @ self._unseen

    def spread(self, directions: np.ndarray, n_tries: int = 1) -> Spread | None:
        """Return the variance of the estimates `directions.T @ basis.T @ y`, if it is called for.

        `directions` has shape (n_coefficients, n_estimates). The caller may make several tries.
        """
        plain, inflated = self._basis @ directions, self._inflated @ directions
        influences = self._by_unit @ (inflated * self._residuals[:, None])
        by_term = (plain * inflated).sum(axis=1)
        expected = self._by_unit @ by_term
        if not expected.sum() > 1e-8 * np.sum(directions**2):
            return None
        # What rests on a unit that is fitted exactly keeps the variance that the model gives it.
        unseen = self._unseen @ directions
        covariance = influences.T @ influences + unseen.T @ unseen
        variance = float(np.trace(covariance))
        shares = expected / expected.sum()
        excess = math.sqrt(np.sum(influences**2) / expected.sum())
        by_chance = self._chance_error(shares, by_term / expected.sum())
        is_beyond_chance = excess > math.exp(-special.ndtri(BY_CHANCE / n_tries) * by_chance)
        if not (variance > 0 and (is_beyond_chance or self._clusters.are_given)):
            return None
        # Satterthwaite's degrees of freedom, less those that the fit takes.
        kept = (np.sum(plain**2) - np.sum(unseen**2)) / expected.sum()
        degrees = max(kept / np.sum(shares**2), 1.0)
        n_estimates = variance**2 / float(np.sum(covariance**2))
        reason = self._reason(math.sqrt(variance / np.sum(directions**2)))
        return Spread(variance, n_estimates, degrees, reason)

    def _chance_error(self, shares: np.ndarray, by_term: np.ndarray) -> float:
        """Return the standard deviation of the log sandwich standard error, under the model."""
        variance = 2 * np.sum(shares**2) + np.sum(self._kurtosis * by_term**2)
        if self._is_scaled:
            variance -= 2 / len(by_term)
        return math.sqrt(np.clip(variance, 1e-4, 1e2)) / 2

    def _reason(self, ratio: float) -> str:
        size = f"the sandwich standard error is {ratio:.2g} times the model's"
        if self._clusters.are_given:
            return f"across the {self._by_unit.shape[0]:,} groups, {size}"
        return f"the outcomes vary more than the model allows: {size}"


def _leaving_out(basis: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Multiply each unit's rows by (I - H)⁻¹, where H is its block of the hat matrix.

    Return too the part of the rows on which that has no inverse, with as many columns as `basis`.
    """
    if labels.max() + 1 == len(labels):
        leverages = np.einsum("ij,ij->i", basis, basis)
        is_full = leverages > FULL_LEVERAGE
        return basis / np.where(is_full, np.inf, 1 - leverages)[:, None], basis[is_full]
    inflated, unseen = np.zeros((2, *basis.shape))
    order = np.argsort(labels, kind="stable")
    sizes = np.bincount(labels)[labels[order]]
    for size in np.unique(sizes):
        terms = order[sizes == size].reshape(-1, size)
        rows = basis[terms]
        is_tall = size > basis.shape[1]
        leverages, axes = np.linalg.eigh(rows.mT @ rows if is_tall else rows @ rows.mT)
        is_full = leverages > FULL_LEVERAGE
        factors = np.where(is_full, 0.0, 1 / (1 - np.minimum(leverages, FULL_LEVERAGE)))
        for found, values in ((inflated, factors), (unseen, is_full)):
            matrices = (axes * values[:, None]) @ axes.mT
            found[terms] = rows @ matrices if is_tall else matrices @ rows
    return inflated, unseen[unseen.any(axis=1)]
