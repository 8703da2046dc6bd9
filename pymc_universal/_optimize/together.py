"""Climbing many smooth, concave functions at once, with one call for all of them at each step."""

from collections.abc import Callable

import numpy as np

from pymc_universal._optimize.problem import Evaluations

MAX_STEPS = 25
LEFT = 1e-7  # nats, below which a climb has ended


def climb_together(
    objectives: Callable[[np.ndarray], Evaluations],
    start: np.ndarray,
    basis: np.ndarray,
    count: int,
) -> np.ndarray:
    """Return each function's maximum by BFGS, or NaN if that has not plainly been reached.

    `basis` holds the directions in which to move, each about one standard error long.
    """
    size = basis.shape[1]
    places, lengths = np.zeros((count, size)), np.ones((count, 1))
    inverses = np.tile(np.eye(size), (count, 1, 1))
    values, gradients = objectives(start + places @ basis.T)
    slopes = gradients @ basis
    for _ in range(MAX_STEPS):
        steps = (inverses @ slopes[..., None])[..., 0]
        is_done = (steps * slopes).sum(axis=1) < LEFT
        if is_done.mean() > 0.99:
            break
        steps *= lengths
        tried, gradients = objectives(start + (places + steps) @ basis.T)
        changes = slopes - gradients @ basis
        products = (steps * changes).sum(axis=1)
        rose = (tried >= values) & (products > 0) & ~is_done
        shares = steps[rose] / products[rose, None]
        turn = np.eye(size) - shares[:, :, None] * changes[rose, None, :]
        inverses[rose] = turn @ inverses[rose] @ turn.mT + shares[:, :, None] * steps[rose, None, :]
        places[rose] += steps[rose]
        slopes[rose] -= changes[rose]
        values[rose], lengths = tried[rose], np.where(rose[:, None], 1, lengths / 4)
    return np.where(is_done & np.isfinite(values), values, np.nan)
