"""Outcomes that are censored at a bound for each row, as survival times are.

A row that had its event does not show when its follow-up would have ended. So that bound is one
more nuisance parameter, which lies anywhere beyond the event. The likelihood is the same for all
such bounds, and the refitted ratio's law changes little with them. To first order its mean is minus
a sixth of the efficient score's skewness, to which each row adds a term. So its tail is heaviest
where each follow-up is either the shortest or endless, whichever makes that term the lower.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import special, stats

from pymc_universal._exact.regression.centre import Centre
from pymc_universal._exact.regression.laws import Rows, support_of
from pymc_universal._exact.regression.refit_tails import RefitTails
from pymc_universal._exact.regression.score import Member
from pymc_universal._exact.regression.supports import Support
from pymc_universal._exact.tolerances import ENDLESS_FACTOR, ENDLESS_RANGES

#: Factors on the prior's variance, for the share of the information that censoring may have taken.
WIDENINGS = 1.0, 5.0, 25.0


@dataclass(frozen=True)
class Censoring:
    """Some rows, and what is known of their bounds.

    Attributes
    ----------
    place : int
        That of the bounds, in the rows' `data`.
    side : int
        1 for censoring on the right, and -1 on the left.
    is_positive : bool
        Whether the outcomes lie above 0, or else on the whole line.
    """

    rows: Rows
    place: int
    side: int
    is_positive: bool

    @classmethod
    def of(
        cls, rows: Rows, side: int, bounds: np.ndarray, members: tuple[np.ndarray, ...]
    ) -> Self | None:
        """Find the bounds among what the density reads, and its support where there are none."""
        places = [i for i, each in enumerate(rows.data) if np.all(each == bounds)]
        if len(places) != 1:
            return None
        for is_positive in (True, False):
            found = cls(rows, places[0], side, is_positive)
            uncensored, support = found.uncensored
            if support_of(uncensored, [support], members):
                return found
        return None

    @property
    def uncensored(self) -> tuple[Rows, Support]:
        """The rows as they would be with no bounds, and their support."""
        rows = self.rows.with_data(self.place, np.full(len(self.rows.y), self.side * np.inf))
        return rows, Support("above" if self.is_positive else "real")

    @cached_property
    def is_event(self) -> np.ndarray:
        """Marks the rows that were not censored."""
        return self.rows.y != self.rows.data[self.place]

    @property
    def shortest(self) -> np.ndarray:
        """The bounds, if each follow-up would have ended just after its event."""
        y = self.rows.y
        return np.where(self.is_event, np.nextafter(y, self.side * np.inf), y)

    @cached_property
    def longest(self) -> np.ndarray:
        """The bounds, if each would as good as never have ended."""
        y = self.rows.y
        last = y.max() if self.side > 0 else y.min()
        if self.is_positive:
            endless = last * ENDLESS_FACTOR**self.side
        else:
            endless = last + self.side * ENDLESS_RANGES * (np.ptp(y) or 1.0)
        return np.where(self.is_event, endless, y)

    def typical(self, rng: np.random.Generator) -> np.ndarray:
        """Draw the unseen bounds from Kaplan and Meier's estimate of the bounds' distribution."""
        times = self.side * self.rows.y
        survival = stats.ecdf(stats.CensoredData.right_censored(times, self.is_event)).sf
        levels = survival.evaluate(times) * rng.random(len(times))
        drawn = np.searchsorted(-survival.probabilities, -levels, side="right")
        bounds = np.append(survival.quantiles, np.inf)[drawn]
        return self.side * np.minimum(bounds, self.side * self.longest)

    def at(self, bounds: np.ndarray) -> tuple[Rows, Support]:
        """Return the rows as they would be with these bounds, and their support."""
        if self.side < 0:
            support = Support("above", bounds, True)
        else:
            support = Support("up to" if self.is_positive else "below", bounds, True)
        return self.rows.with_data(self.place, bounds), support


@dataclass(frozen=True)
class CensoredCentre(Centre):
    """A censored regression, with one choice of the unseen bounds.

    Attributes
    ----------
    known : numpy.ndarray or None
        The fit, if it has been found with other bounds.
    """

    censoring: Censoring
    known: np.ndarray | None = None

    def at(self, bounds: np.ndarray) -> Self:
        """Change the bounds."""
        return self._with(*self.censoring.at(bounds))

    def _with(self, rows: Rows, support: Support) -> Self:
        model = replace(self.model, variables=[rows], supports=[support])
        return replace(self, model=model, known=self.x)

    def _mode(self) -> np.ndarray:
        return super()._mode() if self.known is None else self.known

    @cached_property
    def _uncensored(self) -> Self:
        return self._with(*self.censoring.uncensored)

    def log_e_value(self, member: Member) -> float:
        """Validity: the bounds show which rows had events, so no prior may be scaled by them."""
        whole = self._uncensored.member(member.natural)
        logs = [self._log_terms(whole, each)[0] for each in WIDENINGS]
        return float(special.logsumexp(logs, b=1 / len(WIDENINGS))) - member.log_likelihood

    @cached_property
    def extremes(self) -> tuple[Self, Self]:
        """The same with the shortest follow-ups, and with the longest."""
        return self.at(self.censoring.shortest), self.at(self.censoring.longest)

    def third_moments(self, direction: np.ndarray) -> np.ndarray:
        """Return that of each row's score along a direction of θ, at the fit. Shape (n_rows,)."""
        member = self._fit[1]
        (law,) = member.laws
        return law.mean(member.along(0, direction) ** 3)[law.quadrature.rows.sources]


@dataclass(frozen=True)
class CensoredTails(RefitTails):
    """The tests of any smooth entry of a censored regression."""

    centre: CensoredCentre

    @cached_property
    def _by_side(self) -> dict[int, list[Self]]:
        centre, censoring = self.centre, self.centre.censoring
        direction = centre.peak[1].inverse @ self.slopes(centre.x)
        short, long = (each.third_moments(direction) for each in centre.extremes)
        found: dict[int, list[Self]] = {}
        for side in (-1, 1):
            bounds = np.where(side * short < side * long, censoring.shortest, censoring.longest)
            others = centre.extremes[0], centre.at(bounds)
            found[side] = [self, *(replace(self, centre=each) for each in others)]
        return found

    def designs(self, side: int) -> list[Self]:
        """Take typical follow-ups, the shortest, and those that skew the score the most."""
        return self._by_side[side]
