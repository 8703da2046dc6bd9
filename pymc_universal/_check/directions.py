"""The directions in which a model is checked. They depend on the model, never on an outcome."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pymc_universal._check import serial
from pymc_universal._check.advice import ROW_ORDER, Family
from pymc_universal._check.method import FITTED_MEAN, Direction
from pymc_universal._check.tilts import Kind
from pymc_universal._likelihood.outcome import Outcome
from pymc_universal._model.diagnostics import covariates
from pymc_universal._model.diagnostics.covariates import Covariate
from pymc_universal._model.graphs.dists import POSITIVE, describe, dist_name, nested, support_ndim
from pymc_universal._model.prepare.preparation import PreparedModel
from pymc_universal._model.read import bambi
from pymc_universal._model.read.model_graph import ObservedRV

SHAPES: dict[Kind, str] = {
    "level": "level",
    "dispersion": "dispersion",
    "tails": "shape: tails",
    "skew": "shape: skew",
    "modes": "shape: extra modes",
    "zeros": "excess zeros",
}
#: The weight of each of those, and the most that they may have together.
SHAPE_WEIGHT = 0.11
SHAPES_SHARE = 0.55
MIN_SERIAL_ROWS = 10
#: A covariate in the order of the rows stands for it, if no value has over this share of them.
LARGEST_TIE = 0.05
BOUNDED = ("Beta", "Dirichlet", "Kumaraswamy", "LogitNormal", "Triangular", "Uniform")
SUCCESSES = ("BetaBinomial", "Binomial", "DirichletMultinomial", "Multinomial")


def directions_of(
    model: PreparedModel, added: list[Covariate], frame: Mapping[Any, Any], coarse: Collection[str]
) -> list[Direction]:
    """List them for every variable. Those in `coarse` were recorded on a grid."""
    compiled = model.alternative
    directions = []
    outcomes = model.likelihood(model.restricted).outcomes
    has_serial = serial.applies(model.likelihood(compiled))
    terms = bambi.formula_terms(model.model) if bambi.is_bambi(model.model) else []
    for i, (obs, outcome) in enumerate(zip(compiled.model_graph.observed, outcomes, strict=True)):
        along = covariates.collect(compiled, i, outcome, added, frame, terms)
        n_columns = sum(each.basis_size or each.in_model for each in along)
        varies = bool(model.rewritten.effects) or n_columns > 1
        if varies and obs.dependence == "none":
            along.append(Covariate(FITTED_MEAN, np.zeros(0), in_model=True))
        prefix = f"{outcome.name}: " if len(outcomes) > 1 else ""
        for each in _directions(i, outcome, along, is_binary(obs), is_count(obs)):
            # The modes would be the grid's.
            if not (each.kind == "modes" and outcome.name in coarse and not step_of(obs)):
                directions.append(replace(each, name=prefix + each.name))
        if has_serial and obs.dependence == "none" and len(outcome) >= MIN_SERIAL_ROWS:
            directions.append(Direction(prefix + serial.NAME, i, "serial"))
    return directions


def shapes_only() -> list[Direction]:
    """List the directions for one continuous variable, with no covariates."""
    return [Direction(name, 0, kind) for kind, name in SHAPES.items() if kind != "zeros"]


def step_of(obs: ObservedRV) -> float:
    """Return the step between a variable's possible values; 0 if it is continuous."""
    return obs.step or float("float" not in obs.value.dtype)


def is_binary(obs: ObservedRV) -> bool:
    """Tell whether a variable has only two values, so that only its mean can be wrong."""
    return dist_name(obs.dist) == "Bernoulli"


def is_count(obs: ObservedRV) -> bool:
    """Tell whether a variable may have too many zeros."""
    return (
        "float" not in obs.value.dtype
        and dist_name(obs.dist) not in ("Bernoulli", "Censored")
        and not support_ndim(obs.dist)
    )


def family_of(obs: ObservedRV, outcome: Outcome) -> Family:
    """Tell what kind of outcome a variable is, for the wording of advice and for nothing else."""
    if is_binary(obs):
        return "binary"
    names = {name for dist in nested(obs.dist) for name in (dist_name(dist), describe(dist))}
    is_positive = bool(names.intersection(POSITIVE))
    if "Unknown" in names and outcome.values.min() > 0:
        is_positive = True
    if dist_name(obs.dist) == "Censored" and is_positive and _is_censored_above(outcome):
        return "lifetimes"
    if "float" not in obs.value.dtype:
        if "Categorical" in names:
            return "categories"
        return "successes" if names.intersection(SUCCESSES) else "counts"
    if names.intersection(BOUNDED):
        return "bounded"
    return "positive" if is_positive else "real"


def _is_censored_above(outcome: Outcome) -> bool:
    """Tell lifetimes from measurements whose censored values all lie at a limit of detection."""
    y = outcome.values
    seen = outcome.continuous
    return not seen.any() or bool((y[~seen] > np.median(y[seen])).any())


def _runs_with_the_rows(covariate: Covariate) -> bool:
    if covariate.categorical or covariate.values.ndim != 1 or not covariate.values.size:
        return False
    steps = np.diff(covariate.values)
    counts = np.unique(covariate.values, return_counts=True)[1]
    # No value may fill so many rows that a trend among them would go unseen.
    is_fine = counts.max() <= LARGEST_TIE * counts.sum()
    return bool(is_fine and ((steps >= 0).all() or (steps <= 0).all()))


def _directions(
    variable: int, outcome: Outcome, along: list[Covariate], binary: bool, counts: bool
) -> Iterator[Direction]:
    for kind, name in SHAPES.items():
        if kind == "level" or (counts if kind == "zeros" else not binary):
            yield Direction(name, variable, kind)
    own = tuple(each for each in along if each.in_model and each.values.size)
    adjust = own if len(own) < len(outcome) / 20 else ()
    taken: set[str] = set()
    if not any(map(_runs_with_the_rows, along)):
        along = [*along, Covariate(ROW_ORDER, np.arange(float(outcome.length)))]
    for each in along:
        name = each.name
        while name in taken:
            name += "′"
        taken.add(name)
        absorbing = () if each.in_model else adjust
        yield Direction(f"trend along {name}", variable, "trend", each, absorbing)
        if not binary:
            yield Direction(f"spread along {name}", variable, "spread", each)


def weights_of(directions: Sequence[Direction]) -> np.ndarray:
    """Share out the e-value, so that many covariates do not drown a fault of shape."""
    is_shape = np.array([each.kind in SHAPES for each in directions])
    each = max(min(SHAPE_WEIGHT, SHAPES_SHARE / is_shape.sum()), 1 / len(directions))
    if is_shape.all():
        return np.full(len(directions), 1 / len(directions))
    return np.where(is_shape, each, (1 - each * is_shape.sum()) / (~is_shape).sum())
