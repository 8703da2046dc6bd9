"""Group effects, written in terms of standard variables."""

from collections.abc import Mapping
from dataclasses import replace

import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_universal._model import graph
from pymc_universal._model.dists import arguments, dist_name, redrawn, support_ndim
from pymc_universal._model.model_graph import FreeRV, ModelGraph


def standardised(
    model_graph: ModelGraph, shapes: Mapping[str, tuple[int, ...]], *, integrate: bool
) -> ModelGraph:
    """Write effects as a location plus a scale times a standard variable.

    A scale of 0 then collapses them, as the user means it to.
    """
    for name in [free_rv.name for free_rv in model_graph.free_rvs if free_rv.name in shapes]:
        free_rv = next(u for u in model_graph.free_rvs if u.name == name)
        if not (integrate or model_graph.parents(free_rv.prior)):
            continue
        value = pt.TensorType("float64", shapes[name])(name=name)
        prior, expression = _standard(free_rv.prior, value)
        standard = FreeRV(f"{name} (standardised)", value, prior, hidden=True)
        expression = free_rv.value.type.filter_variable(expression.astype(free_rv.value.dtype))
        free_rvs, effects = list(model_graph.free_rvs), list(model_graph.effects)
        if integrate:
            effects.append(standard)
        else:
            free_rvs.insert(free_rvs.index(free_rv), standard)
        deterministics = model_graph.deterministics | {name: free_rv.value}
        model_graph = replace(
            model_graph, free_rvs=free_rvs, effects=effects, deterministics=deterministics
        ).substituted({free_rv.value: expression})
    return model_graph


def _standard(prior: Variable, value: Variable) -> tuple[Variable, Variable]:
    size = value.type.shape
    kind, normal = dist_name(prior), pm.Normal.dist(size=size)
    if kind == "ZeroSumNormal":
        for axis in range(-support_ndim(prior), 0):
            value = value - value.mean(axis=axis, keepdims=True)
        return normal, arguments(prior)[0] * value
    *shape, location, scale = arguments(prior)
    if kind == "MvNormal":
        return normal, location + (_factor(scale) * value[..., None, :]).sum(axis=-1)
    units = [pt.ones((1,) * each.ndim, each.dtype) * k for k, each in enumerate((location, scale))]
    standard = redrawn(prior, [*shape, *units], size)
    return standard, location + scale * value


def _factor(covariance: Variable) -> Variable:
    """Return a covariance's square root: the user's own if any, as it may be singular."""
    inner = graph.unwrapped(covariance)
    if graph.op_name(inner) == "Dot" and inner.ndim == 2:
        left, right = inner.owner.inputs
        transposed = graph.op_name(right) == "DimShuffle" and right.owner.op.new_order == (1, 0)
        if transposed and right.owner.inputs[0] is left:
            return left
    return pt.linalg.cholesky(covariance, on_error="nan")
