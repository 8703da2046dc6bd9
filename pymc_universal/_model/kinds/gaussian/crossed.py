"""One large block of linked effects: crossed factors, a basis expansion or a Gaussian process."""

from functools import cached_property

import numpy as np
from scipy import linalg

from pymc_universal._model.compile.effect_pattern import Pattern
from pymc_universal._model.kinds.gaussian.solution import Solution

FEW_COLOURS = 8  # with more effects a term, their loadings are held as a dense matrix


def largest_colour(pattern: Pattern) -> tuple[int, int, int]:
    """Return the commonest colour, the effects that have it, and the others."""
    counts = np.bincount(pattern.colour)
    return int(counts.argmax()), int(counts.max()), int(counts.sum() - counts.max())


def shared_by_all(residual: np.ndarray, loading: np.ndarray) -> Solution:
    """Integrate out effects that every term has. The shapes are those of `Crossed.__call__`."""
    factor = np.linalg.cholesky(loading.T @ loading + np.eye(loading.shape[1]))
    effects = linalg.cho_solve((factor, True), residual @ loading, check_finite=False)
    inverse_root = linalg.lapack.dtrtri(factor, lower=True)[0]
    covariance_loading = (inverse_root.T @ inverse_root @ loading.T).T
    penalty = 2 * np.log(factor.diagonal()).sum() + effects @ effects
    return Solution.of_posterior(residual, loading, effects, covariance_loading, penalty)


class Crossed:
    """Eliminates the largest factor, whose effects share no term, and factors what is left.

    Parameters
    ----------
    pattern : Pattern
        The effects of each term of the whole data.
    numbers : numpy.ndarray
        The terms to integrate.
    """

    def __init__(self, pattern: Pattern, numbers: np.ndarray) -> None:
        index = pattern.index[numbers]
        self.colour = largest_colour(pattern)[0]
        self.others = np.delete(np.arange(index.shape[1]), self.colour)
        levels, self.first = np.unique(index[:, self.colour], return_inverse=True)
        used, rest = np.unique(index[:, self.others], return_inverse=True)
        self.rest = rest.reshape(len(index), -1)
        self.shape = (len(levels), len(used))
        self.cells = self.first[:, None] * len(used) + self.rest

    def __call__(self, residual: np.ndarray, loading: np.ndarray) -> Solution:
        """Integrate out the effects. The shapes are (n_terms,) and (n_terms, n_colours)."""
        (n_levels, size), first = self.shape, self.first
        own = loading[:, self.colour]
        other = loading[:, self.others]
        diagonal = 1 + np.bincount(first, own**2)
        cross = np.bincount(self.cells.ravel(), (own[:, None] * other).ravel(), n_levels * size)
        cross = cross.reshape(self.shape)
        scaled = cross / diagonal[:, None]
        design = self._dense(other)
        schur = self._gram(other, design) + np.eye(size) - cross.T @ scaled
        factor = np.linalg.cholesky(schur)
        inverse = linalg.cho_solve((factor, True), np.eye(size), check_finite=False)

        score = np.bincount(first, own * residual)
        other_score = np.bincount(self.rest.ravel(), (other * residual[:, None]).ravel(), size)
        rest = linalg.cho_solve((factor, True), other_score - score @ scaled, check_finite=False)
        levels = score / diagonal - scaled @ rest
        effects, covariance_loading = np.empty((2, *loading.shape))
        effects[:, self.colour] = levels[first]
        effects[:, self.others] = rest[self.rest]

        # Minus the covariance of each level with each other effect.
        minus_covariance = scaled @ inverse
        variance = 1 / diagonal + (scaled * minus_covariance).sum(axis=1)
        between = minus_covariance.take(self.cells)
        covariance_loading[:, self.colour] = variance[first] * own - (between * other).sum(axis=1)
        covariance_loading[:, self.others] = (
            self._times(inverse, other, design) - between * own[:, None]
        )
        log_determinant = np.log(diagonal).sum() + 2 * np.log(factor.diagonal()).sum()
        penalty = log_determinant + levels @ levels + rest @ rest
        return Solution.of_posterior(residual, loading, effects, covariance_loading, penalty)

    def _dense(self, other: np.ndarray) -> np.ndarray | None:
        """Return the loadings with a column for each effect, unless they are few."""
        if other.shape[1] <= FEW_COLOURS:
            return None
        places = np.arange(len(other))[:, None] * self.shape[1] + self.rest
        flat = np.bincount(places.ravel(), other.ravel(), len(other) * self.shape[1])
        return flat.reshape(len(other), -1)

    @cached_property
    def _pairs(self) -> np.ndarray:
        return self.rest[:, :, None] * self.shape[1] + self.rest[:, None, :]

    def _gram(self, other: np.ndarray, design: np.ndarray | None) -> np.ndarray:
        if design is not None:
            return design.T @ design
        size = self.shape[1]
        outer = other[:, :, None] * other[:, None, :]
        return np.bincount(self._pairs.ravel(), outer.ravel(), size**2).reshape(size, size)

    def _times(
        self, matrix: np.ndarray, other: np.ndarray, design: np.ndarray | None
    ) -> np.ndarray:
        """Multiply each term's loadings by a matrix, and keep the entries for its own effects."""
        if design is None:
            return np.einsum("nij,nj->ni", matrix.take(self._pairs), other)
        return np.take_along_axis(design @ matrix, self.rest, axis=1)
