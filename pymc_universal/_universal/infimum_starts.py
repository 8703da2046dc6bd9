"""Where to start the search for the lowest e-value over a null.

Far from the null's best fit the forecast terms alone are large, so the infimum lies where the
likelihood is within some nats of its maximum, and often on the edge of that region. For a regular
parameter the edge is an ellipsoid. For a scale that may be near 0 it is nothing like one, so such a
scale is followed along its profile.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from pymc_universal._fit import scales
from pymc_universal._fit.search import Search
from pymc_universal._fit.starts import Starts
from pymc_universal._fit.tuning import LOOSE
from pymc_universal._likelihood.interface import Subset
from pymc_universal._optimize.newton import ascend
from pymc_universal._optimize.problem import Box, LocalMaximum, at_points
from pymc_universal._universal.paths import PastFit
from pymc_universal._universal.tolerances import PROFILE_STARTS, RUN_OFF, SEARCH_WIDENING

CANDIDATES = 4  # points that are compared for each start
EVALUATIONS_EACH = 400  # for each parameter; a search that settles seldom needs a quarter of them
ANY_RADIUS = 1e6  # standard errors, within which every scale that is free counts as weak
MOST_STEPS = 14  # each way along a profile


class InfimumStarts(Starts):
    """The starts for a sum of likelihood ratios, whose plain likelihood is its `whole`."""

    def __init__(self, data: Any) -> None:
        super().__init__(data)
        self.whole: Subset = data.whole
        self._estimate: PastFit | None = data.estimate
        self._centre: LocalMaximum | None = None
        self._profiled_radius = 0.0

    @property
    def budget(self) -> float:
        """Limit the search of an integral or a series, which may never settle. Forecasts remain."""
        likelihood = self.whole.likelihood
        if (likelihood.is_product and not likelihood.ordered) or likelihood.kinked:
            return math.inf
        return EVALUATIONS_EACH * (len(likelihood.parameters.base) + 1)

    def _is_nonlinear(self, search: Search) -> bool:
        return False

    def basis(self, search: Search) -> np.ndarray | None:
        """Return that of the best point, since a Hessian costs as much as a whole climb."""
        return None if search.region.box.bounded else search.best.basis

    def _best_fit(self, search: Search) -> LocalMaximum | None:
        """Return the likelihood's own peak, if it has standard errors."""
        if self._centre is None:
            self._centre = ascend(self.whole.problem(search.region.box), search.best.z, rough=LOOSE)
        is_usable = self._centre.basis is not None and math.isfinite(self._centre.value)
        return self._centre if is_usable else None

    def _fresh(self, search: Search) -> Iterator[np.ndarray]:
        if (centre := self._best_fit(search)) is None:
            yield from super()._fresh(search)
            return
        # A second minimum on an ellipsoid lies opposite the first.
        yield search.region.box.clip(2 * centre.z - search.best.z)
        while True:
            points = _around(centre, np.full(CANDIDATES, self._radius(search, centre)), search)
            yield points[np.argmax(self._values(points))]

    def _radius(self, search: Search, centre: LocalMaximum) -> float:
        """Return the standard errors within which the infimum is sought.

        Where the fits to earlier batches are poor, the forecast terms stay small farther out.
        """
        assert centre.basis is not None
        usual = 2.5 * centre.basis.shape[1] + 15
        loss = np.nan_to_num(centre.value - self.whole(search.best.z)[0], posinf=0)
        return math.sqrt(max(usual, 2 * SEARCH_WIDENING * loss))

    def _last_starts(self, search: Search, patience: int) -> list[np.ndarray]:
        return self._reset_diverged(search) + self._along_scales(search)

    def _reset_diverged(self, search: Search) -> list[np.ndarray]:
        """Return the best point with any coordinates that have run off put at their estimates."""
        estimate, box, z = self._estimate, search.region.box, search.best.z
        if estimate is None:
            return []
        is_far = np.abs(z - estimate.z) > RUN_OFF * np.linalg.norm(estimate.root, axis=1)
        is_far &= box.free & ~box.is_log_scale
        return [box.clip(np.where(is_far, estimate.z, z))] if is_far.any() else []

    def _along_scales(self, search: Search) -> list[np.ndarray]:
        centre = self._best_fit(search)
        if centre is None or centre.basis is None:
            return []
        radius = self._radius(search, centre)
        box = search.region.box
        axes = np.eye(len(centre.z))
        weakest = scales.weakest(centre, box, radius)
        starts = []
        # Validity: a scale that is well determined may still level off not far below its peak.
        for j in scales.weakest(centre, box, ANY_RADIUS):
            edge = scales.off_plateau(self.whole, box, centre, axes[j])[j]
            starts += scales.better_along(search, j, edge, self._values)
        if radius > SEARCH_WIDENING * self._profiled_radius:
            self._profiled_radius = radius
            starts += [start for j in weakest for start in self._along_profile(search, centre, j)]
        return starts

    def _along_profile(self, search: Search, centre: LocalMaximum, j: int) -> list[np.ndarray]:
        """Return the best points about one coordinate's profile, each from another part of it."""
        radius, box = self._profiled_radius, search.region.box
        below, above = (_profile(self.whole, box, centre, j, side, radius) for side in (-1, 1))
        points, values = [], []
        for peak in [*below[::-1], *above]:
            left = math.sqrt(max(radius**2 - 2 * (centre.value - peak.value), 0))
            candidates = _around(peak, left * np.array([0, 0.4, 0.4, 0.8, 0.8]), search)
            found = self._values(candidates)
            points.append(candidates[np.argmax(found)])
            values.append(found.max())
        chosen: list[int] = []
        for place in np.argsort(np.negative(values)).tolist():
            if all(abs(place - other) > 1 for other in chosen):
                chosen.append(place)
        return [points[place] for place in chosen[:PROFILE_STARTS]]

    def _values(self, points: np.ndarray) -> np.ndarray:
        return at_points(self.data, points)[0]


def _around(peak: LocalMaximum, radii: np.ndarray, search: Search) -> np.ndarray:
    """Draw a point at each distance from a peak, in standard errors. Shape (n_radii, n_params)."""
    basis = np.zeros((len(peak.z), 0)) if peak.basis is None else peak.basis
    directions = search.rng.standard_normal((len(radii), basis.shape[1]))
    lengths = radii[:, None] / np.linalg.norm(directions, axis=1, keepdims=True)
    return search.region.box.clip(peak.z + (lengths * directions) @ basis.T)


def _profile(
    data: Subset, box: Box, centre: LocalMaximum, j: int, side: int, radius: float
) -> list[LocalMaximum]:
    """Step one coordinate from a peak, refitting the others, until the fit is poor or level."""
    peak = centre
    found = list[LocalMaximum]()
    is_own = np.arange(len(centre.z)) == j
    z = scales.off_plateau(data, box, centre, side * is_own)
    for _ in range(MOST_STEPS):
        last = peak
        peak = ascend(data.problem(box.holding(is_own, z)), z, rough=LOOSE, rounds=5)
        if not peak.value > centre.value - radius**2 / 2:
            break
        found.append(peak)
        z = box.clip(peak.z + side * scales.SCAN_STEP * is_own)
        if len(found) > 2 and abs(peak.value - last.value) < scales.LEVEL:
            break
    return found
