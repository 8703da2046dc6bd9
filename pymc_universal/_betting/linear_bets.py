"""Bets whose stakes may change from row to row, and whose log wealth is linear in the mean.

Let ξ have a mean of at most m - centre, where the stake λ and the centre come from earlier rows.
Then (1 + λξ) · exp(-λ(m - centre)) has a mean of at most 1, so long as λξ is never below -1.
"""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pymc_universal._betting.bets import Bets, Bettor, accumulate, log_mixture, normalised_logs
from pymc_universal._betting.tolerances import LARGEST_STAKE, PAYOFF_MARGIN, UNSTAKED_ROWS

#: Stakes, over a scale of the data. The largest suit a few rows, and the smallest a billion.
STAKES = 4 * 1.5 ** -np.arange(28.0)
#: Those that are used with only a finite variance.
SMALL_STAKES = STAKES[STAKES < LARGEST_STAKE]
#: A clipped bet is centred this many standard errors below the running mean.
CAUTION = 8.0
#: Where any floor would do, it lies this many scales below the running mean.
DEEP = 30.0


class Increments(NamedTuple):
    """What some rows add to the log wealth: `gains - stakes * mean`, of shape (n_bets, n_rows)."""

    gains: np.ndarray
    stakes: np.ndarray
    #: Shape (n_rows,): the mean above which that holds.
    floor: np.ndarray


class LinearBettor(Bettor):
    """The state is each bet's total gains, then its total stakes, the floor, and any extras."""

    log_weights: np.ndarray
    lowest = -math.inf
    n_extras = 0

    @abstractmethod
    def _increments(self, extras: np.ndarray, rows: np.ndarray) -> tuple[Increments, np.ndarray]:
        """Return what some rows add, and the extras after each."""

    def start(self) -> np.ndarray:
        """Return the state before any data."""
        return np.r_[self.log_weights, 0 * self.log_weights, self.lowest, np.zeros(self.n_extras)]

    def after(self, state: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return the state after each of some rows."""
        size = 2 * len(self.log_weights)
        found, extras = self._increments(state[size + 1 :], rows)
        totals = accumulate(state[:size], np.vstack(np.broadcast_arrays(found.gains, found.stakes)))
        floors = np.maximum.accumulate(np.maximum(found.floor, state[size]))
        return np.vstack([totals, floors, extras])

    def wealth(self, states: np.ndarray, mean: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the log wealth and its slope."""
        size = len(self.log_weights)
        stakes = states[size : 2 * size]
        return log_mixture(states[:size] - np.where(stakes > 0, stakes * mean, 0), -stakes)

    def floor(self, states: np.ndarray) -> np.ndarray:
        """Return the mean below which the wealth must be taken to rise no further."""
        return states[2 * len(self.log_weights)]


class Past(NamedTuple):
    """The count, the mean and the variance of the values before each row. Shapes (n_rows,)."""

    count: np.ndarray  # type: ignore[assignment]
    mean: np.ndarray
    variance: np.ndarray

    @classmethod
    def of(cls, extras: np.ndarray, x: np.ndarray) -> tuple["Past", np.ndarray]:
        """Return it, and four extras after each row: the first value, and sums about that."""
        origin = extras[0] if extras[1] else x[0]
        sums = accumulate(extras[1:4], (x - origin) ** np.arange(3.0)[:, None])
        count, total, squares = np.c_[extras[1:4], sums[:, :-1]]
        shift = total / np.maximum(count, 1)
        variance = np.maximum(squares / np.maximum(count, 1) - shift**2, 0)
        past = cls(count, np.where(count > 0, origin + shift, 0), variance)
        return past, np.vstack([np.full(len(x), origin), sums])


def weights_of(stakes: np.ndarray) -> np.ndarray:
    """Return the log weights of some stakes."""
    return normalised_logs(np.minimum(stakes, 1) ** 0.5)


@dataclass(frozen=True)
class SubGaussianBets(LinearBettor):
    """Bets exp(η(x − m) − (η·scale)²/2), for sub-Gaussian values."""

    scale: float
    log_weights = weights_of(STAKES)
    n_extras = 4

    def _increments(self, extras: np.ndarray, rows: np.ndarray) -> tuple[Increments, np.ndarray]:
        stakes = STAKES[:, None] / self.scale
        gains = stakes * (rows - stakes * self.scale**2 / 2)
        return Increments(gains, stakes, -np.inf + 0 * rows), Past.of(extras, rows)[1]

    def floor(self, states: np.ndarray) -> np.ndarray:
        """Return a mean that is far below the data."""
        origin, count, total, _ = states[-4:]
        mean = origin + total / np.maximum(count, 1)
        return np.where(count > 0, mean - DEEP * self.scale, -np.inf)

    def log_wealth(self, states: np.ndarray, mean: float) -> np.ndarray:
        """Return the log e-value against one mean, however low."""
        return self.wealth(states, np.array(mean))[0]


def clipped(x: np.ndarray, limit: np.ndarray) -> np.ndarray:
    """Clip smoothly to within ±limit, with a slope from 0 to 1."""
    x = np.clip(x, -2 * limit, 2 * limit)
    return x - x * np.abs(x) / (4 * limit)


def clipping_bias(order: float, scale: float, limit: np.ndarray) -> np.ndarray:
    """Bound E clipped(X) - clipped(E X), given that E|X - E X| ** order <= scale ** order.

    `clipped` leaves its tangent by at most min(ε² / (4 limit), |ε|). The order is at most 2.
    """
    return scale * (scale / (4 * limit)) ** (order - 1)


def clipping_limits(order: float) -> np.ndarray:
    """Return the limits of the bets, over the scale. Heavier tails need a longer range."""
    return (1 / STAKES[2:, None]) ** (2 / order)


@dataclass(frozen=True)
class ClippedBets(LinearBettor):
    """Bets on clipped(x - origin), for values with a bounded centred moment.

    The clipped value's mean is at most max(m - origin, 0) plus a known bias. So the wealth is
    linear only above every origin, and each lies well below the running mean unless it is given.
    """

    order: float
    scale: float
    origin: float | None = None
    log_weights = weights_of(STAKES[2:])
    n_extras = 4

    def _increments(self, extras: np.ndarray, rows: np.ndarray) -> tuple[Increments, np.ndarray]:
        past, extras = Past.of(extras, rows)
        limits = self.scale * clipping_limits(self.order)
        if self.origin is None:
            is_staked = past.count > 0  # The first row has no running mean to be measured from.
            gap = CAUTION * self.scale * np.maximum(past.count, 1) ** (1 / self.order - 1)
            origin = past.mean - gap
            centre = clipped(gap, limits)
        else:
            is_staked = np.ones(len(rows), dtype=bool)
            origin = np.full(len(rows), self.origin)
            centre = np.zeros(1)
        stakes = is_staked * (1 - PAYOFF_MARGIN) / (limits + centre)
        gains = np.log1p(stakes * (clipped(rows - origin, limits) - centre))
        gains += stakes * (origin + centre - clipping_bias(self.order, self.scale, limits))
        return Increments(gains, stakes, np.where(is_staked, origin, -np.inf)), extras


def asymptotic_log_payoffs(returns: np.ndarray) -> np.ndarray:
    """Return log payoffs whose mean payoff is 1 + E returns, up to the third order."""
    return np.where(returns > 0, np.log1p(np.abs(returns)), returns - returns**2 / 2)


@dataclass(frozen=True)
class StudentisedBets(LinearBettor):
    """Bets that are scaled by the running standard deviation, and are fair only in the limit."""

    population_size: int | None = None
    log_weights = weights_of(SMALL_STAKES)
    n_extras = 4

    def _increments(self, extras: np.ndarray, rows: np.ndarray) -> tuple[Increments, np.ndarray]:
        past, extras = Past.of(extras, rows)
        is_staked = (past.count >= UNSTAKED_ROWS) & (past.variance > 0)
        spread = np.where(is_staked, past.variance**0.5, np.inf)
        stakes = SMALL_STAKES[:, None] / spread
        # The rows that are left have a mean of past.mean + (m - past.mean) * leverage.
        leverage = 1 / (1 - past.count / (self.population_size or math.inf))
        gains = asymptotic_log_payoffs(stakes * (rows - past.mean)) + stakes * leverage * past.mean
        return Increments(gains, stakes * leverage, -np.inf + 0 * rows), extras

    def floor(self, states: np.ndarray) -> np.ndarray:
        """Return a mean that is far below the data."""
        origin, count, total, squares = states[-4:]
        rows = np.maximum(count, 1)
        return np.where(count > 0, origin + total / rows - DEEP * np.sqrt(squares / rows), -np.inf)

    def log_wealth(self, states: np.ndarray, mean: float) -> np.ndarray:
        """Return the log e-value against one mean, however low."""
        return self.wealth(states, np.array(mean))[0]


class WithoutReplacement(LinearBettor):
    """A family's bets, on draws from a finite population that is in that family.

    A payoff's mean over the rows that are left follows from its total so far.
    """

    def __init__(self, bets: Bets, population_size: int) -> None:
        self.bets = bets
        self.size = population_size
        self.log_weights = bets.log_weights
        self.lowest = bets.lowest
        self.n_extras = 4 + len(bets.offsets)

    def _increments(self, extras: np.ndarray, rows: np.ndarray) -> tuple[Increments, np.ndarray]:
        past, own = Past.of(extras, rows)
        offsets = self.bets.offsets[:, None]
        values = np.maximum(self.bets.payoff(rows), 0) - offsets
        totals = accumulate(extras[4:], values.copy())
        before = np.c_[extras[4:], totals[:, :-1]]
        left = self.size - past.count
        # The smallest offset is about minus the lowest mean, so this keeps every price positive.
        room = np.median(offsets) - offsets.min()
        total_above = room + past.count * np.maximum(past.mean - self.lowest, 0)
        centre = self.lowest + total_above / (past.count + 1)
        stakes = (1 - PAYOFF_MARGIN) / (offsets + centre)
        gains = np.log1p(stakes * (values - centre)) + stakes * (centre + before / left)
        found = Increments(gains, stakes * self.size / left, np.full(len(rows), self.lowest))
        return found, np.vstack([own, totals])

    def _certain(self, states: np.ndarray) -> np.ndarray:
        """Return the lowest mean that the rows not yet drawn could bring about."""
        origin, count, total, _ = states[-self.n_extras :][:4]
        totals = states[4 - self.n_extras :]
        offsets = self.bets.offsets[:, None]
        if_lowest = ((totals - (self.size - count) * offsets) / self.size).max(axis=0)
        found = np.where(count == self.size, origin + total / self.size, if_lowest)
        magnitude = np.abs(found) + abs(self.lowest) + np.median(np.abs(offsets))
        return found - PAYOFF_MARGIN * magnitude

    def log_wealth(self, states: np.ndarray, mean: float) -> np.ndarray:
        """Return the log e-value against one mean, which is infinite once that is impossible."""
        return np.where(mean < self._certain(states), np.inf, super().log_wealth(states, mean))

    def lower_bounds(self, states: np.ndarray, bound: float, level: float) -> np.ndarray:
        """Return for each state the mean up to which all are rejected."""
        return np.maximum(super().lower_bounds(states, bound, level), self._certain(states))
