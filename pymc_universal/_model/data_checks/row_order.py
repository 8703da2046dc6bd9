"""Whether a model's rows were put in order by their outcomes, and so have no order of arrival."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pymc_universal._core import ordering
from pymc_universal._core.errors import UnsupportedModelError
from pymc_universal._likelihood.interface import Likelihood
from pymc_universal._likelihood.outcome import Outcome
from pymc_universal._model.data_checks import exposures, screening, sort_keys, tolerances
from pymc_universal._model.data_checks.sort_keys import Table
from pymc_universal._model.data_checks.tolerances import MAX_OUTCOMES, MAX_ROWS
from pymc_universal._model.read.model_graph import ModelGraph


def check_arrival_order(likelihood: Likelihood, model_graph: ModelGraph) -> None:
    """Refuse sorted rows, unless the model has a time or a lag that could account for them."""
    if likelihood.ordered:
        return
    for which, outcome in enumerate(likelihood.outcomes):
        earlier = likelihood.outcomes[:which]
        if any(np.array_equal(outcome.rows, other.rows) for other in earlier):
            continue  # They make one table.
        if found := sorting_of(likelihood, which):
            raise UnsupportedModelError(ordering.refusal(outcome.name, found))
    for which, logs in exposures.candidates(model_graph, likelihood).items():
        outcome = likelihood.outcomes[which]
        times = np.exp(logs).reshape(len(outcome), -1).sum(axis=1)
        events = outcome.values.reshape(len(outcome), -1).any(axis=1)
        times = _without_censored(times, events)
        if not ordering.sorted_rows(times[np.isfinite(times)]):
            continue
        z = screening.typical_points(likelihood)[0]
        if exposures.survival_variables(likelihood, {which: logs}, z, tolerances.LIKELY):
            raise UnsupportedModelError(ordering.refusal(outcome.name, "by the time to the event"))


def sorting_of(likelihood: Likelihood, which: int, added: Sequence[np.ndarray] = ()) -> str | None:
    """Say how one variable's rows were sorted, if they were.

    `added` are further covariates, each of shape (n_rows,).
    """
    table = _table(likelihood, which)
    table = replace(table, covariates=np.column_stack([table.covariates, *added]))
    if len(table) < 3:
        return None
    if len(table) > MAX_ROWS and sort_keys.has_sorted_key(table.outcomes[:, 0], table):
        return "by its outcomes"
    return sort_keys.find(table.head(MAX_ROWS))


def _table(likelihood: Likelihood, which: int) -> Table:
    """Gather the columns of every variable that has the same rows as this one."""
    own = likelihood.outcomes[which]
    others = [o for o in likelihood.outcomes if o is not own and np.array_equal(o.rows, own.rows)]
    observed = []
    covariates = []
    labels = []
    for outcome in (own, *others):
        labels += [column for i in outcome.labels for column in _matrix(outcome, i).T]
        values = _matrix(outcome, outcome.own)
        seen = outcome.continuous.reshape(len(outcome), -1)
        is_censored = seen.any() and not seen.all()
        for i in outcome.covariate_columns:
            columns = _matrix(outcome, i)
            if i in outcome.companions:
                observed += list(columns.T)
            elif is_censored and _is_set_from_outcomes(columns, values, seen):
                if values.shape[1] == 1:
                    values = _without_censored(values[:, 0], seen[:, 0])[:, None]
            elif i not in outcome.labels:
                covariates += list(columns.T)
        observed = [*observed, *values.T] if outcome is not own else [*values.T, *observed]
        if is_censored:
            observed += list(seen.T.astype(float))
    if len(observed) > MAX_OUTCOMES:
        observed = [np.nansum(observed, axis=0), *observed[: MAX_OUTCOMES - 2], observed[-1]]
    # One variable's outcomes may be another's covariate.
    read = [y for other in others for y in _matrix(other, other.own).T[:MAX_OUTCOMES]]
    read += list(_matrix(own, own.own).T[:MAX_OUTCOMES]) if others else []
    covariates = [x for x in covariates if not any(_is_copy(x, y) for y in read)]
    populations = list(likelihood.effects_by_row(which).T[: tolerances.MAX_GROUPINGS])
    matrix = np.column_stack([np.zeros((len(own), 0)), *covariates])
    return Table(np.column_stack(observed), matrix, labels, populations)


def _matrix(outcome: Outcome, position: int) -> np.ndarray:
    """Return one of a variable's arrays, with shape (n_rows, n_columns)."""
    return outcome.column(position).reshape(len(outcome), -1).astype(float)


@np.errstate(invalid="ignore")
def _is_set_from_outcomes(bounds: np.ndarray, values: np.ndarray, seen: np.ndarray) -> bool:
    """Tell whether a censoring bound was written as in `np.where(event, np.inf, time)`."""
    if bounds.shape != values.shape or not (bounds == values)[~seen].any():
        return False
    elsewhere = bounds[seen]
    margins = (bounds - values)[seen]
    return bool((elsewhere == elsewhere[0]).all() or np.allclose(margins, margins[0]))


def _without_censored(times: np.ndarray, events: np.ndarray) -> np.ndarray:
    """Blank the censored times, which really are in order if subjects entered one after another."""
    are_all_sorted = ordering.first_run(times) >= tolerances.SORTED_TIMES * len(times)
    if are_all_sorted or not ordering.is_sorted(times[~events]):
        return times
    return np.where(events, times, np.nan)


@np.errstate(all="ignore")
def _is_copy(x: np.ndarray, y: np.ndarray) -> bool:
    """Tell whether two columns are the same, up to a change of units."""
    return bool(abs(np.corrcoef(x[:MAX_ROWS], y[:MAX_ROWS])[0, 1]) > 1 - tolerances.SAME_COLUMN)
