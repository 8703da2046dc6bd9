"""Fieller's test of a ratio whose divisor can take either sign.

The ratio is r where `top − r · bottom` is 0, and that gap has no pole. So its exact tails serve,
whichever kind they are. The set is an interval, all but an interval, or the whole line.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Self

import numpy as np
from scipy import optimize, special

from pymc_universal._core import intervals
from pymc_universal._exact.coordinates import EntryValue
from pymc_universal._exact.tests import EntryTails, PValue
from pymc_universal._fit.denominator.supremum import Supremum
from pymc_universal._model.prepare.comparison import Comparison

#: Multiples of the critical value, which are tried in turn as the distance to an end.
REACHES = 1.15, 1.6, 2.5, 6.0, 30.0, 1e4
#: The standard errors within which an end is found: in closed form, and otherwise.
FINE, COARSE = 1e-10, 0.02

#: A top and a bottom, which stand for their ratio and its gap.
Direction = tuple[float, float]
#: Those whose gaps are the top itself and the bottom itself, and one with nothing special about it.
TOP, BOTTOM, ARBITRARY = (0.0, 1.0), (-1.0, 0.0), (0.7, 1.1)


def gap(ratio: EntryValue, direction: Direction) -> EntryValue:
    """Return the entry that is 0 where a ratio's parts lie along a direction."""
    assert ratio.quantity is not None
    (top, bottom), size = direction, math.hypot(*direction)
    return replace(ratio, source=ratio.quantity.combined(bottom / size, -top / size), is_own=False)


@dataclass(frozen=True)
class Fieller(EntryTails):
    """The tests and the set of a ratio. `tails` is an arbitrary gap's.

    Attributes
    ----------
    tails_of : callable
        From a direction to its gap's tests, if that has any.
    fit : Supremum or None
        That of all the data. It only guides the search for a set's ends.
    points : numpy.ndarray
        Any two sets of natural values. Shape (2, n_natural).
    """

    ratio: EntryValue
    tails_of: Callable[[Direction], EntryTails | None]
    fit: Supremum | None
    points: np.ndarray

    @classmethod
    def of(
        cls,
        ratio: EntryValue,
        comparison: Comparison,
        tests: Callable[[EntryValue], EntryTails | None],
    ) -> Self | None:
        """Describe an entry whose only pole is where its bottom is 0. `tests` gives any gap's."""
        assert ratio.quantity is not None
        (divisor, position), *others = ratio.quantity.poles([ratio.position])
        parameters = comparison.null.likelihood.parameters
        moves = 0.3 * np.sin(np.outer([1.3, 2.3], 1 + np.arange(len(parameters.base))))
        points = np.array(
            [parameters.natural(z, parameters.nothing_fixed()) for z in parameters.base + moves]
        )
        pole, bottom = replace(ratio, source=divisor, position=position), gap(ratio, BOTTOM)
        if others or not all(math.isclose(pole(each), bottom(each)) for each in points):
            return None
        if (found := tests(gap(ratio, ARBITRARY))) is None:
            return None

        def tails_of(direction: Direction) -> EntryTails | None:
            return tests(gap(ratio, direction))

        fit = comparison.full_fit
        return cls(found.tails, found.method, found.robust, ratio, tails_of, fit, points)

    @property
    def may_be_cut(self) -> bool:
        """False, since a set that has no end is no sign of a failed search."""
        return False

    @property
    @np.errstate(all="ignore")
    def estimate(self) -> float:
        """The ratio of the two parts' own estimates."""
        return float(np.divide(self._estimate(TOP), self._estimate(BOTTOM)))

    def _estimate(self, direction: Direction) -> float:
        found = self.tails_of(direction)
        return found.estimate if found else self._constant(direction)

    def _constant(self, direction: Direction) -> float:
        """Return a gap that no parameter moves, such as the top of `1 / x`. Any other is NaN."""
        value, (first, second) = gap(self.ratio, direction), self.points
        return value(first) if value(first) == value(second) else math.nan

    def for_range(self, low: float, high: float) -> Self:
        """Keep only the gaps that one null needs, so that no model goes with it to a worker."""
        needed = TOP, BOTTOM, self._direction(low), self._direction(high)
        return replace(self, tails_of={each: self.tails_of(each) for each in needed}.get)

    def _test(self, direction: Direction, sign: int, log_e_value: float = 0.0) -> PValue:
        """Test at half the level that a gap is 0 or has this sign; with a `sign` of 0, is 0."""
        low, high = -math.inf if sign < 0 else 0.0, math.inf if sign > 0 else 0.0
        if found := self.tails_of(direction):
            return found.test(low, high, 2, log_e_value)
        constant = self._constant(direction)
        is_kept = math.isnan(constant) or low <= constant <= high
        return PValue(float(is_kept), lambda natural: float(is_kept))

    def _direction(self, value: float) -> Direction:
        return (math.copysign(1, value), 0.0) if math.isinf(value) else (value, 1.0)

    def test(self, low: float, high: float, n_sides: int, log_e_value: float = 0.0) -> PValue:
        """Test the null that the entry is in a range.

        That is a cone for each sign of the divisor. Validity: a cone has two faces even if an end
        is infinite, so they share the error rate whatever `n_sides` is.
        """
        if low == high:
            return self._test(self._direction(low), 0, log_e_value)
        faces = (self._direction(low), 1), (self._direction(high), -1)
        cones = {
            sign: [self._test(each, sign * side, log_e_value) for each, side in faces]
            for sign in (1, -1)
        }
        by_sign = (min(tests, key=lambda each: each.value) for tests in cones.values())
        found = max(by_sign, key=lambda each: each.value)
        return replace(found, at=partial(self._at_member, cones))

    def _at_member(self, cones: dict[int, list[PValue]], natural: np.ndarray) -> float:
        sign = 1 if gap(self.ratio, BOTTOM)(natural) > 0 else -1
        return min(each.at(natural) for each in cones[sign])

    def _line(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the two parts at the fit, and a step that moves their gap by a standard error."""
        assert self.fit is not None
        peak, parts = self.fit.peaks[0], (gap(self.ratio, each) for each in (TOP, BOTTOM))
        nothing_fixed = np.full(len(self.points[0]), np.nan)
        found = [
            part.quantity.with_gradients(peak.z[None], nothing_fixed, part.position)
            for part in parts
            if part.quantity
        ]
        centre, slopes = map(np.concatenate, zip(*found, strict=True))
        slopes = slopes if peak.basis is None else slopes @ peak.basis
        across = np.array([centre[1], -centre[0]]) @ slopes
        return centre, slopes @ across / np.linalg.norm(across)

    def _end(self, level: float, centre: np.ndarray, step: np.ndarray) -> tuple[float, str]:
        """Return the steps to the nearest ratio that is rejected, and why any were added."""
        critical = -float(special.ndtri(level / 2))
        rejected, reasons = [math.inf], [""]

        @cache
        def excess(distance: float) -> float:
            if distance == 0:
                return -critical
            found = self._test(tuple(centre + distance * step), 0)
            if found.value <= level:
                rejected.append(distance)
            reasons.append(found.widened)
            return -float(special.ndtri(max(found.value, 1e-300) / 2)) - critical

        near = 0.0
        for far in (critical * each for each in REACHES):
            if excess(far) > 0:
                tolerance = FINE if self.tails.guarantee == "proved" else COARSE
                optimize.brentq(excess, near, far, xtol=tolerance, rtol=tolerance)
                break
            near = far
        return min(rejected), reasons[-1]

    @np.errstate(all="ignore")
    def interval(self, level: float, lower: float, upper: float) -> tuple[np.ndarray, str]:
        """Return the values from `lower` to `upper` that are kept, and why any were added."""
        whole = np.array([[lower, upper]])
        centre, step = self._line()
        if not np.isfinite([centre, step]).all():
            return whole, ""
        ends, reasons = [], []
        # The ratio rises along the step, and comes back from −∞ if it passes the pole.
        for direction in (-step, step):
            distance, reason = self._end(level, centre, direction)
            if distance == math.inf:
                return whole, reason
            ends.append(centre + distance * direction)
            reasons.append(reason)
        (low, high), has_pole = (top / bottom for top, bottom in ends), ends[0][1] * ends[1][1] < 0
        pieces = np.array([[-np.inf, high], [low, np.inf]] if has_pole else [[low, high]])
        return intervals.common(pieces, whole), max(reasons)
