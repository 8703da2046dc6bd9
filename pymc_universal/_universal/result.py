"""The result of `universal_test`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from pymc_universal._core.canvas import Axes, plot_bars
from pymc_universal._core.result import Evidence, Facts
from pymc_universal._core.schema import Labelled, Schema
from pymc_universal._core.text import estimate_fact, from_log
from pymc_universal._fit.report import ASSUMES, REPORT, SMOOTHING, HasReport, ModelReport
from pymc_universal._fit.smoothing import Smoothing


@dataclass(frozen=True, repr=False, eq=False)
class UniversalResult(Evidence, HasReport, kind="universal_test"):
    """The result of `universal_test`.

    Attributes
    ----------
    e_value, log_e_value, p_value : float
        The evidence against the null, its log, and ``min(1, 1 / e_value)``.
    reject : bool
        Whether the e-value reaches ``1 / alpha``.
    method : str
        The e-value that was used, in words.
    reason : str
        Why it was chosen.
    null, alternative : str
        What was tested, in words.
    estimate : dict
        The full model's fit to all the data, for each entry that the null restricts; or for every
        parameter, if the null is a second model.
    maximum : {"proved", "searched"}
        Whether the null's best member is known to be the best, or was searched for.
    random_seed : int
        Pass this to get the same result again.
    """

    log_e_value: float
    alpha: float
    method: str
    null: str
    alternative: str
    estimate: dict[str, float]
    report: ModelReport
    smoothing: Smoothing | None
    random_seed: int
    reason: str = ""
    _at: Callable[[Mapping[Any, Any]], float] | None = None  # needs the model, so it is not saved

    _schema = Schema(
        "log_e_value alpha method null alternative estimate random_seed reason",
        report=REPORT,
        smoothing=SMOOTHING,
    )

    def log_e_value_at(self, point: Mapping[Any, Any]) -> float:
        """Return the evidence against one member of the null. `log_e_value` is never above it.

        Parameters
        ----------
        point : dict
            A value for each parameter of the null's likelihood. Those that the null fixes may be
            left out.

        Returns
        -------
        float
            The log of an e-value against that one distribution.
        """
        if self._at is None:
            raise ValueError(
                "A loaded result has no model, so it cannot test a point. Call `universal_test` "
                f"again with `random_seed={self.random_seed}`."
            )
        return self._at(point)

    def _variables(self) -> dict[str, Any]:
        estimate = Labelled(list(self.estimate.values()), (("entry", list(self.estimate)),))
        return {"estimate": estimate}

    def _headline(self) -> str:
        return "Universal test"

    def _facts(self) -> Facts:
        method = self.method[0].upper() + self.method[1:]
        smoothed = "The likelihood was smoothed to keep it bounded." if self.smoothing else ""
        return [
            ("Null", self.null),
            ("Alternative", self.alternative),
            estimate_fact(self.estimate),
            *self._verdict(),
            ("Method", f"{method}; random_seed={self.random_seed}"),
            ASSUMES,
            ("Smoothing", smoothed),
            *self.report.facts(),
        ]

    def _draw(self, ax: Axes) -> Axes:
        labels = [f"e-value {from_log(self.log_e_value)}"]
        title = f"Evidence against {self.null}"
        return plot_bars(ax, title, labels, [self.log_e_value], self.alpha)
