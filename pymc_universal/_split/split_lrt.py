"""The split likelihood-ratio test."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from pymc_universal._core import arguments, docstrings, evalues
from pymc_universal._core.seeds import DECISION, seeded_rng
from pymc_universal._core.splits import (
    Holdout,
    Scheme,
    SplitsLike,
    Subsample,
    as_scheme,
    names_units,
)
from pymc_universal._core.text import listed
from pymc_universal._fit.estimators import estimate
from pymc_universal._fit.estimators.densities import Density
from pymc_universal._fit.report import resting_on_bounds
from pymc_universal._fit.smoothing import Smoothing
from pymc_universal._model.prepare import estimates, preparation
from pymc_universal._model.prepare.comparison import Comparison, check_smoothing
from pymc_universal._model.prepare.full_fits import fit_subsample
from pymc_universal._model.prepare.hypothesis import degeneracy_note
from pymc_universal._model.prepare.user_data import dims_of
from pymc_universal._split import design
from pymc_universal._split.relaxation import RelaxedTest
from pymc_universal._split.result import RULES, SplitResult
from pymc_universal._split.running import run, smallest_bandwidths


@docstrings.shared
def split_lrt(
    null: pm.Model | Mapping[Any, Any],
    *,
    model: pm.Model | None = None,
    estimator: estimate.EstimatorLike = "auto",
    splits: SplitsLike = 32,
    groups: Any = None,
    smoothing: Smoothing | str | None = "auto",
    relaxation: Callable[[np.ndarray], float] | None = None,
    potentials: Mapping[str, str] | None = None,
    integrate: str | Iterable[str] | None = "auto",
    rule: str = "mean",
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
    {null, model, estimator, splits, groups, smoothing}
    relaxation : callable, optional
        From D0's indices to an upper bound on the null's log-likelihood there, constants included.
        It replaces the null fit.
    {potentials, integrate}
    rule : {"mean", "exchangeable", "randomized"}, default "mean"
        The other two reject more often at the same level, but depend more on the seed.
        "exchangeable" looks at every running mean, and needs independent random splits.
        "randomized" lowers the threshold by a uniform random factor.
    {alpha, random_seed, progressbar, cores, backend}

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

    See Also
    --------
    confidence_set : The values that this test does not reject.
    sequential_lrt : A test that may stop at any time.
    invariant_test : More power, for a Gaussian linear null.

    References
    ----------
    {universal_inference}

    Ramdas and Manole (2023), for the "exchangeable" and "randomized" rules.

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
    seed = arguments.seed(random_seed)
    scheme = as_scheme(splits)
    _check_relaxation(relaxation, smoothing)
    options = preparation.Options(
        estimator, groups, potentials, integrate, backend, any_units=not names_units(scheme)
    )
    if null is None:
        raise preparation.not_a_null(null)
    comparison = Comparison.of(*preparation.read(null, model, options))
    tested = comparison.null
    _check_rule(rule, scheme, comparison.alternative.ordered or tested.likelihood.ordered)
    if relaxation is None:
        comparison = comparison.bounded(smoothing, fit_subsample, seed)
        test = design.default_test(comparison, scheme, tested.region.dimension, seed)
    else:
        fitter = design.best_estimator(comparison)
        test = design.split_test(comparison, fitter, scheme, tested.region.dimension, seed)
        test = RelaxedTest(**vars(test), relaxation=relaxation)
    found = run(test, cores, progressbar)

    likelihood, region, fits = tested.likelihood, tested.region, found.suprema
    resting = (resting_on_bounds(likelihood, region, fit) for fit in fits)
    diagnostics = [
        (fit.n_starts, fit.n_peaks, fit.slack, numerator.r_hat, numerator.ess)
        for numerator, fit in zip(found.numerators, fits, strict=True)
    ]
    report = comparison.report(test.units, fits)
    relaxed = relaxation is not None
    points = tuple(numerator.point for numerator in found.numerators)
    null_estimates = tuple(likelihood.parameters.point(*fit.point(region)) for fit in fits)
    return SplitResult(
        log_e_value=found.log_e_value,
        alpha=alpha,
        null=tested.statement,
        alternative="any density"
        if isinstance(estimator, Density)
        else listed(comparison.model.alternative.dist_names),
        estimator=estimate.describe(estimator),
        null_space=tested.space + degeneracy_note(tested.model),
        at_bounds=tuple(dict.fromkeys(bound for bounds in resting for bound in bounds)),
        splits=test.splits,
        log_numerators=found.log_numerators,
        log_denominators=found.log_denominators,
        estimate=estimates.from_splits(comparison, points),
        estimates=points,
        null_estimates=null_estimates,
        diagnostics=pd.DataFrame(diagnostics, columns=["starts", "peaks", "slack", "r_hat", "ess"]),
        random_seed=seed,
        smoothing=comparison.smoothing,
        bandwidths=smallest_bandwidths(found.numerators),
        report=replace(report, maximum="") if relaxed else report,
        rule=rule,
        log_evidence=_evidence(rule, found.log_e_values, seed),
        relaxed=relaxed,
        dims=dims_of(comparison.model.alternative, found.numerators[0].point),
        null_dims=dims_of(tested.model, null_estimates[0]),
    )


def _check_relaxation(relaxation: Any, smoothing: Any) -> None:
    if relaxation is not None and not callable(relaxation):
        raise TypeError("`relaxation` must be a function from D0's indices to an upper bound.")
    if relaxation is not None and isinstance(check_smoothing(smoothing), Smoothing):
        raise ValueError("A relaxation bounds the likelihood as written, so it cannot be smoothed.")


def _check_rule(rule: str, scheme: Scheme, ordered: bool) -> None:
    if rule not in RULES:
        raise ValueError(f"`rule` must be one of {listed(list(RULES))}, not {rule!r}.")
    if rule == "exchangeable" and (ordered or not isinstance(scheme, Subsample | Holdout)):
        raise ValueError(
            '`rule="exchangeable"` needs independent random splits, as from `splits=32` on rows '
            "with no time order. Folds, ordered splits and given indices are not exchangeable."
        )


def _evidence(rule: str, log_e_values: np.ndarray, seed: int) -> float:
    """Return the log of what a rule compares with 1 / alpha (Ramdas and Manole, 2023)."""
    if rule == "exchangeable":
        counts = np.arange(1, len(log_e_values) + 1)
        return float((np.logaddexp.accumulate(log_e_values) - np.log(counts)).max())
    uniform = 1 - seeded_rng(seed, DECISION).random() if rule == "randomized" else 1.0
    return evalues.log_mean(log_e_values) - math.log(uniform)
