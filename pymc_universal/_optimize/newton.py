"""Local ascent of a smooth function, and the test that it has ended.

Everything is measured in a basis whitened by the curvature, so a step of 1 is one standard error
and what is left to gain is in nats. Neither depends on the units of the data.

SciPy's optimisers cannot take its place. A denominator that is short of its supremum is false
evidence, and they give no bound on what is left: L-BFGS-B stopped 551 nats short on a fit where
this was within 1e-9.
"""

import copy
import math

import numpy as np
from scipy.linalg import null_space

from pymc_universal._optimize.problem import LocalMaximum, Problem, at_points, exact_hessian
from pymc_universal._optimize.tolerances import (
    AXIS_GAIN,
    FIRM_CURVATURE,
    GENTLE_FALL,
    KINK_CURVATURE,
    KINK_STEP,
    LEVEL,
    LONGEST_SCAN,
    MAX_NOISY_GAIN,
    NEGLIGIBLE_GAIN,
    TOLERANCE,
)

DIFFERENCE = 1e-3  # finite-difference step, in standard errors
LONGEST_LOG_STEP = 4.0
LOG_SCALE_LIMIT = 300.0  # the square of exp(300) still fits in a float
MAX_ROUNDS = 60
#: After each run of this many rounds, a climb that still crawls tries this multiple of their step.
CRAWL, LEAP = 4, 4.0
MAX_STRETCH = 1e3  # of a basis vector in one round; beyond it the curvature is rounding error
LARGEST_CURVATURE = 1e150  # beyond it a step has overflowed, and the eigenvalues would too
LEAST_CURVATURE = 1e-12  # keeps Newton's step finite along a flat direction
#: A direction with less curvature and slope than these is level.
LEVEL_CURVATURE, LEVEL_SLOPE = 1e-3, 1e-7
#: With less curvature than the first, a direction has been stretched as far as it may be. It is
#: kept for a warm start at up to the second times the standard errors of its coordinates.
FLAT_CURVATURE, LONGEST_LEVEL = 0.1, 10.0
SUFFICIENT_RISE, FLATTENED = 1e-4, 0.7  # the two Wolfe conditions, as shares of the first slope


def ascend(
    problem: Problem,
    start: np.ndarray,
    basis: np.ndarray | None = None,
    *,
    rough: float | None = None,
    rounds: int = MAX_ROUNDS,
) -> LocalMaximum:
    """Climb from `start` by BFGS, measuring the curvature afresh between rounds.

    With `rough`, stop once that many nats seem to be left, and report a gap of NaN in place of
    verifying. A climb that stalls, as at a kink or an edge, reports an infinite gap.
    """
    if problem.coarse is not None:
        coarse = Problem(problem.coarse, problem.box, runaway=problem.runaway)
        near = _Ascent(coarse, start, None).run(rough=1e-2, rounds=15)
        if math.isfinite(near.value) and near.gap != math.inf:
            peak = _Ascent(problem, near.z, near.basis, guided=True).run(rough, rounds=4)
            if peak.gap != math.inf:
                return peak
    return _Ascent(problem, start, basis).run(rough, rounds)


class _Ascent:
    def __init__(
        self, problem: Problem, start: np.ndarray, basis: np.ndarray | None, guided: bool = False
    ) -> None:
        self.objective = problem.objective
        self.coarse = problem.coarse if guided else None
        self.coarseness = problem.coarseness if guided else 1.0
        self.box = problem.box
        self.runaway, self.is_smooth = problem.runaway, problem.is_smooth
        self.has_kinks = problem.has_kinks
        self.log_scale = np.flatnonzero(self.box.is_log_scale & self.box.free)
        self.z = self.box.clip(start)
        self.value, self.gradient = self.objective(self.z)
        self.warm = basis is not None and not guided
        self.basis = np.zeros((len(start), 0)) if basis is None else basis
        self.moving = self.basis.any(axis=1)
        if self.basis.shape[1] == self.moving.sum():
            # What is left of a basis when some coordinates are held is still whitened.
            self._move_only(self.moving & self.box.free)

    def run(self, rough: float | None, rounds: int) -> LocalMaximum:
        if not math.isfinite(self.value):
            return LocalMaximum(self.z, self.value)
        stretches = stalls = 0
        settled, passed = self.basis, self.z
        for turn in range(rounds):
            if turn > 1 and self.runaway and self.runaway(self.z):
                break
            if turn % CRAWL == 0:
                if turn > CRAWL and not (rough or stretches or stalls):
                    self._extrapolate(self.z - passed)
                passed = self.z
            if self._choose_coordinates():
                self.warm = False
            if not self.basis.shape[1]:
                return LocalMaximum(self.z, self.value, 0.0, self.basis)
            before = self.value
            measured = not self.warm
            self.warm = False
            curvature = self._measure() if measured else np.ones(self.basis.shape[1])
            if self.coarse and not (curvature > FIRM_CURVATURE).all():
                break  # The coarse objective misses something, such as a rare category.
            slope = self._slope(self.z, self.gradient)
            inverse = 1 / np.maximum(np.abs(curvature), LEAST_CURVATURE)
            left = float(slope**2 @ inverse)
            if not math.isfinite(left):
                break
            if left < 1 and self._leave_plateau(curvature < -FIRM_CURVATURE):
                continue  # It was a saddle, as when all of a factor model's loadings start at 0.
            tolerance = rough or TOLERANCE + 1e-15 * abs(self.value)
            warm_start = self._warm_basis(curvature)
            moving = self.moving
            finished = self._bfgs(slope, self._damped(inverse, slope), tolerance)
            warm_start = warm_start if moving is self.moving else self.basis
            if rough and finished and (left < 1 or not measured or self.coarse):
                return LocalMaximum(self.z, self.value, np.nan, warm_start)
            gained = self.value - before
            if not measured or gained > 10 * tolerance:
                stretches = stalls = 0
                continue

            # No progress from fresh curvature: this is a peak, a plateau, a saddle or a kink.
            if left > NEGLIGIBLE_GAIN and left > min(10 * self._noise(), MAX_NOISY_GAIN):
                stalls += 1
                if stalls > 1:
                    break
                continue
            doubtful = curvature < FIRM_CURVATURE
            if (
                self._choose_coordinates()
                or moving is not self.moving
                or self._leave_plateau(doubtful)
            ):
                continue
            if doubtful.any() and self._leave_along_axis():
                continue
            if stretches == 0:
                settled = warm_start
            ends = not (doubtful & ~self._at_log_length()).any() or stretches == 2
            # A stretched ridge's curvature is noise, which looks like a kink's. So a function in
            # which no kink is known is examined before any stretch.
            is_examined = ends if self.has_kinks else stretches == 0
            if is_examined and not self.is_smooth and self._is_kink(~doubtful):
                break
            if ends:
                return LocalMaximum(self.z, self.value, left * self.coarseness + tolerance, settled)
            stretches += 1
        return LocalMaximum(self.z, self.value, np.inf, self.basis)

    def _extrapolate(self, step: np.ndarray) -> None:
        """Follow a narrow ridge in ever longer steps, climbing back to its crest after each."""
        while (length := self._log_length(step[:, None])[0]) > 0:
            ahead = copy.copy(self)
            ahead.z = self.box.clip(self.z + step * min(LEAP, 1 / length))
            if np.abs(ahead.z[self.log_scale]).max() > LOG_SCALE_LIMIT:
                return
            ahead.value, ahead.gradient = self.objective(ahead.z)
            ahead.run(NEGLIGIBLE_GAIN, rounds=2)
            if not ahead.value > self.value + NEGLIGIBLE_GAIN:
                return
            step = ahead.z - self.z
            vars(self).update(vars(ahead))

    def _damped(self, inverse: np.ndarray, slope: np.ndarray) -> np.ndarray:
        """Keep Newton's step from running along a level ridge, where the slope is only error."""
        is_level = (inverse > 1 / LEVEL_CURVATURE) & (np.abs(slope) < LEVEL_SLOPE)
        # A step that is too long in some log is cut short as a whole, and would stall the others.
        is_level_in_log = (inverse > 1 / LEVEL_CURVATURE) & self._at_log_length()
        inverse = np.where(is_level_in_log, 1 / np.maximum(1 / inverse, np.abs(slope)), inverse)
        # Far from the peak, a ridge's direction is poorly measured, so it waits for the others.
        gains = slope**2 * inverse
        is_flat = (inverse > 1 / FLAT_CURVATURE) & ~self._at_log_length()
        waits = is_flat & (gains + 1 < gains[~is_flat].sum())
        return np.where(waits, MAX_STRETCH**-2, np.where(is_level, 1.0, inverse))

    def _warm_basis(self, curvature: np.ndarray) -> np.ndarray:
        """Return the basis for a later fit, which would stretch any level direction yet further."""
        is_level = (np.abs(curvature) < FLAT_CURVATURE) & ~self._at_log_length()
        if not is_level.any():
            return self.basis
        errors = np.linalg.norm(self.basis[:, ~is_level], axis=1)
        usual = np.where(errors > 1e-8 * errors.max(initial=0), errors, 1 + np.abs(self.z))
        excess = np.abs(self.basis / usual[:, None]).max(axis=0) / LONGEST_LEVEL
        return self.basis / np.where(is_level, np.maximum(excess, 1), 1)

    def _choose_coordinates(self) -> bool:
        """Hold the coordinates that press on a bound and release the rest. Report any change."""
        moving = self.box.free
        if self.box.bounded:
            pressing = (self.z <= self.box.lower) & (self.gradient <= 0)
            pressing |= (self.z >= self.box.upper) & (self.gradient >= 0)
            moving = moving & ~pressing
        return self._move_only(moving)

    def _move_only(self, moving: np.ndarray) -> bool:
        if (moving == self.moving).all():
            return False
        held = self.basis[self.moving & ~moving]
        held = held / np.abs(held).max(axis=1, keepdims=True, initial=0)
        if held.size and np.isfinite(held).all():  # Otherwise the basis starts afresh, below.
            self.basis = self.basis @ null_space(held)
            self.basis[~moving] = 0
        self.basis = np.hstack([self.basis, np.eye(len(moving))[:, moving & ~self.moving]])
        if self.basis.shape[1] != moving.sum():
            self.basis = np.eye(len(moving))[:, moving]
        self.moving = moving
        return True

    def _slope(self, z: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """Return the derivatives along the basis."""
        slope = gradient @ self.basis
        if math.isfinite(slope @ slope):
            return slope
        slope = np.where(self.moving, gradient, 0.0) @ self.basis
        # Autodiff gives NaN for some sound models, such as dose ** power at dose 0.
        for j in np.flatnonzero(~np.isfinite(slope)):
            step = DIFFERENCE * self.basis[:, j]
            slope[j] = (self.objective(z + step)[0] - self.objective(z - step)[0]) / DIFFERENCE / 2
        return slope

    def _measure(self) -> np.ndarray:
        """Whiten the basis, by the coarse objective if there is one."""
        if self.coarse is None:
            return self._whiten()
        coarse = copy.copy(self)
        coarse.objective = self.coarse
        coarse.value, coarse.gradient = self.coarse(self.z)
        curvature = coarse._whiten()
        self.basis = coarse.basis
        return curvature

    def _whiten(self) -> np.ndarray:
        """Measure the curvature and turn the basis to its axes. Return the curvature along each."""
        basis = self.basis = self.basis / np.maximum(self._log_length(self.basis), 1)
        known = exact_hessian(self.objective, self.z)
        hessian = self._by_differences() if known is None else self._in_basis(-known)
        hessian[~(np.abs(hessian) < LARGEST_CURVATURE)] = 0
        curvature, axes = np.linalg.eigh((hessian + hessian.T) / 2)
        basis = basis @ axes
        stretch = 1 / np.maximum(np.sqrt(np.abs(curvature)), 1 / MAX_STRETCH)
        stretch /= np.maximum(stretch * self._log_length(basis), 1)
        self.basis = basis * stretch
        return curvature * stretch**2

    def _in_basis(self, hessian: np.ndarray) -> np.ndarray:
        """Rescale each basis vector as `_calibrate` does, and express a matrix in that basis."""
        basis = self.basis
        along = np.abs(((hessian @ basis) * basis).sum(axis=0))
        is_short = (along > 0) & (along < 1e-4) & (np.count_nonzero(basis, axis=0) == 1)
        factors = 1 / np.sqrt(np.where(is_short | (along > 1e2), along, 1.0))
        factors = np.minimum(factors, MAX_STRETCH**5)
        basis *= factors / np.maximum(factors * self._log_length(basis), 1)
        return basis.T @ hessian @ basis

    def _by_differences(self) -> np.ndarray:
        """Rescale each basis vector, and measure minus the Hessian in that basis."""
        basis = self.basis
        has_gradient = bool(np.isfinite(self.gradient[self.moving]).all())
        first = zip(*at_points(self.objective, self.z + DIFFERENCE * basis.T), strict=True)
        changes = np.array([self._calibrate(j, has_gradient, at) for j, at in enumerate(first)])
        if has_gradient:
            return changes @ basis
        here = self._slope(self.z, self.gradient)
        points = self.z + DIFFERENCE * basis.T
        return np.array([here - self._slope(z, self.gradient) for z in points]) / DIFFERENCE

    def _calibrate(self, j: int, exact: bool, ahead: tuple[float, np.ndarray]) -> np.ndarray:
        """Rescale one basis vector to about unit curvature. Return the gradient's fall along it.

        `ahead` is the objective a short step along it.
        """
        vector = self.basis[:, j]
        change = np.zeros(len(vector))
        shrunk = False
        for attempt in range(14):
            step = DIFFERENCE
            value, gradient = self.objective(self.z + step * vector) if attempt else ahead
            if not math.isfinite(value):
                step = -DIFFERENCE
                value, gradient = self.objective(self.z + step * vector)
            if exact:
                change = np.where(self.moving, self.gradient - gradient, 0.0) / step
                curvature = abs(float(change @ vector))
            else:
                opposite = self.objective(self.z - step * vector)[0]
                curvature = abs(2 * self.value - value - opposite) / step**2
            if not math.isfinite(value + curvature):
                factor = 1 / MAX_STRETCH
            elif curvature > 1e2:
                factor = max(curvature**-0.5, 1e-6)
            elif curvature == 0 and value == self.value and change.any():
                # It is locally unidentified, as a phase is at an amplitude of 0, so it is not
                # rescaled. A long step would lose its digits.
                break
            elif curvature < 1e-4 and not shrunk and np.count_nonzero(vector) == 1 and attempt < 5:
                # A coordinate's first length is a guess, which may be short by any factor.
                factor = 1 / max(curvature**0.5, 1 / MAX_STRETCH)
                length = np.abs(vector[self.log_scale]).max(initial=0)
                factor /= max(factor * length, 1)
                if factor < 2:
                    break
            else:
                break
            shrunk = factor < 1
            vector *= factor
            change *= factor
        return change

    def _log_length(self, basis: np.ndarray) -> np.ndarray:
        return np.abs(basis[self.log_scale]).max(axis=0, initial=0)

    def _at_log_length(self) -> np.ndarray:
        return self._log_length(self.basis) > 0.99

    def _bfgs(self, slope: np.ndarray, diagonal: np.ndarray, tolerance: float) -> bool:
        """Take quasi-Newton steps in the current basis. Report whether they ran to the end."""
        inverse = np.diag(diagonal)
        for iteration in range(12 + 3 * len(slope)):
            step = inverse @ slope
            rise = float(step @ slope)
            if not rise > 0:
                return rise == 0
            if rise < tolerance and iteration:
                return True
            direction = self.basis @ step
            longest = self._longest_step(direction)
            if longest == 0:
                # Newton's step leaves by a bound that the gradient does not press on.
                edge = np.where(direction < 0, self.z <= self.box.lower, self.z >= self.box.upper)
                if not self._move_only(self.moving & ~(edge & (direction != 0))):
                    return False
                slope = self._slope(self.z, self.gradient)
                return bool(slope.size) and self._bfgs(slope, np.ones(len(slope)), tolerance)
            length, new_slope = self._line_search(direction, step, rise, longest, rise < tolerance)
            if rise < tolerance:
                return True
            if new_slope is None or (length == longest and self._on_bound()):
                return False
            step = step * length
            change = slope - new_slope
            slope = new_slope
            product = float(step @ change)
            if product > 0:
                image = inverse @ change
                update = step[:, None] * (
                    (step * (0.5 + 0.5 * float(change @ image) / product) - image) / product
                )
                inverse += update + update.T
        return False

    def _on_bound(self) -> bool:
        if not self.box.bounded:
            return False
        return bool(((self.z <= self.box.lower) | (self.z >= self.box.upper))[self.moving].any())

    def _longest_step(self, direction: np.ndarray) -> float:
        """Return the longest multiple of `direction` that one step may take."""
        longest = math.inf
        for j in self.log_scale.tolist():
            if change := float(direction[j]):
                ahead = LOG_SCALE_LIMIT - math.copysign(1, change) * float(self.z[j])
                longest = min(longest, max(min(LONGEST_LOG_STEP, ahead), 0) / abs(change))
        if self.box.bounded:
            bound = np.where(direction > 0, self.box.upper, self.box.lower)
            going = direction != 0
            # The excess makes sure that clipping lands on the bound, not a rounding short of it.
            reach = (bound - self.z)[going] / direction[going] * (1 + 1e-12)
            longest = min(longest, float(reach.min(initial=np.inf)))
        return longest

    def _line_search(
        self, direction: np.ndarray, step: np.ndarray, rise: float, longest: float, last: bool
    ) -> tuple[float, np.ndarray | None]:
        """Move to a point that meets the weak Wolfe conditions, or else to the best one seen."""
        origin, base = self.z, self.value
        low = 0.0
        high = math.inf
        length = min(1.0, longest)
        found = None
        for _ in range(1 if last else 40):
            z = origin + length * direction
            if self.box.bounded:
                z = self.box.clip(z)
            value, gradient = self.objective(z)
            # The last step gains less than rounding error, but it sharpens the point.
            needed = -1e-14 * abs(base) if last else SUFFICIENT_RISE * length * rise
            if value - base >= needed and (value >= self.value or last):
                slope = self._slope(z, gradient)
                if math.isfinite(along := float(slope @ step)):
                    self.z, self.value, self.gradient = z, value, gradient
                    low, found = length, slope
                    if along < FLATTENED * rise or length == longest:
                        break
                    length = min(4 * length, longest) if high == math.inf else (low + high) / 2
                    if high - low < 0.01 * low:
                        break
                    continue
            high = length
            if found is not None:
                length = (low + high) / 2
                if high - low < 0.01 * low:
                    break
            elif length * rise < 1e-13 * (1 + abs(base) / 100):
                break
            else:
                shortfall = base + length * rise - value
                length *= min(max(0.5 * length * rise / shortfall, 0.1), 0.5) if shortfall else 0.5
        return low, found

    def _noise(self) -> float:
        """Estimate the objective's rounding error from its third differences over tiny steps."""
        direction = 1e-5 * self.basis.sum(axis=1)
        values = np.array([self.objective(self.z + k * direction)[0] for k in range(1, 9)])
        noise = float(np.median(np.abs(np.diff(values, 3))))
        return noise if math.isfinite(noise) else 0.0

    def _is_kink(self, firm: np.ndarray) -> bool:
        """Check that the curvature holds over a longer step. At a kink, it only seemed to."""
        direction = KINK_STEP * self.basis[:, firm].sum(axis=1)
        if not firm.any():
            return False
        slopes = []
        for z in (self.z - direction, self.z + direction):
            value, gradient = self.objective(z)
            if not math.isfinite(value):
                return True
            slopes.append(self._slope(z, gradient)[firm])
        return bool(((slopes[0] - slopes[1]) / (2 * KINK_STEP) < KINK_CURVATURE).any())

    def _leave_along_axis(self) -> bool:
        """Follow any one coordinate's own slope, and if that gains, start the basis afresh.

        Validity: a direction that was stretched along level ground and then shrunk at a kink may
        have lost a coordinate, whose slope the basis no longer sees.
        """
        for j in np.flatnonzero(self.moving & np.isfinite(self.gradient) & (self.gradient != 0)):
            step = AXIS_GAIN / self.gradient[j]
            if self.box.is_log_scale[j] and abs(step) > 1:
                continue
            z = self.box.clip(self.z + step * (np.arange(len(self.z)) == j))
            value, gradient = self.objective(z)
            if value > self.value + AXIS_GAIN / 2:
                self.z, self.value, self.gradient = z, value, gradient
                self.basis = np.eye(len(z))[:, self.moving]
                return True
        return False

    def _leave_plateau(self, doubtful: np.ndarray) -> bool:
        """Look for higher ground along the directions with little curvature, or the wrong sign.

        A log or logit far out has a vanishing gradient, however much there is to gain inside.
        """
        if not doubtful.any():
            return False
        directions = self.basis[:, doubtful]
        reach = np.abs(directions).max(axis=1)
        is_far = self.box.is_log_scale & (reach > 0.3)
        axes = np.diag(reach)[:, is_far]
        if self.is_smooth and is_far.sum() >= doubtful.sum():
            # A concave function has nothing to gain inside from a bound that its slope presses on.
            directions = axes[:, ~(self.gradient * self.z > 0)[is_far]]
        else:
            directions = np.hstack([directions, axes])
        return any(self._scan(sign * vector) for vector in directions.T for sign in (1, -1))

    def _scan(self, direction: np.ndarray) -> bool:
        """Find the edge of the level ground along a line, and move there if it rises."""
        level = LEVEL + 1e-14 * abs(self.value)
        low, high, length = 0.0, math.inf, 0.25
        for _ in range(30):
            z = self.box.clip(self.z + length * direction)
            if np.abs(z[self.log_scale]).max(initial=0) > LOG_SCALE_LIMIT or length > LONGEST_SCAN:
                return False
            value, gradient = self.objective(z)
            if value > self.value + level:
                self.z, self.value, self.gradient = z, value, gradient
                return True
            if value > self.value - level:
                low = length
            elif value > self.value - GENTLE_FALL or length - low < 1e-3:
                return False
            else:
                high = length
            length = 4 * length if high == math.inf else (low + high) / 2
        return False
