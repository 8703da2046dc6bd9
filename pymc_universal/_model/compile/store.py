"""Rewritten graphs, kept between processes beside PyTensor's own compiled code.

Rewriting takes longer than a small model's whole test. Its result follows from the graph and the
code that rewrites it, so a digest of those two names the file. The graphs have their data as
inputs, so new data find the same file.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor
import scipy
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.op import HasInnerGraph, Op
from pytensor.graph.traversal import toposort
from pytensor.graph.type import Type
from pytensor.scalar.basic import ScalarOp
from pytensor.tensor.elemwise import Elemwise

from pymc_universal._model import compat

MAX_FILES = 1_000  # of some 50 kB each; beyond this, the older half is deleted
MAX_ENTRIES = 100  # a larger constant may be the user's data, which are not written to disk
#: The packages whose versions are in the digest. Any other's operations may change unnoticed.
VERSIONED = ("builtins", "pymc", "pymc_universal", "pytensor")


class Graph(NamedTuple):
    """Some outputs, and all the placeholders that they read."""

    inputs: list[Variable]
    outputs: list[Variable]


class _NotDescribed(Exception):
    """Some part of a graph cannot be told for certain from another."""


def rewritten(rewrite: Callable[..., Graph], given: Graph, *arguments: Any) -> Graph:
    """Return `rewrite(given, *arguments)`, from the store if it is there."""
    try:
        described = [_code(), compat.rewrite_names(), _describe((rewrite, *arguments))]
        described.append(_describe_graph(*given))
    except _NotDescribed:
        return rewrite(given, *arguments)
    path = directory() / hashlib.sha256(repr(described).encode()).hexdigest()
    # A file that is missing or damaged is made again. Unpickling one can raise anything.
    with contextlib.suppress(Exception):
        return pickle.loads(path.read_bytes())[1]
    made = rewrite(given, *arguments)
    try:
        # With the nodes in order first, a long graph needs no deep recursion.
        pickled = pickle.dumps((list(toposort(made.outputs)), made))
    except (pickle.PicklingError, AttributeError, TypeError, RecursionError):
        return made
    with contextlib.suppress(OSError):
        _write(path, pickled)
    return pickle.loads(pickled)[1]  # Just what a later call will get.


def directory() -> Path:
    """Return where the graphs are kept. `pytensor-cache purge` removes it."""
    return Path(pytensor.config.compiledir) / "pymc_universal"


def _write(path: Path, contents: bytes) -> None:
    path.parent.mkdir(exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
        file.write(contents)
    os.replace(file.name, path)  # Another process sees all of the file or none.
    files = list(path.parent.iterdir())
    if len(files) > MAX_FILES:
        for old in sorted(files, key=os.path.getmtime)[: MAX_FILES // 2]:
            old.unlink(missing_ok=True)


@functools.cache
def _code() -> list[str]:
    """Identify the code that rewrites: the libraries by version, and this layer by its text."""
    digest = hashlib.sha256()
    for path in sorted(Path(compat.__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return [digest.hexdigest(), *(each.__version__ for each in (np, scipy, pytensor, pm))]


def _describe_graph(inputs: Sequence[Variable], outputs: Sequence[Variable]) -> list[Any]:
    """List the nodes in order, with each variable as its number."""
    numbers: dict[Variable, int] = {}
    lines: list[Any] = [len(inputs)]

    def add(var: Variable, value: Any = None) -> None:
        numbers[var] = len(lines)
        # PyTensor 2 reads some facts, such as that a matrix is triangular, from the tag. A
        # constant's tag holds only what an earlier rewrite worked out from its value.
        tag = {} if isinstance(var, Constant) else vars(var.tag)
        facts = sorted(name for name, fact in tag.items() if fact is True)
        lines.append((_describe_type(var.type), facts, value))

    def number(var: Variable) -> int:
        if var not in numbers:
            if not isinstance(var, Constant):
                raise _NotDescribed
            add(var, _describe(var.data))
        return numbers[var]

    for var in inputs:
        add(var)
    for node in toposort(list(outputs), blockers=list(inputs)):
        lines.append((_describe_op(node.op), [number(var) for var in node.inputs]))
        for var in node.outputs:
            add(var)
    lines.append([number(var) for var in outputs])
    return lines


def _describe_type(kind: Type) -> tuple[Any, ...]:
    details = (getattr(kind, name, None) for name in ("dtype", "shape", "dims", "format"))
    return _name(type(kind)), *details


def _describe_op(op: Op) -> Any:
    if type(op) is Elemwise and not op.inplace_pattern:
        return "Elemwise", _describe_op(op.scalar_op)
    properties = [_describe(getattr(op, name)) for name in getattr(op, "__props__", ())]
    # A plain `OpFromGraph` may have been given a gradient of the user's own.
    if isinstance(op, OpFromGraph) and type(op) is not OpFromGraph:
        properties.append(_describe_graph(op.inner_inputs, op.inner_outputs))
    elif isinstance(op, HasInnerGraph) or not (
        hasattr(op, "__props__") or isinstance(op, ScalarOp)
    ):
        raise _NotDescribed
    return _name(type(op)), properties


def _describe(value: Any) -> Any:
    """Describe a constant's value, or a property of an operation."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        if value.size > MAX_ENTRIES:
            raise _NotDescribed
        return value.dtype.str, value.shape, value.tobytes()
    if value is None or type(value) in (bool, int, float, str):
        return repr(value)
    if isinstance(value, tuple | list):
        return [_describe(each) for each in value]
    if isinstance(value, slice):
        return "slice", _describe((value.start, value.stop, value.step))
    if isinstance(value, Mapping):
        return "mapping", _describe(list(value.items()))
    if isinstance(value, Op):
        return _describe_op(value)
    if isinstance(value, Type):
        return _describe_type(value)
    if callable(value) and hasattr(value, "__qualname__"):
        return _name(value)
    raise _NotDescribed


def _name(named: Any) -> str:
    """Name a class or a function, if the name says which code it is."""
    name = f"{named.__module__}.{named.__qualname__}"
    found = getattr(sys.modules.get(named.__module__), named.__qualname__, None)
    if found is not named or name.partition(".")[0] not in VERSIONED:
        raise _NotDescribed
    return name
