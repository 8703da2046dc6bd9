"""The least favourable member of a null about one entry of a regression, and the entry's interval.

The search follows Chernoff's exponent, which is cheap and has a gradient. The exact tail is found
where it ends. If the two differ by other than was assumed, the search goes on from there.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, ClassVar

import numpy as np
from scipy import optimize, special

from pymc_universal._core.guarantees import Guarantee
from pymc_universal._core.seeds import NULL_FIT, seeded_rng
from pymc_universal._exact.coordinates import EntryValue
from pymc_universal._exact.regression.centre import Centre
from pymc_universal._exact.regression.score import Member, Score
from pymc_universal._exact.sandwich import Widening
from pymc_universal._exact.tests import confined
from pymc_universal._exact.tolerances import END_MARGIN, SEARCH_MARGIN, SHARE

OVERWHELMING = 1e-12  # a p-value that the likelihood alone gives, below which no tail is computed
FARTHEST = 40.0  # standard errors from the fit, at which an end is taken to be that of the range
FEW_STEPS = 8  # distinct sizes of term, up to which the statistic may lie on a lattice
MAX_ITERATIONS, MAX_CALIBRATIONS = 60, 5
COMPETITIVE = 0.15  # standard errors behind the best, within which a search's end is calibrated

#: A function of the search's variables, and its gradient.
Smooth = tuple[Callable[[np.ndarray], float], Callable[[np.ndarray], np.ndarray]]


class Unsettled(Exception):
    """A search did not converge."""


@dataclass(frozen=True)
class ScoreTails:
    """The tests of one entry, which lies from `lower` to `upper`.

    Attributes
    ----------
    critical : float
        About the z-score at which the tests are to be sharpest.
    """

    centre: Centre
    value: EntryValue
    lower: float
    upper: float
    critical: float
    guarantee: ClassVar[Guarantee] = "searched"

    @cached_property
    def estimate(self) -> float:
        """The value at the likelihood's peak."""
        return self.value(self.centre.peak[1].natural)

    def slopes(self, x: np.ndarray) -> np.ndarray:
        """Return the entry's gradient along θ, at some search coordinates."""
        return self._linear_slopes if self.value.is_linear else self._measured_slopes(x)

    @cached_property
    def _linear_slopes(self) -> np.ndarray:
        model = self.centre.model
        return (
            self.value.slopes(model.coordinates.natural(self.centre.x), model.frame * 1e30) / 1e30
        )

    def _measured_slopes(self, x: np.ndarray) -> np.ndarray:
        model = self.centre.model
        steps = 1e-4 * np.linalg.norm(self.centre.root, axis=1)
        moves = model.coordinates.jacobian(x) * steps
        changes = self.value.slopes(model.coordinates.natural(x), moves)
        sizes = np.linalg.norm(moves, axis=0) + 1e-300
        return np.linalg.lstsq((model.frame.T @ moves / sizes).T, changes / sizes)[0]

    def stretched(self, value: float) -> tuple[float, float]:
        """Map the entry's range onto the whole line. Return the slope of that too."""
        if math.isinf(self.lower) and math.isinf(self.upper):
            return value, 1.0
        stretched, slope = 0.0, 0.0
        for sign, gap in ((1, value - self.lower), (-1, self.upper - value)):
            if math.isfinite(gap):
                stretched += sign * math.log(max(gap, 1e-300))
                slope += 1 / max(gap, 1e-300)
        return stretched, slope

    @cached_property
    def is_alone(self) -> bool:
        """Whether there is nothing to confine: one parameter, in a likelihood with one peak."""
        return len(self.centre.x) == 1 and self.centre.likelihood.one_peak

    @cached_property
    def may_be_lattice(self) -> bool:
        """Whether some member could put the statistic on a lattice, as in a balanced design."""
        model = self.centre.model
        if len(self.centre.x) == 1 or "counts" not in model.supports:
            return False
        design = np.vstack([each.reshape(-1, each.shape[2]) for each in model.slopes])
        weights = np.linalg.lstsq(design.T, self.slopes(model.coordinates.arbitrary(0)))[0]
        return len(np.unique(np.round(weights / np.abs(weights).max(), 6))) <= FEW_STEPS

    def p_value(self, value: float, side: int, n_sides: int) -> float:
        """Test the null that the entry is not beyond `value` on this side."""
        return _Search(self, side).p_value(value, n_sides)

    @np.errstate(all="ignore")
    def p_value_at(self, natural: np.ndarray, side: int, n_sides: int) -> float:
        """Test one member of the model."""
        if self.centre.model.log_likelihood(natural)[0] == -math.inf:
            return 0.0
        point = _Point(self, side, self.centre.model.coordinates.at(natural))
        tail = n_sides * point.score.tail(may_be_lattice=False)
        return tail if self.is_alone else float(confined(tail, point.log_e_value))

    def end(self, level: float, side: int) -> float:
        """Return the last value that the two-sided test keeps: the lower end for a `side` of 1."""
        return _Search(self, side).end(level)

    def widening(self) -> Widening | None:
        """Return the sandwich's test of a parameter of the mean, if the data call for it."""
        x, member = self.centre.peak
        slopes = self.slopes(x)
        sizes = np.abs(slopes) * np.sqrt(member.inverse.diagonal())
        if (sizes[~self.centre.moves_mean] > 1e-6 * sizes.max()).any():
            return None
        fit, sandwich = self.centre.linearised
        loadings = fit.loadings(slopes[None])
        spread = sandwich.spread(loadings.T) if np.isfinite(loadings).all() else None
        return spread and Widening(self.estimate, spread)


class _Point:
    """One member, with all that a search may ask of it. Gradients are along θ."""

    def __init__(self, tails: ScoreTails, side: int, x: np.ndarray) -> None:
        self._tails, self._side, self.x = tails, side, x
        self._centre = tails.centre
        self.natural = self._centre.model.coordinates.natural(x)
        self.log_likelihood, self.likelihood_gradient = self._centre.model.log_likelihood(
            self.natural
        )
        self.value = tails.value(self.natural)

    @cached_property
    def member(self) -> Member:
        return self._centre.member(self.natural)

    @cached_property
    def slopes(self) -> np.ndarray:
        return self._tails.slopes(self.x)

    @cached_property
    def jacobian(self) -> np.ndarray:
        return self._centre.jacobian(self.x)

    @cached_property
    def score(self) -> Score:
        return Score(self.member, self._side * self.slopes, self._tails.critical)

    @cached_property
    def log_e_value(self) -> float:
        return self._centre.log_e_value(self.member)

    @cached_property
    def log_e_gradient(self) -> np.ndarray:
        return self._centre.log_e_gradient(self.member)

    @cached_property
    def root_gradient(self) -> np.ndarray:
        gradient, along_slopes = self.score.root_gradient()
        if self._tails.value.is_linear or not along_slopes.any():
            return gradient
        move = np.linalg.solve(self.jacobian, along_slopes)
        step = 1e-3 / np.linalg.norm(np.linalg.solve(self._centre.root, move))
        ahead, behind = (self._tails.slopes(self.x + each * move) for each in (step, -step))
        return gradient + self._side * (ahead - behind) / (2 * step)

    @cached_property
    def tail(self) -> float:
        return self.score.tail(self._tails.may_be_lattice)

    @property
    def offset(self) -> float:
        """The exact tail's z-score, less the root of Chernoff's exponent."""
        return -float(special.ndtri(np.clip(self.tail, 1e-300, 1 - 1e-12))) - self.score.root


class _Search:
    """Searches on one side. The variables are whitened steps from the fit, and then a z-score.

    A step of length 1 reaches about the edge of the set that the e-value allows.
    """

    def __init__(self, tails: ScoreTails, side: int) -> None:
        self.tails, self.side, self.centre = tails, side, tails.centre
        self.size = len(self.centre.x)
        self.radius = math.sqrt(15 + 2 * self.size)
        self.root = self.centre.root * self.radius
        self._cached = lru_cache(maxsize=4)(self._new_point)
        self.origin = np.zeros(self.size + 1)
        fit = self.point(self.origin)
        self._at_fit, slope = tails.stretched(fit.value)
        self._across = slope * fit.slopes @ fit.jacobian @ self.centre.root
        self._error = float(np.linalg.norm(self._across))

    def _new_point(self, key: bytes) -> _Point:
        return _Point(self.tails, self.side, self.centre.x + self.root @ np.frombuffer(key))

    def point(self, variables: np.ndarray) -> _Point:
        return self._cached(variables[:-1].tobytes())

    def _pulled(self, variables: np.ndarray, gradient: np.ndarray, by_z: float = 0.0) -> np.ndarray:
        """Turn a gradient along θ into one along the variables."""
        return np.nan_to_num(np.append(gradient @ self.point(variables).jacobian @ self.root, by_z))

    def _distance(self, value: float) -> float:
        """Return the standard errors by which the fit is beyond a value, on this side."""
        return self.side * (self._at_fit - self.tails.stretched(value)[0]) / self._error

    def _beyond(self, least: float = 0.0, sign: int = 1) -> Smooth:
        """The distance of a member's value, less some amount."""

        def gradient(variables: np.ndarray) -> np.ndarray:
            point = self.point(variables)
            slope = self.tails.stretched(point.value)[1]
            return self._pulled(variables, -sign * self.side * slope * point.slopes / self._error)

        return lambda v: sign * (self._distance(self.point(v).value) - least), gradient

    def _likelihood(self, least: float, sign: int = 1) -> Smooth:
        """The log-likelihood less some amount, on a scale that stays moderate far from the fit."""

        def scaled(variables: np.ndarray) -> float:
            return max(self.point(variables).log_likelihood - least, -1e100) / self.radius**2

        def gradient(variables: np.ndarray) -> np.ndarray:
            rate = sign / math.hypot(1, scaled(variables)) / self.radius
            return self._pulled(variables, rate * self.point(variables).likelihood_gradient)

        return lambda v: sign * self.radius * math.asinh(scaled(v)), gradient

    def _is_hopeless(self, variables: np.ndarray) -> bool:
        """Tell whether a member is so far from the data that its laws are not worth finding."""
        return not self.point(variables).log_likelihood > self.centre.log_fixed_numerator - 200

    def _kept_by_tail(self, offset: float) -> Smooth:
        """How far the member's z-score is below the last variable."""

        def slack(variables: np.ndarray) -> float:
            if self._is_hopeless(variables):
                return -20.0
            return variables[-1] - self.point(variables).score.root - offset

        def gradient(variables: np.ndarray) -> np.ndarray:
            if self._is_hopeless(variables):
                return np.append(-variables[:-1], 1.0)
            return self._pulled(variables, -self.point(variables).root_gradient, 1.0)

        return slack, gradient

    def _kept_by_e_value(self, n_sides: int) -> Smooth:
        """How far its log e-value is below that which gives the same p-value as that z-score."""
        far = self._likelihood(self.centre.log_fixed_numerator)

        def slack(variables: np.ndarray) -> float:
            if self._is_hopeless(variables):
                return far[0](variables) - 200 / self.radius
            most = math.log((1 - SHARE) / SHARE / n_sides) - special.log_ndtr(-variables[-1])
            return (most - self.point(variables).log_e_value) / self.radius

        def gradient(variables: np.ndarray) -> np.ndarray:
            if self._is_hopeless(variables):
                return far[1](variables)
            hazard = math.sqrt(2 / math.pi) / special.erfcx(variables[-1] / math.sqrt(2))
            along_theta = -self.point(variables).log_e_gradient
            return self._pulled(variables, along_theta, hazard) / self.radius

        return slack, gradient

    def _solve(
        self,
        loss: Smooth,
        constraints: list[Smooth],
        start: np.ndarray,
        z_range: tuple[float, float],
        tolerance: float = 1e-3,
    ) -> tuple[float, np.ndarray]:
        """Minimise a loss where each constraint is at least 0, or raise `Unsettled`."""
        reach = 3 * FARTHEST / self.radius
        wanted: list[Any] = [dict(type="ineq", fun=f, jac=gradient) for f, gradient in constraints]
        for _ in range(3):
            try:
                found = optimize.minimize(
                    loss[0],
                    start,
                    jac=loss[1],
                    method="SLSQP",
                    constraints=wanted,
                    bounds=[*[(-reach, reach)] * self.size, z_range],
                    options=dict(maxiter=MAX_ITERATIONS, ftol=tolerance),
                )
                is_feasible = all(f(found.x) > -0.02 for f, _ in constraints)
            except (np.linalg.LinAlgError, ValueError, ZeroDivisionError) as error:
                raise Unsettled from error
            has_stopped = found.success or np.abs(found.x - start).max() < 1e-3
            if not np.isfinite(found.fun):
                break
            if is_feasible and has_stopped:
                return float(found.fun), found.x
            start = found.x
        raise Unsettled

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
        if not self.tails.is_alone:
            others = [*others, self._kept_by_e_value(n_sides)]
        first = self.point(middle).offset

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
            offset = self.point(variables).offset
            if (
                -SEARCH_MARGIN / 4
                < offset - tried[-1]
                < SEARCH_MARGIN / (4 if self.size == 1 else 1)
            ):
                return value, variables
            tried.append(offset)
            value, variables = solve(variables, offset)
        return solve(variables, min(tried[-3:]))

    def _on_null(self, distance: float) -> np.ndarray:
        """Return the likeliest member whose value is at least some distance from the fit."""
        loss = self._likelihood(self.point(self.origin).log_likelihood, -1)
        tolerance = 1e-10 if self.size == 1 else 1e-5
        return self._solve(loss, [self._beyond(distance)], self.origin, (0, 0), tolerance)[1]

    @np.errstate(all="ignore")
    def p_value(self, value: float, n_sides: int) -> float:
        """Return the highest p-value of a member that is not beyond `value`."""
        # A null that reaches nearer to the fit holds this one, so to move it there is safe.
        distance = min(self._distance(value), FARTHEST)
        if distance <= 0:
            return 1.0
        bound = 1.0
        try:
            middle = self._on_null(distance)
            point = self.point(middle)
            if self.tails.is_alone:
                return n_sides * point.tail
            log_e_value = self.centre.log_fixed_numerator - point.log_likelihood - SEARCH_MARGIN
            bound = float(confined(math.inf, log_e_value))
            if bound < OVERWHELMING:
                return bound
            middle[-1] = max(point.score.root, 0)
            loss = (lambda v: v[-1]), (lambda v: np.eye(len(v))[-1])
            z = self._least(loss, [self._beyond(distance)], middle, (-1, 30), n_sides)[0]
        except Unsettled:
            return bound
        if z < -0.99:
            return bound
        return min(bound, n_sides * float(special.ndtr(SEARCH_MARGIN - z)) / (1 - SHARE))

    def _contour(self, least: float) -> tuple[float, np.ndarray]:
        """Go as far as the log-likelihood stays at some level."""
        return self._solve(self._beyond(0, -1), [self._likelihood(least)], self.origin, (0, 0))

    @np.errstate(all="ignore")
    def end(self, level: float) -> float:
        """Return the furthest value of a member that the two-sided test keeps."""
        tails = self.tails
        limit = tails.lower if self.side > 0 else tails.upper
        share = 0 if tails.is_alone else SHARE
        z = -float(special.ndtri((1 - share) * level / 2)) + END_MARGIN
        z += 0 if tails.is_alone else SEARCH_MARGIN
        try:
            loss, variables = self._contour(self.point(self.origin).log_likelihood - z**2 / 2)
            if -loss < FARTHEST:
                variables[-1] = z
                loss, variables = self._least(self._beyond(0, -1), [], variables, (z, z), 2)
        except Unsettled:
            if tails.is_alone:
                return limit
            try:
                least = self.centre.log_fixed_numerator + math.log(SHARE * level) - 0.1
                loss, variables = self._contour(least)
            except Unsettled:
                return limit
        return self.point(variables).value if -loss < FARTHEST else limit
