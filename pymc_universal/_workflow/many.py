"""Several e-values at once."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from pymc_universal._core import arguments, evalues
from pymc_universal._core.canvas import Axes, canvas, plot_combination
from pymc_universal._core.guarantees import Guarantee, asymptotic_fact, weakest
from pymc_universal._core.result import Evidence, Facts, Result
from pymc_universal._core.schema import Schema, array
from pymc_universal._core.text import plural, shown
from pymc_universal._core.tolerances import LOG_ROUNDING
from pymc_universal._experiments.result import RandomizationResult


@dataclass(frozen=True, repr=False, eq=False)
class MergedEvidence(Evidence, kind="merged_evidence"):
    """The result of `merge_e_values`.

    Attributes
    ----------
    e_value, log_e_value, p_value, reject
        The evidence against all the nulls being true at once.
    log_e_values : numpy.ndarray
        The evidence that was merged.
    method : {"mean", "product"}
        How.
    guarantee : str
        The weakest of those of the results that were merged. That of a plain number is not known,
        and counts as "none".
    """

    log_e_values: np.ndarray
    method: str
    alpha: float
    guarantee: Guarantee = field(default="none", kw_only=True)

    _schema = Schema("method alpha guarantee", log_e_values=array("test"))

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
        return [
            *self._verdict(),
            ("Null", "Every test's null is true."),
            ("Assumes", assumes),
            asymptotic_fact(self.guarantee),
        ]

    def _draw(self, ax: Axes) -> Axes:
        ax = canvas(ax, "Merged evidence", "test", "log e-value")
        names = ("one test", self.method)
        return plot_combination(ax, self.log_e_values, self.log_e_value, self.alpha, names)


def e_bh(e_values: Iterable[Any], *, alpha: float = 0.05) -> Any:
    """Choose discoveries among many tests, with a false discovery rate of at most `alpha`.

    This is the e-BH procedure of Wang and Ramdas (2022). It holds under any dependence between
    the tests.

    Parameters
    ----------
    e_values : list, array, Series or dict
        E-values, or results that have one. A sequential result gives its last.
    alpha : float, default 0.05
        The bound on the expected share of discoveries that are false.

    Returns
    -------
    pandas.Series or numpy.ndarray of bool
        Marks the discoveries, in the order given. A dict or a Series gives a Series with its
        labels.

    References
    ----------
    Wang and Ramdas (2022). "False discovery rate control with e-values". JRSS B.

    Examples
    --------
    >>> import pymc_universal as pu
    >>> pu.e_bh([90, 0.5, 45, 25]).tolist()
    [True, False, True, False]
    """
    alpha = arguments.proportion("alpha", alpha)
    logs = _logs(_items(e_values))
    thresholds = np.log(logs.size / (alpha * np.arange(1, logs.size + 1))) - LOG_ROUNDING
    passing = np.sort(logs, axis=None)[::-1] >= thresholds
    found = logs >= thresholds[passing][-1] if passing.any() else np.zeros(logs.shape, dtype=bool)
    if isinstance(e_values, pd.Series):
        return pd.Series(found, e_values.index, name="discovery")
    if isinstance(e_values, Mapping):
        return pd.Series(found, list(e_values), name="discovery")
    return found


def merge_e_values(
    e_values: Iterable[Any], *, method: str = "mean", alpha: float = 0.05
) -> MergedEvidence:
    """Merge e-values into one, against all their nulls being true at once.

    Parameters
    ----------
    e_values : list, array, Series or dict
        E-values, or results that have one. Include every test that you ran.
    method : {"mean", "product"}, default "mean"
        The mean is valid always, even for tests of the same data. The product is stronger, and
        valid only for independent studies.
    alpha : float, default 0.05
        The level of the test.

    Returns
    -------
    MergedEvidence
        The e-value, the p-value and the decision.

    Examples
    --------
    >>> import pymc_universal as pu
    >>> pu.merge_e_values([4, 6], method="product").reject
    True
    """
    alpha = arguments.proportion("alpha", alpha)
    items = _items(e_values).ravel()
    logs = _logs(items)
    arguments.choice("method", method, ("mean", "product"))
    if not len(logs):
        raise ValueError("`e_values` is empty.")
    guarantee = weakest(each.guarantee if isinstance(each, Result) else "none" for each in items)
    return MergedEvidence(logs, method, alpha, guarantee=guarantee)


def _items(e_values: Any) -> np.ndarray:
    """Read the argument as an array of numbers and results, with NaN where it is masked."""
    if not isinstance(e_values, Iterable) or isinstance(e_values, str):
        raise TypeError(f"`e_values` must be a list of e-values or results, not {shown(e_values)}.")
    items = e_values.values() if isinstance(e_values, Mapping) else e_values
    objects = np.array(items if hasattr(items, "shape") else list(items), dtype=object)
    if np.ma.isMaskedArray(items):
        objects[np.ma.getmaskarray(items)] = math.nan
    return objects


def _logs(items: np.ndarray) -> np.ndarray:
    return np.reshape([_log(i, item) for i, item in enumerate(items.flat)], items.shape)


def _log(position: int, item: Any) -> float:
    if isinstance(item, Evidence | RandomizationResult):
        return item.log_e_value
    if isinstance(item, Result):
        raise TypeError(f"The {type(item).__name__} at position {position} has no e-value.")
    value = float(arguments.floats("An e-value", item))
    if not value >= 0:
        raise ValueError(
            f"`e_values` has {value} at position {position}. Pass e-values, not their logs."
        )
    return math.log(value) if value else -math.inf
