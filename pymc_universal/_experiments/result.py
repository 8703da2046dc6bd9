"""The result of `randomization_test`."""

import math
import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_universal._core import arguments, columns, evalues
from pymc_universal._core.canvas import Axes, canvas, plot_bars, plot_null_distribution
from pymc_universal._core.columns import Label
from pymc_universal._core.result import Facts, Verdict
from pymc_universal._core.schema import Labelled, Schema, array
from pymc_universal._core.text import from_log, listed, plural, shown
from pymc_universal._experiments.shifts import Shifts

#: Rows times comparisons. With no more, the usual intervals are found before a result is saved.
QUICK_TO_INVERT = 20_000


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
    arms : tuple
        The treatment's values, in order.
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
    arms: tuple[Label, ...] | None = None
    no_interval: str | None = None  # why a shift cannot be bounded
    #: Those found so far, each as the control's number, the arm's, alpha and the two ends.
    intervals: list[tuple[int, int, float, float, float]] = field(default_factory=list)
    _shifts: Shifts | None = None  # needs the model; not saved

    guarantee = "proved"
    _FIGURES = ("statistic", "p_value", "e_value", "log_e_value", "reject", "alpha")
    _schema = Schema(
        "p_value log_e_value statistic degrees_of_freedom is_enumerated treatment design alpha "
        "random_seed arms no_interval intervals",
        simulated=array("draw"),
    )

    def _variables(self) -> dict[str, Any]:
        return {"simulated": Labelled(self.simulated, (("draw", None),))}

    @property
    def e_value(self) -> float:
        """The evidence against the null. Its mean is at most 1 if the null is true."""
        return evalues.exp(self.log_e_value)

    def interval(
        self, arm: Any = None, *, control: Any = None, alpha: float | None = None
    ) -> tuple[float, float]:
        """Bound the effect, if an arm adds the same amount to every outcome.

        The interval holds each shift that the same test, with the same assignments, does not reject
        once that shift is undone. Like the test, it does not need the model to be right.

        Parameters
        ----------
        arm : optional
            A value of the treatment. With two arms, it is by default the one that is not `control`.
        control : optional
            The arm from which the shift is measured. By default, the first in `arms`.
        alpha : float, optional
            One minus the coverage. By default, the test's. With more than two arms it is shared, so
            that the intervals against one control all hold together.

        Returns
        -------
        lower, upper : float
            In the outcome's units. They are infinite if the assignments are too few to reject at
            this level, and NaN, with a warning, if every constant shift is rejected.

        Raises
        ------
        ValueError
            If a shift means nothing, as for a count, a category or a censored outcome.
        """
        alpha = self.alpha if alpha is None else arguments.proportion("alpha", alpha)
        if self.no_interval:
            raise ValueError(f"There is no interval for a constant shift. {self.no_interval}")
        if self.arms is None:
            raise self._not_saved()
        arms = range(len(self.arms))
        if arm is None and len(arms) > 2:
            raise ValueError(
                f"`{self.treatment}` has the arms {listed(self.arms)}. Name one as `arm`."
            )
        named = None if arm is None else self._number("arm", arm)
        base = 0 if control is None else self._number("control", control)
        if named == base:
            raise ValueError(
                f"{shown(arm)} is the control. Name another `arm`, or another `control`."
            )
        lower, upper = self._interval(base, 1 - base if named is None else named, alpha)
        if math.isnan(lower):
            warnings.warn(
                "Every constant shift is rejected: the effect differs between units, in a way that "
                "the model's interactions show. For one interval, leave those out of the model.",
                stacklevel=2,
            )
        return lower, upper

    def _number(self, argument: str, given: Any) -> int:
        assert self.arms is not None
        if (label := columns.label(given)) not in self.arms:
            raise ValueError(
                f"`{argument}` is {shown(label)}, but the arms are {listed(self.arms)}."
            )
        return self.arms.index(label)

    def _interval(self, control: int, arm: int, alpha: float) -> tuple[float, float]:
        assert self.arms is not None
        for *question, lower, upper in self.intervals:
            if question == [control, arm, alpha]:
                return lower, upper
            if question == [arm, control, alpha]:
                return -upper, -lower
        if self._shifts is None:
            raise self._not_saved()
        lower, upper = self._shifts.interval(control, arm, alpha)
        if self.p_value > alpha:
            # With several arms, no one of them is said to differ unless the test has found any.
            lower, upper = float(np.fmin(lower, 0)), float(np.fmax(upper, 0))
        self.intervals.append((control, arm, alpha, lower, upper))
        return lower, upper

    def _not_saved(self) -> ValueError:
        return ValueError(
            "This interval was not saved with the result, and a file does not hold the model. Run "
            f"`randomization_test` again with random_seed={self.random_seed}. Each interval that "
            "you ask for before `save` is kept."
        )

    def to_datatree(self) -> xr.DataTree:
        """Return everything in this result as a tree, which can be attached to your own.

        Returns
        -------
        xarray.DataTree
            It has the intervals found so far, and the usual ones unless the data are large.
        """
        if self._shifts is not None and self.arms is not None:
            others = range(1, len(self.arms))
            if len(self._shifts.scorer.entry) * len(others) <= QUICK_TO_INVERT:
                for arm in others:
                    self._interval(0, arm, self.alpha)
        return super().to_datatree()

    def summary(self) -> pd.DataFrame:
        """Return the statistic, the p-value, the e-value and the decision."""
        return pd.DataFrame(self._figures(), pd.Index([self.treatment], name="treatment"))

    def _headline(self) -> str:
        return f"Test of the null: {self.treatment} changed no outcome"

    def _facts(self) -> Facts:
        directions = plural(self.degrees_of_freedom, "direction")
        count = plural(len(self.simulated), "assignment")
        drawn = f"all {count}" if self.is_enumerated else f"{count}; random_seed={self.random_seed}"
        method = ("Method", f"Randomization test, against {drawn}")
        if not len(self.simulated):
            method = (
                "Method",
                "Randomization test, by a martingale. If the propensities were all fixed before "
                "the first arm was drawn, `adaptive=False` has more power.",
            )
        return [
            self._decision(),
            ("p-value", f"{self.p_value:.3g}"),
            ("e-value", from_log(self.log_e_value)),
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
