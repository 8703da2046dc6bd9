"""What the tests of a covariance's own parameters share: the REML fit, and each member's score."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import special

from pymc_universal._exact.covariance.score import CovarianceScore
from pymc_universal._exact.covariance.statistic import Covariance, Lattice
from pymc_universal._fit.tuning import LOOSE
from pymc_universal._optimize.newton import ascend
from pymc_universal._optimize.problem import Box, LocalMaximum, Problem

STEP = 1e-5  # units, over which a slope is measured
#: The units from the anchor within which slopes are measured. Beyond, rounding would hide them.
NEAR = 5.0
#: The information in a log or a logit, below which it is at its end; and the steps back from there.
WEAK, MOST_RAISES = 0.25, 40
NEAREST = 1e-5  # that a step takes a scale or a correlation to its end, relatively
PRIOR_DEGREES = 2.0  # of the e-value's prior on the overall scale


class Components:
    """The parameters φ of a Normal model's covariance, in coordinates `x` that suit a search.

    Those are the lattice's, except in a Cholesky factor. Each of its rows has the log of its
    length, and the arcsinh of each entry over the last: in a 2 × 2 factor, the arctanh correlation.

    Parameters
    ----------
    cholesky_rows : sequence of numpy.ndarray
        The coordinates of each such row.
    """

    def __init__(self, lattice: Lattice, cholesky_rows: Sequence[np.ndarray]) -> None:
        self._lattice, self.model, self._rows = lattice, lattice.model, cholesky_rows
        self._coordinates = coordinates = self.model.rows.variances
        is_joint = coordinates.places < 0
        self.units = np.where(is_joint, 1.0, lattice.units)
        self._is_log = coordinates.is_bounded | is_joint
        self._has_two_ends = np.isfinite(coordinates.upper - coordinates.lower)
        for row in cholesky_rows:
            self._has_two_ends[row[:-1]] = True

    def natural(self, x: np.ndarray) -> np.ndarray:
        """Return the model's natural values, with the mean's coefficients at 0."""
        packed = x.copy()
        for row in self._rows:
            ratios = np.sinh(x[row[:-1]])
            packed[row[-1]] -= np.log1p(ratios @ ratios) / 2
            packed[row[:-1]] = ratios * np.exp(packed[row[-1]])
        return self.model.rows.natural(packed)

    def _unpacked(self, packed: np.ndarray) -> np.ndarray:
        x = packed.copy()
        for row in self._rows:
            ratios = packed[row[:-1]] / np.exp(packed[row[-1]])
            x[row[-1]] += np.log1p(ratios @ ratios) / 2
            x[row[:-1]] = np.arcsinh(ratios)
        return x

    def at(self, natural: np.ndarray) -> np.ndarray:
        """Invert `natural`."""
        return self._unpacked(self._coordinates.at(natural))

    def covariance(self, x: np.ndarray) -> Covariance | None:
        """Return a member's covariance, if it has the model's structure."""
        factor = self.model.factor(self.natural(x))
        return None if factor is None else Covariance(factor, self.model.multiplicities)

    def log_likelihood(self, covariance: Covariance | None) -> float:
        """Return the REML log-likelihood; -inf where the model's structure fails."""
        return float(covariance.log_density(self.model.residuals, False)) if covariance else -np.inf

    def slopes(self, x: np.ndarray) -> np.ndarray:
        """Differentiate the residuals' covariance. Shape (n_params, n_residuals, n_residuals)."""
        steps = STEP * self.units
        points = x, *(x + np.diag(steps))
        here, *ahead = (self.model.residual_covariance(self.natural(each)) for each in points)
        return (np.array(ahead) - here) / steps[:, None, None]

    def _score(self, x: np.ndarray) -> CovarianceScore:
        if (covariance := self.covariance(x)) is None:
            raise FloatingPointError("The model's structure fails at the fit.")
        return CovarianceScore(covariance, self.slopes(x), self.model.residuals)

    def arbitrary(self, number: int) -> np.ndarray:
        """Return one of a series of points that owe nothing to the outcomes."""
        centre = self._unpacked(self._lattice.centre)
        return centre + self.units * self._coordinates.arbitrary(number)

    def near(self, x: np.ndarray) -> np.ndarray:
        """Bring a point to where slopes can be measured."""
        return np.clip(x, self.anchor - NEAR * self.units, self.anchor + NEAR * self.units)

    @cached_property
    def peak(self) -> LocalMaximum:
        """The REML fit, from the best point of the lattice at its best overall scale."""

        def objective(x: np.ndarray) -> tuple[float, np.ndarray]:
            if (covariance := self.covariance(x)) is None:
                return -math.inf, np.zeros(len(x))
            score = CovarianceScore(covariance, self.slopes(x), self.model.residuals)
            return self.log_likelihood(covariance), score.observed

        lattice = self._lattice
        fit = lattice.fit(self.model.residuals[None])
        start = self._unpacked(lattice.points[fit.chosen[0]][0])
        # The mean score of outcomes with twice the variance shows which way the scale lies.
        score = self._score(start)
        start += math.log(fit.mean_squares[0]) * np.linalg.pinv(score.information) @ score.means
        everywhere = np.full(len(start), np.inf)
        found = ascend(
            Problem(objective, Box(-everywhere, everywhere, self._is_log)), start, rough=LOOSE
        )
        if not (math.isfinite(found.value) and found.gap != math.inf):
            raise FloatingPointError("The REML fit has not settled.")
        return found

    @cached_property
    def anchor(self) -> np.ndarray:
        """The fit, with any parameter that is as good as at its end moved until it matters."""
        x = self.peak.z.copy()
        for _ in range(MOST_RAISES):
            information = self._score(x).information.diagonal()
            is_weak = self._is_log & (information < WEAK) & ~(self._has_two_ends & (np.abs(x) < 1))
            if not is_weak.any():
                break
            x += is_weak * np.where(self._has_two_ends, -np.sign(x) * np.maximum(abs(x) / 2, 1), 1)
        return x

    def moved(self, x: np.ndarray, step: np.ndarray) -> np.ndarray:
        """Take a step. Toward an end it is taken in a scale or a tanh, so that it gets there."""
        shrunk = x + np.log(np.maximum(1 + step, NEAREST))
        tanh = np.clip(np.tanh(x) + step / np.cosh(x) ** 2, NEAREST - 1, 1 - NEAREST)
        is_outward = self._has_two_ends & (step * x > 0) & (np.abs(np.tanh(x)) < 1 - NEAREST)
        is_down = self._is_log & ~self._has_two_ends & (step < 0)
        return np.select([is_outward, is_down], [np.arctanh(tanh), shrunk], x + step)

    def spread(self, x: np.ndarray) -> np.ndarray:
        """Return a covariance for steps from a point, none of which is much over a unit long."""
        information = self._score(x).information
        return np.linalg.inv(information + np.diag(self.units**-2.0))

    @cached_property
    def _on_lattice(self) -> tuple[np.ndarray, np.ndarray]:
        """Each lattice point's log determinant, and the residuals' sum of squares under it."""
        points = [each for _, each in self._lattice.points]
        squares = [np.sum((each.whitener @ self.model.residuals) ** 2) for each in points]
        return np.array([each.log_determinant for each in points]), np.array(squares)

    def log_e_value(self, covariance: Covariance) -> float:
        """Return a Bayes factor against a member, whose prior is even over the lattice.

        Any overall scale has a square that is inverse-gamma about the member's. Each point's
        marginal law is then a multivariate t.
        """
        log_determinants, squares = self._on_lattice
        logs = -squares / 2 - log_determinants
        if self._lattice.is_scaled:
            count = self.model.multiplicities.sum()
            squares = squares * np.exp(2 * (log_determinants - covariance.log_determinant) / count)
            shape, total = PRIOR_DEGREES / 2, (PRIOR_DEGREES + count) / 2
            constant = special.gammaln(total) - special.gammaln(shape) + shape * math.log(shape)
            logs = constant - total * np.log(shape + squares / 2) - covariance.log_determinant
        return np.logaddexp.reduce(logs) - math.log(len(logs)) - self.log_likelihood(covariance)
