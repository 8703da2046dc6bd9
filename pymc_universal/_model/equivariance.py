"""Proof from the graph that a model can shift and stretch along with its outcomes."""

from dataclasses import dataclass

import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_universal._model import graph, ops
from pymc_universal._model.chart import Chart
from pymc_universal._model.laws import arguments, family, nested, parts
from pymc_universal._model.program import Bound, Program, compiling
from pymc_universal._model.reading import Unknown
from pymc_universal._model.structure import is_affine

#: The places of the location and the scale among a distribution's arguments.
LOCATION_SCALE = {
    "Cauchy": (0, 1),
    "Gumbel": (0, 1),
    "Laplace": (0, 1),
    "Logistic": (0, 1),
    "Moyal": (0, 1),
    "Normal": (0, 1),
    "SkewNormal": (0, 1),
    "StudentT": (1, 2),
}


@dataclass(frozen=True)
class Locations:
    """A location-scale model.

    Attributes
    ----------
    program : Bound
        From `z`, `pinned` and the effects, to each variable's locations, with the components of a
        mixture along a last axis.
    linear : list of str
        The variables in which they are all affine, whatever the others are.
    free_scales : bool
        Whether all the scales can be multiplied by any one number.
    """

    program: Bound
    linear: list[str]
    free_scales: bool


def locations(chart: Chart) -> Locations | None:
    """Read a model whose locations, scales and shapes have separate parameters, if it is one."""
    reading, by_variable, scales, shapes = chart.reading, [], [], []
    for seen in reading.observed:
        if seen.term is not None or seen.axis:
            return None
        columns = []
        for law in nested(seen.law):
            if family(law) == "Mixture":
                shapes.append(law.owner.inputs[-len(parts(law)) - 1])
                continue
            if family(law) not in LOCATION_SCALE:
                return None
            given, (location, scale) = arguments(law), LOCATION_SCALE[family(law)]
            batched = family(seen.law) == "Mixture" and len(parts(seen.law)) == 1
            column = given[location] if batched else given[location][..., None]
            columns.append(column + pt.zeros(seen.data.shape, "float64")[..., None])
            scales.append(given[scale])
            shapes += [each for i, each in enumerate(given) if i not in (location, scale)]
        by_variable.append(pt.concatenate(columns, axis=-1))
    groups = [reading.parents(*graphs) for graphs in (by_variable, scales, shapes)]
    if len({each for group in groups for each in group}) < sum(map(len, groups)):
        return None
    linear: list[Unknown] = []
    for unknown in groups[0]:
        moving = graph.dependents(by_variable, [each.value for each in (*linear, unknown)])
        if "float" in unknown.value.dtype and all(is_affine(each, moving) for each in by_variable):
            linear.append(unknown)
    moving = graph.dependents(scales, [unknown.value for unknown in reading.unknowns])
    routes = {_route(scale, moving) for scale in scales}
    # One parameter cannot stretch two different functions of itself alike.
    free = None not in routes and len({route[0] for route in routes if route}) == len(routes)
    with compiling():
        program = Program([chart.z, chart.pinned, chart.effects], chart.express(by_variable))
    return Locations(program.bind(), [unknown.name for unknown in linear], free)


def _route(scale: Variable, moving: set[Variable]) -> tuple | None:
    """Return the variable that can give a scale any size, and the functions it goes through."""
    if scale not in moving:
        return None
    if scale.owner is None:
        return (scale,)
    name, inputs = graph.op_name(scale), graph.value_inputs(scale)
    varying = [each for each in inputs if each in moving]
    if len(varying) != 1 or (route := _route(varying[0], moving)) is None:
        return None
    first = varying[0] is inputs[0]
    if name in ops.REARRANGING | {"Cast", "Second", "Mul"} or (name == "TrueDiv" and first):
        return route
    if name == "Exp":
        bare = varying[0]
        while graph.op_name(bare) in ops.REARRANGING:
            bare = bare.owner.inputs[0]
        return (*route, name) if bare.owner is None else None
    if name in ("Sqrt", "Reciprocal", "TrueDiv"):
        return (*route, name)
    exponent = graph.unwrapped(inputs[-1])
    if name == "Pow" and first and graph.is_data(exponent) and all(inputs[1].broadcastable):
        return (*route, graph.data_value(exponent).item())
    return None
