"""The predictive density of a Normal model with many parameters, in closed form.

A plug-in estimate of many coefficients is overconfident about D0, and pays dearly for it. Taking
the mean as linear about D1's mode gives a Student-t that allows for their error.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import linalg
from scipy.special import gammaln

from pymc_universal._likelihood.functions import PartialFunction
from pymc_universal._likelihood.interface import Subset
from pymc_universal._likelihood.moments import Moments
from pymc_universal._likelihood.outcome import flat_values
from pymc_universal._likelihood.parameters import Point
from pymc_universal._optimize.problem import LocalMaximum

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
        Small moves from the mode `z`, for the mean's slopes. Shape (n_params, n_directions).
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
        cls, d1: Subset, peak: LocalMaximum, moments: Moments, prior: PartialFunction | None
    ) -> "Linearised | None":
        """Linearise about a mode. Return None if D1 is too small to leave any residual."""
        if peak.basis is None or not math.isfinite(peak.value):
            return None
        z = peak.z
        steps = STEP * peak.basis
        residual, slopes, _ = _slopes(moments, d1, z, steps)
        precision = slopes.T @ slopes + 1e-6 * STEP**2 * np.eye(steps.shape[1])
        if prior is not None:
            here = prior(z)[1]
            curvature = np.array([here - prior(z + step)[1] for step in steps.T]) @ steps
            values, axes = np.linalg.eigh(
                np.nan_to_num(curvature + curvature.T, posinf=0, neginf=0) / 2
            )
            precision += axes * np.maximum(values, 0) @ axes.T
        if not np.isfinite(precision).all():
            return None
        values, axes = np.linalg.eigh(precision)
        root = axes / np.sqrt(np.maximum(values, 1e-6 * STEP**2))
        nu = len(residual) - float(np.sum((slopes @ root) ** 2))
        if nu < 2 or not 0 < residual @ residual < math.inf:
            return None
        point = d1.likelihood.parameters.point(z, d1.fixed)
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
    mean, scale = moments(data.outcomes, z, data.fixed)
    moved = np.array([moments(data.outcomes, z + step, data.fixed)[0] for step in steps.T])
    return (flat_values(data.outcomes) - mean) / scale, ((moved - mean) / scale).T, scale


def log_student(residual: np.ndarray, loadings: np.ndarray, nu: float, variance: float) -> float:
    """Return a Student-t log-density, with shape ``variance * (I + loadings @ loadings.T)``.

    With infinite `nu` it is a Normal.
    """
    size, width = loadings.shape
    # Forming loadings.T @ loadings would lose the identity beside a loading of 1e8.
    axes, factor = np.linalg.qr(np.vstack([loadings, np.eye(width)]))
    fitted = linalg.solve_triangular(factor, residual @ axes[:size])
    distance = (np.sum((residual - loadings @ fitted) ** 2) + fitted @ fitted) / variance
    total = -np.log(np.abs(factor.diagonal())).sum() - size / 2 * math.log(math.pi * variance)
    if nu == math.inf:
        return float(total - size / 2 * math.log(2) - distance / 2)
    total += gammaln((nu + size) / 2) - gammaln(nu / 2) - size / 2 * math.log(nu)
    return float(total - (nu + size) / 2 * math.log1p(distance / nu))
