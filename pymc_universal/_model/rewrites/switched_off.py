"""Group effects whose scale a null fixes at 0, and which then drop out of its likelihood."""

from collections.abc import Collection, Mapping

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import toposort

from pymc_universal._model.graphs import compat, graph
from pymc_universal._model.graphs.functions import evaluate
from pymc_universal._model.read.model_graph import FreeRV, ModelGraph
from pymc_universal._model.rewrites import effects, tolerances

#: Operations that are 0 wherever their first input is.
KEEPS_ZERO = compat.LINEAR | {"Abs", "AllocDiag", "LinearFilter", "Sqr", "Sqrt", "TrueDiv"}


def without(
    model_graph: ModelGraph, shapes: Mapping[str, tuple[int, ...]], zeros: Collection[str]
) -> tuple[ModelGraph, set[str]]:
    """Take out whatever parts of some effects `zeros` switch off. Name the effects concerned."""
    gone = _unreached(effects.standardised(model_graph, shapes, "parameters"), zeros)
    names = {name for name in shapes if any(_is_part(each, name) for each in gone)}
    if not names:
        return model_graph, names
    model_graph = effects.standardised(model_graph, {n: shapes[n] for n in names}, "parameters")
    parts = [u for u in _unreached(model_graph, zeros) if any(_is_part(u, n) for n in names)]
    nothing = {
        u.value: pt.zeros(shapes.get(u.name, u.value.type.shape), u.value.dtype) for u in parts
    }
    return model_graph.substituted(nothing), names


def _is_part(free_rv: FreeRV, name: str) -> bool:
    return name == (free_rv.name.rsplit(" (", 1)[0] if free_rv.hidden else free_rv.name)


def _unreached(model_graph: ModelGraph, zeros: Collection[str]) -> list[FreeRV]:
    """List the variables that reach the likelihood, but only through something that is 0."""
    graphs = [*model_graph.graphs, *model_graph.hard_constraints]
    vanishing = {each.value for each in model_graph.free_rvs if each.name in zeros}
    for node in toposort(graphs):
        if node.outputs[0].name in zeros or _vanishes(node.outputs[0], vanishing):
            vanishing.add(node.outputs[0])
    reached = set(graph.sources(graphs, stop=vanishing))
    return [each for each in model_graph.parents(*graphs) if each.value not in reached]


def _vanishes(var: Variable, vanishing: set[Variable]) -> bool:
    name = graph.op_name(var)
    inputs = graph.value_inputs(var)
    is_zero = [each in vanishing for each in inputs]
    if name in ("Mul", "Dot"):
        return any(is_zero)
    if name in ("Add", "Sub", "Second"):
        return all(is_zero)
    if name == "Pow":
        return is_zero[0] and graph.is_known(inputs[1]) and bool(evaluate((inputs[1] > 0).all()))
    if name == "Cholesky" and graph.op_name(total := graph.unwrapped(inputs[0])) == "Add":
        rest = [each for each in total.owner.inputs if each not in vanishing]
        return len(rest) == 1 and _is_jitter(rest[0])
    return name in KEEPS_ZERO and is_zero[0]


def _is_jitter(var: Variable) -> bool:
    """Recognise a tiny number times a matrix that reads no parameter's value."""
    if graph.op_name(var) != "Mul" or not graph.is_function_of(var):
        return False
    numbers = [each for each in var.owner.inputs if all(each.broadcastable)]
    return len(numbers) == 1 and bool(np.all(np.abs(evaluate(numbers[0])) <= tolerances.JITTER))
