"""The estimate that a result shows to its reader. No evidence rests on it."""

from collections.abc import Mapping, Sequence

import numpy as np

from pymc_universal._fit.denominator.high_points import fit_past_bounds
from pymc_universal._fit.denominator.prior_bounds import Fit
from pymc_universal._fit.estimators import posterior
from pymc_universal._fit.estimators.posterior import QuickSearch
from pymc_universal._likelihood.bounds import Bounds
from pymc_universal._likelihood.parameters import Point
from pymc_universal._likelihood.region import restrict
from pymc_universal._model.comparison import Comparison
from pymc_universal._optimize.newton import ascend

MAX_ESTIMATES = 200  # that a result records


@np.errstate(all="ignore")
def from_all_rows(
    comparison: Comparison, bounds: Mapping[str, Bounds] | None = None
) -> dict[str, float]:
    """Fit all the data. Return the entries that `bounds` restrict: by default, the null's."""
    rng = np.random.default_rng(0)
    data, parameters = comparison.alternative.on(), comparison.alternative.parameters
    fit = Fit(posterior.modes(data, comparison.model.alternative.prior(), rng)[0], data.fixed)
    hidden = any(variable.hidden for variable in parameters.variables.values())
    # Components may collapse and effects are meant to be shrunk, so those keep their priors. So
    # does a model with too few rows to have a maximum.
    n_outcomes = sum(outcome.values.size for outcome in data.outcomes)
    if not (hidden or data.starts().has_labels) and n_outcomes >= comparison.size:
        region = restrict(parameters, {}, {}).subregion_at(fit.peak.z)
        search = QuickSearch(data, region, rng)
        search.local_fit(fit.peak.z)
        if search.best.value > -np.inf:
            fit = fit_past_bounds(data, region, search.best, rng)
            if not fit.passed:
                fit = Fit(ascend(search.problem, fit.peak.z, rounds=3), fit.fixed)
    point = parameters.point(fit.peak.z, fit.fixed)
    return _entries(comparison, point, bounds or comparison.null.bounds)


def from_splits(comparison: Comparison, points: Sequence[Point]) -> dict[str, float]:
    """Take the median of the fits to D1, or the first if components' labels may differ in each."""
    if comparison.alternative.on().starts().has_labels:
        points = points[:1]
    median = {name: np.median([each[name] for each in points], axis=0) for name in points[0]}
    return _entries(comparison, median, comparison.null.bounds)


def _entries(
    comparison: Comparison, point: Point, bounds: Mapping[str, Bounds]
) -> dict[str, float]:
    """Label the restricted entries, or every parameter if there are none."""
    variables, estimate = comparison.alternative.parameters.variables, {}
    for name in bounds or [name for name in point if name in variables]:
        if name not in point:
            continue  # A large Deterministic is not evaluated.
        values, layout = np.asarray(point[name]), comparison.model.alternative.layout(name)
        tested = np.isfinite(bounds[name]).any(axis=0) if bounds else np.ones(values.shape, bool)
        for index in np.argwhere(tested)[:MAX_ESTIMATES].tolist():
            estimate[layout.entry(index)] = float(values[tuple(index)])
    return estimate
