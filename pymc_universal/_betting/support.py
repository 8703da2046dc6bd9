"""Bets for any moment constraints: the cheapest non-negative payoffs, by linear programming."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial

import numpy as np
from scipy import optimize

from pymc_universal._betting.bets import Bets, normalised_logs
from pymc_universal._betting.dual import around, lowest_dips
from pymc_universal._betting.tolerances import N_DIPS, N_REFINEMENTS, OUTWARD, PAYOFF_MARGIN


class Support:
    """An interval, a grid that traces it, and the moments that are bounded on it."""

    def __init__(
        self, functions: Sequence[Callable], bounds: np.ndarray, lower: float, upper: float
    ) -> None:
        self.functions = functions
        self.bounds = bounds
        self.lower = lower
        self.upper = upper
        self.grid = self._around([0.0, lower, upper])
        if math.isfinite(upper - lower):
            self.grid = np.union1d(self.grid, np.linspace(lower, upper, 1001))
        minima = [self._lowest(partial(self._moment, j)) for j in range(len(bounds))]
        self.grid = np.union1d(self.grid, self._around([place for place, _ in minima]))
        #: Each function's least value, from which its bound is measured.
        self.floors = np.array([value for _, value in minima])

    def _around(self, centres: list[float]) -> np.ndarray:
        points = np.add.outer([c for c in centres if math.isfinite(c)], np.r_[-OUTWARD, 0, OUTWARD])
        points = np.unique(points[(points >= self.lower) & (points <= self.upper)])
        return points[np.isfinite(self.moments(points)).all(axis=1)]

    def moments(self, x: np.ndarray) -> np.ndarray:
        """Return the functions at some values, in the shape (n_values, n_functions)."""
        with np.errstate(all="ignore"):
            return np.column_stack([np.zeros((len(x), 0)), *(f(x) for f in self.functions)])

    def _moment(self, j: int, x: np.ndarray) -> np.ndarray:
        return self.moments(x)[:, j]

    def _excess(self, x: np.ndarray) -> np.ndarray:
        return self.moments(x) - self.floors

    def _lowest(self, function: Callable[[np.ndarray], np.ndarray]) -> tuple[float, float]:
        """Minimise over the whole interval, by zooming in on the grid's lowest dips."""
        values = function(self.grid)
        found = []
        for index in lowest_dips(values, N_DIPS):
            points = self.grid
            best = index
            for _ in range(N_REFINEMENTS):
                points = around(points, best, reach=1, count=33)
                heights = function(points)
                best = heights.argmin()
            found.append(min((heights[best], points[best]), (values[index], self.grid[index])))
        value, place = min(found)
        return float(place), float(value)

    def _cheapest(self, side: int, constant: float | None) -> tuple[float, np.ndarray]:
        """Find the cheapest `constant + side * x + multipliers @ moments` that is non-negative."""
        rows = np.c_[np.ones(len(self.grid)), self._excess(self.grid)]
        sizes = np.abs(np.c_[rows, self.grid]).max(axis=1)
        costs = np.r_[1, self.bounds - self.floors]
        limits = [(constant, constant if self.functions else None)] + [(0, None)] * len(self.bounds)
        scaled = -rows / sizes[:, None]
        solved = optimize.linprog(costs, scaled, side * self.grid / sizes, bounds=limits)
        if not solved.success:
            raise ValueError(
                "No distribution meets these moment constraints, or they do not bound the mean."
            )
        multipliers = np.maximum(solved.x[1:], 0)
        # The solver's tolerance and the grid's gaps are made good here, so the bet is valid.
        place, lowest = self._lowest(lambda x: side * x + self._excess(x) @ multipliers)
        if abs(place) > OUTWARD[-1] / 2 and place not in (self.lower, self.upper):
            raise _Unbounded
        return max(solved.x[0], -lowest), multipliers

    @cached_property
    def bets(self) -> dict[int, Bets]:
        """The bets on each side."""
        try:
            tightest = {side: self._cheapest(side, None) for side in (1, -1)}
        except _Unbounded:
            raise ValueError(
                "These constraints do not bound the mean, so no test of it is possible. Give a "
                "finite support, or a function that grows faster than |x|."
            ) from None
        room = self.bounds - self.floors
        width = sum(constant + multipliers @ room for constant, multipliers in tightest.values())
        return {side: self._bets(side, tightest[side], width) for side in tightest}

    def _bets(self, side: int, tightest: tuple[float, np.ndarray], width: float) -> Bets:
        found = [tightest]
        weights = [0.2]
        for cushion in 0.005 * 1.3 ** np.arange(45):
            try:
                found.append(self._cheapest(side, tightest[0] + width * cushion))
            except (_Unbounded, ValueError):
                break  # The multipliers have become too small for the solver to resolve.
            weights.append(1 / (cushion**-0.5 + cushion**0.5))
        constants, multipliers = map(np.array, zip(*found, strict=True))
        constants += PAYOFF_MARGIN * width
        offsets = constants + multipliers @ (self.bounds - self.floors)

        def payoff(x: np.ndarray) -> np.ndarray:
            return constants[:, None] + x + multipliers @ self._excess(side * x).T

        lowest = -offsets.min() + PAYOFF_MARGIN * width
        return Bets(payoff, offsets, normalised_logs(np.array(weights)), lowest)


class _Unbounded(Exception):
    """A payoff keeps falling to the end of the grid, so no constant makes it non-negative."""
