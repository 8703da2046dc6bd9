"""Testing a model with no rival in hand."""

import numbers
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm

from pymc_universal._check import survivors
from pymc_universal._check.directions import directions_of, is_count, shapes_only, step_of
from pymc_universal._check.result import ModelCheck
from pymc_universal._check.running import Runner
from pymc_universal._check.tolerances import (
    COARSE,
    COARSE_QUANTILE,
    MANY_COMPONENTS,
    MOST_IN_MIXTURE,
)
from pymc_universal._core import arguments, docstrings
from pymc_universal._core.errors import UnsupportedModelError
from pymc_universal._core.splits import SplitsLike, Subsample, as_scheme
from pymc_universal._core.text import listed
from pymc_universal._fit.smoothing import Smoothing
from pymc_universal._likelihood.interface import Likelihood
from pymc_universal._model.compile.kind import NotIntegrable
from pymc_universal._model.data_checks import exposures, screening
from pymc_universal._model.data_checks.tolerances import LIKELY, SURE
from pymc_universal._model.diagnostics import covariates as reader
from pymc_universal._model.diagnostics.covariates import Covariate
from pymc_universal._model.graphs.dists import dist_name
from pymc_universal._model.prepare import preparation
from pymc_universal._model.prepare.comparison import Comparison
from pymc_universal._model.prepare.full_fits import fit_subsample
from pymc_universal._model.prepare.hypothesis import Null
from pymc_universal._model.read import bambi
from pymc_universal._model.rewrites import rounding
from pymc_universal._model.rewrites.smoothing import is_continuous
from pymc_universal._split import design
from pymc_universal._universal.plan import N_SPLITS, wants_split

#: With more parameters than this, or twice as many if nothing is integrated, "auto" splits less.
MANY_TO_INTEGRATE = 10
FEW_SPLITS = 8


@docstrings.shared
def check_model(
    model: pm.Model | None = None,
    *,
    covariates: Any = None,
    method: str = "auto",
    splits: SplitsLike = 32,
    groups: Any = None,
    smoothing: Smoothing | str | None = "auto",
    potentials: Mapping[str, str] | None = None,
    integrate: str | Iterable[str] | None = "auto",
    alpha: float = 0.05,
    random_seed: arguments.Seed = None,
    progressbar: bool = True,
    cores: int = 1,
) -> ModelCheck:
    """Test whether a model is wrong, and find out how.

    Each split fits the model to D1, and learns from the residuals there how to tilt it in each of
    several directions: their level, spread and shape, trends along each covariate, and correlation
    between neighbouring rows. The tilted models compete on D0 with the model's best fit there.
    A right model is rejected with probability at most `alpha`, at every sample size.

    Parameters
    ----------
    model : pymc.Model or bambi.Model, optional
        By default, the model in context.
    covariates : DataFrame, dict, array_like or list of str, optional
        Columns that the model left out, with a value for each row in the same order, or the names
        of `pm.Data`. They may be numbers, categories, times or earlier outcomes, but must not be
        computed from the row's own outcome. The model's own covariates are found without this;
        passing them too gives names to NumPy arrays, and to the variable behind a spline.
    method : {"auto", "split"}, default "auto"
        "auto" pays little for the model's parameters. It adds invariant e-values for a Normal
        linear model, and numerators that move with the parameters for another smooth one. "split"
        uses the splits alone, as does passing `groups` or a scheme of `splits`.
    {splits, groups, smoothing, potentials, integrate, alpha, random_seed, progressbar, cores}

    Returns
    -------
    ModelCheck
        The e-value, the decision, each direction's evidence, and what to change.

    Raises
    ------
    UnsupportedModelError
        If a single outcome has no distribution, as in most Potentials, or if the model has latent
        values that leave a check no power.

    See Also
    --------
    split_lrt : Test the model against an alternative of your own.

    Examples
    --------
    >>> import numpy as np, pymc as pm, pymc_universal as pu
    >>> y = np.random.default_rng(0).negative_binomial(2, 0.3, size=300)
    >>> with pm.Model():
    ...     _ = pm.Poisson("y", pm.Exponential("rate", 0.1), observed=y)
    ...     check = pu.check_model(random_seed=1)
    >>> check.reject, check.failed[0]
    (True, 'dispersion')
    """
    alpha = arguments.proportion("alpha", alpha)
    cores = arguments.count("cores", cores)
    seed = arguments.seed(random_seed)
    scheme = as_scheme(splits)
    # A scheme or groups may be there to keep apart rows that give each other away.
    is_schemed = groups is not None or not isinstance(splits, numbers.Integral)
    only_splits = wants_split(method, "auto") or is_schemed
    options = preparation.Options(
        "auto",
        groups,
        potentials,
        integrate,
        predicts_rows=True,
        any_units=covariates is None and not is_schemed,
        any_priors=not only_splits,
    )
    read, _, whole = preparation.read(None, model, options)
    read.check_informative("no check could reject this model")
    read.check_normalised("there is no law to check. Test a larger model of the same kind")
    read.alternative.predictions()  # Any refusal comes before anything is fitted.
    _check_components(read.likelihood(read.alternative))
    typical = screening.typical_points(read.likelihood(read.alternative))[0]
    has_survivors = survivors.are_present(read, typical)
    coarse = {} if has_survivors else _coarse_steps(read, typical)
    if coarse and not isinstance(smoothing, Smoothing):
        read, whole = _as_rounded(read, whole, coarse)
    compiled = read.alternative
    outcomes = whole.likelihood.outcomes
    observed = compiled.model_graph.observed
    plain = read.likelihood(read.alternative)
    added, frame = _covariates(read, covariates)
    _check_rows(whole.likelihood, added, [dist_name(obs.dist) for obs in observed])
    if has_survivors and added:
        raise ValueError(
            "The deaths and the survivors are separate variables, so `covariates` cannot be "
            "matched to their rows. Put all the rows in one `pm.Censored`."
        )
    directions = shapes_only() if has_survivors else directions_of(read, added, frame, coarse)
    predictor = compiled.predictions().bind([is_count(obs) for obs in observed])
    steps = [step_of(obs) for obs in observed]
    # A hand-written distribution of counts may hold them as floats.
    gaps = [s or float(is_counts) for s, is_counts in zip(steps, _hold_counts(plain), strict=True)]
    some = plain.on().sample(500, np.random.default_rng(0))
    predictor.check_cdfs(typical, some, np.zeros(compiled.transform.n_effects), gaps)

    if not only_splits and splits == N_SPLITS and _is_slow(plain):
        scheme = Subsample(FEW_SPLITS)
    comparison = Comparison.of(read, read, whole).bounded(smoothing, fit_subsample, seed)
    has_lags = screening.has_lags(reader.as_columns(whole.likelihood, added), outcomes)
    if has_lags or plain.predicts_in_order:
        comparison = replace(comparison, alternative=replace(comparison.alternative, ordered=True))
    test = design.split_test(
        comparison, read.estimator(plain), scheme, whole.region.dimension, seed
    )
    runner = Runner(comparison, test, alpha, cores, progressbar, only_splits)
    suspects = exposures.candidates(whole.model.model_graph, whole.likelihood)
    fitted = comparison.full_fit.z if comparison.full_fit else typical
    survival = exposures.survival_variables(whole.likelihood, suspects, fitted, SURE)
    if not survival:
        result = runner.by_residuals(predictor, directions)
        # A rejection that the form of the data may explain must be confirmed by the hazards.
        survival = exposures.survival_variables(whole.likelihood, suspects, fitted, LIKELY)
        if not (result.reject and survival):
            return result
    return runner.by_hazards(survival, directions, fitted)


def _is_slow(likelihood: Likelihood) -> bool:
    size = len(likelihood.parameters.base)
    return size > MANY_TO_INTEGRATE * (2 if likelihood.is_product else 1)


def _covariates(read: preparation.PreparedModel, given: Any) -> tuple[list[Covariate], Any]:
    """Read the `covariates` argument, and return any table that the model was made from."""
    if not bambi.is_bambi(read.model):
        return reader.given(given, read.alternative, {}), {}
    kept = bambi.kept_rows(read.model)
    frame = read.model.data[kept]
    added = [
        replace(each, values=each.values[kept]) if len(each.values) == len(kept) else each
        for each in reader.given(given, read.alternative, frame)
    ]
    return added, frame


def _coarse_steps(read: preparation.PreparedModel, z: np.ndarray) -> dict[str, float]:
    """Find the continuous variables that were recorded on a grid coarse enough to show."""
    data = read.likelihood(read.alternative).on()
    found = {}
    for obs, outcome, terms in zip(
        read.alternative.model_graph.observed, data.outcomes, data.terms(z), strict=True
    ):
        if not (is_continuous(obs) and outcome.continuous.all()):
            continue
        step = rounding.step_of(outcome.values)
        # With effects, a row's own density is narrower than its marginal one.
        given = terms if data.likelihood.is_product else terms + 1
        if step and step * np.exp(np.quantile(given, COARSE_QUANTILE, method="higher")) > COARSE:
            found[obs.name] = step
    return found


def _as_rounded(
    read: preparation.PreparedModel, whole: Null, steps: dict[str, float]
) -> tuple[preparation.PreparedModel, Null]:
    """Read the model again as one of rounded outcomes, if it is of a kind that can be."""
    observed = read.alternative.model_graph.observed
    by_row = [obs.name for obs in observed if obs.term is None and obs.dependence == "none"]
    variant = tuple((name, step) for name, step in steps.items() if name in by_row)
    options = replace(read.options, variant=variant or None)
    try:
        rounded, _, whole = preparation.read(None, read.model, options)
    except NotIntegrable:
        return read, whole
    return rounded, whole


def _hold_counts(likelihood: Likelihood) -> list[bool]:
    return [
        not o.continuous.any() and bool((o.values % 1 == 0).all()) and likelihood.hand_written
        for o in likelihood.outcomes
    ]


def _check_rows(likelihood: Likelihood, added: list[Covariate], dist_names: list[str]) -> None:
    lengths = [outcome.length for outcome in likelihood.outcomes]
    for each in added:
        if len(each.values) not in lengths:
            raise ValueError(
                f"The covariate `{each.name}` has {len(each.values):,} values, but the data have "
                f"{listed(lengths)} rows."
            )
    for outcome, name in zip(likelihood.outcomes, dist_names, strict=True):
        floats = outcome.values.dtype.kind == "f"
        if name == "Censored" and floats and len(lengths) > 1 and not outcome.continuous.any():
            raise UnsupportedModelError(
                f"`{outcome.name}` holds only censored rows, so the other rows were picked by "
                "their outcomes and would look wrong. Put all the rows in one `pm.Censored`."
            )


def _check_components(likelihood: Likelihood) -> None:
    size = len(likelihood.parameters.base)
    for outcome in likelihood.outcomes:
        if outcome.components > MANY_COMPONENTS and size > MOST_IN_MIXTURE:
            raise UnsupportedModelError(
                f"`{outcome.name}` is a mixture of {outcome.components} components with {size} "
                f"parameters, past the limit of {MOST_IN_MIXTURE} for a check. It can fit almost "
                "any outcomes. Check a mixture of the few components that are in use."
            )
