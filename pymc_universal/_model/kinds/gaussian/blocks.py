"""Many small blocks of linked effects, as in a hierarchy. Blocks of one size are done at once."""

import numpy as np

from pymc_universal._model.compile.effect_pattern import Pattern
from pymc_universal._model.kinds.gaussian.solution import Solution


class Blocks:
    """Factors I + ZᵀZ one block at a time. No matrix has a size of n_terms by n_terms.

    Parameters
    ----------
    pattern : Pattern
        The effects of each term of the whole data.
    numbers : numpy.ndarray
        The terms to integrate.
    """

    def __init__(self, pattern: Pattern, numbers: np.ndarray) -> None:
        index = pattern.index[numbers]
        used, inverse = np.unique(index, return_inverse=True)
        # A term that lacks a colour points at a spare effect, on which its loading is 0.
        block = np.unique(np.append(pattern.block, -1)[used], return_inverse=True)[1]
        size = np.bincount(block)[block]
        order = np.lexsort((block, size))
        place = np.argsort(order)
        key = size * (len(used) + 1) + block
        first = np.searchsorted(key[order], key)
        offset = (np.cumsum(size[order]) - size[order])[place]
        at = inverse.reshape(index.shape)
        sizes, counts = np.unique(size, return_counts=True)
        #: Each size of block, and how many blocks have it.
        self.sizes = list(zip(sizes.tolist(), (counts // sizes).tolist(), strict=True))
        #: Where each term's effects lie in a vector, and their pairs in the flattened matrices.
        self.place = place[at]
        self.pairs = offset[at][:, :, None] + (place - first)[at][:, None, :]
        self.pairs[block[at][:, :, None] != block[at][:, None, :]] = 0

    def __call__(self, residual: np.ndarray, loading: np.ndarray) -> Solution:
        """Integrate out the effects. The shapes are (n_terms,) and (n_terms, n_colours)."""
        outer = loading[:, :, None] * loading[:, None, :]
        total = sum(size * size * count for size, count in self.sizes)
        matrices = np.bincount(self.pairs.ravel(), outer.ravel(), total)
        score = np.bincount(self.place.ravel(), (loading * residual[:, None]).ravel())
        effects = np.empty(len(score))
        log_determinant = 0.0
        offset = 0
        at = 0
        for size, count in self.sizes:
            blocks = matrices[offset : offset + count * size * size].reshape(count, size, size)
            blocks += np.eye(size)
            log_determinant += 2 * np.log(np.linalg.cholesky(blocks).diagonal(0, 1, 2)).sum()
            blocks[...] = np.linalg.inv(blocks)
            span = slice(at, at + count * size)
            effects[span] = (blocks @ score[span].reshape(count, size, 1)).ravel()
            offset = offset + blocks.size
            at = span.stop
        covariance_loading = np.einsum("nij,nj->ni", matrices[self.pairs], loading)
        penalty = log_determinant + float(effects @ effects)
        return Solution.of_posterior(
            residual, loading, effects[self.place], covariance_loading, penalty
        )
