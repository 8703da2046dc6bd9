"""Plots of confidence sets."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.interpolate import RectBivariateSpline

from pymc_universal._core.canvas import (
    FARTHEST_NULL,
    LOG_INVERSE_P,
    Axes,
    canvas,
    legend,
    mark_null,
    name_rows,
    shared_name,
    threshold,
)
from pymc_universal._core.intervals import hull, written
from pymc_universal._core.text import coverage
from pymc_universal._likelihood.bounds import Between
from pymc_universal._sets.profile import EntrySet

if TYPE_CHECKING:
    from pymc_universal._sets.result import ConfidenceSet, VariableSets

#: From an entry's label to its variable, and its place in that.
Places = Mapping[str, tuple[str, int]]
GRID = 13


def draw(result: "ConfidenceSet", ax: Axes, kind: str, places: Places, posterior: Any) -> Axes:
    """Draw some entries of a set, in one of three ways."""
    sections = [result.variables[name].sections[i] for name, i in places.values()]
    draws = []
    if posterior is not None:
        draws = [
            _draws(result, posterior, result.variables[name], i) for name, i in places.values()
        ]
    plot = {"intervals": _intervals, "profile": _profile, "region": _region}[kind]
    return legend(plot(result, ax, places, sections, draws))


def _draws(
    result: "ConfidenceSet", posterior: Any, variable: "VariableSets", position: int
) -> np.ndarray:
    group = getattr(posterior, "posterior", posterior)
    name = variable.owner
    if name not in getattr(group, "data_vars", ()):
        if result._draws is not None:
            return result._draws(posterior, name)[:, variable.first + position]
        raise ValueError(f"`posterior` must be what `pm.sample` returns, with draws of `{name}`.")
    values = group[name].transpose("chain", "draw", ...).to_numpy()
    return values.reshape(values.shape[0] * values.shape[1], -1)[:, variable.first + position]


def _span(sections: Sequence[EntrySet], margin: float) -> tuple[float, float]:
    """Return a range that shows every finite end."""
    ends = np.concatenate([np.r_[each.pieces.ravel(), each.estimate] for each in sections])
    ends = ends[np.isfinite(ends)] if np.isfinite(ends).any() else np.zeros(1)
    pad = margin * (np.ptp(ends) or 10 * abs(ends[0]) or 1.0)
    return ends.min() - pad, ends.max() + pad


def _intervals(
    result: "ConfidenceSet", ax: Axes, places: Places, sections: list[EntrySet], draws: list
) -> Axes:
    dims = {
        tuple(dim for dim, _ in result.variables[name].dims if dim) for name, _ in places.values()
    }
    rows_name = ", ".join(dims.pop()) if len(dims) == 1 else ""
    ax = canvas(
        ax, f"{coverage(result.alpha)} confidence sets", shared_name(list(places)), rows_name
    )
    shift = 0.1 if draws else 0.0  # makes room for the posterior's interval beside each set
    forest(ax, list(places), sections, 0.0, shift)
    if draws:
        levels = [result.alpha / 2, 0.5, 1 - result.alpha / 2]
        lines = np.arange(len(sections)) + shift
        posterior_intervals(ax, lines, np.quantile(draws, levels, axis=1).T)
    return ax


def forest(
    ax: Axes, labels: Sequence[str], sections: Sequence[EntrySet], null: float, shift: float = 0.0
) -> Axes:
    """Draw each set on a line of its own. One that would flatten the others is written out."""
    is_far = _far_from_the_rest(sections, null)
    near = [each for each, far in zip(sections, is_far, strict=True) if not far]
    span = mark_null(ax, null, _span(near, 0.1), vertical=True)
    lines = np.arange(len(sections)) - shift
    pieces = np.vstack([each.pieces for each in sections])
    rows = np.repeat(lines, [len(each.pieces) for each in sections])
    ax.hlines(rows, *np.clip(pieces, *span).T, color="C0", linewidth=3, label="confidence set")
    for side, marker in enumerate("<>"):
        beyond = rows[(2 * side - 1) * (pieces[:, side] - span[side]) > 0]
        ax.plot(0 * beyond + span[side], beyond, marker, color="C0", markersize=9)
    # An infinite estimate is drawn at the edge, and one that is NaN is not drawn.
    estimates = np.where(is_far, np.nan, np.clip([each.estimate for each in sections], *span))
    ax.plot(estimates, lines, "o", color="C0", markersize=8, label="estimate")
    for row in np.flatnonzero(is_far).tolist():
        each, side = sections[row], int(sections[row].estimate > null)
        text = f"    {each.estimate:.4g} {written(each.pieces)}    "
        ax.text(span[side], lines[row], text, ha=("left", "right")[side], va="center")
    if is_far.any():
        ax.set_xlim(span[0] - np.ptp(span) / 30, span[1] + np.ptp(span) / 30)
    pairs = zip(labels, sections, strict=True)
    name_rows(ax, [label if len(each.pieces) else f"{label} (empty)" for label, each in pairs])
    return ax


def _far_from_the_rest(sections: Sequence[EntrySet], null: float) -> np.ndarray:
    """Mark the sets, at most half, that lie wholly far beyond the others and the null value."""
    gaps = np.array([np.subtract(hull(each.pieces), null) for each in sections])
    nearest = np.nan_to_num(np.maximum(gaps[:, 0], -gaps[:, 1]))
    farthest = np.abs(np.nan_to_num(gaps, posinf=0, neginf=0)).max(axis=1)
    for least in np.sort(nearest)[(len(sections) + 1) // 2 :]:
        is_far = nearest >= least
        if least > FARTHEST_NULL * farthest[~is_far].max(initial=0) > 0:
            return is_far
    return np.zeros(len(sections), dtype=bool)


def posterior_intervals(ax: Axes, lines: np.ndarray, quantiles: np.ndarray) -> None:
    """Draw on each line of a forest a posterior's lower end, median and upper end."""
    low, median, high = quantiles.T
    ax.hlines(lines, low, high, color="C1", linewidth=3, label="posterior interval")
    ax.plot(median, lines, "o", color="C1", markersize=8)


def _profile(
    result: "ConfidenceSet", ax: Axes, places: Places, sections: list[EntrySet], draws: list
) -> Axes:
    ((label, place),) = places.items()
    (section,) = sections
    scale = LOG_INVERSE_P if section.is_exact else "log e-value"
    ax = canvas(ax, f"Evidence against each value of {label}", label, scale)
    span = _span(sections, 0.25)
    (x, y) = section.curve.T
    if result._test is not None and (x % 1).any():
        x = np.union1d(np.linspace(*span, 41), section.pieces[np.isfinite(section.pieces)])
        y = np.array([_evidence(result, {place: value}) for value in x])
    shown = (x >= span[0]) & (x <= span[1])
    ax.plot(x[shown], y[shown], color="C0")
    for i, piece in enumerate(np.clip(section.pieces, *span)):
        ax.axvspan(
            *piece, color="C0", alpha=0.15, label="" if i else f"{coverage(result.alpha)} set"
        )
    for values in draws:
        ends = np.quantile(values, [result.alpha / 2, 1 - result.alpha / 2])
        ax.axvspan(*ends, color="C1", alpha=0.25, label="posterior interval")
    if np.isfinite(section.estimate):
        ax.axvline(section.estimate, color="C0", linestyle=":", linewidth=1, label="estimate")
    threshold(ax, result.alpha)
    return ax


def _evidence(result: "ConfidenceSet", values: Mapping[tuple[str, int], float]) -> float:
    """Test values for some entries, leaving the other entries of their variables free."""
    ends = {
        name: np.full((*result.variables[name].shape, 2), [-np.inf, np.inf]) for name, _ in values
    }
    for (name, position), value in values.items():
        ends[name].reshape(-1, 2)[position] = value
    point = {name: Between(each[..., 0], each[..., 1]) for name, each in ends.items()}
    return result._log_evidence(point, decides=True)


def _region(
    result: "ConfidenceSet", ax: Axes, places: Places, sections: list[EntrySet], draws: list
) -> Axes:
    spans = [_span([each], 0.06) for each in sections]
    x, y = (np.linspace(*span, GRID) for span in spans)
    first, second = places.values()
    logs = np.array([[_evidence(result, {first: a, second: b}) for b in y] for a in x])
    ax = canvas(ax, f"{coverage(result.alpha)} joint confidence region", *places)
    level = -math.log(result.alpha)
    finite = np.isfinite(logs)
    # A log e-value is close to quadratic, so a spline follows it between the points of the grid.
    degree = 3 if finite.all() else 1
    spline = RectBivariateSpline(
        x, y, np.where(finite, logs, np.sign(logs) * 50), kx=degree, ky=degree
    )
    x, y = (np.linspace(*span, 200) for span in spans)
    surface = spline(x, y).T
    if draws:
        step = math.ceil(len(draws[0]) / 500)
        ax.plot(draws[0][::step], draws[1][::step], ".", color="C1", alpha=0.3, label="posterior")
    ax.contourf(x, y, surface, [min(surface.min(), level) - 1, level], colors="C0", alpha=0.2)
    ax.contour(x, y, surface, [level], colors="C0")
    ax.plot(*(each.estimate for each in sections), "o", color="C0", label="estimate")
    return ax
