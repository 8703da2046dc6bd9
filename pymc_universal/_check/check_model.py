"""Testing a model with no rival in hand."""

import numbers
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
from scipy.special import logsumexp

from pymc_universal._check import invariant, moving
from pymc_universal._check.directions import directions_of, is_binary, is_count, step_of, weights_of
from pymc_universal._check.findings import ROW_ORDER, findings
from pymc_universal._check.method import Check, Checked
from pymc_universal._check.result import ModelCheck
from pymc_universal._core import arguments, docstrings, evalues, ordering
from pymc_universal._core.errors import UnsupportedModelError
from pymc_universal._core.seeds import DECISION, seeded_rng
from pymc_universal._core.splits import SplitsLike, as_scheme
from pymc_universal._core.text import listed
from pymc_universal._fit.smoothing import Smoothing
from pymc_universal._likelihood.interface import Likelihood
from pymc_universal._model import preparation
from pymc_universal._model.analysis import covariates as reader
from pymc_universal._model.analysis.covariates import Covariate
from pymc_universal._model.comparison import Comparison
from pymc_universal._model.data_checks import exposures, screening
from pymc_universal._model.dists import dist_name
from pymc_universal._model.full_fits import fit_subsample
from pymc_universal._model.hypothesis import Null
from pymc_universal._model.kinds.effect_pattern import NotIntegrable
from pymc_universal._model.rewrites import bambi, rounding
from pymc_universal._model.rewrites.smoothing import is_continuous
from pymc_universal._split import design, economy
from pymc_universal._split.method import split_e_value
from pymc_universal._split.running import run, smallest_bandwidths
from pymc_universal._universal.choice import INVARIANT, wants_split
from pymc_universal._universal.moving import MovingTest

COARSE = 0.1  # probability of one step of a grid; a Normal's is this at a quarter of its scale
DESCRIBED = 10  # directions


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

    Each split fits the model to D1, and learns from the residuals there how to bend it in each of
    several directions. The bent models compete on D0 with the model at its best parameters. A right
    model is rejected with probability at most `alpha`, at every sample size.

    Parameters
    ----------
    model : pymc.Model or bambi.Model, optional
        By default, the model in context.
    covariates : DataFrame, dict, array_like or list of str, optional
        Columns that the model left out, with a value for each row in the same order, or the names
        of `pm.Data`. They may be numbers, categories, times or earlier outcomes, but must not be
        computed from the row's own outcome. The model's own covariates are found without this;
        passing them too gives them their names.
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
        If a single outcome has no distribution, as in a Potential, or if the model has latent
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
    alpha, cores = arguments.proportion("alpha", alpha), arguments.count("cores", cores)
    seed, scheme = arguments.seed(random_seed), as_scheme(splits)
    # A scheme or groups may be there to keep apart rows that give each other away.
    is_schemed = groups is not None or not isinstance(splits, numbers.Integral)
    only_splits = wants_split(method, "auto") or is_schemed
    read, _, whole = preparation.read(
        None, model, preparation.Options("auto", groups, potentials, integrate, predicts_rows=True)
    )
    read.check_informative("no check could reject this model")
    read.alternative.predictions()  # Any refusal comes before anything is fitted.
    typical = screening.typical_points(read.likelihood(read.alternative))[0]
    coarse = _coarse_steps(read, typical)
    if coarse and not isinstance(smoothing, Smoothing):
        read, whole = _as_rounded(read, whole, coarse)
    compiled, outcomes = read.alternative, whole.likelihood.outcomes
    observed, plain = compiled.model_graph.observed, read.likelihood(read.alternative)
    added, frame = _covariates(read, covariates)
    _check_rows(whole.likelihood, added, [dist_name(obs.dist) for obs in observed])
    directions = directions_of(read, added, frame, coarse)
    predictor = compiled.predictions().bind([is_count(obs) for obs in observed])
    steps = [step_of(obs) for obs in observed]
    # A hand-written distribution of counts may hold them as floats.
    gaps = [s or float(is_counts) for s, is_counts in zip(steps, _hold_counts(plain), strict=True)]
    some = plain.on().sample(500, np.random.default_rng(0))
    predictor.check_cdfs(typical, some, np.zeros(compiled.transform.n_effects), gaps)

    comparison = Comparison.of(read, read, whole).bounded(smoothing, fit_subsample, seed)
    suspects = exposures.candidates(whole.model.model_graph, whole.likelihood)
    fitted = comparison.full_fit.z if comparison.full_fit else typical
    exposures.refuse_survival(whole.likelihood, suspects, fitted, exposures.SURE)
    has_lags = screening.has_lags(reader.as_columns(whole.likelihood, added), outcomes)
    if has_lags or plain.predicts_in_order:
        comparison = replace(comparison, alternative=replace(comparison.alternative, ordered=True))
    # Sorting is no fault of the model. Lowering an e-value is valid, whatever led to it.
    unordered = [
        i
        for i, outcome in enumerate(outcomes)
        if not comparison.alternative.ordered and ordering.sorted_rows(outcome.first_values)
    ]
    test = design.split_test(
        comparison, read.estimator(plain), scheme, whole.region.dimension, seed
    )
    check = Check(
        **vars(test),
        predictor=predictor,
        directions=directions,
        steps=steps,
        binary=[is_binary(obs) for obs in observed],
        silenced=[d.variable in unordered and d.name.endswith(ROW_ORDER) for d in directions],
    )
    found = run(check, cores, progressbar, split_e_value if only_splits else economy.e_value)
    by_direction = [numerator.directions for numerator in found.numerators]
    logs = evalues.log_ratio(by_direction, found.log_denominators[:, None])
    values, used = np.array([evalues.log_mean(column) for column in logs.T]), None
    report = comparison.report(test.units, found.suprema)
    weights = (
        np.full(len(directions), 1 / len(directions)) if only_splits else weights_of(directions)
    )
    if not only_splits:
        values, used = _paying_less(comparison, check, found.numerators, values)
    if used == MovingTest.method:
        report = replace(report, maximum="searched")
    if logsumexp(values, b=weights) >= -np.log(alpha):
        exposures.refuse_survival(whole.likelihood, suspects, fitted, exposures.LIKELY)

    ranked = np.argsort(np.negative(values), kind="stable")
    best = found.numerators[int(logs[:, ranked[0]].argmax())]
    rounded = tuple(
        f"`{obs.name}`, which is taken as rounded to steps of {obs.step:g}"
        for obs in observed
        if obs.step
    )
    return ModelCheck(
        directions={directions[j].name: float(values[j]) for j in ranked},
        findings=findings(check, best, [directions[j] for j in ranked[:DESCRIBED]]),
        alpha=alpha,
        model=whole.statement,
        splits=check.splits,
        log_e_values=found.log_e_values,
        log_denominators=found.log_denominators,
        sorted_by=tuple(outcomes[i].name for i in unordered),
        estimates=tuple(numerator.point for numerator in found.numerators),
        smoothing=comparison.smoothing,
        bandwidths=smallest_bandwidths(found.numerators),
        report=replace(report, rounded=rounded),
        random_seed=seed,
        method=used,
        weights=None if only_splits else {directions[j].name: float(weights[j]) for j in ranked},
    )


def _paying_less(
    comparison: Comparison, check: Check, numerators: list[Checked], by_splits: np.ndarray
) -> tuple[np.ndarray, str | None]:
    """Add terms that do not pay for the parameters, and name them, if the model allows any."""
    null = invariant.linear_model(comparison)
    if null is not None:
        outcome, rng = comparison.alternative.outcomes[0], seeded_rng(check.seed, DECISION)
        logs = invariant.log_e_values(null, outcome, check.directions, rng)
        logs = np.where(check.silenced, -np.inf, logs + np.log1p(-invariant.SPLIT_SHARE))
        return np.logaddexp(logs, by_splits + np.log(invariant.SPLIT_SHARE)), INVARIANT
    if moving.applies(comparison, check.predictor) and comparison.full_fit:
        logs = moving.log_e_values(check, numerators, by_splits, comparison.full_fit)
        return logs, MovingTest.method
    return by_splits, None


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
    data, found = read.likelihood(read.alternative).on(), {}
    for obs, outcome, terms in zip(
        read.alternative.model_graph.observed, data.outcomes, data.terms(z), strict=True
    ):
        if (
            is_continuous(obs)
            and outcome.continuous.all()
            and (step := rounding.step_of(outcome.values))
        ):
            # With effects, a row's own density is narrower than its marginal one.
            given = terms if data.likelihood.is_product else terms + 1
            if step * np.exp(np.quantile(given, 0.9, method="higher")) > COARSE:
                found[obs.name] = step
    return found


def _as_rounded(
    read: preparation.PreparedModel, whole: Null, steps: dict[str, float]
) -> tuple[preparation.PreparedModel, Null]:
    """Read the model again as one of rounded outcomes, if it is of a kind that can be."""
    by_row = [
        s.name
        for s in read.alternative.model_graph.observed
        if s.term is None and s.dependence == "none"
    ]
    variant = tuple((name, step) for name, step in steps.items() if name in by_row)
    try:
        rounded, _, whole = preparation.read(
            None, read.model, replace(read.options, variant=variant or None)
        )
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
                f"`{outcome.name}` holds only censored rows, so the other rows were "
                "picked by their "
                "outcomes and would look wrong. Put all the rows in one `pm.Censored`."
            )
