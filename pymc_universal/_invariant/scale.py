"""Nulls about the scale of a Normal linear model.

The residual sum of squares over σ² is chi-squared, whatever the coefficients are. The e-value is
its likelihood ratio under a fixed mixture of other scales.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import optimize

from pymc_universal._invariant import bayes_factor
from pymc_universal._invariant.tolerances import END_PRECISION

#: The mixture's distances from the null's log variance, in standard errors.
DISTANCES = np.sqrt(10 * 2.0**bayes_factor.OCTAVES)
FARTHEST = 300.0  # log of a ratio of variances that is tried


@dataclass(frozen=True)
class Scale:
    """The invariant e-value of a positive parameter, to a power of which σ is proportional.

    Attributes
    ----------
    unbiased : float
        The value at which σ² is the residual mean square.
    degrees, n_terms : int
        The degrees of freedom of the residuals, and the number of outcomes.
    """

    unbiased: float
    power: float
    degrees: int
    n_terms: int

    @property
    def estimate(self) -> float:
        """The maximum-likelihood value."""
        return self._value(math.log(self.n_terms / self.degrees))

    @cached_property
    def centre(self) -> float:
        """The value against which there is least evidence."""
        least = optimize.minimize_scalar(self._log_e_value, bounds=(-3, 3), method="bounded")
        return self._value(least.x)

    def log_e_value(self, value: float, side: int = 0) -> float:
        """Test a value; with a `side`, against larger (1) or smaller (-1) ones only.

        A one-sided e-value is monotone in the sum of squares, so it holds too against every value
        on the other side.
        """
        with np.errstate(divide="ignore"):
            log_ratio = 2 * self.power * (math.log(self.unbiased) - np.log(max(value, 0)))
        return self._log_e_value(log_ratio, side * math.copysign(1, self.power))

    def interval(self, log_threshold: float) -> tuple[float, float]:
        """Return the values whose log e-value is below a threshold. It is convex in 1 / σ²."""

        def excess(log_ratio: float) -> float:
            return self._log_e_value(log_ratio) - log_threshold

        ends = []
        for side in (-1, 1):
            end = side * math.inf
            if excess(side * FARTHEST) > 0:
                end = optimize.brentq(excess, 0, side * FARTHEST, xtol=END_PRECISION)
            ends.append(self._value(end + side * 10 * END_PRECISION))
        return min(ends), max(ends)

    @np.errstate(over="ignore")
    def _value(self, log_ratio: float) -> float:
        """Return the value at which the residual mean square over σ² has this log."""
        return float(self.unbiased * np.exp(-log_ratio / 2 / self.power))

    def _log_e_value(self, log_ratio: float, side: float = 0) -> float:
        squares = self.degrees * math.exp(np.clip(log_ratio, -FARTHEST, FARTHEST))
        sides = np.array([side] if side else [-1, 1])
        distances = np.minimum(DISTANCES * math.sqrt(2 / self.degrees), FARTHEST)
        log_variances = np.outer(sides, distances)
        logs = bayes_factor.log_bayes_factor(
            -squares * np.expm1(-log_variances),
            squares * np.exp(-log_variances),
            self.degrees * log_variances,
            math.inf,
        )
        weighted = logs + bayes_factor.LOG_WEIGHTS - math.log(len(sides))
        return float(np.logaddexp.reduce(weighted, axis=None))
