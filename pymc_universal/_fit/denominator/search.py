"""The denominator's search, in which every peak that may be the highest is verified."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pymc_universal._core.errors import NullFitError
from pymc_universal._fit.search import Search, is_degenerate
from pymc_universal._fit.tolerances import (
    ARRIVAL_DEPTH,
    ARRIVAL_MISS,
    CONTENDER,
    FAR_LOG,
    LAST_DIGITS,
    LEVEL,
    MOST_HELD,
    RELEVANT,
    RIVAL_GAIN,
    RIVAL_ROUNDS,
    ROUGH,
    SAME,
    SLID,
)
from pymc_universal._optimize.constrained import maximise_subject_to
from pymc_universal._optimize.local import maximise
from pymc_universal._optimize.newton import ascend
from pymc_universal._optimize.problem import (
    Box,
    Evaluations,
    LocalMaximum,
    Objective,
    Problem,
    at_points,
    exact_hessian,
)


class HighEnough(Exception):
    """A search has passed its ceiling. The argument is the point that it reached."""


class _Arrived(Exception):
    """A climb has come to a peak that is known already. The argument is that peak."""


@dataclass(frozen=True)
class _Watched:
    """An objective that ends the search above a ceiling, and a climb at any of some peaks."""

    objective: Objective
    ceiling: float
    peaks: Sequence[LocalMaximum]
    spend: Callable[[int], None]

    def __call__(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        self.spend(1)
        value, gradient = self.objective(z)
        if value > self.ceiling:
            raise HighEnough(LocalMaximum(z, value))
        for peak in self.peaks:
            if 0 <= peak.value - value < ARRIVAL_DEPTH and _leads_to(peak, z, value, gradient):
                raise _Arrived(peak)
        return value, gradient

    def at_points(self, points: np.ndarray) -> Evaluations:
        self.spend(len(points))
        return at_points(self.objective, points)

    def hessian(self, z: np.ndarray) -> np.ndarray | None:
        return exact_hessian(self.objective, z)


def _leads_to(peak: LocalMaximum, z: np.ndarray, value: float, gradient: np.ndarray) -> bool:
    """Tell whether a point lies on the quadratic that fits a peak, in height and in slope."""
    assert peak.basis is not None
    slope = gradient @ peak.basis
    miss = np.abs(z + peak.basis @ slope - peak.z)
    is_on_target = (miss <= ARRIVAL_MISS * np.linalg.norm(peak.basis, axis=1)).all()
    return is_on_target and abs(value + slope @ slope / 2 - peak.value) < ARRIVAL_MISS**2


class RoughSearch(Search):
    """Ranks subregions. Nothing that it finds becomes a denominator until it has been verified."""

    rough: float | None = ROUGH
    #: With no constraints, a fit that passes this value raises `HighEnough`.
    ceiling = math.inf
    #: The evaluations that its climbs may yet make, before the search has failed.
    budget = math.inf

    def _maximise(self, start: np.ndarray, basis: np.ndarray | None) -> LocalMaximum:
        try:
            return self._to_peak(start, basis)
        except _Arrived as arrived:
            return arrived.args[0]

    def _to_peak(self, start: np.ndarray, basis: np.ndarray | None) -> LocalMaximum:
        return self._climb(start, basis, self.rough)

    @property
    def _smooth_peaks(self) -> list[LocalMaximum]:
        """The peaks so far that no other can lie close beside, as one can at a kink or an edge."""
        if self.best.gap == math.inf or self.problem.has_edge or self.data.likelihood.kinked:
            return []
        return [peak for peak, _ in self.peaks if peak.basis is not None and peak.gap != math.inf]

    def _climb(
        self, start: np.ndarray, basis: np.ndarray | None, rough: float | None
    ) -> LocalMaximum:
        peak = self._climb_within(self.problem.box, start, basis, rough)
        if self._has_slid(peak):
            return self._across_ridges(start, peak, rough) or LocalMaximum(self.base, -math.inf)
        has_stalled = peak.gap == math.inf and math.isfinite(peak.value) and not rough
        if has_stalled and (across := self._across_ridges(start, peak, rough)):
            # Rounding error may hide a peak before it decides the value. Nothing must be lost.
            lost = max(peak.value - across.value, 0)
            if across.verified and lost <= LEVEL:
                return replace(across, gap=across.gap + lost)
        return peak

    def _climb_within(
        self, box: Box, start: np.ndarray, basis: np.ndarray | None, rough: float | None
    ) -> LocalMaximum:
        # A climb that is to be verified may be refining one of the known peaks.
        problem = replace(self._watched(self._smooth_peaks if rough else []), box=box)
        constraints = self.region.constraints
        if constraints is not None:
            return maximise_subject_to(problem, constraints, start, basis, self.floor, rough)
        return maximise(problem, start, basis, rough=rough)

    def _watched(self, peaks: Sequence[LocalMaximum]) -> Problem:
        """Return the problem, in which a climb ends above the ceiling or at any of some peaks."""
        ceiling = self.ceiling if self.region.constraints is None else math.inf
        if not peaks and ceiling == self.budget == math.inf:
            return self.problem
        watched = _Watched(self.problem.objective, ceiling, peaks, self._spend)
        return replace(self.problem, objective=watched)

    def _spend(self, n_evaluations: int) -> None:
        self.budget -= n_evaluations
        if self.budget < 0:
            raise NullFitError("The search of the null used up its evaluations without settling.")

    def _has_slid(self, peak: LocalMaximum) -> bool:
        """Tell whether a fit went so far along a level ridge that its last digits decide its value.

        Validity: such a point may pass for a peak, however far below the supremum it is.
        """
        if not math.isfinite(peak.value) or np.abs(peak.z).max(initial=0) < SLID:
            return False
        signs = np.cos(np.arange(len(peak.z)) ** 2)
        moved = self.region.box.clip(peak.z * (1 + LAST_DIGITS * signs))
        change = abs(self.problem.objective(moved)[0] - self.problem.objective(peak.z)[0])
        return change > LEVEL and not (self.problem.has_edge and change == math.inf)

    def _across_ridges(
        self, start: np.ndarray, peak: LocalMaximum, rough: float | None
    ) -> LocalMaximum | None:
        """Climb again with the coordinates that slid held still, as for collinear columns.

        The result counts only if holding them somewhere else gives the same value.
        """
        box = self.problem.box
        start = box.clip(start) if np.abs(start).max(initial=0) < SLID else self.base
        held = np.zeros(len(start), dtype=bool)
        while not held.any() or self._has_slid(peak):
            distances = np.where(held | box.is_log_scale, 0, np.abs(peak.z - start))
            if distances.max(initial=0) < SLID or held.sum() == MOST_HELD:
                return None
            held[distances.argmax()] = True
            peak = self._climb_within(box.holding(held, start), start, None, rough)
        elsewhere = box.clip(peak.z + held * (1 + np.abs(peak.z)))
        other = self._climb_within(box.holding(held, elsewhere), elsewhere, None, rough)
        change = abs(other.value - peak.value)
        if not change < SAME:
            return None
        # A basis that lacks those coordinates would mislead the searches that start from here.
        return replace(peak, gap=peak.gap + change, basis=None)


class VerifiedSearch(RoughSearch):
    """Finishes and verifies each local fit that is near the best."""

    def _to_peak(self, start: np.ndarray, basis: np.ndarray | None) -> LocalMaximum:
        if self.best.value == -math.inf:
            return self._climb(start, basis, None)
        peak = self._climb(start, basis, ROUGH)
        if not math.isfinite(peak.value):
            return peak
        is_new = self._known(peak) is None or not self.best.verified
        # A rough fit under a constraint may overstate its peak by as much as it leaves.
        margin = 0 if self.region.constraints is None else 2 * ROUGH
        if peak.value > self.best.value - (CONTENDER if is_new else -margin):
            return self._finish(peak)
        counts_rivals = not (self.problem.has_edge or self.starts.has_labels)
        if is_new and math.isnan(peak.gap) and counts_rivals:
            # A rough fit often ends on a plateau, which is not a rival peak.
            if self.region.constraints is not None:
                return self._finish(peak)
            return self._to_rival(peak)
        return replace(peak, value=min(peak.value, self.best.value))

    def _to_rival(self, peak: LocalMaximum) -> LocalMaximum:
        """Verify a lower peak. A climb that has come to a crawl far below the best has stalled."""
        problem = self._watched(self._smooth_peaks)
        while peak.value < self.best.value - RELEVANT:
            before, peak = peak.value, ascend(problem, peak.z, peak.basis, rounds=RIVAL_ROUNDS)
            if peak.gap != math.inf or peak.value < before + RIVAL_GAIN:
                return peak
        return ascend(problem, peak.z, peak.basis)

    def _finish(self, peak: LocalMaximum) -> LocalMaximum:
        """Verify a rough peak, unless it stalls below the best where floats have run out.

        That happens as a Student-t's degrees of freedom grow, and no method could mend it.
        """
        problem = self.problem
        if problem.polished and not (problem.has_edge or self.data.likelihood.kinked):
            self.problem = replace(problem, polished=False)
            peak = self._climb(peak.z, peak.basis, None)
            self.problem = problem
            is_far = (np.abs(peak.z - self.best.z)[problem.box.is_log_scale] > FAR_LOG).any()
            if peak.gap != math.inf or (is_far and peak.value < self.best.value - ROUGH):
                return peak
        return self._climb(peak.z, peak.basis, None)

    def fit_from_peaks(self, peaks: Iterable[LocalMaximum], rows: int) -> None:
        """Fit from peaks that were found on a different number of rows."""
        self.shared = True
        scale = math.sqrt(rows / max(self.data.size, 1))
        for peak in peaks:
            if peak.basis is None or self.region.box.bounded:
                self.local_fit(peak.z, self.starts.basis(self))
            else:
                self.local_fit(peak.z, peak.basis * scale)

    @property
    def is_settled(self) -> bool:
        """Whether the fits so far leave nothing to look for."""
        if not self.region.box.free.any() or is_degenerate(self.data, self.best):
            return True
        one_peak = self.data.likelihood.one_peak and self.region.convex
        return one_peak and self.best.verified and math.isfinite(self.best.value)
