"""Plots that help to plan a study."""

import numpy as np

from pymc_universal._plots.canvas import Axes, canvas, legend, threshold
from pymc_universal._statistic.results.base import draw
from pymc_universal._statistic.results.means import ClosestNull, Plan
from pymc_universal._statistic.results.power import Power


@draw.register
def _power(result: Power, ax: Axes) -> Axes:
    values, sizes = result.values, result.sample_sizes
    if result.log_e_values.ndim == 1:
        ax = canvas(ax, f"Rejection rate {result.rejection_rate:.3g}", "log e-value", "data sets")
        ax.hist(result.log_e_values[np.isfinite(result.log_e_values)], 25, color="C0", alpha=0.6)
        threshold(ax, result.alpha, vertical=True)
        return legend(ax)
    name = result.varied + " (in the order given)" * (values.ndim > 1) or "sample size"
    ax = canvas(ax, f"Power against {result.null}", name, "rejection rate")
    x = sizes if not result.varied else values if values.ndim == 1 else np.arange(len(values))
    order = np.argsort(x)
    lines = np.reshape([result.rejection_rate, *result.interval], (3, len(x), -1))[:, order]
    for i, (rate, lower, upper) in enumerate(np.moveaxis(lines, 2, 0)):
        label = f"{sizes[i]:,} rows" if result.log_e_values.ndim == 3 else "with its 95% interval"
        ax.plot(x[order], rate, "o-", color=f"C{i}", label=label)
        ax.fill_between(x[order], lower, upper, color=f"C{i}", alpha=0.2)
    ax.axhline(
        result.alpha, color="0.4", linestyle="--", linewidth=1, label=f"α = {result.alpha:g}"
    )
    ax.set_ylim(-0.03, 1.03)
    return legend(ax)


@draw.register
def _plan(result: Plan, ax: Axes) -> Axes:
    ax = canvas(ax, "When the test would stop", "observations", "share stopped")
    if len(times := np.sort(result.stopping_times)):
        ax.step(times, np.arange(1, len(times) + 1) / len(times), where="post", color="C0")
    ax.axvline(result.lower_bound, color="0.4", linestyle="--", label="lower bound on the mean")
    ax.axvline(result.expected_stopping_time, color="C1", label="expected")
    return legend(ax)


@draw.register
def _closest(result: ClosestNull, ax: Axes) -> Axes:
    ax = canvas(ax, f"Closest null: KLinf = {result.klinf:.3g}", "value", "cumulative probability")
    table = result.summary().sort_index().cumsum()
    x = np.r_[table.index[0], table.index]
    ax.step(x, np.r_[0, table["empirical"]], where="post", color="C0", label="data")
    ax.step(x, np.r_[0, table["closest_null"]], where="post", color="C1", label="closest null")
    return legend(ax)
