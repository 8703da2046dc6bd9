"""The classical likelihood ratio, computed alike for the data and for data drawn from the null."""

import math
from dataclasses import dataclass, replace

import numpy as np

from pymc_universal._model.compiled import Prior
from pymc_universal._model.likelihood import Likelihood
from pymc_universal._model.linear import flat_values
from pymc_universal._model.region import Region, restrict
from pymc_universal._numerics.arguments import stream
from pymc_universal._numerics.regression import LinearFamily
from pymc_universal._statistic import denominator, mixtures, posterior
from pymc_universal._statistic.invariant import holding
from pymc_universal._statistic.search import Search, is_spike
from pymc_universal._statistic.split import ESTIMATE, NULL_FIT


@dataclass(frozen=True)
class Case:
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

    null: Region | LinearFamily
    prior: Prior
    seed: int

    def __call__(self, case: Case) -> float:
        """Compute it."""
        with np.errstate(all="ignore"):
            top = self._top(case.alternative, stream(self.seed, ESTIMATE, case.number))
            if isinstance(self.null, LinearFamily):
                bottom = self.null.log_maximum(flat_values(case.alternative.outcomes))
            else:
                assert case.null is not None
                rng = stream(self.seed, NULL_FIT, case.number)
                bottom = denominator.reachable(
                    case.null.on(), self.null, rng, every_cell=True
                ).value
        return -math.inf if top == -math.inf else 2 * (top - bottom)

    def _top(self, likelihood: Likelihood, rng: np.random.Generator) -> float:
        data, region = likelihood.on(), restrict(likelihood.parameters, {}, {})
        if not data.mixtures or region.n_cells > 1:
            return denominator.reachable(data, region, rng, every_cell=True).value
        # A mixture's likelihood may be unbounded, so this takes its highest regular peak.
        start = posterior.mode(data, self.prior, rng, jacobian=True, thorough=False).z
        search = Search(data, region, rng, type(data).problem, exact=False)
        search.climb(start)
        search.climb_assigned(mixtures.by_gaps(data), start)
        return (
            data(start)[0]
            if is_spike(data, search.best)
            else max(search.best.value, data(start)[0])
        )


def standardised(case: Case, family: LinearFamily, white: np.ndarray) -> Case:
    """Replace the outcomes by the reference member plus the residuals of some noise."""
    y = family.offset + family.weights * family.residuals(white)
    return replace(case, alternative=holding(case.alternative, y))
