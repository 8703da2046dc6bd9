"""An e-value for a treatment whose propensities may have followed earlier arms and outcomes.

A bet tilts each unit's propensities towards the arms under which its score is large. The ratio of
the tilted chance of the real assignment to its true chance has mean 1, however the propensities
came about, provided that the bet owes nothing to the assignment. It is a product over the units,
so their order does not matter.
"""

import math

import numpy as np
from scipy.special import logsumexp

from pymc_universal._experiments.assignments import VALUES_AT_ONCE, Assignment

#: The bets are sized for the e-value that rejects at the 5% level, on either side.
LOG_TARGET = math.log(2 / 0.05)
#: The multiples of that size that are mixed. Larger bets suit large effects, and propensities far
#: from even, which leave the score less variance. Each has half the weight of the one before.
MULTIPLES = 1.1 * 1.5 ** np.arange(7)
N_DIRECTIONS = 128  # of bets, and as many opposite ones, if the score has several dimensions


def log_e_value(design: Assignment, scores: np.ndarray) -> float:
    """Return the log of a weighted mean of likelihood ratios of the assignment.

    Parameters
    ----------
    design : Assignment
        The real arms, and the propensities with which they were drawn.
    scores : numpy.ndarray
        Shape (n_arms, n_units, n_dimensions), scaled so that their total has unit variance under
        even chances. They must not be computed from the real arms or propensities.
    """
    bets, weights = _bets(scores.shape[2])
    log_ratios = np.zeros(len(bets))
    step = max(VALUES_AT_ONCE // (len(bets) * len(scores)), 1)
    for start in range(0, len(design.arm), step):
        units = slice(start, start + step)
        arm = design.arm[units]
        tilts = scores[:, units] @ bets.T  # shape (n_arms, n_units, n_bets)
        log_normalisers = logsumexp(tilts, axis=0, b=design.chances[:, units, None])
        log_ratios += (tilts[arm, np.arange(len(arm))] - log_normalisers).sum(axis=0)
    return float(logsumexp(log_ratios, b=weights))


def _bets(n_dimensions: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the bets, of shape (n_bets, n_dimensions), and weights that add up to 1."""
    count = 1 if n_dimensions == 1 else N_DIRECTIONS
    directions = np.random.default_rng(0).normal(size=(count, n_dimensions))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    directions = np.concatenate([directions, -directions])
    # About the length of a Normal score that just reaches the target, less what noise adds to it.
    size = math.sqrt(2 * LOG_TARGET + math.sqrt(2 * (n_dimensions - 1) * LOG_TARGET))
    bets = np.concatenate([size * multiple * directions for multiple in MULTIPLES])
    weights = np.repeat(0.5 ** np.arange(len(MULTIPLES)), len(directions))
    return bets, weights / weights.sum()
