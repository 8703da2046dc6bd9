"""What the plots share. Colours, fonts and sizes all come from the style in use."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

#: Matplotlib's `Axes`, which is not imported until something is drawn.
Axes = Any
MAX_BANDS = 10  # entries whose confidence sequences a picture shows
MAX_STEPS = 4000  # looks that it shows
BAR_LIMITS = (-1e3, 1e6)  # log e-values at which a bar is cut, so that an infinite one shows
LOG_INVERSE_P = "log(1 / p-value)"  # which has the same threshold as a log e-value
FARTHEST_NULL = 4  # widths of a picture, by which it is stretched at most to show a null value


def canvas(ax: Axes | None, title: str, x: str, y: str = "") -> Axes:
    """Label some axes, or new ones. A user's name stays text, whatever dollar signs it has."""
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(layout="constrained")[1]
    ax.set_title(title if len(title) < 70 else f"{title[:67]}…", parse_math=False)
    ax.set_xlabel(x, parse_math=False)
    ax.set_ylabel(y, parse_math=False)
    return ax


def name_rows(ax: Axes, labels: Sequence[Any]) -> None:
    """Name the lines 0, 1, 2 and so on, from the top down."""
    ax.set_yticks(range(len(labels)), list(map(str, labels)), parse_math=False)
    ax.set_ylim(len(labels) - 0.5, -0.5)


def threshold(ax: Axes, alpha: float, vertical: bool = False) -> None:
    """Mark the log e-value at which a null is rejected."""
    line = ax.axvline if vertical else ax.axhline
    label = f"threshold, α = {alpha:g}"
    line(-math.log(alpha), color="0.4", linestyle="--", linewidth=1, label=label)


def mark_null(
    ax: Axes, null: float, span: tuple[float, float], vertical: bool = False
) -> tuple[float, float]:
    """Mark the null value, and return a range of values that is wide enough to show it.

    One so far off that it would flatten the picture is named in the legend alone.
    """
    low, high = span
    label = f"null value, {null:g}"
    reach = FARTHEST_NULL * (high - low)
    pad = 0.05 * (max(high, null) - min(low, null))
    if not low - reach < null < high + reach:
        ax.plot([], [], color="0.4", linewidth=1, label=f"{label} (off the axis)")
        return span
    line = ax.axvline if vertical else ax.axhline
    line(null, color="0.4", linewidth=1, label=label)
    return min(low, null - pad), max(high, null + pad)


def shared_name(labels: Sequence[str]) -> str:
    """Name an axis of values after the one variable whose entries it shows, if there is one."""
    names = {label.partition("[")[0] for label in labels}
    if len(labels) == 1:
        return labels[0]
    return names.pop() if len(names) == 1 and all(s.endswith("]") for s in labels) else "value"


def legend(ax: Axes) -> Axes:
    """Add a legend of everything that has a label."""
    for text in ax.legend(fontsize="small").get_texts():
        text.set_parse_math(False)
    return ax


def plot_log_e_values(ax: Axes, x: np.ndarray, values: np.ndarray, label: str) -> None:
    """Plot log e-values, with infinite ones as arrows on the edge."""
    ax.plot(x, values, "o", color="C0", alpha=0.7, label=label)
    for edge, marker, end in ((0, "v", -np.inf), (1, "^", np.inf)):
        if len(at := x[values == end]):
            frame = ax.get_xaxis_transform()
            ax.plot(at, 0 * at + edge, marker, color="C0", transform=frame, clip_on=False)


def plot_combination(
    ax: Axes, values: np.ndarray, total: float, alpha: float, names: tuple[str, str]
) -> Axes:
    """Plot the e-values that were combined, and their combination."""
    plot_log_e_values(ax, np.arange(1, len(values) + 1), values, names[0])
    if np.isfinite(total):
        ax.axhline(total, color="C1", label=names[1])
    ax.xaxis.get_major_locator().set_params(integer=True)
    threshold(ax, alpha)
    return legend(ax)


def plot_bars(
    ax: Axes | None,
    title: str,
    labels: Sequence[str],
    log_e_values: ArrayLike,
    alpha: float,
    colours: str | Sequence[str] = "C0",
) -> Axes:
    """Draw a bar for each log e-value, beside the threshold."""
    ax = canvas(ax, title, "log e-value")
    ax.barh(range(len(labels)), np.clip(log_e_values, *BAR_LIMITS), height=0.5, color=colours)
    name_rows(ax, labels)
    threshold(ax, alpha, vertical=True)
    return legend(ax)


def plot_null_distribution(
    ax: Axes, simulated: np.ndarray, observed: float, labels: tuple[str, str]
) -> Axes:
    """Draw a histogram of a statistic under the null, and mark its observed value."""
    ax.hist(simulated[np.isfinite(simulated)], 40, color="C0", alpha=0.6, label=labels[0])
    ax.axvline(observed, color="C1", label=labels[1])
    return legend(ax)


def plot_bands(
    ax: Axes,
    times: np.ndarray,
    ends: np.ndarray,
    labels: Sequence[str],
    estimates: Sequence[float] | np.ndarray,
    null: float,
) -> None:
    """Draw confidence sequences and the last estimates. `ends` is (2, n_looks, n_entries)."""
    # The first intervals are so wide that they would flatten the rest.
    later = ends[:, times >= 0.05 * times.max(initial=0)]
    shown = later if np.isfinite(later).any() else ends
    finite = shown[np.isfinite(shown)] if np.isfinite(shown).any() else np.zeros(1)
    width = np.ptp(finite) or 1.0
    finite = np.r_[finite, [each for each in estimates[:MAX_BANDS] if np.isfinite(each)]]
    span = mark_null(ax, null, (finite.min() - 0.15 * width, finite.max() + 0.15 * width))
    rows = np.unique(np.linspace(0, len(times) - 1, min(len(times), MAX_STEPS), dtype=int))
    for i, label in enumerate(labels[:MAX_BANDS]):
        band = np.clip(ends[:, rows, i], *span)
        colour = f"C{i}"
        ax.fill_between(
            times[rows], *band, step="post", color=colour, alpha=0.35, label=f" {label}"
        )
        if len(times) and np.isfinite(estimates[i]):
            ax.plot(times[-1], estimates[i], "o", color=colour, label="" if i else "estimate")
            ax.axhline(estimates[i], color=colour, linestyle=":", linewidth=1)
    ax.set_ylim(span)
    if np.isnan(ends).any():
        when = times[np.isnan(ends).any(axis=(0, 2)).argmax()]
        ax.axvline(when, color="0.4", linestyle="--", label=f"empty from {when:,}")
