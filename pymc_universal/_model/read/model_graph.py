"""A PyMC model as plain graphs: each variable is a placeholder with a distribution."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pymc_universal._model.graphs import graph
from pymc_universal._model.read.repairs import log_density

Integral = Literal["exact", "lower bound", "upper bound"]


@dataclass(frozen=True, eq=False)
class FreeRV:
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
    shift : Variable or None
        What is added to the value before the prior applies to it.
    is_latent : bool
        Whether it stands for unseen data, so that its distribution is part of the likelihood.
    """

    name: str
    value: Variable
    prior: Variable
    transform: Any = None
    hidden: bool = False
    shift: Variable | None = None
    is_latent: bool = False

    @property
    def is_real(self) -> bool:
        """Whether its values are real numbers, as opposed to integers."""
        return "float" in self.value.dtype

    def log_prior(self) -> Variable:
        """Return the log-density of the prior, term by term."""
        at = self.value if self.shift is None else self.value + self.shift
        return log_density(self.name, self.prior, at)


@dataclass(frozen=True, eq=False)
class ObservedRV:
    """An observed variable.

    Attributes
    ----------
    name : str
        The user's name for it.
    value : Variable
        The placeholder for its outcomes.
    dist : Variable or None
        Its distribution, in terms of other placeholders. A Potential has none.
    data : Variable
        The expression that gives the outcomes.
    axis : int
        The axis along which its rows lie.
    term : Variable or None
        Its log-density row by row, where that is not simply the distribution's.
    dependence : {"none", "past", "joint"}
        Whether rows are independent, depend on earlier ones, or are one multivariate draw.
    rows : numpy.ndarray or None
        The user's number for each row, if some are missing; -1 for a row to drop.
    length : int or None
        The number of rows as the user counts them, if some are missing.
    step : float
        The step to which the outcomes are taken to be rounded, or 0.
    in_turn : Variable or None
        If a row's entries share a class: the distribution of each, given those before it.
    """

    name: str
    value: Variable
    dist: Variable | None
    data: Variable
    axis: int = 0
    term: Variable | None = None
    dependence: Literal["none", "past", "joint"] = "none"
    rows: np.ndarray | None = None
    length: int | None = None
    step: float = 0.0
    in_turn: Variable | None = None

    @property
    def graph(self) -> Variable:
        """The graph through which the free variables bear on these outcomes."""
        return self.dist if self.term is None else self.term

    def log_density(self) -> Variable:
        """Return the log-density, term by term."""
        return log_density(self.name, self.dist, self.value) if self.term is None else self.term


@dataclass(frozen=True)
class ModelGraph:
    """The variables that bear on the data, parents first, and the Deterministics of them.

    Attributes
    ----------
    effects : list of FreeRV
        The variables that are integrated out: standard Normal ones, or the states of a series.
    integral : {"exact", "lower bound", "upper bound"}
        What is to be computed of that integral. A bound serves on one side of a ratio only.
    potentials : dict
        The Potentials that have not been given a role yet.
    data : dict
        Each `pm.Data`.
    priors, hard_constraints : list of Variable
        Further terms of the log prior, and conditions that the parameters must meet.
    training : dict
        By observed variable, the placeholder through which the priors read D1's outcomes.
    summed : tuple of str
        The discrete variables that are summed out.
    """

    free_rvs: list[FreeRV]
    observed: list[ObservedRV]
    deterministics: dict[str, Variable]
    dims: dict[str, tuple[str | None, ...]]
    potentials: dict[str, Variable]
    data: dict[str, Variable]
    effects: list[FreeRV] = field(default_factory=list)
    priors: list[Variable] = field(default_factory=list)
    hard_constraints: list[Variable] = field(default_factory=list)
    training: dict[str, Variable] = field(default_factory=dict)
    summed: tuple[str, ...] = ()
    integral: Integral = "exact"

    @property
    def graphs(self) -> list[Variable]:
        """The graph of each observed variable."""
        return [obs.graph for obs in self.observed]

    @property
    def outcomes(self) -> dict[Variable, Variable]:
        """From each observed variable's placeholder to its data."""
        return {obs.value: obs.data for obs in self.observed}

    @property
    def unknowns(self) -> list[Variable]:
        """The placeholders of the free variables and of the effects."""
        return [each.value for each in (*self.free_rvs, *self.effects)]

    @property
    def reads_outcomes(self) -> bool:
        """Whether one observed variable is a covariate of another."""
        dists = [obs.dist for obs in self.observed if obs.dist is not None]
        return not self.outcomes.keys().isdisjoint(graph.sources(dists))

    def substituted(
        self, new: Mapping[Variable, Variable], hook: graph.Hook | None = None
    ) -> "ModelGraph":
        """Replace placeholders in every graph, and pass each node through any hook."""

        def each(var: Variable | None) -> Variable | None:
            return None if var is None else graph.rewrite([var], new, hook)[0]

        return replace(
            self,
            free_rvs=[
                replace(u, prior=each(u.prior), shift=each(u.shift))
                for u in self.free_rvs
                if u.value not in new
            ],
            effects=[replace(u, prior=each(u.prior)) for u in self.effects],
            observed=[
                replace(o, dist=each(o.dist), term=each(o.term), in_turn=each(o.in_turn))
                for o in self.observed
            ],
            deterministics={name: each(var) for name, var in self.deterministics.items()},
            potentials={name: each(var) for name, var in self.potentials.items()},
            priors=[each(var) for var in self.priors],
            hard_constraints=[each(var) for var in self.hard_constraints],
        )

    def parents(self, *graphs: Variable) -> list[FreeRV]:
        """List the free variables whose values flow into some graphs."""
        found = set(graph.sources(graphs))
        return [free_rv for free_rv in self.free_rvs if free_rv.value in found]

    def inputs(self, *graphs: Variable) -> list[FreeRV]:
        """List those too that only lend some graphs their shape."""
        found = set(ancestors(graphs))
        return [free_rv for free_rv in self.free_rvs if free_rv.value in found]

    def free_rv(self, name: str) -> FreeRV:
        """Return the free variable of this name."""
        return next(each for each in self.free_rvs if each.name == name)

    def users(self, *free_rvs: FreeRV) -> list[ObservedRV]:
        """List the observed variables that read any of some free variables."""
        return [obs for obs in self.observed if set(free_rvs) & set(self.parents(obs.graph))]

    def in_priors(self, *free_rvs: FreeRV) -> bool:
        """Tell whether a constraint, a penalty or another variable's prior reads any of these."""
        others = [each.prior for each in self.free_rvs if each not in free_rvs]
        read = self.parents(*others, *self.priors, *self.hard_constraints)
        return not set(free_rvs).isdisjoint(read)

    def ancestors(self, graphs: Sequence[Variable], through: Collection[str]) -> list[FreeRV]:
        """List the parents of some graphs, and in turn those of the priors that `through` names."""
        found = set(self.parents(*graphs))
        for free_rv in reversed(self.free_rvs):
            if free_rv in found and free_rv.name in through:
                found.update(self.parents(free_rv.prior))
        return [free_rv for free_rv in self.free_rvs if free_rv in found]
