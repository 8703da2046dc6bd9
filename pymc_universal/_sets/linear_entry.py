"""The set of one coefficient of a Normal linear model, from the invariant e-value."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from scipy import optimize

from pymc_universal._invariant.coefficient import Coefficient
from pymc_universal._likelihood.bounds import Bounds
from pymc_universal._model.prepare.comparison import Comparison
from pymc_universal._sets.profile import Entry, EntrySet, Profiler
from pymc_universal._universal.choice import INVARIANT

FARTHEST_END = 1e6  # standard errors; a set that holds this is unbounded


@dataclass(frozen=True)
class LinearEntry:
    """The invariant e-value of each value of an entry."""

    coefficient: Coefficient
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
        marked = np.isfinite(entry.fixed_at(0)[entry.name][0])
        coefficient = Coefficient.of(comparison, entry.name, marked, profiler.functions)
        if coefficient is None:
            return None
        return cls(coefficient, entry, float(profiler.log_numerators[0]), profiler.alpha)

    def _at(self, value: float) -> float:
        return self.log_share + self.coefficient.log_e_value(value)

    @cached_property
    def _least_squares(self) -> tuple[float, float]:
        """The estimate and its standard error."""
        test, length = self.coefficient.test, self.coefficient.length
        null, column = test.linear_null, test.added[:, 0]
        white = null.whitened(test.y)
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
