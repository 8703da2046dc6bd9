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


def _for_each_set(array: Variable, own: Variable) -> Variable:
    """Repeat an array that the sets share, once for each line of `own`."""
    if not array.broadcastable[0]:
        return array
    return array + pt.zeros((own.shape[0],) + (1,) * (array.ndim - 1), array.dtype)


def _joined(parts: list[Variable], axis: int) -> Variable:
    """Join each set's arrays, of which some may be the same for every set."""
    own = next(part for part in parts if not part.broadcastable[0])
    whole = [_for_each_set(part, own) for part in parts]
    return pt.concatenate(whole, axis % (own.ndim - 1) + 1)


def _inserted(
    op: Any, target: Variable, values: Variable, indices: list[Variable]
) -> Variable | None:
    """Put values into the same place of each set's array."""
    if not all(index.broadcastable[0] for index in indices):
        return None
    place = compat.indices(op, [index[0] for index in indices])
    part = _for_each_set(target, values)[:, *place]
    values = pt.expand_dims(values, tuple(range(1, 1 + part.ndim - values.ndim)))
    return part.set(values) if op.set_instead_of_inc else part.inc(values)


def _picked(op: Any, target: Variable, indices: list[Variable]) -> Variable | None:
    """Pick entries of each set's array by its own integers, as of each row's category."""
    place = compat.indices(op, indices)
    if not all(isinstance(each, Variable) and "int" in each.dtype for each in place):
        return None
    ndim = max(each.ndim for each in place)
    sets = pt.shape_padright(pt.arange(target.shape[0]), ndim - 1)
    return target[sets, *(pt.expand_dims(i, tuple(range(1, 1 + ndim - i.ndim))) for i in place)]


def _without_loops(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
    """Write for all the sets at once an operation that PyTensor would loop over."""
    if not isinstance(node.op, Blockwise):
        return None
    name, op, extra_axes = compat.name(node.op), node.op.core_op, node.op.batch_ndim(node)
    if extra_axes == 0:
        return op.make_node(*inputs).outputs
    if extra_axes > 1 or node.outputs[0].broadcastable[0]:
        return None
    found = None
    if name == "Join" and (axis := compat.static_axis(op)) is not None:
        found = _joined(inputs, axis)
    elif name == "IncSubtensor":
        found = _inserted(op, inputs[0], inputs[1], inputs[2:])
    elif name == "AdvancedSubtensor":
        found = _picked(op, inputs[0], inputs[1:])
    elif name == "AdvancedIncSubtensor" and not (op.set_instead_of_inc or op.ignore_duplicates):
        own = next(each for each in inputs if not each.broadcastable[0])
        part, values = _picked(op, _for_each_set(inputs[0], own), inputs[2:]), inputs[1]
        if part is not None:
            found = part.inc(pt.expand_dims(values, tuple(range(1, 1 + part.ndim - values.ndim))))
    return None if found is None else [found]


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
