"""Ways to divide units into D0 and D1. None of them sees an outcome."""

import itertools
import math
import numbers
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, overload

import numpy as np

from pymc_universal._core import arguments
from pymc_universal._core.errors import TooFewRows
from pymc_universal._core.text import shown

MAX_SPLITS = 20_000


@dataclass(frozen=True)
class Units:
    """What a split may separate.

    Attributes
    ----------
    group : numpy.ndarray
        Shape (n_units,): the number of each unit's group. A group stays on one side.
    strata : tuple of numpy.ndarray
        Sets of groups that are each divided in proportion, such as the arms of an experiment.
    """

    group: np.ndarray
    strata: tuple[np.ndarray, ...]

    @property
    def n_groups(self) -> int:
        """The number of groups."""
        return sum(len(stratum) for stratum in self.strata)

    def mask(self, groups: Iterable[Any]) -> np.ndarray:
        """Mark the units of the given arrays of groups."""
        chosen = np.zeros(self.n_groups, dtype=bool)
        for part in groups:
            chosen[np.asarray(part, dtype=int)] = True
        return chosen[self.group]


def _share(size: int, fraction: float) -> int:
    """Count D0's groups in a stratum, leaving one for each side. A lone group trains."""
    return min(max(round(size * fraction), 1), size - 1)


def _random_mask(units: Units, fraction: float, rng: np.random.Generator) -> np.ndarray:
    return units.mask(rng.permutation(s)[: _share(len(s), fraction)] for s in units.strata)


@dataclass(frozen=True)
class Holdout:
    """One random split.

    Parameters
    ----------
    fraction : float, default 0.5
        D0's share of the units.
    """

    fraction: float = 0.5

    def __post_init__(self) -> None:
        arguments.proportion("fraction", self.fraction)

    def _masks(self, units: Units, rng: np.random.Generator) -> Iterator[np.ndarray]:
        yield _random_mask(units, self.fraction, rng)


@dataclass(frozen=True)
class CrossFit:
    """One random split into halves, and the same split with D0 and D1 exchanged."""

    def _masks(self, units: Units, rng: np.random.Generator) -> Iterator[np.ndarray]:
        mask = _random_mask(units, 0.5, rng)
        yield mask
        yield ~mask


@dataclass(frozen=True)
class KFold:
    """Random folds, each of which is D0 once.

    Parameters
    ----------
    k : int
        The number of folds, from 2 to the number of units.
    """

    k: int

    def __post_init__(self) -> None:
        _within_limit(arguments.count("k", self.k, minimum=2))

    def _masks(self, units: Units, rng: np.random.Generator) -> Iterator[np.ndarray]:
        if self.k > units.n_groups:
            raise ValueError(
                f"Too few rows for KFold({self.k}): there are only {units.n_groups} rows or "
                "groups to split. Use fewer folds."
            )
        dealt = np.concatenate([rng.permutation(stratum) for stratum in units.strata])
        for fold in range(self.k):
            yield units.mask([dealt[fold :: self.k]])


@dataclass(frozen=True)
class Subsample:
    """Independent random splits.

    Parameters
    ----------
    n_splits : int
        How many, up to 20,000.
    fraction : float, optional
        D0's share of the units. By default it is ``1 / (1 + sqrt(d1 / (d0 + 6)))`` for a null
        with `d0` free parameters and an alternative with `d1`, which counts as ``0.6 * d1`` where
        `estimator="auto"` is a Normal predictive.
    """

    n_splits: int
    fraction: float | None = None

    def __post_init__(self) -> None:
        _within_limit(arguments.count("n_splits", self.n_splits))
        if self.fraction is not None:
            arguments.proportion("fraction", self.fraction)

    def _masks(self, units: Units, rng: np.random.Generator) -> Iterator[np.ndarray]:
        assert self.fraction is not None
        for _ in range(self.n_splits):
            yield _random_mask(units, self.fraction, rng)


@dataclass(frozen=True)
class AllSplits:
    """Every way to put half of the units in D0, so that no randomness is left in the split.

    The limit is 20,000 splits, which is 16 units.
    """

    def _masks(self, units: Units, rng: np.random.Generator) -> Iterator[np.ndarray]:
        # Any stratum of 64 is far past the limit, and the exact count would be slow to form.
        sizes = [min(len(stratum), 64) for stratum in units.strata]
        if math.prod(math.comb(size, size // 2) for size in sizes) > MAX_SPLITS:
            raise ValueError(
                f"AllSplits() of {units.n_groups} rows or groups is past the limit of "
                f"{MAX_SPLITS:,} splits (16 rows). Use random splits, such as `splits=200`."
            )
        halves = (itertools.combinations(s, len(s) // 2) for s in units.strata)
        for parts in itertools.product(*halves):
            yield units.mask(parts)


@dataclass(frozen=True)
class Ordered:
    """One split in row order: D1 is the past and D0 is what follows.

    Parameters
    ----------
    fraction : float, default 0.5
        D0's share of the units.
    """

    fraction: float = 0.5

    def __post_init__(self) -> None:
        arguments.proportion("fraction", self.fraction)

    def _masks(self, units: Units, rng: np.random.Generator) -> Iterator[np.ndarray]:
        yield units.mask(s[len(s) - _share(len(s), self.fraction) :] for s in units.strata)


@dataclass(frozen=True)
class Cuts:
    """Splits in row order at several places, whose mean depends less on any one of them."""

    n_splits: int

    def _masks(self, units: Units, rng: np.random.Generator) -> Iterator[np.ndarray]:
        fractions = np.linspace(0.4, 0.8, 2 * self.n_splits + 1)[1::2]
        masks = (next(Ordered(fraction)._masks(units, rng)) for fraction in fractions)
        yield from {int(mask.sum()): mask for mask in masks}.values()


@dataclass(frozen=True, repr=False)
class Explicit:
    """The user's own D0 indices."""

    indices: Sequence[Any]

    def __repr__(self) -> str:
        return "given indices"

    def _masks(self, units: Units, rng: np.random.Generator) -> Iterator[np.ndarray]:
        for number, given in enumerate(self.indices):
            mask = _index_mask(f"Split {number}", given, len(units.group))
            if np.intersect1d(units.group[mask], units.group[~mask]).size:
                raise ValueError(
                    f"Split {number} puts rows of one group on both sides. Keep each group whole."
                )
            yield mask


def _index_mask(name: str, given: Any, size: int) -> np.ndarray:
    indices = np.asarray(given)
    if indices.ndim != 1:
        raise ValueError(
            f"{name} is not a 1-D array of indices. `splits` takes a list with the D0 indices "
            "of each split; for one split, pass `splits=[indices]`."
        )
    if indices.dtype == bool:
        if len(indices) != size:
            raise ValueError(f"{name} is a mask of {len(indices)} rows, but there are {size}.")
        indices = np.flatnonzero(indices)
    indices = arguments.floats(name, indices)
    wrong = (indices != np.round(indices)) | (indices < 0) | (indices >= size)
    if wrong.any():
        raise ValueError(
            f"{name} has the index {indices[wrong][0]:g}, but rows are numbered 0 to {size - 1}."
        )
    mask = np.zeros(size, dtype=bool)
    mask[indices.astype(int)] = True
    if mask.sum() < len(indices):
        raise ValueError(f"{name} repeats a row, which would count its evidence twice.")
    if mask.all() or not mask.any():
        raise ValueError(f"{name} leaves {'D1' if mask.any() else 'D0'} empty.")
    return mask


Scheme = Holdout | CrossFit | KFold | Subsample | AllSplits | Ordered | Cuts | Explicit
SplitsLike = int | Scheme | Iterable[Any]


def _within_limit(n_splits: int) -> None:
    if n_splits > MAX_SPLITS:
        raise ValueError(f"{n_splits:,} splits is past the limit of {MAX_SPLITS:,}.")


def as_scheme(splits: Any) -> Scheme:
    """Read the `splits` argument."""
    if isinstance(splits, Scheme):
        return splits
    if isinstance(splits, numbers.Number):
        return Subsample(arguments.count("splits", splits))
    if isinstance(splits, str | type) or not isinstance(splits, Iterable):
        raise TypeError(
            "`splits` must be a number, a scheme such as `KFold(5)` or `CrossFit()`, or a list "
            f"of index arrays, not {shown(splits)}."
        )
    indices = splits if isinstance(splits, Sequence) else list(splits)
    if not indices:
        raise ValueError("`splits` is empty. Give the D0 indices of at least one split.")
    _within_limit(len(indices))
    return Explicit(indices)


def names_units(scheme: Scheme) -> bool:
    """Tell whether a scheme goes by the user's own numbering of the units."""
    return isinstance(scheme, Explicit | AllSplits)


def default_fraction(null_parameters: int, alternative_parameters: int, predictive: bool) -> float:
    """Return D0's share: more when the null has more to fit, less when the alternative has.

    A `predictive` numerator allows for its own error, so it needs less of the data.
    """
    cost = max(alternative_parameters, 1) * (0.6 if predictive else 1)
    return 1 / (1 + math.sqrt(cost / (null_parameters + 6)))


@dataclass(frozen=True, repr=False, eq=False)
class Splits(Sequence[np.ndarray]):
    """The D0 indices of each split, as one bit a unit in an array of shape (n_splits, n_bytes)."""

    bits: np.ndarray
    n_units: int

    @classmethod
    def draw(cls, scheme: Scheme, units: Units, rng: np.random.Generator) -> "Splits":
        """Make the splits of a scheme."""
        if max(len(stratum) for stratum in units.strata) < 2:
            raise TooFewRows(
                "Too few rows: a split needs at least two rows (or groups), one for D0 and one "
                "for D1."
            )
        bits = [np.packbits(mask) for mask in scheme._masks(units, rng)]
        return cls(np.array(bits), len(units.group))

    def mask(self, number: int) -> np.ndarray:
        """Mark the units of D0."""
        return np.unpackbits(self.bits[number], count=self.n_units).view(bool)

    def sides(self, number: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of D0 and of D1."""
        mask = self.mask(number)
        return np.flatnonzero(mask), np.flatnonzero(~mask)

    def __len__(self) -> int:
        return len(self.bits)

    @overload
    def __getitem__(self, number: int) -> np.ndarray: ...
    @overload
    def __getitem__(self, number: slice) -> "Splits": ...
    def __getitem__(self, number: int | slice) -> "np.ndarray | Splits":
        if isinstance(number, slice):
            return Splits(self.bits[number], self.n_units)
        return self.sides(number)[0]

    def __repr__(self) -> str:
        return f"<D0 indices of {len(self)} splits of {self.n_units} units>"
