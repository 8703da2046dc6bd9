"""Adaptive Gauss-Hermite quadrature over many groups at once, for any `TermDensity`.

The rules and their error are those of `quadrature_effects.py`.
"""

import functools
from functools import cached_property

import numpy as np

from pymc_universal._likelihood.functions import PartialFunction
from pymc_universal._model.compile.term_density import TermDensity
from pymc_universal._model.kinds.quadrature_effects import (
    CENTRED,
    LEVELS,
    LONGEST_STEP,
    MAX_STEPS,
    NEAR,
    STEP_LENGTHS,
    hermite_rule,
)
from pymc_universal._model.kinds.tolerances import QUADRATURE_TOLERANCE

ENTRIES_A_PASS = 30_000  # nodes times terms; with more, the arrays outgrow the processor's cache
FEW_PASSES = 8  # with more, derivatives are computed again and not held in memory


@functools.cache
def _rule(level: int, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a rule's nodes, each after a 1; its log weights; and a mask of its remote nodes."""
    nodes, log_weights, is_remote = hermite_rule(level, size)
    return np.insert(nodes, 0, 1, axis=1), log_weights[:, None], is_remote


class Groups:
    """Terms that are sorted by group.

    A `table` has shape (1 + size + n_others, n_terms). Its rows are the predictor with no effects,
    its loading on each of a group's `size` effects, and the other predictors. A `frame` has shape
    (n_rows, size, n_groups). Its rows are a centre and then some steps from it, and a node is a
    combination of them.

    Parameters
    ----------
    density : TermDensity
        The terms' log-density.
    data : numpy.ndarray
        What that reads of each term. Shape (n_data, n_terms).
    sizes : numpy.ndarray
        The number of terms in each group.
    """

    def __init__(self, density: TermDensity, data: np.ndarray, sizes: np.ndarray) -> None:
        self.density, self.data, self.sizes = density, data, sizes
        self.starts = sizes.cumsum() - sizes
        self._step = max(ENTRIES_A_PASS // max(data.shape[1], 1), 1)

    @cached_property
    def value(self) -> PartialFunction:
        """From the predictors to the log-densities."""
        return self.density.value.stage(*self.data)

    @cached_property
    def _along_effects(self) -> PartialFunction:
        return self.density.along_effects.stage(*self.data)

    @cached_property
    def _with_gradient(self) -> PartialFunction:
        return self.density.with_gradient.stage(*self.data)

    def _sum(self, terms: np.ndarray) -> np.ndarray:
        return np.add.reduceat(terms, self.starts, axis=-1)

    def _repeat(self, values: np.ndarray) -> np.ndarray:
        return values.repeat(self.sizes, axis=-1)

    def _predictors(self, table: np.ndarray, effects: np.ndarray) -> np.ndarray:
        """Return the effects' part of the first predictor, from (..., size, n_groups) effects."""
        loadings = table[1 : 1 + effects.shape[-2]]
        return np.einsum("...it,it->...t", self._repeat(effects), loadings)

    def joint(self, table: np.ndarray, effects: np.ndarray) -> np.ndarray:
        """Return each group's log-density with its effects', from (n_nodes, size, n_groups)."""
        others, logs = table[1 + effects.shape[1] :], -0.5 * (effects * effects).sum(axis=1)
        for start in range(0, len(effects), self._step):
            at = slice(start, start + self._step)
            predictors = table[0] + self._predictors(table, effects[at])
            logs[at] += self._sum(
                np.broadcast_to(self.value(predictors, *others)[0], predictors.shape)
            )
        return logs

    def newton(self, table: np.ndarray, mode: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return Newton's step, its length in standard deviations, and the inverse's root."""
        loadings, others = table[1 : 1 + len(mode)], table[1 + len(mode) :]
        first, second = self._along_effects(table[0] + self._predictors(table, mode), *others)
        slope = self._sum(loadings * np.where(np.isfinite(first), first, 0.0)) - mode
        weighted = loadings * np.where(np.isfinite(second), -second, 0.0)
        curvature = self._sum(weighted[:, None] * loadings)
        if len(mode) == 1:
            root = 1 / np.sqrt(np.maximum(curvature + 1, 0.5))
            white = root[0] * slope
            return root[0] * white, np.abs(white[0]), root
        values, axes = np.linalg.eigh(np.where(np.isfinite(curvature), curvature, 0).T)
        root = (axes / np.sqrt(np.maximum(values + 1, 0.5))[:, None, :]).T
        white = (root * slope).sum(axis=1)
        return (root * white[:, None]).sum(axis=0), np.abs(white).max(axis=0), root

    def frame(self, table: np.ndarray, mode: np.ndarray) -> np.ndarray:
        """Climb from `mode` to each group's own. Return it, and steps of a standard deviation."""
        for _ in range(MAX_STEPS):
            step, length, root = self.newton(table, mode)
            if not length.max(initial=0) < NEAR / 2:
                step = np.where(np.isfinite(step), step, 0)
                step /= np.maximum(np.abs(step).max(axis=0) / LONGEST_STEP, 1)
                # The last mode may be far from this one, so 0 is a candidate too.
                tried = np.concatenate([mode + STEP_LENGTHS[:, None, None] * step, [0 * mode]])
                best = np.fmax(self.joint(table, tried), -np.inf).argmax(axis=0)
                step = np.take_along_axis(tried, best[None, None], axis=0)[0] - mode
                length = np.where(best > 0, length, 0)
            mode = mode + step
            if not (length > CENTRED).any():
                break
        return np.concatenate([mode[None], root])

    def _by_rule(
        self, table: np.ndarray, frame: np.ndarray, level: int, with_gradient: bool = True
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each group's value by one rule, and the gradient along the table."""
        size = len(frame) - 1
        nodes, log_weights, is_remote = _rule(level, size)
        effects = (nodes @ frame.reshape(len(frame), -1)).reshape(len(nodes), *frame.shape[1:])
        lines = self._predictors(table, frame)
        lines[0] += table[0]
        code = self._with_gradient if with_gradient else self.value
        logs = log_weights - 0.5 * (effects * effects).sum(axis=1)
        passes = [slice(start, start + self._step) for start in range(0, len(nodes), self._step)]
        is_kept = len(passes) <= FEW_PASSES
        derivatives = []
        for at in passes:
            predictors = nodes[at] @ lines
            terms, *slopes = (code if is_kept else self.value)(predictors, *table[1 + size :])
            logs[at] += self._sum(np.broadcast_to(terms, predictors.shape))
            derivatives.append(slopes)
        # A link may overflow far out. Near the mode, a failure would hide part of the integral.
        logs[is_remote] = np.fmax(logs[is_remote], -np.inf)
        top = np.maximum(logs.max(axis=0), -1e308)
        shares = np.exp(logs - top)
        total = shares.sum(axis=0)
        gradient = np.zeros(table.shape)
        # The gradient is the mean of the complete-data gradient over the effects' posterior.
        for at, slopes in zip(passes, derivatives, strict=True) if with_gradient else ():
            first, *others = slopes or code(nodes[at] @ lines, *table[1 + size :])[1:]
            weights = self._repeat(shares[at] / total)
            gradient[: 1 + size] += nodes[at].T @ _weighted(first, weights, table[0])
            for row, other in enumerate(others, 1 + size):
                gradient[row] += _weighted(other, weights, table[0]).sum(axis=0)
        gradient[1 : 1 + size] = np.einsum("jit,jt->it", self._repeat(frame), gradient[: 1 + size])
        return np.log(total) + top, gradient

    def integrate(
        self, table: np.ndarray, frame: np.ndarray, owner: np.ndarray, count: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each owner's log-likelihood and error, and the gradient along the table.

        `owner` says to which of `count` subsets each group belongs.
        """
        first, second, *finer_levels = LEVELS[len(frame) - 1]
        values, gradient = self._by_rule(table, frame, second)
        changes = np.abs(values - self._by_rule(table, frame, first, with_gradient=False)[0])
        errors = np.bincount(owner, changes, count)
        for level in finer_levels:
            if not (is_open := errors > QUADRATURE_TOLERANCE).any():
                break
            chosen = is_open[owner]
            terms = self._repeat(chosen)
            some = Groups(self.density, self.data[:, terms], self.sizes[chosen])
            finer, gradient[:, terms] = some._by_rule(table[:, terms], frame[..., chosen], level)
            changes[chosen] = np.abs(finer - values[chosen])
            values[chosen] = finer
            errors = np.bincount(owner, changes, count)
        values += np.log(frame[1, 0]) if len(frame) == 2 else np.linalg.slogdet(frame[1:].T)[1]
        totals = np.bincount(owner, values, count)
        return totals, np.where(errors > QUADRATURE_TOLERANCE, errors, 0.0), gradient


def _weighted(derivatives: np.ndarray, weights: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Multiply. A derivative may be undefined at a node of no weight, or an infinite offset."""
    products = derivatives * weights
    if np.isfinite(products.sum()):
        return products
    return np.where((weights > 1e-14) & np.isfinite(offsets), products, 0.0)
