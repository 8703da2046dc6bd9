"""The directions in which a model is checked. They depend on the model, never on an outcome."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pymc_universal._check.findings import ROW_ORDER
from pymc_universal._check.method import FITTED_MEAN, Direction
from pymc_universal._check.tilts import Kind
from pymc_universal._likelihood.outcome import Outcome
from pymc_universal._model.analysis import covariates
from pymc_universal._model.analysis.covariates import Covariate
from pymc_universal._model.dists import dist_name, support_ndim
from pymc_universal._model.model_graph import ObservedRV
from pymc_universal._model.preparation import PreparedModel

SHAPES: dict[Kind, str] = {
    "level": "level",
    "dispersion": "dispersion",
    "tails": "shape: tails",
    "skew": "shape: skew",
    "modes": "shape: extra modes",
    "zeros": "excess zeros",
}
#: The weight of each of those, and the most that they may have together.
SHAPE_WEIGHT, SHAPES_SHARE = 0.11, 0.55


def directions_of(
    model: PreparedModel, added: list[Covariate], frame: Mapping[Any, Any], coarse: Collection[str]
) -> list[Direction]:
    """List them for every variable. Those in `coarse` were recorded on a grid."""
    compiled, directions = model.alternative, []
    outcomes = model.likelihood(model.restricted).outcomes
    for i, (obs, outcome) in enumerate(zip(compiled.model_graph.observed, outcomes, strict=True)):
        along = covariates.collect(compiled, i, outcome, added, frame)
        varies = bool(model.rewritten.effects) or sum(each.in_model for each in along) > 1
        if varies and obs.dependence == "none":
            along.append(Covariate(FITTED_MEAN, np.zeros(0), in_model=True))
        prefix = f"{outcome.name}: " if len(outcomes) > 1 else ""
        for each in _directions(i, outcome, along, is_binary(obs), is_count(obs)):
            # The modes would be the grid's.
            if not (each.kind == "modes" and outcome.name in coarse and not step_of(obs)):
                directions.append(replace(each, name=prefix + each.name))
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


def _directions(
    variable: int, outcome: Outcome, along: list[Covariate], binary: bool, counts: bool
) -> Iterator[Direction]:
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
            f"trend along {name}", variable, "trend", each, () if each.in_model else adjust
        )
        if not binary:
            yield Direction(f"spread along {name}", variable, "spread", each)


def weights_of(directions: Sequence[Direction]) -> np.ndarray:
    """Share out the e-value, so that many covariates do not drown a fault of shape."""
    is_shape = np.array([each.along is None for each in directions])
    each = max(min(SHAPE_WEIGHT, SHAPES_SHARE / is_shape.sum()), 1 / len(directions))
    if is_shape.all():
        return np.full(len(directions), 1 / len(directions))
    return np.where(is_shape, each, (1 - each * is_shape.sum()) / (~is_shape).sum())
