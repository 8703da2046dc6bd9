"""Tests and confidence sets that stay valid however often the data are looked at."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm

from pymc_universal._core import arguments, evalues, intervals
from pymc_universal._core.errors import NullFitError
from pymc_universal._core.seeds import NULL_FIT, seeded_rng
from pymc_universal._fit.denominator.supremum import Supremum, supremum
from pymc_universal._fit.estimators import estimate
from pymc_universal._fit.smoothing import Smoothing
from pymc_universal._likelihood.region import Region
from pymc_universal._model import preparation
from pymc_universal._model.hypothesis import Null
from pymc_universal._sequential.process import Look
from pymc_universal._sequential.results import ConfidenceSequence, SequentialResult
from pymc_universal._sequential.resuming import checkpoint_of
from pymc_universal._sequential.run import Run
from pymc_universal._sets import targets
from pymc_universal._sets.inversion import invert
from pymc_universal._sets.profile import Entry, Profiler

METHOD = "running likelihood ratio"
ROWS_A_PARAMETER = 10  # with more, a null that cannot be maximised is an error


def sequential_lrt(
    null: pm.Model | Mapping[Any, Any],
    *,
    model: pm.Model | None = None,
    estimator: estimate.EstimatorLike = "auto",
    batch_size: int | None = None,
    burn_in: int | None = None,
    resume: SequentialResult | None = None,
    smoothing: Smoothing | str | None = "auto",
    potentials: Mapping[str, str] | None = None,
    integrate: str | Iterable[str] | None = "auto",
    alpha: float = 0.05,
    random_seed: arguments.Seed = None,
    progressbar: bool = True,
    backend: str = "auto",
) -> SequentialResult:
    """Test a null as the rows arrive, with the right to stop at any time.

    Each batch of rows is predicted from the rows before it. The product of those predictions is
    divided by the null's maximum likelihood of the same rows. If the null is true, the chance that
    this ever reaches ``1 / alpha`` is at most `alpha`.

    Parameters
    ----------
    null, model
        As for `split_lrt`. The rows must be in the order in which they arrived. Several observed
        variables advance in step.
    estimator : str, dict, callable or Density, default "auto"
        As for `split_lrt`, with the past as D1. A fixed point gives Wald's test.
    batch_size : int, optional
        The rows of each variable between looks. By default the row count grows by a tenth, to the
        end of a group if groups arrive whole; Wald's test of a point null looks at every row. The
        last row is always a look.
    burn_in : int, optional
        The first rows of each variable, which only train the estimate. By default 2, plus 3 for
        each parameter.
    resume : SequentialResult, optional
        An earlier result. The model must now hold its rows, followed by new ones.
    smoothing, potentials, integrate
        As for `split_lrt`. A bandwidth is chosen from the burn-in.
    alpha : float, default 0.05
        The level of the test.
    random_seed, progressbar, backend
        As for `split_lrt`. A resumed process keeps its seed.

    Returns
    -------
    SequentialResult
        The path of the e-value, its first crossing, and an anytime-valid p-value.

    Examples
    --------
    >>> import numpy as np, pymc as pm, pymc_universal as pu
    >>> clicks = np.random.default_rng(0).binomial(1, 0.7, size=300)
    >>> with pm.Model():
    ...     _ = pm.Bernoulli("click", pm.Beta("p", 1, 1), observed=clicks)
    ...     result = pu.sequential_lrt({"p": 0.5}, random_seed=1)
    >>> result.reject
    True
    """
    alpha, earlier = arguments.proportion("alpha", alpha), checkpoint_of(resume, SequentialResult)
    if null is None:
        raise preparation.not_a_null(null)
    options = preparation.Options(estimator, None, potentials, integrate, backend)
    alternative, other, tested = preparation.read(null, model, options)
    region = tested.region
    question = {"alpha": alpha}
    run = Run.of(
        alternative, other, tested, question, smoothing, batch_size, burn_in, random_seed, earlier
    )

    times, values = ([], []) if resume is None else (list(resume.times), list(resume.log_e_values))
    progress = run.checkpoint.progress
    if isinstance(estimator, Mapping) and run.is_wald(region):
        progress, new_times, new_values = run.process.every_row(progress, region)
        times, values = [*times, *new_times], [*values, *new_values]
    fitter = _Fitter(region, run.checkpoint.random_seed)
    for look in replace(run, checkpoint=replace(run.checkpoint, progress=progress)).looks(
        progressbar
    ):
        progress = look.progress
        times.append(look.time)
        values.append(evalues.log_ratio(look.log_numerator, fitter(look).log_likelihood))
    return SequentialResult(
        np.array(times, dtype=int),
        np.array(values, dtype=float),
        alpha,
        tested.statement,
        METHOD,
        run.stopped_at(progress),
    )


def confidence_sequence(
    var_name: str,
    *,
    model: pm.Model | None = None,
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
    model, estimator, batch_size, burn_in, smoothing, potentials, integrate
        As for `sequential_lrt`.
    resume : ConfidenceSequence, optional
        An earlier result. The model must now hold its rows, followed by new ones.
    alpha : float, default 0.05
        The chance that any interval ever misses.
    random_seed, progressbar, backend
        As for `sequential_lrt`.

    Returns
    -------
    ConfidenceSequence
        The ends at each look. They are NaN once every value has been rejected.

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
    run = Run.of(read, read, whole, question, smoothing, batch_size, burn_in, random_seed, earlier)

    sets = (
        [np.array([(entry.lower, entry.upper)]) for entry in entries]
        if resume is None
        else list(map(_reopened, resume.pieces, narrow, entries))
    )
    times, ends, progress, seed = [], [], run.checkpoint.progress, run.checkpoint.random_seed
    fitter = _Fitter(whole.region, seed)
    for look in run.looks(progressbar):
        progress, fit = look.progress, fitter(look)
        if math.isfinite(fit.log_likelihood + look.log_numerator):
            top = np.array([look.log_numerator])
            profiler = Profiler(
                look.data.likelihood, [look.data].__getitem__, top, fit, functions, alpha, seed
            )
            pairs = zip(sets, entries, strict=True)
            sets = [
                intervals.common(old, invert(profiler, entry).pieces) if len(old) else old
                for old, entry in pairs
            ]
        times.append(look.time)
        ends.append([intervals.hull(each) for each in sets])
    lower, upper = (
        np.reshape([[e[i] for e in row] for row in ends], (len(ends), *wanted[name].shape))
        for i in (0, 1)
    )
    when = np.array(times, dtype=int)
    if resume is not None:
        when, lower, upper = (
            np.concatenate(p)
            for p in ((resume.times, when), (resume.lower, lower), (resume.upper, upper))
        )
    labels, dims = wanted[name].labels, wanted[name].dims(whole)
    return ConfidenceSequence(
        when, lower, upper, alpha, labels, tuple(sets), METHOD, run.stopped_at(progress), dims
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


class _Fitter:
    """Maximises a null in full at every look, starting from the last one's peaks."""

    def __init__(self, region: Region, seed: int) -> None:
        self.region, self.seed = region, seed
        self.last: Supremum | None = None
        self.fitted_afresh = 0

    def __call__(self, look: Look) -> Supremum:
        # Old peaks are no guide once the data have doubled, or if the fit ran off to infinity.
        stale = look.time >= 2 * self.fitted_afresh or not (
            self.last and math.isfinite(self.last.log_likelihood)
        )
        self.fitted_afresh = look.time if stale else self.fitted_afresh
        rng = seeded_rng(self.seed, NULL_FIT, look.time)
        try:
            self.last = supremum(look.data, self.region, rng, None if stale else self.last)
        except NullFitError:
            if look.data.size > ROWS_A_PARAMETER * self.region.dimension:
                raise
            # Too few rows to pin the null down. Counting the look as no evidence is always valid.
            self.last = Supremum(math.inf, [], math.inf, look.data.size, 0, 0)
        return self.last
