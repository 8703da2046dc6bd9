"""Streams from a Normal linear model, whose e-value has a closed form."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from pymc_universal._invariant import alternatives, linear_nulls
from pymc_universal._invariant.regression import LinearNull, span
from pymc_universal._invariant.stream import FIRST_ROWS, InvariantLook, Regression
from pymc_universal._invariant.tolerances import RANK_ERROR_BEYOND
from pymc_universal._likelihood.outcome import flat_values
from pymc_universal._likelihood.quantity import Quantity
from pymc_universal._likelihood.region import restrict
from pymc_universal._model.analysis import linear
from pymc_universal._model.prepare.comparison import Comparison
from pymc_universal._sequential.looks import Counts, Schedule
from pymc_universal._sequential.process import Progress
from pymc_universal._sequential.steering import is_steered
from pymc_universal._sets.profile import Entry


@dataclass(frozen=True)
class LinearStream:
    """The rows of a Normal linear model, and the columns that its alternative adds.

    Attributes
    ----------
    tables : sequence of numpy.ndarray
        For each observed variable, shape (n_terms, n_columns): the null's columns, the added ones
        and the outcome.
    rows : sequence of numpy.ndarray
        The row that each of those terms is in.
    """

    null: LinearNull
    tables: Sequence[np.ndarray]
    rows: Sequence[np.ndarray]

    @classmethod
    def against_null(cls, comparison: Comparison) -> Self | None:
        """Return the stream, if both models are linear and their covariates were not steered."""
        null = _linear_null(comparison) if _is_plain_regression(comparison) else None
        columns = None if null is None else _alternative(comparison, null)
        if null is None or columns is None:
            return None
        # The priors' centres may set the offset, so it is a column only if no slope covers it.
        if not span(columns[:, -1:], beyond=span(np.c_[null.columns, columns[:, :-1]])).size:
            columns[:, -1] = 0
        beyond = np.linalg.norm(columns - null.columns @ (null.columns.T @ columns), axis=0)
        is_added = beyond > RANK_ERROR_BEYOND * np.linalg.norm(columns, axis=0)
        return cls._of(comparison, null, columns[:, is_added] if is_added.any() else 0 * columns)

    @classmethod
    def of_entry(
        cls, comparison: Comparison, entry: Entry, functions: Mapping[str, Quantity]
    ) -> Self | None:
        """Return the stream for any value of one entry, if that only moves a linear mean."""
        if not _is_plain_regression(comparison):
            return None

        def fixed_at(value: float) -> LinearNull | None:
            bounds = entry.fixed_at(value)
            region = restrict(comparison.alternative.parameters, bounds, functions)
            null = replace(comparison.null, region=region, bounds=bounds)
            return _linear_null(replace(comparison, null=null))

        at_zero = fixed_at(0)
        if at_zero is None or _alternative(comparison, at_zero) is None:
            return None
        at_far = fixed_at(linear.LONG_STEP)
        if at_far is None or not np.array_equal(at_zero.weights, at_far.weights):
            return None
        slope = (at_far.offset - at_zero.offset) / linear.LONG_STEP
        return cls._of(comparison, at_zero, (slope / at_zero.weights)[:, None])

    @classmethod
    def _of(cls, comparison: Comparison, null: LinearNull, added: np.ndarray) -> Self | None:
        outcomes = comparison.alternative.outcomes
        table = np.c_[null.columns, added, null.whitened(flat_values(outcomes))]
        rows = [np.repeat(each.rows, math.prod(each.values.shape[1:])) for each in outcomes]
        tables = np.split(table, np.cumsum(list(map(len, rows)))[:-1])
        if any(is_steered(each, null.columns.shape[1]) for each in tables):
            return None
        return cls(null, tables, rows)

    def between(self, first: Counts, last: Counts) -> np.ndarray:
        """Return the terms that arrive between two times."""
        spans = zip(self.tables, self.rows, first, last, strict=True)
        return np.vstack([table[slice(*rows.searchsorted(ends))] for table, rows, *ends in spans])

    def up_to(self, counts: Counts) -> Regression:
        """Return the regression of the rows so far."""
        empty = Regression(np.zeros((0, self.tables[0].shape[1])), self.null.columns.shape[1])
        return empty.including(self.between((0,) * len(counts), counts))


def _is_plain_regression(comparison: Comparison) -> bool:
    model = comparison.model.alternative
    dependent = comparison.alternative.ordered or model.model_graph.reads_outcomes
    has_effects = model.transform.n_effects or comparison.model.marginalization.maximised
    return not (dependent or has_effects or linear.not_linear(model.model_graph))


def _linear_null(comparison: Comparison) -> LinearNull | None:
    try:
        return linear_nulls.distributions(comparison.null)
    except linear_nulls.NotLinear:
        return None


def _alternative(comparison: Comparison, null: LinearNull) -> np.ndarray | None:
    return alternatives.columns(comparison.model.alternative, comparison.alternative, null)


def first_look(n_parameters: int) -> int:
    """Return the number of rows that the first prior needs."""
    return n_parameters + FIRST_ROWS


class LinearProcess:
    """Takes the looks of one or more streams of the same rows.

    Parameters
    ----------
    saved : dict or None
        The `state` of the run that is being resumed. Its priors stand, so that history is kept.
    """

    def __init__(
        self,
        streams: Sequence[LinearStream],
        schedule: Schedule,
        n_parameters: int,
        saved: dict[str, Any] | None,
    ) -> None:
        self.streams = streams
        self.schedule = schedule
        self.n_parameters = n_parameters
        self._prior_rows: list[Counts] = list(saved["prior_rows"]) if saved else []

    @property
    def state(self) -> dict[str, Any]:
        """The rows of each variable from which each prior was made."""
        return {"prior_rows": tuple(self._prior_rows)}

    @property
    def _rows_of_next_prior(self) -> int:
        return self.n_parameters + FIRST_ROWS * 2 ** len(self._prior_rows)

    def looks(self, progress: Progress) -> Iterator[tuple[Progress, list[InvariantLook]]]:
        """Go through the rows not yet seen."""
        so_far = [stream.up_to(progress.seen) for stream in self.streams]
        priors: list[list[np.ndarray]] = [[] for _ in self.streams]
        while progress.seen != self.schedule.lengths:
            seen = progress.seen
            later, scheduled = self.schedule.advance(progress.anchor)
            later = tuple(map(max, later, seen))
            progress = replace(progress, seen=later, anchor=later if scheduled else progress.anchor)
            if later == seen:
                continue
            while (size := self._rows_of_next_prior) <= max(later):
                self._prior_rows.append(tuple(min(count, size) for count in later))
            found = []
            for i, (stream, own) in enumerate(zip(self.streams, priors, strict=True)):
                own += [stream.up_to(counts).prior() for counts in self._prior_rows[len(own) :]]
                so_far[i] = so_far[i].including(stream.between(seen, later))
                found.append(InvariantLook.of(so_far[i], own, stream.null.scaled))
            yield progress, found
