"""The plot of a model check's learned departure."""

import numpy as np
from scipy import stats

from pymc_universal._plots.canvas import Axes, canvas, legend
from pymc_universal._statistic.results.base import draw, from_log
from pymc_universal._statistic.results.check import ModelCheck

RESIDUAL = "residual, on the Normal scale"


@draw.register
def _departure(result: ModelCheck, ax: Axes, direction: str) -> Axes:
    found = result.findings[direction]
    title = f"{direction}: e-value {from_log(result.directions[direction])}"
    if found.kind == "zeros":
        ax = canvas(ax, title, "", "share of zeros")
        ax.bar(["the model expects", "observed"], found.curves, width=0.5, color=["0.6", "C0"])
        return ax
    if not found.along:
        ax = canvas(ax, title, RESIDUAL, "density")
        ax.hist(found.residuals, np.linspace(-4, 4, 33), density=True, color="C0", alpha=0.4)
        ax.plot(found.x, stats.norm.pdf(found.x), "--", color="0.4", label="if the model is right")
        ax.plot(found.x, found.curves, color="C1", label="learned departure")
        return legend(ax)
    ax = canvas(ax, title, found.along, RESIDUAL)
    ax.plot(found.x, found.residuals, ".", color="C0", alpha=0.4)
    # Other covariates move the learned curves from row to row, so they are averaged in bins.
    edges = np.unique(np.quantile(found.x, np.linspace(0, 1, 31), method="nearest"))
    bins = np.unique(np.searchsorted(edges, found.x), return_inverse=True)[1]
    x, centre, scale = (np.bincount(bins, v) / np.bincount(bins) for v in (found.x, *found.curves))
    for k in (0, -2, 2):
        right, learned = ("if the model is right", "learned centre ± 2 sd") if not k else ("", "")
        ax.axhline(k, color="0.4", linestyle="--", linewidth=1, label=right)
        ax.plot(x, centre + k * scale, color="C1", linewidth=1 if k else 2.5, label=learned)
    return legend(ax)
