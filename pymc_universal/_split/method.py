"""The split likelihood ratio: fit D1, score D0, maximise the null on D0, subtract."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pymc_universal._core import arguments, evalues
from pymc_universal._core.errors import NullFitError
from pymc_universal._core.seeds import ESTIMATE, FULL_FIT, NOISE_D0, NOISE_D1, NULL_FIT, seeded_rng
from pymc_universal._core.splits import Splits
from pymc_universal._fit.denominator import supremum
from pymc_universal._fit.denominator.supremum import Supremum
from pymc_universal._fit.estimators.estimate import Estimator, Fitted
from pymc_universal._fit.smoothing import Bandwidths, Smoother
from pymc_universal._likelihood.interface import Likelihood, Subset
from pymc_universal._likelihood.parameters import Point
from pymc_universal._likelihood.region import Region
from pymc_universal._optimize.problem import LocalMaximum


@dataclass(frozen=True)
class Numerator:
    """What one split's D1 gave: the log-density of D0, and the estimate behind it."""

    log_density: float
    point: Point
    bandwidths: Bandwidths
    r_hat: float
    ess: float


@dataclass(frozen=True)
class Experiment:
    """The splits of a data set, and the way to fit each D1."""

    alternative: Likelihood
    estimator: Estimator
    smoother: Smoother | None
    splits: Splits
    seed: int

    def fit(self, number: int) -> tuple[Fitted, Bandwidths]:
        """Fit one split's D1."""
        d1 = self.splits.sides(number)[1]
        training, rng = self.alternative.on(d1), seeded_rng(self.seed, ESTIMATE, number)
        bandwidths: Bandwidths = ()
        if self.smoother:
            bandwidths = self.smoother.bandwidths(training, rng)
            training = self.smoother.add_noise(training, bandwidths, self.seed, NOISE_D1, number)
        return self.estimator(training, d1, rng), bandwidths

    def numerator(self, number: int) -> Numerator:
        """Fit one split's D1 and score its D0."""
        estimate, bandwidths = self.fit(number)
        log_density = estimate.log_density(self.d0(self.alternative, number, bandwidths))
        return Numerator(log_density, estimate.point, bandwidths, estimate.r_hat, estimate.ess)

    def d0(self, likelihood: Likelihood, number: int, bandwidths: Bandwidths) -> Subset:
        """Return a model's likelihood of one split's D0, given its D1."""
        data = likelihood.on(*self.splits.sides(number))
        if self.smoother:
            return self.smoother.add_noise(data, bandwidths, self.seed, NOISE_D0, number)
        return data

    def everything(self, likelihood: Likelihood, numerators: Sequence[Numerator]) -> Subset:
        """Return a model's likelihood of all the data, smoothed as a typical split is."""
        if not self.smoother:
            return likelihood.on()
        each = zip(*(numerator.bandwidths for numerator in numerators), strict=True)
        typical = [np.median(values, axis=0) for values in each]
        return self.smoother.add_noise(likelihood.on(), typical, self.seed, FULL_FIT)


@dataclass(frozen=True)
class Denominators:
    """Maximises a null on the D0 of each split."""

    experiment: Experiment
    numerators: Sequence[Numerator]
    null: Likelihood
    region: Region
    full_fit: Supremum | None

    def data(self, number: int) -> Subset:
        """Return the null's likelihood of one split's D0."""
        return self.experiment.d0(self.null, number, self.numerators[number].bandwidths)

    def __call__(self, number: int) -> Supremum:
        """Maximise it. If that fails, the split counts as no evidence, which is always valid."""
        rng, data = seeded_rng(self.experiment.seed, NULL_FIT, number), self.data(number)
        try:
            return supremum.supremum(data, self.region, rng, self.full_fit)
        except NullFitError as error:
            start = LocalMaximum(self.region.box.clip(self.null.parameters.base), -math.inf)
            return Supremum(math.inf, [start], math.inf, data.size, 0, 0, failure=str(error))


@dataclass(frozen=True)
class Design:
    """A whole split test that has yet to be run, in a form that can be sent to a worker.

    Attributes
    ----------
    full_fit : Supremum or None
        The null's fit to all the data, if that is known already.
    units : str
        What is split, if not independent rows.
    """

    experiment: Experiment
    null: Likelihood
    region: Region
    full_fit: Supremum | None
    units: str

    def denominators(
        self, numerators: Sequence[Numerator], fitted_afresh: bool = True
    ) -> Denominators:
        """Prepare to maximise the null, which if smoothed needs the numerators' bandwidths."""
        experiment, first = self.experiment, self.full_fit
        if first is not None:
            first = replace(first, n_rows=max(map(len, self.null.outcomes)))
        elif fitted_afresh:
            data = experiment.everything(self.null, numerators)
            first = supremum.supremum(data, self.region, seeded_rng(experiment.seed, FULL_FIT))
        return Denominators(experiment, numerators, self.null, self.region, first)

    def log_e_value(self) -> float:
        """Run it all. The value is NaN if the null could not be maximised."""
        numbers = range(len(self.experiment.splits))
        numerators = list(map(self.experiment.numerator, numbers))
        try:
            fits = list(map(self.denominators(numerators), numbers))
            check_failures(fits)
            log_denominators = [fit.log_likelihood for fit in fits]
        except NullFitError:
            return math.nan
        return evalues.log_mean(
            evalues.log_ratio([n.log_density for n in numerators], log_denominators)
        )


@dataclass(frozen=True)
class Relaxed:
    """Takes each split's denominator from a user's bound, after trying to beat that bound."""

    denominators: Denominators
    relaxation: Callable[[np.ndarray], float]

    def __call__(self, number: int) -> Supremum:
        """Return the bound, with the best point that a short search finds."""
        fits = self.denominators
        bound = arguments.floats(
            "The relaxation's value", self.relaxation(fits.experiment.splits[number])
        )
        if bound.ndim or math.isnan(bound):
            raise ValueError(f"`relaxation` must return one number, but returned {bound}.")
        rng = seeded_rng(fits.experiment.seed, NULL_FIT, number)
        data = fits.data(number)
        peak = supremum.reachable(data, fits.region.as_written(), rng)
        if peak.value > bound + 1e-5 + 1e-10 * abs(peak.value):
            raise ValueError(
                f"`relaxation` is not an upper bound: on split {number} it gave {bound:.6g}, but "
                f"the null reaches a log-likelihood of {peak.value:.6g} there. It must include "
                "every constant of the density."
            )
        return Supremum(float(bound), [peak], float(bound) - peak.value, data.size, 1, 1)


def check_failures(fits: Sequence[Supremum]) -> None:
    """Refuse to go on if so many splits count as no evidence that the test would have no power."""
    failures = [fit.failure for fit in fits if fit.failure]
    if len(failures) > len(fits) / 2:
        raise NullFitError(failures[0])
