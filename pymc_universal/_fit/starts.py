"""Where to start local fits. Starts come from the rows being fitted, in their own units."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import ClassVar

import numpy as np

from pymc_universal._fit import curves, scales, scanning, together
from pymc_universal._fit.search import Search, is_degenerate
from pymc_universal._fit.tolerances import (
    MOST_FOR_RIVALS,
    ON_PLATEAU,
    PATIENCE,
    PER_RIVAL,
    RELEVANT,
    SAME,
    SCALE_JUMPS,
    SCALE_RADIUS,
    UNSEEN,
)
from pymc_universal._fit.tuning import UNUSABLE
from pymc_universal._likelihood.interface import Subset
from pymc_universal._likelihood.region import Region
from pymc_universal._optimize.problem import Box, LocalMaximum

FEWEST_TOGETHER = 3  # starts that are worth a batch


class Starts:
    """The starts for a likelihood with no known structure. A kind of model may supply better ones.

    Attributes
    ----------
    has_labels : bool
        Whether the model has components, which can exchange labels or collapse.
    first_suffices : bool
        Whether an estimate can do without further starts after the first.
    """

    has_labels: ClassVar[bool] = False
    first_suffices: ClassVar[bool] = False

    def __init__(self, data: Subset) -> None:
        self.data = data

    @property
    def budget(self) -> float:
        """The evaluations after which the search for a supremum is given up."""
        return math.inf

    def direct(self, search: Search) -> None:
        """Fit from a start that is computed straight from the outcomes, if there is one."""

    def first(self, search: Search) -> None:
        """Make an estimate's first fits."""
        search.local_fit(search.base)

    def of_estimates(
        self, subsets: Sequence[Subset], rngs: Sequence[np.random.Generator]
    ) -> np.ndarray | None:
        """Return a start for each of many estimates, if one is enough to climb from together."""
        return np.tile(self.data.likelihood.parameters.base, (len(subsets), 1))

    def vary(self, search: Search, start: np.ndarray) -> None:
        """Fit from a good estimate, and from any cheap variation of it."""
        search.local_fit(start)

    def collapses(self, region: Region, rng: np.random.Generator) -> bool:
        """Tell whether the likelihood is unbounded on any data."""
        return False

    def labelled_as(self, z: np.ndarray) -> Callable[[np.ndarray], bool]:
        """Return a test of whether a point labels any components as `z` does."""
        return lambda other: True

    def explore(self, search: Search, patience: int, most: int) -> bool:
        """Try starts until `patience` in a row gain nothing, and more if there are many peaks.

        Tell whether the best peak was reached often enough to believe that none is higher.
        """
        fresh, patience = self.fresh(search, patience)
        waited_from = search.n_starts
        while search.n_starts < most:
            rivals = _rivals(search)
            waited = search.n_starts - max(search.improved_at, waited_from)
            needed = patience + min(PER_RIVAL * len(rivals), MOST_FOR_RIVALS)
            if waited >= needed and _few_peaks_unseen(search, rivals):
                improved_at = search.improved_at
                for start in self._last_starts(search, patience):
                    search.local_fit(start)
                if search.improved_at == improved_at:
                    return True
            count = min(needed - waited, most - search.n_starts)
            if count >= FEWEST_TOGETHER and together.can_try_starts(search):
                together.try_starts([(search, start) for start in itertools.islice(fresh, count)])
            else:
                search.local_fit(next(fresh), self.basis(search))
        return False

    def fresh(self, search: Search, patience: int) -> tuple[Iterator[np.ndarray], int]:
        """Return starts without end, and how many in a row must gain nothing."""
        fresh = self._fresh(search)
        if self._is_nonlinear(search):
            return curves.projected_starts(search, fresh), patience
        if (others := _nonconcave_coordinates(search)) is None:
            return fresh, patience
        enough = (1 + int(others.sum())) * (1 if search.shared else 2)
        return _vary_nonconcave(others, search, fresh), min(patience, enough)

    def _last_starts(self, search: Search, patience: int) -> list[np.ndarray]:
        """Return the starts that are tried about the best peak before it is believed."""
        has_latent_values = not self.data.likelihood.is_product
        is_denominator = search.problem.objective is self.data
        starts = _along_weak_scales(search) if has_latent_values and is_denominator else []
        if search.shared:
            return starts
        starts += curves.exchanges(search)
        if patience >= PATIENCE and self._is_nonlinear(search):
            starts += scanning.best_of_scan(search)
        return starts

    def _is_nonlinear(self, search: Search) -> bool:
        return self.data.likelihood.is_product and bool(curves.nonlinear_coordinates(search).any())

    def basis(self, search: Search) -> np.ndarray | None:
        """Return the basis for a climb from a new start, unless one is to be measured."""
        # Where only a few scales move, the curvature in the other parameters hardly changes.
        likelihood, box = self.data.likelihood, search.region.box
        is_kept = likelihood.is_costly and likelihood.concave_in and not likelihood.nonlinear_in
        return search.best.basis if is_kept and not box.bounded else None

    def _fresh(self, search: Search) -> Iterator[np.ndarray]:
        numbered = enumerate(_random_starts(search), search.n_starts)
        return (_shrink_start(search, start, number) for number, start in numbered)


def _along_weak_scales(search: Search) -> list[np.ndarray]:
    """Return any better points that differ from the best peak in one scale."""
    data = search.data
    box = search.region.box
    best = search.best
    starts = []
    if math.isfinite(best.value):
        for j in scales.weakest(best, box, SCALE_RADIUS):
            edge = scales.off_plateau(data, box, best, np.eye(len(best.z))[j])[j]
            starts += scales.better_along(search, j, edge, data.log_densities)
    return starts


def _nonconcave_coordinates(search: Search) -> np.ndarray | None:
    """Mark the only coordinates along which there can be another peak, if some are ruled out."""
    likelihood = search.data.likelihood
    if not (likelihood.concave_in and search.region.convex and search.best.verified):
        return None
    return search.region.box.free & ~likelihood.concave_coordinates


def _vary_nonconcave(
    others: np.ndarray, search: Search, fresh: Iterator[np.ndarray]
) -> Iterator[np.ndarray]:
    """Move only some coordinates from the best peak: each scale both ways, and then at random."""
    box = search.region.box
    scales = np.flatnonzero(others & box.is_log_scale)
    for j, jump in itertools.product(search.rng.permutation(scales), SCALE_JUMPS):
        start = _reset_diverged(search.best.z, search.base, box)
        start[j] += jump
        yield start
        if len(scales) < others.sum():
            yield np.where(others, next(fresh), search.best.z)
    for start in fresh:
        yield np.where(others, start, search.best.z)


def _rivals(search: Search) -> list[tuple[LocalMaximum, int]]:
    """List the other peaks, leaving out those where a log or logit has run off."""
    is_log_scale, best = search.region.box.is_log_scale, search.best
    return [
        (peak, hits)
        for peak, hits in search.peaks
        if search.floor < peak.value < best.value - SAME
        and not (np.abs(peak.z - best.z)[is_log_scale] > ON_PLATEAU).any()
    ]


def _few_peaks_unseen(search: Search, rivals: list[tuple[LocalMaximum, int]]) -> bool:
    """Tell whether the fits so far make it unlikely that another would find a new peak."""
    if len(rivals) < 4:
        return True
    # The share of fits that alone reached their peak estimates that chance (Good, 1953).
    highest = search.best.value
    alone = sum(hits == 1 and peak.value > highest - RELEVANT for peak, hits in rivals)
    at_best = sum(hits for peak, hits in search.peaks if peak.value > highest - SAME)
    return at_best > 3 and alone <= UNSEEN * search.n_starts


def _shrink_start(search: Search, start: np.ndarray, number: int) -> np.ndarray:
    """Shorten the jump to a start that is so poor that the way back would be all plateau."""
    box, best = search.region.box, search.best
    floor = best.value - 10 * search.data.size
    # A start at which the likelihood cannot be computed would count as one that gained nothing.
    for _ in range(8):
        if not (math.isfinite(floor) and search.data.fails(box.clip(start))):
            break
        start = best.z + 0.3 * (start - best.z)
    if number % 3 == 0:
        return start  # Some starts stay far away, in case a peak does too.
    for _ in range(4):
        if not -math.inf < search.problem.objective(box.clip(start))[0] < floor:
            break
        start = best.z + 0.3 * (start - best.z)
    return start


def _random_starts(search: Search) -> Iterator[np.ndarray]:
    """Yield starts without end, by several rules in turn, since each fails on some model."""
    data, box, rng = search.data, search.region.box, search.rng
    base = data.likelihood.parameters.base
    typical = _typical_values(data.sample(500, rng))
    free = int(box.free.sum())
    for turn in itertools.count():
        peak = search.best
        found = math.isfinite(peak.value)
        if not found or turn % 4 == 0:
            draws = [box.clip(_random_point(base, box, typical, rng)) for _ in range(4)]
            yield max(draws, key=lambda z: data(z)[0])
        elif turn % 4 == 1:
            yield _fit_to_few(search, int(rng.integers(free + 1, 2 * free + 4)))
        elif turn % 4 == 2 and peak.basis is not None:
            step = peak.basis @ rng.standard_normal(peak.basis.shape[1])
            step *= math.sqrt(data.size) * rng.choice([0.3, 1, 3])
            yield _reset_diverged(peak.z, base, box) + np.where(
                box.is_log_scale, np.clip(step, -3, 3), step
            )
        else:
            chosen = rng.random(len(base)) < max(1.5 / free, 0.3)
            chosen[rng.choice(np.flatnonzero(box.free))] = True
            scaled = peak.z * np.exp(rng.standard_normal(len(base))) * rng.choice([-1, 1, 1])
            other = np.where(
                box.is_log_scale | (turn % 8 == 3), _random_point(base, box, typical, rng), scaled
            )
            yield np.where(chosen, other, _reset_diverged(peak.z, base, box))


def _fit_to_few(search: Search, n_rows: int) -> np.ndarray:
    """Fit a few rows, which lead to the peak that they support, as in a robust regression."""
    data, best = search.data, search.best.z
    rows = data.sample(n_rows, search.rng)
    start = search.loose_fit(rows, best)
    # One spread for all the rows is known to collapse or not with no search. A start that has
    # collapsed would lead only to a Student-t's spike at under 1 degree of freedom.
    has_one_spread = data.likelihood.spreads.is_shared and len(data.outcomes) == 1
    if has_one_spread and is_degenerate(rows, LocalMaximum(start, 0.0, math.inf)):
        return np.where(search.region.box.is_log_scale, best, start)
    return start


def _reset_diverged(z: np.ndarray, base: np.ndarray, box: Box) -> np.ndarray:
    """Bring back the logs and logits that have run off toward a boundary."""
    return np.where(box.is_log_scale & (np.abs(z - base) > UNUSABLE), base, z)


def _typical_values(data: Subset) -> np.ndarray:
    """List values that a location, a scale, a slope or a rate might have."""
    marks = []
    for outcome in data.outcomes:
        if not len(outcome):
            continue
        values = outcome.values.astype(float)
        spread = values.std() or 1.0
        marks += [*np.quantile(values, [0, 0.1, 0.3, 0.5, 0.5, 0.7, 0.9, 1]), spread, 1 / spread]
        columns = outcome.covariates().T[:20]
        columns = columns[np.isfinite(columns).all(axis=1)]
        columns = columns[columns.std(axis=1) > 0]
        widths = columns.std(axis=1)
        quantiles = np.quantile(columns, [0.2, 0.5, 0.8], axis=1)
        slopes = [widths, 1 / widths, spread / widths, -spread / widths, 5 / widths]
        marks += np.vstack([quantiles, *slopes]).T.ravel().tolist()
    return np.array(marks or [1.0])


def _random_point(
    base: np.ndarray, box: Box, typical: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    size = len(base)
    marks = rng.choice(typical, size) * np.exp(rng.standard_normal(size) * rng.choice([0.01, 0.5]))
    marks = np.where(box.is_log_scale, np.log(np.abs(marks) + (marks == 0)), marks)
    guess = np.where(rng.random(size) < 0.5, marks, base + rng.logistic(size=size))
    inside = np.isfinite(box.lower) & np.isfinite(box.upper)
    guess[inside] = rng.uniform(box.lower[inside], box.upper[inside])
    return guess
