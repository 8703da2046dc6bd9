"""The tail of a contrast between groups, by drawing the intercepts and then the outcomes."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import ClassVar, NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg, special

from pymc_universal._core.seeds import NOISE_D0, NOISE_D1, seeded_rng
from pymc_universal._exact.mixed.intercepts import InterceptMember, InterceptModel
from pymc_universal._exact.mixed.quasi_likelihood import z_scores
from pymc_universal._exact.regression.centre import Centre
from pymc_universal._exact.regression.score import Member
from pymc_universal._exact.regression.search import Point
from pymc_universal._exact.regression.simulation import SHIFTS, Drawn, SampledTails
from pymc_universal._exact.sandwich import Clusters, Sandwich
from pymc_universal._exact.tolerances import (
    GROUP_MARGIN,
    LARGEST_LOG_RATE,
    LEVEL_SHIFTS,
    MOST_RUNGS,
    N_GROUP_EDGES,
    N_PROBES,
    RUNG_FACTOR,
    RUNG_MARGIN,
)
from pymc_universal._invariant.regression import LeastSquares

#: Cells that are drawn at each member, within the next two numbers of draws.
WORK, FEWEST_DRAWS, MOST_DRAWS = 250_000, 500, 10_000
PILOT = 0.06  # the share of those at each edge of the allowed set
N_STEPS, N_CURVED_STEPS = 4, 7  # of each fit, for a linear entry and for any other
VALUES_A_PASS = 40_000  # with more, the arrays outgrow the processor's cache


@dataclass(frozen=True)
class InterceptCentre(Centre):
    """The model with its data."""

    model: InterceptModel

    def member(self, natural: np.ndarray) -> InterceptMember:
        """Describe some natural values."""
        return InterceptMember(self.model, natural)

    def _member_at(self, x: np.ndarray) -> Member:
        return self.member(self.model.coordinates.natural(x))

    @cached_property
    def moves_mean(self) -> np.ndarray:
        """Marks the coefficients."""
        return np.arange(len(self.x)) < len(self.x) - 1

    @cached_property
    def linearised(self) -> tuple[LeastSquares, Sandwich]:
        """The peak as a least-squares problem, with a term for each group and for each cell."""
        cells, y, member = self.model.cells, self.model.y, self.member(self.peak[1].natural)
        effects = np.zeros(len(cells.starts))
        for _ in range(30):
            fitted, variances = cells.moments(member.predictors + effects[cells.labels])
            linear = cells.information(variances[None])
            shifts = cells.sum(y - fitted) / linear.totals[0]
            working, weights = effects + shifts, linear.weights(member.spread**2)[0]
            effects += np.clip(member.spread**2 * weights * working - effects, -1, 1)
        roots = np.sqrt(np.r_[weights, variances + 1e-300])
        design = np.r_[linear.means[0], cells.design - linear.means[0, cells.labels]]
        errors = np.r_[working, (y - fitted) / (variances + 1e-300) - shifts[cells.labels]]
        fit = LeastSquares(np.c_[roots[:, None] * design, 0 * roots], roots * errors, scaled=False)
        labels = self.clusters.labels[self.model.sources[cells.starts]]
        labels = pd.factorize(np.r_[labels, labels[cells.labels]])[0]
        return fit, Sandwich(fit.basis, fit.residuals, Clusters(labels, self.clusters.are_given))


class _Sets(NamedTuple):
    """Some draws, each along a first axis.

    Attributes
    ----------
    z, predictors, y : numpy.ndarray
        The standardised intercepts, the cells' predictors given those, and their outcomes.
    of_effects, of_outcomes : numpy.ndarray
        The shifts of the first two, for each standard error. The first is the same in all draws.
    roots : numpy.ndarray
        The statistic.
    """

    z: np.ndarray
    of_effects: np.ndarray
    predictors: np.ndarray
    of_outcomes: np.ndarray
    y: np.ndarray
    roots: np.ndarray


@dataclass(frozen=True)
class BetweenTails(SampledTails):
    """The tests of a smooth function of the coefficients."""

    centre: InterceptCentre
    margin: ClassVar[float] = GROUP_MARGIN

    @property
    def n_draws(self) -> int:
        """The draws at a member."""
        size = self.centre.model.n_rows
        if not self.value.is_linear:  # An average effect reads every row, in each scenario.
            size += 2 * len(self.centre.clusters.labels)
        return int(np.clip(WORK / size, FEWEST_DRAWS, MOST_DRAWS))

    @property
    def n_edges(self) -> int:
        """Two, since the probes share only their intercepts."""
        return N_GROUP_EDGES

    def rungs(self, fit: Point, most: float) -> Iterator[np.ndarray]:
        """Vary τ, mostly upward since the statistic is cautious near 0, and all the groups' levels.

        The tail is often heaviest where many groups have no events, or no failures. If the data
        have such groups already, it may be so at a lower τ and a level nearer the middle.
        """
        model, member = self.centre.model, fit.member
        assert isinstance(member, InterceptMember)
        free = linalg.null_space(fit.slopes[None, :-1])
        level = free @ np.linalg.lstsq(model.cells.design @ free, np.ones(model.n_rows))[0]

        def allowed(x: np.ndarray, shift: float) -> list[np.ndarray]:
            natural = model.coordinates.natural(x) + shift * model.frame[:, :-1] @ level
            if not model.coordinates.contains(natural):
                return []
            log_e_value = self.centre.log_e_value(self.centre.member(natural))
            return [model.coordinates.at(natural)] if log_e_value < most + RUNG_MARGIN else []

        start = max(member.spread, 0.5 / np.sqrt(np.median(member.linearised.totals)))
        for spread in start * RUNG_FACTOR ** np.arange(-1, MOST_RUNGS + 1):
            x = model.with_spread(fit.x, spread)
            if x is not None and allowed(x, 0.0):
                yield x
            elif spread > start:
                return
            if x is None or not level.any():
                continue
            for side in (1, -1):
                shifts = side * max(spread, start) * np.array(LEVEL_SHIFTS)
                yield from next(filter(None, (allowed(x, each) for each in shifts)), [])

    def _tangents(self, point: Point, moves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """See `quasi_likelihood.Tangents`."""
        model, quantity = self.centre.model, self.value.quantity
        if quantity is None or self.value.is_linear or not moves.any():
            return moves @ point.slopes[:-1], np.broadcast_to(point.slopes[:-1], moves.shape)
        places = model.coordinates.in_z[:-1]
        z = np.tile(model.released(point.natural), (len(moves), 1))
        z[:, places] += moves
        values, slopes = quantity.with_gradients(z, model.coordinates.released, self.value.position)
        return values - point.value, slopes[:, places]

    def _z_scores(self, y: np.ndarray, point: Point) -> np.ndarray:
        assert isinstance(point.member, InterceptMember)
        cells, start = self.centre.model.cells, point.member.predictors
        tangents = partial(self._tangents, point)
        n_steps = N_STEPS if self.value.is_linear else N_CURVED_STEPS
        parts = np.array_split(y, min(1 + y.size // VALUES_A_PASS, len(y)))
        return np.concatenate([z_scores(cells, each, start, tangents, n_steps) for each in parts])

    def observed(self, point: Point) -> float:
        """Return the statistic."""
        return self._z_scores(self.centre.model.y[None], point).item()

    def _shifted(self, point: Point, shifts: np.ndarray, stream: int) -> _Sets:
        """Draw a set of outcomes for each shift of the entry, in standard errors.

        A group's intercept and its outcomes share its shift, in proportion to their variances.
        """
        member, cells = point.member, self.centre.model.cells
        assert isinstance(member, InterceptMember)
        along = member.inverse @ point.slopes
        along = along[:-1] / np.sqrt(along @ point.slopes)
        by_group = member.linearised.means[0] @ along
        rng = seeded_rng(self.centre.seed, stream)
        of_effects = member.spread * member.weights[0] * by_group
        z = rng.standard_normal((len(shifts), len(by_group))) + np.outer(shifts, of_effects)
        predictors = member.predictors + member.spread * z[:, cells.labels]
        variances = cells.moments(predictors)[1]
        left = 1 / (1 + member.spread**2 * cells.sum(variances))
        of_outcomes = cells.design @ along - ((1 - left) * by_group)[:, cells.labels]
        # A large intercept can make the outcomes far more precise than they usually are.
        lengths = np.sqrt(np.einsum("sc,sc,sc->s", variances, of_outcomes, of_outcomes))
        is_uncapped = (predictors.max(axis=1) < LARGEST_LOG_RATE - 1) | (cells.trials is not None)
        of_outcomes *= (is_uncapped / np.maximum(lengths, 1))[:, None]
        y = cells.draw(predictors + shifts[:, None] * of_outcomes, rng)
        return _Sets(z, of_effects, predictors, of_outcomes, y, self._z_scores(y, point))

    @np.errstate(all="ignore")
    def drawn(self, point: Point, root: float, chosen: np.ndarray) -> Drawn:
        """Weight each draw by its density with its intercepts, over the mixture's."""
        cells, shifts = self.centre.model.cells, root * SHIFTS
        sets = self._shifted(point, shifts[chosen], NOISE_D0)
        slopes = sets.z @ sets.of_effects + np.einsum("sc,sc->s", sets.y, sets.of_outcomes)
        logs = np.outer(shifts, slopes) - np.outer(shifts**2 / 2, sets.of_effects @ sets.of_effects)
        shifted = (sets.predictors + each * sets.of_outcomes for each in shifts)
        normalisers = np.array(list(map(cells.log_normalisers, shifted)))
        logs -= normalisers - normalisers[0]
        shares = np.bincount(chosen)[:, None] / len(chosen)
        return Drawn(sets.roots, -special.logsumexp(logs, axis=0, b=shares), 0.0)

    @np.errstate(all="ignore")
    def probes(self, point: Point) -> tuple[np.ndarray, np.ndarray]:
        """Draw a few sets from the member. Their scores are given their intercepts."""
        count = max(round(PILOT * self.n_draws), N_PROBES)
        sets = self._shifted(point, np.zeros(count), NOISE_D1)
        fitted, variances = self.centre.model.cells.moments(sets.predictors)
        scores = sets.z @ sets.of_effects + np.sum((sets.y - fitted) * sets.of_outcomes, axis=1)
        variance = np.sum(sets.of_effects**2) + np.sum(variances * sets.of_outcomes**2) / count
        return sets.roots, scores / np.sqrt(variance)
