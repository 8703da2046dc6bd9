"""Bands for a curve that is affine in the parameters."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import linalg, optimize, stats

from pymc_universal._core.guarantees import Guarantee
from pymc_universal._exact.normal_linear import Residuals
from pymc_universal._exact.sandwich import Clusters
from pymc_universal._invariant import sparse_columns
from pymc_universal._invariant.regression import LeastSquares, span
from pymc_universal._model.analysis import linear
from pymc_universal._model.analysis.tolerances import MAX_PARAMETERS
from pymc_universal._model.prediction.affine import Affine
from pymc_universal._model.prediction.curve import LinearModel

#: A point needs no interval of its own if its slopes have this cosine with those of one that has.
NEARLY_PARALLEL = 0.98
MANY_COLUMNS = 100  # beyond which a sparse basis is worth finding
N_TRIED = 5  # points at which the sandwich is compared with the model

NOTHING_MOVES = "none: no parameter moves these points"


@dataclass(frozen=True)
class Band:
    """The estimate, the lower end and the upper end at each point: shape (3, n_points)."""

    ends: np.ndarray
    method: str
    guarantee: Guarantee = "proved"


def of_linear_model(model: LinearModel, alpha: float, robust: bool) -> Band | None:
    """Return Scheffé's band, or Bonferroni's if narrower. The design alone decides which is.

    Both are exact consequences of the Normal law. There is none if no residual is left.
    """
    if (found := _least_squares(model)) is None:
        return None
    fit, slopes = found
    degrees = fit.degrees
    if degrees < 1:
        return None
    estimate, error = fit.estimates(slopes)
    is_known = ~np.isnan(error)
    rank = max(span(fit.loadings(slopes[is_known]).T).shape[1], 1)
    tail = alpha / 2 / max(len(np.unique(slopes[is_known], axis=0)), 1)
    scheffe, bonferroni = _critical_values(alpha, rank, tail, degrees)
    bound = "Scheffé's" if scheffe <= bonferroni else "Bonferroni's"
    method = f"{bound} bound for a Normal linear model"
    half = min(scheffe, bonferroni) * error
    if robust:
        wide, reason = _widened(fit, slopes[is_known], partial(_critical_values, alpha, rank, tail))
        if (wide > half[is_known]).any():
            method += f", widened since {reason}"
        half[is_known] = np.maximum(half[is_known], wide)
    estimate += model.curve.offset
    ends = np.array([estimate, estimate - half, estimate + half])
    ends[:, ~is_known] = [[np.nan], [-np.inf], [np.inf]]
    return Band(ends, method)


def _critical_values(alpha: float, rank: int, tail: float, degrees: float) -> tuple[float, float]:
    """Return Scheffé's and Bonferroni's."""
    squared = stats.chi2.isf(alpha, rank)
    if np.isfinite(degrees):
        squared = rank * stats.f.isf(alpha, rank, degrees)
    return np.sqrt(squared), stats.t.isf(tail, degrees)


def _widened(
    fit: LeastSquares, slopes: np.ndarray, critical: Callable[[float], tuple[float, float]]
) -> tuple[np.ndarray, str]:
    """Return the sandwich's half-widths and their reason, if one of a few points calls for it."""
    n_terms = len(fit.residuals)
    sandwich = Residuals(fit, Clusters(np.arange(n_terms), are_given=False)).sandwich
    loadings = fit.sigma * fit.loadings(slopes)
    tried = np.unique(np.linspace(0, len(slopes) - 1, min(N_TRIED, len(slopes))).astype(int))
    spreads = [each for i in tried if (each := sandwich.spread(loadings[i, :, None], len(tried)))]
    if not spreads:
        return np.zeros(len(slopes)), ""
    errors = np.sqrt(np.sum(loadings @ sandwich.covariance * loadings, axis=1))
    return min(critical(min(each.degrees for each in spreads))) * errors, spreads[0].reason


def _least_squares(model: LinearModel) -> tuple[LeastSquares, np.ndarray] | None:
    """Fit the model, unless it is too large. Return too the curve's slopes on the fit's columns."""
    slopes = model.curve.slopes
    origin = np.zeros(slopes.shape[1])
    is_dense = slopes.any(axis=0)
    absorbed = None
    others = np.zeros((len(model.y), 0))

    def mean(chosen: np.ndarray, values: np.ndarray) -> np.ndarray:
        coefficients = origin.copy()
        coefficients[chosen] = values
        return model.mean(coefficients)

    # The columns that the curve does not read, such as other groups' effects, may be kept sparse.
    if (n_unread := int(np.sum(~is_dense))) <= MANY_COLUMNS:
        is_dense[:] = True
    elif found := sparse_columns.span(partial(mean, ~is_dense), n_unread, model.weights):
        absorbed, others = found
    else:
        return None
    if is_dense.sum() > MAX_PARAMETERS:
        return None
    design = linear.slopes(partial(mean, is_dense), origin[is_dense]) / model.weights[:, None]
    white = (model.y - model.mean(origin)) / model.weights
    fit = LeastSquares(np.c_[design, others], white, model.is_scaled, absorbed)
    return fit, np.pad(slopes[:, is_dense], [(0, 0), (0, others.shape[1])])


def _unit_rows(matrix: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(matrix, axis=1, keepdims=True)
    return matrix / np.where(lengths > 0, lengths, 1)


def from_anchors(curve: Affine, bound: Callable[[np.ndarray], Band], is_costly: bool) -> Band:
    """Bound an affine curve at a few of its points, and find what that implies for the others.

    Validity: the anchors are chosen from the covariates alone. Wherever their intervals all hold,
    so do the implied ones. Each takes a search, so a costly likelihood gets fewer.
    """
    basis = span(curve.slopes)
    basis[~curve.slopes.any(axis=1)] = 0
    if not basis.size:
        return Band(np.tile(curve.offset, (3, 1)), NOTHING_MOVES)
    anchors = _anchors(basis, basis.shape[1] * (1 if is_costly else 2) + 1)
    band = bound(anchors)
    estimate, lower, upper = band.ends - curve.offset[anchors]
    centre = basis @ np.linalg.lstsq(basis[anchors], np.nan_to_num(estimate, posinf=0, neginf=0))[0]
    reach = np.full((2, len(basis)), np.nan)
    if not np.isnan(lower).any():
        sides = np.vstack([basis[anchors], -basis[anchors]])
        limits = np.r_[upper - centre[anchors], centre[anchors] - lower]
        sides = sides[np.isfinite(limits)]
        limits = limits[np.isfinite(limits)]
        unit = np.median(np.abs(limits)) if limits.any() else 1.0
        for side, sign in enumerate((-1, 1)):
            reach[side] = [unit * _highest(sign * row, sides, limits / unit) for row in basis]
    ends = curve.offset + np.array([centre, centre - reach[0], centre + reach[1]])
    return replace(band, ends=ends)


def _anchors(basis: np.ndarray, most: int) -> np.ndarray:
    """Choose points that determine the curve, and then those least like any chosen so far."""
    rank = basis.shape[1]
    directions = _unit_rows(basis)
    chosen = list(linalg.qr(basis.T, mode="r", pivoting=True)[1][:rank])
    while len(chosen) < most:
        cosines = np.abs(directions @ directions[chosen].T).max(axis=1)
        cosines[~basis.any(axis=1)] = 1
        if cosines.min() > NEARLY_PARALLEL:
            break
        chosen.append(cosines.argmin())
    return np.sort(chosen)


def _highest(row: np.ndarray, sides: np.ndarray, limits: np.ndarray) -> float:
    """Maximise ``row @ w`` where ``sides @ w <= limits``. That is NaN if no `w` is allowed."""
    if not len(limits):
        return np.inf if row.any() else 0.0
    found = optimize.linprog(-row, sides, limits, bounds=(None, None), options={"presolve": False})
    if found.status == 2:
        return np.nan
    return -found.fun if found.success else np.inf
