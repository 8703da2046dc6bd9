"""Wald's interval, which is shown beside a set that is much wider. It decides nothing."""

import math
from functools import cached_property

import numpy as np
from scipy import special

from pymc_universal._core.intervals import hull
from pymc_universal._optimize.problem import at_points
from pymc_universal._sets.profile import Entry, EntrySet
from pymc_universal._sets.ratios import FullFit

WIDE = 2.0  # times the large-sample width, above which a set is called wide
MAY_BE_WIDE = 1.4  # the same by the optimiser's rough standard errors, which cost nothing
STEP = 0.01  # standard errors, for a finite difference
LEAST_CURVATURE = 1e-6  # along a direction of about one standard error


class Wald:
    """The large-sample intervals of a fit, by the observed information and the delta method."""

    def __init__(self, full: FullFit, level: float) -> None:
        self._full, self._critical = full, -special.ndtri(level / 2)
        self._basis = full.fit.peaks[0].basis
        self._values: dict[str, np.ndarray] = {}

    @np.errstate(all="ignore")
    def much_narrower_than(self, entry: Entry, found: EntrySet) -> tuple[float, float] | None:
        """Return an entry's interval, if its set is over twice as wide."""
        is_regular = math.isfinite(found.estimate) and not self._full.fit.lifted
        # The large-sample interval of a widened set is the sandwich's, which it is already.
        if self._basis is None or not is_regular or found.widened:
            return None
        centre, *moved = entry.stretched(self._near(entry.name)[:, entry.position])
        slopes = np.subtract(moved, centre) / STEP
        width = np.ptp(hull(found.pieces))
        if not width > MAY_BE_WIDE * np.ptp(self._ends(entry, centre, slopes)):
            return None
        lower, upper = self._ends(entry, centre, slopes @ self._whitening)
        return (lower, upper) if width > WIDE * (upper - lower) > 0 else None

    def _ends(self, entry: Entry, centre: float, slopes: np.ndarray) -> tuple[float, float]:
        half = self._critical * float(np.linalg.norm(slopes))
        return entry.value(centre - half), entry.value(centre + half)

    def _near(self, name: str) -> np.ndarray:
        """Evaluate a variable at the fit, and a step along each axis. Shape (1 + n_axes, size)."""
        if name not in self._values:
            assert self._basis is not None
            z, fixed = self._full.fit.z, self._full.rows.likelihood.parameters.nothing_fixed()
            points = [z, *(z + STEP * self._basis.T)]
            self._values[name] = np.array([self._full.values(name, p, fixed) for p in points])
        return self._values[name]

    @cached_property
    def _whitening(self) -> np.ndarray:
        """A square root of the inverse information, in the basis. Shape (n_axes, n_axes)."""
        assert self._basis is not None
        rows, z = self._full.rows, self._full.fit.z
        # A step across many kinks measures their average curvature.
        step = 1.0 if rows.likelihood.kinked else STEP
        behind, ahead = (at_points(rows, z + side * step * self._basis.T)[1] for side in (-1, 1))
        information = np.nan_to_num((behind - ahead) @ self._basis / (2 * step), posinf=0, neginf=0)
        curvatures, axes = np.linalg.eigh((information + information.T) / 2)
        return axes / np.sqrt(np.maximum(curvatures, LEAST_CURVATURE))
