"""The denominator: the supremum of the null's likelihood, or an error if it is not established."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pymc_universal._errors import NullFitError
from pymc_universal._model.likelihood import Subset
from pymc_universal._model.region import Region
from pymc_universal._numerics.newton import ascend
from pymc_universal._numerics.problem import Peak
from pymc_universal._statistic import mixtures
from pymc_universal._statistic.search import Search

SPIKE = 12.0  # nats above a density as wide as the data, for a climb that never ends
RESOLUTION = 30.0  # nats above a density as wide as the value itself: floats are no finer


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
    data: Subset, region: Region, rng: np.random.Generator, near: Supremum | None = None
) -> Supremum:
    """Maximise the likelihood of `data` over `region`. The value is inf if it is unbounded.

    `near` is a thorough fit of similar data. Its peaks are further starts, which can only raise
    the denominator, so it may have seen any rows.
    """
    search = Search(data, region, rng)
    with np.errstate(all="ignore"):
        if near is None:
            search.climb(search.base)
        else:
            search.climb_shared(near.peaks, near.n_rows)
        settled = _is_settled(search) or search.explore(_patience(search, near))
        best = search.best
        unbounded = _is_spike(search.data, best)
    if not unbounded and not (best.verified and settled):
        raise NullFitError(_failure(search))
    slack = 0.0 if unbounded or best.value == -math.inf else best.gap
    slack += 4 * search.data.rounding_error(best.z) if math.isfinite(best.value) else 0.0
    value = math.inf if unbounded else best.value + slack
    return Supremum(value, search.highest(4), slack, data.size, search.n_starts, len(search.peaks))


def _is_settled(search: Search) -> bool:
    """Tell whether the climbs so far leave nothing to look for."""
    best, region = search.best, search.region
    if not region.box.free.any() or _is_spike(search.data, best):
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


def _is_spike(data: Subset, peak: Peak) -> bool:
    """Tell whether a climb ended with a density collapsing onto an outcome."""
    if peak.value == -math.inf:
        return False
    for outcome, terms in zip(data.outcomes, data.terms(peak.z), strict=True):
        if not outcome.continuous.any() or outcome.blur:
            continue
        values = outcome.cell_values
        dense = outcome.continuous.reshape(values.shape).all(axis=1)
        top = int(np.where(dense, terms.ravel(), -np.inf).argmax())
        height = terms.ravel()[top]
        if height < -700 or (peak.verified and values.shape[1] > 1):
            continue
        size = np.abs(values[top]).max() or np.abs(values).max() or 1.0
        if values.shape[1] == 1 and height + math.log(size) > RESOLUTION:
            return True
        if not peak.verified:
            spread = values.std(axis=0)
            if height + np.log(np.where(spread > 0, spread, size)).sum() > SPIKE:
                return True
    return False


def collapses(data: Subset, region: Region, rng: np.random.Generator) -> bool:
    """Tell whether a mixture component can shrink onto one outcome, for an infinite likelihood."""
    if not any(outcome.continuous.any() for outcome in data.mixtures):
        return False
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
                if _is_spike(alone, ascend(alone.problem(region.box), start)):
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
