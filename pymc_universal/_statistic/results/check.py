"""The result of `check_model`."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from pymc_universal._model.null import listed
from pymc_universal._model.parameters import Point
from pymc_universal._numerics import evalues
from pymc_universal._numerics.splits import Splits
from pymc_universal._statistic.findings import Finding
from pymc_universal._statistic.results.base import Evidence, Facts, draw, from_log
from pymc_universal._statistic.results.handling import Handling, HasHandling, smoothing_fact
from pymc_universal._statistic.smoothing import Smoothing

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, repr=False, eq=False)
class ModelCheck(Evidence, HasHandling):
    """The result of `check_model`.

    Attributes
    ----------
    e_value, log_e_value, p_value, reject
        The evidence against the whole model: the mean of the directions' e-values.
    directions : dict
        Each direction's log e-value, the largest first.
    failed : list of str
        If the model is rejected: the first direction, and others that stand out.
    findings : dict
        For the first ten directions, the `advice` in words, and the arrays that `plot` draws.
    splits : sequence of numpy.ndarray
        The D0 indices of each split.
    log_e_values, log_denominators : numpy.ndarray
        One entry a split.
    sorted_by : tuple of str
        The outcomes that were found sorted, for which row order counts as no evidence.
    estimates : tuple of dict
        The estimate from each D1.
    random_seed : int
        Pass this to get the same result again.
    """

    directions: dict[str, float]
    findings: dict[str, Finding]
    alpha: float
    model: str
    splits: Splits
    log_e_values: np.ndarray
    log_denominators: np.ndarray
    sorted_by: tuple[str, ...]
    estimates: tuple[Point, ...]
    smoothing: Smoothing | None
    bandwidths: np.ndarray
    handling: Handling
    random_seed: int

    @property
    def log_e_value(self) -> float:  # type: ignore[override]
        """The log of the mean of the directions' e-values."""
        return evalues.log_mean(list(self.directions.values()))

    @property
    def failed(self) -> list[str]:
        """The directions to blame, the worst first."""
        # Every direction gains from rescaling the residuals, so only a gain beyond most counts.
        usual = max(np.quantile(list(self.directions.values()), 0.3, method="lower"), 0)
        level = math.log(len(self.directions) / self.alpha) + usual
        beyond = [name for name, value in self.directions.items() if value >= level]
        return beyond or list(self.directions)[: self.reject]

    def summary(self) -> pd.DataFrame:
        """Return each direction's log e-value, whether it failed, and if so what to do."""
        table = pd.DataFrame({"log_e_value": self.directions}).rename_axis("direction")
        table["failed"] = table.index.isin(self.failed)
        advice = {k: each.advice for k, each in self.findings.items() if k in self.failed}
        return table.assign(advice=[advice.get(name, "") for name in table.index])

    def plot(self, direction: str | None = None, *, ax: "Axes | None" = None) -> "Axes":
        """Draw the residuals, with the departure that was learned from them.

        Parameters
        ----------
        direction : str, optional
            One of the first ten `directions`. By default, the first.
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, a new figure.

        Returns
        -------
        matplotlib.axes.Axes
        """
        direction = next(iter(self.findings), "") if direction is None else direction
        if direction not in self.findings:
            raise ValueError(f"`direction` must be one of {listed(list(self.findings))}.")
        return draw(self, ax, direction)

    def _headline(self) -> str:
        return "Model check"

    def _facts(self) -> Facts:
        failed = self.failed
        lines = [
            f"{name} (e-value {from_log(self.directions[name])}). {self.findings[name].advice}"
            for name in failed[:3]
            if name in self.findings
        ]
        several = "One fault can show in several directions: repair the first, and check again."
        verdict = self._verdict("the model")
        return [
            ("Model", self.model),
            *verdict,
            *zip(("Worst", "Next", "Then"), lines, strict=False),
            ("Note", several if len(failed) > 1 else ""),
            ("Directions", f"{len(self.directions)}: {listed(list(self.directions), 6)}"),
            (
                "Row order",
                f"Left out: the rows are sorted by {listed(self.sorted_by)}."
                * bool(self.sorted_by),
            ),
            ("Splits", f"{len(self.splits):,}; random_seed={self.random_seed}"),
            smoothing_fact(self.smoothing, self.bandwidths),
            *self.handling.facts(),
        ]
