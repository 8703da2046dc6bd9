"""A likelihood and its gradient for many sets of rows, each at its own point, in one call.

On few rows, nearly all of a call's time goes on NumPy's bookkeeping, which the sets then share.
"""

import pytensor.tensor as pt
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.traversal import toposort
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.type import TensorType

from pymc_universal._model.graphs import compat, graph, numpy_linker
from pymc_universal._model.graphs.graph import Graph
from pymc_universal._model.graphs.unlooped import without_loops


def _vectorised(single: Graph, count: int) -> Graph:
    """Give the first `count` inputs one more axis. There are no outputs if that cannot be done."""
    inputs = single.inputs
    longer = {v: TensorType(v.dtype, (None, *v.type.shape))() for v in inputs[:count]}
    # Every set has the shapes of the first.
    outputs = graph.detach_shapes(single.outputs, {v: stack[0] for v, stack in longer.items()})
    try:
        stacked = vectorize_graph(outputs, longer)
    except NotImplementedError:
        return Graph([], [])
    # A flat prior reads no input, and so would gain no axis.
    count = longer[inputs[0]].shape[0]
    stacked = [
        new if new.ndim > old.ndim else pt.repeat(new[None], count, axis=0)
        for old, new in zip(outputs, stacked, strict=True)
    ]
    stacked = without_loops(numpy_linker.inlined(stacked))
    return Graph([longer.get(v, v) for v in inputs], stacked)


def stacked(single: Graph, count: int) -> Graph | None:
    """Batch a graph's first two outputs. None if the result would be a loop in disguise."""
    inputs, outputs, _ = _vectorised(Graph(single.inputs, single.outputs[:2]), count)
    has_loops = any(
        isinstance(node.op, Blockwise) and compat.name(node.op) not in ("Dot", "ViewOp")
        for node in toposort(outputs)
    )
    return (
        None if has_loops or [each.ndim for each in outputs] != [1, 2] else Graph(inputs, outputs)
    )
