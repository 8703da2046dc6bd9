"""Climbing many smooth, concave functions at once, with one call for all of them at each step."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pymc_universal._optimize.problem import Evaluations

MAX_STEPS = 25
LEFT = 1e-7  # nats, below which a climb has ended

#: For each of some functions: the value, the gradient, and minus the Hessian.
Derivatives = tuple[np.ndarray, np.ndarray, np.ndarray]
MAX_NEWTON_STEPS = 40
#: Validity: the share of the whole curvature that is added in every direction, which keeps a step
#: finite where a function is level. It is a few hundred times the curvature's rounding error.
RIDGE = 1e-13
#: Where a function rises for ever, each step leaves about 1 / e of what was left. Within the first
#: of those shares, and with less than the second left in nats, a step is lengthened by the third.
SLOW, TAIL, LONG_STEP = (0.3, 0.45), 0.05, 10.0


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


class Peaks(NamedTuple):
    """Where some climbs ended. `left` is in nats, and is infinite if no peak was reached."""

    points: np.ndarray
    values: np.ndarray
    gradients: np.ndarray
    curvatures: np.ndarray
    left: np.ndarray


def newton_together(
    objectives: Callable[[np.ndarray, np.ndarray], Derivatives],
    starts: np.ndarray,
    scales: np.ndarray,
    tolerance: float,
) -> Peaks:
    """Climb by Newton's method, until the exact curvature shows less than `tolerance` to be left.

    `objectives` takes some points, and the places of the functions to which they belong. `scales`
    has a line for each: lengths along the coordinates that matter about equally to it. No climb
    affects another.
    """
    points, places = starts.copy(), np.arange(len(starts))
    values, gradients, curvatures = objectives(points, places)
    left, steps = left_to_gain(gradients, curvatures, scales)
    lengths = np.ones(len(points))
    for _ in range(MAX_NEWTON_STEPS):
        places = np.flatnonzero(left >= tolerance)
        if not len(places):
            break
        tried = points[places] + lengths[places, None] * steps[places]
        heights, slopes, bends = objectives(tried, places)
        # The last step may gain less than rounding error, but it sharpens the point.
        rose = heights >= values[places] - 1e-14 * np.abs(values[places])
        lengths[places[~rose]] /= 4
        places, before = places[rose], left[places[rose]]
        points[places], values[places] = tried[rose], heights[rose]
        gradients[places], curvatures[places] = slopes[rose], bends[rose]
        left[places], steps[places] = left_to_gain(slopes[rose], bends[rose], scales[places])
        shares = left[places] / before
        is_slow = (SLOW[0] < shares) & (shares < SLOW[1]) & (left[places] < TAIL)
        lengths[places] = np.where(is_slow, LONG_STEP, 1.0)
    is_reached = (left >= 0) & (left < tolerance) & np.isfinite(values)
    return Peaks(points, values, gradients, curvatures, np.where(is_reached, left, np.inf))


def left_to_gain(
    gradients: np.ndarray, curvatures: np.ndarray, scales: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the nats that are left, or NaN, and Newton's steps.

    That is twice what a parabola would gain, and all that an exponential tail has left.
    """
    slopes, bends = gradients * scales, curvatures * scales[:, None] * scales[..., None]
    ridges = RIDGE * np.trace(bends, axis1=1, axis2=2)
    is_usable = np.isfinite(ridges) & (ridges > np.finfo(float).tiny)
    bends[~is_usable] = 0
    bends += np.where(is_usable, ridges, 1.0)[:, None, None] * np.eye(scales.shape[1])
    steps = np.linalg.solve(bends, slopes[..., None])[..., 0]
    return np.where(is_usable, (steps * slopes).sum(axis=1), np.nan), steps * scales
