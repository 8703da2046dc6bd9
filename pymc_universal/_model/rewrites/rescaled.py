"""Outcomes that the model divides by a scale of their own, as a media-mix model does.

The scale was computed from all the outcomes, so a prior in the scaled units has seen D0. Each
variable that may carry those units gets a flat prior. An estimate, once put back in the original
units, then owes nothing to the scale.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import pymc as pm
from pytensor.graph.basic import Variable

from pymc_universal._model.graphs import compat, graph
from pymc_universal._model.graphs.affine import is_affine
from pymc_universal._model.graphs.dists import arguments, nested, parts
from pymc_universal._model.read.model_graph import FreeRV, ModelGraph


def _source(var: Variable) -> Variable:
    """Look through broadcasts, and through the conversion of an array with named dims."""
    var = graph.unwrapped(var)
    return _source(var.owner.inputs[0]) if graph.op_name(var) in compat.NAMING else var


def _quotients(graphs: Sequence[Variable], data: Collection[Variable]) -> Iterator[list[Variable]]:
    """Find each `pm.Data` that is divided by a smaller one, and that divisor."""
    for var in graph.sources(graphs):
        if graph.op_name(var) == "TrueDiv":
            pair = list(map(_source, var.owner.inputs))
            if set(pair) <= set(data) and pair[0].ndim > pair[1].ndim:
                yield pair


def described(model_graph: ModelGraph) -> tuple[str, ...]:
    """Say what the outcomes and the covariates are divided by, if the outcomes are."""
    data, outcomes = model_graph.data.values(), list(model_graph.outcomes.values())
    if not any(_quotients(outcomes, data)):
        return ()
    found = {}
    for values, scale in _quotients([*outcomes, *model_graph.graphs], data):
        sizes = ", ".join(f"{size:.6g}" for size in graph.data_value(scale).flat[:6])
        found[values] = f"`{values.name}` is divided by `{scale.name}` ({sizes})"
    return tuple(found.values())


def without_units(
    model_graph: ModelGraph, shapes: dict[str, tuple[int, ...]], effects: Collection[str]
) -> ModelGraph:
    """Give a flat prior to each variable that may be in the units of rescaled outcomes.

    Those are the ones in which an argument of the outcomes' law is affine, and the parameters of
    their populations. A population's own law is part of the likelihood, and so stays.
    """
    dists = [
        part
        for obs in model_graph.observed
        if any(_quotients([obs.data], model_graph.data.values()))
        for part in nested(obs.dist)
        if not parts(part)
    ]
    carriers = [
        each
        for each in model_graph.parents(*dists)
        if any(_is_affine_in(each, argument) for dist in dists for argument in arguments(dist))
    ]
    names = [each.name for each in model_graph.free_rvs]
    carriers += model_graph.ancestors([each.prior for each in carriers], through=names)
    free_rvs = [
        _flat(each, shapes[each.name]) if each in carriers and each.name not in effects else each
        for each in model_graph.free_rvs
    ]
    return replace(model_graph, free_rvs=free_rvs) if carriers else model_graph


def _is_affine_in(free_rv: FreeRV, expression: Variable) -> bool:
    moving = graph.dependents([expression], [free_rv.value])
    return expression in moving and is_affine(expression, moving)


def _flat(free_rv: FreeRV, shape: tuple[int, ...]) -> FreeRV:
    """Keep a variable positive if it was. One with two bounds is a share, which has no units."""
    transform = free_rv.transform or compat.default_transform(free_rv.prior)
    if not free_rv.is_real or getattr(transform, "name", "log") != "log":
        return free_rv
    prior = (pm.Flat if transform is None else pm.HalfFlat).dist(size=shape)
    return replace(free_rv, prior=prior)
