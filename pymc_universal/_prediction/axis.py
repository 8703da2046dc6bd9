"""The covariate along which new rows lie, and the data to draw behind them."""

from dataclasses import dataclass

import numpy as np

from pymc_universal._core.canvas import Axes, canvas, legend
from pymc_universal._core.columns import Label, label
from pymc_universal._core.schema import Schema, array
from pymc_universal._model.prediction.regression import Regression
from pymc_universal._model.prediction.rows import NewData

MOST_DRAWN = 2_000  # old rows that a result keeps for its picture
FEWEST_FOR_A_CURVE = 5  # points; fewer are drawn as bars
MOST_NAMED = 30  # rows whose labels fit along an axis
MOST_LETTERS = 50  # that fit side by side


@dataclass(frozen=True)
class Axis:
    """A covariate.

    Attributes
    ----------
    name : str
        The user's name for it.
    new, old : numpy.ndarray
        Its values in the new rows and in some old ones; for a factor, places among the `levels`.
    outcomes : numpy.ndarray
        Those of the same old rows.
    """

    name: str
    new: np.ndarray
    old: np.ndarray
    outcomes: np.ndarray
    levels: tuple[Label, ...] = ()

    @property
    def values(self) -> list[Label] | np.ndarray:
        """Its values in the new rows, as the user has them."""
        return [self.levels[int(place)] for place in self.new] if self.levels else self.new

    def at(self, row: int) -> str:
        """Say where a new row lies."""
        value = self.levels[int(self.new[row])] if self.levels else f"{self.new[row]:.4g}"
        return f"{self.name} = {value}"


AXIS = Schema("name levels", new=array("row"), old=array("old_row"), outcomes=array("old_row")).of(
    Axis
)


def along(regression: Regression, new: NewData, outcomes: np.ndarray) -> Axis | None:
    """Find the one covariate that varies in the new rows, or else the first that is in order."""
    varying = [k for k, v in new.columns.items() if v.ndim == 1 and (v != v[0]).any()]
    levels = regression.covariates.levels
    if len(varying) > 1 and len(new.index) >= FEWEST_FOR_A_CURVE:
        rising = [k for k in varying if k not in levels and (np.diff(new.columns[k]) > 0).all()]
        varying = rising[:1]
    if len(varying) != 1:
        return None
    (name,) = varying
    (observed,) = regression.likelihood.outcomes
    drawn = np.unique(np.linspace(0, len(observed) - 1, MOST_DRAWN).astype(int))
    values = new.columns[name]
    old = regression.covariates.column(name)[observed.columns[0][drawn]]
    if name not in levels:
        return Axis(name, values.astype(float), old.astype(float), outcomes[drawn])
    known = regression.levels(name)
    places = {label(level): place for place, level in enumerate(known)}
    new_places, old_places = (
        np.array([places.get(label(each), np.nan) for each in some], float)
        for some in (values, old)
    )
    return Axis(name, new_places, old_places, outcomes[drawn], tuple(places))


def draw(
    ax: Axes,
    axis: Axis | None,
    index: tuple[Label, ...],
    lines: tuple[np.ndarray, np.ndarray, np.ndarray],
    *,
    outcome: str,
    title: str,
    names: tuple[str, str],
) -> Axes:
    """Draw intervals over the data. `lines` has the lower ends, the centres and the upper ends."""
    ax = canvas(ax, title, "row of the new data" if axis is None else axis.name, outcome)
    x = np.arange(len(index), dtype=float) if axis is None else axis.new
    ticks = index if axis is None else axis.levels
    if is_ranked := axis is None and len(index) > MOST_NAMED:
        x[np.argsort(lines[1], kind="stable")] = np.arange(len(index))
        ax.set_xlabel(f"new rows, in order of their {names[1]}")
    if 0 < len(ticks) <= MOST_NAMED:
        texts = list(map(str, ticks))
        rotation = 90 if len(texts) * max(map(len, texts)) > MOST_LETTERS else 0
        ax.set_xticks(range(len(ticks)), texts, parse_math=False, rotation=rotation)
        ax.set_xlim(-0.5, len(ticks) - 0.5)
    seen = [*lines]
    if axis is not None:
        spread = 0.15 * np.sin(np.arange(len(axis.old))) if axis.levels else 0
        ax.plot(axis.old + spread, axis.outcomes, ".", color="0.5", alpha=0.4, label="data")
        seen.append(axis.outcomes)
    finite = np.concatenate([each[np.isfinite(each)] for each in seen] + [np.zeros(0)])
    low, high = (finite.min(), finite.max()) if len(finite) else (0.0, 0.0)
    margin = 0.05 * (high - low) or 1.0
    order = np.argsort(x, kind="stable")
    # An infinite end runs to the edge of the picture.
    lower, centre, upper = (np.clip(each, low - margin, high + margin)[order] for each in lines)
    if not is_ranked and (axis is None or axis.levels or len(x) < FEWEST_FOR_A_CURVE):
        ax.vlines(x[order], lower, upper, color="C0", linewidth=2, label=names[0])
        ax.plot(x[order], centre, "o", color="C0", label=names[1])
    else:
        ax.fill_between(x[order], lower, upper, color="C0", alpha=0.3, linewidth=0, label=names[0])
        ax.plot(x[order], centre, color="C0", label=names[1])
    ax.set_ylim(low - margin, high + margin)
    return legend(ax)
