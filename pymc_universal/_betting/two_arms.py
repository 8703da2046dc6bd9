"""The difference of two bounded means.

Bet that one arm's mean is high and the other's low. The product of the two wealths is a martingale
at the true means whichever arm each row comes from, and its least value over the null is no larger.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pymc_universal._betting.bets import Bets, raised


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
            for i, (bets, side, own) in enumerate(
                [(self.up, 1, self.in_high[rows]), (self.down, -1, ~self.in_high[rows])]
            ):
                parts += [
                    counts[i] + np.cumsum(own),
                    totals[i] + np.cumsum(bets.gains(side * x) * own[:, None], axis=0),
                ]
                counts[i], totals[i] = parts[-2][-1], parts[-1][-1]
            yield tuple(parts)
            start = rows.stop

    def _least(
        self, chunk: tuple[np.ndarray, ...], gap: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the least log wealth over pairs of means that differ by `gap`, and its slope."""
        lower, upper = self.up.lowest, -self.down.lowest
        gap = np.broadcast_to(np.clip(gap, lower - upper, upper - lower), len(chunk[0]))

        def at(mean: np.ndarray) -> np.ndarray:
            first, falling = self.up.wealth(chunk[0], chunk[1], mean)
            second, rising = self.down.wealth(chunk[2], chunk[3], gap - mean)
            return np.array([mean, first + second, falling - rising, falling, rising])

        left, right = at(np.maximum(lower, lower + gap)), at(np.minimum(upper, upper + gap))
        at_left, at_right = left[2] >= 0, right[2] <= 0
        ends = np.where(at_left, left, right)
        for _ in range(60):
            # Both tangents lie below a convex function, so where they cross is below its minimum.
            cross = (right[1] - left[1] - right[2] * (right[0] - left[0])) / (left[2] - right[2])
            floor = left[1] + left[2] * cross
            if (at_left | at_right | (np.minimum(left[1], right[1]) - floor < 1e-6)).all():
                break
            width = right[0] - left[0]
            middle = at(left[0] + np.clip(np.nan_to_num(cross), 0.2 * width, 0.8 * width))
            left, right = (
                np.where(middle[2] < 0, middle, left),
                np.where(middle[2] < 0, right, middle),
            )
        # On an edge, widening the gap moves whichever mean is not held by that edge.
        edge_slope = np.where(at_left == (gap > 0), ends[3], ends[4])
        on_edge = at_left | at_right
        return np.where(on_edge, ends[1], floor), np.where(
            on_edge, edge_slope, np.minimum(left[3], right[4])
        )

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
