"""The efficient score of the conditional likelihood, in the search that any regression has.

Validity: the score's weights and the confining e-value's prior read only θ and the totals. So both
are valid given the totals, and hence whatever the effects are.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from pymc_universal._exact.mixed.model import GroupedMember, GroupedModel
from pymc_universal._exact.mixed.totals import WeightedTotal
from pymc_universal._exact.regression.centre import Centre
from pymc_universal._exact.regression.score import Member, Score
from pymc_universal._exact.regression.tails import ScoreTails
from pymc_universal._exact.sandwich import Clusters, Sandwich
from pymc_universal._exact.tolerances import FEW_STEPS
from pymc_universal._invariant.regression import LeastSquares


@dataclass(frozen=True)
class GroupedCentre(Centre):
    """The conditional likelihood, which is concave, with its data."""

    model: GroupedModel

    @property
    def is_alone(self) -> bool:
        """Whether there is nothing to confine."""
        return self.model.coordinates.size == 1

    def member(self, natural: np.ndarray) -> GroupedMember:
        """Find the law at some natural values."""
        return GroupedMember(self.model, natural)

    def _member_at(self, x: np.ndarray) -> Member:
        return self.member(self.model.coordinates.natural(x))

    def _start(self) -> np.ndarray:
        return np.zeros(self.model.coordinates.size)

    @cached_property
    def lost(self) -> float:
        """The error in any member's tail."""
        return self._fit[1].lost

    @cached_property
    def moves_mean(self) -> np.ndarray:
        """Marks every coordinate of θ."""
        return np.ones(self.model.coordinates.size, dtype=bool)

    @cached_property
    def linearised(self) -> tuple[LeastSquares, Sandwich]:
        """The groups' scores at the peak, as a least-squares problem."""
        model, law = self.model, self.model.law(self.peak[1].natural)
        design = model.design * model.units
        scores = model.groups.sum(design * (model.y - law.means)[:, None])
        variances, axes = np.linalg.eigh(law.covariances(design))
        group, axis = np.nonzero(variances > 1e-8)
        roots, axes = np.sqrt(variances[group, axis]), axes[group, :, axis]
        residuals = np.sum(axes * scores[group], axis=1) / roots
        fit = LeastSquares(axes * roots[:, None] / model.units, residuals, scaled=False)
        labels = self.clusters.labels[model.sources[model.groups.starts[group]]]
        clusters = Clusters(pd.factorize(labels)[0], self.clusters.are_given)
        return fit, Sandwich(fit.basis, fit.residuals, clusters)


class GroupedScore(Score):
    """The efficient score at a member. To tilt its law is to move θ along a line."""

    member: GroupedMember

    def __init__(self, member: GroupedMember, slopes: np.ndarray) -> None:
        self.member = member
        self.error = math.sqrt(slopes @ member.inverse @ slopes)
        self._direction = member.inverse @ slopes / self.error
        self.observed = float(self._direction @ member.score)

    @cached_property
    def law(self) -> WeightedTotal:
        """Its law."""
        return WeightedTotal(self.member.law, self.member.model.design @ self._direction)

    def z_gradient(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the gradient of `z` along θ. That along `slopes` is not needed, and is 0."""
        member, u, tilt = self.member, self._direction, self._tilt
        design, tilted = member.model.design, self.law.tilted(tilt)
        here, there = member.information @ u, tilted.covariances(design).sum(axis=0) @ u
        shift = (tilted.means - member.law.means) @ design
        third = tilted.third_moments(design, np.outer(u, u))
        # The slopes of the observed value and of the first three cumulants, along θ and along u.
        along_theta = [-here, shift - tilt * here, there - here, third]
        along_u = [member.score, tilt * shift, shift + tilt * there, 2 * there + tilt * third]
        by_theta, by_u = self._saddlepoint_z[1] @ np.array([along_theta, along_u])
        by_information = np.outer((by_u @ u) * u / 2 - member.inverse @ by_u, u)
        return by_theta + member.gradient(by_information), 0 * u


@dataclass(frozen=True)
class GroupedTails(ScoreTails):
    """The tests of a coefficient or a contrast that varies within the groups."""

    centre: GroupedCentre

    @cached_property
    def may_be_lattice(self) -> bool:
        """Whether the entry's own columns take few values, and other columns could blur those."""
        layout, size = self.centre.model.layout, self.centre.model.coordinates.size
        own = layout.design[:, layout.places[self.slopes(np.zeros(size)) != 0]]
        return size > 1 and len(np.unique(own, axis=0)) <= FEW_STEPS

    def score(self, member: Member, slopes: np.ndarray) -> Score:
        """Return the statistic at a member."""
        assert isinstance(member, GroupedMember)
        return GroupedScore(member, slopes)

    def p_value_at(self, natural: np.ndarray, side: int, n_sides: int) -> float:
        """Test one member of the model."""
        return super().p_value_at(self.centre.model.equivalent(natural), side, n_sides)
