"""The set of values of one entry that its test does not reject.

The search is on a scale that makes the entry's range the whole line. It starts from the estimate,
and from every other peak of the likelihood. From each start that is not rejected it steps outward
to an end, which local fits locate and a full search confirms. Values beyond each end are then
tried, and any that is not rejected is a new start.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np
from scipy import optimize

from pymc_universal._core import intervals
from pymc_universal._fit.tolerances import ON_PLATEAU
from pymc_universal._sets import tolerances
from pymc_universal._sets.profile import EntrySet, EntryTest, Profile, Unresolved
from pymc_universal._sets.ratios import MovingRatio

GROWTH = 3.0  # the most by which a step outward multiplies the distance from the start
LEVEL_GROWTH, LEVEL = 30.0, 0.1  # the same, where the evidence has changed by under so many nats
SLOW = 0.8  # of the last miss
JUMP = 1.5  # nats; with both ends of a narrow bracket so far off, a local fit may have failed
MAX_PIECES = 200  # with more, the evidence is noise, and the set is the whole range
MAX_STEPS = 80
MAX_LOCAL_ENDS = 4  # that a search may refute, before each value is searched
MAX_MISSES = 3  # of those that it finds to be far inside, after which the end is given up
MAX_UNRESOLVED = 3  # values on the way to one end, after which it is given up
COARSE = 0.3  # nats; the tolerance of an end that is found by searches alone


@np.errstate(all="ignore")
def invert(test: EntryTest, wanted: tuple[float, float] = (-math.inf, math.inf)) -> EntrySet:
    """Find one entry's confidence set, at least within the `wanted` range. Ends err outward."""
    entry = test.entry
    if not test.full.rows.likelihood.depends_on_parameters:
        return EntrySet.whole(entry)
    profile = Profile(test)
    inversion = _Inversion(profile)
    if inversion.jumps is None:
        pieces = inversion.integers()
    else:
        stretched = inversion.pieces(wanted)
        pieces = np.array([entry.value(t) for t in stretched.ravel()]).reshape(-1, 2)
    curve = [(entry.value(t), e + profile.threshold) for t, e in sorted(profile.excesses.items())]
    return EntrySet(pieces, np.reshape(curve, (-1, 2)), profile.estimate, profile.unresolved)


class _Inversion:
    """Finds the pieces of a set, in stretched values.

    Attributes
    ----------
    jumps : numpy.ndarray or None
        The coordinates at which the likelihood jumps; None for an integer.
    rejected : set
        The values that a search has rejected.
    limits : dict
        For each side, -1 or 1, the value at which the end of the range is as good as reached.
    """

    def __init__(self, profile: Profile) -> None:
        self.profile, self.entry, self.full = profile, profile.entry, profile.full
        self.likelihood = self.full.rows.likelihood
        self.function = self.full.functions.get(self.entry.name)
        self.jumps: np.ndarray | None = np.zeros(0)
        if profile.variable is not None:
            self.coordinate = profile.variable.unconstrained.start + self.entry.position
            self.jumps = self.likelihood.parameters.discontinuities.get(self.coordinate, self.jumps)
        self.rejected: set[float] = set()
        self.approaches = {side: profile.approach(side) for side in (-1, 1)}
        self.steps = {side: each.step for side, each in self.approaches.items()}
        self.limits = {s: profile.centre + s * each.limit for s, each in self.approaches.items()}

    def integers(self) -> np.ndarray:
        """Test every value. Return the runs that are not rejected, in shape (n_pieces, 2)."""
        values = np.arange(self.entry.lower, self.entry.upper + 1)
        is_inside = []
        for value in values.tolist():
            t = float(self.entry.stretched(value))
            self.profile.sum_at(t, self.entry.fixed_at(value))
            is_inside.append(not self._rejects(t))
        edges = np.flatnonzero(np.diff(np.r_[False, is_inside, False])).reshape(-1, 2)
        return np.c_[values[edges[:, 0]], values[edges[:, 1] - 1]]

    def pieces(self, wanted: tuple[float, float]) -> np.ndarray:
        """Return the pieces, in shape (n_pieces, 2). Outside `wanted`, no end is sought."""
        hints = self._hints()
        for side, approach in self.approaches.items():
            if not self.entry.is_bounded:
                # Another peak may be any number of standard errors away.
                farthest = max(side * t for t in [self.profile.centre, *hints])
                self.limits[side] = side * (farthest + approach.limit)
        candidates = [self._centre(), *map(self._within_limits, hints)]
        starts = [t for t in dict.fromkeys(candidates) if not self._rejects(t)]
        pieces: list[tuple[float, float]] = []
        while starts:
            start = starts.pop(0)
            if any(low <= start <= high for low, high in pieces):
                continue
            if len(pieces) == MAX_PIECES:
                return np.array([[-math.inf, math.inf]])
            ends = []
            for (side, approach), edge in zip(self.approaches.items(), wanted, strict=True):
                if side * self.entry.value(start) > side * edge:
                    ends.append(side * math.inf)
                    continue
                origin = start + side * approach.origin * (start == self.profile.centre)
                ends.append(self._end(origin, side, is_main=not pieces))
                if not self._is_convex():
                    starts += self._beyond(origin, ends[-1])
            pieces.append((ends[0], ends[1]))
        return intervals.union(np.reshape(pieces, (-1, 2)))

    def _rejects(self, t: float) -> bool:
        try:
            if self.profile.local(t, enough=0.0) >= 0 and self.profile.searched(t) >= 0:
                self.rejected.add(t)
        except Unresolved:
            self.profile.unresolved += 1
        return t in self.rejected

    def _centre(self) -> float:
        """Return the estimate, or if that is rejected, the best value near it."""
        centre = self.profile.centre
        if not self._rejects(centre):
            return centre
        # The numerators disagree with the fit to all the data, but some value nearby may pass.
        span = [self._within_limits(centre + side * 2 * self.steps[side]) for side in (-1, 1)]
        options = {"xatol": (span[1] - span[0]) / 100}
        try:
            return optimize.minimize_scalar(self.profile.local, bounds=span, options=options).x
        except Unresolved:
            return centre

    def _within_limits(self, t: float) -> float:
        return float(np.clip(t, self.limits[-1], self.limits[1]))

    def _is_convex(self) -> bool:
        """Tell whether each ratio is known to fall and then rise, as the entry grows."""
        test, function = self.profile.test, self.function
        if test.invariant or any(isinstance(ratio, MovingRatio) for ratio in test.ratios):
            return False
        is_simple = function is None or (function.affine and not function.quotient)
        parameters = self.likelihood.parameters
        return is_simple and self.likelihood.one_peak and not parameters.discontinuities

    def _hints(self) -> list[float]:
        """List the places, other than the estimate, where a piece might be."""
        profile, entry, fit = self.profile, self.entry, self.full.fit
        if self._is_convex():
            return []
        has_labels = self.full.rows.starts().has_labels
        best, is_log_scale = fit.peaks[0], self.likelihood.parameters.is_log_scale
        lowest = best.value - tolerances.OUTCLASSED - tolerances.OUTCLASSED_EACH * len(best.z)
        hints = []
        for peak in (*fit.peaks, *fit.equivalent_modes):
            has_run_off = (np.abs(peak.z - best.z)[is_log_scale] > ON_PLATEAU).any()
            if has_labels:
                # Labels can be exchanged, so an entry may take any of its siblings' values.
                siblings = self.full.values(entry.name, peak.z, profile.fixed)
                hints += entry.stretched(siblings[: tolerances.MAX_SIBLINGS]).tolist()
            elif peak.value > lowest and not has_run_off:
                hints.append(profile.position(peak.z))
        if has_labels and math.isfinite(entry.upper - entry.lower):
            hints += [-3.0, -1.5, 0.0, 1.5, 3.0]
        if self.function and self.function.quotient and not entry.is_bounded:
            hints += [0.0, *np.outer([1, -1], profile.centre * 3.0 ** np.arange(-6, 4)).flat]
        if self.jumps is not None and len(self.jumps):
            edges = np.r_[self.jumps[0] - 2, self.jumps, self.jumps[-1] + 2]
            is_own = np.arange(len(fit.z)) == self.coordinate
            middles = (edges[1:] + edges[:-1]) / 2
            hints += [profile.position(np.where(is_own, middle, fit.z)) for middle in middles]
        return sorted(filter(math.isfinite, hints), key=lambda t: abs(t - profile.centre))

    def _beyond(self, start: float, end: float) -> Iterator[float]:
        """Yield the first value beyond an end that local fits do not reject, if there is one."""
        # A quotient may come back from a pole, however far gone it is.
        may_return = self.function is not None and self.function.quotient
        for count, multiple in enumerate(tolerances.BEYOND if math.isfinite(end) else (), 1):
            t = self._within_limits(start + multiple * (end - start))
            is_last = count >= tolerances.ALWAYS_TRIED and not may_return
            try:
                excess = self.profile.local(t, tolerances.HOPELESS if is_last else 0.0)
            except Unresolved:
                return  # Far enough out, any link overflows. That is no sign of a piece.
            if excess < 0:
                yield t
            if excess < 0 or t in self.limits.values():
                return
            if is_last and excess >= tolerances.HOPELESS:
                return

    def _end(self, start: float, side: int, is_main: bool) -> float:
        """Return the end of the piece that holds `start`; infinite if none is found.

        If it cannot be located, that is the nearest value that is known to be rejected.
        """
        profile, tolerance = self.profile, self.profile.test.tolerance
        inside, least, unresolved = start, 0.0, profile.unresolved
        misses = 0

        def by_search(t: float) -> float:
            if not is_main or profile.unresolved - unresolved >= MAX_UNRESOLVED:
                raise Unresolved
            return profile.searched(t, COARSE) if profile.local(t, 0.0) >= 0 else -1.0

        try:
            for _ in range(MAX_LOCAL_ENDS if is_main else MAX_LOCAL_ENDS // 2):
                end = self._root(profile.local, start, inside, side, least, tolerance)
                if math.isinf(end):
                    return end
                is_remote = abs(end - start) > tolerances.REMOTE * self.steps[side]
                if is_remote and profile.is_noisy(end):
                    raise Unresolved
                if self._rejects(end):
                    return end
                inside = end
                if profile.excesses[end] < -JUMP:
                    misses += 1
                    if self._is_open(end, side, misses):
                        return side * math.inf
                    # Local fits stop at a prior's bound, so past one only a search finds the end.
                    if misses == MAX_MISSES and not profile.full.fit.lifted:
                        raise Unresolved
                if profile.sum_at(end).has_failures:
                    break
                if profile.local(end) > -COARSE:
                    # Local fits fall a little short at a kink, so the next root allows for that.
                    least = 2 * least + tolerance / 2
            end = self._root(by_search, start, inside, side, 0.0, COARSE)
        except Unresolved:
            profile.unresolved += 1
            return self._next_rejected(inside, side)
        self.rejected.add(end)
        return end

    def _is_open(self, t: float, side: int, misses: int) -> bool:
        """Tell whether the end of the range stays in the set, with no rejection on the way.

        Where local fits keep missing, that spares a search at each step toward it. At the first
        miss it must be shown to be inside, since far enough out any link overflows.
        """
        if math.isfinite(self._next_rejected(t, side)):
            return False
        profile, limit = self.profile, self.limits[side]
        before = profile.unresolved
        if self._rejects(limit):
            return False
        if misses == 1 and profile.unresolved > before:
            profile.unresolved = before
            return False
        return True

    def _next_rejected(self, t: float, side: int) -> float:
        ahead = [side * each for each in self.rejected if side * each > side * t]
        return side * min(ahead, default=math.inf)

    def _root(
        self,
        excess_at: Callable[[float], float],
        start: float,
        inside: float,
        side: int,
        least: float,
        tolerance: float,
    ) -> float:
        """Find a value beyond `inside` whose excess is just above `least`.

        The secants are of the root of the rise from `start`, which for a regular parameter is
        nearly linear in the distance.
        """
        depth, step = self.profile.depth, self.steps[side]
        limit = abs(self.limits[side] - start)
        near = abs(inside - start)
        outside = self._next_rejected(inside, side)
        far = abs(outside - start)
        aim = 0.7 * tolerance
        target = math.sqrt(depth + least + aim)
        points = [(0.0, 0.0)]
        distance = step
        below = above = 0.0  # the excesses at the two ends of the bracket
        if near:
            below = min(self.profile.local(inside), -tolerance)
            points.append((near, math.sqrt(max(depth + below, 0))))
        previous, growth = math.inf, GROWTH
        is_slow = is_refitted = is_jump_real = False
        for _ in range(MAX_STEPS):
            if len(points) > 1:
                (second, high), (first, low) = sorted(points, key=lambda p: abs(p[1] - target))[:2]
                distance = second + (target - high) * (second - first) / np.float64(high - low)
            if is_slow or growth > GROWTH or not near < distance < far:
                distance = (near + far) / 2
            distance = min(distance, max(growth * near, step), limit)
            t = self._within_limits(start + side * float(distance))
            excess = excess_at(t) - least
            if 0.4 * tolerance <= excess <= tolerance:
                return t
            if excess > tolerance:
                far, outside, above = distance, t, excess
            elif distance == limit:
                return t if excess >= 0 else side * math.inf
            else:
                near, below = distance, excess
            is_level = excess < -1 and abs(excess - previous) < LEVEL and not self.entry.is_bounded
            growth = LEVEL_GROWTH if is_level else GROWTH
            # A secant that has hardly cut the miss gives way to one bisection, or one full growth.
            is_slow = not is_slow and abs(excess - aim) > SLOW * abs(previous - aim)
            previous = excess
            is_narrow = far - near < max(step, near) / 32
            if is_narrow and below < -JUMP and not (is_refitted or outside in self.rejected):
                is_refitted = True
                if self.profile.local_again(outside) < 0:
                    break
            if is_narrow and min(above, -below) > JUMP and not is_jump_real:
                is_jump_real = self._rejects(outside)
                if not is_jump_real:
                    break
            # At a jump no value is just above the threshold, and the bracket closes instead.
            # An estimate that has run off makes both distances huge, so the value counts too.
            if far - near < tolerance * min(step, far, max(abs(t), 1.0)) / 20:
                break
            points.append((distance, math.sqrt(max(depth + least + excess, 0))))
        return outside
