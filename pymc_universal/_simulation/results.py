"""The results of `simulate_power` and `monte_carlo_lrt`."""

import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from pymc_universal._core import evalues
from pymc_universal._core.canvas import (
    LOG_INVERSE_P,
    Axes,
    canvas,
    legend,
    plot_null_distribution,
    threshold,
)
from pymc_universal._core.guarantees import Guarantee
from pymc_universal._core.result import MAX_SHOWN, Facts, Result, Verdict
from pymc_universal._core.schema import Dims, Labelled, Schema, array
from pymc_universal._core.text import estimate_fact, plural
from pymc_universal._fit.report import ASSUMES
from pymc_universal._simulation.tolerances import TIE


def rate_interval(count: Any, total: Any) -> tuple[Any, Any]:
    """Return the ends of Clopper and Pearson's 95% interval."""
    lower = stats.beta.ppf(0.025, count, total - count + 1)
    upper = stats.beta.ppf(0.975, count + 1, total - count)
    return np.nan_to_num(lower, nan=0)[()], np.nan_to_num(upper, nan=1)[()]


@dataclass(frozen=True, repr=False, eq=False)
class Power(Result, kind="power"):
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
    p_values : numpy.ndarray or None
        The exact p-values, which then decide; None if the test has none.
    method : str or None
        The method that `universal_test` chose; None if the split test was asked for.
    varied : str
        The variable in `vary`.
    values, sample_sizes : numpy.ndarray
        The points of the curves; empty if there is none.
    random_seed : int
        Pass this to get the same result again.
    """

    log_e_values: np.ndarray
    alpha: float
    null: str
    truth: str
    varied: str
    values: np.ndarray
    sample_sizes: np.ndarray
    random_seed: int
    method: str | None = None
    p_values: np.ndarray | None = None

    guarantee = "none"
    _schema = Schema(
        "alpha null truth varied random_seed method",
        log_e_values=array(),
        p_values=array(),
        values=array("value"),
        sample_sizes=array("sample_size"),
    )

    def _variables(self) -> dict[str, Any]:
        dims: Dims = ()
        if self.varied:
            dims += (("value", self.values if self.values.ndim == 1 else None),)
        if len(self.sample_sizes):
            dims += (("sample_size", self.sample_sizes),)
        lower, upper = self.interval
        return {
            "rejection_rate": Labelled(self.rejection_rate, dims),
            "lower": Labelled(lower, dims),
            "upper": Labelled(upper, dims),
            "log_e_values": Labelled(self.log_e_values, (*dims, ("simulation", None))),
        }

    @property
    def n_sims(self) -> int:
        """The number of data sets behind each rate."""
        return self.log_e_values.shape[-1]

    @property
    def _rejections(self) -> np.ndarray:
        if self.p_values is not None:
            return (self.p_values <= self.alpha).sum(axis=-1)
        return (self.log_e_values >= -math.log(self.alpha)).sum(axis=-1)

    @property
    def rejection_rate(self) -> Any:
        """The share of the data sets on which the null was rejected."""
        rate = self._rejections / self.n_sims
        return rate if rate.ndim else float(rate)

    @property
    def interval(self) -> tuple[Any, Any]:
        """The ends of a 95% interval for the rate."""
        return rate_interval(self._rejections, self.n_sims)

    def summary(self) -> pd.DataFrame:
        """Return each rate with its interval."""
        rates = np.reshape([self.rejection_rate, *self.interval], (3, -1))
        table = pd.DataFrame(rates.T, columns=["rejection_rate", "lower", "upper"])
        values = [str(each.tolist()) if each.ndim else each for each in self.values]
        axes = [(self.varied, values), ("sample size", list(self.sample_sizes))]
        axes = [(name, each) for name, each in axes if each]
        if not axes:
            return table.set_axis([self.null])
        names, levels = zip(*axes, strict=True)
        index = pd.MultiIndex.from_tuples(itertools.product(*levels), names=names)
        return table.set_axis(index if len(axes) > 1 else index.get_level_values(0))

    def _headline(self) -> str:
        return f"Rejection rate at α = {self.alpha:g}, by simulation"

    def _facts(self) -> Facts:
        table = self.summary()
        lines = []
        for key, (rate, lower, upper) in table.head(MAX_SHOWN).iterrows():
            pairs = zip(table.index.names, key if isinstance(key, tuple) else [key], strict=True)
            label = ", ".join(f"{name} = {value}" for name, value in pairs if name) or "Rate"
            lines.append((label, f"{rate:.3f} (95% interval {lower:.3f} to {upper:.3f})"))
        failures = int(np.isnan(self.log_e_values).sum()) if self.p_values is None else 0
        failed = f"On {plural(failures, 'data set')} the null could not be maximised."
        return [
            *lines,
            ("Null", self.null),
            ("Truth", self.truth),
            ("Method", self.method or "the split likelihood ratio"),
            ("Simulations", f"{self.n_sims:,} for each rate; random_seed={self.random_seed}"),
            ("Not rejected", failed if failures else ""),
        ]

    def _draw(self, ax: Axes) -> Axes:
        values = self.values
        sizes = self.sample_sizes
        if self.log_e_values.ndim == 1:
            scale, logs = "log e-value", self.log_e_values
            if self.p_values is not None:
                scale, logs = LOG_INVERSE_P, np.array(list(map(evalues.log_inverse, self.p_values)))
            ax = canvas(ax, f"Rejection rate {self.rejection_rate:.3g}", scale, "data sets")
            ax.hist(logs[np.isfinite(logs)], 25, color="C0", alpha=0.6)
            threshold(ax, self.alpha, vertical=True)
            return legend(ax)
        if not self.varied:
            name = "sample size"
            x = sizes
        elif values.ndim == 1:
            name = self.varied
            x = values
        else:
            name = f"{self.varied} (in the order given)"
            x = np.arange(len(values))
        ax = canvas(ax, f"Power against {self.null}", name, "rejection rate")
        order = np.argsort(x)
        lines = np.reshape([self.rejection_rate, *self.interval], (3, len(x), -1))[:, order]
        for i, (rate, lower, upper) in enumerate(np.moveaxis(lines, 2, 0)):
            label = f"{sizes[i]:,} rows" if self.log_e_values.ndim == 3 else "with its 95% interval"
            ax.plot(x[order], rate, "o-", color=f"C{i}", label=label)
            ax.fill_between(x[order], lower, upper, color=f"C{i}", alpha=0.2)
        ax.axhline(
            self.alpha, color="0.4", linestyle="--", linewidth=1, label=f"α = {self.alpha:g}"
        )
        ax.set_ylim(-0.03, 1.03)
        return legend(ax)


BASES = {
    "point": "Exact: the null is one distribution.",
    "pivot": "Exact: the statistic has one law under every member of this Gaussian linear null.",
    "bootstrap": (
        "Asymptotic only, so there is no guarantee at this sample size. The parametric bootstrap "
        "draws from the null's best fit, and its error rate may exceed α. `split_lrt` has a "
        "guarantee for this null."
    ),
}


@dataclass(frozen=True, repr=False, eq=False)
class MonteCarloResult(Verdict, kind="monte_carlo_test"):
    """The result of `monte_carlo_lrt`.

    Attributes
    ----------
    p_value : float
        One more than the simulated statistics that reach the observed one, over one more than their
        number.
    reject : bool
        Whether that is at most `alpha`.
    exact : bool
        Whether the error rate is guaranteed. If not, this is the parametric bootstrap.
    estimate : dict
        The alternative's fit to the data, for each entry that the null restricts.
    statistic : float
        Twice the log of the likelihood ratio.
    simulated : numpy.ndarray
        The same for each data set drawn from the null.
    random_seed : int
        Pass this to get the same result again.
    """

    statistic: float
    simulated: np.ndarray
    alpha: float
    null: str
    basis: str
    random_seed: int
    estimate: dict[str, float] | None = None

    _FIGURES = ("statistic", "p_value", "reject", "exact", "alpha")
    _schema = Schema("statistic alpha null basis random_seed estimate", simulated=array("draw"))

    @property
    def guarantee(self) -> Guarantee:
        """Whether the error rate is "proved", or is only the bootstrap's "asymptotic" one."""
        return "asymptotic" if self.basis == "bootstrap" else "proved"

    @property
    def exact(self) -> bool:
        """Whether the error rate is guaranteed at every sample size."""
        return self.guarantee == "proved"

    @property
    def p_value(self) -> float:  # type: ignore[override]
        """The Monte Carlo p-value. Ties within the optimiser's error count against rejecting."""
        below = int((self.simulated < self.statistic - TIE).sum())
        return (1 + len(self.simulated) - below) / (1 + len(self.simulated))

    def _facts(self) -> Facts:
        method = "Parametric bootstrap likelihood-ratio test, with no finite-sample guarantee"
        return [
            self._decision(),
            ("p-value", f"{self.p_value:.3g}"),
            estimate_fact(self.estimate),
            ("Method", "Exact Monte Carlo likelihood-ratio test" if self.exact else method),
            ("Statistic", f"{self.statistic:.4g}"),
            ("Guarantee", BASES[self.basis]),
            ASSUMES,
            ("Draws", f"{len(self.simulated):,}; random_seed={self.random_seed}"),
        ]

    def _draw(self, ax: Axes) -> Axes:
        title = f"{'Exact' if self.exact else 'Bootstrap'} p-value: {self.p_value:.3g}"
        ax = canvas(ax, title, "twice the log likelihood ratio", "data sets")
        labels = ("drawn from the null", "observed")
        return plot_null_distribution(ax, self.simulated, self.statistic, labels)
