"""Latent autoregressions and random walks, integrated in linear time by the Kalman filter."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from pymc_universal._model.compile.effect_pattern import Pattern
from pymc_universal._model.compile.kind import NotIntegrable
from pymc_universal._model.kinds.gaussian import kalman
from pymc_universal._model.kinds.gaussian.solution import Solution

MAX_STATE = 30  # lags and other effects that are linked; the work grows as the cube
MAX_STORED = 100_000_000  # entries of the state's covariances, over all the steps


@dataclass(frozen=True)
class Chains:
    """The effects, as chains that run in time. One that is not in a series is a chain of one.

    Attributes
    ----------
    first, length, order : numpy.ndarray
        Each chain's first effect, its number of effects, and its number of lags.
    block, slot : numpy.ndarray
        Its set of chains that are linked through terms, and its first place in their state.
    time : numpy.ndarray
        That of each term of the whole data.
    """

    first: np.ndarray
    length: np.ndarray
    order: np.ndarray
    block: np.ndarray
    slot: np.ndarray
    time: np.ndarray

    @classmethod
    def of(cls, pattern: Pattern, arrays: Sequence[tuple[int, int, int]]) -> "Chains":
        """Lay out arrays, each given as a number of chains, their length and their order."""
        counts, *columns = np.transpose(arrays)
        length, order = (np.repeat(column, counts) for column in columns)
        first = np.cumsum(length) - length
        chain = np.repeat(np.arange(len(length)), length)
        in_series = np.append(length[chain] > 1, False)[pattern.index]
        times = np.append(np.arange(len(chain)) - first[chain], 0)[pattern.index]
        time = times.max(axis=1)
        if (in_series & (times != time[:, None])).any():
            raise NotIntegrable("a row depends on a series at more than one time")
        ends = (chain, len(length) + pattern.block)
        size = len(length) + pattern.block.max() + 1
        links = sparse.coo_array((np.ones(len(chain)), ends), shape=(size, size))
        block = connected_components(links, directed=False)[1][: len(length)]
        by_block = np.argsort(block, kind="stable")
        slot = np.empty(len(length), dtype=int)
        before = np.cumsum(order[by_block]) - order[by_block]
        slot[by_block] = before - before[np.searchsorted(block[by_block], block[by_block])]
        state = int((slot + order).max())
        if state > MAX_STATE or state**2 * (len(time) + len(chain)) > MAX_STORED:
            raise NotIntegrable(f"their state has {state:,} entries, too many for a Kalman filter")
        return cls(first, length, order, block, slot, time)

    def linking(self, pattern: Pattern) -> Pattern:
        """Put in one block the effects that are linked through time too."""
        return replace(pattern, block=np.repeat(self.block, self.length))


class StateSpace:
    """Filters some terms in the order of time.

    Parameters
    ----------
    pattern : Pattern
        The effects of each term of the whole data, with their blocks linked through time.
    chains : Chains
        Those effects.
    numbers : numpy.ndarray
        The terms to integrate.
    """

    def __init__(self, pattern: Pattern, chains: Chains, numbers: np.ndarray) -> None:
        # The terms with no effect make one more block, which has no chain.
        n_blocks = chains.block.max() + 2
        time = chains.time[numbers]
        block = pattern.block_of_term[numbers] % n_blocks
        moves = np.zeros(n_blocks, dtype=int)
        np.maximum.at(moves, block, time + 1)
        block = np.r_[np.repeat(np.arange(n_blocks), moves), block]
        time = np.r_[np.arange(moves.sum()) - np.repeat(np.cumsum(moves) - moves, moves), time]
        term = np.r_[np.full(moves.sum(), -1), np.arange(len(numbers))]
        steps = np.lexsort((term, time, block))
        self.by_block = np.argsort(chains.block)
        self.steps = kalman.Steps(
            block[steps],
            time[steps],
            term[steps],
            np.append(np.repeat(chains.slot, chains.length), -1)[pattern.index[numbers]],
            np.searchsorted(chains.block[self.by_block], np.arange(n_blocks + 1)),
            np.c_[chains.first, chains.length, chains.order, chains.slot][self.by_block],
            int((chains.slot + chains.order).max()),
        )

    def predictions(
        self, residual: np.ndarray, loading: np.ndarray, *dynamics: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the variance of each residual, given those that come before it."""
        drift, sd, rho = (np.array(each, order="C") for each in dynamics)
        loading = np.ascontiguousarray(loading)
        return kalman.forward(self.steps, residual, loading, drift, sd, rho[self.by_block])[:2]

    def __call__(
        self, residual: np.ndarray, loading: np.ndarray, *dynamics: np.ndarray
    ) -> Solution:
        """Integrate out the states. The shapes are (n_terms,) and (n_terms, n_colours).

        The dynamics are each effect's drift and sd, and each chain's coefficients.
        """
        drift, sd, rho = (np.array(each, order="C") for each in dynamics)
        loading = np.ascontiguousarray(loading)
        value, gradients = kalman.with_gradient(
            tuple(self.steps), residual, loading, drift, sd, rho[self.by_block]
        )
        by_residual, by_variance, by_loading, by_drift, by_sd, by_rho = gradients
        leverage = 2 * by_variance - by_residual**2 + 1
        by_dynamics = by_drift, by_sd, by_rho[np.argsort(self.by_block)]
        return Solution(float(value), -by_residual, leverage, by_loading, by_dynamics)
