"""Parameters at which the likelihood jumps: the thresholds in comparisons."""

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import walk

from pymc_universal._core.errors import UnsupportedModelError
from pymc_universal._likelihood.functions import BoundFunction
from pymc_universal._likelihood.parameters import Parameters
from pymc_universal._model.analysis.terms import ORDER, is_support_edge
from pymc_universal._model.analysis.transform import ParameterTransform
from pymc_universal._model.graphs import graph
from pymc_universal._model.graphs.dists import is_normalised, nested
from pymc_universal._model.graphs.functions import CompiledFunction, evaluate
from pymc_universal._model.read.model_graph import ModelGraph

ROUNDING = {
    "Argmax", "Ceil", "Floor", "IntDiv", "RoundHalfAwayFromZero", "RoundHalfToEven", "Trunc",
}  # fmt: skip
COMPARING = {*ORDER, "Sign"}


def comparisons(transform: ParameterTransform) -> list[Variable]:
    """Find the comparisons with a continuous parameter that make a jump or a kink."""
    model_graph = transform.model_graph
    smooth = [var for var in model_graph.unknowns if "float" in var.dtype]
    dists = [obs.dist for obs in model_graph.observed if obs.dist is not None]
    terms = [obs.log_density() for obs in model_graph.observed if not is_normalised(obs.dist)]
    moving = graph.dependents([*dists, *terms], smooth)

    def expand(var: Variable) -> list[Variable]:
        inputs = graph.value_inputs(var) if var in moving else []
        if graph.is_parameter_check(var):
            return inputs[:1]
        name = graph.op_name(var)
        if name in ORDER:
            return []
        if name == "Switch" and inputs and (_is_kink(var) or is_support_edge(var)):
            return inputs[1:]
        return inputs

    found = []
    for var in (var for var in walk(dists, expand) if var in moving):
        name = graph.op_name(var)
        to_integer = name == "Cast" and "int" in var.dtype and "float" in var.owner.inputs[0].dtype
        if name in ROUNDING or to_integer:
            raise _jumps(model_graph, var)
        if name == "Sign" and not _is_threshold(var, moving) and _restores_sign(var, dists):
            continue
        if name not in COMPARING:
            continue
        if _is_threshold(var, moving) or not _is_seam(var, dists, transform):
            found.append(var)
    # A hand-written density has branches of its own, and a switchpoint may be among them.
    on_outcomes = graph.dependents(terms, model_graph.outcomes)
    for var in walk(terms, expand):
        compares = var in moving and graph.op_name(var) in COMPARING and var not in on_outcomes
        if compares and var not in found and _is_threshold(var, moving):
            found.append(var)
    return found


def _sides(comparison: Variable) -> list[Variable]:
    sides = comparison.owner.inputs
    return sides if len(sides) == 2 else [sides[0], pt.zeros_like(sides[0])]


def _is_threshold(comparison: Variable, moving: set[Variable]) -> bool:
    """Tell whether one parameter is compared with a column of data, as a switchpoint is."""
    parts: list[Variable] = []
    for side in comparison.owner.inputs:
        side = graph.unwrapped(side)
        parts += side.owner.inputs if side in moving and graph.op_name(side) == "Sub" else [side]
    varying = [graph.unwrapped(part) for part in parts if part in moving]
    if len(varying) != 1 or all(comparison.broadcastable):
        return False
    has_column = any(part not in moving and not all(part.broadcastable) for part in parts)
    return has_column and graph.unrearranged(varying[0]).owner is None


def _restores_sign(sign: Variable, dists: list[Variable]) -> bool:
    """Recognise `sign(x) * f(x)`, by which PyMC keeps a negative scale negative."""
    (x,) = sign.owner.inputs
    users = [
        var
        for var in graph.sources(dists)
        if any(graph.unwrapped(each) is sign for each in graph.value_inputs(var))
        and graph.unwrapped(var) is not sign
    ]
    return all(
        graph.op_name(var) == "Mul" and x in graph.sources([var], stop=[sign]) for var in users
    )


def _is_seam(comparison: Variable, dists: list[Variable], transform: ParameterTransform) -> bool:
    """Tell whether both branches agree where the sides are equal, as in PyMC's own Normal CDF."""
    given = [
        var
        for dist in dists
        for each in nested(dist)
        for var in each.owner.inputs
        if not graph.is_random(var) and comparison in graph.sources([var])
    ]
    first, second = _sides(comparison)
    for side, other in ((first, second), (second, first)):
        axes = zip(other.broadcastable, side.broadcastable, strict=True)
        if any(side_is_one and not other_is_one for other_is_one, side_is_one in axes):
            continue
        level = {side: pt.zeros_like(side, dtype="float64") + other}
        branches = [
            graph.rewrite(given, level | {comparison: pt.full_like(comparison, outcome)})
            for outcome in (0, 1)
        ]
        agree = [pt.allclose(*pair, equal_nan=True) for pair in zip(*branches, strict=True)]
        if evaluate(transform.anywhere(pt.all(agree))):
            return True
    return False


def _is_kink(switch: Variable) -> bool:
    """Recognise a maximum or an absolute value that is written as a switch."""
    condition, *branches = map(graph.unwrapped, switch.owner.inputs)
    if graph.op_name(condition) not in ORDER:
        return False
    sides = [side for side in map(graph.unwrapped, condition.owner.inputs) if side.owner]
    return any(side in branches for side in sides)


def _jumps(model_graph: ModelGraph, var: Variable) -> UnsupportedModelError:
    names = ", ".join(f"`{free_rv.name}`" for free_rv in model_graph.parents(var))
    return UnsupportedModelError(
        f"The likelihood jumps as {names} change, at places that cannot be listed. Compare one "
        "parameter directly with the data, make it discrete, or use a smooth step "
        "such as a sigmoid."
    )


def differences(transform: ParameterTransform, found: list[Variable]) -> CompiledFunction:
    """Compile what is compared with 0, for all the comparisons as one vector."""
    vectors = [pt.atleast_1d(pt.sub(*_sides(var))).ravel() for var in found]
    return transform.function([pt.concatenate(vectors)])


def thresholds(
    model_graph: ModelGraph, found: list[Variable], function: BoundFunction, parameters: Parameters
) -> dict[int, np.ndarray]:
    """Return, by coordinate of `z`, the values at which some comparison changes."""

    def at(natural: np.ndarray) -> np.ndarray:
        return np.array(function(parameters.base, natural)[0], dtype=float)

    centre = parameters.centre
    here = at(centre)
    claimed = 0
    crossings = {}
    for variable in parameters.variables.values():
        for offset in range(variable.natural.stop - variable.natural.start):
            step = np.arange(len(centre)) == variable.natural.start + offset
            size = 1 + abs(centre[step][0])
            slope = (at(centre + size * step) - here) / size
            if not (moved := slope != 0).any():
                continue
            claimed = claimed + moved
            straight = np.allclose(at(centre + 3 * size * step), here + 3 * size * slope)
            if not straight or variable.kind == "dependent" or np.max(claimed) > 1:
                raise _jumps(model_graph, found[0])
            values = np.unique(centre[step] - here[moved] / slope[moved])
            crossings[variable.unconstrained.start + offset] = values, variable, step
    if any(variable.kind != "elementwise" for _, variable, _ in crossings.values()):
        raise _jumps(model_graph, found[0])
    result = {}
    for j, (values, _, step) in crossings.items():
        inside = values[(values > parameters.lower[step]) & (values < parameters.upper[step])]
        points = (parameters.unconstrained(np.where(step, value, centre)) for value in inside)
        result[j] = np.sort([z[j] for z in points])
    return result
