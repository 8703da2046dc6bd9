"""Joining, splitting and indexing a batch of arrays at once, where PyTensor would loop over it."""

from collections.abc import Sequence
from typing import Any

import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.tensor.blockwise import Blockwise

from pymc_universal._model.graphs import compat, graph


def without_loops(outputs: Sequence[Variable]) -> list[Variable]:
    """Rewrite each such operation that has one batch axis, or none."""
    return graph.rewrite(outputs, hook=_at_once)


def _at_once(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
    if not isinstance(node.op, Blockwise) or node.op.batch_ndim(node) > 1:
        return None
    op = node.op.core_op
    name = compat.name(node.op)
    if node.op.batch_ndim(node) == 0:
        return op.make_node(*inputs).outputs
    axis = compat.static_axis(op)
    if (
        name == "Split"
        and axis is None
        and isinstance(given := graph.unwrapped(inputs[1]), Constant)
    ):
        axis, inputs = int(given.data.item()), [inputs[0], inputs[2]]  # as PyTensor 2 has it
    if name == "Join" and axis is not None and not node.outputs[0].broadcastable[0]:
        return [_joined(inputs, axis)]
    if name == "Split" and axis is not None and inputs[1].broadcastable[0]:
        whole, sizes = inputs
        axis = axis % (whole.ndim - 1) + 1
        parts = pt.split(whole, sizes[0], n_splits=len(node.outputs), axis=axis)
        return parts if len(node.outputs) > 1 else None
    if name == "AdvancedSubtensor" and (place := _place(op, inputs[1:])):
        return [inputs[0][:, *place]]
    if name in ("AdvancedIncSubtensor", "IncSubtensor") and (place := _place(op, inputs[2:])):
        return [_put(op, _repeated(inputs[0], inputs[1])[:, *place], inputs[1])]
    if node.outputs[0].broadcastable[0]:
        return None
    if name == "AdvancedSubtensor" and (part := _picked(op, inputs[0], inputs[1:])) is not None:
        return [part]
    if name == "AdvancedIncSubtensor" and not (op.set_instead_of_inc or op.ignore_duplicates):
        own = next(each for each in inputs if not each.broadcastable[0])
        if (part := _picked(op, _repeated(inputs[0], own), inputs[2:])) is not None:
            return [_put(op, part, inputs[1])]
    return None


def _joined(parts: list[Variable], axis: int) -> Variable:
    """Join each set's arrays, of which some may be the same for every set."""
    own = next(part for part in parts if not part.broadcastable[0])
    return pt.concatenate([_repeated(part, own) for part in parts], axis % (own.ndim - 1) + 1)


def _repeated(array: Variable, batch: Variable) -> Variable:
    """Give every member of a batch an array that is the same for all."""
    if not array.broadcastable[0]:
        return array
    # `pt.zeros` would rewrite the whole graph of `batch`, in search of a static shape.
    zeros = pt.zeros_like(pt.arange(batch.shape[0]), array.dtype)
    return array + pt.shape_padright(zeros, array.ndim - 1)


def _place(op: Any, indices: list[Variable]) -> list | None:
    """Return the one index that serves the whole batch, if the batch would stay the first axis."""
    if not all(index.broadcastable[0] for index in indices):
        return None
    place = compat.indices(op, [index[0] for index in indices])
    # NumPy moves the axes of arrays of indices to the front, if a slice lies between them.
    picking = [i for i, index in enumerate(place) if not isinstance(index, slice)]
    are_apart = bool(picking) and picking[-1] - picking[0] >= len(picking)
    return None if are_apart and compat.name(op) != "IncSubtensor" else place


def _picked(op: Any, target: Variable, indices: list[Variable]) -> Variable | None:
    """Pick entries of each set's array by its own integers, as of each row's category."""
    place = compat.indices(op, indices)
    if not all(isinstance(each, Variable) and "int" in each.dtype for each in place):
        return None
    ndim = max(each.ndim for each in place)
    sets = pt.shape_padright(pt.arange(target.shape[0]), ndim - 1)
    return target[sets, *(pt.expand_dims(i, tuple(range(1, 1 + ndim - i.ndim))) for i in place)]


def _put(op: Any, part: Variable, values: Variable) -> Variable:
    return pt.inc_subtensor(
        part,
        pt.expand_dims(values, tuple(range(1, 1 + part.ndim - values.ndim))),
        set_instead_of_inc=op.set_instead_of_inc,
        ignore_duplicates=getattr(op, "ignore_duplicates", False),
    )
