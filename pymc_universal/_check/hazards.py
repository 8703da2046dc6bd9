"""The check of survival data in Poisson form, which tilts the hazard and nothing else.

Such counts have no residuals, since their exposure ends at the event. But the model with its
hazard multiplied by any function of the covariates and the period is another survival model, whose
likelihood has the same form.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize

from pymc_universal._check.advice import ROW_ORDER
from pymc_universal._check.features import Features
from pymc_universal._check.findings import Finding
from pymc_universal._check.method import FITTED_MEAN, Checked, Direction
from pymc_universal._core import evalues
from pymc_universal._fit.estimators.estimate import Estimate
from pymc_universal._likelihood.interface import Likelihood, Subset
from pymc_universal._likelihood.outcome import Outcome
from pymc_universal._model.data_checks import exposures
from pymc_universal._model.data_checks.column_keys import key
from pymc_universal._model.diagnostics.covariates import COLUMN, Covariate
from pymc_universal._model.read.model_graph import ObservedRV
from pymc_universal._split.method import SplitTest

LEVEL_SCALE = 0.7  # of the prior on a log hazard ratio that all the rows share
N_BINS = 8
OVER_TIME = " over time"


@dataclass(frozen=True)
class Exposure:
    """The column of a variable that holds its exposure, or the log of that."""

    column: int
    in_logs: bool

    @classmethod
    def find(cls, likelihood: Likelihood, which: int, z: np.ndarray) -> "Exposure":
        """Find one whose doubling doubles every rate."""
        data = likelihood.on()
        outcome = likelihood.outcomes[which]
        before = exposures.rates(data, which, z)
        for column, values in enumerate(outcome.columns):
            if column == outcome.own or values.dtype.kind != "f" or values.size != before.size:
                continue
            for found in (cls(column, False), cls(column, True)):
                doubled = found.scaled(likelihood, which, np.full(before.size, np.log(2)))
                if np.allclose(exposures.rates(doubled.on(), which, z), 2 * before, atol=0):
                    return found
        raise exposures.not_poisson(outcome.name, "checked")

    def scaled(self, likelihood: Likelihood, which: int, logs: np.ndarray) -> Likelihood:
        """Multiply the exposure of each term by the exponential of `logs`, shape (n_terms,)."""
        outcomes = list(likelihood.outcomes)
        outcome = likelihood.outcomes[which]
        values = outcome.column(self.column)
        logs = logs.reshape(values.shape)
        scaled = values + logs if self.in_logs else values * np.exp(logs)
        outcomes[which] = outcome.with_column(self.column, scaled)
        return replace(likelihood, outcomes=tuple(outcomes))


def directions_among(
    directions: Sequence[Direction], which: int, obs: ObservedRV, outcome: Outcome
) -> list[Direction]:
    """Keep the trends along whatever is known before a period starts, and add those over time."""
    axis = outcome.axes[outcome.own]
    places = outcome.columns[0]
    of_exposure = {key(np.moveaxis(f, axis, 0)[places].ravel()) for f in exposures.factors(obs)}
    kept = [d for d in directions if d.variable == which and d.kind == "level"]
    for direction in directions:
        along = direction.along
        if direction.variable != which or direction.kind != "trend" or along is None:
            continue
        # Files are often sorted by the time of the event.
        if along.name in (FITTED_MEAN, ROW_ORDER) or key(along.at(outcome)) in of_exposure:
            continue
        known = tuple(each for each in direction.adjust if key(each.at(outcome)) not in of_exposure)
        direction = replace(direction, adjust=known)
        if along.name == COLUMN:
            along = replace(along, name="time", categorical=False)
            direction = replace(direction, name=direction.name.replace(COLUMN, "time"), along=along)
        kept.append(direction)
        if outcome.values.ndim == 2 and along.values.ndim == 1 and not along.categorical:
            periods = np.log1p(np.arange(outcome.values.shape[1]))
            both = np.outer(along.values - along.values.mean(), periods)
            product = Covariate(along.name + OVER_TIME, both)
            kept.append(Direction(direction.name + OVER_TIME, which, "trend", product, (along,)))
    return kept


@dataclass(frozen=True)
class _HazardRatio:
    """A log hazard ratio, as learned from some rows."""

    direction: Direction
    features: Features | None
    coefficients: np.ndarray

    @classmethod
    def learn(cls, direction: Direction, rows: Subset, z: np.ndarray) -> "_HazardRatio":
        """Fit a Poisson regression on the features, shrunk toward no change."""
        outcome = rows.outcomes[direction.variable]
        along = direction.along
        expected = exposures.rates(rows, direction.variable, z)
        at_risk = np.isfinite(expected) & (expected > 0)
        features = None
        if along is not None and at_risk.sum() > 2:
            adjust = _columns(direction.adjust, outcome)[at_risk]
            features = Features.fit(along.at(outcome)[at_risk], along.categorical, adjust)
            if along.name.endswith(OVER_TIME):  # Its curves would take up any trend in time itself.
                linear = features.rotation[:, :1]
                features = replace(features, rotation=linear, spread=features.spread[:1])
        spread = np.r_[LEVEL_SCALE, features.spread if features else []]
        design = cls(direction, features, spread).design(outcome)[at_risk] * spread
        events = outcome.values.ravel()[at_risk]
        expected = expected[at_risk]

        def loss(standard: np.ndarray) -> tuple[float, np.ndarray]:
            logs = design @ standard
            means = expected * np.exp(logs)
            value = means.sum() - events @ logs + standard @ standard / 2
            return value, (means - events) @ design + standard

        coefficients = optimize.minimize(loss, 0 * spread, jac=True, method="L-BFGS-B").x * spread
        return cls(direction, features, coefficients)

    def design(self, outcome: Outcome) -> np.ndarray:
        """Return a constant and the features, in the shape (n_terms, 1 + n_features)."""
        along = self.direction.along
        ones = np.ones((outcome.values.size, 1))
        if self.features is None or along is None:
            return ones
        adjust = _columns(self.direction.adjust, outcome)
        return np.c_[ones, self.features(along.at(outcome), adjust)]

    def log_ratios(self, outcome: Outcome) -> np.ndarray:
        """Return each term's log hazard ratio."""
        return self.design(outcome) @ self.coefficients


def _columns(covariates: Sequence[Covariate], outcome: Outcome) -> np.ndarray:
    values = [each.at(outcome) for each in covariates]
    return np.column_stack([np.zeros((outcome.values.size, 0)), *values])


@dataclass(frozen=True, kw_only=True)
class HazardCheck(SplitTest):
    """The splits of a data set, and the directions in which to tilt its hazards."""

    directions: Sequence[Direction]
    exposures: Mapping[int, Exposure]

    @np.errstate(all="ignore")
    def numerator(self, number: int) -> Checked:
        """Fit one split's D1, learn each tilt there, and score D0 by each."""
        estimate, _ = self.fit_d1(number)
        d0, d1 = self.splits.sides(number)
        assert isinstance(estimate, Estimate)
        likelihood = self.alternative
        z = estimate.z[0]
        fixed = estimate.fixed
        logs = []
        training = likelihood.on(d1).fix(fixed)
        for direction in self.directions:
            which = direction.variable
            tilt = _HazardRatio.learn(direction, training, z)
            ratios = tilt.log_ratios(likelihood.outcomes[which])
            tilted = self.exposures[which].scaled(likelihood, which, ratios)
            logs.append(tilted.on(d0, d1).fix(fixed)(z)[0])
        mean = evalues.log_mean(logs)
        return Checked(mean, estimate.point, directions=np.array(logs), z=z, fixed=fixed)

    @np.errstate(all="ignore")
    def findings(self, fit: Checked, directions: Sequence[Direction]) -> dict[str, Finding]:
        """Describe some directions from all the rows, by the events seen over those expected."""
        data = self.alternative.on().fix(fit.fixed)
        found = {}
        for direction in directions:
            outcome = data.outcomes[direction.variable]
            along = direction.along
            expected = exposures.rates(data, direction.variable, fit.z)
            learned = expected * np.exp(
                _HazardRatio.learn(direction, data, fit.z).log_ratios(outcome)
            )
            x = along.as_shown().at(outcome) if along else 0 * expected
            at_risk = expected > 0
            edges = np.quantile(x[at_risk], np.linspace(0, 1, N_BINS + 1)[1:], method="higher")
            bins = np.unique(np.searchsorted(edges, x[at_risk]), return_inverse=True)[1]
            summed = outcome.values.ravel(), x * expected, learned
            sums = [np.bincount(bins, each[at_risk]) for each in summed]
            seen, centres, curve = np.array(sums) / np.bincount(bins, expected[at_risk])
            name = along.name if along else ""
            found[direction.name] = Finding("hazard", _advice(along), name, seen, centres, curve)
        return found


def _advice(along: Covariate | None) -> str:
    if along is None:
        return "The hazard's level is wrong. Add an intercept, or widen its range."
    if along.name == "time":
        return "The hazard has another shape over time. Give each period a baseline of its own."
    if along.name.endswith(OVER_TIME):
        name = along.name.removesuffix(OVER_TIME)
        return f"The hazards are not proportional in {name}. Let its effect change with time."
    remedy = "Add a nonlinear term in it." if along.in_model else "Add it to the log hazard."
    return f"The hazard is wrong along {along.name}. {remedy}"
