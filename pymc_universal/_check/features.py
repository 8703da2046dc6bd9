"""Smooth functions of a covariate, fixed from D1's values of it."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.polynomial.chebyshev import chebvander

FEW = 4  # distinct values, up to which each gets a column
MAX_LEVELS = 50  # the commonest categories; the others share what is left
KNOTS = np.linspace(0, 1, 21)
N_WAVES = 5
MOST_WAVES = 30
MIN_NEW_VARIANCE = 0.02  # a column is dropped if the earlier ones explain all but this share of it


@dataclass(frozen=True)
class Features:
    """Columns that have mean 0 and variance 1 on D1, the simplest first.

    Attributes
    ----------
    levels, knots : numpy.ndarray
        The categories, or else the quantiles.
    centre, rotation : numpy.ndarray
        From the raw columns to the final ones.
    spread : numpy.ndarray
        The prior scale of each column's coefficient.
    n_waves : int
        How many cosines of the covariate's rank are among the raw columns.
    """

    levels: np.ndarray
    knots: np.ndarray
    centre: np.ndarray
    rotation: np.ndarray
    spread: np.ndarray
    n_waves: int

    @classmethod
    def fit(
        cls, x: np.ndarray, categorical: bool, adjust: np.ndarray, basis_size: int = 0
    ) -> "Features":
        """Choose functions of `x`, of shape (n_terms,), orthogonal to `adjust` (n_terms, n).

        A model with a basis in `x` has the slow waves already, so faster ones are added.
        """
        n_waves = min(N_WAVES + basis_size, MOST_WAVES)
        values, counts = np.unique(x, return_counts=True)
        nothing = np.zeros(0)
        if categorical or len(values) <= FEW:
            levels = values[np.argsort(-counts, kind="stable")[:MAX_LEVELS]]
            knots = nothing
        else:
            ordered = values.repeat(counts)
            places = KNOTS * (len(x) - 1)
            places[[0, -1]] = np.round(np.array([0.002, 0.998]) * (len(x) - 1))
            levels = nothing
            knots = np.interp(places, np.arange(len(x)), ordered)
        raw = _raw(x, adjust, levels, knots, n_waves)
        centre = raw.mean(axis=0)
        raw -= centre
        gram = raw.T @ raw / len(x)
        # Gram-Schmidt, which drops the columns that add little.
        rotation = np.zeros(gram.shape)
        is_new = np.zeros(len(gram), dtype=bool)
        for j, column in enumerate(np.eye(len(gram))):
            column = column - rotation @ (gram[j] @ rotation)
            left = column @ gram @ column
            if left > MIN_NEW_VARIANCE * gram[j, j] + 1e-300:
                rotation[:, j] = column / math.sqrt(left)
                is_new[j] = j >= adjust.shape[1]
        rotation = rotation[:, is_new]
        size = rotation.shape[1]
        roughness = np.arange(size) * N_WAVES / n_waves
        spread = 0.5 / np.sqrt(np.full(size, size) if len(levels) else 1 + roughness**2)
        return cls(levels, knots, centre, rotation, spread, n_waves)

    def __call__(self, x: np.ndarray, adjust: np.ndarray) -> np.ndarray:
        """Return the columns for other rows, in the shape (n_terms, n_features)."""
        raw = _raw(x, adjust, self.levels, self.knots, self.n_waves)
        return (raw - self.centre) @ self.rotation


def _raw(
    x: np.ndarray, adjust: np.ndarray, levels: np.ndarray, knots: np.ndarray, n_waves: int
) -> np.ndarray:
    if len(levels):
        return np.column_stack([adjust, x[:, None] == levels])
    # Nothing is extrapolated: beyond D1's range, the columns stay as they are at its ends.
    low, median, high = knots[[0, len(knots) // 2, -1]]
    scaled = (np.clip(x, low, high) - median) / ((high - low) or 1.0)
    # A Chebyshev polynomial of the cosine of an angle is the cosine of a multiple of it.
    waves = chebvander(np.cos(np.pi * np.interp(x, knots, KNOTS)), n_waves).T[1:]
    return np.vstack([adjust.T, scaled, scaled**2, waves]).T
