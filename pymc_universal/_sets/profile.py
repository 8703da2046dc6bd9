"""The evidence against each value of one entry, with the other parameters profiled out."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from pymc_universal._core import intervals
from pymc_universal._fit.tolerances import ON_PLATEAU
from pymc_universal._likelihood.bounds import Bounds
from pymc_universal._optimize.problem import LocalMaximum
from pymc_universal._sets.ratios import PLAIN, FullFit, MovingRatio, Ratio, RatioSum
from pymc_universal._sets.tolerances import HOPELESS, NOISY

#: How far out an end of the support is as good as reached, on the logit scale and on the log scale.
#: A constraint cannot hold a function as close to its limit as a parameter can be fixed.
PARAMETER_REACH, FUNCTION_REACH = (25.0, 40.0), (9.0, 15.0)
#: Nats by which the log e-value at the estimate is usually below 0.
AT_ESTIMATE = 2.5
LONGEST_LOG_STEP = 3.0  # of the first step, in a log or a logit
FARTHEST = 1e3  # first steps from the estimate; a set that holds this value is unbounded
#: Standard errors beyond which the tangent may lead nowhere, as from an estimate at infinity.
LONGEST_TANGENT = 30.0
LEVEL = 0.1  # nats within which a likelihood is level
MAX_BISECTIONS = 60


@dataclass(frozen=True)
class Entry:
    """One number in a variable, and the range of its values."""

    name: str
    shape: tuple[int, ...]
    position: int
    lower: float
    upper: float

    def fixed_at(self, value: float) -> dict[str, Bounds]:
        """Return the null that it has this value."""
        return self.between(value, value)

    def between(self, low: float, high: float) -> dict[str, Bounds]:
        """Return the null that it lies in this range."""
        lower, upper = np.full(self.shape, -np.inf), np.full(self.shape, np.inf)
        lower.flat[self.position], upper.flat[self.position] = low, high
        return {self.name: (lower, upper)}

    def left_free(self, bounds: Bounds) -> Bounds:
        """Return some bounds on its variable, less those on this entry."""
        lower, upper = (np.array(end, dtype=float) for end in bounds)
        lower.flat[self.position], upper.flat[self.position] = -np.inf, np.inf
        return lower, upper

    @property
    def is_bounded(self) -> bool:
        """Whether the range has a finite end."""
        return math.isfinite(self.lower) or math.isfinite(self.upper)

    def stretched(self, value: np.ndarray | float) -> np.ndarray:
        """Map the range onto the whole line, by a log or a logit."""
        return intervals.stretched(value, self.lower, self.upper)

    def value(self, t: float) -> float:
        """Invert `stretched`."""
        return intervals.unstretched(t, self.lower, self.upper)


@dataclass(frozen=True)
class EntrySet:
    """The confidence set of one entry.

    Attributes
    ----------
    pieces : numpy.ndarray
        Its disjoint intervals. Shape (n_pieces, 2).
    curve : numpy.ndarray
        Values, and the log e-values found at them on the way. Shape (n_values, 2).
    estimate : float
        The maximum-likelihood value.
    unresolved : int
        How many values were counted as inside because the null could not be maximised there.
    is_exact : bool or None
        True if it inverts an exact p-value. The curve then holds log(1 / p).
    widened : str or None
        Why it was widened to the sandwich's interval, if it was.
    large_sample : tuple of float, or None
        Wald's interval, which has no guarantee, if this set is over twice as wide.
    why_wide : str or None
        The reason for that, and any better route.
    failure : str or None
        Why its search failed, if it did. The set is then the whole range.
    """

    pieces: np.ndarray
    curve: np.ndarray
    estimate: float
    unresolved: int
    is_exact: bool | None = None
    widened: str | None = None
    large_sample: tuple[float, float] | None = None
    why_wide: str | None = None
    failure: str | None = None

    @classmethod
    def whole(cls, entry: Entry, failure: str | None = None) -> "EntrySet":
        """Return the set of an entry about which the data say nothing, or whose search failed."""
        pieces = np.array([[entry.lower, entry.upper]])
        return cls(pieces, np.zeros((0, 2)), math.nan, 0, failure=failure)


@dataclass(frozen=True)
class EntryTest:
    """The test of any value of one entry.

    Attributes
    ----------
    ratios : sequence of Ratio
        The terms of the e-value that need a fit of the null.
    tolerance : float
        The nats by which the evidence at an end of the set may pass the threshold.
    share : float
        The sum of the terms' weights: the entry's share of the error rate.
    invariant : callable or None
        From a value, to the log of the sum of any other terms. NaN if that cannot be computed.
    """

    entry: Entry
    full: FullFit
    ratios: Sequence[Ratio]
    alpha: float
    tolerance: float
    share: float = 1.0
    invariant: Callable[[float], float] | None = None

    @np.errstate(all="ignore")
    def log_e_value(self, bounds: Mapping[str, Bounds]) -> float:
        """Test a null in full. If there are invariant terms, it must fix the entry."""
        profile = Profile(self)
        lower, upper = (end.flat[self.entry.position] for end in bounds[self.entry.name])
        t = float(self.entry.stretched(np.clip(profile.estimate, lower, upper)))
        try:
            return profile.sum_at(t, bounds).searched()
        except Unresolved:
            return -math.inf


@dataclass(frozen=True)
class Approach:
    """How to look for an end, in stretched distances from the estimate.

    Attributes
    ----------
    origin, step : float
        Where the evidence starts to rise, and how much farther the end is likely to be.
    limit : float
        Where the end of the range is as good as reached.
    """

    origin: float
    step: float
    limit: float


def _crossing(
    fall: Callable[[float], float], target: float, near: float, far: float, limit: float
) -> tuple[float, float]:
    """Bracket a distance at which `fall` passes a target. `far` is infinite if it never does."""
    while fall(far) < target:
        if far == limit:
            return far, math.inf
        near, far = far, min(2 * far, limit)
    for _ in range(MAX_BISECTIONS):
        middle = (near + far) / 2
        value = fall(middle)
        near, far = (middle, far) if value < target else (near, middle)
        if 2 / 3 < value / target < 3 / 2:
            return middle, middle
    return near, far


def _along_chord(
    peaks: Mapping[float, LocalMaximum], origin: float, t: float
) -> list[LocalMaximum]:
    """Extend to `t` the line through the peak at `origin` and any before it."""
    before = [other for other in peaks if (other - origin) * (t - origin) < 0]
    if origin not in peaks or not before:
        return []
    last = min(before, key=lambda other: abs(other - origin))
    chord = (peaks[origin].z - peaks[last].z) / (origin - last)
    return [replace(peaks[origin], z=peaks[origin].z + (t - origin) * chord)]


class Unresolved(Exception):
    """The evidence against a value cannot be computed, so it stays in the set."""


class Profile:
    """An entry's log e-value less the threshold, as a function of its stretched value `t`.

    Each fit starts from the nearest earlier one, moved along the likelihood's own profile.

    Attributes
    ----------
    centre, error : float
        The stretched estimate, and its standard error; 0 if there is none.
    depth : float
        The nats by which the evidence is expected to rise from there to an end.
    excesses : dict
        What was last found at each `t`.
    """

    def __init__(self, test: EntryTest) -> None:
        self.test, self.entry, self.full = test, test.entry, test.full
        self.threshold = -math.log(test.alpha)
        self.depth = self.threshold - math.log(test.share) + AT_ESTIMATE
        fit, parameters = test.full.fit, test.full.rows.likelihood.parameters
        self.variable = parameters.variables.get(self.entry.name)
        self.z, self.fixed = fit.z, parameters.nothing_fixed()
        self.estimate = self._value(self.z, self.fixed)
        if fit.lifted:
            self.estimate = self._value(fit.lifted.peak.z, fit.lifted.fixed)
            if self.entry.lower <= self.estimate <= self.entry.upper:
                self.z, self.fixed = fit.lifted.peak.z, fit.lifted.fixed
        self.centre = self.position(self.z)
        self.error, self._direction = self._tangent(fit.peaks[0].basis)
        self._height = test.full.rows.fix(self.fixed)(self.z)[0]
        self.excesses: dict[float, float] = {}
        self.unresolved = 0
        self._last_searched: tuple[float, RatioSum] | None = None
        self._sums: dict[float, RatioSum] = {}
        self._peaks: dict[int, dict[float, LocalMaximum]] = {}
        # The ratios that bear on the sum, with those that were last largest first.
        self._ratios = {n: r for n, r in enumerate(test.ratios) if r.log_numerator > -math.inf}

    def _value(self, z: np.ndarray, fixed: np.ndarray) -> float:
        return float(self.full.values(self.entry.name, z, fixed)[self.entry.position])

    def position(self, z: np.ndarray) -> float:
        """Return the entry's stretched value at a point."""
        return float(self.entry.stretched(self._value(z, self.fixed)))

    def _tangent(self, basis: np.ndarray | None) -> tuple[float, np.ndarray]:
        """Return the standard error of `t`, and how the best `z` changes with `t`."""
        if basis is not None:
            changes = [self.position(self.z + 1e-2 * axis) - self.centre for axis in basis.T]
            slopes = 1e2 * np.nan_to_num(changes, posinf=0, neginf=0)
            if error := float(np.linalg.norm(slopes)):
                return error, basis @ slopes / error**2
        return 0.0, np.zeros(len(self.z))

    def approach(self, side: int) -> Approach:
        """Guess where one end lies, from the likelihood along the profile's tangent.

        An estimate on a boundary or at infinity has a standard error that means nothing. The
        likelihood is then level for a while, and the search starts from where it begins to fall.
        """
        step = math.sqrt(2 * self.depth) * (self.error or 0.01 * abs(self.centre) or 1.0)
        limit = FARTHEST * (step if self.error else max(abs(self.centre), 1.0))
        # Rounding can give such an estimate a tiny error, so the way back always goes past 0.
        limit = max(limit, -2 * side * self.centre)
        if self.entry.is_bounded:
            is_function = self.entry.name in self.full.functions
            in_logits, in_logs = FUNCTION_REACH if is_function else PARAMETER_REACH
            reach = in_logits if math.isfinite(self.entry.upper - self.entry.lower) else in_logs
            limit = reach + max(-side * self.centre, 0)
            step = min(step, LONGEST_LOG_STEP) if self.error else 1.0
        fall = partial(self._fall, side)
        is_elementwise = self.variable and self.variable.kind == "elementwise"
        if not (is_elementwise or self.error) or 1 / 3 < fall(step) / self.depth < 3:
            return Approach(0.0, step, limit)
        level, steep = _crossing(fall, self.depth, 0.0, step, limit)
        if math.isinf(steep):
            return Approach(0.0, limit, limit)
        if math.isinf(fall(steep)):
            # Past the edge of a support, a fit of the other parameters may still find room.
            if fall(level) > LEVEL or level <= min(step, abs(self.centre)):
                return Approach(0.0, step, limit)
            return Approach(0.0, level / 2, level / 2)  # It is level until floats give out.
        gentle = _crossing(fall, self.depth / 9, 0.0, steep, steep)[0]
        origin = max(gentle - (steep - gentle) / 2, 0.0)
        return Approach(origin, steep - origin, limit)

    def _fall(self, side: int, distance: float) -> float:
        """Return the nats that the likelihood loses at a distance along the tangent."""
        rows, fixed = self.full.rows, self.fixed.copy()
        if self.variable and self.variable.kind == "elementwise":
            place = self.variable.natural.start + self.entry.position
            fixed[place] = self.entry.value(self.centre + side * distance)
        return self._height - rows.fix(fixed)(self.z + side * distance * self._direction)[0]

    def _starts(self, t: float, number: int) -> list[list[LocalMaximum]]:
        """List a ratio's starts at `t`, for each peak that earlier fits may have followed."""
        own = self._peaks.get(number, {})
        others = []
        if isinstance(self._ratios.get(number), MovingRatio) and t in self._sums:
            best_fit = self._sums[t].best_fit.peak
            own = {each: peak for each, peak in own.items() if self._is_near(each, t)}
            # Under a constraint, starts are compared by how nearly they meet it, not by value.
            if own and self._sums[t].region.constraints is None:
                others = [best_fit]
            own = own or {t: best_fit}
        known = {self.centre: LocalMaximum(self.z, 0.0)} | own
        nearest = min(known, key=lambda other: abs(other - t))
        origins = [nearest]
        if not self.full.rows.likelihood.one_peak:
            # The fits on the two sides may have followed different peaks.
            opposite = [other for other in own if (other < t) != (nearest < t)]
            origins += sorted(opposite, key=lambda other: abs(other - t))[:1]
        starts = [[replace(known[k], z=known[k].z + (t - k) * self._direction)] for k in origins]
        if nearest not in own:
            starts[0] = self._with_own_peak(starts[0][0], number, t)
        if not self._is_near(nearest, t):
            rivals = [*self.full.fit.peaks[1:], *self.full.fit.equivalent_modes]
            starts[0] += [known[nearest], *(replace(each, basis=None) for each in rivals)]
        elif abs(t - nearest) > LONGEST_TANGENT * self.error > 0:
            starts[0].append(known[nearest])
        if number == PLAIN:
            # Far from the estimate the profile may have turned, so its chords are followed too.
            for k, branch in zip(origins, starts, strict=True):
                branch += _along_chord(own, k, t)
        starts[0] += others
        return starts

    def _with_own_peak(self, start: LocalMaximum, number: int, t: float) -> list[LocalMaximum]:
        """Add to a start the unrestricted fit to a ratio's own rows, if any, moved to `t`."""
        ratio = self._ratios.get(number)
        peak = ratio.peak() if ratio and ratio.peak else None
        if peak is None:
            return [start]
        moved = peak.z + (t - self.position(peak.z)) * self._direction
        return [replace(peak, z=moved), replace(start, basis=peak.basis)]

    def _is_near(self, t: float, other: float) -> bool:
        return abs(t - other) <= abs(t - self.centre) / 2

    def sum_at(self, t: float, bounds: Mapping[str, Bounds] | None = None) -> RatioSum:
        """Return the sum against a null, by default that of the value at `t`."""
        if t not in self._sums:
            test, entry = self.test, self.entry
            bounds = bounds or entry.fixed_at(entry.value(t))
            known = -math.inf
            if test.invariant:
                known = test.invariant(float(bounds[entry.name][0].flat[entry.position]))
            if math.isnan(known):
                raise Unresolved
            starts = partial(self._starts, t)
            self._sums[t] = RatioSum(
                self.full, self._ratios, bounds, self.threshold, test.tolerance, starts, known
            )
        return self._sums[t]

    def local(self, t: float, enough: float = HOPELESS) -> float:
        """Return the excess by local fits, which overstate it. They may stop at `enough`."""
        total = self.sum_at(t).local(self.threshold + enough, self.threshold)
        return self._record(t, total)

    def local_again(self, t: float) -> float:
        """Fit a value anew, from any better peak that its neighbours have found since."""
        del self._sums[t]
        for peaks in self._peaks.values():
            peaks.pop(t, None)
        return self.local(t)

    def searched(self, t: float, enough: float = 0.0) -> float:
        """Return a lower bound on the excess, whose searches may stop at `enough`."""
        found = self.sum_at(t)
        before = found.n_unresolved
        if self._last_searched and 5 * abs(t - self._last_searched[0]) < abs(t - self.centre):
            found.near = self._last_searched[1].near  # Its survey of the null is costly.
        else:
            self._last_searched = t, found
        excess = self._record(t, found.searched(self.threshold + enough))
        if excess < 0:
            self.unresolved += found.n_unresolved > before
            # The local fits elsewhere may have missed the peak that the search found.
            self._sums = {t: found}
            for number, peaks in self._peaks.items():
                self._peaks[number] = {k: v for k, v in peaks.items() if k == t} or peaks
        return excess

    def _record(self, t: float, total: float) -> float:
        found = self._sums[t]
        for number, peak in found.peaks.items():
            if math.isfinite(peak.value):
                self._peaks.setdefault(number, {})[t] = peak
        order = sorted(self._ratios, key=lambda number: -found.logs.get(number, -math.inf))
        self._ratios = {n: self._ratios[n] for n in order if n not in found.unbounded}
        if total >= self.threshold and self._has_lost_digits(t):
            raise Unresolved
        self.excesses[t] = float(np.clip(total - self.threshold, -HOPELESS, HOPELESS))
        return self.excesses[t]

    def _has_lost_digits(self, t: float) -> bool:
        """Tell whether a covariance's scale has grown so far that its noise is lost in rounding."""
        likelihood, found = self.full.rows.likelihood, self._sums[t]
        if likelihood.is_product or not likelihood.nonlinear_in or not found.logs:
            return False
        if self.entry.is_bounded and t - self.centre > ON_PLATEAU:
            return True
        growth = found.peaks[max(found.logs, key=found.logs.__getitem__)].z - self.z
        return (growth[likelihood.parameters.is_log_scale] > ON_PLATEAU).any() and self.is_noisy(t)

    def is_noisy(self, t: float) -> bool:
        """Tell whether steps too short to bend the likelihood move it enough to mislead a fit."""
        found = self.sum_at(t)
        if not found.logs:
            return False
        number = max(found.logs, key=found.logs.__getitem__)
        objective, z = found.objectives[number].fix(found.region.fixed), found.peaks[number].z
        step = 1e-9 * (1 + np.abs(z))
        points = [found.region.box.clip(z + k * step) for k in (-1, 0, 1, 2)]
        values = [objective(point)[0] for point in points]
        if -math.inf in values:
            return any(map(objective.fails, points))  # Otherwise it is the edge of a support.
        return not np.abs(np.diff(values, 2)).max() < NOISY
