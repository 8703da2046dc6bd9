"""Making the local fits of many searches in one batch, where the engine has exact Hessians.

The searches are of one likelihood and one region, on different rows. None affects another.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from pymc_universal._fit.search import Search
from pymc_universal._fit.tolerances import NEARLY_THERE, SAME
from pymc_universal._likelihood.interface import Subset
from pymc_universal._likelihood.moments import Prior
from pymc_universal._optimize.problem import Box, Derivatives, LocalMaximum
from pymc_universal._optimize.together import ascend_together, left_to_gain

ENTRIES_A_BATCH = 1_000_000  # of the designs that are climbed together
PRIOR_STEP = 1e-3  # standard errors, over which a prior's curvature is measured


class _NoBatch(Exception):
    """The engine cannot evaluate these rows."""


def climb(
    subsets: Sequence[Subset],
    starts: np.ndarray,
    box: Box,
    rough: float | None = None,
    prior: Prior | None = None,
) -> list[LocalMaximum | None]:
    """Climb each subset's likelihood, or its posterior. None stands for a climb that did not end.

    `starts` has shape (n_subsets, n_params).
    """
    likelihood = subsets[0].likelihood
    size = max(ENTRIES_A_BATCH // max(subsets[0].size * starts.shape[1], 1), 1)
    if len(subsets) > size:
        parts = [slice(first, first + size) for first in range(0, len(subsets), size)]
        return [p for at in parts for p in climb(subsets[at], starts[at], box, rough, prior)]

    def objectives(members: np.ndarray) -> Callable[[np.ndarray], Derivatives]:
        some = [subsets[i] for i in members]
        if (batch := some[0].batch(some)) is None:
            raise _NoBatch
        return batch.derivatives if prior is None else _with_prior(batch.derivatives, prior, some)

    try:
        if likelihood.has_hessians and box.free.any() and (prior is None or prior.stacked.value):
            return ascend_together(objectives, starts, box, likelihood.one_peak, rough)
    except _NoBatch:
        pass
    return [None] * len(subsets)


def prior_steps(hessians: np.ndarray) -> np.ndarray:
    """Return short steps along each coordinate, from the likelihood's Hessians."""
    curvatures = np.abs(hessians.diagonal(axis1=-2, axis2=-1))
    return PRIOR_STEP / np.sqrt(np.maximum(curvatures, 1))


def _with_prior(
    likelihoods: Callable[[np.ndarray], Derivatives], prior: Prior, subsets: Sequence[Subset]
) -> Callable[[np.ndarray], Derivatives]:
    """Add the log prior and the Jacobian, with their Hessian by differences."""
    size = len(subsets[0].likelihood.parameters.base)
    axes = np.eye(size + 1, size, -1)
    fixed = np.repeat([each.fixed for each in subsets], len(axes), axis=0)
    assert prior.stacked.value is not None
    priors = prior.stacked.value.quietly(fixed, np.array(1.0))

    def posteriors(points: np.ndarray) -> Derivatives:
        values, gradients, hessians = likelihoods(points)
        steps = prior_steps(hessians)
        log_priors, slopes = priors((points[:, None] + steps[:, None] * axes).reshape(-1, size))
        slopes = slopes.reshape(len(points), len(axes), size)
        changes = (slopes[:, 1:] - slopes[:, :1]) / steps[..., None]
        values = values + log_priors[:: len(axes)]
        return values, gradients + slopes[:, 0], hessians + (changes + changes.mT) / 2

    return posteriors


def left_past_priors(subsets: Sequence[Subset], points: np.ndarray) -> np.ndarray:
    """Estimate what each likelihood would gain from its point, with no priors and no bounds."""
    parameters = subsets[0].likelihood.parameters
    regression = subsets[0].likelihood.regression
    assert regression is not None
    fixed = np.tile(parameters.nothing_fixed(), (len(points), 1))
    natural = regression.natural.given(fixed)(points).values
    points = points.copy()
    for variable in parameters.variables.values():
        is_bounded = parameters.is_log_scale[variable.unconstrained].any()
        if variable.kind == "elementwise" and is_bounded:
            fixed[:, variable.natural] = np.inf
            points[:, variable.unconstrained] = natural[:, variable.natural]
    batch = regression.on([each.outcomes for each in subsets], fixed)
    assert batch is not None
    return left_to_gain(*batch.derivatives(points)[1:])


def can_try_starts(search: Search) -> bool:
    """Tell whether a search has a peak, and is of a plain likelihood that has exact Hessians."""
    data = search.data
    if search.problem.objective is not data or search.region.constraints is not None:
        return False
    has_peak = math.isfinite(search.best.value) and search.best.gap != math.inf
    is_regression = data.likelihood.has_hessians and not data.likelihood.nonlinear_in
    return has_peak and is_regression and data.batch([data]) is not None


def try_starts(starts: Sequence[tuple[Search, np.ndarray]], prior: Prior | None = None) -> None:
    """Fit searches from some starts. One that does not lead to the best peak is fitted alone."""
    subsets = [search.data for search, _ in starts]
    points = np.array([start for _, start in starts])
    peaks = climb(subsets, points, starts[0][0].region.box, NEARLY_THERE, prior)
    for (search, start), peak in zip(starts, peaks, strict=True):
        if peak is not None and abs(peak.value - search.best.value) < SAME:
            search.record(replace(peak, value=min(peak.value, search.best.value)))
        else:
            search.local_fit(start)


def find_nothing_new(
    searches: Sequence[Search], patience: int, prior: Prior | None = None
) -> list[bool]:
    """Try the fresh starts that `explore` would. Mark the searches that find no new peak."""
    if not searches:
        return []
    drawn = []
    for search in searches:
        fresh, needed = search.starts.fresh(search, patience)
        drawn += [(search, start) for start in itertools.islice(fresh, needed)]
    before = [search.best.value for search in searches]
    try_starts(drawn, prior)
    return [
        len(search.peaks) == 1 and search.best.value < value + SAME
        for search, value in zip(searches, before, strict=True)
    ]
