"""Plots of evidence against a threshold."""

import numpy as np

from pymc_universal._plots.canvas import Axes, canvas, legend, name_rows, threshold
from pymc_universal._statistic.results.base import draw
from pymc_universal._statistic.results.classical import InvariantResult, MonteCarloResult
from pymc_universal._statistic.results.power import MergedEvidence
from pymc_universal._statistic.results.sequential import SequentialResult
from pymc_universal._statistic.results.sets import Selection
from pymc_universal._statistic.results.split import MLEResult, SplitResult


def points(ax: Axes, x: np.ndarray, values: np.ndarray, label: str) -> None:
    """Plot log e-values, with infinite ones as arrows on the edge."""
    ax.plot(x, values, "o", color="C0", alpha=0.7, label=label)
    for edge, marker, end in ((0, "v", -np.inf), (1, "^", np.inf)):
        if len(at := x[values == end]):
            frame = ax.get_xaxis_transform()
            ax.plot(at, 0 * at + edge, marker, color="C0", transform=frame, clip_on=False)


def parts(ax: Axes, values: np.ndarray, total: float, alpha: float, names: tuple[str, str]) -> Axes:
    """Plot the e-values that were combined, and their combination."""
    points(ax, np.arange(1, len(values) + 1), values, names[0])
    if np.isfinite(total):
        ax.axhline(total, color="C1", label=names[1])
    ax.xaxis.get_major_locator().set_params(integer=True)
    threshold(ax, alpha)
    return legend(ax)


@draw.register
def _splits(result: SplitResult, ax: Axes) -> Axes:
    ax = canvas(ax, f"Evidence against {result.null}", "split", "log e-value")
    names = ("one split", "mean e-value")
    return parts(ax, result.log_e_values, result.log_e_value, result.alpha, names)


@draw.register
def _invariant(result: InvariantResult, ax: Axes) -> Axes:
    ax = canvas(
        ax, f"Evidence against {result.null}", "split" * (not result.n_added), "log e-value"
    )
    names = ("closed form", "") if result.n_added else ("one split", "mean e-value")
    return parts(ax, result.log_e_values, result.log_e_value, result.alpha, names)


@draw.register
def _monte_carlo(result: MonteCarloResult, ax: Axes) -> Axes:
    title = f"{'Exact' if result.exact else 'Bootstrap'} p-value: {result.p_value:.3g}"
    ax = canvas(ax, title, "twice the log likelihood ratio", "data sets")
    finite = result.simulated[np.isfinite(result.simulated)]
    ax.hist(finite, 40, color="C0", alpha=0.6, label="drawn from the null")
    ax.axvline(result.statistic, color="C1", label="observed")
    return legend(ax)


@draw.register
def _merged(result: MergedEvidence, ax: Axes) -> Axes:
    ax = canvas(ax, "Merged evidence", "test", "log e-value")
    names = ("one test", result.method)
    return parts(ax, result.log_e_values, result.log_e_value, result.alpha, names)


@draw.register
def _selection(result: Selection, ax: Axes) -> Axes:
    ax = canvas(ax, f"Selected model: {result.selected}", "log e-value")
    values = np.clip([test.log_e_value for test in result.tests], -1e3, 1e6)
    ax.barh(range(len(values)), values, height=0.5, color="C0")
    name_rows(ax, [f"{result.keys[i]} against {result.keys[i + 1]}" for i in range(len(values))])
    threshold(ax, result.alpha, vertical=True)
    return legend(ax)


@draw.register
def _process(result: SequentialResult, ax: Axes) -> Axes:
    ax = canvas(ax, f"Evidence against {result.null}", "observations", "log e-value")
    times, values = result.times, result.log_e_values
    ax.plot(times, values, drawstyle="steps-post", color="C0", label="e-process")
    if np.isposinf(values).any():
        points(ax, times[values.argmax() :][:1], np.array([np.inf]), "conclusive")
    threshold(ax, result.alpha)
    if (stop := result.stopping_time) is not None:
        ax.axvline(stop, color="C1", linewidth=1, label=f"first crossing, at {stop:,}")
    return legend(ax)


@draw.register
def _estimate(result: MLEResult, ax: Axes) -> Axes:
    ax = canvas(ax, "Maximum-likelihood fit", "estimate")
    table = result.summary()["estimate"].head(40)
    ax.plot(table.to_numpy(), range(len(table)), "o", color="C0")
    name_rows(ax, list(table.index) or ["no parameters"])
    return ax
