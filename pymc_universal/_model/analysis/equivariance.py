"""Proof from the graph that a model can shift and stretch along with its outcomes."""

from dataclasses import dataclass

import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_universal._likelihood.functions import BoundFunction
from pymc_universal._model.analysis.linear import unknown_factor
from pymc_universal._model.analysis.transform import ParameterTransform
from pymc_universal._model.graphs import compat, graph
from pymc_universal._model.graphs.affine import is_affine
from pymc_universal._model.graphs.dists import (
    LOCATION_SCALE,
    arguments,
    dist_name,
    mixture_weights,
    nested,
    parts,
)
from pymc_universal._model.graphs.functions import CompiledFunction, compiling
from pymc_universal._model.read.model_graph import FreeRV


@dataclass(frozen=True)
class Locations:
    """A location-scale model.

    Attributes
    ----------
    function : BoundFunction
        From `z`, `fixed` and the effects, to each variable's locations, with the components of a
        mixture along a last axis.
    linear : list of str
        The variables in which they are all affine, whatever the others are.
    free_scales : bool
        Whether all the scales can be multiplied by any one number.
    """

    function: BoundFunction
    linear: list[str]
    free_scales: bool


def locations(transform: ParameterTransform) -> Locations | None:
    """Read a model whose locations, scales and shapes have separate parameters, if it is one."""
    model_graph = transform.model_graph
    by_variable = []
    scales = []
    shapes = []
    for obs in model_graph.observed:
        if obs.term is not None or obs.axis:
            return None
        columns = []
        for dist in nested(obs.dist):
            if dist_name(dist) == "Mixture":
                shapes.append(mixture_weights(dist))
                continue
            if dist_name(dist) not in LOCATION_SCALE:
                return None
            given = arguments(dist)
            location = given.pop(LOCATION_SCALE[dist_name(dist)])
            scales.append(given.pop(LOCATION_SCALE[dist_name(dist)]))
            shapes += given
            batched = dist_name(obs.dist) == "Mixture" and len(parts(obs.dist)) == 1
            column = location if batched else location[..., None]
            columns.append(column + pt.zeros(obs.data.shape, "float64")[..., None])
        by_variable.append(pt.concatenate(columns, axis=-1))
    groups = [model_graph.parents(*graphs) for graphs in (by_variable, scales, shapes)]
    if len({each for group in groups for each in group}) < sum(map(len, groups)):
        return None
    linear: list[FreeRV] = []
    for free_rv in groups[0]:
        moving = graph.dependents(by_variable, [each.value for each in (*linear, free_rv)])
        if free_rv.is_real and all(is_affine(each, moving) for each in by_variable):
            linear.append(free_rv)
    moving = graph.dependents(scales, [free_rv.value for free_rv in model_graph.free_rvs])
    routes = {_route(scale, moving) for scale in scales}
    # One parameter cannot stretch two different functions of itself alike.
    free = None not in routes and len({route[0] for route in routes if route}) == len(routes)
    with compiling():
        inputs = [transform.z, transform.fixed, transform.effects]
        function = CompiledFunction(inputs, transform.express(by_variable))
    return Locations(function.bind(), [free_rv.name for free_rv in linear], free)


def _route(scale: Variable, moving: set[Variable]) -> tuple[Variable, bool, float] | None:
    """Return the variable that can give a scale any size, whether it is a log, and its power."""
    factor, power = unknown_factor(scale, moving)
    while graph.op_name(factor) in compat.REARRANGING:  # One entry of an array will do.
        factor, inner = unknown_factor(factor.owner.inputs[0], moving)
        power *= inner
    is_log = graph.op_name(factor) == "Exp"
    root = graph.unrearranged(factor.owner.inputs[0]) if is_log else factor
    return (root, is_log, power) if root.owner is None and root in moving and power else None
