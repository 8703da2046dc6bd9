"""A graph of tensors, run on one row whose entries are formulas."""

import functools
import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, Elemwise

from pymc_universal._model.graphs import compat, numpy_linker
from pymc_universal._model.graphs.scalars import LOGICAL, Algebra, Formula, NotElementwise

MAX_ENTRIES = 64  # of an array that is computed from formulas


def trace(algebra: Algebra, output: Variable, leaves: Mapping[Variable, Any]) -> np.ndarray:
    """Evaluate a graph whose leaves are arrays of numbers, or of formulas (with dtype object)."""
    values = dict(leaves)
    for node in toposort([output], blockers=list(leaves)):
        if all(each in values for each in node.outputs):
            continue
        if len(node.outputs) > 1:
            raise NotElementwise
        inputs = [values[each] for each in node.inputs]
        values[node.outputs[0]] = np.asarray(_run(algebra, node, inputs), dtype=object)
    return _formulas(algebra, values[output])


def _is_symbolic(array: Any) -> bool:
    return isinstance(array, np.ndarray) and array.dtype == object


def _formulas(algebra: Algebra, array: Any) -> np.ndarray:
    if _is_symbolic(array):
        return array
    return np.array([algebra.number(each) for each in np.ravel(array)]).reshape(np.shape(array))


def _run(algebra: Algebra, node: Apply, inputs: list[Any]) -> Any:
    op = node.op
    name = compat.name(node.op)
    if name in numpy_linker.UNCHANGED:
        return inputs[0]
    if isinstance(op, Elemwise | ps.ScalarOp):
        scalar = getattr(op, "scalar_op", op)
        _check_types(scalar, node.inputs[0].dtype, node.outputs[0].dtype)
        result = _elementwise(algebra, scalar, *inputs)
        is_bool = node.outputs[0].dtype == "bool"
        return _elementwise(algebra, ps.convert_to_bool, result) if is_bool else result
    if isinstance(op, CAReduce):
        return _reduced(algebra, op.scalar_op, inputs[0], op.axis)
    if name == "Dot" and all(np.ndim(each) == 2 for each in inputs):
        products = _elementwise(algebra, ps.mul, inputs[0][:, :, None], inputs[1])
        return _reduced(algebra, ps.add, products, (1,))
    if isinstance(op, Blockwise):
        raise NotElementwise
    if name == "MakeVector":
        return [_formulas(algebra, each).item() for each in inputs]
    if name == "Join":
        axis, parts = compat.joined(node)
        return np.concatenate([_formulas(algebra, each) for each in inputs[-len(parts) :]], axis)
    if name in compat.REARRANGING:
        return _rearranged(algebra, node, _formulas(algebra, inputs[0]), inputs[1:])
    if name in compat.INSERTING and not any(map(_is_symbolic, inputs[2:])):
        return _inserted(algebra, node, *inputs)
    raise NotElementwise


def _check_types(op: Any, given: str, result: str) -> None:
    """Refuse rounding and bitwise arithmetic, since formulas hold integers as floats."""
    is_rounding = compat.name(op) == "Cast" and "float" in given
    if "int" in result and (is_rounding or isinstance(op, LOGICAL)):
        raise NotElementwise


def _elementwise(algebra: Algebra, op: Any, *inputs: Any) -> np.ndarray:
    shape = np.broadcast_shapes(*map(np.shape, inputs))
    if np.prod(shape) > MAX_ENTRIES:
        raise NotElementwise
    operands = np.broadcast_arrays(*(_formulas(algebra, each) for each in inputs))
    entries = zip(*(each.flat for each in operands), strict=True)
    return np.array([algebra.apply(op, *each) for each in entries], object).reshape(shape)


def _reduced(algebra: Algebra, op: Any, array: np.ndarray, axes: Any) -> np.ndarray:
    axes = tuple(range(array.ndim)) if axes is None else tuple(axes)
    moved = np.moveaxis(array, axes, range(len(axes)))
    parts = [moved[(*index, ...)] for index in np.ndindex(moved.shape[: len(axes)])]
    if not parts:
        return _formulas(algebra, np.full(moved.shape[len(axes) :], op.identity))
    return functools.reduce(functools.partial(_elementwise, algebra, op), parts)


def _places(shape: tuple[int, ...]) -> np.ndarray:
    """Number an array's entries, so that an operation's effect on them can be seen."""
    return np.arange(np.prod(shape), dtype=float).reshape(shape)


def _rearranged(algebra: Algebra, node: Apply, array: np.ndarray, indices: list[Any]) -> Any:
    """Index or reshape. An index that is a formula, such as a row's category, becomes a switch."""
    unknown = [i for i, each in enumerate(indices) if _is_symbolic(each)]
    if not unknown:
        places = numpy_linker.perform(node, _places(array.shape), *indices)
        return array.ravel()[np.asarray(places, dtype=int)]
    index = indices[unknown[0]]
    if index.size > 1 or not compat.name(node.op).startswith("AdvancedSubtensor"):
        raise NotElementwise
    if node.inputs[1 + unknown[0]].dtype == "bool":
        raise NotElementwise
    # Any other value of the index gives NaN, which is no value at all.
    chosen: Any = np.float64(np.nan)
    for value in itertools.count() if index.size else [0]:
        given = list(indices)
        given[unknown[0]] = np.full(index.shape, value)
        try:
            option = _rearranged(algebra, node, array, given)
        except IndexError:
            break
        if not option.size:
            return option
        is_chosen: Formula = algebra.apply(ps.eq, index.item(), algebra.number(value))
        chosen = _elementwise(algebra, ps.switch, np.array(is_chosen), option, chosen)
    return chosen


def _inserted(algebra: Algebra, node: Apply, target: Any, values: Any, *indices: Any) -> np.ndarray:
    """Set or increase some entries of an array."""
    result = _formulas(algebra, target).copy()
    if result.size > MAX_ENTRIES:
        raise NotElementwise
    for index, value in np.ndenumerate(_formulas(algebra, values)):
        unit = np.zeros(np.shape(values))
        unit[index] = 1
        counts = numpy_linker.perform(node, np.zeros(result.shape), unit, *indices)
        for at in map(tuple, np.argwhere(counts)):
            if node.op.set_instead_of_inc:
                result[at] = value
            else:
                result[at] = algebra.apply(ps.add, result[at], *[value] * int(counts[at]))
    return result
