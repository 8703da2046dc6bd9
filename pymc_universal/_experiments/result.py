"""The result of `randomization_test`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pymc_universal._core import evalues
from pymc_universal._core.canvas import Axes, canvas, plot_bars, plot_null_distribution
from pymc_universal._core.result import Facts, Verdict
from pymc_universal._core.schema import Labelled, Schema, array
from pymc_universal._core.text import from_log, plural


@dataclass(frozen=True, repr=False, eq=False)
class RandomizationResult(Verdict, kind="randomization_test"):
    """The result of `randomization_test`.

    Attributes
    ----------
    p_value : float
        The share of the assignments, the real one included, whose statistic is at least as large.
        With propensities that may have adapted, it is the reciprocal of the e-value.
    reject : bool
        Whether that is at most `alpha`.
    e_value, log_e_value : float
        Evidence that can be multiplied with another experiment's. If assignments were drawn, it
        is at most ``draws + 1``.
    statistic : float
        The studentised score statistic of the real assignment.
    simulated : numpy.ndarray
        Those of the others. There are none if the propensities may have adapted.
    degrees_of_freedom : int
        The number of directions in which the treatment enters the model.
    is_enumerated : bool
        Whether every possible assignment was used.
    random_seed : int
        Pass this to get the same result again.
    """

    p_value: float
    log_e_value: float
    statistic: float
    simulated: np.ndarray
    degrees_of_freedom: int
    is_enumerated: bool
    treatment: str
    design: str
    alpha: float
    random_seed: int

    guarantee = "proved"
    _FIGURES = ("statistic", "p_value", "e_value", "log_e_value", "reject", "alpha")
    _schema = Schema(
        "p_value log_e_value statistic degrees_of_freedom is_enumerated treatment design alpha "
        "random_seed",
        simulated=array("draw"),
    )

    def _variables(self) -> dict[str, Any]:
        return {"simulated": Labelled(self.simulated, (("draw", None),))}

    @property
    def e_value(self) -> float:
        """The evidence against the null. Its mean is at most 1 if the null is true."""
        return evalues.exp(self.log_e_value)

    def summary(self) -> pd.DataFrame:
        """Return the statistic, the p-value, the e-value and the decision."""
        return pd.DataFrame(self._figures(), pd.Index([self.treatment], name="treatment"))

    def _headline(self) -> str:
        return "Randomization test"

    def _facts(self) -> Facts:
        directions = plural(self.degrees_of_freedom, "direction")
        count = plural(len(self.simulated), "assignment")
        drawn = f"all {count}" if self.is_enumerated else f"{count}; random_seed={self.random_seed}"
        method = ("Compared with", drawn)
        if not len(self.simulated):
            method = (
                "Method",
                "A martingale. If the propensities were all fixed before the first arm was drawn, "
                "`adaptive=False` has more power.",
            )
        return [
            ("Null", f"{self.treatment} changed no outcome"),
            ("p-value", f"{self.p_value:.3g}"),
            ("e-value", from_log(self.log_e_value)),
            self._decision(),
            ("Statistic", f"{self.statistic:.4g}, in {directions}"),
            method,
            ("Assumes", f"{self.design}. The model need not be right."),
        ]

    def _draw(self, ax: Axes) -> Axes:
        title = f"{self.treatment}: p = {self.p_value:.3g}"
        if not len(self.simulated):
            return plot_bars(ax, title, ["as assigned"], [self.log_e_value], self.alpha)
        ax = canvas(ax, title, "score statistic", "assignments")
        labels = ("assigned again", "as assigned")
        return plot_null_distribution(ax, self.simulated, self.statistic, labels)
