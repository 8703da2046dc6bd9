"""The numerator of a sequential test: a density for the next rows, from earlier rows only."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logsumexp, softmax

from pymc_universal._fit.estimators import posterior
from pymc_universal._fit.estimators.bayesian import (
    Auto,
    Map,
    PosteriorMean,
    Predictive,
    posterior_mean,
)
from pymc_universal._fit.estimators.estimate import Estimate, Estimator, Fitted
from pymc_universal._fit.tuning import ON_BOUNDARY
from pymc_universal._likelihood.interface import Subset
from pymc_universal._likelihood.moments import Prior
from pymc_universal._likelihood.region import with_priors

#: Standard errors at which "auto" places pairs of points about the mode, and their weights.
RADII = np.array([1, 1, 1, 1, 1, 1, 1, 1, 3, 3, 10, 10, 30, 100])
POINT_WEIGHTS = np.r_[0.5, np.tile(0.25 * RADII**-2.0 / (RADII**-2.0).sum(), 2)]
LEAST_EFFECTIVE_SHARE = 0.4  # of weighted draws, below which they are drawn again


@dataclass(frozen=True)
class Particles:
    """Posterior draws, shape (n_draws, n_params), with importance weights for the later rows."""

    z: np.ndarray
    natural: np.ndarray
    log_weights: np.ndarray
    r_hat: float
    ess: float

    @property
    def is_degenerate(self) -> bool:
        """Whether so few draws carry the weight that new ones are needed."""
        if not np.isfinite(self.log_weights).any():
            return True
        effective_size = 1 / (softmax(self.log_weights) ** 2).sum()
        return bool(effective_size < LEAST_EFFECTIVE_SHARE * len(self.z))


@dataclass(frozen=True)
class Forecast:
    """A density for the rows to come."""

    estimate: Fitted
    particles: Particles | None = None
    predictive: bool = False
    on_boundary: bool = False

    def score(self, rows: Subset) -> tuple[float, Particles | None]:
        """Return the log-density of new rows, and the posterior updated by them."""
        if self.particles is None:
            return self.estimate.log_density(rows), None
        before = self.particles.log_weights
        after = before + rows.log_densities(self.particles.z)
        mean = float(logsumexp(after) - logsumexp(before))
        score = mean if self.predictive else self.estimate.log_density(rows)
        return score, replace(self.particles, log_weights=after)


@np.errstate(all="ignore")
def forecast(
    estimator: Estimator,
    past: Subset,
    indices: np.ndarray,
    particles: Particles | None,
    rng: np.random.Generator,
) -> Forecast:
    """Fit the past, and return a density for the rows to come."""
    parameters = past.likelihood.parameters
    if not isinstance(estimator, Auto | Map | PosteriorMean | Predictive):
        return Forecast(estimator(past, indices, rng))
    if isinstance(estimator, Map) or with_priors(parameters).n_subregions > 1:
        estimate = estimator(past, indices, rng)
        assert isinstance(estimate, Estimate)
        far = parameters.is_log_scale & (np.abs(estimate.z[0] - parameters.base) > ON_BOUNDARY)
        return Forecast(estimate, on_boundary=bool(far.any()))
    if isinstance(estimator, Auto):
        return _mixture_about_mode(estimator.prior, past, rng)
    # Draws are reweighted for as long as they last, and only then drawn again.
    if particles is None or particles.is_degenerate:
        peak = posterior.modes(past, estimator.prior, rng)[0]
        draws = posterior.draws(past, estimator.prior, peak, rng)
        log_weights = np.zeros(len(draws.z))
        particles = Particles(draws.z, draws.natural, log_weights, draws.r_hat, draws.ess)
    mean = posterior_mean(parameters, particles.natural, softmax(particles.log_weights))
    estimate = Estimate({}, particles.z[:1], mean)
    return Forecast(estimate, particles, isinstance(estimator, Predictive))


def _mixture_about_mode(prior: Prior, past: Subset, rng: np.random.Generator) -> Forecast:
    """Spread weight about the mode: one surprise would cost a plug-in more than it could regain."""
    peak = posterior.modes(past, prior, rng)[0]
    fixed = past.fixed
    if not past.likelihood.support_moves:
        fit = posterior.unless_priors_conflict(past, peak, rng)
        peak = replace(fit.peak, basis=peak.basis) if fit.passed else fit.peak
        fixed = fit.fixed
    basis = peak.basis if peak.basis is not None else np.diag(0.1 + 0.1 * np.abs(peak.z))
    steps = RADII[:, None] * (rng.standard_normal((len(RADII), basis.shape[1])) @ basis.T)
    points = peak.z + np.vstack([np.zeros(len(peak.z)), steps, -steps])
    points = past.likelihood.parameters.box.clip(points)
    estimate = Estimate({}, points, fixed, weights=POINT_WEIGHTS)
    return Forecast(estimate, on_boundary=peak.value == -math.inf)
