"""Plots of a check's residuals, with the departure that was learned from them."""

import numpy as np
from scipy import stats

from pymc_universal._check.findings import Finding
from pymc_universal._core.canvas import Axes, canvas, legend
from pymc_universal._core.result import MAX_SHOWN

RESIDUAL = "residual, on the Normal scale"
IF_RIGHT = "if the model is right"
BIN_WIDTH = 0.25


def draw(ax: Axes | None, found: Finding, title: str) -> Axes:
    """Draw one finding, in the way that suits its kind."""
    if found.kind == "zeros":
        ax = canvas(ax, title, "", "share of zeros")
        ax.bar(["the model expects", "observed"], found.curves, width=0.5, color=["0.6", "C0"])
        return ax
    if found.kind == "hazard":
        ax = canvas(ax, title, found.along, "events seen over those expected")
        ax.axhline(1, color="0.4", linestyle="--", label=IF_RIGHT)
        ax.plot(found.x, found.residuals, "o", color="C0", label="seen")
        ax.plot(found.x, found.curves, color="C1", label="learned departure")
    elif found.along:
        ax = canvas(ax, title, found.along, RESIDUAL)
        _scatter(ax, found)
    else:
        ax = canvas(ax, title, RESIDUAL, "density")
        _histogram(ax, found)
    return legend(ax)


def _groups(found: Finding) -> list[tuple[np.ndarray, str, str]]:
    """Return a mask, a colour and a label for the seen outcomes, and for any censored ones."""
    if found.censored is None:
        return [(np.ones(len(found.residuals), dtype=bool), "C0", "")]
    censored = np.asarray(found.censored, dtype=bool)
    return [(~censored, "C0", "seen"), (censored, "0.6", "censored, placed by the curve")]


def _histogram(ax: Axes, found: Finding) -> None:
    masks, colours, labels = zip(*_groups(found), strict=True)
    residuals = [found.residuals[mask] for mask in masks]
    # Residuals beyond the axis keep their share, as they do in the curves.
    weights = [np.full(mask.sum(), 1 / BIN_WIDTH / len(mask)) for mask in masks]
    edges = np.arange(-4, 4 + BIN_WIDTH, BIN_WIDTH)
    ax.hist(residuals, edges, weights=weights, stacked=True, color=colours, alpha=0.4, label=labels)
    ax.plot(found.x, stats.norm.pdf(found.x), "--", color="0.4", label=IF_RIGHT)
    ax.plot(found.x, found.curves, color="C1", label="learned departure")
    ax.set_ylim(top=1.25 * ax.get_ylim()[1])  # leaves room for the legend


def _scatter(ax: Axes, found: Finding) -> None:
    if found.levels and len(found.levels) <= MAX_SHOWN:
        ax.set_xticks(range(len(found.levels)), found.levels, parse_math=False)
    for mask, colour, label in _groups(found):
        ax.plot(found.x[mask], found.residuals[mask], ".", color=colour, alpha=0.4, label=label)
    # Other covariates move the learned curves from row to row, so they are averaged in bins.
    edges = np.unique(np.quantile(found.x, np.linspace(0, 1, 31), method="nearest"))
    bins = np.unique(np.searchsorted(edges, found.x), return_inverse=True)[1]
    x, centre, scale = (np.bincount(bins, v) / np.bincount(bins) for v in (found.x, *found.curves))
    ax.axhline(0, color="0.4", linestyle="--", linewidth=1, label=IF_RIGHT)
    ax.plot(x, centre, color="C1", linewidth=2.5, label="learned centre ± 2 sd")
    for k in (-2, 2):
        ax.axhline(k, color="0.4", linestyle="--", linewidth=1)
        ax.plot(x, centre + k * scale, color="C1", linewidth=1)
