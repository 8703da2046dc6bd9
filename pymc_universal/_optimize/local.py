"""From any start to a verified local supremum."""

import math

import numpy as np

from pymc_universal._optimize import ellipsoid
from pymc_universal._optimize.newton import MAX_ROUNDS, ascend
from pymc_universal._optimize.problem import LocalMaximum, Problem

ROUGH_ROUNDS = 15
#: Newton's method stalls at an edge, so a small problem goes to the ellipsoid method sooner.
ROUNDS_AT_EDGE, FEW_PARAMETERS = 5, 10


def maximise(
    problem: Problem,
    start: np.ndarray,
    basis: np.ndarray | None = None,
    *,
    rough: float | None = None,
) -> LocalMaximum:
    """Climb to a local supremum, whether it is smooth, at a kink, on an edge or at infinity.

    With `rough`, stop unverified once that many nats seem to be left. The value is -inf if no way
    into the domain was found. Such a peak is verified when the distance to the domain has a
    positive minimum, which means that the domain is empty.
    """
    rounds = ROUGH_ROUNDS if rough else MAX_ROUNDS
    if problem.has_edge and len(start) <= FEW_PARAMETERS:
        rounds = ROUNDS_AT_EDGE
    peak = ascend(problem, start, basis, rough=rough, rounds=rounds)
    if peak.value == -math.inf:
        entry = enter(problem, peak.z)
        if entry.value == -math.inf:
            return entry
        peak = ascend(problem, entry.z, rough=rough, rounds=rounds)
    if peak.gap == math.inf and not (rough or problem.has_kinks) and problem.polished:
        # With no kink, the likely cause is a basis that a level ridge has stretched out of shape.
        peak = ascend(problem, peak.z)
    # A climb that stalls at a kink is near its peak, but one that meets an edge may be far below.
    if peak.gap != math.inf or (rough and not problem.has_edge) or not problem.polished:
        return peak
    if problem.runaway and problem.runaway(peak.z):
        return peak
    return ellipsoid.polish(problem, peak.z, rough)


def enter(problem: Problem, start: np.ndarray) -> LocalMaximum:
    """Move into the objective's domain by reducing the distance to it."""
    violation = problem.violation
    if violation is None or violation(start)[0] == 0:
        return LocalMaximum(start, -math.inf, math.inf if problem.box.free.any() else 0.0)

    class Inside(Exception):
        pass

    # The distance is in the data's units. Its log is not, and keeps rising to the very edge.
    def closeness(z: np.ndarray) -> tuple[float, np.ndarray]:
        if (value := problem.objective(z)[0]) > -math.inf:
            raise Inside(LocalMaximum(z, value))
        shortfall, gradient = violation(z)
        if shortfall < 0:
            return -math.log(-shortfall), gradient / -shortfall
        return -math.inf, gradient

    try:
        nearest = maximise(Problem(closeness, problem.box), start)
    except Inside as inside:
        return inside.args[0]
    return LocalMaximum(nearest.z, -math.inf, 0.0 if nearest.verified else math.inf)
