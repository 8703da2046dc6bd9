"""Models with Normal outcomes: their means and scales, and proof that some are linear models."""

from collections.abc import Callable, Collection

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Constant, Variable

from pymc_universal._model.analysis.transform import Centres, ParameterTransform
from pymc_universal._model.graphs import compat, graph
from pymc_universal._model.graphs.affine import is_affine
from pymc_universal._model.graphs.dists import arguments, describe, dist_name
from pymc_universal._model.graphs.functions import CompiledFunction, compiling, evaluate
from pymc_universal._model.read.model_graph import ModelGraph

#: The step over which an affine function's slope is measured, so that its constant costs no digits.
LONG_STEP = 2.0**100


def slopes(
    function: Callable[[np.ndarray], np.ndarray], at: np.ndarray, moves: np.ndarray | None = None
) -> np.ndarray:
    """Return the slopes of an affine function of a vector. Shape (n_values, n_moves).

    `moves` has shape (len(at), n_moves). By default there is one along each coordinate.
    """
    here = function(at)
    found = np.empty((len(here), len(at) if moves is None else moves.shape[1]), order="F")
    for j in range(found.shape[1]):
        move = np.arange(len(at)) == j if moves is None else moves[:, j]
        found[:, j] = (function(at + LONG_STEP * move) - here) / LONG_STEP
    return found


def not_normal(model_graph: ModelGraph) -> str:
    """Say why the outcomes are not independent Normals given the parameters, if they are not."""
    for obs in model_graph.observed:
        if dist_name(obs.dist) != "Normal" or obs.term is not None:
            return f"`{obs.name}` is {describe(obs.dist)}, not Normal"
    if model_graph.reads_outcomes:
        return "one observed variable depends on another"
    return ""


def not_linear(model_graph: ModelGraph, fixed_names: Collection[str] = ()) -> str:
    """Say why a model is not a linear one with a single scale, once some variables are fixed."""
    if reason := not_normal(model_graph):
        return reason
    dists = [obs.graph for obs in model_graph.observed]
    free = [each.value for each in model_graph.free_rvs if each.name not in fixed_names]
    moving = graph.dependents(dists, free)
    with_effects = graph.dependents(dists, [each.value for each in model_graph.effects])
    if any("float" not in each.dtype for each in set(free) & set(graph.sources(dists))):
        return "it has a discrete parameter"
    means = [arguments(dist)[0] for dist in dists]
    if not all(is_affine(mean, moving) and is_affine(mean, with_effects) for mean in means):
        return "its mean is not linear in its parameters"
    if not has_one_scale(model_graph, fixed_names):
        return "it has more than one unknown scale"
    return ""


def mean_names(model_graph: ModelGraph) -> list[str]:
    """Name the variables on which a Normal model's mean depends."""
    means = (arguments(obs.graph)[0] for obs in model_graph.observed)
    return [each.name for each in model_graph.parents(*means)]


def coefficient_names(model_graph: ModelGraph, pairs: list | None = None) -> list[str]:
    """Name the variables in which a Normal model's mean is affine, jointly with its effects.

    `pairs` has, for each observed variable, other graphs in place of its mean and its scale.
    """
    pairs = pairs or [arguments(obs.graph) for obs in model_graph.observed]
    means, scales = zip(*pairs, strict=True)
    in_scales = model_graph.parents(*scales)
    values = [each.value for each in model_graph.effects]
    names = []
    for free_rv in model_graph.parents(*means):
        moving = graph.dependents(means, [*values, free_rv.value])
        if free_rv not in in_scales and all(is_affine(mean, moving) for mean in means):
            values.append(free_rv.value)
            names.append(free_rv.name)
    return names


def has_one_scale(model_graph: ModelGraph, fixed_names: Collection[str] = ()) -> bool:
    """Tell whether Normal outcomes' scales are known, up to one factor for them all."""
    scales = [arguments(obs.graph)[1] for obs in model_graph.observed]
    if set(graph.sources(scales)) & {each.value for each in model_graph.effects}:
        return False
    free = [each.value for each in model_graph.free_rvs if each.name not in fixed_names]
    moving = graph.dependents(scales, free)
    if not all(scale in moving for scale in scales):
        return not any(scale in moving for scale in scales)
    (factor, power), *others = (unknown_factor(scale, moving) for scale in scales)
    are_same = all(graph.is_same(factor, other) and power == own for other, own in others)
    return are_same and _has_one_entry(factor, model_graph)


def power_in_scale(model_graph: ModelGraph, name: str) -> float:
    """Return the power of a free variable to which every Normal scale is proportional, or 0."""
    if not_normal(model_graph) or not has_one_scale(model_graph):
        return 0.0
    scale = arguments(model_graph.observed[0].graph)[1]
    values = {each.name: each.value for each in model_graph.free_rvs}
    factor, power = unknown_factor(scale, graph.dependents([scale], values.values()))
    return power if factor is values.get(name) else 0.0


def unknown_factor(scale: Variable, moving: set[Variable]) -> tuple[Variable, float]:
    """Return the variable and the power of it that a scale is a known multiple of, row by row."""
    scale = graph.unwrapped(scale)
    name = graph.op_name(scale)
    inputs = graph.value_inputs(scale)
    varying = [each for each in inputs if each in moving]
    if name == "Mul":
        # PyMC gives a scale the sign of its precision, and a negative one has no density.
        varying = [each for each in varying if graph.op_name(graph.unwrapped(each)) != "Sign"]
    if len(varying) != 1:
        return scale, 1.0
    is_first = varying[0] is inputs[0]
    power = {"Abs": 1.0, "Mul": 1.0, "Sqrt": 0.5, "Reciprocal": -1.0}.get(name)
    if name == "TrueDiv":
        power = 1.0 if is_first else -1.0
    elif name == "Pow" and is_first and _is_number(inputs[1]):
        power = graph.data_value(graph.unwrapped(inputs[1])).item()
    elif name in compat.REARRANGING and is_first and not all(scale.broadcastable):
        power = 1.0
    if power is None:
        return scale, 1.0
    factor, inner = unknown_factor(varying[0], moving)
    return factor, power * inner


def _is_number(var: Variable) -> bool:
    var = graph.unwrapped(var)
    return isinstance(var, Constant) and np.size(var.data) == 1


@compiling()
def _has_one_entry(var: Variable, model_graph: ModelGraph) -> bool:
    """Tell whether a variable is one number. The graph does not show the length of a dim."""
    if all(var.broadcastable):
        return True
    if any(size not in (1, None) for size in var.type.shape):
        return False
    if any(graph.is_data(each) and not all(each.broadcastable) for each in graph.sources([var])):
        return False
    return bool(evaluate(graph.rewrite([var.size], Centres(model_graph).stand_ins)[0]) == 1)


def has_known_scale(model_graph: ModelGraph, fixed_names: Collection[str] = ()) -> bool:
    """Tell whether no free variable bears on a Normal model's scale."""
    scales = [arguments(obs.graph)[1] for obs in model_graph.observed]
    return all(each.name in fixed_names for each in model_graph.parents(*scales))


def moments_function(transform: ParameterTransform) -> CompiledFunction:
    """Compile the mean and the scale of every outcome."""
    outputs = [
        each + pt.zeros(obs.data.shape, "float64")
        for obs in transform.model_graph.observed
        for each in arguments(obs.graph)
    ]
    return CompiledFunction(
        [transform.z, transform.fixed, transform.effects], transform.express(outputs), "numpy"
    )
