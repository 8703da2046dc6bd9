"""The split likelihood ratio (Wasserman, Ramdas and Balakrishnan, 2020).

    e = mean over splits of  (density of D0, as fitted on D1) / (the null's supremum on D0)

Under the null, a denominator is at least the true density of D0, and a numerator is a density that
owes nothing to D0. So each ratio has a mean of at most 1, and so does their mean.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self

import numpy as np

from pymc_universal._core import evalues
from pymc_universal._core.errors import NullFitError
from pymc_universal._core.seeds import ESTIMATE, FULL_FIT, NOISE_D0, NOISE_D1, NULL_FIT, seeded_rng
from pymc_universal._core.splits import Splits
from pymc_universal._fit.denominator.supremum import Supremum, suprema, supremum
from pymc_universal._fit.estimators.bayesian import Auto
from pymc_universal._fit.estimators.estimate import Estimate, Estimator, Fitted
from pymc_universal._fit.estimators.posterior import modes_together
from pymc_universal._fit.smoothing import Bandwidths, Smoother
from pymc_universal._likelihood.interface import Likelihood, Subset
from pymc_universal._likelihood.parameters import Point
from pymc_universal._likelihood.region import Region
from pymc_universal._model.prepare.full_fits import bounded_fit
from pymc_universal._optimize.problem import LocalMaximum

#: Applies a function to the number of each split, perhaps on several cores. It may show the label.
Map = Callable[[Callable[[int], Any], Sequence[int], str], list]
UNITS_A_BATCH = 100_000


def in_turn(function: Callable[[int], Any], numbers: Sequence[int], label: str) -> list:
    """Go through the splits in this process, quietly."""
    return [function(number) for number in numbers]


def split_e_value(
    test: "Ratio", for_each: Map = in_turn, splits: range | None = None
) -> "SplitEValue":
    """Fit each D1 and score its D0, maximise the null on each D0, subtract, and average."""
    splits = splits or range(test.n_splits)
    numerators = fit_numerators(test, for_each, splits)
    test = test.given(dict(zip(splits, numerators, strict=True)))
    return SplitEValue.of(numerators, fit_denominators(test, for_each, splits))


def fit_numerators(test: "Ratio", for_each: Map, splits: range) -> list:
    """Fit each D1 and score its D0."""
    if isinstance(test, SplitTest):
        test = test.with_estimates(splits)
    return for_each(test.numerator, splits, "Fitting D1")


def fit_denominators(test: "Ratio", for_each: Map, splits: range) -> list[Supremum]:
    """Maximise the null on each D0."""
    if isinstance(test, SplitTest):
        test = test.with_suprema(splits)
    return for_each(test.denominator, splits, "Fitting the null")


@dataclass(frozen=True)
class Numerator:
    """What one split's D1 gave: the log-density of D0, and the estimate behind it."""

    log_density: float
    point: Point = field(default_factory=dict)
    bandwidths: Bandwidths = ()
    r_hat: float = math.nan
    ess: float = math.nan


@dataclass(frozen=True)
class SplitEValue:
    """The log e-value, and what each split gave."""

    numerators: list[Any]
    suprema: list[Supremum]
    log_numerators: np.ndarray
    log_denominators: np.ndarray
    log_e_values: np.ndarray
    log_e_value: float

    @classmethod
    def of(cls, numerators: list[Any], suprema: list[Supremum]) -> "SplitEValue":
        """Subtract and average."""
        log_numerators = np.array([numerator.log_density for numerator in numerators])
        log_denominators = np.array([fit.log_likelihood for fit in suprema])
        logs = evalues.log_ratio(log_numerators, log_denominators)
        return cls(
            numerators, suprema, log_numerators, log_denominators, logs, evalues.log_mean(logs)
        )

    def followed_by(self, later: "SplitEValue") -> "SplitEValue":
        """Take in more splits."""
        return self.of(self.numerators + later.numerators, self.suprema + later.suprema)


class Ratio(Protocol):
    """The two sides of the ratio. `SplitTest` is the usual one."""

    @property
    def n_splits(self) -> int:
        """The number of splits."""

    def numerator(self, number: int) -> Numerator:
        """Fit one split's D1 and score its D0."""

    def given(self, numerators: Mapping[int, Numerator]) -> "Ratio":
        """Take in whatever the denominators need from the numerators."""

    def denominator(self, number: int) -> Supremum:
        """Maximise the null on one split's D0."""


@dataclass(frozen=True, kw_only=True)
class SplitTest:
    """A split test that has yet to be run, in a form that can be sent to a worker.

    Attributes
    ----------
    full_fit : Supremum or None
        The null's fit to all the data, from whose peaks each split's search starts.
    units : str
        What is split, if not independent rows.
    bandwidths : dict
        For a smoothed likelihood, those of each split, once its D1 has chosen them.
    modes, suprema : dict
        The estimates and the denominators of any splits that have been fitted together.
    """

    alternative: Likelihood
    estimator: Estimator
    null: Likelihood
    region: Region
    splits: Splits
    smoother: Smoother | None
    seed: int
    full_fit: Supremum | None
    units: str
    bandwidths: Mapping[int, Bandwidths] = field(default_factory=dict)
    modes: Mapping[int, np.ndarray] = field(default_factory=dict)
    suprema: Mapping[int, Supremum] = field(default_factory=dict)

    @property
    def n_splits(self) -> int:
        """The number of splits."""
        return len(self.splits)

    def numerator(self, number: int) -> Numerator:
        """Fit one split's D1 and score its D0."""
        estimate, bandwidths = self.fit_d1(number)
        log_density = estimate.log_density(self.d0(self.alternative, number, bandwidths))
        return Numerator(log_density, estimate.point, bandwidths, estimate.r_hat, estimate.ess)

    def denominator(self, number: int) -> Supremum:
        """Maximise the null on D0. If that fails, the split is no evidence, which is valid."""
        if number in self.suprema:
            return self.suprema[number]
        data = self.null_on_d0(number)
        rng = seeded_rng(self.seed, NULL_FIT, number)
        try:
            return supremum(data, self.region, rng, self.full_fit)
        except NullFitError as error:
            return Supremum.infinite(data, self.region, str(error))

    def _batches(self, numbers: Sequence[int]) -> list[Sequence[int]]:
        """Divide the splits into batches whose rows are held at once."""
        size = max(UNITS_A_BATCH // self.alternative.n_units, 1)
        return [numbers[first : first + size] for first in range(0, len(numbers), size)]

    @np.errstate(all="ignore")
    def with_estimates(self, numbers: Sequence[int]) -> Self:
        """Find the posterior modes of those D1 that can be fitted together."""
        estimator, model = self.estimator, self.alternative
        if not isinstance(estimator, Auto) or estimator.moments:
            return self
        if self.smoother or not model.has_hessians:
            return self
        found: dict[int, LocalMaximum | None] = {}
        for batch in self._batches(numbers):
            d1 = [model.on(self.splits.sides(number)[1]) for number in batch]
            rngs = [seeded_rng(self.seed, ESTIMATE, number) for number in batch]
            found |= dict(zip(batch, modes_together(d1, estimator.prior, rngs), strict=True))
        return replace(self, modes={number: mode.z for number, mode in found.items() if mode})

    def with_suprema(self, numbers: Sequence[int]) -> Self:
        """Find the denominators of those D0 that can be fitted together."""
        if self.full_fit is None or self.smoother or not self.null.has_hessians:
            return self
        found: dict[int, Supremum | None] = {}
        for batch in self._batches(numbers):
            d0 = [self.null_on_d0(number) for number in batch]
            rngs = [seeded_rng(self.seed, NULL_FIT, number) for number in batch]
            found |= dict(zip(batch, suprema(d0, self.region, rngs, self.full_fit), strict=True))
        return replace(self, suprema={number: fit for number, fit in found.items() if fit})

    def fit_d1(self, number: int) -> tuple[Fitted, Bandwidths]:
        """Fit one split's D1. The likelihood that the estimator is given holds no other row."""
        if number in self.modes:
            parameters = self.alternative.parameters
            return Estimate.at(parameters, self.modes[number], parameters.nothing_fixed()), ()
        d1 = self.splits.sides(number)[1]
        training = self.alternative.on(d1)
        rng = seeded_rng(self.seed, ESTIMATE, number)
        bandwidths: Bandwidths = ()
        if self.smoother:
            bandwidths = self.smoother.bandwidths(training, rng)
            training = self.smoother.add_noise(training, bandwidths, self.seed, NOISE_D1, number)
        return self.estimator(training, d1, rng), bandwidths

    def d0(self, likelihood: Likelihood, number: int, bandwidths: Bandwidths) -> Subset:
        """Return a model's likelihood of one split's D0, given its D1."""
        data = likelihood.on(*self.splits.sides(number))
        if self.smoother:
            return self.smoother.add_noise(data, bandwidths, self.seed, NOISE_D0, number)
        return data

    def null_on_d0(self, number: int) -> Subset:
        """Return the null's, smoothed as the numerator was."""
        return self.d0(self.null, number, self.bandwidths[number])

    def given(self, numerators: Mapping[int, Numerator]) -> Self:
        """Take the bandwidths, and fit the null to all the data if that had to wait for them."""
        bandwidths = {number: each.bandwidths for number, each in numerators.items()}
        full_fit = self.full_fit
        data = self.null.on()
        if full_fit is None:
            if self.smoother:
                typical = [
                    np.median(each, axis=0) for each in zip(*bandwidths.values(), strict=True)
                ]
                data = self.smoother.add_noise(data, typical, self.seed, FULL_FIT)
            full_fit = bounded_fit(data, self.region, seeded_rng(self.seed, FULL_FIT))
        return replace(self, bandwidths=bandwidths, full_fit=full_fit)
