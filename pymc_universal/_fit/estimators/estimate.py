"""Estimators on D1, and the density that each gives D0."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import logsumexp, softmax

from pymc_universal._core.text import listed
from pymc_universal._fit.estimators import posterior
from pymc_universal._fit.estimators.densities import Density, FittedDensity
from pymc_universal._fit.estimators.linearised import Linearised
from pymc_universal._likelihood.bounds import Layout, check_support, variable_names
from pymc_universal._likelihood.interface import Subset
from pymc_universal._likelihood.moments import Moments, Prior
from pymc_universal._likelihood.parameters import Parameters, Point

SAMPLED = ("posterior_mean", "predictive")
NAMED = ("auto", "map", *SAMPLED)
EstimatorLike = str | Density | Mapping[Any, Any] | Callable[[np.ndarray], Mapping[Any, Any]]

SAW_D0 = (
    "An estimate fitted to all the data has seen D0, and would turn noise into evidence. Use "
    '`estimator="posterior_mean"`, `"predictive"` or `"map"`, which fit D1 alone, or pass a '
    "function from D1's indices to a point."
)


@dataclass(frozen=True)
class Estimate:
    """A mixture of the model's distributions, chosen from D1.

    Attributes
    ----------
    point : dict
        The estimate to report; for several draws, their centre.
    z : numpy.ndarray
        The draws, one a line.
    fixed : numpy.ndarray
        Natural values that override them.
    r_hat, ess : float
        The worst diagnostics of the chains, if any were run.
    weights : numpy.ndarray, optional
        The weights of the draws, if they are not equal.
    """

    point: Point
    z: np.ndarray
    fixed: np.ndarray
    r_hat: float = math.nan
    ess: float = math.nan
    weights: np.ndarray | None = None

    def log_density(self, data: Subset) -> float:
        """Return the log of the mean, over the draws, of the joint likelihood of `data`."""
        data = data.fix(self.fixed)
        values = [data(z)[0] for z in self.z]
        weights = 1 / len(values) if self.weights is None else self.weights
        return values[0] if len(values) == 1 else float(logsumexp(values, b=weights))


Fitted = Estimate | FittedDensity | Linearised
#: From D1's likelihood, D1's indices and a generator.
Estimator = Callable[[Subset, np.ndarray, np.random.Generator], Fitted]


@dataclass(frozen=True)
class Bayesian:
    """The estimators that use the model's priors. With `moments`, "auto" is a Normal predictive."""

    name: str
    prior: Prior
    moments: Moments | None = None

    def __call__(
        self, d1: Subset, indices: np.ndarray, rng: np.random.Generator
    ) -> Estimate | Linearised:
        """Fit D1."""
        with np.errstate(all="ignore"):
            return self._fit(d1, rng)

    def _fit(self, d1: Subset, rng: np.random.Generator) -> Estimate | Linearised:
        name, parameters = self.name, d1.likelihood.parameters
        # With the Jacobian, the mode stays off boundaries at which D0 might be impossible.
        peaks = posterior.modes(d1, self.prior, rng, jacobian=name != "map", thorough=name == "map")
        peak = peaks[0]
        if len(peaks) > 1 and name in ("auto", "predictive") and peak.value > -math.inf:
            # D1 leaves a switchpoint in doubt, so its values are weighed, not chosen between.
            likely = [each for each in peaks[:200] if each.value > peak.value - 12]
            z, weights = np.array([each.z for each in likely]), softmax([e.value for e in likely])
            return Estimate(parameters.point(peak.z, d1.fixed), z, d1.fixed, weights=weights)
        if name == "auto" and d1.likelihood.support_moves:
            # A support fitted tightly to D1 would leave out part of D0 in most splits.
            name = "predictive"
        elif name == "auto":
            fit = posterior.unless_priors_conflict(d1, peak, rng)
            peak = fit.peak
            if fit.passed:
                return Estimate(parameters.point(peak.z, fit.fixed), peak.z[None], fit.fixed)
            if self.moments:
                prior = self.prior.given(d1, jacobian=True) if peak is peaks[0] else None
                if wider := Linearised.fit(d1, peak, self.moments, prior):
                    return wider
        if name in ("auto", "map"):
            return Estimate(parameters.point(peak.z, d1.fixed), peak.z[None], d1.fixed)
        draws = posterior.draws(d1, self.prior, peak, rng, quick=self.name == "auto")
        mean = posterior_mean(parameters, draws.natural)
        point = parameters.point(peak.z, mean)
        if name == "posterior_mean":
            return Estimate(point, peak.z[None], mean, draws.r_hat, draws.ess)
        # Some wider draws cover the outcomes of D0 that lie far beyond those of D1.
        far = peak.z + 4 * (draws.z[::4] - peak.z) if self.name == "auto" else draws.z[:0]
        return Estimate(point, np.vstack([draws.z, far]), d1.fixed, draws.r_hat, draws.ess)


def posterior_mean(
    parameters: Parameters, natural: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    """Average draws on the natural scale, and angles around the circle."""
    mean = np.average(natural, axis=0, weights=weights)
    for variable in parameters.variables.values():
        at = variable.natural
        if variable.kind == "circular":
            mean[at] = np.angle(np.average(np.exp(1j * natural[:, at]), axis=0, weights=weights))
    return np.where((natural == natural[0]).all(axis=0), natural[0], mean)


@dataclass(frozen=True)
class Given:
    """A point from the user: a fixed one, or a function of D1's indices."""

    source: Any
    layouts: Mapping[str, Layout]

    def __call__(self, d1: Subset, indices: np.ndarray, rng: np.random.Generator) -> Estimate:
        """Fetch the point for this D1."""
        point = self.source(indices.copy()) if callable(self.source) else self.source
        parameters = d1.likelihood.parameters
        fixed = fix_point(parameters, self.layouts, point, "The estimate")
        return Estimate(parameters.point(parameters.base, fixed), parameters.base[None], fixed)


def fix_point(
    parameters: Parameters, layouts: Mapping[str, Layout], point: Any, what: str
) -> np.ndarray:
    """Check that a point gives every parameter of the likelihood a possible value, and pin it."""
    if not isinstance(point, Mapping):
        raise TypeError(f"{what} must be a dict from names to values, not {type(point).__name__}.")
    point = dict(zip(variable_names(point), point.values(), strict=True))
    fixed = parameters.nothing_fixed()
    for name, variable in parameters.variables.items():
        if name not in point and not variable.in_likelihood:
            continue
        lower, upper = layouts[name].bounds(point[name]) if name in point else (0, 1)
        if np.any(lower != upper):
            needed = [each.name for each in parameters.variables.values() if each.in_likelihood]
            raise ValueError(f"{what} lacks a value for `{name}`. It needs {listed(needed)}.")
        check_support(parameters, layouts[name], np.asarray(lower), np.asarray(upper))
        fixed[variable.natural] = np.ravel(lower)
    return fixed


def check(estimator: Any) -> None:
    """Refuse an `estimator` argument that is of no known kind, or that was fitted to D0."""
    fitted = isinstance(estimator, xr.DataTree | xr.Dataset) or type(estimator).__name__ in (
        "InferenceData",
        "MultiTrace",
    )
    if isinstance(estimator, Mapping) and not fitted:
        # `pm.find_MAP` leaves transformed names in its result, and posterior summaries are xarray.
        fitted = any(
            str(name).endswith("__") or (isinstance(value, xr.DataArray) and "draw" in value.dims)
            for name, value in estimator.items()
        )
    if fitted:
        raise ValueError(f"`estimator` is a fit or a posterior of the model. {SAW_D0}")
    if isinstance(estimator, str) and estimator not in NAMED:
        raise ValueError(f"`estimator` must be one of {listed(NAMED)}, not {estimator!r}.")
    if not isinstance(estimator, str | Mapping | Density) and not callable(estimator):
        raise TypeError(
            "`estimator` must be a name, a point, a function or a `Density`, not "
            f"{type(estimator).__name__}."
        )


def describe(estimator: Any) -> str:
    """Name an `estimator` argument for a result."""
    if isinstance(estimator, str):
        return estimator
    if isinstance(estimator, Density):
        return "user's density"
    return "fixed point" if isinstance(estimator, Mapping) else "user's function"
