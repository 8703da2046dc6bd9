"""The best constant bet in hindsight, after every row."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

#: Spaced so that the best of them falls short of the best of all by under 0.1%.
FRACTIONS = np.r_[expit(np.arange(-15, 15, 0.05)), 1.0]
MAX_VALUES = 200  # distinct returns, up to which the best fraction is found exactly


def best_of(
    returns: Callable[[np.ndarray], np.ndarray], x: np.ndarray, fractions: ArrayLike
) -> np.ndarray:
    """Return the highest log wealth among some bets, each staked at some fractions."""
    carried, found = 0.0, []
    for start in range(0, len(x), 256):
        stakes = np.multiply.outer(np.maximum(returns(x[start : start + 256]), -1), fractions)
        totals = carried + np.cumsum(np.log1p(stakes.reshape(len(stakes), -1)), axis=0)
        found.append(totals.max(axis=1, initial=0))
        carried = totals[-1]
    return np.concatenate(found)


def best_fraction(returns: np.ndarray) -> np.ndarray:
    """Return the highest log wealth from staking a constant fraction on one bet.

    It is exact while the returns have taken at most `MAX_VALUES` values, and then errs low.
    """
    values, first, codes = np.unique(returns, return_index=True, return_inverse=True)
    if len(values) <= MAX_VALUES:
        exact, found = len(returns), np.zeros(len(returns))
    else:
        exact = int(np.sort(first)[MAX_VALUES])
        found = best_of(lambda rows: rows, returns, FRACTIONS)
    kinds = np.flatnonzero(first < exact)
    values, carried = values[kinds], np.zeros(len(kinds))
    for start in range(0, exact, 4096):
        counts = carried + np.cumsum(codes[start : min(start + 4096, exact), None] == kinds, axis=0)
        carried, rows = counts[-1], np.flatnonzero(counts @ values > 0)
        counts, fraction = counts[rows], np.full((len(rows), 1), 0.5)
        for halving in range(2, 46):
            slope = (counts * values / (1 + fraction * values)).sum(axis=1, keepdims=True)
            fraction += np.copysign(0.5**halving, slope)
        found[start + rows] = (counts * np.log1p(fraction * values)).sum(axis=1)
    return np.maximum(found, 0)
