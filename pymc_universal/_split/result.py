"""The result of `split_lrt`."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from pymc_universal._core import evalues
from pymc_universal._core.canvas import Axes, canvas, plot_combination
from pymc_universal._core.guarantees import Guarantee
from pymc_universal._core.result import Evidence, Facts
from pymc_universal._core.schema import (
    POINTS,
    Dims,
    Schema,
    array,
    by_split,
    labelled_points,
    table,
)
from pymc_universal._core.splits import Splits
from pymc_universal._core.text import estimate_fact, from_log, listed, plural
from pymc_universal._fit.report import (
    ASSUMES,
    BY_SPLITS,
    HasReport,
    ModelReport,
    _bounds_fact,
    smoothing_fact,
)
from pymc_universal._fit.smoothing import Smoothing
from pymc_universal._likelihood.parameters import Point

MIN_SPLITS_FOR_NOISE = 5  # resampling fewer says little of what other splits would give
N_RESAMPLES = 200
RULES = {
    "mean": "",
    "exchangeable": "Reject if the mean of the first k splits reaches the threshold, for any k.",
    "randomized": "Reject if the e-value reaches the threshold times a uniform random number.",
}


@dataclass(frozen=True, repr=False, eq=False)
class SplitResult(Evidence, HasReport, kind="split_test"):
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
    estimate : dict
        The median of the fits to D1, for each entry that the null restricts.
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
    report: ModelReport
    rule: str
    log_evidence: float
    relaxed: bool
    dims: dict[str, Dims] = field(default_factory=dict)
    null_dims: dict[str, Dims] = field(default_factory=dict)
    estimate: dict[str, float] | None = None

    _schema = Schema(
        "log_e_value alpha null alternative estimator null_space at_bounds random_seed rule "
        "log_evidence relaxed dims null_dims estimate",
        log_numerators=array("split"),
        log_denominators=array("split"),
        estimates=POINTS,
        null_estimates=POINTS,
        diagnostics=table("split"),
        **BY_SPLITS,
    )

    def _variables(self) -> dict[str, Any]:
        return {
            "log_e_values": by_split(self.log_e_values),
            **labelled_points("estimates", self.estimates, self.dims),
            **labelled_points("null_estimates", self.null_estimates, self.null_dims),
        }

    @property
    def guarantee(self) -> Guarantee:
        """That of the null's maximum; or "none" for a user's bound, which cannot be verified."""
        return "none" if self.relaxed else self.report.guarantee

    @property
    def _log_evidence(self) -> float:
        return self.log_evidence

    @property
    def log_e_values(self) -> np.ndarray:
        """The log e-value of each split."""
        return evalues.log_ratio(self.log_numerators, self.log_denominators)

    def summary(self) -> pd.DataFrame:
        """Return the e-value, the p-value and the decision as a table of one row."""
        return super().summary().assign(n_splits=len(self.splits))

    def _facts(self) -> Facts:
        unbounded = int((self.log_denominators == np.inf).sum())
        splits = (
            f"{len(self.splits):,}, with {len(self.splits[0]):,} of {self.splits.n_units:,} units "
            f"in D0; estimator: {self.estimator}; random_seed={self.random_seed}"
        )
        no_evidence = f"{plural(unbounded, 'split')} had too few rows to settle the null's maximum."
        return [
            *self._verdict(),
            estimate_fact(self.estimate, "from the fits to D1"),
            ("Null space", listed(self.null_space) or "one distribution"),
            ("Alternative", self.alternative),
            ("Method", "Split likelihood-ratio test"),
            ("Splits", splits),
            ("Split noise", self._noise()),
            ("Rule", RULES[self.rule]),
            ("Denominator", "The user's upper bound." if self.relaxed else ""),
            smoothing_fact(self.smoothing, self.bandwidths),
            ASSUMES,
            *self.report.facts(),
            ("Counted as 0", no_evidence if unbounded else ""),
            _bounds_fact(tuple(b for b in self.at_bounds if b not in self.report.lifted)),
        ]

    def _noise(self) -> str:
        values = self.log_e_values
        if len(values) == 1:
            return "Unknown from one split."
        if len(values) < MIN_SPLITS_FOR_NOISE:
            return f"Unknown from {len(values)} splits. It is shown from {MIN_SPLITS_FOR_NOISE} on."
        # A bootstrap of the splits shows how another set of them might have moved the mean.
        draws = np.random.default_rng(0).choice(values, (N_RESAMPLES, len(values)))
        means = logsumexp(draws, axis=1) - math.log(len(values))
        low, high = np.quantile(means, [0.05, 0.95], method="nearest")
        level = -math.log(self.alpha)
        agree = np.mean((means >= level) == (self.log_e_value >= level))
        return (
            f"Single splits gave log e from {values.min():.3g} to {values.max():.3g}. Resampling "
            f"them moves the e-value between {from_log(low)} and {from_log(high)} (90% range), "
            f"on the same side of the threshold {agree:.0%} of the time."
        )

    def _draw(self, ax: Axes) -> Axes:
        ax = canvas(ax, f"Evidence against {self.null}", "split", "log e-value")
        names = ("one split", "mean e-value")
        return plot_combination(ax, self.log_e_values, self.log_e_value, self.alpha, names)
