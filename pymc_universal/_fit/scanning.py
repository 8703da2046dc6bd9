"""A scan of a regression's nonlinear parameters, for the starts of a thorough search.

A narrow feature, such as a line in a spectrum, draws a climb only from close by.
"""

import itertools

import numpy as np

from pymc_universal._fit import curves
from pymc_universal._fit.search import Search
from pymc_universal._fit.tolerances import BEST_OF_SCAN, MOST_SCANNED_POINTS, SCANNED_POINTS
from pymc_universal._likelihood.interface import Stacked
from pymc_universal._likelihood.stack import Stack

ROWS = 300  # on which candidates are compared
MOST_COLUMNS = 20
ONE_BY_ONE = 16  # times fewer candidates are tried if each needs a call of its own
#: The most linear parameters that are fitted to each candidate.
MOST_FITTED = 12
DIFFERENCE = 1e-4
#: The values that are tried for a positive amplitude or a scale, over the outcomes' spread.
SIZES = (0.05, 0.2, 0.5, 1, 2.5, 6)


def best_of_scan(search: Search) -> list[np.ndarray]:
    """Try values on the covariates' own scales, and return the best few as starts."""
    rows = search.data.sample(ROWS, search.rng)
    tables = (each.covariates().T[:MOST_COLUMNS] for each in rows.outcomes if len(each))
    columns = [c for table in tables for c in table if np.isfinite(c).all() and c.std()]
    if not columns:
        return []
    nonlinear = curves.nonlinear_coordinates(search)
    pairs = (
        list(itertools.combinations(np.flatnonzero(nonlinear), 2)) if nonlinear.sum() > 2 else []
    )
    count = min(SCANNED_POINTS * (2 + len(pairs)), MOST_SCANNED_POINTS)
    candidates = _on_scales_of(columns, search, count if rows.is_stacked else count // ONE_BY_ONE)
    # The best fit may have all its terms right but one, whose place and width are then both wrong.
    for candidate, pair in zip(
        candidates[len(candidates) // 4 :], itertools.cycle(pairs), strict=False
    ):
        kept = ~np.isin(np.arange(len(candidate)), pair)
        candidate[kept] = search.best.z[kept]

    points, values = _with_rest_fitted(Stack([rows] * len(candidates)), candidates, search)
    best = points[np.argsort(-values)[:BEST_OF_SCAN]]
    return [curves.with_others_refitted(search, z, nonlinear).z for z in best]


def _with_rest_fitted(
    together: Stacked, candidates: np.ndarray, search: Search
) -> tuple[np.ndarray, np.ndarray]:
    """Fit the linear parameters of each candidate, well enough to rank them."""
    box = search.region.box
    nonlinear = curves.nonlinear_coordinates(search)
    rest = box.free & ~nonlinear
    plain = curves.fit_linear_given(search, search.base).z
    points = box.clip(np.where(nonlinear, candidates, search.best.z))
    values, gradients = together(points)

    def keep_if_higher(tried: np.ndarray) -> None:
        tried = box.clip(np.where(rest, tried, points))
        higher, slopes = together(tried)
        rose = higher > values
        points[rose] = tried[rose]
        values[rose] = higher[rose]
        gradients[rose] = slopes[rose]

    def step_linearly() -> None:
        if (linear := rest & ~box.is_log_scale).any():
            keep_if_higher(points + _newton_steps(together, points, gradients, linear))

    keep_if_higher(plain)
    if rest.sum() > MOST_FITTED:
        return points, values
    spread = max(each.values.std() for each in search.data.outcomes if len(each)) or 1.0
    log_sizes = np.log(spread * np.array(SIZES))
    # Either fit may have amplitudes that are absurd for any other candidate.
    keep_if_higher(np.where(box.is_log_scale, np.clip(plain, *log_sizes[[0, -1]]), search.base))
    step_linearly()
    # Newton's step in a log would overshoot for the best candidates alone, spoiling the ranking.
    for j in np.flatnonzero(rest & box.is_log_scale):
        for log_size in log_sizes:
            keep_if_higher(np.where(np.arange(len(rest)) == j, log_size, points))
    step_linearly()
    return points, values


def _on_scales_of(columns: list[np.ndarray], search: Search, count: int) -> np.ndarray:
    """Draw points whose coordinates are places along a covariate, widths, or rates."""
    rng = search.rng
    box = search.region.box
    shape = (count, len(search.base))
    chosen = [columns[i] for i in rng.integers(len(columns), size=count)]
    places = np.array([column[rng.integers(len(column), size=shape[1])] for column in chosen])
    widths = np.exp(rng.uniform(-3.5, 0.5, shape)) * [[column.std()] for column in chosen]
    scales = np.where(rng.random(shape) < 0.7, widths, 1 / widths) * rng.choice([-1, 1], shape)
    is_place = rng.random(shape) < np.where(box.is_log_scale, 0.25, 0.75)
    values = np.where(is_place, places, scales)
    points = np.where(box.is_log_scale, np.log(np.abs(values) + (values == 0)), values)
    # A parameter with two bounds is spread over its own range instead.
    parameters = search.data.likelihood.parameters
    for variable in parameters.variables.values():
        if variable.kind == "elementwise":
            lower, upper = (end[variable.natural] for end in parameters.support)
            own = points[:, variable.unconstrained]
            own[:] = np.where(np.isfinite(upper - lower), rng.logistic(size=own.shape), own)
    return points


def _newton_steps(
    together: Stacked, points: np.ndarray, gradients: np.ndarray, moving: np.ndarray
) -> np.ndarray:
    """Return an uphill step in some coordinates from each point."""
    slopes = gradients[:, moving]
    falls = []
    for j in np.flatnonzero(moving):
        ahead = points.copy()
        step = DIFFERENCE * (1 + np.abs(points[:, j]))
        ahead[:, j] += step
        falls.append((slopes - together(ahead)[1][:, moving]) / step[:, None])
    curvature = np.stack(falls, axis=1)
    units = 1 / np.sqrt(np.abs(np.diagonal(curvature, axis1=1, axis2=2)))
    scaled = (curvature + curvature.mT) / 2 * units[:, :, None] * units[:, None, :]
    sizes, axes = np.linalg.eigh(np.nan_to_num(scaled, posinf=0, neginf=0))
    units = np.nan_to_num(units, posinf=0)
    along = np.einsum("pi,pij->pj", np.nan_to_num(slopes * units), axes)
    along /= np.maximum(np.abs(sizes), 1e-6)
    steps = np.zeros(points.shape)
    steps[:, moving] = units * (axes @ along[..., None])[..., 0]
    return steps
