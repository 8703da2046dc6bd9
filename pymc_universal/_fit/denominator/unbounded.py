"""Telling, with no search, that a likelihood may be unbounded on the rows in hand.

A search cannot be trusted with this. It may stop at a finite peak, or run on until rounding error
makes one. The likelihood is unbounded if there is a set of outcomes whose locations can be put on
them, and whose spread can then shrink to 0 while the other outcomes' spreads stay as they are.
Both conditions are read from Jacobians. An infinite supremum is never false evidence, so where the
linearisation errs, it may err that way.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import linalg, optimize

from pymc_universal._fit.tolerances import RANK_ERROR
from pymc_universal._likelihood.interface import Subset
from pymc_universal._likelihood.outcome import Outcome
from pymc_universal._likelihood.region import Region
from pymc_universal._likelihood.spreads import SpreadTable

#: Sizes of a step from the priors' centre to a point with nothing special about it. The first that
#: moves no location by more than `MODERATE` is used, since a covariate may be in large units.
JITTERS, MODERATE = (1e-1, 1e-3, 1e-5, 1e-7), 10.0
#: Residuals below this share of the outcomes' are 0, as when outcomes are tied.
EXACT_FIT = 1e-12
ROUNDING = 1e-14  # relative error of a location, as when a Gamma's shape cancels from its mean
SOLVED = 1e-2  # error in a change of 1 to the log spreads
#: A spread has no floor if it still falls by a nat between these distances along a direction.
FAR, FARTHER = 60.0, 120.0


@np.errstate(all="ignore")
def may_be_unbounded(data: Subset, region: Region) -> bool:
    """Tell whether some of these rows' densities can collapse onto their outcomes."""
    spreads = data.likelihood.spreads
    dense = [each for each in data.outcomes if each.continuous.any() and not each.n_bandwidths]
    known = [each for each in dense if each.name in spreads.links]
    # The whole data are refused if they are unbounded, which takes more than a count to show.
    is_part = data.outcomes is not data.likelihood.outcomes
    if is_part and len(known) < len(dense) and _is_outnumbered(dense, region):
        return True
    if not known or spreads.function is None or not region.dimension:
        return False
    # Heavy tails allow a collapse onto half of the outcomes, but onto no smaller share.
    first = known[0].values[known[0].continuous][: 4 * region.dimension + 4]
    if spreads.is_shared and len(np.unique(first)) > 2 * region.dimension:
        return False
    return _Linearised(data, known, region).collapses()


def _is_outnumbered(outcomes: list[Outcome], region: Region) -> bool:
    """Tell whether densities of an unknown form have parameters enough to fit every value."""
    n_values = sum(int(each.continuous.sum()) for each in outcomes)
    # A covariance of d columns is singular with d rows, or about two values for each parameter.
    is_multivariate = any(each.term_values.shape[1] > 1 for each in outcomes)
    return n_values < region.dimension * (2 if is_multivariate else 1)


class _Linearised:
    """The residuals and log spreads of some rows, as linear functions of the free coordinates."""

    def __init__(self, data: Subset, outcomes: list[Outcome], region: Region) -> None:
        self.spreads, self.parameters = data.likelihood.spreads, data.likelihood.parameters
        self.outcomes, self.region = outcomes, region
        self.free = np.flatnonzero(region.box.free)
        self.values = np.concatenate([each.values.ravel() for each in outcomes])
        self.z, self.step = self._generic_point()
        self.here = self._table(self.z)

    def _table(self, z: np.ndarray) -> SpreadTable:
        return self.spreads(self.outcomes, z, self.region.fixed)

    def _generic_point(self) -> tuple[np.ndarray, float]:
        """Return a point at which no coefficient is 0, and a step for finite differences."""
        box = self.region.box
        base = box.clip(self.parameters.base)
        at_base = self._table(base).residual
        signs = np.where(base < box.upper, 1.0, -1.0)
        for jitter in JITTERS:
            z = box.clip(base + jitter * signs * (1.5 + np.sin(np.arange(len(base)))))
            table = self._table(z)
            is_finite = np.isfinite([table.residual, table.log_spread]).all()
            if is_finite and not (np.abs(table.residual - at_base) > MODERATE).any():
                break
        return z, jitter / 100

    def _jacobian(self, field: str, coordinates: np.ndarray) -> np.ndarray:
        """Differentiate along some coordinates. The shape is (n_values, n_free)."""
        jacobian = np.zeros((len(self.values), len(self.free)))
        here = getattr(self.here, field)
        for column in np.flatnonzero(np.isin(self.free, coordinates)):
            z = self.z.copy()
            z[self.free[column]] += self.step
            change = np.nan_to_num(getattr(self._table(z), field) - here, posinf=0, neginf=0)
            if (np.abs(change) > ROUNDING * (1 + np.abs(here))).any():
                jacobian[:, column] = change / self.step
        return jacobian

    @cached_property
    def of_residuals(self) -> np.ndarray:
        """The residuals' Jacobian, within any of the null's equality constraints."""
        jacobian = self._jacobian("residual", self.free)
        constraints = self.region.constraints
        if constraints is None:
            return jacobian
        weights = np.eye(len(constraints.lower))[constraints.lower == constraints.upper]
        slopes = [constraints.function(self.z, each)[1][self.free] for each in weights]
        along = linalg.null_space(np.nan_to_num(np.reshape(slopes, (-1, len(self.free)))))
        projection = along @ along.T
        return jacobian @ np.where(np.abs(projection) > RANK_ERROR, projection, 0)

    @cached_property
    def of_spreads(self) -> np.ndarray:
        """The log spreads' Jacobian."""
        coordinates = np.arange(len(self.z))
        variables = [self.parameters.variables[name] for name in self.spreads.spread_names]
        own = np.concatenate([coordinates[each.unconstrained] for each in variables])
        return self._jacobian("log_spread", own)

    def collapses(self) -> bool:
        """Tell whether some set of outcomes can be fitted exactly with a spread of 0."""
        return any(self._can_fit(rows) and self._can_shrink(rows) for rows in self._candidates())

    def _candidates(self) -> Iterator[np.ndarray]:
        """Yield masks of the outcomes whose spreads can change together, with no others'."""
        slopes = self.of_spreads[:, self.of_spreads.any(axis=0)]
        if not slopes.size:
            return
        basis = _span(slopes)
        # Outcomes with the same slopes, as a factor's first level has, and those of one parameter.
        keys = slopes / np.abs(slopes).max(axis=0) @ np.cos(1.0 + np.arange(slopes.shape[1]))
        level = pd.factorize(keys.round(4))[0]
        projections = np.zeros((level.max() + 1, basis.shape[1]))
        np.add.at(projections, level, basis)
        is_spanned = (projections**2).sum(axis=1) > np.bincount(level) * (1 - SOLVED)
        yield from (level == each for each in np.flatnonzero(is_spanned))
        supports = np.vstack([slopes.T != 0, np.ones(len(slopes), dtype=bool)])
        yield from {rows.tobytes(): rows for rows in supports}.values()

    def _can_fit(self, rows: np.ndarray) -> bool:
        """Tell whether the locations can be put on enough of some outcomes."""
        exact = rows & (self.here.censored == 0)
        censored = rows & (self.here.censored != 0)
        if not 0 < len(pd.unique(self.values[exact])) <= 2 * self.region.dimension:
            return False
        residual, jacobian = self.here.residual, self.of_residuals
        if not np.isfinite(residual[rows]).all():
            return False
        basis = _span(jacobian[exact])
        rank = basis.shape[1]
        tail_index = self.here.tail_index[rows].min()
        # As the spread shrinks, each outcome that is missed costs `tail_index` times the gain of
        # each that is hit.
        if rank < exact.sum() and rank > tail_index * (exact.sum() - rank):
            return True
        left = residual[exact] - basis @ (basis.T @ residual[exact])
        if rank < exact.sum() and np.abs(left).max() > EXACT_FIT * np.abs(residual[exact]).max():
            return False
        if not censored.any():
            return True
        # The location of a censored outcome must lie beyond its limit.
        sides = self.here.censored[censored]
        programme = optimize.linprog(
            np.zeros(len(self.free)),
            A_ub=sides[:, None] * jacobian[censored],
            b_ub=-sides * residual[censored],
            A_eq=jacobian[exact],
            b_eq=-residual[exact],
            bounds=(None, None),
        )
        return programme.status != 2  # which means that it is proved to be infeasible

    def _can_shrink(self, rows: np.ndarray) -> bool:
        """Tell whether some outcomes' spread can fall to 0, while their locations stay."""
        # Each coordinate is measured in the units in which it moves a log spread by about 1.
        units = np.abs(self.of_spreads).max(axis=0)
        units = np.where(units > 0, units, np.abs(self.of_residuals).max(axis=0) + 1e-300)
        locations = self.of_residuals[rows] / units
        locations /= np.abs(locations).max(axis=1, keepdims=True) + 1e-300
        system = np.vstack([self.of_spreads / units, locations])
        wanted = np.r_[-1.0 * rows, np.zeros(len(locations))]
        solution = np.linalg.lstsq(system, wanted, rcond=RANK_ERROR)[0]
        if np.abs(system @ solution - wanted).max() > SOLVED:
            return False
        direction = np.zeros(len(self.z))
        direction[self.free] = np.where(np.abs(solution) > SOLVED, solution, 0) / units
        points = (self.region.box.clip(self.z + length * direction) for length in (FAR, FARTHER))
        far, farther = (self._table(z).log_spread[rows] for z in points)
        # A spread that is no longer a positive number has passed through 0.
        return not (np.isfinite(farther) & (farther > far - 1)).any()


def _span(columns: np.ndarray) -> np.ndarray:
    """Return an orthonormal basis of some columns' span, whatever their units."""
    lengths = np.linalg.norm(columns, axis=0)
    if not lengths.any():
        return columns[:, :0]
    return linalg.orth(columns[:, lengths > 0] / lengths[lengths > 0], rcond=RANK_ERROR)
