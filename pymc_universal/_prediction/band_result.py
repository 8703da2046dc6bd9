"""The result of `confidence_band`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pymc_universal._core.canvas import Axes
from pymc_universal._core.columns import Label
from pymc_universal._core.guarantees import Guarantee
from pymc_universal._core.result import Facts, Result
from pymc_universal._core.schema import Labelled, Schema, array
from pymc_universal._core.text import coverage, listed, plural
from pymc_universal._prediction.axis import AXIS, Axis, draw

MOST_PRINTED = 7  # points, evenly spread; `summary` has them all
LINES = ("estimate", "lower", "upper")


@dataclass(frozen=True, repr=False, eq=False)
class ConfidenceBand(Result, kind="confidence_band"):
    """The result of `confidence_band`: bounds on the mean that hold at all its points at once.

    Attributes
    ----------
    estimate, lower, upper : numpy.ndarray
        The fitted mean at each point, and the band's ends there. An end is infinite if the data do
        not bound the mean. Both are NaN if every curve of the model is ruled out.
    held : tuple of str
        The covariates that are the same at every point.
    method : str
        How the band was found, in words.
    alpha : float
        One minus the coverage.
    random_seed : int
        Pass this to get the same result again.
    """

    outcome: str
    quantity: str
    index: tuple[Label, ...]
    estimate: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    held: tuple[str, ...]
    method: str
    alpha: float
    random_seed: int
    axis: Axis | None = None
    guarantee: Guarantee = "searched"  # the cautious value, for files that lack it

    _schema = Schema(
        "outcome quantity index held method alpha random_seed guarantee",
        estimate=array("row"),
        lower=array("row"),
        upper=array("row"),
        axis=AXIS,
    )

    def _variables(self) -> dict[str, Any]:
        dims = (("row", self.index),)
        return {name: Labelled(getattr(self, name), dims) for name in LINES}

    def summary(self) -> pd.DataFrame:
        """Return the estimate and the ends at each point, beside the covariate that varies."""
        table = pd.DataFrame({name: getattr(self, name) for name in LINES}, pd.Index(self.index))
        if self.axis is not None:
            name = self.axis.name
            table.insert(0, f"{name} (covariate)" if name in LINES else name, self.axis.values)
        return table

    def _headline(self) -> str:
        return f"{coverage(self.alpha)} confidence band for {self.quantity}"

    def _point(self, place: int) -> str:
        return f"Row {self.index[place]}" if self.axis is None else self.axis.at(place)

    def _facts(self) -> Facts:
        count = len(self.index)
        places = np.unique(np.linspace(0, count - 1, MOST_PRINTED).round().astype(int))
        facts = [
            (
                self._point(i),
                f"[{self.lower[i]:.4g}, {self.upper[i]:.4g}]; estimate {self.estimate[i]:.4g}",
            )
            for i in places
        ]
        if np.isnan(self.lower).any():
            facts = [("Empty", "Every curve of the model is ruled out. See `check_model`.")]
        listing = "; summary() lists them" if len(places) < count else ""
        return [
            *facts,
            ("Holds", f"at {plural(count, 'point')} at once{listing}"),
            ("With", listed(self.held)),
            ("Method", self.method),
            ("Assumes", "The model is right for some value of its parameters."),
        ]

    def _draw(self, ax: Axes) -> Axes:
        lines = (self.lower, self.estimate, self.upper)
        words: dict[str, Any] = {"outcome": self.outcome, "title": self._headline()}
        return draw(ax, self.axis, self.index, lines, names=("band", "estimate"), **words)
