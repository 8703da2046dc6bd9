"""Compiling a graph once, with its data as inputs."""

import contextlib
import threading
import uuid
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from functools import cache, partial
from typing import Any, Literal, TypeVar

import cloudpickle
import numpy as np
import pytensor
from pytensor.compile.mode import optdb
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant, Variable, equal_computations
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.basic import GraphRewriter
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from pytensor.graph.traversal import graph_inputs, toposort, walk
from pytensor.tensor.type import TensorType

from pymc_universal._likelihood.functions import BoundFunction, PartialFunction
from pymc_universal._model.graphs import compat, graph, numpy_linker
from pymc_universal._model.graphs.graph import Graph
from pymc_universal._model.graphs.stable import stabilised
from pymc_universal._model.graphs.stacked import stacked
from pymc_universal._model.graphs.unlooped import without_loops

#: "plain" skips the rewrites, for graphs on which they would cost more time than they save.
#: "numpy" hands a graph that has loops to Numba.
Backend = Literal["plain", "numpy", "numba"]
#: From a graph whose data are inputs, to the outputs that are to be compiled.
Derivation = Callable[[Graph], list[Variable]]
Answer = TypeVar("Answer")

FOR_COMPILERS = ["cxx_only", "BlasOpt", "fusion", "inplace", "scalarize"]
#: These cost more time than they save. The second proves matrices symmetric, to spare a view.
NOT_WORTHWHILE = ["local_pow_to_nested_squaring", "useless_symmetric_transpose"]
REWRITES = RewriteDatabaseQuery(["fast_run"], exclude=[*FOR_COMPILERS, *NOT_WORTHWHILE])

FEW_INTEGERS = 100  # a constant with more is taken for data
MAX_KEPT = 64  # compiled functions that a process keeps for use again

_recent: deque[tuple[tuple, Graph, "LinkedCode"]] = deque(maxlen=MAX_KEPT)
_received: OrderedDict[str, "LinkedCode"] = OrderedDict()
_lock = threading.RLock()
_recording: ContextVar[list | None] = ContextVar("decisions", default=None)


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    """Build graphs in double precision, in one thread at a time, as PyTensor's state is shared.

    Meanwhile no variable notes the stack that made it, which is slow.
    """
    with _lock, pytensor.config.change_flags(floatX="float64", traceback__limit=0):
        yield


class Decisions:
    """Everything that was read off the data while a model was compiled.

    The compiled model serves new data only if they give all the same answers, so that no result
    depends on what was called before.
    """

    def __init__(self) -> None:
        self._answers: list[tuple[Callable[[], Any], Any]] = []

    @contextlib.contextmanager
    def recorded(self) -> Iterator[None]:
        """Compile, and keep each call of `decide`."""
        token = _recording.set(self._answers)
        try:
            with compiling():
                yield
        finally:
            _recording.reset(token)

    def still_hold(self) -> bool:
        """Ask every question again, of the data as they now stand."""
        try:
            return all(_same(question(), answer) for question, answer in self._answers)
        except (ValueError, IndexError):
            return False  # The data no longer have the shapes that the question took for granted.


def _same(first: Any, second: Any) -> bool:
    return np.array_equal(first, second) if isinstance(first, np.ndarray) else first == second


def decide(question: Callable[[], Answer]) -> Answer:
    """Ask something of the data on which the compiled model will depend."""
    answer = question()
    if (answers := _recording.get()) is not None:
        answers.append((question, answer))
    return answer


def as_given(given: Graph) -> list[Variable]:
    """Derive nothing."""
    return given.outputs


def with_gradient(given: Graph) -> list[Variable]:
    """Put the outputs in a stable form, and follow the first by its gradient in the first input."""
    total, *others = stabilised(given.outputs)
    return [total, graph.gradient(total, given.inputs[0]), *others]


@cache
def _rewriter() -> GraphRewriter:
    """Gather the rewrites once, since that takes as long as applying them to a small graph."""
    return optdb.query(REWRITES)


class LinkedCode:
    """A function of arrays, which is compiled when it is first used.

    It can be pickled, and a worker links it only once.
    """

    def __init__(
        self, given: Graph, derive: Derivation = as_given, backend: Backend = "plain"
    ) -> None:
        self._given = given
        self._derive = derive
        self._backend = backend
        self._token = uuid.uuid4().hex
        self._graph: Graph | None = None
        self._code: Any = None
        self._stage: Callable[..., PartialFunction] | None = None
        self._pickled = b""
        self._stacked: dict[tuple[int, int], LinkedCode | None] = {}

    @classmethod
    def ready(cls, code: Any) -> "LinkedCode":
        """Wrap code that has been written or compiled already."""
        linked = cls(Graph([], []))
        linked._code = code
        return linked

    @property
    def graph(self) -> Graph | None:
        """The graph that NumPy code is written from. None for Numba's code, and in a worker."""
        self._compile()
        return self._graph

    @compiling()
    def _compile(self) -> None:
        if self._code is not None:
            return
        inputs, _, n_moving = self._given
        outputs = self._derive(self._given)
        if self._backend != "numba":
            simple = _simplified(Graph(inputs, outputs, n_moving), self._backend)
            if self._backend == "plain" or not numpy_linker.has_loops(simple.outputs):
                self._graph = simple
                self._code = numpy_linker.write(*simple)
                return
        self._code = pytensor.function(inputs, outputs, mode="NUMBA", on_unused_input="ignore")

    def stage(self, *rest: np.ndarray) -> PartialFunction:
        """Fix every argument but the moving ones."""
        if self._stage is None:
            self._compile()
            if not isinstance(self._code, tuple):
                self._stage = partial(_staged_by_numba, compat.numba_function(self._code))
            else:
                self._stage = numpy_linker.link(*self._code)
        return self._stage(*rest)

    @compiling()
    def stacked(self, n_inputs: int, n_outputs: int) -> "LinkedCode | None":
        """Give the first few inputs and outputs a batch axis, if that can be."""
        if (key := (n_inputs, n_outputs)) not in self._stacked and self.graph is not None:
            batched = stacked(self.graph, n_inputs, n_outputs)
            self._stacked[key] = batched and LinkedCode(batched)
        return self._stacked.get(key)

    def __reduce__(self) -> tuple[Any, ...]:
        if not self._pickled:
            self._compile()
            self._pickled = cloudpickle.dumps(self._code)
        return _receive, (self._token, self._pickled)


def _staged_by_numba(function: Callable, *rest: np.ndarray) -> PartialFunction:
    return lambda *moving: function(*moving, *rest)


def _simplified(given: Graph, backend: Backend) -> Graph:
    inputs, outputs, n_moving = given
    if backend != "plain":
        rewritten = FunctionGraph(inputs, outputs, clone=True)
        _rewriter().rewrite(rewritten)
        inputs = rewritten.inputs
        outputs = rewritten.outputs
    return Graph(inputs, without_loops(numpy_linker.inlined(outputs)), n_moving)


@compiling()
def _receive(token: str, pickled: bytes) -> LinkedCode:
    if token not in _received:
        linked = _received[token] = LinkedCode.ready(cloudpickle.loads(pickled))
        linked._token = token
        if len(_received) > MAX_KEPT:
            _received.popitem(last=False)
    return _received[token]


@compiling()
def _link(given: Graph, derive: Derivation, backend: Backend) -> LinkedCode:
    """Return the code of an equal graph that was seen lately, or else new code."""
    if backend == "plain" and derive is as_given:
        return LinkedCode(given)  # To write it again is as quick as to look for it.
    inputs, outputs, n_moving = given
    types = [var.type for var in (*inputs, *outputs)]
    signature = (types, len(inputs), n_moving, derive, backend)
    for old_signature, old, linked in _recent:
        if old_signature != signature:
            continue
        if equal_computations(outputs, old.outputs, inputs, old.inputs):
            return linked
    linked = LinkedCode(given, derive, backend)
    _recent.appendleft((signature, given, linked))
    return linked


class Reader:
    """Evaluates expressions of the model's data as it now stands."""

    def __init__(self, expressions: Sequence[Variable]) -> None:
        self.dtypes = [var.dtype for var in expressions]
        graphs = graph.rewrite(numpy_linker.inlined(expressions), hook=graph.checks_as_values)
        self.shared = [var for var in graph_inputs(graphs) if isinstance(var, SharedVariable)]
        self.linked = LinkedCode(Graph(self.shared, graphs, n_moving=0))

    def __call__(self) -> list[np.ndarray]:
        """Return the values, in the one memory layout that compiled code expects."""
        with np.errstate(all="ignore"):
            values = self.linked.stage(*(var.get_value() for var in self.shared))()
        pairs = zip(values, self.dtypes, strict=True)
        return [np.require(value, dtype, ["C", "W", "E"]) for value, dtype in pairs]


def evaluate(expression: Variable) -> np.ndarray:
    """Evaluate one expression of the data. While compiling, that is a decision."""
    read = Reader([expression])
    return decide(lambda: read()[0]) if read.shared else read()[0]


class CompiledFunction:
    """A graph of `inputs` and of the model's data, compiled with the data as further inputs."""

    def __init__(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        backend: Backend = "plain",
        derive: Derivation = as_given,
        n_moving: int = 1,
    ) -> None:
        outputs = graph.rewrite(outputs, hook=graph.checks_as_values)
        data = _data_in(inputs, outputs)
        holders = [var.type() for var in data]
        outputs = graph.rewrite(outputs, dict(zip(data, holders, strict=True)))
        self.linked = _link(Graph([*inputs, *holders], outputs, n_moving), derive, backend)
        self.read = Reader(data)

    def bind(self) -> BoundFunction:
        """Attach the current data."""
        return BoundFunction(self.linked, self.read())


def _data_in(inputs: Sequence[Variable], outputs: Sequence[Variable]) -> list[Variable]:
    """Find the largest subgraphs that read data and depend on no input."""

    def reads(var: Variable) -> bool:
        if isinstance(var, Constant) and isinstance(var.type, TensorType):
            # A few integers are likely to be a shape or an index, which the rewrites need to see.
            return var.data.size > (1 if var.dtype.startswith("float") else FEW_INTEGERS)
        return isinstance(var, SharedVariable) or var in reads_data

    live = set(inputs)
    reads_data = set[Variable]()
    for node in toposort(list(outputs)):
        if any(var in live for var in node.inputs):
            live.update(node.outputs)
        elif any(map(reads, node.inputs)):
            reads_data.update(node.outputs)

    def found(var: Variable) -> bool:
        return var not in live and isinstance(var.type, TensorType) and reads(var)

    def expand(var: Variable) -> list[Variable]:
        return var.owner.inputs if var.owner and not found(var) else []

    return [var for var in walk(list(outputs), expand) if found(var)]
