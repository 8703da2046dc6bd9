"""What the tests and the confidence sequences share: from bets, look by look, to a result."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, Protocol

import numpy as np

from pymc_universal._core.sequences import ConfidenceSequence, SequentialResult
from pymc_universal._core.streams import Stream

#: A stream's running totals, by names that are part of the file format.
Totals = dict[str, np.ndarray]


class OneSidedBets(Protocol):
    """Bets that a quantity is high. `states` has their running totals at some looks."""

    @property
    def lowest(self) -> float:
        """The lowest value that is possible."""

    def log_wealth(self, states: Any, null: float, /) -> np.ndarray:
        """Return at each look the log e-value against a value of at most `null`."""

    def lower_bounds(self, states: Any, bound: float, level: float) -> np.ndarray:
        """Return at each look the value up to which the log e-value is at least `level`."""


@np.errstate(all="ignore")
def log_e_values(bets: OneSidedBets, chunks: Iterable[Any], null: float) -> np.ndarray:
    """Test one side at every look. `chunks` gives the states of a few looks at a time."""
    return np.concatenate([np.zeros(0), *(bets.log_wealth(states, null) for states in chunks)])


@np.errstate(all="ignore")
def lower_bounds(
    bets: OneSidedBets, chunks: Iterable[Any], alpha: float, totals: Totals, side_name: str
) -> np.ndarray:
    """Invert that test at the level `alpha / 2`. The highest bound so far is kept in `totals`."""
    key = f"{side_name}_bound"
    totals.setdefault(key, np.array([bets.lowest]))
    bounds = [np.zeros(0)]
    for states in chunks:
        found = bets.lower_bounds(states, totals[key][0], math.log(2 / alpha))
        bounds.append(np.maximum.accumulate(found))
        totals[key] = bounds[-1][-1:]
    return np.concatenate(bounds)


@np.errstate(all="ignore")
def mean_of_sides(paths: Sequence[np.ndarray]) -> np.ndarray:
    """Average the e-values of the sides, whose logs each have shape (n_looks,)."""
    return np.logaddexp.reduce(paths) - math.log(len(paths))


def test_result(
    resume: SequentialResult | None, path: np.ndarray, null: str, method: str, stream: Stream
) -> SequentialResult:
    """Record the log e-values at a stream's last rows, after those of any earlier result."""
    times = _times(resume, len(path), stream)
    path = path if resume is None else np.r_[resume.log_e_values, path]
    return SequentialResult(times, path, stream.settings["alpha"], null, method, stream=stream)


def sequence_result(
    resume: ConfidenceSequence | None,
    ends: np.ndarray,
    estimate: dict[str, float],
    method: str,
    stream: Stream,
) -> ConfidenceSequence:
    """Record `ends`, of shape (2, n_looks), likewise. Once they have crossed, the set is empty."""
    times = _times(resume, ends.shape[1], stream)
    ends = np.where(ends[0] > ends[1], np.nan, ends + 0.0)
    lower, upper = ends if resume is None else np.c_[[resume.lower, resume.upper], ends]
    pieces = np.array([[lower[-1], upper[-1]]]) if lower[-1] <= upper[-1] else np.zeros((0, 2))
    alpha = stream.settings["alpha"]
    labels = tuple(estimate)
    return ConfidenceSequence(
        times, lower, upper, alpha, labels, (pieces,), method, estimate=estimate, stream=stream
    )


def _times(resume: Any, count: int, stream: Stream) -> np.ndarray:
    times = np.arange(stream.count - count, stream.count) + 1
    return times if resume is None else np.r_[resume.times, times]
