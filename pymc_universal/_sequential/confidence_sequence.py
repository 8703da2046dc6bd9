"""Confidence sets that stay valid however often the data are looked at."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import pymc as pm

from pymc_universal._core import arguments, docstrings, intervals
from pymc_universal._core.errors import NullFitError
from pymc_universal._fit.denominator.supremum import Supremum, supremum
from pymc_universal._fit.estimators import estimate
from pymc_universal._fit.smoothing import Smoothing
from pymc_universal._model import preparation
from pymc_universal._model.hypothesis import Null
from pymc_universal._sequential import moving
from pymc_universal._sequential.process import METHOD, NullFitter
from pymc_universal._sequential.results import ConfidenceSequence
from pymc_universal._sequential.resuming import checkpoint_of
from pymc_universal._sequential.run import Run
from pymc_universal._sets import targets
from pymc_universal._sets.entry_tests import have_coordinates
from pymc_universal._sets.inversion import invert
from pymc_universal._sets.moving_entry import MovingEntry, as_tested
from pymc_universal._sets.profile import Entry, Profiler
from pymc_universal._universal import steps
from pymc_universal._universal.choice import wants_split


@docstrings.shared
def confidence_sequence(
    var_name: str,
    *,
    model: pm.Model | None = None,
    method: str = "auto",
    estimator: estimate.EstimatorLike = "auto",
    batch_size: int | None = None,
    burn_in: int | None = None,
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
        "auto" adds numerators that move with the null, which pay little for nuisance parameters,
        for one entry of a smooth model if no `estimator` is given. "split" uses the running ratio
        alone. A resumed run keeps its method.
    {estimator}
        Here D1 is the past.
    {batch_size, burn_in}
    resume : ConfidenceSequence, optional
        An earlier result. The model must now hold its rows, followed by new ones.
    {smoothing}
        A bandwidth is chosen from the burn-in.
    {potentials, integrate}
    alpha : float, default 0.05
        The chance that any interval ever misses.
    {random_seed}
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
    alpha, earlier = arguments.proportion("alpha", alpha), checkpoint_of(resume, ConfidenceSequence)
    name, *others = targets.read_names(var_name)
    if others:
        raise ValueError("`var_name` must be one variable. Call this once for each.")
    options = preparation.Options(estimator, None, potentials, integrate, backend)
    read, whole, wanted = targets.read([name], model, options)
    narrow = wanted[name].entries(whole, None)
    entries = wanted[name].entries(whole, _fit_past_bounds(whole))
    functions = targets.functions(whole, wanted)
    question = {"variable": name, "alpha": alpha}
    if not wants_split(method, estimator) and (
        len(entries) > 1 or not have_coordinates(entries, whole.likelihood)
    ):
        method = "split"
    run = Run.of(
        read, read, whole, question, smoothing, batch_size, burn_in, random_seed, earlier, method
    )

    if resume is None:
        sets = [np.array([(entry.lower, entry.upper)]) for entry in entries]
        times, lower, upper = [], [], []
    else:
        sets = list(map(_reopened, resume.pieces, narrow, entries))
        times, lower, upper = list(resume.times), list(resume.lower), list(resume.upper)
    progress, seed, shape = run.checkpoint.progress, run.checkpoint.random_seed, wanted[name].shape
    fitter = NullFitter(whole.region, seed)
    terms = run.moving_terms(
        lambda paths, log_weight: steps.along(
            paths, as_tested(entries[0], functions), (1, -1), log_weight, moving.EFFECTS
        )
    )
    narrowed_at, total = 0, sum(run.process.schedule.lengths)
    for look in run.looks(progress, progressbar):
        progress, fit = look.progress, fitter(look)
        ratio = terms.ratio(look) if terms else None
        if math.isfinite(fit.log_likelihood + look.log_numerator):
            top = np.array([look.log_numerator + (math.log(moving.PLUG_IN) if terms else 0)])
            profiler = Profiler(
                look.data.likelihood, [look.data].__getitem__, top, fit, functions, alpha, seed
            )
            pairs = zip(sets, entries, strict=True)
            sets = [
                intervals.common(old, invert(profiler, entry).pieces) if len(old) else old
                for old, entry in pairs
            ]
            # The moving terms are slow to invert, so they narrow the set only now and then.
            if ratio is not None and (look.time >= 2 * narrowed_at or look.time == total):
                narrowed_at, shared = look.time, replace(profiler, log_numerators=np.zeros(1))
                if found := MovingEntry(**vars(shared), entry=entries[0], ratio=ratio).interval():
                    sets = [intervals.common(sets[0], found.pieces)]
        times.append(look.time)
        ends = np.array([intervals.hull(each) for each in sets])
        lower.append(ends[:, 0].reshape(shape))
        upper.append(ends[:, 1].reshape(shape))
    return ConfidenceSequence(
        times=np.array(times, dtype=int),
        lower=np.reshape(lower, (len(times), *shape)),
        upper=np.reshape(upper, (len(times), *shape)),
        alpha=alpha,
        labels=wanted[name].labels,
        pieces=tuple(sets),
        method=moving.METHOD if terms else METHOD,
        checkpoint=run.stopped_at(progress, terms),
        dims=wanted[name].dims(whole),
    )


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
    beyond = [(wide.lower, narrow.lower), (narrow.upper, wide.upper)]
    touched = [
        ends
        for ends, end in zip(beyond, (narrow.lower, narrow.upper), strict=True)
        if end in pieces
    ]
    return intervals.union(np.vstack([pieces, np.reshape(touched, (-1, 2))]))
