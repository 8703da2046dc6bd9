"""Elementwise formulas, and their derivatives.

A formula has no shape, so one piece of code serves any batch of points, subsets and outcomes by
broadcasting. Each operation's own derivative is PyTensor's. The chain rule is applied forward, so
a branch that a switch does not take cannot spoil a derivative with NaN.
"""

import functools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor
import pytensor.scalar as ps
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.utils import MethodNotDefined
from pytensor.scalar.basic import BinaryBitOp, FixedLogicalComparison, LogicalComparison, UnaryBitOp

from pymc_universal._model.graphs import compat, numpy_linker, special

#: Operations on any number of operands, with the operand that changes nothing.
NEUTRAL = {"Add": 0, "Mul": 1, "AND": True, "OR": False}
LOGICAL = BinaryBitOp | UnaryBitOp
PREDICATES = LogicalComparison | FixedLogicalComparison | LOGICAL
RANGES = {"Erfc": (0.0, 2.0), "Exp": (0.0, np.inf), "Sigmoid": (0.0, 1.0)}
MAX_OPERATIONS = 20_000


class NotElementwise(Exception):
    """A graph cannot be written as a formula of moderate length."""


@dataclass(frozen=True, eq=False)
class Formula:
    """A number, a symbol, or an operation on other formulas.

    Attributes
    ----------
    op : ScalarOp or None
        The operation, if it is one.
    operands : tuple of Formula
        What it is applied to.
    value : numpy scalar or None
        The number, if it is one.
    variables : frozenset
        The keys of the variables on which it depends.
    by_row : bool
        Whether it differs from row to row.
    is_bool : bool
        Whether it is a truth value. All other formulas are floats.
    """

    op: Any = None
    operands: tuple["Formula", ...] = ()
    value: Any = None
    variables: frozenset[Hashable] = frozenset()
    by_row: bool = False
    is_bool: bool = False

    def equals(self, number: float) -> bool:
        """Tell whether it is this number."""
        return self.value is not None and bool(self.value == number)


class Algebra:
    """Builds formulas, simplified, so that equal ones are the same object."""

    def __init__(self) -> None:
        self._made: dict[Hashable, Formula] = {}
        self._derivatives: dict[tuple[Formula, Hashable], Formula] = {}
        self.zero = self.number(0.0)
        self.one = self.number(1.0)

    def number(self, value: Any) -> Formula:
        """Return a constant."""
        is_bool = isinstance(value, bool | np.bool_)
        value = np.bool_(value) if is_bool else np.float64(value)
        return self._made.setdefault(value.tobytes(), Formula(value=value, is_bool=is_bool))

    def apply(self, op: Any, *operands: Formula) -> Formula:
        """Apply one of PyTensor's scalar operations."""
        name = compat.name(op)
        if name == "Cast":
            return self.cast(operands[0], op.o_type.dtype)
        if name in ("Identity", "Second"):
            return operands[-1]
        if name == "Switch":
            return self._switch(self.cast(operands[0], "bool"), *operands[1:])
        dtype = "bool" if isinstance(op, LOGICAL) else "float64"
        operands = tuple(self.cast(each, dtype) for each in operands)
        if name in NEUTRAL:
            return self._combined(op, operands)
        return self._simpler(name, *operands) or self._operation(op, operands)

    def cast(self, formula: Formula, dtype: str) -> Formula:
        """Convert between truth values and floats. Integers are held as floats."""
        if formula.is_bool == (dtype == "bool"):
            return formula
        if dtype == "bool":
            return self._operation(ps.neq, (formula, self.zero))
        return self._operation(ps.mul, (formula, self.one))

    def _switch(self, condition: Formula, first: Formula, second: Formula) -> Formula:
        if first.is_bool != second.is_bool:
            first = self.cast(first, "float64")
            second = self.cast(second, "float64")
        if condition.value is not None:
            return first if condition.value else second
        if first is second:
            return first
        if first.op is not None and first.op == second.op and not condition.variables:
            # A binary outcome chooses between two like terms, of which one alone need be computed.
            pairs = list(zip(first.operands, second.operands, strict=True))
            if sum(one is not other for one, other in pairs) == 1:
                return self.apply(first.op, *(self._switch(condition, *pair) for pair in pairs))
        return self._operation(ps.switch, (condition, first, second))

    def _combined(self, op: Any, operands: Sequence[Formula]) -> Formula:
        """Combine two at a time, starting with those that are cheapest to evaluate."""
        name = compat.name(op)
        if name in ("Mul", "AND") and any(each.equals(0) for each in operands):
            return self.number(False if name == "AND" else 0.0)
        if name == "Mul":  # Constant factors are gathered, so that they cost one operation.
            operands = [part for each in operands for part in _without_factor(each)]
            factor = np.prod([each.value for each in operands if each.value is not None])
            operands = [each for each in operands if each.value is None]
            product = self._in_pairs(op, operands)
            if factor == 1 or product is self.one:
                return product if factor == 1 else self.number(factor)
            return self._operation(op, (self.number(factor), product))
        return self._in_pairs(op, operands)

    def _in_pairs(self, op: Any, operands: Sequence[Formula]) -> Formula:
        name = compat.name(op)
        kept = [each for each in operands if not each.equals(NEUTRAL[name])]
        kept.sort(key=lambda each: (each.by_row, len(each.variables), each.value is None))
        if not kept:
            return self.number(NEUTRAL[name])
        total = kept[0]
        for each in kept[1:]:
            factor, *rest = _without_factor(each)
            if name == "Add" and rest and factor.equals(-1):
                total = self._operation(ps.sub, (total, *rest))
            else:
                total = self._operation(op, (total, each))
        return total

    def _simpler(self, name: str, first: Formula, *others: Formula) -> Formula | None:
        if name == "Neg":
            return self.apply(ps.mul, self.number(-1), first)
        if name in ("GE", "LE"):
            # A check on a link's range could fail only for NaN, which spreads anyway.
            low, high = (others[0], first) if name == "GE" else (first, others[0])
            return self.number(True) if _range(low)[1] <= _range(high)[0] else None
        if name == "Sub" and others[0].equals(0):
            return first
        if name == "TrueDiv" and first.equals(0):
            return first
        if name in ("TrueDiv", "Pow") and others[0].equals(1):
            return first
        if name == "Pow" and others[0].equals(2):
            return self.apply(ps.sqr, first)
        return None

    def _operation(self, op: Any, operands: tuple[Formula, ...]) -> Formula:
        if (op, operands) in self._made:
            return self._made[op, operands]
        name = compat.name(op)
        if not numpy_linker.has_formula(op) or len(self._made) > MAX_OPERATIONS:
            raise NotElementwise
        is_bool = isinstance(op, PREDICATES) or (name == "Switch" and operands[1].is_bool)
        if all(each.value is not None for each in operands):
            with np.errstate(all="ignore"):
                value = op.impl(*(each.value for each in operands))
            return self.number(bool(value) if is_bool else float(value))
        variables = frozenset().union(*(each.variables for each in operands))
        by_row = any(each.by_row for each in operands)
        self._made[op, operands] = Formula(op, operands, None, variables, by_row, is_bool)
        return self._made[op, operands]

    def derivative(self, formula: Formula, key: Hashable) -> Formula:
        """Differentiate along the variable with this key."""
        if formula.is_bool or key not in formula.variables:
            return self.zero
        if formula.op is None:
            return self.one
        if (formula, key) not in self._derivatives:
            self._derivatives[formula, key] = self._chain_rule(formula, key)
        return self._derivatives[formula, key]

    def _chain_rule(self, formula: Formula, key: Hashable) -> Formula:
        op = formula.op
        operands = formula.operands
        slopes = [self.derivative(each, key) for each in operands]
        if op == ps.switch:
            # Where a density is 0, nothing reads its derivative.
            for impossible, other in ((1, 2), (2, 1)):
                if operands[impossible].equals(-np.inf):
                    return slopes[other]
            return self._switch(operands[0], *slopes[1:])
        inputs, partials = _partial_derivatives(op, len(operands))
        known = dict(zip(inputs, operands, strict=True))
        terms = [
            self.apply(ps.mul, self._substituted(partial, known), slope)
            for partial, slope in zip(partials, slopes, strict=True)
            if slope is not self.zero
        ]
        return self.apply(ps.add, *terms)

    def _substituted(self, var: Variable, known: dict[Variable, Formula]) -> Formula:
        """Write a graph of PyTensor's scalars as a formula."""
        if isinstance(var, Constant):
            return self.number(np.asarray(var.data)[()])
        if var not in known:
            operands = [self._substituted(each, known) for each in var.owner.inputs]
            op = getattr(var.owner.op, "scalar_op", var.owner.op)
            if compat.name(op) in numpy_linker.UNCHANGED:
                known[var] = operands[0]
            elif isinstance(op, ps.ScalarOp):
                known[var] = self.apply(op, *operands)
            else:
                raise NotElementwise
        return known[var]


def _without_factor(formula: Formula) -> tuple[Formula, ...]:
    """Split a product into its constant factor and the rest, if it has one."""
    has_factor = formula.op == ps.mul and formula.operands[0].value is not None
    return formula.operands if has_factor else (formula,)


def _range(formula: Formula) -> tuple[float, float]:
    """Bound a constant, a link, or a multiple of one."""
    if formula.value is not None:
        return formula.value, formula.value
    factor, *rest = _without_factor(formula)
    if rest and factor.value > 0:
        low, high = _range(*rest)
        return factor.value * low, factor.value * high
    return RANGES.get(compat.name(formula.op), (-np.inf, np.inf))


@functools.cache
def _partial_derivatives(op: Any, n_operands: int) -> tuple[list[Variable], list[Variable]]:
    """Return some scalar inputs, and an operation's derivative along each."""
    inputs = [ps.float64() for _ in range(n_operands)]
    try:
        return inputs, pytensor.grad(
            special.without_series(op)(*inputs), inputs, disconnected_inputs="ignore"
        )
    except (MethodNotDefined, NotImplementedError, TypeError):
        raise NotElementwise from None
