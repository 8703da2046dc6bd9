"""Any outcome with a few Normal effects a group: adaptive Gauss-Hermite quadrature.

Nodes are added until the value stops changing. What change remains is reported as its error, which
numerators subtract and denominators add. Heavy-tailed outcomes can give a group's effect several
modes, so denominators also add what a search finds about the others.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from scipy import sparse
from scipy.special import logsumexp, roots_hermitenorm

from pymc_universal._likelihood.interface import Subset, Tables
from pymc_universal._model.analysis import terms
from pymc_universal._model.compile.effect_pattern import Pattern
from pymc_universal._model.compile.kind import NotIntegrable
from pymc_universal._model.compile.row_terms import RowTerms
from pymc_universal._model.graphs import graph
from pymc_universal._model.kinds.effects import (
    Effects,
    Integrated,
    flattened,
    last_rows,
    remembered,
)
from pymc_universal._model.kinds.tolerances import (
    MODE_SCAN,
    MODE_STARTS,
    QUADRATURE_TOLERANCE,
    SETTLED_ERROR,
)
from pymc_universal._model.read.model_graph import ModelGraph
from pymc_universal._model.rewrites.latent_series import is_series

#: Nodes along each axis, by the number of effects in a group.
LEVELS = {1: (7, 13, 25, 49, 97, 193), 2: (6, 9, 14, 21, 32, 48), 3: (4, 6, 9, 13, 18)}
REMOTE = 5.0  # standard deviations from the mode
#: Newton's step, in standard deviations, at which a mode is found, and within which it is trusted.
CENTRED, NEAR = 0.05, 2.0
LONGEST_STEP = 3.0  # toward a mode, in the standard deviations of the effects' population
STEP_LENGTHS = np.array([0, 1, 0.3, 0.03, 1e-3, 3])  # line-search candidates
MAX_STEPS = 40
REACH = 4.5  # standard deviations that the grid for predictions covers
MOST = {1: 401, 2: 41, 3: 15}  # nodes along each of its axes
CHUNK = 1_000_000  # nodes times terms in one evaluation


@functools.cache
def hermite_rule(points: int, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return nodes, log weights for an integrand with the Normal's exponent, and the remote."""
    nodes, weights = roots_hermitenorm(points)
    grid = np.array(list(itertools.product(range(points), repeat=size)))
    log_weights = np.log(weights / weights.sum())[grid].sum(axis=1)
    kept = log_weights > (-200 if size == 1 else -16 - points)
    squares = (nodes[grid][kept] ** 2).sum(axis=1)
    return nodes[grid][kept], log_weights[kept] + squares / 2, squares > REMOTE**2


@dataclass(frozen=True)
class _Groups:
    effects: np.ndarray  # each group's effects; a spare one pads the smaller groups
    of_term: np.ndarray
    sums: sparse.csr_array  # adds up each group's terms


@dataclass(frozen=True)
class Quadrature(Integrated):
    """A generalised mixed model's likelihood."""

    @remembered
    def _groups(self) -> _Groups:
        pattern = self.likelihood.pattern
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
        nodes = np.zeros((len(points), len(self.likelihood.pattern.block) + 1))
        nodes[:, self._groups.effects] = points
        return np.ascontiguousarray(nodes[:, :-1])

    def _chunks(self, count: int) -> list[slice]:
        step = max(CHUNK // (len(self.numbers) + len(self.likelihood.pattern.block)), 1)
        return [slice(start, start + step) for start in range(0, count, step)]

    def _joint(self, z: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Return each group's log-density together with its effects, by node."""
        sums = self._groups.sums
        parts = [
            sums @ self._forward_at(self._spread(points[at]))(z)[0].T
            for at in self._chunks(len(points))
        ]
        return np.hstack(parts).T - (points**2).sum(axis=2) / 2

    def centres(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Find each group's mode by Newton's method, and a square root of the inverse curvature."""
        mode = origin = np.zeros(self._groups.effects.shape)
        if "mode" in self._memory:
            # A fit's next point is nearly always close to its last, and so are the modes.
            mode, root, distance = self._newton(z, self._memory["mode"])
            if distance < CENTRED:
                self._memory["mode"] = mode
                return mode, root
            mode = mode if distance < NEAR else origin
        mode, root = self._climbed(z, mode)
        self._memory["mode"] = mode
        return mode, root

    def _climbed(self, z: np.ndarray, mode: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Go uphill from a value of each group's effects, and return the modes and the roots."""
        for _ in range(MAX_STEPS):
            moved, root, distance = self._newton(z, mode)
            if distance >= NEAR / 2:
                # Where an integrand is convex, Newton's step is too long for any of its multiples.
                step = moved - mode
                step /= np.maximum(np.abs(step).max(axis=1, keepdims=True) / LONGEST_STEP, 1)
                tried = mode + STEP_LENGTHS[:, None, None] * step
                best = np.fmax(self._joint(z, tried), -np.inf).argmax(axis=0)
                moved = tried[best, np.arange(len(mode))]
                distance = distance * best.any()
            mode = moved
            if distance < CENTRED:
                break
        return mode, root

    def _newton(self, z: np.ndarray, mode: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        """Take one step. Return too the roots, and its greatest length in standard deviations."""
        size = mode.shape[1]
        offsets = 1e-5 * np.eye(size + 1, size, -1)[:, None, :]
        ones = np.ones((size + 1, len(self.numbers)))
        found = self._backward_at(self._spread(mode + offsets))(z, ones)[1]
        slopes = np.zeros((size + 1, found.shape[1] + 1))
        np.copyto(slopes[:, :-1], found, where=np.isfinite(found))
        slopes = slopes[:, self._groups.effects]
        curvature = (slopes[0] - slopes[1:]).swapaxes(0, 1) / 1e-5
        if size == 1:
            root = 1 / np.sqrt(np.maximum(curvature + 1, 0.5))
        else:
            values, axes = np.linalg.eigh((curvature + curvature.mT) / 2 + np.eye(size))
            root = axes / np.sqrt(np.maximum(values, 0.5))[:, None, :]
        white = ((slopes[0] - mode)[:, :, None] * root).sum(axis=1)
        return mode + (root * white[:, None, :]).sum(axis=2), root, float(np.abs(white).max())

    def _integrate(self, z: np.ndarray) -> tuple[np.ndarray, float, np.ndarray, np.ndarray]:
        """Return each group's log-likelihood, their error, the nodes, and the nodes' shares."""
        mode, root = self.centres(z)
        size = mode.shape[1]
        volume = np.log(root[:, 0, 0]) if size == 1 else np.linalg.slogdet(root)[1]
        previous = np.full(len(mode), np.inf)
        for level in LEVELS[size]:
            nodes, log_weights, remote = hermite_rule(level, size)
            points = mode + (root @ nodes.T).transpose(2, 0, 1)
            logs = self._joint(z, points) + log_weights[:, None]
            # A link may overflow far out. Near the mode, a failure would hide part of the integral.
            logs[remote] = np.fmax(logs[remote], -np.inf)
            top = logs.max(axis=0)
            shares = np.exp(logs - top)
            total = shares.sum(axis=0)
            values = np.log(total) + top + volume
            error = float(np.abs(values - previous).sum())
            previous = values
            if not error > QUADRATURE_TOLERANCE:
                error = 0.0
                break
        return values, error, points, shares / total

    def _evaluate(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        values, error, points, shares = self._integrate(z)
        value = float(values.sum())
        if not math.isfinite(value):
            return value, np.full(len(z), np.nan)
        return value - error, self._gradient(z, points, shares)

    def _gradient(self, z: np.ndarray, points: np.ndarray, shares: np.ndarray) -> np.ndarray:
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
            backward = self._backward_at(self._spread(points[at]))
            gradient += backward(z, shares[at].take(of_term, axis=1))[0]
        return gradient

    @np.errstate(all="ignore")
    def rounding_error(self, z: np.ndarray) -> float:
        """Return the error of the quadrature, with an allowance for that of a settled rule."""
        values, error, _, _ = self._integrate(z)
        return error + self._in_other_modes(z, values) + SETTLED_ERROR

    def _in_other_modes(self, z: np.ndarray, values: np.ndarray) -> float:
        """Return the nats that the groups' `values` lack for being integrated about one mode.

        Rules that all miss a second mode agree with each other, so their change does not show it.
        """
        # A likelihood that is known to be concave in any parameter is so in the effects too.
        if self.likelihood.concave_in:
            return 0.0
        is_single = self._groups.effects.shape[1] == 1
        lacking = self._by_scanning(z, values) if is_single else self._by_climbing(z, values)
        total = float(np.fmax(lacking, 0).sum())
        return total if total > QUADRATURE_TOLERANCE else 0.0

    def _by_climbing(self, z: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Climb from all sides, and give each new mode the mass of Laplace's approximation."""
        first = self._memory["mode"]
        size = self._groups.effects.shape[1]
        known = [first]
        total = values
        for start in itertools.product((-MODE_STARTS, 0, MODE_STARTS), repeat=size):
            mode, root = self._climbed(z, np.tile(start, (len(first), 1)))
            gaps = np.linalg.solve(root, (np.array(known) - mode)[..., None])[..., 0]
            is_new = (np.linalg.norm(gaps, axis=2) > NEAR).all(axis=0)
            mass = self._joint(z, mode[None])[0] + np.linalg.slogdet(root)[1]
            total = np.where(is_new & np.isfinite(mass), np.logaddexp(total, mass), total)
            known.append(mode)
        return total - values

    def _by_scanning(self, z: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Add up a fine grid of one effect, wherever it lies past a valley."""
        n_groups = len(values)
        points = np.broadcast_to(MODE_SCAN[:, None, None], (len(MODE_SCAN), n_groups, 1))
        log_width = math.log((MODE_SCAN[1] - MODE_SCAN[0]) / math.sqrt(2 * math.pi))
        logs = np.fmax(self._joint(z, points), -np.inf) + log_width
        # Going outward from the mode, a node that is above an earlier one is past a valley.
        is_right = MODE_SCAN[:, None] > self._memory["mode"][:, 0]
        lowest_right = np.minimum.accumulate(np.where(is_right, logs, np.inf))
        lowest_left = np.minimum.accumulate(np.where(is_right, np.inf, logs)[::-1])[::-1]
        is_past_valley = logs > np.where(is_right, lowest_right, lowest_left)
        with_others = np.logaddexp(values, logsumexp(np.where(is_past_valley, logs, -np.inf), 0))
        # The rule may have reached those modes already, and then the scan's total is no higher.
        return np.minimum(with_others, logsumexp(logs, axis=0)) - values

    def terms(self, z: np.ndarray) -> list[np.ndarray]:
        """Return each outcome's log-density with the effects at 0."""
        return self.terms_given(z, np.zeros(len(self.likelihood.pattern.block)))

    def likely_effects(self, z: np.ndarray) -> np.ndarray:
        """Return each group's mode."""
        return self._spread(self.centres(z)[0][None])[0]

    def terms_given(self, z: np.ndarray, effects: np.ndarray) -> list[np.ndarray]:
        """Return each outcome's log-density given the effects."""
        return self._by_outcome(self._forward_at(effects[None])(z)[0][0])

    def predictor(self, z: np.ndarray) -> Callable[[Subset, Tables], list[np.ndarray]]:
        """Predict each row from those before it in its group, with the effects unknown."""
        nodes = self._grid(z)

        def predict(rows: Subset, tables: Tables) -> list[np.ndarray]:
            pieces = list(map(tables, rows.history))

            def at(effects: np.ndarray) -> np.ndarray:
                return np.hstack([table for piece in pieces for table in piece(effects)])

            return last_rows(rows, self._on_grid(rows.history, nodes, at))

        return predict

    def _grid(self, z: np.ndarray) -> np.ndarray:
        """Choose values for a group's effects, as close together as these groups can tell apart."""
        root = self.centres(z)[1]
        size = root.shape[1]
        width = np.quantile(np.linalg.norm(root, axis=1).min(axis=1), 0.1)
        count = int(np.clip(np.nan_to_num(2 * REACH / (1.3 * width)), 11, MOST[size]))
        nodes = np.array(list(itertools.product(np.linspace(-REACH, REACH, count), repeat=size)))
        return nodes[(nodes**2).sum(axis=1) <= REACH**2]

    def _on_grid(
        self, pieces: Sequence[Any], nodes: np.ndarray, tables: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """Average predictions over a grid of effects. However coarse, it is normalised."""
        pattern = self.likelihood.pattern
        group = pattern.block_of_term[np.concatenate([piece.numbers for piece in pieces])]
        position = pattern.position
        order = self._arrivals(pieces, group)
        first = np.searchsorted(group[order], group[order])
        total = np.full((2, len(group)), -np.inf)
        mean = np.zeros((4, len(group)))
        for chunk in np.array_split(nodes, math.ceil(len(nodes) * len(group) / 200_000)):
            if not len(chunk):
                continue
            table = np.array([tables(node[position]) for node in chunk]).swapaxes(0, 1)
            table[np.isnan(table)] = -np.inf
            # Whole multiples of a small power of 2 add exactly, so no row's sum feels a later row.
            steps = np.round(np.clip(table[0][:, order], -1e4, 1e4) * 2**12) / 2**12
            before = np.cumsum(steps, axis=1) - steps
            weights = np.empty(steps.shape)
            weights[:, order] = before - before[:, first] - (chunk**2).sum(axis=1)[:, None] / 2
            new = np.logaddexp(total, logsumexp([weights, weights + table[0]], axis=1))
            rest = np.nan_to_num(table[1:], neginf=0, posinf=0)
            mean = mean * np.exp(total[0] - new[0]) + (rest * np.exp(weights - new[0])).sum(axis=1)
            total = new
        return np.vstack([total[1] - total[0], mean])


class QuadratureEffects(Effects):
    """Compiles each term's log-density, less its rounding error."""

    subset: ClassVar[type[Integrated]] = Quadrature
    max_per_term = max(LEVELS)

    @staticmethod
    def applies(model_graph: ModelGraph) -> bool:
        """Tell whether the model has effects to integrate."""
        return bool(model_graph.effects)

    def _arranged(self, pattern: Pattern) -> dict[str, Any]:
        largest = int(np.bincount(pattern.block).max())
        if largest > max(LEVELS):
            raise NotIntegrable(
                f"{largest:,} of them are linked, past the limit of {max(LEVELS)} for this outcome"
            )
        return {"pattern": pattern}

    def _values(self) -> Variable:
        if any(is_series(each.prior) for each in self.model.transform.model_graph.effects):
            raise NotIntegrable("they are a series, and the outcomes are not Normal")
        return flattened([each.term for each in self.model.lifted])

    def _outputs(self, nodes: Variable) -> tuple[list[Variable], list[Variable]]:
        transform = self.model.transform
        live = {transform.z, transform.fixed, transform.effects}
        values = flattened([_less_rounding(each, live) for each in self.model.lifted])
        return [self._at_nodes(values, nodes)], [transform.z, nodes]


def _less_rounding(lifted: RowTerms, live: set[Variable]) -> Variable:
    term = lifted.term
    error = terms.rounding_error(term, live, lifted.observed.dist)
    # PyTensor 2 rewrites 0 / size for ever.
    return term if graph.is_constant(error, 0) else term - error / pt.maximum(term.size, 1)
