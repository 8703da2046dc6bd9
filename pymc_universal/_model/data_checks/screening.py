"""Checks on the user's data, for what a graph does not show. They are made once in each call."""

import math
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import joblib
import numpy as np

from pymc_universal._core.errors import UnsupportedModelError
from pymc_universal._fit.denominator.high_points import reachable
from pymc_universal._fit.search import is_degenerate
from pymc_universal._likelihood.interface import Likelihood, Subset
from pymc_universal._likelihood.outcome import Outcome
from pymc_universal._likelihood.region import restrict
from pymc_universal._model.compile.draws import row_draws
from pymc_universal._model.compile.likelihood import CompiledLikelihood
from pymc_universal._model.compile.row_terms import coupled_rows
from pymc_universal._model.data_checks import (
    identities,
    joint_outcomes,
    lags,
    normalisation,
    own_draws,
    tolerances,
)
from pymc_universal._model.data_checks.mass import Measure
from pymc_universal._model.graphs import graph
from pymc_universal._model.graphs.dists import is_derived, is_normalised, support_ndim
from pymc_universal._model.read.model_graph import ObservedRV
from pymc_universal._model.rewrites.potentials import is_weighted
from pymc_universal._optimize.problem import LocalMaximum

COLLAPSED = 25  # a log or a logit this far from the priors' centre has run off to a boundary

#: By likelihood and variable: a digest of the data on which it was last measured, and its measure.
_measures: weakref.WeakKeyDictionary[CompiledLikelihood, dict[int, tuple[str | None, Measure]]]
_measures = weakref.WeakKeyDictionary()


@dataclass(frozen=True)
class DataChecks:
    """What the data showed.

    Attributes
    ----------
    lagged : bool
        Whether some covariate holds earlier outcomes.
    measures : dict
        By variable, the measure that a hand-written density turned out to have.
    """

    lagged: bool
    measures: dict[int, Measure]

    @property
    def unmeasured(self) -> frozenset[bytes]:
        """The keys of the arrays that are outcomes together, in densities of unknown mass."""
        unknown = [each for each in self.measures.values() if each.kind == "unknown"]
        return frozenset(key for each in unknown for key in each.companions)

    def applied(self, likelihood: Likelihood) -> Likelihood:
        """Mark a likelihood of the same model, whose outcomes may be simulated."""
        outcomes = list(likelihood.outcomes)
        for which, found in self.measures.items():
            outcome = outcomes[which]
            dense = outcome.continuous & ~np.isin(outcome.values, found.atoms)
            outcomes[which] = replace(
                outcome,
                continuous=dense & (found.kind != "discrete"),
                companions=joint_outcomes.positions(outcome, found.companions),
            )
        ordered = likelihood.ordered or self.lagged
        return replace(likelihood, outcomes=tuple(outcomes), ordered=ordered)


def screen(
    compiled: CompiledLikelihood, likelihood: Likelihood, unmeasured: Mapping[str, frozenset[bytes]]
) -> DataChecks:
    """Refuse a density that is not one, and covariates that give D0 away.

    `unmeasured` names the Potentials that have several outcome arrays, with the keys of those.
    """
    row_terms = compiled.terms
    outcomes = likelihood.outcomes
    lengths = {each.observed.value: o.length for each, o in zip(row_terms, outcomes, strict=True)}
    measures = {}
    points = cache(partial(typical_points, likelihood))
    for which, (each, outcome) in enumerate(zip(row_terms, outcomes, strict=True)):
        dist = each.observed.dist
        if any(lengths[other] != outcome.length for other in each.reads):
            raise coupled_rows(outcome.name)
        is_joint = support_ndim(dist) > 0 or each.observed.dependence == "past"
        trusted = is_normalised(dist) or (is_derived(dist) and is_joint)
        if trusted and not each.assumed:
            continue
        if each.assumed:
            sample = likelihood.on().sample(tolerances.SAMPLED_ROWS, np.random.default_rng(0))
            _check_independent(sample, which, points()[0])
        if outcome.name in unmeasured:
            measures[which] = joint_outcomes.measure_of(outcome, unmeasured[outcome.name])
        elif not trusted:
            measures[which] = _remembered_measure(compiled, likelihood, which, points)
    findings = DataChecks(False, measures)
    outcomes = findings.applied(likelihood).outcomes
    # The rows of a series are conditional on the past by construction.
    pairs = zip(row_terms, outcomes, strict=True)
    readers = [outcome for each, outcome in pairs if each.observed.dependence == "none"]
    for outcome in readers:
        _check_distinct(outcome)
    return replace(findings, lagged=has_lags(readers, outcomes))


def _remembered_measure(
    compiled: CompiledLikelihood,
    likelihood: Likelihood,
    which: int,
    points: Callable[[], list[np.ndarray]],
) -> Measure:
    """Measure a density once for the same data. A table of results asks for each entry."""
    outcome = likelihood.outcomes[which]
    observed = compiled.terms[which].observed
    shared = [var for var in graph.sources([observed.graph]) if graph.is_data(var)]
    digest = joblib.hash([outcome.columns, list(map(graph.data_value, shared))])
    known = _measures.setdefault(compiled, {})
    if which not in known or known[which][0] != digest:
        try:
            found = _measured(observed, likelihood.on(), which, points())
        except normalisation.NotNormalised:
            if observed.dist is None or not _is_relative(compiled, likelihood, which, points()):
                raise
            found = Measure("relative", math.nan)
        known[which] = digest, found
    return known[which][1]


@np.errstate(all="ignore")
def _measured(observed: ObservedRV, data: Subset, which: int, points: list[np.ndarray]) -> Measure:
    """Measure a hand-written density, and refuse one that is shown not to be normalised."""
    outcome = data.outcomes[which]
    is_potential = observed.dist is None
    if not is_potential and normalisation.ignores_outcome(data, which, points[0]):
        _check_reads_value(observed)
    try:
        found = normalisation.measure(data, which, points, _constants(observed))
    except normalisation.NotNormalised as error:
        if not is_potential:
            raise
        if counts := joint_outcomes.counted_together(observed.graph, data, which, points[0]):
            return joint_outcomes.measure_of(outcome, counts)
        if not joint_outcomes.is_interval(observed.graph, data, which, points):
            error.links = joint_outcomes.links(data, which, points)
            raise
        found = Measure("tail", math.nan)
    if found.kind == "constant" and not is_potential:
        raise normalisation.NotNormalised(outcome.name, math.inf)
    if found.kind == "tail":
        return replace(found, companions=joint_outcomes.other_ends(outcome))
    return found


def _is_relative(
    compiled: CompiledLikelihood, likelihood: Likelihood, which: int, points: list[np.ndarray]
) -> bool:
    """Tell whether a density is shown to be right up to a factor with no parameter in it."""
    observed, axis = compiled.terms[which].observed, compiled.terms[which].axis
    if is_weighted(observed.log_density()):
        return False
    draw = row_draws(compiled.transform, likelihood.parameters, observed, axis)
    return draw is not None and own_draws.has_true_ratios(likelihood.on(), which, points[:2], draw)


def _check_reads_value(observed: ObservedRV) -> None:
    """Refuse a density that takes its outcomes from its arguments, where they cannot be split."""
    own = {var for var in graph.sources([observed.data]) if graph.is_data(var)}
    values = [graph.data_value(var) for var in own]
    for var in graph.sources([observed.graph]):
        if graph.is_data(var) and any(np.array_equal(graph.data_value(var), y) for y in values):
            raise UnsupportedModelError(
                f"The `logp` of `{observed.name}` ignores its value, and reads the outcomes "
                "through its arguments instead, so it cannot be evaluated on D0 alone. Compute "
                "the log-density from the `value` that `logp` is given, or put one term for each "
                'row in a `pm.Potential` with the role "likelihood".'
            )


@np.errstate(all="ignore")
def typical_points(likelihood: Likelihood) -> list[np.ndarray]:
    """Return a rough fit, some points about it, and one near the priors' centre."""
    rng = np.random.default_rng(0)
    parameters = likelihood.parameters
    region = restrict(parameters, {}, {}).as_written()
    data = likelihood.on().sample(tolerances.SAMPLED_ROWS, rng)
    peak = reachable(data, region.subregion_at(parameters.base), rng)
    distances = np.abs(peak.z - parameters.base)[parameters.is_log_scale]
    if is_degenerate(data, peak) or (distances > COLLAPSED).any():
        # Nothing can be measured where a fit has collapsed.
        peak = LocalMaximum(parameters.base, -math.inf)
    movable = ~np.isin(np.arange(len(peak.z)), list(parameters.discontinuities))
    basis = 0.2 * np.eye(len(peak.z)) if peak.basis is None else peak.basis
    points = [peak.z]
    for size in (0.3, -0.3, 0.05):
        step = basis @ rng.standard_normal(basis.shape[1]) * 3 + parameters.is_log_scale
        points.append(peak.z + size * movable * step)
    points.append(parameters.base + movable * np.linspace(0.11, 0.23, len(peak.z)))
    return [parameters.box.clip(z) for z in points]


def _constants(observed: ObservedRV) -> list[float]:
    found = {
        float(graph.data_value(var).item())
        for var in graph.sources([observed.log_density()])
        if graph.is_data(var) and graph.data_value(var).size == 1
    }
    return sorted(number for number in found if math.isfinite(number))[:20]


def _check_independent(data: Subset, which: int, z: np.ndarray) -> None:
    outcome = data.outcomes[which]
    rows = np.arange(len(outcome))[::-3]
    try:
        alone = data.terms_of(which, outcome.take(rows), z)
        same = np.allclose(alone, data.terms(z)[which][rows], equal_nan=True)
    except (ValueError, IndexError):
        same = False
    if not same:
        raise coupled_rows(outcome.name)


def _check_distinct(outcome: Outcome) -> None:
    head = outcome.take(np.arange(min(len(outcome), tolerances.MAX_ROWS)))
    if head.continuous.all() and identities.has_copied_rows(head.covariates(), head.first_values):
        raise UnsupportedModelError(
            f"Many rows of `{outcome.name}` are exact copies of others, as after a join or a "
            "resample, so D1 would hold the outcomes of D0. Keep one of each."
        )


def has_lags(readers: Sequence[Outcome], sources: Sequence[Outcome]) -> bool:
    """Tell whether some covariate holds earlier outcomes. Refuse one that holds any others."""
    lagged = False
    for reader in readers:
        for source in (each for each in sources if np.array_equal(each.rows, reader.rows)):
            rows = np.arange(min(len(reader), tolerances.MAX_ROWS))
            columns = _without_companions(reader.take(rows)).covariates().astype(float)
            if source.name == reader.name:
                columns = columns[:, ~_are_bounds(columns, source.take(rows))]
            if not columns.size:
                continue
            for y in source.values[rows].reshape(len(rows), -1).T[: tolerances.MAX_SOURCES]:
                found = identities.find(columns, y.astype(float))
                # Another variable's outcomes up to the same row come before this one.
                if found and source.name != reader.name and found.reach == "own":
                    is_ordered = found != identities.GROUP_MEAN
                    found = replace(found, reach="earlier") if is_ordered else None
                if found is None:
                    lagged |= lags.has_short_lag(columns, y.astype(float))
                    lagged |= lags.has_tied_lag(columns, y.astype(float))
                    continue
                if found.reach != "earlier":
                    raise _gives_d0_away(reader.name, source.name, found)
                lagged = True
    return lagged


def _are_bounds(columns: np.ndarray, outcome: Outcome) -> np.ndarray:
    """Mark the censoring bounds among `columns`, which has shape (n_rows, n_covariates)."""
    y = outcome.first_values[:, None]
    censored = ~outcome.continuous.reshape(len(outcome), -1)[:, 0]
    if censored.all() or len(np.unique(y[censored])) < 2:
        return np.zeros(columns.shape[1], dtype=bool)
    is_reached = (columns == y)[censored].any(axis=0) & (columns != y)[~censored].all(axis=0)
    return is_reached & ((columns >= y).all(axis=0) | (columns <= y).all(axis=0))


def _without_companions(outcome: Outcome) -> Outcome:
    """Blank the columns that are part of the outcome, and so may follow from the rest of it."""
    for i in outcome.companions:
        outcome = outcome.with_column(i, np.zeros_like(outcome.column(i)))
    return outcome


def _gives_d0_away(reader: str, source: str, found: identities.Identity) -> UnsupportedModelError:
    if found.reach == "later":
        return UnsupportedModelError(
            f"A covariate of `{reader}` holds later outcomes of `{source}`. Sort the rows oldest "
            "first, and let each depend only on earlier ones."
        )
    return UnsupportedModelError(
        f"A covariate of `{reader}` is computed from the outcomes of `{source}`, as {found.what} "
        "that takes in the row's own, so it predicts them whatever the model. Compute it from "
        "earlier rows only, as with `.shift(1)` on rows that run oldest first. In place of a "
        "group's mean, give each group an effect."
    )


def check_units(likelihood: Likelihood) -> None:
    """Refuse outcomes so large or so small that their likelihood cannot be held in a float."""
    largest = tolerances.LARGEST
    for outcome in likelihood.outcomes:
        size = float(max(outcome.values.max(), -float(outcome.values.min())))
        if size > largest or 0 < size < 1 / largest:
            raise UnsupportedModelError(
                f"The outcomes of `{outcome.name}` are of the order of {size:.0e}, outside the "
                f"limits of {1 / largest:.0e} and {largest:.0e}. Rescale them to other units."
            )


def check_possible(likelihood: Likelihood) -> None:
    """Refuse data that the model cannot produce, whatever its parameters."""
    data = likelihood.on()
    base = likelihood.parameters.base
    if data(base)[0] > -math.inf:
        return
    by_variable = zip(data.outcomes, likelihood.first_units, data.terms(base), strict=True)
    for outcome, start, terms in by_variable:
        places = np.flatnonzero(~(np.abs(terms) < np.inf).reshape(len(outcome), -1).all(axis=1))
        if not len(places):
            continue
        first = outcome.take(places[:1])
        if np.isinf(first.covariates()).any():
            raise ValueError(f"A covariate of `{outcome.name}` is infinite in row {first.rows[0]}.")
        if likelihood.on(start + first.rows).is_impossible(base):
            raise ValueError(
                f"`{outcome.name}` has the value {first.values[0]} in row {first.rows[0]}, which "
                "its distribution cannot produce."
            )
