"""Covariates that are the outcome of an earlier row, in every row that has one."""

import itertools
import math
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from scipy import special

from pymc_universal._model.data_checks import identities
from pymc_universal._model.data_checks.tolerances import (
    COARSE,
    ERROR_MARGIN,
    FILE_ERROR,
    MAX_FILTER_LAG,
    MAX_LAG,
    MAX_TRANSFORMED_LAG,
    MIN_MATCHES,
    TIED_LAG_CHANGES,
    TIED_LAG_EVIDENCE,
)

SHORT = 30  # rows, up to which the search for identities may have too few to go on
ERROR = ERROR_MARGIN * FILE_ERROR  # of a column, in its standard deviations


class Lag(NamedTuple):
    """A column that is a constant, plus `gain` times the outcome from `rows` rows earlier."""

    rows: int
    gain: float


def exact_lags(columns: np.ndarray, y: np.ndarray) -> dict[int, Lag]:
    """Find the lags among some columns. Shapes (n_rows, n_covariates) and (n_rows,)."""
    found: dict[int, Lag] = {}
    # A straight line or a cycle matches its own lags, and then it matches the row's own outcome.
    is_open = _gains(columns, y) == 0
    for rows in range(1, min(MAX_LAG, len(y) - MIN_MATCHES) + 1):
        gains = _gains(columns[rows:], y[:-rows])
        for j in np.flatnonzero(is_open & (gains != 0)).tolist():
            found.setdefault(j, Lag(rows, float(gains[j])))
    return found


@np.errstate(all="ignore")
def _gains(columns: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return each column's slope on `y` if it lies on a line, and otherwise 0."""
    if len(np.unique(y[:SHORT])) < MIN_MATCHES:
        return np.zeros(columns.shape[1])
    columns, y = columns - columns.mean(axis=0), y - y.mean()
    slopes = y @ columns / (y @ y)
    errors = np.abs(columns - np.outer(y, slopes)).max(axis=0)
    is_on_line = errors < ERROR * columns.std(axis=0)
    return np.where(is_on_line, slopes, 0.0)


def has_short_lag(columns: np.ndarray, y: np.ndarray) -> bool:
    """Find a lag in a short series. Validity: missed, it would get a t law that is not its own."""
    return len(y) <= SHORT and bool(exact_lags(columns, y))


def has_tied_lag(columns: np.ndarray, y: np.ndarray) -> bool:
    """Find a column that labels an earlier outcome one to one, where the outcomes take few values.

    Short or sparse series of that kind give the search for identities too little evidence.
    """
    if len(np.unique(y)) > COARSE * len(y):
        return False
    changes, column_changes = np.diff(y) != 0, np.diff(columns, axis=0) != 0
    for rows in range(1, min(MAX_TRANSFORMED_LAG, len(y) // 2) + 1):
        if changes[:-rows].sum() < TIED_LAG_CHANGES:
            break
        for column in columns.T[(changes[:-rows] == column_changes[rows:].T).all(axis=1)]:
            counts = np.unique(y[:-rows], return_counts=True)[1]
            log_orders = special.gammaln(counts.sum() + 1) - special.gammaln(counts + 1).sum()
            # Each further lag is one more chance of a coincidence.
            is_unlikely = log_orders > TIED_LAG_EVIDENCE + 2 * math.log(rows)
            if is_unlikely and _are_alike(column[rows:], y[:-rows]) and not _are_alike(column, y):
                return True
    return False


def _are_alike(first: np.ndarray, second: np.ndarray) -> bool:
    """Tell whether two columns put the rows in the same classes."""
    return np.array_equal(pd.factorize(first)[0], pd.factorize(second)[0])


def are_free_of_outcomes(others: np.ndarray, lags: np.ndarray, y: np.ndarray) -> bool:
    """Tell whether some columns show no sign of being made from the outcomes, or from their lags.

    The shapes are (n_rows, n_others), (n_rows, n_lags) and (n_rows,).
    """
    others = others[:, np.ptp(others, axis=0) > 0]
    if not others.size:
        return True
    if identities.find(others, y):
        return False
    # A difference or a weighted mean of earlier outcomes.
    reach = min(MAX_FILTER_LAG, len(y) // 4)
    past = sliding_window_view(y[:-1], reach)
    if _are_added(others[reach:], past, past[:, :0]).any():
        return False
    # An exponential mean of them, once its start is forgotten; or their highest so far.
    first = len(y) // 3
    for column in others.T[..., None]:
        if _are_added(column[first:], lags[first:], column[first - 1 : -1]).any():
            return False
        if len(np.unique(y)) == len(y) and np.isin(column[first:], y).all():
            return False
    # A threshold on a lag. A large step in time sorts the lags too, but changes only once.
    is_changing = np.count_nonzero(np.diff(others, axis=0), axis=0) >= MIN_MATCHES
    for lag in lags.T:
        rises = np.diff(others[np.argsort(lag)], axis=0)
        if (is_changing & ((rises >= 0).all(axis=0) | (rises <= 0).all(axis=0))).any():
            return False
    # A lag's product with any column.
    for lag, column in itertools.product(lags.T, np.c_[lags, others].T):
        product = (lag - lag.mean()) * (column - column.mean())
        if _are_added(others, np.c_[lag, product], column[:, None]).any():
            return False
    return True


def _are_added(columns: np.ndarray, added: np.ndarray, given: np.ndarray) -> np.ndarray:
    """Mark the columns that a constant and `given` fit exactly, but only with `added` too."""

    def are_fitted(design: np.ndarray) -> np.ndarray:
        design, centred = design - design.mean(axis=0), columns - columns.mean(axis=0)
        design = design / (np.linalg.norm(design, axis=0) + np.finfo(float).tiny)
        errors = centred - design @ np.linalg.lstsq(design, centred)[0]
        return errors.std(axis=0) <= ERROR * centred.std(axis=0)

    return are_fitted(np.c_[added, given]) & ~are_fitted(given)
