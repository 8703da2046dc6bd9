"""A Normal linear null, against any model that can shift and stretch as it does, such as a mixture.

The likelihood ratio is computed from the null's standardised residuals, whose law is the same all
over the null. Draws stop once enough have exceeded it, as in Besag and Clifford (1991).
"""

import math
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import joblib
import numpy as np

from pymc_universal._core.guarantees import Guarantee
from pymc_universal._core.seeds import TRIALS, seeded_rng
from pymc_universal._exact.classical_ratio import ClassicalRatio, DataSet, standardised
from pymc_universal._exact.tests import PValue, with_e_value
from pymc_universal._exact.tolerances import REFIT_TIE, TAIL_SHARE
from pymc_universal._invariant import alternatives
from pymc_universal._invariant.regression import LinearNull
from pymc_universal._likelihood.interface import Likelihood
from pymc_universal._likelihood.outcome import flat_values
from pymc_universal._model.prepare.comparison import Comparison

N_EXCEEDING = 20  # draws above the observed ratio, at which the draws stop
MOST_DRAWS = 399
MAX_ROWS = 2_000  # beyond which so many fits take too long


@dataclass(frozen=True)
class PivotTest:
    """The test of the outcomes that a likelihood holds.

    Attributes
    ----------
    simulated : list of float
        The ratios that have been drawn. Tests of one design and one seed may share the list.
    """

    null: LinearNull
    ratio: ClassicalRatio
    likelihood: Likelihood
    simulated: list[float] = field(default_factory=list)
    guarantee: ClassVar[Guarantee] = "proved"

    @classmethod
    def of(cls, comparison: Comparison, null: LinearNull, seed: int) -> Self | None:
        """Design the test, if the model follows the null's shifts and is quick to fit."""
        model, likelihood = comparison.model, comparison.alternative
        is_quick = likelihood.is_product and not likelihood.parameters.discontinuities
        if not is_quick or likelihood.n_units > MAX_ROWS:
            return None
        if not alternatives.moves_with(model.alternative, likelihood, null):
            return None
        prior = model.alternative.prior(model.options.engine)
        return cls(null, ClassicalRatio(null, prior, seed), likelihood)

    def sharing(self, designs: dict[str, list[float]]) -> Self:
        """Make all the draws, or take them from an earlier test with the same design."""
        covariates = [each.covariates() for each in self.likelihood.outcomes]
        shared = replace(
            self, simulated=designs.setdefault(joblib.hash([self.null, covariates]), [])
        )
        shared.draw(MOST_DRAWS)
        return shared

    def _statistic(self, number: int, white: np.ndarray) -> float:
        return self.ratio(standardised(DataSet(number, self.likelihood), self.null, white))

    def draw(self, number: int) -> float:
        """Return the ratio of one draw, counting from 1."""
        while len(self.simulated) < number:
            own = len(self.simulated) + 1
            noise = seeded_rng(self.ratio.seed, TRIALS, own).standard_normal(len(self.null.offset))
            self.simulated.append(self._statistic(own, noise))
        return self.simulated[number - 1]

    def _tail(self) -> float:
        observed = self._statistic(0, self.null.whitened(flat_values(self.likelihood.outcomes)))
        count = 0
        for number in range(1, MOST_DRAWS + 1):
            count += not self.draw(number) < observed - REFIT_TIE
            if count == N_EXCEEDING:
                return count / number
        return (count + 1) / (MOST_DRAWS + 1)

    def run(self, log_e_value: float) -> PValue:
        """Rank the ratio among those of noise, unless the e-value is beyond any rank."""
        p_value = with_e_value(math.inf, log_e_value)
        if p_value > 1 / (MOST_DRAWS + 1) / TAIL_SHARE:
            p_value = with_e_value(self._tail() / TAIL_SHARE, log_e_value)
        return PValue(p_value, lambda natural: p_value)
