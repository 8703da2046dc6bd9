"""Recognising rows that were put in order by their outcomes, which is no fault of the model.

The directions that read the order of the rows are then given no evidence. Lowering an e-value is
valid whatever led to it, so all of this may look at the outcomes.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import kl_div

from pymc_universal._check import tolerances
from pymc_universal._check.advice import ROW_ORDER
from pymc_universal._check.method import Direction, Predicted
from pymc_universal._core import ordering
from pymc_universal._likelihood.outcome import Outcome
from pymc_universal._model.compile.predictions import FITTED, Predictor
from pymc_universal._model.data_checks import row_order
from pymc_universal._model.diagnostics.covariates import Covariate
from pymc_universal._model.prepare.comparison import Comparison


class Sorting(NamedTuple):
    """Which of the directions that read the order of one variable's rows cannot be trusted."""

    row_order: bool
    serial: bool

    def silences(self, direction: Direction) -> bool:
        """Tell whether a direction is one of those."""
        if direction.kind == "serial":
            return self.serial
        return self.row_order and direction.name.endswith(ROW_ORDER)


@np.errstate(all="ignore")
def silenced(
    comparison: Comparison, predictor: Predictor, directions: Sequence[Direction]
) -> list[bool]:
    """Mark the directions that are to be given no evidence."""
    likelihood = comparison.alternative
    if likelihood.ordered:
        return [False] * len(directions)
    tables = None
    if comparison.full_fit and any(each.kind == "serial" for each in directions):
        z, fixed = comparison.full_fit.point(comparison.null.region)
        rows = likelihood.on().fix(fixed)
        tables = predictor.fitted_at(z, rows)(rows)
    sorted_lengths = set()
    for i, outcome in enumerate(likelihood.outcomes):
        added = [each.at(outcome) for each in _covariates(directions, i) if not each.in_model]
        if row_order.sorting_of(likelihood, i, [_by_row(each, outcome) for each in added]):
            sorted_lengths.add(outcome.length)
    found = []
    for i, outcome in enumerate(likelihood.outcomes):
        if outcome.length in sorted_lengths:
            found.append(Sorting(True, True))
            continue
        fitted = residuals = np.zeros(len(outcome))
        groups = []
        if tables:
            fitted = _by_row(np.nan_to_num(tables[i][FITTED], posinf=0, neginf=0), outcome)
            residuals = _by_row(Predicted(outcome, tables[i]).sample.residuals.means, outcome)
            groups = list(likelihood.effects_by_row(i).T)
        columns = [_by_row(each.at(outcome), outcome) for each in _covariates(directions, i)]
        found.append(_detect(outcome.first_values, fitted, residuals, columns, groups))
    return [found[each.variable].silences(each) for each in directions]


def _covariates(directions: Sequence[Direction], which: int) -> list[Covariate]:
    """List the covariates of one variable, without the fitted mean and the row order."""
    trends = [each.along for each in directions if each.variable == which and each.kind == "trend"]
    return [each for each in trends if each and each.values.size and each.name != ROW_ORDER]


def _by_row(values: np.ndarray, outcome: Outcome) -> np.ndarray:
    """Keep the first term of each row, from shape (n_terms,) to (n_rows,)."""
    return values.reshape(len(outcome), -1)[:, 0]


def _detect(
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
    keys = [each for each in (residuals, *_usual_residuals(y, fitted)) if np.isfinite(each).all()]
    by_residual = any(ordering.is_sorted(key) or ordering.is_sorted(abs(key)) for key in keys)
    if is_sorted or in_blocks or by_residual:
        return Sorting(True, True)
    return Sorting(False, _in_runs(steps, expected) or _in_runs(own, 0 * own))


def _usual_residuals(y: np.ndarray, fitted: np.ndarray) -> list[np.ndarray]:
    """Return the raw and relative residuals, and a count's Pearson and deviance residuals."""
    raw = y - fitted
    deviance = np.sign(raw) * np.sqrt(kl_div(y, fitted))
    return [raw, raw / fitted, raw / np.sqrt(fitted), deviance]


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
