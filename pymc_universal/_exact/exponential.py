"""The tests of an entry such as an odds ratio, which are those of its log."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pymc_universal._core import evalues, intervals
from pymc_universal._exact.tests import EntryTails, PValue


@dataclass(frozen=True)
class Exponential(EntryTails):
    """The exponential of the entry that `inner` tests."""

    inner: EntryTails

    @classmethod
    def of(cls, inner: EntryTails) -> Self:
        """Wrap the log's tests."""
        return cls(inner.tails, inner.method, inner.robust, inner)

    @property
    def estimate(self) -> float:
        """The value about which the interval lies."""
        return evalues.exp(self.inner.estimate)

    @property
    def may_be_cut(self) -> bool:
        """Whether the e-value's small share may find an end that the interval lacks."""
        return self.inner.may_be_cut

    def for_range(self, low: float, high: float) -> Self:
        """Return as much as the test of one null needs."""
        return replace(self, inner=self.inner.for_range(*_logs(low, high)))

    def test(self, low: float, high: float, n_sides: int, log_e_value: float = 0.0) -> PValue:
        """Test the null that the entry is in a range."""
        return self.inner.test(*_logs(low, high), n_sides, log_e_value)

    @np.errstate(over="ignore")
    def interval(self, level: float, lower: float, upper: float) -> tuple[np.ndarray, str]:
        """Return the values from `lower` to `upper` that are kept, and why any were added."""
        pieces, reason = self.inner.interval(level, -math.inf, math.inf)
        return intervals.common(np.exp(pieces), np.array([[lower, upper]])), reason


def _logs(low: float, high: float) -> tuple[float, float]:
    """Take the logs of a range. The least number above 0 stands for 0 if that is its only end."""
    if low <= 0 < high < math.inf:
        return -math.inf, math.log(high)
    tiny = float(np.finfo(float).tiny)
    return math.log(max(low, tiny)), math.log(max(high, tiny))
