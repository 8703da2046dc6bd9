"""The estimators that use the model's priors."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from pymc_universal._fit.estimators import posterior
from pymc_universal._fit.estimators.estimate import Estimate, Estimator
from pymc_universal._fit.estimators.linearised import Linearised
from pymc_universal._fit.estimators.posterior import Draws
from pymc_universal._likelihood.interface import Subset
from pymc_universal._likelihood.moments import Moments, Prior
from pymc_universal._likelihood.parameters import Parameters
from pymc_universal._optimize.problem import LocalMaximum

MAX_WEIGHED, UNLIKELY = 200, 12.0  # values of a switchpoint that are weighed; nats below the best


@dataclass(frozen=True)
class Map:
    """The mode that `pm.find_MAP` means."""

    prior: Prior

    @np.errstate(all="ignore")
    def __call__(self, d1: Subset, indices: np.ndarray, rng: np.random.Generator) -> Estimate:
        """Fit D1."""
        return Estimate.at(
            d1.likelihood.parameters, posterior.map_estimate(d1, self.prior, rng).z, d1.fixed
        )


@dataclass(frozen=True)
class PosteriorMean:
    """The mean of posterior draws."""

    prior: Prior

    @np.errstate(all="ignore")
    def __call__(self, d1: Subset, indices: np.ndarray, rng: np.random.Generator) -> Estimate:
        """Fit D1."""
        peak = posterior.modes(d1, self.prior, rng)[0]
        draws = posterior.draws(d1, self.prior, peak, rng)
        mean = posterior_mean(d1.likelihood.parameters, draws.natural)
        return replace(
            Estimate.at(d1.likelihood.parameters, peak.z, mean), r_hat=draws.r_hat, ess=draws.ess
        )


@dataclass(frozen=True)
class Predictive:
    """The likelihood, averaged over posterior draws."""

    prior: Prior

    @np.errstate(all="ignore")
    def __call__(self, d1: Subset, indices: np.ndarray, rng: np.random.Generator) -> Estimate:
        """Fit D1."""
        peaks = posterior.modes(d1, self.prior, rng)
        if len(peaks) > 1 and peaks[0].value > -math.inf:
            return _weighed(d1, peaks)
        return _averaged(d1, peaks[0], posterior.draws(d1, self.prior, peaks[0], rng))


@dataclass(frozen=True)
class Auto:
    """The mode, unless a predictive is known to do better. With `moments`, a Normal predictive."""

    prior: Prior
    moments: Moments | None = None

    @np.errstate(all="ignore")
    def __call__(
        self, d1: Subset, indices: np.ndarray, rng: np.random.Generator
    ) -> Estimate | Linearised:
        """Fit D1."""
        peaks = posterior.modes(d1, self.prior, rng)
        mode = peaks[0]
        if len(peaks) > 1 and mode.value > -math.inf:
            return _weighed(d1, peaks)
        if d1.likelihood.support_moves:
            # A support fitted tightly to D1 would leave out part of D0 in most splits. Some
            # wider draws cover the outcomes that lie far beyond those of D1.
            estimate = _averaged(d1, mode, posterior.few_draws(d1, self.prior, mode, rng))
            wider = mode.z + 4 * (estimate.z[::4] - mode.z)
            return replace(estimate, z=np.vstack([estimate.z, wider]))
        fit = posterior.unless_priors_conflict(d1, mode, rng)
        if self.moments and not fit.passed:
            prior = self.prior.given(d1, jacobian=True) if fit.peak is mode else None
            if predictive := Linearised.fit(d1, fit.peak, self.moments, prior):
                return predictive
        return Estimate.at(d1.likelihood.parameters, fit.peak.z, fit.fixed)


BY_NAME: dict[str, Callable[[Prior], Estimator]] = {
    "auto": Auto,
    "map": Map,
    "posterior_mean": PosteriorMean,
    "predictive": Predictive,
}


def _weighed(d1: Subset, peaks: list[LocalMaximum]) -> Estimate:
    """Weigh the values of a switchpoint that D1 leaves in doubt, and do not choose among them."""
    likely = [peak for peak in peaks[:MAX_WEIGHED] if peak.value > peaks[0].value - UNLIKELY]
    z = np.array([peak.z for peak in likely])
    weights = softmax([peak.value for peak in likely])
    return replace(
        Estimate.at(d1.likelihood.parameters, peaks[0].z, d1.fixed), z=z, weights=weights
    )


def _averaged(d1: Subset, mode: LocalMaximum, draws: Draws) -> Estimate:
    parameters = d1.likelihood.parameters
    point = parameters.point(mode.z, posterior_mean(parameters, draws.natural))
    return Estimate(point, draws.z, d1.fixed, draws.r_hat, draws.ess)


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
