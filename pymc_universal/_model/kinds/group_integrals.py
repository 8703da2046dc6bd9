"""Adaptive Gauss-Hermite quadrature for counts with a canonical link, over many groups at once.

A term is `y * eta - trials * cumulant(eta)`, so its derivatives are known and it is concave in the
effects. The rules and their error are those of `quadrature_effects.py`.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pymc_universal._model.kinds.quadrature_effects import CHUNK, LEVELS, hermite_rule
from pymc_universal._model.kinds.tolerances import QUADRATURE_TOLERANCE

LARGEST_EXPONENT = 700.0
#: The change in a predictor below which Newton's step is the last, and above which it is searched.
CENTRED, NEAR = 0.1, 1.0
MAX_STEPS = 40
#: Line-search candidates: multiples of the step, of a safe step, and of the way to 0.
LINE_SEARCH = np.array(
    [[1, 0, 0, 0], [1, 1, 0, 0], [1, 0.3, 0, 0], [1, 4, 0, 0], [1, 0, 1, 0], [1, 0, 0, 1.0]]
)


class Family(NamedTuple):
    """One trial's cumulant and mean as functions of the predictor, and its variance by the mean."""

    cumulant: Callable[[np.ndarray], np.ndarray]
    mean: Callable[[np.ndarray], np.ndarray]
    variance: Callable[[np.ndarray], np.ndarray]


def _softplus(eta: np.ndarray) -> np.ndarray:
    if eta.max(initial=0) < LARGEST_EXPONENT:
        odds = np.exp(eta)
        return np.log1p(odds, out=odds)  # This is several times as quick.
    return np.logaddexp(0, eta)


def _chance(eta: np.ndarray) -> np.ndarray:
    chance = np.negative(eta)
    np.exp(chance, out=chance)
    chance += 1
    return np.reciprocal(chance, out=chance)


def _binomial_variance(chance: np.ndarray) -> np.ndarray:
    return chance * (1 - chance)


def _rate(eta: np.ndarray) -> np.ndarray:
    """Stay finite at a node that is too far out to have any weight."""
    return np.exp(np.minimum(eta, LARGEST_EXPONENT))


BINOMIAL = Family(_softplus, _chance, _binomial_variance)
POISSON = Family(np.exp, _rate, np.positive)


@functools.cache
def _rules(levels: tuple[int, ...], size: int) -> tuple[np.ndarray, np.ndarray, int]:
    """Return the nodes of some rules, each after a 1; their log weights; and the last's start."""
    nodes, log_weights, _ = zip(*(hermite_rule(level, size) for level in levels), strict=True)
    joined = np.insert(np.vstack(nodes), 0, 1, axis=1)
    return joined, np.concatenate(log_weights)[:, None], len(joined) - len(nodes[-1])


def _log_sum(logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the log of each column's sum, and the shares of it."""
    top = np.maximum(logs.max(axis=0), -1e308)
    shares = np.exp(logs - top)
    total = shares.sum(axis=0)
    return np.log(total) + top, shares / total


class Groups:
    """Terms that are sorted by group.

    A `table` has each term's offset and then its loadings. A `frame`, by line, effect and group,
    has a centre and then some steps from it; a node is a combination of those lines.

    Parameters
    ----------
    family : Family
        The law of the counts.
    y, trials : numpy.ndarray
        For each term.
    sizes : numpy.ndarray
        The number of terms in each group.
    """

    def __init__(
        self, family: Family, y: np.ndarray, trials: np.ndarray, sizes: np.ndarray
    ) -> None:
        self.family, self.y, self.trials, self.sizes = family, y, trials, sizes
        self.starts = sizes.cumsum() - sizes
        self._step = max(CHUNK // max(len(y), 1), 1)

    def _sum(self, terms: np.ndarray) -> np.ndarray:
        return np.add.reduceat(terms, self.starts, axis=-1)

    def _spread(self, values: np.ndarray) -> np.ndarray:
        return values.repeat(self.sizes, axis=-1)

    def _predictors(self, table: np.ndarray, frame: np.ndarray) -> np.ndarray:
        lines = np.einsum("jit,it->jt", self._spread(frame), table[1:])
        lines[0] += table[0]
        return lines

    def _joint(self, lines: np.ndarray, frame: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        """Return each group's log-density together with its effects, by node."""
        effects = (nodes @ frame.reshape(len(frame), -1)).reshape(len(nodes), *frame.shape[1:])
        logs = nodes @ self._sum(self.y * lines) - 0.5 * np.einsum("nig,nig->ng", effects, effects)
        for start in range(0, len(nodes), self._step):
            at = slice(start, start + self._step)
            cumulants = self.family.cumulant(nodes[at] @ lines)
            cumulants *= self.trials
            logs[at] -= self._sum(cumulants)
        return logs

    def _newton(self, table: np.ndarray, mode: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return Newton's step, its length in standard deviations, and the inverse's root."""
        loadings = table[1:]
        mean = self.family.mean(table[0] + np.einsum("it,it->t", loadings, self._spread(mode)))
        slope = self._sum(loadings * (self.y - self.trials * mean)) - mode
        weighted = loadings * (self.trials * self.family.variance(mean))
        curvature = self._sum(weighted[:, None] * loadings)
        if len(mode) == 1:
            root = 1 / np.sqrt(curvature + 1)
            white = root[0] * slope
            return root[0] * white, np.abs(white[0]), root
        values, axes = np.linalg.eigh(np.where(np.isfinite(curvature), curvature, 0).T)
        root = (axes / np.sqrt(np.maximum(values, 0) + 1)[:, None, :]).T
        white = (root * slope).sum(axis=1)
        return (root * white[:, None]).sum(axis=0), np.abs(white).max(axis=0), root

    def frame(self, table: np.ndarray, mode: np.ndarray) -> np.ndarray:
        """Climb from `mode` to each group's own. Return it, and steps of a standard deviation."""
        reach = np.maximum.reduceat(np.abs(table[1:]), self.starts, axis=1)
        for _ in range(MAX_STEPS):
            step, length, root = self._newton(table, mode)
            change = np.einsum("ig,ig->g", reach, np.abs(step))
            if not change.max(initial=0) < NEAR:
                # The curvature changes no faster than the predictor, so the short step is a rise.
                step = np.where(np.isfinite(step), step, 0)
                safe = step * np.fmin(np.log1p(change) / change, 1)
                frame = np.array([mode, step, safe, -mode])
                logs = self._joint(self._predictors(table, frame), frame, LINE_SEARCH)
                best = np.fmax(logs, -np.inf).argmax(axis=0)
                step = np.einsum("gj,jig->ig", LINE_SEARCH[best, 1:], np.nan_to_num(frame[1:]))
                change = np.where(best > 0, np.where(change < np.inf, change, NEAR), 0)
            mode = mode + step
            if not (change * np.fmax(length, 1) > CENTRED).any():
                break
        return np.concatenate([mode[None], root])

    def _by_rules(
        self, table: np.ndarray, frame: np.ndarray, levels: tuple[int, ...]
    ) -> tuple[np.ndarray | None, np.ndarray, np.ndarray]:
        """Return each group's value by any first rule and by the last, and the last's gradient."""
        nodes, log_weights, last = _rules(levels, len(frame) - 1)
        lines = self._predictors(table, frame)
        logs = self._joint(lines, frame, nodes) + log_weights
        (values, shares) = _log_sum(logs[last:])
        nodes = nodes[last:]
        # The gradient is the mean of the complete-data gradient over the effects' posterior.
        moments = self.y * self._spread(nodes.T @ shares)
        for start in range(0, len(nodes), self._step):
            at = slice(start, start + self._step)
            means = self.family.mean(nodes[at] @ lines)
            means *= self._spread(shares[at])
            moments -= self.trials * (nodes[at].T @ means)
        moments[1:] = np.einsum("jit,jt->it", self._spread(frame), moments)
        return _log_sum(logs[:last])[0] if last else None, values, moments

    def integrate(
        self, table: np.ndarray, frame: np.ndarray, owner: np.ndarray, count: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each owner's log-likelihood and error, and the gradient along the table.

        `owner` says to which of `count` subsets each group belongs.
        """
        levels = LEVELS[len(frame) - 1]
        coarse, values, gradient = self._by_rules(table, frame, levels[:2])
        changes = np.abs(values - coarse)
        errors = np.bincount(owner, changes, count)
        for level in levels[2:]:
            if not (is_open := errors > QUADRATURE_TOLERANCE).any():
                break
            chosen = is_open[owner]
            terms = self._spread(chosen)
            some = Groups(self.family, self.y[terms], self.trials[terms], self.sizes[chosen])
            _, finer, gradient[:, terms] = some._by_rules(
                table[:, terms], frame[..., chosen], (level,)
            )
            changes[chosen] = np.abs(finer - values[chosen])
            values[chosen] = finer
            errors = np.bincount(owner, changes, count)
        values += np.log(frame[1, 0]) if len(frame) == 2 else np.linalg.slogdet(frame[1:].T)[1]
        totals = np.bincount(owner, values, count)
        return totals, np.where(errors > QUADRATURE_TOLERANCE, errors, 0.0), gradient
