"""A user's model, in the forms that the two sides of a ratio need."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pymc_universal._model import hypothesis, linear, source, units
from pymc_universal._model.compiled import Compiled
from pymc_universal._model.forms.potentials import ROLES
from pymc_universal._model.hypothesis import Null
from pymc_universal._model.likelihood import Likelihood
from pymc_universal._model.null import listed
from pymc_universal._model.program import Backend
from pymc_universal._model.smoothing import Edges
from pymc_universal._statistic import densities, estimators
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
        self.source = source.source(self.model, options.potentials, options.simulated)
        self.unit_dim = units.unit_dim(self.source.reading, options.groups)
        self.treatment = self.source.treat(named, options.integrate, self.unit_dim, options.engine)

    @property
    def alternative(self) -> Compiled:
        """The form to fit on D1: non-centred, as a centred hierarchy's mode would collapse."""
        fitted = isinstance(self.options.estimator, str)
        return self.source.form(
            self.treatment.integrated, self.treatment.maximised if fitted else ()
        )

    @property
    def restricted(self) -> Compiled:
        """The form to maximise on D0: non-centred if a population's scale is restricted."""
        loose = set(self.treatment.maximised) - set(self.named)
        governed = self.source.governs_effects(self.named)
        return self.source.form(self.treatment.integrated, loose if governed else ())

    def likelihood(self, form: Compiled, kernel: Edges | None = None) -> Likelihood:
        """Bind a form to the current data."""
        likelihood = form.likelihood(self.unit_dim, self.options.engine, kernel)
        if kernel is None and not self.options.simulated:
            _check_possible(likelihood)
        return likelihood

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

    def handling(self, other: "Subject", what: str = "") -> Handling:
        """Say what was done to this model and to the null's."""
        both = (self, other)
        maximised = other.treatment.maximised.items()
        return Handling(
            tuple(dict.fromkeys(name for each in both for name in each.treatment.integrated)),
            tuple(dict.fromkeys(name for each in both for name in each.source.reading.summed)),
            tuple(f"{name} ({reason})" for name, reason in maximised if name not in other.named),
            what,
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
        likelihood = form.likelihood(other.unit_dim, options.engine)
        tested = hypothesis.whole(
            form, hypothesis.of_same_data(likelihood, subject.likelihood(subject.alternative))
        )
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


def _check_possible(likelihood: Likelihood) -> None:
    """Refuse data that the model cannot produce, whatever its parameters."""
    data, base = likelihood.on(), likelihood.parameters.base
    if likelihood.joint or data(base)[0] > -math.inf:
        return
    for outcome, start, terms in zip(
        data.outcomes, likelihood.starts, data.terms(base), strict=True
    ):
        places = np.flatnonzero(~(np.abs(terms) < np.inf).reshape(len(outcome), -1).all(axis=1))
        if not len(places):
            continue
        first = outcome.take(places[:1])
        if np.isinf(first.covariates()).any():
            raise ValueError(f"A covariate of `{outcome.name}` is infinite in row {first.rows[0]}.")
        if likelihood.on(start + first.rows).is_impossible(base):
            raise ValueError(
                f"`{outcome.name}` has the value {first.values[0]} in row {first.rows[0]}, which "
                "its distribution cannot produce."
            )
