"""Choosing the most powerful e-value, from the model's structure, the covariates and the sizes."""

import math
import numbers
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from pymc_universal._core import arguments, evalues
from pymc_universal._core.splits import Subsample
from pymc_universal._invariant.coefficient import RangeTest
from pymc_universal._invariant.design import closed_form, equivariant, linear_null_of, tangent
from pymc_universal._invariant.linear_nulls import NotInvariant
from pymc_universal._invariant.method import ClosedForm, EquivariantSplits
from pymc_universal._invariant.regression import LinearNull
from pymc_universal._model.prepare.comparison import Comparison
from pymc_universal._split import economy
from pymc_universal._split.design import by_trial, default_test
from pymc_universal._split.method import Map, SplitEValue, SplitTest, in_turn
from pymc_universal._split.running import check_failures
from pymc_universal._universal import moving
from pymc_universal._universal.found import Found, Test
from pymc_universal._universal.moving import MovingTest

N_SPLITS, N_EQUIVARIANT_SPLITS = 32, 64
N_SPLITS_BESIDE = 12  # where the split test is only half of the e-value
#: After this many splits, the rest are left out if the log e-value is above the first, or if it
#: would stay below the second though they varied as much again.
FIRST_SPLITS, AMPLE, HOPELESS = 4, 15.0, -8.0
#: With this many in a linear null, as with an amplitude for each subject, a fitted numerator may
#: have no power against a nonlinear mean.
MANY_COEFFICIENTS = 4
INVARIANT = "the invariant e-value of a Normal linear null"
TANGENT = "the invariant e-value along the mean's tangent"


def most_powerful(comparison: Comparison, seed: int) -> Test:
    """Design a test of a comparison that is smoothed already, if it has to be."""
    linear_null = None
    if comparison.model.options.groups is None and not comparison.smoother:
        if of_range := RangeTest.of(comparison):
            return Invariant(of_range, INVARIANT)
        try:
            linear_null = linear_null_of(comparison)
            if exact := closed_form(comparison, linear_null):
                return Invariant(exact, INVARIANT)
        except NotInvariant:
            linear_null = None
    test = _by_fitting(comparison, linear_null, seed)
    if linear_null is None or linear_null.columns.shape[1] < MANY_COEFFICIENTS:
        return test
    local = tangent(comparison, linear_null)
    return Mean(test, Invariant(local, TANGENT)) if local else test


def _by_fitting(comparison: Comparison, linear_null: LinearNull | None, seed: int) -> Test:
    """Design a test whose numerators are fitted to some of the rows."""
    if comparison.null.bounds:
        divided = by_trial(comparison, Subsample(N_SPLITS), seed)
        if moving.beats_splitting(divided):
            test = MovingTest.of(divided, seed)
            if moving.needs_splitting_too(divided):
                return Mean(test, _split(comparison, N_SPLITS_BESIDE, seed))
            return test
    if linear_null is not None:
        splits = equivariant(comparison, linear_null, Subsample(N_EQUIVARIANT_SPLITS), seed)
        return Invariant(splits, "invariant splits against a Normal linear null")
    return _split(comparison, N_SPLITS, seed)


def _split(comparison: Comparison, count: int, seed: int) -> "Split":
    dimension = comparison.null.region.dimension
    return Split(default_test(comparison, Subsample(count), dimension, seed))


def wants_split(method: Any, estimator: Any, splits: Any = N_SPLITS) -> bool:
    """Read the `method` argument. An estimator, or a choice of splits, asks for the split test."""
    arguments.choice("method", method, dict.fromkeys(("auto", "split")))
    usual_estimator = isinstance(estimator, str) and estimator == "auto"
    usual_splits = isinstance(splits, numbers.Integral) and splits == N_SPLITS
    return method == "split" or not (usual_estimator and usual_splits)


@dataclass(frozen=True)
class Invariant:
    """An e-value that is the same against every member of the null."""

    test: ClosedForm | RangeTest | EquivariantSplits
    method: str
    units: ClassVar[str] = ""
    maximum: ClassVar[str] = "proved"

    def run(self, for_each: Map = in_turn) -> Found:
        """Find the e-value."""
        if isinstance(self.test, EquivariantSplits):
            log_e_value = self._by_splits(self.test, for_each)
        else:
            log_e_value = float(self.test.log_e_values()[0])
        return Found(log_e_value, lambda natural: log_e_value)

    @staticmethod
    def _by_splits(test: EquivariantSplits, for_each: Map) -> float:
        count = test.test.n_splits
        logs = for_each(test, range(FIRST_SPLITS), "Fitting D1")
        if not is_decided(np.array(logs)):
            logs += for_each(test, range(FIRST_SPLITS, count), "Fitting D1")
        return evalues.log_mean(logs) + math.log(len(logs) / count)


def is_decided(log_e_values: np.ndarray) -> bool:
    """Tell whether the first splits leave no doubt. The rest then count as 0, which is valid."""
    best, spread = log_e_values.max(), np.ptp(np.maximum(log_e_values, -1e300))
    return bool(best > AMPLE or (best > -math.inf and best + spread < HOPELESS))


@dataclass(frozen=True)
class Split:
    """The split test, whose numerators ignore the null."""

    test: SplitTest
    method: ClassVar[str] = "the split likelihood ratio"
    maximum: ClassVar[str] = ""

    @property
    def units(self) -> str:
        """What is split, if not independent rows."""
        return self.test.units

    def run(self, for_each: Map = in_turn) -> Found:
        """Find the e-value."""
        test, count = self.test, self.test.n_splits
        # The cuts of a series differ too much for some to stand for the rest.
        first = count if test.alternative.ordered else min(FIRST_SPLITS, count)
        found = economy.e_value(test, for_each, range(first))
        if first < count and not is_decided(found.log_e_values):
            found = found.followed_by(economy.e_value(test, for_each, range(first, count)))
        check_failures(found.suprema)
        log_share = math.log(len(found.suprema) / count)
        return Found(
            found.log_e_value + log_share,
            lambda natural: self._at(found, natural) + log_share,
            found.suprema,
        )

    def _at(self, found: SplitEValue, natural: np.ndarray) -> float:
        test = self.test
        log_likelihoods = [
            test.d0(test.null, number, numerator.bandwidths).fix(natural)(
                test.null.parameters.base
            )[0]
            for number, numerator in enumerate(found.numerators)
        ]
        return evalues.log_mean(evalues.log_ratio(found.log_numerators, log_likelihoods))


@dataclass(frozen=True)
class Mean:
    """The mean of two e-values, which is within a factor of 2 of the better."""

    first: Test
    second: Test
    maximum: ClassVar[str] = "searched"

    @property
    def method(self) -> str:
        """Both names."""
        return f"the mean of {self.first.method} and {self.second.method}"

    @property
    def units(self) -> str:
        """What both divide."""
        return self.first.units

    def run(self, for_each: Map = in_turn) -> Found:
        """Find the e-value."""
        first, second = self.first.run(for_each), self.second.run(for_each)
        return Found(
            evalues.log_mean([first.log_e_value, second.log_e_value]),
            lambda natural: evalues.log_mean([first.at(natural), second.at(natural)]),
            [*first.fits, *second.fits],
        )
