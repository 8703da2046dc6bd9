"""The difference of two bounded means.

Bet that one arm's mean is high and the other's low. The product of the two wealths is a martingale
at the true means whichever arm each row comes from, and its least value over the null is no larger.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pymc_universal._betting.bets import Bets, raised

PRECISION = 1e-6  # nats by which the least wealth over the null may be understated


class _Tangent(NamedTuple):
    """The log wealth at some mean of the high arm, its slope, and each arm's own slope."""

    mean: np.ndarray
    value: np.ndarray
    slope: np.ndarray
    falling: np.ndarray
    rising: np.ndarray

    def where(self, chosen: np.ndarray, other: "_Tangent") -> "_Tangent":
        return _Tangent(*np.where(chosen, self, other))


@dataclass(frozen=True)
class Arms:
    """Bets that the mean of `high` exceeds that of `low`.

    Attributes
    ----------
    values : numpy.ndarray
        The rows of both arms in order of arrival.
    in_high : numpy.ndarray
        Marks the rows of the arm that is bet to be higher.
    up, down : Bets
        On a high mean of x, and on a high mean of -x.
    """

    values: np.ndarray
    in_high: np.ndarray
    up: Bets
    down: Bets

    def _chunks(self) -> Iterator[tuple[np.ndarray, ...]]:
        counts, totals, start = np.zeros(2), [self.up.log_weights, self.down.log_weights], 0
        while start < len(self.values):
            rows = slice(start, start + min(max(start // 4, 16), 2048))
            x, parts = self.values[rows], []
            high = self.in_high[rows]
            for i, (bets, side, own) in enumerate([(self.up, 1, high), (self.down, -1, ~high)]):
                count = counts[i] + np.cumsum(own)
                total = totals[i] + np.cumsum(bets.gains(side * x) * own[:, None], axis=0)
                parts += [count, total]
                counts[i], totals[i] = count[-1], total[-1]
            yield tuple(parts)
            start = rows.stop

    def _least(
        self, chunk: tuple[np.ndarray, ...], gap: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the least log wealth over pairs of means that differ by `gap`, and its slope."""
        lower, upper = self.up.lowest, -self.down.lowest
        up_counts, up_totals, down_counts, down_totals = chunk
        gap = np.broadcast_to(np.clip(gap, lower - upper, upper - lower), len(up_counts))

        def at(mean: np.ndarray) -> _Tangent:
            first, falling = self.up.wealth(up_counts, up_totals, mean)
            second, rising = self.down.wealth(down_counts, down_totals, gap - mean)
            return _Tangent(mean, first + second, falling - rising, falling, rising)

        left, right = at(np.maximum(lower, lower + gap)), at(np.minimum(upper, upper + gap))
        at_left = left.slope >= 0
        on_edge, edge = at_left | (right.slope <= 0), left.where(at_left, right)
        for _ in range(60):
            # Both tangents lie below a convex function, so where they cross is below its minimum.
            width = right.mean - left.mean
            cross = (right.value - left.value - right.slope * width) / (left.slope - right.slope)
            floor = left.value + left.slope * cross
            if (on_edge | (np.minimum(left.value, right.value) - floor < PRECISION)).all():
                break
            middle = at(left.mean + np.clip(np.nan_to_num(cross), 0.2 * width, 0.8 * width))
            falls = middle.slope < 0
            left, right = middle.where(falls, left), right.where(falls, middle)
        # On an edge, widening the gap moves whichever mean is not held by that edge.
        edge_slope = np.where(at_left == (gap > 0), edge.falling, edge.rising)
        slope = np.where(on_edge, edge_slope, np.minimum(left.falling, right.rising))
        return np.where(on_edge, edge.value, floor), slope

    def path(self, gap: float) -> np.ndarray:
        """Return the log e-value, after every row, against a difference of at most `gap`."""
        return np.concatenate([self._least(chunk, np.array(gap))[0] for chunk in self._chunks()])

    def lower_bounds(self, level: float) -> np.ndarray:
        """Return, after every row, the difference below which log e has reached `level`."""
        bound, found = self.up.lowest + self.down.lowest, []
        for chunk in self._chunks():
            found.append(self._raised(chunk, bound, level))
            bound = found[-1][-1]
        return np.concatenate(found)

    def last_lower_bound(self, level: float) -> np.ndarray:
        """Return that difference for the last row alone, which owes nothing to the order."""
        (chunk,) = deque(self._chunks(), maxlen=1)
        last = tuple(part[-1:] for part in chunk)
        return self._raised(last, self.up.lowest + self.down.lowest, level)

    def _raised(self, chunk: tuple[np.ndarray, ...], bound: float, level: float) -> np.ndarray:
        def wealth(rows: np.ndarray, gap: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return self._least(tuple(part[rows] for part in chunk), gap)

        return raised(wealth, len(chunk[0]), bound, level, tolerance=1e-4)
