"""The exact tail of the efficient score, at the least favourable member of a null.

The search follows a saddlepoint approximation, which is cheap and has a gradient. The exact tail is
found where it ends. If the two differ by other than was assumed, the search goes on from there.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from pymc_universal._core.seeds import NULL_FIT, seeded_rng
from pymc_universal._exact.regression.entry import RegressionEntry
from pymc_universal._exact.regression.search import FARTHEST, Point, Search, Smooth, Unsettled
from pymc_universal._exact.tests import confined
from pymc_universal._exact.tolerances import (
    COARSE,
    COMPETITIVE,
    CONFINING_SHARE,
    END_MARGIN,
    FEW_STEPS,
    INFLUENTIAL,
    MOST_ROWS,
    N_RAYS,
    N_SCANNED,
    ROWS_EACH,
    SAME_MEMBER,
    SCAN_MARGIN,
    SEARCH_MARGIN,
    TAIL_SHARE,
)

MAX_CALIBRATIONS, MAX_SCANS = 7, 8
NODES_A_SCAN = 50_000  # for all those members together


@dataclass(frozen=True)
class ScoreTails(RegressionEntry):
    """The tests of any smooth entry of a regression, by convolution."""

    @cached_property
    def may_be_lattice(self) -> bool:
        """Whether some member could put the statistic on a lattice, as in a balanced design."""
        model = self.centre.model
        if len(self.centre.x) == 1 or not any(each.is_discrete for each in model.supports):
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


class _KnownPeak(Exception):
    """A search has come to where an earlier one ended. The argument is that one's result."""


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
            step = self._level(rng.standard_normal(self.size + 1))
            yield 0.8 * step / np.linalg.norm(step)

    def _along_rows(self, middle: np.ndarray) -> Iterator[np.ndarray]:
        """Yield steps along the nuisance parameters that most change an influential row's odds.

        Where one event moves the score far, the tail has a peak at which that event is likelier.
        """
        if self.size <= 2:  # The one nuisance parameter has been searched both ways.
            return
        point = self.point(middle)
        slopes = point.member.odds_slopes() @ point.jacobian @ self.root
        steps = self._level(np.pad(slopes, ((0, 0), (0, 1))))
        reaches = np.linalg.norm(steps, axis=1)
        influences = np.nan_to_num(np.abs(point.score.jumps()) * reaches, posinf=0)
        count = math.ceil(min(ROWS_EACH * influences.max(initial=0), MOST_ROWS))
        for row in np.argsort(-influences)[:count]:
            if influences[row] > INFLUENTIAL:
                yield from (sign * 0.8 * steps[row] / reaches[row] for sign in (1, -1))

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

        def solve(
            start: np.ndarray, offset: float, watch: Callable | None = None
        ) -> tuple[float, np.ndarray]:
            constraints = [self._kept_by_tail(offset), *others]
            return self._solve(loss, constraints, start, z_range, watch=watch)

        def stop_at_known_peak(variables: np.ndarray) -> None:
            for peak in found:
                if np.linalg.norm(variables - peak[1]) < SAME_MEMBER:
                    raise _KnownPeak(peak)

        def from_step(step: np.ndarray) -> tuple[float, np.ndarray]:
            try:
                return solve(self._toward(middle, step), first, stop_at_known_peak)
            except _KnownPeak as known:
                return known.args[0]

        found = [] if self.size > 1 else [solve(middle, first)]
        for step in self._directions():
            found.append(from_step(step))
            found.append(from_step(self._level(middle - found[-1][1])))
            if np.linalg.norm(found[-1][1] - found[-2][1]) < SAME_MEMBER:
                break  # Opposite starts have met, so the statistic is nearly linear.
        for step in self._along_rows(middle):
            found.append(from_step(step))
        found.sort(key=lambda each: each[0])
        calibrated: list[tuple[float, np.ndarray]] = []
        for number, (value, variables) in enumerate(found):
            is_new = all(
                np.linalg.norm(variables - each) > SAME_MEMBER for _, each in found[:number]
            )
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
        z, worst = self._least(loss, [self._beyond(distance)], start, (-1, 30), n_sides)
        if z < -0.99:
            return 1.0
        lost = self.centre.lost  # which is added to the tail of each member
        found = n_sides * (float(special.ndtr(SEARCH_MARGIN - z)) + lost) / TAIL_SHARE
        if found >= 1 or not self._is_coarse(middle, worst):
            return found
        return max(found, self._scanned(middle, worst, n_sides, found))

    def _furthest_kept(self, level: float) -> tuple[float, np.ndarray]:
        z = END_MARGIN - float(special.ndtri(level / 2))
        if not self.centre.is_alone:
            z = END_MARGIN + SEARCH_MARGIN - float(special.ndtri(TAIL_SHARE * level / 2))
        loss, variables = self._contour(self.point(self.origin).log_likelihood - z**2 / 2)
        if -loss >= FARTHEST:
            return loss, variables
        loss, worst = self._least(self._beyond(0, -1), [], np.append(variables[:-1], z), (z, z), 2)
        if -loss >= FARTHEST or not self._is_coarse(variables, worst):
            return loss, worst
        for attempt in range(MAX_SCANS):
            middle = self._on_null(-loss)
            p_value = self._scanned(middle, worst, 2, level)
            if p_value <= level or -loss >= FARTHEST:
                return loss, middle
            shortfall = special.ndtri(min(p_value / 2, 0.5)) - special.ndtri(level / 2)
            loss -= (shortfall + 0.02) * 1.6**attempt
        raise Unsettled

    def _is_coarse(self, *members: np.ndarray) -> bool:
        """Tell whether one set of outcomes has a sizeable chance, at any of some members."""
        modes = (self.point(each).score.law.log_mode() for each in members)
        is_discrete = self.size > 1 and self.centre.model.has_atoms
        return is_discrete and max(modes) > math.log(COARSE)

    def _scanned(self, middle: np.ndarray, worst: np.ndarray, n_sides: int, least: float) -> float:
        """Return the highest exact p-value along rays from a null's fit, if that passes `least`.

        With few outcomes the tail moves in jumps, and has peaks that no gradient leads to.
        """

        def p_value(variables: np.ndarray) -> float:
            variables = self._returned(middle, variables)
            if self._is_hopeless(variables):
                return 0.0
            point = self.point(variables)
            return float(confined(n_sides * point.score.tail(False), point.log_e_value))

        rng = seeded_rng(self.centre.seed, NULL_FIT, 1)
        n_random = min(self.size - 2, 2) * N_RAYS // 4
        steps = [
            self._level(each)
            for each in (worst - middle, *rng.normal(size=(n_random, len(middle))))
        ]
        if np.linalg.norm(steps[0]) < 0.01:
            steps[0] = next(self._directions())
        steps = [sign * each / np.linalg.norm(each) for each in steps for sign in (1, -1)]
        most = -math.log(CONFINING_SHARE * least)
        rays = np.array([self._edge(middle, each, most) for each in steps]) - middle
        budget = np.clip(NODES_A_SCAN // self.point(middle).score.law.n_nodes(), 24, N_SCANNED)
        count = max(budget // len(rays), 2)
        points = middle + np.vstack([each * rays for each in np.linspace(0, 1.02, count + 1)[1:]])
        p_values = list(map(p_value, points))
        # The best is refined, between its neighbours.
        best = points[np.argmax(p_values)]
        nearby = rng.uniform(-1, 1, (budget // 4, len(rays))) @ rays / count / math.sqrt(len(rays))
        return SCAN_MARGIN * max(*p_values, *map(p_value, best + nearby))
