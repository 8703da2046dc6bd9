"""One entry of a regression: its value, its gradient and its sandwich."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from pymc_universal._core.errors import NullFitError
from pymc_universal._core.guarantees import Guarantee
from pymc_universal._core.seeds import NULL_FIT, seeded_rng
from pymc_universal._exact.coordinates import EntryValue
from pymc_universal._exact.regression.centre import Centre
from pymc_universal._exact.regression.score import Member, Score
from pymc_universal._exact.sandwich import Widening
from pymc_universal._exact.tolerances import FAR_BELOW
from pymc_universal._fit.denominator.supremum import supremum
from pymc_universal._likelihood.region import Region
from pymc_universal._model.analysis.linear import LONG_STEP

BEND = 0.8  # of the critical value, at which the score is made level; found best by simulation


@dataclass(frozen=True)
class RegressionEntry:
    """An entry that lies from `lower` to `upper`.

    Attributes
    ----------
    critical : float
        About the z-score at which its tests are to be sharpest.
    region : callable or None
        If the likelihood may have several peaks: from a value, to the null that the entry has it.
    """

    centre: Centre
    value: EntryValue
    lower: float
    upper: float
    critical: float
    region: Callable[[float], Region] | None
    guarantee: ClassVar[Guarantee] = "searched"

    @property
    def is_confined(self) -> bool:
        """Whether there is any nuisance parameter, or any other peak, to rule out."""
        return not self.centre.is_alone

    def highest(self, value: float, reached: float) -> float:
        """Bound the log-likelihood where the entry has a value, given one that a fit reached."""
        if self.region is None:
            return reached
        rows, rng = self.centre.likelihood.on(), seeded_rng(self.centre.seed, NULL_FIT)
        try:
            fit = supremum(rows, self.region(value), rng, floor=reached - FAR_BELOW)
            return max(fit.log_likelihood, reached)
        except (NullFitError, ValueError):
            return math.inf

    @cached_property
    def estimate(self) -> float:
        """The value at the likelihood's peak."""
        return self.value(self.centre.peak[1].natural)

    def slopes(self, x: np.ndarray) -> np.ndarray:
        """Return the entry's gradient along θ, at some search coordinates."""
        return self._linear_slopes if self.value.is_linear else self.curved_at(x)[1]

    @cached_property
    def _linear_slopes(self) -> np.ndarray:
        model = self.centre.model
        natural = model.coordinates.natural(self.centre.x)
        return self.value.slopes(natural, model.frame * LONG_STEP) / LONG_STEP

    def curved_at(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the value of an entry that is not linear, and that gradient."""
        coordinates = self.centre.model.coordinates
        (value,), (gradient,) = self.value.with_gradients(coordinates, x[None])
        is_own = coordinates.places >= 0
        if not is_own.all():
            jacobian = np.where(is_own, np.eye(len(x)), self.centre.jacobian(x))
            gradient = np.linalg.lstsq(jacobian.T, gradient)[0]
        return float(value), gradient

    def score(self, member: Member, slopes: np.ndarray) -> Score:
        """Return the statistic at a member, against a rise along some slopes."""
        return Score(member, slopes, BEND * self.critical)

    def stretched(self, value: float) -> tuple[float, float]:
        """Map the entry's range onto the whole line. Return the slope of that too."""
        if math.isinf(self.lower) and math.isinf(self.upper):
            return value, 1.0
        stretched, slope = 0.0, 0.0
        for sign, gap in ((1, value - self.lower), (-1, self.upper - value)):
            if math.isfinite(gap):
                stretched += sign * math.log(max(gap, 1e-300))
                slope += 1 / max(gap, 1e-300)
        return stretched, slope

    def widening(self) -> Widening | None:
        """Return the sandwich's test of a parameter of the mean, if the data call for it."""
        x, member = self.centre.peak
        slopes = self.slopes(x)
        sizes = np.abs(slopes) * np.sqrt(member.inverse.diagonal())
        if (sizes[~self.centre.moves_mean] > 1e-6 * sizes.max()).any():
            return None
        fit, sandwich = self.centre.linearised
        loadings = fit.loadings(slopes[None])
        spread = sandwich.spread(loadings.T) if np.isfinite(loadings).all() else None
        return Widening(self.estimate, spread) if spread else None
