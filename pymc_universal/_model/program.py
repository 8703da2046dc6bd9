"""Compiling a graph once, with its data as inputs."""

import uuid
from collections import OrderedDict, deque
from collections.abc import Callable, Sequence
from typing import Any

import cloudpickle
import numpy as np
import pytensor
from pytensor.compile.mode import Mode
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant, Variable, equal_computations
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from pytensor.graph.traversal import toposort, walk
from pytensor.tensor.type import TensorType

from pymc_universal._model import graph

#: For graphs that run a few times a call, where compiling would cost more than it saves.
INTERPRETED = Mode("py", RewriteDatabaseQuery(include=["minimum_compile"]))

_recent: deque[tuple[list[Variable], list[Variable], "Kernel"]] = deque(maxlen=64)
_received: OrderedDict[str, "Kernel"] = OrderedDict()


def without_c() -> Any:
    """Keep PyTensor from starting a C compiler merely to fold constants."""
    return pytensor.config.change_flags(cxx="", floatX="float64")


def _function(inputs: Sequence[Variable], outputs: Sequence[Variable], mode: Any) -> Any:
    with without_c():
        return pytensor.function(
            list(inputs), list(outputs), mode=mode, on_unused_input="ignore", trust_input=True
        )


class Kernel:
    """A compiled function of arrays. It can be pickled, and a worker links it only once."""

    def __init__(self, function: Any, fast: bool, token: str | None = None) -> None:
        self.function = function
        self.fast = fast
        self.token = token or uuid.uuid4().hex
        # Numba's own function: PyTensor's wrapper would cost more than a small likelihood does.
        self.call: Callable[..., Sequence[np.ndarray]] = function.vm.jit_fn if fast else self._run
        self._pickled: bytes | None = None

    def _run(self, *arguments: np.ndarray) -> Sequence[np.ndarray]:
        with np.errstate(all="ignore"):
            return self.function(*arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        self._pickled = self._pickled or cloudpickle.dumps(self.function)
        return _receive, (self.token, self._pickled, self.fast)


def _receive(token: str, pickled: bytes, fast: bool) -> Kernel:
    if token not in _received:
        with without_c():
            _received[token] = Kernel(cloudpickle.loads(pickled), fast, token)
        if len(_received) > 64:
            _received.popitem(last=False)
    return _received[token]


def _kernel(inputs: list[Variable], outputs: list[Variable], fast: bool) -> Kernel:
    """Compile, unless a model of the same form was compiled lately."""
    if not fast:
        return Kernel(_function(inputs, outputs, INTERPRETED), fast)
    types = [var.type for var in (*inputs, *outputs)]
    for old_inputs, old_outputs, kernel in _recent:
        if types == [var.type for var in (*old_inputs, *old_outputs)] and equal_computations(
            outputs, old_outputs, inputs, old_inputs
        ):
            return kernel
    kernel = Kernel(_function(inputs, outputs, "NUMBA"), fast)
    _recent.appendleft((inputs, outputs, kernel))
    return kernel


class Reader:
    """Evaluates expressions of the model's data as it now stands."""

    def __init__(self, expressions: Sequence[Variable]) -> None:
        self.dtypes = [var.dtype for var in expressions]
        graphs = graph.rewrite(expressions, hook=graph.checks_as_values)
        self.function = _function([], graphs, INTERPRETED) if graphs else list

    def __call__(self) -> list[np.ndarray]:
        """Return copies in the one memory layout that kernels are compiled for."""
        with np.errstate(all="ignore"), without_c():
            values = self.function()
        return [np.array(v, dtype=t, order="C") for v, t in zip(values, self.dtypes, strict=True)]


def evaluate(expression: Variable) -> np.ndarray:
    """Evaluate one expression of the data, while compiling."""
    return Reader([expression])()[0]


class Program:
    """A graph of `inputs` and of the model's data, compiled with the data as further inputs."""

    def __init__(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable], *, fast: bool
    ) -> None:
        outputs = graph.rewrite(outputs, hook=graph.checks_as_values)
        data = _data_in(inputs, outputs)
        holders = [var.type() for var in data]
        outputs = graph.rewrite(outputs, dict(zip(data, holders, strict=True)))
        self.kernel = _kernel([*inputs, *holders], outputs, fast)
        self.read = Reader(data)

    def bind(self) -> "Bound":
        """Attach the current data."""
        return Bound(self.kernel, self.read())


class Bound:
    """A kernel with its data."""

    def __init__(self, kernel: Kernel, data: list[np.ndarray]) -> None:
        self.kernel = kernel
        self.data = data

    def __call__(self, *arguments: np.ndarray) -> Sequence[np.ndarray]:
        """Evaluate the outputs."""
        return self.kernel.call(*arguments, *self.data)


def _data_in(inputs: Sequence[Variable], outputs: Sequence[Variable]) -> list[Variable]:
    """Find the largest subgraphs that read data and depend on no input."""

    def reads(var: Variable) -> bool:
        is_array = isinstance(var, Constant) and isinstance(var.type, TensorType)
        return (
            isinstance(var, SharedVariable)
            or (is_array and var.data.size > 1 and var.dtype.startswith("float"))
            or var in reading
        )

    live, reading = set(inputs), set[Variable]()
    for node in toposort(list(outputs)):
        if any(var in live for var in node.inputs):
            live.update(node.outputs)
        elif any(map(reads, node.inputs)):
            reading.update(node.outputs)

    def found(var: Variable) -> bool:
        return var not in live and isinstance(var.type, TensorType) and reads(var)

    def expand(var: Variable) -> list[Variable]:
        return var.owner.inputs if var.owner and not found(var) else []

    return [var for var in walk(list(outputs), expand) if found(var)]
