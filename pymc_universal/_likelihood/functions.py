"""Compiled functions of the parameters, with their data attached."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Generic, Protocol, TypeVar

import numpy as np

Value = TypeVar("Value")
#: A function of the inputs that move, which is the first alone unless it was compiled otherwise.
PartialFunction = Callable[..., Sequence[np.ndarray]]


class Code(Protocol):
    """A function of arrays that can be pickled."""

    def stage(self, *rest: np.ndarray) -> PartialFunction:
        """Fix every argument but the moving ones."""

    def stacked(self, n_inputs: int, n_outputs: int) -> "Code | None":
        """Give the first few inputs and outputs a batch axis, if that can be."""


class BoundFunction:
    """Compiled code with its data."""

    def __init__(self, code: Code, data: list[np.ndarray]) -> None:
        self.code = code
        self.data = data

    def stage(self, *rest: np.ndarray) -> PartialFunction:
        """Fix all but the moving inputs. The caller silences NumPy's floating-point warnings."""
        return self.code.stage(*rest, *self.data)

    def quietly(self, *rest: np.ndarray) -> PartialFunction:
        """Stage with those warnings silenced, then and at each call."""
        with np.errstate(all="ignore"):
            return np.errstate(all="ignore")(self.stage(*rest))

    def stacked(self, n_inputs: int, n_outputs: int) -> "BoundFunction | None":
        """Return `Code.stacked`, with the same data."""
        code = self.code.stacked(n_inputs, n_outputs)
        return None if code is None else BoundFunction(code, self.data)

    def __call__(self, first: np.ndarray, *rest: np.ndarray) -> Sequence[np.ndarray]:
        """Evaluate the outputs, if only the first input moves."""
        return self.quietly(*rest)(first)


class Lazy(Generic[Value]):
    """A value that is made when it is first needed, or before it is sent to a worker.

    A worker must round as this process would, and has no graph to compile from.
    """

    def __init__(self, make: Callable[[], Value]) -> None:
        self._make = make

    @cached_property
    def value(self) -> Value:
        """The value."""
        return self._make()

    def __getstate__(self) -> dict[str, Value]:
        return {"value": self.value}
