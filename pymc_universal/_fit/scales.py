"""Scanning a scale that the data hardly pin down, such as that of some effects.

Near 0 the likelihood is level in its log, and a little farther up it may have a second peak.
"""

from collections.abc import Callable

import numpy as np

from pymc_universal._fit.search import Search
from pymc_universal._fit.tolerances import (
    MOST_SCANNED,
    ROUGH,
    SCAN_STEP,
    STEPS_DOWN,
    STEPS_UP,
    WEAK_SCALE,
)
from pymc_universal._likelihood.interface import Subset
from pymc_universal._optimize.problem import Box, LocalMaximum

#: Nats within which a likelihood is level, as it is once a scale has all but reached 0.
LEVEL = 0.02


def weakest(peak: LocalMaximum, box: Box, radius: float) -> list[int]:
    """List the logs and logits that move far within some standard errors of a peak."""
    if peak.basis is None:
        return []
    reach = radius * np.linalg.norm(peak.basis, axis=1) * box.is_log_scale
    return [j for j in np.argsort(-reach)[:MOST_SCANNED].tolist() if reach[j] > WEAK_SCALE]


def off_plateau(data: Subset, box: Box, peak: LocalMaximum, axis: np.ndarray) -> np.ndarray:
    """Return the first point along an axis where the likelihood changes, or else the nearest."""
    points = box.clip(peak.z + SCAN_STEP * np.r_[1:4, 4:64:3][:, None] * axis)
    return next((z for z in points if not abs(data(z)[0] - peak.value) < LEVEL), points[0])


def better_along(
    search: Search, j: int, edge: float, values_at: Callable[[np.ndarray], np.ndarray]
) -> list[np.ndarray]:
    """Return a better point that differs from the best in one coordinate, if there is one."""
    points = np.tile(search.best.z, (STEPS_DOWN + STEPS_UP + 1, 1))
    points[:, j] = edge + SCAN_STEP * np.arange(-STEPS_DOWN, STEPS_UP + 1)
    points = search.region.box.clip(points)
    values = values_at(points)
    return [points[np.argmax(values)]] if values.max() > search.best.value + ROUGH else []
