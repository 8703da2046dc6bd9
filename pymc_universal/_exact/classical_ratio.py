"""The classical likelihood ratio, computed alike for the data and for data drawn from the null."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pymc_universal._core.seeds import ESTIMATE, NULL_FIT, seeded_rng
from pymc_universal._fit import together
from pymc_universal._fit.denominator.high_points import reachable_anywhere
from pymc_universal._fit.estimators import posterior
from pymc_universal._fit.estimators.posterior import QuickSearch
from pymc_universal._invariant.regression import LinearNull
from pymc_universal._likelihood.interface import Likelihood, Subset
from pymc_universal._likelihood.moments import Prior
from pymc_universal._likelihood.outcome import flat_values
from pymc_universal._likelihood.region import Region, restrict

LEFT = 1e-7  # nats, below which a climb has ended


@dataclass(frozen=True)
class DataSet:
    """One data set, under both models. For a Gaussian linear null, the first is enough."""

    number: int
    alternative: Likelihood
    null: Likelihood | None = None


@dataclass(frozen=True)
class ClassicalRatio:
    """Twice the log of the likelihood ratio.

    A Monte Carlo test is exact for any statistic that treats every data set alike. So no search
    here starts from another data set's fit, and none needs to prove that its peak is the highest.
    """

    null: Region | LinearNull
    prior: Prior
    seed: int

    def __call__(self, data_set: DataSet) -> float:
        """Compute it."""
        with np.errstate(all="ignore"):
            alternative = self._highest(
                data_set.alternative, seeded_rng(self.seed, ESTIMATE, data_set.number)
            )
            if isinstance(self.null, LinearNull):
                null = self.null.log_maximum(flat_values(data_set.alternative.outcomes))
            else:
                assert data_set.null is not None
                rng = seeded_rng(self.seed, NULL_FIT, data_set.number)
                null = reachable_anywhere(data_set.null.on(), self.null, rng).value
        return -math.inf if alternative == -math.inf else 2 * (alternative - null)

    def _highest(self, likelihood: Likelihood, rng: np.random.Generator) -> float:
        data = likelihood.on()
        region = restrict(likelihood.parameters, {}, {})
        if not data.starts().has_labels or region.n_subregions > 1:
            return reachable_anywhere(data, region, rng).value
        # Components may collapse, so this takes the highest regular peak.
        start = posterior.modes(data, self.prior, rng)[0].z
        search = QuickSearch(data, region, rng)
        search.starts.vary(search, start)
        return max(search.best.value, data(start)[0])


def standardised(data_set: DataSet, linear_null: LinearNull, white: np.ndarray) -> DataSet:
    """Replace the outcomes by the reference member plus the residuals of some noise."""
    y = linear_null.offset + linear_null.weights * linear_null.residuals(white)
    return replace(data_set, alternative=data_set.alternative.with_values(y))


@dataclass(frozen=True)
class RatiosTogether:
    """The same ratio for many data sets, fitted together where each fit has one smooth peak."""

    ratio: ClassicalRatio

    @np.errstate(all="ignore")
    def __call__(self, data_sets: Sequence[DataSet]) -> list[float]:
        """Compute it for each."""
        found = np.full(len(data_sets), np.nan)
        null = self.ratio.null
        nulls = [each.null for each in data_sets if each.null is not None]
        if isinstance(null, Region) and len(data_sets) > 1:
            alternatives = [each.alternative.on() for each in data_sets]
            whole = restrict(data_sets[0].alternative.parameters, {}, {})
            held = [each.on().fix(null.fixed) for each in nulls]
            found = 2 * (_maxima(alternatives, whole) - _maxima(held, null))
        pairs = zip(found.tolist(), data_sets, strict=True)
        return [self.ratio(each) if math.isnan(value) else value for value, each in pairs]


def _maxima(subsets: Sequence[Subset], region: Region) -> np.ndarray:
    """Maximise each, or give NaN."""
    problem = subsets[0].problem(region.box)
    unknown = np.full(len(subsets), np.nan)
    is_plain = region.constraints is None and not region.discontinuities and not region.box.bounded
    # Only a prior's bound at 0 or 1 is sure to be the likelihood's too.
    is_natural = all(bound.value in (0, 1) for bound in region.prior_bounds)
    if not (problem.is_smooth and is_plain and is_natural):
        return unknown
    starts = np.tile(subsets[0].likelihood.parameters.base, (len(subsets), 1))
    peaks = together.climb(subsets, starts, region.box, LEFT)
    return np.array([np.nan if peak is None else peak.value for peak in peaks])
