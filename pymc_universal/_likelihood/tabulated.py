"""A CDF for a law that has only a density, from its values on a grid.

The law that is returned is the table's own, so it is normalised and matches its CDF exactly. A
coarse grid makes it differ from the model's, which in a numerator costs only power.
"""

import numpy as np
from scipy import special

from pymc_universal._core.errors import UnsupportedModelError
from pymc_universal._likelihood.outcome import Outcome

N_QUANTILES, N_EVEN, N_TAIL = 60, 100, 25
MAX_COUNTS = 5_000  # whole numbers that are summed over


def grid(outcome: Outcome) -> np.ndarray:
    """Choose points that cover some outcomes closely, and go far beyond them."""
    y = outcome.values.ravel().astype(float)
    low = y.min()
    high = y.max()
    width = np.ptp(y) or 1.0
    if not outcome.continuous.any():
        start = max(low - width - 10, 0) if low >= 0 else low - width - 10
        if (y % 1).any() or high + 2 * width + 10 - start > MAX_COUNTS:
            raise UnsupportedModelError(
                f"`{outcome.name}` has no CDF, and too many possible values to sum its "
                "probabilities over. Give it a `logcdf`."
            )
        return np.arange(start, high + 2 * width + 10)
    tail = width * np.geomspace(0.01, 50, N_TAIL)
    # A density may pile up against an end of its support, which is most often 0 or 1.
    toward = np.geomspace(1e-6, 1, N_TAIL)
    ends = [low * toward if low > 0 else [], 1 - (1 - high) * toward if high < 1 else []]
    inside = np.quantile(y, np.linspace(0, 1, N_QUANTILES)), np.linspace(low, high, N_EVEN)
    points = np.unique(np.concatenate([low - tail, *inside, high + tail, *ends]))
    return points[np.append(True, np.diff(points) > 1e-9 * width)]


def of_counts(
    points: np.ndarray, logs: np.ndarray, y: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each outcome's log-probability, CDF and mean. `logs` has a line for each point."""
    masses = np.exp(np.fmax(logs, -np.inf))
    masses /= np.maximum(masses.sum(axis=0), 1)
    place = np.searchsorted(points, y).clip(0, len(points) - 1)
    term = np.arange(len(y))
    own = np.where(points[place] == y, masses[place, term], 0)
    return np.log(own), np.cumsum(masses, axis=0)[place, term], points @ masses


def of_density(
    points: np.ndarray, logs: np.ndarray, y: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the same for a density whose log is taken as linear between the points."""
    logs = np.where(logs < np.inf, logs, -np.inf)
    logs = logs - logs.max(axis=0)
    left = logs[:-1]
    right = logs[1:]
    widths = np.diff(points)[:, None]
    # A cell in which the support ends is taken as level.
    left, right = np.where(left > -np.inf, left, right), np.where(right > -np.inf, right, left)
    rise = np.where(left > -np.inf, right - left, 0)

    def mass(start: np.ndarray, gain: np.ndarray, width: np.ndarray) -> np.ndarray:
        return width * np.exp(start + np.maximum(gain, 0)) * special.exprel(-np.abs(gain))

    masses = mass(left, rise, widths)
    total = masses.sum(axis=0)
    term = np.arange(len(y))
    cell = (np.searchsorted(points, y) - 1).clip(0, len(widths) - 1)
    share = ((y - points[cell]) / widths[cell, 0]).clip(0, 1)
    start = left[cell, term]
    gain = share * rise[cell, term]
    below = np.vstack([0 * total, np.cumsum(masses, axis=0)])[cell, term]
    cdf = (below + mass(start, gain, share * widths[cell, 0])) / total
    inside = (points[0] <= y) & (y <= points[-1])
    mean = (points[:-1] + points[1:]) / 2 @ masses / total
    return np.where(inside, start + gain - np.log(total), -np.inf), cdf, mean
