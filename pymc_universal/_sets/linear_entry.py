"""The set of one entry of a Normal linear model, from the invariant e-value."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from pymc_universal._invariant.coefficient import Coefficient
from pymc_universal._invariant.scale import Scale
from pymc_universal._likelihood.bounds import Bounds
from pymc_universal._sets.profile import Entry, EntrySet


@dataclass(frozen=True)
class LinearEntry:
    """The invariant e-value of each value of an entry, times its share of the error rate."""

    coefficient: Coefficient | Scale
    entry: Entry
    log_share: float
    alpha: float

    def _at(self, value: float) -> float:
        return self.log_share + self.coefficient.log_e_value(value)

    def log_e_value(self, bounds: Mapping[str, Bounds]) -> float:
        """Test the value in a range against which there is least evidence."""
        lower, upper = (end.flat[self.entry.position] for end in bounds[self.entry.name])
        return self._at(float(np.clip(self.coefficient.centre, lower, upper)))

    def invert(self) -> EntrySet:
        """Return the interval, less any part outside the entry's range."""
        estimate, entry = self.coefficient.estimate, self.entry
        low, high = self.coefficient.interval(-math.log(self.alpha) - self.log_share)
        first, last = (low, high) if math.isfinite(high - low) else self.coefficient.interval(0.0)
        margin = (last - first) / 4
        values = np.linspace(first - margin, last + margin, 25)
        curve = np.c_[values, [self._at(value) for value in values]]
        curve = curve[(entry.lower < values) & (values < entry.upper)]
        low = max(low, entry.lower)
        high = min(high, entry.upper)
        pieces = np.array([[low, high]]) if low <= high else np.zeros((0, 2))
        return EntrySet(pieces, curve, float(np.clip(estimate, entry.lower, entry.upper)), 0)
