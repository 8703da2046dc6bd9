"""Mixtures of constant bets that the mean is above some value.

Every bet has the form h(x) / (the largest E h(X) at mean m). The data and the mean then enter the
wealth separately, so one pass over the data serves every m, with no grid of means.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

CHUNK = 4096  # rows at a time, which bounds the memory
#: Validity: nats taken off a log wealth before a bound is raised, so that rounding errs wide.
WEALTH_MARGIN = 1e-9
#: Validity: added to a payoff, in units of the data's scale, so that rounding leaves it positive.
PAYOFF_MARGIN = 1e-9

#: From some rows of a chunk and a mean for each, to the log wealth and its derivative in the mean.
Wealth = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class Bets:
    """Bets h(x) / (offset + m), where h is non-negative and rises like x.

    Attributes
    ----------
    payoff : callable
        From a column of values to h, one column a bet.
    offsets : numpy.ndarray
        The largest E h(X) in the family, less the mean.
    log_weights : numpy.ndarray
        The share of the wealth that each bet starts with.
    lowest : float
        The lowest mean in the family.
    """

    payoff: Callable[[np.ndarray], np.ndarray]
    offsets: np.ndarray
    log_weights: np.ndarray
    lowest: float

    def gains(self, x: np.ndarray) -> np.ndarray:
        """Return each bet's log payoff on each value."""
        return np.log(np.maximum(self.payoff(x[:, None]), 0))

    def cost(self, mean: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the log of each bet's fair price at each mean, and its derivative."""
        price = np.maximum(self.offsets + mean[:, None], 1e-300)
        return np.log(price), 1 / price

    def totals(self, x: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the counts of rows and the running weighted log payoffs, a chunk at a time."""
        carried, start = self.log_weights, 0
        while start < len(x):
            # Short chunks at first, while the confidence bound is still moving quickly.
            rows = x[start : start + min(max(start // 2, 16), CHUNK)]
            totals = carried + np.cumsum(self.gains(rows), axis=0)
            yield start + 1 + np.arange(len(rows)), totals
            carried, start = totals[-1], start + len(rows)

    def wealth(
        self, counts: np.ndarray, totals: np.ndarray, mean: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the log wealth, which is convex and falling in the mean, and its slope."""
        cost, rate = self.cost(mean)
        logs = totals - counts[:, None] * cost
        top = np.maximum(logs.max(axis=1), -1e300)
        shares = np.exp(logs - top[:, None])
        total = shares.sum(axis=1)
        return top + np.log(total), -counts * (shares * rate).sum(axis=1) / total

    def path(self, x: np.ndarray, mean: float) -> np.ndarray:
        """Return the log wealth against one mean after every row."""
        return np.concatenate(
            [self.wealth(*chunk, np.array([mean]))[0] for chunk in self.totals(x)]
        )

    def lower_bounds(self, x: np.ndarray, level: float) -> np.ndarray:
        """Return, after every row, the mean below which the log wealth has ever reached `level`."""
        bound, found = self.lowest, []
        for counts, totals in self.totals(x):
            wealth = partial(self._wealth_at, counts, totals)
            found.append(raised(wealth, len(counts), bound, level, x[0]))
            bound = found[-1][-1]
        return np.concatenate(found)

    def _wealth_at(
        self, counts: np.ndarray, totals: np.ndarray, rows: np.ndarray, mean: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return self.wealth(counts[rows], totals[rows], mean)


@dataclass(frozen=True)
class Tilts(Bets):
    """Bets exp(η(x − m) − (η·scale)²/2), for sub-Gaussian values. `offsets` holds η."""

    scale: float

    def gains(self, x: np.ndarray) -> np.ndarray:
        """Return each bet's log payoff on each value."""
        return self.offsets * (self.payoff(x[:, None]) - self.offsets * self.scale**2 / 2)

    def cost(self, mean: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the log of each bet's fair price at each mean, and its derivative."""
        return self.offsets * mean[:, None], self.offsets


def raised(
    wealth: Wealth,
    size: int,
    bound: float,
    level: float,
    guess: float = 0.0,
    tolerance: float = 1e-7,
) -> np.ndarray:
    """Raise a lower bound through a chunk of rows, as far as the wealth at each allows.

    A convex falling function lies above its tangents, so Newton's steps never pass the root: the
    error of stopping early is on the wide side.
    """
    rows, means = np.arange(size), np.full(size, bound)
    if bound == -math.inf:
        value, slope = wealth(rows, np.full(size, guess))
        means = guess - (value - level) / slope
    for turn in range(200):
        # At first every row has the same mean, whose prices need working out only once.
        all_alike = turn == 0 and bound > -math.inf
        value, slope = wealth(rows, means[:1] if all_alike else means[rows])
        excess = value - level - WEALTH_MARGIN
        going = excess > tolerance
        rows = rows[going]
        if not len(rows):
            break
        means[rows] = np.minimum(means[rows] - np.nan_to_num(excess[going] / slope[going]), 1e300)
    return np.maximum.accumulate(means)


def normalised(weights: np.ndarray) -> np.ndarray:
    """Return the logs of weights that sum to 1."""
    return np.log(weights / weights.sum())
