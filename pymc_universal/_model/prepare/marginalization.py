"""What becomes of a model's group effects and latent processes, on each side of a ratio."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from pymc_universal._core.errors import UnsupportedModelError
from pymc_universal._core.text import listed
from pymc_universal._model.analysis.tolerances import MAX_PARAMETERS
from pymc_universal._model.analysis.transform import TooManyParameters
from pymc_universal._model.compile.kind import NotIntegrable
from pymc_universal._model.graphs.functions import Backend, Reader
from pymc_universal._model.prepare.rewriting import Integration, RewrittenModel
from pymc_universal._model.read.model_graph import Integral
from pymc_universal._model.rewrites import latent_series, populations

#: With more effects left over than this, a numerator integrates them all, by a lower bound.
MOST_TO_FIT = 20
MANY_LINKED = 30  # effects, above which a null that switches them off is compiled without them
MOST_TO_SATURATE = 60  # effects, up to which a denominator always maximises over them
MOST_CONSTANTS = 100  # effects, up to which a question about other variables takes them as such
SATURATING_SHARE = 0.3  # effects for each outcome, above which they would all but fit D0 exactly


@dataclass(frozen=True)
class MarginalizationPlan:
    """What becomes of a model's effects.

    Attributes
    ----------
    integration : Integration
        Those that are integrated out, and how.
    maximised : dict
        The others, each with the reason why it is not.
    """

    integration: Integration
    maximised: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Planner:
    """Tries the ways of integrating a model's effects, other than those that are `named`."""

    model: RewrittenModel
    named: Collection[str]
    unit_dim: str | None
    backend: Backend

    @property
    def _kept(self) -> set[str]:
        return self.model.underlying(self.named)

    def _size(self, names: Collection[str]) -> int:
        return sum(math.prod(self.model.shapes[name]) for name in names)

    def exact(self, integrate: Any) -> MarginalizationPlan:
        """Integrate out as many effects as can be."""
        effects = self.model.effects
        kept = self._kept
        maximised = {each.name: "it is in question" for each in effects if each.name in kept}
        others = [each for each in effects if each.name not in kept]
        if not (isinstance(integrate, str) and integrate == "auto"):
            wanted = self._chosen(integrate)
            found = self._attempt(wanted)
            if isinstance(found, str):
                raise UnsupportedModelError(f"{listed(wanted)} cannot be integrated out: {found}.")
            left = [each.name for each in others if each.name not in wanted]
            maximised |= dict.fromkeys(left, "`integrate` leaves it out")
            return MarginalizationPlan(found, maximised)
        found = self._attempt([each.name for each in others])
        if not isinstance(found, str):
            return MarginalizationPlan(found, maximised)
        integration = Integration()
        others.sort(key=lambda each: (not populations.is_gaussian(each), -self._size([each.name])))
        for each in others:
            attempt = found if len(others) == 1 else self._attempt([*integration.names, each.name])
            if isinstance(attempt, str):
                maximised[each.name] = attempt
            else:
                integration = attempt
        return MarginalizationPlan(integration, maximised)

    def with_constants(self) -> tuple[RewrittenModel, dict[str, str]]:
        """Make constants of any few effects that cannot be integrated. Say which, and why.

        A denominator would maximise over them anyway. With both sides in that one form, the
        numerators can move with the null, and exact tails apply.
        """
        model = self.model
        left = self.exact("auto").maximised if model.effects else {}
        if not left or self._kept & set(left):
            return model, {}
        if self._size(left) > min(MOST_CONSTANTS, SATURATING_SHARE * self._n_outcomes):
            return model, {}
        changed = model.with_constants(left)
        before, after = ({u.name for u in m.model_graph.free_rvs} for m in (model, changed))
        if changed is model or self._kept & (before - after):
            return model, {}
        return changed, left

    @property
    def _n_outcomes(self) -> int:
        return sum(map(int, Reader([obs.data.size for obs in self.model.model_graph.observed])()))

    def is_costly(self, plan: MarginalizationPlan) -> bool:
        """Tell whether a plan integrates many effects that are linked, as a process's are."""
        if not plan.integration.names:
            return False
        compiled = self.model.compiled(plan.integration)
        return compiled.likelihood(self.unit_dim, self.backend).bind().most_linked > MANY_LINKED

    def for_numerator(
        self, plan: MarginalizationPlan, is_switched_off: bool
    ) -> MarginalizationPlan:
        """Integrate by a lower bound the effects that a plan leaves, if that gains anything."""
        left = [name for name in plan.maximised if name not in self._kept]
        if not left or not (is_switched_off or self._size(left) > MOST_TO_FIT):
            return plan
        found = self._attempt([*plan.integration.names, *left], "lower bound")
        if isinstance(found, str):
            return plan
        maximised = {name: reason for name, reason in plan.maximised.items() if name not in left}
        return MarginalizationPlan(found, maximised)

    def for_denominator(self, plan: MarginalizationPlan) -> MarginalizationPlan:
        """Bound the likelihood at once, if a plan leaves too many effects to maximise over."""
        left = [name for name in plan.maximised if name not in self._kept]
        size = self._size(left)
        if size <= MOST_TO_SATURATE:
            return plan
        if size <= SATURATING_SHARE * self._n_outcomes and size < MAX_PARAMETERS:
            return plan
        found = self._attempt([*plan.integration.names, *left], "upper bound")
        return plan if isinstance(found, str) else MarginalizationPlan(found, plan.maximised)

    def _chosen(self, integrate: Any) -> list[str]:
        names = [integrate] if isinstance(integrate, str) else list(integrate or ())
        names = [getattr(name, "name", name) for name in names]
        arrays = [u.name for u in self.model.model_graph.free_rvs if populations.is_integrable(u)]
        for name in names:
            if name not in arrays or name in self._kept:
                problem = "is in question" if name in arrays else "is not an array of effects"
                raise ValueError(
                    f"`integrate` names `{name}`, which {problem}. The arrays that could be "
                    f"are {listed(arrays) or 'none'}."
                )
        return names

    def _attempt(self, names: Sequence[str], integral: Integral = "exact") -> Integration | str:
        """Return a way to integrate these, or else the reason why there is none."""
        model_graph = self.model.model_graph
        if not names:
            return Integration()
        own = [each for each in model_graph.free_rvs if each.name in names]
        if model_graph.in_priors(*own):
            return "a Potential or another variable's prior depends on it"
        series = [each.prior for each in own if latent_series.has_states(each.prior)]
        has_states = bool(series) and not set(model_graph.parents(*series)) & set(own)
        for as_states in (True, False) if has_states and integral != "upper bound" else (False,):
            integration = Integration(tuple(names), as_states, integral)
            try:
                self.model.compiled(integration).likelihood(self.unit_dim, self.backend).bind()
            except NotIntegrable as error:
                reason = str(error)
            except TooManyParameters:
                reason = "too many other parameters are left"
            else:
                return integration
        return reason
