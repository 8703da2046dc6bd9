"""A user's model, in the forms that the two sides of a ratio need."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

from pymc_universal._model import hypothesis, linear, source, units
from pymc_universal._model.compiled import Compiled
from pymc_universal._model.forms.potentials import ROLES, NoOutcome
from pymc_universal._model.hypothesis import Null
from pymc_universal._model.likelihood import Likelihood
from pymc_universal._model.null import listed
from pymc_universal._model.program import Backend
from pymc_universal._model.smoothing import Edges
from pymc_universal._statistic import densities, estimators, screening
from pymc_universal._statistic.normalisation import NotNormalised
from pymc_universal._statistic.results.handling import Handling


@dataclass(frozen=True)
class Options:
    """The arguments that say how to read a model."""

    estimator: Any = "auto"
    groups: Any = None
    potentials: Mapping[str, str] | None = None
    integrate: Any = "auto"
    backend: str = "auto"
    simulated: bool = False
    variant: source.Variant = None

    def __post_init__(self) -> None:
        estimators.check(self.estimator)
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
    def engine(self) -> Backend:
        """The backend to use."""
        sampled = isinstance(self.estimator, str) and self.estimator in estimators.SAMPLED
        return (
            "numba" if self.backend == "numba" or (self.backend == "auto" and sampled) else "numpy"
        )


class Subject:
    """A model and what is to be asked of it.

    Parameters
    ----------
    model : pymc.Model or bambi.Model or None
        The user's model.
    options : Options
        How to read it.
    named : collection of str
        The variables in question, which are never integrated out.
    """

    def __init__(self, model: Any, options: Options, named: Collection[str] = ()) -> None:
        self.model, self.options, self.named = source.model_in_use(model), options, named
        self._bound: dict[tuple, Likelihood] = {}
        attempts: dict[str, int] = {}
        refusals = []
        while True:
            try:
                self._read(attempts)
                break
            except NotNormalised as error:
                if error.name not in self.source.potentials:
                    raise
                refusals.append(error)
                attempts[error.name] = attempts.get(error.name, 0) + 1
            except NoOutcome:
                raise refusals[0] from None

    def _read(self, attempts: Mapping[str, int]) -> None:
        """Read the model, and make every check of the user's data."""
        options = self.options
        self.source = source.source(self.model, options.potentials, options.simulated, attempts)
        self.unit_dim = units.unit_dim(self.source.reading, options.groups)
        self.treatment = self.source.treat(
            self.named, options.integrate, self.unit_dim, options.engine
        )
        density = self.restricted.density(self.unit_dim, options.engine)
        likelihood = density.bind()
        screening.check_units(likelihood)
        self._findings = screening.screen(density, likelihood)
        density.reference.check(likelihood)
        self._bound = {(self.restricted, None): self._findings.applied(likelihood)}

    @property
    def alternative(self) -> Compiled:
        """The form to fit on D1: non-centred, as a centred hierarchy's mode would collapse."""
        fitted = isinstance(self.options.estimator, str)
        return self.source.form(
            self.treatment.integrated,
            self.treatment.maximised if fitted else (),
            self.options.variant,
        )

    @property
    def restricted(self) -> Compiled:
        """The form to maximise on D0: non-centred if a population's scale is restricted."""
        loose = set(self.treatment.maximised) - set(self.named)
        governed = self.source.governs_effects(self.named)
        return self.source.form(
            self.treatment.integrated, loose if governed else (), self.options.variant
        )

    def likelihood(self, form: Compiled, kernel: Edges | None = None) -> Likelihood:
        """Bind a form to the current data."""
        if self.options.simulated or (form, kernel) not in self._bound:
            density = form.density(self.unit_dim, self.options.engine, kernel)
            likelihood = density.bind()
            if kernel is None and (form, kernel) not in self._bound:
                density.reference.check(likelihood)
            self._bound[form, kernel] = self._findings.applied(likelihood)
        return self._bound[form, kernel]

    def whole(self) -> Null:
        """Take the model itself as the null."""
        return hypothesis.whole(self.restricted, self.likelihood(self.restricted))

    def estimator(self, likelihood: Likelihood) -> estimators.Estimator:
        """Read the `estimator` argument."""
        estimator, form = self.options.estimator, self.alternative
        if isinstance(estimator, str):
            return estimators.Bayesian(estimator, form.prior(self.options.engine))
        if isinstance(estimator, densities.Density):
            return densities.DensityEstimator.of(estimator, likelihood)
        layouts = {name: form.layout(name) for name in likelihood.parameters.variables}
        return estimators.Given(estimator, layouts)

    def is_normal(self, likelihood: Likelihood) -> bool:
        """Tell whether the rows are independent Normals, with a scale that is fitted."""
        reading = self.alternative.reading
        plain = not (likelihood.latent or likelihood.ordered or likelihood.parameters.steps)
        return plain and not linear.not_normal(reading) and not linear.has_known_scale(reading)

    def handling(self, other: "Subject", proved: bool, what: str = "") -> Handling:
        """Say what was done to this model and to the null's."""
        both = (self, other)
        maximised = other.treatment.maximised.items()
        return Handling(
            tuple(dict.fromkeys(name for each in both for name in each.treatment.integrated)),
            tuple(dict.fromkeys(name for each in both for name in each.source.reading.summed)),
            tuple(f"{name} ({reason})" for name, reason in maximised if name not in other.named),
            what,
            "proved" if proved else "searched",
        )


def read(
    null: Any, model: Any, options: Options, named: Collection[str] = ()
) -> tuple[Subject, Subject, Null]:
    """Read a model and a null. Return the model, the null's model, and the null itself."""
    if source.is_model(null):
        alone = isinstance(options.estimator, densities.Density) and model is None
        subject = Subject(null if alone else model, options)
        if null is subject.model and not isinstance(options.estimator, densities.Density):
            raise ValueError(
                "The null is the model itself, so it restricts nothing. Pass `model=`."
            )
        own = source.source(null, options.potentials, options.simulated).names
        chosen = options.integrate
        if not isinstance(chosen, str):
            chosen = [name for name in hypothesis.variable_names(chosen or ()) if name in own]
        other = Subject(null, replace(options, integrate=chosen))
        form = other.restricted
        likelihood = other.likelihood(form)
        larger = hypothesis.whole(subject.alternative, subject.likelihood(subject.alternative))
        tested = hypothesis.whole(form, hypothesis.of_same_data(likelihood, larger.likelihood))
        tested = hypothesis.with_meant_bounds(tested, larger)
    elif null is None:
        subject = other = Subject(model, options, named)
        tested = subject.whole()
    elif isinstance(null, Mapping):
        subject = other = Subject(model, options, hypothesis.variable_names(null))
        tested = hypothesis.restricted(
            subject.restricted, subject.likelihood(subject.restricted), null
        )
    else:
        raise not_a_null(null)
    if not options.simulated:
        screening.check_possible(
            subject.likelihood(subject.alternative if other is not subject else subject.restricted)
        )
    known = {*subject.source.potentials, *other.source.potentials}
    if unknown := [name for name in options.potentials or () if name not in known]:
        raise ValueError(
            f"`potentials` names `{unknown[0]}`, but the Potentials are: "
            f"{listed(sorted(known)) or 'none'}."
        )
    return subject, other, tested


def not_a_null(null: Any) -> TypeError:
    """Word the refusal of a `null` argument."""
    return TypeError(
        '`null` must be a dict such as `{"slope": 0}`, or a second model of the same data, not '
        f"{type(null).__name__}."
    )
