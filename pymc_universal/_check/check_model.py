"""Testing a model with no rival in hand."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm

from pymc_universal._check.findings import ROW_ORDER, findings
from pymc_universal._check.method import FITTED_MEAN, Check, Direction
from pymc_universal._check.result import ModelCheck
from pymc_universal._check.tilts import Kind
from pymc_universal._core import arguments, evalues, ordering
from pymc_universal._core.errors import UnsupportedModelError
from pymc_universal._core.splits import SplitsLike, as_scheme
from pymc_universal._core.text import listed
from pymc_universal._fit.smoothing import Smoothing
from pymc_universal._likelihood.interface import Likelihood
from pymc_universal._likelihood.outcome import Outcome
from pymc_universal._model import preparation
from pymc_universal._model.analysis import covariates as reader
from pymc_universal._model.analysis.covariates import Covariate
from pymc_universal._model.comparison import Comparison
from pymc_universal._model.data_checks import exposures, screening
from pymc_universal._model.dists import dist_name
from pymc_universal._model.hypothesis import Null
from pymc_universal._model.kinds.effect_pattern import NotIntegrable
from pymc_universal._model.rewrites import bambi, rounding
from pymc_universal._model.rewrites.smoothing import is_continuous
from pymc_universal._split import design

SHAPES: dict[Kind, str] = {
    "level": "level",
    "dispersion": "dispersion",
    "tails": "shape: tails",
    "skew": "shape: skew",
    "modes": "shape: extra modes",
    "zeros": "excess zeros",
}
COARSE = 0.1  # probability of one step of a grid; a Normal's is this at a quarter of its scale
DESCRIBED = 10  # directions


def check_model(
    model: pm.Model | None = None,
    *,
    covariates: Any = None,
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
        By default, the model in context. Its outcomes need a CDF.
    covariates : DataFrame, dict, array_like or list of str, optional
        Columns that the model left out, with a value for each row in the same order, or the names
        of `pm.Data`. They may be numbers, categories, times or earlier outcomes, but must not be
        computed from the row's own outcome. The model's own covariates are found without this;
        passing them too gives them their names.
    splits, groups, smoothing, potentials, integrate
        As for `split_lrt`.
    alpha : float, default 0.05
        The level of the test.
    random_seed, progressbar, cores
        As for `split_lrt`.

    Returns
    -------
    ModelCheck
        The e-value, the decision, each direction's evidence, and what to change.

    Raises
    ------
    UnsupportedModelError
        If an outcome has no CDF.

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
    read, _, whole = preparation.read(
        None, model, preparation.Options("auto", groups, potentials, integrate)
    )
    read.alternative.predictions()  # An outcome with no CDF is refused before anything is fitted.
    typical = screening.typical_points(read.likelihood(read.alternative))[0]
    coarse = _coarse_steps(read, typical)
    if coarse and not isinstance(smoothing, Smoothing):
        read, whole = _as_rounded(read, whole, coarse)
    compiled, functions = read.alternative, read.alternative.predictions()
    kept = bambi.kept_rows(read.model) if bambi.is_bambi(read.model) else np.ones(0, dtype=bool)
    frame = read.model.data[kept] if len(kept) else {}
    added = [
        replace(each, values=each.values[kept]) if len(each.values) == len(kept) else each
        for each in reader.given(covariates, compiled, frame)
    ]
    dist_names = [dist_name(obs.dist) for obs in compiled.model_graph.observed]
    outcomes = whole.likelihood.outcomes
    _check_rows(whole.likelihood, added, dist_names)
    discrete = ["float" not in obs.value.dtype for obs in compiled.model_graph.observed]
    steps = [
        obs.step or float(d) for obs, d in zip(compiled.model_graph.observed, discrete, strict=True)
    ]
    binary = [each == "Bernoulli" for each in dist_names]
    counts = [
        d and f not in ("Bernoulli", "Censored") for d, f in zip(discrete, dist_names, strict=True)
    ]
    directions = []
    for i, outcome in enumerate(outcomes):
        along = reader.collect(compiled, i, outcome, added, frame)
        varies = bool(read.rewritten.effects) or sum(each.in_model for each in along) > 1
        along += [Covariate(FITTED_MEAN, np.zeros(0), in_model=True)] * (
            varies and compiled.model_graph.observed[i].dependence == "none"
        )
        prefix = f"{outcome.name}: " * (len(outcomes) > 1)
        found = list(_directions(i, outcome, along, binary[i], counts[i]))
        if outcome.name in coarse and not steps[i]:
            found = [each for each in found if each.kind != "modes"]  # They would be the grid's.
        directions += [replace(each, name=prefix + each.name) for each in found]

    predictor, plain = functions.bind(counts), read.likelihood(compiled)
    some = plain.on().sample(500, np.random.default_rng(0))
    # A hand-written law of counts may hold them as floats.
    gaps = [s or float(is_counts) for s, is_counts in zip(steps, _hold_counts(plain), strict=True)]
    predictor.check_cdfs(typical, some, np.zeros(compiled.transform.n_effects), gaps)
    comparison = Comparison.of(read, read, whole, smoothing, seed)
    suspects = exposures.candidates(whole.model.model_graph, whole.likelihood)
    fitted = comparison.full_fit.z if comparison.full_fit else typical
    exposures.refuse_survival(whole.likelihood, suspects, fitted, exposures.SURE)
    if screening.has_lags(reader.as_columns(whole.likelihood, added), outcomes):
        comparison = replace(comparison, alternative=replace(comparison.alternative, ordered=True))
    plan = design.design(
        read, comparison, scheme, whole.region.dimension, seed, by_row=True, plug_in=True
    )
    check = Check(
        **vars(plan.experiment),
        predictor=predictor,
        directions=directions,
        steps=steps,
        binary=binary,
    )
    prepared = design.prepare(read, read, replace(plan, experiment=check), cores, progressbar)
    fits = prepared.maximised(cores, progressbar)
    log_denominators = np.array([fit.log_likelihood for fit in fits])

    log_numerators: Any = prepared.fits.numerators
    logs = evalues.log_ratio([top.directions for top in log_numerators], log_denominators[:, None])
    # Sorting is no fault of the model. Lowering an e-value is valid, whatever led to it.
    unordered = [
        i
        for i, outcome in enumerate(outcomes)
        if not check.alternative.ordered and ordering.sorted_rows(outcome.first_values)
    ]
    logs[:, [d.variable in unordered and d.name.endswith(ROW_ORDER) for d in directions]] = -np.inf
    values = [evalues.log_mean(column) for column in logs.T]
    ranked = np.argsort(np.negative(values), kind="stable")
    best = log_numerators[int(logs[:, ranked[0]].argmax())]
    if evalues.log_mean(values) >= -np.log(alpha):
        exposures.refuse_survival(whole.likelihood, suspects, fitted, exposures.LIKELY)
    rounded = tuple(
        f"`{obs.name}`, which is taken as rounded to steps of {obs.step:g}"
        for obs in compiled.model_graph.observed
        if obs.step
    )
    return ModelCheck(
        directions={directions[j].name: values[j] for j in ranked},
        findings=findings(check, best, [directions[j] for j in ranked[:DESCRIBED]]),
        alpha=alpha,
        model=whole.statement,
        splits=check.splits,
        log_e_values=np.array([evalues.log_mean(line) for line in logs]),
        log_denominators=log_denominators,
        sorted_by=tuple(outcomes[i].name for i in unordered),
        estimates=tuple(top.point for top in log_numerators),
        smoothing=prepared.smoothing,
        bandwidths=prepared.bandwidths,
        report=replace(design.with_lifted(prepared.report, fits), rounded=rounded),
        random_seed=seed,
    )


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
            given = terms if read.likelihood(read.alternative).latent is None else terms + 1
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


def _directions(
    variable: int, outcome: Outcome, along: list[Covariate], binary: bool, counts: bool
) -> Iterator[Direction]:
    """List the directions for one variable. They depend on the model and never on an outcome."""
    for kind, name in SHAPES.items():
        if kind == "level" or (counts if kind == "zeros" else not binary):
            yield Direction(name, variable, kind)
    own = tuple(each for each in along if each.in_model and each.values.size)
    adjust = own if len(own) < len(outcome) / 20 else ()
    taken: set[str] = set()
    for each in (*along, Covariate(ROW_ORDER, np.arange(float(outcome.length)))):
        name = each.name
        while name in taken:
            name += "′"
        taken.add(name)
        yield Direction(
            f"trend along {name}", variable, "trend", each, adjust * (not each.in_model)
        )
        if not binary:
            yield Direction(f"spread along {name}", variable, "spread", each)
