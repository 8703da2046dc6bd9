"""Maximisation under smooth constraints, by the augmented Lagrangian.

The maximum of an augmented Lagrangian is never below the constrained supremum, so stopping early
errs on the side of less evidence.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from pymc_universal._optimize.local import maximise
from pymc_universal._optimize.newton import ascend
from pymc_universal._optimize.problem import LocalMaximum, Problem

MAX_ROUNDS = 40
#: Validity: nats. The constraints count as met once moving onto them would cost less than the first
#: (plus rounding error), or once that cost and the last round's change are within the second.
MET, SETTLED = 1e-8, 1e-6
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
    """

    function: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
    lower: np.ndarray
    upper: np.ndarray

    def values(self, z: np.ndarray) -> np.ndarray:
        """Evaluate the function."""
        return self.function(z, np.zeros(len(self.lower)))[0]

    def excess(self, values: np.ndarray) -> np.ndarray:
        """Return how far each value is outside its bounds."""
        return values - np.minimum(np.maximum(values, self.lower), self.upper)


def maximise_subject_to(
    problem: Problem,
    constraints: Constraints,
    start: np.ndarray,
    basis: np.ndarray | None = None,
    floor: float = -math.inf,
) -> LocalMaximum:
    """Climb to a local supremum within the constraints, or to an upper bound below `floor`.

    The value is -inf if the constraints are never met.
    """
    z = problem.box.clip(start)
    stiffness = _stiffness(problem, constraints, z, basis)
    multipliers = np.zeros(len(stiffness))
    peak, basis = LocalMaximum(z, -math.inf), None
    last_distance = last_value = math.inf
    for _ in range(MAX_ROUNDS):
        objective = _Lagrangian(problem, constraints, multipliers, stiffness)
        peak = maximise(replace(problem, objective=objective), peak.z, basis)
        if not (peak.verified and floor < peak.value < math.inf):
            return peak
        updated = stiffness * constraints.excess(constraints.values(peak.z) + objective.shift)
        residual = (updated - multipliers) / stiffness
        # What the Lagrangian would lose, to first order, on moving to the constraints.
        left = float(np.abs(updated) @ np.abs(residual))
        rounding = 1e-13 * abs(peak.value)
        if left < MET + rounding or abs(last_value - peak.value) + left < SETTLED:
            return peak
        distance = float(np.abs(residual * np.sqrt(stiffness)).max())
        multipliers, basis, last_value = updated, peak.basis, peak.value
        if distance > PROGRESS * last_distance:
            stiffness, basis, distance = stiffness * 10, None, distance * math.sqrt(10)
        last_distance = distance
    return LocalMaximum(peak.z, -math.inf)


def _stiffness(
    problem: Problem, constraints: Constraints, z: np.ndarray, basis: np.ndarray | None
) -> np.ndarray:
    """Weigh each constraint by its own standard error, so that its units do not matter."""
    if basis is None:
        basis = ascend(problem, z, rounds=1).basis
    size = len(constraints.lower)
    variance = np.zeros(size)
    if basis is not None:
        gradients = np.nan_to_num([constraints.function(z, row)[1] for row in np.eye(size)])
        variance = ((gradients @ basis) ** 2).sum(axis=1)
    # A start far outside would otherwise meet a penalty too steep to follow.
    variance = np.fmax(variance, 1e-4 * constraints.excess(constraints.values(z)) ** 2)
    return STIFFNESS / np.where((variance > 0) & (variance < np.inf), variance, 1.0)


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
        value, gradient = self.objective(z)
        excess = self.constraints.excess(self.constraints.values(z) + self.shift)
        weights = self.stiffness * excess
        value += self.offset - float(weights @ excess) / 2
        if math.isnan(value):
            return -math.inf, gradient
        return value, gradient - self.constraints.function(z, weights)[1]
