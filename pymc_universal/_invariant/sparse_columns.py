"""The span of many columns, such as those of group effects, without a dense matrix of them all."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from pymc_universal._invariant.regression import project_out
from pymc_universal._invariant.tolerances import RANK_ERROR_BEYOND
from pymc_universal._model.analysis import linear
from pymc_universal._model.compile.effect_pattern import Pattern
from pymc_universal._model.compile.kind import NotIntegrable

SMALL_BLOCK = 16  # linked columns, up to which all of them are kept sparse
MAX_DENSE_ENTRIES = 50_000_000  # of the columns that are not


def span(
    mean: Callable[[np.ndarray], np.ndarray], size: int, weights: np.ndarray
) -> tuple[sparse.sparray, np.ndarray] | None:
    """Return a sparse basis for most whitened columns, and the others; None if those are too many.

    `mean` is an affine function of `size` coefficients. It and `weights` have shape (n_terms,).
    """
    arbitrary = np.cos(1.0 + np.arange(size))

    def loadings(moves: np.ndarray) -> np.ndarray:
        return linear.slopes(mean, np.zeros(size), moves) / weights[:, None]

    def trace(probe: np.ndarray) -> list[np.ndarray]:
        is_moved = loadings((np.isnan(probe) * arbitrary)[:, None])[:, 0] != 0
        return [np.where(is_moved, np.nan, 0.0)]

    try:
        pattern = Pattern.find(trace, size, MAX_DENSE_ENTRIES / len(weights))
    except NotIntegrable:
        return None
    if np.bincount(pattern.block).max() <= SMALL_BLOCK:
        basis = _blockwise_basis(loadings(pattern.by_position[1:].T), pattern.block_of_term + 1)
        return basis, np.zeros((len(weights), 0))
    # The levels of the largest factor share no term, so each is a block of its own.
    colour = np.bincount(pattern.colour).argmax()
    is_level = pattern.colour == colour
    if np.sum(~is_level) * len(weights) > MAX_DENSE_ENTRIES:
        return None
    basis = _blockwise_basis(loadings(is_level[:, None]), pattern.index[:, colour])
    others = sparse.eye_array(size, format="csc")[:, ~is_level]
    return basis, loadings(others.toarray())


def _blockwise_basis(loadings: np.ndarray, block: np.ndarray) -> sparse.sparray:
    """Orthonormalise each block's columns by Gram-Schmidt, all the blocks at once.

    `loadings` has shape (n_terms, n_effects_a_block), and `block` has shape (n_terms,).
    """
    terms = np.arange(len(block))
    basis = sparse.csc_array((len(block), 0))
    for loading in loadings.T:
        new = sparse.csc_array((loading, (terms, block)))
        lengths = sparse.linalg.norm(new, axis=0)
        new = project_out(new, basis)
        left = sparse.linalg.norm(new, axis=0)
        kept = left > RANK_ERROR_BEYOND * lengths
        basis = sparse.hstack([basis, new[:, kept] / left[kept]], format="csc")
    return basis
