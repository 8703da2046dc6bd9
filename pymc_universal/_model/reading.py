"""A PyMC model as plain graphs: each variable a placeholder, with its law given the others."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable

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
    hidden : bool
        True for a variable of our own, which results leave out.
    """

    name: str
    value: Variable
    prior: Variable
    transform: Any = None
    hidden: bool = False


@dataclass(frozen=True, eq=False)
class Observed:
    """An observed variable.

    Attributes
    ----------
    name : str
        The user's name for it.
    value : Variable
        The placeholder for its outcomes.
    law : Variable or None
        Its distribution, in terms of other placeholders. A Potential has none.
    data : Variable
        The expression that gives the outcomes.
    axis : int
        The axis along which its rows lie.
    term : Variable or None
        Its log-density row by row, where that is not simply the law's.
    dependence : {"none", "past", "joint"}
        Whether rows are independent, depend on earlier ones, or are one multivariate draw.
    rows : numpy.ndarray or None
        The user's number for each row, if some are missing; -1 for a row to drop.
    length : int or None
        The number of rows as the user counts them, if some are missing.
    """

    name: str
    value: Variable
    law: Variable | None
    data: Variable
    axis: int = 0
    term: Variable | None = None
    dependence: Literal["none", "past", "joint"] = "none"
    rows: np.ndarray | None = None
    length: int | None = None

    @property
    def graph(self) -> Variable:
        """The graph through which the free variables bear on these outcomes."""
        return self.law if self.term is None else self.term

    def log_density(self) -> Variable:
        """Return the log-density, term by term."""
        return log_density(self.name, self.law, self.value) if self.term is None else self.term


@dataclass(frozen=True)
class Reading:
    """The variables that bear on the data, parents first, and the Deterministics of them.

    Attributes
    ----------
    effects : list of Unknown
        Standard Normal variables that are integrated out.
    potentials : dict
        The Potentials that have not been given a role yet.
    data : dict
        Each `pm.Data`.
    priors, walls : list of Variable
        Further terms of the log prior, and conditions that the parameters must meet.
    training : dict
        By observed variable, the placeholder through which the priors read D1's outcomes.
    summed : tuple of str
        The discrete variables that are summed out.
    """

    unknowns: list[Unknown]
    observed: list[Observed]
    deterministics: dict[str, Variable]
    dims: dict[str, tuple[str | None, ...]]
    potentials: dict[str, Variable]
    data: dict[str, Variable]
    effects: list[Unknown] = field(default_factory=list)
    priors: list[Variable] = field(default_factory=list)
    walls: list[Variable] = field(default_factory=list)
    training: dict[str, Variable] = field(default_factory=dict)
    summed: tuple[str, ...] = ()

    def substituted(self, new: Mapping[Variable, Variable]) -> "Reading":
        """Replace placeholders in every graph."""

        def each(var: Variable | None) -> Variable | None:
            return None if var is None else graph.rewrite([var], new)[0]

        return replace(
            self,
            unknowns=[replace(u, prior=each(u.prior)) for u in self.unknowns if u.value not in new],
            effects=[replace(u, prior=each(u.prior)) for u in self.effects],
            observed=[replace(o, law=each(o.law), term=each(o.term)) for o in self.observed],
            deterministics={name: each(var) for name, var in self.deterministics.items()},
            potentials={name: each(var) for name, var in self.potentials.items()},
            priors=[each(var) for var in self.priors],
            walls=[each(var) for var in self.walls],
        )

    def parents(self, *graphs: Variable) -> list[Unknown]:
        """List the free variables whose values flow into some graphs."""
        found = set(graph.sources(graphs))
        return [unknown for unknown in self.unknowns if unknown.value in found]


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


def redrawn(law: Variable, given: Sequence[Variable] | None = None, size: Any = None) -> Variable:
    """Return a basic distribution with other parameters, or another size."""
    node = law.owner
    return node.op.make_node(node.inputs[0], size, *(given or arguments(law))).outputs[1]


def parts(law: Variable | None) -> list[Variable]:
    """Return the distributions that a mixture, hurdle or censored law is made of."""
    return [] if law is None else [var for var in law.owner.inputs if graph.is_random(var)]


def describe(law: Variable | None) -> str:
    """Name a distribution together with those that it is made of."""
    inner = [describe(part) for part in parts(law)]
    return f"{family(law)}({', '.join(inner)})" if inner else family(law)


def family(law: Variable | None) -> str:
    """Name a distribution: "Normal", "Mixture", "Censored" and so on."""
    if law is None:
        return "Potential"
    name = type(law.owner.op).__name__.removesuffix("RV").lstrip("_")
    return "CustomDist" if name.startswith("Custom") else name


def support_ndim(law: Variable | None) -> int:
    """Count the trailing axes that make up one draw."""
    return 0 if law is None else int(law.owner.op.ndim_supp)
