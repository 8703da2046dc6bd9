"""Compiled functions of the parameters, with their data attached."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

#: A function of the inputs that move, which is the first alone unless it was compiled otherwise.
PartialFunction = Callable[..., Sequence[np.ndarray]]


class Code(Protocol):
    """A function of arrays that can be pickled."""

    def stage(self, *rest: np.ndarray) -> PartialFunction:
        """Fix every argument but the moving ones."""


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

    def __call__(self, first: np.ndarray, *rest: np.ndarray) -> Sequence[np.ndarray]:
        """Evaluate the outputs, if only the first input moves."""
        return self.quietly(*rest)(first)
