"""The tail of a regression's refitted likelihood ratio, with outcomes drawn from its rows' laws."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from pymc_universal._core.seeds import NOISE_D0, NOISE_D1, seeded_rng
from pymc_universal._exact.regression.laws import Law, Quadrature
from pymc_universal._exact.regression.refits import Outcomes, Refits
from pymc_universal._exact.regression.search import Point
from pymc_universal._exact.regression.simulation import SHIFTS, Drawn, SampledTails
from pymc_universal._exact.tolerances import N_CURVED_EDGES, N_PROBES

#: Outcomes that are drawn at each member, within the next two numbers of draws.
WORK, FEWEST_DRAWS, MOST_DRAWS = 60_000, 400, 700


@dataclass(frozen=True)
class RefitTails(SampledTails):
    """The tests of any smooth entry of a regression."""

    @property
    def n_draws(self) -> int:
        """The draws at a member."""
        return int(np.clip(WORK / self.centre.model.n_rows, FEWEST_DRAWS, MOST_DRAWS))

    @property
    def n_edges(self) -> int:
        """Several in a nonlinear regression."""
        return N_CURVED_EDGES if self.centre.likelihood.nonlinear_in else 1

    @cached_property
    def refits(self) -> Refits:
        """The statistic."""
        return Refits(self.centre.model, self.value, self.slopes(self.centre.x))

    def _roots(self, outcomes: Outcomes, point: Point) -> np.ndarray:
        information = point.jacobian.T @ point.member.information @ point.jacobian
        return self.refits.roots(outcomes, point.x, 1 / np.sqrt(information.diagonal()))

    def observed(self, point: Point) -> float:
        """Return the signed root of the likelihood ratio."""
        return self._roots([rows.y[None] for rows in self.centre.model.variables], point).item()

    def _uniforms(self, stream: int, count: int) -> list[np.ndarray]:
        rng = seeded_rng(self.centre.seed, stream)
        return [rng.random((count, len(rows.y))) for rows in self.centre.model.variables]

    def drawn(self, point: Point, root: float, chosen: np.ndarray) -> Drawn:
        """Tilt each row's law along the efficient score."""
        laws = [_on_finer_nodes(law, point.natural) for law in point.member.laws]
        score = point.score.on_nodes_of(laws)
        tilts = [0.0, *(point.score.law.tilt_with_root(abs(root) * each) for each in SHIFTS[1:])]
        cuts = np.cumsum([len(law.log_chances) for law in laws])[:-1]
        chances = np.split(np.array([score.tilted(each)[1] for each in tilts]), cuts, axis=1)
        parts = zip(laws, chances, self._uniforms(NOISE_D0, len(chosen)), strict=True)
        drawn = (law.nodes.draw(c, chosen, u, law.quadrature.rows.sources) for law, c, u in parts)
        outcomes, logs = zip(*drawn, strict=True)
        shares = np.bincount(chosen)[:, None] / len(chosen)
        log_densities = special.logsumexp(np.sum(logs, axis=0), axis=0, b=shares)
        log_weights = self.refits.log_likelihoods(outcomes, point.x[None])[0] - log_densities
        return Drawn(self._roots(outcomes, point), log_weights, point.member.lost)

    def probes(self, point: Point) -> tuple[np.ndarray, np.ndarray]:
        """Draw a few sets of outcomes roughly, in antithetic pairs."""
        uniforms = [1e-4 + (1 - 2e-4) * each for each in self._uniforms(NOISE_D1, N_PROBES // 2)]
        pairs = zip(point.member.laws, uniforms, strict=True)
        outcomes = [law.draw(np.r_[each, 1 - each]) for law, each in pairs]
        # This step of the search coordinates raises the entry by 1e-4 of a standard error.
        along = point.member.inverse @ point.slopes / point.score.error
        step = 1e-4 * np.linalg.lstsq(point.jacobian, along)[0]
        ahead, behind = self.refits.log_likelihoods(outcomes, point.x + np.array([step, -step]))
        return self._roots(outcomes, point), (ahead - behind) / 2e-4


def _on_finer_nodes(law: Law, natural: np.ndarray) -> Law:
    """Return a member's law on nodes that are fine enough to draw from."""
    rows = law.quadrature.rows
    nodes = law.nodes.for_drawing(rows.counts)
    if nodes.fineness == law.nodes.fineness:
        return law
    return Quadrature(rows, nodes).on_these_nodes(rows.predictors(natural))
