"""The highest p-value over a few nuisance parameters, with no gradients at hand.

A studentised statistic is nearly level about the null's fit, but its tail may grow toward the edge
of the set that the e-value allows. So rays are scanned out to that edge, and the worst are climbed.
"""

import itertools
import math
from collections.abc import Callable
from functools import cache

import numpy as np
from scipy import optimize, special
from scipy.stats import qmc

from pymc_universal._exact.tolerances import (
    CONFINING_SHARE,
    EDGE_MARGIN,
    RAY_STEPS,
    RAYS_EACH,
    TAIL_MARGIN,
    TAIL_SHARE,
)

APART = 2.0  # standard errors, that the starts of two climbs lie at least
REACH = 3.0  # standard errors, within which a climb stays of its start
GAIN = 10.0  # on the log p-value, which makes a climb's first step about a standard error long
MAX_ITERATIONS = 10

#: A member's steps away from the null's fit, in standard errors.
Steps = tuple[float, ...]


class NuisanceSearch:
    """The members of one null, each with its exact tail and its log e-value.

    Attributes
    ----------
    worst : Steps
        The member with the highest p-value so far.
    """

    def __init__(
        self, tail: Callable[[Steps], float], log_e_value: Callable[[Steps], float], size: int
    ) -> None:
        self._size, self._highest = size, -math.inf
        self._by_tail = cache(lambda steps: math.log(max(tail(steps), 1e-300) / TAIL_SHARE))
        self._by_e_value = cache(
            lambda steps: max(EDGE_MARGIN - math.log(CONFINING_SHARE) - log_e_value(steps), -1e9)
        )
        self.worst: Steps = (0.0,) * size
        self._log_bounds(np.zeros(size))

    @property
    def p_value(self) -> float:
        """The highest so far, with a margin along each coordinate for what the search may leave."""
        return min(math.exp(self._highest) * TAIL_MARGIN ** max(2 * self._size - 1, 1), 1.0)

    def _log_bounds(self, steps: np.ndarray) -> np.ndarray:
        """Return the logs of the two bounds on a member's p-value, and remember the worst."""
        logs = np.array([self._by_tail(tuple(steps)), self._by_e_value(tuple(steps))])
        if logs.min() > self._highest:
            self._highest, self.worst = logs.min(), tuple(steps)
        return logs

    def _loss(self, steps: np.ndarray) -> float:
        return -self._log_bounds(steps).min()

    def _along(self, ray: np.ndarray) -> np.ndarray:
        """Return the worst member on a ray, up to where the e-value takes over from the tail."""

        def excess(length: float) -> float:
            return math.asinh(np.diff(self._log_bounds(length * ray)).item())

        found = [0 * ray]
        for near, far in itertools.pairwise((0.0, *RAY_STEPS)):
            if excess(far) < 0:
                if excess(near) > 0:
                    found.append(optimize.brentq(excess, near, far, xtol=0.05) * ray)
                break
            found.append(far * ray)
        return min(found, key=self._loss)

    def climb(self, start: Steps | np.ndarray) -> None:
        """From a member, raise a log p-value as far as both bounds let it."""
        if not self._size:
            return
        optimize.minimize(
            lambda v: -GAIN * v[-1],
            np.append(start, -self._loss(np.array(start))),
            jac=lambda v: -GAIN * np.eye(len(v))[-1],
            method="SLSQP",
            bounds=[*((each - REACH, each + REACH) for each in start), (None, 0)],
            constraints=dict(type="ineq", fun=lambda v: self._log_bounds(v[:-1]) - v[-1]),
            options=dict(maxiter=MAX_ITERATIONS, ftol=0.01, eps=0.01),
        )

    def explore(self, axes: np.ndarray) -> None:
        """Search in full. `axes` has shape (n_axes, n_nuisance), and each is tried both ways."""
        starts = [np.zeros(self._size)]
        if self._size:
            starts += map(self._along, _rays(axes))
        climbed: list[np.ndarray] = []
        for start in sorted(starts, key=self._loss):
            is_new = all(np.linalg.norm(start - each) > APART for each in climbed)
            if is_new and len(climbed) < self._size and self._highest < 0:
                self.climb(start)
                climbed.append(start)


def _rays(axes: np.ndarray) -> np.ndarray:
    """Return unit vectors both ways along some axes, and along others that are evenly spread."""
    size = axes.shape[1]
    if size == 1:
        return np.array([[1.0], [-1.0]])
    count = RAYS_EACH * (size - 1) // 2
    others = special.ndtri(qmc.Halton(size, scramble=False).random(count + 1)[1:])
    rays = np.r_[axes, others / np.linalg.norm(others, axis=1, keepdims=True)]
    return np.r_[rays, -rays]
