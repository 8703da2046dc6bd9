"""A PyMC model as plain graphs: each variable a placeholder, with its law given the others."""

from dataclasses import dataclass, field
from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pymc_universal._errors import UnsupportedModelError
from pymc_universal._model import graph


@dataclass(frozen=True, eq=False)
class Unknown:
    """A free variable.

    Attributes
    ----------
    name : str
        The user's name for it.
    value : Variable
        The placeholder for its value on the natural scale.
    prior : Variable
        Its distribution, in terms of other placeholders.
    transform : Transform or None
        The transform that the model gave it.
    """

    name: str
    value: Variable
    prior: Variable
    transform: Any


@dataclass(frozen=True, eq=False)
class Observed:
    """An observed variable.

    Attributes
    ----------
    name : str
        The user's name for it.
    value : Variable
        The placeholder for its outcomes.
    law : Variable
        Its distribution, in terms of other placeholders.
    data : Variable
        The expression that gives the outcomes.
    """

    name: str
    value: Variable
    law: Variable
    data: Variable


@dataclass(frozen=True)
class Reading:
    """The variables that bear on the data, parents first, and the Deterministics of them."""

    unknowns: list[Unknown]
    observed: list[Observed]
    deterministics: dict[str, Variable]
    dims: dict[str, tuple[str | None, ...]] = field(default_factory=dict)


def model_in_use(model: Any, argument: str = "model") -> pm.Model:
    """Return the model that was given, or else the one in context."""
    if model is None:
        model = pm.Model.get_context(error_if_none=False)
        if model is None:
            raise TypeError("No model: pass `model=`, or call this inside `with model:`.")
    if not isinstance(model, pm.Model):
        raise TypeError(f"`{argument}` must be a PyMC model, not {type(model).__name__}.")
    return model


def is_model(candidate: Any) -> bool:
    """Tell whether an argument is a model."""
    return isinstance(candidate, pm.Model)


def read(model: pm.Model) -> Reading:
    """Take a model apart, leaving it as it was."""
    if not model.observed_RVs:
        raise ValueError("The model has no observed variable, so there are no data to test it on.")
    relevant = set(ancestors([*model.observed_RVs, *model.potentials]))
    free = [rv for rv in model.free_RVs if rv in relevant]
    values = {rv: rv.type(name=rv.name) for rv in (*free, *model.observed_RVs)}

    def law(rv: Variable) -> Variable:
        others = {other: value for other, value in values.items() if other is not rv}
        return graph.rewrite([rv], others)[0]

    unknowns = [Unknown(rv.name, values[rv], law(rv), model.rvs_to_transforms[rv]) for rv in free]
    observed = [
        Observed(rv.name, values[rv], law(rv), pt.as_tensor(model.rvs_to_values[rv]))
        for rv in model.observed_RVs
    ]
    expressions = graph.rewrite(model.deterministics, values)
    names = [var.name for var in model.deterministics]
    dims = {name: tuple(dims) for name, dims in model.named_vars_to_dims.items()}
    return Reading(unknowns, observed, dict(zip(names, expressions, strict=True)), dims)


def log_density(name: str, law: Variable, value: Variable) -> Variable:
    """Return a distribution's log-density, term by term."""
    try:
        term = pm.logp(law, value, warn_rvs=False)
    except NotImplementedError as error:
        raise UnsupportedModelError(
            f"`{name}` has no log-density ({error}). Give it a `logp`: the method is a "
            "likelihood ratio."
        ) from None
    except ValueError as error:
        raise UnsupportedModelError(
            f"PyMC cannot form the log-density of `{name}` ({error}). If its parameters have a "
            "larger shape than its data, values are broadcast and counted more than once: a "
            "column of shape (n, 1) against (n,) is the usual cause."
        ) from None
    if any(graph.is_random(var) for var in graph.sources([term])):
        raise UnsupportedModelError(
            f"The log-density of `{name}` is random, as with `pm.Simulator` or a `.dist()` used "
            "as a parameter. Give every random quantity a name in the model."
        )
    return term


def arguments(law: Variable) -> list[Variable]:
    """Return the parameters of a distribution, without its size or generator."""
    return list(law.owner.op.dist_params(law.owner))


def describe(law: Variable) -> str:
    """Name a distribution together with those that it is made of."""
    inner = [describe(part) for part in law.owner.inputs if graph.is_random(part)]
    return f"{family(law)}({', '.join(inner)})" if inner else family(law)


def family(law: Variable) -> str:
    """Name a distribution: "Normal", "Mixture", "Censored" and so on."""
    return type(law.owner.op).__name__.removesuffix("RV").lstrip("_")
