"""Restrict a log-density to any set of rows, by pushing the selection down to the data.

Masking terms is not enough: a row left out could still fail a parameter check or put NaN in the
gradient. Here its data never enter the graph.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.basic import Alloc
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.shape import SpecifyShape
from pytensor.tensor.type import TensorType

from pymc_universal._model.graphs import compat, graph
from pymc_universal._model.graphs.functions import evaluate

BROADCASTING = ("XLogY", "XLog1PY", "LogAddExp")
ALONG_AN_AXIS = ("Softmax", "LogSoftmax", "CumSum", "CumProd")
LOGICAL = ("ScalarFromTensor", "All", "Any", "AND", "OR", "Invert", "Cast")
REDUCING = ("LogSumExp", "Argmax")


class CoupledRows(Exception):
    """One row's term reads another row's outcome."""


@dataclass(frozen=True)
class RowInput:
    """An input that takes the chosen rows of `source`, along `axis`."""

    holder: Variable
    source: Variable
    axis: int


class Rows:
    """Rebuilds graphs on chosen rows.

    Parameters
    ----------
    parameters : set
        The inputs that are not data.
    outcomes : mapping
        The placeholders that may only be read row by row, each with its row axis.
    stand_ins : mapping
        Expressions of the data with the shapes of both.
    length : Variable
        The number of rows in the data.
    """

    def __init__(
        self,
        parameters: set[Variable],
        outcomes: Mapping[Variable, int],
        stand_ins: Mapping[Variable, Variable],
        length: Variable,
    ) -> None:
        self.outcomes = outcomes
        self.stand_ins = stand_ins
        self.length = length
        self.inputs: list[RowInput] = []
        #: Whether an operation of unknown behaviour was assumed to act row by row.
        self.assumed = False
        self._live = parameters | set(outcomes)
        self._done: dict[tuple[Variable, int], Variable] = {}
        self._axes: dict[Variable, int] = {}
        self.index = self._input(pt.arange(length, dtype="int64"), 0)
        self.count = self.index.shape[0]

    def take(self, var: Variable, axis: int) -> Variable:
        """Return the graph of `var` at the chosen rows, which lie along `axis`."""
        if axis < 0 or var.type.broadcastable[axis]:
            return self._whole(var)
        if (var, axis) not in self._done:
            self._axes[var] = axis
            self._done[var, axis] = self._take(var, axis)
        return self._done[var, axis]

    def can_take(self, term: Variable, axis: int) -> bool:
        """Tell whether each row of a term reads the outcomes of that row alone."""
        try:
            self.take(graph.detach_shapes([term], self.stand_ins)[0], axis)
        except CoupledRows:
            return False
        return True

    def _take(self, var: Variable, axis: int) -> Variable:
        if var in self.outcomes and self.outcomes[var] != axis:
            raise CoupledRows
        if var in self.outcomes or not self._reads(var, self._live):
            return self._input(var, axis)
        taken = self._through(var, axis) if var.owner else None
        if taken is not None:
            return taken
        if self._reads(var, self.outcomes):
            return self._assume_rowwise(var, axis)
        return pt.take(var, self.index, axis=axis)

    def _input(self, var: Variable, axis: int) -> Variable:
        shape = [1 if size == 1 and i != axis else None for i, size in enumerate(var.type.shape)]
        holder = TensorType(var.dtype, shape)()
        self.inputs.append(RowInput(holder, var, axis))
        while var.owner and isinstance(var.owner.op, DimShuffle):
            var, axis = var.owner.inputs[0], var.owner.op.new_order[axis]
            self._axes[var] = axis
        return holder

    def _whole(self, var: Variable) -> Variable:
        if self._reads(var, self.outcomes):
            raise CoupledRows
        return var

    @staticmethod
    def _reads(var: Variable, roots: Mapping[Variable, int] | set[Variable]) -> bool:
        return any(other in roots for other in ancestors([var]))

    def _shape(self, var: Variable) -> Variable:
        return graph.detach_shapes([var.shape], self.stand_ins)[0]

    def _has_rows(self, var: Variable, axis: int) -> bool:
        return bool(evaluate(pt.eq(self._shape(var)[axis], self.length)))

    def _aligned(self, var: Variable, output: Variable, axis: int) -> Variable:
        """Take rows of an input that broadcasts against `output`."""
        return self.take(var, axis - (output.ndim - var.ndim))

    def _through(self, var: Variable, axis: int) -> Variable | None:
        """Move the selection to the inputs of the operation that made `var`, if it is known."""
        node = var.owner
        name = graph.op_name(var)
        op = node.op
        first = node.inputs[0]
        rest = node.inputs[1:]
        if graph.is_parameter_check(var):
            return op(self.take(first, axis), *map(self._condition, rest))
        if isinstance(op, SpecifyShape | CheckAndRaise) or name == "ViewOp":
            return self.take(first, axis)
        if isinstance(op, Alloc):
            shape = [self.count if i == axis else size for i, size in enumerate(rest)]
            inputs = [self._aligned(first, var, axis), *shape]
        elif isinstance(op, Elemwise) or name in BROADCASTING:
            inputs = [self._aligned(each, var, axis) for each in node.inputs]
        elif isinstance(op, Blockwise) and axis < op.batch_ndim(node):
            inputs = [self.take(each, axis) for each in node.inputs]
        elif isinstance(op, DimShuffle):
            inputs = [self.take(first, op.new_order[axis])]
        elif name == "DisconnectedGrad":
            inputs = [self.take(first, axis)]
        elif isinstance(op, CAReduce) or name in REDUCING:
            inputs = [self.take(first, _kept_axes(first, op.axis)[axis])]
        elif name in ALONG_AN_AXIS and axis in _kept_axes(first, compat.static_axis(op)):
            inputs = [self.take(first, axis)]
        elif name == "Dot":
            if first.ndim > 1 and axis == first.ndim - 2:
                inputs = [self.take(first, axis), self._whole(rest[0])]
            else:
                inputs = [self._whole(first), self.take(rest[0], rest[0].ndim - 1)]
        elif name == "Join":
            along, parts = compat.joined(node)
            if along % var.ndim == axis:
                return None
            return pt.concatenate([self.take(part, axis) for part in parts], int(along))
        elif name == "Reshape" and not isinstance(op, Blockwise):
            if axis or not first.ndim or not self._has_rows(first, 0):
                return None
            shape = self._shape(var)
            inputs = [self.take(first, 0), pt.stack([self.count, *shape[1:]][: var.ndim])]
        elif name.endswith(("Subtensor", "Subtensor1")) and not isinstance(op, Blockwise):
            return self._indexed(var, axis)
        elif isinstance(op, OpFromGraph) and name not in ALONG_AN_AXIS:
            inlined = [graph.opened(node, node.inputs)[var.index]]
            return self.take(graph.detach_shapes(inlined, self.stand_ins)[0], axis)
        else:
            return None
        return graph.rebuild(node, inputs, keep_shape=False)[var.index]

    def _indexed(self, var: Variable, axis: int) -> Variable | None:
        """Select rows of `x[indices]`, or of `x` with `x[indices]` set."""
        node = var.owner
        setting = "Inc" in graph.op_name(var)
        x = node.inputs[0]
        indices = compat.indices(node.op, node.inputs[2 if setting else 1 :])
        indices += [slice(None)] * (x.ndim - len(indices))
        arrays = {i: index for i, index in enumerate(indices) if not isinstance(index, slice)}
        if any("int" not in getattr(index, "dtype", "int") for index in arrays.values()):
            return None
        if any(index is None for index in indices):
            return None
        width = max((getattr(index, "ndim", 0) for index in arrays.values()), default=0)
        # Where each axis of x[indices] comes from: an axis of x, or None for the index arrays.
        origins: list[int | None] = [i for i in range(x.ndim) if i not in arrays]
        adjacent = bool(arrays) and max(arrays) - min(arrays) < len(arrays)
        start = min(arrays) if adjacent else 0
        origins[start:start] = [None] * width

        if setting or origins[axis] is not None:
            along = axis if setting else origins[axis]
            assert along is not None
            if not isinstance(indices[along], slice) or indices[along] != slice(None):
                return None
            inputs = [self.take(x, along), *node.inputs[1:]]
            if setting:
                y = node.inputs[1]
                inputs[1] = self.take(y, origins.index(along) - (len(origins) - y.ndim))
            for index in node.inputs[2 if setting else 1 :]:
                self._whole(index)
            return graph.rebuild(node, inputs, keep_shape=False)[0]

        for i, index in arrays.items():
            along = axis - start - (width - getattr(index, "ndim", 0))
            if along < 0 or index.type.broadcastable[along]:
                self._whole(pt.as_tensor(index))
            elif x.type.broadcastable[i] and not self._has_rows(index, along):
                # `take_along_axis` counts an axis of length 1 with an index that is not marked so.
                indices[i] = pt.specify_broadcastable(self._whole(index), along)
            elif x is node.inputs[0] and self._counts_rows(index, x, i):
                x = self.take(x, i)
                spread = ["x"] * along + [0] + ["x"] * (index.ndim - along - 1)
                indices[i] = pt.arange(self.count).dimshuffle(spread)
            else:
                indices[i] = self.take(index, along)
        return (self._whole(x) if x is node.inputs[0] else x)[tuple(indices)]

    def _counts_rows(self, index: Variable, x: Variable, axis: int) -> bool:
        """Recognise the `arange` with which `take_along_axis` pairs each row with itself."""
        index = graph.unwrapped(index)
        if graph.op_name(index) == "Reshape":
            index = index.owner.inputs[0]
        if graph.op_name(index) != "ARange":
            return False
        pairs = zip(index.owner.inputs, (0, self._shape(x)[axis], 1), strict=True)
        counts = pt.all([pt.eq(given, wanted) for given, wanted in pairs])
        return bool(evaluate(counts)) and self._has_rows(x, axis)

    def _assume_rowwise(self, var: Variable, axis: int) -> Variable:
        """Hand an unknown operation the rows of its inputs. The result is checked numerically."""
        self.assumed = True
        inputs = []
        for each in var.owner.inputs:
            has_rows = isinstance(each.type, TensorType) and each.ndim > axis
            if has_rows and self._has_rows(each, axis):
                inputs.append(self.take(each, axis))
            else:
                inputs.append(self._whole(each))
        try:
            return graph.rebuild(var.owner, inputs, keep_shape=False)[var.index]
        except (TypeError, ValueError):
            raise CoupledRows from None

    def _condition(self, var: Variable) -> Variable:
        """Restrict a parameter check, which PyMC writes over all rows at once."""
        name = graph.op_name(var)
        if name == "MakeVector" or (name in LOGICAL and not getattr(var, "ndim", 0)):
            inputs = [self._condition(each) for each in var.owner.inputs]
            return graph.rebuild(var.owner, inputs, keep_shape=False)[0]
        axis = self._row_axis(var)
        return self._whole(var) if axis is None else self.take(var, axis)

    def _row_axis(self, var: Variable) -> int | None:
        if var in self._axes or var.owner is None:
            return self._axes.get(var)
        op = var.owner.op
        if not isinstance(op, Elemwise | DimShuffle | CAReduce):
            return None
        for each in var.owner.inputs:
            if (axis := self._row_axis(each)) is None:
                continue
            if isinstance(op, Elemwise):
                return axis
            order = op.new_order if isinstance(op, DimShuffle) else _kept_axes(each, op.axis)
            return list(order).index(axis) if axis in order else None
        return None


def _kept_axes(var: Variable, axis: int | tuple[int, ...] | None) -> list[int]:
    gone = range(var.ndim) if axis is None else [axis] if isinstance(axis, int) else axis
    return [i for i in range(var.ndim) if i not in {each % var.ndim for each in gone}]
