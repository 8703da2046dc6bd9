"""A check whose numerators move with the model's parameters, and so pay little for them.

A tilt of the residuals' law gives a density, tilted(y | θ), for the model at any θ. Take

    e(θ) = Σ weight · Π over D1 of tilted(y | θ) / p(y | θ)
                    · Π over D0 of [(1 - share) · tilted(y | θ) + share · q(y)] / p(y | θ)

where q is a split's own numerator, which was fitted to D1. The tilt is averaged over its prior by
importance sampling, which has no bias. So e(θ) has a mean of at most 1 if θ is true, and its
infimum is an e-value for the whole model. The plug-in q keeps that infimum near the data.

Where a covariate may hold outcomes, the tilt is D1's own, and is applied to D0 alone.
"""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pymc_universal._check import tilts
from pymc_universal._check.directions import weights_of
from pymc_universal._check.method import Check, Checked, Departure, OutlierDensity, Predicted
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
#: Each share of q, and its weight. A small one costs less near the data, and confines θ less.
PLUG_IN_SHARES = {0.15: 0.35, 0.4: 0.25}
N_SPLITS = 4  # the first, on which the moving terms stand
N_DIRECTIONS = 2  # the most promising, for which the infimum is searched for
#: It is searched for only if the check's log e-value could pass the first, and is below the second.
NO_EVIDENCE = 1.0
AMPLE = 15.0
MAX_WORK = 100_000  # outcomes times parameters, beyond which a search takes minutes
DIFFERENCE = 1e-6  # the change in a row's log-density over one finite-difference step


def applies(comparison: Comparison, predictor: Predictor) -> bool:
    """Tell whether each row has a smooth density of its own, and the search is affordable."""
    likelihood = comparison.alternative
    # A tabulated law is not the model's own, so it cannot be a denominator.
    if "density" in predictor.sources or "survival" in predictor.sources:
        return False
    work = comparison.size * sum(outcome.values.size for outcome in likelihood.outcomes)
    is_affordable = likelihood.is_product and 0 < work <= MAX_WORK
    return is_affordable and is_smooth(comparison) and not likelihood.kinked


@dataclass(frozen=True)
class TiltTerm:
    """One tilt of one variable, on one split.

    Attributes
    ----------
    d0, log_densities : sequence of numpy.ndarray
        For each variable, the places of D0's terms, and their logs of q.
    tilted : numpy.ndarray
        Shape (n_tilted,): the places of the terms to which the tilt applies.
    features : numpy.ndarray or None
        Shape (n_tilted, n_features).
    """

    d0: Sequence[np.ndarray]
    log_densities: Sequence[np.ndarray]
    variable: int
    tilted: np.ndarray
    tilt: Tilt
    features: np.ndarray | None
    log_weight: float

    def log_ratios(self, predicted: Sequence[Predicted], n_points: int) -> np.ndarray:
        """Return each share's log ratio, then the split test's: shape (n_shares + 1, n_points)."""
        total = np.zeros((len(PLUG_IN_SHARES) + 1, n_points))
        for i, (rows, d0) in enumerate(zip(predicted, self.d0, strict=True)):
            model = rows.table[LOG_DENSITY].reshape(n_points, -1)
            moving = np.zeros_like(model)
            if i == self.variable:
                moving[:, self.tilted] = self._log_tilts(rows, n_points)
            plug_in = self.log_densities[i] - model[:, d0]
            total[:-1] += np.delete(moving, d0, axis=1).sum(axis=1)
            for line, share in zip(total, PLUG_IN_SHARES, strict=False):
                mixed = np.logaddexp(math.log1p(-share) + moving[:, d0], math.log(share) + plug_in)
                line += mixed.sum(axis=1)
            total[-1] += plug_in.sum(axis=1)
        total[:-1] += self.log_weight
        return total

    def _log_tilts(self, rows: Predicted, n_points: int) -> np.ndarray:
        if self.tilt.kind == "zeros" and rows.sample.zero is None:
            return np.zeros(1)
        places = np.arange(rows.table.shape[1]).reshape(n_points, -1)[:, self.tilted].ravel()
        features = None if self.features is None else np.tile(self.features, (n_points, 1))
        logs = self.tilt.log_ratio(rows.sample.take(places, features))
        # An outcome whose CDF fails is given up, which is safe.
        logs[np.isnan(logs + rows.table[CDF, places])] = -np.inf
        return logs.reshape(n_points, -1)


@dataclass(frozen=True, kw_only=True)
class InverseCheck(InverseSum):
    """Minus log e(θ) for one direction. Its gradient is by finite differences."""

    tables: Predictor
    tilt_terms: Sequence[TiltTerm]
    #: For each share of q, and last for the split test's term.
    log_weights: np.ndarray
    steps: np.ndarray

    def _log_terms(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        points = np.vstack([z, z + np.diag(self.steps)])
        logs = self.log_terms(_predicted(self.tables, self.whole, points), len(points))
        return logs[:, 0], (logs[:, 1:] - logs[:, :1]) / self.steps

    def log_terms(self, predicted: Sequence[Predicted], n_points: int) -> np.ndarray:
        """Return the log of each weighted term, at some points whose tables lie side by side."""
        logs = [term.log_ratios(predicted, n_points) for term in self.tilt_terms]
        return (np.array(logs) + self.log_weights[:, None]).reshape(-1, n_points)


def _predicted(predictor: Predictor, rows: Subset, points: np.ndarray) -> list[Predicted]:
    """Return each variable's tables side by side, at `points` of shape (n_points, n_params)."""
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
    found = by_splits + math.log(SPLIT_SHARE)
    log_weights = np.log(weights_of(check.directions))
    if np.logaddexp.reduce(found + log_weights) > AMPLE:
        return found
    z, fixed = fit.point(check.region)
    rows = check.alternative.on().fix(fixed)
    at_fit = _predicted(check.predictor, rows, z[None])
    scored = [_Scored.of(check, *pair) for pair in enumerate(numerators[:N_SPLITS])]
    weights = [*np.divide(list(PLUG_IN_SHARES.values()), len(scored)), SPLIT_SHARE / check.n_splits]
    steps = _difference_steps(rows, z)
    shared = {"tables": check.predictor, "log_weights": np.log(weights), "steps": steps}
    rng = seeded_rng(check.seed, DECISION)
    candidates = []
    for j, silenced in enumerate(check.silenced):
        # A serial tilt reads the other rows, so it cannot be applied to each row on its own.
        if silenced or check.directions[j].kind == "serial":
            continue
        if tilt_terms := _tilt_terms(check, j, scored, at_fit, rng):
            ratio = InverseCheck.around(rows, tilt_terms=tilt_terms, **shared)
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
        return list(map(OutlierDensity.mixed, self.numerator.outliers, self.rows, densities))


def _tilt_terms(
    check: Check,
    j: int,
    scored: Sequence[_Scored],
    at_fit: Sequence[Predicted],
    rng: np.random.Generator,
) -> list[TiltTerm]:
    """Return a term in direction `j` for each split that has one."""
    direction = check.directions[j]
    tilt_terms = []
    i = direction.variable
    along = direction.along
    # A lag, another variable and the fitted mean hold outcomes, so D1 alone may shape their tilts.
    is_fitted_mean = along is not None and not along.values.size
    reads_outcomes = check.alternative.ordered or len(at_fit) > 1 or is_fitted_mean
    blank = None if reads_outcomes else Departure.blank(direction, at_fit[i])
    if blank is not None:
        sample = blank.sample(at_fit[i])
        every = np.arange(at_fit[i].table.shape[1])
        discrete = check.steps[i] > 0
        drawn = tilts.draws(direction.kind, sample, discrete, blank.spread, len(scored), rng)
    for number, split in enumerate(scored):
        own = split.numerator.departures[j]
        shared = split.places, split.log_densities(own), i
        if blank is not None:
            tilt, log_weight = drawn[number]
            tilt_terms.append(TiltTerm(*shared, every, tilt, sample.features, log_weight))
        elif own.tilt is not None:
            features = own.sample(split.rows[i]).features
            tilt_terms.append(TiltTerm(*shared, split.places[i], own.tilt, features, 0.0))
    return tilt_terms


def _difference_steps(rows: Subset, z: np.ndarray) -> np.ndarray:
    """Choose a finite-difference step for each coordinate of `z`, whatever its units."""

    def terms(point: np.ndarray) -> np.ndarray:
        return np.concatenate([each.ravel() for each in rows.terms(point)])

    here = terms(z)
    steps = DIFFERENCE * (1 + np.abs(z))
    for _ in range(3):
        changes = np.array([np.abs(terms(z + step) - here).mean() for step in np.diag(steps)])
        # A coordinate that hardly matters here may matter elsewhere, so its step stays short.
        steps = steps * np.clip(np.where(changes > 0, DIFFERENCE / changes, 1), 1e-4, 1e3)
        steps = np.where(rows.likelihood.parameters.is_log_scale, np.minimum(steps, 1e-4), steps)
    return steps
