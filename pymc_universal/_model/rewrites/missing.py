"""Missing outcomes: undo PyMC's imputation, and keep the user's names and row numbers."""

from dataclasses import replace

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Constant, Variable

from pymc_universal._core.errors import UnsupportedModelError
from pymc_universal._model.graphs import compat, graph
from pymc_universal._model.graphs.dists import arguments, dist_name, redrawn, support_ndim
from pymc_universal._model.graphs.functions import evaluate
from pymc_universal._model.read.model_graph import ModelGraph, ObservedRV


def dropped(model_graph: ModelGraph) -> ModelGraph:
    """Leave out the terms of missing outcomes, which is to integrate them out."""
    observed = []
    dims = dict(model_graph.dims)
    covariates = []
    read = model_graph.parents(*model_graph.graphs, *model_graph.potentials.values())
    for obs in model_graph.observed:
        name = obs.name.removesuffix("_observed")
        present = None
        if name != obs.name and name in model_graph.deterministics:
            present = _present(model_graph.deterministics[name], obs.value)
        if present is None:
            observed.append(obs)
            continue
        if not present.any():
            raise ValueError(f"Every value of `{name}` is missing, so there are no data to test.")
        observed.append(_restored(name, obs, present))
        if any(each.name == f"{name}_unobserved" for each in read):
            covariates.append((obs, observed[-1], present))
        if observed[-1].data.ndim != len(dims.get(name, ())):
            dims.pop(name, None)
    names = {obs.name for obs in observed}
    deterministics = {k: v for k, v in model_graph.deterministics.items() if k not in names}
    unused = {f"{name}_unobserved" for name in names - {new.name for _, new, _ in covariates}}
    free_rvs = [u for u in model_graph.free_rvs if u.name not in unused]
    model_graph = replace(
        model_graph, free_rvs=free_rvs, observed=observed, deterministics=deterministics, dims=dims
    )
    for old, new, present in covariates:
        model_graph = _as_covariate(model_graph, old, new, present)
    return model_graph


def _as_covariate(
    model_graph: ModelGraph, old: ObservedRV, new: ObservedRV, present: np.ndarray
) -> ModelGraph:
    """Make latent the missing values that other variables depend on, and read the rest by row."""
    latent = model_graph.free_rv(f"{new.name}_unobserved")
    marked = replace(latent, is_latent=True)
    is_whole = new.value.ndim == present.ndim
    if not latent.is_real and is_whole and new.dist is not None:
        # A class is summed out row by row, so the rows that are present get one too, unused.
        marked = replace(latent, value=new.value.type(name=latent.name), prior=new.dist)

    def hook(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
        name = compat.name(node.op)
        if name == "AllocEmpty":
            return [pt.zeros(inputs, node.outputs[0].dtype)]
        if name in compat.INSERTING and node.inputs[1] is old.value and is_whole:
            return [pt.switch(present, new.value, inputs[0])]
        if name in compat.INSERTING and node.inputs[1] is latent.value is not marked.value:
            return [pt.switch(present, inputs[0], marked.value)]
        return None

    free_rvs = [marked if u is latent else u for u in model_graph.free_rvs]
    return replace(model_graph, free_rvs=free_rvs).substituted({old.value: old.data}, hook)


def _present(joined: Variable, value: Variable) -> np.ndarray | None:
    """Find the mask with which PyMC sets the observed values into the whole array, if it does."""
    for var in graph.sources([joined]):
        if graph.op_name(var) in compat.INSERTING and var.owner.inputs[1] is value:
            return evaluate(var.owner.inputs[2])
    return None


def _restored(name: str, obs: ObservedRV, present: np.ndarray) -> ObservedRV:
    dist = obs.dist
    values = evaluate(obs.data)
    assert dist is not None
    partial = dist_name(dist) == "PartialObserved"
    whole = dist.owner.inputs[0] if partial else dist
    by_row = present.reshape(len(present), -1)
    complete = by_row.all(axis=1)
    ragged = (complete != by_row.any(axis=1)).any()
    is_series = present.ndim == 1 and support_ndim(whole) >= 1
    if partial and (ragged or is_series):
        raise UnsupportedModelError(
            f"`{name}` has a row or a series that is only partly observed, and the missing "
            "part cannot be integrated out. Drop those rows."
        )
    if not partial:
        if ragged or present.ndim - support_ndim(dist) > 1:
            return replace(obs, name=name, rows=np.nonzero(present)[0], length=len(present))

        def unselect(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
            selecting = graph.op_name(node.outputs[0]) == "AdvancedSubtensor"
            masks = [i for i in inputs[1:2] if selecting and i.dtype == "bool"]
            if masks and np.array_equal(evaluate(masks[0]), complete):
                return inputs[:1]
            changed = any(a is not b for a, b in zip(inputs, node.inputs, strict=True))
            return graph.rebuild(node, inputs, keep_shape=False) if changed else None

        whole = redrawn(dist, graph.rewrite(arguments(dist), hook=unselect), len(present))
    # The rows to drop hold a copy of a real one, so that every shape is the user's.
    row_shape = values.shape[1:] if None in whole.type.shape[1:] else whole.type.shape[1:]
    kept = values.reshape(complete.sum(), *row_shape)
    data: Constant = pt.constant(kept[np.maximum(np.cumsum(complete) - 1, 0)])
    rows = np.where(complete, np.arange(len(complete)), -1)
    value = pt.tensor(name, dtype=whole.dtype, shape=data.type.shape)
    return ObservedRV(name, value, whole, data, rows=rows, length=len(rows))
