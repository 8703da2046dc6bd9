"""A test that stays valid however often the data are looked at."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
from numpy.typing import ArrayLike

from pymc_universal._core import arguments, docstrings, evalues
from pymc_universal._core.sequences import SequentialResult
from pymc_universal._fit.estimators import estimate
from pymc_universal._fit.smoothing import Smoothing
from pymc_universal._model.prepare import estimates, preparation
from pymc_universal._model.prepare.comparison import Comparison
from pymc_universal._model.prepare.hypothesis import Null
from pymc_universal._model.prepare.rewriting import SIGNED
from pymc_universal._sequential import moving, totals
from pymc_universal._sequential.checkpoint import Checkpoint
from pymc_universal._sequential.linear import LinearStream
from pymc_universal._sequential.process import NullFitter
from pymc_universal._sequential.resuming import checkpoint_of
from pymc_universal._sequential.run import METHODS, Run, in_calendar_time
from pymc_universal._universal import steps
from pymc_universal._universal.paths import Path
from pymc_universal._universal.plan import Structure, wants_split
from pymc_universal._universal.ratio import Term
from pymc_universal._universal.tested import tested_by


@docstrings.shared
def sequential_lrt(
    null: pm.Model | Mapping[Any, Any],
    *,
    model: pm.Model | None = None,
    method: str = "auto",
    estimator: estimate.EstimatorLike = "auto",
    batch_size: int | None = None,
    burn_in: int | None = None,
    entry_times: ArrayLike | None = None,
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
    {null, model}
        The rows must be in the order in which they arrived. Several observed variables advance
        in step.
    method : {"auto", "split"}, default "auto"
        "auto" pays little for nuisance parameters. It is the anytime-valid t-test or regression
        for a Normal linear model, and elsewhere adds numerators that move with the null. "split"
        uses the running ratio alone, as does passing an `estimator`. A resumed run keeps its
        method.
    {estimator}
        Here D1 is the past. A fixed point gives Wald's test, which for a point null looks at
        every row by default.
    {batch_size, burn_in, entry_times}
    resume : SequentialResult, optional
        An earlier result. The model must now hold its rows, followed by new ones.
    {smoothing}
        A bandwidth is chosen from the burn-in.
    {potentials, integrate, alpha, random_seed}
        A resumed process keeps its seed.
    {progressbar, backend}

    Returns
    -------
    SequentialResult
        The path of the e-value, its first crossing, and an anytime-valid p-value.

    See Also
    --------
    confidence_sequence : The values that this test has not rejected.
    mean_test : A sequential test of a mean, with no model.

    References
    ----------
    {universal_inference}

    {group_invariance}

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
    alpha = arguments.proportion("alpha", alpha)
    earlier = checkpoint_of(resume, SequentialResult)
    if null is None:
        raise preparation.not_a_null(null)
    variant = None if entry_times is None else SIGNED
    options = preparation.Options(estimator, None, potentials, integrate, backend, variant)
    plain = Comparison.of(*preparation.read(null, model, options))
    tested = plain.null
    comparison = in_calendar_time(plain, entry_times, earlier)
    is_split = wants_split(method, estimator)
    stream = None if is_split else LinearStream.against_null(comparison)
    known = Structure(
        is_split_requested=is_split,
        has_closed_form=stream is not None,
        is_smooth=bool(tested.bounds),
        n_nuisance=tested.region.dimension,
    )
    question = {"alpha": alpha}
    run = Run.of(comparison, question, smoothing, batch_size, burn_in, random_seed, earlier, known)
    run, early_times, early_values = _test_burn_in(run, tested)
    if stream and run.method == "invariant":
        times, values, checkpoint = _in_closed_form(run, stream)
    else:
        times, values, checkpoint = _by_fitting(run, tested, estimator, progressbar)
    if checkpoint.totals is not None:
        times = [*early_times, *times]
        values = [*early_values, *(checkpoint.totals.log_e_value + each for each in values)]
    if resume is not None:
        times = [*resume.times, *times]
        values = [*resume.log_e_values, *values]
    return SequentialResult(
        np.array(times, dtype=int),
        np.array(values, dtype=float),
        alpha,
        tested.statement,
        METHODS[run.method],
        checkpoint,
        estimates.from_all_rows(plain),
    )


def _test_burn_in(run: Run, null: Null) -> tuple[Run, list, list]:
    """Test the first rows, if they are totals. Return too the times and the log e-values."""
    fitter = NullFitter(null.region, run.checkpoint.random_seed, has_totals=True)
    times = []
    values = []
    for look in run.looks_at_totals():
        log_ratio = evalues.log_ratio(look.log_numerator, fitter(look).log_likelihood)
        times.append(look.time)
        values.append(totals.log_e_value(float(log_ratio)))
        run = run.past(look, values[-1])
    return run, times, values


def _in_closed_form(run: Run, stream: LinearStream) -> tuple[list, list, Checkpoint]:
    process = run.closed_form([stream])
    progress = run.checkpoint.progress
    times = []
    values = []
    for progress, (look,) in process.looks(run.checkpoint.progress):
        times.append(sum(progress.seen))
        values.append(look.log_e_value())
    return times, values, run.stopped_at(progress, process)


def _by_fitting(
    run: Run, null: Null, estimator: Any, progressbar: bool
) -> tuple[list, list, Checkpoint]:
    region = null.region
    progress = run.checkpoint.progress
    if isinstance(estimator, Mapping) and run.is_wald(region):
        progress, rows, logs = run.process.every_row(progress, region)
        return list(rows), list(logs), run.stopped_at(progress, None)

    def stepper(paths: Sequence[Path], log_weight: float) -> list[Term]:
        prior = null.model.prior()
        return steps.against(paths, tested_by(null), region, prior, log_weight, moving.EFFECTS)

    fitter = NullFitter(region, run.checkpoint.random_seed)
    terms = run.moving_terms(stepper)
    times = []
    values = []
    for look in run.looks(progress, progressbar):
        progress = look.progress
        times.append(look.time)
        fit = fitter(look)
        if terms:
            values.append(terms.log_e_value(look, region, fit))
        else:
            values.append(float(evalues.log_ratio(look.log_numerator, fit.log_likelihood)))
    return times, values, run.stopped_at(progress, terms)
