"""Interactions with the treatment that were computed beforehand, found and computed again.

A column that is a linear function of a covariate, with a line for each arm, says what it would
have been under any other assignment.
"""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_universal._experiments import derived_columns
from pymc_universal._experiments.assignments import Assignment
from pymc_universal._experiments.tolerances import (
    CERTAIN,
    EXACT,
    MAX_PAIRED,
    NO_COINCIDENCE,
    SAME_VALUE,
)


@dataclass(frozen=True)
class Interaction:
    """One column of an array, as it would be in each arm.

    Attributes
    ----------
    key : hashable
        The array's key, as `other_data.covariates` gives it.
    axis, position : int
        The axis along which the treatment's entries lie, and the column's place among the rest.
    by_arm : numpy.ndarray
        Shape (n_arms, n_entries).
    """

    key: Hashable
    axis: int
    position: int
    by_arm: np.ndarray


def find(design: Assignment, arrays: Mapping[Hashable, Any]) -> list[Interaction]:
    """List the columns of some arrays that are surely the treatment's interactions with others."""
    length = len(design.unit)
    places = []
    found = []
    for key, array in arrays.items():
        values = np.asarray(array, float)
        if length in values.shape:
            axis = values.shape.index(length)
            for position, column in enumerate(np.moveaxis(values, axis, 0).reshape(length, -1).T):
                if np.isfinite(column).all() and np.ptp(column) > 0:
                    places.append((key, axis, position))
                    found.append(column)
    if not 2 <= len(found) <= MAX_PAIRED:
        return []
    columns = np.column_stack(found)
    arm = design.arm[design.unit]
    is_function = derived_columns.on_lines_by_arm(columns, arm, EXACT)
    first_entries = np.unique(design.unit, return_index=True)[1]
    least = CERTAIN + 2 * math.log(len(found))
    sources = {}
    for j, k in np.argwhere(is_function).tolist():
        # With arms coded -1 and 1, each column is a function of the other. The derived one is known
        # only if its values tell the arms apart.
        if is_function[k, j]:
            nats = derived_columns.as_separation(design, columns[first_entries, k])
            if nats < NO_COINCIDENCE + math.log(len(found)):
                continue
        by_arm = _lines(columns[:, j], columns[:, k], arm)
        if by_arm is not None and _nats_against_chance(design, by_arm) > least:
            sources[k] = j, by_arm
    return [
        Interaction(*places[k], by_arm) for k, (j, by_arm) in sources.items() if j not in sources
    ]


def _lines(x: np.ndarray, y: np.ndarray, arm: np.ndarray) -> np.ndarray | None:
    """Evaluate each arm's line of y on x at every x, unless some arm leaves its line open."""
    members = [arm == each for each in range(arm.max() + 1)]
    if any(np.ptp(x[own]) == 0 for own in members):
        return None
    return np.array([np.polynomial.Polynomial.fit(x[own], y[own], 1)(x) for own in members])


def _nats_against_chance(design: Assignment, by_arm: np.ndarray) -> float:
    """Add up the surprisal of the units whose arm can be read off the column."""
    own = by_arm[design.arm[design.unit], np.arange(len(design.unit))]
    n_matching = (np.abs(by_arm - own) < SAME_VALUE * own.std()).sum(axis=0)
    revealed = np.unique(design.unit[n_matching == 1])
    return min(float(design.surprisals[revealed].sum()), design.log_count)


def under(
    interactions: list[Interaction], arrays: Mapping[Hashable, Any], assigned: np.ndarray
) -> dict[Hashable, np.ndarray]:
    """Return the arrays that hold interactions, as they would be with other arms."""
    changed: dict[Hashable, np.ndarray] = {}
    for each in interactions:
        array = changed.setdefault(each.key, np.array(arrays[each.key]))
        column = each.by_arm[assigned, np.arange(len(assigned))]
        by_entry = np.moveaxis(array, each.axis, 0)
        place: Any = np.unravel_index(each.position, by_entry.shape[1:])
        by_entry[:, *place] = column if array.dtype.kind == "f" else column.round()
    return changed
