"""A user's model, rewritten into rows. What is compiled from it lasts as long as it does."""

import copy
import threading
import weakref
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor

from pymc_universal._likelihood import entries
from pymc_universal._likelihood.bounds import variable_names
from pymc_universal._model.analysis.transform import Centres
from pymc_universal._model.compile.model import CompiledModel
from pymc_universal._model.data_checks.shapes import explained
from pymc_universal._model.graphs import graph
from pymc_universal._model.graphs.functions import Decisions, decide
from pymc_universal._model.kinds.registry import kind_of
from pymc_universal._model.prepare import arithmetic
from pymc_universal._model.prepare.sampler import OutcomeSampler
from pymc_universal._model.read import bambi, libraries, loading
from pymc_universal._model.read.model_graph import Integral, ModelGraph
from pymc_universal._model.rewrites import (
    assignments,
    cells,
    data_priors,
    effects,
    equations,
    factor_scores,
    free_coefficients,
    hidden_chain,
    lifetimes,
    logarithms,
    missing,
    populations,
    potentials,
    rescaled,
    rounding,
    series,
    switched_off,
    wider_priors,
)

#: The variant of a model whose priors keep every bound, and are not recomputed from D1.
AS_WRITTEN = "as written"
#: The variant whose censored lifetimes are negative, so that a row's follow-up is one number.
SIGNED = "signed"
#: None, one of those, or the step to which each of some observed variables was rounded.
Variant = str | tuple[tuple[str, float], ...] | None


class _Cache(threading.local):
    """Each thread reads a model for itself, since a simulation changes the data that it holds."""

    def __init__(self) -> None:
        self.models: weakref.WeakKeyDictionary[Any, dict[tuple, RewrittenModel]]
        self.models = weakref.WeakKeyDictionary()


_cache = _Cache()


def is_model(candidate: Any) -> bool:
    """Tell whether an argument is a model."""
    return bambi.is_bambi(candidate) or libraries.is_holder(candidate)


def model_in_context() -> pm.Model | None:
    """Return the model of the enclosing `with` block, if there is one."""
    return pm.Model.get_context(error_if_none=False)


def model_in_use(model: Any) -> Any:
    """Return the model that was given, or that a library's object holds, or that is in context."""
    model = model_in_context() if model is None else model
    if model is None:
        raise TypeError("No model: pass `model=`, or call this inside `with model:`.")
    if not is_model(model):
        raise TypeError(
            "`model` must be a PyMC or Bambi model, or an object that holds one as `.model`, not "
            f"{type(model).__name__}."
        )
    return model if bambi.is_bambi(model) else libraries.held_by(model)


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


def read_with(
    data: Mapping[Any, np.ndarray],
    model: Any,
    roles: Mapping[str, str] | None = None,
    attempts: Mapping[str, int] | None = None,
) -> "RewrittenModel":
    """Read a model as if some of its `pm.Data` held other values. The model is not changed."""
    return RewrittenModel(model, roles or {}, attempts or {}, data)


def _cached(kind: type, model: Any, roles: dict[str, str], attempts: dict[str, int]) -> Any:
    """Return the model as it was last read, if reading it again would give the same."""
    model = model_in_use(model)
    known_models = _cache.models.setdefault(model, {})
    which = (kind, *attempts.items())
    known = known_models.get(which)
    if known is None or known.key != _key(model, roles) or not known.is_current():
        with explained(model):
            known = known_models[which] = kind(model, roles, attempts, {})
    if not bambi.is_bambi(model):
        known.coords.update(model.coords)
    return known


def _key(model: Any, roles: Mapping[str, str]) -> list[Any]:
    if bambi.is_bambi(model):
        return [bambi.settings(model), roles]
    own = {var.name: roles.get(var.name) for var in model.potentials}
    return [list(model.named_vars.values()), list(model.rvs_to_transforms.values()), own]


@dataclass(frozen=True)
class Integration:
    """The effects that a form of a model integrates out, and how.

    Attributes
    ----------
    as_states : bool
        Whether Normal series are left as their states, for the Kalman filter.
    """

    names: tuple[str, ...] = ()
    as_states: bool = False
    integral: Integral = "exact"


NOTHING = Integration()


def _holding(model_graph: ModelGraph, data: Mapping[Any, np.ndarray]) -> ModelGraph:
    """Put containers of our own in place of some `pm.Data`, given by name, and constants."""
    if not data:
        return model_graph
    old = [model_graph.data[key] if isinstance(key, str) else key for key in data]
    new = {
        var: pytensor.shared(np.asarray(values, var.dtype), var.name, shape=var.type.shape)
        for var, values in zip(old, data.values(), strict=True)
    }
    changed = model_graph.substituted(new)
    observed = [replace(obs, data=graph.rewrite([obs.data], new)[0]) for obs in changed.observed]
    return replace(
        changed, observed=observed, data={k: new.get(v, v) for k, v in model_graph.data.items()}
    )


def _in_rows(model_graph: ModelGraph) -> ModelGraph:
    """Give every observed variable an axis of rows, with a term for each."""
    rows = [loading.with_rows(series.by_row(obs)) for obs in model_graph.observed]
    pairs = zip(model_graph.observed, rows, strict=True)
    moved = {old.value: old.data for old, new in pairs if old.value is not new.value}
    return replace(model_graph, observed=rows).substituted(moved)


class RewrittenModel:
    """A model rewritten into rows, before its group effects are dealt with."""

    def __init__(
        self,
        model: Any,
        roles: Mapping[str, str],
        attempts: Mapping[str, int],
        data: Mapping[Any, np.ndarray],
    ) -> None:
        self.key = _key(model, roles)
        self.decisions = Decisions()
        self._compiled: dict[tuple, CompiledModel] = {}
        self._others: dict[tuple, RewrittenModel] = {}
        with self.decisions.recorded():
            self._rewrite(self._read(model, data), roles, attempts)

    def _read(self, model: Any, data: Mapping[Any, np.ndarray]) -> ModelGraph:
        """Read the user's model, under the user's names."""
        built = bambi.build(model) if bambi.is_bambi(model) else model
        self.coords = dict(built.coords)
        self.potentials = [var.name for var in built.potentials]
        model_graph = missing.dropped(_holding(loading.read(built), data))
        self._matches: data_priors.Matches = {}
        if bambi.is_bambi(model):
            model_graph = bambi.with_centred_priors(model, bambi.without_guards(model_graph))
            self._matches = data_priors.of_bambi(model, model_graph)
        free = [each.name for each in model_graph.free_rvs]
        self.names = list(dict.fromkeys([*built.named_vars, *free]))
        return model_graph

    def _rewrite(
        self, model_graph: ModelGraph, roles: Mapping[str, str], attempts: Mapping[str, int]
    ) -> None:
        """Apply the rewrites that do not depend on what is asked."""
        free = [each.name for each in model_graph.free_rvs]
        centres = Centres(model_graph)
        self.shapes = decide(lambda: {n: v.shape for n, v in zip(free, centres()[0], strict=True)})
        model_graph = potentials.assigned(model_graph, roles, centres.stand_ins, attempts)
        model_graph = _in_rows(model_graph)
        stand_ins = centres.stand_ins | model_graph.outcomes
        model_graph = assignments.summed_out(model_graph, stand_ins)
        model_graph = hidden_chain.summed_out(model_graph, stand_ins)
        self.model_graph: ModelGraph = factor_scores.marked(model_graph, self.shapes, stand_ins)
        self.effects = populations.find(self.model_graph, self.shapes)
        effect_names = [each.name for each in self.effects]
        self.model_graph = rescaled.without_units(self.model_graph, self.shapes, effect_names)
        self._matches = data_priors.recognise(self.model_graph, self._matches)

    def is_current(self) -> bool:
        """Tell whether the data as they now stand would be compiled in the same way."""
        return self.decisions.still_hold()

    def compiled(
        self,
        integration: Integration = NOTHING,
        standardised: Iterable[str] = (),
        variant: Variant = None,
    ) -> CompiledModel:
        """Return the model with some effects integrated out, and others made non-centred."""
        centred = {name for name, prior in self._scaled.items() if self.model_graph.parents(prior)}
        if variant == AS_WRITTEN and not data_priors.sets_bounds(self.model_graph, self._matches):
            variant = None
        loose = frozenset(standardised) & centred - set(integration.names)
        key = (loose, replace(integration, names=tuple(sorted(integration.names))), variant)
        if key not in self._compiled:
            with self.decisions.recorded():
                self._compiled[key] = self._compile(integration, loose, variant)
        return self._compiled[key]

    def _compile(
        self, integration: Integration, loose: Iterable[str], variant: Variant
    ) -> CompiledModel:
        model_graph = replace(self.model_graph, integral=integration.integral)
        model_graph = effects.standardised(model_graph, self._shapes(loose), "parameters")
        role: effects.Role = "states" if integration.as_states else "effects"
        model_graph = effects.standardised(model_graph, self._shapes(integration.names), role)
        if isinstance(variant, tuple):
            model_graph = rounding.rounded(model_graph, dict(variant))
        if variant == SIGNED:
            model_graph = lifetimes.signed(model_graph)
        if variant != AS_WRITTEN:
            model_graph = data_priors.from_d1(model_graph, self._matches)
        kind = kind_of(model_graph)
        return CompiledModel(model_graph, kind, self.names, self.coords, self.decisions)

    @property
    def _scaled(self) -> dict[str, Any]:
        """The distribution of each array of effects that a scale of 0 would collapse."""
        return {each.name: each.prior for each in self.effects if effects.has_scale(each.prior)}

    def _shapes(self, names: Iterable[str]) -> dict[str, tuple[int, ...]]:
        return {name: self.shapes[name] for name in names}

    def _form(self, key: tuple, rewrite: Callable[[], "RewrittenModel"]) -> "RewrittenModel":
        """Return another form of the model, which is rewritten only once."""
        if key not in self._others:
            with self.decisions.recorded():
                self._others[key] = rewrite()
        return self._others[key]

    def _with(self, model_graph: ModelGraph, gone: Collection[str] = ()) -> "RewrittenModel":
        """Return a copy with another graph, in which the variables in `gone` are no effects."""
        if model_graph is self.model_graph:
            return self
        kept = {each.name for each in self.effects} - set(gone)
        other = copy.copy(self)
        other.model_graph = model_graph
        other.effects = [each for each in model_graph.free_rvs if each.name in kept]
        other._compiled = {}
        other._others = {}
        return other

    def under(self, zeros: frozenset[str]) -> "RewrittenModel":
        """Return the model less the effects that drop out when some variables are 0."""
        shapes = self._shapes(self._scaled)
        return self._form(
            ("under", zeros),
            lambda: self._with(*switched_off.without(self.model_graph, shapes, zeros)),
        )

    def by_cell(self) -> "RewrittenModel":
        """Return the model with a row for each cell of any table whose rows have constants."""
        return self._form(
            ("by cell",),
            lambda: self._with(cells.flattened(self.model_graph, self.shapes, self.effects)),
        )

    def with_priors(self, priors: tuple[wider_priors.WiderPrior, ...]) -> "RewrittenModel":
        """Return the model with wider priors for some variables, which are then no effects."""
        if not priors:
            return self
        names = [each.name for each in priors]
        return self._form(
            ("priors", priors),
            lambda: self._with(wider_priors.widened(self.model_graph, priors), names),
        )

    def with_arithmetic(self, named: Collection[str]) -> "RewrittenModel":
        """Return the model with a Deterministic for each name that is arithmetic on its own."""
        texts = tuple(name for name in named if isinstance(name, str) and name not in self.names)

        def rewrite() -> RewrittenModel:
            parsed = {text: arithmetic.parse(text, self.compiled()) for text in texts}
            old = self.model_graph
            values = old.deterministics | {text: each.value for text, each in parsed.items()}
            dims = old.dims | {text: each.dims for text, each in parsed.items()}
            other = self._with(replace(old, deterministics=values, dims=dims))
            other.names = [*self.names, *texts]
            return other

        return self._form(("arithmetic", texts), rewrite) if texts else self

    def equation_of(self, named: Collection[str]) -> "RewrittenModel":
        """Return the one equation that some variables belong to, or else the whole model."""
        if (obs := equations.of_parameters(self.model_graph, self.underlying(named))) is None:
            return self
        return self._form(
            ("equation", obs.name), lambda: self._with(equations.alone(self.model_graph, obs.name))
        )

    def in_logs(self) -> "RewrittenModel":
        """Return a model of LogNormal outcomes as a Normal one, and any other as it is."""

        def rewrite() -> RewrittenModel:
            other = self._with(logarithms.as_normal(self.model_graph))
            if other is not self:
                other._matches = data_priors.given_logs(self._matches)
            return other

        return self._form(("logs",), rewrite)

    def about(self, named: Collection[str], any_priors: bool) -> "RewrittenModel":
        """Return the model in the form that best suits a question about some variables.

        A coefficient that is written as `raw * scale` is made free if it alone is in question.
        With `any_priors`, so is any with local scales, unless that loses a named variable.
        """
        names = list(named) if len(named) == 1 else []
        effects = {each.name for each in self.effects}
        if any_priors:
            names += free_coefficients.with_local_scales(self.model_graph, self.shapes, effects)
        form = self
        centred = [
            each.name
            for each in self.effects
            if any_priors and free_coefficients.has_local_scales(self.model_graph, each, effects)
        ]
        for name in (
            *centred,
            *(each for each in self.model_graph.deterministics if each in names),
        ):
            if name in centred or name in form.model_graph.deterministics:
                freed = form._freed(name)
                if (form._variable_names - freed._variable_names).isdisjoint(named):
                    form = freed
        return form

    def _freed(self, name: str) -> "RewrittenModel":
        def rewrite() -> RewrittenModel:
            centres = Centres(self.model_graph).stand_ins
            if name in self.model_graph.deterministics:
                freed = free_coefficients.freed(self.model_graph, name, self.shapes, centres)
            else:
                freed = free_coefficients.unshrunk(
                    self.model_graph, name, self.shapes[name], centres
                )
            return self._with(freed, [name])

        return self._form(("freed", name), rewrite)

    @property
    def _variable_names(self) -> set[str]:
        return {*self.model_graph.deterministics, *(u.name for u in self.model_graph.free_rvs)}

    def maximising(self, names: Collection[str], named: Collection[str]) -> "RewrittenModel":
        """Return the model without the scales that maximising over some effects makes idle."""
        kept = self.underlying(named)
        arrays = sorted(set(names) - kept)
        return self._form(
            ("maximising", frozenset(names), frozenset(named)),
            lambda: self._with(free_coefficients.unscaled(self.model_graph, arrays, kept)),
        )

    def with_constants(self, names: Collection[str]) -> "RewrittenModel":
        """Return the model with constants in place of some effects, if they can be so written."""

        def rewrite() -> RewrittenModel:
            centres = Centres(self.model_graph).stand_ins
            changed = free_coefficients.as_constants(self.model_graph, sorted(names), centres)
            return self._with(changed, names)

        if not set(names) <= set(self._scaled):
            return self
        return self._form(("constants", frozenset(names)), rewrite)

    def by_variable(self, given: Mapping[Any, Any]) -> dict[str, Any]:
        """Gather what is said of printed entries, such as `dose[mid]`, under their variables."""
        if all(getattr(name, "name", name) in self.names for name in given):
            return dict(zip(variable_names(given), given.values(), strict=True))
        return entries.by_variable(given, self.compiled().testable, self.compiled().layout)

    def underlying(self, names: Collection[str]) -> set[str]:
        """Name the free variables that some variables are made from."""
        graphs = [var for name, var in self.model_graph.deterministics.items() if name in names]
        return {*names, *(free_rv.name for free_rv in self.model_graph.parents(*graphs))}

    def needed(self, given: Collection[str]) -> list[str]:
        """Name the variables that a simulation cannot draw for itself, once `given` are fixed."""
        drawn = {each.name for each in self.effects} - set(given)
        wanted = self.model_graph.ancestors(self.model_graph.graphs, through=drawn)
        return [each.name for each in wanted if each.name not in drawn and not each.hidden]

    def governs_effects(self, names: Collection[str]) -> bool:
        """Tell whether some of these variables belong to a population of effects."""
        parents = self.model_graph.parents(*(each.prior for each in self.effects))
        return bool(self.underlying(names) & {free_rv.name for free_rv in parents})


class ModelCopy(RewrittenModel):
    """A model whose outcomes are in containers of our own, which its `sampler` can fill."""

    def _read(self, model: Any, data: Mapping[Any, np.ndarray]) -> ModelGraph:
        self.sampler = OutcomeSampler(super()._read(model, data))
        return self.sampler.model_graph

    def is_current(self) -> bool:
        """Go back to the user's outcomes, and tell whether they would be compiled alike."""
        self.sampler.reset()
        return super().is_current()
