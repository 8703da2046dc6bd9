"""The estimate that a result shows to its reader. No evidence rests on it."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from pymc_universal._fit import existence
from pymc_universal._fit.denominator.high_points import fit_past_bounds
from pymc_universal._fit.denominator.prior_bounds import Fit
from pymc_universal._fit.estimators import posterior
from pymc_universal._fit.estimators.posterior import QuickSearch
from pymc_universal._likelihood.bounds import Bounds
from pymc_universal._likelihood.interface import Subset
from pymc_universal._likelihood.parameters import Parameters, Point
from pymc_universal._likelihood.region import Region, restrict
from pymc_universal._model.prepare.comparison import Comparison
from pymc_universal._optimize.newton import ascend

MAX_ESTIMATES = 200  # that a result records

#: From an entry's label to its variable, and its place in that in row-major order.
Places = dict[str, tuple[str, int]]


def from_all_rows(
    comparison: Comparison, bounds: Mapping[str, Bounds] | None = None
) -> dict[str, float]:
    """Fit all the data. Return the entries that `bounds` restrict: by default, the null's."""
    places = labelled_places(comparison, bounds or comparison.null.bounds)
    return dict(zip(places, at_places(comparison, list(places.values())).tolist(), strict=True))


def from_splits(comparison: Comparison, points: Sequence[Point]) -> dict[str, float]:
    """Take the median of the fits to D1, or the first if components' labels may differ in each."""
    if comparison.alternative.on().starts().has_labels:
        points = points[:1]
    places = labelled_places(comparison, comparison.null.bounds)
    places = {label: place for label, place in places.items() if place[0] in points[0]}
    if not places:
        return {}
    median = np.median([_values(point, list(places.values())) for point in points], axis=0)
    # The priors give every D1 an estimate, even of something that the data say nothing about.
    model = comparison.model
    plain = replace(comparison, alternative=model.likelihood(model.alternative))
    limits = at_places(plain, list(places.values()))
    return dict(zip(places, np.where(np.isfinite(limits), median, limits).tolist(), strict=True))


@np.errstate(all="ignore")
def at_places(comparison: Comparison, places: Sequence[tuple[str, int]]) -> np.ndarray:
    """Estimate some entries from all the data. One that has no estimate is NaN or infinite."""
    rng = np.random.default_rng(0)
    data = comparison.alternative.on()
    parameters = comparison.alternative.parameters
    fit = Fit(posterior.modes(data, comparison.model.alternative.prior(), rng)[0], data.fixed)
    region = restrict(parameters, {}, {}).subregion_at(fit.peak.z)
    hidden = any(variable.hidden for variable in parameters.variables.values())
    # Components may collapse and effects are meant to be shrunk, so those keep their priors. So
    # does a model with too few rows to have a maximum.
    n_outcomes = sum(outcome.values.size for outcome in data.outcomes)
    is_bounded = not any(outcome.continuous.any() for outcome in data.outcomes)
    has_rows = is_bounded or n_outcomes >= comparison.size
    is_maximum = False
    if not (hidden or data.starts().has_labels) and has_rows:
        search = QuickSearch(data, region, rng)
        search.local_fit(fit.peak.z)
        if search.best.value > -np.inf:
            fit = fit_past_bounds(data, region, search.best, rng)
            is_maximum = True
            if not fit.passed:
                fit = Fit(ascend(search.problem, fit.peak.z, rounds=3), fit.fixed)
    return at_fit(data, region, fit, places, is_maximum)


def at_fit(
    data: Subset, region: Region, fit: Fit, places: Sequence[tuple[str, int]], is_maximum: bool
) -> np.ndarray:
    """Read some entries from a fit in a region. One that has no estimate is NaN or infinite."""
    parameters = data.likelihood.parameters
    peak = fit.peak
    fixed = fit.fixed.copy()
    passed = [each for each in fit.passed if each.coordinate not in parameters.discontinuities]
    if passed:
        # Past a prior's bound, a parameter is its own coordinate.
        region = region.released(passed)
        z = peak.z.copy()
        for bound in passed:
            z[bound.coordinate] = fixed[bound.place]
            fixed[bound.place] = region.fixed[bound.place]
        peak = replace(peak, z=z)
    return existence.estimates(
        data.fix(fixed),
        region.box,
        peak,
        lambda z: _values(parameters.point(z, fixed), places),
        is_maximum=is_maximum and region.constraints is None,
        are_parameters=all(name in parameters.variables for name, _ in places),
    )


def _values(point: Point, places: Sequence[tuple[str, int]]) -> np.ndarray:
    return np.array([np.asarray(point[name]).flat[position] for name, position in places], float)


def is_reported(parameters: Parameters, name: str) -> bool:
    """Tell whether a point holds a variable. A large Deterministic is not evaluated."""
    variable = parameters.variables.get(name)
    return name in parameters.derived or (variable is not None and not variable.hidden)


def labelled_places(comparison: Comparison, bounds: Mapping[str, Bounds]) -> Places:
    """Label the restricted entries, or every parameter if there are none."""
    parameters = comparison.alternative.parameters
    places = {}
    for name in bounds or parameters.variables:
        if not is_reported(parameters, name):
            continue
        layout = comparison.model.alternative.layout(name)
        tested = np.isfinite(bounds[name]).any(axis=0) if bounds else np.ones(layout.shape, bool)
        pairs = zip(np.argwhere(tested).tolist(), np.flatnonzero(tested).tolist(), strict=True)
        for index, position in itertools.islice(pairs, MAX_ESTIMATES):
            places[layout.entry(index)] = name, position
    return places
