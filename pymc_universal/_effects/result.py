"""The result of `average_effect`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pymc_universal._core.canvas import Axes, canvas, legend
from pymc_universal._core.intervals import hull, written
from pymc_universal._core.result import MAX_SHOWN, Facts
from pymc_universal._core.schema import Labelled, Schema, array, tuple_of
from pymc_universal._core.text import coverage, listed, p_value_text
from pymc_universal._fit.report import ASSUMES, REPORT, ModelReport
from pymc_universal._sets.plots import forest
from pymc_universal._sets.profile import EntrySet
from pymc_universal._sets.result import ENTRY_SET, HasSets, beside

#: What each contrast is called, and its value if there is no effect.
CONTRASTS = {
    "difference": ("difference in", 0.0),
    "slope": ("slope of", 0.0),
    "ratio": ("ratio of", 1.0),
    "odds_ratio": ("odds ratio of", 1.0),
}


@dataclass(frozen=True, repr=False, eq=False)
class AverageEffect(HasSets, kind="average_effect"):
    """The result of `average_effect`.

    Attributes
    ----------
    contrast : {"difference", "ratio", "odds_ratio", "slope"}
        What each effect is.
    labels : tuple of str
        What each compares.
    p_values : numpy.ndarray
        Those against no effect, adjusted as the intervals are.
    averaged : str
        What the average is over, in words.
    typical : tuple of str
        The group effects that were put at the mean of their population.
    widened : dict
        The effects whose intervals were widened to the sandwich's, each with the reason.
    large_sample : dict
        Wald's interval, which has no guarantee, for each effect whose own is over twice as wide.
    random_seed : int
        Pass this to get the same result again.
    """

    variable: str
    contrast: str
    quantity: str
    labels: tuple[str, ...]
    sets: tuple[EntrySet, ...]
    p_values: np.ndarray
    averaged: str
    typical: tuple[str, ...]
    simultaneous: bool
    method: str
    report: ModelReport
    alpha: float
    random_seed: int

    _schema = Schema(
        "variable contrast quantity labels averaged typical simultaneous method alpha random_seed",
        sets=tuple_of(ENTRY_SET),
        p_values=array("effect"),
        report=REPORT,
    )

    def summary(self) -> pd.DataFrame:
        """Return each effect's estimate, the ends of its interval, and its p-value."""
        rows = [(each.estimate, *hull(each.pieces)) for each in self.sets]
        table = pd.DataFrame(rows, list(self.labels), ["estimate", "lower", "upper"])
        return table.assign(p_value=self.p_values)

    def _entries(self) -> list[tuple[str, EntrySet]]:
        return list(zip(self.labels, self.sets, strict=True))

    def _variables(self) -> dict[str, Any]:
        table = self.summary()
        return {key: Labelled(table[key], (("effect", table.index),)) for key in table}

    @property
    def _name(self) -> str:
        return f"{CONTRASTS[self.contrast][0]} {self.quantity}"

    def _headline(self) -> str:
        return f"Average effect of {self.variable}: the {self._name}"

    def _facts(self) -> Facts:
        rows = list(zip(self.labels, self.sets, self.p_values, strict=True))
        how = "all at once" if self.simultaneous else "each on its own"
        intervals = f"{coverage(self.alpha)}{f', {how}' if len(rows) > 1 else ''}"
        typical = f"{listed(self.typical)}: at their population's mean, as for a typical group."
        return [
            *[(label, _line(each, p_value)) for label, each, p_value in rows[:MAX_SHOWN]],
            ("…", "See `summary()` for the rest." if len(rows) > MAX_SHOWN else ""),
            *self._caveats(),
            ("Coverage", intervals),
            ("Averaged over", self.averaged),
            ("Group effects", typical if self.typical else ""),
            ASSUMES,
            *self.report.facts(all(each.is_exact for each in self.sets)),
            ("Method", f"{self.method}; random_seed={self.random_seed}"),
        ]

    def _draw(self, ax: Axes) -> Axes:
        title = f"Average effect of {self.variable}, with {coverage(self.alpha)} intervals"
        labels = [each.removeprefix(f"{self.variable}: ") for each in self.labels]
        ax = canvas(ax, title, self._name)
        return legend(forest(ax, labels, self.sets, CONTRASTS[self.contrast][1]))


def _line(found: EntrySet, p_value: float) -> str:
    interval = f"{found.estimate:.4g} {written(found.pieces)}"
    return f"{interval}; p-value {p_value_text(p_value)}{beside(found)}"
