"""Predictions of each row's outcome from earlier rows and its own covariates.

They only take noise out of the comparison. However poor they are, the guarantee holds.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import signal

from pymc_universal._betting.tolerances import LEAK_CORRELATION, LEAK_ROWS, LEAK_UNUSUAL_VALUES
from pymc_universal._core import columns

MAX_COLUMNS = 300  # once categories have a column each
MEMORY = 0.98  # the weight that the shared level gives to the row before, relative to the last
SPREADS = 4.0  # standard deviations of the covariates' part, at which it is clipped


def design(covariates: Any, length: int, known: Sequence[str]) -> tuple[np.ndarray, list[str]]:
    """Return the covariates as numbers, with the `known` columns first, and the columns' names."""
    found = {}
    table = {} if covariates is None else columns.table("covariates", covariates)
    for name, values in table.items():
        column = columns.series(name, values, length)
        if column.dtype.kind in "mM":
            found[name] = column.astype("int64").to_numpy(float)
        elif column.dtype.kind in "biuf":
            found[name] = column.to_numpy(float)
            if not np.isfinite(found[name]).all():
                raise ValueError(f"`{name}` is infinite in row {np.isinf(found[name]).argmax()}.")
        else:
            codes, labels = pd.factorize(column)
            _check_size(len(labels))
            found |= {f"{name}[{label}]": codes == code for code, label in enumerate(labels)}
    names = list(dict.fromkeys([*known, *found]))
    _check_size(len(names))
    matrix = np.zeros((length, len(names)))
    for j, name in enumerate(names):
        matrix[:, j] = found.get(name, 0)
    return matrix, names


def _check_size(count: int) -> None:
    if count > MAX_COLUMNS:
        raise ValueError(
            f"`covariates` has more than {MAX_COLUMNS} columns, counting one for each category. "
            "Leave out identifiers, or pass one prediction of the outcome that was made beforehand."
        )


@np.errstate(all="ignore")
def check_earlier(x: np.ndarray, names: Sequence[str], later: Mapping[str, np.ndarray]) -> None:
    """Refuse a column of `x`, of shape (n_rows, n_columns), that is the outcome or the arm."""
    if len(x) < LEAK_ROWS:
        return
    centred = x - x.mean(axis=0)
    for what, values in later.items():
        values = values - values.mean()
        correlations = values @ centred / np.linalg.norm(values) / np.linalg.norm(centred, axis=0)
        is_same = np.abs(correlations) > LEAK_CORRELATION
        if is_same.any() and np.count_nonzero(values != np.median(values)) >= LEAK_UNUSUAL_VALUES:
            raise ValueError(
                f"The covariate `{names[is_same.argmax()]}` is {what}. Covariates must be known "
                "before the arm is drawn, so leave it out."
            )


@dataclass(frozen=True)
class Predicted:
    """What was known of some rows before their arms were drawn.

    Attributes
    ----------
    levels : numpy.ndarray
        Shape (n_arms, n_rows): each arm's expected outcome, without the covariates.
    adjustment : numpy.ndarray
        Shape (n_rows,): what the covariates add. It lies within plus or minus `spread`.
    noise : float
        The residuals' standard deviation.
    counts, errors : numpy.ndarray
        Shape (n_arms,): each arm's rows so far, and the standard error of its offset.
    """

    levels: np.ndarray
    adjustment: np.ndarray
    spread: float
    noise: float
    counts: np.ndarray
    errors: np.ndarray


class Predictor:
    """A level that follows any shared drift, an offset for each arm, and a ridge regression.

    The last two are refreshed at fixed row counts, so a stream gives the same path however it is
    cut.
    """

    def __init__(self, arrays: Mapping[str, np.ndarray], n_arms: int, n_columns: int) -> None:
        size = n_columns + 2  # The outcome and a constant come first.
        # Each running total has a copy from the last refresh, which is what predictions use.
        totals = {"sums": (4, n_arms), "squares": (size, size), "noise": (2,)}
        used = {f"used_{name}": shape for name, shape in totals.items()}
        shapes = {"level": (2,), "origin": (size,), **totals, **used}
        self.arrays = {name: np.zeros(shape) for name, shape in shapes.items()}
        for name, array in self.arrays.items():
            if name in arrays:  # A category that is new has had no rows.
                array[tuple(map(slice, arrays[name].shape))] = arrays[name]

    @property
    def means(self) -> np.ndarray:
        """Each arm's estimated mean outcome, over all the rows so far."""
        return self.arrays["sums"][1] / self.arrays["sums"][0]

    def blocks(
        self, y: np.ndarray, arm: np.ndarray, chances: np.ndarray, x: np.ndarray, seen: int
    ) -> Iterator[tuple[slice, Predicted]]:
        """Predict each block of rows, and then learn from it.

        The shapes are (n_rows,), (n_rows,), (n_arms, n_rows) and (n_rows, n_columns).
        """
        refresh = start = 0
        while start < len(y):
            while refresh <= seen + start:
                refresh += min(max(refresh // 8, 8), 1024)
            rows = slice(start, min(refresh - seen, len(y)))
            yield rows, self._block(y[rows], arm[rows], chances[:, rows], x[rows])
            start = rows.stop
            if seen + start == refresh:
                for name in ("sums", "squares", "noise"):
                    self.arrays[f"used_{name}"] = self.arrays[name].copy()

    def _block(
        self, y: np.ndarray, arm: np.ndarray, chances: np.ndarray, x: np.ndarray
    ) -> Predicted:
        arrays = self.arrays
        if not arrays["level"][1]:
            # Sums of squares keep their digits about a typical value. A category's is 0.
            arrays["origin"][2:] = np.where(np.isin(x[0], (0, 1)), 0, x[0])
        x = x - arrays["origin"][2:]
        weights, totals, squares, counts = arrays["used_sums"]
        offsets = np.divide(totals, weights, out=0 * totals, where=weights > 0)
        offsets -= offsets.mean()
        adjustment, spread = self._adjustment(x)
        level, is_known = self._level(y - adjustment - offsets[arm])
        levels = level + offsets[:, None]
        residuals = y - adjustment - level - offsets[arm]

        own = arm == np.arange(len(offsets))[:, None]
        weight = chances.min(axis=0) * is_known
        surprises = own * residuals / chances * weight
        parts = [weight + 0 * own, weight * (levels + adjustment) + surprises, surprises**2, own]
        arrays["sums"] += np.sum(parts, axis=2)
        stacked = np.c_[residuals + adjustment, np.ones(len(y)), x][is_known]
        arrays["squares"] += stacked.T @ stacked
        arrays["noise"] += is_known.sum(), residuals[is_known] @ residuals[is_known]
        noise = np.sqrt(arrays["used_noise"][1] / max(arrays["used_noise"][0], 1))
        errors = np.sqrt(squares) / np.maximum(weights, 1e-300)
        return Predicted(levels, adjustment, spread, float(noise), counts, errors)

    def _level(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the exponentially weighted mean of the earlier values, and where there are any."""
        before = self.arrays["level"]
        stacked = np.array([values, np.ones(len(values))])
        sums = signal.lfilter([1.0], [1.0, -MEMORY], stacked, zi=MEMORY * before[:, None])[0]
        totals, weights = np.c_[before, sums[:, :-1]]
        self.arrays["level"] = sums[:, -1]
        return totals / np.maximum(weights, 1), weights > 0

    def _adjustment(self, x: np.ndarray) -> tuple[np.ndarray, float]:
        squares = self.arrays["used_squares"]
        count = squares[1, 1]
        means = squares[1] / max(count, 1)
        covariance = squares / max(count, 1) - np.outer(means, means)
        used = np.flatnonzero(np.diag(covariance)[2:] > 1e-10 * means[2:] ** 2) + 2
        if not len(used):
            return np.zeros(len(x)), 0.0
        own = covariance[np.ix_(used, used)]
        cross = covariance[used, 0]
        slopes = np.linalg.solve(own + np.diag(np.diag(own)) * (2 + len(used)) / count, cross)
        # Until they explain more than noise would, the covariates are held back.
        explained = max(float(slopes @ cross), 1e-300)
        by_chance = (covariance[0, 0] - explained) * len(used) / count
        slopes *= np.clip(1 - by_chance / explained, 0, 1)
        spread = SPREADS * float(np.sqrt(max(slopes @ own @ slopes, 0)))
        return np.clip((x[:, used - 2] - means[used]) @ slopes, -spread, spread), spread
