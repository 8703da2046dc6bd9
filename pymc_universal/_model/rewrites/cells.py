"""A table of outcomes whose rows have constants of their own, rewritten with a row for each cell.

D1 can say nothing of an intercept whose whole row is in D0. Given the parameters the cells are
independent, so they may be split in place of the rows, as they would be in a long table.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.random.op import RandomVariable

from pymc_universal._model.graphs import graph
from pymc_universal._model.graphs.dists import (
    arguments,
    dist_name,
    redrawn,
    support_ndim,
    untruncated,
)
from pymc_universal._model.graphs.functions import evaluate
from pymc_universal._model.read.model_graph import FreeRV, ModelGraph, ObservedRV

FEW_ROWS = 20  # as when the rows are times, and each column is a subject


def flattened(
    model_graph: ModelGraph, shapes: Mapping[str, tuple[int, ...]], effects: Collection[FreeRV]
) -> ModelGraph:
    """Flatten each table that has an array of constants with an entry for each of its rows."""
    elsewhere = [*(each.prior for each in model_graph.free_rvs), *model_graph.priors]
    read = set(graph.sources([*elsewhere, *model_graph.graphs]))
    observed = []
    dims = dict(model_graph.dims)
    moved = {}
    for obs in model_graph.observed:
        constants = [each for each in model_graph.parents(obs.graph) if each not in effects]
        own_shapes = [shapes.get(each.name, ()) for each in constants]
        # Validity: whatever else reads the outcomes is kept from D0 by their rows and their shape.
        is_read = obs.value in read or graph.unwrapped(obs.data) in read
        if not is_read and _is_table(obs) and _needs_cells(_n_rows(obs), own_shapes):
            moved[obs.value] = obs.data
            obs = _by_cell(obs)
            dims.pop(obs.name, None)
        observed.append(obs)
    if not moved:
        return model_graph
    return replace(model_graph, observed=observed, dims=dims).substituted(moved)


def _needs_cells(n_rows: int, shapes: Collection[tuple[int, ...]]) -> bool:
    """Tell whether some constants go by row, or outnumber rows that are too few to split well."""
    is_by_row = n_rows > 1 and any(n_rows in shape for shape in shapes)
    most = max(map(math.prod, shapes), default=0)
    return is_by_row or n_rows < min(most, FEW_ROWS)


def _is_table(observed: ObservedRV) -> bool:
    """Tell whether a variable has several independent outcomes in each row."""
    if observed.term is not None or observed.dist is None or support_ndim(observed.dist):
        return False
    # Where cells are missing, the table is flat already, but its cells share row numbers.
    if observed.data.ndim == 1 and observed.rows is not None:
        return _n_rows(observed) < len(observed.rows)
    return observed.data.ndim > 1 and _can_flatten(observed.dist)


def _n_rows(observed: ObservedRV) -> int:
    return observed.length or int(evaluate(observed.data.shape[observed.axis]))


def _can_flatten(dist: Variable) -> bool:
    if dist_name(dist) == "Truncated":
        return _can_flatten(untruncated(dist))
    op = dist.owner.op
    can_rebuild = isinstance(op, RandomVariable) or (
        getattr(op, "ndims_params", None) is not None and dist_name(dist) != "Unknown"
    )
    return can_rebuild and all(_can_flatten(a) for a in arguments(dist) if graph.is_random(a))


def _by_cell(observed: ObservedRV) -> ObservedRV:
    assert observed.dist is not None
    if observed.data.ndim == 1:
        return replace(observed, rows=None, length=None)
    shape = tuple(evaluate(observed.data.shape).tolist())
    rows = observed.rows
    if rows is not None:
        is_present = np.repeat(rows >= 0, math.prod(shape[1:]))
        rows = np.where(is_present, np.arange(len(is_present)), -1)
    value = pt.vector(observed.name, dtype=observed.value.dtype)
    dist = _flat_dist(observed.dist, shape)
    length = None if rows is None else len(rows)
    return ObservedRV(observed.name, value, dist, observed.data.ravel(), rows=rows, length=length)


def _flat_dist(dist: Variable, shape: tuple[int, ...], n_inner: int = 0) -> Variable:
    """Flatten a distribution's leading axes. Its last `n_inner` are a mixture's components."""
    op = dist.owner.op
    if dist_name(dist) == "Truncated":
        ends = (_flat(end, shape, n_inner) for end in dist.owner.inputs[-2:])
        inner = _flat_dist(untruncated(dist), shape, n_inner)
        return op.rv_op(inner, *ends, max_n_steps=op.max_n_steps)
    given = [
        (_flat_dist if graph.is_random(each) else _flat)(each, shape, n_inner + own)
        for each, own in zip(arguments(dist), op.ndims_params, strict=True)
    ]
    return redrawn(dist, given) if isinstance(op, RandomVariable) else op.rebuild_rv(*given)


def _flat(var: Variable, shape: tuple[int, ...], n_inner: int) -> Variable:
    """Broadcast an array's leading axes to `shape`, and join them into one."""
    var = pt.atleast_Nd(var, n=len(shape) + n_inner)
    n_outer = len(shape)
    if all(var.broadcastable[:n_outer]):
        return var.dimshuffle("x", *range(n_outer, var.ndim))
    # A link must stay outermost, for a regression to be recognised.
    if var.owner and isinstance(var.owner.op, Elemwise) and not graph.is_known(var):
        inputs = [_flat(each, shape, n_inner) for each in var.owner.inputs]
        return var.owner.op.make_node(*inputs).outputs[var.index]
    cells = np.indices(shape).reshape(n_outer, -1)
    indices = [0 if one else own for one, own in zip(var.broadcastable, cells, strict=False)]
    return var[tuple(indices)]
