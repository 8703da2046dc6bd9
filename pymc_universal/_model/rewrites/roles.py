"""The role of a Potential, where its graph leaves no doubt.

Validity: a Potential that is taken for a prior is left out of the likelihood. If it was the chance
of being censored or truncated, the other rows would be given the wrong law. Such a chance may read
nothing but a few plain numbers, so any Potential that could be one is left to the user.
"""

from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import walk
from pytensor.tensor.elemwise import Elemwise

from pymc_universal._model.graphs import compat, graph
from pymc_universal._model.graphs.dists import dist_name
from pymc_universal._model.read.model_graph import ModelGraph

#: The laws whose tails cannot be written without one of the operations below.
WITHOUT_PLAIN_TAILS = ("Bernoulli", "LogNormal", "MvNormal", "Normal", "Poisson", "StudentT")
IN_TAILS = ("Erf", "Erfc", "Exp", "Expm1", "Log1mexp", "Sigmoid", "Softplus", compat.UNKNOWN)


def evident_role(model_graph: ModelGraph, term: Variable) -> str:
    """Return "prior" or "likelihood", or nothing if the user has to say."""
    steps = list(walk([term], _other_than_indices))
    if any(var in model_graph.outcomes or _is_array(var) for var in steps):
        is_alone = not model_graph.observed and len(model_graph.potentials) == 1
        return "likelihood" if is_alone else ""
    laws = [dist_name(obs.dist) for obs in model_graph.observed]
    may_be_tail = any(
        var.owner and isinstance(var.owner.op, Elemwise) and graph.op_name(var) in IN_TAILS
        for var in steps
    )
    is_hard = graph.op_name(graph.unwrapped(term)) in ("Switch", "Log") and _has_comparison(term)
    is_penalty = laws and set(laws) <= set(WITHOUT_PLAIN_TAILS) and not (may_be_tail or is_hard)
    return "prior" if is_penalty else ""


def _other_than_indices(var: Variable) -> list[Variable]:
    inputs = graph.value_inputs(var)
    return inputs[:1] if graph.op_name(var).startswith("AdvancedSubtensor") else inputs


def _is_array(var: Variable) -> bool:
    """Tell whether a variable is a `pm.Data`, or a constant of several numbers."""
    return graph.is_data(var) and (not isinstance(var, Constant) or var.data.size > 1)


def _has_comparison(term: Variable) -> bool:
    """Tell whether a term may be a condition, which as a constraint would narrow the null too."""
    inner = graph.unwrapped(term).owner.inputs
    return all(graph.is_known(each) or each.dtype == "bool" for each in inner)
