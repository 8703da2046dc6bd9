"""A likelihood and its gradient for many sets of rows, each at its own point, in one call.

On few rows, nearly all of a call's time goes on NumPy's bookkeeping, which the sets then share.
"""

from functools import cached_property
from typing import Any

import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.traversal import toposort
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.type import TensorType

from pymc_universal._model import compat, graph
from pymc_universal._model.compile import numpy_linker, store
from pymc_universal._model.compile.functions import LinkedCode, compiling
from pymc_universal._model.compile.store import Graph


def _joined(parts: list[Variable], axis: int) -> Variable:
    """Join each set's arrays, of which some may be the same for every set."""
    own = next(part for part in parts if not part.broadcastable[0])
    lines = pt.zeros((own.shape[0],) + (1,) * (own.ndim - 1), own.dtype)
    whole = [part + lines if part.broadcastable[0] else part for part in parts]
    return pt.concatenate(whole, axis % (own.ndim - 1) + 1)


def _without_loops(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
    """Join every set's arrays at once, or put values into the same place of each."""
    if isinstance(node.op, Blockwise) and compat.name(node.op) == "Join":
        axis = compat.static_axis(node.op.core_op)
        is_plain = axis is not None and not node.outputs[0].broadcastable[0]
        return [_joined(inputs, axis)] if is_plain and node.op.batch_ndim(node) == 1 else None
    if not isinstance(node.op, Blockwise) or compat.name(node.op) != "IncSubtensor":
        return None
    (target, values, *indices), op = inputs, node.op.core_op
    if not all(index.broadcastable[0] for index in indices):
        return None
    place = compat.indices(op, [index[0] for index in indices])
    lines = pt.zeros((values.shape[0],) + (1,) * (target.ndim - 1), target.dtype)
    part = (target + lines if target.broadcastable[0] else target)[:, *place]
    values = pt.expand_dims(values, tuple(range(1, 1 + part.ndim - values.ndim)))
    return [part.set(values) if op.set_instead_of_inc else part.inc(values)]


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
    stacked = graph.rewrite(numpy_linker.inlined(stacked), hook=_without_loops)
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
        inputs, outputs = self._single.graph
        inputs, stacked = store.rewritten(_vectorised, Graph(inputs, outputs[:2]), self._count)
        loops = {
            compat.name(node.op) for node in toposort(stacked) if isinstance(node.op, Blockwise)
        }
        if loops - {"Dot"} or [each.ndim for each in stacked] != [1, 2]:
            return None
        return LinkedCode(numpy_linker.write(inputs, stacked), "numpy")

    def __getstate__(self) -> dict[str, Any]:
        # A worker must round as this process would, and has no graph to compile from.
        return {"code": self.code}
