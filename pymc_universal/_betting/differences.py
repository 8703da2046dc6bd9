"""Anytime-valid inference on the difference of two bounded means."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from pymc_universal._betting.families import Bounded
from pymc_universal._betting.means import ALTERNATIVES, in_order, sample, sequence
from pymc_universal._betting.two_arms import Arms
from pymc_universal._core import arguments
from pymc_universal._core.text import shown
from pymc_universal._sequential.results import ConfidenceSequence, SequentialResult

LABEL = "mean(x) − mean(y)"


def mean_difference_test(
    x: ArrayLike,
    y: ArrayLike,
    difference: float = 0.0,
    *,
    family: Bounded,
    order: ArrayLike | None = None,
    alternative: str = "two-sided",
    alpha: float = 0.05,
) -> SequentialResult:
    """Test ``mean(x) - mean(y)`` after every observation. The arms may be of any sizes.

    Parameters
    ----------
    x, y : array_like
        Each arm's observations, in order of arrival.
    difference : float, default 0
        The null difference.
    family : Bounded
        The interval that holds both arms' values.
    order : array_like of bool, optional
        For every observation in order of arrival, whether it belongs to `x`. Without it, arms of
        one size are taken to have arrived in turn. Arms of unequal sizes then have one look, at
        all their rows, and you may call this again as they grow.
    alternative : {"two-sided", "greater", "less"}, default "two-sided"
        With "greater", the null is that the difference is at most `difference`.
    alpha : float, default 0.05
        The chance of ever rejecting a true null.

    Returns
    -------
    SequentialResult
        Its `times` count the observations of both arms.
    """
    alpha, arms = arguments.proportion("alpha", alpha), _arms(x, y, family, order)
    sides, relation = arguments.choice("alternative", alternative, ALTERNATIVES)
    width = family.upper - family.lower
    gap = Bounded(-width, width)._check_mean(difference)
    with np.errstate(all="ignore"):
        paths = [arms[side].path(side * gap) for side in sides]
        path = np.logaddexp.reduce(paths) - math.log(len(sides))
    null = f"{LABEL} {relation} {gap:g}, for {family}"
    times = np.arange(1, len(path) + 1)
    looks = slice(None) if _has_order(arms[1], order) else slice(-1, None)
    return SequentialResult(times[looks], path[looks], alpha, null, "bets on both arms")


def mean_difference_sequence(
    x: ArrayLike,
    y: ArrayLike,
    *,
    family: Bounded,
    order: ArrayLike | None = None,
    alpha: float = 0.05,
) -> ConfidenceSequence:
    """Find nested intervals, one after every observation, that all cover ``mean(x) - mean(y)``.

    Parameters
    ----------
    x, y : array_like
        Each arm's observations, in order of arrival.
    family : Bounded
        The interval that holds both arms' values.
    order : array_like of bool, optional
        For every observation in order of arrival, whether it belongs to `x`. Without it, arms of
        one size are taken to have arrived in turn, and others have one look, at all their rows.
    alpha : float, default 0.05
        The chance that any interval ever misses.

    Returns
    -------
    ConfidenceSequence
        Its `times` count the observations of both arms.
    """
    alpha, arms = arguments.proportion("alpha", alpha), _arms(x, y, family, order)
    method, level = f"bets on both arms, for {family}", math.log(2 / alpha)
    with np.errstate(all="ignore"):
        if _has_order(arms[1], order):
            lower, upper = (side * arms[side].lower_bounds(level) for side in (1, -1))
            return sequence(lower, upper, alpha, LABEL, method)
        lower, upper = (side * arms[side].last_lower_bound(level) for side in (1, -1))
    last = np.array([len(arms[1].values)])
    return replace(sequence(lower, upper, alpha, LABEL, method), times=last)


def _has_order(arms: Arms, order: ArrayLike | None) -> bool:
    """Tell whether the order of arrival is known. The last e-value is the same in any order."""
    return order is not None or 2 * arms.in_high.sum() == len(arms.values)


def _arms(x: ArrayLike, y: ArrayLike, family: Bounded, order: ArrayLike | None) -> dict[int, Arms]:
    if not isinstance(family, Bounded):
        raise TypeError(f"Two arms need `family=Bounded(lower, upper)`, not {shown(family)}.")
    first, second = sample(x, family), sample(y, family, "y")
    n_x, n_y = len(first), len(second)
    in_turn = np.argsort(np.r_[np.arange(n_x), np.arange(n_y)], kind="stable") < n_x
    marks = arguments.floats("`order`", in_turn if order is None else order)
    if marks.shape != in_turn.shape or (marks == 1).sum() != n_x or (marks == 0).sum() != n_y:
        raise ValueError(
            f"`order` must be True {n_x} times, for `x`, and False {n_y} times, for `y`."
        )
    if order is not None or n_x == n_y:
        in_order(first, family)
        in_order(second, family, "y")
    values, in_x = np.empty(len(marks)), marks == 1
    values[in_x], values[~in_x] = first, second
    return {
        side: Arms(values, in_x == (side > 0), family._bets(1), family._bets(-1))
        for side in (1, -1)
    }
