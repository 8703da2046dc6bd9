"""The ratio of two Poisson rates. Given the sum of two counts, one of them is binomial."""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Self

import numpy as np
from scipy import special, stats

from pymc_universal._core.guarantees import Guarantee
from pymc_universal._exact.regression.entry import RegressionEntry
from pymc_universal._exact.two_cells import FARTHEST, CellContrast, Cells


def _curve(middle: np.ndarray, contrast: float) -> np.ndarray:
    """Return three pairs of log means, whose difference is that of `middle` plus a contrast."""
    return middle + np.array([[-0.5], [0], [0.3]]) + np.minimum([contrast, -contrast], 0)


@dataclass(frozen=True)
class RatioTails(CellContrast):
    """The conditional binomial tests of an entry that is a monotone function of the ratio."""

    guarantee: ClassVar[Guarantee] = "proved"
    is_confined: ClassVar[bool] = False

    @classmethod
    def of(cls, cells: Cells, entry: RegressionEntry) -> Self | None:
        """Return the tests, if the entry is such a function. No outcome is read."""
        found = cls(cells, entry, partial(_curve, cells.logs(cells.start)), FARTHEST)
        return found if found.sign else None

    @property
    def _origin(self) -> float:
        """The log ratio of the two means, where the contrast is 0."""
        return float(np.subtract(*self.curve(0)[1]))

    def p_value(self, value: float, side: int, n_sides: int) -> float:
        """Test the null that the entry is not beyond `value` on this side."""
        side *= self.sign
        chance = special.expit(side * (self._origin + self.contrast_at(value)))
        count = self.cells.events[0 if side > 0 else 1]
        tail = stats.binom.sf(count - 1, self.cells.events.sum(), chance)
        return n_sides * float(np.nan_to_num(tail, nan=1))

    def p_value_at(self, natural: np.ndarray, side: int, n_sides: int) -> float:
        """Test one member of the model."""
        return self.p_value(self.entry.value(natural), side, n_sides)

    def end(self, level: float, side: int) -> float:
        """Return an end of Clopper and Pearson's interval: the lower for a `side` of 1."""
        turned = side * self.sign
        count, other = self.cells.events[::turned]
        chance = stats.beta.ppf(level / 2, count, other + 1) if count else 0.0
        return self.end_at(turned * special.logit(chance) - self._origin, side)
