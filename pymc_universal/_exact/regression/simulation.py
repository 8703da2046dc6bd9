"""The tail of the refitted likelihood ratio, by importance sampling.

Most draws come from the member's law tilted along its efficient score, toward the tail, so a few
hundred give it to within a tenth. Four standard errors are added to it.

The ratio's law changes little with the nuisance parameters. A few draws at each edge of their set,
with shared random numbers, show which way it is heaviest, and it is simulated in full there.
"""

import math
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from pymc_universal._core.seeds import NOISE_D0, NOISE_D1, NULL_FIT, seeded_rng
from pymc_universal._exact.regression.entry import RegressionEntry
from pymc_universal._exact.regression.laws import Law, Quadrature
from pymc_universal._exact.regression.refits import Outcomes, Refits
from pymc_universal._exact.regression.search import FARTHEST, Point, Search, Unsettled
from pymc_universal._exact.tests import confined
from pymc_universal._exact.tolerances import (
    CONFINING_SHARE,
    N_CURVED_EDGES,
    N_NEXT,
    N_PROBES,
    REFIT_TIE,
    RESOLUTION_MARGIN,
    SIMULATION_MARGIN,
    TAIL_SHARE,
)

WORK = 60_000  # outcomes that are drawn at each member, within the next two numbers of draws
FEWEST_DRAWS, MOST_DRAWS = 400, 700
#: They are multiplied by up to the first number, where the margin passes this share of the tail.
MOST_TIMES, WIDEST_MARGIN = 6, 0.7
#: The usual root under each law that is drawn from, over the observed one, and the chance of each.
SHIFTS, CHANCES = np.array([0, 0.8, 1.2]), np.array([0.15, 0.55, 0.3])
ROOTS = 0.3, 4.0  # the range of observed roots that they follow
#: An end is a value that the test rejects with a z-score to spare between these two.
LEAST_SPARE, MOST_SPARE = 0.01, 0.11
MAX_ROUNDS = 8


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
    def margin(self) -> float:
        """What is allowed for the noise in each of its random parts."""
        error = np.std(self.weights * self._is_beyond) / math.sqrt(len(self.weights))
        return SIMULATION_MARGIN * float(error) + RESOLUTION_MARGIN * self.resolution

    @property
    def upper_bound(self) -> float:
        """The tail with its one more draw at that resolution, plus the margin."""
        return self._share + self.resolution + self.margin


@dataclass(frozen=True)
class RefitTails(RegressionEntry):
    """The tests of any smooth entry of a regression, by simulation."""

    @cached_property
    def refits(self) -> Refits:
        """The statistic."""
        return Refits(self.centre.model, self.value, self.slopes(self.centre.x))

    def designs(self, side: int) -> list["RefitTails"]:
        """List the tests under each design that may be the least favourable. Here it is known."""
        return [self]

    def _roots(self, outcomes: Outcomes, point: Point) -> np.ndarray:
        information = point.jacobian.T @ point.member.information @ point.jacobian
        return self.refits.roots(outcomes, point.x, 1 / np.sqrt(information.diagonal()))

    def _uniforms(self, stream: int, count: int) -> list[np.ndarray]:
        rng = seeded_rng(self.centre.seed, stream)
        return [rng.random((count, len(rows.y))) for rows in self.centre.model.variables]

    def _probes(self, point: Point) -> Outcomes:
        """Draw a few sets of outcomes roughly, in antithetic pairs that all members share."""
        uniforms = [1e-4 + (1 - 2e-4) * each for each in self._uniforms(NOISE_D1, N_PROBES // 2)]
        pairs = zip(point.member.laws, uniforms, strict=True)
        return [law.draw(np.r_[each, 1 - each]) for law, each in pairs]

    def _along(self, point: Point) -> np.ndarray:
        """Return the step of the search coordinates that raises the entry by a standard error."""
        along = point.member.inverse @ point.slopes / point.score.error
        return np.linalg.lstsq(point.jacobian, along)[0]

    def simulate(self, point: Point, side: int) -> Simulated:
        """Simulate the root at a member, with more draws if the first are too coarse."""
        model = self.centre.model
        (observed,) = side * self._roots([rows.y[None] for rows in model.variables], point)
        count = int(np.clip(WORK / model.n_rows, FEWEST_DRAWS, MOST_DRAWS))
        found = self._simulated(point, side, observed, count)
        scale = max(found.upper_bound - found.margin, special.ndtr(-min(observed, self.critical)))
        shortfall = (found.margin / (WIDEST_MARGIN * scale)) ** 2
        if shortfall <= 1:
            return found
        return self._simulated(point, side, observed, count * min(math.ceil(shortfall), MOST_TIMES))

    def _drawn(self, point: Point, root: float, count: int) -> tuple[Outcomes, np.ndarray]:
        """Draw sets of outcomes, most with about some root. Return too the log-density of each."""
        laws = [_on_finer_nodes(law, point.natural) for law in point.member.laws]
        score = point.score.on_nodes_of(laws)
        tilts = [0.0, *(point.score.law.tilt_with_root(root * each) for each in SHIFTS[1:])]
        cuts = np.cumsum([len(law.log_chances) for law in laws])[:-1]
        chances = np.split(np.array([score.tilted(each)[1] for each in tilts]), cuts, axis=1)
        chosen = np.repeat(np.arange(len(CHANCES)), np.rint(count * CHANCES).astype(int))
        parts = zip(laws, chances, self._uniforms(NOISE_D0, len(chosen)), strict=True)
        drawn = (law.nodes.draw(c, chosen, u, law.quadrature.rows.sources) for law, c, u in parts)
        outcomes, logs = zip(*drawn, strict=True)
        shares = np.bincount(chosen)[:, None] / len(chosen)
        return outcomes, special.logsumexp(np.sum(logs, axis=0), axis=0, b=shares)

    def _simulated(self, point: Point, side: int, observed: float, count: int) -> Simulated:
        """Draw from a mixture of tilted laws, and weight the draws for the member."""
        outcomes, log_densities = self._drawn(point, np.clip(observed, *ROOTS), count)
        log_weights = self.refits.log_likelihoods(outcomes, point.x[None])[0] - log_densities
        # A draw that the density cannot score is counted at its heaviest, and in the tail.
        is_unscored = ~(log_weights < np.inf)
        roots = np.where(is_unscored, np.inf, side * self._roots(outcomes, point))
        weights = np.where(is_unscored, 1 / CHANCES[0], np.exp(log_weights))
        return Simulated(observed, roots, weights, point.member.lost)

    def heaviness(self, point: Point, side: int) -> float:
        """Estimate from a few draws how much further than a Normal's the root's tail reaches.

        The efficient score of the same draws is a control variate.
        """
        outcomes, step = self._probes(point), 1e-4 * self._along(point)
        ahead, behind = self.refits.log_likelihoods(
            outcomes, np.array([point.x + step, point.x - step])
        )
        scores, roots = side * (ahead - behind) / 2e-4, side * self._roots(outcomes, point)
        stretch = np.sqrt(np.mean(roots**2) / np.mean(scores**2)) - 1
        return float(np.nan_to_num(np.mean(roots - scores) + self.critical * stretch))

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


def _on_finer_nodes(law: Law, natural: np.ndarray) -> Law:
    """Return a member's law on nodes that are fine enough to draw from."""
    rows = law.quadrature.rows
    nodes = law.nodes.for_drawing(rows.counts)
    if nodes.fineness == law.nodes.fineness:
        return law
    return Quadrature(rows, nodes).on_these_nodes(rows.predictors(natural))


class _Search(Search):
    """Searches the edge of the set that the e-value allows."""

    entry: RefitTails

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

    def _under(self, design: RefitTails, variables: np.ndarray) -> Point:
        point = self.point(variables)
        return point if design is self.entry else Point(design, self.side, point.x)

    def _heaviest(self, design: RefitTails, middle: np.ndarray, p_value: float) -> list[np.ndarray]:
        """List the members that may give more than a p-value, of which `middle` is the fit."""
        if self.size == 1:
            return []
        most = -math.log(CONFINING_SHARE * p_value)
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
        count = N_CURVED_EDGES if self.centre.likelihood.nonlinear_in else 1
        heaviest = list(edges[np.argsort(-scores)[:count]] - middle)
        if len(steps) > 1 and gradient.any():
            heaviest.append(gradient)
        return [self._edge(middle, each / np.linalg.norm(each), most) for each in heaviest]

    def _simulated(self, design: RefitTails, variables: np.ndarray) -> Simulated:
        try:
            return design.simulate(self._under(design, variables), self.side)
        except (np.linalg.LinAlgError, ValueError) as error:
            raise Unsettled from error

    def _least_favourable(self, distance: float, middle: np.ndarray, n_sides: int) -> float:
        def p_value(design: RefitTails, variables: np.ndarray) -> float:
            return n_sides * self._simulated(design, variables).upper_bound / TAIL_SHARE

        designs = self.entry.designs(self.side)
        at_fit = [p_value(each, middle) for each in designs]
        first, worst = max(at_fit), designs[np.argmax(at_fit)]
        others = self._heaviest(worst, middle, first) if first < 1 else []
        return max([first, *(p_value(worst, each) for each in others)])

    def _furthest_kept(self, level: float) -> tuple[float, np.ndarray]:
        wanted = -float(special.ndtri(level / 2))
        root = 1.13 * wanted
        peak = self.point(self.origin).log_likelihood
        kept, rejected, best = 0.0, math.inf, None
        for number in range(MAX_ROUNDS):
            found = self._contour(peak - root**2 / 2)
            if -found[0] >= FARTHEST:
                return best or found
            p_value = self._least_favourable(-found[0], found[1], 2)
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
