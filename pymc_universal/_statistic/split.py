"""The split likelihood ratio: fit D1, score D0, maximise the null on D0, subtract."""

import math
from dataclasses import dataclass

import numpy as np

from pymc_universal._model.likelihood import Likelihood, Subset
from pymc_universal._model.parameters import Point
from pymc_universal._model.region import Region
from pymc_universal._numerics.arguments import stream
from pymc_universal._numerics.splits import Splits
from pymc_universal._statistic.denominator import Supremum, supremum
from pymc_universal._statistic.estimators import Estimator

# Each use of the seed has a stream of its own, so what is done with D0 cannot alter D1's draws.
SPLITS, ESTIMATE, NULL_FIT, SURVEY, DECISION = range(5)


@dataclass(frozen=True)
class Numerator:
    """What one split's D1 gave: the log-density of D0, and the estimate behind it."""

    log_density: float
    point: Point
    r_hat: float
    ess: float


@dataclass(frozen=True)
class Experiment:
    """The splits of a data set, and the way to fit each D1."""

    alternative: Likelihood
    estimator: Estimator
    splits: Splits
    seed: int

    def numerator(self, number: int) -> Numerator:
        """Fit one split's D1 and score its D0."""
        d0, d1 = self.splits.sides(number)
        estimate = self.estimator(self.alternative.on(d1), d1, stream(self.seed, ESTIMATE, number))
        log_density = estimate.log_density(self.d0(self.alternative, number))
        return Numerator(log_density, estimate.point, estimate.r_hat, estimate.ess)

    def d0(self, likelihood: Likelihood, number: int) -> Subset:
        """Return a model's likelihood of one split's D0."""
        return likelihood.on(self.splits[number])


@dataclass(frozen=True)
class SplitTest:
    """An experiment and a null to test with it."""

    experiment: Experiment
    null: Likelihood
    region: Region
    survey: Supremum

    def __call__(self, number: int) -> tuple[Numerator, Supremum]:
        """Compute both sides of one split's ratio."""
        experiment = self.experiment
        numerator = experiment.numerator(number)
        rng = stream(experiment.seed, NULL_FIT, number)
        return numerator, supremum(experiment.d0(self.null, number), self.region, rng, self.survey)


def resting_on_bounds(likelihood: Likelihood, region: Region, fit: Supremum) -> list[str]:
    """Name the variables that a fit presses against a bound chosen in their prior."""
    parameters = likelihood.parameters
    if not math.isfinite(fit.log_likelihood):
        return []
    lower, upper = parameters.support
    # Zero and one are where a scale or a probability must end, whatever its prior.
    chosen = [np.isfinite(end) & (end != 0) & ((end != 1) | (lower != 0)) for end in (lower, upper)]
    if not np.any(chosen):
        return []
    natural = parameters.natural(fit.z, region.pinned)
    width = np.where(np.isfinite(upper - lower), upper - lower, np.abs(natural))
    found = []
    for name, variable in parameters.variables.items():
        for end, marked in zip((lower, upper), chosen, strict=True):
            resting = marked & np.isnan(region.pinned) & (np.abs(natural - end) < 1e-6 * width)
            found += [
                f"{name} = {v:g}"
                for v in np.unique(end[variable.natural][resting[variable.natural]])
            ]
    return found
