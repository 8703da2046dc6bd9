"""One function of a Normal model's covariance, and the members at which it has a value."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import linalg, optimize

from pymc_universal._core import intervals
from pymc_universal._exact.coordinates import EntryValue
from pymc_universal._exact.covariance.components import STEP, Components
from pymc_universal._exact.covariance.statistic import Covariance
from pymc_universal._exact.tolerances import FLAT, LIMIT

FARTHEST = 100.0  # standard errors, at which an entry with no bounds is taken to have no end
RIDGE = 0.05  # nats for a unit's step, which keep a null's fit off the plateau of a scale near 0
FIRST_STAGE, LONGEST_STAGE = 2.5, 2.0  # on the way to a null: in standard errors, and in logs
MAX_PROJECTIONS = 20


@dataclass(frozen=True)
class ComponentEntry:
    """An entry that lies from `lower` to `upper`.

    Searches are on a scale `t` that makes that range the whole line.
    """

    components: Components
    value: EntryValue
    lower: float
    upper: float
    _stages: dict[float, np.ndarray | None] = field(default_factory=dict)

    @property
    def _is_bounded(self) -> bool:
        return math.isfinite(self.lower) or math.isfinite(self.upper)

    def _stretched(self, value: float) -> float:
        return float(intervals.stretched(value, self.lower, self.upper))

    def _t(self, x: np.ndarray) -> float:
        return self._stretched(self.value(self.components.natural(x)))

    def _gradient(self, x: np.ndarray) -> np.ndarray:
        steps = STEP * self.components.units
        return (np.array([self._t(each) for each in x + np.diag(steps)]) - self._t(x)) / steps

    @cached_property
    def _error(self) -> float:
        """The standard error of `t`, or about 1 if that is more and it is a log."""
        anchor = self.components.anchor
        gradient = self._gradient(anchor)
        return math.sqrt(gradient @ self.components.spread(anchor) @ gradient)

    def _limit(self, side: int) -> float:
        """Return the `t` at which the end of the range is as good as reached."""
        reach = LIMIT if self._is_bounded else FARTHEST * self._error
        return self._t(self.components.anchor) - side * reach

    def _projected(self, x: np.ndarray, t: float) -> np.ndarray | None:
        """Move a point along the entry's gradient, until the entry has a value."""
        units = self.components.units
        for _ in range(MAX_PROJECTIONS):
            if abs(gap := t - self._t(x)) < 1e-6 * self._error:
                return x
            slopes = units * self._gradient(x)
            step = gap * slopes / (slopes @ slopes)
            if not np.isfinite(step).all():
                break
            x = x + units * step / max(np.abs(step).max() / LIMIT, 1)
        return None

    def _tangents(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the slopes of the covariance, and those of the entry."""
        return self.components.slopes(x), self._gradient(x)

    @cached_property
    def _constant_tangents(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Those of any member, if the covariance is linear in some variances and the entry is one.

        They then give the same statistic wherever they are measured.
        """
        (first, before), (second, after) = (
            self._tangents(self.components.arbitrary(k)) for k in (0, 1)
        )
        first, second = (each.reshape(len(before), -1).T for each in (first, second))
        change = np.linalg.lstsq(first, second)[0]
        is_linear = np.linalg.norm(second - first @ change) < FLAT * np.linalg.norm(second)
        carried, after = (each / np.linalg.norm(each) for each in (before @ change, after))
        is_flat = is_linear and np.linalg.norm(carried - after) < FLAT
        return self._tangents(self.components.anchor) if is_flat else None

    def _member(self, x: np.ndarray, t: float) -> tuple[Covariance | None, np.ndarray]:
        """Return the covariance and the coordinates of a null's member that is near a point."""
        on_null = self._projected(x, t)
        return (None, x) if on_null is None else (self.components.covariance(on_null), on_null)

    def _nuisance_axes(self, x: np.ndarray) -> np.ndarray:
        """Return steps of a standard error that keep the entry. Shape (size, size - 1)."""
        root = np.linalg.cholesky(self.components.spread(self.components.near(x)))
        return root @ linalg.null_space((self._gradient(x) @ root)[None])

    def _null_fit(self, t: float) -> np.ndarray | None:
        """Return about the likeliest member at which the entry has a value, if any is found.

        Validity: one long step could leave the likelihood's ridge, so it is followed in stages.
        """
        x: np.ndarray | None = self.components.anchor
        origin = self._t(self.components.anchor)
        distance = FIRST_STAGE * self._error
        while x is not None and distance < abs(t - origin):
            stage = origin + math.copysign(distance, t - origin)
            if stage not in self._stages:
                self._stages[stage] = self._fit_from(x, stage)
            x = self._stages[stage]
            distance += min(distance, LONGEST_STAGE) if self._is_bounded else distance
        return None if x is None else self._fit_from(x, t)

    def _fit_from(self, x: np.ndarray, t: float) -> np.ndarray | None:
        components = self.components
        covariance, start = self._member(x, t)
        if covariance is None:
            return None
        axes, units = self._nuisance_axes(start), components.units
        if not axes.size:
            return start

        def loss(steps: np.ndarray) -> float:
            fall = components.peak.value - components.log_likelihood(
                self._member(start + axes @ steps, t)[0]
            )
            return math.asinh(min(fall, 1e100) + RIDGE * np.sum((axes @ steps / units) ** 2))

        options = dict(ftol=1e-3, eps=1e-3)
        found = optimize.minimize(loss, np.zeros(axes.shape[1]), method="SLSQP", options=options)
        return self._member(start + axes @ found.x, t)[1]
