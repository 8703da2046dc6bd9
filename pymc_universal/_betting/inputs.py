"""Reading observations, and joining a stream's new looks to its old ones."""

from typing import Any

import numpy as np

from pymc_universal._betting.families import Family
from pymc_universal._core import arguments, ordering
from pymc_universal._core.streams import Stream
from pymc_universal._core.text import shown
from pymc_universal._sequential.results import ConfidenceSequence, SequentialResult

#: For each alternative, the sides to bet on and the null's relation.
ALTERNATIVES = {"two-sided": ((1, -1), "="), "greater": ((1,), "≤"), "less": ((-1,), "≥")}


def observations(x: Any, name: str, may_be_empty: bool = False) -> np.ndarray:
    """Read one column of finite numbers."""
    values = arguments.floats(f"`{name}`", x)
    if values.ndim != 1 and values.shape[1:] != (1,):
        raise ValueError(
            f"`{name}` must be one column of observations, but has shape {values.shape}."
        )
    values = values.ravel()
    if not (len(values) or may_be_empty):
        raise ValueError(f"`{name}` is empty.")
    if not np.isfinite(values).all():
        at = np.isfinite(values).argmin()
        cause = "is missing" if np.isnan(values[at]) else "is infinite"
        raise ValueError(
            f"`{name}` has the value {values[at]} at position {at}: row {at} {cause}. Drop it."
        )
    return values


def sample(x: Any, family: Family, name: str = "x", may_be_empty: bool = False) -> np.ndarray:
    """Read observations, and check them against a family."""
    settings_of(family)
    values = observations(x, name, may_be_empty)
    if len(outside := np.flatnonzero(family._outside(values))):
        at = outside[0]
        raise ValueError(
            f"`{name}` has the value {values[at]} at position {at}, outside {family}. Correct row "
            f"{at}, or start again with wider bounds."
        )
    return values


def settings_of(family: Family) -> dict[str, Any]:
    """Describe a family for a stream's settings."""
    if not isinstance(family, Family):
        raise TypeError(
            "`family` must be one such as `Bounded(0, 1)` or `MomentBound(2, 100)`, "
            f"not {shown(family)}."
        )
    return {"family": family._identity, "asymptotic": not family._is_exact}


def check_order(values: np.ndarray, name: str = "x") -> None:
    """Refuse observations that were sorted."""
    if len(values) and ordering.sorted_rows(values):
        raise ValueError(ordering.refusal(name))


def new_rows(values: np.ndarray, stream: Stream) -> np.ndarray:
    """Leave out the rows that a stream has seen, and check the rest against its population."""
    values = values[stream.n_old(values, "x") :]
    check_order(values)
    size, count = stream.settings["population_size"], stream.count + len(values)
    if size is not None and count > size:
        raise ValueError(
            f"There are {count:,} rows, but `population_size` is {size:,}. Each member of the "
            "population can be drawn only once."
        )
    return values


def population(size: Any) -> int | None:
    """Read the `population_size` argument."""
    return None if size is None else arguments.count("population_size", size)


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
