"""The lines of a generated function, and the names that a graph's variables have in them."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from pytensor.graph.basic import Constant, Variable
from pytensor.tensor.type import TensorType

NAME = re.compile(r"\b[iv]\d+\b")


def is_single(var: Variable) -> bool:
    """Tell whether a variable is sure to hold one number, whatever axes it has."""
    return isinstance(var.type, TensorType) and all(var.type.broadcastable)


class Source:
    """The source of `stage(*inputs[n_moving:])`, which returns a function of the moving inputs.

    A line that depends on none of those is run once, by `stage`. An array of one entry is held as
    a scalar wherever that will do, since NumPy's arithmetic on those is far faster.
    """

    def __init__(self, inputs: Sequence[Variable], n_moving: int) -> None:
        self.constants: dict[str, Any] = {}
        self._arrays = {var: f"i{i}" for i, var in enumerate(inputs)}
        names = list(self._arrays.values())
        self._first = names[:n_moving]
        self._rest = names[n_moving:]
        self._scalars: dict[Variable, str] = {}
        self._shared: dict[str, str] = {}
        self._numbers: dict[tuple[np.dtype, bytes], str] = {}
        self._moving = set(self._first)
        self._count = 0
        self._once: list[str] = []
        self._each_time: list[str] = []

    def constant(self, value: Any) -> str:
        """Name a value that the function will find among its globals."""
        name = f"c{len(self.constants)}"
        if isinstance(value, np.generic):
            # Equal numbers share a name, so that the lines that use them can be shared too.
            name = self._numbers.setdefault((value.dtype, value.tobytes()), name)
        self.constants[name] = value
        return name

    def moves(self, text: str) -> bool:
        """Tell whether some code depends on a moving input."""
        return not self._moving.isdisjoint(NAME.findall(text))

    def add(self, line: str) -> None:
        """Add a line that makes no new name."""
        (self._each_time if self.moves(line) else self._once).append(line)

    def assign(self, expression: str, count: int = 1, moves: bool = False) -> list[str]:
        """Add a line, and return the names of its results. One that `moves` is run each time."""
        names = [f"v{self._count + i}" for i in range(count)]
        self._count += count
        if moves or self.moves(expression):
            self._moving.update(names)
        self.add(f"{', '.join(names)} = {expression}")
        return names

    def shared(self, expression: str) -> str:
        """Name an expression, which is computed once however often it is asked for."""
        if expression.isidentifier():
            return expression
        if expression not in self._shared:
            (self._shared[expression],) = self.assign(expression)
        return self._shared[expression]

    def set_array(self, var: Variable, name: str) -> None:
        """Say which name holds a variable, with all its axes."""
        self._arrays[var] = name

    def set_scalar(self, var: Variable, name: str) -> None:
        """Say which name holds a variable's one entry."""
        self._scalars[var] = name

    def array(self, var: Variable) -> str:
        """Name a variable with all its axes."""
        ndim = getattr(var, "ndim", 0)
        if var in self._arrays:
            return self._arrays[var]
        if isinstance(var, Constant):
            is_number = isinstance(var.type, TensorType) and not ndim
            self._arrays[var] = self.constant(var.data[()] if is_number else var.data)
        elif ndim:
            self._arrays[var] = self.shared(f"{self._scalars[var]}[{'None, ' * ndim}]")
        else:
            self._arrays[var] = self._scalars[var]
        return self._arrays[var]

    def operand(self, var: Variable) -> str:
        """Name a variable as a scalar if it has one entry, and otherwise as an array."""
        if var in self._scalars:
            return self._scalars[var]
        if not is_single(var) or not var.ndim:
            return self.array(var)
        if isinstance(var, Constant):
            self._scalars[var] = self.constant(np.ravel(var.data)[0])
        else:
            self._scalars[var] = self.shared(f"{self.array(var)}[{'0, ' * var.ndim}]")
        return self._scalars[var]

    def text(self, outputs: Sequence[Variable]) -> str:
        """Finish the source. Each array is let go after its last use, to keep the memory small."""
        returned = f"return [{', '.join(map(self.array, outputs))}]"
        body = [returned]
        kept = {*self._first, *NAME.findall(returned), *self._scalars.values()}
        for line in reversed(self._each_time):
            last = [n for n in dict.fromkeys(NAME.findall(line)) if n not in kept]
            kept.update(last)
            if done := [name for name in last if name in self._moving]:
                body.append(f"del {', '.join(done)}")
            body.append(line)
        run = [f"def run({', '.join(self._first)}):", *(f"    {line}" for line in body[::-1])]
        lines = [*self._once, *run, "return run"]
        return "\n    ".join([f"def stage({', '.join(self._rest)}):", *lines])
