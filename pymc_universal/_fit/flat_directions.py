"""The directions from a fit in which the likelihood does not fall as it does from a peak."""

import math

import numpy as np
from scipy.linalg import null_space

from pymc_universal._likelihood.interface import Subset
from pymc_universal._optimize.newton import LARGEST_CURVATURE
from pymc_universal._optimize.problem import Box, Objective, in_turn

#: Standard errors. Over a step this short, a peak is close to a parabola even with few rows.
STEP = 0.05
#: The factor by which a peak's curvature or fall may differ from that of the parabola.
SLACK = 3.0
#: A direction whose curvature is too small to measure is stretched by the first and measured again,
#: as often as the second. Past that it is flat to within rounding, as in a rank-deficient design.
STRETCH, ROUNDS = 100.0, 4
MEASURABLE = 1e-3  # the smallest curvature that is trusted, along a direction of length 1
DIFFERENCE = 1e-4  # the step of a central difference, along the same
#: The relative singular value at which coordinates may be aliased, and a coordinate's least part.
COLLINEAR, ALIASED = 1e-10, 1e-3
#: A ridge is followed for the first many standard errors, or the second in a log. It is level if
#: the log-likelihood changes by less than the third.
RIDGE_LENGTH, RIDGE_LOG_LENGTH, LEVEL = 1e6, 10.0, 1e-3


def is_peak(objective: Objective, z: np.ndarray, basis: np.ndarray) -> bool:
    """Tell whether a function falls from `z` like a parabola in every direction.

    `basis` has shape (n_params, n_directions), and each column is about one standard error long.
    """
    top = objective(z)[0]
    steps = STEP * basis.T
    ahead, ahead_gradients = in_turn(objective, z + steps)
    behind, behind_gradients = in_turn(objective, z - steps)
    hessian = (behind_gradients - ahead_gradients) @ basis / (2 * STEP)
    if not np.isfinite(hessian).all():
        return False
    curvatures = np.linalg.eigvalsh((hessian + hessian.T) / 2)
    falls = (top - np.r_[ahead, behind]) / (STEP**2 / 2)
    return _are_near_one(np.r_[curvatures, falls])


def _are_near_one(ratios: np.ndarray) -> bool:
    return bool(((ratios > 1 / SLACK) & (ratios < SLACK)).all())


@np.errstate(all="ignore")
def aliased(data: Subset) -> np.ndarray:
    """Mark the coordinates that move along a straight and level ridge. Shape (n_params,).

    Only those in which the likelihood is concave are tried, such as an intercept beside a free
    effect for each group. Every gradient is orthogonal to such a ridge.
    """
    likelihood = data.likelihood
    base, is_log_scale = likelihood.parameters.base, likelihood.parameters.is_log_scale
    found = np.zeros(len(base), dtype=bool)
    tried = np.flatnonzero(likelihood.concave_coordinates)
    if len(tried) < 2 or likelihood.kinked:
        return found
    here, gradient = data(base)
    ahead = in_turn(data, base + DIFFERENCE * np.eye(len(base))[tried])[1]
    hessian = (gradient - ahead)[:, tried] / DIFFERENCE
    is_curved = hessian.diagonal() > 0
    if not (np.isfinite(hessian).all() and is_curved.any()):
        return found
    tried, hessian = tried[is_curved], hessian[np.ix_(is_curved, is_curved)]
    errors = hessian.diagonal() ** -0.5
    ridges = null_space(hessian * np.outer(errors, errors), COLLINEAR)
    for ridge in ridges.T:
        step = np.zeros(len(base))
        step[tried] = RIDGE_LENGTH * errors * ridge
        step /= max(np.abs(step[is_log_scale]).max(initial=0) / RIDGE_LOG_LENGTH, 1)
        if not all(abs(data(base + side * step)[0] - here) < LEVEL for side in (-1, 1)):
            return found
    found[tried] = np.linalg.norm(ridges, axis=1) > ALIASED
    return found


def scales(objective: Objective, z: np.ndarray, box: Box) -> np.ndarray:
    """Find how far each coordinate can move alone, to its steeper side, for a fall of about a nat.

    The result has shape (n_params,). It is infinite where the function never changes.
    """
    top = objective(z)[0]
    found = np.ones(len(z))
    for j in np.flatnonzero(box.free):
        unit = np.eye(len(z))[j]

        def falls(distance: float, unit: np.ndarray = unit) -> bool:
            ends = (box.clip(z + side * distance * unit) for side in (-1, 1))
            return any(not objective(end)[0] > top - 1 for end in ends)

        # Bisect the exponent. A log or a logit would overflow long before the upper limit.
        low = -60.0
        high = 9.0 if box.is_log_scale[j] else 100.0
        if not falls(2**high):
            found[j] = math.inf
            continue
        while high - low > 1:
            middle = (low + high) / 2
            low, high = (low, middle) if falls(2**middle) else (middle, high)
        found[j] = min(2**low, 1.0) if box.is_log_scale[j] else 2**low
    return found


def divided(
    objective: Objective, z: np.ndarray, directions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Divide the span of some directions into the part with a peak, and the flat rest.

    All three have shape (n_params, n_directions). Those with a peak are one standard error long.
    """
    peaked = np.zeros((len(z), 0))
    flat = [np.zeros((len(z), 0))]
    pending = directions
    for _ in range(ROUNDS):
        if not pending.size:
            break
        steps = DIFFERENCE * pending.T
        changes = in_turn(objective, z - steps)[1] - in_turn(objective, z + steps)[1]
        changes = np.nan_to_num(changes / (2 * DIFFERENCE), posinf=0, neginf=0)
        # A step that lands on the cliff beside a plateau has met no parabola, and would overflow.
        changes[~(np.abs(changes @ pending) < LARGEST_CURVATURE).all(axis=1)] = 0
        # Take out whatever part of each lies along the directions that are known to have a peak.
        overlap = changes @ peaked
        hessian = changes @ pending - overlap @ overlap.T
        curvatures, rotation = np.linalg.eigh((hessian + hessian.T) / 2)
        pending = (pending - peaked @ overlap.T) @ rotation
        is_measured = curvatures > MEASURABLE
        for direction in (pending[:, is_measured] / np.sqrt(curvatures[is_measured])).T:
            if is_peak(objective, z, direction[:, None]):
                peaked = np.c_[peaked, direction]
            else:
                flat.append(direction[:, None])
        pending = STRETCH * pending[:, ~is_measured]
    return peaked, np.hstack([*flat, pending])
