"""Smooth functions of a covariate, fixed from D1's values of it."""

from dataclasses import dataclass

import numpy as np

FEW = 4  # distinct values, up to which each gets a column
MAX_LEVELS = 50  # the commonest categories; the others share what is left
KNOTS = np.linspace(0, 1, 21)
N_WAVES, MOST_WAVES = 5, 30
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
        """Choose the columns. Whatever `adjust` explains of them is taken out.

        A model with a basis in `x` has the slow waves already, so faster ones are added.
        """
        n_waves = min(N_WAVES + basis_size, MOST_WAVES)
        values, counts = np.unique(x, return_counts=True)
        nothing = np.zeros(0)
        if categorical or len(values) <= FEW:
            levels, knots = values[np.argsort(-counts, kind="stable")[:MAX_LEVELS]], nothing
        else:
            levels, knots = nothing, np.quantile(x, KNOTS)
            knots[[0, -1]] = np.quantile(x, [0.002, 0.998], method="nearest")
        raw = _raw(x, adjust, levels, knots, n_waves)
        centre = raw.mean(axis=0)
        gram = (raw - centre).T @ (raw - centre) / len(x)
        rotation, own = np.zeros((len(gram), 0)), []
        for j, column in enumerate(np.eye(len(gram))):
            column = column - rotation @ (rotation.T @ gram[j])
            left = column @ gram @ column
            if left > MIN_NEW_VARIANCE * gram[j, j] + 1e-300:
                rotation = np.c_[rotation, column / np.sqrt(left)]
                own.append(j >= adjust.shape[1])
        rotation = rotation[:, np.array(own, dtype=bool)]
        size = rotation.shape[1]
        roughness = np.arange(size) * N_WAVES / n_waves
        spread = 0.5 / np.sqrt(np.full(size, size) if len(levels) else 1 + roughness**2)
        return cls(levels, knots, centre, rotation, spread, n_waves)

    def __call__(self, x: np.ndarray, adjust: np.ndarray) -> np.ndarray:
        """Evaluate the columns."""
        raw = _raw(x, adjust, self.levels, self.knots, self.n_waves)
        return (raw - self.centre) @ self.rotation


def _raw(
    x: np.ndarray, adjust: np.ndarray, levels: np.ndarray, knots: np.ndarray, n_waves: int
) -> np.ndarray:
    if len(levels):
        return np.column_stack([adjust, x[:, None] == levels])
    # Nothing is extrapolated: beyond D1's range, the columns stay as they are at its ends.
    scaled = (np.clip(x, knots[0], knots[-1]) - knots[len(knots) // 2]) / (np.ptp(knots) or 1.0)
    waves = np.cos(np.interp(x, knots, KNOTS)[:, None] * (np.pi * np.arange(1, n_waves + 1)))
    return np.column_stack([adjust, scaled, scaled**2, waves])
