"""Peaks that differ from the best only in some signs, as for a mean of `a**2` or `a * sin(b * x)`.

They leave the supremum as it is, but a confidence set has a piece at each. Random starts seldom
reach one if the peak is sharp.
"""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pymc_universal._fit.tolerances import MOST_REFLECTED_IN_PAIRS, SAME
from pymc_universal._likelihood.interface import Subset
from pymc_universal._optimize.problem import Box, LocalMaximum


def reflections(
    data: Subset, box: Box, best: LocalMaximum, known: Sequence[LocalMaximum]
) -> list[LocalMaximum]:
    """Return the reflections of a peak that are as high, and are not among those `known`."""
    if best.basis is None or data.likelihood.one_peak or data.starts().has_labels:
        return []
    errors = np.linalg.norm(best.basis, axis=1)
    is_signed = box.free & ~box.is_log_scale & (errors > 0) & (np.abs(best.z) > errors)
    found = []
    for chosen in _choices(data, is_signed):
        signs = np.where(np.isin(np.arange(len(best.z)), chosen), -1.0, 1.0)
        z = signs * best.z
        is_known = any((np.abs(z - each.z) <= errors)[is_signed].all() for each in known)
        is_inside = (box.clip(z) == z).all()
        if is_inside and not is_known and abs(data(z)[0] - best.value) < SAME:
            found.append(replace(best, z=z, basis=signs[:, None] * best.basis))
    return found


def _choices(data: Subset, is_signed: np.ndarray) -> list[tuple[int, ...]]:
    """List the coordinates to reflect together: each one, each variable's, all, and pairs."""
    signed: list[int] = np.flatnonzero(is_signed).tolist()
    choices = {(j,) for j in signed} | {tuple(signed)}
    for variable in data.likelihood.parameters.variables.values():
        own = np.arange(len(is_signed))[variable.unconstrained]
        choices.add(tuple(own[is_signed[own]]))
    if len(signed) <= MOST_REFLECTED_IN_PAIRS:
        choices |= set(itertools.combinations(signed, 2))
    return sorted(choices - {()})
