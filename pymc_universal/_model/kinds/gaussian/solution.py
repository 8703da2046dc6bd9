"""What each way of integrating Normal effects returns. Everything is in units of a term's noise."""

import math
from typing import NamedTuple

import numpy as np


class Solution(NamedTuple):
    """The density of `residual = loading · effects + standard Normal noise`.

    Attributes
    ----------
    value : float
        Its log.
    noise, leverage : numpy.ndarray
        The posterior mean of each term's noise, and its variance.
    by_loading : numpy.ndarray
        The gradient along the loadings. That along the residuals is minus `noise`.
    by_dynamics : tuple of numpy.ndarray
        The gradient along the arrays that define any latent series.
    """

    value: float
    noise: np.ndarray
    leverage: np.ndarray
    by_loading: np.ndarray
    by_dynamics: tuple[np.ndarray, ...] = ()

    @classmethod
    def of_posterior(
        cls,
        residual: np.ndarray,
        loading: np.ndarray,
        effects: np.ndarray,
        covariance_loading: np.ndarray,
        penalty: float,
    ) -> "Solution":
        """Assemble it for standard Normal effects.

        `residual` has shape (n_terms,), and the other arrays (n_terms, n_colours). `effects` is the
        posterior mean of each term's effects, and `covariance_loading` their covariance times its
        loadings. `penalty` is the posterior precision's log-determinant plus the means' squares.
        """
        noise = residual - np.einsum("...i,...i", loading, effects)
        value = -(len(noise) * math.log(2 * math.pi) + penalty + noise @ noise) / 2
        # The gradient is the mean of the complete-data gradient over the effects' posterior.
        by_loading = noise[:, None] * effects - covariance_loading
        leverage = np.einsum("ti,ti->t", covariance_loading, loading)
        return cls(float(value), noise, leverage, by_loading)
