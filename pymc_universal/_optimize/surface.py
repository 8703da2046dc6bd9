"""Maximisation under linear equalities, or one smooth equality, by solving for some coordinates.

The other coordinates are then free, so a fit costs about what it does with parameters fixed. A
verified peak in those coordinates is a local maximum on the surface. Anything else, such as a climb
that meets a fold of the surface, is left to the augmented Lagrangian.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from pymc_universal._optimize.local import maximise
from pymc_universal._optimize.newton import ascend
from pymc_universal._optimize.problem import (
    Constraints,
    Evaluations,
    LocalMaximum,
    Problem,
    at_points,
    exact_hessian,
    in_turn,
)
from pymc_universal._optimize.tolerances import ON_PLANE, SOLVED

MAX_CHOICES = 3  # of the coordinate to solve for
MAX_NEWTON_STEPS = 30
LONGEST_LOG_STEP = 2.0
MAX_ROUNDS, ROUGH_ROUNDS = 15, 5


def maximise_on_surface(
    problem: Problem,
    constraints: Constraints,
    start: np.ndarray,
    basis: np.ndarray | None,
    rough: float | None,
) -> LocalMaximum | None:
    """Climb to a local maximum on the surface where some equalities hold. None if that fails."""
    if problem.has_edge or (constraints.lower < constraints.upper).any():
        return None
    for surface in _surfaces(problem, constraints, start, basis):
        if peak := surface.climb(basis, rough):
            return peak
    return None


def _surfaces(
    problem: Problem, constraints: Constraints, start: np.ndarray, basis: np.ndarray | None
) -> Iterator["_Surface"]:
    """Yield the surface as a plane if it is one, and then as a curved one if it can be solved."""
    box, count = problem.box, len(constraints.lower)
    values, slopes = constraints.linearised(start)
    slopes = slopes * box.free
    usable = slopes * (np.isinf(box.lower) & np.isinf(box.upper))
    is_plane = constraints.is_affine and not slopes[:, box.is_log_scale].any()
    if is_plane and np.linalg.matrix_rank(usable) == count:
        solved = linalg.qr(usable, mode="r", pivoting=True)[1][:count]
        inverse = np.linalg.inv(slopes[:, solved])
        origin = start.copy()
        origin[solved] -= inverse @ (values - constraints.lower)
        yield _Surface(problem, constraints, solved, True, origin, inverse @ slopes)
    if count > 1:
        return
    errors = np.where(box.is_log_scale, 1.0, 1 + np.abs(start))
    if basis is not None:
        # A basis that lies along the surface has no length in a coordinate that the surface holds.
        measured = np.linalg.norm(basis, axis=1)
        errors = np.where(measured > 0, measured, errors)
    leverage = np.abs(usable[0]) * errors
    for solved in np.argsort(-leverage)[: np.count_nonzero(leverage)][:MAX_CHOICES, None]:
        slope = slopes[0, solved[0]]
        surface = _Surface(problem, constraints, solved, False, start, slopes / slope, slope)
        if surface.onto(start) is not None:
            yield surface
            return


@dataclass
class _Surface:
    """An objective on a surface, as a function of every coordinate but the `solved` ones.

    Attributes
    ----------
    last : numpy.ndarray
        The latest solution, from whose tangent the next is sought.
    normals : numpy.ndarray
        The equations' gradients there, combined so that the solved columns are the identity. Shape
        (n_solved, n_params).
    first_slope : float
        That of a curved surface's equation along the solved coordinate, at the start.
    """

    problem: Problem
    constraints: Constraints
    solved: np.ndarray
    is_plane: bool
    last: np.ndarray
    normals: np.ndarray
    first_slope: float = 1.0

    def climb(self, basis: np.ndarray | None, rough: float | None) -> LocalMaximum | None:
        """Climb from the latest solution. None if that ends off the surface, or at a fold."""
        problem, origin = self.problem, self.last
        box = problem.box.holding(np.isin(np.arange(len(origin)), self.solved), origin)
        if basis is not None and not np.isfinite(self.normals @ basis).all():
            basis = None  # Far from the data, the equation's slopes have overflowed.
        if basis is not None:
            if basis.shape[1] == problem.box.free.sum():
                basis = basis @ linalg.null_space(self.normals @ basis)
            basis = np.where(box.free[:, None], basis, 0.0)
        reduced = Problem(self, box, runaway=self._is_runaway)
        if self.is_plane:
            traits = {
                name: getattr(problem, name) for name in ("polished", "is_smooth", "has_kinks")
            }
            peak = maximise(replace(reduced, **traits), origin, basis, rough=rough)
        else:
            rounds = ROUGH_ROUNDS if rough else MAX_ROUNDS
            peak = ascend(reduced, origin, basis, rough=rough, rounds=rounds)
        if not math.isfinite(peak.value) or (z := self.onto(peak.z)) is None:
            return None
        if not (self._is_met(z) if self.is_plane else peak.gap != math.inf):
            return None
        return replace(peak, z=z, basis=None if peak.basis is None else self._tangent @ peak.basis)

    def _is_met(self, z: np.ndarray) -> bool:
        """Check that a point of the plane meets the equations."""
        values, slopes = self.constraints.linearised(z)
        scale = np.abs(slopes) @ (np.abs(z) + np.abs(self.last)) + 1e-300
        return bool((np.abs(self.constraints.excess(values)) < ON_PLANE * scale).all())

    def _is_runaway(self, z: np.ndarray) -> bool:
        runaway = self.problem.runaway
        return runaway is not None and (point := self.onto(z)) is not None and runaway(point)

    @property
    def _tangent(self) -> np.ndarray:
        """The matrix that makes any step tangent, by changing its solved coordinates."""
        matrix = np.eye(len(self.last))
        matrix[self.solved] -= self.normals
        return matrix

    def onto(self, z: np.ndarray) -> np.ndarray | None:
        """Return the point of the surface with the same free coordinates, if there is one."""
        z = z.copy()
        z[self.solved] = self.last[self.solved]
        along_tangent = self.normals @ (self.last - z)
        if self.is_plane:
            z[self.solved] += along_tangent
            return z
        (j,) = self.solved
        is_log_scale = self.problem.box.is_log_scale[j]
        longest = LONGEST_LOG_STEP if is_log_scale else math.inf
        z[j] += min(max(along_tangent[0], -longest), longest)
        for _ in range(MAX_NEWTON_STEPS):
            (value,), (slopes,) = self.constraints.linearised(z)
            # A slope of the other sign lies beyond a fold.
            if not (slopes[j] * self.first_slope > 0 and math.isfinite(value)):
                return None
            step = min(max((self.constraints.lower[0] - value) / slopes[j], -longest), longest)
            z[j] += step
            if abs(step) <= SOLVED * (abs(z[j]) + is_log_scale):
                self.last, self.normals = z, slopes[None] / slopes[j]
                return z
        return None

    def __call__(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        if (point := self.onto(z)) is None:
            return -math.inf, np.full(len(z), np.nan)
        value, gradient = self.problem.objective(point)
        return value, gradient - gradient[self.solved] @ self.normals

    def at_points(self, points: np.ndarray) -> Evaluations:
        solutions, normals = [], []
        for z in points:
            solutions.append(self.onto(z))
            normals.append(self.normals)
        if any(solution is None for solution in solutions):
            return in_turn(self, points)
        values, gradients = at_points(self.problem.objective, np.array(solutions))
        return values, gradients - np.einsum("ps,psj->pj", gradients[:, self.solved], normals)

    def hessian(self, z: np.ndarray) -> np.ndarray | None:
        point = self.onto(z) if self.is_plane else None
        own = None if point is None else exact_hessian(self.problem.objective, point)
        return None if own is None else self._tangent.T @ own @ self._tangent
