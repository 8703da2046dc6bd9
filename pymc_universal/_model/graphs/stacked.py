"""A likelihood and its gradient for many sets of rows, each at its own point, in one call.

On few rows, nearly all of a call's time goes on NumPy's bookkeeping, which the sets then share.
"""

from functools import cached_property
from typing import Any

from pytensor.graph.replace import vectorize_graph
from pytensor.graph.traversal import toposort
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.type import TensorType

from pymc_universal._model.graphs import compat, graph, numpy_linker
from pymc_universal._model.graphs.functions import Graph, LinkedCode, compiling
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
    stacked = without_loops(numpy_linker.inlined(stacked))
    return Graph([longer.get(v, v) for v in inputs], stacked)


class StackedCode:
    """The first two outputs of some code, with one more axis on its first `count` inputs."""

    def __init__(self, single: LinkedCode, count: int) -> None:
        self._single, self._count = single, count

    @cached_property
    @compiling()
    def code(self) -> LinkedCode | None:
        """The code, compiled when it is first asked for. None if it would be a loop in disguise."""
        if self._single.graph is None:
            return None
        inputs, outputs, _ = self._single.graph
        inputs, stacked, _ = _vectorised(Graph(inputs, outputs[:2]), self._count)
        has_loops = any(
            isinstance(node.op, Blockwise) and compat.name(node.op) not in ("Dot", "ViewOp")
            for node in toposort(stacked)
        )
        if has_loops or [each.ndim for each in stacked] != [1, 2]:
            return None
        return LinkedCode(Graph(inputs, stacked))

    def __getstate__(self) -> dict[str, Any]:
        # A worker must round as this process would, and has no graph to compile from.
        return {"code": self.code}
