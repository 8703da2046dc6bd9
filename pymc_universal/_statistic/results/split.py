"""The results of the split test and of a maximum-likelihood fit."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pymc_universal._model.null import listed
from pymc_universal._model.parameters import Point
from pymc_universal._numerics import evalues
from pymc_universal._numerics.splits import Splits
from pymc_universal._statistic.results.base import Evidence, Facts, Result, from_log, plural
from pymc_universal._statistic.results.handling import Handling, HasHandling, smoothing_fact
from pymc_universal._statistic.smoothing import Smoothing

RULES = {
    "mean": "",
    "exchangeable": "Reject if the mean of the first k splits reaches the threshold, for any k.",
    "randomized": "Reject if the e-value reaches the threshold times a uniform random number.",
}


def _bounds_fact(at_bounds: tuple[str, ...]) -> tuple[str, str]:
    text = (
        f"The fit rests on {listed(at_bounds)}, a bound set by a prior. Widen the prior if "
        "you did not mean it."
    )
    return "Prior bounds", text if at_bounds else ""


@dataclass(frozen=True, repr=False, eq=False)
class SplitResult(Evidence, HasHandling):
    """The result of `split_lrt`.

    Attributes
    ----------
    e_value, log_e_value : float
        The mean of the splits' e-values, and its log.
    p_value : float
        The smaller of 1 and ``1 / e_value``.
    reject : bool
        The decision at level `alpha`.
    alpha : float
        The level.
    null, alternative, estimator : str
        What was tested, in words.
    null_space : tuple of str
        The range of each variable over which the null was maximised.
    at_bounds : tuple of str
        Bounds of priors that the null's fit reached. It goes past those that it can.
    maximum : {"proved", "searched"}
        Whether the null's likelihood is known to have one peak, or the highest was searched for.
    splits : sequence of numpy.ndarray
        The D0 indices of each split.
    log_e_values, log_numerators, log_denominators : numpy.ndarray
        One entry a split.
    estimates, null_estimates : tuple of dict
        For each split, the estimate from D1 and the null's best fit to D0.
    diagnostics : pandas.DataFrame
        For each split: the null fit's `starts`, the distinct `peaks` that they reached, the
        `slack` in nats added to the best, and the `r_hat` and `ess` of any posterior draws.
    random_seed : int
        Pass this to get the same result again.
    smoothing : Smoothing or None
        The smoothing that was used, if any.
    bandwidths : numpy.ndarray
        The smallest bandwidth of each split, if there was smoothing.
    integrated : tuple of str
        The group effects that were integrated out.
    rule : str
        The decision rule, which sets `reject` and `p_value` but never the e-value.
    """

    log_e_value: float
    alpha: float
    null: str
    alternative: str
    estimator: str
    null_space: tuple[str, ...]
    at_bounds: tuple[str, ...]
    splits: Splits
    log_numerators: np.ndarray
    log_denominators: np.ndarray
    estimates: tuple[Point, ...]
    null_estimates: tuple[Point, ...]
    diagnostics: pd.DataFrame
    random_seed: int
    smoothing: Smoothing | None
    bandwidths: np.ndarray
    handling: Handling
    rule: str
    log_evidence: float
    relaxed: bool

    @property
    def _log_evidence(self) -> float:
        return self.log_evidence

    @property
    def log_e_values(self) -> np.ndarray:
        """The log e-value of each split."""
        return evalues.log_ratio(self.log_numerators, self.log_denominators)

    def summary(self) -> pd.DataFrame:
        """Return the e-value, the p-value and the decision as a table of one row."""
        return pd.DataFrame([self._figures() | {"n_splits": len(self.splits)}], index=[self.null])

    def _headline(self) -> str:
        return "Split likelihood-ratio test"

    def _facts(self) -> Facts:
        unbounded = int((self.log_denominators == np.inf).sum())
        splits = (
            f"{len(self.splits):,}, with {len(self.splits[0]):,} of {self.splits.n_units:,} units "
            f"in D0; estimator: {self.estimator}; random_seed={self.random_seed}"
        )
        no_evidence = f"{plural(unbounded, 'split')} had too few rows to settle the null's maximum."
        return [
            ("Null", self.null),
            ("Null space", listed(self.null_space) or "one distribution"),
            ("Alternative", self.alternative),
            *self._verdict(),
            ("Splits", splits),
            ("Split noise", self._noise()),
            ("Rule", RULES[self.rule]),
            ("Denominator", "The user's upper bound." if self.relaxed else ""),
            smoothing_fact(self.smoothing, self.bandwidths),
            *self.handling.facts(),
            ("Counted as 0", no_evidence if unbounded else ""),
            _bounds_fact(tuple(b for b in self.at_bounds if b not in self.handling.lifted)),
        ]

    def _noise(self) -> str:
        values = self.log_e_values
        if len(values) == 1:
            return "Unknown from one split."
        means = evalues.resampled_means(values, np.random.default_rng(0))
        low, high = np.quantile(means, [0.05, 0.95], method="nearest")
        agree = np.mean(
            (means >= -math.log(self.alpha)) == (self.log_e_value >= -math.log(self.alpha))
        )
        return (
            f"Single splits gave log e from {values.min():.3g} to {values.max():.3g}. Resampling "
            f"them moves the e-value between {from_log(low)} and {from_log(high)} (90% range), "
            f"on the same side of the threshold {agree:.0%} of the time."
        )


@dataclass(frozen=True, repr=False, eq=False)
class MLEResult(Result, HasHandling):
    """The result of `fit_mle`.

    Attributes
    ----------
    log_likelihood : float
        The supremum of the log-likelihood of all the data.
    point : dict
        Where it is reached, or approached.
    null : str
        What was fitted, in words.
    null_space : tuple of str
        The range of each variable that was searched.
    at_bounds : tuple of str
        Bounds of priors on which the fit rests.
    n_starts, n_peaks : int
        The climbs that were made, and the distinct peaks that they reached.
    slack : float
        The nats added to the best value for what may be left to gain, and for rounding.
    """

    log_likelihood: float
    point: Point
    null: str
    null_space: tuple[str, ...]
    at_bounds: tuple[str, ...]
    n_starts: int
    n_peaks: int
    slack: float
    handling: Handling

    def summary(self) -> pd.DataFrame:
        """Return the estimate, one row an entry."""
        entries = {
            name + (str(list(index)) if index else ""): np.asarray(values)[index]
            for name, values in self.point.items()
            for index in np.ndindex(np.shape(values))
        }
        return pd.DataFrame({"estimate": entries})

    def _headline(self) -> str:
        return "Maximum-likelihood fit"

    def _facts(self) -> Facts:
        point = [f"{name} = {value:.6g}" for name, value in self.summary()["estimate"].items()]
        return [
            ("Model", self.null),
            ("Space", listed(self.null_space) or "one distribution"),
            ("Log-likelihood", f"{self.log_likelihood:.4f}"),
            ("Estimate", listed(point)),
            ("Search", f"{plural(self.n_starts, 'start')} reached {plural(self.n_peaks, 'peak')}"),
            *self.handling.facts(),
            _bounds_fact(self.at_bounds),
        ]
