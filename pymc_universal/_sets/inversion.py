"""The set of values of one quantity that are not rejected, by bracketing and root finding."""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np
from scipy import optimize, special

from pymc_universal._core import intervals
from pymc_universal._fit.denominator.supremum import is_proved
from pymc_universal._sets.profile import MARGIN, Curve, Entry, EntrySet, Profiler

#: Validity: nats by which two searches for one maximum may differ. An end that the point test
#: misses rejecting by more is moved outward.
SLACK = 1e-4
#: Validity: a parameter that is rejected by this many nats, this many standard errors from its
#: estimate, is taken to have no piece of its set further out.
HOPELESS, HOPELESS_DISTANCE = 100.0, 5
#: Validity: the distances, in standard errors, at which ends and other pieces are sought. A set
#: that holds the last is taken to be unbounded.
FAR = 4.0 ** np.arange(11)
#: Validity: the errors of the two root finders, in standard errors. Each end is moved outward by
#: more than its error.
END_ERROR, WIDENED_END_ERROR = 1e-7, 1e-4
#: Validity: the same, where a likelihood is costly.
COSTLY_END_ERROR = 5e-4
MAX_STRETCHED = 200  # stands for the very end of a support, whose log or logit is infinite
#: How far out an end of the support is as good as reached, on the logit scale and on the log scale.
#: A constraint cannot hold a function as close to its limit as a parameter can be fixed.
PARAMETER_REACH, FUNCTION_REACH = (25.0, 40.0), (9.0, 15.0)


@np.errstate(all="ignore")
def invert(profiler: Profiler, entry: Entry) -> EntrySet:
    """Find one entry's confidence set."""
    if not profiler.likelihood.depends_on_parameters:
        return EntrySet(np.array([[entry.lower, entry.upper]]), np.zeros((0, 2)), math.nan, 0)
    return _Inversion(profiler, entry).run()


class _Inversion:
    """Brackets every end of one entry's set, on a scale that makes its support the line."""

    def __init__(self, profiler: Profiler, entry: Entry) -> None:
        self.profiler, self.entry = profiler, entry
        self.curve = Curve(profiler, entry)
        self.outside: dict[float, bool] = {}
        self.likelihood = profiler.likelihood
        parameters = self.likelihood.parameters
        self.variable = variable = parameters.variables.get(entry.name)
        self.lower, self.upper = entry.lower, entry.upper
        self.bounded = math.isfinite(self.lower) or math.isfinite(self.upper)
        full_fit = profiler.full_fit
        self.best = full_fit.lifted.peak.z if full_fit.lifted else full_fit.z
        self.jumps: np.ndarray | None = np.zeros(0)
        if variable is not None:
            self.jumps = parameters.discontinuities.get(
                variable.unconstrained.start + entry.position, self.jumps
            )

    def _value(self, t: float) -> float:
        if math.isfinite(self.upper - self.lower):
            # Measured from the nearer end, a value keeps its digits in a range of any width.
            distance = (self.upper - self.lower) * special.expit(-abs(t))
            return float(self.lower + distance if t < 0 else self.upper - distance)
        if math.isfinite(self.lower):
            return float(self.lower + np.exp(t))
        if math.isfinite(self.upper):
            return float(self.upper - np.exp(-t))
        return float(t)

    def _stretched(self, value: np.ndarray) -> np.ndarray:
        if not self.bounded:
            return value
        value = np.clip(value, self.lower, self.upper)
        if math.isfinite(self.upper - self.lower):
            t = np.log(value - self.lower) - np.log(self.upper - value)
        elif math.isfinite(self.lower):
            t = np.log(value - self.lower)
        else:
            t = -np.log(self.upper - value)
        return np.clip(t, -MAX_STRETCHED, MAX_STRETCHED)

    def _at(self, z: np.ndarray) -> np.ndarray:
        return self.profiler.values(self.entry.name, z)

    def run(self) -> EntrySet:
        estimate = float(self._at(self.best)[self.entry.position])
        pieces = self._integers() if self.jumps is None else self._verified()
        points = np.array(sorted(self.curve.seen.items())).reshape(-1, 2)
        points[:, 1] -= math.log(self.profiler.alpha)
        return EntrySet(np.reshape(pieces, (-1, 2)), points, estimate, self.curve.unresolved)

    def _excess(self, t: float) -> float:
        """Return the set's own point test of a value, less the threshold."""
        found = self.profiler.log_e_value(self.entry.fixed_at(self._value(t)))
        return float(np.clip(found + math.log(self.profiler.alpha), -MARGIN, MARGIN))

    def _verified(self) -> Sequence[Sequence[float]]:
        """Find the set, and widen it wherever the point test does not reject what it leaves out."""
        centre, error, others = self._probes()
        ends = self._ends(centre, error, others)
        if self._is_tested_again(centre):
            ends = [self._widened(t, 1 if i % 2 else -1, centre, error) for i, t in enumerate(ends)]
        pieces = np.reshape(ends, (-1, 2))
        left_out = not ((pieces[:, 0] <= centre) & (centre <= pieces[:, 1])).any()
        if left_out and self._excess(centre) < 0:
            around = [self._widened(centre, side, centre, error) for side in (-1, 1)]
            pieces = np.vstack([pieces, around])
        values = [[self._value(t) for t in piece] for piece in intervals.union(pieces)]
        return np.clip(np.reshape(values, (-1, 2)), self.lower, self.upper).tolist()

    def _is_tested_again(self, t: float) -> bool:
        """Tell whether the point test may differ from the search for the ends, and must be run."""
        region = self.profiler.region(self.entry.fixed_at(self._value(t)))
        return not is_proved(self.likelihood, region) or region.constraints is not None

    def _widened(self, end: float, side: int, centre: float, error: float) -> float:
        """Move an end outward until the point test rejects it."""
        if math.isinf(end) or self._excess(end) > -SLACK:
            return end
        inside = end
        for t in np.clip(end + side * error * FAR / 4, *self._range(centre)).tolist():
            if t != inside and self._excess(t) >= 0:
                root = optimize.brentq(self._excess, inside, t, xtol=WIDENED_END_ERROR * error)
                return root + side * 2 * WIDENED_END_ERROR * error
            inside = t
        return side * math.inf

    def _integers(self) -> Sequence[Sequence[float]]:
        values = np.arange(self.lower, self.upper + 1)
        inside = np.array([not self.curve.is_outside(value, likely=True) for value in values])
        edges = np.flatnonzero(np.diff(np.r_[False, inside, False])).reshape(-1, 2)
        return [(values[start], values[stop - 1]) for start, stop in edges]

    def _probes(self) -> tuple[float, float, list[float]]:
        """Return the centre, a standard error, and every place where another piece might be."""
        full_fit, position = self.curve.full_fit, self.entry.position
        centre = float(self._stretched(self._at(self.best))[position])
        basis = full_fit.peaks[0].basis
        steps = [
            self._stretched(self._at(self.best + 0.1 * d))[position] - centre
            for d in (() if basis is None else basis.T)
        ]
        error = 10 * float(np.linalg.norm(np.nan_to_num(steps)))
        if self.bounded:
            error = min(error, 1.0) or 0.3
        elif not error:
            error = 0.01 * abs(centre) or 1.0
        function = self.profiler.functions.get(self.entry.name)
        affine = function is not None and function.affine and not function.quotient
        simple = self.variable is not None or affine
        if self.likelihood.one_peak and simple and not self.likelihood.parameters.discontinuities:
            return centre, error, []
        self.curve.quick(self._value(centre))  # This ranks the splits, and gives each a start.
        # A mixture's labels can be exchanged, so an entry may take any of its siblings' values.
        siblings = (
            slice(None)
            if self.likelihood.on().starts().has_labels
            else slice(position, position + 1)
        )
        others = [
            t
            for peak in (*full_fit.peaks, *full_fit.twins)
            for t in self._stretched(self._at(peak.z))[siblings][:10]
        ]
        # With effects, far values take long to integrate, and a piece there would be about a peak.
        is_cheap = self.likelihood.is_product
        if len(self.curve.order) and is_cheap:
            others += self._remote(centre, error)
        if function and function.quotient and not self.bounded:
            others += [0.0, *(sign * centre * 3.0**k for k in range(-6, 4) for sign in (1, -1))]
        if math.isfinite(self.upper - self.lower) and is_cheap:
            others += list(np.linspace(-3, 3, 5))
        if self.variable and self.jumps is not None and len(self.jumps):
            z = full_fit.z.copy()
            j = np.arange(len(z)) == self.variable.unconstrained.start + position
            middles = np.r_[
                self.jumps[0] - 1, (self.jumps[1:] + self.jumps[:-1]) / 2, self.jumps[-1] + 1
            ]
            others += [
                self._stretched(self._at(np.where(j, each, z)))[position] for each in middles
            ]
        return centre, error, others

    def _remote(self, centre: float, error: float) -> list[float]:
        """Look for other pieces at growing distances, until the likelihood can no longer be fitted.

        Far enough out, any link overflows. That is no sign of a piece.
        """
        found = []
        low, high = self._range(centre)
        for sign in (1, -1):
            for t in dict.fromkeys(np.clip(centre + sign * error * FAR[1::2], low, high).tolist()):
                excess = self.curve.scout(self._value(t))
                if math.isnan(excess) and self.curve.quick(self._value(t)) >= 0:
                    del self.curve.seen[self._value(t)]
                    break
                found.append(t)
                if excess >= 0:
                    self.outside[t] = True
                # A function may come back from a pole, but a parameter this far gone will not.
                hopeless = excess > HOPELESS and abs(t - centre) > HOPELESS_DISTANCE * error
                if self.variable is not None and hopeless:
                    break
        return found

    def _range(self, centre: float) -> tuple[float, float]:
        """Return the stretched values beyond which an end of the support is as good as reached."""
        if not self.bounded:
            return -math.inf, math.inf
        in_logits, in_logs = PARAMETER_REACH if self.variable else FUNCTION_REACH
        reach = in_logits if math.isfinite(self.upper - self.lower) else in_logs
        return min(centre, 0) - reach, max(centre, 0) + reach

    def _ends(self, centre: float, error: float, others: list[float]) -> list[float]:
        """Return the stretched ends of every piece, in order."""
        (low, high), outside = self._range(centre), self.outside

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
        if not outside[float(np.clip(centre, low, high))]:
            for sign in (1, -1):
                for distance in 4 * error * FAR:
                    if decide(centre + sign * distance):
                        break
        places = sorted(outside)
        ends = [] if outside[places[0]] else [-math.inf]
        for a, b in itertools.pairwise(places):
            if outside[a] != outside[b]:
                kept, rejected = (b, a) if outside[a] else (a, b)
                ends.append(self._end(quick, kept, rejected, error))
        return ends if outside[places[-1]] else [*ends, math.inf]

    def _end(
        self, quick: Callable[[float], float], inside: float, outside: float, error: float
    ) -> float:
        """Find where the set ends, erring outward."""
        precision = COSTLY_END_ERROR if self.likelihood.is_costly else END_ERROR
        # One thorough search of an end is enough, unless it is likely to find a higher peak.
        waits = self.likelihood.is_costly and not self.likelihood.on().starts().has_labels
        waits = waits and self._is_tested_again(inside)
        for _ in range(8):
            if not quick(inside) < 0 <= quick(outside):
                break
            tolerance = precision * min(error, abs(outside - inside))
            root = optimize.brentq(quick, inside, outside, xtol=tolerance, rtol=1e-12)
            root += math.copysign(4 * tolerance + 4e-12 * abs(root), outside - inside)
            if waits or self.curve.is_outside(self._value(root)):
                return root
            inside = root
        # The null cannot be fitted at that root, so the end is the nearest value that is rejected.
        for share in (1e-3, 1e-2, 0.1, 0.3):
            t = inside + share * (outside - inside)
            if self.curve.is_outside(self._value(t)):
                return t
        return outside
