"""Models with Normal outcomes: their means and scales, and proof that some are linear models."""

from collections.abc import Collection

import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_universal._model.analysis.transform import ParameterTransform
from pymc_universal._model.graphs import graph
from pymc_universal._model.graphs.affine import is_affine
from pymc_universal._model.graphs.dists import arguments, describe, dist_name
from pymc_universal._model.graphs.functions import CompiledFunction
from pymc_universal._model.read.model_graph import ModelGraph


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
    scales = {_unweighted(arguments(dist)[1], moving | with_effects) for dist in dists}
    if len(scales) > 1 or any(
        s is not None and (s in with_effects or not all(s.broadcastable)) for s in scales
    ):
        return "it has more than one unknown scale"
    return ""


def _unweighted(scale: Variable, moving: set[Variable]) -> Variable | None:
    """Strip the known factors from a scale."""
    scale = graph.unwrapped(scale)
    if scale not in moving:
        return None
    varying = [each for each in graph.value_inputs(scale) if each in moving]
    name = graph.op_name(scale)
    multiplies = name == "Mul" or (name == "TrueDiv" and varying == scale.owner.inputs[:1])
    if multiplies and len(varying) == 1:
        return _unweighted(varying[0], moving)
    return scale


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
