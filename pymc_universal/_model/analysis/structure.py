"""Proof from the graph that a likelihood has one peak, which spares the search for others."""

from pytensor.graph.basic import Variable, equal_computations

from pymc_universal._model import compat, graph
from pymc_universal._model.dists import arguments, dist_name, mixture_weights, parts
from pymc_universal._model.model_graph import ModelGraph

LINEAR_IN_FIRST = compat.LINEAR | {"TrueDiv"}
MONOTONE = {"Exp", "Sqrt", "Softplus", "Reciprocal", "Pow"}

#: The argument that may be linear in the parameters, and the links that keep the density concave.
CONCAVE = {
    "Normal": (0, ()),
    "LogNormal": (0, ()),
    "Laplace": (0, ()),
    "Poisson": (0, ("Exp",)),
    "Bernoulli": (0, ("Sigmoid",)),
    "Binomial": (1, ("Sigmoid",)),
    "Categorical": (0, ("Softmax",)),
    "Multinomial": (1, ("Softmax",)),
}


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


def _scale_parameter(var: Variable, moving: set[Variable]) -> Variable | None:
    """Return the scalar placeholder of which `var` is a monotone function, if there is one."""
    var = graph.unwrapped(var)
    if var.owner is None:
        return var if var.ndim == 0 else None
    first, *rest = var.owner.inputs
    if graph.op_name(var) not in MONOTONE:
        return None
    # A power that differs from row to row gives each row a scale of its own.
    common = all(each not in moving and all(each.broadcastable) for each in rest)
    return _scale_parameter(first, moving) if common else None


def scales(dist: Variable | None) -> list[Variable]:
    """Return a distribution's arguments other than its location."""
    if dist is None or dist_name(dist) not in CONCAVE:
        return []
    position, _ = CONCAVE[dist_name(dist)]
    return [argument for i, argument in enumerate(arguments(dist)) if i != position]


def normal_mixture(model_graph: ModelGraph) -> tuple[str, ...]:
    """Name the weights, means and scales of a model that is a Normal mixture and nothing more."""
    obs, *others = model_graph.observed
    inner = parts(obs.dist)
    names_inside = [dist_name(each) for each in inner]
    if others or dist_name(obs.dist) != "Mixture" or names_inside != ["Normal"]:
        return ()
    names = {each.value: each.name for each in model_graph.free_rvs if each.value.ndim < 2}
    given = [mixture_weights(obs.dist), *arguments(inner[0])]
    given = [graph.unwrapped(each) for each in given]
    plain = obs.term is None and obs.data.ndim == 1 and len(set(given) & set(names)) == 3
    return tuple(names[each] for each in given) if plain else ()


def has_one_peak(model_graph: ModelGraph, comparisons: list[Variable]) -> bool:
    """Recognise generalised linear models, with at most one unknown scale for all the data.

    Integers and the results of `comparisons` are enumerated, so here they count as fixed.
    """
    rewritten = any(obs.term is not None for obs in model_graph.observed)
    if model_graph.effects or model_graph.hard_constraints or rewritten:
        return False
    dists = [obs.graph for obs in model_graph.observed]
    dists = graph.rewrite(dists, {each: each.type() for each in comparisons})
    real = [u.value for u in model_graph.free_rvs if "float" in u.value.dtype]
    moving = graph.dependents(dists, real)
    locations, spreads = [], []
    for dist in dists:
        if dist_name(dist) not in CONCAVE:
            return False
        position, links = CONCAVE[dist_name(dist)]
        location = graph.unwrapped(arguments(dist)[position])
        if graph.op_name(location) in links:
            location = location.owner.inputs[0]
        if not is_affine(location, moving):
            return False
        locations.append(location)
        spreads.append(next((each for each in scales(dist) if each in moving), None))
    if all(scale is None for scale in spreads):
        return True
    if len({dist_name(dist) for dist in dists}) > 1:
        return False
    if any(scale is None for scale in spreads):
        return False
    first, *others = map(graph.unwrapped, spreads)
    parameter = _scale_parameter(first, moving)
    alike = all(equal_computations([first], [other]) for other in others)
    return alike and parameter is not None and parameter not in set(graph.sources(locations))
