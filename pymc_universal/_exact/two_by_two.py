"""Two proportions, by enumerating every table.

The statistic is the signed root of the likelihood ratio. A null that fixes the difference, the
ratio or the odds ratio of the two chances is a curve, and the tail is found at many points along
it.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from scipy import special

from pymc_universal._core.guarantees import Guarantee
from pymc_universal._exact.regression.entry import RegressionEntry
from pymc_universal._exact.tests import confined
from pymc_universal._exact.tolerances import N_FURTHER, N_MEMBERS, TAIL_MARGIN, TIE
from pymc_universal._exact.two_cells import FARTHEST, CellContrast, Cells

MAX_TABLES = 40_000
N_FITTED = 48  # points of a null's curve, among which the statistic's fit is the best


@dataclass(frozen=True)
class Contrast:
    """A way to compare two chances: `link(first) - link(second)`."""

    link: Callable[[np.ndarray], np.ndarray]
    inverse: Callable[[np.ndarray], np.ndarray]
    reach: float

    def __call__(self, chances: np.ndarray) -> np.ndarray:
        """Evaluate it. From shape (2, ...) to (...)."""
        return self.link(chances[0]) - self.link(chances[1])

    @np.errstate(all="ignore")
    def curve(self, value: float, count: int) -> np.ndarray:
        """Return chances at which it has a value, densest near 0 and 1. Shape (2, n_points)."""
        shares = np.sin(np.linspace(0, math.pi / 2, count // 2)) ** 2
        found = []
        for sign in (1, -1):
            ends = np.clip(self.inverse(self.link(np.array([0.0, 1.0])) + sign * value), 0, 1)
            own = ends[0] + (ends[1] - ends[0]) * shares
            other = np.clip(self.inverse(self.link(own) - sign * value), 0, 1)
            found.append(np.array([own, other])[::sign])
        return np.hstack(found)

    def log_odds(self, value: float) -> np.ndarray:
        """Return the log odds of three points in the middle of that curve. Shape (3, 2)."""
        return special.logit(np.split(self.curve(value, 10), 2, axis=1)[int(value > 0)][:, 1:4].T)


CONTRASTS = (
    Contrast(special.logit, special.expit, FARTHEST),
    Contrast(np.log, np.exp, FARTHEST),
    Contrast(np.positive, np.positive, 1 - 1e-6),
)


@dataclass(frozen=True)
class TableTails(CellContrast):
    """The tests of an entry that is a monotone function of a contrast of two chances."""

    contrast: Contrast
    guarantee: ClassVar[Guarantee] = "searched"
    is_confined: ClassVar[bool] = True

    @classmethod
    def of(cls, cells: Cells, entry: RegressionEntry) -> Self | None:
        """Find the contrast that is level wherever the entry is. No outcome is read."""
        candidates = (cls(cells, entry, each.log_odds, each.reach, each) for each in CONTRASTS)
        few = (each for each in candidates if np.prod(each._trials + 1.0) <= MAX_TABLES)
        return next((each for each in few if each.sign), None)

    @cached_property
    def _trials(self) -> np.ndarray:
        assert self.cells.trials is not None
        return self.cells.totals(self.cells.trials).astype(int)

    def _log_chances(self, chances: Iterable[np.ndarray]) -> list[np.ndarray]:
        """Return each cell's law at some members. Shape (n_members, n_trials + 1)."""
        found = []
        for n, each in zip(self._trials, chances, strict=True):
            events = np.arange(n + 1)
            # A finite stand-in for the log of 0 gives 0 where it is multiplied by no events.
            logs = np.maximum([np.log(each), np.log1p(-each)], -1e200)
            ways = -special.betaln(events + 1, n - events + 1) - math.log(n + 1)
            found.append(ways + logs.T @ [events, n - events])
        return found

    @np.errstate(all="ignore")
    def _p_values(self, value: float, side: int, n_sides: int, members: np.ndarray) -> np.ndarray:
        """Test members whose contrast has a value, against larger (1) or smaller (-1) ones."""
        cells, contrast = self.cells, self.contrast
        first, second = self._log_chances(contrast.curve(value, N_FITTED))
        under_null = np.max(first[:, :, None] + second[:, None], axis=0)
        shares = [np.arange(n + 1) / n for n in self._trials]
        highest = np.add.outer(*(each.diagonal() for each in self._log_chances(shares)))
        gaps = np.nan_to_num(np.subtract.outer(*map(contrast.link, shares)) - value)
        # Where both cells are at the same end, the fit on the null is as good as any.
        roots = side * np.sign(gaps) * np.sqrt(np.maximum(highest - under_null, 0))
        is_extreme = roots >= roots[tuple(cells.events)] - TIE
        first, second = self._log_chances(members)
        tails = np.sum(np.exp(first) @ is_extreme * np.exp(second), axis=1)
        # Under uniform priors every table is as likely as any other.
        log_e_values = -np.log(self._trials + 1).sum()
        log_e_values -= first[:, cells.events[0]] + second[:, cells.events[1]]
        return confined(n_sides * tails, log_e_values)

    def _highest(self, value: float, side: int, n_sides: int) -> float:
        members = self.contrast.curve(value, N_MEMBERS)
        return TAIL_MARGIN * float(self._p_values(value, side, n_sides, members).max())

    @cached_property
    def _middle(self) -> float:
        """The contrast of the observed shares, each moved a little from 0 and 1."""
        return float(self.contrast((self.cells.events + 0.01) / (self._trials + 0.02)))

    def p_value(self, value: float, side: int, n_sides: int) -> float:
        """Test the null that the entry is not beyond `value` on this side.

        The tail is not monotone, so values further from the data are tried too.
        """
        contrast, side = self.contrast_at(value), side * self.sign
        if not side * (self._middle - contrast) > 0:
            return 1.0
        scanned = self._scanned(side)
        values = [contrast, *scanned[side * (contrast - scanned) > 0][-N_FURTHER:]]
        return max(self._highest(each, side, n_sides) for each in values)

    def _scanned(self, side: int) -> np.ndarray:
        """Return values of the contrast, from the end of its reach to the observed one."""
        shares = (self.cells.events + 0.5) / (self._trials + 1)
        step = 1e-6 * np.sqrt(shares * (1 - shares) / self._trials)
        error = (
            np.linalg.norm(self.contrast.link(shares + step) - self.contrast.link(shares)) / 1e-6
        )
        distances = error * np.r_[np.arange(0, 6, 0.2), np.geomspace(6, 600, 20)]
        reach = self.contrast.reach
        return np.unique(np.clip(side * self._middle - distances, -reach, reach)) * side

    def p_value_at(self, natural: np.ndarray, side: int, n_sides: int) -> float:
        """Test one member of the model."""
        chances = special.expit(self.cells.logs(self.cells.model.coordinates.at(natural)))
        value = self.contrast_at(self.entry.value(natural))
        return float(self._p_values(value, side * self.sign, n_sides, chances[:, None])[0])

    def end(self, level: float, side: int) -> float:
        """Return the last value that the two-sided test keeps: the lower end for a `side` of 1."""
        turned = side * self.sign
        scanned = self._scanned(turned)
        kept = (n for n, each in enumerate(scanned) if self._highest(each, turned, 2) > level)
        first = next(kept, len(scanned) - 1)
        if not first:
            return self.end_at(math.inf, side)
        outside, inside = scanned[first - 1 : first + 1]
        for _ in range(7):
            middle = (outside + inside) / 2
            if self._highest(middle, turned, 2) > level:
                inside = middle
            else:
                outside = middle
        return self.end_at(outside, side)
