"""The denominator: the supremum of the null's likelihood, or an error if it is not established."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pymc_universal._errors import NullFitError, UnsupportedModelError
from pymc_universal._model.likelihood import Subset
from pymc_universal._model.region import MAX_CELLS, Region
from pymc_universal._numerics.newton import ascend
from pymc_universal._numerics.problem import Peak
from pymc_universal._statistic import mixtures
from pymc_universal._statistic.search import Search, is_spike, sweep


@dataclass(frozen=True)
class Supremum:
    """The result of maximising the null's likelihood on some rows.

    Attributes
    ----------
    log_likelihood : float
        At or above the supremum: the best value, plus what may be left and its rounding error.
    peaks : sequence of Peak
        The best peak, and then the next highest.
    slack : float
        What was added to the best value.
    n_rows, n_starts, n_peaks : int
        The rows fitted, the climbs made, and the distinct peaks that they reached.
    """

    log_likelihood: float
    peaks: Sequence[Peak]
    slack: float
    n_rows: int
    n_starts: int
    n_peaks: int

    @property
    def z(self) -> np.ndarray:
        """The best point."""
        return self.peaks[0].z


def supremum(
    data: Subset,
    region: Region,
    rng: np.random.Generator,
    near: Supremum | None = None,
    floor: float = -math.inf,
) -> Supremum:
    """Maximise the likelihood of `data` over `region`. The value is inf if it is unbounded.

    `near` is a thorough fit of similar data. Its peaks are further starts, which can only raise
    the denominator, so it may have seen any rows. Below `floor`, any upper bound will do.
    """
    if region.n_cells > 1:
        return _over_cells(data, region, rng, near)
    search = Search(data, next(region.cells()), rng, floor=floor)
    with np.errstate(all="ignore"):
        if near is None:
            search.climb(search.base)
        else:
            search.climb_shared(near.peaks, near.n_rows)
        settled = _is_settled(search) or search.explore(_patience(search, near))
        best = search.best
        unbounded = is_spike(search.data, best)
        if not unbounded and not (best.verified and settled):
            raise NullFitError(_failure(search))
        slack = 0.0 if unbounded or best.value == -math.inf else best.gap
        slack += 4 * search.data.rounding_error(best.z) if math.isfinite(best.value) else 0.0
    value = math.inf if unbounded else best.value + slack
    return Supremum(value, search.highest(4), slack, data.size, search.n_starts, len(search.peaks))


def check_enumerable(region: Region) -> None:
    """Refuse discrete parameters with too many values to try them all."""
    if region.n_cells > MAX_CELLS:
        raise UnsupportedModelError(
            f"The discrete parameters and switchpoints have more than {MAX_CELLS:,} joint values, "
            "which is the limit for trying them all. Narrow their priors; or for a null, bound its "
            "likelihood with `relaxation=`."
        )


def _over_cells(
    data: Subset, region: Region, rng: np.random.Generator, near: Supremum | None
) -> Supremum:
    """Climb in every cell, then search the most promising ones in full."""
    check_enumerable(region)
    cells = list(region.cells())
    first = supremum(data, cells[len(cells) // 2], rng) if near is None else near
    with np.errstate(all="ignore"):
        peaks = sweep(data, cells, first.z, rng)
    ranked = sorted(zip(peaks, cells, strict=True), key=lambda pair: -pair[0].value)
    fits = [
        supremum(data, cell, rng, replace(first, peaks=[peak, *first.peaks], n_rows=data.size))
        for peak, cell in ranked[:3]
    ]
    best = max(fits, key=lambda fit: fit.log_likelihood)
    return replace(best, n_starts=len(cells) + sum(fit.n_starts for fit in fits))


def reachable(
    data: Subset, region: Region, rng: np.random.Generator, every_cell: bool = False
) -> Peak:
    """Find a high point of the likelihood quickly, with no claim that it is the highest."""
    base = data.likelihood.parameters.base
    with np.errstate(all="ignore"):
        if region.n_cells > 1 and every_cell:
            check_enumerable(region)
            return max(sweep(data, list(region.cells()), base, rng), key=lambda peak: peak.value)
        if region.n_cells > 1:
            low, high = (
                np.clip(end, base - 1e3, base + 1e3) for end in (region.box.lower, region.box.upper)
            )
            cells = [region.cell_at(rng.uniform(low, high)) for _ in range(30)]
            return max(sweep(data, cells, base, rng), key=lambda peak: peak.value)
        search = Search(data, next(region.cells()), rng)
        search.climb(search.base)
        if not _is_settled(search):
            search.explore(1, most=6)
    return search.best


def _is_settled(search: Search) -> bool:
    """Tell whether the climbs so far leave nothing to look for."""
    best, region = search.best, search.region
    if not region.box.free.any() or is_spike(search.data, best):
        return True
    one_peak = search.data.likelihood.one_peak and region.convex
    return one_peak and best.verified and math.isfinite(best.value)


def _patience(search: Search, near: Supremum | None) -> int:
    if near is None:
        return 12 if search.problem.walled else 24
    plentiful = search.data.size >= 15 * search.region.dimension
    if near.n_peaks == 1 and plentiful and not search.data.mixtures:
        return 1 if search.problem.walled else 4
    return 10


def collapses(data: Subset, region: Region, rng: np.random.Generator) -> bool:
    """Tell whether a mixture component can shrink onto one outcome, for an infinite likelihood."""
    if not any(outcome.continuous.any() for outcome in data.mixtures):
        return False
    region = region.cell_at(data.likelihood.parameters.base)
    search = Search(data.sample(1000, rng), region, rng)
    data = search.data
    with np.errstate(all="ignore"):
        start = search.fit(data.assigned(mixtures.by_quantile(data)), search.base)
        shapes = [each.shape for each in data.components(start)]
        for which, outcome in enumerate(data.mixtures):
            dense = np.flatnonzero(outcome.continuous.reshape(shapes[which][0], -1).all(axis=1))
            order = dense[np.argsort(outcome.cell_values[dense, 0])]
            for k in range(outcome.components if len(order) else 0):
                # An outcome of about this component's rank, in case the components are ordered.
                row = order[round(k / (outcome.components - 1) * (len(order) - 1))]
                masks = [np.ones(shape, dtype=bool) for shape in shapes]
                masks[which] = mixtures.isolating(row, k, shapes[which])
                alone = data.assigned(masks)
                if is_spike(alone, ascend(search.pose(alone), start, rounds=20)):
                    return True
    return False


def _failure(search: Search) -> str:
    best = search.best
    if best.value == -math.inf and search.region.constraints is not None:
        cause = (
            "no parameters were found that satisfy it. Check that its values are ones that the "
            "variables can take together"
        )
    elif best.value == -math.inf:
        cause = (
            "its likelihood was zero or undefined at every start. Check the data against the "
            "distribution's support, and the model for logs or roots of negative numbers"
        )
    elif best.verified:
        cause = (
            f"its likelihood has too many peaks ({len(search.peaks)} from {search.n_starts} "
            "starts) to be sure of the highest. Narrow the parameter that causes them, such as a "
            "frequency, with a bounded prior"
        )
    else:
        cause = (
            f"the best climb stopped at a log-likelihood of {best.value:.6g} without reaching a "
            "peak. Look for a jump in the likelihood, or a parameter that the rows cannot pin down"
        )
    return f"The null's maximum likelihood could not be established: {cause}."
