"""A user's model, and the forms of it that have been compiled. They last as long as it does."""

import threading
import weakref
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import pymc as pm

from pymc_universal._errors import UnsupportedModelError
from pymc_universal._model import graph
from pymc_universal._model.chart import Centres
from pymc_universal._model.compiled import Compiled
from pymc_universal._model.forms import (
    assignments,
    bambi,
    data_priors,
    effects,
    loading,
    missing,
    populations,
    potentials,
    rounding,
    series,
)
from pymc_universal._model.latent.pattern import NotIntegrable
from pymc_universal._model.null import listed
from pymc_universal._model.program import Backend, Decisions, decide
from pymc_universal._model.reading import Reading
from pymc_universal._model.simulation import Simulator

#: The variant of a model whose priors keep every bound, and are not recomputed from D1.
AS_WRITTEN = "as written"
#: None, that, or the step to which each of some observed variables was rounded.
Variant = str | tuple[tuple[str, float], ...] | None


class _Cache(threading.local):
    """Each thread reads a model for itself, since a simulation changes the data of its reading."""

    def __init__(self) -> None:
        self.sources: weakref.WeakKeyDictionary[Any, dict[tuple, Source]]
        self.sources = weakref.WeakKeyDictionary()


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


def source(
    model: Any,
    roles: Mapping[str, str] | None = None,
    simulated: bool = False,
    attempts: Mapping[str, int] | None = None,
) -> "Source":
    """Read a model, or return an earlier reading if a new one would be the same.

    A `simulated` source observes a copy of the outcomes, which its simulator can replace.
    `attempts` is as for `potentials.assigned`.
    """
    roles, attempts = dict(roles or {}), dict(attempts or {})
    readings, which = _cache.sources.setdefault(model, {}), (simulated, *attempts.items())
    known = readings.get(which)
    if known is not None and simulated:
        known.simulator.reset()
    if known is None or known.key != _key(model, roles) or not known.decisions.still_hold():
        decisions = Decisions()
        with decisions.recorded():
            known = readings[which] = Source(model, roles, simulated, attempts, decisions)
    if not bambi.is_bambi(model):
        known.coords.update(model.coords)
    return known


def _key(model: Any, roles: dict[str, str]) -> list[Any]:
    if bambi.is_bambi(model):
        return [bambi.settings(model), roles]
    own = {var.name: roles.get(var.name) for var in model.potentials}
    return [list(model.named_vars.values()), list(model.rvs_to_transforms.values()), own]


@dataclass(frozen=True)
class Treatment:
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


class Source:
    """A model rewritten into rows, before its group effects are dealt with."""

    def __init__(
        self,
        model: Any,
        roles: dict[str, str],
        simulated: bool,
        attempts: dict[str, int],
        decisions: Decisions,
    ) -> None:
        self.key, self.decisions = _key(model, roles), decisions
        built = bambi.build(model) if bambi.is_bambi(model) else model
        self.coords = dict(built.coords)
        self.potentials = [var.name for var in built.potentials]
        reading, scaled = missing.dropped(loading.read(built)), {}
        if bambi.is_bambi(model):
            reading = bambi.with_centred_priors(model, reading)
            scaled = dict(bambi.scaled_priors(model, reading))
        self.names = list(dict.fromkeys([*built.named_vars, *(u.name for u in reading.unknowns)]))
        if simulated:
            self.simulator = Simulator(reading)
            reading = self.simulator.reading
        centres, free = Centres(reading), [each.name for each in reading.unknowns]
        self.shapes = decide(lambda: {n: v.shape for n, v in zip(free, centres()[0], strict=True)})
        reading = potentials.assigned(reading, roles, centres.stand_ins, attempts)
        rows = [loading.with_rows(series.by_row(seen)) for seen in reading.observed]
        pairs = zip(reading.observed, rows, strict=True)
        moved = {old.value: old.data for old, new in pairs if old.value is not new.value}
        reading = replace(reading, observed=rows).substituted(moved)
        stand_ins = centres.stand_ins | {seen.value: seen.data for seen in rows}
        self.reading: Reading = assignments.summed_out(reading, stand_ins)
        self.effects = populations.find(self.reading)
        self._matches = data_priors.recognise(self.reading, scaled)
        self._forms: dict[tuple, Compiled] = {}

    def form(
        self,
        integrated: Iterable[str] = (),
        standardised: Iterable[str] = (),
        variant: Variant = None,
    ) -> Compiled:
        """Return the model with some effects integrated out, and others made non-centred."""
        centred = {each.name for each in self.effects if self.reading.parents(each.prior)}
        if variant == AS_WRITTEN and not data_priors.sets_bounds(self.reading, self._matches):
            variant = None
        key = (frozenset(standardised) & centred, frozenset(integrated), variant)
        if key not in self._forms:
            with self.decisions.recorded():
                reading = self.reading
                for names, integrate in zip(key[:2], (False, True), strict=True):
                    shapes = {name: self.shapes[name] for name in names}
                    reading = effects.standardised(reading, shapes, integrate=integrate)
                if isinstance(variant, tuple):
                    reading = rounding.rounded(reading, dict(variant))
                if variant != AS_WRITTEN:
                    reading = data_priors.from_d1(reading, self._matches)
                self._forms[key] = Compiled(reading, self.names, self.coords, self.decisions)
        return self._forms[key]

    def underlying(self, names: Collection[str]) -> set[str]:
        """Name the free variables that some variables are made from."""
        graphs = [self.reading.deterministics[n] for n in names if n in self.reading.deterministics]
        return {*names, *(unknown.name for unknown in self.reading.parents(*graphs))}

    @property
    def reads_outcomes(self) -> bool:
        """Whether one observed variable is a covariate of another."""
        observed = self.reading.observed
        laws = [seen.law for seen in observed if seen.law is not None]
        return bool({seen.value for seen in observed} & set(graph.sources(laws)))

    def needed(self, given: Collection[str]) -> list[str]:
        """Name the variables that a simulation cannot draw for itself, once `given` are fixed."""
        reading, drawn = self.reading, {each.name for each in self.effects} - set(given)
        wanted = set(reading.parents(*(seen.graph for seen in reading.observed)))
        for unknown in reversed(reading.unknowns):
            if unknown in wanted and unknown.name in drawn:
                wanted.update(reading.parents(unknown.prior))
        return [each.name for each in reading.unknowns if each in wanted and each.name not in drawn]

    def governs_effects(self, names: Collection[str]) -> bool:
        """Tell whether some of these variables belong to a population of effects."""
        parents = self.reading.parents(*(each.prior for each in self.effects))
        return bool(self.underlying(names) & {unknown.name for unknown in parents})

    def treat(
        self, named: Collection[str], integrate: Any, unit_dim: str | None, backend: Backend
    ) -> Treatment:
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
        return Treatment(tuple(wanted), maximised)

    def _chosen(self, integrate: Any, kept: set[str]) -> list[str]:
        names = [integrate] if isinstance(integrate, str) else list(integrate or ())
        names = [getattr(name, "name", name) for name in names]
        normal = [
            u.name for u in self.reading.unknowns if populations.is_gaussian(u) and u.value.ndim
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
        reading = self.reading
        others = [*(u.prior for u in reading.unknowns if u.name not in names), *reading.priors]
        if {each.name for each in reading.parents(*others, *reading.walls)} & set(names):
            return "a Potential or another variable's prior depends on it"
        try:
            self.form(names).density(unit_dim, backend).bind()
        except NotIntegrable as error:
            return str(error)
        return ""
