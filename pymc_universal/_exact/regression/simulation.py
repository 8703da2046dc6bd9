"""The tail of a statistic that is nearly standard Normal, by importance sampling.

Most draws come from the member's law tilted along its efficient score, toward the tail, so a few
hundred give it to within a tenth. Four standard errors are added to it.

The law changes little with the nuisance parameters. A few draws at each edge of their set, with
shared random numbers, show which way it is heaviest, and it is simulated in full there.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import numpy as np
from scipy import special

from pymc_universal._core.seeds import NULL_FIT, seeded_rng
from pymc_universal._exact.regression.entry import RegressionEntry
from pymc_universal._exact.regression.search import FARTHEST, Point, Search, Unsettled
from pymc_universal._exact.tests import confined
from pymc_universal._exact.tolerances import (
    CONFINING_SHARE,
    N_NEXT,
    OTHER_PEAK,
    REFIT_TIE,
    RESOLUTION_MARGIN,
    SIMULATION_MARGIN,
    TAIL_SHARE,
)

#: The draws are multiplied by up to the first number, if the margin passes this share of the tail.
MOST_TIMES, WIDEST_MARGIN = 6, 0.7
#: The usual root under each law that is drawn from, over the observed one, and the chance of each.
SHIFTS, CHANCES = np.array([0, 0.8, 1.2]), np.array([0.15, 0.55, 0.3])
ROOTS = 0.3, 4.0  # the range of observed roots that they follow
#: An end is a value that the test rejects with a z-score to spare between these two.
LEAST_SPARE, MOST_SPARE = 0.01, 0.11
MAX_ROUNDS = 8
#: The share of a test's level above which the e-value leaves a member to be searched. A p-value is
#: searched again in that way if it is within the second factor of the usual level.
NEAR_LEVEL, MAY_FALL = 0.9, 5.0


@dataclass(frozen=True)
class Simulated:
    """The observed root, and the roots and the importance weights of some draws.

    The tested member's own draws come first.

    Attributes
    ----------
    lost : float
        The mass that the draws could not reach.
    """

    observed: float
    roots: np.ndarray
    weights: np.ndarray
    lost: float

    @property
    def _is_beyond(self) -> np.ndarray:
        return self.roots >= self.observed - REFIT_TIE

    @property
    def _share(self) -> float:
        return float(np.mean(self.weights * self._is_beyond)) + self.lost

    @property
    def _near_miss(self) -> float:
        """The share of the heaviest draw that just falls short."""
        nearest = np.argsort(np.where(self._is_beyond, np.inf, -self.roots))[:N_NEXT]
        return float(self.weights[nearest].max()) / len(self.weights)

    @property
    def tail(self) -> float:
        """The weighted share that reach the observed root.

        Validity: one more draw counts too, as the observed outcomes do in a plain Monte Carlo test.
        So a tail that no draw reaches is not taken for 0.
        """
        return self._share + self._near_miss

    @property
    def resolution(self) -> float:
        """The share of that one draw, or of the member's own highest if that is more.

        Validity: if the other members' draws miss the tail, then only the second shows it.
        """
        top = self.roots[: round(CHANCES[0] * len(self.roots))].argmax()
        return max(self._near_miss, float(self.weights[top]) / len(self.weights))

    @property
    def upper_bound(self) -> float:
        """The tail with its one more draw at that resolution, and margins for their noise."""
        error = float(np.std(self.weights * self._is_beyond)) / math.sqrt(len(self.weights))
        return self._share + SIMULATION_MARGIN * error + (1 + RESOLUTION_MARGIN) * self.resolution


class Drawn(NamedTuple):
    """Each draw's root and log importance weight, and the mass that the draws could not reach."""

    roots: np.ndarray
    log_weights: np.ndarray
    lost: float


@dataclass(frozen=True)
class SampledTails(RegressionEntry, ABC):
    """The tests of an entry by a statistic that is nearly standard Normal: its root."""

    #: A factor on each tail that a search finds, for the members between those that it tries.
    margin: ClassVar[float] = 1.0

    @property
    @abstractmethod
    def n_draws(self) -> int:
        """The draws at a member."""

    @abstractmethod
    def observed(self, point: Point) -> float:
        """Return the observed root, which is positive if the estimate is above the member."""

    @abstractmethod
    def drawn(self, point: Point, root: float, chosen: np.ndarray) -> Drawn:
        """Draw sets of outcomes. Each is `chosen` to have about some root times one of `SHIFTS`."""

    @abstractmethod
    def probes(self, point: Point) -> tuple[np.ndarray, np.ndarray]:
        """Return the roots and the efficient scores of a few draws that all members share."""

    @property
    def n_edges(self) -> int:
        """The edges of the allowed set at which the tail is simulated in full."""
        return 1

    def rungs(self, fit: Point, most: float) -> Iterable[np.ndarray]:
        """List the coordinates of any other members to start from, up to some log e-value."""
        return ()

    def designs(self, side: int) -> list[Self]:
        """List the tests under each design that may be the least favourable. Here it is known."""
        return [self]

    def simulate(self, point: Point, side: int, least: float = 0.0) -> Simulated:
        """Simulate the root at a member. If its tail may pass `least`, refine a coarse result."""
        observed, count = side * self.observed(point), self.n_draws
        found = self._simulated(point, side, observed, count)
        scale = max(found.tail, special.ndtr(-min(observed, self.critical)))
        shortfall = ((found.upper_bound - found.tail) / (WIDEST_MARGIN * scale)) ** 2
        if shortfall <= 1 or found.upper_bound < least:
            return found
        return self._simulated(point, side, observed, count * min(math.ceil(shortfall), MOST_TIMES))

    def _simulated(self, point: Point, side: int, observed: float, count: int) -> Simulated:
        """Draw from a mixture of tilted laws, and weight the draws for the member."""
        chosen = np.repeat(np.arange(len(CHANCES)), np.rint(count * CHANCES).astype(int))
        roots, log_weights, lost = self.drawn(point, side * np.clip(observed, *ROOTS), chosen)
        # A draw that the density cannot score is counted at its heaviest, and in the tail.
        is_unscored = ~(log_weights < np.inf)
        roots = np.where(is_unscored, np.inf, side * roots)
        weights = np.where(is_unscored, 1 / CHANCES[0], np.exp(log_weights))
        return Simulated(observed, roots, weights, lost)

    def heaviness(self, point: Point, side: int) -> float:
        """Estimate from a few draws how much further than a Normal's the root's tail reaches.

        The efficient score of the same draws is a control variate.
        """
        roots, scores = self.probes(point)
        stretch = np.sqrt(np.mean(roots**2) / np.mean(scores**2)) - 1
        return float(np.nan_to_num(side * np.mean(roots - scores) + self.critical * stretch))

    def p_value(self, value: float, side: int, n_sides: int) -> float:
        """Test the null that the entry is not beyond `value` on this side."""
        return _Search(self, side).p_value(value, n_sides)

    @np.errstate(all="ignore")
    def p_value_at(self, natural: np.ndarray, side: int, n_sides: int) -> float:
        """Test one member of the model."""
        point = Point(self, side, self.centre.model.coordinates.at(natural))
        if point.log_likelihood == -math.inf:
            return 0.0
        found = self.simulate(point, side)
        return float(confined(n_sides * found.tail, point.log_e_value))

    def end(self, level: float, side: int) -> float:
        """Return the last value that the two-sided test keeps: the lower end for a `side` of 1."""
        return _Search(self, side).end(level)


class _Search(Search):
    """Searches the edge of the set that the e-value allows."""

    entry: SampledTails

    def _on_null(self, distance: float) -> np.ndarray:
        """Validity: a curved null may have two peaks, as a product's does. So try other starts."""
        found = [super()._on_null(distance)]
        if self.entry.value.is_linear:
            return found[0]
        step = self._level(seeded_rng(self.centre.seed, NULL_FIT).normal(size=self.size + 1))
        step *= np.linalg.norm(found[0]) / np.linalg.norm(step)
        for start in (-found[0], step, -step):
            with suppress(Unsettled):
                found.append(self._onto_null(distance, start))
        return max(found, key=lambda each: self.point(each).log_likelihood)

    def _contour(self, least: float) -> tuple[float, np.ndarray]:
        """Follow one peak, unless the other starts find a higher one where that ends."""
        loss, found = self._contour_of(super()._on_null, least)
        if self.entry.value.is_linear:
            return loss, found
        gain = self.point(self._on_null(-loss)).log_likelihood - self.point(found).log_likelihood
        return (loss, found) if gain < OTHER_PEAK else super()._contour(least)

    def _under(self, design: SampledTails, variables: np.ndarray) -> Point:
        point = self.point(variables)
        return point if design is self.entry else Point(design, self.side, point.x)

    def _rungs(self, design: SampledTails, middle: np.ndarray, most: float) -> list[np.ndarray]:
        """List the design's other starts, less any from which a curved null cannot be reached."""
        found = []
        for x in design.rungs(self._under(design, middle), most):
            variables = np.append(np.linalg.solve(self.root, x - self.centre.x), 0)
            with suppress(Unsettled):
                found.append(self._returned(middle, variables))
        return found

    def _heaviest(self, design: SampledTails, middle: np.ndarray, most: float) -> list[np.ndarray]:
        """List the members about `middle`, at some log e-value, whose tails seem the heaviest."""
        if self.size == 1:
            return []
        # The steps leave the entry as it is, and each moves one coordinate as far as it can.
        across = self._across / self._error
        steps = self.root - np.outer(self.root @ across, across)
        lengths = np.linalg.norm(steps, axis=1)
        is_nuisance = lengths > 1e-6 * np.linalg.norm(self.root, axis=1)
        steps = np.c_[steps / lengths[:, None], np.zeros(self.size)][is_nuisance]
        edges = np.array(
            [self._returned(middle, self._toward(middle, step)) for step in (*steps, *-steps)]
        )
        scores = np.array([design.heaviness(self._under(design, at), self.side) for at in edges])
        ahead, behind = np.split(edges, 2)
        rises = np.subtract(*np.split(scores, 2))
        gradient = np.linalg.lstsq(ahead - behind, rises, rcond=1e-3)[0]
        heaviest = list(edges[np.argsort(-scores)[: design.n_edges]] - middle)
        if len(steps) > 1 and gradient.any():
            heaviest.append(gradient)
        return [self._edge(middle, each / np.linalg.norm(each), most) for each in heaviest]

    def _p_value(
        self, design: SampledTails, variables: np.ndarray, n_sides: int, least: float
    ) -> float:
        """Return a member's p-value by its tail, if that is above some `least` one."""
        factor = design.margin * n_sides / TAIL_SHARE
        try:
            found = design.simulate(self._under(design, variables), self.side, least / factor)
        except (np.linalg.LinAlgError, ValueError) as error:
            raise Unsettled from error
        return max(factor * found.upper_bound, least)

    def _highest(self, middle: np.ndarray, n_sides: int, level: float, enough: float) -> float:
        """Search the members to which the e-value gives more than `level`, until past `enough`."""
        highest, worst = 0.0, self.entry
        for design in self.entry.designs(self.side):
            if (found := self._p_value(design, middle, n_sides, highest)) > highest:
                highest, worst = found, design
            if highest > enough:
                return highest
        most = -math.log(CONFINING_SHARE * max(highest, level))
        for rung in self._rungs(worst, middle, most):
            if (found := self._p_value(worst, rung, n_sides, highest)) > highest:
                highest, middle = found, rung
        for edge in self._heaviest(worst, middle, most):
            highest = self._p_value(worst, edge, n_sides, highest)
        return highest

    def _least_favourable(self, distance: float, middle: np.ndarray, n_sides: int) -> float:
        """The supremum is at most the higher of any level and what is found above that level."""
        found = self._highest(middle, n_sides, 0.0, 1.0)
        usual = NEAR_LEVEL * n_sides * float(special.ndtr(-self.entry.critical))
        if not usual < found < MAY_FALL * usual:
            return found
        return min(found, max(usual, self._highest(middle, n_sides, usual, found)))

    def _furthest_kept(self, level: float) -> tuple[float, np.ndarray]:
        wanted = -float(special.ndtri(level / 2))
        root = 1.13 * wanted
        peak = self.point(self.origin).log_likelihood
        kept, rejected, best = 0.0, math.inf, None
        for number in range(MAX_ROUNDS):
            found = self._contour(peak - root**2 / 2)
            if -found[0] >= FARTHEST:
                return best or found
            p_value = self._highest(found[1], 2, NEAR_LEVEL * level, level)
            spare = -float(special.ndtri(np.clip(p_value / 2, 1e-300, 0.5))) - wanted
            if spare > LEAST_SPARE:
                rejected, best = root, found
            else:
                kept = root
            if LEAST_SPARE < spare < MOST_SPARE or rejected - kept < MOST_SPARE:
                break
            step = (LEAST_SPARE + MOST_SPARE) / 2 - spare
            if best is None:  # The p-value may be all but level here, so the steps lengthen.
                step *= 2.0 ** max(number - 2, 0)
            root += np.clip(step, -root / 2, 1)
            if not kept < root < rejected:
                root = (kept + rejected) / 2
        if best is None:
            raise Unsettled
        return best
