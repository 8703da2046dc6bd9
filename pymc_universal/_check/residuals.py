"""Outcomes on the scale where a right model makes them standard Normal."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr, ndtri

from pymc_universal._check.tolerances import CDF_ERROR, LIMIT, NARROWEST

TAIL = float(ndtr(-LIMIT))

#: A weight, and an increasing map of the line to the Normal scale with the log of its slope.
Component = tuple[np.ndarray | float, np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Residuals:
    """The point, or for an outcome with a probability the interval, that each outcome maps to.

    Attributes
    ----------
    ends : numpy.ndarray
        Shape (2, n_terms): the lower ends and the upper ends, within the limits.
    beyond : numpy.ndarray
        Shape (2, n_terms): the share of each far tail that the interval takes in.
    point : numpy.ndarray
        Shape (n_terms,): marks those to be treated as points.
    log_mass : numpy.ndarray
        Shape (n_terms,): the Normal log-density of a point, or log-probability of an interval.
    """

    ends: np.ndarray
    beyond: np.ndarray
    point: np.ndarray
    log_mass: np.ndarray

    @classmethod
    def of(cls, cdf: np.ndarray, mass: np.ndarray) -> "Residuals":
        """Read each outcome's CDF, and its probability or 0 for a density. Shapes (n_terms,)."""
        high = np.clip(cdf, 0, 1)
        low = np.where(mass > high * (1 - CDF_ERROR), 0, high - mass)
        ends = ndtri(np.clip([low, high], TAIL, 1 - TAIL))
        far = np.array([high <= TAIL, low >= 1 - TAIL])
        beyond = np.where(far, 1, np.clip(1 - np.array([low, 1 - high]) / TAIL, 0, 1))
        point = (ends[1] - ends[0] < NARROWEST) & ~beyond.any(axis=0)
        bare = cls(ends, beyond, point, np.zeros(len(cdf)))
        return cls(ends, beyond, point, bare.log_ratio([(1.0, ends, np.zeros((2, 1)))]))

    def take(self, places: np.ndarray) -> "Residuals":
        """Keep the residuals at some indices."""
        ends = self.ends[:, places]
        beyond = self.beyond[:, places]
        return Residuals(ends, beyond, self.point[places], self.log_mass[places])

    @cached_property
    def _n_points(self) -> int:
        return int(np.count_nonzero(self.point))

    def log_ratio(self, components: Sequence[Component]) -> np.ndarray:
        """Return the log of a density, or of its integral over an interval, over the Normal's."""
        total: np.ndarray | float = 0.0
        for weight, (low, high), log_slope in components:
            mass: np.ndarray | float = 0.0
            if self._n_points:
                mass = np.exp(log_slope[0] - low**2 / 2) / math.sqrt(2 * math.pi)
            if self._n_points < len(self.point):
                # Each end's nearer tail keeps its digits, and so does their difference.
                below = ndtr(-np.abs(low))
                above = ndtr(-np.abs(high))
                under = np.where(low > 0, 1 - below, below)
                over = np.where(high > 0, above, 1 - above)
                up_to_high = np.where(high > 0, 1 - above, above)
                inside = np.where(low > 0, below - over, up_to_high - under)
                of_interval = inside + self.beyond[0] * under + self.beyond[1] * over
                mass = np.where(self.point, mass, of_interval) if self._n_points else of_interval
            total = total + weight * mass
        return np.log(np.maximum(total, 1e-300)) - self.log_mass

    @cached_property
    def means(self) -> np.ndarray:
        """Each point, and the mean of a standard Normal within each interval."""
        if self.point.all():
            return self.ends[0]
        low, high = np.exp(-(self.ends**2) / 2) / math.sqrt(2 * math.pi)
        within = np.clip((low - high) * np.exp(-self.log_mass), *self.ends)
        return np.where(self.point, self.ends[0], within)

    def jittered(
        self,
        rng: np.random.Generator,
        centre: np.ndarray | float = 0.0,
        scale: np.ndarray | float = 1.0,
    ) -> np.ndarray:
        """Draw a point from each interval by a Normal density, to look at."""
        low, high = ndtr((self.ends - centre) / scale)
        drawn = centre + scale * ndtri(low + rng.random(len(low)) * (high - low))
        return np.clip(drawn, *self.ends)
