"""The exact tail of the efficient score, at the least favourable member of a null.

The search follows a saddlepoint approximation, which is cheap and has a gradient. The exact tail is found
where it ends. If the two differ by other than was assumed, the search goes on from there.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from pymc_universal._core.seeds import NULL_FIT, seeded_rng
from pymc_universal._exact.regression.entry import RegressionEntry
from pymc_universal._exact.regression.search import FARTHEST, Point, Search, Smooth
from pymc_universal._exact.tests import confined
from pymc_universal._exact.tolerances import CONFINING_SHARE, END_MARGIN, SEARCH_MARGIN, TAIL_SHARE

FEW_STEPS = 8  # distinct sizes of term, up to which the statistic may lie on a lattice
MAX_CALIBRATIONS = 7
COMPETITIVE = 0.15  # standard errors behind the best, within which a search's end is calibrated


@dataclass(frozen=True)
class ScoreTails(RegressionEntry):
    """The tests of any smooth entry of a regression, by convolution."""

    @cached_property
    def may_be_lattice(self) -> bool:
        """Whether some member could put the statistic on a lattice, as in a balanced design."""
        model = self.centre.model
        if len(self.centre.x) == 1 or "counts" not in model.supports:
            return False
        design = np.vstack([each.reshape(-1, each.shape[2]) for each in model.slopes])
        weights = np.linalg.lstsq(design.T, self.slopes(model.coordinates.arbitrary(0)))[0]
        count = len(np.unique(np.round(weights / np.abs(weights).max(), 6)))
        # A few rows with a continuous covariate take few steps too, but share none.
        return count <= min(FEW_STEPS, max(2 * design.shape[1], model.n_rows / 2))

    def p_value(self, value: float, side: int, n_sides: int) -> float:
        """Test the null that the entry is not beyond `value` on this side."""
        return _Search(self, side).p_value(value, n_sides)

    @np.errstate(all="ignore")
    def p_value_at(self, natural: np.ndarray, side: int, n_sides: int) -> float:
        """Test one member of the model."""
        if self.centre.model.log_likelihood(natural)[0] == -math.inf:
            return 0.0
        point = Point(self, side, self.centre.model.coordinates.at(natural))
        tail = n_sides * point.score.tail(may_be_lattice=False)
        return tail if self.centre.is_alone else float(confined(tail, point.log_e_value))

    def end(self, level: float, side: int) -> float:
        """Return the last value that the two-sided test keeps: the lower end for a `side` of 1."""
        return _Search(self, side).end(level)


class _Search(Search):
    """Searches the members that neither the score nor the e-value rejects."""

    entry: ScoreTails

    def _offset(self, variables: np.ndarray) -> float:
        """Return the exact tail's z-score, less its approximation."""
        score = self.point(variables).score
        tail = score.tail(self.entry.may_be_lattice)
        return -float(special.ndtri(np.clip(tail, 1e-300, 1 - 1e-12))) - score.z

    def _is_hopeless(self, variables: np.ndarray) -> bool:
        """Tell whether a member is so far from the data that its laws are not worth finding."""
        return not self.point(variables).log_likelihood > self.centre.log_fixed_numerator - 200

    def _kept_by_tail(self, offset: float) -> Smooth:
        """How far the member's z-score is below the last variable."""

        def slack(variables: np.ndarray) -> float:
            if self._is_hopeless(variables):
                return -20.0
            return variables[-1] - self.point(variables).score.z - offset

        def gradient(variables: np.ndarray) -> np.ndarray:
            if self._is_hopeless(variables):
                return np.append(-variables[:-1], 1.0)
            return self._pulled(variables, -self.point(variables).z_gradient, 1.0)

        return slack, gradient

    def _kept_by_e_value(self, n_sides: int) -> Smooth:
        """How far its log e-value is below that which gives the same p-value as that z-score."""
        far = self._likelihood(self.centre.log_fixed_numerator)

        def slack(variables: np.ndarray) -> float:
            if self._is_hopeless(variables):
                return far[0](variables) - 200 / self.radius
            most = math.log(TAIL_SHARE / CONFINING_SHARE / n_sides) - special.log_ndtr(
                -variables[-1]
            )
            return (most - self.point(variables).log_e_value) / self.radius

        def gradient(variables: np.ndarray) -> np.ndarray:
            if self._is_hopeless(variables):
                return far[1](variables)
            hazard = math.sqrt(2 / math.pi) / special.erfcx(variables[-1] / math.sqrt(2))
            along_theta = -self.point(variables).log_e_gradient
            return self._pulled(variables, along_theta, hazard) / self.radius

        return slack, gradient

    def _directions(self) -> Iterator[np.ndarray]:
        """Yield steps along the nuisance parameters, of which few suffice if those are few."""
        rng = seeded_rng(self.centre.seed, NULL_FIT)
        for _ in range(min(self.size - 1, 2)):
            step = rng.standard_normal(self.size)
            step -= self._across * (self._across @ step) / self._error**2
            yield np.append(0.8 * step / np.linalg.norm(step), 0)

    def _least(
        self,
        loss: Smooth,
        others: list[Smooth],
        middle: np.ndarray,
        z_range: tuple[float, float],
        n_sides: int,
    ) -> tuple[float, np.ndarray]:
        """Minimise a loss over the members that neither the tail nor the e-value rejects.

        The statistic is nearly a quadratic in the nuisance parameters, so each search from a random
        start is followed by one from the opposite side.
        """
        if not self.centre.is_alone:
            others = [*others, self._kept_by_e_value(n_sides)]
        first = self._offset(middle)

        def solve(start: np.ndarray, offset: float) -> tuple[float, np.ndarray]:
            return self._solve(loss, [self._kept_by_tail(offset), *others], start, z_range)

        def from_step(step: np.ndarray) -> tuple[float, np.ndarray]:
            floor = self.point(middle).log_likelihood - self.radius**2 / 2
            while not self.point(middle + step).log_likelihood > floor:
                step = 0.7 * step
            return solve(middle + step, first)

        found = [] if self.size > 1 else [solve(middle, first)]
        for step in self._directions():
            found.append(from_step(step))
            opposite = middle - found[-1][1]
            opposite[:-1] -= self._across * (self._across @ opposite[:-1]) / self._error**2
            found.append(from_step(np.append(opposite[:-1], 0)))
        found.sort(key=lambda each: each[0])
        calibrated: list[tuple[float, np.ndarray]] = []
        for number, (value, variables) in enumerate(found):
            is_new = all(np.linalg.norm(variables - each) > 0.15 for _, each in found[:number])
            if is_new and value < found[0][0] + COMPETITIVE:
                calibrated.append(self._calibrated(solve, value, variables, first))
        return min(calibrated, key=lambda each: each[0])

    def _calibrated(
        self, solve: Callable, value: float, variables: np.ndarray, assumed: float
    ) -> tuple[float, np.ndarray]:
        """Search again until the exact tail at the end is no larger than was assumed."""
        tried = [assumed]
        for _ in range(MAX_CALIBRATIONS):
            offset = self._offset(variables)
            if (
                -SEARCH_MARGIN / 4
                < offset - tried[-1]
                < SEARCH_MARGIN / (4 if self.size == 1 else 1)
            ):
                return value, variables
            # A full step can overshoot, since the offset moves with the member.
            tried.append(
                offset if len(tried) == 1 else (offset + tried[-1]) / 2 - SEARCH_MARGIN / 8
            )
            value, variables = solve(variables, tried[-1])
        return solve(variables, min(offset, *tried[-2:]))

    def _least_favourable(self, distance: float, middle: np.ndarray, n_sides: int) -> float:
        score = self.point(middle).score
        if self.centre.is_alone:
            return n_sides * score.tail(may_be_lattice=False)
        start = np.append(middle[:-1], max(score.z, 0))
        loss = (lambda v: v[-1]), (lambda v: np.eye(len(v))[-1])
        z = self._least(loss, [self._beyond(distance)], start, (-1, 30), n_sides)[0]
        if z < -0.99:
            return 1.0
        return n_sides * float(special.ndtr(SEARCH_MARGIN - z)) / TAIL_SHARE

    def _furthest_kept(self, level: float) -> tuple[float, np.ndarray]:
        z = END_MARGIN - float(special.ndtri(level / 2))
        if not self.centre.is_alone:
            z = END_MARGIN + SEARCH_MARGIN - float(special.ndtri(TAIL_SHARE * level / 2))
        loss, variables = self._contour(self.point(self.origin).log_likelihood - z**2 / 2)
        if -loss >= FARTHEST:
            return loss, variables
        return self._least(self._beyond(0, -1), [], np.append(variables[:-1], z), (z, z), 2)
