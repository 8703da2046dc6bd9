"""The search for the highest of a function's peaks."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from pymc_universal._fit import assignments, starts
from pymc_universal._likelihood.interface import Subset
from pymc_universal._likelihood.region import Region
from pymc_universal._optimize.constrained import maximise_subject_to
from pymc_universal._optimize.local import maximise
from pymc_universal._optimize.newton import ascend
from pymc_universal._optimize.problem import Box, LocalMaximum, Problem

Pose = Callable[[Subset, Box], Problem]

ROUGH = 1e-4  # nats left when a climb is first compared with the others
LOOSE = 1e-2  # nats left when an estimate is good enough
SAME = 5e-3  # climbs that end this close in value are taken to have found one peak
CONTENDER = 1.0  # a rough climb this close to the best is finished and verified
MAX_STARTS = 600
RELEVANT = 12.0  # nats; a best peak that stands out by more than this is not one of the crowd
UNSEEN = 0.05  # the most that the chance may be of one more climb finding a new peak
DEGENERATE = 12.0  # nats above a density as wide as the data, for a climb that never ends
RESOLUTION = 30.0  # nats above a density as wide as the value itself: floats are no finer


class Search:
    """Climbs from many starts, and keeps count of where they end.

    Parameters
    ----------
    data : Subset
        The rows to fit.
    region : Region
        Where to look.
    rng : numpy.random.Generator
        For random starts.
    pose : callable, optional
        From rows and a box to an estimator's problem; by default, the likelihood is maximised.
    exact : bool, default True
        Whether to finish and verify the best climb.
    floor : float, optional
        Below this, a constrained climb may stop at an upper bound.
    """

    def __init__(
        self,
        data: Subset,
        region: Region,
        rng: np.random.Generator,
        pose: Pose | None = None,
        exact: bool = True,
        floor: float = -math.inf,
    ) -> None:
        self.exact = exact
        self.floor = floor
        self.shuns_spikes = pose is not None
        self.data = data.fix(region.fixed)
        self.region = region
        self.rng = rng
        self._pose = pose or Subset.problem
        self.problem = self.pose(self.data)
        self.base = region.box.clip(data.likelihood.parameters.base)
        self.best = LocalMaximum(self.base, -math.inf)
        #: The distinct peaks, each with the number of climbs that reached it.
        self.peaks: list[tuple[LocalMaximum, int]] = []
        self.n_starts = 0
        self._ends: list[LocalMaximum] = []
        self.improved_at = 0
        #: Whether the starts include the peaks of a thorough search of similar data.
        self.shared = False
        self._origin: np.ndarray | None = None

    def pose(self, rows: Subset) -> Problem:
        """Return the problem to solve on some rows."""
        problem = self._pose(rows, self.region.box)
        if (thinned := rows.thinned) is not None:
            coarse = self._pose(thinned, self.region.box).objective
            problem = replace(problem, coarse=coarse, coarseness=1 / thinned.copies)
        return replace(problem, runaway=lambda z: is_degenerate(rows, LocalMaximum(z, 0.0, 0.0)))

    @property
    def hits(self) -> int:
        """The number of climbs that reached the best peak."""
        return sum(hits for peak, hits in self.peaks if peak.value > self.best.value - SAME)

    def _rivals(self) -> list[tuple[LocalMaximum, int]]:
        """List the other peaks, leaving out those where a log or logit has run off."""
        is_log_scale, best = self.region.box.is_log_scale, self.best
        return [
            (peak, hits)
            for peak, hits in self.peaks
            if self.floor < peak.value < best.value - SAME
            and not (np.abs(peak.z - best.z)[is_log_scale] > 12).any()
        ]

    def local_fit(self, start: np.ndarray, basis: np.ndarray | None = None) -> None:
        """Climb from one start, and finish the climb if it may be the highest."""
        self.n_starts += 1
        constraints = self.region.constraints
        if constraints is not None:
            peak = maximise_subject_to(self.problem, constraints, start, basis, self.floor)
        elif self.exact and self.best.value == -math.inf:
            peak = maximise(self.problem, start, basis)
        else:
            peak = maximise(
                self.problem,
                start,
                basis,
                rough=ROUGH if self.exact or not self.shuns_spikes else LOOSE,
            )
            new = self._known(peak) is None or not self.best.verified
            if self.exact and math.isfinite(peak.value):
                if peak.value > self.best.value - (CONTENDER if new else 0):
                    peak = maximise(self.problem, peak.z, peak.basis)
                elif (
                    new
                    and math.isnan(peak.gap)
                    and not (self.problem.has_edge or self.data.mixtures)
                ):
                    # A rough climb often ends on a plateau, which is not a rival peak.
                    peak = ascend(self.problem, peak.z, peak.basis)
        # An estimate that has collapsed onto one outcome would predict no other.
        if not (self.shuns_spikes and is_degenerate(self.data, peak)):
            self._record(peak)

    def _known(self, peak: LocalMaximum) -> int | None:
        near = (i for i, (old, _) in enumerate(self.peaks) if abs(old.value - peak.value) < SAME)
        return next(near, None)

    def _record(self, peak: LocalMaximum) -> None:
        best = self.best
        self._ends.append(peak)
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

    def fit(self, rows: Subset, start: np.ndarray) -> np.ndarray:
        """Fit some rows loosely, to make a start."""
        return ascend(self.pose(rows), start, rough=0.05, rounds=6).z

    def fit_assigned(self, assignment: assignments.Assignment, start: np.ndarray) -> None:
        """Climb from the fit in which each row keeps to its components."""
        self.local_fit(self.fit(self.data.assigned(assignment), start))

    def fit_from_peaks(self, peaks: Iterable[LocalMaximum], rows: int) -> None:
        """Climb from peaks that were found on a different number of rows."""
        self.shared = True
        for peak in peaks:
            scale = math.sqrt(rows / max(self.data.size, 1))
            flat = not self.region.box.bounded and peak.basis is not None
            self.local_fit(peak.z, peak.basis * scale if flat and peak.basis is not None else None)

    def explore(self, patience: int, most: int = MAX_STARTS) -> bool:
        """Try starts until `patience` in a row gain nothing, and more if there are many peaks.

        Report whether the best peak was reached often enough to believe that none is higher.
        """
        box = self.region.box
        fresh = starts.generic(self.data, box, lambda: self.best, self.fit, self.rng)
        mixed = bool(self.data.mixtures)
        if mixed:
            for rule in (assignments.by_quantile, assignments.by_gaps, assignments.by_spread):
                self.fit_assigned(rule(self.data), self._neutral())
        varied, waited_from = -math.inf, self.n_starts
        while self.n_starts < most:
            if mixed and self.best.value > varied + SAME and not self._clear_cut():
                varied, origin = self.best.value, self._neutral()
                for assignment in assignments.rearranged(self.data, self.best.z, self.rng):
                    self.fit_assigned(assignment, origin)
                waited_from = self.n_starts
                continue
            # A mixture's many peaks are reached by the moves above, not by chance.
            others = 0 if mixed else len(self._rivals())
            waited = self.n_starts - max(self.improved_at, waited_from)
            patience = min(patience, 2) if mixed and self._clear_cut() else patience
            if waited >= patience + min(8 * others, 150) and self._is_covered(others):
                return True
            if mixed and self.n_starts % 4:
                self.fit_assigned(assignments.at_random(self.data, self.rng), self._neutral())
            else:
                self.local_fit(self._reined(next(fresh)))
        return False

    def _is_covered(self, rivals: int) -> bool:
        """Tell whether the climbs so far make it unlikely that another would find a new peak."""
        if rivals < 4:
            return True
        # The share of climbs that alone reached their peak estimates that chance (Good, 1953).
        close = self.best.value - RELEVANT
        alone = sum(hits == 1 and peak.value > close for peak, hits in self._rivals())
        return self.hits > 3 and alone <= UNSEEN * self.n_starts

    def _reined(self, start: np.ndarray) -> np.ndarray:
        """Shorten the jump to a start that is so poor that the climb back would be all plateau."""
        floor = self.best.value - 10 * self.data.size
        # A start at which the likelihood cannot be computed would count as one that gained nothing.
        for _ in range(8 if math.isfinite(floor) else 0):
            if not self.data.fails(self.region.box.clip(start)):
                break
            start = self.best.z + 0.3 * (start - self.best.z)
        for _ in range(4 if self.n_starts % 3 else 0):
            if not -math.inf < self.problem.objective(self.region.box.clip(start))[0] < floor:
                break
            start = self.best.z + 0.3 * (start - self.best.z)
        return start

    def _clear_cut(self) -> bool:
        """Tell whether a mixture's fit is too well marked for a local move to improve it."""
        runner_up = max((peak.value for peak in self.highest(2)[1:]), default=-math.inf)
        margin = 15 + 0.05 * self.data.size
        return (
            self.shared
            and runner_up < self.best.value - margin
            and assignments.well_separated(self.data, self.best.z, 2 * margin)
        )

    def _neutral(self) -> np.ndarray:
        """Return a start in the data's units at which no component has collapsed or emptied."""
        if self._origin is None:
            # The parameters of a component with no rows drift without limit, and never come back.
            usable = (
                peak.z
                for peak, _ in self.peaks
                if all((s.sum(axis=0) > 0.5).all() for s in assignments.shares(self.data, peak.z))
            )
            if (z := next(usable, None)) is None:
                assigned = self.data.assigned(assignments.by_quantile(self.data))
                z = ascend(self.pose(assigned), self.base, rough=0.05, rounds=30).z
            self._origin = np.where(self.region.box.is_log_scale & (np.abs(z) > 25), self.base, z)
        return self._origin

    def twins(self) -> Sequence[LocalMaximum]:
        """Return a few points as high as the best that are plainly elsewhere."""
        best, found = self.best, list[LocalMaximum]()
        if best.basis is None or self.data.mixtures:
            return found  # A mixture's are its labels in every order.
        errors = np.linalg.norm(best.basis, axis=1)
        firm = (errors > 0) & ~(self.region.box.is_log_scale & (errors > 0.9))
        for peak in (each for each in self._ends if each.value > best.value - SAME):
            apart = ((np.abs(peak.z - other.z) > errors)[firm].any() for other in (best, *found))
            if len(found) < 5 and all(apart):
                found.append(peak)
        return found

    def highest(self, count: int) -> Sequence[LocalMaximum]:
        """Return the best distinct peaks."""
        others = [peak for peak, _ in self.peaks if peak.value < self.best.value - SAME]
        return [self.best, *sorted(others, key=lambda peak: -peak.value)][:count]


def sweep(
    data: Subset,
    subregions: Sequence[Region],
    start: np.ndarray,
    rng: np.random.Generator,
    pose: Pose | None = None,
) -> list[LocalMaximum]:
    """Climb once in each cell: from its neighbour's peak, or from `start` if that is better."""
    peaks, previous = [], start
    for subregion in subregions:
        search = Search(data, subregion, rng, pose, exact=False)
        box, objective = subregion.box, search.problem.objective
        # A scale that ran off in the last cell would be slow to come back.
        previous = np.where(box.is_log_scale & (np.abs(previous - start) > 6), start, previous)
        search.local_fit(max(box.clip(previous), box.clip(start), key=lambda z: objective(z)[0]))
        peaks.append(search.best)
        previous = search.best.z
    return peaks


def is_degenerate(data: Subset, peak: LocalMaximum) -> bool:
    """Tell whether a climb ended with a density collapsing onto an outcome."""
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
