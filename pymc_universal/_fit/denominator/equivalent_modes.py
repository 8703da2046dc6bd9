"""Other peaks as high as the best, as when terms can change places or some signs do not matter.

They leave the supremum as it is, but a confidence set has a piece at each. Random starts seldom
reach the reflection of a sharp peak, as for a mean of `a**2`, so reflections are tried too.
"""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pymc_universal._fit.search import Search
from pymc_universal._fit.tolerances import MOST_REFLECTED_IN_PAIRS, MOST_TIED, SAME, WEAK_LOG_ERROR
from pymc_universal._likelihood.interface import Subset
from pymc_universal._optimize.problem import Box, LocalMaximum


def tied_modes(search: Search) -> list[LocalMaximum]:
    """Return a few ends of a search's climbs that are as high as the best, and elsewhere."""
    best = search.best
    found = list[LocalMaximum]()
    if best.basis is None or search.starts.has_labels:
        return found  # A mixture's would be the same fit with its labels in every order.
    for peak in search.ends:
        is_tied = peak is not best and peak.value > best.value - SAME
        if is_tied and len(found) < MOST_TIED and _is_new(peak.z, best, found, search.region.box):
            found.append(peak)
    return found


def with_reflections(
    data: Subset, box: Box, best: LocalMaximum, known: Sequence[LocalMaximum]
) -> list[LocalMaximum]:
    """Add to some `known` modes the reflections of the best peak that are as high."""
    found = list(known)
    if best.basis is None or data.likelihood.one_peak or data.starts().has_labels:
        return found
    errors = np.linalg.norm(best.basis, axis=1)
    is_signed = box.free & ~box.is_log_scale & (errors > 0) & (np.abs(best.z) > errors)
    for chosen in _choices(data, is_signed):
        signs = np.where(np.isin(np.arange(len(best.z)), chosen), -1.0, 1.0)
        z = signs * best.z
        is_inside = (box.clip(z) == z).all()
        if is_inside and _is_new(z, best, found, box) and abs(data(z)[0] - best.value) < SAME:
            found.append(replace(best, z=z, basis=signs[:, None] * best.basis))
    return found


def _is_new(z: np.ndarray, best: LocalMaximum, others: Sequence[LocalMaximum], box: Box) -> bool:
    """Tell whether a point is more than a standard error from each of some modes."""
    assert best.basis is not None
    errors = np.linalg.norm(best.basis, axis=1)
    is_firm = (errors > 0) & ~(box.is_log_scale & (errors > WEAK_LOG_ERROR))
    return all((np.abs(z - mode.z) > errors)[is_firm].any() for mode in (best, *others))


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
