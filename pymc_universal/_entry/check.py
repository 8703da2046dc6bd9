"""Testing a model with no rival in hand."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm

from pymc_universal._entry import preparation, subject
from pymc_universal._entry.comparison import Comparison
from pymc_universal._errors import UnsupportedModelError
from pymc_universal._model.checking import covariates as reader
from pymc_universal._model.checking.covariates import Covariate
from pymc_universal._model.forms import bambi
from pymc_universal._model.likelihood import Likelihood
from pymc_universal._model.null import listed
from pymc_universal._model.outcome import Outcome
from pymc_universal._model.reading import family
from pymc_universal._numerics import arguments, evalues
from pymc_universal._numerics.departures.tilts import Kind
from pymc_universal._numerics.splits import SplitsLike, as_scheme
from pymc_universal._statistic.checking import FITTED_MEAN, Check, Direction
from pymc_universal._statistic.findings import ROW_ORDER, findings
from pymc_universal._statistic.results.check import ModelCheck
from pymc_universal._statistic.smoothing import Smoothing

SHAPES: dict[Kind, str] = {
    "level": "level",
    "dispersion": "dispersion",
    "tails": "shape: tails",
    "skew": "shape: skew",
    "modes": "shape: extra modes",
    "zeros": "excess zeros",
}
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
    read, _, whole = subject.read(
        None, model, subject.Options("auto", groups, potentials, integrate)
    )
    form, programs = read.alternative, read.alternative.predictions()
    frame = read.model.data if bambi.is_bambi(read.model) else {}
    added = reader.given(covariates, form, frame)
    families = [family(seen.law) for seen in form.reading.observed]
    outcomes = whole.likelihood.outcomes
    _check_rows(whole.likelihood, added, families)
    discrete = ["float" not in seen.value.dtype for seen in form.reading.observed]
    binary = [each == "Bernoulli" for each in families]
    counts = [
        d and f not in ("Bernoulli", "Censored") for d, f in zip(discrete, families, strict=True)
    ]
    directions = []
    for i, outcome in enumerate(outcomes):
        along = reader.collect(form, i, outcome, added, frame)
        varies = bool(read.source.effects) or sum(each.in_model for each in along) > 1
        along += [Covariate(FITTED_MEAN, np.zeros(0), in_model=True)] * (
            varies and form.reading.observed[i].dependence == "none"
        )
        prefix = f"{outcome.name}: " * (len(outcomes) > 1)
        found = _directions(i, outcome, along, binary[i], counts[i])
        directions += [replace(each, name=prefix + each.name) for each in found]

    comparison = Comparison.of(read, read, whole, smoothing, seed)
    if reader.hold_lags(whole.likelihood, added):
        comparison = replace(comparison, alternative=replace(comparison.alternative, ordered=True))
    plan = preparation.design(
        read, comparison, scheme, whole.region.dimension, seed, by_row=True, plug_in=True
    )
    check = Check(
        **vars(plan.experiment),
        predictor=programs.bind(counts),
        directions=directions,
        discrete=discrete,
        binary=binary,
    )
    prepared = preparation.prepare(read, read, replace(plan, experiment=check), cores, progressbar)
    bottoms = np.array([fit.log_likelihood for fit in prepared.maximised(cores, progressbar)])

    tops: Any = prepared.fits.numerators
    logs = evalues.log_ratio([top.directions for top in tops], bottoms[:, None])
    # Sorting is no fault of the model. Lowering an e-value is valid, whatever led to it.
    unordered = [
        i
        for i, outcome in enumerate(outcomes)
        if not check.alternative.ordered
        and reader.is_sorted(outcome.values.reshape(len(outcome), -1)[:, 0])
    ]
    logs[:, [d.variable in unordered and d.name.endswith(ROW_ORDER) for d in directions]] = -np.inf
    values = [evalues.log_mean(column) for column in logs.T]
    ranked = np.argsort(np.negative(values), kind="stable")
    best = tops[int(logs[:, ranked[0]].argmax())].z
    return ModelCheck(
        directions={directions[j].name: values[j] for j in ranked},
        findings=findings(check, best, [directions[j] for j in ranked[:DESCRIBED]]),
        alpha=alpha,
        model=whole.statement,
        splits=check.splits,
        log_e_values=np.array([evalues.log_mean(line) for line in logs]),
        log_denominators=bottoms,
        sorted_by=tuple(outcomes[i].name for i in unordered),
        estimates=tuple(top.point for top in tops),
        smoothing=prepared.smoothing,
        bandwidths=prepared.bandwidths,
        handling=prepared.handling,
        random_seed=seed,
    )


def _check_rows(likelihood: Likelihood, added: list[Covariate], families: list[str]) -> None:
    lengths = [outcome.length for outcome in likelihood.outcomes]
    for each in added:
        if len(each.values) not in lengths:
            raise ValueError(
                f"The covariate `{each.name}` has {len(each.values):,} values, but the data have "
                f"{listed(lengths)} rows."
            )
    for outcome, name in zip(likelihood.outcomes, families, strict=True):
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
