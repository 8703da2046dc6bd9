"""Paths through the data: the units in batches, each with a fit to the batches before it.

Whatever scores a batch is computed from that fit, and perhaps from later rows' covariates. So it
has seen no outcome of that batch or of any later one. Nothing else about the numerators bears on
validity.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from pymc_universal._core.splits import Units
from pymc_universal._fit.denominator.prior_bounds import Fit
from pymc_universal._fit.estimators import posterior
from pymc_universal._fit.estimators.posterior import Posterior
from pymc_universal._fit.search import is_degenerate
from pymc_universal._fit.tuning import LOOSE
from pymc_universal._likelihood.interface import Likelihood, Subset
from pymc_universal._likelihood.moments import Draw, Prior
from pymc_universal._likelihood.region import with_priors
from pymc_universal._optimize.newton import ascend
from pymc_universal._optimize.problem import LocalMaximum, at_points
from pymc_universal._universal.predictive import log_predictive

#: The shares of the units that come before each batch. The first only train. The last batches are
#: small, since whatever they get wrong cannot be made up for.
CUTS = np.array([0.07, 0.15, 0.28, 0.45, 0.63, 0.79, 0.91])
#: The same, where later rows' covariates may be read, so that there is little to make up for.
FEW_CUTS = np.array([0.1, 0.3, 0.65])
#: The same, where each batch takes an integral or a factorisation.
COSTLY_CUTS = np.array([0.12, 0.33, 0.6, 0.83])
COPIES = 3  # of the later rows, with outcomes drawn, that stand for their expected information
LATE = 0.25  # share of the units before which a plug-in estimate is too poor to use
#: The weight of a forecast by plug-in estimates, and of one by a predictive density.
PLUG_IN_WEIGHT, PREDICTIVE_WEIGHT = 0.03, 0.2
MAX_AVERAGED = 8  # parameters; with more, a predictive density is too far behind to be worth that
MIN_GROUPS = 8  # that are worth dividing into batches
STEP = 1e-2  # standard errors, over which a curvature is measured
FLATTEST = 0.05  # share of the posterior's curvature that the likelihood is taken to have


@dataclass(frozen=True)
class PastFit:
    """What the units before a batch say.

    Attributes
    ----------
    z, fixed : numpy.ndarray
        The estimate.
    root : numpy.ndarray
        A square root of the covariance that an estimate from all the units would have.
    share : float
        Their share of all the units.
    reliability : float
        From 0, if they have no more rows than there are parameters, toward 1.
    ahead : list of Subset
        Copies of all the later rows, with outcomes drawn from this estimate; or none.
    stretch : float
        The standard errors that a step of length 1 is to take.
    """

    z: np.ndarray
    fixed: np.ndarray
    root: np.ndarray
    share: float
    reliability: float
    ahead: list[Subset]
    stretch: float = 1.0


@dataclass(frozen=True)
class Forecast:
    """A numerator that ignores the null, so that its ratio grows without limit away from the data.

    Attributes
    ----------
    rows : Subset
        The likelihood of some batches, given those before them.
    log_density : float
        Their log-density under the forecast.
    """

    rows: Subset
    log_density: float
    weight: float


@dataclass(frozen=True)
class Path:
    """One order of the units.

    Attributes
    ----------
    batches : list of Subset
        The likelihood of each batch, given those before it.
    fits : list of PastFit
        The fit to each past.
    scored : Subset
        The likelihood of all the batches, given the units that only train.
    past_units : list of numpy.ndarray
        The units before each batch.
    """

    batches: list[Subset]
    fits: list[PastFit]
    scored: Subset
    forecasts: list[Forecast]
    past_units: list[np.ndarray]

    @property
    def log_moving_weight(self) -> float:
        """The log of the weight that is left for the numerators that move with the null."""
        return math.log1p(-sum(each.weight for each in self.forecasts))


def draw_batches(layout: Units, cuts: np.ndarray, rng: np.random.Generator | None) -> np.ndarray:
    """Return each unit's batch, from 0. With no generator, the units keep their order."""
    place = np.empty(layout.n_groups)
    for stratum in layout.strata:
        order = stratum if rng is None else rng.permutation(stratum)
        place[order] = np.arange(len(stratum)) / len(stratum)
    # At least two groups train, so that a spread between groups can be seen.
    cuts = np.maximum(cuts, 1.5 / max(map(len, layout.strata)))
    return np.unique(np.searchsorted(cuts, place), return_inverse=True)[1][layout.group]


@np.errstate(all="ignore")
def follow(
    likelihood: Likelihood,
    prior: Prior,
    draw: Draw | None,
    batch_of: np.ndarray,
    rng: np.random.Generator,
) -> Path:
    """Go through the batches, fitting all that came before each."""
    batches = []
    fits = []
    past_units = []
    fitter = PastFitter(prior, draw, rng)
    for number in range(1, batch_of.max() + 1):
        before = np.flatnonzero(batch_of < number)
        later = np.flatnonzero(batch_of >= number)
        fits.append(fitter(likelihood.on(before), len(before) / len(batch_of), later))
        batches.append(
            likelihood.on(np.flatnonzero(batch_of == number), before).fix(fits[-1].fixed)
        )
        past_units.append(before)
    scored = likelihood.on(np.flatnonzero(batch_of > 0), past_units[0])
    first = min(sum(fit.share < LATE for fit in fits), len(fits) - 1)
    late = likelihood.on(np.flatnonzero(batch_of > first), past_units[first])
    log_plug_in = sum(batches[k](fits[k].z)[0] for k in range(first, len(fits)))
    forecasts = [Forecast(late, log_plug_in, PLUG_IN_WEIGHT)]
    if likelihood.ordered and len(likelihood.parameters.base) <= MAX_AVERAGED:
        fit = fits[0]
        root = fit.root / math.sqrt(fit.share)
        log_density = log_predictive(scored.fix(fit.fixed), fit.z, root, fits[-1].z, rng)
        forecasts.append(Forecast(scored, log_density, PREDICTIVE_WEIGHT))
    return Path(batches, fits, scored, forecasts, past_units)


@dataclass
class PastFitter:
    """Fits a growing past, each time from the last mode."""

    prior: Prior
    draw: Draw | None
    rng: np.random.Generator
    _mode: LocalMaximum | None = None

    def __call__(self, past: Subset, share: float, later: np.ndarray | None = None) -> PastFit:
        """Fit it. Of the `later` units, only the covariates are read."""
        fit, self._mode = _fit(past, self.prior, self._mode, self.rng)
        ahead = []
        if self.draw is not None:
            ahead = _drawn(
                self.draw, past.likelihood.on(later).fix(fit.fixed), fit.peak.z, self.rng
            )
        root = _root(past.fix(fit.fixed), ahead, share, fit.peak)
        size = max(sum(outcome.values.size for outcome in past.outcomes), 1)
        return PastFit(fit.peak.z, fit.fixed, root, share, max(1 - root.shape[1] / size, 0), ahead)


def _drawn(draw: Draw, rows: Subset, z: np.ndarray, rng: np.random.Generator) -> list[Subset]:
    try:
        copies = [draw(rows, z, rng) for _ in range(COPIES)]
    except (ValueError, NotImplementedError):
        return []  # There is no way to draw, or a wild estimate gives some row too large a mean.
    return copies if all(math.isfinite(copy(z)[0]) for copy in copies) else []


def _fit(
    past: Subset, prior: Prior, last: LocalMaximum | None, rng: np.random.Generator
) -> tuple[Fit, LocalMaximum | None]:
    """Fit the past as `estimator="auto"` does. Return too a mode to start from next time."""
    if last is not None:
        box = with_priors(past.likelihood.parameters).box
        problem = replace(past.problem(box), objective=Posterior(past, prior, jacobian=True))
        mode = ascend(problem, last.z, last.basis, rough=LOOSE, rounds=10)
        if math.isfinite(mode.value) and mode.gap != math.inf and not is_degenerate(past, mode):
            return Fit(mode, past.fixed), mode
    mode = posterior.modes(past, prior, rng)[0]
    fit = posterior.unless_priors_conflict(past, mode, rng)
    if fit.peak is mode and math.isfinite(mode.value):
        return fit, mode
    if fit.peak.basis is None:
        fit = replace(fit, peak=replace(fit.peak, basis=mode.basis))
    return fit, None


def _root(past: Subset, ahead: list[Subset], share: float, peak: LocalMaximum) -> np.ndarray:
    """Measure the likelihood's own curvature, which the priors must not stiffen."""
    z, basis = peak.z, peak.basis
    if basis is None or not basis.size:
        return np.zeros((len(z), 0))
    basis = basis * math.sqrt(share)

    own, *later = _curvatures([past, *ahead], z, basis)
    total = own + np.mean(later, axis=0) if later else own / share
    values, axes = np.linalg.eigh((total + total.T) / 2)
    return basis @ axes / np.sqrt(np.maximum(np.abs(values), FLATTEST))


def _curvatures(subsets: list[Subset], z: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Return minus each subset's Hessian in a basis. Shape (n_subsets, n_columns, n_columns)."""
    if batch := subsets[0].likelihood.has_hessians and subsets[0].batch(subsets):
        changes = -basis.T @ batch.derivatives(np.tile(z, (len(subsets), 1)))[2]
    else:
        changes = np.array(
            [each(z)[1] - at_points(each, z + STEP * basis.T)[1] for each in subsets]
        )
        changes /= STEP
    return np.nan_to_num(changes @ basis, posinf=0, neginf=0)
