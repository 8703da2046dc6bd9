"""When a stream is looked at, and which units it has shown by then."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pymc_universal._likelihood.interface import Likelihood

GROWTH = 1.1  # of the row count between default looks, so that the total work is linear in it

#: How many rows of each observed variable have arrived.
Counts = tuple[int, ...]


@dataclass(frozen=True)
class Schedule:
    """The times at which the estimate is refreshed. Each depends only on the one before.

    Variables advance in step, a row of each at a time, until they run out.
    """

    likelihood: Likelihood
    batch_size: int | None

    @cached_property
    def lengths(self) -> Counts:
        """The rows that each variable has."""
        return tuple(outcome.length for outcome in self.likelihood.outcomes)

    @cached_property
    def _whole(self) -> np.ndarray | None:
        """The row counts at which no group is cut, if groups arrive whole."""
        units, blocks = self.likelihood.links
        if not len(units) or len(set(self.lengths)) > 1 or self.batch_size:
            return None
        last = np.zeros(blocks.max() + 1, dtype=int)
        np.maximum.at(last, blocks, units)
        reach = np.arange(self.lengths[0])
        np.maximum.at(reach, units, last[blocks])
        counts = np.flatnonzero(np.maximum.accumulate(reach) == np.arange(len(reach))) + 1
        return counts if len(counts) > 1 else None

    def advance(self, counts: Counts, step: int | None = None) -> tuple[Counts, bool]:
        """Return the next time, and whether the data reach it."""
        clock = max(counts)
        if step is None:
            step = self.batch_size or max(math.floor(clock * GROWTH) - clock, 1)
        if self._whole is not None and step and clock + step <= self._whole[-1]:
            step = int(self._whole[np.searchsorted(self._whole, clock + step)]) - clock
        later = tuple(
            min(count + step, length) for count, length in zip(counts, self.lengths, strict=True)
        )
        return later, any(new == old + step for old, new in zip(counts, later, strict=True))

    def units(self, first: Counts, last: Counts) -> np.ndarray:
        """Return the units that arrive between two times."""
        spans = zip(self.likelihood.first_units, first, last, strict=True)
        return np.concatenate([np.arange(at + a, at + b) for at, a, b in sorted(set(spans))])


def unpaired(alternative: Likelihood, null: Likelihood) -> tuple[Likelihood, Likelihood]:
    """Give each variable units of its own: arms that have been of unequal length are not paired."""
    ends = np.cumsum([0, *(outcome.length for outcome in alternative.outcomes)]).tolist()
    first, second = (
        replace(each, first_units=tuple(ends[i] for i in each.order), strata=(range(ends[-1]),))
        for each in (alternative, null)
    )
    return first, second
