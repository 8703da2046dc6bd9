"""How far an outcome lies from what its row's fitted distribution expects.

Any score that is the same function of every row gives the coverage. These make the sets close to
the model's own, when it is right.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np

from pymc_universal._likelihood import tabulated
from pymc_universal._likelihood.outcome import Outcome
from pymc_universal._model.prediction.predictive import ByRow, Predictive
from pymc_universal._prediction.tolerances import TIE

DOUBLINGS, HALVINGS = 40, 44  # of the range in which a quantile is sought
#: The least distance from a median to a quantile, as a share of the outcomes' typical spread. The
#: two coincide where most of the mass is on one point.
LEAST_REACH = 1e-9
SMALLEST_TAIL = 1e-6
MOST_COUNTS = 1_000  # at which a law with no CDF is evaluated


@dataclass(frozen=True)
class Quantiles:
    """Each row's median, and how far the model's own central interval reaches on either side.

    The score is the distance from the median in units of that reach, so the model's own interval
    is the set of scores up to 1. Nothing is possible beyond `lowest` and `highest`.
    """

    median: np.ndarray
    below: np.ndarray
    above: np.ndarray
    lowest: np.ndarray
    highest: np.ndarray
    is_discrete: bool

    @classmethod
    @np.errstate(all="ignore")
    def of(
        cls, batches: Iterable[Predictive], d1: Outcome, alpha: float, is_discrete: bool
    ) -> "Quantiles":
        """Find the quantiles. D1's outcomes say only where to start looking."""
        tail = max(alpha / 2, SMALLEST_TAIL)
        found = []
        for batch in batches:
            find = _quantile_function(batch, d1, is_discrete)
            low, median, high = map(find, (tail, 0.5, 1 - tail))
            # Parameters out of range show as a density that is undefined, or a chance above 1.
            at_median = batch.log_density(np.round(median) if is_discrete else median)
            median[~(at_median <= (TIE if is_discrete else np.inf))] = np.nan
            found.append([low, median, high, batch.lowest, batch.highest])
        low, median, high, lowest, highest = np.hstack(found)
        least = LEAST_REACH * (np.abs(d1.values - np.median(d1.values)).mean() or 1.0)
        below = np.maximum(median - low, least)
        above = np.maximum(high - median, least)
        return cls(median, below, above, lowest, highest, is_discrete)

    @property
    def is_defined(self) -> np.ndarray:
        """Marks the rows to which the fit gives a distribution."""
        return np.isfinite(self.median + self.below + self.above)

    @property
    def prediction(self) -> np.ndarray:
        """The median of each row."""
        return np.round(self.median) + 0.0 if self.is_discrete else self.median

    def scores(self, rows: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Score the outcomes `y` of some rows. Both have shape (n_rows,)."""
        distance = y - self.median[rows]
        scores = np.maximum(-distance / self.below[rows], distance / self.above[rows])
        possible = (self.lowest[rows] <= y) & (y <= self.highest[rows]) & self.is_defined[rows]
        return np.where(possible, scores, np.inf)

    def ends(self, threshold: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the least and the greatest outcome whose score is within a threshold."""
        if threshold == np.inf:
            return np.full(len(self.median), -np.inf), np.full(len(self.median), np.inf)
        threshold = threshold * (1 + TIE) + TIE
        lower = self.median - threshold * self.below
        upper = self.median + threshold * self.above
        if self.is_discrete:
            # The median is always kept, so that no set is empty.
            lower = np.minimum(np.ceil(lower), self.prediction)
            upper = np.maximum(np.floor(upper), self.prediction)
        return tuple(np.clip([lower, upper], self.lowest, self.highest) + 0.0)  # type: ignore[return-value]


def _quantile_function(
    batch: Predictive, d1: Outcome, is_discrete: bool
) -> Callable[[float], np.ndarray]:
    size = len(batch.lowest)
    if batch.log_cdf is not None:
        return partial(_bisected, batch.log_cdf, size, d1.values, is_discrete)
    if is_discrete and np.isfinite(counts := batch.highest - batch.lowest + 1).all():
        # Each row has a grid of its own, as its number of trials may be unlike any in D1.
        steps = np.ceil(counts / MOST_COUNTS)
        grid = batch.lowest + steps * np.arange(np.max(counts / steps) + 1)[:, None]
    else:
        grid = np.tile(tabulated.grid(d1)[:, None], size)
    return _tabulated(batch.log_density, grid, is_discrete)


def _bisected(
    log_cdf: ByRow, size: int, typical: np.ndarray, is_discrete: bool, share: float
) -> np.ndarray:
    """Invert a CDF. A count's mass is spread evenly over the unit about it, which avoids ties."""

    def cdf(y: np.ndarray) -> np.ndarray:
        return np.exp(log_cdf(y))

    low = np.full(size, typical.min() - 1.0)
    high = np.full(size, float(typical.max()))
    if not is_discrete:
        low[:] = typical.min() - (np.ptp(typical) or 1.0)
    for _ in range(DOUBLINGS):
        too_high = cdf(low) >= share
        too_low = cdf(high) < share
        width = high - low
        if not (too_high | too_low).any():
            break
        low = low - too_high * width
        high = high + too_low * width
    is_found = cdf(high) >= share
    for _ in range(HALVINGS + DOUBLINGS if is_discrete else HALVINGS):
        if is_discrete and (high - low <= 1).all():
            break
        middle = np.floor((low + high) / 2) if is_discrete else (low + high) / 2
        is_above = cdf(middle) >= share
        low = np.where(is_above, low, middle)
        high = np.where(is_above, middle, high)
    if is_discrete:
        before = np.nan_to_num(cdf(low))
        high = low + 0.5 + (share - before) / (cdf(high) - before)
    return np.where(is_found, high, np.nan)


def _tabulated(
    log_density: ByRow, grid: np.ndarray, is_discrete: bool
) -> Callable[[float], np.ndarray]:
    """Invert the sums of a density over a grid of shape (n_values, n_rows)."""
    logs = np.array([log_density(points) for points in grid])
    logs = np.where(logs < np.inf, logs, -np.inf)
    heights = np.exp(logs - logs.max(axis=0))
    if is_discrete:
        edges = grid - 0.5
        masses = heights[:-1]
    else:
        edges = grid
        masses = np.diff(grid, axis=0) * (heights[1:] + heights[:-1])
    cdfs = np.pad(np.cumsum(masses, axis=0), [(1, 0), (0, 0)]) / masses.sum(axis=0)
    pairs = list(zip(cdfs.T, edges.T, strict=True))
    return lambda share: np.array([np.interp(share, *pair) for pair in pairs])


@np.errstate(all="ignore")
def of_categories(batches: Iterable[Predictive], count: int) -> np.ndarray:
    """Score each category of each row, by the log-odds of the likeliest category against it.

    Shape (n_rows, n_categories).
    """
    logs = np.hstack(
        [[each.log_density(np.full(len(each.lowest), k)) for k in range(count)] for each in batches]
    ).T
    return logs.max(axis=1, keepdims=True) - logs
