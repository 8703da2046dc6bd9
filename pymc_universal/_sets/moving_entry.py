"""The set of one entry, from numerators that move with the null."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np
from scipy import optimize

from pymc_universal._core.errors import NullFitError
from pymc_universal._core.seeds import NULL_FIT, seeded_rng
from pymc_universal._fit.denominator.search import HighEnough, RoughSearch
from pymc_universal._fit.denominator.supremum import Supremum, supremum
from pymc_universal._fit.tolerances import ON_PLATEAU
from pymc_universal._likelihood.bounds import Bounds
from pymc_universal._likelihood.interface import Likelihood, Subset
from pymc_universal._likelihood.region import Quantity, Region
from pymc_universal._optimize.problem import LocalMaximum, Problem
from pymc_universal._sets import inversion
from pymc_universal._sets.profile import MARGIN, Entry, EntrySet, Profiler
from pymc_universal._universal import steps
from pymc_universal._universal.moving import MovingTest
from pymc_universal._universal.paths import PastFit
from pymc_universal._universal.ratio import RIPPLE, InverseEValue
from pymc_universal._universal.steps import Tested

#: Standard errors from the estimate at which an end is sought. The first is about where it lies.
DISTANCES = (3.3, 4.5, 7.0, 12.0, 30.0, 100.0)
REMOTE = 12.0  # standard errors, beyond which a walk checks that its fits are more than rounding
#: Validity: multiples of an end's distance at which values must be rejected too.
BEYOND = (1.5, 3.0)
#: Validity: nats, with 3 more for each parameter, by which a peak is too low to hold a piece.
OUTCLASSED = 25
PRECISION = 2e-3  # standard errors, by which an end errs outward
WALK = 1e-3  # nats that a fit on the way to an end may leave
#: Nats short of the threshold at which a search for evidence, and a local fit, may stop.
NOT_REJECTED, WELL_INSIDE = 0.01, 3.0
SLOPE = 3.0  # nats by which log e rises over one standard error, near an end
MAX_SECANTS = 4
MAX_SEARCHES = 4  # for one end, each of which found a lower e-value than the local fits had


def as_tested(entry: Entry, functions: Mapping[str, Quantity]) -> Tested:
    """Describe an entry as a quantity to step along, whatever value it is tested for."""
    nowhere = np.full(1, np.nan)
    return Tested(
        entry.name, np.array([entry.position]), nowhere, nowhere, functions.get(entry.name)
    )


@dataclass(frozen=True)
class MovingEntry(Profiler):
    """Profiles minus log e as the split test profiles a likelihood."""

    entry: Entry
    ratio: InverseEValue
    method: ClassVar[str] = MovingTest.method
    is_searched: ClassVar[bool] = True

    @cached_property
    @np.errstate(all="ignore")
    def _line(self) -> tuple[PastFit, np.ndarray]:
        """The fit to all the data, and the step from it that raises the entry by one error."""
        z, fixed = self.full_fit.point(self.region({}))
        basis = self.full_fit.peaks[0].basis
        root = self.ratio.paths[0].fits[-1].root if basis is None else basis
        fit = PastFit(z, fixed, root, 1.0, 1.0, [])
        return fit, root @ steps.direction(
            as_tested(self.entry, self.functions), self.likelihood.parameters, fit
        )

    def point_at(self, distance: float) -> np.ndarray:
        """Return the point that many standard errors along that line."""
        fit, step = self._line
        return self.likelihood.parameters.box.clip(fit.z + distance * step)

    def value_at(self, distance: float) -> float:
        """Return the entry's value there; or on its tangent, if it does not keep rising."""
        if self._keeps_rising:
            return self._on_line(distance)
        here, slope = self._on_line(0), (self._on_line(0.1) - self._on_line(-0.1)) / 0.2
        return float(np.clip(here + distance * slope, self.entry.lower, self.entry.upper))

    def _on_line(self, distance: float) -> float:
        return float(self.values(self.entry.name, self.point_at(distance))[self.entry.position])

    @cached_property
    @np.errstate(all="ignore")
    def _keeps_rising(self) -> bool:
        """False for a quantity that turns back along the line, as a product does."""
        values = [self._on_line(k) for k in sorted(side * k for side in (1, -1) for k in DISTANCES)]
        return not (np.diff(values) < 0).any()

    @cached_property
    @np.errstate(all="ignore")
    def _sides(self) -> dict[int, InverseEValue]:
        """For values below and above the estimate, the terms that matter where the set ends."""
        ratio = self.ratio.fix(self._line[0].fixed)
        return {side: ratio.pruned(self.point_at(side * DISTANCES[0])) for side in (1, -1)}

    def rows(self, number: int, bounds: Mapping[str, Bounds]) -> Subset:
        """Return minus log e, with the terms for the side that a null lies on."""
        lower = bounds[self.entry.name][0].flat[self.entry.position]
        return self._sides[1 if lower > self.value_at(0) else -1]

    def invert(self) -> EntrySet:
        """Find the set. One that may be in pieces is searched for as the split test's is."""
        return self.interval() or inversion.invert(self, self.entry)

    @np.errstate(all="ignore")
    def interval(self) -> EntrySet | None:
        """Walk out to each end, unless the set may be something other than an interval."""
        quantity, fit = self.functions.get(self.entry.name), self.full_fit
        values = np.array([self.value_at(k) for k in (-7, -3, -1, 0, 1, 3, 7)])
        is_regular = _stands_alone(fit, self.likelihood) and not (quantity and quantity.quotient)
        walk = _Walk(self)
        if not (is_regular and (np.diff(values) > 0).all() and walk.excess(0.0) < 0):
            return None
        pieces = np.array([[walk.end(-1, self.entry.lower), walk.end(1, self.entry.upper)]])
        curve = np.array([(self.value_at(k), e) for k, e in sorted(walk.seen.items())])
        curve[:, 1] -= math.log(self.alpha)
        return EntrySet(pieces, curve, self.value_at(0), walk.unresolved)


def _stands_alone(fit: Supremum, likelihood: Likelihood) -> bool:
    """Tell whether a fit has no other peak near enough its height to hold a piece of a set."""
    best, is_log_scale = fit.peaks[0], likelihood.parameters.is_log_scale
    rivals = [
        peak
        for peak in fit.peaks[1:]
        if peak.value > best.value - OUTCLASSED - 3 * len(best.z)
        and not (np.abs(peak.z - best.z)[is_log_scale] > ON_PLATEAU).any()
    ]
    return not (rivals or fit.twins or fit.lifted)


def _is_noisy(problem: Problem, z: np.ndarray) -> bool:
    """Tell whether steps too short to bend a likelihood move it enough to mislead a walk."""
    step = 1e-9 * (1 + np.abs(z))
    values = [problem.objective(problem.box.clip(z + k * step))[0] for k in (-1, 0, 1, 2)]
    return not np.abs(np.diff(values, 2)).max() < NOT_REJECTED


class _OutOfDigits(Exception):
    """The fits have followed a ridge, as of a kernel's two scales, until floats ran out."""


class _Walk:
    """Finds the ends by local fits, which overstate the evidence, and confirms each by a search."""

    def __init__(self, test: MovingEntry) -> None:
        self.test, self.rng = test, seeded_rng(test.seed, NULL_FIT)
        self.level = -math.log(test.alpha) - float(test.log_numerators[0])
        self.seen: dict[float, float] = {}
        self.fits: dict[float, LocalMaximum] = {}
        self.unresolved = 0

    def _problem(self, distance: float) -> tuple[Subset, Region]:
        bounds = self.test.entry.fixed_at(self.test.value_at(distance))
        return self.test.rows(0, bounds), self.test.region(bounds)

    def excess(self, distance: float) -> float:
        """Return an upper bound on the log e-value at that distance, less the threshold."""
        if distance not in self.seen:
            search = RoughSearch(*self._problem(distance), self.rng, -self.level - MARGIN)
            start, basis = self.test.point_at(distance), None
            if same_side := [k for k in self.fits if k * distance > 0]:
                nearest = min(same_side, key=lambda k: abs(k - distance))
                start = start + self.fits[nearest].z - self.test.point_at(nearest)
                if not search.region.box.bounded:
                    basis = self.fits[nearest].basis
            search.rough, search.ceiling = WALK, WELL_INSIDE - self.level
            try:
                search.local_fit(start, basis)
                peak = search.best
            except HighEnough as passed:
                peak = replace(passed.args[0], basis=basis)
            self.fits[distance] = peak
            # The search that confirms an end allows for kinks, and the walk must expect it to.
            excess = -peak.value - RIPPLE * self.test.likelihood.kinked - self.level
            self.seen[distance] = float(np.clip(excess, -MARGIN, MARGIN))
            if distance and self._is_out_of_digits(peak.z):
                raise _OutOfDigits
            if excess < 0 and abs(distance) > REMOTE and _is_noisy(search.problem, peak.z):
                raise _OutOfDigits
        return self.seen[distance]

    def _is_out_of_digits(self, z: np.ndarray) -> bool:
        """Tell whether a covariance's scale has grown so far that its noise is lost in rounding."""
        likelihood = self.test.likelihood
        parameters = likelihood.parameters
        grown = np.where(parameters.is_log_scale, z - self.test.full_fit.z, 0) > ON_PLATEAU
        curved = (parameters.variables[name].unconstrained for name in likelihood.curved_in)
        return not likelihood.is_product and any(grown[at].any() for at in curved)

    def _is_rejected(self, distance: float) -> bool:
        if self.excess(distance) < 0:
            return False
        rows, region = self._problem(distance)
        near = self.test.near(region)
        guides = near.peaks if self.test.likelihood.curved_in else near.peaks[:1]
        near = replace(near, peaks=[self.fits[distance], *guides])
        try:
            fit = supremum(rows, region, self.rng, near, ceiling=NOT_REJECTED - self.level)
        except NullFitError:
            self.unresolved += 1
            self.seen[distance] = -MARGIN  # A value that cannot be tested stays in the set.
            return False
        excess = -fit.log_likelihood - self.level
        if excess < 0:
            # The local fits beyond here had missed this peak, so they start again from it.
            for stale in [k for k in self.seen if k / distance > 1]:
                del self.seen[stale], self.fits[stale]
            self.fits[distance] = peak = fit.peaks[0]
            self.seen[distance] = float(np.clip(-peak.value - self.level, -MARGIN, -WALK))
        return excess >= 0

    def end(self, side: int, limit: float) -> float:
        """Return the end on one side, or `limit` if no value there is shown to be rejected."""
        try:
            return self._end(side, limit)
        except _OutOfDigits:
            self.unresolved += 1
            return limit

    def _end(self, side: int, limit: float) -> float:
        inside = 0.0
        for _ in range(MAX_SEARCHES):
            end = None if inside else self._by_secants(side)
            end = end or self._by_bracketing(side, inside)
            if end is None:
                return limit
            if not self._is_rejected(end):
                inside = end
            elif kept := [end * each for each in BEYOND if self.excess(end * each) < 0]:
                inside = kept[-1]
            else:
                return self.test.value_at(end)
        rejected = (k for k in DISTANCES if k > abs(inside) and self._is_rejected(side * k))
        return next((self.test.value_at(side * k) for k in rejected), limit)

    def _by_secants(self, side: int) -> float | None:
        """Find an end in a few fits, if log e rises about as steadily as a Normal model's does."""
        distance, slope = DISTANCES[0], SLOPE
        excess = self.excess(side * distance)
        for _ in range(MAX_SECANTS):
            step = (PRECISION * slope - excess) / slope
            if not (abs(step) < 1.5 and DISTANCES[0] / 2 < distance + step):
                return None
            distance, before = distance + step, excess
            excess = self.excess(side * distance)
            if PRECISION * slope / 4 < excess < 2 * PRECISION * slope:
                return side * distance
            slope = (excess - before) / step if abs(step) > 10 * PRECISION else slope
            if not SLOPE / 3 < slope < 3 * SLOPE:
                return None
        return None

    def _is_at_limit(self, distance: float) -> bool:
        """Tell whether a value is as good as the end of its range."""
        limit = self.test.entry.lower if distance < 0 else self.test.entry.upper
        left, whole = (abs(self.test.value_at(k) - limit) for k in (distance, 0))
        return left < whole * math.exp(-ON_PLATEAU)

    def _by_bracketing(self, side: int, inside: float) -> float | None:
        """Find an end beyond a distance that is inside the set, if there is one."""
        for outside in (side * k for k in DISTANCES if k > abs(inside)):
            if self.excess(outside) >= 0:
                break
            if self._is_at_limit(outside):
                return None
            inside = outside
        else:
            return None
        if not inside and self.excess(outside * 0.8) < 0:
            inside = outside * 0.8
        return optimize.brentq(self.excess, inside, outside, xtol=PRECISION / 2) + side * PRECISION
