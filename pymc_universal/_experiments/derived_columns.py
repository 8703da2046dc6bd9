"""Finding columns that were computed from the treatment before the model was written.

Such a column stays as it is when the treatment is assigned again, so it can absorb a real effect
or make a false one. Unless `interactions` can compute it again, it has to be refused.
"""

import math

import numpy as np
import pandas as pd

from pymc_universal._experiments.assignments import Assignment
from pymc_universal._experiments.tolerances import (
    MAX_PAIRED,
    NO_COINCIDENCE,
    OFF_ONE_LINE,
    ON_A_LINE,
    POINTS_ON_A_LINE,
)


def any_follows(design: Assignment, columns: np.ndarray) -> bool:
    """Tell whether some column, of shape (n_units, n_columns), is tied exactly to the arms."""
    if not columns.size:
        return False
    least = NO_COINCIDENCE + math.log(columns.shape[1] * len(design.chances))
    for column in columns.T:
        if max(as_recoding(design, column), as_separation(design, column)) > least:
            return True
    return _has_interaction(design, columns[:, :MAX_PAIRED])


def as_recoding(design: Assignment, column: np.ndarray) -> float:
    """Return the nats against chance, if each level has one arm, as a cluster's name does."""
    _, first, levels = np.unique(column, return_index=True, return_inverse=True)
    if (design.arm != design.arm[first][levels]).any():
        return 0.0
    return float(np.delete(design.surprisals, first).sum())


def as_separation(design: Assignment, column: np.ndarray) -> float:
    """Return the nats against an arm's keeping to part of the range, such as 0 or the negatives."""
    found = 0.0
    for arm, chances in enumerate(design.chances):
        inside = column[design.arm == arm]
        is_outside = (column < inside.min()) | (column > inside.max())
        # The chance that the arm missed all those units, if it was drawn by unit or by count.
        by_unit = -np.log1p(-chances[is_outside]).sum()
        by_count = -len(inside) * np.log1p(-is_outside.mean())
        n_ranges = len(np.unique(inside)) ** 2  # The ends were chosen from the data.
        found = max(found, min(by_unit, by_count) - math.log(n_ranges))
    return found


def _has_interaction(design: Assignment, columns: np.ndarray) -> bool:
    """Tell whether one column is a linear function of another, with a line for each arm."""
    members = [design.arm == arm for arm in range(len(design.chances))]
    least = NO_COINCIDENCE + 2 * math.log(columns.shape[1])
    for j, k in np.argwhere(on_lines_by_arm(columns, design.arm, ON_A_LINE)):
        x = columns[:, j]
        y = columns[:, k]
        n_points = [len(np.unique(x[each])) for each in members]
        # Any two points are on a line, but four in each arm are not so by chance.
        if min(n_points) >= POINTS_ON_A_LINE:
            return True
        # With few distinct points, count the units whose arm can be read off the two columns.
        points = pd.DataFrame({"x": x, "y": y, "arm": design.arm})
        is_revealed = points.groupby(["x", "y"])["arm"].transform("nunique") == 1
        is_repeat = points.duplicated(["x", "y"])
        if design.surprisals[is_revealed & is_repeat].sum() > least:
            return True
    return False


def on_lines_by_arm(columns: np.ndarray, arm: np.ndarray, tolerance: float) -> np.ndarray:
    """Mark at [j, k] that column k is linear in column j within each arm, but not overall.

    `columns` has shape (n_units, n_columns). The lines may leave the share `tolerance` of
    its variance.
    """
    columns = (columns - columns.mean(axis=0)) / columns.std(axis=0)
    by_arm = sum(_residual_squares(columns[arm == each]) for each in np.unique(arm)) / len(arm)
    pooled = _residual_squares(columns) / len(arm)
    return (by_arm < tolerance) & (pooled > OFF_ONE_LINE * tolerance)


def _residual_squares(columns: np.ndarray) -> np.ndarray:
    """Return at [j, k] the residual sum of squares of column k, regressed on column j."""
    centred = columns - columns.mean(axis=0)
    products = centred.T @ centred
    squares = np.diag(products)
    return squares - products**2 / np.maximum(squares, 1e-12)[:, None]


def any_imbalanced(design: Assignment, columns: np.ndarray) -> bool:
    """Tell whether some column's ranks differ between the arms by far more than chance allows."""
    if not columns.size:
        return False
    ranks = pd.DataFrame(columns).rank()
    strata = design.stratum if design.is_complete else np.zeros_like(design.stratum)
    centred = (ranks - ranks.groupby(strata).transform("mean")).to_numpy()
    sizes = np.bincount(strata)[strata]
    squares = (sizes / np.maximum(sizes - 1, 1)) @ centred**2
    is_own = design.arm == np.arange(len(design.chances))[:, None]
    totals = (is_own - design.chances) @ centred  # shape (n_arms, n_columns)
    # Hoeffding's bound on the chance of each total.
    least = NO_COINCIDENCE + math.log(2 * totals.size)
    return bool((2 * totals**2 > least * squares + 1e-9).any())
