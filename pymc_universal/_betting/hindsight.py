"""The best constant bet in hindsight, after every row.

Each function takes the totals that earlier rows left, and returns them with its path, of shape
(n_rows,).
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

#: Spaced so that the best of them falls short of the best of all by under 0.1%.
FRACTIONS = np.r_[expit(np.arange(-15, 15, 0.05)), 1.0]
MAX_VALUES = 200  # distinct returns, up to which the best fraction is found exactly


def best_of(
    returns: Callable[[np.ndarray], np.ndarray],
    x: np.ndarray,
    fractions: ArrayLike,
    carried: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the highest log wealth among some bets, each staked at some fractions.

    `returns` takes some of `x`, of shape (n_rows,), and gives shape (n_rows, n_bets).
    """
    totals = np.zeros((1, 1)) if carried is None else carried[None]
    found = [np.zeros(0)]
    for start in range(0, len(x), 256):
        stakes = np.multiply.outer(np.maximum(returns(x[start : start + 256]), -1), fractions)
        totals = totals[-1] + np.cumsum(np.log1p(stakes.reshape(len(stakes), -1)), axis=0)
        found.append(totals.max(axis=1, initial=0))
    return np.concatenate(found), totals[-1]


def best_fraction(returns: np.ndarray, carried: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the highest log wealth from staking a constant fraction on one bet.

    It is exact while the returns have taken at most `MAX_VALUES` values, and then errs low. Until
    then the totals have shape (2, n_values), and hold the values and their counts.
    """
    if carried is not None and carried.ndim == 1:
        return best_of(lambda rows: rows, returns, FRACTIONS, carried)
    old, counts = np.zeros((2, 0)) if carried is None else carried
    values, first = np.unique(np.r_[old, returns], return_index=True)
    values = values[np.argsort(first)]
    first = np.sort(first) - len(old)
    exact = len(returns) if len(values) <= MAX_VALUES else int(first[MAX_VALUES])
    values = values[:MAX_VALUES]
    found = np.zeros(exact)
    counts = np.r_[counts, np.zeros(len(values) - len(old))]
    for start in range(0, exact, 4096):
        seen = counts + np.cumsum(returns[start : min(start + 4096, exact), None] == values, axis=0)
        counts = seen[-1]
        rows = np.flatnonzero(seen @ values > 0)
        seen = seen[rows]
        fraction = np.full((len(rows), 1), 0.5)
        for halving in range(2, 46):
            slope = (seen * values / (1 + fraction * values)).sum(axis=1, keepdims=True)
            fraction += np.copysign(0.5**halving, slope)
        found[start + rows] = np.maximum((seen * np.log1p(fraction * values)).sum(axis=1), 0)
    if exact == len(returns):
        return found, np.array([values, counts])
    so_far = counts @ np.log1p(np.outer(np.maximum(values, -1), FRACTIONS))
    later, totals = best_of(lambda rows: rows, returns[exact:], FRACTIONS, so_far)
    return np.r_[found, later], totals
