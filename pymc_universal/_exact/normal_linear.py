"""The t, χ² and F tests. In a Normal linear model their laws are the same all over the null."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from scipy import special, stats

from pymc_universal._core.guarantees import Guarantee
from pymc_universal._exact.sandwich import Clusters, Sandwich, Widening
from pymc_universal._exact.tests import PValue, Value
from pymc_universal._invariant.coefficient import Coefficient
from pymc_universal._invariant.method import ClosedForm
from pymc_universal._invariant.regression import LeastSquares, project_out
from pymc_universal._invariant.scale import Scale


@dataclass(frozen=True)
class Residuals:
    """The residuals of a least-squares fit, which all its entries share."""

    fit: LeastSquares
    clusters: Clusters

    @cached_property
    def sandwich(self) -> Sandwich:
        """Their sandwich."""
        fit = self.fit
        is_scaled = math.isfinite(fit.degrees)
        return Sandwich(fit.basis, fit.residuals / fit.sigma, self.clusters, is_scaled=is_scaled)


@dataclass(frozen=True)
class TTails:
    """Student's t for a coefficient or a contrast; the Normal law if the scale is known."""

    coefficient: Coefficient
    value: Value
    residuals: Residuals
    guarantee: ClassVar[Guarantee] = "proved"
    is_confined: ClassVar[bool] = False

    @property
    def estimate(self) -> float:
        """The least-squares estimate."""
        return self.coefficient.estimate

    def p_value(self, value: float, side: int, n_sides: int) -> float:
        """Test the null that the entry is not beyond `value` on this side."""
        t = side * (self.estimate - value) / self.coefficient.error
        return n_sides * float(special.stdtr(self.coefficient.degrees, -t))

    def p_value_at(self, natural: np.ndarray, side: int, n_sides: int) -> float:
        """Test one member of the model."""
        return self.p_value(self.value(natural), side, n_sides)

    def end(self, level: float, side: int) -> float:
        """Return an end of the t-interval."""
        critical = -float(special.stdtrit(self.coefficient.degrees, level / 2))
        return self.estimate - side * critical * self.coefficient.error

    def widening(self) -> Widening | None:
        """Return the sandwich's test, if the data call for it."""
        spread = self.residuals.sandwich.spread(self.coefficient.loadings[:, None])
        return Widening(self.estimate, spread) if spread else None


@dataclass(frozen=True)
class ChiSquaredTails:
    """The χ² law of the residual sum of squares, for a parameter of the scale."""

    scale: Scale
    value: Value
    guarantee: ClassVar[Guarantee] = "proved"
    is_confined: ClassVar[bool] = False

    @property
    def estimate(self) -> float:
        """The maximum-likelihood value."""
        return self.scale.estimate

    def p_value(self, value: float, side: int, n_sides: int) -> float:
        """Test the null that the entry is not beyond `value` on this side."""
        scale = self.scale
        with np.errstate(divide="ignore", over="ignore"):
            ratio = np.divide(scale.unbiased, max(value, 0.0)) ** (2 * scale.power)
        tail = stats.chi2.sf if side * scale.power > 0 else stats.chi2.cdf
        return n_sides * float(tail(scale.degrees * ratio, scale.degrees))

    def p_value_at(self, natural: np.ndarray, side: int, n_sides: int) -> float:
        """Test one member of the model."""
        return self.p_value(self.value(natural), side, n_sides)

    def end(self, level: float, side: int) -> float:
        """Return an end of the interval with equal tails."""
        scale = self.scale
        quantile = stats.chi2.isf if side * scale.power > 0 else stats.chi2.ppf
        ratio = quantile(level / 2, scale.degrees) / scale.degrees
        return float(scale.unbiased * ratio ** (-1 / (2 * scale.power)))

    def widening(self) -> None:
        """Return nothing, since the sandwich is for parameters of a mean."""


@dataclass(frozen=True)
class FTest:
    """The F test of the columns or the group effects that a model adds to a Normal linear null.

    Attributes
    ----------
    clusters : Clusters or None
        The units of the sandwich, if that is to be used.
    """

    added: ClosedForm
    clusters: Clusters | None
    guarantee: ClassVar[Guarantee] = "proved"

    def run(self, log_e_value: float) -> PValue:
        """Compare the sum of squares that is explained with what is left."""
        null, basis, n_added = self.added.linear_null, self.added.added, self.added.n_added
        under_null = project_out(null.whitened(self.added.y), null.columns)
        explained = float(np.sum((basis.T @ under_null) ** 2))
        residuals = project_out(under_null, basis)
        if null.scaled:
            degrees = null.degrees - n_added
            variance = max(residuals @ residuals / degrees, np.finfo(float).tiny)
            exact = float(stats.f.sf(explained / n_added / variance, n_added, degrees))
        else:
            variance = 1.0
            exact = float(stats.chi2.sf(explained, n_added))
        wide, reason = self._widened(residuals / math.sqrt(variance), explained / variance)
        return PValue(max(exact, wide), lambda natural: exact, reason if wide > exact else "")

    def _widened(self, residuals: np.ndarray, explained: float) -> tuple[float, str]:
        """Refer the sum of squares to the sandwich variance, by Box's approximation."""
        if self.clusters is None:
            return 0.0, ""
        null, n_added = self.added.linear_null, self.added.n_added
        basis = np.c_[self.added.added, null.columns]
        sandwich = Sandwich(basis, residuals, self.clusters, is_scaled=null.scaled)
        spread = sandwich.spread(np.eye(basis.shape[1], n_added))
        if spread is None:
            return 0.0, ""
        tail = stats.f.sf(explained / spread.variance, spread.n_estimates, spread.degrees)
        return float(tail), spread.reason
