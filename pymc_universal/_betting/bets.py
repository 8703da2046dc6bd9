"""Mixtures of bets that a mean is above some value.

The data and the mean enter each bet's wealth separately, so one pass over the data serves every
mean, with no grid of them. A bettor's running totals are its `state`, of shape (n_totals,), and
`states` has shape (n_totals, n_looks). A `mean` is one number, or has shape (n_looks,).
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from pymc_universal._betting.tolerances import WEALTH_MARGIN

CHUNK = 4096  # rows at a time, which bounds the memory
NEGLIGIBLE = 35.0  # nats below the richest bet at which another is left out of the sum

#: From some rows of a chunk and a mean for each, to the log wealth and its derivative in the mean.
Wealth = Callable[[np.ndarray | slice, np.ndarray], tuple[np.ndarray, np.ndarray]]


class Bettor(ABC):
    """Bets whose wealth is a supermartingale at the true mean, and falls as the mean rises."""

    #: The lowest mean that is possible.
    lowest: float

    @abstractmethod
    def start(self) -> np.ndarray:
        """Return the state before any data."""

    @abstractmethod
    def after(self, state: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return the state after each of some observations, of shape (n_rows,)."""

    @abstractmethod
    def wealth(self, states: np.ndarray, mean: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the log wealth, which is convex in the mean, and its slope."""

    def floor(self, states: np.ndarray) -> np.ndarray:
        """Return the mean below which the wealth must be taken to rise no further."""
        return np.full(states.shape[1], self.lowest)

    def log_wealth(self, states: np.ndarray, mean: float) -> np.ndarray:
        """Return the log e-value against one mean, and so against all lower ones."""
        return self.wealth(states, np.maximum(mean, self.floor(states)))[0]

    def lower_bounds(self, states: np.ndarray, bound: float, level: float) -> np.ndarray:
        """Return for each state the mean up to which the log wealth is at least `level`."""
        starts = np.maximum(bound, self.floor(states))
        found = roots(lambda rows, mean: self.wealth(states[:, rows], mean), starts, level)
        return np.where(found > starts, found, bound)


def chunks(count: int, seen: int) -> Iterator[slice]:
    """Divide some rows into chunks. `seen` rows came before them."""
    start = 0
    while start < count:
        # Short chunks at first, while the confidence bound is still moving quickly.
        stop = start + min(max((seen + start) // 2, 16), CHUNK)
        yield slice(start, stop)
        start = stop


def accumulate(state: np.ndarray, increments: np.ndarray) -> np.ndarray:
    """Accumulate `increments`, of shape (n_totals, n_rows), onto a state, in place.

    The sums are the same wherever a stream is cut.
    """
    increments[:, 0] += state
    return np.cumsum(increments, axis=1, out=increments)


def log_mixture(logs: np.ndarray, slopes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the log of the total wealth, and its slope. Shapes (n_bets, n_looks)."""
    top = np.maximum(logs.max(axis=0), -1e300)
    logs = logs - top
    kept = ~(logs.max(axis=1) < -NEGLIGIBLE)
    shares = np.exp(np.maximum(logs[kept], -700))
    total = shares.sum(axis=0)
    slopes = np.broadcast_to(slopes[kept], shares.shape)
    log_total = np.where(top > -1e300, top + np.log(total), -np.inf)
    return log_total, np.einsum("kn,kn->n", shares, slopes) / total


@dataclass(frozen=True)
class Bets(Bettor):
    """Constant bets h(x) / (offset + mean), where h is non-negative and rises like x.

    The state is the count of rows, and each bet's log weight plus its log payoffs.

    Attributes
    ----------
    payoff : callable
        From values to h, of shape (n_bets, n_values).
    offsets : numpy.ndarray
        Shape (n_bets,): the largest E h(X) in the family, less the mean.
    log_weights : numpy.ndarray
        Shape (n_bets,): the share of the wealth that each bet starts with.
    """

    payoff: Callable[[np.ndarray], np.ndarray]
    offsets: np.ndarray
    log_weights: np.ndarray
    lowest: float

    def start(self) -> np.ndarray:
        """Return the state before any data."""
        return np.r_[0.0, self.log_weights]

    def after(self, state: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return the state after each of some values."""
        log_payoffs = np.log(np.maximum(self.payoff(rows), 0))
        return accumulate(state, np.vstack([np.ones(len(rows)), log_payoffs]))

    def wealth(self, states: np.ndarray, mean: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the log wealth and its slope."""
        # While a bound stands still, the prices need working out only once.
        mean = mean[:1] if mean.min() == mean.max() else mean
        counts = states[0]
        prices = np.maximum(self.offsets[:, None] + mean, 1e-300)
        value, slope = log_mixture(states[1:] - counts * np.log(prices), 1 / prices)
        return value, -counts * slope


def roots(wealth: Wealth, starts: np.ndarray, level: float, tolerance: float = 1e-8) -> np.ndarray:
    """Raise each of `starts`, of shape (n_looks,), while the log wealth there is above `level`.

    A convex falling function lies above its tangents, so Newton's steps never pass the root: the
    error of stopping early is on the wide side.
    """
    means = starts.copy()
    rows = np.flatnonzero(starts > -math.inf)
    for _ in range(200):
        if not len(rows):
            break
        value, slope = wealth(slice(None) if len(rows) == len(means) else rows, means[rows])
        excess = value - level - WEALTH_MARGIN
        going = excess > tolerance
        rows = rows[going]
        means[rows] = np.minimum(means[rows] - np.nan_to_num(excess[going] / slope[going]), 1e300)
    return means


def normalised_logs(weights: np.ndarray) -> np.ndarray:
    """Return the logs of weights that sum to 1."""
    return np.log(weights / weights.sum())
