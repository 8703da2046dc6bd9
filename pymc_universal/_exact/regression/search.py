"""Constrained searches about a regression's fit, on one side of an entry."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property, lru_cache
from typing import Any

import numpy as np
from scipy import optimize, special

from pymc_universal._exact.regression.entry import RegressionEntry
from pymc_universal._exact.regression.score import Member, Score
from pymc_universal._exact.tests import OVERWHELMING, confined
from pymc_universal._exact.tolerances import CONFINING_SHARE, OTHER_PEAK, SEARCH_MARGIN

FARTHEST = 40.0  # standard errors from the fit, at which an end is taken to be that of the range
REMOTE = 8.0  # nats below the fit, past which a null is remote
MAX_RUNS, MAX_ITERATIONS = 10, 30  # of SLSQP, and in each run
FIRST_REACH = 1.5  # of a run, along each variable
MAX_SHORTENINGS = 100  # of a step
MAX_RETURNS, ON_NULL = 30, 1e-3  # steps back to a curved null, and the standard errors left

#: A function of the search's variables, and its gradient.
Smooth = tuple[Callable[[np.ndarray], float], Callable[[np.ndarray], np.ndarray]]


class Unsettled(Exception):
    """A search did not converge."""


class Point:
    """One member, with all that a search may ask of it. Gradients are along θ.

    `value` and `slopes` are the entry's.
    """

    def __init__(self, entry: RegressionEntry, side: int, x: np.ndarray) -> None:
        self._entry, self.side, self.x = entry, side, x
        self._centre = entry.centre
        self.natural = self._centre.model.coordinates.natural(x)
        self.log_likelihood, self.likelihood_gradient = self._centre.model.log_likelihood(
            self.natural
        )
        if entry.value.is_linear:
            self.value, self.slopes = entry.value(self.natural), entry.slopes(x)
        else:
            self.value, self.slopes = entry.curved_at(x)

    @cached_property
    def member(self) -> Member:
        """The laws of the rows."""
        return self._centre.member(self.natural)

    @cached_property
    def jacobian(self) -> np.ndarray:
        """The slopes of θ along the search coordinates."""
        return self._centre.jacobian(self.x)

    @cached_property
    def score(self) -> Score:
        """The efficient score."""
        return self._entry.score(self.member, self.side * self.slopes)

    @cached_property
    def log_e_value(self) -> float:
        """The evidence that confines the search."""
        return self._centre.log_e_value(self.member)

    @cached_property
    def log_e_gradient(self) -> np.ndarray:
        """Its gradient."""
        return self._centre.log_e_gradient(self.member)

    @cached_property
    def z_gradient(self) -> np.ndarray:
        """The gradient of the score's approximate z-score."""
        gradient, along_slopes = self.score.z_gradient()
        if self._entry.value.is_linear or not along_slopes.any():
            return gradient
        move = np.linalg.solve(self.jacobian, along_slopes)
        step = 1e-4 / np.linalg.norm(np.linalg.solve(self._centre.root, move))
        ahead = self._entry.slopes(self.x + step * move)
        return gradient + self.side * (ahead - self.slopes) / step


class Search(ABC):
    """Searches on one side. The variables are whitened steps from the fit, and then a z-score.

    A step of length 1 reaches about the edge of the set that the e-value allows.
    """

    def __init__(self, entry: RegressionEntry, side: int) -> None:
        self.entry, self.side, self.centre = entry, side, entry.centre
        self.size = len(self.centre.x)
        self.radius = math.sqrt(15 + 2 * self.size)
        self.root = self.centre.root * self.radius
        self._cached = lru_cache(maxsize=4)(self._new_point)
        self.origin = np.zeros(self.size + 1)
        fit = self.point(self.origin)
        if not math.isfinite(fit.log_likelihood):
            raise FloatingPointError("The fit has no likelihood.")
        self._at_fit, slope = entry.stretched(fit.value)
        self._across = slope * fit.slopes @ fit.jacobian @ self.centre.root
        self._error = float(np.linalg.norm(self._across))

    def _new_point(self, key: bytes) -> Point:
        return Point(self.entry, self.side, self.centre.x + self.root @ np.frombuffer(key))

    def point(self, variables: np.ndarray) -> Point:
        """Return the member at some values of the variables."""
        return self._cached(variables[:-1].tobytes())

    def _pulled(self, variables: np.ndarray, gradient: np.ndarray, by_z: float = 0.0) -> np.ndarray:
        """Turn a gradient along θ into one along the variables."""
        return np.nan_to_num(np.append(gradient @ self.point(variables).jacobian @ self.root, by_z))

    def _distance(self, value: float) -> float:
        """Return the standard errors by which the fit is beyond a value, on this side."""
        return self.side * (self._at_fit - self.entry.stretched(value)[0]) / self._error

    def _beyond(self, least: float = 0.0, sign: int = 1) -> Smooth:
        """The distance of a member's value, less some amount."""

        def gradient(variables: np.ndarray) -> np.ndarray:
            point = self.point(variables)
            slope = self.entry.stretched(point.value)[1]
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

    def _solve(
        self,
        loss: Smooth,
        constraints: list[Smooth],
        start: np.ndarray,
        z_range: tuple[float, float],
        tolerance: float = 1e-3,
        watch: Callable[[np.ndarray], None] | None = None,
    ) -> tuple[float, np.ndarray]:
        """Minimise a loss where each constraint is at least 0, or raise `Unsettled`.

        Validity: SLSQP can report success after a wild step has spoilt its Hessian. So each run is
        held near its start, and the search ends only when a fresh run gains nothing.
        """
        wanted: list[Any] = [dict(type="ineq", fun=f, jac=gradient) for f, gradient in constraints]
        reach, last = FIRST_REACH, math.inf
        for _ in range(MAX_RUNS):
            bounds = [*((each - reach, each + reach) for each in start[:-1]), z_range]
            options = dict(maxiter=MAX_ITERATIONS, ftol=tolerance)
            try:
                found = optimize.minimize(
                    loss[0],
                    start,
                    jac=loss[1],
                    method="SLSQP",
                    constraints=wanted,
                    bounds=bounds,
                    callback=watch,
                    options=options,
                )
                is_feasible = all(f(found.x) > -10 * tolerance for f, _ in constraints)
            except (np.linalg.LinAlgError, ValueError, ZeroDivisionError) as error:
                raise Unsettled from error
            if not np.isfinite(found.fun):
                break
            if is_feasible and (abs(last - found.fun) < 3 * tolerance or found.fun < -FARTHEST):
                return float(found.fun), found.x
            if np.abs(found.x - start)[:-1].max() > 0.99 * reach:
                reach *= 2
            start, last = found.x, found.fun if is_feasible else math.inf
        raise Unsettled

    def _on_null(self, distance: float) -> np.ndarray:
        """Return the likeliest member whose value is at least some distance from the fit."""
        start = np.append(-self.side * distance * self._across / self._error / self.radius, 0)
        return self._onto_null(distance, start)

    def _onto_null(self, distance: float, start: np.ndarray) -> np.ndarray:
        """Climb to a peak of that null."""
        loss = self._likelihood(self.point(self.origin).log_likelihood, -1)
        tolerance = 1e-8 if self.size == 1 else 1e-4
        start = self._shortened(self.origin, start, 2 * distance**2 + 1, 0.5)
        found = self._solve(loss, [self._beyond(distance)], start, (0, 0), tolerance)[1]
        if not math.isfinite(self.point(found).log_likelihood):
            raise Unsettled
        return found

    def _contour(self, least: float) -> tuple[float, np.ndarray]:
        """Return minus the distance at which the profile falls to a level, and the member."""
        return self._contour_of(self._on_null, least)

    def _contour_of(
        self, peak: Callable[[float], np.ndarray], least: float
    ) -> tuple[float, np.ndarray]:
        """The same, given a way to the null's peak at each distance."""
        top = self.point(self.origin).log_likelihood
        wanted = math.sqrt(2 * max(top - least, 0.01))
        on_null = cache(peak)

        def excess(distance: float) -> float:
            drop = top - self.point(on_null(distance)).log_likelihood if distance else 0.0
            return math.sqrt(2 * max(drop, 0)) - wanted

        near, far = 0.0, 1.1 * wanted
        while excess(far) < 0:
            if far >= FARTHEST:
                return -far, on_null(far)
            near, far = far, min(2 * far, FARTHEST)
        distance = optimize.brentq(excess, near, far, xtol=2e-3)
        return -distance, on_null(distance)

    def _shortened(
        self, start: np.ndarray, step: np.ndarray, most_lost: float, factor: float
    ) -> np.ndarray:
        """Take a step, shortened by a factor until it loses less than some log-likelihood."""
        floor = self.point(start).log_likelihood - most_lost
        for power in range(MAX_SHORTENINGS):
            if self.point(end := start + factor**power * step).log_likelihood > floor:
                return end
        raise Unsettled

    def _toward(self, middle: np.ndarray, step: np.ndarray) -> np.ndarray:
        """Take a step, or as much of it as the likelihood suggests that the e-value allows."""
        return self._shortened(middle, step, self.radius**2 / 2, 0.8)

    def _returned(self, middle: np.ndarray, variables: np.ndarray) -> np.ndarray:
        """Go back to the entry's value at `middle`, which a level step leaves if it is curved."""
        if self.entry.value.is_linear:
            return variables
        gap, gradient = self._beyond(self._distance(self.point(middle).value))
        for _ in range(MAX_RETURNS):
            if abs(gap(variables)) < ON_NULL:
                return variables
            normal = gradient(variables)
            step = gap(variables) * normal / (normal @ normal)
            variables = variables - step / max(2 * float(np.linalg.norm(step)), 1)
        raise Unsettled

    def _edge(self, middle: np.ndarray, step: np.ndarray, most: float) -> np.ndarray:
        """Follow a null along a step until the log e-value reaches some level, or it ends."""

        def excess(length: float) -> float:
            point = self.point(self._returned(middle, middle + length * step))
            bound = self.centre.log_fixed_numerator - point.log_likelihood
            return min((bound if bound > most + 10 else point.log_e_value) - most, 30.0)

        if excess(0) >= 0:
            return middle
        far = next((length for length in (1.0, 2.0) if excess(length) > 0), None)
        length = 2.0 if far is None else optimize.brentq(excess, 0, far, xtol=0.04)
        return self._returned(middle, middle + length * step)

    def _level(self, step: np.ndarray) -> np.ndarray:
        """Take from steps of the variables the part that moves the entry, and the z-score."""
        across = np.append(self._across, 0) / self._error
        return (step - np.multiply.outer(step @ across, across)) * np.r_[np.ones(self.size), 0]

    @abstractmethod
    def _least_favourable(self, distance: float, middle: np.ndarray, n_sides: int) -> float:
        """Return the highest p-value of the null that starts at a distance, and has this fit."""

    @abstractmethod
    def _furthest_kept(self, level: float) -> tuple[float, np.ndarray]:
        """Return minus the greatest distance of a member that is kept, and the member."""

    @np.errstate(all="ignore")
    def p_value(self, value: float, n_sides: int) -> float:
        """Return the highest p-value of a member that is not beyond `value`.

        Validity: if a search fails, what is left is the bound that the e-value gives.
        """
        # A null that reaches nearer to the fit holds this one, so to move it there is safe.
        distance = min(self._distance(value), FARTHEST)
        if distance <= 0:
            return 1.0
        bound = 1.0
        with suppress(Unsettled):
            middle = self._on_null(distance)
            reached = self.point(middle).log_likelihood
            highest = self.entry.highest(value, reached)
            if not self.centre.is_alone:
                log_e_value = self.centre.log_fixed_numerator - highest
                bound = float(confined(math.inf, log_e_value - SEARCH_MARGIN))
            if bound > OVERWHELMING and highest < reached + OTHER_PEAK:
                bound = min(bound, self._least_favourable(distance, middle, n_sides))
                if bound > n_sides * special.ndtr(-self.entry.critical):
                    bound = min(bound, self._by_nearer_null(distance, reached, n_sides))
        return bound

    def _by_nearer_null(self, distance: float, reached: float, n_sides: int) -> float:
        """Test a null that holds a remote one, whose members' outcomes may be too large to sum."""
        level = self.point(self.origin).log_likelihood - REMOTE
        if reached > level - 1:
            return 1.0
        loss, nearer = self._contour(level)
        return self.p_value(self.point(nearer).value, n_sides) if -loss < distance - 0.1 else 1.0

    def _is_only_peak(self, distance: float) -> bool:
        """Tell whether the fit that was followed to some distance is still the best one there."""
        if self.entry.region is None:
            return True
        try:
            point = self.point(self._on_null(distance))
        except Unsettled:
            return False
        reached = point.log_likelihood
        return self.entry.highest(point.value, reached) < reached + OTHER_PEAK

    @np.errstate(all="ignore")
    def end(self, level: float) -> float:
        """Return the furthest value of a member that the two-sided test keeps."""
        loss, variables = -math.inf, self.origin
        try:
            loss, variables = self._furthest_kept(level)
        except Unsettled:
            least = self.centre.log_fixed_numerator + math.log(CONFINING_SHARE * level) - 0.1
            with suppress(Unsettled):
                if not self.centre.is_alone:
                    loss, variables = self._contour(least)
        if -loss < FARTHEST and self._is_only_peak(-loss):
            return self.point(variables).value
        return self.entry.lower if self.side > 0 else self.entry.upper
