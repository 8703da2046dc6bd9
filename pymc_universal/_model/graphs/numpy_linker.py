"""A PyTensor graph as one Python function of NumPy calls.

PyTensor's own linkers cannot take its place. Numba takes 10 to 40 seconds to compile a likelihood
that a test then uses for one. The Python virtual machine spends most of its time on bookkeeping
when arrays are small: this was 13 times faster.
"""

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.special
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.scalar.basic import ScalarOp
from pytensor.tensor.blas import BatchedDot
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.shape import Shape

from pymc_universal._model.graphs import compat, graph
from pymc_universal._model.graphs.numpy_source import Source, is_single

OPERATORS = {
    "Add": "+", "Sub": "-", "Mul": "*", "TrueDiv": "/", "AND": "&", "OR": "|",
    "LT": "<", "LE": "<=", "GT": ">", "GE": ">=", "EQ": "==", "NEQ": "!=",
}  # fmt: skip
FORMULAS = {
    "Neg": "-{0}",
    "Invert": "~{0}",
    "Sqr": "{0} * {0}",
    "Identity": "{0}",
    "Second": "np.broadcast_arrays({0}, {1})[1]",
    "Log1mexp": "np.where({0} < -0.7, np.log1p(-np.exp({0})), np.log(-np.expm1({0})))",
    "Clip": "np.where({0} < {1}, {1}, np.where({0} > {2}, {2}, {0}))[()]",
    "Sigmoid": "sigmoid({0})",
    "Switch": "switch({0}, {1}, {2})",
    "TriGamma": "trigamma({0})",
}
REDUCTIONS = {"All", "Any", "Max", "Min", "Prod", "Sum"}
UNCHANGED = {"SpecifyShape", "ScalarFromTensor", "TensorFromScalar", "ViewOp", "DeepCopyOp"}
UNCHANGED |= {"DisconnectedGrad", "TensorFromXTensor", "XTensorFromTensor"}
#: The operations whose result is written as a new array, which nothing else refers to.
FRESH = compat.INSERTING | {"Alloc"}
SMALL_MATRIX = 12  # rows, up to which a batch of matrices is solved a row at a time
LONG = 400  # entries, beyond which NumPy's exponential beats SciPy's logistic function


def inlined(outputs: Sequence[Variable]) -> list[Variable]:
    """Open every operation that wraps a graph, since running one would compile it."""

    def hook(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
        return graph.opened(node, inputs, hook) if isinstance(node.op, OpFromGraph) else None

    return graph.rewrite(outputs, hook=hook)


def has_loops(outputs: Sequence[Variable]) -> bool:
    """Tell whether some operation would run as a Python loop over the rows."""
    for node in toposort(list(outputs)):
        if isinstance(node.op, Elemwise) and not has_formula(node.op.scalar_op):
            return True
        if compat.name(node.op) == "Scan":
            return True
    return False


def has_formula(scalar: ScalarOp) -> bool:
    """Tell whether NumPy or SciPy has a function for an elementwise operation."""
    named = (*OPERATORS, *FORMULAS, "Cast", "Softplus")
    return compat.name(scalar) in named or bool(getattr(scalar, "nfunc_spec", None))


def write(
    inputs: Sequence[Variable], outputs: Sequence[Variable], n_moving: int = 1
) -> tuple[str, dict[str, Any]]:
    """Return the source and the globals of `stage`, which takes all but the first few inputs.

    It computes once what does not depend on those, and returns a function of them.
    """
    source = Source(inputs, n_moving)
    nodes = list(toposort(list(outputs), blockers=list(inputs)))
    uses = Counter([*outputs, *(var for node in nodes for var in node.inputs)])
    tables = {var for node in nodes if isinstance(node.op, Elemwise) for var in node.inputs}
    for var in inputs[n_moving:]:
        if var in tables and var.ndim > 1:
            source.set_array(var, source.shared(f"np.asfortranarray({source.array(var)})"))
    for node in nodes:
        _write_node(source, node, uses)
    for var in outputs:
        # A switch may pass on a view of an input, which the caller is free to change.
        if graph.op_name(graph.unrearranged(var)) == "Switch" and not is_single(var):
            source.set_array(var, source.assign(f"np.array({source.array(var)})")[0])
    return source.text(outputs), source.constants


def link(source: str, constants: dict[str, Any]) -> Callable[..., Callable]:
    """Make the function that `write` wrote. The source holds no text from the model."""
    scope = {
        "np": np,
        "special": scipy.special,
        "perform": perform,
        "linear_algebra": _linear_algebra,
        "add_at": _add_at,
        "sigmoid": _sigmoid,
        "switch": _choose,
        "trigamma": _trigamma,
        **constants,
    }
    exec(source, scope)
    return scope["stage"]


def perform(node: Apply, *inputs: Any) -> Any:
    """Have PyTensor run one operation."""
    storage: list[list[Any]] = [[None] for _ in node.outputs]
    pairs = zip(node.inputs, inputs, strict=True)
    node.op.perform(node, [np.asarray(x) if hasattr(v, "ndim") else x for v, x in pairs], storage)
    return storage[0][0] if len(storage) == 1 else [slot[0] for slot in storage]


def is_batched_algebra(op: Any) -> bool:
    """Tell whether an operation factors or solves a batch of matrices, with no loop over them."""
    core = op.core_op if isinstance(op, Blockwise) else None
    if compat.name(op) == "Cholesky":
        return bool(core and core.lower)
    is_solve = compat.name(op) == "SolveTriangular"
    return bool(core and is_solve and core.b_ndim == 2 and not core.unit_diagonal)


def _linear_algebra(node: Apply, matrices: np.ndarray, *right: np.ndarray) -> np.ndarray:
    """Run such an operation. PyTensor takes large matrices, and any that are not definite."""
    size = matrices.shape[-1]
    if size > SMALL_MATRIX:
        return perform(node, matrices, *right)
    if not right:
        try:
            return np.linalg.cholesky(matrices)
        except np.linalg.LinAlgError:
            return perform(node, matrices)
    solution = right[0] + np.zeros((*matrices.shape[:-1], 1))
    for i in range(size) if node.op.core_op.lower else reversed(range(size)):
        solved = slice(i) if node.op.core_op.lower else slice(i + 1, size)
        row = solution[..., i : i + 1, :]
        row -= matrices[..., i : i + 1, solved] @ solution[..., solved, :]
        row /= matrices[..., i : i + 1, i : i + 1]
    return solution


def _write_node(source: Source, node: Apply, uses: Counter[Variable]) -> None:
    op = node.op
    kind = compat.name(node.op)
    output = node.outputs[0]
    # An operation over a batch of arrays is not the operation on one, but these are alike.
    if isinstance(op, Blockwise) and kind not in ("Dot", "ViewOp"):
        kind = ""
    if isinstance(op, Elemwise | ScalarOp) and has_formula(getattr(op, "scalar_op", op)):
        name = source.shared(_elementwise(source, node))
        (source.set_scalar if is_single(output) else source.set_array)(output, name)
    elif (kind == "DimShuffle" or kind in UNCHANGED) and is_single(node.inputs[0]):
        source.set_scalar(output, source.operand(node.inputs[0]))
    elif kind in UNCHANGED:
        source.set_array(output, source.array(node.inputs[0]))
    elif kind == "All" and not output.ndim and (truths := _truths(node.inputs[0])):
        source.set_scalar(output, source.shared(" & ".join(map(source.operand, truths))))
    elif kind in compat.INSERTING:
        source.set_array(output, _inserted(source, node, uses))
    else:
        args = [source.array(var) for var in node.inputs]
        names = source.assign(_expression(source, node, kind, args), len(node.outputs))
        for var, name in zip(node.outputs, names, strict=True):
            source.set_array(var, name)


def _truths(var: Variable) -> list[Variable]:
    """List the single truth values that an array is made of, if it is made so."""
    parts = var.owner.inputs if graph.op_name(var) == "MakeVector" else [var]
    return parts if all(is_single(each) and each.dtype == "bool" for each in parts) else []


def _expression(source: Source, node: Apply, kind: str, args: list[str]) -> str:
    """Write an operation that is not elementwise. PyTensor runs any that is not known here."""
    op = node.op
    dtype = getattr(node.outputs[0], "dtype", None)
    axis = compat.static_axis(op)
    if kind == "DimShuffle":
        return _shuffle(op, args[0], node.inputs[0].ndim)
    if kind in REDUCTIONS or (type(op) is CAReduce and compat.name(op.scalar_op) in OPERATORS):
        return _reduce(node, args[0])
    if kind == "Shape_i":
        return f"np.int64({args[0]}.shape[{op.i}])"
    if type(op) is Shape:
        return f"np.array(np.shape({args[0]}), 'int64')"
    if kind == "ARange":
        return f"np.arange({', '.join(args)}, dtype='{op.dtype}')"
    if kind == "MakeVector":
        return f"np.array([{', '.join(args)}], '{op.dtype}')"
    if kind == "Alloc" and graph.is_constant(node.inputs[0], 0):
        return f"np.zeros([{', '.join(args[1:])}], '{dtype}', 'F')"
    if kind == "Alloc":
        return f"np.full([{', '.join(args[1:])}], {args[0]}, order='F')"
    if kind == "Join" and axis is not None:
        return f"np.concatenate([{', '.join(args)}], {axis})"
    if kind == "Dot" or type(op) is BatchedDot:
        return f"{args[0]} @ {args[1]}"
    if kind == "Split" and axis is not None:
        ends = source.shared(f"[0, *np.cumsum({args[1]}).tolist()]")
        before = ":, " * (axis % node.inputs[0].ndim)
        spans = (f"{ends}[{i}]:{ends}[{i + 1}]" for i in range(len(node.outputs)))
        return ", ".join(f"{args[0]}[{before}{span}]" for span in spans)
    if kind == "IfElse":
        pairs = zip(args[1 : 1 + op.n_outs], args[1 + op.n_outs :], strict=True)
        return ", ".join(f"{first} if {args[0]} else {second}" for first, second in pairs)
    if kind in ("AdvancedSubtensor", "AdvancedSubtensor1") and (taken := _taken(node)):
        return f"{args[0]}.take({args[taken[1]]}, {taken[0]})"
    if kind in ("Subtensor", "AdvancedSubtensor"):
        return f"{args[0]}[{_index(op, args[1:])}]"
    if kind == "Reshape":
        return f"{args[0]}.reshape({args[1]})"
    if kind == "ExtractDiag":
        return f"{args[0]}.diagonal({op.offset}, {op.axis1}, {op.axis2}).copy()"
    if kind == "CumSum" and axis is not None and dtype == "float64":
        return f"{args[0]}.cumsum({axis})"
    bare = op.make_node(*(v if isinstance(v, Constant) else v.type() for v in node.inputs))
    function = "linear_algebra" if is_batched_algebra(op) else "perform"
    performed = f"{function}({', '.join([source.constant(bare), *args])})"
    if isinstance(op, CheckAndRaise):
        return f"{args[0]} if {' and '.join(args[1:])} else {performed}"
    return performed


def _inserted(source: Source, node: Apply, uses: Counter[Variable]) -> str:
    """Write the putting of values into part of an array, and name the result."""
    op = node.op
    target, values, *indices = node.inputs
    name = source.array(target)
    added = source.array(values)
    index = _index(op, [source.array(var) for var in indices])
    is_slice = compat.name(op) == "IncSubtensor"
    may_repeat = not (is_slice or op.set_instead_of_inc or getattr(op, "ignore_duplicates", False))
    if may_repeat and target.dtype == values.dtype == "float64":
        places = source.shared(f"np.arange({name}.size).reshape({name}.shape)[{index}]")
        return source.assign(f"add_at({name}, {places}, {added})")[0]
    # An array that was made for this alone, and is made anew each time, need not be copied.
    moves = source.moves(f"{name} {added} {index}")
    is_spare = uses[target] == 1 and graph.op_name(target) in FRESH and target.ndim
    if not is_spare or source.moves(name) != moves or isinstance(target.owner.op, Blockwise):
        (name,) = source.assign(f"np.array({name})", moves=moves)
    if may_repeat:
        source.add(f"np.add.at({name}, np.s_[{index}], {added})")
    else:
        source.add(f"{name}[{index}] {'' if op.set_instead_of_inc else '+'}= {added}")
    return name


def _elementwise(source: Source, node: Apply) -> str:
    scalar = getattr(node.op, "scalar_op", node.op)
    output = node.outputs[0]
    kind = compat.name(scalar)
    dtype = output.type.dtype
    args = [source.operand(var) for var in node.inputs]
    pattern = getattr(output, "broadcastable", ())
    full = [getattr(var, "broadcastable", ()) == pattern for var in node.inputs]
    if kind == "Cast":
        return f"np.asarray({args[0]}, '{dtype}')[()]"
    if kind == "Switch":
        return _switch(source, node, args, full)
    if kind == "Second" and is_single(output):
        return f"np.{dtype}({args[1]})"
    if kind == "Second" and full[0]:
        return f"np.full_like({args[0]}, {args[1]}, '{dtype}')[()]"
    # NumPy works in the type of the first two operands, in which int8 wraps and + can mean OR.
    dtypes = [var.type.dtype for var in node.inputs]
    if dtype != "bool" and (dtype not in dtypes[:2] or len(args) > 2):
        args = [
            arg if own == dtype else source.shared(f"np.asarray({arg}, '{dtype}')[()]")
            for arg, own in zip(args, dtypes, strict=True)
        ]
    if kind in OPERATORS and len(args) == 2 and not any(full):
        # Rows against components: NumPy is quick only if the long axis is the inner one.
        return f"np.{scalar.nfunc_spec[0]}({args[0]}, {args[1]}, order='F')"
    if kind == "Softplus" and graph.op_name(node.inputs[0]) == "Neg" and dtypes == [dtype]:
        return _softplus(source, args[0], source.operand(node.inputs[0].owner.inputs[0]))
    return formula(source, scalar, args)


def _softplus(source: Source, x: str, unsigned: str) -> str:
    """Write a softplus. The costly part is the same for x and for -x, which a Binomial both has."""
    tail = source.shared(f"np.log1p(np.exp(-abs({unsigned})))")
    return f"np.maximum({x}, 0) + {tail}"


def formula(source: Source, scalar: ScalarOp, args: list[str]) -> str:
    """Write an elementwise operation on operands of any shapes that broadcast."""
    kind = compat.name(scalar)
    if kind in OPERATORS:
        return f" {OPERATORS[kind]} ".join(args)
    if kind in FORMULAS:
        return FORMULAS[kind].format(*args)
    if kind == "Softplus":
        return _softplus(source, args[0], args[0])
    function, arity, _ = scalar.nfunc_spec
    function = function.removeprefix("scipy.") if "." in function else f"np.{function}"
    if arity == 2:
        return functools.reduce(lambda a, b: f"{function}({a}, {b})", args)
    return f"{function}({', '.join(args)})"


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x)) if np.size(x) > LONG else scipy.special.expit(x)


def _choose(condition: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Do what `np.where` does, up to broadcasting, with no copy if one side is always chosen."""
    count = np.count_nonzero(condition)
    if count == condition.size:
        return first
    return np.where(condition, first, second) if count else second


def _trigamma(x: np.ndarray) -> np.ndarray:
    """Use the recurrence and then the asymptotic series, which is ten times as quick as SciPy."""
    if np.count_nonzero(x < 0):
        # The reflection formula. SciPy takes a step for each unit below 0, which may never end.
        reflected = _trigamma(np.where(x < 0, 1 - x, x))
        return np.where(x < 0, np.square(np.pi / np.sin(np.pi * (x % 1))) - reflected, reflected)
    total = sum(1 / np.square(x + k) for k in range(6))
    inverse = 1 / (x + 6)
    series = np.polyval([5 / 66, -1 / 30, 1 / 42, -1 / 30, 1 / 6], inverse * inverse)
    return total + inverse * (1 + inverse * (0.5 + inverse * series))


def _switch(source: Source, node: Apply, args: list[str], full: list[bool]) -> str:
    """Choose between arrays, with no copy when the condition is the same for all their entries."""
    condition, first, second = args
    output = node.outputs[0]
    fits = [
        fit and var.type.dtype == output.type.dtype
        for fit, var in zip(full, node.inputs, strict=True)
    ]
    if all(getattr(output, "broadcastable", ())):
        chosen = f"{first} if {condition} else {second}"
        # An input may be one of Python's own numbers.
        are_numpy = all(var.owner or isinstance(var, Constant) for var in node.inputs[1:])
        return chosen if fits[1] and fits[2] and are_numpy else f"np.{output.type.dtype}({chosen})"
    written = f"np.where({condition}, {first}, {second})"
    if is_single(node.inputs[0]):
        tests = [condition, f"not {condition}"]
    elif fits[1] or fits[2]:
        count = source.shared(f"np.count_nonzero({condition})")
        tests = [
            f"{count} == {condition}.size <= {first}.size",
            f"{count} == 0 < {condition}.size <= {second}.size",
        ]
    for branch in (1, 2):
        if fits[branch]:
            written = f"{args[branch]} if {tests[branch - 1]} else {written}"
    return written


def _taken(node: Apply) -> tuple[int, int] | None:
    """If indexing picks along one axis by a vector of integers, return the axis and that input."""
    picking = [
        (axis, index)
        for axis, index in enumerate(compat.indices(node.op, node.inputs[1:]))
        if not (isinstance(index, slice) and index == slice(None))
    ]
    if len(picking) != 1 or not isinstance(index := picking[0][1], Variable):
        return None
    is_vector = getattr(index, "ndim", 0) == 1 and index.dtype.startswith("int")
    return (picking[0][0], node.inputs.index(index, 1)) if is_vector else None


def _add_at(target: np.ndarray, places: np.ndarray, added: np.ndarray) -> np.ndarray:
    """Do what `np.add.at` does, several times faster. `places` number the target's entries."""
    if np.shape(added) != places.shape:
        added = np.broadcast_to(added, places.shape)
    return target + np.bincount(places.ravel(), added.ravel(), target.size).reshape(target.shape)


def _shuffle(op: DimShuffle, arg: str, ndim: int) -> str:
    kept = [axis for axis in op.new_order if axis != "x"]
    dropped = [axis for axis in range(ndim) if axis not in kept]
    if kept != sorted(kept):
        arg = f"{arg}.transpose({dropped + kept})[{'0, ' * len(dropped)}...]"
    elif dropped:
        arg = f"{arg}[{', '.join('0' if axis in dropped else ':' for axis in range(ndim))}]"
    if "x" in op.new_order:
        arg = f"{arg}[{', '.join('None' if axis == 'x' else ':' for axis in op.new_order)}]"
    return arg


def _reduce(node: Apply, arg: str) -> str:
    function = node.op.scalar_op.nfunc_spec[0].replace("bitwise", "logical")
    axis = None if node.op.axis is None else tuple(int(each) for each in node.op.axis)
    return f"np.{function}.reduce({arg}, {axis}, '{node.outputs[0].dtype}')"


def _index(op: Any, args: list[str]) -> str:
    def text(index: Any) -> str:
        if not isinstance(index, slice):
            return str(index)
        ends = (index.start, index.stop, index.step)
        return ":".join("" if end is None else str(end) for end in ends)

    return "".join(f"{text(each)}, " for each in compat.indices(op, args)) or "..."
