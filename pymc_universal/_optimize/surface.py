"""Maximisation under one smooth equality, by solving it for one coordinate.

The other coordinates are then free, so a fit costs about what it does with a parameter fixed. A
verified peak in those coordinates is a local maximum on the surface. Anything else, such as a climb
that meets a fold of the surface, is left to the augmented Lagrangian.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from pymc_universal._optimize.newton import ascend
from pymc_universal._optimize.problem import (
    Evaluations,
    LocalMaximum,
    Objective,
    Problem,
    in_turn,
    nearby,
)
from pymc_universal._optimize.tolerances import SOLVED

MAX_CHOICES = 3  # of the coordinate to solve for
MAX_NEWTON_STEPS = 30
LONGEST_LOG_STEP = 2.0
MAX_ROUNDS, ROUGH_ROUNDS = 15, 5

#: From a point, to a function that is 0 on the surface, and its gradient.
Equation = Callable[[np.ndarray], tuple[float, np.ndarray]]


def maximise_on_surface(
    problem: Problem,
    equation: Equation,
    start: np.ndarray,
    basis: np.ndarray | None,
    rough: float | None,
) -> LocalMaximum | None:
    """Climb to a smooth local maximum on a surface. None if that fails."""
    box = problem.box
    slopes = np.nan_to_num(equation(start)[1], posinf=0, neginf=0) * box.free
    errors = np.where(box.is_log_scale, 1.0, 1 + np.abs(start))
    if basis is not None:
        errors = np.linalg.norm(basis, axis=1)
    leverage = np.abs(slopes) * errors * (np.isinf(box.lower) & np.isinf(box.upper))
    for solved in np.argsort(-leverage)[: np.count_nonzero(leverage)][:MAX_CHOICES].tolist():
        is_log_scale = box.is_log_scale[solved]
        surface = _Surface(problem.objective, equation, solved, is_log_scale, start, slopes)
        if not problem.has_edge and surface.onto(start):
            return _climb(problem, surface, basis, rough)
    return None


def _climb(
    problem: Problem, surface: "_Surface", basis: np.ndarray | None, rough: float | None
) -> LocalMaximum | None:
    box, solved, origin = problem.box, surface.solved, surface.last
    is_solved = np.arange(len(origin)) == solved
    if basis is not None:
        if basis.shape[1] == box.free.sum():
            basis = basis @ linalg.null_space(surface.slopes[None] @ basis)
        basis = np.where(is_solved[:, None], 0.0, basis)
    runaway = problem.runaway
    flat = Problem(
        surface,
        box.holding(is_solved, origin),
        runaway=runaway and (lambda z: bool((on := surface.onto(z)) and runaway(on[0]))),
    )
    peak = ascend(flat, origin, basis, rough=rough, rounds=ROUGH_ROUNDS if rough else MAX_ROUNDS)
    if peak.gap == math.inf or not math.isfinite(peak.value):
        return None
    if (found := surface.onto(peak.z)) is None:
        return None
    z, slopes = found
    basis = peak.basis
    if basis is not None:
        basis = basis - np.outer(is_solved, slopes @ basis / slopes[solved])
    return replace(peak, z=z, basis=basis)


@dataclass
class _Surface:
    """An objective on a surface, as a function of every coordinate but the `solved` one."""

    objective: Objective
    equation: Equation
    solved: int
    is_log_scale: bool
    last: np.ndarray  # the latest solution, from whose tangent the next is sought
    slopes: np.ndarray  # the equation's gradient there

    def onto(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """Solve for one coordinate. Return the point and the equation's gradient there."""
        j, z = self.solved, z.copy()
        z[j] = self.last[j]
        along_tangent = self.slopes @ (self.last - z) / self.slopes[j]
        z[j] += self._limited(along_tangent)
        for _ in range(MAX_NEWTON_STEPS):
            value, slopes = self.equation(z)
            # A slope of the other sign lies beyond a fold.
            if not (slopes[j] * self.slopes[j] > 0 and math.isfinite(value)):
                return None
            step = self._limited(-value / slopes[j])
            z[j] += step
            if abs(step) <= SOLVED * (abs(z[j]) + self.is_log_scale):
                self.last, self.slopes = z, np.where(np.isfinite(slopes), slopes, 0.0)
                return z, self.slopes
        return None

    def _limited(self, step: float) -> float:
        return min(max(step, -LONGEST_LOG_STEP), LONGEST_LOG_STEP) if self.is_log_scale else step

    def _along(self, gradient: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        return gradient - gradient[self.solved] * slopes / slopes[self.solved]

    def __call__(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        if (found := self.onto(z)) is None:
            return -math.inf, np.full(len(z), np.nan)
        value, gradient = self.objective(found[0])
        return value, self._along(gradient, found[1])

    def nearby(self, z: np.ndarray, steps: np.ndarray) -> Evaluations:
        solutions = [each for each in map(self.onto, [z, *(z + steps)]) if each is not None]
        if len(solutions) <= len(steps):
            return in_turn(self, z + steps)
        points, slopes = map(np.array, zip(*solutions, strict=True))
        values, gradients = nearby(self.objective, points[0], points[1:] - points[0])
        return values, np.array(list(map(self._along, gradients, slopes[1:])))
