"""What every search for a highest peak shares: local fits, and a count of where they end."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from pymc_universal._fit.tolerances import DEGENERATE, MAX_STARTS, RESOLUTION, SAME
from pymc_universal._fit.tuning import DRIFTED, START
from pymc_universal._likelihood.interface import Subset
from pymc_universal._likelihood.region import Region
from pymc_universal._optimize.newton import ascend
from pymc_universal._optimize.problem import LocalMaximum, Objective, Problem


class Search(ABC):
    """Fits from many starts. A subclass says what is maximised, and how carefully.

    Parameters
    ----------
    data : Subset
        The rows to fit.
    region : Region
        Where to look.
    rng : numpy.random.Generator
        For random starts.
    floor : float, optional
        Below this, a constrained fit may stop at an upper bound.
    """

    def __init__(
        self, data: Subset, region: Region, rng: np.random.Generator, floor: float = -math.inf
    ) -> None:
        self.data = data.fix(region.fixed)
        self.region = region
        self.rng = rng
        self.floor = floor
        self.starts = self.data.starts()
        self.problem = self.problem_for(self.data)
        self.base = region.box.clip(data.likelihood.parameters.base)
        self.best = LocalMaximum(self.base, -math.inf)
        #: The distinct peaks, each with the number of fits that reached it.
        self.peaks: list[tuple[LocalMaximum, int]] = []
        #: Where every fit ended.
        self.ends: list[LocalMaximum] = []
        self.n_starts = self.improved_at = 0
        #: Whether the starts include the peaks of a thorough search of similar data.
        self.shared = False

    @abstractmethod
    def _maximise(self, start: np.ndarray, basis: np.ndarray | None) -> LocalMaximum | None:
        """Make one local fit. None stands for one that is not to be counted."""

    def _objective(self, rows: Subset) -> Objective:
        return rows

    def problem_for(self, rows: Subset) -> Problem:
        """Return the problem to solve on some rows."""
        problem = replace(
            rows.problem(self.region.box),
            objective=self._objective(rows),
            runaway=lambda z: is_degenerate(rows, LocalMaximum(z, 0.0, 0.0)),
        )
        if rows.thinned is None:
            return problem
        coarse = self._objective(rows.thinned)
        return replace(problem, coarse=coarse, coarseness=1 / rows.thinned.copies)

    def local_fit(self, start: np.ndarray, basis: np.ndarray | None = None) -> None:
        """Fit from one start, and note where that ends."""
        if (peak := self._maximise(start, basis)) is None:
            self.n_starts += 1
        else:
            self.record(peak)

    def explore(self, patience: int, most: int = MAX_STARTS) -> bool:
        """Try starts until `patience` in a row gain nothing. Tell whether the search settled."""
        return self.starts.explore(self, patience, most)

    def loose_fit(self, rows: Subset, start: np.ndarray) -> np.ndarray:
        """Fit some rows loosely, to make a start."""
        return ascend(self.problem_for(rows), start, rough=START, rounds=6).z

    def _known(self, peak: LocalMaximum) -> int | None:
        near = (i for i, (old, _) in enumerate(self.peaks) if abs(old.value - peak.value) < SAME)
        return next(near, None)

    def record(self, peak: LocalMaximum) -> None:
        """Note where a local fit has ended."""
        best = self.best
        self.n_starts += 1
        self.ends.append(peak)
        if peak.value > max(best.value + SAME, self.floor):
            self.improved_at = self.n_starts
        # Rounding error must not let an unverified point displace the peak that it is on.
        margin = 1e-7 + 1e-12 * abs(peak.value) if math.isfinite(peak.value) else 0.0
        if peak.verified and not best.verified:
            better = peak.value >= best.value - margin - peak.gap
        else:
            better = peak.value > best.value + (0 if peak.verified else margin + _gap(best))
        if better:
            self.best = peak
        if (known := self._known(peak)) is not None:
            old, hits = self.peaks[known]
            self.peaks[known] = (peak if better else old, hits + 1)
        elif math.isfinite(peak.value) and peak.gap != math.inf:
            self.peaks.append((peak, 1))

    def highest(self, count: int) -> Sequence[LocalMaximum]:
        """Return the best distinct peaks."""
        others = [peak for peak, _ in self.peaks if peak.value < self.best.value - SAME]
        return [self.best, *sorted(others, key=lambda peak: -peak.value)][:count]


def sweep(searches: Iterable[Search], start: np.ndarray) -> list[LocalMaximum]:
    """Fit once in each subregion: from its neighbour's peak, or from `start` if that is better."""
    peaks = []
    previous = start
    for search in searches:
        box, objective = search.region.box, search.problem.objective
        previous = np.where(
            box.is_log_scale & (np.abs(previous - start) > DRIFTED), start, previous
        )
        search.local_fit(max(box.clip(previous), box.clip(start), key=lambda z: objective(z)[0]))
        peaks.append(search.best)
        previous = search.best.z
    return peaks


def is_degenerate(data: Subset, peak: LocalMaximum) -> bool:
    """Tell whether a fit ended with a density collapsing onto an outcome."""
    if peak.value == -math.inf or not any(o.continuous.any() for o in data.outcomes):
        return False
    for outcome, terms in zip(data.outcomes, data.terms(peak.z), strict=True):
        if not outcome.continuous.any() or outcome.n_bandwidths:
            continue
        values = outcome.term_values
        dense = outcome.continuous.reshape(values.shape).all(axis=1)
        top = int(np.where(dense, terms.ravel(), -np.inf).argmax())
        height = terms.ravel()[top]
        ended = peak.gap != math.inf
        if height < -700 or (ended and values.shape[1] > 1):
            continue
        size = np.abs(values[top]).max() or np.abs(values).max() or 1.0
        if values.shape[1] == 1 and height + math.log(size) > RESOLUTION:
            return True
        if not ended:
            spread = values.std(axis=0)
            if height + np.log(np.where(spread > 0, spread, size)).sum() > DEGENERATE:
                return True
    return False


def _gap(peak: LocalMaximum) -> float:
    return peak.gap if peak.verified else 0.0
