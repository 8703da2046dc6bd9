"""The result of `summary`."""

import html
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pymc_universal._check.result import ModelCheck
from pymc_universal._core import evalues
from pymc_universal._core.canvas import Axes, legend
from pymc_universal._core.guarantees import Guarantee, weakest
from pymc_universal._core.result import LINE_WIDTH, MAX_SHOWN, Facts, Result
from pymc_universal._core.schema import Labelled, Schema, array
from pymc_universal._core.text import coverage, from_log, listed, p_value_text, plural
from pymc_universal._sets.plots import posterior_intervals
from pymc_universal._sets.result import ConfidenceSet

BESIDE = 0.22  # of a line, by which the posterior's interval is drawn below the set


@dataclass(frozen=True, repr=False, eq=False)
class Summary(Result, kind="summary"):
    """The result of `summary`.

    Attributes
    ----------
    terms : pandas.DataFrame
        For each variable, the test that all its entries are 0.
    sets : ConfidenceSet
        The sets behind the intervals.
    check : ModelCheck or None
        The result of `check_model`; None if the model cannot be checked.
    log_e_values : numpy.ndarray
        Each entry's evidence against 0; NaN where 0 means nothing.
    term_log_e_values : dict
        The same for each whole variable.
    p_values, term_p_values : numpy.ndarray and dict, or None
        The p-values beside them. None in a file that has only e-values.
    posterior : numpy.ndarray or None
        The lower end, the median and the upper end of each entry's posterior.
    unchecked : str
        Why there is no check.
    """

    sets: ConfidenceSet
    log_e_values: np.ndarray
    term_log_e_values: dict[str, float]
    unchecked: str
    check: ModelCheck | None = None
    posterior: np.ndarray | None = None
    terms_guarantee: Guarantee = "searched"  # the cautious value, for files that lack it
    p_values: np.ndarray | None = None
    term_p_values: dict[str, float] | None = None

    _schema = Schema(
        "term_log_e_values unchecked terms_guarantee term_p_values",
        p_values=array("row"),
        sets=ConfidenceSet._schema.of(ConfidenceSet),
        log_e_values=array("row"),
        check=ModelCheck._schema.of(ModelCheck),
        posterior=array("row"),
    )

    @property
    def alpha(self) -> float:
        """The level."""
        return self.sets.alpha

    @property
    def guarantee(self) -> Guarantee:
        """The weakest of those of the sets, the tests of whole variables, and the check."""
        parts = [self.sets] if self.check is None else [self.sets, self.check]
        return weakest([self.terms_guarantee, *(each.guarantee for each in parts)])

    def summary(self) -> pd.DataFrame:
        """Return each entry's estimate, interval, and p-value and e-value against 0."""
        table = self.sets.summary().drop(columns="set")
        if self.p_values is not None:
            table["p_value"] = self.p_values
        table["e_value"] = [
            math.nan if math.isnan(log) else evalues.exp(log) for log in self.log_e_values
        ]
        if self.posterior is not None:
            table[["posterior_lower", "posterior_median", "posterior_upper"]] = self.posterior
        return table

    @property
    def terms(self) -> pd.DataFrame:
        """The test that all the entries of a variable are 0, for each variable that has one."""
        p_values = {name: evalues.p_value(log) for name, log in self.term_log_e_values.items()}
        p_values |= self.term_p_values or {}
        rows = {
            name: (
                len(self.sets.variables[name].labels),
                evalues.exp(log),
                p_values[name],
                p_values[name] <= self.alpha,
            )
            for name, log in self.term_log_e_values.items()
        }
        columns = ["entries", "e_value", "p_value", "reject"]
        return pd.DataFrame(list(rows.values()), list(rows), columns)

    def _variables(self) -> dict[str, Any]:
        table = self.summary()
        return {key: Labelled(table[key], (("entry", table.index),)) for key in table}

    def _headline(self) -> str:
        return f"Estimates, {coverage(self.alpha)} intervals, and tests against 0"

    def _shown(self) -> pd.DataFrame:
        table = self.summary().map("{:.4g}".format)
        table["lower"] = table["lower"].replace(f"{np.finfo(float).tiny:.4g}", "above 0")
        if self.p_values is not None:
            table["p_value"] = ["" if math.isnan(p) else p_value_text(p) for p in self.p_values]
        table["e_value"] = ["" if math.isnan(log) else from_log(log) for log in self.log_e_values]
        if self.posterior is not None:
            table = table.loc[:, :"e_value"]
            table["posterior"] = [f"{m:.3g} [{a:.3g}, {b:.3g}]" for a, m, b in self.posterior]
        if wald := self.sets.large_sample:
            ends = {label: f"[{low:.3g}, {high:.3g}]" for label, (low, high) in wald.items()}
            table["large-sample"] = [ends.get(label, "") for label in table.index]
        return table.head(MAX_SHOWN)

    def _facts(self) -> Facts:
        alpha = self.alpha
        count = len(self.log_e_values)
        whole = [
            f"{name}: p-value {p_value_text(term.p_value)}"
            for name, term in self.terms.iterrows()
            if term.entries > 1
        ]
        reading = f"A p-value of {alpha:g} or less rules out 0. The e-values are for merging."
        if self.p_values is None:
            reading = f"An e-value of {1 / alpha:g} or more rules out 0 at α = {alpha:g}."
        adjusted = (
            "The intervals hold all at once, and the tests are adjusted for the "
            f"{plural(count, 'row')}: the chance of any false finding in the table is at most "
            f"{alpha:g}.{' The same holds among the whole terms.' if whole else ''}"
        )
        separate = "Each interval and each test holds on its own, with no adjustment."
        shapes = self.sets.summary()["set"]
        irregular = list(shapes.index[shapes.str.contains("disconnected|empty")])
        gaps = f"{listed(irregular)}. See `sets.pieces`." if irregular else ""
        return [
            ("…", "See `summary()` for the rest." if count > MAX_SHOWN else ""),
            ("Reading", reading),
            *self.sets._caveats(),
            self.sets.report.scale_fact(),
            ("Whole terms", "; ".join(whole)),
            ("Multiplicity", separate if self.sets.separate else adjusted),
            ("Not intervals", gaps),
            ("Model check", self._verdict()),
            ("Seed", f"random_seed={self.sets.random_seed}"),
        ]

    def _verdict(self) -> str:
        if self.check is None:
            return f"Not made, and the table assumes that the model is right. {self.unchecked}"
        evidence = f"e-value {from_log(self.check.log_e_value)}"
        if self.check.is_powerless:
            return f"{self.check._no_power} The table assumes that the model is right."
        if not self.check.reject:
            return f"No fault found ({evidence}). The table assumes that the model is right."
        first = self.check.failed[0]
        return (
            f"The model is rejected ({evidence}), so the table is not to be trusted. "
            f"{self.check.findings[first].advice}"
        )

    def __repr__(self) -> str:
        headline, facts = super().__repr__().split("\n", 1)
        return f"{headline}\n{self._shown().to_string(line_width=LINE_WIDTH)}\n\n{facts}"

    def _repr_html_(self) -> str:
        end = f"{html.escape(self._headline())}</strong>"
        return super()._repr_html_().replace(end, end + self._shown().to_html(), 1)

    def _draw(self, ax: Axes) -> Axes:
        ax = self.sets.plot(ax=ax)
        if self.posterior is not None:
            posterior_intervals(ax, np.arange(len(self.posterior)) + BESIDE, self.posterior)
        return legend(ax)
