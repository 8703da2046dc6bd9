"""Two proportions, by enumerating every table.

The statistic is the signed root of the likelihood ratio. A null that fixes the difference, the ratio
or the odds ratio of the two chances is a curve, and the tail is found at many points along it.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from scipy import optimize, special, stats

from pymc_universal._core.guarantees import Guarantee
from pymc_universal._exact.regression.entry import RegressionEntry
from pymc_universal._exact.regression.score import RegressionModel
from pymc_universal._exact.sandwich import Widening
from pymc_universal._exact.tests import confined
from pymc_universal._exact.tolerances import TAIL_MARGIN, TIE

MAX_TABLES = 40_000
N_FITTED, N_MEMBERS = 48, 500  # points of a null's curve: for the statistic, and for the supremum
N_SCANNED = 12  # values between a sure end and the estimate, since the p-value is not monotone
FARTHEST = 16.0  # on a contrast's scale, beyond which an end is that of the range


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


CONTRASTS = (
    Contrast(special.logit, special.expit, FARTHEST),
    Contrast(np.log, np.exp, FARTHEST),
    Contrast(np.positive, np.positive, 1 - 1e-6),
)


@dataclass(frozen=True)
class Cells:
    """A model of binomial rows that fall into two cells, each with a chance of its own.

    Attributes
    ----------
    places : list of tuple
        For each cell, its variable and one of its rows.
    row_trials : numpy.ndarray
        The trials of each of those rows. Shape (2,).
    successes, trials : numpy.ndarray
        The cells' totals. Shape (2,).
    """

    model: RegressionModel
    places: list[tuple[int, int]]
    row_trials: np.ndarray
    successes: np.ndarray
    trials: np.ndarray

    @classmethod
    def of(cls, model: RegressionModel, trials: list[np.ndarray]) -> Self | None:
        """Find the cells of a binomial model, if it has two of them and two parameters."""
        if model.frame.shape[1] != 2:
            return None
        natural = model.coordinates.natural(model.coordinates.arbitrary(0))
        places, row_trials, totals = [], [], []
        for which, (rows, design) in enumerate(zip(model.variables, model.slopes, strict=True)):
            counts = np.broadcast_to(trials[which], len(rows.y))
            covariates = [each for each in rows.data if each is not None and (each != counts).any()]
            columns = np.broadcast_arrays(*rows.predictors(natural), *covariates, rows.y)[:-1]
            table = np.c_[np.transpose(columns), np.hstack(list(design))][counts > 0]
            _, firsts, cell = np.unique(table, axis=0, return_index=True, return_inverse=True)
            places += [(which, int(row)) for row in np.flatnonzero(counts > 0)[firsts]]
            row_trials += list(counts[counts > 0][firsts])
            totals.append([np.bincount(cell, each[counts > 0]) for each in (rows.y, counts)])
        successes, sizes = np.hstack(totals)
        if len(places) != 2 or np.prod(sizes + 1) > MAX_TABLES:
            return None
        return cls(model, places, np.array(row_trials), successes.astype(int), sizes.astype(int))

    def log_odds(self, natural: np.ndarray) -> np.ndarray:
        """Return each cell's log odds, from its chances of no success and of one."""
        pairs = (
            self.model.variables[which].taken(np.array([row, row])) for which, row in self.places
        )
        logs = np.array([rows.log_densities(np.arange(2.0), natural) for rows in pairs])
        return logs[:, 1] - logs[:, 0] - np.log(self.row_trials)


@dataclass(frozen=True)
class TableTails:
    """The tests of an entry that is a monotone function of one contrast of two cells.

    Attributes
    ----------
    rows : RegressionEntry
        The same entry as one of a regression, for its value and its sandwich.
    sign : int
        1 if the entry rises with the contrast, and -1 if it falls.
    """

    cells: Cells
    rows: RegressionEntry
    contrast: Contrast
    sign: int
    guarantee: ClassVar[Guarantee] = "searched"
    is_confined: ClassVar[bool] = True

    @classmethod
    def of(cls, cells: Cells, rows: RegressionEntry) -> Self | None:
        """Find the contrast that is level wherever the entry is. No outcome is read."""
        for contrast in CONTRASTS:
            tails = cls(cells, rows, contrast, 1)
            curves = [contrast.curve(value, 10)[:, 1:4] for value in (-0.6, -0.1, 0.2, 0.7)]
            values = np.array([[tails._entry(each) for each in curve.T] for curve in curves])
            steps = np.diff(values[:, 0])
            is_level = (np.ptp(values, axis=1) < 1e-6 * np.abs(steps).min()).all()
            if is_level and abs(np.sign(steps).sum()) == len(steps):
                return cls(cells, rows, contrast, int(np.sign(steps[0])))
        return None

    @cached_property
    def _start(self) -> np.ndarray:
        coordinates = self.cells.model.coordinates
        centre = coordinates.parameters.centre
        starts = [coordinates.at(centre), *(np.full(2, each) for each in (0.0, -0.5, 0.2))]
        return next((x for x in starts if np.isfinite(self._log_odds(x)).all()), starts[0])

    @np.errstate(all="ignore")
    def _log_odds(self, x: np.ndarray) -> np.ndarray:
        return self.cells.log_odds(self.cells.model.coordinates.natural(x))

    def _entry(self, chances: np.ndarray) -> float:
        """Return the entry where the cells have some chances; NaN if no member gives them those."""
        wanted = special.logit(chances)
        if not np.isfinite(self._log_odds(self._start)).all():
            return math.nan
        found = optimize.least_squares(
            lambda x: self._log_odds(x) - wanted, self._start, x_scale="jac", xtol=1e-14, gtol=1e-14
        )
        natural = self.cells.model.coordinates.natural(found.x)
        return self.rows.value(natural) if np.abs(found.fun).max() < 1e-7 else math.nan

    def _entry_at(self, value: float) -> float:
        """Return the entry where the contrast has a value, from the middle of its curve."""
        return self._entry(self.contrast.curve(value, 6)[:, [1, 4]][:, int(value > 0)])

    @property
    def estimate(self) -> float:
        """The value at the likelihood's peak."""
        return self.rows.estimate

    def _log_chances(self, chances: Iterable[np.ndarray]) -> list[np.ndarray]:
        """Return each cell's law at some members. Shape (n_members, n_trials + 1)."""
        pairs = zip(self.cells.trials, chances, strict=True)
        return [stats.binom.logpmf(np.arange(n + 1), n, each[:, None]) for n, each in pairs]

    @np.errstate(all="ignore")
    def _p_values(self, value: float, side: int, n_sides: int, members: np.ndarray) -> np.ndarray:
        """Test members whose contrast has a value, against larger (1) or smaller (-1) ones."""
        cells, contrast = self.cells, self.contrast
        first, second = self._log_chances(contrast.curve(value, N_FITTED))
        under_null = np.max(first[:, :, None] + second[:, None], axis=0)
        shares = [np.arange(n + 1) / n for n in cells.trials]
        highest = np.add.outer(*(each.diagonal() for each in self._log_chances(shares)))
        gaps = np.nan_to_num(np.subtract.outer(*map(contrast.link, shares)) - value)
        # Where both cells are at the same end, the fit on the null is as good as any.
        roots = side * np.sign(gaps) * np.sqrt(np.maximum(highest - under_null, 0))
        is_extreme = roots >= roots[tuple(cells.successes)] - TIE
        first, second = self._log_chances(members)
        tails = np.sum(np.exp(first) @ is_extreme * np.exp(second), axis=1)
        # Under uniform priors every table is as likely as any other.
        log_e_values = -np.log(cells.trials + 1).sum()
        log_e_values -= first[:, cells.successes[0]] + second[:, cells.successes[1]]
        return confined(n_sides * tails, log_e_values)

    def _highest(self, value: float, side: int, n_sides: int) -> float:
        members = self.contrast.curve(value, N_MEMBERS)
        return TAIL_MARGIN * float(self._p_values(value, side, n_sides, members).max())

    @cached_property
    def _middle(self) -> float:
        """The contrast of the observed shares, each moved a little from 0 and 1."""
        return float(self.contrast((self.cells.successes + 0.01) / (self.cells.trials + 0.02)))

    def _contrast_at(self, entry: float) -> float:
        """Invert `_entry_at`, within the contrast's reach."""
        reach = self.contrast.reach

        def gap(value: float) -> float:
            return self.sign * (self._entry_at(value) - entry)

        low, high = -min(reach, 1.0) / 2, min(reach, 1.0) / 2
        while gap(low) > 0 and low > -reach:
            low = max(2 * low, -reach)
        while gap(high) < 0 and high < reach:
            high = min(2 * high, reach)
        if not gap(low) <= 0 <= gap(high):
            return low if gap(0.0) > 0 else high
        value = optimize.brentq(gap, low, high, xtol=1e-10)
        # Rounding must not break the ties among the tables of two equal chances.
        return 0.0 if abs(value) < 1e-7 else value

    def p_value(self, value: float, side: int, n_sides: int) -> float:
        """Test the null that the entry is not beyond `value` on this side.

        The tail is not monotone, so values further from the data are tried too.
        """
        contrast, side = self._contrast_at(value), side * self.sign
        if side * (self._middle - contrast) <= 0:
            return 1.0
        scanned = self._scanned(side)
        values = [contrast, *scanned[side * (contrast - scanned) > 0][-N_SCANNED:]]
        return max(self._highest(each, side, n_sides) for each in values)

    def _scanned(self, side: int) -> np.ndarray:
        """Return values of the contrast, from the end of its reach to the observed one."""
        shares = (self.cells.successes + 0.5) / (self.cells.trials + 1)
        step = 1e-6 * np.sqrt(shares * (1 - shares) / self.cells.trials)
        error = (
            np.linalg.norm(self.contrast.link(shares + step) - self.contrast.link(shares)) / 1e-6
        )
        distances = error * np.r_[np.arange(0, 6, 0.2), np.geomspace(6, 600, 20)]
        reach = self.contrast.reach
        return np.unique(np.clip(side * self._middle - distances, -reach, reach)) * side

    def p_value_at(self, natural: np.ndarray, side: int, n_sides: int) -> float:
        """Test one member of the model."""
        with np.errstate(all="ignore"):
            chances = special.expit(self.cells.log_odds(natural))
        value = self._contrast_at(self.rows.value(natural))
        return float(self._p_values(value, side * self.sign, n_sides, chances[:, None])[0])

    def end(self, level: float, side: int) -> float:
        """Return the last value that the two-sided test keeps: the lower end for a `side` of 1."""
        limit = self.rows.lower if side > 0 else self.rows.upper
        side *= self.sign
        scanned = self._scanned(side)
        kept = (n for n, each in enumerate(scanned) if self._highest(each, side, 2) > level)
        first = next(kept, len(scanned) - 1)
        if not first:
            return limit
        outside, inside = scanned[first - 1 : first + 1]
        for _ in range(7):
            middle = (outside + inside) / 2
            if self._highest(middle, side, 2) > level:
                inside = middle
            else:
                outside = middle
        found = self._entry_at(outside)
        return limit if math.isnan(found) else found

    def widening(self) -> Widening | None:
        """Return the sandwich's test, if the rows within the cells call for it."""
        return self.rows.widening()
