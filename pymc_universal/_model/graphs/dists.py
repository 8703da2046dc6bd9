"""Reading a distribution: its name, its arguments and the distributions that it is made of."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pymc_universal._model.graphs import compat, graph

#: Where the lower and the upper bound lie among a distribution's inputs.
BOUNDS = {
    "Pareto": (-1,),
    "Triangular": (-3, -1),
    "Truncated": (-2, -1),
    "TruncatedNormal": (-2, -1),
    "Uniform": (-2, -1),
}
#: The continuous distributions on the positive half-line.
POSITIVE = frozenset({
    "Exponential", "Gamma", "HalfCauchy", "HalfNormal", "HalfStudentT", "InvGamma", "LogNormal",
    "Pareto", "Rice", "Wald", "WeibullBeta",
})  # fmt: skip
#: The location-scale families, each with the place of its location. Its scale is the next argument.
LOCATION_SCALE = {
    "Cauchy": 0, "Gumbel": 0, "Laplace": 0, "Logistic": 0, "Moyal": 0, "Normal": 0, "SkewNormal": 0,
    "StudentT": 1,
}  # fmt: skip


def arguments(dist: Variable) -> list[Variable]:
    """Return the parameters of a distribution, without its size or generator."""
    return list(dist.owner.op.dist_params(dist.owner))


def redrawn(dist: Variable, given: Sequence[Variable] | None = None, size: Any = None) -> Variable:
    """Return a basic distribution with other parameters, or another size."""
    node = dist.owner
    return node.op.make_node(node.inputs[0], size, *(given or arguments(dist))).outputs[1]


def parts(dist: Variable | None) -> list[Variable]:
    """Return the distributions that a mixture, hurdle or censored distribution is made of."""
    return [] if dist is None else [var for var in dist.owner.inputs if graph.is_random(var)]


def mixture_weights(dist: Variable) -> Variable:
    """Return the weights of a mixture."""
    return dist.owner.inputs[-len(parts(dist)) - 1]


def bounds(dist: Variable) -> list[Variable]:
    """Return the arguments of a distribution that are ends of its support, the lower one first."""
    return [dist.owner.inputs[place] for place in BOUNDS.get(dist_name(dist), ())]


def censoring_bounds(dist: Variable | None) -> list[Variable]:
    """Return the lower and upper bound of a censored distribution, or nothing."""
    if dist is None or dist_name(dist) != "Censored":
        return []
    return list(dist.owner.inputs[-2:])


def support_ndim(dist: Variable | None) -> int:
    """Count the trailing axes that make up one draw."""
    return 0 if dist is None else int(getattr(dist.owner.op, "ndim_supp", 0))


def dist_name(dist: Variable | None) -> str:
    """Name a distribution by its class: "Normal", "Mixture", "Unknown" and so on."""
    return "Potential" if dist is None else compat.dist_name(dist.owner.op)


def describe(dist: Variable | None) -> str:
    """Name a distribution for a reader, together with those that it is made of."""
    if dist is None:
        return "Potential"
    inner = [describe(part) for part in parts(dist)]
    label = compat.label(dist.owner.op)
    return f"{label}({', '.join(inner)})" if inner else label


def untruncated(dist: Variable) -> Variable:
    """Return the distribution inside a `Truncated`."""
    return dist.owner.op.base_rv_op.make_node(*dist.owner.inputs[:-2]).default_output()


def nested(dist: Variable | None) -> Iterator[Variable]:
    """Walk a distribution and every one inside it."""
    if dist is None:
        return
    yield dist
    for part in [untruncated(dist)] if dist_name(dist) == "Truncated" else parts(dist):
        yield from nested(part)


def is_normalised(dist: Variable | None) -> bool:
    """Tell whether a distribution is known to have mass 1, with no need to check."""
    return dist is not None and all(compat.is_normalised(each.owner.op) for each in nested(dist))


def is_derived(dist: Variable | None) -> bool:
    """Tell whether PyMC works out a density itself, from a recipe of normalised distributions."""
    if dist is None or not getattr(dist.owner.op, "inline_logprob", False):
        return False
    recipe = list(ancestors(dist.owner.op.inner_outputs))
    loops = [var.owner.op for var in recipe if graph.op_name(var) == "Scan"]
    recipe += ancestors([var for loop in loops for var in loop.inner_outputs])
    return all(compat.is_normalised(each.owner.op) for each in filter(graph.is_random, recipe))


def mean_and_shape(dist: Variable) -> tuple[Variable, Variable] | None:
    """Return the mean and the shape from which a negative binomial or a Beta was written."""
    name = dist_name(dist)
    if name not in ("NegBinomial", "Beta", "BetaBinomial"):
        return None
    first, second = arguments(dist)[-2:]
    if name == "NegBinomial":
        mean = negative_binomial_mean(first, graph.unwrapped(second))
        return None if mean is None else (mean, first)
    products = [graph.unwrapped(each) for each in (first, second)]
    if any(graph.op_name(each) != "Mul" or len(each.owner.inputs) != 2 for each in products):
        return None
    for mean, shape in itertools.permutations(products[0].owner.inputs):
        for rest, same in itertools.permutations(products[1].owner.inputs):
            is_complement = graph.op_name(rest) == "Sub" and graph.is_constant(
                rest.owner.inputs[0], 1
            )
            if (
                is_complement
                and graph.is_same(rest.owner.inputs[1], mean)
                and graph.is_same(shape, same)
            ):
                return mean, shape
    return None


def negative_binomial_mean(shape: Variable, chance: Variable) -> Variable | None:
    """Undo either of the ways in which PyMC turns a mean into `shape / (mean + shape)`."""
    own = mean = None
    if (odds := graph.inside(chance, "Sigmoid")) is not None and graph.op_name(odds) == "Sub":
        own, mean = (graph.unwrapped(each) for each in odds.owner.inputs)
        own, mean = (
            each.owner.inputs[0] if graph.op_name(each) == "Log" else None for each in (own, mean)
        )
    elif graph.op_name(chance) == "TrueDiv" and graph.op_name(chance.owner.inputs[1]) == "Add":
        own = chance.owner.inputs[0]
        mean, *added = chance.owner.inputs[1].owner.inputs
        own = own if len(added) == 1 and graph.is_same(own, added[0]) else None
    return mean if own is not None and graph.is_same(own, shape) else None
