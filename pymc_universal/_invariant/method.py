"""The invariant e-values: both sides see only what has one law under the whole null."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from pymc_universal._core.seeds import ESTIMATE, seeded_rng
from pymc_universal._fit.estimators.linearised import log_student
from pymc_universal._invariant.linear_nulls import EXACT_FIT
from pymc_universal._invariant.regression import LinearNull
from pymc_universal._likelihood.interface import Likelihood, Subset
from pymc_universal._likelihood.outcome import flat_values
from pymc_universal._split.method import Map, SplitTest, in_turn

#: For an alternative of positive outcomes: where to try D1's smallest, in the reference's scales.
FLOORS = (0.05, 0.5, 2.0, 6.0)
#: A unit direction of the null that is shorter than this on D1 cannot be fitted there.
UNSEEN_IN_D1 = 1e-7


def needs_positive(likelihood: Likelihood) -> bool:
    """Tell whether a model rules out negative outcomes."""
    negative = likelihood.with_values(np.full(len(flat_values(likelihood.outcomes)), -1.0)).on()
    return likelihood.is_product and negative.is_impossible(likelihood.parameters.base)


@dataclass(frozen=True)
class ClosedForm:
    """Tests outcomes `y` against some added columns, with no split."""

    linear_null: LinearNull
    added: np.ndarray
    y: np.ndarray

    @property
    def n_added(self) -> int:
        """The number of those columns."""
        return self.added.shape[1]

    def log_e_values(self, for_each: Map = in_turn) -> np.ndarray:
        """Return the one log e-value."""
        return np.array([self.linear_null.log_e_value(self.y, self.added)])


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

    def log_e_values(self, for_each: Map = in_turn) -> np.ndarray:
        """Return each split's log e-value."""
        return np.array(for_each(self, range(self.test.n_splits), "Fitting D1"))

    def __call__(self, number: int) -> float:
        """Return one split's log e-value."""
        linear_null, likelihood = self.linear_null, self.test.alternative
        d0, d1 = self.test.splits.sides(number)
        spans = zip(likelihood.first_units, likelihood.outcomes, strict=True)
        units = np.concatenate([np.repeat(at + o.rows, o.values[0].size) for at, o in spans])
        past, white = np.isin(units, d1), linear_null.whitened(flat_values(likelihood.outcomes))
        left, values, right = np.linalg.svd(linear_null.columns[past], full_matrices=False)
        degrees = past.sum() - linear_null.columns.shape[1]
        if degrees < 1 or (values < UNSEEN_IN_D1).any():
            return -math.inf  # D1 lacks some level of a factor, so it cannot fit the null.
        loadings = linear_null.columns @ (right.T / values)
        rest = white - loadings @ (left.T @ white[past])
        if linear_null.scaled:
            scale = math.sqrt(rest[past] @ rest[past] / degrees)
            if scale <= EXACT_FIT * np.abs(white[past]).max():
                return -math.inf
            rest /= scale
        log_denominator = log_student(
            rest[~past], loadings[~past], degrees if linear_null.scaled else math.inf, 1
        )
        log_denominator -= np.log(linear_null.weights[~past]).sum()

        y, fits = linear_null.offset + linear_null.weights * rest, []
        unit = np.median(linear_null.weights)
        for shift in [floor * unit - y[past].min() for floor in FLOORS] if self.positive else [0]:
            moved = likelihood.with_values(y + shift)
            training: Subset = moved.on(d1)
            estimate = self.test.estimator(
                training, d1, seeded_rng(self.test.seed, ESTIMATE, number)
            )
            fits.append((estimate.log_density(training) if self.positive else 0, estimate, moved))
        _, estimate, moved = max(fits, key=lambda fit: fit[0])
        return estimate.log_density(moved.on(d0, d1)) - log_denominator
