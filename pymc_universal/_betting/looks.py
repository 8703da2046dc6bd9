"""Joining a stream's new looks to those of the result that it resumes."""

from typing import Any

import numpy as np

from pymc_universal._core.sequences import ConfidenceSequence, SequentialResult
from pymc_universal._core.streams import Stream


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
    """Record the lower and upper ends likewise. Once they have crossed, the set is empty."""
    times = _times(resume, ends.shape[1], stream)
    ends = np.where(ends[0] > ends[1], np.nan, ends + 0.0)
    lower, upper = ends if resume is None else np.c_[[resume.lower, resume.upper], ends]
    pieces = np.array([[lower[-1], upper[-1]]]) if lower[-1] <= upper[-1] else np.zeros((0, 2))
    alpha = stream.settings["alpha"]
    return ConfidenceSequence(
        times,
        lower,
        upper,
        alpha,
        tuple(estimate),
        (pieces,),
        method,
        estimate=estimate,
        stream=stream,
    )


def _times(resume: Any, count: int, stream: Stream) -> np.ndarray:
    times = np.arange(stream.count - count, stream.count) + 1
    return times if resume is None else np.r_[resume.times, times]
