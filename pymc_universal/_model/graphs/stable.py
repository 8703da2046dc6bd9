"""A log-density in the form in which it is best differentiated."""

from collections.abc import Sequence

import numpy as np
import pytensor.tensor as pt
from pymc.pytensorf import rewrite_pregrad
from pytensor.graph.basic import Apply, Variable, clone
from pytensor.graph.traversal import graph_inputs

from pymc_universal._model.graphs import graph

LEAST_WEIGHT = np.float64(1e-300)  # the reciprocal of a smaller one may overflow


def stabilised(outputs: Sequence[Variable]) -> list[Variable]:
    """Apply PyMC's own rewrites, and spare the logistic function where it is not needed."""
    # Those rewrites work in place, and other graphs share these nodes.
    copies = clone(list(graph_inputs(outputs)), list(outputs), copy_inputs=False)[1]
    for hook in (_log_of_weights, _exact_tails):
        copies = graph.rewrite(copies, hook=hook)
    return graph.rewrite(rewrite_pregrad(copies), hook=_fewer_exponentials)


def _log_of_weights(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
    """Give the log of a mixture's weights a gradient where a link has rounded one of them to 0."""
    is_log = graph.op_name(node.outputs[0]) == "Log"
    if not is_log or graph.op_name(graph.unwrapped(inputs[0])) not in ("Join", "MakeVector"):
        return None
    is_zero = (inputs[0] >= 0) & (inputs[0] < LEAST_WEIGHT)
    logs = pt.log(pt.switch(is_zero, np.float64(1), inputs[0]))
    return [logs + pt.switch(is_zero, np.float64(-np.inf), np.float64(0))]


def _exact_tails(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
    """Write a probit's or a cloglog's small tail directly, where 1 - chance would round to 0."""
    name = graph.op_name(node.outputs[0])
    output = node.outputs[0]
    exact = None
    if name == "Add" and len(inputs) == 2 and graph.is_constant(inputs[0], 0.5):
        if (inner := _inside_half(inputs[1], "Erf")) is not None:
            exact = np.float64(0.5) * pt.erfc(-inner)
    elif name == "Sub" and graph.is_constant(inputs[0], 1):
        exact = _complement(inputs[1])
    elif name == "Log1p" and graph.op_name(inputs[0]) == "Neg":
        complement = _complement(inputs[0].owner.inputs[0])
        exact = None if complement is None else pt.log(complement)
    return [exact] if exact is not None and exact.type == output.type else None


def _complement(chance: Variable) -> Variable | None:
    if (inner := _inside_half(chance, "Erfc")) is not None:
        return np.float64(0.5) * pt.erfc(-inner)
    if graph.op_name(chance) == "Sub" and graph.is_constant(chance.owner.inputs[0], 1):
        subtracted = chance.owner.inputs[1]
        return subtracted if graph.op_name(subtracted) == "Exp" else None
    return None


def _inside_half(var: Variable, name: str) -> Variable | None:
    """Return `x`, if `var` is half of some function of it."""
    if graph.op_name(var) != "Mul" or len(var.owner.inputs) != 2:
        return None
    factor, function = var.owner.inputs
    return _inside(function, name) if graph.is_constant(factor, 0.5) else None


def _fewer_exponentials(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
    name = graph.op_name(node.outputs[0])
    output = node.outputs[0]
    simpler = None
    if name == "LE" and graph.op_name(inputs[0]) == "Sigmoid" and graph.is_constant(inputs[1], 1):
        simpler = inputs[0].owner.inputs[0] <= np.float64(np.inf)  # Either is false only of NaN.
    elif name == "Switch":
        # A binary outcome chooses between two such terms, of which one alone need be computed.
        first, second = (_inside(each, "Neg", "Softplus") for each in inputs[1:])
        if second is not None and first is not None and _inside(first, "Neg") is second:
            simpler = -pt.softplus(pt.switch(inputs[0], np.float64(-1), np.float64(1)) * second)
    return [simpler] if simpler is not None and simpler.type == output.type else None


def _inside(var: Variable, *names: str) -> Variable | None:
    for name in names:
        if name == "Neg" and graph.op_name(var) == "Mul" and len(var.owner.inputs) == 2:
            factor, var = var.owner.inputs
            if not graph.is_constant(factor, -1):
                return None
        elif graph.op_name(var) == name:
            (var,) = var.owner.inputs
        else:
            return None
    return var
