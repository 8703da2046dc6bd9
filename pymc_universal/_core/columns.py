"""Columns and tables as users hold them: lists, arrays, pandas or polars."""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

#: The name of an arm or a group, as a plain value that can be saved.
Label = str | bool | int | float


def label(value: Any) -> Label:
    """Return a plain value that compares equal to the user's."""
    value = value.item() if isinstance(value, np.generic) else value
    return value if isinstance(value, str | numbers.Real) else str(value)  # type: ignore[return-value]


def series(name: str, values: Any, length: int | None = None) -> pd.Series:
    """Read one column with no missing value."""
    if isinstance(values, np.ma.MaskedArray):
        values = values.tolist()
    if np.ndim(values) != 1:
        raise ValueError(f"`{name}` must be one column, but has shape {np.shape(values)}.")
    if not isinstance(values, pd.Series | pd.Categorical | pd.Index | list | np.ndarray):
        values = values.to_list() if hasattr(values, "to_list") else np.asarray(values)
    column = pd.Series(values).infer_objects()
    if length is not None and len(column) != length:
        raise ValueError(f"`{name}` has {len(column):,} rows, but there are {length:,}.")
    if column.isna().any():
        raise ValueError(f"`{name}` is missing in row {column.isna().to_numpy().argmax()}.")
    return column


def codes(name: str, values: Any, length: int | None = None) -> tuple[np.ndarray, list[Label]]:
    """Number a column's labels in order of appearance."""
    found, distinct = pd.factorize(series(name, values, length))
    return found, [label(each) for each in distinct]


def table(name: str, given: Any) -> dict[str, Any]:
    """Return the columns of a table, a dict, an array or a single column, by name."""
    if isinstance(given, Mapping):
        return {str(key): values for key, values in given.items()}
    if hasattr(given, "columns"):
        return {str(key): given[key] for key in given.columns}
    if np.ndim(given) == 1:
        return {name: given}
    if np.ndim(given) != 2:
        raise TypeError(f"`{name}` must be a DataFrame, a dict of columns, or an array.")
    return {f"{name}[{j}]": column for j, column in pd.DataFrame(given).items()}
