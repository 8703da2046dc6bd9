"""The result of `prediction_set`."""

import itertools
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from pymc_universal._core import arguments, columns
from pymc_universal._core.canvas import Axes, canvas, legend, name_rows
from pymc_universal._core.columns import Label
from pymc_universal._core.result import MAX_SHOWN, Facts, Result
from pymc_universal._core.schema import Labelled, Schema, array, tuple_of
from pymc_universal._core.text import coverage, listed, plural, shown
from pymc_universal._prediction.axis import AXIS, Axis, draw

MOST_PRINTED = 10  # rows; `summary` has them all


@dataclass(frozen=True)
class Stratum:
    """The new rows that share a threshold: those of one level, in known groups or in new ones.

    Attributes
    ----------
    new_group : str or None
        The grouping in which they are new.
    n_fitted, n_calibration : int
        All the rows that were fitted, and this level's held-out rows or groups.
    """

    new_group: str | None
    level: Label | None
    n_fitted: int
    n_calibration: int
    threshold: float


@dataclass(frozen=True, repr=False, eq=False)
class PredictionSet(Result, kind="prediction_set"):
    """The result of `prediction_set`: for each new row, the outcomes that are not ruled out.

    Attributes
    ----------
    lower, upper : numpy.ndarray or None
        The ends of each row's interval, which belong to it. None for a categorical outcome.
    labels : list of tuple, or None
        For a categorical outcome, the categories in each row's set.
    prediction : numpy.ndarray
        Each row's fitted median, or its likeliest category.
    categories : tuple or None
        All the categories.
    included : numpy.ndarray or None
        By row and category, whether the set holds it.
    threshold : float
        The largest score that is kept. For a number, it is the factor by which the fitted model's
        own intervals were stretched: about 1 if the model predicts well. If there are several,
        this is the largest, and `thresholds` lists them.
    n_fitted, n_calibration : int
        The rows to which the model was fitted, and those that were held out to set the threshold.
    by : str or None
        The column within whose levels the coverage holds.
    is_in_new_group : numpy.ndarray or None
        Marks the rows that were taken to be from new groups, if there are any.
    alpha : float
        One minus the coverage.
    random_seed : int
        Pass this to get the same result again.
    """

    outcome: str
    index: tuple[Label, ...]
    centre: np.ndarray
    threshold: float
    n_fitted: int
    n_calibration: int
    alpha: float
    random_seed: int
    lower: np.ndarray | None = None
    upper: np.ndarray | None = None
    categories: tuple[Label, ...] | None = None
    included: np.ndarray | None = None
    axis: Axis | None = None
    by: str | None = None
    strata: tuple[Stratum, ...] | None = None
    is_in_new_group: np.ndarray | None = None

    guarantee = "proved"
    _FIGURES = ("alpha", "threshold")
    _schema = Schema(
        "outcome index threshold n_fitted n_calibration alpha random_seed categories by",
        centre=array("row"),
        lower=array("row"),
        upper=array("row"),
        included=array("row", "category"),
        axis=AXIS,
        strata=tuple_of(Schema("new_group level n_fitted n_calibration threshold").of(Stratum)),
        is_in_new_group=array("row"),
    )

    def _variables(self) -> dict[str, Any]:
        rows = (("row", self.index),)
        if self.categories:
            dims = (*rows, ("category", self.categories))
            return {"included": Labelled(self.included, dims)}
        names = ("prediction", "lower", "upper")
        return {name: Labelled(getattr(self, name), rows) for name in names}

    @property
    def prediction(self) -> np.ndarray:
        """Each row's fitted median, or its likeliest category."""
        if self.categories:
            return pd.Series(self.categories).to_numpy()[self.centre]
        return self.centre

    @property
    def labels(self) -> list[tuple[Label, ...]] | None:
        """For a categorical outcome, the categories in each row's set."""
        if self.categories is None or self.included is None:
            return None
        return [tuple(itertools.compress(self.categories, row)) for row in self.included]

    @property
    def thresholds(self) -> pd.DataFrame:
        """The threshold of each level, and of new groups, with the rows or groups that set it."""
        whole = Stratum(None, None, self.n_fitted, self.n_calibration, self.threshold)
        return pd.DataFrame(map(asdict, self.strata or [whole])).dropna(axis=1, how="all")

    def contains(self, y: Any) -> np.ndarray:
        """Tell whether each new row's set holds its outcome.

        Parameters
        ----------
        y : array_like
            An outcome for each new row, in their order. If there is one row, any number of them.

        Returns
        -------
        numpy.ndarray of bool
        """
        length = len(self.index) if len(self.index) > 1 else None
        given = columns.series("y", y if np.ndim(y) else [y] * len(self.index), length)
        if self.categories is None or self.included is None:
            values = arguments.floats("`y`", given)
            return (self.lower <= values) & (values <= self.upper)
        places = {category: place for place, category in enumerate(self.categories)}
        # Bambi's `y["a"]` pools all the other levels.
        pooled = 0 if self.categories[0] == f"not {self.categories[-1]}" else None
        found = [places.get(columns.label(each), pooled) for each in given]
        if None in found:
            raise ValueError(
                f"`y` holds {shown(columns.label(given.iloc[found.index(None)]))}, but the "
                f"categories are {listed(self.categories)}."
            )
        return self.included[np.arange(len(self.index)), np.array(found)]

    def summary(self) -> pd.DataFrame:
        """Return each new row's prediction and set, under the index of the new data."""
        ends: dict[str, Any] = {"lower": self.lower, "upper": self.upper}
        sets: dict[str, Any] = {"labels": self.labels} if self.categories else ends
        if self.is_in_new_group is not None:
            sets["new_group"] = self.is_in_new_group
        return pd.DataFrame({"prediction": self.prediction, **sets}, pd.Index(self.index))

    def _headline(self) -> str:
        within = "" if self.by is None else f", within each level of {self.by}"
        return f"{coverage(self.alpha)} prediction sets for {self.outcome}{within}"

    def _facts(self) -> Facts:
        facts = []
        for place, (name, row) in enumerate(self.summary().head(MOST_PRINTED).iterrows()):
            if self.categories:
                text = f"{{{listed(row['labels'])}}}; the likeliest is {row['prediction']}"
            else:
                text = f"[{row['lower']:.5g}, {row['upper']:.5g}]; median {row['prediction']:.5g}"
            text += "; a new group" if row.get("new_group") else ""
            facts.append((f"Row {name}" if self.axis is None else self.axis.at(place), text))
        if (left := len(self.index) - MOST_PRINTED) > 0:
            facts.append(("…", f"and {plural(left, 'more row')}, in summary()"))
        return [
            *facts,
            ("Width", self._width()),
            ("Split", f"{self._split()}; random_seed={self.random_seed}"),
            ("Assumes", self._assumptions()),
        ]

    def _width(self) -> str:
        if self.threshold == np.inf:
            some = "In some rows nothing" if len(self.thresholds) > 1 else "Nothing"
            return f"{some} is ruled out: the fit found too many held-out outcomes impossible."
        if self.included is not None:
            return f"{self.included.sum(axis=1).mean():.3g} categories on average"
        least = self.thresholds["threshold"].min()
        factors = f"{self.threshold:.3g}"
        if least < self.threshold:
            factors = f"{least:.3g} to {factors}"
        return f"{factors} times that of the fitted model's own intervals"

    def _split(self) -> str:
        rows = f"{self.n_fitted:,} rows fitted, {self.n_calibration:,} held out to calibrate"
        if self.strata is None or self.is_in_new_group is None:
            return rows
        fewest = min(each.n_calibration for each in self.strata if each.new_group)
        groups = f"{'' if self.by is None else 'at least '}{fewest:,} whole groups"
        if self.is_in_new_group.all():
            return f"{self.n_fitted:,} rows fitted, {groups} held out to calibrate"
        return f"{rows}; for new groups, {groups} held out"

    def _assumptions(self) -> str:
        drawn = "New rows" if self.is_in_new_group is None else "New groups and their rows"
        over = "rows" if self.by is None else "the rows of each level"
        return (
            f"{drawn} are drawn as the old ones were. The model need not be right. The coverage "
            f"is an average over {over}."
        )

    def _draw(self, ax: Axes) -> Axes:
        if self.lower is not None and self.upper is not None:
            lines = (self.lower, self.centre, self.upper)
            words: dict[str, Any] = {"outcome": self.outcome, "title": self._headline()}
            return draw(
                ax, self.axis, self.index, lines, names=("prediction set", "median"), **words
            )
        assert self.categories is not None and self.included is not None
        ax = canvas(ax, self._headline(), self.outcome, "row of the new data")
        rows, kept = np.nonzero(self.included[:MAX_SHOWN])
        ax.plot(kept, rows, "o", color="C0", markerfacecolor="none", label="in the set")
        likeliest = self.centre[:MAX_SHOWN]
        ax.plot(likeliest, range(len(likeliest)), "o", color="C0", label="likeliest")
        count = len(self.categories)
        ax.set_xticks(range(count), list(map(str, self.categories)), parse_math=False)
        ax.set_xlim(-0.5, count - 0.5)
        name_rows(ax, self.index[:MAX_SHOWN])
        return legend(ax)
