"""The result of `check_model`."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from pymc_universal._check.findings import Finding
from pymc_universal._core.canvas import Axes, canvas, legend
from pymc_universal._core.result import MAX_SHOWN, Evidence, Facts
from pymc_universal._core.schema import POINTS, Labelled, Schema, array, by_split, dict_of
from pymc_universal._core.splits import Splits
from pymc_universal._core.text import from_log, listed
from pymc_universal._fit.report import (
    BY_SPLITS,
    HasReport,
    ModelReport,
    smoothing_fact,
)
from pymc_universal._fit.smoothing import Smoothing
from pymc_universal._likelihood.parameters import Point

RESIDUAL = "residual, on the Normal scale"
SPREAD = "censored, placed by the curve"
BIN_WIDTH = 0.25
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
    findings : dict
        For the first ten directions, the `advice` in words, and the arrays that `plot` draws.
    method : str or None
        What was added to the split test, in words.
    splits : sequence of numpy.ndarray
        The D0 indices of each split that was run. The rest of 32 or more are skipped, and count as
        0, if the first quarter show nothing, except with `method="split"`.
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

    _schema = Schema(
        "directions alpha model sorted_by random_seed method weights",
        findings=dict_of(FINDING),
        log_e_values=array("split"),
        log_denominators=array("split"),
        estimates=POINTS,
        **BY_SPLITS,
    )

    def _variables(self) -> dict[str, Any]:
        summary, dims = self.summary(), (("direction", list(self.directions)),)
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
        return self._draw_direction(ax, direction)

    def _headline(self) -> str:
        return "Model check"

    def _facts(self) -> Facts:
        failed = self.failed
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
            ("Model", self.model),
            *self._verdict("the model"),
            *zip(("Worst", "Next", "Then"), lines, strict=False),
            ("Note", several if len(failed) > 1 else ""),
            ("Experiments", RANDOMISED if self.reject else ""),
            ("Directions", f"{len(self.directions)}: {listed(list(self.directions), 6)}"),
            ("Row order", left_out if self.sorted_by else ""),
            ("Method", f"The split test, with {self.method}." if self.method else ""),
            ("Splits", f"{len(self.splits):,}; random_seed={self.random_seed}"),
            smoothing_fact(self.smoothing, self.bandwidths),
            *self.report.facts(),
        ]

    def _draw_direction(self, ax: Axes, direction: str) -> Axes:
        found = self.findings[direction]
        title = f"{direction}: e-value {from_log(self.directions[direction])}"
        if found.kind == "zeros":
            ax = canvas(ax, title, "", "share of zeros")
            ax.bar(["the model expects", "observed"], found.curves, width=0.5, color=["0.6", "C0"])
            return ax
        if found.kind == "hazard":
            ax = canvas(ax, title, found.along, "events seen over those expected")
            ax.axhline(1, color="0.4", linestyle="--", label="if the model is right")
            ax.plot(found.x, found.residuals, "o", color="C0", label="seen")
            ax.plot(found.x, found.curves, color="C1", label="learned departure")
            return legend(ax)
        parts, colours, labels = [np.ones(len(found.residuals), dtype=bool)], ["C0"], [""]
        if found.censored is not None:
            censored = np.asarray(found.censored, dtype=bool)
            parts, colours, labels = [~censored, censored], ["C0", "0.6"], ["seen", SPREAD]
        if not found.along:
            ax = canvas(ax, title, RESIDUAL, "density")
            # Residuals beyond the axis keep their share, as they do in the curves.
            weights = [np.full(part.sum(), 1 / BIN_WIDTH / len(part)) for part in parts]
            ax.hist(
                [found.residuals[part] for part in parts],
                np.arange(-4, 4 + BIN_WIDTH, BIN_WIDTH),
                weights=weights,
                stacked=True,
                color=colours,
                alpha=0.4,
                label=labels,
            )
            ax.plot(
                found.x, stats.norm.pdf(found.x), "--", color="0.4", label="if the model is right"
            )
            ax.plot(found.x, found.curves, color="C1", label="learned departure")
            ax.set_ylim(top=1.25 * ax.get_ylim()[1])  # leaves room for the legend
            return legend(ax)
        ax = canvas(ax, title, found.along, RESIDUAL)
        if found.levels and len(found.levels) <= MAX_SHOWN:
            ax.set_xticks(range(len(found.levels)), found.levels, parse_math=False)
        for part, colour, label in zip(parts, colours, labels, strict=True):
            ax.plot(found.x[part], found.residuals[part], ".", color=colour, alpha=0.4, label=label)
        # Other covariates move the learned curves from row to row, so they are averaged in bins.
        edges = np.unique(np.quantile(found.x, np.linspace(0, 1, 31), method="nearest"))
        bins = np.unique(np.searchsorted(edges, found.x), return_inverse=True)[1]
        x, centre, scale = (
            np.bincount(bins, v) / np.bincount(bins) for v in (found.x, *found.curves)
        )
        for k in (0, -2, 2):
            right, learned = (
                ("if the model is right", "learned centre ± 2 sd") if not k else ("", "")
            )
            ax.axhline(k, color="0.4", linestyle="--", linewidth=1, label=right)
            ax.plot(x, centre + k * scale, color="C1", linewidth=1 if k else 2.5, label=learned)
        return legend(ax)
