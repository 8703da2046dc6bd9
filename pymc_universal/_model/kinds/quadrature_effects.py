"""Any outcome with a few Normal effects a group: adaptive Gauss-Hermite quadrature.

Nodes are added until the value stops changing. What change remains is reported as its error, which
numerators subtract and denominators add.
"""

import functools
import itertools
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.special import roots_hermitenorm

from pymc_universal._model.kinds.effects import Integrated

#: Nodes along each axis, by the number of effects in a group.
LEVELS = {1: (7, 13, 25, 49, 97, 193), 2: (6, 9, 14, 21, 32, 48), 3: (4, 6, 9, 13, 18)}
TOLERANCE = 1e-4  # nats between two levels; the finer is then better by orders of magnitude
REMOTE = 5.0  # standard deviations from the mode
CHUNK = 1_000_000  # nodes times terms in one evaluation


@functools.cache
def _rule(points: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return nodes, and log weights for an integrand that includes the Normal's exponent."""
    nodes, weights = roots_hermitenorm(points)
    grid = np.array(list(itertools.product(range(points), repeat=size)))
    log_weights = np.log(weights / weights.sum())[grid].sum(axis=1)
    kept = log_weights > (-200 if size == 1 else -16 - points)
    return nodes[grid][kept], (log_weights + (nodes[grid] ** 2).sum(axis=1) / 2)[kept]


@dataclass(frozen=True)
class _Groups:
    effects: np.ndarray  # each group's effects; a spare one pads the smaller groups
    of_term: np.ndarray
    sums: sparse.csr_array  # adds up each group's terms


@dataclass(frozen=True)
class Quadrature(Integrated):
    """A generalised mixed model's likelihood."""

    @cached_property
    def _groups(self) -> _Groups:
        pattern = self.latent.pattern
        # The terms with no effect make one more group, whose integral is trivial.
        blocks, of_term = np.unique(pattern.block_of_term[self.numbers], return_inverse=True)
        counts = np.bincount(pattern.block)
        order = np.argsort(pattern.block, kind="stable")
        table = np.full((len(counts) + 1, counts.max()), len(order))
        table[
            pattern.block[order],
            np.arange(len(order)) - np.repeat(np.cumsum(counts) - counts, counts),
        ] = order
        ones = (np.ones(len(of_term)), (of_term, np.arange(len(of_term))))
        return _Groups(
            table[blocks], of_term, sparse.csr_array(ones, shape=(len(blocks), len(of_term)))
        )

    def _spread(self, points: np.ndarray) -> np.ndarray:
        """Turn values by node, group and axis into whole vectors of effects."""
        nodes = np.zeros((len(points), len(self.latent.pattern.block) + 1))
        nodes[:, self._groups.effects] = points
        return np.ascontiguousarray(nodes[:, :-1])

    def _chunks(self, count: int) -> list[slice]:
        step = max(CHUNK // (len(self.numbers) + len(self.latent.pattern.block)), 1)
        return [slice(start, start + step) for start in range(0, count, step)]

    def _joint(self, z: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Return each group's log-density together with its effects, by node."""
        sums = self._groups.sums
        parts = [
            sums @ self._forward(z, self._spread(points[at]))[0].T
            for at in self._chunks(len(points))
        ]
        return np.hstack(parts).T - (points**2).sum(axis=2) / 2

    def centres(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Find each group's mode by Newton's method, and a square root of the inverse curvature."""
        effects = self._groups.effects
        size = effects.shape[1]
        mode, ones = np.zeros(effects.shape), np.ones((size + 1, len(self.numbers)))
        offsets = 1e-5 * np.vstack([np.zeros(size), np.eye(size)])[:, None, :]
        lengths = np.array([0, 1, 0.3, 0.03, 1e-3, 3])[:, None, None]
        for _ in range(40):
            slopes = self._backward(z, self._spread(mode + offsets), ones)[1]
            slopes = np.pad(np.nan_to_num(slopes, posinf=0, neginf=0), [(0, 0), (0, 1)])[:, effects]
            curvature = np.moveaxis(slopes[0] - slopes[1:], 0, 1) / 1e-5
            values, axes = np.linalg.eigh((curvature + curvature.mT) / 2 + np.eye(size))
            root = axes / np.sqrt(np.maximum(values, 0.5))[:, None, :]
            white = ((slopes[0] - mode)[:, None, :] @ root)[:, 0]
            step = (root @ white[..., None])[..., 0]
            if np.abs(white).max() < 0.05:
                return mode + step, root
            tried = mode + lengths * step
            best = np.fmax(self._joint(z, tried), -np.inf).argmax(axis=0)
            if not best.any():
                break
            mode = tried[best, np.arange(len(mode))]
        return mode, root

    def _integrate(self, z: np.ndarray) -> tuple[float, float, np.ndarray, np.ndarray]:
        """Return the log-likelihood, its error, the nodes, and their shares of each group."""
        mode, root = self.centres(z)
        volume = np.linalg.slogdet(root)[1]
        previous = np.full(len(mode), np.inf)
        for level in LEVELS[mode.shape[1]]:
            nodes, log_weights = _rule(level, mode.shape[1])
            points = mode + np.einsum("gij,nj->ngi", root, nodes)
            logs = self._joint(z, points) + log_weights[:, None]
            # A link may overflow far out. Near the mode, a failure would hide part of the integral.
            remote = np.linalg.norm(nodes, axis=1) > REMOTE
            logs[remote] = np.fmax(logs[remote], -np.inf)
            top = logs.max(axis=0)
            shares = np.exp(logs - top)
            total = shares.sum(axis=0)
            values = np.log(total) + top + volume
            error, previous = float(np.abs(values - previous).sum()), values
            if not error > TOLERANCE:
                error = 0.0
                break
        return float(values.sum()), error, points, shares / total

    def _evaluate(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        value, error, points, shares = self._integrate(z)
        if not math.isfinite(value):
            return value, np.full(len(z), np.nan)
        # A node of no weight may lie where the gradient is undefined, so the mode stands in.
        points = np.where(
            shares[..., None] > 1e-14,
            points,
            points[shares.argmax(axis=0), np.arange(shares.shape[1])],
        )
        kept = shares.max(axis=1) > 1e-14
        points, shares = points[kept], shares[kept]
        of_term = self._groups.of_term
        gradient = np.zeros(len(z))
        for at in self._chunks(len(points)):
            gradient += self._backward(
                z, self._spread(points[at]), shares[at].take(of_term, axis=1)
            )[0]
        return value - error, gradient

    @np.errstate(all="ignore")
    def rounding_error(self, z: np.ndarray) -> float:
        """Return the error of the quadrature, with an allowance for that of a settled rule."""
        return self._integrate(z)[1] + TOLERANCE / 40

    def terms(self, z: np.ndarray) -> list[np.ndarray]:
        """Return each outcome's log-density with the effects at 0."""
        return self.terms_given(z, np.zeros(len(self.latent.pattern.block)))

    def terms_given(self, z: np.ndarray, effects: np.ndarray) -> list[np.ndarray]:
        """Return each outcome's log-density given the effects."""
        return self._by_outcome(self._forward(z, effects[None])[0][0])
