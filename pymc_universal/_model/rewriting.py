"""A user's model, rewritten into rows. What is compiled from it lasts as long as it does."""

import threading
import weakref
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import pymc as pm

from pymc_universal._core.errors import UnsupportedModelError
from pymc_universal._core.text import listed
from pymc_universal._model.analysis import populations
from pymc_universal._model.compile.functions import Backend, Decisions, decide
from pymc_universal._model.compile.model import CompiledModel
from pymc_universal._model.compile.transform import Centres
from pymc_universal._model.kinds.effect_pattern import NotIntegrable
from pymc_universal._model.model_graph import ModelGraph
from pymc_universal._model.rewrites import (
    assignments,
    bambi,
    data_priors,
    effects,
    loading,
    missing,
    potentials,
    rounding,
    series,
)
from pymc_universal._model.sampler import OutcomeSampler

#: The variant of a model whose priors keep every bound, and are not recomputed from D1.
AS_WRITTEN = "as written"
#: None, that, or the step to which each of some observed variables was rounded.
Variant = str | tuple[tuple[str, float], ...] | None


class _Cache(threading.local):
    """Each thread reads a model for itself, since a simulation changes the data that it holds."""

    def __init__(self) -> None:
        self.models: weakref.WeakKeyDictionary[Any, dict[tuple, RewrittenModel]]
        self.models = weakref.WeakKeyDictionary()


_cache = _Cache()


def is_model(candidate: Any) -> bool:
    """Tell whether an argument is a model."""
    return isinstance(candidate, pm.Model) or bambi.is_bambi(candidate)


def model_in_context() -> pm.Model | None:
    """Return the model of the enclosing `with` block, if there is one."""
    return pm.Model.get_context(error_if_none=False)


def model_in_use(model: Any) -> Any:
    """Return the model that was given, or else the one in context."""
    model = model_in_context() if model is None else model
    if model is None:
        raise TypeError("No model: pass `model=`, or call this inside `with model:`.")
    if not is_model(model):
        raise TypeError(f"`model` must be a PyMC or Bambi model, not {type(model).__name__}.")
    return model


def read_model(
    model: Any, roles: Mapping[str, str] | None = None, attempts: Mapping[str, int] | None = None
) -> "RewrittenModel":
    """Read a model. `attempts` is as for `potentials.assigned`."""
    return _cached(RewrittenModel, model, dict(roles or {}), dict(attempts or {}))


def read_copy(
    model: Any, roles: Mapping[str, str] | None = None, attempts: Mapping[str, int] | None = None
) -> "ModelCopy":
    """Read a model as observing a copy of its outcomes, which a simulation can replace."""
    return _cached(ModelCopy, model, dict(roles or {}), dict(attempts or {}))


def _cached(kind: type, model: Any, roles: dict[str, str], attempts: dict[str, int]) -> Any:
    """Return the model as it was last read, if reading it again would give the same."""
    known_models, which = _cache.models.setdefault(model, {}), (kind, *attempts.items())
    known = known_models.get(which)
    if known is None or known.key != _key(model, roles) or not known.is_current():
        decisions = Decisions()
        with decisions.recorded():
            known = known_models[which] = kind(model, roles, attempts, decisions)
    if not bambi.is_bambi(model):
        known.coords.update(model.coords)
    return known


def _key(model: Any, roles: dict[str, str]) -> list[Any]:
    if bambi.is_bambi(model):
        return [bambi.settings(model), roles]
    own = {var.name: roles.get(var.name) for var in model.potentials}
    return [list(model.named_vars.values()), list(model.rvs_to_transforms.values()), own]


@dataclass(frozen=True)
class MarginalizationPlan:
    """What becomes of a model's group effects.

    Attributes
    ----------
    integrated : tuple of str
        Those that are integrated out.
    maximised : dict
        The others, each with the reason why it is not.
    """

    integrated: tuple[str, ...]
    maximised: dict[str, str]


class RewrittenModel:
    """A model rewritten into rows, before its group effects are dealt with."""

    def __init__(
        self,
        model: Any,
        roles: dict[str, str],
        attempts: dict[str, int],
        decisions: Decisions,
    ) -> None:
        self.key, self.decisions = _key(model, roles), decisions
        built = bambi.build(model) if bambi.is_bambi(model) else model
        self.coords = dict(built.coords)
        self.potentials = [var.name for var in built.potentials]
        model_graph, scaled = missing.dropped(loading.read(built)), {}
        if bambi.is_bambi(model):
            model_graph = bambi.with_centred_priors(model, model_graph)
            scaled = dict(bambi.scaled_priors(model, model_graph))
        self.names = list(
            dict.fromkeys([*built.named_vars, *(u.name for u in model_graph.free_rvs)])
        )
        model_graph = self._observing(model_graph)
        centres, free = Centres(model_graph), [each.name for each in model_graph.free_rvs]
        self.shapes = decide(lambda: {n: v.shape for n, v in zip(free, centres()[0], strict=True)})
        model_graph = potentials.assigned(model_graph, roles, centres.stand_ins, attempts)
        rows = [loading.with_rows(series.by_row(obs)) for obs in model_graph.observed]
        pairs = zip(model_graph.observed, rows, strict=True)
        moved = {old.value: old.data for old, new in pairs if old.value is not new.value}
        model_graph = replace(model_graph, observed=rows).substituted(moved)
        stand_ins = centres.stand_ins | {obs.value: obs.data for obs in rows}
        self.model_graph: ModelGraph = assignments.summed_out(model_graph, stand_ins)
        self.effects = populations.find(self.model_graph)
        self._matches = data_priors.recognise(self.model_graph, scaled)
        self._compiled: dict[tuple, CompiledModel] = {}

    def _observing(self, model_graph: ModelGraph) -> ModelGraph:
        return model_graph

    def is_current(self) -> bool:
        """Tell whether the data as they now stand would be compiled in the same way."""
        return self.decisions.still_hold()

    def compiled(
        self,
        integrated: Iterable[str] = (),
        standardised: Iterable[str] = (),
        variant: Variant = None,
    ) -> CompiledModel:
        """Return the model with some effects integrated out, and others made non-centred."""
        centred = {each.name for each in self.effects if self.model_graph.parents(each.prior)}
        if variant == AS_WRITTEN and not data_priors.sets_bounds(self.model_graph, self._matches):
            variant = None
        key = (frozenset(standardised) & centred, frozenset(integrated), variant)
        if key not in self._compiled:
            with self.decisions.recorded():
                model_graph = self.model_graph
                for names, integrate in zip(key[:2], (False, True), strict=True):
                    shapes = {name: self.shapes[name] for name in names}
                    model_graph = effects.standardised(model_graph, shapes, integrate=integrate)
                if isinstance(variant, tuple):
                    model_graph = rounding.rounded(model_graph, dict(variant))
                if variant != AS_WRITTEN:
                    model_graph = data_priors.from_d1(model_graph, self._matches)
                self._compiled[key] = CompiledModel(
                    model_graph, self.names, self.coords, self.decisions
                )
        return self._compiled[key]

    def underlying(self, names: Collection[str]) -> set[str]:
        """Name the free variables that some variables are made from."""
        graphs = [
            self.model_graph.deterministics[n]
            for n in names
            if n in self.model_graph.deterministics
        ]
        return {*names, *(free_rv.name for free_rv in self.model_graph.parents(*graphs))}

    def needed(self, given: Collection[str]) -> list[str]:
        """Name the variables that a simulation cannot draw for itself, once `given` are fixed."""
        model_graph, drawn = self.model_graph, {each.name for each in self.effects} - set(given)
        wanted = set(model_graph.parents(*(obs.graph for obs in model_graph.observed)))
        for free_rv in reversed(model_graph.free_rvs):
            if free_rv in wanted and free_rv.name in drawn:
                wanted.update(model_graph.parents(free_rv.prior))
        return [
            each.name for each in model_graph.free_rvs if each in wanted and each.name not in drawn
        ]

    def governs_effects(self, names: Collection[str]) -> bool:
        """Tell whether some of these variables belong to a population of effects."""
        parents = self.model_graph.parents(*(each.prior for each in self.effects))
        return bool(self.underlying(names) & {free_rv.name for free_rv in parents})

    def plan_marginalization(
        self, named: Collection[str], integrate: Any, unit_dim: str | None, backend: Backend
    ) -> MarginalizationPlan:
        """Integrate out as many effects as can be, other than those in question."""
        kept = self.underlying(named)
        maximised = {each.name: "it is in question" for each in self.effects if each.name in kept}
        chosen = not (isinstance(integrate, str) and integrate == "auto")
        wanted = self._chosen(integrate, kept) if chosen else []
        for each in self.effects:
            if each.name in maximised or each.name in wanted:
                continue
            if chosen or not populations.is_gaussian(each):
                maximised[each.name] = "`integrate` leaves it out" if chosen else "it is not Normal"
            else:
                wanted.append(each.name)
        reason = self._obstacle(wanted, unit_dim, backend)
        if reason and chosen:
            raise UnsupportedModelError(f"{listed(wanted)} cannot be integrated out: {reason}.")
        if reason:
            candidates, wanted = sorted(wanted, key=lambda name: -self.shapes[name][0]), []
            for name in candidates:
                if reason := self._obstacle([*wanted, name], unit_dim, backend):
                    maximised[name] = reason
                else:
                    wanted.append(name)
        return MarginalizationPlan(tuple(wanted), maximised)

    def _chosen(self, integrate: Any, kept: set[str]) -> list[str]:
        names = [integrate] if isinstance(integrate, str) else list(integrate or ())
        names = [getattr(name, "name", name) for name in names]
        normal = [
            u.name for u in self.model_graph.free_rvs if populations.is_gaussian(u) and u.value.ndim
        ]
        for name in names:
            if name not in normal or name in kept:
                problem = (
                    "is in question" if name in normal else "is not an array of Normal effects"
                )
                raise ValueError(
                    f"`integrate` names `{name}`, which {problem}. The Normal arrays "
                    f"are {listed(normal) or 'none'}."
                )
        return names

    def _obstacle(self, names: list[str], unit_dim: str | None, backend: Backend) -> str:
        if not names:
            return ""
        model_graph = self.model_graph
        others = [
            *(u.prior for u in model_graph.free_rvs if u.name not in names),
            *model_graph.priors,
        ]
        if {
            each.name for each in model_graph.parents(*others, *model_graph.hard_constraints)
        } & set(names):
            return "a Potential or another variable's prior depends on it"
        try:
            self.compiled(names).likelihood(unit_dim, backend).bind()
        except NotIntegrable as error:
            return str(error)
        return ""


class ModelCopy(RewrittenModel):
    """A model whose outcomes are in containers of our own, which its `sampler` can fill."""

    def _observing(self, model_graph: ModelGraph) -> ModelGraph:
        self.sampler = OutcomeSampler(model_graph)
        return self.sampler.model_graph

    def is_current(self) -> bool:
        """Go back to the user's outcomes, and tell whether they would be compiled alike."""
        self.sampler.reset()
        return super().is_current()
