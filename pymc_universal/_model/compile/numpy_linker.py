"""A PyTensor graph as one Python function of NumPy calls.

PyTensor's own linkers cannot take its place. Numba takes 10 to 40 seconds to compile a likelihood
that a test then uses for one. The Python virtual machine spends most of its time on bookkeeping
when arrays are small: this was 13 times faster.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.special
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import toposort
from pytensor.scalar.basic import ScalarOp
from pytensor.tensor.blas import BatchedDot
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.shape import Shape

from pymc_universal._model import compat, graph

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
    "Softplus": "np.maximum({0}, 0) + np.log1p(np.exp(-abs({0})))",
    "Log1mexp": "np.where({0} < -0.7, np.log1p(-np.exp({0})), np.log(-np.expm1({0})))",
    "Clip": "np.where({0} < {1}, {1}, np.where({0} > {2}, {2}, {0}))[()]",
    "TriGamma": "special.polygamma(1, {0})",
}
REDUCTIONS = {"All", "Any", "Max", "Min", "Prod", "Sum"}
UNCHANGED = {"SpecifyShape", "ScalarFromTensor", "TensorFromScalar", "ViewOp", "DeepCopyOp"}
UNCHANGED |= {"DisconnectedGrad", "TensorFromXTensor", "XTensorFromTensor"}


def inlined(outputs: Sequence[Variable]) -> list[Variable]:
    """Open every operation that wraps a graph, since running one would compile it."""

    def hook(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
        return graph.opened(node, inputs, hook) if isinstance(node.op, OpFromGraph) else None

    return graph.rewrite(outputs, hook=hook)


def has_loops(outputs: Sequence[Variable]) -> bool:
    """Tell whether some operation would run as a Python loop over the rows."""
    for node in toposort(list(outputs)):
        args = ["x"] * len(node.inputs)
        if isinstance(node.op, Elemwise) and _Writer().elementwise(node, args) is None:
            return True
        if compat.name(node.op) == "Scan":
            return True
    return False


def write(inputs: Sequence[Variable], outputs: Sequence[Variable]) -> tuple[str, dict[str, Any]]:
    """Return the source and the globals of `stage(*inputs[1:])`, a function of the first input.

    What does not depend on the first input is computed once, by `stage`.
    """
    writer = _Writer()
    names = {var: f"i{i}" for i, var in enumerate(inputs)}
    live = set(inputs[:1])
    nodes = list(toposort(list(outputs), blockers=list(inputs)))
    last_use = {var: node for node in nodes for var in node.inputs if var not in outputs}
    tables = {var for node in nodes if isinstance(node.op, Elemwise) for var in node.inputs}
    tables = {var for var in tables if var.ndim > 1}
    fixed = [f"{names[v]} = np.asfortranarray({names[v]})" for v in inputs[1:] if v in tables]
    moving: list[str] = []

    def name(var: Variable) -> str:
        if var not in names:
            assert isinstance(var, Constant), var
            names[var] = writer.constant(var.data[()] if getattr(var, "ndim", 1) == 0 else var.data)
        return names[var]

    for node in nodes:
        expression = writer.expression(node, [name(var) for var in node.inputs])
        for var in node.outputs:
            names[var] = f"v{len(names)}"
        lines = moving if live.intersection(node.inputs) else fixed
        lines.append(f"{', '.join(names[var] for var in node.outputs)} = {expression}")
        if lines is moving:
            live.update(node.outputs)
            done = [v for v in set(node.inputs) & live if last_use.get(v) is node and v.owner]
            lines += [f"del {names[var]}" for var in done if getattr(var, "ndim", 0)]
    body = [f"    {line}" for line in (*moving, f"return [{', '.join(map(name, outputs))}]")]
    lines = [*fixed, "def run(i0):", *body, "return run"]
    head = f"def stage({', '.join(names[var] for var in inputs[1:])}):"
    return "\n    ".join([head, *lines]), writer.constants


def link(source: str, constants: dict[str, Any]) -> Callable[..., Callable]:
    """Make the function that `write` wrote. The source holds no text from the model."""
    scope = {
        "np": np,
        "special": scipy.special,
        "perform": _perform,
        "add_at": _add_at,
        **constants,
    }
    exec(source, scope)
    return scope["stage"]


def _perform(node: Apply, *inputs: Any) -> Any:
    storage: list[list[Any]] = [[None] for _ in node.outputs]
    pairs = zip(node.inputs, inputs, strict=True)
    node.op.perform(node, [np.asarray(x) if hasattr(v, "ndim") else x for v, x in pairs], storage)
    return storage[0][0] if len(storage) == 1 else [slot[0] for slot in storage]


class _Writer:
    def __init__(self) -> None:
        self.constants: dict[str, Any] = {}

    def constant(self, value: Any) -> str:
        name = f"c{len(self.constants)}"
        self.constants[name] = value
        return name

    def expression(self, node: Apply, args: list[str]) -> str:
        op, kind = node.op, compat.name(node.op)
        # An operation over a batch of arrays is not the operation on one, but a product is alike.
        if isinstance(op, Blockwise) and kind != "Dot":
            kind = ""
        written = None
        if isinstance(op, Elemwise | ScalarOp):
            written = self.elementwise(node, args)
        elif kind in UNCHANGED:
            written = args[0]
        elif kind == "DimShuffle":
            written = _shuffle(op, args[0], node.inputs[0].ndim)
        elif kind in REDUCTIONS or (
            type(op) is CAReduce and compat.name(op.scalar_op) in OPERATORS
        ):
            written = _reduce(node, args[0])
        elif kind == "Shape_i":
            written = f"np.int64({args[0]}.shape[{op.i}])"
        elif type(op) is Shape:
            written = f"np.array(np.shape({args[0]}), 'int64')"
        elif kind == "ARange":
            written = f"np.arange({', '.join(args)}, dtype='{op.dtype}')"
        elif kind == "MakeVector":
            written = f"np.array([{', '.join(args)}], '{op.dtype}')"
        elif kind == "Alloc":
            written = f"np.full([{', '.join(args[1:])}], {args[0]}, order='F')"
        elif kind == "Join" and compat.static_axis(op) is not None:
            written = f"np.concatenate([{', '.join(args)}], {op.axis})"
        elif kind == "Dot" or type(op) is BatchedDot:
            written = f"{args[0]} @ {args[1]}"
        elif (
            kind == "Split"
            and compat.static_axis(op) is not None
            and isinstance(node.inputs[1], Constant)
        ):
            ends = np.cumsum([0, *node.inputs[1].data])
            before = ":, " * (op.axis % node.inputs[0].ndim)
            written = ", ".join(f"{args[0]}[{before}{a}:{b}]" for a, b in itertools.pairwise(ends))
        elif kind == "IfElse":
            pairs = zip(args[1 : 1 + op.n_outs], args[1 + op.n_outs :], strict=True)
            written = ", ".join(f"{first} if {args[0]} else {second}" for first, second in pairs)
        elif kind == "Subtensor":
            written = f"{args[0]}[{_index(op, args[1:])}]"
        elif kind in ("AdvancedSubtensor", "AdvancedSubtensor1") and (taken := _taken(node, 1)):
            written = f"{args[0]}.take({args[taken[1]]}, {taken[0]})"
        elif kind == "AdvancedIncSubtensor" and _adds_lines(node) and (taken := _taken(node, 2)):
            written = f"add_at({args[0]}, {args[1]}, {args[taken[1]]}, {taken[0]})"
        elif kind == "Reshape":
            written = f"{args[0]}.reshape({args[1]})"
        elif kind == "IncSubtensor":
            target = f"v[{_index(op, args[2:])}] {'' if op.set_instead_of_inc else '+'}="
            written = f"v = np.array({args[0]}); {target} {args[1]}"
        elif kind == "AdvancedIncSubtensor1" and not op.set_instead_of_inc:
            # PyTensor 2's own version mistakes a single row for a broadcast, and raises.
            written = f"v = np.array({args[0]}); np.add.at(v, {args[2]}, {args[1]})"
        if written is None:
            bare = op.make_node(*(v if isinstance(v, Constant) else v.type() for v in node.inputs))
            written = f"perform({', '.join([self.constant(bare), *args])})"
        return written

    def elementwise(self, node: Apply, args: list[str]) -> str | None:
        scalar = getattr(node.op, "scalar_op", node.op)
        kind, dtype = compat.name(scalar), node.outputs[0].type.dtype
        if kind == "Cast":
            return f"np.asarray({args[0]}, '{dtype}')[()]"
        pattern = getattr(node.outputs[0], "broadcastable", ())
        full = [getattr(var, "broadcastable", ()) == pattern for var in node.inputs]
        if kind == "Switch" and pattern:
            return _switch(node, args, full)
        if kind == "Switch":
            return f"np.{dtype}({args[1]} if {args[0]} else {args[2]})"
        if kind == "Second" and full[0]:
            return f"np.full_like({args[0]}, {args[1]}, '{dtype}')[()]"
        # NumPy works in the type of the first two operands, in which int8 wraps and + can mean OR.
        dtypes = [var.type.dtype for var in node.inputs]
        if dtype != "bool" and (dtype not in dtypes[:2] or len(args) > 2):
            pairs = zip(args, dtypes, strict=True)
            args = [arg if own == dtype else f"np.asarray({arg}, '{dtype}')" for arg, own in pairs]
        if kind in OPERATORS and len(args) == 2 and not any(full):
            # Rows against components: NumPy is quick only if the long axis is the inner one.
            return f"np.{scalar.nfunc_spec[0]}({args[0]}, {args[1]}, order='F')"
        if kind in OPERATORS:
            return f" {OPERATORS[kind]} ".join(args)
        if kind in FORMULAS:
            return FORMULAS[kind].format(*args)
        if not getattr(scalar, "nfunc_spec", None):
            return None
        function, arity, _ = scalar.nfunc_spec
        function = function.removeprefix("scipy.") if "." in function else f"np.{function}"
        if arity == 2:
            return functools.reduce(lambda a, b: f"{function}({a}, {b})", args)
        return f"{function}({', '.join(args)})"


def _switch(node: Apply, args: list[str], full: list[bool]) -> str:
    """Choose between arrays, with no copy when one condition decides for all their entries."""
    written = f"np.where({', '.join(args)})"
    if all(node.inputs[0].broadcastable):
        for branch, test in ((1, ""), (2, "not ")):
            if full[branch] and node.inputs[branch].dtype == node.outputs[0].dtype:
                written = f"{args[branch]} if {test}{args[0]} else {written}"
    return written


def _taken(node: Apply, first: int) -> tuple[int, int] | None:
    """If indexing picks along one axis by a vector of integers, return the axis and that input."""
    picking = [
        (axis, index)
        for axis, index in enumerate(compat.indices(node.op, node.inputs[first:]))
        if not (isinstance(index, slice) and index == slice(None))
    ]
    if len(picking) != 1 or not isinstance(index := picking[0][1], Variable):
        return None
    is_vector = getattr(index, "ndim", 0) == 1 and index.dtype.startswith("int")
    return (picking[0][0], node.inputs.index(index, first)) if is_vector else None


def _adds_lines(node: Apply) -> bool:
    target, added = node.inputs[:2]
    is_plain = not (node.op.set_instead_of_inc or node.op.ignore_duplicates)
    return (
        is_plain
        and target.ndim == added.ndim <= 2
        and target.dtype == added.dtype == "float64"
        and not any(added.broadcastable)
    )


def _add_at(target: np.ndarray, added: np.ndarray, index: np.ndarray, axis: int) -> np.ndarray:
    """Do what `np.add.at` does along one axis of a vector or a matrix, several times faster."""
    length, others = target.shape[axis], np.arange(target.size // max(target.shape[axis], 1))
    index = np.where(index < 0, index + length, index.astype(int))
    places = others[:, None] * length + index if axis else index[:, None] * len(others) + others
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
