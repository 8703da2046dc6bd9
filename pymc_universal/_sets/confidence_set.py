"""Confidence sets, by inverting a test."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pymc as pm

from pymc_universal._core import arguments, docstrings
from pymc_universal._core.splits import SplitsLike, Subsample, as_scheme, names_units
from pymc_universal._core.text import shown
from pymc_universal._fit.estimators import estimate
from pymc_universal._fit.smoothing import Smoothing
from pymc_universal._likelihood.bounds import Bounds, OutsideSupport, check_support, variable_names
from pymc_universal._likelihood.parameters import Parameters
from pymc_universal._model.prediction import curve
from pymc_universal._model.prepare import draws, estimates, preparation
from pymc_universal._model.prepare.comparison import Comparison
from pymc_universal._model.prepare.full_fits import fit_all_rows
from pymc_universal._model.rewrites.free_coefficients import idle_scales
from pymc_universal._sets import entry_tests, targets
from pymc_universal._sets.joint_tests import BothTests, EntryTests, JointTests, SplitTests
from pymc_universal._sets.profile import Entry, EntrySet
from pymc_universal._sets.result import ConfidenceSet, VariableSets
from pymc_universal._split import design
from pymc_universal._split.method import Map
from pymc_universal._split.running import on_cores
from pymc_universal._universal import moving
from pymc_universal._universal.choice import INVARIANT, wants_split

#: What "auto" makes for a costly likelihood, since each is fitted again at every value tried.
FEW_SPLITS = 8
SPLITS_OF_FEW_GROUPS = 16  # which differ much from each other, and carry most of the evidence


@docstrings.shared
def confidence_set(
    var_names: str | Iterable[str] | None = None,
    *,
    model: pm.Model | None = None,
    simultaneous: bool = True,
    method: str = "auto",
    estimator: estimate.EstimatorLike = "auto",
    splits: SplitsLike = 32,
    groups: Any = None,
    smoothing: Smoothing | str | None = "auto",
    potentials: Mapping[str, str] | None = None,
    integrate: str | Iterable[str] | None = "auto",
    alpha: float = 0.05,
    random_seed: arguments.Seed = None,
    progressbar: bool = True,
    cores: int = 1,
    backend: str = "auto",
) -> ConfidenceSet:
    """Find every value of some variables that `universal_test` does not reject.

    All the other parameters are profiled out. The sets cover the true values, all at once, with
    probability at least ``1 - alpha`` at every sample size. One may be unbounded, in several
    pieces, or empty.

    Parameters
    ----------
    var_names : str or list of str, optional
        Free variables, Deterministics, single entries such as "beta[age]", or arithmetic on
        those, such as "dose[mid] - dose[lo]"; up to 200 entries. By default, every parameter that
        is not integrated out.
    {model}
    simultaneous : bool, default True
        If False, each entry's set covers on its own, and is narrower. The split test's sets are
        simultaneous at no cost, and so always are.
    {method, estimator, splits, groups, smoothing, potentials, integrate}
    alpha : float, default 0.05
        One minus the coverage.
    {random_seed, progressbar, cores, backend}

    Returns
    -------
    ConfidenceSet
        It has `interval(name)`, `pieces(name)`, `contains(point)` and `summary()`.

    See Also
    --------
    confidence_sequence : Intervals that stay valid as rows arrive.

    References
    ----------
    {universal_inference}

    Examples
    --------
    >>> import numpy as np, pymc as pm, pymc_universal as pu
    >>> y = np.random.default_rng(0).poisson(4.0, size=100)
    >>> with pm.Model():
    ...     _ = pm.Poisson("y", pm.Exponential("rate", 0.1), observed=y)
    ...     rates = pu.confidence_set("rate", random_seed=1)
    >>> rates.contains({"rate": 4}), rates.contains({"rate": 6})
    (True, False)
    """
    alpha, cores = arguments.proportion("alpha", alpha), arguments.count("cores", cores)
    seed, scheme = arguments.seed(random_seed), as_scheme(splits)
    options = preparation.Options(
        estimator, groups, potentials, integrate, backend, any_units=not names_units(scheme)
    )
    if not isinstance(simultaneous, bool | np.bool_):
        raise TypeError(f"`simultaneous` must be True or False, not {shown(simultaneous)}.")
    split = wants_split(method, estimator, splits)
    names = (
        targets.every_name(model, options) if var_names is None else targets.read_names(var_names)
    )
    read, whole, wanted = targets.read(names, model, options)
    functions = targets.functions(whole, wanted)
    comparison = Comparison.of(read, read, whole).bounded(smoothing, fit_all_rows, seed)
    divided, for_each = design.by_trial(comparison, scheme, seed), on_cores(cores, progressbar)
    # Where terms can swap or factors rotate, moving terms would need a search about each version.
    has_twins = bool(comparison.full_fit and comparison.full_fit.twins)
    if not split and (has_twins or whole.likelihood.is_costly or comparison.alternative.is_costly):
        scheme = Subsample(FEW_SPLITS)
    named = [entry for target in wanted.values() for entry in target.entries(whole, None)]
    if split or has_twins or not entry_tests.beat_splitting(divided, named):
        tests: JointTests = SplitTests(comparison, wanted, functions, alpha, seed, scheme, for_each)
    elif moving.needs_splitting_too(divided):
        scheme = Subsample(SPLITS_OF_FEW_GROUPS)
        tests = BothTests(
            EntryTests(divided, wanted, functions, alpha / 2, seed, bool(simultaneous), for_each),
            SplitTests(comparison, wanted, functions, alpha / 2, seed, scheme, for_each),
        )
    else:
        tests = EntryTests(divided, wanted, functions, alpha, seed, bool(simultaneous), for_each)
    by_entry = _inverted(tests, idle_scales(whole.model.model_graph), for_each)
    is_linear = INVARIANT in tests.recorded.get("method", "")
    by_entry = _with_limits(by_entry, Comparison.of(read, read, whole), is_linear)
    variables = {
        name: VariableSets(
            target.shape,
            target.labels,
            tuple(by_entry[entry] for entry in target.entries(whole, tests.full_fit)),
            target.layout.name,
            target.position or 0,
            target.dims(whole),
        )
        for name, target in wanted.items()
    }
    return ConfidenceSet(
        alpha=alpha,
        variables=variables,
        estimator=estimate.describe(estimator),
        smoothing=comparison.smoothing,
        random_seed=seed,
        _test=_PointTest(tests, whole.likelihood.parameters, targets.with_entries(wanted)),
        _draws=partial(draws.of, model=whole.model),
        **tests.recorded,
    )


def _inverted(tests: JointTests, idle: Collection[str], for_each: Map) -> dict[Entry, EntrySet]:
    """Find each entry's set. An idle scale has its whole range and no estimate, with no search."""
    searched = [i for i, entry in enumerate(tests.entries) if entry.name not in idle]
    found = dict(zip(searched, for_each(tests.invert, searched, "Finding the ends"), strict=True))
    return {
        entry: found.get(i)
        or EntrySet(np.array([[entry.lower, entry.upper]]), np.zeros((0, 2)), math.nan, 0)
        for i, entry in enumerate(tests.entries)
    }


def _with_limits(
    sets: dict[Entry, EntrySet], comparison: Comparison, is_linear: bool
) -> dict[Entry, EntrySet]:
    """Put NaN or an infinity in place of each estimate that does not exist."""
    parameters = comparison.alternative.parameters
    entries = [each for each in sets if estimates.is_reported(parameters, each.name)]
    # A band is drawn through its estimates at a few points, so it needs the finite ones of the fit.
    entries = [each for each in entries if each.name != curve.NAME]
    if not entries:
        return sets
    limits = estimates.at_places(comparison, [(each.name, each.position) for each in entries])
    found = dict(sets)
    for entry, limit in zip(entries, limits.tolist(), strict=True):
        is_contrast = is_linear and entry.name in parameters.derived
        # Under collinearity, least squares may take a column of rounding errors for a covariate.
        is_off = is_contrast and not math.isclose(limit, sets[entry].estimate, rel_tol=1e-4)
        if not math.isfinite(limit) or (is_off and entry.lower < limit < entry.upper):
            found[entry] = replace(sets[entry], estimate=limit)
    return found


@dataclass(frozen=True)
class _PointTest:
    tests: JointTests
    parameters: Parameters
    wanted: Mapping[str, targets.Target]

    def __call__(self, point: Mapping[Any, Any]) -> float:
        bounds: dict[str, Bounds] = {}
        for name, given in zip(variable_names(point), point.values(), strict=True):
            layout, (lower, upper) = self.wanted[name].layout, self.wanted[name].bounds(given)
            low, high = bounds.get(layout.name, (lower, upper))
            lower, upper = np.asarray(np.maximum(low, lower)), np.asarray(np.minimum(high, upper))
            bounds[layout.name] = lower, upper
            if (lower > upper).any():
                raise ValueError(f"`point` gives an entry of `{layout.name}` two different values.")
            own = [entry for entry in self.tests.entries if entry.name == layout.name]
            if any(
                upper.flat[e.position] < e.lower or lower.flat[e.position] > e.upper for e in own
            ):
                return math.inf
            parameters = self.parameters
            # An entry's range is its own, and may go past its prior's.
            everywhere = np.full(len(parameters.lower), np.inf)
            try:
                check_support(
                    replace(parameters, lower=-everywhere, upper=everywhere), layout, lower, upper
                )
            except OutsideSupport:
                return math.inf
        return self.tests.log_e_value(bounds)
