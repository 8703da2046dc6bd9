"""The posterior given D1: its mode, and draws from it. Nothing here can reach another row."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import arviz as az
import numpy as np

from pymc_universal._core.errors import SamplingWarning
from pymc_universal._fit import together
from pymc_universal._fit.denominator.high_points import fit_past_bounds
from pymc_universal._fit.denominator.prior_bounds import Fit
from pymc_universal._fit.denominator.search import VerifiedSearch
from pymc_universal._fit.denominator.unbounded import may_be_unbounded
from pymc_universal._fit.estimators import sampling
from pymc_universal._fit.search import Search, is_degenerate, sweep
from pymc_universal._fit.tuning import LOOSE
from pymc_universal._likelihood.functions import PartialFunction
from pymc_universal._likelihood.interface import Likelihood, Subset
from pymc_universal._likelihood.moments import Prior
from pymc_universal._likelihood.region import Region, check_enumerable, restrict, with_priors
from pymc_universal._optimize.local import maximise
from pymc_universal._optimize.problem import (
    Evaluations,
    LocalMaximum,
    Objective,
    at_points,
    exact_hessian,
    in_turn,
)

DRAWS, FEW_DRAWS = 250, 30  # a chain
MAX_R_HAT = 1.05
MIN_ESS = 100.0
MODE = 0.03  # nats left when one more of Newton's steps gives a mode that is good enough
#: Priors that cost D1 fewer nats than this, and one for each parameter, are not in conflict.
MILD_PRIORS = 5.0
ROWS_EACH = 2  # for each parameter; with fewer, a mixture has no useful fit without its priors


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
        (value, gradient), (log_prior, slope) = self.data(z), self._log_prior(z)
        value += log_prior
        return (value if value < math.inf else -math.inf), gradient + slope

    def at_points(self, points: np.ndarray) -> Evaluations:
        """Evaluate the likelihood at all the points together, if it can be."""
        values, gradients = at_points(self.data, points)
        log_priors, slopes = in_turn(self._log_prior, points)
        return values + log_priors, gradients + slopes

    def hessian(self, z: np.ndarray) -> np.ndarray | None:
        """Return the Hessian, if the likelihood's is exact. The prior's is by differences."""
        if (own := exact_hessian(self.data, z)) is None:
            return None
        steps = together.prior_steps(own)
        slopes = in_turn(self._log_prior, np.vstack([z, z + np.diag(steps)]))[1]
        return own + (slopes[1:] - slopes[0]) / steps[:, None]

    def _log_prior(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        try:
            log_prior, slope, _ = self._prior(z)
        except np.linalg.LinAlgError:
            return -math.inf, np.zeros(len(z))
        return float(log_prior), slope

    def natural(self, z: np.ndarray) -> np.ndarray:
        """Return the natural values."""
        return self._prior(z)[2]


class QuickSearch(Search):
    """Stops each local fit when it is good enough for an estimate."""

    def _maximise(self, start: np.ndarray, basis: np.ndarray | None) -> LocalMaximum | None:
        peak = maximise(self.problem, start, basis, rough=LOOSE)
        # An estimate that has collapsed onto one outcome would predict no other.
        return None if is_degenerate(self.data, peak) else peak


class _ModeSearch(QuickSearch):
    def __init__(self, posterior: Posterior, region: Region, rng: np.random.Generator) -> None:
        self.posterior = posterior
        super().__init__(posterior.data, region, rng)

    def _objective(self, rows: Subset) -> Objective:
        return replace(self.posterior, data=rows)


class _ExactModeSearch(_ModeSearch, VerifiedSearch):
    def _maximise(self, start: np.ndarray, basis: np.ndarray | None) -> LocalMaximum | None:  # type: ignore[override]
        peak = VerifiedSearch._maximise(self, start, basis)
        return None if is_degenerate(self.data, peak) else peak


def modes(data: Subset, prior: Prior, rng: np.random.Generator) -> list[LocalMaximum]:
    """Find the mode in each subregion, best first. Missing one costs power, not validity.

    With the Jacobian, the mode stays off boundaries at which D0 might be impossible.
    """
    posterior = Posterior(data, prior, jacobian=True)
    parameters = data.likelihood.parameters
    search = _ModeSearch(posterior, with_priors(parameters).subregion_at(parameters.base), rng)
    search.starts.direct(search)
    if search.best.value == -math.inf:
        search.starts.first(search)
    enough = data.likelihood.one_peak or search.starts.first_suffices
    if search.best.gap != math.inf and _is_concave_but_for_scales(data.likelihood, search.region):
        enough = True
    if search.region.box.free.any() and (not enough or search.best.value == -math.inf):
        search.explore(1, most=8)
    return _in_every_subregion(posterior, search.best, rng)


def modes_together(
    subsets: Sequence[Subset], prior: Prior, rngs: Sequence[np.random.Generator]
) -> list[LocalMaximum | None]:
    """Find many modes at once. None stands for one that needs `modes`, or whose priors conflict.

    Validity: each climb takes its start, its steps and its stop from its own rows alone.
    """
    likelihood = subsets[0].likelihood
    unknown = [None] * len(subsets)
    region = with_priors(likelihood.parameters)
    if likelihood.nonlinear_in or region.discontinuities or not likelihood.has_hessians:
        return list(unknown)
    kind = subsets[0].starts()
    if (starts := kind.of_estimates(subsets, rngs)) is None:
        return list(unknown)
    peaks = together.climb(subsets, starts, region.box, MODE, prior)
    if not (
        likelihood.one_peak or kind.first_suffices or _is_concave_but_for_scales(likelihood, region)
    ):
        searches = {}
        for i, peak in enumerate(peaks):
            if peak is not None:
                searches[i] = _ModeSearch(Posterior(subsets[i], prior, True), region, rngs[i])
                searches[i].record(peak)
        is_only = together.find_nothing_new(list(searches.values()), 1, prior)
        for i, only in zip(searches, is_only, strict=True):
            peaks[i] = peaks[i] if only else None
    if not any(peaks):
        return peaks
    points = np.array([likelihood.parameters.base if peak is None else peak.z for peak in peaks])
    is_mild = together.left_past_priors(subsets, points) < MILD_PRIORS + points.shape[1]
    return [
        peak if peak and mild and not is_degenerate(data, peak) else None
        for data, peak, mild in zip(subsets, peaks, is_mild, strict=True)
    ]


def _is_concave_but_for_scales(likelihood: Likelihood, region: Region) -> bool:
    """Tell whether a likelihood is concave in all but some scales."""
    others = region.box.free & ~likelihood.concave_coordinates
    is_regression = bool(likelihood.concave_in) and not likelihood.nonlinear_in
    return is_regression and bool(region.box.is_log_scale[others].all())


def map_estimate(data: Subset, prior: Prior, rng: np.random.Generator) -> LocalMaximum:
    """Find the mode that `pm.find_MAP` means, which has no Jacobian, and find it precisely."""
    posterior = Posterior(data, prior, jacobian=False)
    parameters = data.likelihood.parameters
    search = _ExactModeSearch(posterior, with_priors(parameters).subregion_at(parameters.base), rng)
    search.starts.direct(search)
    search.starts.first(search)
    enough = data.likelihood.one_peak and search.best.value > -math.inf
    if search.region.box.free.any() and not enough:
        search.explore(4, most=40)
    return _in_every_subregion(posterior, search.best, rng)[0]


def _in_every_subregion(
    posterior: Posterior, first: LocalMaximum, rng: np.random.Generator
) -> list[LocalMaximum]:
    region = with_priors(posterior.data.likelihood.parameters)
    if region.n_subregions == 1:
        return [first]
    check_enumerable(region)
    searches = (_ModeSearch(posterior, subregion, rng) for subregion in region.subregions())
    return sorted(sweep(searches, first.z), key=lambda peak: -peak.value)


def unless_priors_conflict(data: Subset, peak: LocalMaximum, rng: np.random.Generator) -> Fit:
    """Trade the posterior's mode for the likelihood's, if the priors are far from D1."""
    parameters = data.likelihood.parameters
    if any(variable.hidden for variable in parameters.variables.values()):
        return Fit(peak, data.fixed)  # Group effects are meant to be shrunk.
    data = replace(data.thinned, copies=1) if data.thinned else data
    region = restrict(parameters, {}, {}).subregion_at(peak.z)
    box = region.box.holding(~region.box.free, peak.z)
    has_labels = data.starts().has_labels
    if may_be_unbounded(data, region) or (has_labels and data.size < ROWS_EACH * len(peak.z)):
        return Fit(peak, data.fixed)  # Only the priors keep this fit from collapsing.
    limit = 5 + len(peak.z) + 0.2 * data.size
    value = data(peak.z)[0]
    basis = peak.basis if has_labels else None
    free = maximise(data.problem(box), peak.z, basis, rough=0.3)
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


def draws(data: Subset, prior: Prior, peak: LocalMaximum, rng: np.random.Generator) -> Draws:
    """Sample the posterior, for longer if the first run mixes poorly."""
    posterior = Posterior(data, prior, jacobian=True)
    r_hat = math.nan
    ess = math.nan
    free = with_priors(data.likelihood.parameters).subregion_at(peak.z).box.free
    for count in (DRAWS, 4 * DRAWS):
        z = _chains(posterior, peak, count, rng)
        if len(z) == 1:
            break
        columns = np.moveaxis(z[..., free], -1, 0)
        r_hat = float(np.max([az.rhat(column) for column in columns]))
        ess = float(np.min([az.ess(column) for column in columns]))
        if r_hat <= MAX_R_HAT and ess >= MIN_ESS:
            break
    z = np.concatenate(list(z[:, :: count // DRAWS]))
    return Draws(z, np.array([posterior.natural(each) for each in z]), r_hat, ess)


def few_draws(data: Subset, prior: Prior, peak: LocalMaximum, rng: np.random.Generator) -> Draws:
    """Make a short run, with no diagnostics."""
    posterior = Posterior(data, prior, jacobian=True)
    z = np.concatenate(list(_chains(posterior, peak, FEW_DRAWS, rng)))
    return Draws(z, np.array([posterior.natural(each) for each in z]), math.nan, math.nan)


def _chains(
    posterior: Posterior, peak: LocalMaximum, count: int, rng: np.random.Generator
) -> np.ndarray:
    data = posterior.data
    box = with_priors(data.likelihood.parameters).subregion_at(peak.z).box
    if not box.free.any() or peak.value == -math.inf:
        return peak.z[None, None]
    basis = peak.basis
    if basis is None or basis.shape[1] != box.free.sum():
        basis = 0.1 * np.eye(len(peak.z))[:, box.free]
    # Averaging over a mixture's labellings would make every component the same.
    keeps_labels = data.starts().labelled_as(peak.z)

    def allowed(z: np.ndarray) -> bool:
        inside = not box.bounded or bool((box.clip(z) == z).all())
        return inside and keeps_labels(z)

    smooth = not data.problem(box).has_edge and bool(np.isfinite(posterior(peak.z)[1]).all())
    return sampling.sample(posterior, peak.z, basis, count, rng, smooth=smooth, allowed=allowed)


def warn_of_poor_mixing(estimates: Sequence[Any], what: str = "splits") -> None:
    """Report chains that failed ArviZ's diagnostics."""
    poor = [n for n in estimates if n.r_hat > MAX_R_HAT or n.ess < MIN_ESS]
    if poor:
        warnings.warn(
            f"Posterior draws mixed poorly in {len(poor)} of {len(estimates)} {what} (R-hat up "
            f"to {max(n.r_hat for n in poor):.2f}, effective sample size down to "
            f"{min(n.ess for n in poor):.0f}). The result is valid, but may have less power than "
            'with `estimator="auto"`.',
            SamplingWarning,
            stacklevel=4,
        )
