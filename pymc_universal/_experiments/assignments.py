"""How a treatment was assigned, so that it can be assigned again."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import gammaln

from pymc_universal._betting.arms import propensities
from pymc_universal._core import arguments, columns
from pymc_universal._core.columns import Label

VALUES_AT_ONCE = 500_000


@dataclass(frozen=True)
class Assignment:
    """The units that were randomised, and how.

    Attributes
    ----------
    unit : numpy.ndarray
        Shape (n_entries,): the unit of each entry of the treatment.
    arm, stratum : numpy.ndarray
        Shape (n_units,).
    chances : numpy.ndarray
        Shape (n_arms, n_units).
    is_complete : bool
        Whether each stratum's counts were fixed. Otherwise each unit was drawn on its own.
    is_adaptive : bool
        Whether a unit's chances may have depended on the arms and outcomes of earlier units.
    """

    unit: np.ndarray
    arm: np.ndarray
    stratum: np.ndarray
    chances: np.ndarray
    is_complete: bool
    is_adaptive: bool = False

    @classmethod
    def read(
        cls,
        arm: np.ndarray,
        arms: Sequence[Label],
        strata: Any,
        groups: Any,
        propensity: Any,
        adaptive: bool,
    ) -> "Assignment":
        """Read the arguments that describe the design."""
        length = len(arm)
        unit = np.arange(length) if groups is None else columns.codes("groups", groups, length)[0]
        stratum = np.zeros(length, int)
        if strata is not None:
            stratum = columns.codes("strata", strata, length)[0]
        arm = _by_unit("The treatment", arm, unit)
        stratum = _by_unit("`strata`", stratum, unit)
        if propensity is None:
            counts = np.zeros((len(arms), stratum.max() + 1))
            np.add.at(counts, (arm, stratum), 1)
            return cls(unit, arm, stratum, (counts / counts.sum(axis=0))[:, stratum], True)
        chances = _by_unit("`propensity`", _chances(propensity, arms, length), unit)
        shuffled = np.random.default_rng(0).permutation(len(arm))  # The file may be sorted by arm.
        propensities.check_counts(arm[shuffled], chances[:, shuffled], arms)
        # Validity: this goes by how the propensities are given, and not by their values. A rule
        # that adapts may happen to leave them all equal, and the test must not depend on that.
        is_adaptive = adaptive and any(np.ndim(each) for each in propensities.by_arm(propensity))
        return cls(unit, arm, stratum, chances, False, is_adaptive)

    @property
    def log_count(self) -> float:
        """The log of the number of possible assignments."""
        if not self.is_complete:
            return len(self.arm) * math.log(len(self.chances))
        cells = np.bincount(self.stratum * len(self.chances) + self.arm)
        return float(gammaln(np.bincount(self.stratum) + 1).sum() - gammaln(cells + 1).sum())

    @property
    def surprisals(self) -> np.ndarray:
        """Minus the log of each unit's chance of its own arm."""
        return -np.log(self.chances[self.arm, np.arange(len(self.arm))])

    @property
    def batch_size(self) -> int:
        """How many assignments are drawn at a time, which bounds the memory."""
        return max(VALUES_AT_ONCE // len(self.arm), 1)

    def every(self) -> tuple[np.ndarray, np.ndarray]:
        """Return every possible assignment, in the shape (n, n_units), and the chance of each."""
        size = len(self.arm)
        if not self.is_complete:
            arms = np.array(list(itertools.product(range(len(self.chances)), repeat=size)))
            return arms, self.chances[arms, np.arange(size)].prod(axis=1)
        members = [np.flatnonzero(self.stratum == each) for each in range(self.stratum.max() + 1)]
        ways = itertools.product(*(_arrangements(self.arm[each]) for each in members))
        by_stratum = np.array([np.concatenate(each) for each in ways])
        arms = by_stratum[:, np.argsort(np.concatenate(members))]
        return arms, np.full(len(arms), 1 / len(arms))

    def drawn(self, count: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        """Yield new assignments, in batches of shape (batch_size, n_units)."""
        size = len(self.arm)
        step = self.batch_size
        order = np.argsort(self.stratum, kind="stable")
        for start in range(0, count, step):
            uniform = rng.random((min(step, count - start), size))
            if self.is_complete:
                arms = np.empty(uniform.shape, int)
                arms[:, order] = self.arm[np.argsort(self.stratum + uniform, axis=1)]
                yield arms
            else:
                yield np.sum([uniform > edge for edge in self.chances.cumsum(axis=0)[:-1]], axis=0)

    def centred(self, values: np.ndarray) -> np.ndarray:
        """Centre `values`, of shape (n_arms, n_units, n), on what the design fixes of their sum."""
        values = values - np.einsum("au,aud->ud", self.chances, values)
        if not self.is_complete:
            return values
        by_stratum = (pd.DataFrame(each).groupby(self.stratum).transform("mean") for each in values)
        return values - np.array([each.to_numpy() for each in by_stratum])

    def with_even_chances(self) -> "Assignment":
        """Return the design in which every unit has the same chance of each arm."""
        return replace(self, chances=np.full(self.chances.shape, 1 / len(self.chances)))

    def between(self, control: int, arm: int) -> tuple["Assignment", np.ndarray]:
        """Return the design of two arms, given which units are in either, and its entries."""
        is_kept = np.isin(self.arm, (control, arm))
        entries = is_kept[self.unit]
        pair = sorted((control, arm))
        chances = self.chances[pair][:, is_kept]
        design = replace(
            self,
            unit=(np.cumsum(is_kept) - 1)[self.unit[entries]],
            arm=np.searchsorted(pair, self.arm[is_kept]),
            stratum=np.unique(self.stratum[is_kept], return_inverse=True)[1],
            chances=chances / chances.sum(axis=0),
        )
        return design, entries

    def __str__(self) -> str:
        units = f"{len(self.arm):,} {'rows' if len(self.arm) == len(self.unit) else 'groups'}"
        if self.is_adaptive:
            return f"{units}, assigned with the given propensities, which may have adapted"
        if not self.is_complete:
            return f"{units}, each assigned on its own with the given propensities"
        strata = f" in each of {self.stratum.max() + 1:,} strata" if self.stratum.any() else ""
        return f"{units}, assigned with fixed counts{strata}"


def _by_unit(what: str, values: np.ndarray, unit: np.ndarray) -> np.ndarray:
    found = values[..., np.unique(unit, return_index=True)[1]]
    if len(wrong := np.nonzero(found[..., unit] != values)[-1]):
        raise ValueError(
            f"{what} differs in row {wrong[0]} from the first row of its group, but `groups` are "
            "the clusters that were assigned whole. For blocks within which rows were, use "
            "`strata`."
        )
    return found


def _chances(propensity: Any, arms: Sequence[Label], length: int) -> np.ndarray:
    if not isinstance(propensity, Mapping):
        if len(arms) != 2 or any(isinstance(arm, str) for arm in arms):
            raise TypeError("For these arms, `propensity` must be a dict from each to its chance.")
        treated = arguments.floats("`propensity`", propensity)
        return propensities.read({arms[1]: treated, arms[0]: 1 - treated}, length)[::-1]
    given = {columns.label(key): value for key, value in propensity.items()}
    if set(given) != set(arms):
        raise ValueError(
            f"`propensity` has the arms {list(given)}, but the treatment has {list(arms)}."
        )
    return propensities.read({arm: given[arm] for arm in arms}, length)


def _arrangements(values: np.ndarray) -> list[np.ndarray]:
    """List the distinct orders of some values."""
    own = values == values[0]
    if own.all():
        return [values]
    found = []
    others = _arrangements(values[~own])
    choices = itertools.combinations(range(len(values)), own.sum())
    for places, rest in itertools.product(choices, others):
        order = np.full(len(values), values[0])
        order[np.delete(np.arange(len(values)), places)] = rest
        found.append(order)
    return found
