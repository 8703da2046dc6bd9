"""The invariant e-values: both sides see only what has one law under the whole null."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from pymc_universal._core.seeds import ESTIMATE, seeded_rng
from pymc_universal._fit.estimators.linearised import log_student
from pymc_universal._invariant.regression import Basis, LinearNull
from pymc_universal._invariant.tolerances import EXACT_FIT, UNSEEN_IN_D1
from pymc_universal._likelihood.interface import Likelihood
from pymc_universal._likelihood.outcome import flat_values
from pymc_universal._split.method import Map, SplitTest, in_turn

#: For an alternative of positive outcomes: where to try D1's smallest, in the reference's scales.
FLOORS = (0.05, 0.5, 2.0, 6.0)


def needs_positive(likelihood: Likelihood) -> bool:
    """Tell whether a model rules out negative outcomes."""
    negative = likelihood.with_values(np.full(len(flat_values(likelihood.outcomes)), -1.0)).on()
    return likelihood.is_product and negative.is_impossible(likelihood.parameters.base)


@dataclass(frozen=True)
class ClosedForm:
    """Tests outcomes `y` against a basis that adds `n_added` dimensions, with no split."""

    linear_null: LinearNull
    added: Basis
    n_added: int
    y: np.ndarray

    @property
    def n_nuisance(self) -> int:
        """The number of the null's coefficients."""
        return self.linear_null.columns.shape[1]

    def log_e_values(self, for_each: Map = in_turn) -> np.ndarray:
        """Return the one log e-value."""
        return np.array([self.linear_null.log_e_value(self.y, self.added, self.n_added)])


@dataclass(frozen=True)
class EquivariantSplits:
    """Compares an alternative with a Gaussian linear null, at no cost for the null's parameters.

    The null's fit to D1 is taken out of all the data, and the reference member is put in its place.
    Given D1, what is left of D0 then has one known Student-t law whichever member is true, and any
    density fitted to what is left of D1 may bet against that.
    """

    test: SplitTest
    linear_null: LinearNull
    positive: bool
    n_added: ClassVar[int] = 0

    @property
    def n_nuisance(self) -> int:
        """The number of the null's coefficients."""
        return self.linear_null.columns.shape[1]

    def log_e_values(self, for_each: Map = in_turn) -> np.ndarray:
        """Return each split's log e-value."""
        return np.array(for_each(self, range(self.test.n_splits), "Fitting D1"))

    def __call__(self, number: int) -> float:
        """Return one split's log e-value."""
        null, likelihood = self.linear_null, self.test.alternative
        d1 = self.test.splits.sides(number)[1]
        spans = zip(likelihood.first_units, likelihood.outcomes, strict=True)
        units = np.concatenate([np.repeat(at + o.rows, o.values[0].size) for at, o in spans])
        in_d1 = np.isin(units, d1)
        white = null.whitened(flat_values(likelihood.outcomes))
        left, values, right = np.linalg.svd(null.columns[in_d1], full_matrices=False)
        degrees: float = int(in_d1.sum()) - self.n_nuisance
        if degrees < 1 or (values < UNSEEN_IN_D1).any():
            return -math.inf  # D1 lacks some level of a factor, so it cannot fit the null.
        loadings = null.columns @ (right.T / values)
        residuals = white - loadings @ (left.T @ white[in_d1])
        if null.scaled:
            scale = math.sqrt(residuals[in_d1] @ residuals[in_d1] / degrees)
            if scale <= EXACT_FIT * np.abs(white[in_d1]).max():
                return -math.inf
            residuals /= scale
        else:
            degrees = math.inf
        log_denominator = log_student(residuals[~in_d1], loadings[~in_d1], degrees, 1)
        log_denominator -= np.log(null.weights[~in_d1]).sum()
        y = null.offset + null.weights * residuals
        return self._log_numerator(number, y, y[in_d1].min()) - log_denominator

    def _log_numerator(self, number: int, y: np.ndarray, least_in_d1: float) -> float:
        """Fit the alternative to D1 of standardised outcomes, and return its density of D0."""
        d0, d1 = self.test.splits.sides(number)
        shifts = [0.0]
        if self.positive:
            unit = np.median(self.linear_null.weights)
            shifts = [floor * unit - least_in_d1 for floor in FLOORS]
        fits = []
        for shift in shifts:
            shifted = self.test.alternative.with_values(y + shift)
            training = shifted.on(d1)
            rng = seeded_rng(self.test.seed, ESTIMATE, number)
            estimate = self.test.estimator(training, d1, rng)
            fits.append((estimate.log_density(training) if self.positive else 0, estimate, shifted))
        _, estimate, shifted = max(fits, key=lambda fit: fit[0])
        return estimate.log_density(shifted.on(d0, d1))
