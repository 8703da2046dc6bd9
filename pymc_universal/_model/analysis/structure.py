"""Recognising an affine expression, a nonlinear regression, and a plain mixture."""

from pytensor.graph.basic import Variable

from pymc_universal._model.graphs import compat, graph
from pymc_universal._model.graphs.dists import arguments, dist_name, mixture_weights, parts
from pymc_universal._model.read.model_graph import ModelGraph
from pymc_universal._model.rewrites.quantiles import Quantile

LINEAR_IN_FIRST = compat.LINEAR | {"LinearFilter", "TrueDiv"}
#: The operations by which parameters are combined.
MEETING = {"Add", "Dot", "Mul", "Pow", "Sub", "Sum", "TrueDiv"}
#: Symmetric laws whose last arguments are a location and a scale.
BELLS = ("Cauchy", "Laplace", "Logistic", "Normal", "StudentT")


def is_affine(var: Variable, moving: set[Variable]) -> bool:
    """Tell whether `var` is affine in the placeholders, given everything that depends on them."""
    if var not in moving or var.owner is None:
        return True
    name, inputs = graph.op_name(var), var.owner.inputs
    varying = [each for each in inputs if each in moving]
    linear = (
        name in compat.COMBINING
        or (name in LINEAR_IN_FIRST and varying == inputs[:1] and "float" in var.dtype)
        or (name in ("Mul", "Dot") and len(varying) == 1)
        or (name == "Switch" and inputs[0] not in moving)
        or (name in compat.INSERTING and not any(each in moving for each in inputs[2:]))
    )
    if name == "Second":
        return is_affine(inputs[1], moving)
    return linear and all(is_affine(each, moving) for each in varying)


def curved_in(model_graph: ModelGraph) -> frozenset[str]:
    """Name the variables that enter a sum or a product of parameters nonlinearly, row by row.

    A time constant in a sum of exponentials is one. A coefficient that only passes through a link
    is not, nor is the shape of a population of effects.
    """
    dists = [obs.graph if obs.dist is None else obs.dist for obs in model_graph.observed]
    roots = [each.value for each in (*model_graph.free_rvs, *model_graph.effects)]
    unknown = graph.dependents(dists, roots)
    meetings = [
        var
        for var in unknown
        if graph.op_name(var) in MEETING
        and not all(var.broadcastable)
        and not _is_differenced(var)
        and (graph.op_name(var) in ("Dot", "Sum") or len(unknown & set(var.owner.inputs)) > 1)
    ]
    laws = [var for var in unknown if var.owner and isinstance(var.owner.op, Quantile)]
    of_populations = model_graph.parents(*(each for var in laws for each in var.owner.inputs[1:]))
    names = []
    for free_rv in (each for each in model_graph.free_rvs if each not in of_populations):
        moving = graph.dependents(dists, [free_rv.value])
        if not all(is_affine(var, moving) for var in meetings):
            names.append(free_rv.name)
    return frozenset(names)


def _is_differenced(var: Variable) -> bool:
    """Recognise the steps of one array, as from cumulative chances to those of categories."""
    parts = var.owner.inputs
    are_slices = graph.op_name(var) == "Sub" and all(graph.op_name(p) == "Subtensor" for p in parts)
    return are_slices and parts[0].owner.inputs[0] is parts[1].owner.inputs[0]


def plain_mixture(model_graph: ModelGraph) -> tuple[str, ...]:
    """Name the weights, means and scales of a model that is a mixture of `BELLS` and no more."""
    obs, *others = model_graph.observed
    inner = parts(obs.dist)
    if (
        others
        or dist_name(obs.dist) != "Mixture"
        or len(inner) != 1
        or dist_name(inner[0]) not in BELLS
    ):
        return ()
    names = {each.value: each.name for each in model_graph.free_rvs if each.value.ndim < 2}
    given = [mixture_weights(obs.dist), *arguments(inner[0])[-2:]]
    given = [graph.unwrapped(each) for each in given]
    plain = obs.term is None and obs.data.ndim == 1 and len(set(given) & set(names)) == 3
    return tuple(names[each] for each in given) if plain else ()
