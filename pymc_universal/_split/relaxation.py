"""A user's upper bound in place of the null's supremum."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pymc_universal._core import arguments
from pymc_universal._core.seeds import NULL_FIT, seeded_rng
from pymc_universal._fit.denominator.high_points import reachable
from pymc_universal._fit.denominator.supremum import Supremum
from pymc_universal._split.method import Numerator, SplitTest
from pymc_universal._split.tolerances import ABSOLUTE_SLACK, RELATIVE_SLACK


@dataclass(frozen=True, kw_only=True)
class RelaxedTest(SplitTest):
    """Takes each split's denominator from a user's bound, after trying to beat that bound."""

    relaxation: Callable[[np.ndarray], float]

    def given(self, numerators: Mapping[int, Numerator]) -> Self:
        """Leave out the fit to all the data, which may be what is too hard."""
        return replace(self, bandwidths=dict.fromkeys(numerators, ()))

    def denominator(self, number: int) -> Supremum:
        """Return the bound, with the best point that a short search finds."""
        bound = arguments.floats("The relaxation's value", self.relaxation(self.splits[number]))
        if bound.ndim or math.isnan(bound):
            raise ValueError(f"`relaxation` must return one number, but returned {bound}.")
        data = self.null_on_d0(number)
        rng = seeded_rng(self.seed, NULL_FIT, number)
        peak = reachable(data, self.region.as_written(), rng)
        if peak.value > bound + ABSOLUTE_SLACK + RELATIVE_SLACK * abs(peak.value):
            raise ValueError(
                f"`relaxation` is not an upper bound: on split {number} it gave {bound:.6g}, but "
                f"the null reaches a log-likelihood of {peak.value:.6g} there. It must include "
                "every constant of the density."
            )
        return Supremum(float(bound), [peak], float(bound) - peak.value, data.size, 1, 1)
