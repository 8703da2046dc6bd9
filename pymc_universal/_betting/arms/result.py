"""The result of `compare_arms`."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pymc_universal._core import columns
from pymc_universal._core.canvas import Axes, canvas, legend, plot_bands
from pymc_universal._core.columns import Label
from pymc_universal._core.guarantees import asymptotic_fact
from pymc_universal._core.result import Facts
from pymc_universal._core.schema import Labelled, Schema, array
from pymc_universal._core.sequences import Sequential
from pymc_universal._core.streams import STREAM, Stream
from pymc_universal._core.text import coverage, listed, plural


@dataclass(frozen=True, repr=False, eq=False)
class ArmComparison(Sequential, kind="arm_comparison"):
    """The result of `compare_arms`.

    With probability at least ``1 - alpha``, every interval of every arm holds its effect.

    Attributes
    ----------
    control : label
        The arm with which the others are compared.
    arms : tuple
        The others, in the order of the columns below.
    reject : dict
        By arm, whether it has been shown to differ from the control.
    best : label or None
        The arm that has been shown to beat every other, which may be the control.
    lower, upper : numpy.ndarray
        The nested intervals, by row and arm. Both are NaN once an arm's set is empty.
    log_e_values : numpy.ndarray
        The evidence against no effect, by row and arm.
    times : numpy.ndarray
        The number of rows seen at each look.
    estimates : numpy.ndarray
        Each arm's estimated effect.
    exact : bool
        Whether the guarantee holds at every sample size: false only for `FiniteVariance`.
    """

    control: Label
    arms: tuple[Label, ...]
    contrast: str
    lower: np.ndarray
    upper: np.ndarray
    log_e_values: np.ndarray
    estimates: np.ndarray
    best: Label | None
    alpha: float
    family: str
    stream: Stream

    _schema = Schema(
        "control arms contrast best alpha family",
        lower=array("time", "arm"),
        upper=array("time", "arm"),
        log_e_values=array("time", "arm"),
        estimates=array("arm"),
        stream=STREAM,
    )

    def _variables(self) -> dict[str, Any]:
        dims = (("time", self.times), ("arm", list(map(str, self.arms))))
        return {
            "lower": Labelled(self.lower, dims),
            "upper": Labelled(self.upper, dims),
            "log_e_values": Labelled(self.log_e_values, dims),
            "estimates": Labelled(self.estimates, dims[1:]),
            "reject": Labelled(list(self.reject.values()), dims[1:]),
        }

    @property
    def times(self) -> np.ndarray:  # type: ignore[override]
        """The number of rows seen at each look."""
        return np.arange(1, len(self.lower) + 1)

    @property
    def stopping_time(self) -> dict[Label, int | None]:
        """By arm, the number of rows at which it was first shown to differ from the control."""
        crossed = self.log_e_values >= math.log(len(self.arms) / self.alpha)
        pairs = zip(self.arms, crossed.T, strict=True)
        return {arm: int(each.argmax()) + 1 if each.any() else None for arm, each in pairs}

    @property
    def reject(self) -> dict[Label, bool]:
        """By arm, whether it has been shown to differ from the control."""
        return {arm: time is not None for arm, time in self.stopping_time.items()}

    def interval(self, arm: Any) -> tuple[float, float]:
        """Return an arm's interval at the last row.

        Parameters
        ----------
        arm : label
            Any arm but the control.

        Returns
        -------
        tuple of float
            The ends, which are NaN if no constant effect fits the data.
        """
        if (label := columns.label(arm)) not in self.arms:
            raise ValueError(
                f"There is no interval for {label!r}. The control is {self.control!r}, and the "
                f"other arms are {listed(list(map(repr, self.arms)))}."
            )
        column = self.arms.index(label)
        return float(self.lower[-1, column]), float(self.upper[-1, column])

    def summary(self) -> pd.DataFrame:
        """Return each arm's estimate, interval, anytime-valid p-value and decision."""
        # Each is multiplied by the number of comparisons, so all can be read together.
        p_values = len(self.arms) * np.exp(-self.log_e_values.max(axis=0, initial=0))
        table = {
            "estimate": self.estimates,
            "lower": self.lower[-1],
            "upper": self.upper[-1],
            "p_value": np.minimum(p_values, 1),
            "reject": list(self.reject.values()),
        }
        return pd.DataFrame(table, pd.Index(self.arms, name="arm"))

    def _name(self, arm: Label) -> str:
        return f"{arm} {'/' if self.contrast == 'ratio' else '−'} {self.control}"

    def _headline(self) -> str:
        return f"Arms compared: {coverage(self.alpha)} intervals, for all arms and all looks"

    def _facts(self) -> Facts:
        lines = []
        for arm, estimate in zip(self.arms, self.estimates, strict=True):
            lower, upper = self.interval(arm)
            time = self.stopping_time[arm]
            text = f"[{lower:.4g}, {upper:.4g}]; estimate {estimate:.4g}."
            if math.isnan(lower):
                text = "Empty: the effect has changed over time, or the family is wrong."
            lines.append((self._name(arm), f"{text} Differs, from row {time:,}." if time else text))
        best = f"{self.best}, where {self.stream.settings['better']} is better."
        names = tuple(self.stream.settings["covariates"])
        return [
            *lines,
            ("Best", "Not yet known; more rows may be added." if self.best is None else best),
            ("Data", f"{plural(len(self.lower), 'row')}, in {self.family}"),
            ("Covariates", "one column" if names == ("covariates",) else listed(names)),
            asymptotic_fact(self.guarantee),
        ]

    def _draw(self, ax: Axes) -> Axes:
        title = f"{coverage(self.alpha)} confidence sequences"
        ax = canvas(ax, title, "rows", f"{self.contrast} of means")
        names = list(map(self._name, self.arms))
        null = float(self.contrast == "ratio")
        plot_bands(ax, self.times, np.array([self.lower, self.upper]), names, self.estimates, null)
        return legend(ax)
