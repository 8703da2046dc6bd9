"""The range of a Deterministic, by interval arithmetic. It is never too narrow."""

from collections.abc import Callable, Mapping

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable, equal_computations
from pytensor.graph.traversal import toposort

from pymc_universal._model.graphs import compat, graph

#: Graphs of the lowest and the highest value of each entry.
Range = tuple[Variable, Variable]

INCREASING = (compat.LINEAR - {"Neg"}) | {
    "ArcTan", "Erf", "Exp", "Expm1", "Max", "Min", "Sigmoid", "Softplus", "Tanh",
}  # fmt: skip
INCREASING_IN_ALL = compat.INSERTING | {"Add", "Join", "MakeVector", "Maximum", "Minimum"}
FIXED = {"Sin": (-1, 1), "Cos": (-1, 1), "Softmax": (0, 1), "Erfc": (0, 2)}
LOWEST_ARGUMENT = {"Log": 0, "Sqrt": 0, "Log1p": -1}


def of(
    expression: Variable, known: Mapping[Variable, Range], stand_ins: Mapping[Variable, Variable]
) -> Range:
    """Bound an expression, given some variables' ranges, and values that have their shapes."""
    ranges = dict(known)
    moving = graph.dependents([expression], known)

    def bounds(var: Variable) -> Range:
        if var not in moving:
            (fixed,) = graph.detach_shapes([var], stand_ins)
            return fixed, fixed
        return ranges[var]

    for node in toposort([expression], blockers=list(known)):
        for output in (each for each in node.outputs if each in moving and each not in ranges):
            (like,) = graph.rewrite([output], stand_ins)
            low, high = _through(output, bounds, moving) or (-np.inf, np.inf)
            zeros = pt.zeros(like.shape, "float64")
            low, high = (pt.specify_shape(zeros + end, output.type.shape) for end in (low, high))
            ranges[output] = (
                pt.switch(pt.isnan(low), -np.inf, low),
                pt.switch(pt.isnan(high), np.inf, high),
            )
    return bounds(expression)


def _through(
    var: Variable, bounds: Callable[[Variable], Range], moving: set[Variable]
) -> tuple | None:
    node = var.owner
    name = graph.op_name(var)
    if name in FIXED:
        return FIXED[name]
    if name == "Second":
        return bounds(node.inputs[1])
    if "float" not in var.dtype or any(v in moving and "float" not in v.dtype for v in node.inputs):
        return None
    lows, highs = zip(*map(bounds, node.inputs), strict=True)
    low = lows[0]
    high = highs[0]
    if name in INCREASING_IN_ALL or name in INCREASING:
        return graph.rebuild(node, lows)[0], graph.rebuild(node, highs)[0]
    if name in LOWEST_ARGUMENT:
        return tuple(node.op(pt.maximum(end, LOWEST_ARGUMENT[name])) for end in (low, high))
    if name == "Neg":
        return -high, -low
    if name == "Sub":
        return low - highs[1], high - lows[1]
    if name == "Switch":
        return pt.minimum(*lows[1:]), pt.maximum(*highs[1:])
    if name in ("Abs", "Sqr"):
        return tuple(map(node.op, _magnitude(low, high)))
    if name == "Reciprocal":
        return _reciprocal(low, high)
    if name == "Mul":
        for other in zip(lows[1:], highs[1:], strict=True):
            low, high = _product((low, high), other)
        return low, high
    if name == "TrueDiv":
        return _quotient(node.inputs, bounds)
    if name == "Pow":
        even = pt.eq(lows[1], highs[1]) & pt.eq(lows[1] % 2, 0)
        corners = pt.stack([a**b for a in _magnitude(low, high) for b in (lows[1], highs[1])])
        known = (low >= 0) | even
        low = pt.switch(known, corners.min(axis=0), -np.inf)
        return low, pt.switch(known, corners.max(axis=0), np.inf)
    return None


def _magnitude(low: Variable, high: Variable) -> Range:
    return pt.maximum(pt.maximum(low, -high), 0), pt.maximum(abs(low), abs(high))


def _reciprocal(low: Variable, high: Variable) -> Range:
    one_side = (low >= 0) | (high <= 0)
    lowest = pt.switch(one_side & pt.neq(high, 0), 1 / high, -np.inf)
    highest = pt.switch(one_side & pt.neq(low, 0), 1 / low, np.inf)
    return lowest, highest


def _product(first: Range, second: Range) -> Range:
    corners = pt.stack([a * b for a in first for b in second])
    corners = pt.switch(pt.isnan(corners), 0.0, corners)
    return corners.min(axis=0), corners.max(axis=0)


def _quotient(inputs: list[Variable], bounds: Callable[[Variable], Range]) -> Range:
    top, bottom = inputs
    low, high = _product(bounds(top), _reciprocal(*bounds(bottom)))
    # A part over a whole, such as an intraclass correlation, is at most 1.
    total = graph.unwrapped(bottom)
    parts = total.owner.inputs if graph.op_name(total) in ("Add", "Sum") else []
    if any(equal_computations([graph.unwrapped(top)], [graph.unwrapped(part)]) for part in parts):
        positive = pt.all([(bounds(part)[0] >= 0).all() for part in parts])
        high = pt.switch(positive, pt.minimum(high, 1), high)
    return low, high
