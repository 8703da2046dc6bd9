"""The tests of a scale, a correlation or any other function of a Normal model's covariance.

The score's tail is exact at each member, and its supremum is sought about the null's REML fit.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import ClassVar

import numpy as np
from scipy import optimize, special

from pymc_universal._core import intervals
from pymc_universal._core.guarantees import Guarantee
from pymc_universal._exact.covariance.component_entry import ComponentEntry
from pymc_universal._exact.covariance.rays import NuisanceSearch, Steps
from pymc_universal._exact.covariance.score import CovarianceScore
from pymc_universal._exact.covariance.statistic import Covariance
from pymc_universal._exact.tests import confined

#: A p-value is at least that of this multiple of the signed root of the REML ratio. Outcomes that
#: vary less than any member allows would otherwise get a set that is all but empty.
ROOT_MULTIPLE = 1.5
MAX_SEARCHES = 8
#: An end is a value whose p-value is between the first share of the level and all of it.
LEAST_SHARE, AIM = 0.975, 0.988
LOWER_AIM = 0.95  # the factor on the level, once searches have overruled the climbs twice
USUAL_EXCESS = 1.3  # of a null's p-value, over that of one member


@dataclass(frozen=True)
class ComponentTails(ComponentEntry):
    """The tests of one entry."""

    guarantee: ClassVar[Guarantee] = "searched"
    is_confined: ClassVar[bool] = False

    @property
    def estimate(self) -> float:
        """The REML estimate."""
        return self.value(self.components.natural(self.components.peak.z))

    def widening(self) -> None:
        """Return nothing, since the sandwich is for the parameters of a mean."""

    def _at(self, covariance: Covariance, x: np.ndarray, side: int, n_sides: int) -> float:
        """Return a member's p-value, before its e-value has a say."""
        components = self.components
        slopes, gradient = self._constant_tangents or self._tangents(components.near(x))
        tail = CovarianceScore(covariance, slopes, components.model.residuals).tail(side * gradient)
        loss = max(components.peak.value - components.log_likelihood(covariance), 0)
        return n_sides * max(tail, special.ndtr(-ROOT_MULTIPLE * math.sqrt(2 * loss)))

    @np.errstate(all="ignore")
    def p_value_at(self, natural: np.ndarray, side: int, n_sides: int) -> float:
        """Test one member of the model."""
        components, model = self.components, self.components.model
        factor = model.factor(np.where(model.rows.frame.any(axis=1), model.rows.origin, natural))
        if factor is None:
            return 0.0  # Some outcome has no spread.
        covariance = Covariance(factor, model.multiplicities)
        tail = self._at(covariance, components.at(natural), side, n_sides)
        return float(confined(tail, components.log_e_value(covariance)))

    def _highest(
        self, t: float, side: int, n_sides: int, start: Steps | None = None, enough: float = 1.0
    ) -> tuple[float, Steps | None]:
        """Return the highest p-value of a member with some value, and that member.

        It may fall short if only a `start` is climbed, or once it has passed `enough`.
        """
        components = self.components
        if (middle := self._null_fit(t)) is None:
            return 1.0, start
        axes = self._nuisance_axes(middle)

        @cache
        def member(steps: Steps) -> tuple[Covariance | None, np.ndarray]:
            return self._member(components.moved(middle, axes @ steps), t)

        def log_e_value(steps: Steps) -> float:
            covariance = member(steps)[0]
            return components.log_e_value(covariance) if covariance else math.inf

        def tail(steps: Steps) -> float:
            covariance, x = member(steps)
            return self._at(covariance, x, side, n_sides) if covariance else 0.0

        search = NuisanceSearch(tail, log_e_value, axes.shape[1])
        if start is not None and search.p_value < enough:
            search.climb(start)
        elif search.p_value < enough:
            # Each of these moves one parameter as far as it can go.
            norms = np.linalg.norm(axes, axis=1)
            is_free = norms > 1e-6 * components.units
            search.explore(axes[is_free] / norms[is_free, None])
        return search.p_value, search.worst

    @np.errstate(all="ignore")
    def p_value(self, value: float, side: int, n_sides: int) -> float:
        """Test the null that the entry is not beyond `value` on this side."""
        if side * (self.estimate - value) <= 0:
            return 1.0
        # A null that reaches nearer to the fit holds this one, so to move it there is safe.
        t = side * max(side * self._stretched(value), side * self._limit(side))
        return self._highest(t, side, n_sides)[0]

    @np.errstate(all="ignore")
    def end(self, level: float, side: int) -> float:
        """Return the last value that the two-sided test keeps: the lower end for a `side` of 1.

        Climbs from the worst member that is known locate it, and a full search confirms it.
        """
        limit, range_end = self._limit(side), self.lower if side > 0 else self.upper
        kept = side * min(side * self._stretched(self.estimate), side * self._limit(-side))
        if side * (kept - limit) <= 0:
            return range_end
        wanted = math.log(AIM * level / USUAL_EXCESS)
        t = _crossing(lambda t: self._guide(t, side) - wanted, kept, limit, self._error)
        for number in range(MAX_SEARCHES):
            p_value, worst = self._highest(t, side, 2, enough=level if t == limit else 1.0)
            if p_value <= level and (number or p_value >= LEAST_SHARE * level):
                return intervals.unstretched(t, self.lower, self.upper)
            if p_value > level and t == limit:
                break
            # If searches keep finding worse members than the climbs do, those aim lower.
            aim = level * LOWER_AIM ** (number * (number - 1))
            t = self._located(aim, side, t, p_value, worst, limit if p_value > level else kept)
        return range_end

    def _guide(self, t: float, side: int) -> float:
        """Return the log p-value of one member with a value, which is quick and smooth."""
        covariance, x = self._member(self.components.anchor, t)
        return math.log(max(self._at(covariance, x, side, 2), 1e-300)) if covariance else 0.0

    def _located(
        self, level: float, side: int, t: float, p_value: float, worst: Steps | None, far: float
    ) -> float:
        """Go from a value that was searched toward `far`, until climbs end just under a level."""
        sign = 1 if p_value > level else -1

        @cache
        def excess(value: float) -> float:
            nonlocal worst
            found = p_value
            if value != t:
                found, worst = self._highest(value, side, 2, worst)
            if LEAST_SHARE * level <= found <= level:
                return 0.0
            return sign * (
                special.ndtri(np.clip(found / 2, 1e-9, 0.5)) - special.ndtri(AIM * level / 2)
            )

        return _crossing(excess, t, far, 1.5 * excess(t) * self._error)


def _crossing(excess: Callable[[float], float], near: float, far: float, step: float) -> float:
    """Return where a function first falls to 0, on the way from `near` to `far`."""
    if excess(near) <= 0:
        return near
    while near != far:
        ahead = far if abs(far - near) <= step else near + math.copysign(step, far - near)
        if excess(ahead) <= 0:
            return optimize.brentq(excess, near, ahead, xtol=step * 1e-3)
        near, step = ahead, 2 * step
    return far
