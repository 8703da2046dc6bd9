"""High points of a likelihood, found quickly. None is claimed to be the highest."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pymc_universal._fit.denominator import prior_bounds
from pymc_universal._fit.denominator.equivalent_modes import tied_modes
from pymc_universal._fit.denominator.prior_bounds import Fit
from pymc_universal._fit.denominator.search import RoughSearch, VerifiedSearch
from pymc_universal._fit.search import is_degenerate, sweep
from pymc_universal._fit.tolerances import PATIENCE, ROUGH
from pymc_universal._likelihood.interface import Subset
from pymc_universal._likelihood.region import Region, check_enumerable
from pymc_universal._optimize.problem import LocalMaximum

SAMPLED_SUBREGIONS = 30


@np.errstate(all="ignore")
def reachable(data: Subset, region: Region, rng: np.random.Generator) -> LocalMaximum:
    """Find a high point, in a random sample of the subregions if there are several."""
    if region.n_subregions > 1:
        base = data.likelihood.parameters.base
        low, high = np.clip([region.box.lower, region.box.upper], base - 1e3, base + 1e3)
        chosen = [region.subregion_at(rng.uniform(low, high)) for _ in range(SAMPLED_SUBREGIONS)]
        return _best_of(data, region, chosen, rng)
    search = _high_enough(VerifiedSearch(data, next(region.subregions()), rng))
    search.local_fit(search.base)
    if not search.is_settled:
        search.explore(1, most=6)
    return fit_past_bounds(data, region.subregion_at(search.best.z), search.best, rng).peak


@np.errstate(all="ignore")
def reachable_anywhere(data: Subset, region: Region, rng: np.random.Generator) -> LocalMaximum:
    """Find a high point, having tried every subregion."""
    if region.n_subregions == 1:
        return reachable(data, region, rng)
    check_enumerable(region)
    return _best_of(data, region, list(region.subregions()), rng)


@np.errstate(all="ignore")
def surveyed(
    data: Subset, subregion: Region, floor: float, rng: np.random.Generator
) -> list[LocalMaximum]:
    """Search as widely as for a denominator, and return the highest peaks, unverified."""
    search = RoughSearch(data, subregion, rng, floor)
    if data.likelihood.concave_in:
        search.rough = None  # From a verified peak, only the other parameters need be varied.
    search.local_fit(search.base)
    search.rough = ROUGH
    if subregion.box.free.any():
        search.explore(PATIENCE, most=4 * PATIENCE)
    peaks = [*search.highest(3), *tied_modes(search)]
    return [replace(peak, basis=None) for peak in peaks if math.isfinite(peak.value)]


def _high_enough(search: VerifiedSearch) -> VerifiedSearch:
    """Leave a smooth climb where it stalls, which is only on its way to infinity."""
    search.problem = replace(search.problem, polished=search.problem.has_kinks)
    return search


def _best_of(
    data: Subset, region: Region, subregions: Sequence[Region], rng: np.random.Generator
) -> LocalMaximum:
    peaks = rough_peaks(data, subregions, data.likelihood.parameters.base, rng)
    best = max(peaks, key=lambda peak: peak.value)
    return fit_past_bounds(data, region.subregion_at(best.z), best, rng).peak


def rough_peaks(
    data: Subset, subregions: Sequence[Region], start: np.ndarray, rng: np.random.Generator
) -> list[LocalMaximum]:
    """Fit once in each subregion."""
    data = data.fix(subregions[0].fixed)
    return sweep((RoughSearch(data, subregion, rng) for subregion in subregions), start)


def fit_past_bounds(
    data: Subset, subregion: Region, peak: LocalMaximum, rng: np.random.Generator
) -> Fit:
    """Go on from a peak that rests on priors' bounds, with no search for other peaks."""

    def local_fit(wider: Region, start: np.ndarray) -> LocalMaximum | None:
        search = _high_enough(VerifiedSearch(data, wider, rng))
        search.local_fit(start)
        return None if is_degenerate(search.data, search.best) else search.best

    return prior_bounds.lifted(data, subregion, peak, local_fit)
