"""Arrays with a fixed distribution that stand for unseen data: factors, true covariates, frailties.

To maximise over one would leave no power, as it grows with the data. So it is integrated out. Its
fixed centre and spread may be only a vague prior, so they are set free unless the model has
parameters that stretch it already.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace

import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.traversal import toposort

from pymc_universal._model import compat, graph
from pymc_universal._model.compile.functions import evaluate
from pymc_universal._model.compile.rows import CoupledRows, Rows
from pymc_universal._model.dists import arguments, dist_name, redrawn, support_ndim
from pymc_universal._model.model_graph import FreeRV, ModelGraph, ObservedRV
from pymc_universal._model.rewrites import effects, latent_series

MIN_ROWS = 20  # a shorter array is taken for parameters


def marked(
    model_graph: ModelGraph, candidates: Collection[str], shapes: Mapping, stand_ins: Mapping
) -> ModelGraph:
    """Mark those of some arrays that are latent, and turn the rows to lie along them."""
    for name in candidates:
        array = next(each for each in model_graph.free_rvs if each.name == name)
        length = max(shapes[name])
        if length < MIN_ROWS or model_graph.parents(array.prior):
            continue
        if _is_frailty(model_graph, array):
            model_graph = _with(model_graph, array, _free_frailty(array))
            continue
        if not effects.is_gaussian(array.prior):
            continue
        axes = {obs: _row_axis(obs, length) for obs in _users(model_graph, array)}
        if not axes or -1 in axes.values():
            continue
        if latent_series.is_series(array.prior):
            model_graph = _with(model_graph, array, [replace(array, is_latent=True)])
        elif _is_by_row(model_graph, array, shapes[name].index(length), axes, stand_ins):
            observed = [replace(obs, axis=axes.get(obs, obs.axis)) for obs in model_graph.observed]
            is_free = dist_name(array.prior) != "Normal" or _is_stretched(model_graph, array)
            latent = [replace(array, is_latent=True)] if is_free else _set_free(array)
            model_graph = _with(replace(model_graph, observed=observed), array, latent)
    return model_graph


def _with(model_graph: ModelGraph, old: FreeRV, new: list[FreeRV]) -> ModelGraph:
    free_rvs = [each for u in model_graph.free_rvs for each in (new if u is old else [u])]
    return replace(model_graph, free_rvs=free_rvs)


def _children(model_graph: ModelGraph, array: FreeRV) -> list[FreeRV]:
    return [each for each in model_graph.free_rvs if array in model_graph.parents(each.prior)]


def _users(model_graph: ModelGraph, array: FreeRV) -> list[ObservedRV]:
    family = {array, *_children(model_graph, array)}
    return [obs for obs in model_graph.observed if family & set(model_graph.parents(obs.graph))]


def _row_axis(obs: ObservedRV, length: int) -> int:
    """Return a variable's longest axis of rows, if that has this length; otherwise -1."""
    if obs.dist is None or obs.term is not None or obs.dependence != "none":
        return -1
    shape = evaluate(obs.data.shape).tolist()[: obs.data.ndim - support_ndim(obs.dist)]
    return shape.index(length) if length == max(shape, default=0) else -1


def _is_by_row(
    model_graph: ModelGraph, array: FreeRV, axis: int, axes: Mapping, stand_ins: Mapping
) -> bool:
    """Tell whether each row reads its own entries of an array, and no others."""
    free = {each.value for each in model_graph.free_rvs}
    uses = [(obs.log_density(), own, {obs.value: own}) for obs, own in axes.items()]
    for child in _children(model_graph, array):
        uses.append((child.log_prior(), axis, {child.value: axis}))
    for term, own, outcomes in uses:
        length = stand_ins[array.value].shape[axis]
        rows = Rows(free, {array.value: axis, **outcomes}, stand_ins, length)
        try:
            rows.take(graph.detach_shapes([term], stand_ins)[0], own if own < term.ndim else -1)
        except CoupledRows:
            return False
        if rows.assumed:
            return False
    return True


def _is_stretched(model_graph: ModelGraph, array: FreeRV) -> bool:
    """Tell whether every use of an array multiplies it by other parameters."""
    graphs = [each.graph for each in model_graph.observed] + [u.prior for u in model_graph.free_rvs]
    bare = {array.value}
    for node in toposort(graphs):
        name, inputs = graph.op_name(node.outputs[0]), graph.value_inputs(node.outputs[0])
        if not bare.intersection(inputs):
            continue
        if name in compat.REARRANGING:
            bare.add(node.outputs[0])
        elif name not in ("Mul", "Dot") or not model_graph.parents(*(set(inputs) - bare)):
            return False
    return True


def _is_frailty(model_graph: ModelGraph, array: FreeRV) -> bool:
    """Recognise Gamma factors with a mean of 1, on a rate that has parameters of its own."""
    if dist_name(array.prior) != "Gamma" or not _is_stretched(model_graph, array):
        return False
    shape, scale = arguments(array.prior)
    # A shape of 1 or less is that of a vague prior.
    return bool(evaluate((pt.isclose(shape * scale, 1) & (shape > 1)).all()))


def _free_frailty(array: FreeRV) -> list[FreeRV]:
    spread = FreeRV(
        f"{array.name} (spread)", pt.scalar(dtype="float64"), pm.Gamma.dist(2, 2), hidden=True
    )
    shape, scale = arguments(array.prior)
    prior = redrawn(
        array.prior, [shape / spread.value, scale * spread.value], array.prior.owner.inputs[1]
    )
    return [spread, replace(array, prior=prior, is_latent=True)]


def _set_free(array: FreeRV) -> list[FreeRV]:
    """Give an array a centre and a spread of its own, in units of those that it had."""
    shift, stretch = (
        FreeRV(f"{array.name} ({what})", pt.scalar(dtype="float64"), prior, hidden=True)
        for what, prior in (("centre", pm.Normal.dist(0, 3)), ("spread", pm.Exponential.dist(1)))
    )
    mean, sd = arguments(array.prior)
    prior = redrawn(
        array.prior, [mean + sd * shift.value, sd * stretch.value], array.prior.owner.inputs[1]
    )
    return [shift, stretch, replace(array, prior=prior, is_latent=True)]
