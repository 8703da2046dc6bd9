"""KLinf of an empirical distribution, by its dual, and the null distribution that attains it.

The distribution puts `weights` on the values `x`. Both have shape (n_values,).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import optimize

TOUCHING = 1e-5  # a bet that pays less at a point pays nothing there
BINDING = 1e-8  # a moment whose multiplier moves no payoff by more is slack


@dataclass(frozen=True)
class Solution:
    """The optimal bet 1 + multipliers · (x − m, g(x) − bound), and the closest null distribution.

    That distribution reweights the data, and may put extra mass where the bet pays nothing.
    """

    value: float
    multipliers: np.ndarray
    probabilities: np.ndarray = field(default_factory=lambda: np.zeros(0))
    extra_points: np.ndarray = field(default_factory=lambda: np.zeros(0))
    extra_mass: np.ndarray = field(default_factory=lambda: np.zeros(0))


def on_interval(
    x: np.ndarray, weights: np.ndarray, mean: float, lower: float, upper: float
) -> Solution:
    """Solve for distributions on an interval, where the dual has one variable."""
    drift = weights @ (x - mean)
    if drift == 0:
        return Solution(0.0, np.zeros(1), weights)
    end = lower if drift > 0 else upper
    if mean == end:
        multiplier = np.array([math.copysign(math.inf, drift)])
        return Solution(math.inf, multiplier, 0 * weights, np.array([end]), np.ones(1))
    returns = (x - end) / (mean - end) - 1

    def slope(fraction: float) -> float:
        return float(weights @ (returns / (1 + fraction * returns)))

    most = 1.0 if returns.min() > -1 else 1 - 1e-16
    inside = slope(most) < 0
    fraction = most
    if inside:
        fraction = optimize.brentq(slope, 0, most, xtol=1e-300, maxiter=2000) if slope(0) > 0 else 0
    probabilities = weights / (1 + fraction * returns)
    value = float(weights @ np.log1p(fraction * returns))
    found = Solution(max(value, 0.0), np.array([fraction / (mean - end)]), probabilities)
    if inside:
        return found
    extra_mass = np.array([max(1 - probabilities.sum(), 0)])
    return replace(found, extra_points=np.array([end]), extra_mass=extra_mass)


def with_moments(
    x: np.ndarray,
    weights: np.ndarray,
    features: Callable[[np.ndarray], np.ndarray],
    grid: np.ndarray,
) -> Solution:
    """Solve for E features[0] = 0 and E features[j] <= 0, on a support that `grid` traces.

    `features` gives shape (n_values, n_constraints). The grid is refined where
    the optimal bet pays least.
    """
    data = features(x)
    for _ in range(3):
        support = features(grid)
        multipliers = _barrier(data, weights, support)
        used = grid
        payoff = 1 + support @ multipliers
        dips = lowest_dips(payoff, 6)
        finer = [around(grid, i, reach=2, count=81) for i in dips]
        grid = np.unique(np.concatenate([grid, *finer]))
    gains = 1 + data @ multipliers
    touching = used[dips][payoff[dips] < TOUCHING]
    probabilities = weights / gains
    extra = np.zeros(0)
    if len(touching):
        # Mass where the bet pays nothing makes up the total, the mean and each binding moment.
        binding = np.r_[True, True, multipliers[1:] * np.abs(data[:, 1:]).max(axis=0) > BINDING]
        lacking = np.r_[1 - probabilities.sum(), -probabilities @ data]
        effect = np.c_[np.ones(len(touching)), features(touching)].T
        extra = optimize.nnls(effect[binding], lacking[binding])[0]
    value = max(float(weights @ np.log(gains)), 0.0)
    return Solution(value, multipliers, probabilities, touching[extra > 0], extra[extra > 0])


def lowest_dips(values: np.ndarray, count: int) -> np.ndarray:
    """Return the places of the lowest local minima along a grid, its ends included."""
    padded = np.r_[np.inf, values, np.inf]
    dips = np.flatnonzero((values <= padded[:-2]) & (values <= padded[2:]))
    return dips[np.argsort(values[dips])[:count]]


def around(grid: np.ndarray, place: int, reach: int, count: int) -> np.ndarray:
    """Spread `count` points evenly over `reach` steps of a grid on each side of one place."""
    return np.linspace(grid[max(place - reach, 0)], grid[min(place + reach, len(grid) - 1)], count)


def _barrier(data: np.ndarray, weights: np.ndarray, support: np.ndarray) -> np.ndarray:
    """Maximise the mean log payoff, by Newton's method with a log barrier that keeps it positive.

    `data` and `support` hold features, of shape (n_values, n_constraints).
    """
    size = data.shape[1]
    rows = np.vstack([data, support, np.eye(size)[1:]])
    constant = np.r_[np.ones(len(data) + len(support)), np.zeros(size - 1)]
    point = np.r_[0.0, 0.5 / size / np.maximum(-support[:, 1:].min(axis=0), 1e-300)]
    for strength in np.geomspace(1e-3, 1e-14, 12):
        each = np.r_[weights, np.full(len(rows) - len(data), strength)]
        for _ in range(80):
            relative = rows / (constant + rows @ point)[:, None]
            design = relative * np.sqrt(each)[:, None]
            lengths = np.linalg.norm(design, axis=0) + 1e-300
            step = np.linalg.lstsq(design / lengths, np.sqrt(each))[0] / lengths
            change = relative @ step
            if (rise := each @ change) < 1e-3 * strength:
                break
            length = min(1.0, 0.9 / max(-change.min(), 1e-300))
            while each @ np.log1p(length * change) < 0.1 * length * rise and length > 1e-12:
                length /= 2
            point = point + length * step
    return point
