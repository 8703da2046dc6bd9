"""The results of `closest_null` and `plan_mean_test`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pymc_universal._core.canvas import Axes, canvas, legend
from pymc_universal._core.result import Facts, Result
from pymc_universal._core.schema import Labelled, Schema, array
from pymc_universal._core.text import listed


@dataclass(frozen=True, repr=False, eq=False)
class ClosestNull(Result, kind="closest_null"):
    """The result of `closest_null`: the null distribution that is hardest to tell from the data.

    Attributes
    ----------
    klinf : float
        The Kullback-Leibler divergence from the data to it.
    multipliers : numpy.ndarray
        The optimal bet is 1 plus these times ``x - mean`` and each moment less its bound.
    values, empirical, probabilities : numpy.ndarray
        The distinct values of the data, their frequencies, and their probabilities under it.
    extra_points, extra_mass : numpy.ndarray
        Where it has mass although the data have none, such as at an endpoint, and how much.
    """

    klinf: float
    multipliers: np.ndarray
    values: np.ndarray
    empirical: np.ndarray
    probabilities: np.ndarray
    extra_points: np.ndarray
    extra_mass: np.ndarray
    null: str

    guarantee = "none"
    _FIGURES = ("klinf",)
    _schema = Schema(
        "klinf null",
        multipliers=array("constraint"),
        values=array("value"),
        empirical=array("value"),
        probabilities=array("value"),
        extra_points=array("extra_point"),
        extra_mass=array("extra_point"),
    )

    def _variables(self) -> dict[str, Any]:
        return {"probabilities": Labelled(self.probabilities, (("value", self.values),))}

    def summary(self) -> pd.DataFrame:
        """Return both distributions, with the extra points last."""
        columns = {
            "empirical": np.r_[self.empirical, 0 * self.extra_mass],
            "closest_null": np.r_[self.probabilities, self.extra_mass],
        }
        return pd.DataFrame(columns, pd.Index(np.r_[self.values, self.extra_points], name="value"))

    def _headline(self) -> str:
        return "Closest null distribution"

    def _facts(self) -> Facts:
        extra = [
            f"{mass:.3g} at {at:.4g}"
            for at, mass in zip(self.extra_points, self.extra_mass, strict=True)
        ]
        return [
            ("Null", self.null),
            ("KLinf", f"{self.klinf:.6g}"),
            ("Multipliers", listed([f"{each:.6g}" for each in self.multipliers])),
            ("Extra mass", listed(extra) or "none"),
        ]

    def _draw(self, ax: Axes) -> Axes:
        title = f"Closest null: KLinf = {self.klinf:.3g}"
        ax = canvas(ax, title, "value", "cumulative probability")
        table = self.summary().sort_index().cumsum()
        x = np.r_[table.index[0], table.index]
        ax.step(x, np.r_[0, table["empirical"]], where="post", color="C0", label="data")
        ax.step(x, np.r_[0, table["closest_null"]], where="post", color="C1", label="closest null")
        return legend(ax)


@dataclass(frozen=True, repr=False, eq=False)
class Plan(Result, kind="mean_test_plan"):
    """The result of `plan_mean_test`.

    Attributes
    ----------
    klinf : float
        KLinf of the assumed distribution.
    lower_bound : float
        ``log(1 / alpha) / klinf``. No valid test stops sooner on average.
    expected_stopping_time : float
        The mean of `stopping_times`, or if there are none, `approximation`.
    approximation : float
        The n at which ``n * klinf`` meets the threshold test's boundary.
    stopping_times : numpy.ndarray
        From simulated streams. There are none if `approximation` is above 20,000.
    """

    klinf: float
    lower_bound: float
    approximation: float
    stopping_times: np.ndarray
    alpha: float
    null: str
    method: str

    guarantee = "none"
    _FIGURES = ("klinf", "lower_bound", "expected_stopping_time", "approximation", "alpha")
    _schema = Schema(
        "klinf lower_bound approximation alpha null method", stopping_times=array("simulation")
    )

    @property
    def expected_stopping_time(self) -> float:
        """The mean number of observations until the test rejects."""
        return float(self.stopping_times.mean()) if len(self.stopping_times) else self.approximation

    def summary(self) -> pd.DataFrame:
        """Return the figures as a table of one row."""
        return pd.DataFrame([self._figures()], index=[self.null])

    def _headline(self) -> str:
        return f"Plan for a sequential test of a mean: {self.method}, α = {self.alpha:g}"

    def _facts(self) -> Facts:
        times = self.stopping_times
        how = "from the boundary's equation"
        if len(times):
            error = times.std() / np.sqrt(len(times))
            most = np.quantile(times, 0.9)
            how = f"± {error:.2g} from {len(times):,} simulations; 90% stop by {most:,.0f}"
        return [
            ("Null", self.null),
            ("KLinf", f"{self.klinf:.4g}"),
            ("Lower bound", f"{self.lower_bound:,.0f} observations, for any valid test"),
            ("Expected", f"{self.expected_stopping_time:,.0f} observations ({how})"),
        ]

    def _draw(self, ax: Axes) -> Axes:
        ax = canvas(ax, "When the test would stop", "observations", "share stopped")
        times = np.sort(self.stopping_times)
        if len(times):
            ax.step(times, np.arange(1, len(times) + 1) / len(times), where="post", color="C0")
        ax.axvline(self.lower_bound, color="0.4", linestyle="--", label="lower bound on the mean")
        ax.axvline(self.expected_stopping_time, color="C1", label="expected")
        return legend(ax)
