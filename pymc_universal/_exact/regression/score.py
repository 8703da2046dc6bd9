"""The efficient score at one member of a regression, which is a sum of independent terms.

θ has a coordinate for each axis of `Coordinates.frame`. With the total score S, the information I
and the entry's gradient g, the statistic is T = b · S, where

    u = I⁻¹ g / √(g · I⁻¹ g),    b = u − (C / 2) (I⁻¹ − u uᵀ) k,    k = E[(u · S)² S].

The second part makes T level along the nuisance parameters where it is near C, its critical value.
Validity: b reads no outcome, so any b would give an exact test.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pymc_universal._exact.coordinates import Coordinates
from pymc_universal._exact.regression.convolution import (
    LEAST_TILT,
    MOST_TILT,
    WIDTH,
    Statistic,
    Sum,
)
from pymc_universal._exact.regression.laws import Law, Quadrature, Rows
from pymc_universal._exact.regression.supports import Support

DAMPING = 12.0  # of the second part, which would swamp the first where the rows are very skewed
RIDGE = 1e-10  # relative, which keeps an information that has all but vanished invertible
STEP = 1e-5  # of a row's predictor, in standard deviations of its estimate from that row

#: A number for each row, from the variable's place, its law, and its observed scores.
RowFunction = Callable[[int, Law, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class RegressionModel:
    """Independent rows, whose laws are known at any θ.

    Attributes
    ----------
    frame : numpy.ndarray
        The change in the natural values along each coordinate of θ. Shape (n_natural, n_params).
    """

    variables: Sequence[Rows]
    supports: Sequence[Support]
    coordinates: Coordinates
    frame: np.ndarray

    @cached_property
    def slopes(self) -> list[np.ndarray]:
        """Each variable's design. Shape (n_predictors, n_rows, n_params)."""
        return [rows.slopes(self.frame) for rows in self.variables]

    @cached_property
    def distinct_slopes(self) -> list[np.ndarray]:
        """The same for the distinct rows, which are those of a member's laws."""
        return [rows.distinct.slopes(self.frame) for rows in self.variables]

    @cached_property
    def units(self) -> np.ndarray:
        """For each coordinate of θ, a step that changes the predictors by about 1."""
        squares = sum(np.sum(each**2, axis=(0, 1)) for each in self.slopes)
        counts = sum(np.count_nonzero(each, axis=(0, 1)) for each in self.slopes)
        return np.sqrt(counts / np.where(squares > 0, squares, 1))

    @property
    def n_rows(self) -> int:
        """The number of outcomes."""
        return sum(len(rows.y) for rows in self.variables)

    @property
    def has_shapes(self) -> bool:
        """Whether some law has a parameter beside its mean, or is continuous."""
        is_discrete = all(each.is_discrete for each in self.supports)
        return any(len(each) > 1 for each in self.slopes) or not is_discrete

    @property
    def has_atoms(self) -> bool:
        """Whether some single outcomes have a chance above 0."""
        return any(each.is_discrete or each.has_atom for each in self.supports)

    def summed(self, by_row: Sequence[np.ndarray]) -> np.ndarray:
        """Turn slopes along the predictors, (n_predictors, n_distinct) each, into those along θ."""
        pairs = zip(by_row, self.distinct_slopes, strict=True)
        return np.sum([each.ravel() @ design.reshape(each.size, -1) for each, design in pairs], 0)

    def log_likelihood(self, natural: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the log-likelihood of the observed outcomes, and its gradient along θ."""
        found = [rows.observed_totals(rows.distinct.predictors(natural)) for rows in self.variables]
        return sum(log for log, _ in found), self.summed([scores for _, scores in found])


class Member:
    """The laws of the distinct rows at one θ."""

    def __init__(
        self, model: RegressionModel, quadratures: Sequence[Quadrature], natural: np.ndarray
    ) -> None:
        self.model, self.natural = model, natural
        self._predictors = [rows.distinct.predictors(natural) for rows in model.variables]
        self.laws = list(map(Quadrature.law, quadratures, self._predictors))
        observed = list(map(Rows.observed_totals, model.variables, self._predictors))
        self.observed_scores = [scores for _, scores in observed]
        self.log_likelihood = sum(log for log, _ in observed)
        self.score = model.summed(self.observed_scores)

    @property
    def lost(self) -> float:
        """The mass that the nodes miss, over all the rows."""
        return sum(law.lost for law in self.laws)

    @cached_property
    def information(self) -> np.ndarray:
        """The Fisher information. Shape (n_params, n_params)."""
        total = np.zeros((len(self.score), len(self.score)))
        for law, design in zip(self.laws, self.model.distinct_slopes, strict=True):
            weighted = np.einsum("kln,lnp->knp", law.information, design)
            weighted *= law.quadrature.rows.counts[:, None]
            total += np.tensordot(design, weighted, ((0, 1), (0, 1)))
        return total + np.diag(RIDGE * total.diagonal() + 1e-200)

    @cached_property
    def inverse(self) -> np.ndarray:
        """The inverse of the information."""
        norms = np.sqrt(self.information.diagonal())
        return np.linalg.inv(self.information / norms / norms[:, None]) / norms / norms[:, None]

    def odds_slopes(self) -> np.ndarray:
        """Return the slopes along θ of each count's log odds of being one higher.

        The shape is (n_rows, n_params). A row whose outcomes are not summed one by one has 0.
        """
        found = []
        for law, design in zip(self.laws, self.model.distinct_slopes, strict=True):
            starts, is_summed = law.nodes.starts, law.nodes.count > 1
            changes = law.scores[:, starts + is_summed] - law.scores[:, starts]
            found.append(np.einsum("kn,knp->np", changes, design))
        return np.nan_to_num(np.vstack(found))

    def along(self, which: int, direction: np.ndarray, law: Law | None = None) -> np.ndarray:
        """Return the score along a direction of θ, at each node of one variable."""
        return (law or self.laws[which]).combined(self.model.distinct_slopes[which] @ direction)

    def moment(self, values: Sequence[np.ndarray]) -> np.ndarray:
        """Return the sum over the rows of E[value · score]. Shape (n_params,)."""
        pairs = zip(self.laws, values, strict=True)
        return self.model.summed([law.total(law.scores * each) for law, each in pairs])

    @cached_property
    def _nudged(self) -> list[list[tuple[np.ndarray, Law, np.ndarray]]]:
        """For each variable and predictor: a short step, and the law and observed scores there."""
        found = []
        for rows, law, predictors in zip(
            self.model.variables, self.laws, self._predictors, strict=True
        ):
            own = []
            for k, predictor in enumerate(predictors):
                steps = np.minimum(1 / np.sqrt(law.information[k, k] + 1e-200), 1 + abs(predictor))
                step = STEP * (steps if len(predictor) > 1 else steps.min(keepdims=True))
                moved = [*predictors[:k], predictor + step, *predictors[k + 1 :]]
                own.append(
                    (step, law.quadrature.on_these_nodes(moved), rows.observed_totals(moved)[1])
                )
            found.append(own)
        return found

    def gradient(
        self, by_information: np.ndarray, function: RowFunction | None = None
    ) -> np.ndarray:
        """Differentiate `sum(by_information * information)`, plus a sum over the rows, along θ.

        Each row reads θ only through its predictors, so one step along each serves for all of θ.
        """
        slopes = []
        for which, (law, design) in enumerate(
            zip(self.laws, self.model.distinct_slopes, strict=True)
        ):
            weights = np.einsum("knp,lnp->kln", design @ by_information, design)
            weights *= law.quadrature.rows.counts
            here = function(which, law, self.observed_scores[which]) if function else 0.0
            own = []
            for step, moved, scores in self._nudged[which]:
                change = np.sum(weights * (moved.information - law.information), axis=(0, 1))
                own.append(
                    (change + (function(which, moved, scores) - here if function else 0)) / step
                )
            slopes.append(np.array(own))
        return np.nan_to_num(self.model.summed(slopes))


class Score:
    """The statistic at a member, against larger values of an entry whose gradient is `slopes`."""

    def __init__(self, member: Member, slopes: np.ndarray, critical: float) -> None:
        self.member = member
        self.error = math.sqrt(slopes @ member.inverse @ slopes)
        self._u = u = member.inverse @ slopes / self.error
        self._nuisance = member.inverse - np.outer(u, u)
        self._along_u = [member.along(which, u) for which in range(len(member.laws))]
        self._k = member.moment([each**2 for each in self._along_u])
        skewness = (critical / 2) ** 2 * (self._k @ self._nuisance @ self._k)
        self._half = critical / 2 / math.sqrt(1 + DAMPING * skewness)
        direction = u - self._half * self._nuisance @ self._k
        self._length = math.sqrt(direction @ member.information @ direction)
        self._direction = direction / self._length
        self.observed = float(self._direction @ member.score)

    def jumps(self) -> np.ndarray:
        """Return the change that one more event in each row would make. Shape (n_rows,)."""
        return self.member.odds_slopes() @ self._direction

    def on_nodes_of(self, laws: Sequence[Law]) -> Sum:
        """Return its law, from the member's laws on any nodes."""
        firsts = np.cumsum([0, *(len(law.log_chances) for law in laws)])
        values = [self.member.along(i, self._direction, law) for i, law in enumerate(laws)]
        return Sum(
            np.concatenate(values),
            np.concatenate([law.log_chances for law in laws]),
            np.concatenate([law.nodes.starts + at for law, at in zip(laws, firsts, strict=False)]),
            np.concatenate([law.quadrature.rows.counts for law in laws]),
        )

    @cached_property
    def _sum(self) -> Sum:
        return self.on_nodes_of(self.member.laws)

    @cached_property
    def law(self) -> Statistic:
        """Its law."""
        return self._sum

    @cached_property
    def _tilt(self) -> float:
        return self.law.saddlepoint(self.observed)

    @cached_property
    def _cumulants(self) -> np.ndarray:
        """The cumulant generating function and its first three derivatives, at the saddlepoint."""
        return self.law.cumulants(self._tilt).sum(axis=1)

    @cached_property
    def _saddlepoint_z(self) -> tuple[float, np.ndarray]:
        """Return r*, and its slopes along the observed value and the first three cumulants."""
        tilt, (log_mean, _, variance, third) = self._tilt, self._cumulants
        root = math.sqrt(2 * max(tilt * self.observed - log_mean, 0.0))
        if min(tilt, root) < 3 * LEAST_TILT:
            # Its formula is 0 / 0 at the mean, and this is the limit.
            return self.observed + float(np.clip(third, -2, 2)) / 6, np.array([1.0, 0, 0, 0])
        # The second term keeps the tail under Chernoff's bound, where the variance has run out.
        floor = root**4 / (4 + root**4) / (2 * math.pi)
        square = tilt**2 * variance + floor
        correction = math.log(square / root**2) / 2
        floor_slope = 16 * floor / root / (4 + root**4)
        by_root = 1 - (correction + 1) / root**2 + floor_slope / (2 * square * root)
        by_variance = tilt**2 / (2 * square * root)
        by_tilt = (tilt * variance / (square * root) + by_variance * third) / max(variance, 1e-6)
        by_tilt *= tilt < 0.99 * MOST_TILT
        slopes = [by_root * tilt / root + by_tilt, -by_root / root, -by_tilt, by_variance]
        return root + correction / root, np.array(slopes)

    @property
    def z(self) -> float:
        """Barndorff-Nielsen's saddlepoint approximation to the z-score of the tail."""
        return self._saddlepoint_z[0]

    def z_gradient(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the gradient of `z` along θ with `slopes` held, and that along `slopes`.

        This is the chain rule, backward through the formulas above.
        """
        member, half, u, k, tilt = self.member, self._half, self._u, self._k, self._tilt
        by_observed, *by_cumulants = self._saddlepoint_z[1]
        by_values = self._sum.cumulant_slopes(tilt, by_cumulants)
        cuts = np.cumsum([len(law.log_chances) for law in member.laws])[:-1]
        pairs = zip(member.laws, np.split(by_values, cuts), strict=True)
        sums = [np.add.reduceat(law.scores * each, law.nodes.starts, axis=1) for law, each in pairs]
        by_b = by_observed * member.score + member.model.summed(sums)
        # The statistic is scaled to a variance of 1.
        by_length = float(by_b @ self._direction)
        by_b = (by_b - by_length * member.information @ self._direction) / self._length
        by_skewness = DAMPING * half**3 / 2 * (by_b @ self._nuisance @ k)
        by_k = self._nuisance @ (2 * by_skewness * k - half * by_b)
        products = [each * member.along(i, by_k) for i, each in enumerate(self._along_u)]
        by_u = by_b + half * ((u @ k) * by_b + (u @ by_b) * k) + 2 * member.moment(products)
        by_u -= 2 * by_skewness * (u @ k) * k
        by_information = np.outer(
            member.inverse @ (half * by_b - by_skewness * k), member.inverse @ k
        )
        by_information += np.outer((by_u @ u) * u / 2 - member.inverse @ by_u, u)
        by_information -= by_length / 2 * np.outer(self._direction, self._direction)

        def by_row(which: int, law: Law, observed: np.ndarray) -> np.ndarray:
            weights = member.model.distinct_slopes[which] @ self._direction
            counts = law.quadrature.rows.counts
            terms = Sum(law.combined(weights), law.log_chances, law.nodes.starts, counts)
            own = by_observed * np.sum(weights * observed, axis=0)
            skewness = member.along(which, u, law) ** 2 * member.along(which, by_k, law)
            return own + by_cumulants @ terms.cumulants(tilt)[:3] + law.total(skewness)

        return member.gradient(by_information, by_row), self._nuisance @ by_u / self.error

    def tail(self, may_be_lattice: bool) -> float:
        """Bound the chance of a value at least as large as the observed one.

        Where the terms take few distinct steps, the tail jumps up at each θ that puts them on a
        lattice, and no search would find those. So if that `may_be_lattice`, the tail is at least
        what it would be there.
        """
        law = self.law
        tail = law.tail(self.observed)
        if may_be_lattice:
            spacing = float(np.clip(law.typical_step(), WIDTH, 2.0))
            tail = max(tail, law.smoothed_tail(self.observed - spacing / 2, 0.4 * spacing))
        return min(tail + self.member.lost, 1.0)
