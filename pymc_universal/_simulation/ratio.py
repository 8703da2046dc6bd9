"""The classical likelihood ratio, computed alike for the data and for data drawn from the null."""

import math
from dataclasses import dataclass, replace

import numpy as np

from pymc_universal._core.seeds import ESTIMATE, NULL_FIT, seeded_rng
from pymc_universal._fit import assignments
from pymc_universal._fit.denominator import supremum
from pymc_universal._fit.estimators import posterior
from pymc_universal._fit.search import Search, is_degenerate
from pymc_universal._invariant.method import holding
from pymc_universal._invariant.regression import LinearNull
from pymc_universal._likelihood.interface import Likelihood
from pymc_universal._likelihood.moments import Prior
from pymc_universal._likelihood.outcome import flat_values
from pymc_universal._likelihood.region import Region, restrict


@dataclass(frozen=True)
class DataSet:
    """One data set, under both models. For a Gaussian linear null, the first is enough."""

    number: int
    alternative: Likelihood
    null: Likelihood | None = None


@dataclass(frozen=True)
class Ratio:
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
            top = self._top(data_set.alternative, seeded_rng(self.seed, ESTIMATE, data_set.number))
            if isinstance(self.null, LinearNull):
                bottom = self.null.log_maximum(flat_values(data_set.alternative.outcomes))
            else:
                assert data_set.null is not None
                rng = seeded_rng(self.seed, NULL_FIT, data_set.number)
                bottom = supremum.reachable(
                    data_set.null.on(), self.null, rng, every_cell=True
                ).value
        return -math.inf if top == -math.inf else 2 * (top - bottom)

    def _top(self, likelihood: Likelihood, rng: np.random.Generator) -> float:
        data, region = likelihood.on(), restrict(likelihood.parameters, {}, {})
        if not data.mixtures or region.n_subregions > 1:
            return supremum.reachable(data, region, rng, every_cell=True).value
        # A mixture's likelihood may be unbounded, so this takes its highest regular peak.
        start = posterior.mode(data, self.prior, rng, jacobian=True, thorough=False).z
        search = Search(data, region, rng, type(data).problem, exact=False)
        search.local_fit(start)
        search.fit_assigned(assignments.by_gaps(data), start)
        return (
            data(start)[0]
            if is_degenerate(data, search.best)
            else max(search.best.value, data(start)[0])
        )


def standardised(data_set: DataSet, linear_null: LinearNull, white: np.ndarray) -> DataSet:
    """Replace the outcomes by the reference member plus the residuals of some noise."""
    y = linear_null.offset + linear_null.weights * linear_null.residuals(white)
    return replace(data_set, alternative=holding(data_set.alternative, y))
