"""A mixed logistic or Poisson regression, given the totals of its groups.

Rows form a group if every effect bears on them alike. Given its total, their law owes nothing to
those effects, to their scales, or to any coefficient whose column is constant in each group.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import linalg

from pymc_universal._exact.coordinates import Coordinates
from pymc_universal._exact.mixed.totals import GivenTotals, Groups
from pymc_universal._exact.regression.score import RIDGE, Member, RegressionModel
from pymc_universal._exact.regression.supports import Support
from pymc_universal._exact.tolerances import SAME_LOADINGS, SAME_STRUCTURE, TOTAL_ERROR
from pymc_universal._invariant.regression import LeastSquares
from pymc_universal._likelihood.interface import Likelihood
from pymc_universal._likelihood.moments import Moments
from pymc_universal._likelihood.outcome import flat_values
from pymc_universal._model.analysis.linear import LONG_STEP, slopes

N_PROBES = 2  # arbitrary values of the parameters and the effects, at which the structure is read


@dataclass(frozen=True)
class Layout:
    """Predictors of the form `offset + design @ natural`, plus a constant in each group.

    It holds no outcome. Each array has a line for each row.
    """

    offset: np.ndarray
    design: np.ndarray
    trials: np.ndarray
    labels: np.ndarray

    @classmethod
    @np.errstate(all="ignore")
    def of(
        cls,
        likelihood: Likelihood,
        predictors: Moments,
        coefficients: Coordinates,
        others: Coordinates,
    ) -> Self | None:
        """Read predictors that are affine in the effects and the coefficients, given the others."""
        parameters = likelihood.parameters
        if coefficients.frame is None:
            return None
        is_coefficient = coefficients.frame.any(axis=1)

        def at(natural: np.ndarray, effects: np.ndarray | None = None) -> np.ndarray:
            return predictors(likelihood.outcomes, parameters.base, natural, effects)

        origin = np.where(is_coefficient, 0.0, parameters.centre)
        offset, trials = at(origin)
        design = slopes(lambda natural: at(natural)[0], origin, np.diag(1.0 * is_coefficient))
        rng, labels = np.random.default_rng(0), np.zeros(len(offset), dtype=int)
        for number in range(N_PROBES):
            natural = others.natural(others.arbitrary(number))
            natural[is_coefficient] = rng.normal(size=is_coefficient.sum())
            # The other parameters must act only through the effects.
            errors = at(natural)[0] - offset - design @ natural
            sizes = 1 + np.abs(offset) + np.abs(design) @ np.abs(natural)
            effects = rng.normal(size=predictors.n_effects)
            shifts = at(natural, LONG_STEP * effects)[0]
            if not ((np.abs(errors) <= SAME_STRUCTURE * sizes).all() and np.isfinite(shifts).all()):
                return None
            order = np.lexsort((shifts, labels))
            is_new = np.abs(np.diff(shifts[order])) > SAME_LOADINGS * np.abs(shifts[order][1:])
            labels[order] = np.r_[0, np.cumsum(is_new | (np.diff(labels[order]) > 0))]
        return cls(offset, design, trials, labels)

    @cached_property
    def within(self) -> np.ndarray:
        """The design less each group's mean, so that a column that is constant in each is 0."""
        # A row is taken off first, which leaves no rounding error in such a column.
        firsts = np.unique(self.labels, return_index=True)[1]
        design = self.design - self.design[firsts][self.labels]
        design[:, (np.abs(design) <= SAME_LOADINGS * np.abs(self.design)).all(axis=0)] = 0
        sums = np.zeros((len(firsts), design.shape[1]))
        np.add.at(sums, self.labels, design * self.trials[:, None])
        return design - (sums / np.bincount(self.labels, self.trials).clip(1)[:, None])[self.labels]

    @cached_property
    def _fits(self) -> list[LeastSquares]:
        weights = np.sqrt(self.trials)[:, None]
        designs = self.within, self.design
        return [LeastSquares(weights * each, self.trials, scaled=False) for each in designs]

    def share_within(self, contrast: np.ndarray) -> float:
        """Return the share of a contrast's information that is within groups."""
        within, whole = (fit.estimates(contrast[None])[1][0] for fit in self._fits)
        return float((whole / within) ** 2) if within > 0 else 0.0

    @cached_property
    def places(self) -> np.ndarray:
        """Those natural values whose columns are a basis of `within`."""
        columns = self.within * np.sqrt(self.trials)[:, None]
        columns /= np.linalg.norm(columns, axis=0) + np.finfo(float).tiny
        return np.sort(linalg.qr(columns, mode="r", pivoting=True)[1][: self._fits[0].rank])


@dataclass(frozen=True)
class GroupedModel(RegressionModel):
    """The conditional likelihood, whose θ is the natural values at the layout's `places`.

    Rows that are alike are merged, and a group that has only one way to its total is left out.

    Attributes
    ----------
    sources : numpy.ndarray
        For each row that is left, one of the layout's that it holds.
    """

    layout: Layout
    groups: Groups
    sources: np.ndarray
    y: np.ndarray

    @classmethod
    def of(cls, layout: Layout, likelihood: Likelihood, is_poisson: bool) -> Self:
        """Condition on the observed totals."""
        y, labels, places = flat_values(likelihood.outcomes), layout.labels, layout.places
        totals = np.bincount(labels, y)
        is_open = (totals > 0) & (is_poisson | (totals < np.bincount(labels, layout.trials)))
        rows = np.flatnonzero(is_open[labels] & (layout.trials > 0))
        table = np.c_[labels, layout.offset, layout.design[:, places]][rows]
        firsts, merged = np.unique(table, axis=0, return_index=True, return_inverse=True)[1:]
        y, trials = (np.bincount(merged, each[rows]) for each in (y, layout.trials))
        labels = (np.cumsum(is_open) - 1)[labels[rows[firsts]]]
        groups = Groups(labels, trials, totals[is_open], is_poisson)
        everywhere = np.full(len(places), np.inf)
        parameters = likelihood.parameters
        coordinates = Coordinates(parameters, 0 * places, places, -everywhere, everywhere)
        frame = np.eye(len(parameters.centre))[:, places]
        return cls((), (Support("counts"),), coordinates, frame, layout, groups, rows[firsts], y)

    @cached_property
    def slopes(self) -> list[np.ndarray]:
        """The design of all the rows. Shape (1, n_rows, n_params)."""
        return [self.layout.within[None, :, self.layout.places]]

    @cached_property
    def design(self) -> np.ndarray:
        """That of the rows that are left."""
        return self.slopes[0][0, self.sources]

    def law(self, natural: np.ndarray) -> GivenTotals:
        """Return the rows' law at some natural values."""
        predictors = self.layout.offset + self.layout.within @ natural
        return GivenTotals(self.groups, predictors[self.sources])

    def equivalent(self, natural: np.ndarray) -> np.ndarray:
        """Return the natural values that differ from the centre only in θ, and give this law."""
        layout, centre = self.layout, self.coordinates.parameters.centre
        weights = np.sqrt(layout.trials)
        change = weights * (layout.within @ (natural - centre))
        fit = LeastSquares(weights[:, None] * self.slopes[0][0], change, scaled=False)
        return centre + self.frame @ fit.estimates(np.eye(self.coordinates.size))[0]

    def log_likelihood(self, natural: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the conditional log-likelihood, and its gradient along θ."""
        try:
            member = GroupedMember(self, natural)
        except FloatingPointError:  # Only a wild step of a search goes so far.
            return -np.inf, np.zeros(self.coordinates.size)
        return member.log_likelihood, member.score


class GroupedMember(Member):
    """The law of the rows at one θ, given the totals."""

    model: GroupedModel

    def __init__(self, model: GroupedModel, natural: np.ndarray) -> None:
        self.model, self.natural, self.law = model, natural, model.law(natural)
        self.log_likelihood = self.law.log_density(model.y)
        self.score = (model.y - self.law.means) @ model.design

    @property
    def lost(self) -> float:
        """The most that Fourier's formula errs by, over all the groups."""
        return TOTAL_ERROR * len(self.model.groups.totals)

    @cached_property
    def information(self) -> np.ndarray:
        """The Fisher information. Shape (n_params, n_params)."""
        design = self.model.design
        ridge = RIDGE * self.law.spreads @ design**2 + 1e-200
        return self.law.covariances(design).sum(axis=0) + np.diag(ridge)

    def odds_slopes(self) -> np.ndarray:
        """Return the slopes along θ of each row's log odds, less their mean in its group."""
        return self.model.design

    def gradient(self, by_information: np.ndarray, function: object = None) -> np.ndarray:
        """Differentiate `sum(by_information * information)` along θ."""
        return self.law.third_moments(self.model.design, by_information)
