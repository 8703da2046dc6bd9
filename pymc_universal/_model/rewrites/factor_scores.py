"""A factor model's scores, which are integrated out row by row."""

from collections.abc import Mapping
from dataclasses import replace

from pymc_universal._model.graphs.dists import support_ndim
from pymc_universal._model.graphs.functions import evaluate
from pymc_universal._model.graphs.rows import Rows
from pymc_universal._model.read.model_graph import FreeRV, ModelGraph, ObservedRV
from pymc_universal._model.rewrites import populations


def marked(model_graph: ModelGraph, shapes: Mapping, stand_ins: Mapping) -> ModelGraph:
    """Mark any factor scores as latent, and turn the rows to lie along them."""
    for array in populations.factor_scores(model_graph, shapes):
        length = max(shapes[array.name])
        users = model_graph.users(array, *_children(model_graph, array))
        axes = {obs: _row_axis(obs, length) for obs in users}
        own_axis = shapes[array.name].index(length)
        if -1 not in axes.values() and _is_by_row(model_graph, array, own_axis, axes, stand_ins):
            observed = [replace(obs, axis=axes.get(obs, obs.axis)) for obs in model_graph.observed]
            model_graph = replace(model_graph, observed=observed)
        free_rvs = [replace(u, is_latent=True) if u is array else u for u in model_graph.free_rvs]
        model_graph = replace(model_graph, free_rvs=free_rvs)
    return model_graph


def _children(model_graph: ModelGraph, array: FreeRV) -> list[FreeRV]:
    return [each for each in model_graph.free_rvs if array in model_graph.parents(each.prior)]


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
    uses = [(obs.log_density(), own, {obs.value: own}) for obs, own in axes.items()]
    for child in _children(model_graph, array):
        uses.append((child.log_prior(), axis, {child.value: axis}))
    for term, own, outcomes in uses:
        length = stand_ins[array.value].shape[axis]
        rows = Rows(set(model_graph.unknowns), {array.value: axis, **outcomes}, stand_ins, length)
        if not rows.can_take(term, own if own < term.ndim else -1) or rows.assumed:
            return False
    return True
