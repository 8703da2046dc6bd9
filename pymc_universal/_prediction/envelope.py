"""The least and the greatest value of a curve at each of its points, over a joint confidence set.

1. Walkers sample the set, and each parameter is pushed to both ends of it. More walkers are sent to
   any remote end. Where the set runs off to infinity, it is sought on the other side too.
2. At one point, the curve is maximised over the set from the best members that are known.
3. That point stands for all those at which the curve varies over the set in nearly the same way.
   Step 2 is repeated until every point has one, and each end is then moved outward by a margin.

Every member that is met on the way counts at every point.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import optimize
from scipy.spatial import distance

from pymc_universal._likelihood.quantity import Quantity
from pymc_universal._optimize.problem import Objective
from pymc_universal._prediction.joint_set import JointSet
from pymc_universal._prediction.tolerances import (
    ALIKE,
    ALIKE_WITH_KINKS,
    CONTENDER,
    FAR_LIMIT,
    MARGIN,
    MARGIN_WITH_KINKS,
    N_STEPS,
    N_WALKERS,
    NEAR_LIMIT,
    PRECISION,
    WIDER_IF_UNBOUNDED,
)

SLACK = 1e-2  # nats below the cutoff at which a point still counts, which errs outward
MAX_RESTARTS = 6  # of a search that keeps gaining
KEPT_STEPS = 6  # one in this many of a walker's positions is kept


@np.errstate(all="ignore")
def ends(joint: JointSet, curve: Quantity, rng: np.random.Generator) -> np.ndarray:
    """Return the curve's estimate, lower end and upper end. Shape (3, n_points)."""
    estimate = curve.values(joint.known[0], joint.data.fixed)
    if joint.data(joint.known[0])[0] < joint.cutoff - SLACK:
        return np.array([estimate, estimate + np.nan, estimate + np.nan])
    if joint.cutoff == -math.inf:
        return np.array([estimate, estimate - np.inf, estimate + np.inf])
    search = _Search(joint, curve)
    search.explore(rng)
    anchors: dict[int, dict[int, bool]] = {-1: {}, 1: {}}
    # A member that is found for one side may change the other.
    while sum(search.cover(side, anchors[side]) for side in (-1, 1)):
        pass
    lower, upper = (search.centre + side * search.reach(side, anchors[side]) for side in (-1, 1))
    return np.array([estimate, np.fmin(lower, estimate), np.fmax(upper, estimate)])


class _Search:
    """The members of a joint set that are known, in coordinates that suit a search of it.

    Attributes
    ----------
    centre : numpy.ndarray
        The best fit's curve; or another member's, if that fit ran off to infinity.
    members, changes : numpy.ndarray
        Their coordinates, and their curves less the centre. Shapes (n_members, n_free) and
        (n_members, n_points).
    teams : list of slice
        The members that came from each team of walkers.
    root : numpy.ndarray
        A square root of the walkers' covariance, in units of which a search steps.
    """

    def __init__(self, joint: JointSet, curve: Quantity) -> None:
        self.joint = joint
        self.curve = curve
        self.cutoff = joint.cutoff
        given = joint.coordinates
        inside = np.array([z for z in joint.known if joint.data(z)[0] >= joint.cutoff - SLACK])
        sizes = np.median(np.abs(inside[:, given.region.box.free] - given.origin), axis=0)
        sizes[sizes == 0] = 1
        # Much may happen close to a bound, so the scale stays like a log for longer there.
        is_bounded = given.parameters.is_log_scale[given.region.box.free]
        self.coordinates = replace(given, unit=sizes / np.where(is_bounded, 300, 10))
        self.near = np.arcsinh(NEAR_LIMIT * sizes / self.coordinates.unit)
        self.far = np.arcsinh(FAR_LIMIT * sizes / self.coordinates.unit)
        starts = np.array([self.coordinates.u(z) for z in inside])
        self.starts = starts[(np.abs(starts) < self.near).all(axis=1)]
        self.centre = curve.values(self.coordinates.z(self.starts[0]), joint.data.fixed)
        self.members = np.zeros((0, len(sizes)))
        self.changes = np.zeros((0, curve.size))
        self.teams: list[slice] = []
        self.root = np.eye(len(sizes))

    def _excess(self, u: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the log-likelihood less the cutoff, and its gradient."""
        value, gradient = self.joint.data(self.coordinates.z(u))
        return value - self.cutoff, self.coordinates.gradient(u, gradient)

    def _is_inside(self, u: np.ndarray) -> bool:
        return self.joint.data(self.coordinates.z(u))[0] >= self.cutoff - SLACK

    def _add(self, members: Sequence[np.ndarray]) -> None:
        curves = [self.curve.values(self.coordinates.z(u), self.joint.data.fixed) for u in members]
        # A member that leaves the curve undefined at a point cannot be the truth there.
        changes = np.nan_to_num(curves - self.centre, posinf=1e300, neginf=-1e300)
        self.members = np.vstack([self.members, members])
        self.changes = np.vstack([self.changes, changes])

    def explore(self, rng: np.random.Generator) -> None:
        """Find members all over the set."""
        self._sample(self.starts, rng)
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(self.members, rowvar=False)))
        self.root = axes * np.sqrt(np.fmax(variances, 1e-20))
        farthest = [self._farthest(sign * axis) for axis in np.eye(len(axes)) for sign in (-1, 1)]
        self._add(farthest)
        at_infinity = [u for u in farthest if (np.abs(u) > self.near - 1).any()]
        if not at_infinity:
            return
        self.cutoff -= WIDER_IF_UNBOUNDED
        # A search cannot find its way back from a plateau, so walkers line the way there.
        starts = rng.choice(self.members, 4 * N_WALKERS)
        ways = rng.choice(at_infinity, len(starts)) - starts
        between = starts + rng.random((len(starts), 1)) ** 2 * ways
        self._sample(np.array([*at_infinity, *filter(self._is_inside, between)]), rng)
        # As `top` and `half` grow together, `top * x / (half + x)` nears a line. Negative values of
        # both go on from that line.
        for signs in list(itertools.product((1, -1), repeat=len(axes)))[1:]:
            if any(self._is_inside(u * signs) for u in at_infinity):
                opposite = [u for u in self.members * signs if self._is_inside(u)]
                self._sample(rng.permutation(opposite), rng)

    def _sample(self, starts: np.ndarray, rng: np.random.Generator) -> None:
        """Walk about the set by differential evolution, whose steps take on the set's own shape."""
        walkers = starts[np.arange(N_WALKERS) % len(starts)]
        before = len(self.members)
        for step in range(N_STEPS + 1):
            if step % KEPT_STEPS == 0:
                self._add(list(walkers))
            first, second = rng.integers(N_WALKERS, size=(2, N_WALKERS))
            moves = 10 ** rng.uniform(-1, 0.5, (N_WALKERS, 1)) * (walkers[first] - walkers[second])
            if step % 2 == 0:
                # A move along one coordinate spreads walkers that began at one point.
                axes = np.eye(walkers.shape[1])[rng.integers(walkers.shape[1], size=N_WALKERS)]
                lengths = 10 ** rng.uniform(-2, 0.5, (N_WALKERS, 1))
                moves = axes * lengths * rng.standard_normal(walkers.shape)
            tried = np.clip(walkers + moves, -self.near, self.near)
            is_inside = [self._is_inside(u) for u in tried]
            walkers[is_inside] = tried[is_inside]
        self.teams.append(slice(before, len(self.members)))

    def _farthest(self, direction: np.ndarray) -> np.ndarray:
        """Return the member that lies farthest in some direction."""
        slope = direction / np.linalg.norm(direction @ self.root)
        start = max(self.members, key=slope.dot)
        return self._maximise(lambda u: (1 + slope @ (u - start), slope), start, self.near)

    def _maximise(self, objective: Objective, start: np.ndarray, limit: np.ndarray) -> np.ndarray:
        """Return the best member that SLSQP meets, starting afresh for as long as that gains."""
        best = start
        highest = objective(start)[0]

        def by_step(function: Objective, step: np.ndarray, unit: float) -> tuple[float, np.ndarray]:
            """Evaluate on an asinh scale, since far outside the set either function may explode."""
            u = np.clip(start + self.root @ step, -limit, limit)
            value, gradient = function(u)
            value = -1e300 if math.isnan(value) else min(max(value, -1e300), 1e300)
            gradient = gradient * (np.abs(u) < limit) / math.hypot(unit, value)
            return math.asinh(value / unit), np.where(
                np.isfinite(gradient), gradient, 0
            ) @ self.root

        def recorded(u: np.ndarray) -> tuple[float, np.ndarray]:
            nonlocal best, highest
            value, gradient = objective(u)
            if value > highest and self._is_inside(u):
                best = u
                highest = value
            return value, gradient

        def loss(step: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = by_step(recorded, step, 1)
            return -value, -gradient

        inside = {
            "type": "ineq",
            "fun": lambda step: by_step(self._excess, step, 10)[0],
            "jac": lambda step: by_step(self._excess, step, 10)[1],
        }
        for _ in range(MAX_RESTARTS):
            before = highest
            options = {"ftol": PRECISION / 10, "maxiter": 60}
            result = optimize.minimize(
                loss, 0 * start, jac=True, method="SLSQP", constraints=inside, options=options
            )
            gain = (highest - before) / max(abs(highest), 1)
            if not gain > (MARGIN if result.success else PRECISION):
                break
            start = best
        return best

    def _extreme(self, point: int, side: int) -> bool:
        """Search for the curve's extreme at one point. Tell whether that is infinite."""
        scale = side / (np.max(side * self.changes[:, point]) or 1.0)
        weights = np.zeros((2, self.curve.size))
        weights[0, point] = scale
        parts = self.curve.parts.stage(self.joint.data.fixed, *weights)

        def objective(u: np.ndarray) -> tuple[float, np.ndarray]:
            values, _, gradient = parts(self.coordinates.z(u))
            change = values[point] - self.centre[point]
            return scale * change, self.coordinates.gradient(u, gradient)

        # Earlier searches may all have ended on one local maximum, so the walkers start some too.
        known = scale * self.changes[:, point]
        leaders = [team.start + known[team].argmax() for team in self.teams]
        starts = {known.argmax(), *(i for i in leaders if known[i] > CONTENDER)}
        found = [self._maximise(objective, self.members[i], self.near) for i in starts]
        self._add(found)
        best = max(found, key=lambda u: objective(u)[0])
        if (np.abs(best) < self.near - 1).all():
            return False
        farther = self._maximise(objective, best, self.far)
        return bool(objective(farther)[0] > objective(best)[0] * (1 + MARGIN))

    def _profiles(self, side: int) -> np.ndarray:
        """Return each member's share of the reach at each point. Shape (n_points, n_members)."""
        changes = np.maximum(side * self.changes.T, 0)
        return np.nan_to_num(changes / changes.max(axis=1, keepdims=True)).astype(np.float32)

    def cover(self, side: int, anchors: dict[int, bool]) -> int:
        """Search at more points, until each point is like one of those. Return how many."""
        alike = ALIKE_WITH_KINKS if self.joint.data.likelihood.kinked else ALIKE
        profiles = self._profiles(side)
        count = 0
        distances = np.full(len(profiles), np.inf)
        if anchors:
            distances = distance.cdist(profiles, profiles[list(anchors)], "chebyshev").min(axis=1)
        while distances.max() > alike:
            point = int(distances.argmax())
            anchors[point] = self._extreme(point, side)
            distances = np.minimum(distances, np.abs(profiles - profiles[point]).max(axis=1))
            count += 1
        return count

    def reach(self, side: int, anchors: dict[int, bool]) -> np.ndarray:
        """Return how far the band goes from the centre at each point."""
        profiles = self._profiles(side)
        nearest = distance.cdist(profiles, profiles[list(anchors)], "chebyshev").argmin(axis=1)
        margin = MARGIN_WITH_KINKS if self.joint.data.likelihood.kinked else MARGIN
        reach = (side * self.changes).max(axis=0) * (1 + margin)
        return np.where(np.array(list(anchors.values()))[nearest], np.inf, reach)
