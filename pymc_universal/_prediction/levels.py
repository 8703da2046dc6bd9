"""The `by` argument: the levels within each of which the sets are to cover."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pymc_universal._core import columns
from pymc_universal._core.columns import Label
from pymc_universal._core.text import listed, shown
from pymc_universal._model.prediction import rows
from pymc_universal._model.prediction.from_arrays import Arrays
from pymc_universal._model.prediction.regression import Regression
from pymc_universal._model.prepare import other_data
from pymc_universal._model.read import bambi


@dataclass(frozen=True)
class Levels:
    """Each row's place among the `labels`. Without `by`, there is one level.

    Attributes
    ----------
    old : numpy.ndarray
        For the rows that have outcomes. Shape (n_old,).
    new : numpy.ndarray
        Shape (n_new, 1); or (n_new, n_categories), if the levels are the outcome's own.
    """

    name: str | None
    labels: list[Label | None]
    old: np.ndarray
    new: np.ndarray

    @classmethod
    def read(cls, by: Any, regression: Regression, new_data: Any, index: pd.Index) -> "Levels":
        """Look up the column in the model's data and in the new rows."""
        (outcome,) = regression.likelihood.outcomes
        if by is None:
            return cls(None, [None], np.zeros(len(outcome), int), np.zeros((len(index), 1), int))
        if not isinstance(name := getattr(by, "name", by), str):
            raise TypeError("`by` must be the name of one `pm.Data`, or of a Bambi model's column.")
        if name in _outcome_names(regression):
            if not (categories := regression.categories):
                raise ValueError(
                    f"`by` names `{name}`, which is the outcome, and is not known for a new row. "
                    "Name a covariate. Only a categorical outcome can be covered by its own levels."
                )
            every = np.tile(np.arange(len(categories)), (len(index), 1))
            return cls(name, list(categories), outcome.values.astype(int), every)

        column = other_data.column(regression.model, "by", name)
        if np.shape(column) != (regression.old_rows.count,):
            raise ValueError(
                f"`by` names `{name}`, which has shape {np.shape(column)}, and not one value for "
                f"each of the {regression.old_rows.count:,} rows."
            )
        old = columns.series(name, pd.Series(column).iloc[outcome.columns[0]])
        codes, distinct = pd.factorize(old, sort=True)
        labels: list[Label | None] = [columns.label(each) for each in distinct]
        given = rows.as_columns(new_data)[0]
        if name not in given:
            raise ValueError(f"`new_data` lacks `{name}`, which `by` names.")
        values = given[name] if np.ndim(given[name]) else [given[name]] * len(index)
        rows.check_present(name, np.asarray(values, object), index)
        wanted = [columns.label(each) for each in columns.series(name, values, len(index))]
        places = pd.Index(labels, dtype=object).get_indexer(pd.Index(wanted, dtype=object))
        if (places < 0).any():
            row = int(places.argmin())
            raise ValueError(
                f"`{name}` is {shown(wanted[row])} in row {index[row]} of `new_data`, which is an "
                f"unseen level: the model's data have {listed(labels)}. `by` needs old rows of "
                "each level. For a number, name a column that cuts it into bands."
            )
        return cls(name, labels, codes, places[:, None])

    def where(self, level: int) -> str:
        """Name a level's rows, for a message."""
        if self.name is None:
            return ""
        return f" in which `{self.name}` is {shown(self.labels[level])}"


def _outcome_names(regression: Regression) -> set[str]:
    if isinstance(regression.covariates, Arrays):
        return {regression.name, *regression.covariates.outcomes}
    names = bambi.response_term(regression.model).term.var_names
    return set(names) - {bambi.trials_column(regression.model)}
