"""Newton's method on many smooth functions at once, with one call for all of them at each step.

No climb affects another, even by rounding error. One that does not plainly reach a peak is left
to `newton.ascend`, which can deal with plateaus, ridges and bounds.
"""

from collections.abc import Callable

import numpy as np

from pymc_universal._optimize.problem import Box, Derivatives, LocalMaximum
from pymc_universal._optimize.tolerances import FIRM_EIGENVALUE, LONGEST_LOG_ERROR, RIDGE, TOLERANCE

#: From the numbers of some functions, to a way to evaluate each of them at its own point.
Objectives = Callable[[np.ndarray], Callable[[np.ndarray], Derivatives]]

#: A function that may not be concave gets fewer, since a ridge would use them all.
MAX_STEPS, MAX_DOUBTFUL_STEPS = 40, 16
LONGEST_LOG_STEP = 2.0
#: Where a function rises for ever, each step leaves about 1 / e of what was left. Within the first
#: of those shares, and with less than the second left in nats, a step is lengthened by the third.
SLOW, TAIL, LONG_STEP = (0.3, 0.45), 0.05, 10.0


@np.errstate(all="ignore")
def ascend_together(
    objectives: Objectives, starts: np.ndarray, box: Box, is_concave: bool, rough: float | None
) -> list[LocalMaximum | None]:
    """Climb until the Hessian shows that nothing is left to gain.

    With `rough`, stop once that many nats are left, take the last step on trust, and report a gap
    of NaN in place of verifying.

    `starts` has shape (n_functions, n_params). None stands for a climb that has not ended so.
    Unless the functions are known to be concave, a peak must curve down firmly in every direction.
    """
    tolerance = rough or TOLERANCE
    climbs = _Climbs(objectives, box.clip(starts), box)
    climbs.climb(tolerance, MAX_STEPS if is_concave else MAX_DOUBTFUL_STEPS)
    if rough:
        climbs.points += climbs.steps
        climbs.values += climbs.left / 2
    gaps = climbs.left + (np.nan if rough else tolerance)
    return climbs.peaks(tolerance, is_concave, gaps)


@np.errstate(all="ignore")
def highest_reached(
    objectives: Objectives, starts: np.ndarray, box: Box, tolerance: float
) -> tuple[np.ndarray, np.ndarray]:
    """Climb likewise, and return each last point and its value, whether or not it is a peak."""
    climbs = _Climbs(objectives, starts.copy(), box)
    climbs.climb(tolerance, MAX_STEPS)
    has_ended = climbs.left < tolerance
    return climbs.points, climbs.values + np.where(has_ended, climbs.left / 2, 0.0)


class _Climbs:
    """The state of each climb. Slopes and curvatures are along its scaled free coordinates."""

    def __init__(self, objectives: Objectives, points: np.ndarray, box: Box) -> None:
        self.objectives, self.points, self.box = objectives, points, box
        self.free = np.flatnonzero(box.free)
        self.members = np.arange(len(points))
        self.evaluate = objectives(self.members)
        self.values, gradients, hessians = self.evaluate(points)
        self.scales = _unit_scales(hessians)[:, self.free]
        self.curvatures = np.zeros((len(points), len(self.free), len(self.free)))
        self.steps = np.zeros(points.shape)
        self.left = np.zeros(len(points))
        self.is_downward = np.zeros(len(points), dtype=bool)
        self.lengths = np.ones(len(points))
        self._plan(self.members, gradients, hessians)

    def _plan(self, at: np.ndarray, gradients: np.ndarray, hessians: np.ndarray) -> None:
        """Find Newton's step for some climbs, and shorten it if it moves a log or logit far."""
        free = self.free
        scales = self.scales[at]
        steps, left, curvatures, self.is_downward[at] = _newton(
            gradients[:, free], hessians[:, free[:, None], free], scales
        )
        self.left[at] = np.where(np.isfinite(self.values[at]), left, np.nan)
        longest = np.abs(steps[:, self.box.is_log_scale[free]]).max(axis=1, initial=0)
        self.steps[at[:, None], free] = steps / np.maximum(longest / LONGEST_LOG_STEP, 1)[:, None]
        self.curvatures[at] = curvatures

    def climb(self, tolerance: float, n_steps: int) -> None:
        """Step until less than `tolerance` is left of each climb."""
        for _ in range(n_steps):
            if not len(going := np.flatnonzero(self.left >= tolerance)):
                break
            self.step(going)

    def step(self, going: np.ndarray) -> None:
        """Try a step in some climbs. Where it does not rise, the next is shorter."""
        if 2 * len(going) <= len(self.members):
            self.members, self.evaluate = going, self.objectives(going)
        members = self.members
        tried = self.points[members] + self.lengths[members, None] * self.steps[members]
        values, gradients, hessians = self.evaluate(tried)
        # The last step may gain less than rounding error, but it sharpens the point.
        rose = values >= self.values[members] - 1e-14 * np.abs(self.values[members])
        self.lengths[members[~rose]] /= 4
        rose &= np.isin(members, going)
        at = members[rose]
        before = self.left[members[rose]]
        self.points[at], self.values[at] = tried[rose], values[rose]
        self._plan(at, gradients[rose], hessians[rose])
        shares = self.left[at] / before
        is_slow = (SLOW[0] < shares) & (shares < SLOW[1]) & (self.left[at] < TAIL)
        self.lengths[at] = np.where(is_slow, LONG_STEP, 1.0)

    def peaks(
        self, tolerance: float, is_concave: bool, gaps: np.ndarray
    ) -> list[LocalMaximum | None]:
        """Return each climb's peak, if it has reached one inside the box."""
        points, box = self.points, self.box
        is_peak = (self.left >= 0) & (self.left < tolerance) & self.is_downward
        is_peak &= (box.clip(points) == points).all(axis=1)
        if not is_concave:
            eigenvalues = np.linalg.eigvalsh(self.curvatures)
            is_peak &= eigenvalues[:, 0] > FIRM_EIGENVALUE * eigenvalues[:, -1]
        roots = np.linalg.inv(np.linalg.cholesky(self.curvatures)).mT
        bases = np.zeros((*points.shape, len(self.free)))
        bases[:, self.free] = self.scales[..., None] * roots
        errors = np.linalg.norm(bases[:, box.is_log_scale], axis=2)
        is_peak &= (errors < LONGEST_LOG_ERROR).all(axis=1)
        found = zip(points, self.values.tolist(), gaps.tolist(), bases, strict=True)
        return [
            LocalMaximum(*each) if ok else None for each, ok in zip(found, is_peak, strict=True)
        ]


@np.errstate(all="ignore")
def left_to_gain(gradients: np.ndarray, hessians: np.ndarray) -> np.ndarray:
    """Return the nats that Newton's method expects each function to have left."""
    return _newton(gradients, hessians, _unit_scales(hessians))[1]


def _unit_scales(hessians: np.ndarray) -> np.ndarray:
    """Return the length along each coordinate that has a curvature of 1."""
    diagonals = np.abs(hessians.diagonal(axis1=1, axis2=2))
    return 1 / np.sqrt(np.where(diagonals > 0, diagonals, 1.0))


def _newton(
    gradients: np.ndarray, hessians: np.ndarray, scales: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return Newton's steps, the nats left, the scaled curvatures, and whether they all curve down.

    What is left is twice what a parabola would gain, and all that an exponential tail has left.
    """
    slopes = gradients * scales
    size = scales.shape[1]
    curvatures = -hessians * scales[:, None] * scales[..., None]
    ridges = RIDGE * np.abs(curvatures).sum(axis=(1, 2)) / size
    is_usable = np.isfinite(ridges) & (ridges > np.finfo(float).tiny)
    curvatures[~is_usable] = 0
    curvatures += np.where(is_usable, ridges, 1.0)[:, None, None] * np.eye(size)
    is_downward = _make_positive(curvatures)
    steps = np.linalg.solve(curvatures, slopes[..., None])[..., 0]
    left = np.where(is_usable, (steps * slopes).sum(axis=1), np.nan)
    return steps * scales, left, curvatures, is_downward


def _make_positive(matrices: np.ndarray) -> np.ndarray:
    """Reflect any negative eigenvalues, in place. Mark the matrices that had none."""
    try:
        np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        eigenvalues, axes = np.linalg.eigh(matrices)
        least = RIDGE / 100 * np.abs(eigenvalues).max(axis=1, keepdims=True)
        is_positive = eigenvalues[:, 0] > least[:, 0]
        sizes = np.maximum(np.abs(eigenvalues), 1e6 * least)
        matrices[~is_positive] = ((axes * sizes[:, None]) @ axes.mT)[~is_positive]
        return is_positive
    return np.ones(len(matrices), dtype=bool)
