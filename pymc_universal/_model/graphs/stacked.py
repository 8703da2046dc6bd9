"""A function, such as a likelihood with its gradient, for many sets of inputs in one call.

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


def stacked(single: Graph, n_inputs: int, n_outputs: int) -> Graph | None:
    """Give the first few inputs and outputs one more axis, if no loop results."""
    inputs = single.inputs
    longer = {v: TensorType(v.dtype, (None, *v.type.shape))() for v in inputs[:n_inputs]}
    # Every set has the shapes of the first.
    firsts = {var: stack[0] for var, stack in longer.items()}
    outputs = graph.detach_shapes(single.outputs[:n_outputs], firsts)
    try:
        batched = vectorize_graph(outputs, longer)
    except NotImplementedError:
        return None
    # A flat prior reads no input, and so would gain no axis.
    n_sets = longer[inputs[0]].shape[0]
    batched = [
        new if new.ndim > old.ndim else pt.repeat(new[None], n_sets, axis=0)
        for old, new in zip(outputs, batched, strict=True)
    ]
    batched = without_loops(numpy_linker.inlined(batched))
    has_loops = any(
        isinstance(node.op, Blockwise)
        and compat.name(node.op) not in ("Dot", "ViewOp")
        and not numpy_linker.is_batched_algebra(node.op)
        for node in toposort(batched)
    )
    if has_loops or [each.ndim for each in batched] != [each.ndim + 1 for each in outputs]:
        return None
    return Graph([longer.get(v, v) for v in inputs], batched)
