"""Recognising rows that were put in order by their outcomes, which is no fault of the model.

The directions that read the order of the rows are then given no evidence. Lowering an e-value is
valid whatever led to it, so all of this may look at the outcomes.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pymc_universal._check import tolerances
from pymc_universal._core import ordering


@dataclass(frozen=True)
class Sorting:
    """Which of the directions that read the order of one variable's rows cannot be trusted."""

    row_order: bool
    serial: bool


def detect(
    y: np.ndarray,
    fitted: np.ndarray,
    residuals: np.ndarray,
    covariates: Sequence[np.ndarray],
    groups: Sequence[np.ndarray],
) -> Sorting:
    """Look for sorting by the outcome or by the residual, perhaps in groups. Shapes (n_rows,)."""
    is_sorted = bool(ordering.sorted_rows(y))
    steps, expected, own = (np.sign(np.diff(each.astype(float))) for each in (y, fitted, residuals))
    changes = [np.diff(x) for x in covariates]
    if any((change > 0).all() or (change < 0).all() for change in changes):
        return Sorting(is_sorted, False)  # The order is a covariate's, such as time.
    changes += [np.diff(group) for group in groups]
    in_blocks = any(_one_way(steps[change == 0], expected[change == 0]) for change in changes)
    by_residual = ordering.is_sorted(residuals) or ordering.is_sorted(abs(residuals))
    if is_sorted or in_blocks or by_residual:
        return Sorting(True, True)
    return Sorting(False, _in_runs(steps, expected) or _in_runs(own, 0 * own))


def _one_way(steps: np.ndarray, expected: np.ndarray) -> bool:
    """Tell whether steps never go back, although those of the fitted mean do not account for it."""
    moves = np.count_nonzero(steps)
    if len(steps) < tolerances.MIN_PAIRS or moves < 2 or abs(steps.sum()) < moves:
        return False
    return bool((steps * expected).sum() < moves)


def _in_runs(steps: np.ndarray, expected: np.ndarray) -> bool:
    """Tell whether steps make runs in one direction, each ended by a single step back."""
    way = np.sign(steps.sum())
    moves = np.count_nonzero(steps)
    lead = way * steps.sum()
    back = steps == -way
    unexplained = lead - max(way * expected.sum(), 0)
    noise = tolerances.UNEXPLAINED_ERRORS * math.sqrt(moves)
    return bool(
        lead > tolerances.STEP_MAJORITY * moves
        and unexplained > max(tolerances.UNEXPLAINED_SHARE * moves, noise)
        and (back[1:] & back[:-1]).sum() <= tolerances.REPEATED_SHARE * back.sum()
    )
