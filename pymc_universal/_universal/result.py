"""The result of `universal_test`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from pymc_universal._core import evalues
from pymc_universal._core.canvas import LOG_INVERSE_P, Axes, plot_bars
from pymc_universal._core.result import Evidence, Facts
from pymc_universal._core.schema import Labelled, Schema
from pymc_universal._core.text import estimate_fact, from_log, p_value_text, widened_fact
from pymc_universal._fit.report import ASSUMES, REPORT, SMOOTHING, HasReport, ModelReport
from pymc_universal._fit.smoothing import Smoothing


@dataclass(frozen=True, repr=False, eq=False)
class UniversalResult(Evidence, HasReport, kind="universal_test"):
    """The result of `universal_test`.

    Attributes
    ----------
    p_value : float
        The exact p-value, if the null has one; otherwise ``min(1, 1 / e_value)``.
    reject : bool
        Whether that is at most `alpha`.
    e_value, log_e_value : float
        An e-value against the null, and its log. It can be merged with others. Beside an exact
        p-value it plays no part in the decision. If no rows can be held out, it is 1 / (2√p).
    method : str
        The method that decided, in words.
    reason : str
        Why it was chosen.
    widened : str or None
        Why the p-value was raised to the sandwich's, if it was.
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
    exact_p_value: float | None = None
    widened: str | None = None
    claim: str | None = None  # what a rejection shows, if the user's question is put that way
    # These need the model, so they are not saved.
    _at: Callable[[Mapping[Any, Any]], float] | None = None
    _p_value_at: Callable[[Mapping[Any, Any]], float] | None = None

    _schema = Schema(
        "log_e_value alpha method null alternative estimate random_seed reason "
        "exact_p_value widened claim",
        report=REPORT,
        smoothing=SMOOTHING,
    )

    @property
    def p_value(self) -> float:  # type: ignore[override]
        """The smallest level at which the null would be rejected."""
        return super().p_value if self.exact_p_value is None else self.exact_p_value

    @property
    def reject(self) -> bool:
        """Whether the p-value is at most `alpha`."""
        return super().reject if self.exact_p_value is None else self.exact_p_value <= self.alpha

    def p_value_at(self, point: Mapping[Any, Any]) -> float:
        """Return the p-value against one member of the null. `p_value` is never below it.

        Parameters
        ----------
        point : dict
            A value for each parameter of the null's likelihood. Those that the null fixes may be
            left out.

        Returns
        -------
        float
            A p-value against that one distribution.
        """
        if self._p_value_at is None:
            return evalues.p_value(self.log_e_value_at(point))
        return self._p_value_at(point)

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
        return f"Test that {self.claim}" if self.claim else super()._headline()

    def _decision(self, null: str = "the null") -> tuple[str, str]:
        if not self.claim:
            return super()._decision(null)
        if self.reject:
            return "Decision", f"That is shown, at α = {self.alpha:g}: the null is rejected."
        return "Decision", f"That is not shown at α = {self.alpha:g}, and nor is the opposite."

    def _facts(self) -> Facts:
        method = self.method[0].upper() + self.method[1:]
        smoothed = "The likelihood was smoothed to keep it bounded." if self.smoothing else ""
        return [
            *self._verdict(),
            estimate_fact(self.estimate),
            widened_fact(self.widened),
            ("Null", self.null if self.claim else ""),
            ("Alternative", self.alternative),
            ("Method", f"{method}; random_seed={self.random_seed}"),
            ASSUMES,
            ("Smoothing", smoothed),
            *self.report.facts(self.exact_p_value is not None),
        ]

    def _verdict(self, null: str = "the null") -> Facts:
        if self.exact_p_value is None:
            return super()._verdict(null)
        return [
            self._decision(null),
            ("p-value", p_value_text(self.exact_p_value)),
            ("e-value", f"{from_log(self.log_e_value)} (for merging; the p-value decides)"),
        ]

    def _draw(self, ax: Axes) -> Axes:
        title = f"Evidence against {self.null}"
        if self.exact_p_value is None:
            labels = [f"e-value {from_log(self.log_e_value)}"]
            return plot_bars(ax, title, labels, [self.log_e_value], self.alpha)
        labels = [f"p-value {p_value_text(self.exact_p_value)}"]
        ax = plot_bars(ax, title, labels, [evalues.log_inverse(self.exact_p_value)], self.alpha)
        ax.set_xlabel(LOG_INVERSE_P)
        return ax
