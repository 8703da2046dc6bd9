"""Confidence sets that stay valid however often the data are looked at."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pymc as pm
from numpy.typing import ArrayLike

from pymc_universal._core import arguments, docstrings, intervals
from pymc_universal._core.errors import NullFitError
from pymc_universal._core.sequences import ConfidenceSequence
from pymc_universal._fit.denominator.supremum import Supremum, supremum
from pymc_universal._fit.estimators import estimate
from pymc_universal._fit.smoothing import Smoothing
from pymc_universal._likelihood.bounds import Bounds
from pymc_universal._likelihood.quantity import Quantity
from pymc_universal._model.prepare import estimates, preparation
from pymc_universal._model.prepare.comparison import Comparison
from pymc_universal._model.prepare.hypothesis import Null
from pymc_universal._model.prepare.rewriting import SIGNED
from pymc_universal._model.rewrites.free_coefficients import idle_scales
from pymc_universal._sequential import totals
from pymc_universal._sequential.checkpoint import Checkpoint
from pymc_universal._sequential.linear import LinearStream
from pymc_universal._sequential.moving import EFFECTS, FORECAST_WEIGHT
from pymc_universal._sequential.process import NullFitter
from pymc_universal._sequential.resuming import checkpoint_of
from pymc_universal._sequential.run import METHODS, Run, in_calendar_time
from pymc_universal._sets import targets
from pymc_universal._sets.entry_tests import TOLERANCE, as_tested, split_tolerance
from pymc_universal._sets.inversion import invert
from pymc_universal._sets.profile import Entry, EntryTest
from pymc_universal._sets.ratios import FullFit, MovingRatio, Ratio
from pymc_universal._universal import steps
from pymc_universal._universal.paths import Path
from pymc_universal._universal.plan import Structure, wants_split
from pymc_universal._universal.ratio import Term


@docstrings.shared
def confidence_sequence(
    var_name: str,
    *,
    model: pm.Model | None = None,
    method: str = "auto",
    estimator: estimate.EstimatorLike = "auto",
    batch_size: int | None = None,
    burn_in: int | None = None,
    entry_times: ArrayLike | None = None,
    resume: ConfidenceSequence | None = None,
    smoothing: Smoothing | str | None = "auto",
    potentials: Mapping[str, str] | None = None,
    integrate: str | Iterable[str] | None = "auto",
    alpha: float = 0.05,
    random_seed: arguments.Seed = None,
    progressbar: bool = True,
    backend: str = "auto",
) -> ConfidenceSequence:
    """Find nested intervals that all cover a variable's true value, however long you watch.

    Parameters
    ----------
    var_name : str
        A free variable, a Deterministic, or an entry such as "beta[age]". The rest is profiled out.
    {model}
        The rows must be in the order in which they arrived. Several observed variables advance
        in step.
    method : {"auto", "split"}, default "auto"
        "auto" pays little for nuisance parameters. It inverts the anytime-valid t-test or
        regression for a Normal linear model, and elsewhere adds numerators that move with the null.
        "split" uses the running ratio alone, as does passing an `estimator`. A resumed run keeps
        its method.
    {estimator}
        Here D1 is the past.
    {batch_size, burn_in, entry_times}
    resume : ConfidenceSequence, optional
        An earlier result. The model must now hold its rows, followed by new ones.
    {smoothing}
        A bandwidth is chosen from the burn-in.
    {potentials, integrate, sequence_alpha, random_seed}
        A resumed process keeps its seed.
    {progressbar, backend}

    Returns
    -------
    ConfidenceSequence
        The ends at each look. They are NaN once every value has been rejected.

    See Also
    --------
    confidence_set : A set for a sample whose size was fixed in advance.

    References
    ----------
    {universal_inference}

    {group_invariance}

    Examples
    --------
    >>> import numpy as np, pymc as pm, pymc_universal as pu
    >>> y = np.random.default_rng(0).normal(0.4, 1, size=200)
    >>> with pm.Model():
    ...     _ = pm.Normal("y", pm.Normal("mu"), 1, observed=y)
    ...     sequence = pu.confidence_sequence("mu", random_seed=1)
    >>> bool(0 < sequence.lower[-1] < 0.4 < sequence.upper[-1])
    True
    """
    alpha = arguments.proportion("alpha", alpha)
    earlier = checkpoint_of(resume, ConfidenceSequence)
    name, *others = targets.read_names(var_name)
    if others:
        raise ValueError("`var_name` must be one variable. Call this once for each.")
    variant = None if entry_times is None else SIGNED
    options = preparation.Options(estimator, None, potentials, integrate, backend, variant)
    read, whole, wanted = targets.read([name], model, options)
    narrow = wanted[name].entries(whole, None)
    entries = wanted[name].entries(whole, _fit_past_bounds(whole))
    functions = targets.functions(whole, wanted)
    plain = Comparison.of(read, read, whole)
    streams = []
    comparison = in_calendar_time(plain, entry_times, earlier)
    is_split = wants_split(method, estimator)
    variable = whole.likelihood.parameters.variables.get(entries[0].name)
    # To fix a weight or an angle changes what the other coordinates mean.
    has_coordinates = variable is None or variable.kind not in ("simplex", "circular")
    if has_coordinates and not is_split:
        found = (LinearStream.of_entry(comparison, entry, functions) for entry in entries)
        streams = [stream for stream in found if stream]
    known = Structure(
        is_split_requested=is_split,
        has_closed_form=len(streams) == len(entries),
        is_smooth=has_coordinates,
        n_nuisance=whole.region.dimension - 1,
    )
    question = {"variable": name, "alpha": alpha}
    run = Run.of(comparison, question, smoothing, batch_size, burn_in, random_seed, earlier, known)

    if resume is None:
        path = _Intersection([np.array([(entry.lower, entry.upper)]) for entry in entries])
    else:
        path = _Intersection(list(map(_reopened, resume.pieces, narrow, entries)))
        path.times = list(resume.times)
        path.ends = list(np.stack([resume.lower, resume.upper], -1).reshape(-1, len(entries), 2))
    is_idle = entries[0].name in idle_scales(whole.model.model_graph)
    if is_idle:
        checkpoint = _with_no_search(run, path, progressbar)
    elif run.method == "invariant":
        checkpoint = _in_closed_form(run, streams, alpha, path)
    else:
        run = _narrow_by_burn_in(run, whole, entries, functions, alpha, path)
        # The burn-in's e-value multiplies the later rows', and may have lost its stake.
        level = alpha if run.checkpoint.totals is None else alpha * (1 - totals.WEIGHT)
        checkpoint = _by_profiling(run, whole, entries, functions, level, path, progressbar)
        if not all(each.affine and not each.quotient for each in functions.values()):
            # To fix a nonlinear quantity leaves a region that is not convex.
            checkpoint = replace(checkpoint, report=replace(checkpoint.report, maximum="searched"))
    ends = np.reshape(path.ends, (len(path.times), *wanted[name].shape, 2))
    return ConfidenceSequence(
        times=np.array(path.times, dtype=int),
        lower=ends[..., 0],
        upper=ends[..., 1],
        alpha=alpha,
        labels=wanted[name].labels,
        pieces=tuple(path.sets),
        method=METHODS[run.method],
        checkpoint=checkpoint,
        dims=wanted[name].dims(whole),
        estimate=None if is_idle else estimates.from_all_rows(plain, _all_fixed(entries)),
    )


@dataclass
class _Intersection:
    """Each entry's set so far, shape (n_intervals, 2), and each look's ends, (n_entries, 2)."""

    sets: list[np.ndarray]
    times: list[int] = field(default_factory=list)
    ends: list[np.ndarray] = field(default_factory=list)

    def narrow(self, number: int, pieces: np.ndarray) -> None:
        """Keep what one entry's set has in common with some pieces."""
        self.sets[number] = intervals.common(self.sets[number], pieces)

    def narrow_by(
        self, entries: Sequence[Entry], full: FullFit, term: Ratio, alpha: float, tolerance: float
    ) -> None:
        """Keep the values of each entry that an e-value does not reject."""
        for number, entry in enumerate(entries):
            if len(self.sets[number]):
                self.narrow(number, invert(EntryTest(entry, full, [term], alpha, tolerance)).pieces)

    def record(self, time: int) -> None:
        """End a look."""
        self.times.append(time)
        self.ends.append(np.array([intervals.hull(each) for each in self.sets]))


def _with_no_search(run: Run, path: _Intersection, progressbar: bool) -> Checkpoint:
    """Keep the whole range of a scale that only multiplies free effects, as no data bear on it."""
    progress = run.checkpoint.progress
    for look in run.looks(progress, progressbar):
        progress = look.progress
        path.record(look.time)
    return run.stopped_at(progress, None)


def _in_closed_form(
    run: Run, streams: Sequence[LinearStream], alpha: float, path: _Intersection
) -> Checkpoint:
    process = run.closed_form(streams)
    progress = run.checkpoint.progress
    for progress, looks in process.looks(run.checkpoint.progress):
        for number, look in enumerate(looks):
            path.narrow(number, np.array([look.interval(alpha / len(looks))]))
        path.record(sum(progress.seen))
    return run.stopped_at(progress, process)


def _narrow_by_burn_in(
    run: Run,
    whole: Null,
    entries: Sequence[Entry],
    functions: Mapping[str, Quantity],
    alpha: float,
    path: _Intersection,
) -> Run:
    """Invert the running ratio of the first rows, if they are totals."""
    seed = run.checkpoint.random_seed
    fitter = NullFitter(whole.region, seed, has_totals=True)
    for look in run.looks_at_totals():
        # With few events the ends are far off, and slow to find. To skip a look is always valid.
        n_events = sum(outcome.values.sum() for outcome in look.data.outcomes)
        fit = fitter(look) if n_events >= totals.EVENTS_EACH * whole.region.dimension else None
        if fit is not None and math.isfinite(fit.log_likelihood + look.log_numerator):
            full = FullFit(look.data, fit, functions, seed)
            rows = partial(look.data.fix, look.data.fixed)
            term = Ratio(look.log_numerator + math.log(totals.WEIGHT), rows)
            path.narrow_by(entries, full, term, alpha, split_tolerance(whole.likelihood))
        path.record(look.time)
        run = run.past(look)
    return run


def _by_profiling(
    run: Run,
    whole: Null,
    entries: Sequence[Entry],
    functions: Mapping[str, Quantity],
    alpha: float,
    path: _Intersection,
    progressbar: bool,
) -> Checkpoint:
    """Invert the running ratio at each look. Any moving terms are shared among the entries."""

    def stepper(paths: Sequence[Path], log_weight: float) -> list[Term]:
        share = log_weight - math.log(len(entries))
        tested = [as_tested(entry, functions) for entry in entries]
        return [t for each in tested for t in steps.along(paths, each, (1, -1), share, EFFECTS)]

    progress = run.checkpoint.progress
    seed = run.checkpoint.random_seed
    fitter = NullFitter(whole.region, seed)
    terms = run.moving_terms(stepper)
    narrowed_at = 0
    total = sum(run.process.schedule.lengths)
    for look in run.looks(progress, progressbar):
        progress = look.progress
        fit = fitter(look)
        ratio = terms.ratio(look) if terms else None
        if math.isfinite(fit.log_likelihood + look.log_numerator):
            full = FullFit(look.data, fit, functions, seed)
            log_numerator = look.log_numerator + (math.log(FORECAST_WEIGHT) if terms else 0)
            rows = partial(look.data.fix, look.data.fixed)
            sums = [(Ratio(log_numerator, rows), split_tolerance(whole.likelihood))]
            # The moving terms are slow to invert, so they narrow the sets only now and then.
            if ratio is not None and (look.time >= 2 * narrowed_at or look.time == total):
                narrowed_at = look.time
                sums.append((MovingRatio.of(ratio), TOLERANCE))
            for term, tolerance in sums:
                path.narrow_by(entries, full, term, alpha, tolerance)
        path.record(look.time)
    return run.stopped_at(progress, terms)


def _all_fixed(entries: Sequence[Entry]) -> dict[str, Bounds]:
    """Return a null that names these entries of one variable."""
    lower, upper = entries[0].fixed_at(0)[entries[0].name]
    for entry in entries:
        lower.flat[entry.position] = upper.flat[entry.position] = 0
    return {entries[0].name: (lower, upper)}


def _fit_past_bounds(whole: Null) -> Supremum | None:
    """Fit all the rows, if a prior has a bound that the data might plainly be beyond."""
    if all(bound.value in (-1, 0, 1) for bound in whole.region.prior_bounds):
        return None
    try:
        return supremum(whole.likelihood.on(), whole.region, np.random.default_rng(0))
    except NullFitError:
        return None


def _reopened(pieces: np.ndarray, narrow: Entry, wide: Entry) -> np.ndarray:
    """Extend a set that stopped at a prior's bound, since no value beyond it was ever rejected."""
    beyond = np.array([(wide.lower, narrow.lower), (narrow.upper, wide.upper)])
    is_touched = np.isin([narrow.lower, narrow.upper], pieces)
    return intervals.union(np.vstack([pieces, beyond[is_touched]]))
