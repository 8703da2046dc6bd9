"""The tail of a sum, from its characteristic function; and a sum of terms with finite laws."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.polynomial import polynomial
from scipy import optimize, special

from pymc_universal._exact.tolerances import FREQUENCY_REACH, NEGLIGIBLE_MODULUS, TIE

#: The width of the smoothed step, in standard deviations, and the widths by which it is shifted.
WIDTH, SHIFT = 0.01, 2.3
LEAST_TILT, MOST_TILT = 0.05, 60.0
MAX_LATTICE = 20_000  # points, up to which a sum on a lattice is convolved directly
NODES_A_BLOCK = 512


class Statistic(ABC):
    """The law of a sum with a mean near 0 and a variance near 1."""

    @abstractmethod
    def mean_and_variance(self, tilt: float) -> tuple[float, float]:
        """Return those of the law that is weighted by exp(tilt · sum)."""

    @abstractmethod
    def cumulants(self, tilt: float) -> np.ndarray:
        """Return the cumulant generating function and three derivatives, by term: (4, n_terms)."""

    @abstractmethod
    def typical_step(self) -> float:
        """Return the usual gap between neighbouring values."""

    @abstractmethod
    def log_mode(self) -> float:
        """Return about the log chance of the likeliest set of outcomes."""

    @abstractmethod
    def n_nodes(self) -> int:
        """Return the work that one frequency takes."""

    @abstractmethod
    def _characteristic(
        self, tilt: float, frequencies: np.ndarray, sizes: np.ndarray
    ) -> tuple[np.ndarray, float]:
        """Find a tilted law's characteristic function about its mean, or 0 where it is negligible.

        Return too the most that those frequencies could add to a sum weighted by `sizes`.
        """

    def saddlepoint(self, t: float) -> float:
        """Return the tilt at which the sum has the mean `t`, or the nearest that is allowed."""
        sign = math.copysign(1, t)
        low, high = LEAST_TILT, MOST_TILT
        size = min(max(abs(t), low), 3.0)
        for _ in range(25):
            mean, variance = self.mean_and_variance(sign * size)
            mean, variance = sign * mean, max(variance, 1e-12)
            low, high = (size, high) if mean < abs(t) else (low, size)
            # A heavy tail makes the mean grow exponentially, and on this scale it is nearly linear.
            step = (math.asinh(abs(t)) - math.asinh(mean)) * math.hypot(1, mean) / variance
            if step**2 * variance < 1e-12 or high < 1.00001 * low:
                break
            size = size + step if low < size + step < high else math.sqrt(low * high)
        return sign * size

    def tilt_with_root(self, root: float) -> float:
        """Return the tilt whose law is `root**2 / 2` nats from this one, or the most allowed.

        Its mean is about `root`, unless the sum is skewed or bounded.
        """

        def excess(tilt: float) -> float:
            log_mean, mean = self.cumulants(tilt).sum(axis=1)[:2]
            return math.sqrt(2 * max(tilt * mean - log_mean, 0)) - root

        return (
            optimize.brentq(excess, 0, MOST_TILT, rtol=1e-3) if excess(MOST_TILT) > 0 else MOST_TILT
        )

    def tail(self, t: float) -> float:
        """Bound from above the chance that the sum is at least `t`."""
        width = WIDTH * self._scale(t)
        return min(self.smoothed_tail(t - SHIFT * width, width) / special.ndtr(SHIFT), 1.0)

    def _scale(self, t: float) -> float:
        """Return the length over which the tail changes near `t`: above 1 if rare jumps make it."""
        tilt = max(self.saddlepoint(t), LEAST_TILT)
        return max(min(1 / tilt, math.sqrt(self.cumulants(tilt)[2].sum())), 1.0)

    def smoothed_tail(self, t: float, width: float) -> float:
        """Bound the mean of Φ((sum - t) / width), by inverting the tilted characteristic function.

        Validity: by Poisson's summation formula, the trapezoid rule's error is a sum of positive
        terms. The frequencies that are dropped are counted at their largest.
        """
        scale = self._scale(t)
        tilt = min(max(self.saddlepoint(t), 1 / scale), 3 / width)
        log_mean, mean, variance, _ = self.cumulants(tilt).sum(axis=1)
        period = 16 / min(tilt, 2) + 4 * math.sqrt(variance) + max(mean - t, 0)
        step = 2 * math.pi / min(period, 100 * scale)
        frequencies = step * np.arange(math.ceil(FREQUENCY_REACH / width / step) + 1)
        z = tilt + 1j * frequencies
        kernel = np.exp((z * width) ** 2 / 2 + 1j * frequencies * (mean - t)) / z
        kernel[0] /= 2
        function, dropped = self._characteristic(tilt, frequencies, np.abs(kernel))
        integral = step / math.pi * ((kernel @ function).real + dropped)
        log_scale = log_mean - tilt * t
        return math.exp(min(log_scale + math.log(max(integral, NEGLIGIBLE_MODULUS)), 0.0))


@dataclass(frozen=True)
class Sum(Statistic):
    """A sum of independent terms.

    Attributes
    ----------
    values, log_weights : numpy.ndarray
        The values that each term can take, one term after another, and the logs of their chances.
        Shape (n_nodes,).
    starts, counts : numpy.ndarray
        The first node of each term, and the number of its independent copies. Shape (n_terms,).
    """

    values: np.ndarray
    log_weights: np.ndarray
    starts: np.ndarray
    counts: np.ndarray

    @cached_property
    def _sizes(self) -> np.ndarray:
        return np.diff(self.starts, append=len(self.values))

    @cached_property
    def _copies(self) -> np.ndarray:
        """The count of each node's term. Shape (n_nodes,)."""
        return self.counts.repeat(self._sizes)

    def tilted(self, tilt: float) -> tuple[np.ndarray, np.ndarray]:
        """Weight by exp(tilt · value). Return each term's log mean of that, and the chances."""
        logs = self.log_weights + tilt * self.values
        tops = np.maximum.reduceat(logs, self.starts)
        weights = np.exp(logs - tops.repeat(self._sizes))
        totals = np.add.reduceat(weights, self.starts)
        return tops + np.log(totals), weights / totals.repeat(self._sizes)

    def _one_copy(self, tilt: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the cumulants of one copy of each term, and the tilted chances."""
        log_means, weights = self.tilted(tilt)
        means = np.add.reduceat(weights * self.values, self.starts)
        centred = self.values - means.repeat(self._sizes)
        squares = weights * centred * centred
        moments = (np.add.reduceat(each, self.starts) for each in (squares, squares * centred))
        return np.array([log_means, means, *moments]), weights

    def cumulants(self, tilt: float) -> np.ndarray:
        """Return the cumulant generating function and three derivatives, by term: (4, n_terms)."""
        return self._one_copy(tilt)[0] * self.counts

    def cumulant_slopes(self, tilt: float, factors: Sequence[float]) -> np.ndarray:
        """Differentiate a weighted sum of the first three of those along each node's value."""
        cumulants, weights = self._one_copy(tilt)
        means, variances = cumulants[1:3].repeat(self._sizes, axis=1)
        centred = self.values - means
        slopes = tilt, 1 + tilt * centred, 2 * centred + tilt * (centred**2 - variances)
        return self._copies * weights * sum(map(np.multiply, factors, slopes))

    def mean_and_variance(self, tilt: float) -> tuple[float, float]:
        """Return those under a tilt."""
        weighted = self.tilted(tilt)[1] * self.values
        means = np.add.reduceat(weighted, self.starts)
        return means @ self.counts, weighted @ (self._copies * self.values) - means**2 @ self.counts

    def log_mode(self) -> float:
        """Return the log chance of the likeliest set of outcomes."""
        return np.maximum.reduceat(self.log_weights, self.starts) @ self.counts

    def n_nodes(self) -> int:
        """Count the values of all the terms."""
        return len(self.values)

    def tail(self, t: float) -> float:
        """Bound from above the chance that the sum is at least `t`."""
        exact = self._on_lattice(t)
        return super().tail(t) if exact is None else exact

    def typical_step(self) -> float:
        """Return the gap between a term's neighbouring values, averaged by the terms' variances."""
        weights = np.exp(self.log_weights)
        gaps = np.abs(np.diff(self.values, append=0))
        overlaps = np.sqrt(weights * np.append(weights[1:], 0))
        overlaps[self.starts - 1] = 0
        totals = np.add.reduceat(overlaps, self.starts)
        steps = np.add.reduceat(overlaps * gaps, self.starts) / np.where(totals > 0, totals, 1)
        variances = np.add.reduceat(weights * self.values**2, self.starts) * self.counts
        return float(variances @ steps / variances.sum())

    def _on_lattice(self, t: float) -> float | None:
        """Convolve directly, if every term takes its values on one short lattice."""
        is_possible = self.log_weights > -np.inf
        least = np.minimum.reduceat(np.where(is_possible, self.values, np.inf), self.starts)
        above = np.where(is_possible, self.values - least.repeat(self._sizes), 0.0)
        spacing = above[above > TIE].min(initial=math.inf)
        if math.isinf(spacing):
            return 1.0
        if np.maximum.reduceat(above, self.starts) @ self.counts > MAX_LATTICE * spacing:
            return None
        places = np.rint(above / spacing).astype(int)
        if np.abs(above - spacing * places).max() > 1e-6 * spacing:
            return None
        law = np.ones(1)
        for start, size, count in zip(self.starts, self._sizes, self.counts, strict=True):
            nodes = slice(start, start + size)
            term = np.bincount(places[nodes], np.exp(self.log_weights[nodes]))
            law = np.convolve(law, polynomial.polypow(term, count))
        lowest = math.ceil((t - least @ self.counts) / spacing - 0.01)
        return float(law[max(lowest, 0) :].sum())

    def _characteristic(
        self, tilt: float, frequencies: np.ndarray, sizes: np.ndarray
    ) -> tuple[np.ndarray, float]:
        cumulants, weights = self._one_copy(tilt)
        values = self.values - cumulants[1].repeat(self._sizes)
        terms = np.arange(len(self.starts)).repeat(self._sizes)
        variances = np.bincount(terms, weights * values**2) * self.counts
        is_kept = weights > 1e-14
        lost = weights[~is_kept] @ self._copies[~is_kept] * sizes.sum()
        # The terms that vary most go first, since they end most frequencies.
        order = np.flatnonzero(is_kept)
        order = order[np.lexsort((terms[order], -variances[terms[order]]))]
        starts = np.flatnonzero(np.diff(terms[order], prepend=-1))
        cuts = starts[np.flatnonzero(np.diff(starts // NODES_A_BLOCK)) + 1]
        function = np.ones(len(frequencies), dtype=complex)
        count = len(frequencies)
        for block in np.split(order, cuts):
            phases = _powers(weights[block], np.exp(1j * frequencies[1] * values[block]), count)
            firsts = np.flatnonzero(np.diff(terms[block], prepend=-1))
            by_term = np.add.reduceat(phases, firsts, axis=1)
            function[:count] *= np.prod(by_term ** self.counts[terms[block][firsts]], axis=1)
            count = np.flatnonzero(np.abs(function[:count]) > NEGLIGIBLE_MODULUS)[-1] + 1
        dropped = np.abs(function[count:]) @ sizes[count:]
        function[count:] = 0
        return function, float(dropped + lost)


def _powers(first: np.ndarray, ratios: np.ndarray, count: int) -> np.ndarray:
    """Return `first * ratios**k` for each k below `count`, by doubling. Shape (count, n_nodes)."""
    powers = np.empty((count, len(first)), dtype=complex)
    powers[0] = first
    filled = 1
    while filled < count:
        more = min(filled, count - filled)
        np.multiply(powers[:more], ratios, out=powers[filled : filled + more])
        ratios = ratios * ratios
        filled += more
    return powers
