"""Nulls about one coefficient of a Normal linear model: any value of it, or a range."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from pymc_universal._core import evalues
from pymc_universal._invariant.design import closed_form, linear_null_of
from pymc_universal._invariant.linear_nulls import NotInvariant, NotLinear, distributions
from pymc_universal._invariant.method import ClosedForm
from pymc_universal._invariant.regression import LinearNull
from pymc_universal._likelihood.bounds import Bounds
from pymc_universal._likelihood.region import Quantity, needs_function, restrict
from pymc_universal._model.prepare.comparison import Comparison
from pymc_universal._split.method import Map, in_turn

FAR_VALUE = 2.0**60  # at which an entry's effect on the mean is measured, clear of any constant


def with_bounds(
    comparison: Comparison, bounds: Mapping[str, Bounds], functions: Mapping[str, Quantity]
) -> Comparison:
    """Compare a model with itself, under other bounds."""
    region = restrict(comparison.alternative.parameters, bounds, functions)
    return replace(comparison, null=replace(comparison.null, region=region, bounds=bounds))


def slope_of_mean(
    comparison: Comparison,
    fixed_at: Callable[[float], Mapping[str, Bounds]],
    functions: Mapping[str, Quantity],
    at_zero: LinearNull,
) -> np.ndarray:
    """Return how far one unit of an entry moves each term's mean. It must move no scale.

    `fixed_at` gives the null that the entry has some value, and `at_zero` is that null at 0. No
    outcome is read: so far from the data, they would be lost in rounding.
    """
    at_far = distributions(with_bounds(comparison, fixed_at(FAR_VALUE), functions).null)
    if not np.array_equal(at_zero.weights, at_far.weights):
        raise NotLinear("the value that it fixes moves the scale")
    return (at_far.offset - at_zero.offset) / FAR_VALUE


@dataclass(frozen=True)
class Coefficient:
    """The invariant e-value of one entry. Another value of it only moves the null's offset."""

    test: ClosedForm  # at a value of 0
    slope: np.ndarray

    @classmethod
    def of(
        cls,
        comparison: Comparison,
        name: str,
        marked: np.ndarray,
        functions: Mapping[str, Quantity],
    ) -> Self | None:
        """Return the test of a variable's marked entry, if the model is linear throughout."""

        def fixed_at(value: float) -> dict[str, Bounds]:
            return {name: (np.where(marked, value, -np.inf), np.where(marked, value, np.inf))}

        near = with_bounds(comparison, fixed_at(0), functions)
        try:
            at_zero = linear_null_of(near)
            slope = slope_of_mean(comparison, fixed_at, functions, at_zero)
            test = closed_form(near, at_zero)
        except NotInvariant:
            return None
        # A group's scale adds many columns, and moves no mean.
        return cls(test, slope) if test and test.n_added == 1 and slope.any() else None

    @property
    def length(self) -> float:
        """How far one unit of the entry moves the whitened outcomes along the added column."""
        return float(self.test.added[:, 0] @ (self.slope / self.test.linear_null.weights))

    def log_e_value(self, value: float, side: int = 0) -> float:
        """Test a value; with a `side`, against larger (1) or smaller (-1) ones only."""
        test, sign = self.test, int(math.copysign(1, self.length))
        return test.linear_null.log_e_value(test.y - value * self.slope, test.added, side * sign)


@dataclass(frozen=True)
class RangeTest:
    """The mean of a one-sided e-value at each finite end of a range."""

    coefficient: Coefficient
    ends: Mapping[int, float]
    n_added: ClassVar[int] = 1

    @classmethod
    def of(cls, comparison: Comparison) -> Self | None:
        """Return the test, if all that the null says is that one coefficient lies in a range."""
        null = comparison.null
        if len(null.bounds) != 1:
            return None
        ((name, (lower, upper)),) = null.bounds.items()
        marked = np.isfinite(lower) | np.isfinite(upper)
        if marked.sum() != 1 or (lower == upper).any():
            return None
        variable = null.likelihood.parameters.variables.get(name)
        is_general = needs_function(variable, (lower, upper))
        functions = {name: null.model.function(name)} if is_general else {}
        coefficient = Coefficient.of(comparison, name, marked, functions)
        ends = {-1: lower[marked].item(), 1: upper[marked].item()}
        finite = {side: end for side, end in ends.items() if math.isfinite(end)}
        return cls(coefficient, finite) if coefficient else None

    @property
    def linear_null(self) -> LinearNull:
        """The model with that coefficient at 0."""
        return self.coefficient.test.linear_null

    def log_e_values(self, for_each: Map = in_turn) -> np.ndarray:
        """Return the one log e-value."""
        logs = [self.coefficient.log_e_value(end, side) for side, end in self.ends.items()]
        return np.array([evalues.log_mean(logs)])
