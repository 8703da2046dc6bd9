"""The predictive density of some rows: their likelihood, averaged over a law for the parameters.

A series cannot be shuffled, so one unlucky stretch can spoil every estimate that is made after it.
An average over the parameters loses only their Occam factor, wherever the evidence lies.

Validity: the law must come from earlier rows alone. The integral is estimated by importance
sampling, which is unbiased whatever rows its proposal has seen.
"""

import math

import numpy as np
from scipy import special, stats

from pymc_universal._fit.tuning import LOOSE
from pymc_universal._likelihood.interface import Subset
from pymc_universal._optimize.newton import ascend
from pymc_universal._optimize.problem import Box, Problem, at_points

DEGREES = 5  # of the Student-t law and of the proposal
N_DRAWS = 128


def log_predictive(
    rows: Subset, centre: np.ndarray, root: np.ndarray, guess: np.ndarray, rng: np.random.Generator
) -> float:
    """Average over `centre + root @ u`, where u is a standard Student-t vector.

    `root` has shape (n_params, n_directions). `guess` is a point near the integrand's mode.
    """
    size = root.shape[1]
    if not size:
        return rows(centre)[0]
    law = stats.multivariate_t(shape=np.eye(size), df=DEGREES)

    def log_integrand(u: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = rows(centre + root @ u)
        power, spread = (DEGREES + size) / 2, DEGREES + u @ u
        return value - power * math.log(spread), gradient @ root - 2 * power * u / spread

    starts = np.zeros(size), np.linalg.lstsq(root, guess - centre)[0]
    endless = np.full(size, np.inf)
    problem = Problem(log_integrand, Box(-endless, endless, np.zeros(size, dtype=bool)))
    mode = ascend(problem, max(starts, key=lambda u: log_integrand(u)[0]), rough=LOOSE)
    basis = np.eye(size) if mode.basis is None else mode.basis

    noise = law.rvs(N_DRAWS, rng).reshape(N_DRAWS, size)
    draws = mode.z + noise @ basis.T
    log_weights = law.logpdf(draws) - law.logpdf(noise) + np.linalg.slogdet(basis)[1]
    logs = at_points(rows, centre + draws @ root.T)[0] + log_weights
    return float(special.logsumexp(np.fmax(logs, -np.inf))) - math.log(N_DRAWS)
