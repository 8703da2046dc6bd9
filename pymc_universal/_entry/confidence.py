"""Confidence sets, by inverting the split test."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import pymc as pm

from pymc_universal._entry import preparation, subject, surveys
from pymc_universal._entry.comparison import Comparison
from pymc_universal._model import hypothesis
from pymc_universal._model.compiled import Compiled
from pymc_universal._model.null import Layout
from pymc_universal._model.parameters import Parameters
from pymc_universal._model.region import Function
from pymc_universal._numerics import arguments
from pymc_universal._numerics.parallel import parallel_map
from pymc_universal._numerics.splits import SplitsLike, as_scheme
from pymc_universal._statistic import estimators
from pymc_universal._statistic.inversion import invert
from pymc_universal._statistic.profile import Entry, Profiler
from pymc_universal._statistic.results.sets import ConfidenceSet, Variable
from pymc_universal._statistic.smoothing import Smoothing

MAX_ENTRIES = 200


def confidence_set(
    var_names: str | Iterable[str],
    *,
    model: pm.Model | None = None,
    estimator: estimators.EstimatorLike = "auto",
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
        Free variables or Deterministics, with up to 200 entries in all.
    model : pymc.Model or bambi.Model, optional
        By default, the model in context.
    estimator, splits, groups, smoothing, potentials, integrate
        As for `split_lrt`.
    alpha : float, default 0.05
        One minus the coverage.
    random_seed, progressbar, cores, backend
        As for `split_lrt`.

    Returns
    -------
    ConfidenceSet
        It has `interval(name)`, `pieces(name)`, `contains(point)` and `summary()`.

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
    names = read_names(var_names)
    options = subject.Options(estimator, groups, potentials, integrate, backend)
    read, _, whole = subject.read(None, model, options, names)
    layouts = hypothesis.layouts(whole.model, whole.likelihood, names)
    entries = read_entries(layouts)
    functions = read_functions(whole.model, whole.likelihood.parameters, names)
    comparison = Comparison.of(read, read, whole, smoothing, seed, surveys.survey)
    dimension = max(whole.region.dimension - 1, 0)
    plan = preparation.design(read, comparison, scheme, dimension, seed)
    prepared = preparation.prepare(read, read, plan, cores, progressbar)

    fits = prepared.fits
    assert fits.survey is not None
    profiler = Profiler(
        fits.null, fits.data, prepared.log_numerators, fits.survey, functions, alpha, seed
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
        name: Variable(
            layout.shape, tuple(layout.entries()), tuple(next(sections) for _ in layout.entries())
        )
        for name, layout in layouts.items()
    }
    return ConfidenceSet(
        alpha=alpha,
        variables=variables,
        estimator=estimators.describe(estimator),
        splits=prepared.fits.experiment.splits,
        log_numerators=prepared.log_numerators,
        smoothing=prepared.smoothing,
        bandwidths=prepared.bandwidths,
        handling=prepared.handling,
        random_seed=seed,
        _test=_PointTest(profiler, layouts),
    )


def read_names(var_names: Any) -> list[str]:
    """Read one name or several."""
    single = isinstance(var_names, str) or hasattr(var_names, "owner")
    if not single and not isinstance(var_names, Iterable):
        raise TypeError(f"`var_names` must be a name or a list of names, not {var_names!r}.")
    names = list(dict.fromkeys(hypothesis.variable_names([var_names] if single else var_names)))
    if not names:
        raise ValueError("`var_names` is empty. Name at least one variable.")
    return names


def read_entries(layouts: Mapping[str, Layout]) -> list[Entry]:
    """List every entry of some variables."""
    if (count := sum(math.prod(layout.shape) for layout in layouts.values())) > MAX_ENTRIES:
        raise ValueError(
            f"These variables have {count:,} entries, past the limit of {MAX_ENTRIES}. Add a "
            "Deterministic that picks out the ones you need."
        )
    return [
        Entry(name, each.shape, i)
        for name, each in layouts.items()
        for i in range(math.prod(each.shape))
    ]


def read_functions(
    model: Compiled, parameters: Parameters, names: Iterable[str]
) -> dict[str, Function]:
    """Compile the variables whose entries cannot simply be pinned."""
    pinned = [
        n
        for n, v in parameters.variables.items()
        if v.kind in ("elementwise", "simplex", "circular")
    ]
    return {name: model.function(name) for name in names if name not in pinned}


@dataclass(frozen=True)
class _PointTest:
    profiler: Profiler
    layouts: Mapping[str, Layout]

    def __call__(self, point: Mapping[Any, Any]) -> float:
        named = zip(hypothesis.variable_names(point), point.values(), strict=True)
        bounds = {name: self.layouts[name].bounds(given) for name, given in named}
        try:
            for name, ends in bounds.items():
                hypothesis.check_support(
                    self.profiler.likelihood.parameters, self.layouts[name], *ends
                )
        except hypothesis.OutsideSupport:
            return math.inf
        return self.profiler.log_e_value(bounds)
