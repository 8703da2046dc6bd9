"""From a user's arguments to the objects that the statistics take. Every refusal starts here."""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pymc_universal._errors import SamplingWarning, UnsupportedModelError
from pymc_universal._model import hypothesis, reading, units
from pymc_universal._model.compiled import Compiled, compiled
from pymc_universal._model.hypothesis import Null
from pymc_universal._model.likelihood import Likelihood
from pymc_universal._model.program import Backend
from pymc_universal._numerics import splits as schemes
from pymc_universal._numerics.arguments import stream
from pymc_universal._statistic import denominator, estimators, posterior
from pymc_universal._statistic.denominator import Supremum
from pymc_universal._statistic.split import SPLITS, SURVEY, Experiment, Numerator


@dataclass(frozen=True)
class Subject:
    """The user's model, compiled and bound to its data."""

    source: Any
    model: Compiled
    likelihood: Likelihood
    groups: Any
    backend: Backend

    @classmethod
    def of(
        cls, model: Any, groups: Any = None, backend: str = "auto", estimator: Any = "auto"
    ) -> "Subject":
        """Read a model."""
        estimators.check(estimator)
        if backend not in ("auto", "numpy", "numba"):
            raise ValueError(f'`backend` must be "auto", "numpy" or "numba", not {backend!r}.')
        sampled = isinstance(estimator, str) and estimator in estimators.SAMPLED
        chosen: Backend = (
            "numba" if backend == "numba" or (backend == "auto" and sampled) else "numpy"
        )
        model = reading.model_in_use(model)
        programs = compiled(model)
        likelihood = programs.likelihood(units.unit_dim(programs, groups), chosen)
        return cls(model, programs, likelihood, groups, chosen)

    def check_possible(self) -> None:
        """Refuse data that the model cannot produce, whatever its parameters."""
        likelihood = self.likelihood
        data, base = likelihood.on(), likelihood.parameters.base
        if data(base)[0] > -math.inf:
            return
        for outcome, start, terms in zip(data.outcomes, likelihood.starts, data.terms(base), strict=True):
            rows = np.flatnonzero(~(np.abs(terms) < np.inf).reshape(len(outcome), -1).all(axis=1))
            if len(rows) and np.isinf(outcome.take(rows[:1]).covariates()).any():
                raise ValueError(f"A covariate of `{outcome.name}` is infinite in row {rows[0]}.")
            if len(rows) and likelihood.on(start + rows[:1]).is_impossible(base):
                raise ValueError(
                    f"`{outcome.name}` has the value {outcome.values[rows[0]]} in row {rows[0]}, "
                    "which its distribution cannot produce."
                )

    def null(self, null: Any) -> Null:
        """Read the `null` argument."""
        if isinstance(null, Mapping):
            return hypothesis.restricted(self.model, self.likelihood, null)
        if not reading.is_model(null):
            raise TypeError(
                '`null` must be a dict such as `{"slope": 0}`, or a second PyMC model of the same '
                f"data, not {type(null).__name__}."
            )
        other = Subject.of(null, self.groups, self.backend)
        return hypothesis.whole(
            other.model, hypothesis.of_same_data(other.likelihood, self.likelihood)
        )

    def whole(self) -> Null:
        """Take the model itself as the null."""
        return hypothesis.whole(self.model, self.likelihood)

    def estimator(self, estimator: Any) -> estimators.Estimator:
        """Read the `estimator` argument."""
        if isinstance(estimator, str):
            return estimators.Bayesian(estimator, self.model.prior(self.backend))
        names = self.likelihood.parameters.variables
        return estimators.Given(estimator, {name: self.model.layout(name) for name in names})

    def experiment(
        self, estimator: Any, scheme: schemes.Scheme, null_dimension: int, seed: int
    ) -> Experiment:
        """Draw the splits. They depend on the seed and the number of rows, never on an outcome."""
        if isinstance(scheme, schemes.Subsample) and scheme.fraction is None:
            fraction = schemes.default_fraction(null_dimension, self.whole().region.dimension)
            scheme = replace(scheme, fraction=fraction)
        layout = units.units(self.model, self.likelihood, self.groups)
        drawn = schemes.Splits.draw(scheme, layout, stream(seed, SPLITS))
        return Experiment(self.likelihood, self.estimator(estimator), drawn, seed)


def survey(null: Null, seed: int) -> Supremum:
    """Maximise a null on all the data, thoroughly, and refuse one that has no maximum."""
    data, rng = null.likelihood.on(), stream(seed, SURVEY)
    if denominator.collapses(data, null.region, rng):
        raise UnsupportedModelError(
            "The null's likelihood is unbounded: a mixture component with a scale of its own can "
            "shrink onto one outcome. Share one scale between the components, or bound the scales "
            "away from 0."
        )
    if null.region.dimension == 0 or not null.likelihood.support_moves:
        _check_arguments(null)
    fit = denominator.supremum(data, null.region, rng)
    if fit.log_likelihood == math.inf:
        raise UnsupportedModelError(
            "The null's likelihood is unbounded: it can fit some outcomes exactly, with a scale "
            "that shrinks to 0. There are too few rows, or too few distinct values, for its "
            "parameters. Add data, or bound the scale away from 0."
        )
    return fit


def _check_arguments(null: Null) -> None:
    """Refuse a fixed value at which the distribution does not exist, such as a scale of 0."""
    base, region = null.likelihood.parameters.base, null.region
    data = null.likelihood.on()
    fixed = data.pin(region.pinned)
    with np.errstate(all="ignore"):
        if fixed(region.box.clip(base))[0] > -math.inf or not data.is_distribution(base):
            return
        if not fixed.is_distribution(base) and not fixed.violation(base)[1][region.box.free].any():
            raise ValueError(
                f"The null ({null.statement}) is outside the distribution's range, as a scale of "
                "0 is. Use a value inside it, or pass the limiting model as the null."
            )


def warn_of_poor_mixing(numerators: Sequence[Numerator]) -> None:
    """Report chains that failed ArviZ's diagnostics."""
    poor = [n for n in numerators if n.r_hat > posterior.MAX_R_HAT or n.ess < posterior.MIN_ESS]
    if poor:
        warnings.warn(
            f"Posterior draws mixed poorly in {len(poor)} of {len(numerators)} splits (R-hat up "
            f"to {max(n.r_hat for n in poor):.2f}, effective sample size down to "
            f"{min(n.ess for n in poor):.0f}). The result is valid, but may have less power than "
            'with `estimator="auto"`.',
            SamplingWarning,
            stacklevel=3,
        )
