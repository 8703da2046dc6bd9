"""Maximum likelihood on all the data."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import pymc as pm

from pymc_universal._entry import subject, surveys
from pymc_universal._model import source
from pymc_universal._model.hypothesis import spike_note
from pymc_universal._numerics import arguments
from pymc_universal._statistic.denominator import is_proved
from pymc_universal._statistic.results.split import MLEResult
from pymc_universal._statistic.split import resting_on_bounds


def fit_mle(
    null: pm.Model | Mapping[Any, Any] | None = None,
    *,
    model: pm.Model | None = None,
    potentials: Mapping[str, str] | None = None,
    integrate: str | Iterable[str] | None = "auto",
    random_seed: arguments.Seed = None,
) -> MLEResult:
    """Maximise the likelihood of all the data, with no prior.

    This is the search that finds each split's denominator. The priors give only their supports,
    and unlike a test's, this fit keeps within them.

    Parameters
    ----------
    null : dict or pymc.Model, optional
        A restriction, as for `split_lrt`. By default the whole model is fitted.
    model : pymc.Model, optional
        By default, the model in context.
    potentials, integrate
        As for `split_lrt`. Group effects are integrated out by default.
    random_seed : int or numpy.random.Generator, optional
        For the random starts. By default they are the same in every call.

    Returns
    -------
    MLEResult
        The maximum log-likelihood, and the point that reaches it.

    Raises
    ------
    UnsupportedModelError
        If the likelihood is unbounded, or is not one that can be maximised.
    NullFitError
        If the maximum cannot be established.

    Examples
    --------
    >>> import pymc as pm, pymc_universal as pu
    >>> with pm.Model():
    ...     _ = pm.Poisson("y", pm.Exponential("rate", 1), observed=[2, 3, 7])
    ...     fit = pu.fit_mle()
    >>> round(float(fit.point["rate"]), 6)
    4.0
    """
    seed = arguments.seed(0 if random_seed is None else random_seed)
    if source.is_model(null):
        null, model = None, null
    options = subject.Options(potentials=potentials, integrate=integrate, variant=source.AS_WRITTEN)
    read, _, fitted = subject.read(null, model, options)
    fitted = replace(fitted, region=fitted.region.as_written())
    fit = surveys.survey(fitted, seed)
    return MLEResult(
        log_likelihood=fit.log_likelihood,
        point=fitted.likelihood.parameters.point(*fit.point(fitted.region)),
        null=fitted.statement,
        null_space=fitted.space + spike_note(fitted.model),
        at_bounds=tuple(resting_on_bounds(fitted.likelihood, fitted.region, fit)),
        n_starts=fit.n_starts,
        n_peaks=fit.n_peaks,
        slack=fit.slack,
        handling=read.handling(read, is_proved(fitted.likelihood, fitted.region)),
    )
