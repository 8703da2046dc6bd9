"""The split test, with the null searched in full only on the splits that bear on the mean.

A split that is left out counts as 0, which is always valid. One local fit bounds a split's e-value
from above, and so shows whether that loses anything.
"""

import math

import numpy as np
from scipy.special import softmax

from pymc_universal._core import evalues
from pymc_universal._core.seeds import NULL_FIT, seeded_rng
from pymc_universal._fit.denominator.search import RoughSearch
from pymc_universal._fit.denominator.supremum import Supremum, is_proved
from pymc_universal._optimize.problem import LocalMaximum
from pymc_universal._split.method import Map, SplitEValue, SplitTest, fit_numerators, split_e_value

KEPT = 0.95  # the share of the bounds' mean that the searched splits make up
#: If that mean's log is below the first, there is no evidence to lose, and so few are searched.
NO_EVIDENCE, FEW = 0.0, 2


def e_value(test: SplitTest, for_each: Map, splits: range) -> SplitEValue:
    """Return what `split_e_value` would, or a little less."""
    if is_proved(test.null, test.region):
        return split_e_value(test, for_each, splits)
    numerators = fit_numerators(test, for_each, splits)
    test = test.given(dict(zip(splits, numerators, strict=True)))
    peaks = for_each(_LocalFit(test), splits, "Fitting the null")
    bounds = evalues.log_ratio([each.log_density for each in numerators], [p.value for p in peaks])
    order = np.argsort(-bounds)
    count = len(splits)
    if evalues.log_mean(bounds) < NO_EVIDENCE:
        count = FEW
    elif bounds.max() < math.inf:
        count = max(int(np.searchsorted(np.cumsum(softmax(bounds[order])), KEPT)) + 1, FEW)
    suprema = [Supremum(math.inf, [peak], math.inf, 0, 0, 0, is_searched=False) for peak in peaks]
    chosen = order[:count].tolist()
    searched = for_each(test.denominator, [splits[i] for i in chosen], "Searching the null")
    if any(not math.isfinite(fit.log_likelihood) for fit in searched):
        # The bounds were no guide, so nothing is left out.
        chosen = order.tolist()
        searched = searched + for_each(
            test.denominator, [splits[i] for i in order[count:]], "Searching the null"
        )
    for place, fit in zip(chosen, searched, strict=True):
        suprema[place] = fit
    return SplitEValue.of(numerators, suprema)


class _LocalFit:
    def __init__(self, test: SplitTest) -> None:
        self.test = test

    @np.errstate(all="ignore")
    def __call__(self, number: int) -> LocalMaximum:
        test = self.test
        data = self.test.null_on_d0(number)
        assert test.full_fit is not None
        start = test.full_fit.peaks[0]
        region = test.region.subregion_at(test.full_fit.z)
        search = RoughSearch(data, region, seeded_rng(test.seed, NULL_FIT, number))
        search.local_fit(start.z, None if region.box.bounded else start.basis)
        return search.best
