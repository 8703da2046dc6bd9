"""The e-value of every value of one quantity.

A null fit that falls short overstates an e-value. So a quick fit can show that a value is inside
the set, but only a full search, of as many splits as it takes, can show that it is outside.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import special

from pymc_universal._core.errors import NullFitError
from pymc_universal._core.seeds import FULL_FIT, NULL_FIT, seeded_rng
from pymc_universal._fit.denominator.high_points import fit_past_bounds, surveyed
from pymc_universal._fit.denominator.search import VerifiedSearch
from pymc_universal._fit.denominator.supremum import Supremum, supremum
from pymc_universal._likelihood.bounds import Bounds
from pymc_universal._likelihood.interface import Likelihood, Subset
from pymc_universal._likelihood.region import Quantity, Region, restrict
from pymc_universal._optimize.problem import LocalMaximum
from pymc_universal._split.method import Numerator, split_e_value

MARGIN = 25.0  # nats past the threshold, beyond which an e-value's size does not matter
NEGLIGIBLE = 7.0  # nats below the splits' sum


@dataclass(frozen=True)
class Entry:
    """One number in a variable, and the range of its values."""

    name: str
    shape: tuple[int, ...]
    position: int
    lower: float
    upper: float

    def fixed_at(self, value: float) -> dict[str, Bounds]:
        """Return the null that it has this value."""
        return self.between(value, value)

    def between(self, low: float, high: float) -> dict[str, Bounds]:
        """Return the null that it lies in this range."""
        lower, upper = np.full(self.shape, -np.inf), np.full(self.shape, np.inf)
        lower.flat[self.position], upper.flat[self.position] = low, high
        return {self.name: (lower, upper)}


@dataclass(frozen=True)
class EntrySet:
    """The confidence set of one entry.

    Attributes
    ----------
    pieces : numpy.ndarray
        Its disjoint intervals, one a line.
    curve : numpy.ndarray
        Values, and the log e-values found at them on the way.
    estimate : float
        The maximum-likelihood value.
    unresolved : int
        How many values were counted as inside because the null could not be maximised there.
    """

    pieces: np.ndarray
    curve: np.ndarray
    estimate: float
    unresolved: int


@dataclass(frozen=True)
class Profiler:
    """Tests point nulls against numerators that are already known.

    Attributes
    ----------
    data : callable
        From a split's number to the likelihood of its D0.
    log_numerators : numpy.ndarray
        One entry a split.
    whole : Subset
        The same rows or similar ones, such as all of them.
    full_fit : Supremum
        A thorough fit of the unrestricted model to those.
    """

    likelihood: Likelihood
    data: Callable[[int], Subset]
    log_numerators: np.ndarray
    whole: Subset
    full_fit: Supremum
    functions: Mapping[str, Quantity]
    alpha: float
    seed: int

    def region(self, bounds: Mapping[str, Bounds]) -> Region:
        """Apply a null."""
        return restrict(self.likelihood.parameters, bounds, self.functions)

    def near(self, region: Region) -> Supremum:
        """Return the peaks from which to search a null.

        Those of the unrestricted model are no guide to a nonlinear regression's null, which may
        peak anywhere along a ridge. So that null is first searched for itself.
        """
        fit = self.full_fit.with_twins()
        peaks = [replace(peak, basis=None) for peak in fit.peaks]
        if not self.likelihood.curved_in:
            return replace(fit, peaks=peaks)
        floor = fit.log_likelihood - 3 * (MARGIN + len(fit.z) - math.log(self.alpha))
        own = surveyed(
            self.whole, region.subregion_at(fit.z), floor, seeded_rng(self.seed, FULL_FIT)
        )
        return replace(fit, peaks=[*own, *peaks], n_peaks=max(fit.n_peaks, len(own)))

    def log_e_value(self, bounds: Mapping[str, Bounds]) -> float:
        """Test a null in full."""
        return split_e_value(_OneNull(self, bounds)).log_e_value

    def rows(self, number: int, bounds: Mapping[str, Bounds]) -> Subset:
        """Return what is maximised over a null, for one split's denominator."""
        return self.data(number)

    def floor(self, number: int) -> float:
        """Return a denominator below which one split alone rejects, with room to spare."""
        return (
            self.log_numerators[number] - math.log(len(self.log_numerators) / self.alpha) - MARGIN
        )

    def values(self, name: str, z: np.ndarray) -> np.ndarray:
        """Evaluate a variable, flattened. Whatever the survey put past a bound stays there."""
        parameters = self.likelihood.parameters
        fixed = self.full_fit.lifted.fixed if self.full_fit.lifted else parameters.nothing_fixed()
        if name in parameters.variables:
            return parameters.natural(z, fixed)[parameters.variables[name].natural]
        return self.functions[name].values(z, fixed)


class _OneNull:
    """The split test of one null, with the numerators that a profiler holds."""

    def __init__(self, profiler: Profiler, bounds: Mapping[str, Bounds]) -> None:
        self.profiler, self.bounds, self.region = profiler, bounds, profiler.region(bounds)
        self.n_splits = len(profiler.log_numerators)
        self.rng = seeded_rng(profiler.seed, NULL_FIT)
        self.near = replace(profiler.near(self.region), n_peaks=2)
        self.cold = self.near.peaks

    def numerator(self, number: int) -> Numerator:
        return Numerator(self.profiler.log_numerators[number])

    def given(self, numerators: Mapping[int, Numerator]) -> Self:
        return self

    def denominator(self, number: int) -> Supremum:
        floors = [-math.inf]
        if self.region.constraints is not None:
            # Constraints that no parameters meet have no maximum, but it can be bounded.
            floors.append(self.profiler.floor(number))
        for floor in floors:
            try:
                fit = supremum(
                    self.profiler.rows(number, self.bounds), self.region, self.rng, self.near, floor
                )
            except NullFitError:
                continue
            if number == 0:
                kept = self.cold if self.profiler.likelihood.curved_in else self.cold[:1]
                self.near = replace(fit, peaks=[*fit.peaks, *kept])
            return fit
        return replace(self.near, log_likelihood=math.inf)  # The split counts as no evidence.


class Curve:
    """One entry's log e-value less the threshold, with each split's fits kept as warm starts."""

    def __init__(self, profiler: Profiler, entry: Entry) -> None:
        self.profiler, self.entry = profiler, entry
        self.full_fit, self.log_numerators = profiler.full_fit, profiler.log_numerators
        self.threshold = math.log(len(self.log_numerators) / profiler.alpha)
        self.order = np.flatnonzero(self.log_numerators > -np.inf)
        self.warm: list[dict[float, LocalMaximum]] = [{} for _ in self.log_numerators]
        self.seen: dict[float, float] = {}
        self._logs: dict[float, np.ndarray] = {}  # each split's log e-value, where it was fitted
        self._near: dict[float, Supremum] = {}
        self.unresolved = 0
        # A value whose search does not settle stays in the set, so giving up early is safe.
        self.scouting = 150 if profiler.likelihood.on().starts().has_labels else 30
        self.rng = seeded_rng(profiler.seed, NULL_FIT)

    def _starts(self, number: int, value: float) -> list[LocalMaximum]:
        """Return the nearest fit and, if there may be several peaks, one from the other side."""
        known = self.warm[number]
        nearest = sorted(known, key=lambda other: abs(other - value))
        opposite = [each for each in nearest if (each < value) != (nearest[0] < value)]
        count = 0 if self.profiler.likelihood.one_peak else 1
        return [known[each] for each in (*nearest[:1], *opposite[:count])]

    def _local_fit(self, number: int, value: float, region: Region) -> float:
        starts = self._starts(number, value) or [replace(self.full_fit.peaks[0], basis=None)]
        subregion, cold = region.subregion_at(starts[0].z), region.constraints or region.box.bounded
        search = VerifiedSearch(
            self.profiler.rows(number, self.entry.fixed_at(value)),
            subregion,
            self.rng,
            floor=self.profiler.floor(number),
        )
        # A search confirms whatever these fits reject, so one that stalls need not be finished.
        if not (search.problem.has_edge or search.data.likelihood.kinked):
            search.problem = replace(search.problem, polished=False)
        for start in starts:
            search.local_fit(start.z, None if cold else start.basis)
        if math.isfinite(search.best.value):
            self.warm[number][value] = search.best
        fit = fit_past_bounds(search.data, subregion, search.best, self.rng, search.floor)
        return self.log_numerators[number] - fit.peak.value

    def _search(self, number: int, value: float, region: Region, most: int) -> float:
        if value not in self._near:
            self._near[value] = self.profiler.near(region)
        near = self._near[value]
        near = replace(near, peaks=[*self._starts(number, value), *near.peaks])
        fit = supremum(
            self.profiler.rows(number, self.entry.fixed_at(value)),
            region,
            self.rng,
            near,
            self.profiler.floor(number),
            most,
            ceiling=self.log_numerators[number] + MARGIN,
        )
        if math.isfinite(fit.log_likelihood):
            self.warm[number][value] = fit.peaks[0]
        return self.log_numerators[number] - fit.log_likelihood

    def quick(self, value: float) -> float:
        """Return what local fits give, which is exact unless the null may have several peaks."""
        if value not in self.seen:
            region = self.profiler.region(self.entry.fixed_at(value))
            logs = np.full(len(self.log_numerators), -math.inf)
            for number in self._that_matter(value):
                logs[number] = self._local_fit(number, value, region)
            self.order = self.order[np.argsort(-logs[self.order], kind="stable")]
            self._logs[value], total = logs, special.logsumexp(logs)
            self.seen[value] = float(total) - self.threshold
        return float(np.clip(self.seen[value], -MARGIN, MARGIN))

    def _that_matter(self, value: float) -> list[int]:
        """Leave out the splits that were negligible at the nearest values on both sides."""
        below, above = [v for v in self._logs if v < value], [v for v in self._logs if v > value]
        if self.profiler.likelihood.one_peak or not (below and above):
            return self.order.tolist()
        shares = [special.log_softmax(self._logs[v]) for v in (max(below), min(above))]
        return [
            number
            for number in self.order.tolist()
            if not np.max(shares, axis=0)[number] < -NEGLIGIBLE
        ]

    def scout(self, value: float) -> float:
        """Return one split's log e-value less the threshold, or NaN if its fit fails."""
        region = self.profiler.region(self.entry.fixed_at(value))
        if (most := self._local_fit(self.order[0], value, region) - self.threshold) < 0:
            return most
        try:
            return self._search(self.order[0], value, region, self.scouting) - self.threshold
        except NullFitError:
            return math.nan

    def is_outside(self, value: float, *, likely: bool = False) -> bool:
        """Decide about a value. If it is `likely` outside, first see if one split says so alone."""
        region = self.profiler.region(self.entry.fixed_at(value))
        if likely and value not in self.seen and len(self.order) and self.scout(value) >= 0:
            return True
        if self.quick(value) < 0:
            return False
        total, failures = -math.inf, 0
        ranked = sorted(
            self.order.tolist(),
            key=lambda n: (
                self.warm[n][value].value - self.log_numerators[n]
                if value in self.warm[n]
                else math.inf
            ),
        )
        for number in ranked:
            try:
                total = np.logaddexp(total, self._search(number, value, region, self.scouting * 4))
            except NullFitError:
                failures += 1
            if total >= self.threshold:
                return True
            if failures == 3:
                break
        self.unresolved += bool(failures)
        self.seen[value] = float(total) - self.threshold
        return False
