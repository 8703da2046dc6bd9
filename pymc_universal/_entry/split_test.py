"""The split likelihood-ratio test."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from pymc_universal._entry import preparation
from pymc_universal._model.null import listed
from pymc_universal._numerics import arguments, evalues
from pymc_universal._numerics.parallel import parallel_map
from pymc_universal._numerics.splits import SplitsLike, as_scheme
from pymc_universal._statistic import estimators
from pymc_universal._statistic.results.split import SplitResult
from pymc_universal._statistic.split import SplitTest, resting_on_bounds


def split_lrt(
    null: pm.Model | Mapping[Any, Any],
    *,
    model: pm.Model | None = None,
    estimator: estimators.EstimatorLike = "auto",
    splits: SplitsLike = 32,
    groups: Any = None,
    alpha: float = 0.05,
    random_seed: arguments.Seed = None,
    progressbar: bool = True,
    cores: int = 1,
    backend: str = "auto",
) -> SplitResult:
    """Test a null with the split likelihood ratio, whose error rate holds at every sample size.

    Each split fits the model to one part of the data, D1, and scores the other part, D0. That
    score is divided by the best that the null can do on D0. The mean ratio is an e-value: if the
    null is true, it reaches ``1 / alpha`` with probability at most `alpha`.

    Parameters
    ----------
    null : dict or pymc.Model
        A second model of the same data; or a dict from the name of a free variable or a
        Deterministic to a value, to a `Between`, or to a dict from coordinate label to either.
    model : pymc.Model, optional
        The alternative. By default, the model in context.
    estimator : str, dict or callable, default "auto"
        How D1 is fitted: "auto", "map", "posterior_mean", "predictive", a point fixed before
        seeing the data, or a function from D1's indices to a point.
    splits : int, scheme or list of arrays, default 32
        A number of random splits; `Holdout`, `CrossFit`, `KFold`, `Subsample`, `AllSplits` or
        `Ordered`; or the D0 indices of each split.
    groups : array_like, dict or str, optional
        Rows that stay on one side together: a label for each row, a dict of those by observed
        variable, or the name of a dim.
    alpha : float, default 0.05
        The level of the test.
    random_seed : int or numpy.random.Generator, optional
        Reproduces the result. Choose it once: trying seeds until one rejects voids the guarantee.
    progressbar : bool, default True
        Whether to show progress on runs of more than two seconds.
    cores : int, default 1
        The number of processes over which to spread the splits.
    backend : {"auto", "numpy", "numba"}, default "auto"
        What runs the likelihood. Numba is several times faster once it has compiled, which takes
        10 to 60 seconds. "auto" uses it for the estimators that sample the posterior.

    Returns
    -------
    SplitResult
        The e-value, the p-value, the decision, and what each split gave.

    Raises
    ------
    UnsupportedModelError
        If the guarantee would not hold for this model.
    NullFitError
        If the null's maximum likelihood cannot be established.

    Examples
    --------
    >>> import numpy as np, pymc as pm, pymc_universal as pu
    >>> y = np.random.default_rng(0).normal(1.0, 1.0, size=100)
    >>> with pm.Model():
    ...     mu, sigma = pm.Normal("mu", 0, 10), pm.HalfNormal("sigma", 5)
    ...     _ = pm.Normal("y", mu, sigma, observed=y)
    ...     result = pu.split_lrt({"mu": 0}, random_seed=1)
    >>> result.reject
    True

    Were the mean 0, this would happen for at most 5% of data sets.
    """
    alpha, cores = arguments.proportion("alpha", alpha), arguments.count("cores", cores)
    seed, scheme = arguments.seed(random_seed), as_scheme(splits)
    subject = preparation.Subject.of(model, groups, backend, estimator)
    if null is subject.source:
        raise ValueError("The null is the model itself, so it restricts nothing. Pass `model=`.")
    subject.check_possible()
    tested = subject.null(null)
    experiment = subject.experiment(estimator, scheme, tested.region.dimension, seed)
    survey = preparation.survey(tested, seed)

    test = SplitTest(experiment, tested.likelihood, tested.region, survey)
    numbers = range(len(experiment.splits))
    sides = parallel_map(test, numbers, cores=cores, progressbar=progressbar, label="Splits")
    numerators, fits = zip(*sides, strict=True)
    log_numerators = np.array([numerator.log_density for numerator in numerators])
    log_denominators = np.array([fit.log_likelihood for fit in fits])
    if (log_denominators == np.inf).all():
        raise ValueError(
            "Too few rows: the null can fit every split's D0 exactly, so its likelihood there is "
            "unbounded. Add data, or give D0 a larger share."
        )
    preparation.warn_of_poor_mixing(numerators)

    parameters, region = tested.likelihood.parameters, tested.region
    resting = (resting_on_bounds(tested.likelihood, region, fit) for fit in (survey, *fits))
    diagnostics = [
        (fit.n_starts, fit.n_peaks, fit.slack, numerator.r_hat, numerator.ess)
        for numerator, fit in sides
    ]
    return SplitResult(
        log_e_value=evalues.log_mean(evalues.log_ratio(log_numerators, log_denominators)),
        alpha=alpha,
        null=tested.statement,
        alternative=listed(subject.model.families),
        estimator=estimators.describe(estimator),
        null_space=tested.space,
        at_bounds=tuple(dict.fromkeys(bound for bounds in resting for bound in bounds)),
        splits=experiment.splits,
        log_numerators=log_numerators,
        log_denominators=log_denominators,
        estimates=tuple(numerator.point for numerator in numerators),
        null_estimates=tuple(parameters.point(fit.z, region.pinned) for fit in fits),
        diagnostics=pd.DataFrame(diagnostics, columns=["starts", "peaks", "slack", "r_hat", "ess"]),
        random_seed=seed,
    )
