"""The quantities that a null restricts, as the moving numerators step along them."""

from dataclasses import dataclass, replace

import numpy as np

from pymc_universal._likelihood.parameters import Parameters
from pymc_universal._likelihood.quantity import Quantity
from pymc_universal._model.prepare.hypothesis import Null
from pymc_universal._universal.paths import PastFit
from pymc_universal._universal.steps import Tested

PROJECTIONS = 6  # Gauss-Newton steps toward the null's nearest point
NEAR_ENOUGH = 1e-2  # standard errors from the null, at which they stop


def tested_by(null: Null) -> list[Tested]:
    """List the entries that a null restricts."""
    parameters, found = null.likelihood.parameters, []
    for name, (lower, upper) in null.bounds.items():
        lower, upper = lower.ravel(), upper.ravel()
        variable = parameters.variables.get(name)
        if variable is not None:
            # An end that is the support's own leaves no room for a step beyond it.
            low, high = (end[variable.natural] for end in parameters.support)
            lower = np.where((lower <= low) & (lower < upper), -np.inf, lower)
            upper = np.where((upper >= high) & (lower < upper), np.inf, upper)
        positions = np.flatnonzero(np.isfinite(lower) | np.isfinite(upper))
        if not len(positions):
            continue
        is_plain = variable is not None and variable.kind == "elementwise"
        quantity = None if is_plain else null.model.function(name)
        kind = Curved if is_curved(quantity, positions, parameters) else Tested
        found.append(kind(name, positions, lower[positions], upper[positions], quantity))
    return found


@np.errstate(all="ignore")
def is_curved(quantity: Quantity | None, positions: np.ndarray, parameters: Parameters) -> bool:
    """Tell whether the gradient of some entry turns between two arbitrary points."""
    if quantity is None:
        return False
    fixed, jitter = parameters.nothing_fixed(), 0.1 * np.sin(1.0 + np.arange(len(parameters.base)))
    for position in positions.tolist():
        first, second = (
            quantity.gradient(parameters.base + factor * jitter, fixed, position)
            for factor in (1, -2)
        )
        if not np.allclose(first / np.linalg.norm(first), second / np.linalg.norm(second)):
            return True
    return False


@dataclass(frozen=True)
class Curved(Tested):
    """A nonlinear quantity, which is linearised on the null and not at the fit.

    The steps then depend on the null alone, however it is written: a risk difference of 0 gets
    those of a log odds ratio of 0.
    """

    def linearised(self, parameters: Parameters, fit: PastFit) -> tuple[np.ndarray, np.ndarray]:
        """Return the value at a fit, and the slopes, of the tangent at the null's nearest point."""
        values, slopes = super().linearised(parameters, fit)
        is_lower = np.abs(values - self.lower) < np.abs(values - self.upper)
        target = np.where(is_lower, self.lower, self.upper)
        nearest, missed = fit.z, values - target
        for _ in range(PROJECTIONS):
            white = slopes @ fit.root
            if not np.isfinite(white).all() or not np.isfinite(values).all():
                break
            if (np.abs(missed) <= NEAR_ENOUGH * np.linalg.norm(white, axis=1)).all():
                break
            aim = fit.z + fit.root @ np.linalg.pinv(white) @ (target - values)
            for share in (1, 0.3, 0.1):
                z = parameters.box.clip(nearest + share * (aim - nearest))
                there, gradients = super().linearised(parameters, replace(fit, z=z))
                if np.abs(there - target).sum() < np.abs(missed).sum() and gradients.any():
                    break
            else:
                break
            nearest, missed, slopes = z, there - target, gradients
            values = there + slopes @ (fit.z - z)
        return values, slopes
