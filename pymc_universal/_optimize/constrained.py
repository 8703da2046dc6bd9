"""Maximisation under smooth constraints, by the augmented Lagrangian.

The maximum of an augmented Lagrangian is never below the constrained supremum, so stopping early
errs on the side of less evidence.
"""

import math
from dataclasses import replace

import numpy as np

from pymc_universal._optimize.local import maximise
from pymc_universal._optimize.newton import ascend
from pymc_universal._optimize.problem import (
    Constraints,
    Evaluations,
    LocalMaximum,
    Problem,
    at_points,
)
from pymc_universal._optimize.surface import maximise_on_surface
from pymc_universal._optimize.tolerances import CONSTRAINT_MET, CONSTRAINT_SETTLED

MAX_ROUNDS = 40
EARLY = 1e-5  # nats that may be left in a round before the last ones
STIFFNESS = 100  # of the first penalty, in units of a constraint's squared standard error
UNFELT = 1e4  # times too soft, at which a penalty is sized again
PROGRESS = 0.1  # a round must shrink the distance to the constraints by this, or they stiffen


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
    if on_surface := maximise_on_surface(problem, constraints, z, basis, rough):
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
        # A penalty that was sized at a wild start may be too soft to be felt here at all.
        fitting = _first_penalty(problem, constraints, peak.z, peak.basis)[0]
        is_unmet = fitting * constraints.excess(constraints.values(peak.z)) ** 2 > 1
        is_equality = constraints.lower == constraints.upper
        is_unfelt = is_equality & is_unmet & (fitting > UNFELT * stiffness)
        if is_unfelt.any() and peak.basis is not None:
            stiffness, basis = np.where(is_unfelt, fitting, stiffness), None
            free_basis, last_distance, last_value = peak.basis, math.inf, math.inf
            continue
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


def _first_penalty(
    problem: Problem, constraints: Constraints, z: np.ndarray, basis: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return each constraint's stiffness, which undoes its units, and a guess of its multiplier."""
    size = len(constraints.lower)
    excess = constraints.excess(constraints.values(z))
    slopes = np.zeros((size, 1))
    if basis is not None:
        slopes = constraints.linearised(z)[1] @ basis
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
    slopes = constraints.linearised(z)[1] @ basis
    values, axes = np.linalg.eigh(np.nan_to_num(slopes.T * stiffness @ slopes, posinf=0, neginf=0))
    return basis @ axes / np.sqrt(1 + np.maximum(values, 0))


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

    def at_points(self, points: np.ndarray) -> Evaluations:
        found = map(self._penalised, points, *at_points(self.objective, points))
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
