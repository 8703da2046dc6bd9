"""A model of counts whose rows fall into two cells, and an entry that compares them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import optimize

from pymc_universal._exact.regression.entry import RegressionEntry
from pymc_universal._exact.regression.score import RegressionModel
from pymc_universal._exact.sandwich import Widening
from pymc_universal._exact.tolerances import SAME_STRUCTURE

FARTHEST = 16.0  # on a log or a logit, beyond which an end is that of the range


@dataclass(frozen=True)
class Cells:
    """Binomial or Poisson rows, with two parameters that set the two cells' odds or means.

    Attributes
    ----------
    trials : numpy.ndarray or None
        Those of each row, if it is binomial. Shape (n_rows,).
    cell : numpy.ndarray
        0 or 1 for each row, or -1 if it can have no events.
    """

    model: RegressionModel
    trials: np.ndarray | None
    cell: np.ndarray

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, model: RegressionModel, trials: np.ndarray | None) -> Self | None:
        """Find the cells, if there are two. The Poisson rows of one may differ in exposure."""
        if model.frame.shape[1] != 2:
            return None
        start = _start(model, trials)
        nearby = (start + model.coordinates.arbitrary(k) / 20 for k in range(3))
        logs = np.array([_by_row(model, trials, x) for x in nearby])
        is_used = np.isfinite(logs).all(axis=0)
        is_empty = np.isneginf(logs).all(axis=0) if trials is None else trials == 0
        signatures = (logs - logs[0] if trials is None else logs)[:, is_used].T
        if (is_used == is_empty).any() or not is_used.any():
            return None
        is_second = np.abs(signatures - signatures[0]).max(axis=1) > SAME_STRUCTURE / 100
        if (
            not is_second.any()
            or np.ptp(signatures[is_second], axis=0).max() > SAME_STRUCTURE / 100
        ):
            return None
        cell = np.full(len(is_used), -1)
        cell[is_used] = is_second
        return cls(model, trials, cell)

    def totals(self, by_row: np.ndarray) -> np.ndarray:
        """Sum over the rows of each cell. Shape (2,)."""
        return np.array([by_row[self.cell == each].sum() for each in (0, 1)])

    @cached_property
    def events(self) -> np.ndarray:
        """The observed totals."""
        return self.totals(np.concatenate([rows.y for rows in self.model.variables])).astype(int)

    @np.errstate(all="ignore")
    def logs(self, x: np.ndarray) -> np.ndarray:
        """Return each cell's log odds, or the log of its total mean, at some search coordinates."""
        logs = _by_row(self.model, self.trials, x)
        if self.trials is None:
            return np.log(self.totals(np.exp(logs)))
        return logs[[np.argmax(self.cell == each) for each in (0, 1)]]

    @cached_property
    def start(self) -> np.ndarray:
        """Search coordinates at which both cells have a distribution."""
        return _start(self.model, self.trials)

    def member(self, logs: np.ndarray) -> np.ndarray | None:
        """Invert `logs`. Return the natural values, if some member has those."""
        found = optimize.least_squares(
            lambda x: self.logs(x) - logs, self.start, x_scale="jac", xtol=1e-14, gtol=1e-14
        )
        return self.model.coordinates.natural(found.x) if np.abs(found.fun).max() < 1e-7 else None


def _by_row(model: RegressionModel, trials: np.ndarray | None, x: np.ndarray) -> np.ndarray:
    """Return each row's log odds or log mean, from its chances of one event and of none."""
    natural = model.coordinates.natural(x)
    one, none = (
        np.concatenate(
            [rows.log_densities(np.full(len(rows.y), y), natural) for rows in model.variables]
        )
        for y in (1.0, 0.0)
    )
    return one - none - (0 if trials is None else np.log(trials))


def _start(model: RegressionModel, trials: np.ndarray | None) -> np.ndarray:
    coordinates = model.coordinates
    starts = [
        coordinates.at(coordinates.parameters.centre),
        *(np.full(2, v) for v in (0.0, -0.5, 0.2)),
    ]
    with np.errstate(all="ignore"):
        return max(starts, key=lambda x: np.isfinite(_by_row(model, trials, x)).sum())


@dataclass(frozen=True)
class CellContrast:
    """An entry that is a monotone function of one contrast of two cells.

    Attributes
    ----------
    curve : callable
        From a value of the contrast, to three pairs of the cells' `logs` that have it: (3, 2).
    reach : float
        The largest size of the contrast that is tried.
    """

    cells: Cells
    entry: RegressionEntry
    curve: Callable[[float], np.ndarray]
    reach: float

    def _values(self, pairs: Sequence[np.ndarray] | np.ndarray) -> list[float]:
        members = map(self.cells.member, pairs)
        return [math.nan if each is None else self.entry.value(each) for each in members]

    @cached_property
    def sign(self) -> int:
        """1 if the entry rises with the contrast, -1 if it falls, and 0 if it does neither."""
        values = np.array([self._values(self.curve(each)) for each in (-0.6, -0.1, 0.2, 0.7)])
        steps = np.diff(values[:, 0])
        is_level = (np.ptp(values, axis=1) < 1e-6 * np.abs(steps).min()).all()
        return int(np.sign(steps[0])) if is_level and len(set(np.sign(steps))) == 1 else 0

    def _entry_at(self, contrast: float) -> float:
        return self._values(self.curve(contrast)[1:2])[0]

    def contrast_at(self, value: float) -> float:
        """Return the contrast at which the entry has a value, within its reach."""

        def gap(contrast: float) -> float:
            return self.sign * (self._entry_at(contrast) - value)

        low, high = -0.5, 0.5
        while gap(low) > 0 and low > -self.reach:
            low = max(2 * low, -self.reach)
        while gap(high) < 0 and high < self.reach:
            high = min(2 * high, self.reach)
        if not gap(low) <= 0 <= gap(high):
            # Validity: where the entry cannot be followed, no value is taken to be beyond it.
            return low if gap(low) > 0 else high if gap(high) < 0 else math.nan
        contrast = optimize.brentq(gap, low, high, xtol=1e-10)
        # Rounding must not break the ties among the tables of two equal chances.
        return 0.0 if abs(contrast) < 1e-7 else contrast

    def end_at(self, contrast: float, side: int) -> float:
        """Return the entry at a contrast, or else the lower end of its range for a `side` of 1."""
        value = self._entry_at(contrast) if abs(contrast) < self.reach else math.nan
        limit = self.entry.lower if side > 0 else self.entry.upper
        return limit if math.isnan(value) else value

    @property
    def estimate(self) -> float:
        """The value at the likelihood's peak."""
        return self.entry.estimate

    def widening(self) -> Widening | None:
        """Return the sandwich's test, if the rows within the cells call for it."""
        return self.entry.widening()
