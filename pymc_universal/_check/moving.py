"""A check whose numerators move with the model's parameters, and so pay little for them.

A bend of the residuals' law gives a density, bent(y | θ), for the model at any θ. Take

    e(θ) = Σ weight · Π over D1 of bent(y | θ) / p(y | θ)
                    · Π over D0 of [(1 - lean) · bent(y | θ) + lean · q(y)] / p(y | θ)

where q is a split's own numerator, which was fitted to D1. The bend is averaged over its prior by
importance sampling, which has no bias. So e(θ) has a mean of at most 1 if θ is true, and its
infimum is an e-value for the whole model. The lean keeps that infimum near the data.

Where a covariate may hold outcomes, the bend is D1's own, and is applied to D0 alone.
"""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pymc_universal._check import tilts
from pymc_universal._check.directions import weights_of
from pymc_universal._check.method import Check, Checked, Departure, Hedge, Predicted
from pymc_universal._check.tilts import Tilt
from pymc_universal._core.errors import NullFitError
from pymc_universal._core.seeds import DECISION, seeded_rng
from pymc_universal._fit.denominator.supremum import Supremum, supremum
from pymc_universal._likelihood.interface import Subset
from pymc_universal._model.compile.predictions import CDF, LOG_DENSITY, Predictor
from pymc_universal._model.prepare.comparison import Comparison
from pymc_universal._universal.moving import is_smooth
from pymc_universal._universal.ratio import InverseSum

SPLIT_SHARE = 0.4
#: Each lean, and its weight. A small one costs less near the data, and confines the search less.
LEANS = {0.15: 0.35, 0.4: 0.25}
N_SPLITS = 4  # the first, on which the moving terms stand
N_DIRECTIONS = 2  # the most promising, for which the infimum is searched for
#: It is searched for only if the check's log e-value could pass the first, and is below the second.
NO_EVIDENCE, AMPLE = 1.0, 15.0
MAX_WORK = 100_000  # outcomes times parameters, beyond which a search takes minutes
NUDGE = 1e-6  # of a row's log-density, over which a slope is measured


def applies(comparison: Comparison, predictor: Predictor) -> bool:
    """Tell whether each row has a smooth density of its own, and the search is affordable."""
    likelihood = comparison.alternative
    if "density" in predictor.sources:
        return False  # A tabulated law is not the model's own, so it cannot be a denominator.
    if "survival" in predictor.sources:
        return False
    work = comparison.size * sum(outcome.values.size for outcome in likelihood.outcomes)
    return (
        likelihood.is_product
        and 0 < work <= MAX_WORK
        and is_smooth(comparison)
        and not likelihood.kinked
    )


@dataclass(frozen=True)
class Bend:
    """One bend of one variable, on one split.

    Attributes
    ----------
    d0, log_densities : sequence of numpy.ndarray
        For each variable, the places of D0's terms, and their logs of q.
    bent : numpy.ndarray
        The places of the terms to which the tilt applies, with a line of `features` for each.
    """

    d0: Sequence[np.ndarray]
    log_densities: Sequence[np.ndarray]
    variable: int
    bent: np.ndarray
    tilt: Tilt
    features: np.ndarray | None
    log_weight: float

    def log_ratios(self, predicted: Sequence[Predicted], n_points: int) -> np.ndarray:
        """Return the log ratio for each lean, and last the split test's, at each point."""
        total = np.zeros((len(LEANS) + 1, n_points))
        for i, (rows, d0) in enumerate(zip(predicted, self.d0, strict=True)):
            model = rows.table[LOG_DENSITY].reshape(n_points, -1)
            moving = np.zeros_like(model)
            if i == self.variable:
                moving[:, self.bent] = self._log_tilts(rows, n_points)
            standing = self.log_densities[i] - model[:, d0]
            total[:-1] += np.delete(moving, d0, axis=1).sum(axis=1)
            for line, lean in zip(total, LEANS, strict=False):
                mixed = np.logaddexp(math.log1p(-lean) + moving[:, d0], math.log(lean) + standing)
                line += mixed.sum(axis=1)
            total[-1] += standing.sum(axis=1)
        total[:-1] += self.log_weight
        return total

    def _log_tilts(self, rows: Predicted, n_points: int) -> np.ndarray:
        if self.tilt.kind == "zeros" and rows.sample.zero is None:
            return np.zeros(1)
        places = np.arange(rows.table.shape[1]).reshape(n_points, -1)[:, self.bent].ravel()
        features = None if self.features is None else np.tile(self.features, (n_points, 1))
        logs = self.tilt.log_ratio(rows.sample.take(places, features))
        # An outcome whose CDF fails is given up, which is safe.
        logs[np.isnan(logs + rows.table[CDF, places])] = -np.inf
        return logs.reshape(n_points, -1)


@dataclass(frozen=True, kw_only=True)
class InverseCheck(InverseSum):
    """Minus log e(θ) for one direction. A CDF has no cheap gradient, so slopes are measured."""

    tables: Predictor
    bends: Sequence[Bend]
    #: For each lean, and last for the split test's term.
    log_weights: np.ndarray
    nudges: np.ndarray

    def _log_terms(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        points = np.vstack([z, z + np.diag(self.nudges)])
        logs = self.log_terms(_predicted(self.tables, self.whole, points), len(points))
        return logs[:, 0], (logs[:, 1:] - logs[:, :1]) / self.nudges

    def log_terms(self, predicted: Sequence[Predicted], n_points: int) -> np.ndarray:
        """Return the log of each weighted term, at some points whose tables lie side by side."""
        logs = [bend.log_ratios(predicted, n_points) for bend in self.bends]
        return (np.array(logs) + self.log_weights[:, None]).reshape(-1, n_points)


def _predicted(predictor: Predictor, rows: Subset, points: np.ndarray) -> list[Predicted]:
    """Return each variable's tables at some points, side by side."""
    tables = zip(*(predictor.fitted_at(z, rows)(rows) for z in points), strict=True)
    return [
        Predicted(outcome.take(np.tile(np.arange(len(outcome)), len(points))), np.hstack(own))
        for outcome, own in zip(rows.outcomes, tables, strict=True)
    ]


@np.errstate(all="ignore")
def log_e_values(
    check: Check, numerators: Sequence[Checked], by_splits: np.ndarray, fit: Supremum
) -> np.ndarray:
    """Return each direction's log e-value, given the split test's and the fit to all the data."""
    found, log_weights = by_splits + math.log(SPLIT_SHARE), np.log(weights_of(check.directions))
    if np.logaddexp.reduce(found + log_weights) > AMPLE:
        return found
    z, fixed = fit.point(check.region)
    rows = check.alternative.on().fix(fixed)
    at_fit = _predicted(check.predictor, rows, z[None])
    scored = [_Scored.of(check, *pair) for pair in enumerate(numerators[:N_SPLITS])]
    weights = [*np.divide(list(LEANS.values()), len(scored)), SPLIT_SHARE / check.n_splits]
    shared = {"tables": check.predictor, "log_weights": np.log(weights), "nudges": _nudges(rows, z)}
    rng, candidates = seeded_rng(check.seed, DECISION), []
    for j, silenced in enumerate(check.silenced):
        # A serial bend reads the other rows, so it cannot be applied to each row on its own.
        if silenced or check.directions[j].kind == "serial":
            continue
        if bends := _bends(check, j, scored, at_fit, rng):
            ratio = InverseCheck.around(rows, bends=bends, **shared)
            candidates.append((np.logaddexp.reduce(ratio.log_terms(at_fit, 1))[0], j, ratio))
    promising = [each for each in candidates if each[0] + log_weights[each[1]] > NO_EVIDENCE]
    for at_most, j, ratio in sorted(promising, key=lambda each: -each[0])[:N_DIRECTIONS]:
        if at_most > found.max():
            # Both are lower bounds on one infimum, so the higher may be taken.
            with contextlib.suppress(NullFitError):
                found[j] = max(found[j], -supremum(ratio, check.region, rng, fit).log_likelihood)
    return found


@dataclass(frozen=True)
class _Scored:
    """One split's D0, as its D1 predicted it, and the places of its terms among all."""

    numerator: Checked
    rows: Sequence[Predicted]
    places: Sequence[np.ndarray]

    @classmethod
    def of(cls, check: Check, number: int, numerator: Checked) -> "_Scored":
        d0 = check.alternative.on(check.splits.sides(number)[0]).fix(numerator.fixed)
        places = [
            np.flatnonzero(np.repeat(np.isin(whole.rows, own.rows), whole.values[0].size))
            for whole, own in zip(check.alternative.outcomes, d0.outcomes, strict=True)
        ]
        return cls(numerator, _predicted(check.predictor, d0, numerator.z[None]), places)

    def log_densities(self, departure: Departure) -> list[np.ndarray]:
        densities = [each.log_density for each in self.rows]
        i = departure.direction.variable
        densities[i] = departure.log_density(self.rows[i])
        return list(map(Hedge.mixed, self.numerator.hedges, self.rows, densities))


def _bends(
    check: Check,
    j: int,
    scored: Sequence[_Scored],
    at_fit: Sequence[Predicted],
    rng: np.random.Generator,
) -> list[Bend]:
    """Return a bend in direction `j` for each split that has one."""
    direction, bends = check.directions[j], []
    i, along = direction.variable, direction.along
    # A lag, another variable and the fitted mean hold outcomes, so D1 alone may shape their bends.
    is_fitted_mean = along is not None and not along.values.size
    reads_outcomes = check.alternative.ordered or len(at_fit) > 1 or is_fitted_mean
    blank = None if reads_outcomes else Departure.blank(direction, at_fit[i])
    if blank is not None:
        sample, every = blank.sample(at_fit[i]), np.arange(at_fit[i].table.shape[1])
        drawn = tilts.draws(
            direction.kind, sample, check.steps[i] > 0, blank.spread, len(scored), rng
        )
    for number, split in enumerate(scored):
        own = split.numerator.departures[j]
        shared = split.places, split.log_densities(own), i
        if blank is not None:
            tilt, log_weight = drawn[number]
            bends.append(Bend(*shared, every, tilt, sample.features, log_weight))
        elif own.tilt is not None:
            features = own.sample(split.rows[i]).features
            bends.append(Bend(*shared, split.places[i], own.tilt, features, 0.0))
    return bends


def _nudges(rows: Subset, z: np.ndarray) -> np.ndarray:
    """Find for each coordinate a step that changes the rows' terms a little, whatever its units."""

    def terms(point: np.ndarray) -> np.ndarray:
        return np.concatenate([each.ravel() for each in rows.terms(point)])

    here, nudges = terms(z), NUDGE * (1 + np.abs(z))
    for _ in range(3):
        changes = np.array([np.abs(terms(z + step) - here).mean() for step in np.diag(nudges)])
        # A coordinate that hardly matters here may matter elsewhere, so its step stays short.
        nudges = nudges * np.clip(np.where(changes > 0, NUDGE / changes, 1), 1e-4, 1e3)
        nudges = np.where(rows.likelihood.parameters.is_log_scale, np.minimum(nudges, 1e-4), nudges)
    return nudges
