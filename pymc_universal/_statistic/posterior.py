"""The posterior given D1: its mode, and draws from it. Nothing here can reach another row."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial

import arviz as az
import numpy as np

from pymc_universal._model.likelihood import Subset
from pymc_universal._model.program import Bound, Staged
from pymc_universal._model.region import Region
from pymc_universal._numerics import sampling
from pymc_universal._numerics.local import maximise
from pymc_universal._numerics.problem import Box, Peak, Problem
from pymc_universal._statistic import mixtures
from pymc_universal._statistic.search import Search

DRAWS = 250  # a chain
MAX_R_HAT = 1.05
MIN_ESS = 100.0


@dataclass(frozen=True)
class Posterior:
    """The log posterior of `z`, with or without the Jacobian of the transforms."""

    data: Subset
    prior: Bound
    jacobian: np.ndarray

    @cached_property
    def _prior(self) -> Staged:
        return self.prior.stage(self.data.pinned, self.jacobian)

    def __call__(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the value and the gradient."""
        value, gradient = self.data(z)
        log_prior, slope, _ = self._prior(z)
        value += float(log_prior)
        return (value if value < math.inf else -math.inf), gradient + slope

    def natural(self, z: np.ndarray) -> np.ndarray:
        """Return the natural values."""
        return self._prior(z)[2]


def _pose(prior: Bound, jacobian: bool, box: Box, data: Subset) -> Problem:
    return replace(data.problem(box), objective=Posterior(data, prior, np.array(float(jacobian))))


def mode(
    data: Subset, prior: Bound, rng: np.random.Generator, *, jacobian: bool, thorough: bool
) -> Peak:
    """Find the posterior's mode. Missing the highest one would cost power, not validity."""
    region = Region(data.likelihood.parameters.box, data.pinned)
    search = Search(data, region, rng, partial(_pose, prior, jacobian, region.box), exact=thorough)
    if data.mixtures:
        search.climb_assigned(mixtures.by_quantile(data), search.base)
        search.climb_assigned(mixtures.by_gaps(data), search.best.z)
        for _ in range(2 * (max(outcome.components for outcome in data.mixtures) - 2)):
            search.climb_assigned(mixtures.at_random(data, rng), search.best.z)
    else:
        search.climb(search.base)
    settled = data.likelihood.one_peak or (data.mixtures and not thorough)
    if region.box.free.any() and (not settled or search.best.value == -math.inf):
        search.explore(4 if thorough else 1, most=40 if thorough else 8)
    return search.best


def unless_priors_conflict(data: Subset, peak: Peak) -> Peak:
    """Trade the posterior's mode for the likelihood's, if the priors are far from D1."""
    box = data.likelihood.parameters.box
    limit = 5 + len(peak.z) + 0.2 * data.size
    value = data(peak.z)[0]
    free = maximise(data.problem(box), peak.z, rough=0.1)
    return free if free.gap != math.inf and free.value > value + limit else peak


@dataclass(frozen=True)
class Draws:
    """Posterior draws of `z`, with ArviZ's worst diagnostics over the coordinates."""

    z: np.ndarray
    natural: np.ndarray
    r_hat: float
    ess: float


def draws(data: Subset, prior: Bound, peak: Peak, rng: np.random.Generator, quick: bool) -> Draws:
    """Sample the posterior, for longer if the first run mixes poorly.

    A mixture's chains keep to the labelling of the mode, since averaging over labellings would
    make every component the same. A `quick` run is short and has no diagnostics.
    """
    posterior = Posterior(data, prior, np.array(1.0))
    box = data.likelihood.parameters.box
    if not box.free.any() or peak.value == -math.inf:
        return Draws(peak.z[None], posterior.natural(peak.z)[None], math.nan, math.nan)
    full = peak.basis is not None and peak.basis.shape[1] == box.free.sum()
    basis = (
        peak.basis if full and peak.basis is not None else 0.1 * np.eye(len(peak.z))[:, box.free]
    )
    reference = mixtures.shares(data, peak.z)

    def allowed(z: np.ndarray) -> bool:
        inside = not box.bounded or bool((box.clip(z) == z).all())
        return inside and (not reference or mixtures.keeps_labels(data, reference, z))

    smooth = not data.likelihood.support_moves and np.isfinite(posterior(peak.z)[1]).all()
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
