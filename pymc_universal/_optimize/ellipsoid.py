"""Local ascent across kinks and along the domain's edge, where Newton's method stalls.

A Laplace likelihood peaks at a kink, and a Uniform's at the edge where its support meets the data.
The ellipsoid method needs only the gradient's direction, and bounds what is left to gain.
"""

import math

import numpy as np

from pymc_universal._optimize.problem import LocalMaximum, Problem
from pymc_universal._optimize.tolerances import (
    ELLIPSOID_LOG_RADIUS,
    ELLIPSOID_REACH,
    MAX_ELLIPSOID_GAP,
    NO_GAIN,
    TOLERANCE,
)

MAX_PARAMETERS = 40  # the work grows as the fourth power
MAX_ELLIPSOIDS = 40


def polish(problem: Problem, start: np.ndarray, rough: float | None = None) -> LocalMaximum:
    """Shrink ellipsoids around the best point until a fresh one holds nothing better.

    With `rough`, stop once that many nats seem to be left, and report a gap of NaN.
    """
    free = np.flatnonzero(problem.box.free)
    best = LocalMaximum(start, problem.objective(start)[0])
    if len(free) > MAX_PARAMETERS or not math.isfinite(best.value):
        return best
    is_log_scale = problem.box.is_log_scale[free]
    reach = np.full(len(free), ELLIPSOID_REACH)
    for _ in range(MAX_ELLIPSOIDS):
        scales = np.array([_scale(problem, best, j) for j in free.tolist()])
        radii = reach * np.maximum(scales, 1e-5 * np.abs(best.z[free]))
        radii[is_log_scale] = ELLIPSOID_LOG_RADIUS
        found = _shrink(problem, best, free, radii, rough or TOLERANCE)
        far = np.abs(found.z - best.z)[free] > 0.1 * radii
        if rough and not far.any():
            gap = math.nan if found.verified else math.inf
            found = best = LocalMaximum(found.z, found.value, gap)
        if found.value - best.value < NO_GAIN + 1e-14 * abs(best.value):
            lengths = np.where(is_log_scale, np.minimum(scales, 1), scales)
            basis = np.eye(len(start))[:, free] * lengths
            return LocalMaximum(found.z, found.value, found.gap + found.value - best.value, basis)
        reach[far] *= 10
        best = found
    return LocalMaximum(best.z, best.value)


def _scale(problem: Problem, at: LocalMaximum, j: int) -> float:
    """Find a step along one coordinate that changes the objective by about a nat."""
    step, direction = 1.0, 0
    for _ in range(30):
        changes = []
        for sign in (1, -1):
            z = at.z.copy()
            z[j] += sign * step
            changes.append(abs(problem.objective(z)[0] - at.value))
        largest = max(filter(math.isfinite, changes), default=math.inf)
        if 0.2 <= largest <= 5:
            break
        wanted = -1 if largest > 5 else 1
        if wanted == -direction or step > 1e12:
            break
        direction = wanted
        step *= 10.0**wanted
    return step


def _shrink(
    problem: Problem, best: LocalMaximum, free: np.ndarray, radii: np.ndarray, tolerance: float
) -> LocalMaximum:
    size = len(free)
    box = problem.box
    axes = np.diag(radii)
    z = best.z
    top, highest, ceiling, tangent = z, best.value, math.inf, None
    along = size / (size + 1)
    across = size / math.sqrt(size**2 - 1) if size > 1 else along
    for _ in range(100 + 120 * size**2):
        outside = (z < box.lower).astype(float) - (z > box.upper)
        value, gradient = (-math.inf, outside) if outside.any() else problem.objective(z)
        if value == -math.inf and not outside.any():
            if problem.violation is None:
                break
            gradient = problem.violation(z)[1]
        cut = gradient[free] @ axes
        width = math.sqrt(cut @ cut)
        if value > highest or tangent is None:
            top = z
            highest = value
            tangent = gradient[free]
        # No point left in the ellipsoid rises above the tangent plane at the best point.
        reach = np.linalg.norm(tangent @ axes)
        ceiling = highest + float(tangent @ (z - top)[free] + reach)
        if value > -math.inf:
            ceiling = min(ceiling, value + width)
        if (width if value > -math.inf else reach) < tolerance + 1e-15 * abs(highest):
            return LocalMaximum(top, highest, max(ceiling - highest, 0.0))
        if not 0 < width < math.inf:
            break
        cut /= width
        step = axes @ cut
        moved = z.copy()
        moved[free] += step / (size + 1)
        if (moved == z).all():
            break
        z = moved
        axes = across * axes + (along - across) * step[:, None] * cut
    # The ellipsoid is as thin as floats allow, or could not be cut.
    gap = max(ceiling - highest, 0.0)
    return LocalMaximum(top, highest, gap if gap < MAX_ELLIPSOID_GAP else math.inf)
