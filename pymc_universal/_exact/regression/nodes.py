"""The outcomes over which each row's law is summed or integrated.

No distribution is named. The nodes follow the density until its mass comes to 1, and whatever it
falls short by is added to the tail.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import special

from pymc_universal._exact.regression.supports import SMALL_COUNTS, Support

NODES = 12_000  # for all the rows together, where that is more than the fewest for each
FEWEST_NODES, MOST_NODES = 56, 1500  # of a row that is integrated
COUNTS = 200_000  # likewise, for rows that are summed
FEWEST_COUNTS, MOST_COUNTS = 90, 30_000
DRAWING_NODES = 15  # of a row from which outcomes are drawn, times the root of the number of rows
NEGLIGIBLE = 1e-13  # a chance at the end of a row's counts


@dataclass(frozen=True)
class Nodes:
    """The nodes of each row. The arrays have shape (n_rows,).

    Attributes
    ----------
    first, count : numpy.ndarray
        The whole numbers that are summed, or else any atom.
    is_integrated : numpy.ndarray
        Marks the rows that have a grid too: continuous outcomes, and counts with a wide range.
    centre, spread : numpy.ndarray
        Where that grid lies, on a scale that makes the support the whole line.
    fineness : int
        By which its number of nodes is multiplied.
    """

    support: Support
    first: np.ndarray
    count: np.ndarray
    is_integrated: np.ndarray
    centre: np.ndarray
    spread: np.ndarray
    fineness: int = 1

    @classmethod
    @np.errstate(all="ignore")
    def about(cls, support: Support, y: np.ndarray) -> Self:
        """Start from an outcome for each row."""
        ones = np.ones(len(y))
        if support.is_discrete:
            return cls(support, np.maximum(y - 4, 0), 9 * ones.astype(int), ones < 0, ones, ones)
        centre = np.nan_to_num(support.stretched(y), posinf=30, neginf=-30)
        if (is_atom := support.has_atom & (y == support.edge)).any():
            centre[is_atom] = 0.0 if is_atom.all() else np.median(centre[~is_atom])
        spread, counts = ones * (np.std(centre) or 1.0), np.full(len(y), int(support.has_atom))
        return cls(support, support.edge * ones, counts, ones > 0, centre, spread)

    @cached_property
    def _grid(self) -> np.ndarray:
        count = np.clip(NODES // len(self.first), FEWEST_NODES, MOST_NODES)
        return np.linspace(-5, 5, self.fineness * count)

    @cached_property
    def sizes(self) -> np.ndarray:
        """The number of each row's nodes."""
        return self.count + len(self._grid) * self.is_integrated

    @cached_property
    def starts(self) -> np.ndarray:
        """The first of each row's nodes, where the rows lie one after another."""
        return self.sizes.cumsum() - self.sizes

    @cached_property
    def _places(self) -> np.ndarray:
        """Each node's place on its row's grid; negative for a whole number or an atom."""
        return np.arange(self.sizes.sum()) - (self.starts + self.count).repeat(self.sizes)

    @cached_property
    @np.errstate(all="ignore")
    def outcomes(self) -> tuple[np.ndarray, np.ndarray]:
        """Each node's outcome, and the log of its weight. Shape (n_nodes,)."""
        places = self._places
        y = self.first.repeat(self.sizes) + (self.count.repeat(self.sizes) + places)
        log_weights = np.zeros(len(y))
        on_grid = np.flatnonzero(places >= 0)
        y[on_grid], log_weights[on_grid] = self._within(on_grid, np.zeros(len(on_grid)))
        if self.support.is_discrete:
            # Euler and Maclaurin's correction, where the sum gives way to the integral.
            joins = (self.starts + self.count)[self.is_integrated]
            log_weights[joins - 2], log_weights[joins - 1] = np.log([23 / 24, 1 / 24])
        is_usable = np.abs(y) < (1e12 if self.support.is_discrete else 1e150)
        return np.where(is_usable, y, 1.0), np.where(is_usable, log_weights, -np.inf)

    def _within(self, nodes: np.ndarray, shifts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the outcomes some share of a step from some nodes, and the steps' log widths."""
        step = self._grid[1] - self._grid[0]
        at = self._grid[self._places[nodes]] + step * shifts
        rows = np.arange(len(self.sizes)).repeat(self.sizes)[nodes]
        # The grid thins out twice exponentially, so that it reaches the heaviest tails.
        angles, spread = at * (1 + at * at / 12), self.spread[rows]
        line = self.centre[rows] + spread * np.sinh(angles)
        y, log_slopes = self.support.of_rows(rows).unstretched(line)
        return y, np.log(spread * np.cosh(angles) * (1 + at * at / 4) * step) + log_slopes

    @np.errstate(all="ignore")
    def draw(
        self, chances: np.ndarray, chosen: np.ndarray, uniforms: np.ndarray, rows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw sets of outcomes from some laws on the nodes, spread evenly over each grid's steps.

        `chances` has shape (n_laws, n_nodes), and `chosen` has the law of each draw. `uniforms` and
        the outcomes have shape (n_draws, n_outcomes), and `rows` has the row of each outcome.
        Return too the log-density of each draw under each law, with shape (n_laws, n_draws).
        """
        chances = chances.copy()
        if self.support.is_discrete:
            # The grid reaches the last whole number too.
            chances[:, (self.starts + self.count - 1)[self.is_integrated]] = 0
        chances /= np.add.reduceat(chances, self.starts, axis=1).repeat(self.sizes, axis=1)
        levels = rows + uniforms
        first, last = self.starts[rows], (self.starts + self.sizes - 1)[rows]
        nodes, shifts = np.zeros(levels.shape, dtype=int), np.zeros(levels.shape)
        for number, own in enumerate(chances):
            is_chosen, totals = chosen == number, own.cumsum()
            at = np.searchsorted(totals, levels[is_chosen])
            nodes[is_chosen] = at = np.clip(at, first, last)
            shifts[is_chosen] = 0.5 - (totals[at] - levels[is_chosen]) / own[at]
        y, log_widths = self.outcomes[0][nodes], np.zeros(levels.shape)
        is_spread = self._places[nodes] >= 0
        y[is_spread], log_widths[is_spread] = self._within(nodes[is_spread], shifts[is_spread])
        log_densities = np.log(chances)[:, nodes].sum(axis=2) - log_widths.sum(axis=1)
        return np.rint(y) if self.support.is_discrete else y, log_densities

    def for_drawing(self, counts: np.ndarray) -> Self:
        """Make the grid so fine that its steps add little to the spread of importance weights."""
        wanted = DRAWING_NODES * math.sqrt(self.is_integrated @ counts)
        return replace(self, fineness=self.fineness * max(math.ceil(wanted / len(self._grid)), 1))

    @np.errstate(all="ignore")
    def refined(self, log_chances: np.ndarray, is_off: np.ndarray) -> Self:
        """Move the nodes of some rows toward their mass. `log_chances` has shape (n_nodes,)."""
        moved = self._recentred(log_chances, is_off & self.is_integrated)
        grows = is_off & ~self.is_integrated
        if not grows.any():
            return moved
        first = np.where(grows, np.maximum(self.first - self.count // 2, 0), self.first)
        last = np.where(
            grows, self.first + self.count + self.count // 2 + 2, self.first + self.count
        )
        is_wide = last - first > np.clip(COUNTS // len(first), FEWEST_COUNTS, MOST_COUNTS)
        middle = (first + last) / 2
        return replace(
            moved,
            first=np.where(is_wide, 0, first),
            count=np.where(is_wide, SMALL_COUNTS + 1, last - first).astype(int),
            is_integrated=self.is_integrated | is_wide,
            centre=np.where(is_wide, np.log(middle), moved.centre),
            spread=np.where(is_wide, (last - first) / middle / 4, moved.spread),
        )

    def _recentred(self, log_chances: np.ndarray, moves: np.ndarray) -> Self:
        """Put the middle of each grid on its mass, and widen or narrow it to match."""
        if not moves.any():
            return self
        grid = self._grid
        logs = log_chances[(self._places >= 0) & moves.repeat(self.sizes)].reshape(-1, len(grid))
        weights = np.nan_to_num(special.softmax(logs, axis=1), nan=1 / len(grid))
        middle = weights @ grid
        deviation = np.sum(weights * np.abs(grid - middle[:, None]), axis=1)
        angles = middle + middle**3 / 12
        centre, spread = self.centre.copy(), self.spread.copy()
        centre[moves] += spread[moves] * np.sinh(angles)
        spread[moves] *= np.cosh(angles) * (1 + middle**2 / 4) * np.clip(deviation / 0.5, 0.2, 3)
        return replace(self, centre=centre, spread=spread)

    def trimmed(self, log_chances: np.ndarray) -> Self:
        """Drop the whole numbers at each end of a row that have no chance to speak of."""
        if not self.support.is_discrete:
            return self
        y = self.outcomes[0]
        is_kept = log_chances > np.log(NEGLIGIBLE)
        # One impossible count tells a row's end from a chance that another member would raise.
        is_kept |= (self.sizes <= 9).repeat(self.sizes) & (log_chances > -np.inf)
        first = np.minimum.reduceat(np.where(is_kept, y, np.inf), self.starts)
        last = np.maximum.reduceat(np.where(is_kept, y, -np.inf), self.starts)
        stays = self.is_integrated | (first > last)
        count = np.where(stays, self.count, last - first + 1).astype(int)
        return replace(self, first=np.where(stays, self.first, first), count=count)
