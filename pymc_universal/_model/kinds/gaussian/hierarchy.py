"""Normal outcomes with a few Normal effects a group, over the groups of many subsets at once."""

import math

import numpy as np

from pymc_universal._model.kinds.batches import Grouping


class NormalIntegrals:
    """Integrates each group in closed form. Terms and groups lie along the arrays' last axes.

    Parameters
    ----------
    grouping : Grouping
        The subsets' terms.
    y : numpy.ndarray
        Their outcomes.
    """

    def __init__(self, grouping: Grouping, y: np.ndarray) -> None:
        self.grouping = grouping
        self.y = y[grouping.order]
        self.starts = grouping.sizes.cumsum() - grouping.sizes

    def __call__(self, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each subset's log-likelihood, and the gradient along the table of predictors.

        That has shape (2 + n_effects_a_group, n_terms): the mean, the loadings and the scale.
        """
        grouping, sizes = self.grouping, self.grouping.sizes
        table = table.take(grouping.order, axis=1)
        # Everything is in units of a term's noise. A scale that is out of range gives -inf.
        weight = np.where(table[-1] > 0, 1 / table[-1], 0.0)
        residual = (self.y - table[0]) * weight
        loading = table[1:-1] * weight
        covariance, log_determinant = _inverse(self._sum(loading[:, None] * loading))
        effects = np.einsum("ijg,jg->ig", covariance, self._sum(loading * residual))
        own = effects.repeat(sizes, axis=1)
        noise = residual - np.einsum("it,it->t", loading, own)
        squares = noise * noise
        by_group = self._sum(np.log(weight) - (squares + math.log(2 * math.pi)) / 2)
        by_group -= (log_determinant + np.einsum("ig,ig->g", effects, effects)) / 2

        # The gradient is the mean of the complete-data gradient over the effects' posterior.
        covariance_loading = np.einsum("ijt,jt->it", covariance.repeat(sizes, axis=2), loading)
        table[0] = noise
        table[1:-1] = noise * own - covariance_loading
        table[-1] = squares + np.einsum("it,it->t", covariance_loading, loading) - 1
        table *= weight
        values = np.bincount(grouping.owner, by_group, grouping.count)
        return values, table.take(grouping.back, axis=1)

    def _sum(self, terms: np.ndarray) -> np.ndarray:
        return np.add.reduceat(terms, self.starts, axis=-1)


def _inverse(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Invert I plus each matrix by the sweep operator. Return too the log-determinants.

    The shape is (size, size, n_groups).
    NumPy's own routines spend far longer on each matrix than one so small needs.
    """
    log_determinant = np.zeros(matrices.shape[2])
    for i in range(len(matrices)):
        pivot = matrices[i, i] + 1
        log_determinant += np.log(pivot)
        row = matrices[i] / pivot
        matrices -= matrices[i][:, None] * row
        matrices[i] = matrices[:, i] = row
        matrices[i, i] = -1 / pivot
    return -matrices, log_determinant
