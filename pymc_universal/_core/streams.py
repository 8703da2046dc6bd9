"""What a result with no model keeps, so that it can go on from new rows alone."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pymc_universal._core.guarantees import Guarantee
from pymc_universal._core.schema import Schema
from pymc_universal._core.tolerances import NO_COINCIDENCE, REMEMBERED


@dataclass(frozen=True)
class Stream:
    """The state of a stream.

    Attributes
    ----------
    settings : dict
        Everything that must not change, as plain values.
    count : int
        The rows so far.
    first, last : numpy.ndarray
        The first and the last of them, each of shape (min(count, REMEMBERED),).
    arrays : dict
        The method's running totals.
    checksum : int or None
        That of all the rows so far. A stream that an older release began has none.
    """

    settings: dict[str, Any]
    count: int = 0
    first: np.ndarray = field(default_factory=lambda: np.zeros(0))
    last: np.ndarray = field(default_factory=lambda: np.zeros(0))
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    checksum: int | None = None

    @classmethod
    def of(cls, resume: Any, settings: Mapping[str, Any]) -> "Stream":
        """Read the `resume` argument, and refuse it unless the settings are the same."""
        if resume is None:
            return cls(dict(settings))
        stream = getattr(resume, "stream", None)
        if not isinstance(stream, cls) or stream.settings["function"] != settings["function"]:
            raise TypeError(
                f"`resume` must be an earlier result of `{settings['function']}`. For one that was "
                "saved, pass `load(path)`. One from before streams could resume has no state: "
                "call once more with all the rows."
            )
        for name, new in settings.items():
            if (old := stream.settings.get(name)) != new:
                raise ValueError(
                    f"Cannot resume: `{name}` was {old} and is now {new}. Start a new stream."
                )
        return stream

    @property
    def guarantee(self) -> Guarantee:
        """That of the stream's bets, as its settings record them."""
        if self.settings.get("asymptotic"):
            return "asymptotic"
        # These bets are fair only if a search on a grid found each payoff's lowest point.
        family = self.settings.get("family", ("",))[0]
        return "searched" if family.startswith("MomentConstraints") else "proved"

    def n_old(self, values: np.ndarray, name: str) -> int:
        """Count the old rows at the start of `values`, of shape (n_rows,): none, or else all.

        To count a row twice would be false evidence, so any other repeat is refused.
        """
        start = values[: self.count]
        # Where events are rare, the rows at the two ends may hold too few to be recognised.
        if _checksum(start) == self.checksum and _is_distinctive(start):
            return self.count
        if _repeats(self.first, values):
            if self.ends_match(values):
                return self.count
        elif not _repeats(self.last[::-1], values[::-1]) and not self._overlaps(values):
            return 0
        raise ValueError(
            f"Cannot resume: `{name}` repeats some of the {self.count:,} rows that were already "
            "seen. Pass the new rows alone, or all the old rows followed by the new."
        )

    def ends_match(self, values: np.ndarray) -> bool:
        """Tell whether some values could be all the old rows, followed by any others."""
        first = values[: len(self.first)]
        last = values[self.count - len(self.last) : self.count]
        return np.array_equal(first, self.first) and np.array_equal(last, self.last)

    def _overlaps(self, values: np.ndarray) -> bool:
        """Tell whether the values start with the last few old rows."""
        starts = np.flatnonzero(np.isin(self.last, values[:1]))
        probe = min(len(values), 8)
        likely = (i for i in starts if np.array_equal(self.last[i : i + probe], values[:probe]))
        return any(_repeats(self.last[i:], values) for i in likely)

    def after(self, values: np.ndarray, arrays: Mapping[str, np.ndarray]) -> "Stream":
        """Take in new rows, and the totals that they led to."""
        first = np.r_[self.first, values[: REMEMBERED - len(self.first)]]
        last = np.r_[self.last, values[-REMEMBERED:]][-REMEMBERED:]
        checksum = None
        if not self.count or self.checksum is not None:
            checksum = _checksum(values, self.checksum or 0)
        return Stream(self.settings, self.count + len(values), first, last, dict(arrays), checksum)


def _checksum(values: np.ndarray, before: int = 0) -> int:
    """Continue a checksum, which is the same wherever the rows are cut. -0.0 counts as 0.0."""
    return zlib.crc32((values + 0.0).astype("<f8").tobytes(), before)


def _repeats(old: np.ndarray, new: np.ndarray) -> bool:
    """Tell whether two runs of values start alike, beyond what chance could explain."""
    shared = old[: len(new)]
    return np.array_equal(shared, new[: len(shared)]) and _is_distinctive(shared)


def _is_distinctive(values: np.ndarray) -> bool:
    """Tell whether new rows from the same law would hardly ever be just these."""
    counts = np.unique(values, return_counts=True)[1]
    return bool(-counts @ np.log(counts / max(len(values), 1)) > NO_COINCIDENCE)


STREAM = Schema("settings count first last arrays checksum").of(Stream)
