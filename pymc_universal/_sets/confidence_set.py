"""Confidence sets, by inverting the split test."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pymc as pm

from pymc_universal._core import arguments, docstrings
from pymc_universal._core.parallel import parallel_map
from pymc_universal._core.splits import SplitsLike, as_scheme
from pymc_universal._fit.estimators import estimate
from pymc_universal._fit.estimators.posterior import warn_of_poor_mixing
from pymc_universal._fit.smoothing import Smoothing
from pymc_universal._likelihood.bounds import Bounds, OutsideSupport, check_support, variable_names
from pymc_universal._model import preparation
from pymc_universal._model.comparison import Comparison
from pymc_universal._model.full_fits import fit_all_rows
from pymc_universal._sets import targets
from pymc_universal._sets.inversion import invert
from pymc_universal._sets.profile import Entry, Profiler
from pymc_universal._sets.result import ConfidenceSet, VariableSets
from pymc_universal._split import design
from pymc_universal._split.running import on_cores, smallest_bandwidths


@docstrings.shared
def confidence_set(
    var_names: str | Iterable[str],
    *,
    model: pm.Model | None = None,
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
    """Find every value of some variables that the split test does not reject.

    All the other parameters are profiled out. The sets cover the true values, all at once, with
    probability at least ``1 - alpha`` at every sample size. One may be unbounded, in several
    pieces, or empty.

    Parameters
    ----------
    var_names : str or list of str
        Free variables, Deterministics, or single entries such as "beta[age]"; up to 200 entries.
    {model, estimator, splits, groups, smoothing, potentials, integrate}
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
    options = preparation.Options(estimator, groups, potentials, integrate, backend)
    read, whole, wanted = targets.read(targets.read_names(var_names), model, options)
    functions = targets.functions(whole, wanted)
    comparison = Comparison.of(read, read, whole).bounded(smoothing, fit_all_rows, seed)
    test = design.default_test(comparison, scheme, max(whole.region.dimension - 1, 0), seed)
    # The numerators owe nothing to the null, so every value is tested against the same ones.
    numerators = on_cores(cores, progressbar)(test.numerator, range(test.n_splits), "Fitting D1")
    warn_of_poor_mixing(numerators)
    test, log_numerators = test.given(numerators), np.array([n.log_density for n in numerators])

    full_fit = test.full_fit
    assert full_fit is not None
    by_name = {name: target.entries(whole, full_fit) for name, target in wanted.items()}
    entries = [entry for each in by_name.values() for entry in each]
    proved = all(each.affine and not each.quotient for each in functions.values())
    report = comparison.report(test.units, [full_fit])
    profiler = Profiler(
        test.null, test.null_on_d0, log_numerators, full_fit, functions, alpha, seed
    )
    sections = iter(
        parallel_map(
            partial(invert, profiler),
            entries,
            cores=cores,
            progressbar=progressbar,
            label="Finding the ends",
        )
    )
    variables = {
        name: VariableSets(
            target.shape,
            target.labels,
            tuple(next(sections) for _ in by_name[name]),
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
        splits=test.splits,
        log_numerators=log_numerators,
        smoothing=comparison.smoothing,
        bandwidths=smallest_bandwidths(numerators),
        report=report if proved else replace(report, maximum="searched"),
        random_seed=seed,
        _test=_PointTest(profiler, wanted, entries),
    )


@dataclass(frozen=True)
class _PointTest:
    profiler: Profiler
    wanted: Mapping[str, targets.Target]
    entries: list[Entry]

    def __call__(self, point: Mapping[Any, Any]) -> float:
        bounds: dict[str, Bounds] = {}
        for name, given in zip(variable_names(point), point.values(), strict=True):
            layout, (lower, upper) = self.wanted[name].layout, self.wanted[name].bounds(given)
            low, high = bounds.get(layout.name, (lower, upper))
            lower, upper = np.asarray(np.maximum(low, lower)), np.asarray(np.minimum(high, upper))
            bounds[layout.name] = lower, upper
            if (lower > upper).any():
                raise ValueError(f"`point` gives an entry of `{layout.name}` two different values.")
            own = [entry for entry in self.entries if entry.name == layout.name]
            if any(
                upper.flat[e.position] < e.lower or lower.flat[e.position] > e.upper for e in own
            ):
                return math.inf
            parameters = self.profiler.likelihood.parameters
            # An entry's range is its own, and may go past its prior's.
            everywhere = np.full(len(parameters.lower), np.inf)
            try:
                check_support(
                    replace(parameters, lower=-everywhere, upper=everywhere), layout, lower, upper
                )
            except OutsideSupport:
                return math.inf
        return self.profiler.log_e_value(bounds)
