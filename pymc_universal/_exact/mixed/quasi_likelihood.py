"""A studentised score for one function of β, by penalised quasi-likelihood, for many sets at once.

Validity: any function of the outcomes would do. This one is chosen so that its law changes little
with the other coefficients and with τ. For large counts it is Hartung and Knapp's modified t.
"""

from collections.abc import Callable

import numpy as np

from pymc_universal._exact.mixed.intercepts import Cells
from pymc_universal._exact.tolerances import LARGEST_COUNT

LONGEST_STEP = 3.0  # of a predictor
FEWEST_DEGREES = 0.5

#: From a move of β for each set, to the change in the entry and its gradient there.
Tangents = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


@np.errstate(all="ignore")
def z_scores(
    cells: Cells, y: np.ndarray, start: np.ndarray, tangents: Tangents, n_steps: int
) -> np.ndarray:
    """Test an entry's value at the predictors `start`. `y` has shape (n_sets, n_cells)."""
    effects, variance = _own_intercepts(cells, y, start), np.ones((len(y), 1))
    predictors = start + effects[:, cells.labels]
    moves = np.zeros((len(y), cells.design.shape[1]))
    for _ in range(n_steps):
        # The model is linearised, and fitted by least squares to the groups' working outcomes.
        fitted, variances = cells.moments(predictors)
        linear, residuals = cells.information(variances), y - fitted
        excesses = cells.sum(residuals)
        working = effects + excesses / linear.totals
        weights = linear.weights(variance)
        covariance = np.linalg.inv(linear.whole(weights))
        score = residuals @ cells.design + _over_groups(weights * working - excesses, linear.means)
        step = (covariance @ score[..., None])[..., 0]
        errors = working - (linear.means @ step[..., None])[..., 0]
        kept = 1 - weights * np.einsum("sgp,sgp->sg", linear.means @ covariance, linear.means)

        # τ² takes a step of Fisher's scoring on the restricted likelihood.
        precision = _sum(weights**2 * kept)
        slope = _sum(weights * (weights * errors**2 - kept))
        variance = np.maximum(variance + slope / precision, 0)

        # The next linearisation is about the null's fit, which exists if an arm has no events.
        gaps, contrasts = tangents(moves)
        along = (covariance @ contrasts[..., None])[..., 0]
        estimate, spread = gaps + _sum(step * contrasts)[:, 0], _sum(along * contrasts)[:, 0]
        step -= along * (estimate / spread)[:, None]
        shrinkage = variance * linear.weights(variance)
        moved = shrinkage * (working - (linear.means @ step[..., None])[..., 0]) - effects
        changes = step @ cells.design.T + moved[:, cells.labels]
        lengths = 1 / np.maximum(np.abs(changes).max(axis=1, keepdims=True) / LONGEST_STEP, 1)
        predictors += lengths * changes
        effects += lengths * moved
        moves += lengths * step
    inflation = np.maximum(_sum(weights * errors**2) / _sum(kept), 1)[:, 0]
    t = estimate / np.sqrt(spread * inflation)
    # Satterthwaite's degrees of freedom, and Wallace's formula for the z-score.
    slope = _sum((weights * (linear.means @ along[..., None])[..., 0]) ** 2)[:, 0]
    # A group that has no events, or no failures, says too little of τ to count among them.
    share = 1 - _n_saturated(cells, y) / _sum(kept)[:, 0]
    degrees = np.clip(share * precision[:, 0] * (spread / slope) ** 2, FEWEST_DEGREES, 1e6)
    z = np.sign(t) * np.sqrt(degrees * np.log1p(t**2 / degrees))
    return np.where(np.isfinite(z) & (y.max(axis=1) < LARGEST_COUNT), z, 0.0)


def _n_saturated(cells: Cells, y: np.ndarray) -> np.ndarray:
    totals, most = cells.sum(y), np.inf if cells.trials is None else cells.sum(cells.trials)
    return np.sum((totals == 0) | (totals == most), axis=1)


def _own_intercepts(cells: Cells, y: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Return about the intercepts that fit each group's total, with half an event added."""
    centres = cells.mean(start)
    totals, expected = cells.sum(y), cells.sum(cells.moments(start - centres[cells.labels])[0])
    effects = np.log((totals + 0.5) / expected) - centres
    if cells.trials is not None:
        trials = cells.sum(cells.trials)
        effects -= np.log((trials - totals + 0.5) / (trials - expected))
    return effects


def _sum(values: np.ndarray) -> np.ndarray:
    return values.sum(axis=1, keepdims=True)


def _over_groups(weights: np.ndarray, means: np.ndarray) -> np.ndarray:
    return (weights[:, None] @ means)[:, 0]
