"""The e-value of every value of one quantity.

A null fit that falls short overstates an e-value. So a quick fit can show that a value is inside
the set, but only a full search, of as many splits as it takes, can show that it is outside.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from pymc_universal._errors import NullFitError
from pymc_universal._model.likelihood import Likelihood, Subset
from pymc_universal._model.null import Bounds
from pymc_universal._model.parameters import Parameters
from pymc_universal._model.region import Function, Region, restrict
from pymc_universal._numerics import evalues
from pymc_universal._numerics.arguments import stream
from pymc_universal._numerics.problem import Peak
from pymc_universal._statistic.denominator import Supremum, supremum
from pymc_universal._statistic.search import Search
from pymc_universal._statistic.split import NULL_FIT

MARGIN = 25.0  # nats past the threshold, beyond which an e-value's size does not matter


@dataclass(frozen=True)
class Entry:
    """One number in a variable."""

    name: str
    shape: tuple[int, ...]
    position: int

    def support(self, parameters: Parameters) -> tuple[float, float]:
        """Return the range of its values, as far as that is known."""
        variable = parameters.variables.get(self.name)
        if variable is None:
            return -math.inf, math.inf
        if variable.kind == "circular":
            return -math.pi, math.pi
        at = variable.natural.start + self.position
        return parameters.lower[at], parameters.upper[at]

    def fixed_at(self, value: float) -> dict[str, Bounds]:
        """Return the null that it has this value."""
        lower, upper = np.full(self.shape, -np.inf), np.full(self.shape, np.inf)
        lower.flat[self.position] = upper.flat[self.position] = value
        return {self.name: (lower, upper)}


@dataclass(frozen=True)
class Section:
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
    survey : Supremum
        A thorough fit of the unrestricted model to the same or similar data.
    """

    likelihood: Likelihood
    data: Callable[[int], Subset]
    log_numerators: np.ndarray
    survey: Supremum
    functions: Mapping[str, Function]
    alpha: float
    seed: int

    def region(self, bounds: Mapping[str, Bounds]) -> Region:
        """Apply a null."""
        return restrict(self.likelihood.parameters, bounds, self.functions)

    def log_e_value(self, bounds: Mapping[str, Bounds]) -> float:
        """Test a null in full."""
        region, rng = self.region(bounds), stream(self.seed, NULL_FIT)
        cold = replace(self.survey, peaks=[replace(p, basis=None) for p in self.survey.peaks])
        first = supremum(self.data(0), region, rng, replace(cold, n_peaks=2))
        near = replace(first, peaks=[*first.peaks, *cold.peaks[:1]])
        rest = (
            supremum(self.data(i), region, rng, near) for i in range(1, len(self.log_numerators))
        )
        bottoms = [fit.log_likelihood for fit in (first, *rest)]
        return evalues.log_mean(evalues.log_ratio(self.log_numerators, bottoms))

    def values(self, name: str, z: np.ndarray) -> np.ndarray:
        """Evaluate a variable, flattened."""
        parameters = self.likelihood.parameters
        if name in parameters.variables:
            return parameters.natural(z, parameters.unpinned())[parameters.variables[name].natural]
        return self.functions[name].values(z, parameters.unpinned())


class Curve:
    """One entry's log e-value less the threshold, with each split's fits kept as warm starts."""

    def __init__(self, profiler: Profiler, entry: Entry) -> None:
        self.profiler, self.entry = profiler, entry
        self.survey, self.tops = profiler.survey, profiler.log_numerators
        self.threshold = math.log(len(self.tops) / profiler.alpha)
        self.order = np.flatnonzero(self.tops > -np.inf)
        self.warm: list[dict[float, Peak]] = [{} for _ in self.tops]
        self.seen: dict[float, float] = {}
        self.unresolved = 0
        self.rng = stream(profiler.seed, NULL_FIT)

    def _starts(self, number: int, value: float) -> list[Peak]:
        """Return the nearest fit and, if there may be several peaks, one from the other side."""
        known = self.warm[number]
        nearest = sorted(known, key=lambda other: abs(other - value))
        opposite = [each for each in nearest if (each < value) != (nearest[0] < value)]
        count = 0 if self.profiler.likelihood.one_peak else 1
        return [known[each] for each in (*nearest[:1], *opposite[:count])]

    def _floor(self, number: int) -> float:
        return self.tops[number] - self.threshold - MARGIN

    def _climb(self, number: int, value: float, region: Region) -> float:
        starts = self._starts(number, value) or [replace(self.survey.peaks[0], basis=None)]
        cell, cold = region.cell_at(starts[0].z), region.constraints or region.box.bounded
        search = Search(self.profiler.data(number), cell, self.rng, floor=self._floor(number))
        for start in starts:
            search.climb(start.z, None if cold else start.basis)
        if math.isfinite(search.best.value):
            self.warm[number][value] = search.best
        return self.tops[number] - search.best.value

    def _search(self, number: int, value: float, region: Region) -> float:
        peaks = [replace(peak, basis=None) for peak in self.survey.peaks]
        near = replace(self.survey, peaks=[*self._starts(number, value), *peaks])
        fit = supremum(self.profiler.data(number), region, self.rng, near, self._floor(number))
        if math.isfinite(fit.log_likelihood):
            self.warm[number][value] = fit.peaks[0]
        return self.tops[number] - fit.log_likelihood

    def quick(self, value: float) -> float:
        """Return an upper bound, which is exact unless the null has several peaks."""
        if value not in self.seen:
            region = self.profiler.region(self.entry.fixed_at(value))
            logs = np.array([self._climb(number, value, region) for number in self.order.tolist()])
            self.order = self.order[np.argsort(-logs)]
            total = special.logsumexp(logs) if len(logs) else -math.inf
            self.seen[value] = float(total) - self.threshold
        return float(np.clip(self.seen[value], -MARGIN, MARGIN))

    def scout(self, value: float) -> float:
        """Return one split's log e-value less the threshold, or NaN if its fit fails."""
        region = self.profiler.region(self.entry.fixed_at(value))
        try:
            return self._search(self.order[0], value, region) - self.threshold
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
                self.warm[n][value].value - self.tops[n] if value in self.warm[n] else -math.inf
            ),
        )
        for number in ranked:
            try:
                total = np.logaddexp(total, self._search(number, value, region))
            except NullFitError:
                failures += 1
            if total >= self.threshold:
                return True
            if failures == 3:
                break
        self.unresolved += bool(failures)
        self.seen[value] = float(total) - self.threshold
        return False
