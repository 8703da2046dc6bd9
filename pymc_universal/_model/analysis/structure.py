"""Recognising a nonlinear regression, a plain mixture, and an exposure."""

from collections.abc import Iterator, Sequence

import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import walk

from pymc_universal._model.graphs import graph
from pymc_universal._model.graphs.affine import is_affine
from pymc_universal._model.graphs.dists import (
    arguments,
    dist_name,
    mean_and_shape,
    mixture_weights,
    parts,
)
from pymc_universal._model.read.model_graph import ModelGraph
from pymc_universal._model.rewrites.quantiles import Quantile

#: The operations by which parameters are combined.
COMBINING = {"Add", "Dot", "Mul", "Pow", "Sub", "Sum", "TrueDiv"}
#: Symmetric distributions whose last arguments are a location and a scale.
BELLS = ("Cauchy", "Laplace", "Logistic", "Normal", "StudentT")


def nonlinear_in(model_graph: ModelGraph) -> frozenset[str]:
    """Name the variables that enter a sum or a product of parameters nonlinearly, row by row.

    A time constant in a sum of exponentials is one. A coefficient that only passes through a link
    is not, nor is the shape of a population of effects, nor a covariance with no structure.
    """
    dists = [obs.graph if obs.dist is None else obs.dist for obs in model_graph.observed]
    unknown = graph.dependents(dists, model_graph.unknowns)
    combinations = [
        var
        for var in unknown.intersection(_as_written(dists))
        if graph.op_name(var) in COMBINING
        and not all(var.broadcastable)
        and not _is_differenced(var)
        and (graph.op_name(var) in ("Dot", "Sum") or len(unknown & set(var.owner.inputs)) > 1)
    ]
    quantiles = [var for var in unknown if var.owner and isinstance(var.owner.op, Quantile)]
    of_populations = model_graph.parents(
        *(each for var in quantiles for each in var.owner.inputs[1:])
    )
    names = []
    for free_rv in (each for each in model_graph.free_rvs if each not in of_populations):
        moving = graph.dependents(dists, [free_rv.value])
        is_covariance = dist_name(free_rv.prior) in ("LKJCholeskyCov", "LKJCorr")
        if not (is_covariance or all(is_affine(var, moving) for var in combinations)):
            names.append(free_rv.name)
    return frozenset(names)


def _as_written(dists: list[Variable]) -> Iterator[Variable]:
    """Walk the graphs, leaving out the steps from a mean and a shape to PyMC's own parameters."""

    def inputs(var: Variable) -> Sequence[Variable]:
        return (graph.is_random(var) and mean_and_shape(var)) or graph.value_inputs(var)

    return walk(dists, inputs)


def _is_differenced(var: Variable) -> bool:
    """Recognise the steps of one array, as from cumulative probabilities to those of categories."""
    parts = var.owner.inputs
    are_slices = graph.op_name(var) == "Sub" and all(graph.op_name(p) == "Subtensor" for p in parts)
    return are_slices and parts[0].owner.inputs[0] is parts[1].owner.inputs[0]


def plain_mixture(model_graph: ModelGraph) -> tuple[str, ...]:
    """Name the weights, means and scales of a model that is a mixture of `BELLS` and no more."""
    obs, *others = model_graph.observed
    inner = parts(obs.dist)
    if others or dist_name(obs.dist) != "Mixture":
        return ()
    if len(inner) != 1 or dist_name(inner[0]) not in BELLS:
        return ()
    names = {each.value: each.name for each in model_graph.free_rvs if each.value.ndim < 2}
    given = [mixture_weights(obs.dist), *arguments(inner[0])[-2:]]
    given = [graph.unwrapped(each) for each in given]
    plain = obs.term is None and obs.data.ndim == 1 and len(set(given) & set(names)) == 3
    return tuple(names[each] for each in given) if plain else ()


def count_family(model_graph: ModelGraph) -> str:
    """Return "Binomial" or "Poisson" if every outcome is of that family, and otherwise nothing."""
    names = {dist_name(obs.dist) for obs in model_graph.observed}
    if names <= {"Bernoulli", "Binomial"}:
        return "Binomial"
    return "Poisson" if names == {"Poisson"} else ""


def log_exposures(rate: Variable, in_logs: bool = False) -> list[Variable]:
    """Find the factors of a rate that are data alone."""
    if graph.is_known(rate):
        return [rate if in_logs else pt.log(rate)]
    name = graph.op_name(rate)
    inputs = graph.value_inputs(rate)
    if name == ("Add" if in_logs else "Mul") or name in ("Identity", "ViewOp", "SpecifyShape"):
        used = inputs[:1] if name == "SpecifyShape" else inputs
        return [part for each in used for part in log_exposures(each, in_logs)]
    return log_exposures(inputs[0], True) if name == "Exp" and not in_logs else []


def has_exposure(dist: Variable) -> bool:
    """Tell whether a distribution is a Poisson whose rate has a factor that is data alone."""
    factors = log_exposures(arguments(dist)[0]) if dist_name(dist) == "Poisson" else []
    return any(not all(factor.broadcastable) for factor in factors)
