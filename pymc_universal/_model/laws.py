"""Reading a distribution: its family, its arguments and the distributions that it is made of."""

from collections.abc import Iterator, Sequence
from typing import Any

from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pymc_universal._model import graph, ops


def arguments(law: Variable) -> list[Variable]:
    """Return the parameters of a distribution, without its size or generator."""
    return list(law.owner.op.dist_params(law.owner))


def redrawn(law: Variable, given: Sequence[Variable] | None = None, size: Any = None) -> Variable:
    """Return a basic distribution with other parameters, or another size."""
    node = law.owner
    return node.op.make_node(node.inputs[0], size, *(given or arguments(law))).outputs[1]


def parts(law: Variable | None) -> list[Variable]:
    """Return the distributions that a mixture, hurdle or censored law is made of."""
    return [] if law is None else [var for var in law.owner.inputs if graph.is_random(var)]


def support_ndim(law: Variable | None) -> int:
    """Count the trailing axes that make up one draw."""
    return 0 if law is None else int(getattr(law.owner.op, "ndim_supp", 0))


def family(law: Variable | None) -> str:
    """Name a distribution by its class: "Normal", "Mixture", "Unknown" and so on."""
    return "Potential" if law is None else ops.family(law.owner.op)


def describe(law: Variable | None) -> str:
    """Name a distribution for a reader, together with those that it is made of."""
    if law is None:
        return "Potential"
    inner = [describe(part) for part in parts(law)]
    label = ops.label(law.owner.op)
    return f"{label}({', '.join(inner)})" if inner else label


def untruncated(law: Variable) -> Variable:
    """Return the distribution inside a `Truncated`."""
    return law.owner.op.base_rv_op.make_node(*law.owner.inputs[:-2]).default_output()


def nested(law: Variable | None) -> Iterator[Variable]:
    """Walk a distribution and every one inside it."""
    if law is None:
        return
    yield law
    for part in [untruncated(law)] if family(law) == "Truncated" else parts(law):
        yield from nested(part)


def is_normalised(law: Variable | None) -> bool:
    """Tell whether a distribution is known to have mass 1, with no need to check."""
    return law is not None and all(ops.is_normalised(each.owner.op) for each in nested(law))


def is_derived(law: Variable | None) -> bool:
    """Tell whether PyMC works out a density itself, from a recipe of normalised distributions."""
    if law is None or not getattr(law.owner.op, "inline_logprob", False):
        return False
    draws = filter(graph.is_random, ancestors(law.owner.op.inner_outputs))
    return all(ops.is_normalised(each.owner.op) for each in draws)
