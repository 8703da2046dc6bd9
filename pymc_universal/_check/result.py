"""The result of `check_model`."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pymc_universal._check import plots
from pymc_universal._check.findings import Finding
from pymc_universal._core.canvas import Axes
from pymc_universal._core.result import Evidence, Facts
from pymc_universal._core.schema import POINTS, Labelled, Schema, array, by_split, dict_of
from pymc_universal._core.splits import Splits
from pymc_universal._core.text import from_log, listed
from pymc_universal._fit.report import BY_SPLITS, HasReport, ModelReport, smoothing_fact
from pymc_universal._fit.smoothing import Smoothing
from pymc_universal._likelihood.parameters import Point

RANDOMISED = "If a treatment was randomised, `randomization_test` holds even so."
USUAL_GAIN = 0.3  # the quantile of the directions' log e-values that a failed one must stand above
FINDING = Schema("kind advice along residuals x curves censored levels").of(Finding)


@dataclass(frozen=True, repr=False, eq=False)
class ModelCheck(Evidence, HasReport, kind="model_check"):
    """The result of `check_model`.

    Attributes
    ----------
    e_value, log_e_value, p_value, reject
        The evidence against the whole model: a mean of the directions' e-values.
    weights : dict or None
        Those of that mean; None if they are equal.
    directions : dict
        Each direction's log e-value, the largest first.
    failed : list of str
        If the model is rejected: the first direction, and others that stand out.
    is_powerless : bool
        Whether the model was not rejected, on data so few that even a gross fault would be missed.
    findings : dict
        For the first ten directions, the `advice` in words, and the arrays that `plot` draws.
    method : str or None
        What was added to the split test, in words.
    splits : sequence of numpy.ndarray
        The D0 indices of each split that was run. The rest of 32 or more are skipped, and count as
        0, if the first quarter or half show nothing, except with `method="split"`.
    log_e_values, log_denominators : numpy.ndarray
        The split test's, one entry a split. One that could not matter may be left at an e-value
        of 0, except with `method="split"`.
    sorted_by : tuple of str
        The outcomes by which, or by whose residuals, the rows were found sorted. Serial
        correlation, and in most cases a trend along row order, then count as no evidence.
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
    report: ModelReport
    random_seed: int
    method: str | None = None
    weights: dict[str, float] | None = None
    why_powerless: str | None = None

    _schema = Schema(
        "directions alpha model sorted_by random_seed method weights why_powerless",
        findings=dict_of(FINDING),
        log_e_values=array("split"),
        log_denominators=array("split"),
        estimates=POINTS,
        **BY_SPLITS,
    )

    def _variables(self) -> dict[str, Any]:
        summary = self.summary()
        dims = (("direction", list(self.directions)),)
        return {
            "log_e_values": by_split(self.log_e_values),
            "direction_log_e_values": Labelled(summary["log_e_value"], dims),
            "failed": Labelled(summary["failed"], dims),
        }

    @property
    def log_e_value(self) -> float:  # type: ignore[override]
        """The log of the mean of the directions' e-values."""
        weights = self.weights or dict.fromkeys(self.directions, 1 / len(self.directions))
        logs = [value + math.log(weights[name]) for name, value in self.directions.items()]
        return float(np.logaddexp.reduce(logs))

    @property
    def failed(self) -> list[str]:
        """The directions to blame, the worst first."""
        # Every direction gains from rescaling the residuals, so only a gain beyond most counts.
        usual = max(np.quantile(list(self.directions.values()), USUAL_GAIN, method="lower"), 0)
        level = math.log(len(self.directions) / self.alpha) + usual
        beyond = [name for name, value in self.directions.items() if value >= level]
        if not beyond and self.reject:
            return [next(iter(self.directions))]
        return beyond

    @property
    def is_powerless(self) -> bool:
        """Whether the model was not rejected, on data so few that a gross fault would be missed."""
        return bool(self.why_powerless) and not self.reject

    @property
    def _no_power(self) -> str:
        return f"The check had almost no power: {self.why_powerless}."

    def summary(self) -> pd.DataFrame:
        """Return each direction's log e-value, whether it failed, and if so what to do."""
        table = pd.DataFrame({"log_e_value": self.directions}).rename_axis("direction")
        table["failed"] = table.index.isin(self.failed)
        advice = {k: each.advice for k, each in self.findings.items() if k in self.failed}
        return table.assign(advice=[advice.get(name, "") for name in table.index])

    def plot(self, direction: str | None = None, *, ax: Axes | None = None) -> Axes:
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
        title = f"{direction}: e-value {from_log(self.directions[direction])}"
        return plots.draw(ax, self.findings[direction], title)

    def _headline(self) -> str:
        return f"Check of the model: {self.model}"

    def _facts(self) -> Facts:
        failed = self.failed
        decision, *evidence = self._verdict("the model")
        # Several shapes may point to one remedy, which is printed with the first of them.
        first: dict[str, str] = {}
        for name in filter(self.findings.__contains__, failed):
            first.setdefault(self.findings[name].advice, name)
        lines = [
            f"{name} (e-value {from_log(self.directions[name])}). {advice}"
            for advice, name in first.items()
        ]
        several = "One fault can show in several directions: repair the first, and check again."
        left_out = (
            f"Left out: the rows seem to be sorted by {listed(self.sorted_by)}, or by a value "
            "computed from it, such as a rate, a residual or a group's mean."
        )
        return [
            decision,
            ("Power", self._no_power if self.is_powerless else ""),
            *zip(("Worst", "Next", "Then"), lines, strict=False),
            ("Note", several if len(failed) > 1 else ""),
            *evidence,
            ("Experiments", RANDOMISED if self.reject else ""),
            ("Directions", f"{len(self.directions)}: {listed(list(self.directions), 6)}"),
            ("Row order", left_out if self.sorted_by else ""),
            ("Method", f"The split test, with {self.method}." if self.method else ""),
            ("Splits", f"{len(self.splits):,}; random_seed={self.random_seed}"),
            smoothing_fact(self.smoothing, self.bandwidths),
            *self.report.facts(),
        ]
