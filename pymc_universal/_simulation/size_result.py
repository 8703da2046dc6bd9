"""The result of `sample_size`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pymc_universal._core.canvas import Axes, canvas, legend
from pymc_universal._core.result import Facts, Result
from pymc_universal._core.schema import Labelled, Schema, array
from pymc_universal._simulation.results import rate_interval


@dataclass(frozen=True, repr=False, eq=False)
class SampleSize(Result, kind="sample_size"):
    """The result of `sample_size`.

    Attributes
    ----------
    size : int
        The smallest that has the power, over all the arms together.
    unit : {"rows", "groups", "trials"}
        What it counts.
    error : float
        Its standard error of simulation.
    sizes, rejections, totals : numpy.ndarray
        The sizes that were tried, and at each the data sets that were rejected and drawn.
    random_seed : int
        Pass this to get the same result again.
    """

    size: int
    error: float
    unit: str
    power: float
    sizes: np.ndarray
    rejections: np.ndarray
    totals: np.ndarray
    null: str
    truth: str
    design: str
    method: str
    alpha: float
    random_seed: int

    guarantee = "none"
    _FIGURES = ("size", "error", "power", "alpha")
    _schema = Schema(
        "size error unit power null truth design method alpha random_seed",
        sizes=array("tried"),
        rejections=array("tried"),
        totals=array("tried"),
    )

    def summary(self) -> pd.DataFrame:
        """Return the power at each size that was tried, with its 95% interval."""
        lower, upper = rate_interval(self.rejections, self.totals)
        columns = {"rejection_rate": self.rejections / self.totals, "lower": lower, "upper": upper}
        return pd.DataFrame(columns | {"n_sims": self.totals}, pd.Index(self.sizes, name=self.unit))

    def _variables(self) -> dict[str, Any]:
        table = self.summary()
        return {key: Labelled(table[key], (("sample_size", self.sizes),)) for key in table}

    def _headline(self) -> str:
        return f"Sample size for {100 * self.power:g}% power at α = {self.alpha:g}"

    def _facts(self) -> Facts:
        size = f"{self.size:,} {self.unit} in all, with a simulation error of {self.error:,.1f}"
        return [
            ("Size", size),
            ("Null", self.null),
            ("Truth", self.truth),
            ("Keeps", self.design),
            ("Simulations", f"{self.totals.sum():,}; random_seed={self.random_seed}"),
            ("Method", self.method),
        ]

    def _draw(self, ax: Axes) -> Axes:
        ax = canvas(ax, f"Power against {self.null}", self.unit, "rejection rate")
        rates, lower, upper, _ = self.summary().to_numpy().T
        errors = rates - lower, upper - rates
        ax.errorbar(self.sizes, rates, errors, fmt="o", color="C0", label="with its 95% interval")
        ax.axhline(self.power, color="0.4", linestyle="--", linewidth=1, label="wanted")
        ax.axvline(self.size, color="C1", label=f"{self.size:,} {self.unit}")
        ax.set_ylim(-0.03, 1.03)
        return legend(ax)
