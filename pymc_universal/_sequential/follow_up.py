"""Lifetimes that are followed in calendar time, so that old rows grow between looks.

The likelihood of the data as they stood at a later date, over that at an earlier one, is the
conditional density of the follow-up between them. So the units here are not rows. Each is the
follow-up of everyone from one event to the next, and the usual sequential methods apply to those.
"""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from pymc_universal._core import arguments
from pymc_universal._likelihood.interface import Conditional, Likelihood, Subset
from pymc_universal._likelihood.outcome import Outcome
from pymc_universal._sequential.tolerances import SAME_TIME


@dataclass(frozen=True)
class FollowUp:
    """The data as each call has used them, which is up to its last event.

    Attributes
    ----------
    entry_times : numpy.ndarray
        Shape (n_rows,).
    snapshots : numpy.ndarray
        Shape (n_calls, n_rows): the time since entry, negative if censored, and 0 before entry.
    """

    entry_times: np.ndarray
    snapshots: np.ndarray

    @classmethod
    def of(cls, entry_times: Any, times: np.ndarray, earlier: "FollowUp | None") -> "FollowUp":
        """Add today's data, which must continue any that were used before."""
        entry = _entry_times(entry_times, len(times))
        snapshots = np.zeros((0, len(times)))
        if earlier is not None:
            _check_continues(earlier, entry, times)
            count = len(earlier.entry_times)
            entry[:count] = earlier.entry_times
            snapshots = np.pad(earlier.snapshots, ((0, 0), (0, len(times) - count)))
        last = snapshots[-1] if len(snapshots) else 0 * times
        times = np.where(last > 0, last, times)
        if (is_new := (times > 0) & (last <= 0)).any():
            today = _between(last, times, entry, (entry + times)[is_new].max())
            snapshots = np.vstack([snapshots, today])
        return cls(entry, snapshots)

    @cached_property
    def events(self) -> list[tuple[int, float]]:
        """The call that first had each event, and its date, in the order in which they are used."""
        counted = np.diff(self.snapshots > 0, axis=0, prepend=False)
        dates = self.entry_times + self.snapshots
        return [
            (call, date) for call, new in enumerate(counted) for date in np.sort(dates[call, new])
        ]

    def after(self, count: int) -> np.ndarray:
        """Return each row's signed time as it stood once there had been so many events."""
        if not count:
            return 0 * self.entry_times
        call, date = self.events[count - 1]
        before = self.snapshots[call - 1] if call else 0 * self.entry_times
        return _between(before, self.snapshots[call], self.entry_times, date)


def _between(before: np.ndarray, now: np.ndarray, entry: np.ndarray, date: float) -> np.ndarray:
    """Return what was known at a date, which is no less than was known `before`."""
    has_ended = (before > 0) | ((now > 0) & (entry + now <= date))
    followed = np.maximum(np.minimum(date - entry, np.abs(now)), np.abs(before))
    return np.where(has_ended, now, -followed)


def _entry_times(given: Any, length: int) -> np.ndarray:
    if np.asarray(given).dtype.kind in "mM":
        raise TypeError(
            "`entry_times` must be numbers, in the units of the lifetimes. For dates and lifetimes "
            "in days, pass `(dates - dates.min()).dt.days`."
        )
    entry = arguments.floats("`entry_times`", given).copy()
    if entry.shape != (length,):
        raise ValueError(f"`entry_times` has shape {entry.shape}, but there are {length:,} rows.")
    if not np.isfinite(entry).all():
        raise ValueError(f"`entry_times` is missing in row {np.isfinite(entry).argmin()}.")
    return entry


def _check_continues(earlier: FollowUp, entry: np.ndarray, times: np.ndarray) -> None:
    count = len(earlier.entry_times)
    if len(times) < count:
        raise ValueError(
            f"Cannot resume: there were {count:,} rows and there are now {len(times):,}. Keep the "
            "old rows in their order, followed by the new ones."
        )
    old = earlier.snapshots[-1] if len(earlier.snapshots) else np.zeros(count)
    new = times[:count]
    error = SAME_TIME * (np.abs(times).max() + np.abs(entry).max())
    is_backdated = (new > 0) & (new < -old - error)
    faults = {
        "has another entry time": np.abs(entry[:count] - earlier.entry_times) > error,
        "had an event, and is now censored": (old > 0) & (new <= 0),
        "had an event, which is now at another time": (old > 0) & (np.abs(new - old) > error),
        "now has an event at a time when it was known to be free of one": is_backdated,
        "now has a shorter follow-up": np.abs(new) < np.abs(old) - error,
    }
    for cause, marks in faults.items():
        if marks.any():
            raise ValueError(
                f"Cannot resume: row {marks.argmax()} {cause}. Old rows must keep their order, and "
                "may change only by being followed for longer."
            )


@dataclass(frozen=True, kw_only=True)
class InCalendarTime(Likelihood):
    """A likelihood of signed lifetimes, whose units are the stretches between events."""

    is_product = False

    rows: Likelihood
    follow_up: FollowUp

    @classmethod
    def of(cls, rows: Likelihood, follow_up: FollowUp) -> "InCalendarTime":
        """Count the data in events. A ratio of two likelihoods may have several peaks."""
        count = len(follow_up.events)
        shared = {field.name: getattr(rows, field.name) for field in fields(Likelihood)}
        shared["outcomes"] = (replace(rows.outcomes[0], length=count),)
        shared["strata"] = (range(count),)
        shared |= {"one_peak": False, "concave_in": frozenset(), "ordered": True}
        return cls(**shared, rows=rows, follow_up=follow_up)

    def _subset(self, outcomes: tuple[Outcome, ...]) -> Subset:
        return self.rows._subset(outcomes)

    def _after(self, count: int) -> Subset:
        times = self.follow_up.after(count)
        (outcome,) = self.rows.outcomes
        outcome = replace(outcome.with_column(outcome.own, times), continuous=times > 0)
        return self._subset((outcome.take(np.flatnonzero(times)),))

    def on(self, units: np.ndarray | None = None, given: np.ndarray | None = None) -> Subset:
        """Return the likelihood of a run of stretches, given all that came before them."""
        if units is None or not len(units):
            return self._after(self.n_units if units is None else 0)
        both = self._after(int(units[-1]) + 1)
        if not units[0]:
            return both
        past = self._after(int(units[0]))
        return Conditional(self, both.outcomes, both.fixed, alone=both, both=both, given=past)
