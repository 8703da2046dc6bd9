"""The covariate that is varied, and the values that it is given."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from pymc_universal._core import arguments
from pymc_universal._core.columns import label
from pymc_universal._core.text import listed, shown
from pymc_universal._model.prediction.from_arrays import Arrays
from pymc_universal._model.prediction.regression import Regression
from pymc_universal._model.prepare import other_data

STEP = 1e-4  # standard deviations, over which a slope is measured


@dataclass(frozen=True)
class Column:
    """A Bambi model's column, a `pm.Data`, or one column of a `pm.Data` that is a matrix.

    Attributes
    ----------
    name : str
        What the user calls it.
    array, position : str and int
        The covariate that holds it, and its place among that one's columns.
    values : numpy.ndarray
        Shape (n_rows,).
    is_factor : bool
        Whether its values are levels.
    """

    name: str
    array: str
    position: int
    values: np.ndarray
    is_factor: bool


def columns_of(regression: Regression) -> list[Column]:
    """List the columns that the mean reads."""
    covariates, found = regression.covariates, []
    for name in covariates.needed:
        table = covariates.column(name)
        table = table.reshape(len(table), -1)
        names = [name]
        if table.shape[1] > 1 and isinstance(covariates, Arrays):
            names = [f"{name}[{each}]" for each in _column_labels(covariates, name, table.shape[1])]
        is_factor = name in covariates.levels
        found += [Column(each, name, j, table[:, j], is_factor) for j, each in enumerate(names)]
    return found


def _column_labels(covariates: Arrays, name: str, count: int) -> list[Any]:
    dims = covariates.model_graph.dims.get(name, ())
    dim = dims[1 - covariates.axes[name]] if len(dims) == 2 else None
    labels = covariates.coords.get(dim or "")
    return list(range(count) if labels is None else labels)


def find(regression: Regression, columns: list[Column], name: str) -> Column:
    """Look up a column. One of a matrix may go by its label alone."""
    found = [each for each in columns if each.name == name]
    found = found or [each for each in columns if each.name == f"{each.array}[{name}]"]
    if len(found) == 1:
        return found[0]
    known = listed([each.name for each in columns]) or "none, so wrap each in `pm.Data`"
    if found or any(each.array == name for each in columns):
        raise ValueError(f"`{name}` names several columns. Choose one of: {known}.")
    other_data.column(regression.model, "variable", name)  # which refuses an unknown name
    raise ValueError(
        f"`{name}` cannot be varied, since the mean does not read a value of it in each row. The "
        f"covariates that it reads so are: {known}."
    )


@dataclass(frozen=True)
class Scenarios:
    """The values that a column takes in turn, of which the first is the reference.

    Attributes
    ----------
    values : list of numpy.ndarray
        Each has shape (n_rows,).
    labels : list of str
        A name for each contrast with the first.
    steps : numpy.ndarray or None
        For a slope, how far the second is from the first. Shape (n_rows,).
    """

    values: list[np.ndarray]
    labels: list[str]
    steps: np.ndarray | None = None

    @classmethod
    def of(cls, regression: Regression, column: Column, kept: np.ndarray, given: Any) -> Self:
        """Read `values`. The rows that have outcomes are `kept`."""
        seen = column.values[kept]
        if len(pd.unique(seen)) == 1:
            raise ValueError(
                f"`{column.name}` cannot be varied: it is {shown(label(seen[0]))} in every row, so "
                "the data say nothing about any other value."
            )
        levels = regression.levels(column.array) if column.is_factor else np.unique(seen)
        if given is not None:
            levels = _chosen(column, levels, given)
        elif not column.is_factor and len(levels) > 2:
            return cls._slope(column)
        first, *others = (written(each) for each in levels)
        labels = [f"{column.name}: {each} against {first}" for each in others]
        return cls([levels[[i]].repeat(len(column.values)) for i in range(len(levels))], labels)

    @classmethod
    def _slope(cls, column: Column) -> Self:
        """Step to each side, within the data's range, beyond which a transform may be undefined."""
        x = column.values.astype(float)
        step = STEP * (np.minimum(x, x.std()) if x.min() > 0 else x.std())
        below, above = (np.clip(x + side * step, x.min(), x.max()) for side in (-1, 1))
        return cls([below, above], [f"{column.name}: slope"], above - below)


def _chosen(column: Column, levels: np.ndarray, given: Any) -> np.ndarray:
    if np.ndim(given) != 1 or len(given) < 2 or len(set(given)) < len(given):
        raise ValueError(
            "`values` must be two or more different values, with the reference first, not "
            f"{shown(given)}."
        )
    if not column.is_factor:
        if not np.isfinite(numbers := arguments.floats("`values`", given)).all():
            raise ValueError("`values` must be finite, with none missing.")
        return numbers
    places = pd.Index(levels, dtype=object).get_indexer(pd.Index(list(given), dtype=object))
    if (places < 0).any():
        raise ValueError(
            f"`values` has {shown(label(list(given)[places.argmin()]))}, which is no level of "
            f"`{column.name}`. Those are: {listed(list(levels))}."
        )
    return levels[places]


def written(value: Any) -> str:
    """Write a level or a value for a label."""
    value = label(value)
    return f"{value:.6g}" if isinstance(value, float) else str(value)
