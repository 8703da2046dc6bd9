"""The results of `simulate_power` and `merge_e_values`."""

import itertools
import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy import stats

from pymc_universal._numerics import evalues
from pymc_universal._statistic.results.base import Evidence, Facts, Result, plural


@dataclass(frozen=True, repr=False, eq=False)
class Power(Result):
    """The result of `simulate_power`.

    Attributes
    ----------
    rejection_rate : float or numpy.ndarray
        For a curve, an axis for `vary` comes before one for `sample_sizes`.
    interval : tuple
        The ends of its 95% Clopper-Pearson interval.
    log_e_values : numpy.ndarray
        The same shape, and then the simulations. NaN marks a data set on which the null could not
        be maximised, which counts as no rejection.
    varied : str
        The variable in `vary`.
    values, sample_sizes : numpy.ndarray
        The points of the curves; empty if there is none.
    random_seed : int
        Pass this to get the same result again.
    """

    _axis: ClassVar[str] = "case"

    log_e_values: np.ndarray
    alpha: float
    null: str
    truth: str
    varied: str
    values: np.ndarray
    sample_sizes: np.ndarray
    random_seed: int

    @property
    def n_sims(self) -> int:
        """The number of data sets behind each rate."""
        return self.log_e_values.shape[-1]

    @property
    def _rejections(self) -> np.ndarray:
        return (self.log_e_values >= -math.log(self.alpha)).sum(axis=-1)

    @property
    def rejection_rate(self) -> Any:
        """The share of the data sets on which the null was rejected."""
        rate = self._rejections / self.n_sims
        return rate if rate.ndim else float(rate)

    @property
    def interval(self) -> tuple[Any, Any]:
        """The ends of a 95% interval for the rate."""
        k, n = self._rejections, self.n_sims
        lower, upper = stats.beta.ppf(0.025, k, n - k + 1), stats.beta.ppf(0.975, k + 1, n - k)
        return np.nan_to_num(lower, nan=0)[()], np.nan_to_num(upper, nan=1)[()]

    def summary(self) -> pd.DataFrame:
        """Return each rate with its interval."""
        columns = zip(
            ("rejection_rate", "lower", "upper"), (self.rejection_rate, *self.interval), strict=True
        )
        table = pd.DataFrame({name: np.ravel(values) for name, values in columns})
        values = [str(each.tolist()) if each.ndim else each for each in self.values]
        axes = [(self.varied, values), ("sample size", list(self.sample_sizes))]
        if not (axes := [(name, each) for name, each in axes if each]):
            return table.set_axis([self.null])
        names, levels = zip(*axes, strict=True)
        index = pd.MultiIndex.from_tuples(itertools.product(*levels), names=names)
        return table.set_axis(index if len(axes) > 1 else index.get_level_values(0))

    def _headline(self) -> str:
        return f"Rejection rate of the split test at α = {self.alpha:g}, by simulation"

    def _facts(self) -> Facts:
        table, lines = self.summary(), []
        for key, (rate, lower, upper) in table.head(40).iterrows():
            pairs = zip(table.index.names, key if isinstance(key, tuple) else [key], strict=True)
            label = ", ".join(f"{name} = {value}" for name, value in pairs if name) or "Rate"
            lines.append((label, f"{rate:.3f} (95% interval {lower:.3f} to {upper:.3f})"))
        failures = int(np.isnan(self.log_e_values).sum())
        failed = f"On {plural(failures, 'data set')} the null could not be maximised."
        return [
            ("Null", self.null),
            ("Truth", self.truth),
            *lines,
            ("Simulations", f"{self.n_sims:,} for each rate; random_seed={self.random_seed}"),
            ("Not rejected", failed if failures else ""),
        ]


@dataclass(frozen=True, repr=False, eq=False)
class MergedEvidence(Evidence):
    """The result of `merge_e_values`.

    Attributes
    ----------
    e_value, log_e_value, p_value, reject
        The evidence against all the nulls being true at once.
    log_e_values : numpy.ndarray
        The evidence that was merged.
    method : {"mean", "product"}
        How.
    """

    _axis: ClassVar[str] = "test"

    log_e_values: np.ndarray
    method: str
    alpha: float

    @property
    def log_e_value(self) -> float:  # type: ignore[override]
        """The log of the merged e-value."""
        values = self.log_e_values
        if self.method == "mean":
            return evalues.log_mean(values)
        # An infinite e-value cannot occur under the null, so it outweighs a zero.
        return math.inf if (values == math.inf).any() else float(values.sum())

    def summary(self) -> pd.DataFrame:
        """Return the e-value, the p-value and the decision as a table of one row."""
        return pd.DataFrame([self._figures()], index=[self.method])

    def _headline(self) -> str:
        return f"The {self.method} of {plural(len(self.log_e_values), 'e-value')}"

    def _facts(self) -> Facts:
        assumes = "Each study has data of its own." if self.method == "product" else ""
        return [("Null", "Every test's null is true."), *self._verdict(), ("Assumes", assumes)]
