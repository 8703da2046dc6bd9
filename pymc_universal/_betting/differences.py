"""Anytime-valid inference on the difference of two means."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pymc_universal._betting import inputs, looks
from pymc_universal._betting.families import Family
from pymc_universal._betting.inputs import ALTERNATIVES, SIDES
from pymc_universal._betting.two_arms import Arms, States
from pymc_universal._core import arguments, docstrings
from pymc_universal._core.sequences import ConfidenceSequence, SequentialResult
from pymc_universal._core.streams import Stream

LABEL = "mean(x) − mean(y)"


@docstrings.shared
def mean_difference_test(
    x: ArrayLike,
    y: ArrayLike,
    difference: float = 0.0,
    *,
    family: Family,
    order: ArrayLike | None = None,
    alternative: str = "two-sided",
    resume: SequentialResult | None = None,
    alpha: float = 0.05,
) -> SequentialResult:
    """Test ``mean(x) - mean(y)`` after every observation. The arms may be of any sizes.

    Parameters
    ----------
    x, y : array_like
        Each arm's observations, in order of arrival.
    difference : float, default 0
        The null difference.
    {family}
        It must hold for each arm.
    {order, alternative, stream_resume, test_alpha}

    Returns
    -------
    SequentialResult
        Its `times` count the observations of both arms.

    See Also
    --------
    compare_arms : For randomised arms, which may be many, with covariates and drift.

    References
    ----------
    {betting}

    Examples
    --------
    >>> import numpy as np, pymc_universal as pu
    >>> rng = np.random.default_rng(0)
    >>> new, old = rng.random(500) < 0.5, rng.random(500) < 0.3
    >>> pu.mean_difference_test(new, old, family=pu.Bounded(0, 1)).reject
    True
    """
    settings = inputs.settings_of("mean_difference_test", alpha, family)
    sides, relation = arguments.choice("alternative", alternative, ALTERNATIVES)
    lowest, highest = family._means
    gap = arguments.finite("difference", difference)
    if abs(gap) > highest - lowest:
        raise ValueError(
            f"The null difference {gap:g} is outside what {family} allows: two of its means differ "
            f"by at most {highest - lowest:g}."
        )
    stream = Stream.of(resume, settings | {"difference": gap, "alternative": alternative})
    rows = _Rows.read(x, y, family, order, stream)
    arrays = dict(stream.arrays)
    arms = Arms(family._bets(1), family._bets(-1))
    paths = [looks.log_e_values(arms, rows.looks(arms, s, arrays), s * gap) for s in sides]
    path = looks.mean_of_sides(paths)
    null = f"{LABEL} {relation} {gap:g}, for {family}"
    return looks.test_result(resume, path, null, "bets on both arms", rows.taken(stream, arrays))


@docstrings.shared
def mean_difference_sequence(
    x: ArrayLike,
    y: ArrayLike,
    *,
    family: Family,
    order: ArrayLike | None = None,
    resume: ConfidenceSequence | None = None,
    alpha: float = 0.05,
) -> ConfidenceSequence:
    """Find nested intervals, one after every observation, that all cover ``mean(x) - mean(y)``.

    Parameters
    ----------
    x, y : array_like
        Each arm's observations, in order of arrival.
    {family}
        It must hold for each arm.
    {order, stream_resume, sequence_alpha}

    Returns
    -------
    ConfidenceSequence
        Its `times` count the observations of both arms.

    See Also
    --------
    compare_arms : For randomised arms, which may be many, with covariates and drift.

    References
    ----------
    {betting}

    Examples
    --------
    >>> import numpy as np, pymc_universal as pu
    >>> rng = np.random.default_rng(0)
    >>> new, old = rng.random(500) < 0.5, rng.random(500) < 0.3
    >>> gain = pu.mean_difference_sequence(new, old, family=pu.Bounded(0, 1))
    >>> bool(0 < gain.lower[-1] < 0.2 < gain.upper[-1])
    True
    """
    stream = Stream.of(resume, inputs.settings_of("mean_difference_sequence", alpha, family))
    rows = _Rows.read(x, y, family, order, stream)
    arrays = dict(stream.arrays)
    arms = Arms(family._bets(1), family._bets(-1))
    ends = [
        side * looks.lower_bounds(arms, rows.looks(arms, side, arrays), alpha, arrays, name)
        for side, name in SIDES.items()
    ]
    method = f"bets on both arms, for {family}"
    stream = rows.taken(stream, arrays)
    first, second = (stream.arrays[f"{arm}_total"] / stream.arrays[f"{arm}_count"] for arm in "xy")
    estimate = {LABEL: (first - second).item()}
    return looks.sequence_result(resume, np.array(ends), estimate, method, stream)


@dataclass(frozen=True)
class _Rows:
    """The new rows of both arms. Unless they are `in_order`, there is one look, after them all.

    Both arrays have shape (n_rows,).
    """

    values: np.ndarray
    in_x: np.ndarray
    in_order: bool

    @classmethod
    def read(cls, x: Any, y: Any, family: Family, order: Any, stream: Stream) -> "_Rows":
        first = inputs.sample(x, family, "x", may_be_empty=stream.count > 0)
        second = inputs.sample(y, family, "y", may_be_empty=stream.count > 0)
        old = _n_old(stream, {"x": first, "y": second})
        n_x = len(first)
        n_y = len(second)
        if order is None:
            turns = np.r_[np.arange(n_x - old[0]), np.arange(n_y - old[1])]
            in_x = np.argsort(turns, kind="stable") < n_x - old[0]
        else:
            marks = arguments.floats("`order`", order)
            counts = (marks == 1).sum(), (marks == 0).sum()
            if marks.shape != (n_x + n_y,) or counts != (n_x, n_y):
                raise ValueError(
                    f"`order` must be True {n_x} times, for `x`, and False {n_y} times, for `y`."
                )
            in_x = marks[sum(old) :] == 1
        first = first[old[0] :]
        second = second[old[1] :]
        in_order = order is not None or len(first) == len(second)
        # Where bets are sized by earlier rows, even the last e-value depends on the order.
        if in_order or family._means[0] == -math.inf:
            inputs.check_order(first)
            inputs.check_order(second, "y")
        values = np.empty(len(in_x))
        values[in_x] = first
        values[~in_x] = second
        return cls(values, in_x, in_order)

    def looks(self, arms: Arms, side: int, arrays: dict[str, np.ndarray]) -> Iterator[States]:
        """Yield the states at the looks, a chunk at a time, and leave the last in `arrays`."""
        high, low = (f"{SIDES[side]}_{arm}" for arm in ("high", "low"))
        last = arrays.get(high, arms.up.start()), arrays.get(low, arms.down.start())
        for states in arms.chunks(last, self.values, self.in_x == (side > 0)):
            arrays[high], arrays[low] = (each[:, -1].copy() for each in states)
            if self.in_order:
                yield states
        if len(self.values) and not self.in_order:
            yield arrays[high][:, None], arrays[low][:, None]

    def taken(self, stream: Stream, arrays: dict[str, np.ndarray]) -> Stream:
        """Return the stream that has taken these rows in."""
        for name, values in (("x", self.values[self.in_x]), ("y", self.values[~self.in_x])):
            arm = _arm_stream(stream, name).after(values, {})
            arrays[f"{name}_count"] = np.array([arm.count])
            arrays[f"{name}_total"] = arrays.get(f"{name}_total", np.zeros(1)) + values.sum()
            arrays[f"{name}_first"] = arm.first
            arrays[f"{name}_last"] = arm.last
            if arm.checksum is not None:
                arrays[f"{name}_checksum"] = np.array([arm.checksum])
        return stream.after(self.values, arrays)


def _arm_stream(stream: Stream, name: str) -> Stream:
    """Return what a stream remembers of one arm's rows."""
    if not stream.count:
        return Stream({})
    count, first, last = (stream.arrays[f"{name}_{part}"] for part in ("count", "first", "last"))
    checksum = stream.arrays.get(f"{name}_checksum")
    own = None if checksum is None else int(checksum[0])
    return Stream({}, int(count[0]), first, last, checksum=own)


def _n_old(stream: Stream, given: dict[str, np.ndarray]) -> list[int]:
    """Count the old rows at the start of each arm: none in both, or else all in both."""
    arms = {name: _arm_stream(stream, name) for name in given}
    counts = [arms[name].n_old(values, name) for name, values in given.items()]
    if not any(counts):
        return counts
    # An arm with too few rows to be recognised is taken to be passed as the other is.
    for name, values in given.items():
        if not arms[name].ends_match(values):
            raise ValueError(
                f"Cannot resume: `{name}` does not start with its old rows, but the other arm "
                "does. Pass the new rows alone for both, or all the rows for both."
            )
    return [arm.count for arm in arms.values()]
