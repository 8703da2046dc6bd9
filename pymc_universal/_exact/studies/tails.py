"""The tests of a meta-analysis's mean effect, of its spread, and of a baseline."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import ClassVar

import numpy as np
from scipy import special, stats

from pymc_universal._core.guarantees import Guarantee
from pymc_universal._exact.coordinates import EntryValue
from pymc_universal._exact.studies.evidence import Evidence
from pymc_universal._exact.studies.model import Member
from pymc_universal._exact.studies.search import Search
from pymc_universal._exact.studies.statistic import Fit, Tables, tabulated
from pymc_universal._exact.tests import Tails
from pymc_universal._exact.tolerances import (
    CONTRAST_STEPS,
    EVENTS_EACH,
    ROUGH_SPREAD,
    SAME_STRUCTURE,
    SPREAD_FACTOR,
)

WIDEST_SPREAD = 100.0  # beyond which nearly every arm has all of its events or none
FARTHEST = 40.0  # standard errors from the estimate, at which an end is taken to be the range's
#: An end is a value that the test rejects with a z-score to spare between these two.
LEAST_SPARE, MOST_SPARE = 0.02, 0.1


def tails_of(
    value: EntryValue, evidence: Evidence, points: np.ndarray, count: int, seed: int
) -> Tails | None:
    """Return a linear entry's tests, if it is δ, τ or the predictor of an arm with no effect.

    `points` holds two arbitrary sets of natural values. A simulation has `count` draws.
    """
    studies, gradient = evidence.studies, value.linear_slopes(points[0])
    if rate := _multiple(studies.direction, gradient):
        origin = value(points[0]) - studies.member(points[0]).contrast / rate
        return MeanTails(evidence, origin, rate, count, seed)
    for arm in zip(*np.nonzero(studies.is_plain), strict=True):
        if rate := _multiple(studies.design[arm], gradient):
            origin = value(points[0]) - studies.centres(points[0])[arm] / rate
            events, size = evidence.events[arm], studies.sizes[arm]
            return ArmTails(value, origin, rate, events, size, studies.is_poisson)
    spreads, values = np.array([(studies.member(each).spread, value(each)) for each in points]).T
    if (
        np.count_nonzero(gradient) == 1
        and np.ptp(values)
        and (rate := _multiple(spreads, values)) > 0
    ):
        return SpreadTails(evidence, 0.0, rate, count, seed)
    return None


def _multiple(vector: np.ndarray, other: np.ndarray) -> float:
    """Return the multiple that one vector is of another; 0 if it is none."""
    rate = float(vector @ other / (other @ other)) if other.any() else 0.0
    is_multiple = np.abs(vector - rate * other).max() <= SAME_STRUCTURE * np.abs(vector).max()
    return rate if is_multiple else 0.0


@dataclass(frozen=True)
class SimulatedStudies(ABC):
    """The tests of an entry for which δ or τ is `rate * (entry - origin)`.

    A distance is from the estimate, in about standard errors. A side is that of δ or τ.
    """

    evidence: Evidence
    origin: float
    rate: float
    count: int
    seed: int
    guarantee: ClassVar[Guarantee] = "searched"
    is_confined: ClassVar[bool] = True

    @abstractmethod
    def _statistic(
        self, side: int, tables: Tables, member: Member
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        """See `search.Statistic`."""

    @abstractmethod
    def _at(self, distance: float) -> float:
        """Return the value that is some distance above the estimate."""

    @abstractmethod
    def _p_value(self, own: float, side: int, n_sides: int) -> float:
        """Return the highest p-value of the members that have one value."""

    @cached_property
    def _tables(self) -> Tables:
        return tabulated(self.evidence.studies, self.evidence.events[:, None])

    @cached_property
    def _fit(self) -> Fit:
        return self._tables.fit()

    @property
    def _least_spread(self) -> float:
        """A τ that is small beside the error of the largest study."""
        return 0.6 / math.sqrt(max(self._tables.informations.max(), 0.5))

    @property
    def estimate(self) -> float:
        """The estimate by moments."""
        return self.origin + self._at(0) / self.rate

    def search(self, side: int, n_sides: int) -> Search:
        """Return the search on one side."""
        return Search(self.evidence, partial(self._statistic, side), n_sides, self.count, self.seed)

    @property
    def _is_sparse(self) -> bool:
        """Whether the events or the failures are too few to search. Nothing is then rejected."""
        studies, count = self.evidence.studies, self.evidence.events.sum()
        fewer = count if studies.is_poisson else min(count, studies.sizes.sum() - count)
        return bool(fewer < EVENTS_EACH * (len(studies.offsets) + 2))

    def _turned(self, side: int) -> int:
        return side if self.rate > 0 else -side

    def p_value(self, value: float, side: int, n_sides: int) -> float:
        """Test the null that the entry is not beyond `value` on this side."""
        own, side = self.rate * (value - self.origin), self._turned(side)
        if self._is_sparse or side * (self._at(0) - own) <= 0:
            return 1.0
        # A null that reaches nearer to the estimate holds this one, so to move it there is safe.
        return self._p_value(
            side * max(side * own, side * self._at(-side * FARTHEST)), side, n_sides
        )

    def p_value_at(self, natural: np.ndarray, side: int, n_sides: int) -> float:
        """Test one member of the model."""
        member = self.evidence.studies.member(natural)
        return self.search(self._turned(side), n_sides).p_value_at(member)

    def end(self, level: float, side: int) -> float:
        """Return the last value that the two-sided test keeps: the lower end for a `side` of 1."""
        turned, wanted = self._turned(side), -float(special.ndtri(level / 2))
        kept, rejected, distance = 0.0, math.inf, 1.3 * wanted
        while not self._is_sparse and kept < FARTHEST and rejected - kept > MOST_SPARE:
            own = self._at(-turned * distance)
            z = -float(special.ndtri(min(self._p_value(own, turned, 2), 0.9) / 2))
            if z > wanted + LEAST_SPARE:
                rejected = distance
                if z < wanted + MOST_SPARE:
                    break
            else:
                kept = FARTHEST if own == self._at(-turned * FARTHEST) else distance
            distance *= np.clip((wanted + (LEAST_SPARE + MOST_SPARE) / 2) / z, 0.5, 2) ** 1.3
            if not kept < distance < rejected:
                distance = (kept + min(rejected, FARTHEST)) / 2
        if rejected == math.inf:
            return -side * math.inf
        return self.origin + self._at(-turned * rejected) / self.rate

    def widening(self) -> None:
        """Return nothing, since any excess variation already counts as the studies' spread."""
        return None


class MeanTails(SimulatedStudies):
    """The statistic is a random-effects t."""

    def _statistic(
        self, side: int, tables: Tables, member: Member
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        heterogeneity = tables.heterogeneity(member.spread)
        # The log of Q has a light upper tail, and its cube root a light lower one.
        return side * tables.fit().z(member.contrast), [heterogeneity, -np.exp(heterogeneity / 3)]

    def _at(self, distance: float) -> float:
        return (self._fit.contrast + distance * self._fit.error).item()

    def _spreads(self, fit: Member, most: float) -> Iterator[Member]:
        """Climb a ladder of τ, until the log e-value rises past some level."""
        yield self.evidence.fitted(fit.contrast, 0.0)
        spread, last = max(self._least_spread, fit.spread / 3), math.inf
        while spread < WIDEST_SPREAD:
            yield (member := self.evidence.fitted(fit.contrast, spread))
            log_e_value = self.evidence.log_e_value(member)
            if log_e_value > max(last, most) and spread > fit.spread:
                return
            spread, last = spread * SPREAD_FACTOR, log_e_value

    def _p_value(self, own: float, side: int, n_sides: int) -> float:
        fit = self.evidence.fitted(own, self._fit.spread.item())
        return self.search(side, n_sides).p_value(fit, partial(self._spreads, fit))


class SpreadTails(SimulatedStudies):
    """The statistic is Cochran's Q, with the weights that the tested τ gives."""

    def _statistic(
        self, side: int, tables: Tables, member: Member
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        heterogeneity = tables.heterogeneity(member.spread)
        z = (heterogeneity - heterogeneity.mean()) / (heterogeneity.std() + 0.01)
        return side * z, [np.abs(tables.fit().z(member.contrast))]

    def _at(self, distance: float) -> float:
        """A step multiplies the variance of a typical study's estimate by a constant."""
        informations = self._tables.informations
        within = 1 / max(informations.mean(), 0.1)
        factor = math.exp(min(distance * math.sqrt(2 / (informations.size - 1)), 12))
        variance = (self._fit.spread.item() ** 2 + within) * factor - within
        return min(math.sqrt(max(variance, 0)), ROUGH_SPREAD)

    def _p_value(self, own: float, side: int, n_sides: int) -> float:
        centre, error = self._fit.contrast.item(), self._fit.error.item()
        error = math.hypot(error, own / math.sqrt(self._tables.informations.size))
        rungs = (self.evidence.fitted(centre + error * each, own) for each in CONTRAST_STEPS)
        return self.search(side, n_sides).p_value(
            self.evidence.fitted(centre, own), lambda _: rungs
        )

    def p_value(self, value: float, side: int, n_sides: int) -> float:
        """Test the null that the entry is not beyond `value` on this side. None is below 0."""
        return super().p_value(max(value, 0), side, n_sides)


@dataclass(frozen=True)
class ArmTails:
    """Clopper and Pearson's or Garwood's test of one arm's predictor, `rate * (entry - origin)`."""

    value: EntryValue
    origin: float
    rate: float
    events: float
    size: float
    is_poisson: bool
    guarantee: ClassVar[Guarantee] = "proved"
    is_confined: ClassVar[bool] = False

    def _entry(self, mean: float) -> float:
        with np.errstate(divide="ignore"):
            predictor = np.log(mean) if self.is_poisson else special.logit(mean)
        return self.origin + float(predictor) / self.rate

    @property
    def estimate(self) -> float:
        """The value at the arm's own share or rate."""
        return self._entry(self.events / self.size)

    def p_value(self, value: float, side: int, n_sides: int) -> float:
        """Test the null that the entry is not beyond `value` on this side."""
        predictor = self.rate * (value - self.origin)
        if self.is_poisson:
            law = stats.poisson(self.size * math.exp(min(predictor, 300)))
        else:
            law = stats.binom(self.size, special.expit(predictor))
        tail = law.sf(self.events - 1) if side * self.rate > 0 else law.cdf(self.events)
        return n_sides * float(tail)

    def p_value_at(self, natural: np.ndarray, side: int, n_sides: int) -> float:
        """Test one member of the model."""
        return self.p_value(self.value(natural), side, n_sides)

    def end(self, level: float, side: int) -> float:
        """Return an end of the interval: the lower for a `side` of 1."""
        is_upper = side * self.rate < 0
        shape, rest = self.events + is_upper, self.size - self.events + (not is_upper)
        if shape == 0 or (rest == 0 and not self.is_poisson):
            return -side * math.inf
        law = (
            stats.gamma(shape, scale=1 / self.size) if self.is_poisson else stats.beta(shape, rest)
        )
        return self._entry(law.isf(level / 2) if is_upper else law.ppf(level / 2))

    def widening(self) -> None:
        """Return nothing, since one count has no residuals."""
