"""Arithmetic on a model's variables, such as `dose[mid] - dose[lo]`. It is parsed, never run."""

import difflib
import operator
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_universal._core.text import listed, shown
from pymc_universal._likelihood.entries import read_index
from pymc_universal._model.compile.model import CompiledModel

MAX_OPERANDS = 100
MAX_DEPTH = 20
FUNCTIONS = {"exp": pt.exp, "log": pt.log, "sqrt": pt.sqrt, "invlogit": pt.sigmoid}
SUMS = {"+": operator.add, "-": operator.sub, "−": operator.sub}
PRODUCTS = {"*": operator.mul, "/": operator.truediv}
NUMBER = re.compile(r"(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?(?![\w|.])")
ALLOWED = f"Use names, numbers, brackets, + - * / ** and {listed(list(FUNCTIONS))}."


class Operand(NamedTuple):
    """A function of the parameters, with its shape and the name of each axis."""

    value: Variable
    shape: tuple[int, ...] = ()
    dims: tuple[str | None, ...] = ()


def parse(text: str, model: CompiledModel) -> Operand:
    """Turn some text into a function of the model's parameters."""
    parser = _Parser(text, model)
    found = parser.sum()
    if parser.rest.strip():
        raise parser.malformed("an operator")
    if not model.model_graph.parents(found.value):
        raise ValueError(f"{shown(text)} names none of the model's variables.")
    return found


def no_variable(name: object, model: CompiledModel) -> ValueError:
    """Word the refusal of an unknown name, with the one that was probably meant."""
    close = difflib.get_close_matches(str(name), model.testable, n=1)
    for free_rv in model.model_graph.free_rvs:
        if free_rv.name in model.testable and free_rv.value.ndim == 1:
            labels = list(map(str, model.layout(free_rv.name).labels[0]))
            close = [f"{free_rv.name}[{name}]"] if name in labels else close
    hint = f" Did you mean `{close[0]}`?" if close else ""
    return ValueError(
        f"The model has no variable `{name}`.{hint} Its parameters and Deterministics "
        f"are {listed(model.testable)}."
    )


class _Parser:
    """Reads sums of products of powers, from the left."""

    def __init__(self, text: str, model: CompiledModel) -> None:
        self.text = text
        self.rest = text
        self.model = model
        self.depth = self.count = 0

    def malformed(self, wanted: str) -> ValueError:
        where = f"at {shown(self.rest.strip())}" if self.rest.strip() else "at its end"
        return ValueError(f"Cannot read {shown(self.text)}: it needs {wanted} {where}. {ALLOWED}")

    def _take(self, *symbols: str) -> str | None:
        self.rest = self.rest.lstrip()
        symbol = next((each for each in symbols if self.rest.startswith(each)), None)
        self.rest = self.rest.removeprefix(symbol or "")
        return symbol

    def sum(self) -> Operand:
        found = self._product()
        while symbol := self._take(*SUMS):
            found = self._combined(SUMS[symbol], found, self._product())
        return found

    def _product(self) -> Operand:
        found = self._power()
        while symbol := self._take(*PRODUCTS):
            found = self._combined(PRODUCTS[symbol], found, self._power())
        return found

    def _power(self) -> Operand:
        self.depth = self.depth + 1
        self.count = self.count + 1
        if self.depth > MAX_DEPTH or self.count > MAX_OPERANDS:
            raise ValueError(
                f"{shown(self.text)} is past the limit of {MAX_OPERANDS} terms, nested "
                f"{MAX_DEPTH} deep. Put it in the model as a `pm.Deterministic`."
            )
        if sign := self._take(*SUMS):
            found = self._power()
            found = found if sign == "+" else found._replace(value=-found.value)
        else:
            found = self._operand()
            if self._take("**", "^"):
                found = self._combined(operator.pow, found, self._power())
        self.depth -= 1
        return found

    def _operand(self) -> Operand:
        # Bambi's names hold brackets and operators, as `I(x ** 2)` does, so names come first.
        for name in sorted(self.model.names, key=len, reverse=True):
            after = self.rest.removeprefix(name)
            if after != self.rest and not re.match(r"[\w(|:]", after):
                self.rest = after
                return self._variable(name)
        if number := NUMBER.match(self.rest):
            self.rest = self.rest[number.end() :]
            return Operand(pt.constant(np.float64(number[0])))
        if opening := self._take("(", *(f"{name}(" for name in FUNCTIONS)):
            found = self.sum()
            if not self._take(")"):
                raise self.malformed("a closing bracket")
            function = FUNCTIONS.get(opening[:-1])
            return found._replace(value=function(found.value)) if function else found
        if word := re.match(r"\w[^-+*/()\[]*(\([^()]*\))?", self.rest):
            error = no_variable(word[0].strip(), self.model)
            raise ValueError(f"{error} {ALLOWED}") if word[1] else error
        raise self.malformed("a name or a number")

    def _variable(self, name: str) -> Operand:
        if name not in self.model.testable:
            raise ValueError(f"`{name}` is not a parameter or a function of the parameters alone.")
        layout = self.model.layout(name)
        value = self.model.expression(name)
        index: tuple[int, ...] = ()
        if self.rest.startswith("["):
            index, self.rest = read_index(self.rest, layout)
            value = value[index]
        return Operand(value, layout.shape[len(index) :], layout.dims[len(index) :])

    def _combined(self, operation: Callable, left: Operand, right: Operand) -> Operand:
        if left.shape and right.shape and left.shape != right.shape:
            raise ValueError(
                f"{shown(self.text)} combines the shapes {left.shape} and {right.shape}. Name "
                "single entries."
            )
        larger = left if left.shape else right
        return larger._replace(value=operation(left.value, right.value))
