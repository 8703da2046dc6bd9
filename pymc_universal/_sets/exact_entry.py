"""The set of one entry that has exact p-values."""

from dataclasses import dataclass, field

import numpy as np

from pymc_universal._core import evalues
from pymc_universal._exact.tests import EntryTails
from pymc_universal._sets.profile import Entry, EntrySet

CURVE_POINTS = 25  # at which a p-value in closed form is recorded, for the plots of a loaded set


@dataclass(frozen=True)
class ExactEntry:
    """The two-sided p-value of each value of an entry, over its share of the error rate."""

    tails: EntryTails
    entry: Entry
    share: float
    alpha: float
    estimate: float
    _found: dict[tuple[float, float], float] = field(default_factory=dict)

    @property
    def is_closed_form(self) -> bool:
        """Whether its p-values need no search."""
        return self.tails.tails.guarantee == "proved"

    def p_value(self, low: float, high: float) -> float:
        """Test the null that the entry lies in a range."""
        if (low, high) not in self._found:
            self._found[low, high] = min(self.tails.test(low, high, 2).value / self.share, 1.0)
        return self._found[low, high]

    def invert(self) -> EntrySet:
        """Return the interval, less any part outside the entry's range."""
        entry = self.entry
        pieces, widened = self.tails.interval(self.alpha * self.share, entry.lower, entry.upper)
        estimate = float(np.clip(self.estimate, entry.lower, entry.upper))
        ends = pieces[(entry.lower < pieces) & (pieces < entry.upper)]
        curve = np.array(sorted([(estimate, 1.0), *((end, self.alpha) for end in ends)]))
        if self.is_closed_form and len(ends) == 2:
            margin = np.ptp(ends) / 4
            values = np.linspace(ends[0] - margin, ends[1] + margin, CURVE_POINTS)
            values = values[(entry.lower < values) & (values < entry.upper)]
            curve = np.c_[values, [self.p_value(value, value) for value in values]]
        curve[:, 1] = list(map(evalues.log_inverse, curve[:, 1]))
        return EntrySet(pieces, curve, estimate, 0, True, widened or None)
