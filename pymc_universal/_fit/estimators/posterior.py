"""The posterior given D1: its mode, and draws from it. Nothing here can reach another row."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial

import arviz as az
import numpy as np

from pymc_universal._fit import assignments, em
from pymc_universal._fit.denominator.prior_bounds import Fit
from pymc_universal._fit.denominator.supremum import check_enumerable, fit_past_bounds
from pymc_universal._fit.estimators import sampling
from pymc_universal._fit.search import Search, is_degenerate, sweep
from pymc_universal._likelihood.functions import PartialFunction
from pymc_universal._likelihood.interface import Subset
from pymc_universal._likelihood.moments import Prior
from pymc_universal._likelihood.region import restrict, with_priors
from pymc_universal._optimize.local import maximise
from pymc_universal._optimize.problem import Box, LocalMaximum, Problem

DRAWS = 250  # a chain
MAX_R_HAT = 1.05
MIN_ESS = 100.0


@dataclass(frozen=True)
class Posterior:
    """The log posterior of `z`, with or without the Jacobian of the transforms."""

    data: Subset
    prior: Prior
    jacobian: bool

    @cached_property
    def _prior(self) -> PartialFunction:
        return self.prior.given(self.data, self.jacobian)

    def __call__(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the value and the gradient."""
        value, gradient = self.data(z)
        try:
            log_prior, slope, _ = self._prior(z)
        except np.linalg.LinAlgError:
            return -math.inf, gradient
        value += float(log_prior)
        return (value if value < math.inf else -math.inf), gradient + slope

    def natural(self, z: np.ndarray) -> np.ndarray:
        """Return the natural values."""
        return self._prior(z)[2]


def _pose(prior: Prior, jacobian: bool, data: Subset, box: Box) -> Problem:
    return replace(data.problem(box), objective=Posterior(data, prior, jacobian))


def modes(
    data: Subset, prior: Prior, rng: np.random.Generator, *, jacobian: bool, thorough: bool
) -> list[LocalMaximum]:
    """Find the posterior's mode in each cell, best first. Missing one costs power, not validity."""
    parameters = data.likelihood.parameters
    region, pose = with_priors(parameters), partial(_pose, prior, jacobian)
    first = _mode(Search(data, region.subregion_at(parameters.base), rng, pose, exact=thorough))
    if region.n_subregions == 1:
        return [first]
    check_enumerable(region)
    return sorted(
        sweep(data, list(region.subregions()), first.z, rng, pose), key=lambda p: -p.value
    )


def mode(
    data: Subset, prior: Prior, rng: np.random.Generator, *, jacobian: bool, thorough: bool
) -> LocalMaximum:
    """Find the posterior's highest mode."""
    return modes(data, prior, rng, jacobian=jacobian, thorough=thorough)[0]


def _mode(search: Search) -> LocalMaximum:
    data, rng, thorough = search.data, search.rng, search.exact
    if data.mixtures and (start := em.start(data, rng)):
        search.local_fit(*start)
        if search.best.value > -math.inf and not thorough:
            return search.best
    if data.mixtures:
        search.fit_assigned(assignments.by_quantile(data), search.base)
        search.fit_assigned(assignments.by_gaps(data), search.best.z)
        for _ in range(2 * (max(outcome.components for outcome in data.mixtures) - 2)):
            search.fit_assigned(assignments.at_random(data, rng), search.best.z)
    else:
        search.local_fit(search.base)
    quick = bool(data.mixtures or data.likelihood.latent) and not thorough
    settled = data.likelihood.one_peak or quick
    if search.region.box.free.any() and (not settled or search.best.value == -math.inf):
        search.explore(4 if thorough else 1, most=40 if thorough else 8)
    return search.best


def unless_priors_conflict(data: Subset, peak: LocalMaximum, rng: np.random.Generator) -> Fit:
    """Trade the posterior's mode for the likelihood's, if the priors are far from D1."""
    parameters = data.likelihood.parameters
    if any(variable.hidden for variable in parameters.variables.values()):
        return Fit(peak, data.fixed)  # Group effects are meant to be shrunk.
    data = replace(data.thinned, copies=1) if data.thinned else data
    region = restrict(parameters, {}, {}).subregion_at(peak.z)
    box = replace(
        region.box,
        lower=np.where(region.box.free, region.box.lower, peak.z),
        upper=np.where(region.box.free, region.box.upper, peak.z),
    )
    limit = 5 + len(peak.z) + 0.2 * data.size
    value = data(peak.z)[0]
    free = maximise(data.problem(box), peak.z, peak.basis if data.mixtures else None, rough=0.3)
    if free.gap != math.inf and not is_degenerate(data, free):
        fit = fit_past_bounds(data, replace(region, box=box), free, rng)
        if fit.peak.gap != math.inf and fit.peak.value > value + limit:
            return fit
    return Fit(peak, data.fixed)


@dataclass(frozen=True)
class Draws:
    """Posterior draws of `z`, with ArviZ's worst diagnostics over the coordinates."""

    z: np.ndarray
    natural: np.ndarray
    r_hat: float
    ess: float


def draws(
    data: Subset, prior: Prior, peak: LocalMaximum, rng: np.random.Generator, quick: bool
) -> Draws:
    """Sample the posterior, for longer if the first run mixes poorly.

    A mixture's chains keep to the labelling of the mode, since averaging over labellings would
    make every component the same. A `quick` run is short and has no diagnostics.
    """
    posterior = Posterior(data, prior, jacobian=True)
    box = with_priors(data.likelihood.parameters).subregion_at(peak.z).box
    if not box.free.any() or peak.value == -math.inf:
        return Draws(peak.z[None], posterior.natural(peak.z)[None], math.nan, math.nan)
    full = peak.basis is not None and peak.basis.shape[1] == box.free.sum()
    basis = (
        peak.basis if full and peak.basis is not None else 0.1 * np.eye(len(peak.z))[:, box.free]
    )
    reference = assignments.shares(data, peak.z)

    def allowed(z: np.ndarray) -> bool:
        inside = not box.bounded or bool((box.clip(z) == z).all())
        return inside and (not reference or assignments.keeps_labels(data, reference, z))

    smooth = not data.problem(box).has_edge and bool(np.isfinite(posterior(peak.z)[1]).all())
    if quick:
        z = sampling.sample(posterior, peak.z, basis, 30, rng, smooth=smooth, allowed=allowed)
        z = z.reshape(-1, len(peak.z))
        return Draws(z, np.array([posterior.natural(each) for each in z]), math.nan, math.nan)
    for count in (DRAWS, 4 * DRAWS):
        z = sampling.sample(posterior, peak.z, basis, count, rng, smooth=smooth, allowed=allowed)
        columns = np.moveaxis(z[..., box.free], -1, 0)
        r_hat = float(np.max([az.rhat(column) for column in columns]))
        ess = float(np.min([az.ess(column) for column in columns]))
        if r_hat <= MAX_R_HAT and ess >= MIN_ESS:
            break
    z = z[:, :: count // DRAWS].reshape(-1, len(peak.z))
    return Draws(z, np.array([posterior.natural(each) for each in z]), r_hat, ess)
