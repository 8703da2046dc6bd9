"""A statistic's exact tail by simulation, and the search for the least favourable baselines.

With a baseline for each study, an e-value rules out only the members that fit very badly. So the
statistic has penalties, for studies that are far from the member's baselines and for its other
misfits. A member that fits poorly then has a small tail of its own.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from pymc_universal._core.seeds import NOISE_D0, NOISE_D1, seeded_rng
from pymc_universal._exact.studies.evidence import Evidence
from pymc_universal._exact.studies.model import Member
from pymc_universal._exact.studies.statistic import Tables, tabulated
from pymc_universal._exact.tests import confined
from pymc_universal._exact.tolerances import (
    CONFINING_SHARE,
    N_CLIMBS,
    N_SIMULATED,
    ROUGH_SPREAD,
    SIMULATION_MARGIN,
    STUDY_EDGE_MARGIN,
    STUDY_MARGIN,
    TAIL_SHARE,
    TIE,
)

PILOT = 0.15  # the share of the draws that is used to compare members
#: The share of a member's own draws that a penalty reaches, and its rise for a standard deviation.
PENALISED, STEEPNESS = 0.015, 0.8
BLUR = 0.2  # of a z-score, when members are compared
N_HALVINGS = 2  # of a step, to find the edge of the set that the e-value allows

#: From sets of tables and a member: about a z-score for each set, and some measures of misfit.
Statistic = Callable[[Tables, Member], tuple[np.ndarray, list[np.ndarray]]]


class Simulated(NamedTuple):
    """The statistic at one member.

    Attributes
    ----------
    observed, drawn : float, numpy.ndarray
        With their penalties.
    levels, scales : numpy.ndarray
        The standardised levels of the draws, shape (n_draws, n_studies), and their scales.
    """

    member: Member
    log_e_value: float
    observed: float
    drawn: np.ndarray
    levels: np.ndarray
    scales: np.ndarray

    @property
    def tail(self) -> float:
        """The share that reach the observed statistic, which counts as one of them."""
        return (1 + int(np.sum(~(self.drawn < self.observed - TIE)))) / (1 + len(self.drawn))

    @property
    def upper_bound(self) -> float:
        """The same, with margins for its noise and for the members near it."""
        return STUDY_MARGIN * (
            self.tail + SIMULATION_MARGIN * math.sqrt(self.tail / len(self.drawn))
        )

    @property
    def _nearness(self) -> np.ndarray:
        """How much each draw counts as reaching the observed statistic, if that is blurred."""
        return special.expit((self.drawn - self.observed) / BLUR)

    @property
    def rough_tail(self) -> float:
        """About the tail, with less noise."""
        return float(self._nearness.mean())

    def rough(self, n_sides: int) -> float:
        """Return about its p-value."""
        return float(confined(n_sides * self.rough_tail, self.log_e_value))

    def is_confined(self, n_sides: int) -> bool:
        """Tell whether the e-value, and not the tail, decides that."""
        return self.rough(n_sides) < n_sides * self.rough_tail

    @property
    def steepest(self) -> np.ndarray:
        """The direction of the standardised levels along which the tail rises fastest."""
        rises = np.sqrt(self._nearness) @ self.levels
        return rises / (np.linalg.norm(rises) + TIE)


@dataclass(frozen=True)
class Search:
    """One side's test, with `count` draws at a member."""

    evidence: Evidence
    statistic: Statistic
    n_sides: int
    count: int
    seed: int

    @property
    def _by_signs(self) -> float:
        """The chance that all the studies that have any information fall on one side."""
        tables = tabulated(self.evidence.studies, self.evidence.events[:, None])
        return 0.5 ** np.count_nonzero(tables.informations)

    def simulate(self, member: Member, is_pilot: bool = False) -> Simulated:
        """Rank the observed events among some that are drawn from a member.

        Validity: the statistic is standardised over all of those, so each set is treated alike.
        """
        studies, count = self.evidence.studies, round(self.count * (PILOT if is_pilot else 1))
        drawn = studies.draw(
            member, count, seeded_rng(self.seed, NOISE_D1 if is_pilot else NOISE_D0)
        )
        tables = tabulated(studies, np.hstack([self.evidence.events[:, None], drawn]))
        baselines = tables.baselines(member.spread)
        scales = baselines.std(axis=0) + TIE
        levels = (baselines - baselines.mean(axis=0)) / scales
        z, misfits = self.statistic(tables, member)
        misfits += [np.linalg.norm(levels, axis=1), np.abs(levels.sum(axis=1))]
        z = z + sum(map(_penalty, misfits))
        return Simulated(member, self.evidence.log_e_value(member), z[0], z[1:], levels[1:], scales)

    @np.errstate(all="ignore")
    def p_value_at(self, member: Member) -> float:
        """Test one member."""
        found = self.simulate(member)
        return float(confined(self.n_sides * found.tail, found.log_e_value))

    def _baselines(self, start: Simulated) -> list[Member]:
        """Move the baselines to about where their penalty starts, and lower them further."""
        member, size = start.member, len(start.scales)
        together = np.outer([2.5, -2.5, -6.0], np.ones(size) / math.sqrt(size))
        steps = start.scales * [*together, (math.sqrt(size) + 1.5) * start.steepest]
        return [member._replace(baselines=member.baselines + each) for each in steps]

    def _crossing(self, inner: Simulated, outer: Simulated) -> Iterator[Simulated]:
        """Bisect for the highest p-value, between a tail that rises and an e-value that decides."""
        for _ in range(N_HALVINGS):
            is_crossed = outer.is_confined(self.n_sides) and not inner.is_confined(self.n_sides)
            if not is_crossed or outer.rough_tail < inner.rough_tail:
                break
            middle = self.simulate(inner.member.halfway_to(outer.member), True)
            inner, outer = (inner, middle) if middle.is_confined(self.n_sides) else (middle, outer)
            yield middle

    def _highest(self, simulated: list[Simulated], count: int) -> list[Simulated]:
        return sorted(simulated, key=lambda each: -each.rough(self.n_sides))[:count]

    @np.errstate(all="ignore")
    def p_value(self, fit: Member, ladder: Callable[[float], Iterable[Member]]) -> float:
        """Return the highest p-value of a null, whose likeliest member is about `fit`.

        `ladder` lists members along its other parameter, until their log e-value passes a level.
        """
        # Validity: the lowest e-value is not verified, so it may not take a p-value below this.
        if (least := self.n_sides * self.simulate(fit).upper_bound / TAIL_SHARE) >= 1:
            return least
        most = -math.log(CONFINING_SHARE * least)
        rungs = [self.simulate(each, True) for each in ladder(most)]
        found = list(rungs)
        for one, other in itertools.pairwise(rungs):
            found += [*self._crossing(one, other), *self._crossing(other, one)]
        for start in self._highest(found, N_CLIMBS):
            for member in self._baselines(start):
                moved = self.simulate(member, True)
                found += [moved, *self._crossing(start, moved)]
        in_full = (self.simulate(each.member) for each in self._highest(found, N_SIMULATED))
        bounds, logs = np.transpose([(each.upper_bound, each.log_e_value) for each in in_full])
        highest = confined(self.n_sides * bounds, logs - STUDY_EDGE_MARGIN).max()
        # Validity: with such a τ, most arms have every event or none, and the tail moves in jumps.
        logs = np.array([each.log_e_value for each in found if each.member.spread > ROUGH_SPREAD])
        rough = confined(self.n_sides * self._by_signs, logs - STUDY_EDGE_MARGIN).max(initial=0)
        return float(max(least, highest, rough))


def _penalty(misfits: np.ndarray) -> np.ndarray:
    """Return how far each is beyond the few highest, in about standard deviations."""
    high, higher = np.quantile(misfits, [0.7, 1 - PENALISED])
    spread = (higher - high) / (special.ndtri(1 - PENALISED) - special.ndtri(0.7))
    return STEEPNESS * np.maximum(misfits - higher, 0) / (spread + 0.01)
