"""The treatment's values, as an arm for each of its entries."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pymc_universal._core import columns
from pymc_universal._core.columns import Label

MAX_ARMS = 20


@dataclass(frozen=True)
class Treatment:
    """A column or an array whose entries, along one axis, were assigned at random.

    Attributes
    ----------
    given : array_like
        The user's values.
    axis : int
        The axis along which the entries lie.
    arm : numpy.ndarray
        The number of each entry's arm, of shape (n_entries,).
    arms : list
        The arms' labels, in their own order, which owes nothing to the assignment.
    """

    given: Any
    axis: int
    arm: np.ndarray
    arms: list[Label]

    @classmethod
    def read(cls, name: str, given: Any, lengths: Collection[int]) -> "Treatment":
        """Read the values. `lengths` are those of the arrays that describe the design."""
        if np.ndim(given) > 1:
            axis = _axis(name, given, lengths)
            lines, arm = _distinct_lines(given, axis)
            distinct = [line[0] if len(line) == 1 else tuple(line.tolist()) for line in lines]
        else:
            axis = 0
            arm, distinct = pd.factorize(columns.series(name, given), sort=True)
        arms = list(map(columns.label, distinct))
        if not 2 <= len(arms) <= MAX_ARMS:
            raise ValueError(
                f"`{name}` takes {len(arms):,} values, but a treatment must have from 2 to "
                f"{MAX_ARMS} arms. Name the data that hold the arms alone."
            )
        return cls(given, axis, arm.ravel(), arms)

    def under(self, assigned: np.ndarray) -> Any:
        """Return the values that it would have with other arms, of shape (n_entries,)."""
        examples = np.unique(self.arm, return_index=True)[1]
        values = self.given.take(examples[assigned], axis=self.axis)
        return values.set_axis(self.given.index) if isinstance(values, pd.Series) else values


def _distinct_lines(given: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
    lines = np.moveaxis(given, axis, 0).reshape(given.shape[axis], -1)
    return np.unique(lines, axis=0, return_inverse=True)


def _axis(name: str, given: np.ndarray, lengths: Collection[int]) -> int:
    """Find the axis along which an array was assigned."""
    possible = [
        axis for axis in range(given.ndim) if 2 <= len(_distinct_lines(given, axis)[0]) <= MAX_ARMS
    ]
    possible = [axis for axis in possible if given.shape[axis] in lengths] or possible
    if len(possible) == 1:
        return possible[0]
    if not possible or (0 in possible and len(given) == max(given.shape)):
        return 0
    raise ValueError(
        f"`{name}` has shape {given.shape}, and could have been assigned along more than one axis. "
        "Pass `groups=np.arange(n)`, where n is the number of units that were assigned."
    )
