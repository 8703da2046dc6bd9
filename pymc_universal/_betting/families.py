"""What is assumed of the distribution, other than its mean."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from scipy.special import gammaln

from pymc_universal._betting import dual, hindsight
from pymc_universal._betting.bets import Bets, Bettor, normalised_logs
from pymc_universal._betting.linear_bets import (
    ClippedBets,
    StudentisedBets,
    SubGaussianBets,
    WithoutReplacement,
)
from pymc_universal._betting.support import Support
from pymc_universal._betting.tolerances import PAYOFF_MARGIN
from pymc_universal._core import arguments
from pymc_universal._core.text import shown

MAX_CONSTRAINTS = 10

#: The log wealth after each row, and the totals from which it can go on.
Best = tuple[np.ndarray, np.ndarray]


def _uniform_regret(n: np.ndarray, constraints: int) -> np.ndarray:
    """Return log C(n + d, d), for d constraints with the mean included."""
    return gammaln(n + constraints + 1) - gammaln(n + 1) - gammaln(constraints + 1)


class Family(ABC):
    """A set of distributions. A `side` is 1 to bet on a higher mean, and -1 on a lower.

    Values `x`, and any `weights` on them, have shape (n_values,).
    """

    #: Whether tests hold at every sample size.
    _is_exact: ClassVar[bool] = True

    @abstractmethod
    def _bets(self, side: int) -> Bettor:
        """Return bets that the mean of `side * x` is high."""

    @abstractmethod
    def _solve(self, x: np.ndarray, weights: np.ndarray, mean: float) -> dual.Solution:
        """Find KLinf by its dual."""

    @property
    def _identity(self) -> tuple:
        """What a resumed stream compares, as plain values."""
        return type(self).__name__, *map(float, vars(self).values())

    def _bets_against(self, side: int, mean: float) -> Bettor:
        """Return the bets for a test of one mean."""
        return self._bets(side)

    def _without_replacement(self, side: int, population_size: int) -> Bettor:
        """Return the bets for draws from a finite population."""
        bets = self._bets(side)
        if not isinstance(bets, Bets):
            raise ValueError(
                f"A population can be in {self} though the part of it that is left is not, so it "
                "cannot be sampled without replacement. Use `Bounded` or `MomentBound`."
            )
        return WithoutReplacement(bets, population_size)

    def _outside(self, x: np.ndarray) -> np.ndarray:
        """Mark the values that no distribution in the family can give."""
        return np.zeros(len(x), dtype=bool)

    def _is_ruled_out(self, x: np.ndarray, mean: float, side: int) -> np.ndarray:
        """Mark the values that no distribution in the family with this mean can give."""
        return np.zeros(len(x), dtype=bool)

    @property
    def _means(self) -> tuple[float, float]:
        return self._bets(1).lowest, -self._bets(-1).lowest

    def _check_mean(self, mean: Any) -> float:
        lowest, highest = self._means
        if not lowest < arguments.finite("mean", mean) < highest:
            raise ValueError(
                f"{self} contradicts a mean of {mean:g}: it allows only means strictly between "
                f"{lowest:g} and {highest:g}."
            )
        return float(mean)

    def _best_in_hindsight(
        self, x: np.ndarray, mean: float, side: int, carried: np.ndarray | None
    ) -> Best:
        """Return n times KLinf after every row, on one side, or a little less."""
        raise ValueError(f'{self} has no threshold for KLinf. Use `method="mixture"`.')

    def _regret(self, n: np.ndarray) -> np.ndarray:
        """Bound how far the best bet in hindsight can beat a uniform mixture of them all."""
        return _uniform_regret(n, 2)


def _best_among(bets: Bets, x: np.ndarray, mean: float, carried: np.ndarray | None) -> Best:
    """Return the highest log wealth from a constant stake on any one of some bets."""
    prices = bets.offsets + mean
    fractions = [1, 0.85, 0.7, 0.5, 0.3, 0.1]
    return hindsight.best_of(lambda rows: bets.payoff(rows).T / prices - 1, x, fractions, carried)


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
        if not arguments.finite("lower", self.lower) < arguments.finite("upper", self.upper):
            raise ValueError(
                f"`lower` must be below `upper`, but they are {self.lower} and {self.upper}."
            )

    def _end(self, side: int) -> float:
        return float(self.lower if side > 0 else -self.upper)

    def _bets(self, side: int) -> Bets:
        # A cushion a stakes the fraction m / (m + a). The smallest serve rates near 0.
        cushions = np.r_[10.0 ** np.arange(-9, -2, 1 / 2), 0.01 * 1.7 ** np.arange(24)]
        weights = np.gradient(np.log(cushions)) / (cushions**-0.5 + cushions**0.5 + 1e-9)
        weights = np.maximum(weights, 3e-3 * weights.max() * (cushions < 1))
        end = self._end(side)
        width = self.upper - self.lower
        floors = width * cushions
        return Bets(
            lambda x: x - end + floors[:, None], floors - end, normalised_logs(weights), end
        )

    def _outside(self, x: np.ndarray) -> np.ndarray:
        return (x < self.lower) | (x > self.upper)

    def _check_mean(self, mean: Any) -> float:
        if not self.lower <= arguments.finite("mean", mean) <= self.upper:
            raise ValueError(f"The null mean {mean:g} is outside {self}.")
        return float(mean)

    def _solve(self, x: np.ndarray, weights: np.ndarray, mean: float) -> dual.Solution:
        return dual.on_interval(x, weights, mean, self.lower, self.upper)

    def _is_ruled_out(self, x: np.ndarray, mean: float, side: int) -> np.ndarray:
        # A mean on an endpoint allows no other value.
        return (side * x > self._end(side)) & (side * mean == self._end(side))

    def _best_in_hindsight(
        self, x: np.ndarray, mean: float, side: int, carried: np.ndarray | None
    ) -> Best:
        end = self._end(side)
        returns = (side * x - end) / (side * mean - end) - 1 if side * mean > end else 0 * x
        return hindsight.best_fraction(returns, carried)

    def _regret(self, n: np.ndarray) -> np.ndarray:
        # That of the Jeffreys mixture. The often quoted log(n) is too small to be valid.
        return math.log(math.pi) / 2 + gammaln(n + 1) - gammaln(n + 0.5)


@dataclass(frozen=True)
class MomentBound(Family):
    """Every distribution with ``E|X| ** order <= bound``, however heavy its tails.

    The moment is about 0. For one about the mean, use `CentredMomentBound`. A rejection may mean
    that the bound is wrong.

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
        if not arguments.finite("order", self.order) > 1:
            raise ValueError(
                f"`order` must be above 1, not {self.order}: no test of a mean is possible "
                "otherwise."
            )
        arguments.positive("bound", self.bound)

    @property
    def _scale(self) -> float:
        return self.bound ** (1 / self.order)

    def _best_in_hindsight(
        self, x: np.ndarray, mean: float, side: int, carried: np.ndarray | None
    ) -> Best:
        return _best_among(self._bets(side, spacing=0.1), side * x, side * mean, carried)

    def _bets(self, side: int, spacing: float = 0.5) -> Bets:
        # By Young's inequality each payoff is non-negative, and 0 at x = -touch * scale.
        order = self.order
        scale = self._scale
        touch = np.exp(np.arange(-4, 20, spacing) / order)
        constant = touch * (1 - 1 / order) + PAYOFF_MARGIN
        curve = touch ** (1 - order) / order
        weights = 1 / (touch**order + touch ** (-order / 4)) ** 0.3

        def payoff(x: np.ndarray) -> np.ndarray:
            return x + scale * (constant[:, None] + curve[:, None] * np.abs(x / scale) ** order)

        return Bets(payoff, scale * (constant + curve), normalised_logs(weights), -scale)

    def _solve(self, x: np.ndarray, weights: np.ndarray, mean: float) -> dual.Solution:
        scale = self._scale
        far = np.geomspace(1e-4, 10 ** (24 / self.order), 1500)

        def features(values: np.ndarray) -> np.ndarray:
            return np.c_[(values - mean) / scale, np.abs(values / scale) ** self.order - 1]

        found = dual.with_moments(x, weights, features, scale * np.r_[-far[::-1], 0, far])
        return replace(found, multipliers=found.multipliers / [scale, self.bound])


@dataclass(frozen=True)
class CentredMomentBound(Family):
    """Every distribution with ``E|X - mean| ** order <= bound``, whatever its mean.

    With an order of 2, the bound is on the variance. A rejection may mean that it is wrong.

    Parameters
    ----------
    order : float
        Above 1. Below 2, the variance may be infinite. Above 2, tests use the bound on the variance
        that follows.
    bound : float
        Positive, and known before seeing the data.

    Examples
    --------
    A standard deviation of at most 40: ``CentredMomentBound(2, 40**2)``.
    """

    order: float
    bound: float

    def __post_init__(self) -> None:
        MomentBound(self.order, self.bound)  # which checks both arguments

    def _bets(self, side: int) -> ClippedBets:
        return ClippedBets(min(self.order, 2), self.bound ** (1 / self.order))

    def _bets_against(self, side: int, mean: float) -> Bettor:
        return replace(self._bets(side), origin=side * mean)

    def _solve(self, x: np.ndarray, weights: np.ndarray, mean: float) -> dual.Solution:
        found = MomentBound(self.order, self.bound)._solve(x - mean, weights, 0.0)
        return replace(found, extra_points=found.extra_points + mean)


@dataclass(frozen=True)
class FiniteVariance(Family):
    """Every distribution with a finite variance. Its guarantee is asymptotic.

    With no bound of any kind, no test of a mean can hold at every sample size. This family is for
    when none can be stated. Its error rate approaches `alpha` as the rows grow, and may be higher
    with few rows or very skewed data. Its results have ``exact == False``, and say so in print.
    """

    _is_exact = False

    def _bets(self, side: int) -> Bettor:
        return StudentisedBets()

    def _without_replacement(self, side: int, population_size: int) -> Bettor:
        return StudentisedBets(population_size)

    def _solve(self, x: np.ndarray, weights: np.ndarray, mean: float) -> dual.Solution:
        raise ValueError(
            "With no bound, a distribution with any mean lies as close to the data as you like, so "
            "KLinf is 0. State one, as with `CentredMomentBound(2, variance)`."
        )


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
        arguments.positive("scale", self.scale)

    def _bets(self, side: int) -> Bettor:
        return SubGaussianBets(self.scale)

    def _solve(self, x: np.ndarray, weights: np.ndarray, mean: float) -> dual.Solution:
        shift = weights @ (x - mean) / self.scale
        return dual.Solution(shift**2 / 2, np.array([shift / self.scale]))

    def _best_in_hindsight(
        self, x: np.ndarray, mean: float, side: int, carried: np.ndarray | None
    ) -> Best:
        # No regret covers unbounded bets. Shrunk by n / (n + 1), this gives their Normal mixture.
        before = np.zeros(2) if carried is None else carried
        totals = before[:, None] + np.cumsum([np.ones(len(x)), side * (x - mean)], axis=1)
        return np.maximum(totals[1] / self.scale, 0) ** 2 / (2 * (totals[0] + 1)), totals[:, -1]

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
        if not (one_each and np.isfinite(bounds).all() and len(bounds) <= MAX_CONSTRAINTS):
            raise ValueError(
                "`bounds` must hold one finite number for each function, and at most "
                f"{MAX_CONSTRAINTS}."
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
        bounds = np.array(self.bounds, dtype=float)
        return Support(self.functions, bounds, *map(float, self.support))

    @property
    def _identity(self) -> tuple:
        # The functions cannot be saved, but the prices of the bets follow from them.
        prices = (float(f"{each:.6g}") for side in (1, -1) for each in self._bets(side).offsets[:9])
        return repr(self), *prices

    def _bets(self, side: int) -> Bets:
        return self._support.bets[side]

    def _best_in_hindsight(
        self, x: np.ndarray, mean: float, side: int, carried: np.ndarray | None
    ) -> Best:
        return _best_among(self._bets(side), side * x, side * mean, carried)

    def _outside(self, x: np.ndarray) -> np.ndarray:
        return (x < self.support[0]) | (x > self.support[1])

    def _solve(self, x: np.ndarray, weights: np.ndarray, mean: float) -> dual.Solution:
        support = self._support

        def features(values: np.ndarray) -> np.ndarray:
            return np.c_[values - mean, support.moments(values) - support.bounds]

        return dual.with_moments(x, weights, features, support.grid)

    def _regret(self, n: np.ndarray) -> np.ndarray:
        return _uniform_regret(n, 1 + len(self.functions))
