"""The set of one coefficient of a Normal linear model, from the invariant e-value."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from scipy import optimize

from pymc_universal._invariant.design import closed_form, linear_null_of
from pymc_universal._invariant.linear_nulls import NotInvariant
from pymc_universal._invariant.method import ClosedForm
from pymc_universal._likelihood.bounds import Bounds
from pymc_universal._likelihood.region import Quantity, restrict
from pymc_universal._model.comparison import Comparison
from pymc_universal._sets.profile import Entry, EntrySet, Profiler
from pymc_universal._universal.choice import INVARIANT

FARTHEST_END = 1e6  # standard errors; a set that holds this is unbounded

FAR_VALUE = 2.0**60  # at which an entry's effect on the mean is measured, clear of any constant


def fixed_at(
    comparison: Comparison, entry: Entry, value: float, functions: Mapping[str, Quantity]
) -> Comparison:
    """Compare a model with itself, with one entry fixed."""
    bounds = entry.fixed_at(value)
    region = restrict(comparison.alternative.parameters, bounds, functions)
    return replace(comparison, null=replace(comparison.null, region=region, bounds=bounds))


@dataclass(frozen=True)
class LinearEntry:
    """The invariant e-value. Another value of the entry only moves the null's offset."""

    test: ClosedForm  # at a value of 0
    slope: np.ndarray
    entry: Entry
    log_share: float
    alpha: float
    method: ClassVar[str] = INVARIANT
    is_searched: ClassVar[bool] = False

    @classmethod
    def of(cls, comparison: Comparison, entry: Entry, profiler: Profiler) -> Self | None:
        """Return the test, if the model is linear in this entry and in all the rest."""
        if comparison.model.options.groups is not None:
            return None
        try:
            near, far = (fixed_at(comparison, entry, v, profiler.functions) for v in (0, FAR_VALUE))
            at_zero, at_far = linear_null_of(near), linear_null_of(far)
            test = closed_form(near, at_zero)
        except NotInvariant:
            return None
        slope = (at_far.offset - at_zero.offset) / FAR_VALUE
        # A group's scale adds many columns, and moves no mean.
        if test is None or test.n_added != 1 or not slope.any():
            return None
        return cls(test, slope, entry, float(profiler.log_numerators[0]), profiler.alpha)

    def _at(self, value: float) -> float:
        test = self.test
        return self.log_share + test.linear_null.log_e_value(
            test.y - value * self.slope, test.added
        )

    @cached_property
    def _least_squares(self) -> tuple[float, float]:
        """The estimate and its standard error."""
        null, column = self.test.linear_null, self.test.added[:, 0]
        white, length = null.whitened(self.test.y), column @ (self.slope / null.weights)
        left = white - null.columns @ (null.columns.T @ white) - column * (column @ white)
        spread = math.sqrt(left @ left / max(null.degrees - 1, 1)) if null.scaled else 1.0
        return float(column @ white / length), spread / abs(length)

    def log_e_value(self, bounds: Mapping[str, Bounds]) -> float:
        """Test the value in a range that is nearest to the estimate."""
        lower, upper = (end.flat[self.entry.position] for end in bounds[self.entry.name])
        return self._at(float(np.clip(self._least_squares[0], lower, upper)))

    def invert(self) -> EntrySet:
        """Find the half-width. The e-value rises with the distance from the estimate."""
        (estimate, error), level = self._least_squares, -math.log(self.alpha)

        def excess(distance: float) -> float:
            return self._at(estimate + distance * error) - level

        width = math.inf
        if error > 0 and excess(FARTHEST_END) > 0:
            width = error * (optimize.brentq(excess, 0, FARTHEST_END, xtol=1e-9) + 1e-8)
        low, high = max(estimate - width, self.entry.lower), min(estimate + width, self.entry.upper)
        pieces = np.array([[low, high]]) if low <= high else np.zeros((0, 2))
        values = estimate + min(width, 10 * error) * np.linspace(-1.5, 1.5, 25)
        curve = np.c_[values, [self._at(value) for value in values]]
        return EntrySet(
            pieces, curve, float(np.clip(estimate, self.entry.lower, self.entry.upper)), 0
        )
