"""The e-value of every value of one quantity, and the set of those that are not rejected.

A null fit that falls short overstates an e-value. So a quick fit can show that a value is inside
the set, but only a full search, of as many splits as it takes, can show that it is outside.
"""

import contextlib
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize, special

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

FAR = 4.0 ** np.arange(11)  # standard errors; a set that holds the last is taken to be unbounded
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

    def __call__(self, entry: Entry) -> Section:
        """Find one entry's confidence set."""
        with np.errstate(all="ignore"):
            return _Inversion(self, entry).run()


class _Curve:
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
        known = self.warm[number]
        return [known[min(known, key=lambda other: abs(other - value))]] if known else []

    def _floor(self, number: int) -> float:
        return self.tops[number] - self.threshold - MARGIN

    def _climb(self, number: int, value: float, region: Region) -> float:
        start = (self._starts(number, value) or [replace(self.survey.peaks[0], basis=None)])[0]
        search = Search(
            self.profiler.data(number), region.cell_at(start.z), self.rng, floor=self._floor(number)
        )
        search.climb(start.z, None if region.constraints or region.box.bounded else start.basis)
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

    def is_outside(self, value: float, *, likely: bool = False) -> bool:
        """Decide about a value. If it is `likely` outside, first see if one split says so alone."""
        region = self.profiler.region(self.entry.fixed_at(value))
        if likely and value not in self.seen and len(self.order):
            with contextlib.suppress(NullFitError):
                if self._search(self.order[0], value, region) >= self.threshold:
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


class _Inversion:
    """Brackets every end of one entry's set, on a scale that stretches its support over the line."""

    def __init__(self, profiler: Profiler, entry: Entry) -> None:
        self.profiler, self.entry = profiler, entry
        self.curve = _Curve(profiler, entry)
        self.likelihood = profiler.likelihood
        parameters = self.likelihood.parameters
        self.variable = variable = parameters.variables.get(entry.name)
        self.lower, self.upper = entry.support(parameters)
        self.jumps: np.ndarray | None = np.zeros(0)
        if variable is not None:
            self.jumps = parameters.steps.get(
                variable.unconstrained.start + entry.position, self.jumps
            )

    def _value(self, t: float) -> float:
        if math.isfinite(self.upper - self.lower):
            return float(self.lower + (self.upper - self.lower) * special.expit(t))
        if math.isfinite(self.lower) or math.isfinite(self.upper):
            return float(
                self.lower + np.exp(t) if math.isfinite(self.lower) else self.upper - np.exp(-t)
            )
        return float(t)

    def _stretched(self, value: np.ndarray) -> np.ndarray:
        if math.isfinite(self.upper - self.lower):
            return np.clip(special.logit((value - self.lower) / (self.upper - self.lower)), -20, 20)
        if math.isfinite(self.lower) or math.isfinite(self.upper):
            t = (
                np.log(value - self.lower)
                if math.isfinite(self.lower)
                else -np.log(self.upper - value)
            )
            return np.clip(t, -200, 200)
        return value

    def _at(self, z: np.ndarray) -> np.ndarray:
        return self.profiler.values(self.entry.name, z)

    def run(self) -> Section:
        estimate = float(self._at(self.curve.survey.z)[self.entry.position])
        pieces = self._integers() if self.jumps is None else self._intervals()
        points = np.array(sorted(self.curve.seen.items())).reshape(-1, 2)
        points[:, 1] -= math.log(self.profiler.alpha)
        return Section(np.reshape(pieces, (-1, 2)), points, estimate, self.curve.unresolved)

    def _integers(self) -> Sequence[Sequence[float]]:
        values = np.arange(self.lower, self.upper + 1)
        inside = np.array([not self.curve.is_outside(value, likely=True) for value in values])
        edges = np.flatnonzero(np.diff(np.r_[False, inside, False])).reshape(-1, 2)
        return [(values[start], values[stop - 1]) for start, stop in edges]

    def _probes(self) -> tuple[float, float, list[float]]:
        """Return the centre, a standard error, and every place where another piece might be."""
        survey, position = self.curve.survey, self.entry.position
        centre = float(self._stretched(self._at(survey.z))[position])
        basis = survey.peaks[0].basis
        steps = [
            self._stretched(self._at(survey.z + 0.1 * d))[position] - centre
            for d in (() if basis is None else basis.T)
        ]
        error = 10 * float(np.linalg.norm(np.nan_to_num(steps)))
        bounded = math.isfinite(self.lower) or math.isfinite(self.upper)
        error = min(error, 1.0) if bounded else error
        error = error or (0.3 if bounded else 0.01 * abs(centre) or 1.0)
        function = self.profiler.functions.get(self.entry.name)
        simple = self.variable is not None or (
            function and function.affine and not function.quotient
        )
        if self.likelihood.one_peak and simple and not self.likelihood.parameters.steps:
            return centre, error, []
        # A mixture's labels can be exchanged, so an entry may take any of its siblings' values.
        siblings = slice(None) if self.likelihood.on().mixtures else slice(position, position + 1)
        others = [
            t for peak in survey.peaks for t in self._stretched(self._at(peak.z))[siblings][:10]
        ]
        others += [centre + sign * error * far for far in FAR[1::2] for sign in (1, -1)]
        if function and function.quotient:
            others += [0.0, *(sign * centre * 3.0**k for k in range(-6, 4) for sign in (1, -1))]
        if math.isfinite(self.upper - self.lower):
            others += list(np.linspace(-3, 3, 5))
        if self.variable and self.jumps is not None and len(self.jumps):
            z = survey.z.copy()
            j = np.arange(len(z)) == self.variable.unconstrained.start + position
            middles = np.r_[
                self.jumps[0] - 1, (self.jumps[1:] + self.jumps[:-1]) / 2, self.jumps[-1] + 1
            ]
            others += [
                self._stretched(self._at(np.where(j, each, z)))[position] for each in middles
            ]
        return centre, error, others

    def _intervals(self) -> Sequence[Sequence[float]]:
        centre, error, others = self._probes()
        reach = 40.0 if math.isfinite(self.lower) or math.isfinite(self.upper) else math.inf
        low, high = min(centre, 0) - reach, max(centre, 0) + reach
        if math.isfinite(self.upper - self.lower):
            low, high = -25.0, 25.0
        outside: dict[float, bool] = {}

        def decide(t: float, likely: bool = True) -> bool:
            t = float(np.clip(t, low, high))
            if t not in outside:
                outside[t] = self.curve.is_outside(self._value(t), likely=likely)
            return outside[t]

        def quick(t: float) -> float:
            return self.curve.quick(self._value(t))

        if decide(centre, likely=False):
            # The splits disagree with the fit to all the data, but some value nearby may pass.
            span = (max(centre - 6 * error, low), min(centre + 6 * error, high))
            centre = optimize.minimize_scalar(quick, bounds=span, options={"xatol": error / 100}).x
            decide(centre, likely=False)
        for t in sorted(filter(math.isfinite, others), key=lambda t: abs(t - centre)):
            if min(abs(t - known) for known in outside) > 1e-6 * error:
                decide(t)
        for sign in (1, -1):
            for distance in (
                4 * error * FAR if not outside[float(np.clip(centre, low, high))] else ()
            ):
                if decide(centre + sign * distance):
                    break
        places = sorted(outside)
        ends = [] if outside[places[0]] else [self.lower]
        for a, b in itertools.pairwise(places):
            if outside[a] != outside[b]:
                ends.append(
                    self._value(self._end(quick, *((b, a) if outside[a] else (a, b)), error))
                )
        return np.reshape(ends + [self.upper] * (not outside[places[-1]]), (-1, 2)).tolist()

    def _end(
        self, quick: Callable[[float], float], inside: float, outside: float, error: float
    ) -> float:
        """Find where the set ends, erring outward."""
        for _ in range(8):
            if not quick(inside) < 0 <= quick(outside):
                break
            tolerance = 1e-7 * min(error, abs(outside - inside))
            root = optimize.brentq(quick, inside, outside, xtol=tolerance, rtol=1e-12)
            root += math.copysign(4 * tolerance + 4e-12 * abs(root), outside - inside)
            if self.curve.is_outside(self._value(root)):
                return root
            inside = root
        return outside
