"""A user's model, checked, and compiled as each side of a ratio needs it."""

import itertools
import math
import numbers
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pymc_universal._core.errors import UnsupportedModelError
from pymc_universal._core.text import listed
from pymc_universal._fit.estimators import bayesian, densities, estimate
from pymc_universal._fit.report import ModelReport
from pymc_universal._likelihood.bounds import Bounds, variable_names
from pymc_universal._likelihood.interface import Likelihood
from pymc_universal._likelihood.quantity import Quantity
from pymc_universal._model.analysis import linear
from pymc_universal._model.compile.model import CompiledModel
from pymc_universal._model.data_checks import joint_outcomes, screening, shapes
from pymc_universal._model.data_checks.normalisation import NotNormalised
from pymc_universal._model.graphs.functions import Backend
from pymc_universal._model.prepare import domains, hypothesis, initial_values, rewriting, units
from pymc_universal._model.prepare.hypothesis import Null
from pymc_universal._model.prepare.marginalization import Planner
from pymc_universal._model.rewrites import rescaled
from pymc_universal._model.rewrites.potentials import ROLES, NoOutcome
from pymc_universal._model.rewrites.smoothing import Edges
from pymc_universal._model.rewrites.tolerances import FEWEST_SCORES
from pymc_universal._model.rewrites.wider_priors import WiderPrior


@dataclass(frozen=True)
class Options:
    """The arguments that say how to read a model."""

    estimator: Any = "auto"
    groups: Any = None
    potentials: Mapping[str, str] | None = None
    integrate: Any = "auto"
    backend: str = "auto"
    variant: rewriting.Variant = None
    #: Whether the numerator has to give each row a distribution of its own.
    predicts_rows: bool = False
    #: In place of the priors whose bounds would hide the null.
    wider_priors: tuple[WiderPrior, ...] = ()
    #: Whether the caller leaves it to us what a unit is, so that it may be one cell of a table.
    any_units: bool = False
    #: Whether the caller leaves the estimate to us, so that it may do without a shrinkage prior,
    #: or without a factor of the likelihood that shares no parameter with those in question.
    any_priors: bool = False

    def __post_init__(self) -> None:
        estimate.check(self.estimator)
        if self.backend not in ("auto", "numpy", "numba"):
            raise ValueError(f'`backend` must be "auto", "numpy" or "numba", not {self.backend!r}.')
        if not isinstance(self.potentials, Mapping | None):
            raise TypeError("`potentials` must be a dict from each Potential's name to its role.")
        for name, role in (self.potentials or {}).items():
            if role not in ROLES:
                raise ValueError(
                    f"The role of `{name}` must be one of {listed(ROLES)}, not {role!r}."
                )

    @property
    def refers_to_rows(self) -> bool:
        """Whether the groups or the estimator go by the user's rows."""
        is_own = callable(self.estimator) or isinstance(self.estimator, densities.Density)
        return self.groups is not None or is_own

    @property
    def integrates_all_it_can(self) -> bool:
        """Whether `integrate` is "auto"."""
        return isinstance(self.integrate, str) and self.integrate == "auto"

    @property
    def engine(self) -> Backend:
        """The backend to use."""
        sampled = isinstance(self.estimator, str) and self.estimator in estimate.SAMPLED
        if self.backend == "numba" or (self.backend == "auto" and sampled):
            return "numba"
        return "numpy"


class PreparedModel:
    """A model and what is to be asked of it.

    Parameters
    ----------
    model : pymc.Model or bambi.Model or None
        The user's model.
    options : Options
        How to read it.
    named : collection of str
        The variables in question, which are never integrated out.
    zeros : frozenset of str
        Those that the null fixes at 0.
    """

    _reader: Any = staticmethod(rewriting.read_model)

    def __init__(
        self,
        model: Any,
        options: Options,
        named: Collection[str] = (),
        zeros: frozenset[str] = frozenset(),
    ) -> None:
        self.model = rewriting.model_in_use(model)
        self.options = options
        self.named = named
        self.zeros = zeros
        self._bound: dict[tuple, Likelihood] = {}
        attempts: dict[str, int] = {}
        refusals: dict[str, list[NotNormalised]] = {}
        unmeasured: dict[str, frozenset[bytes]] = {}
        while True:
            try:
                with shapes.explained(self.model):
                    self._read(attempts, unmeasured)
                break
            except NotNormalised as error:
                if error.name not in self.rewritten.potentials:
                    raise
                refusals.setdefault(error.name, []).append(error)
                # A density of several arrays together is no density of any one of them.
                if arrays := joint_outcomes.together([each.links for each in refusals[error.name]]):
                    unmeasured[error.name] = arrays
                else:
                    attempts[error.name] = attempts.get(error.name, 0) + 1
            except NoOutcome as error:
                raise refusals[error.args[0]][0] from None

    def _read(
        self, attempts: Mapping[str, int], unmeasured: Mapping[str, frozenset[bytes]]
    ) -> None:
        """Read the model, and make every check of the user's data."""
        options = self.options
        as_written = self._reader(self.model, options.potentials, attempts)
        is_free = options.any_units and not options.refers_to_rows
        laid_out = as_written.by_cell() if is_free else as_written
        self.is_by_cell = laid_out is not as_written
        self.rewritten = laid_out.with_priors(options.wider_priors).with_arithmetic(self.named)
        self.unit_dim = units.unit_dim(self.rewritten.model_graph, options.groups)
        self._check(self.rewritten, unmeasured)
        # Validity: in a series, another equation may carry this one's past into its covariates.
        is_series = self.likelihood(self.restricted).ordered
        self._may_reduce = options.any_priors and not is_series
        reduced, self._constants = self.reduced_for(self.named)
        if reduced is not self.rewritten:
            self._check(reduced, unmeasured)

    def reduced_for(
        self, named: Collection[str]
    ) -> tuple[rewriting.RewrittenModel, dict[str, str]]:
        """Return the model less any factor of its likelihood that has no bearing on a question.

        Return too the effects that have lost their population, each with the reason.
        """
        options, model = self.options, self.rewritten
        if not (self._may_reduce and named):
            return model, {}
        model = (model if options.refers_to_rows else model.equation_of(named)).in_logs()
        # A null that switches some effects off may be left with an exact integral.
        if not options.integrates_all_it_can or self.switches_off(self.zeros):
            return model, {}
        planner = Planner(model.about(named, True), named, self.unit_dim, options.engine)
        changed, constants = planner.with_constants()
        return (changed if constants else model), constants

    @property
    def maximised(self) -> dict[str, str]:
        """The effects that a denominator maximises over, each with the reason."""
        return self.marginalization.maximised | self._constants

    def _check(
        self, model: rewriting.RewrittenModel, unmeasured: Mapping[str, frozenset[bytes]]
    ) -> None:
        """Compile some of the model's equations, and check them against the data."""
        self._plan(model)
        functions = self.restricted.likelihood(self.unit_dim, self.options.engine)
        likelihood = functions.bind()
        screening.check_units(likelihood)
        self.checks = screening.screen(functions, likelihood, unmeasured)
        functions.reference.check(likelihood)
        self._bound = {(self.restricted, None, False): self._marked(likelihood)}

    def _marked(self, likelihood: Likelihood) -> Likelihood:
        return initial_values.attached(self.checks.applied(likelihood), self.model)

    def _plan(self, model: rewriting.RewrittenModel) -> None:
        """Decide what becomes of the effects. The two sides differ only if some are left over."""
        options = self.options
        self._whole = self._under_null = model.about(self.named, options.any_priors)
        planner = Planner(self._whole, self.named, self.unit_dim, options.engine)
        self._fitting = self.marginalization = planner.exact(options.integrate)
        if not options.integrates_all_it_can:
            return
        if not (self._fitting.maximised or (self.zeros and planner.is_costly(self._fitting))):
            return
        self._under_null = self._whole.under(self.zeros)
        is_switched_off = self._under_null is not self._whole
        of_null = replace(planner, model=self._under_null)
        exact = of_null.exact("auto") if is_switched_off else self._fitting
        self.marginalization = of_null.for_denominator(exact)
        if self.marginalization is exact and (self.named or options.predicts_rows):
            self._under_null = self._under_null.maximising(exact.maximised, self.named)
        is_mode = isinstance(options.estimator, str) and options.estimator in ("auto", "map")
        if is_mode and not options.predicts_rows:
            self._fitting = planner.for_numerator(self._fitting, is_switched_off)

    @property
    def alternative(self) -> CompiledModel:
        """The model to fit on D1: non-centred, as a centred hierarchy's mode would collapse."""
        plan = self._fitting
        fitted = isinstance(self.options.estimator, str)
        return self._whole.compiled(
            plan.integration, plan.maximised if fitted else (), self.options.variant
        )

    @property
    def restricted(self) -> CompiledModel:
        """The model to maximise on D0: non-centred if a population's scale is restricted."""
        plan = self.marginalization
        model = self._under_null
        loose = set(plan.maximised) - set(self.named) if model.governs_effects(self.named) else ()
        return model.compiled(plan.integration, loose, self.options.variant)

    @property
    def with_innovations(self) -> CompiledModel:
        """The same with every effect standard Normal, so that a series is its innovations."""
        integration = self.marginalization.integration
        if not integration.as_states:
            return self.restricted
        return self._under_null.compiled(
            replace(integration, as_states=False), (), self.options.variant
        )

    def likelihood(
        self, compiled: CompiledModel, kernel: Edges | None = None, opened: bool = False
    ) -> Likelihood:
        """Return the likelihood of the user's data. If `opened`, any totals can be dealt."""
        if (key := (compiled, kernel, opened)) not in self._bound:
            functions = compiled.likelihood(self.unit_dim, self.options.engine, kernel, opened)
            likelihood = functions.bind()
            if kernel is None:
                functions.reference.check(likelihood)
            self._bound[key] = self._marked(likelihood)
        return self._bound[key]

    def switches_off(self, zeros: frozenset[str]) -> bool:
        """Tell whether some group effects drop out of the model when some variables are 0."""
        return bool(zeros) and self.rewritten.under(zeros) is not self.rewritten

    def check_possible(self, compiled: CompiledModel) -> None:
        """Refuse outcomes that the model cannot produce."""
        screening.check_possible(self.likelihood(compiled))

    def check_informative(self, consequence: str) -> None:
        """Refuse a model whose likelihood can only be bounded, by the same number everywhere."""
        if not self.likelihood(self.restricted).depends_on_parameters:
            raise UnsupportedModelError(
                f"{listed(list(self.marginalization.maximised))} cannot be integrated out, and has "
                f"values enough to fit almost any outcomes, so {consequence}. Leave it out; "
                "to see whether it is needed, test its scale against 0 with `universal_test`."
            )

    def value_range(self, name: str) -> Bounds:
        """Return each entry's range, past any prior's bound at which the likelihood goes on."""
        compiled = self.restricted
        effects = [each.name for each in self.rewritten.effects]
        return domains.value_range(compiled, self.likelihood(compiled), name, effects)

    def with_divisors(self, name: str) -> Quantity:
        """Return a variable's function, with the divisors that can change sign in such ranges."""
        compiled = self.restricted
        likelihood = self.likelihood(compiled)
        if not compiled.divisors(name):
            return compiled.function(name)
        effects = [each.name for each in self.rewritten.effects]
        support = domains.domain(likelihood, compiled.parents(name), effects)
        return compiled.with_divisors(name, likelihood.parameters, support)

    def priors_for(self, null: Mapping[str, Any]) -> tuple[WiderPrior, ...]:
        """Return wider priors for any variables whose bounds hide a null."""
        compiled = self.restricted
        effects = [each.name for each in self.rewritten.effects]
        likelihood = self.likelihood(compiled)
        layouts = hypothesis.layouts(compiled, likelihood, null)
        bounds = {name: layouts[name].bounds(given) for name, given in null.items()}
        return domains.wider_priors(compiled, likelihood, bounds, effects)

    def check_normalised(self, consequence: str) -> None:
        """Refuse a density that is right only up to a factor with no parameter in it."""
        for which, found in self.checks.measures.items():
            if found.kind == "relative":
                name = self.restricted.model_graph.observed[which].name
                raise UnsupportedModelError(
                    f"The log-density of `{name}` leaves out a factor that has no parameter in "
                    f"it. That cancels only within one model, so {consequence}."
                )

    def check_same_arrays(self, other: "PreparedModel | None") -> None:
        """Refuse to set a density of several arrays against one that may be of fewer."""
        for side in filter(None, (self, other)):
            side.check_normalised("it can be tested only against a dict of its own parameters")
        own = self.checks.unmeasured
        others = other.checks.unmeasured if other else frozenset()
        if own != others:
            raise UnsupportedModelError(
                "A Potential is the density of several arrays together, and the other side of the "
                "ratio is not known to be a density of the same ones. State the null as a dict, "
                "or stack the arrays as the columns of one observed `pm.CustomDist`."
            )

    def whole(self) -> Null:
        """Take the model itself as the null."""
        return hypothesis.whole(self.restricted, self.likelihood(self.restricted))

    def estimator(self, likelihood: Likelihood) -> estimate.Estimator:
        """Read the `estimator` argument."""
        estimator = self.options.estimator
        compiled = self.alternative
        if isinstance(estimator, str):
            return bayesian.BY_NAME[estimator](compiled.prior(self.options.engine))
        if isinstance(estimator, densities.Density):
            self.check_same_arrays(None)
            return densities.DensityEstimator.of(estimator, likelihood)
        layouts = {name: compiled.layout(name) for name in likelihood.parameters.variables}
        return estimate.Given(estimator, layouts)

    def is_normal(self, likelihood: Likelihood) -> bool:
        """Tell whether the rows are independent Normals, with a scale that is fitted."""
        model_graph = self.alternative.model_graph
        if not likelihood.is_product or likelihood.ordered or likelihood.parameters.discontinuities:
            return False
        return not linear.not_normal(model_graph) and not linear.has_known_scale(model_graph)

    def latent_constants(self) -> dict[str, str]:
        """Name the arrays with a fixed prior that are so long that they leave a test no power."""
        compiled = self.restricted
        if not linear.not_linear(compiled.model_graph):
            return {}  # The invariant e-value pays nothing for them.
        likelihood = self.likelihood(compiled)
        longest = max(outcome.values.size for outcome in likelihood.outcomes)
        effects = {each.name for each in self.rewritten.effects}
        return {
            name: "its prior is fixed; to integrate it out, give it a population's mean and scale"
            for name, each in likelihood.parameters.variables.items()
            if math.prod(each.shape) >= max(longest, FEWEST_SCORES)
            and not (each.hidden or name in effects)
        }

    def report(self, other: "PreparedModel", proved: bool, what: str = "") -> ModelReport:
        """Say what was done to this model and to the null's."""
        integrated = [*self._fitting.integration.names, *other._fitting.integration.names]
        summed = [*self.rewritten.model_graph.summed, *other.rewritten.model_graph.summed]
        maximised = (other.maximised | other.latent_constants()).items()
        return ModelReport(
            tuple(dict.fromkeys(integrated)),
            tuple(dict.fromkeys(summed)),
            tuple(f"{name} ({reason})" for name, reason in maximised if name not in other.named),
            what,
            "proved" if proved else "searched",
            rescaled=rescaled.described(self.rewritten.model_graph) or None,
        )


def read(
    null: Any,
    model: Any,
    options: Options,
    named: Collection[str] = (),
    prepare: type[PreparedModel] = PreparedModel,
) -> tuple[PreparedModel, PreparedModel, Null]:
    """Read a model and a null. Return the model, the null's model, and the null itself."""
    if rewriting.is_model(null):
        # Both models must have the same units, and the priors may be all that tells them apart.
        options = replace(options, any_units=False, any_priors=False)
        alone = isinstance(options.estimator, densities.Density) and model is None
        prepared = prepare(null if alone else model, options)
        if rewriting.model_in_use(null) is prepared.model and not isinstance(
            options.estimator, densities.Density
        ):
            raise ValueError(
                "The null is the model itself, so it restricts nothing. Pass `model=`."
            )
        own = prepare._reader(null, options.potentials).names
        chosen = options.integrate
        if not isinstance(chosen, str):
            chosen = [name for name in variable_names(chosen or ()) if name in own]
        other = prepare(null, replace(options, integrate=chosen))
        prepared.check_same_arrays(other)
        compiled = other.restricted
        likelihood = other.likelihood(compiled)
        larger = hypothesis.whole(prepared.alternative, prepared.likelihood(prepared.alternative))
        tested = hypothesis.whole(compiled, hypothesis.of_same_data(likelihood, larger.likelihood))
        tested = hypothesis.with_meant_bounds(tested, larger)
    elif null is None:
        prepared = other = prepare(model, options, named)
        tested = prepared.whole()
    elif isinstance(null, Mapping):
        null = prepare._reader(model, options.potentials).by_variable(null)
        names = list(null)
        zeros = frozenset(itertools.compress(names, map(_is_zero, null.values())))
        prepared = other = prepare(model, options, names, zeros)
        if options.variant != rewriting.AS_WRITTEN and (wider := prepared.priors_for(null)):
            prepared = other = prepare(model, replace(options, wider_priors=wider), names, zeros)
        tested = hypothesis.restricted(
            prepared.restricted, prepared.likelihood(prepared.restricted), null
        )
    else:
        raise not_a_null(null)
    prepared.check_possible(prepared.restricted if other is prepared else prepared.alternative)
    known = {*prepared.rewritten.potentials, *other.rewritten.potentials}
    if unrecognised := [name for name in options.potentials or () if name not in known]:
        raise ValueError(
            f"`potentials` names `{unrecognised[0]}`, but the Potentials are: "
            f"{listed(sorted(known)) or 'none'}."
        )
    return prepared, other, tested


def _is_zero(value: Any) -> bool:
    return isinstance(value, numbers.Real | np.ndarray | list) and all(
        each == 0 for each in np.array(value, object).flat
    )


def not_a_null(null: Any) -> TypeError:
    """Word the refusal of a `null` argument."""
    return TypeError(
        '`null` must be a dict such as `{"slope": 0}`, or a second model of the same data, not '
        f"{type(null).__name__}."
    )
