"""Confidence sets, by inverting a test."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
from scipy.special import logsumexp

from pymc_universal._core import arguments, docstrings
from pymc_universal._core.guarantees import weakest
from pymc_universal._core.parallel import one_thread
from pymc_universal._core.splits import Splits, SplitsLike
from pymc_universal._core.text import plural
from pymc_universal._fit.estimators import estimate
from pymc_universal._fit.report import ModelReport
from pymc_universal._fit.smoothing import Smoothing
from pymc_universal._likelihood.bounds import Bounds, OutsideSupport, check_support, variable_names
from pymc_universal._model.prediction import curve
from pymc_universal._model.prepare import draws, estimates
from pymc_universal._sets import targets
from pymc_universal._sets.large_sample import Wald
from pymc_universal._sets.profile import Entry, EntrySet
from pymc_universal._sets.reading import Reading
from pymc_universal._sets.result import ConfidenceSet, VariableSets
from pymc_universal._sets.table import Table
from pymc_universal._split.design import describe_units
from pymc_universal._split.method import Numerator
from pymc_universal._split.running import smallest_bandwidths
from pymc_universal._universal import moving
from pymc_universal._universal.plan import SPLIT
from pymc_universal._universal.request import Request


@docstrings.shared
def confidence_set(
    var_names: str | Iterable[str] | None = None,
    *,
    model: pm.Model | None = None,
    simultaneous: bool = True,
    method: str = "auto",
    robust: bool = True,
    estimator: estimate.EstimatorLike = "auto",
    splits: SplitsLike | None = None,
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
        is not integrated out, other than a latent value for each row. A coefficient with a
        horseshoe prior stands for its raw value and its scales.
    {model}
    simultaneous : bool, default True
        If False, each entry's set covers on its own, and is narrower. With ``method="split"`` the
        sets are simultaneous at no cost, and so always are.
    {method, robust, estimator}
    {splits}
        To give any, even 32, asks for the split test.
    {groups, smoothing, potentials, integrate}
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
    request = Request.of(
        model,
        method=method,
        robust=robust,
        estimator=estimator,
        splits=splits,
        groups=groups,
        smoothing=smoothing,
        potentials=potentials,
        integrate=integrate,
        alpha=alpha,
        random_seed=random_seed,
        progressbar=progressbar,
        cores=cores,
        backend=backend,
    )
    return find_sets(request, Reading.of(var_names, request.model, request.options), simultaneous)


def find_sets(request: Request, reading: Reading, simultaneous: bool) -> ConfidenceSet:
    """Invert the test of each entry that a reading of the model names."""
    is_separate = not arguments.flag("simultaneous", simultaneous) and request.scheme is None
    share = 1.0 if is_separate else 1 / len(reading.entries)
    parts = reading.parts() if request.scheme is None else [reading]
    tables = [Table(request, part, share) for part in parts]
    found = {
        (entry.name, entry.position): each
        for table in tables
        for entry, each in _beside_large_sample(_with_limits(table.sets(), table), table).items()
    }
    variables = {
        name: VariableSets(
            target.shape,
            target.labels,
            tuple(found[target.layout.name, position] for position in target.positions),
            target.layout.name,
            target.position or 0,
            target.dims(reading.whole),
        )
        for name, target in reading.targets.items()
    }
    source = tables[0].source
    methods = dict.fromkeys(method for table in tables for method in table.methods)
    splits = Splits(np.zeros((0, 0), np.uint8), source.divided.alternative.n_units)
    numerators: list[Numerator] = []
    if source.splits:
        test, numerators = next(iter(source.splits.values()))
        splits = test.splits
    return ConfidenceSet(
        alpha=request.alpha,
        variables=variables,
        estimator=estimate.describe(request.options.estimator),
        splits=splits,
        log_numerators=np.array([numerator.log_density for numerator in numerators]),
        smoothing=source.comparison.smoothing,
        bandwidths=smallest_bandwidths(numerators),
        report=_report(tables),
        random_seed=request.seed,
        method=None if list(methods) == [SPLIT] else "; ".join(methods),
        separate=is_separate or None,
        _test=_PointTest(tables, reading, is_separate),
        _draws=partial(draws.of, model=reading.whole.model),
    )


def _report(tables: Sequence[Table]) -> ModelReport:
    """Say what was done to the model, in any of its readings."""
    reports = []
    for source in (table.source for table in tables):
        units = [test.units for test, _ in source.splits.values()]
        units = units or [describe_units(source.divided, moving.layout(source.divided))]
        reports.append(source.comparison.report(units[0], [source.full.fit]))
    merged: dict[str, Any] = {
        field: tuple(dict.fromkeys(each for report in reports for each in getattr(report, field)))
        for field in ("integrated", "maximised", "lifted")
    }
    if all(len(table.exact) == len(table.domains) for table in tables):
        merged["units"] = ""
    return replace(reports[0], maximum=weakest(table.guarantee for table in tables), **merged)


def _with_limits(sets: dict[Entry, EntrySet], table: Table) -> dict[Entry, EntrySet]:
    """Put NaN or an infinity in place of each estimate that does not exist."""
    comparison = table.source.plain
    parameters = comparison.alternative.parameters
    entries = [each for each in sets if estimates.is_reported(parameters, each.name)]
    # A band is drawn through its estimates at a few points, so it needs the finite ones of the fit.
    entries = [each for each in entries if each.name != curve.NAME]
    # A closed form is given only to an entry that has an estimate.
    entries = [each for each in entries if not table.source.closed_form(each, 1.0)]
    if not entries:
        return sets
    limits = estimates.at_places(comparison, [(each.name, each.position) for each in entries])
    found = dict(sets)
    for entry, limit in zip(entries, limits.tolist(), strict=True):
        if not math.isfinite(limit):
            found[entry] = replace(sets[entry], estimate=limit)
    return found


def _beside_large_sample(sets: dict[Entry, EntrySet], table: Table) -> dict[Entry, EntrySet]:
    """Give each set that is over twice as wide as the large-sample interval that, and a reason."""
    wald = Wald(table.source.full, table.request.alpha * table.share)
    found = dict(sets)
    for entry, each in sets.items():
        if entry.name != curve.NAME and (ends := wald.much_narrower_than(entry, each)):
            found[entry] = replace(each, large_sample=ends, why_wide=_why_wide(entry, each, table))
    return found


def _why_wide(entry: Entry, found: EntrySet, table: Table) -> str:
    """Name the likeliest cause of a set's width, and a better route if there is one."""
    if not table.request.is_exact:
        return (
            "An e-value decides, as the arguments ask. Leave out `method`, `splits` and "
            "`estimator` to get an exact p-value where one applies, which is much narrower."
        )
    if found.unresolved:
        return (
            "The null could not be maximised at some values, so they stayed in. Centring the "
            "covariates, or dropping a parameter that the data hardly inform, may help."
        )
    if entry in table.exact:
        return (
            "The rows, events or groups that bear on it are few, and only more will narrow the set."
        )
    size = plural(len(table.source.full.fit.z), "parameter")
    reason = (
        "It has no exact tail in this model, so an e-value decides. That costs most where the "
        f"rows or groups are few for the model's {size}."
    )
    if entry.is_bounded:
        return reason
    return f"{reason} For a randomised treatment, `randomization_test` has a sharper interval."


@dataclass(frozen=True)
class _PointTest:
    """From values as a user writes them, to the log of the evidence against them.

    That is a log e-value, or if it `decides`, the log of one over the p-value.
    """

    tables: Sequence[Table]
    reading: Reading
    is_separate: bool

    def __call__(self, point: Mapping[Any, Any], decides: bool) -> float:
        wanted = targets.with_entries(self.reading.targets)
        # An entry's range is its own, and may go past its prior's.
        parameters = self.reading.whole.likelihood.parameters
        everywhere = np.full(len(parameters.lower), np.inf)
        parameters = replace(parameters, lower=-everywhere, upper=everywhere)
        bounds: dict[str, Bounds] = {}
        for name, given in zip(variable_names(point), point.values(), strict=True):
            layout = wanted[name].layout
            lower, upper = wanted[name].bounds(given)
            low, high = bounds.get(layout.name, (lower, upper))
            lower, upper = np.asarray(np.maximum(low, lower)), np.asarray(np.minimum(high, upper))
            if (lower > upper).any():
                raise ValueError(f"`point` gives an entry of `{layout.name}` two different values.")
            try:
                check_support(parameters, layout, lower, upper)
            except OutsideSupport:
                return math.inf
            bounds[layout.name] = lower, upper
        with one_thread:
            terms = [term for table in self.tables for term in table.terms(bounds, decides)]
        logs = [-math.inf, *(term.log for term in terms if not term.is_exact)]
        log_e_value = max(logs) if self.is_separate else float(logsumexp(logs))
        return max([log_e_value, *(term.log for term in terms if term.is_exact)])
