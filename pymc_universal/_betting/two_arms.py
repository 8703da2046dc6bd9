"""The difference of two means.

Bet that one arm's mean is high and the other's low. The product of the two wealths is a martingale
at the true means whichever arm each row comes from, and its least value over the null is no larger.

Where a mean can be anything, the search stops at each bettor's floor. Each arm's own wealth then
has a small share of the e-value too, which covers the means below its floor.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pymc_universal._betting.bets import Bettor, chunks, roots

PRECISION = 1e-7  # nats by which the least wealth over the null may be understated
OWN_SHARE = 0.02  # of the e-value, for each arm's own wealth

#: The states of the bettor on the high arm, and of that on the low.
States = tuple[np.ndarray, np.ndarray]


class _Tangent(NamedTuple):
    """The log wealth at some mean of the high arm, its slope, and each arm's own slope."""

    mean: np.ndarray
    value: np.ndarray
    slope: np.ndarray
    high_slope: np.ndarray
    low_slope: np.ndarray

    def where(self, chosen: np.ndarray, other: "_Tangent") -> "_Tangent":
        return _Tangent(*np.where(chosen, self, other))


@dataclass(frozen=True)
class Arms:
    """Bets that one arm's mean exceeds another's: `up` on its x, and `down` on the other's -x."""

    up: Bettor
    down: Bettor

    @property
    def lowest(self) -> float:
        """The lowest difference that is possible."""
        return self.up.lowest + self.down.lowest

    def chunks(self, last: States, values: np.ndarray, in_high: np.ndarray) -> Iterator[States]:
        """Yield both states after each row, a chunk at a time. The arrays have shape (n_rows,)."""
        for rows in chunks(len(values), 0):
            x = values[rows]
            high = in_high[rows]
            found = _filled(self.up, last[0], x, high), _filled(self.down, last[1], -x, ~high)
            yield found
            last = found[0][:, -1], found[1][:, -1]

    def _least(self, states: States, gap: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the least log wealth over pairs of means that differ by `gap`, and its slope."""
        high, low = states
        lower = self.up.floor(high)
        upper = -self.down.floor(low)
        gap = np.clip(gap, lower - upper, -self.lowest)

        def at(mean: np.ndarray) -> _Tangent:
            first, high_slope = self.up.wealth(high, mean)
            second, low_slope = self.down.wealth(low, gap - mean)
            return _Tangent(mean, first + second, high_slope - low_slope, high_slope, low_slope)

        left = at(np.maximum(lower, self.up.lowest + gap))
        right = at(np.minimum(-self.down.lowest, upper + gap))
        at_left = left.slope >= 0
        on_edge = at_left | (right.slope <= 0)
        edge = left.where(at_left, right)
        for _ in range(80):
            # Both tangents lie below a convex function, so where they cross is below its minimum.
            width = right.mean - left.mean
            cross = (right.value - left.value - right.slope * width) / (left.slope - right.slope)
            floor = left.value + left.slope * cross
            if not (~on_edge & (np.minimum(left.value, right.value) - floor >= PRECISION)).any():
                break
            middle = at(left.mean + np.clip(np.nan_to_num(cross), 0.2 * width, 0.8 * width))
            falls = middle.slope < 0
            left = middle.where(falls, left)
            right = right.where(falls, middle)
        # On an edge, widening the gap moves whichever mean is not held by that edge.
        holds_high = np.where(at_left, edge.mean == lower, edge.mean == -self.down.lowest)
        edge_slope = np.where(holds_high, edge.low_slope, edge.high_slope)
        slope = np.where(on_edge, edge_slope, np.minimum(left.high_slope, right.low_slope))
        share = math.log1p(-2 * OWN_SHARE) if self.lowest == -math.inf else 0.0
        return np.where(on_edge, edge.value, floor) + share, slope

    def _beyond_floors(self, states: States) -> np.ndarray:
        """Return the least log e-value where either mean is below its floor."""
        if self.lowest > -math.inf:
            return np.full(states[0].shape[1], np.inf)
        logs = []
        for bettor, own in zip((self.up, self.down), states, strict=True):
            floor = bettor.floor(own)
            logs.append(np.where(floor > -np.inf, bettor.wealth(own, floor)[0], -np.inf))
        return np.min(logs, axis=0) + math.log(OWN_SHARE)

    def log_wealth(self, states: States, gap: float) -> np.ndarray:
        """Return the log e-value against a difference of at most `gap`."""
        return np.fmin(self._least(states, np.array(gap))[0], self._beyond_floors(states))

    def lower_bounds(self, states: States, bound: float, level: float) -> np.ndarray:
        """Return for each state the difference up to which the log e-value is at least `level`."""
        starts = np.maximum(bound, self.up.floor(states[0]) + self.down.floor(states[1]))
        starts = np.where(self._beyond_floors(states) >= level, starts, -np.inf)

        def wealth(rows: np.ndarray | slice, gap: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return self._least((states[0][:, rows], states[1][:, rows]), gap)

        found = roots(wealth, starts, level, tolerance=1e-6)
        return np.where(found > starts, found, bound)


def _filled(bettor: Bettor, state: np.ndarray, x: np.ndarray, own: np.ndarray) -> np.ndarray:
    """Return one arm's state after each row of either arm."""
    states = np.c_[state, bettor.after(state, x[own])] if own.any() else state[:, None]
    return states[:, np.cumsum(own)]
