"""How far an outcome lies from what its row's fitted distribution expects.

Any score that is the same function of every row gives the coverage. These make the sets close to
the model's own, when it is right.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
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
SMALLEST_SIDE = 1e-6  # the least chance that is allowed to one side of the median
#: The reaches by which an interval passes an end of the support that has a mass. With none, the
#: slightest shrinking would drop all of that mass.
PAST_THE_END = 0.25
MOST_COUNTS = 1_000  # at which a law with no CDF is evaluated


@dataclass(frozen=True)
class Intervals:
    """The model's own interval for each row, and how it stretches. Each array is (n_rows,).

    The score is 1 at the interval's ends, and grows by 1 with each reach beyond them. If the law is
    continuous, a reach is the distance from the median to that end.

    Attributes
    ----------
    median : numpy.ndarray
        It is in every set.
    low, high : numpy.ndarray
        The ends. One lies on the wrong side of the median, if its own side has almost no chance.
    below, above : numpy.ndarray
        The reaches.
    lowest, highest : numpy.ndarray
        Nothing is possible beyond these.
    miss_rates : numpy.ndarray
        The model's chance that the interval misses.
    """

    median: np.ndarray
    low: np.ndarray
    high: np.ndarray
    below: np.ndarray
    above: np.ndarray
    lowest: np.ndarray
    highest: np.ndarray
    miss_rates: np.ndarray
    is_discrete: bool

    @classmethod
    @np.errstate(all="ignore")
    def of(
        cls, batches: Iterable[Predictive], d1: Outcome, alpha: float, is_discrete: bool
    ) -> "Intervals":
        """Find the intervals. D1's outcomes say only where to start looking."""
        alpha = max(alpha, 2 * SMALLEST_TAIL)
        found = [cls._of_batch(batch, d1, alpha, is_discrete) for batch in batches]
        names = [each.name for each in fields(cls) if each.name != "is_discrete"]
        arrays = {name: np.concatenate([getattr(each, name) for each in found]) for name in names}
        return cls(**arrays, is_discrete=is_discrete)

    @classmethod
    def _of_batch(
        cls, batch: Predictive, d1: Outcome, alpha: float, is_discrete: bool
    ) -> "Intervals":
        cdf, quantile = _law(batch, d1, is_discrete)
        least = LEAST_REACH * (np.abs(d1.values - np.median(d1.values)).mean() or 1.0)
        step = 0.5 if is_discrete else least  # to just past a point that may have a mass
        centre = quantile(np.full(len(batch.lowest), 0.5))
        median = np.round(centre) + 0.0 if is_discrete else _on_atoms(centre, d1, least)
        # Parameters out of range show as a density that is undefined, or a chance above 1.
        median[~(batch.log_density(median) <= (TIE if is_discrete else np.inf))] = np.nan

        # An interval that has to hold an end of the support leaves all of alpha to the other side.
        at_lowest = np.where(np.isfinite(batch.lowest), cdf(batch.lowest + step), 0)
        at_highest = np.where(np.isfinite(batch.highest), 1 - cdf(batch.highest - step), 0)
        holds_lowest = (at_lowest > alpha / 2) & (at_lowest >= at_highest)
        holds_highest = (at_highest > alpha / 2) & ~holds_lowest
        tail = np.where(holds_lowest | holds_highest, alpha, alpha / 2)

        def side(sign: int, end: np.ndarray, holds_end: np.ndarray) -> tuple[np.ndarray, ...]:
            """Return the interval's end and its reach, on one side of the median."""

            def leaving(share: np.ndarray) -> np.ndarray:
                return quantile(share if sign < 0 else 1 - share)

            edge = median + sign * step
            chance = np.fmax(cdf(edge) if sign < 0 else 1 - cdf(edge), SMALLEST_SIDE)
            # The reach is that of the outcomes on this side, however rare they are.
            far = leaving(alpha * chance)
            reach = np.maximum(sign * (far - median), step)
            near = far if np.allclose(alpha * chance, tail, 1e-6, 0) else leaving(tail)
            # A side with less than its tail is continued inward, as an exponential tail would be.
            inward = edge - sign * reach * np.log(chance / tail) / math.log(alpha)
            near = np.where(chance < tail, inward, near)
            return np.where(holds_end, end + sign * PAST_THE_END * reach, near), reach

        low, below = side(-1, batch.lowest, holds_lowest)
        high, above = side(1, batch.highest, holds_highest)
        ends = (batch.lowest, batch.highest)
        own = cls(median, low, high, below, above, *ends, np.zeros(len(median)), is_discrete)
        lower, upper = own.ends(np.ones(len(median)))
        miss_rates = np.nan_to_num(cdf(lower - step) + 1 - cdf(upper + step), nan=alpha)
        miss_rates[np.abs(miss_rates - alpha) < SMALLEST_TAIL] = alpha  # but for rounding
        return replace(own, miss_rates=miss_rates)

    @property
    def is_defined(self) -> np.ndarray:
        """Marks the rows to which the fit gives a distribution."""
        return np.isfinite(self.median + self.low + self.high + self.below + self.above)

    def scores(self, rows: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Score the outcomes `y` of some rows. Both have shape (n_rows,)."""
        median = self.median[rows]
        under = (self.low[rows] - y) / self.below[rows]
        over = (y - self.high[rows]) / self.above[rows]
        scores = np.where(y == median, 0, np.maximum(1 + np.where(y < median, under, over), 0))
        possible = (self.lowest[rows] <= y) & (y <= self.highest[rows]) & self.is_defined[rows]
        return np.where(possible, scores, np.inf)

    def ends(self, thresholds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the least and the greatest outcome whose score is within each row's threshold."""
        reaches = thresholds * (1 + TIE) + TIE - 1
        lower = np.minimum(self.low - reaches * self.below, self.median)
        upper = np.maximum(self.high + reaches * self.above, self.median)
        if self.is_discrete:
            lower = np.ceil(lower)
            upper = np.floor(upper)
        possible = np.clip([lower, upper], self.lowest, self.highest) + 0.0
        lower, upper = np.where(thresholds == np.inf, [lower, upper], possible)
        return lower, upper


def _on_atoms(quantiles: np.ndarray, d1: Outcome, tolerance: float) -> np.ndarray:
    """Move a quantile onto a point mass, such as an exact 0, which bisection only comes near."""
    values, counts = np.unique(d1.values, return_counts=True)
    for atom in (0.0, values[counts.argmax()]):
        quantiles = np.where(np.abs(quantiles - atom) < tolerance, atom, quantiles)
    return quantiles


def _law(batch: Predictive, d1: Outcome, is_discrete: bool) -> tuple[ByRow, ByRow]:
    """Return the CDF and its inverse. A count's mass is spread evenly over the unit about it."""
    size = len(batch.lowest)
    if (log_cdf := batch.log_cdf) is not None:

        def cdf(y: np.ndarray) -> np.ndarray:
            return np.exp(log_cdf(np.floor(y) if is_discrete else y))

        return cdf, partial(_bisected, cdf, d1.values, is_discrete)
    if is_discrete and np.isfinite(counts := batch.highest - batch.lowest + 1).all():
        # Each row has a grid of its own, as its number of trials may be unlike any in D1.
        steps = np.ceil(counts / MOST_COUNTS)
        grid = batch.lowest + steps * np.arange(np.max(counts / steps) + 1)[:, None]
    else:
        grid = np.tile(tabulated.grid(d1)[:, None], size)
    return _tabulated(batch.log_density, grid, is_discrete)


def _bisected(cdf: ByRow, typical: np.ndarray, is_discrete: bool, share: np.ndarray) -> np.ndarray:
    """Invert a CDF, at a share for each row."""
    size = len(share)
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


def _tabulated(log_density: ByRow, grid: np.ndarray, is_discrete: bool) -> tuple[ByRow, ByRow]:
    """Find a CDF and its inverse from a density on a grid of shape (n_values, n_rows)."""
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
    return partial(_interpolated, edges, cdfs), partial(_interpolated, cdfs, edges)


def _interpolated(x: np.ndarray, y: np.ndarray, at: np.ndarray) -> np.ndarray:
    return np.array([np.interp(*row) for row in zip(at, x.T, y.T, strict=True)])


@np.errstate(all="ignore")
def of_categories(batches: Iterable[Predictive], count: int) -> np.ndarray:
    """Score each category of each row, by the log-odds of the likeliest category against it.

    Shape (n_rows, n_categories).
    """
    logs = np.hstack(
        [[each.log_density(np.full(len(each.lowest), k)) for k in range(count)] for each in batches]
    ).T
    return logs.max(axis=1, keepdims=True) - logs
