"""Small tools for reading and rebuilding PyTensor graphs. The user's graph is never mutated."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.utils import CheckParameterValue
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Apply, Constant, Variable, equal_computations
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import ancestors, toposort, walk
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.basic import Alloc
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.shape import Shape, Shape_i, SpecifyShape
from pytensor.tensor.type import TensorType

from pymc_universal._model.graphs import compat, special

#: Given a node and its rebuilt inputs: its new outputs, or None to rebuild it as it is.
Hook = Callable[[Apply, list[Variable]], Sequence[Variable] | None]

NARROW_FLOATS = ("float16", "float32")
NARROW_INTEGERS = ("int8", "int16", "int32", "uint8", "uint16", "uint32")
#: The operations that wrap around in a narrow integer type.
ARITHMETIC = ("Add", "Sub", "Mul", "Neg", "Pow", "Sqr", "Dot")


class Graph(NamedTuple):
    """Some outputs, and all the placeholders that they read."""

    inputs: list[Variable]
    outputs: list[Variable]
    #: How many of the inputs, which come first, change from one call to the next.
    n_moving: int = 1


def op_name(var: Variable) -> str:
    """Name the operation that made a variable, if any did."""
    return "" if var.owner is None else compat.name(var.owner.op)


def is_parameter_check(var: Variable) -> bool:
    """Tell whether a variable is its first input, provided that some parameters are valid."""
    return var.owner is not None and isinstance(var.owner.op, CheckParameterValue)


def is_random(var: Variable) -> bool:
    """Tell whether a variable is a draw from a distribution."""
    if var.owner is None or not isinstance(var.type, TensorType):
        return False
    return hasattr(var.owner.op, "ndim_supp")


def value_inputs(var: Variable) -> list[Variable]:
    """List the inputs whose values matter, as opposed to their shapes."""
    if var.owner is None or isinstance(var.owner.op, Shape | Shape_i):
        return []
    return var.owner.inputs[1:] if op_name(var) == "Second" else var.owner.inputs


def sources(graphs: Iterable[Variable], stop: Iterable[Variable] = ()) -> Iterator[Variable]:
    """Walk the variables whose values flow into `graphs`, going no further than `stop`."""
    ends = set(stop)
    return walk(list(graphs), lambda var: [] if var in ends else value_inputs(var))


def dependents(graphs: Iterable[Variable], roots: Iterable[Variable]) -> set[Variable]:
    """Collect `roots` and whatever in `graphs` depends on their values."""
    found = set(roots)
    for node in toposort(list(graphs)):
        if any(var in found for var in value_inputs(node.outputs[0])):
            found.update(node.outputs)
    return found


def unwrapped(var: Variable) -> Variable:
    """Look through broadcasts and casts."""
    while var.owner and (
        isinstance(var.owner.op, DimShuffle | Alloc | SpecifyShape | CheckAndRaise)
        or op_name(var) in ("Cast", "Identity", "ViewOp", "Second")
    ):
        var = var.owner.inputs[1 if op_name(var) == "Second" else 0]
    return var


def unrearranged(var: Variable) -> Variable:
    """Look through whatever only moves, repeats or picks out entries."""
    while op_name(var) in compat.REARRANGING:
        var = var.owner.inputs[0]
    return var


def is_constant(var: Variable, value: float) -> bool:
    """Tell whether a variable is this number everywhere."""
    var = unwrapped(var)
    return isinstance(var, Constant) and bool(np.all(var.data == value))


def is_data(var: Variable) -> bool:
    """Tell whether a variable is an array that the user supplied."""
    return isinstance(var, Constant | SharedVariable) and isinstance(var.type, TensorType)


def is_fixed(var: Variable) -> bool:
    """Tell whether a variable is a constant or holds data, as opposed to being a placeholder."""
    return isinstance(var, Constant | SharedVariable)


def is_known(var: Variable) -> bool:
    """Tell whether an expression reads no placeholder."""
    return all(each.owner or is_fixed(each) for each in ancestors([var]))


def is_function_of(var: Variable, placeholders: Collection[Variable] = ()) -> bool:
    """Tell whether an expression's value owes nothing to chance, or to other placeholders."""
    return all(
        not is_random(each) and (each.owner or each in placeholders or is_fixed(each))
        for each in sources([var])
    )


def addends(total: Variable) -> list[Variable]:
    """List the terms that are added or subtracted to make a total."""
    total = unwrapped(total)
    if op_name(total) in ("Add", "Sub"):
        return [term for each in total.owner.inputs for term in addends(each)]
    return [total]


def data_value(var: Variable) -> np.ndarray:
    """Return the current contents of a constant or a `pm.Data`."""
    return np.asarray(var.data if isinstance(var, Constant) else var.get_value(borrow=True))


def rebuild(node: Apply, inputs: Sequence[Any], keep_shape: bool = True) -> list[Variable]:
    """Apply a node's operation to new inputs, whose static shapes and precision may differ."""
    op = node.op
    if isinstance(op, Elemwise | DimShuffle) and all(map(_is_same_type, node.inputs, inputs)):
        # Their outputs' types follow from those of the inputs, and are slow to work out again.
        return Apply(op, inputs, [output.type() for output in node.outputs]).outputs
    if compat.builds_inner_graph(op):
        outputs = op(*inputs, return_list=True)
    elif isinstance(op, HasInnerGraph) or (keep_shape and is_random(node.outputs[-1])):
        pairs = zip(node.inputs, inputs, strict=True)
        typed = [_as_type(*pair) for pair in pairs]
        outputs = Apply(op, typed, [output.type() for output in node.outputs]).outputs
    else:
        outputs = op.make_node(*inputs).outputs
    return [_keep_broadcasting(*pair) for pair in zip(node.outputs, outputs, strict=True)]


def _is_same_type(old: Variable, new: Any) -> bool:
    return isinstance(new, Variable) and (new.type is old.type or new.type == old.type)


def _as_type(old: Variable, new: Variable) -> Variable:
    if isinstance(old.type, TensorType):
        new = new.astype(old.dtype)
    return old.type.filter_variable(new)


def _keep_broadcasting(old: Variable, new: Variable) -> Variable:
    if not isinstance(old.type, TensorType):
        return new
    lost = [i for i, one in enumerate(old.type.broadcastable) if one and new.type.shape[i] != 1]
    return pt.specify_broadcastable(new, *lost) if lost else new


def rewrite(
    graphs: Sequence[Variable],
    replacements: Mapping[Variable, Variable] | None = None,
    hook: Hook | None = None,
) -> list[Variable]:
    """Copy graphs, replacing some variables and passing every node through `hook`."""
    return _rewrite(graphs, dict(replacements or {}), hook)


def _rewrite(
    graphs: Sequence[Variable], new: dict[Variable, Variable], hook: Hook | None
) -> list[Variable]:
    """Do that, and add to `new` every variable that is rebuilt."""
    for node in toposort(list(graphs), blockers=list(new)):
        if all(output in new for output in node.outputs):
            continue
        inputs = [new.get(var, var) for var in node.inputs]
        outputs = hook(node, inputs) if hook else None
        if outputs is None and any(a is not b for a, b in zip(inputs, node.inputs, strict=True)):
            outputs = rebuild(node, inputs)
        for old, made in zip(node.outputs, outputs or (), strict=False):
            new.setdefault(old, made)
    return [new.get(var, var) for var in graphs]


def opened(node: Apply, inputs: Sequence[Variable], hook: Hook | None = None) -> list[Variable]:
    """Return the graph inside an `OpFromGraph`, applied to `inputs`."""

    # Inner graphs are frozen, so even the nodes that do not change must be copied.
    def copy(inner: Apply, given: list[Variable]) -> Sequence[Variable]:
        outputs = hook(inner, given) if hook else None
        return outputs or rebuild(inner, given)

    op = node.op
    return rewrite(op.inner_outputs, dict(zip(op.inner_inputs, inputs, strict=True)), copy)


def double_precision(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
    """Compute in 64 bits, so that the type in which a column is held changes no result."""
    name = op_name(node.outputs[0])
    output = node.outputs[0]
    if name in ARITHMETIC and output.dtype in NARROW_INTEGERS:
        return rebuild(node, [var.astype("int64") for var in inputs])
    if not isinstance(node.op, Elemwise):
        return None
    narrow = [var for var in (*inputs, output) if var.dtype in NARROW_FLOATS]
    if not narrow:
        return None
    if name == "Cast":
        return [inputs[0].astype("float64")] if output in narrow else None
    keep = ("bool",) if name == "Switch" else ()
    return rebuild(node, [var if var.dtype in keep else var.astype("float64") for var in inputs])


def checks_as_values(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
    """Turn a failed parameter check into a log-density of -inf, and drop other assertions."""
    if not isinstance(node.op, CheckAndRaise):
        return None
    if isinstance(node.op, CheckParameterValue) and node.op.can_be_replaced_by_ninf:
        valid = pt.all([pt.as_tensor(condition) for condition in inputs[1:]])
        return [pt.switch(valid, inputs[0], np.float64(-np.inf))]
    return [inputs[0]]


def detach_shapes(
    graphs: Sequence[Variable], stand_ins: Mapping[Variable, Variable]
) -> list[Variable]:
    """Make shapes a matter of data alone, by measuring `stand_ins` in place of the variables."""
    measured = dict(stand_ins)

    def hook(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
        if not isinstance(node.op, Shape | Shape_i):
            return None
        static = inputs[0].type.shape
        if None not in static:
            shape = pt.constant(np.array(static, dtype="int64"))
        elif any(var in stand_ins for var in ancestors(inputs)):
            shape = _rewrite(inputs, measured, checks_as_values)[0].shape
        else:
            return None
        return [shape[node.op.i] if isinstance(node.op, Shape_i) else shape]

    return rewrite(graphs, hook=hook)


def gradient(total: Variable, wrt: Variable) -> Variable:
    """Differentiate, giving NaN where an operation has no gradient so that differences are used."""
    (total,) = rewrite([total], {wrt: wrt}, special.by_differences)
    try:
        return pt.grad(total, wrt, disconnected_inputs="ignore")
    except (NotImplementedError, TypeError):
        return pt.full_like(wrt, np.nan)


def inside(var: Variable, *names: str) -> Variable | None:
    """Look through a chain of operations, each of which has one input that is not known."""
    for name in names:
        var = unwrapped(var)
        unknown = [each for each in value_inputs(var) if not is_known(each)]
        if op_name(var) != name or len(unknown) != 1:
            return None
        var = unknown[0]
    return var


def is_same(first: Variable, second: Variable) -> bool:
    """Tell whether two variables are one computation, broadcasts aside."""
    return equal_computations([unwrapped(first)], [unwrapped(second)])
