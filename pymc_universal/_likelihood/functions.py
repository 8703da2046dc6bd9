"""Compiled functions of the parameters, with their data attached."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

PartialFunction = Callable[[np.ndarray], Sequence[np.ndarray]]


class Code(Protocol):
    """A function of arrays that can be pickled."""

    def stage(self, *rest: np.ndarray) -> PartialFunction:
        """Fix every argument but the first."""


class BoundFunction:
    """Compiled code with its data."""

    def __init__(self, code: Code, data: list[np.ndarray]) -> None:
        self.code = code
        self.data = data

    def stage(self, *rest: np.ndarray) -> PartialFunction:
        """Fix every input but the first. The caller silences NumPy's floating-point warnings."""
        return self.code.stage(*rest, *self.data)

    def __call__(self, first: np.ndarray, *rest: np.ndarray) -> Sequence[np.ndarray]:
        """Evaluate the outputs."""
        with np.errstate(all="ignore"):
            return self.stage(*rest)(first)
