"""Maximisation under smooth constraints, by the augmented Lagrangian.

The maximum of an augmented Lagrangian is never below the constrained supremum, so stopping early
errs on the side of less evidence.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from pymc_universal._optimize.local import maximise
from pymc_universal._optimize.newton import ascend
from pymc_universal._optimize.problem import (
    Evaluations,
    LocalMaximum,
    Objective,
    Problem,
    exact_hessian,
    nearby,
)
from pymc_universal._optimize.surface import maximise_on_surface
from pymc_universal._optimize.tolerances import CONSTRAINT_MET, CONSTRAINT_SETTLED, ON_PLANE

MAX_ROUNDS = 40
EARLY = 1e-5  # nats that may be left in a round before the last ones
STIFFNESS = 100  # of the first penalty, in units of a constraint's squared standard error
PROGRESS = 0.1  # a round must shrink the distance to the constraints by this, or they stiffen


@dataclass(frozen=True)
class Constraints:
    """Bounds on a vector function of the parameters.

    Attributes
    ----------
    function : callable
        From a point and weights, to the function's values and the gradient of their weighted sum.
    lower, upper : numpy.ndarray
        The bounds; equal for an equality.
    is_affine : bool
        Whether the function is affine in the coordinates that are not logs or logits.
    """

    function: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
    lower: np.ndarray
    upper: np.ndarray
    is_affine: bool = False

    def values(self, z: np.ndarray) -> np.ndarray:
        """Evaluate the function."""
        return self.function(z, np.zeros(len(self.lower)))[0]

    def equation(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        """Return how far a single equality is from being met, and the gradient."""
        values, gradient = self.function(z, np.ones(1))
        return float(values[0] - self.lower[0]), gradient

    def excess(self, values: np.ndarray) -> np.ndarray:
        """Return how far each value is outside its bounds."""
        return values - np.minimum(np.maximum(values, self.lower), self.upper)


def maximise_subject_to(
    problem: Problem,
    constraints: Constraints,
    start: np.ndarray,
    basis: np.ndarray | None = None,
    floor: float = -math.inf,
    rough: float | None = None,
) -> LocalMaximum:
    """Climb to a local supremum within the constraints, or to an upper bound below `floor`.

    The value is -inf if the constraints are never met. With `rough`, stop unverified once that many
    nats seem to be left.
    """
    z = problem.box.clip(start)
    if (on_plane := _on_plane(problem, constraints, z, basis, rough)) is not None:
        return on_plane
    is_one_equality = len(constraints.lower) == 1 and constraints.lower == constraints.upper
    if is_one_equality and (
        on_surface := maximise_on_surface(problem, constraints.equation, z, basis, rough)
    ):
        return on_surface
    if basis is not None and basis.shape[1] < problem.box.free.sum() and not problem.box.bounded:
        basis = None  # It lies along the constraints, and says nothing of the way across them.
    if basis is None:
        basis = ascend(problem, z, rounds=1).basis
    stiffness, multipliers = _first_penalty(problem, constraints, z, basis)
    peak = LocalMaximum(z, -math.inf)
    free_basis = basis
    basis = None if basis is None else _stiffened(basis, constraints, z, stiffness)
    last_distance = last_value = math.inf
    # The early rounds only move the multipliers, so they are rough even if the last is not.
    is_finishing = False
    for _ in range(MAX_ROUNDS):
        objective = _Lagrangian(problem, constraints, multipliers, stiffness)
        left_over = None if is_finishing else (rough or EARLY) / 2
        peak = maximise(
            replace(problem, objective=objective, is_smooth=False, has_kinks=True),
            peak.z,
            basis,
            rough=left_over,
        )
        if not (is_finishing or rough) and (peak.gap == math.inf or peak.value <= floor):
            is_finishing, basis = True, peak.basis
            continue
        if peak.gap == math.inf or not floor < peak.value < math.inf:
            return peak
        updated = stiffness * constraints.excess(constraints.values(peak.z) + objective.shift)
        residual = (updated - multipliers) / stiffness
        # What the Lagrangian would lose, to first order, on moving to the constraints.
        left = float(np.abs(updated) @ np.abs(residual))
        rounding = 1e-13 * abs(peak.value)
        change = abs(last_value - peak.value) + left
        if is_finishing and (left < CONSTRAINT_MET + rounding or change < CONSTRAINT_SETTLED):
            return peak
        # The Lagrangian errs by about the square of what is left of the constraints.
        if rough and min(left, float(stiffness @ residual**2)) < rough:
            # The next fit starts from a basis that no penalty has shortened.
            return replace(peak, basis=free_basis)
        is_finishing = is_finishing or (not rough and left < EARLY * 10)
        distance = float(np.abs(residual * np.sqrt(stiffness)).max())
        multipliers, basis, last_value = updated, peak.basis, peak.value
        if distance > PROGRESS * last_distance:
            stiffness = stiffness * 10
            basis = None
            distance = distance * math.sqrt(10)
        last_distance = distance
    return LocalMaximum(peak.z, -math.inf)


def _on_plane(
    problem: Problem,
    constraints: Constraints,
    z: np.ndarray,
    basis: np.ndarray | None,
    rough: float | None,
) -> LocalMaximum | None:
    """Solve linear equalities for some coordinates, and climb in the rest. None if that fails."""
    box = problem.box
    count = len(constraints.lower)
    if (
        problem.has_edge
        or not constraints.is_affine
        or (constraints.lower < constraints.upper).any()
    ):
        return None
    slopes = _slopes(constraints, z) * box.free
    unbounded = np.isinf(box.lower) & np.isinf(box.upper)
    if slopes[:, box.is_log_scale].any() or np.linalg.matrix_rank(slopes * unbounded) < count:
        return None
    solved = linalg.qr(slopes * unbounded, mode="r", pivoting=True)[1][:count]
    origin = z.copy()
    across = np.zeros((len(z), count))
    across[solved] = np.linalg.inv(slopes[:, solved])
    origin -= across @ constraints.excess(constraints.values(z))
    plane = _Plane(problem.objective, origin, np.eye(len(z)) - across @ slopes)
    box = box.holding(np.isin(np.arange(len(z)), solved), origin)
    if basis is not None:
        if basis.shape[1] == problem.box.free.sum():
            basis = basis @ linalg.null_space(slopes @ basis)
        basis = np.where(box.free[:, None], basis, 0)
    runaway = problem.runaway
    flat = Problem(
        plane,
        box,
        runaway=runaway and (lambda point: runaway(plane.onto(point))),
        polished=problem.polished,
        is_smooth=problem.is_smooth,
        has_kinks=problem.has_kinks,
    )
    peak = maximise(flat, origin, basis, rough=rough)
    found = plane.onto(peak.z)
    scale = np.abs(slopes) @ (np.abs(found) + np.abs(origin)) + 1e-300
    is_met = (np.abs(constraints.excess(constraints.values(found))) < ON_PLANE * scale).all()
    if not (is_met and math.isfinite(peak.value)):
        return None
    return replace(peak, z=found, basis=None if peak.basis is None else plane.along @ peak.basis)


@dataclass(frozen=True)
class _Plane:
    """An objective on the plane through `origin`. `along` projects any step onto it."""

    objective: Objective
    origin: np.ndarray
    along: np.ndarray

    def onto(self, z: np.ndarray) -> np.ndarray:
        return self.origin + (z - self.origin) @ self.along.T

    def __call__(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = self.objective(self.onto(z))
        return value, gradient @ self.along

    def nearby(self, z: np.ndarray, steps: np.ndarray) -> Evaluations:
        values, gradients = nearby(self.objective, self.onto(z), steps @ self.along.T)
        return values, gradients @ self.along

    def hessian(self, z: np.ndarray) -> np.ndarray | None:
        own = exact_hessian(self.objective, self.onto(z))
        return None if own is None else self.along.T @ own @ self.along


def _first_penalty(
    problem: Problem, constraints: Constraints, z: np.ndarray, basis: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return each constraint's stiffness, which undoes its units, and a guess of its multiplier."""
    size = len(constraints.lower)
    excess = constraints.excess(constraints.values(z))
    slopes = np.zeros((size, 1))
    if basis is not None:
        slopes = _slopes(constraints, z) @ basis
    # A start far outside would otherwise meet a penalty too steep to follow.
    variance = np.fmax((slopes**2).sum(axis=1), 1e-4 * excess**2)
    stiffness = STIFFNESS / np.where((variance > 0) & (variance < np.inf), variance, 1.0)
    multipliers = np.zeros(size)
    is_met = (constraints.lower == constraints.upper).all() and stiffness @ excess**2 < 1e-2
    if is_met and basis is not None and np.isfinite(slopes).all():
        gradient = np.nan_to_num(problem.objective(z)[1] @ basis, posinf=0, neginf=0)
        fitted = np.linalg.lstsq(slopes.T, gradient)[0]
        if np.sum((gradient - fitted @ slopes) ** 2) < 1:
            multipliers = fitted  # The start is all but a peak already.
    return stiffness, multipliers


def _stiffened(
    basis: np.ndarray, constraints: Constraints, z: np.ndarray, stiffness: np.ndarray
) -> np.ndarray | None:
    """Shorten a basis across the equalities, as the penalty's curvature would."""
    if (constraints.lower < constraints.upper).any() or not basis.size:
        return None
    slopes = _slopes(constraints, z) @ basis
    values, axes = np.linalg.eigh(np.nan_to_num(slopes.T * stiffness @ slopes, posinf=0, neginf=0))
    return basis @ axes / np.sqrt(1 + np.maximum(values, 0))


def _slopes(constraints: Constraints, z: np.ndarray) -> np.ndarray:
    return np.nan_to_num(
        [constraints.function(z, row)[1] for row in np.eye(len(constraints.lower))]
    )


class _Lagrangian:
    def __init__(
        self,
        problem: Problem,
        constraints: Constraints,
        multipliers: np.ndarray,
        stiffness: np.ndarray,
    ) -> None:
        self.objective = problem.objective
        self.constraints = constraints
        self.stiffness = stiffness
        self.shift = multipliers / stiffness
        self.offset = float(multipliers @ self.shift) / 2

    def __call__(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        return self._penalised(z, *self.objective(z))

    def nearby(self, z: np.ndarray, steps: np.ndarray) -> Evaluations:
        found = map(self._penalised, z + steps, *nearby(self.objective, z, steps))
        values, gradients = zip(*found, strict=True)
        return np.array(values), np.array(gradients)

    def _penalised(
        self, z: np.ndarray, value: float, gradient: np.ndarray
    ) -> tuple[float, np.ndarray]:
        # With one constraint, its value and its slope come from one call.
        values, slope = self.constraints.function(z, np.ones(len(self.shift)))
        excess = self.constraints.excess(values + self.shift)
        weights = self.stiffness * excess
        value += self.offset - float(weights @ excess) / 2
        if math.isnan(value):
            return -math.inf, gradient
        if len(weights) == 1 and weights[0]:
            return value, gradient - weights[0] * slope
        return value, gradient - self.constraints.function(z, weights)[1]
