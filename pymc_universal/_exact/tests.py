"""What an exact test is, for one entry or for a whole null."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Protocol, Self

import numpy as np

from pymc_universal._core import evalues, intervals
from pymc_universal._core.guarantees import Guarantee
from pymc_universal._exact.sandwich import Widening
from pymc_universal._exact.tolerances import CONFINING_SHARE, REPORTED_SHARE, TAIL_SHARE

OVERWHELMING = 1e-12  # a p-value from an e-value, below which no tail is computed
#: What a degenerate fit may raise. The tail then rejects nothing, and the e-value is what is left.
NUMERICAL_FAILURES = np.linalg.LinAlgError, ArithmeticError

#: One entry of a variable, from the natural values of shape (n_natural,).
Value = Callable[[np.ndarray], float]


class Tails(Protocol):
    """The one-sided tests of one entry.

    A `side` of 1 tests against larger values, and -1 against smaller ones. A p-value is multiplied
    by `n_sides`, the number of sides that share the error rate, and may exceed 1.
    """

    @property
    def guarantee(self) -> Guarantee:
        """Whether the supremum over the nuisance parameters is "proved", or is searched for."""

    @property
    def is_confined(self) -> bool:
        """Whether the tail has only `TAIL_SHARE` of the error rate, and e-values have the rest."""

    @property
    def estimate(self) -> float:
        """The value about which the interval lies."""

    def p_value(self, value: float, side: int, n_sides: int) -> float:
        """Test the null that the entry is not beyond `value` on this side."""

    def p_value_at(self, natural: np.ndarray, side: int, n_sides: int) -> float:
        """Test one member of the model. `natural` has shape (n_natural,)."""

    def end(self, level: float, side: int) -> float:
        """Return the last value that the two-sided test keeps: the lower end for a `side` of 1."""

    def widening(self) -> Widening | None:
        """Return the sandwich's test of a parameter of the mean, if the data call for it."""


def confined(tail: np.ndarray | float, log_e_value: np.ndarray | float) -> np.ndarray:
    """Combine a member's exact p-value with an e-value against it, as Berger and Boos do."""
    with np.errstate(over="ignore"):
        return np.fmin(
            np.divide(tail, TAIL_SHARE), np.exp(np.negative(log_e_value)) / CONFINING_SHARE
        )


def with_e_value(p_value: float, log_e_value: float) -> float:
    """Lower a p-value by the reported e-value, so that overwhelming evidence needs no tail."""
    return min(p_value, evalues.p_value(log_e_value + math.log(REPORTED_SHARE)))


@dataclass(frozen=True)
class PValue:
    """The outcome of an exact test.

    Attributes
    ----------
    at : callable
        The p-value against one member, from its natural values. It is never above `value`.
    widened : str
        Why the sandwich raised it; empty if it did not.
    """

    value: float
    at: Callable[[np.ndarray], float]
    widened: str = ""


class ExactTest(Protocol):
    """A test that has yet to be run, in a form that can be sent to a worker."""

    @property
    def guarantee(self) -> Guarantee:
        """Whether the supremum over the null is "proved", or is searched for."""

    def run(self, log_e_value: float) -> PValue:
        """Find the p-value, given an e-value against the null."""


@dataclass(frozen=True)
class EntryTails:
    """The tests and the interval of one entry, widened to the sandwich's if it is `robust`."""

    tails: Tails
    method: str
    robust: bool

    @cached_property
    def widening(self) -> Widening | None:
        """The sandwich's test, if it is wanted and the data call for it."""
        with suppress(*NUMERICAL_FAILURES):
            return self.tails.widening() if self.robust else None
        return None

    @property
    def estimate(self) -> float:
        """The value about which the interval lies."""
        return self.tails.estimate

    @property
    def may_be_cut(self) -> bool:
        """Whether the e-value's small share may find an end that the interval lacks."""
        return self.tails.is_confined and not self.widening

    def for_range(self, low: float, high: float) -> Self:
        """Return as much as the test of one null needs."""
        return self

    def test(self, low: float, high: float, n_sides: int, log_e_value: float = 0.0) -> PValue:
        """Test the null that the entry is in a range, with each finite end taking 1 / `n_sides`."""
        ends = {side: end for side, end in ((-1, low), (1, high)) if math.isfinite(end)}
        exact = bound = with_e_value(1.0, log_e_value) if self.tails.is_confined else 1.0
        at = partial(self._at, tuple(ends), n_sides, bound)
        with suppress(*NUMERICAL_FAILURES):
            if bound > OVERWHELMING:
                exact = min(
                    bound, *(self.tails.p_value(e, side, n_sides) for side, e in ends.items())
                )
        widening = self.widening
        if widening is None:
            return PValue(exact, at)
        wide = min(1.0, *(n_sides * widening.tail(end, side) for side, end in ends.items()))
        return PValue(max(exact, wide), at, widening.reason if wide > exact else "")

    def _at(self, sides: tuple[int, ...], n_sides: int, bound: float, natural: np.ndarray) -> float:
        return min(bound, *(self.tails.p_value_at(natural, side, n_sides) for side in sides))

    def interval(self, level: float, lower: float, upper: float) -> tuple[np.ndarray, str]:
        """Return the values from `lower` to `upper` that are kept, and why any were added."""
        low, high = lower, upper
        with suppress(*NUMERICAL_FAILURES):
            low, high = self.tails.end(level, 1), self.tails.end(level, -1)
        reason = ""
        if widening := self.widening:
            wide_low, wide_high = widening.interval(level)
            if max(wide_low, lower) < max(low, lower) or min(wide_high, upper) > min(high, upper):
                reason = widening.reason
            low, high = min(low, wide_low), max(high, wide_high)
        return intervals.common(np.array([[low, high]]), np.array([[lower, upper]])), reason


@dataclass(frozen=True)
class RangeTest:
    """The test of a null that one entry lies from `low` to `high`."""

    entry: EntryTails
    low: float
    high: float

    @property
    def guarantee(self) -> Guarantee:
        """That of the entry's tails."""
        return self.entry.tails.guarantee

    def run(self, log_e_value: float) -> PValue:
        """Share the error rate between the finite ends."""
        n_sides = math.isfinite(self.low) + math.isfinite(self.high)
        return self.entry.test(self.low, self.high, n_sides, log_e_value)
