"""The predictive density of a Normal model with many parameters, in closed form.

A plug-in estimate of many coefficients is overconfident about D0, and pays dearly for it. Taking
the mean as linear about D1's mode gives a Student-t that allows for their error.
"""

import math
from dataclasses import dataclass

import numpy as np

from pymc_universal._model.likelihood import Subset
from pymc_universal._model.linear import Moments, flat_values
from pymc_universal._model.parameters import Point
from pymc_universal._model.program import Staged
from pymc_universal._numerics.problem import Peak
from pymc_universal._numerics.regression import log_student

STEP = 1e-2  # standard errors


def is_crowded(parameters: int, units: int) -> bool:
    """Tell whether the predictive is worth its cost. Below these sizes, the mode is as powerful."""
    return parameters >= 12 and units < 15 * parameters


@dataclass(frozen=True)
class Linearised:
    """A Student-t density for any rows, fixed by D1.

    Attributes
    ----------
    steps : numpy.ndarray
        Small moves from the mode `z`, one a column, along which the mean's slopes are measured.
    root : numpy.ndarray
        A square root of the posterior's covariance, in multiples of those moves.
    """

    point: Point
    moments: Moments
    z: np.ndarray
    steps: np.ndarray
    root: np.ndarray
    nu: float
    variance: float
    r_hat: float = math.nan
    ess: float = math.nan

    @classmethod
    def fit(
        cls, d1: Subset, peak: Peak, moments: Moments, prior: Staged | None
    ) -> "Linearised | None":
        """Linearise about a mode. Return None if D1 is too small to leave any residual."""
        if peak.basis is None or not math.isfinite(peak.value):
            return None
        z, steps = peak.z, STEP * peak.basis
        residual, slopes, _ = _slopes(moments, d1, z, steps)
        precision = slopes.T @ slopes + 1e-6 * STEP**2 * np.eye(steps.shape[1])
        if prior is not None:
            here = prior(z)[1]
            bends = np.array([here - prior(z + step)[1] for step in steps.T]) @ steps
            values, axes = np.linalg.eigh(np.nan_to_num(bends + bends.T, posinf=0, neginf=0) / 2)
            precision += axes * np.maximum(values, 0) @ axes.T
        if not np.isfinite(precision).all():
            return None
        values, axes = np.linalg.eigh(precision)
        root = axes / np.sqrt(np.maximum(values, 1e-6 * STEP**2))
        nu = len(residual) - float(np.sum((slopes @ root) ** 2))
        if nu < 2 or not 0 < residual @ residual < math.inf:
            return None
        point = d1.likelihood.parameters.point(z, d1.pinned)
        return cls(point, moments, z, steps, root, nu, residual @ residual / nu)

    @np.errstate(all="ignore")
    def log_density(self, data: Subset) -> float:
        """Return the joint log-density of some rows."""
        residual, slopes, scale = _slopes(self.moments, data, self.z, self.steps)
        if not (np.isfinite(slopes).all() and (scale > 0).all()):
            return -math.inf
        return (
            log_student(residual, slopes @ self.root, self.nu, self.variance) - np.log(scale).sum()
        )


def _slopes(
    moments: Moments, data: Subset, z: np.ndarray, steps: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the residuals and the mean's slopes, both in units of the scale, and that scale."""
    mean, scale = moments(data.outcomes, z, data.pinned)
    moved = np.array([moments(data.outcomes, z + step, data.pinned)[0] for step in steps.T])
    return (flat_values(data.outcomes) - mean) / scale, ((moved - mean) / scale).T, scale
