"""What is assumed of the distribution, other than its mean."""

import math
import numbers
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import gammaln

from pymc_universal._betting import dual, running
from pymc_universal._betting.bets import PAYOFF_MARGIN, Bets, Tilts, normalised
from pymc_universal._betting.support import Support
from pymc_universal._core import arguments
from pymc_universal._core.text import shown


def _finite(name: str, value: Any) -> float:
    if not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise ValueError(f"`{name}` must be a finite number, not {shown(value)}.")
    return float(value)


def _uniform_regret(n: np.ndarray, constraints: int) -> np.ndarray:
    """Return log C(n + d, d), for d constraints with the mean included."""
    return gammaln(n + constraints + 1) - gammaln(n + 1) - gammaln(constraints + 1)


class Family(ABC):
    """A set of distributions. A `side` is 1 to bet on a higher mean, and -1 on a lower."""

    @abstractmethod
    def _bets(self, side: int, fine: bool = False) -> Bets:
        """Return bets that the mean of `side * x` is high."""

    @abstractmethod
    def _solve(self, x: np.ndarray, weights: np.ndarray, mean: float) -> dual.Solution:
        """Find KLinf by its dual."""

    def _outside(self, x: np.ndarray) -> np.ndarray:
        """Mark the values that no distribution in the family can give."""
        return np.zeros(len(x), dtype=bool)

    @property
    def _means(self) -> tuple[float, float]:
        return self._bets(1).lowest, -self._bets(-1).lowest

    def _check_mean(self, mean: Any) -> float:
        lowest, highest = self._means
        if not lowest < _finite("mean", mean) < highest:
            raise ValueError(
                f"{self} contradicts a mean of {mean:g}: it allows only means strictly between "
                f"{lowest:g} and {highest:g}."
            )
        return float(mean)

    def _wealth(self, x: np.ndarray, mean: float, side: int) -> np.ndarray:
        """Return the mixture's log wealth after every row."""
        return self._bets(side).path(side * x, side * mean)

    def _best(self, x: np.ndarray, mean: float, side: int) -> np.ndarray:
        """Return n times KLinf after every row, on one side, or a little less."""
        bets = self._bets(side, fine=True)
        prices = bets.offsets + side * mean
        fractions = [1, 0.85, 0.7, 0.5, 0.3, 0.1]
        return running.best_of(
            lambda at: bets.payoff(at[:, None]) / prices - 1, side * x, fractions
        )

    def _regret(self, n: np.ndarray) -> np.ndarray:
        """Bound how far the best bet in hindsight can beat a uniform mixture of them all."""
        return _uniform_regret(n, 2)

    def _threshold_path(self, x: np.ndarray, mean: float, sides: Sequence[int]) -> np.ndarray:
        best = np.max([self._best(x, mean, side) for side in sides], axis=0)
        return best - self._regret(np.arange(1, len(x) + 1))


@dataclass(frozen=True)
class Bounded(Family):
    """Every distribution on an interval.

    Parameters
    ----------
    lower, upper : float
        The ends, known before seeing the data.
    """

    lower: float
    upper: float

    def __post_init__(self) -> None:
        if not _finite("lower", self.lower) < _finite("upper", self.upper):
            raise ValueError(
                f"`lower` must be below `upper`, but they are {self.lower} and {self.upper}."
            )

    def _end(self, side: int) -> float:
        return float(self.lower if side > 0 else -self.upper)

    def _bets(self, side: int, fine: bool = False) -> Bets:
        # A cushion a stakes the fraction m / (m + a). The smallest serve rates near 0.
        cushions = np.r_[10.0 ** np.arange(-9, -2, 1 / 2), 0.01 * 1.7 ** np.arange(24)]
        weights = np.gradient(np.log(cushions)) / (cushions**-0.5 + cushions**0.5 + 1e-9)
        weights = np.maximum(weights, 3e-3 * weights.max() * (cushions < 1))
        end, width = self._end(side), self.upper - self.lower
        return Bets(
            lambda x: x - end + width * cushions, width * cushions - end, normalised(weights), end
        )

    def _outside(self, x: np.ndarray) -> np.ndarray:
        return (x < self.lower) | (x > self.upper)

    def _check_mean(self, mean: Any) -> float:
        if not self.lower <= _finite("mean", mean) <= self.upper:
            raise ValueError(f"The null mean {mean:g} is outside {self}.")
        return float(mean)

    def _solve(self, x: np.ndarray, weights: np.ndarray, mean: float) -> dual.Solution:
        return dual.on_interval(x, weights, mean, self.lower, self.upper)

    def _at_end(self, x: np.ndarray, side: int) -> np.ndarray:
        """A mean on an endpoint allows no other value, so one is conclusive."""
        return np.where(np.logical_or.accumulate(side * x > self._end(side)), np.inf, 0.0)

    def _wealth(self, x: np.ndarray, mean: float, side: int) -> np.ndarray:
        if side * mean == self._end(side):
            return self._at_end(x, side)
        return super()._wealth(x, mean, side)

    def _best(self, x: np.ndarray, mean: float, side: int) -> np.ndarray:
        end = self._end(side)
        if side * mean == end:
            return self._at_end(x, side)
        return running.best_fraction((side * x - end) / (side * mean - end) - 1)

    def _regret(self, n: np.ndarray) -> np.ndarray:
        # That of the Jeffreys mixture. The often quoted log(n) is too small to be valid.
        return math.log(math.pi) / 2 + gammaln(n + 1) - gammaln(n + 0.5)


@dataclass(frozen=True)
class MomentBound(Family):
    """Every distribution with ``E|X| ** order <= bound``, however heavy its tails.

    The moment is about 0, so subtract a known typical value first. A rejection may mean that the
    bound is wrong.

    Parameters
    ----------
    order : float
        Above 1. Below 2, the variance may be infinite.
    bound : float
        Positive, and known before seeing the data.
    """

    order: float
    bound: float

    def __post_init__(self) -> None:
        if not _finite("order", self.order) > 1:
            raise ValueError(
                f"`order` must be above 1, not {self.order}: no test of a mean is possible "
                "otherwise."
            )
        if not _finite("bound", self.bound) > 0:
            raise ValueError(f"`bound` must be positive, not {self.bound}.")

    @property
    def _scale(self) -> float:
        return self.bound ** (1 / self.order)

    def _bets(self, side: int, fine: bool = False) -> Bets:
        # By Young's inequality each payoff is non-negative, and 0 at x = -touch * scale.
        order, scale = self.order, self._scale
        touch = np.exp(np.arange(-4, 20, 0.1 if fine else 0.5) / order)
        constant, curve = touch * (1 - 1 / order) + PAYOFF_MARGIN, touch ** (1 - order) / order
        weights = 1 / (touch**order + touch ** (-order / 4)) ** 0.3

        def payoff(x: np.ndarray) -> np.ndarray:
            return x + scale * (constant + curve * np.abs(x / scale) ** order)

        return Bets(payoff, scale * (constant + curve), normalised(weights), -scale)

    def _solve(self, x: np.ndarray, weights: np.ndarray, mean: float) -> dual.Solution:
        scale, far = self._scale, np.geomspace(1e-4, 10 ** (24 / self.order), 1500)

        def features(values: np.ndarray) -> np.ndarray:
            return np.c_[(values - mean) / scale, np.abs(values / scale) ** self.order - 1]

        found = dual.with_moments(x, weights, features, scale * np.r_[-far[::-1], 0, far])
        return replace(found, multipliers=found.multipliers / [scale, self.bound])


@dataclass(frozen=True)
class SubGaussian(Family):
    """Every distribution with ``E exp(t * (X - mean)) <= exp((t * scale) ** 2 / 2)`` for all t.

    KLinf is taken as ``(x̄ - mean) ** 2 / (2 * scale ** 2)``, the value of its best exponential bet.

    Parameters
    ----------
    scale : float
        Positive. For a Normal, it is the standard deviation or anything larger.
    """

    scale: float

    def __post_init__(self) -> None:
        if not _finite("scale", self.scale) > 0:
            raise ValueError(f"`scale` must be positive, not {self.scale}.")

    def _bets(self, side: int, fine: bool = False) -> Bets:
        tilts = 4 * 1.5 ** -np.arange(28.0)
        weights = np.minimum(tilts, 1) ** 0.5
        return Tilts(lambda x: x, tilts / self.scale, normalised(weights), -math.inf, self.scale)

    def _solve(self, x: np.ndarray, weights: np.ndarray, mean: float) -> dual.Solution:
        shift, nothing = weights @ (x - mean) / self.scale, np.zeros(0)
        return dual.Solution(
            shift**2 / 2, np.array([shift / self.scale]), nothing, nothing, nothing
        )

    def _best(self, x: np.ndarray, mean: float, side: int) -> np.ndarray:
        # No regret covers unbounded bets. Shrunk by n / (n + 1), this gives their Normal mixture.
        total = np.maximum(side * np.cumsum(x - mean) / self.scale, 0)
        return total**2 / (2 * np.arange(2, len(x) + 2))

    def _regret(self, n: np.ndarray) -> np.ndarray:
        return np.log1p(n) / 2


@dataclass(frozen=True, repr=False, eq=False)
class MomentConstraints(Family):
    """Every distribution on a support with ``E functions[j](X) <= bounds[j]`` for each j.

    `Bounded` is the case with no functions, and `MomentBound` the case with one. The functions are
    examined on a fine grid, refined near their minima, so they must be continuous and not spiky.

    Parameters
    ----------
    functions : sequence of callable
        Up to 10, each from an array of values to an array.
    bounds : sequence of float
        One for each function.
    support : tuple of float, default (-inf, inf)
        The ends of the interval. Together with the functions they must bound the mean.

    Examples
    --------
    Non-negative values with a second moment of at most 9:
    ``MomentConstraints([np.square], [9], support=(0, np.inf))``.
    """

    functions: Sequence[Callable[[np.ndarray], np.ndarray]]
    bounds: Sequence[float]
    support: tuple[float, float] = (-math.inf, math.inf)

    def __post_init__(self) -> None:
        if not isinstance(self.functions, Sequence) or not all(map(callable, self.functions)):
            raise TypeError("`functions` must be a list of functions of an array.")
        bounds = arguments.floats("`bounds`", self.bounds)
        ends = arguments.floats("`support`", self.support)
        one_each = bounds.shape == (len(self.functions),)
        if not (one_each and np.isfinite(bounds).all() and len(bounds) <= 10):
            raise ValueError(
                "`bounds` must hold one finite number for each function, and at most 10."
            )
        if ends.shape != (2,) or not ends[0] < ends[1]:
            raise ValueError(
                f"`support` must be a lower and an upper end, not {shown(self.support)}."
            )

    def __repr__(self) -> str:
        bounds = np.array(self.bounds).tolist()
        return f"MomentConstraints(bounds={bounds}, support={tuple(self.support)})"

    @cached_property
    def _support(self) -> Support:
        return Support(
            self.functions, np.array(self.bounds, dtype=float), *map(float, self.support)
        )

    def _bets(self, side: int, fine: bool = False) -> Bets:
        return self._support.bets[side]

    def _outside(self, x: np.ndarray) -> np.ndarray:
        return (x < self.support[0]) | (x > self.support[1])

    def _solve(self, x: np.ndarray, weights: np.ndarray, mean: float) -> dual.Solution:
        support = self._support

        def features(values: np.ndarray) -> np.ndarray:
            return np.c_[values - mean, support.moments(values) - support.bounds]

        return dual.with_moments(x, weights, features, support.grid)

    def _regret(self, n: np.ndarray) -> np.ndarray:
        return _uniform_regret(n, 1 + len(self.functions))
