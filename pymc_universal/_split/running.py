"""Running a split test for a user: on several cores, with progress, and refusing a useless one."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pymc_universal._core.errors import NullFitError
from pymc_universal._core.parallel import parallel_map
from pymc_universal._fit.denominator.supremum import Supremum
from pymc_universal._fit.estimators.posterior import warn_of_poor_mixing
from pymc_universal._split.method import Map, Numerator, SplitEValue, SplitTest, split_e_value
from pymc_universal._split.relaxation import RelaxedTest


def on_cores(cores: int, progressbar: bool) -> Map:
    """Return a map that spreads the splits over processes."""

    def for_each(function: Callable[[int], Any], numbers: Sequence[int], label: str) -> list:
        return parallel_map(function, numbers, cores=cores, progressbar=progressbar, label=label)

    return for_each


def run(
    test: SplitTest,
    cores: int,
    progressbar: bool,
    e_value: Callable[..., SplitEValue] = split_e_value,
) -> SplitEValue:
    """Compute the e-value, unless so many splits are no evidence that it would mean nothing."""
    found = e_value(test, on_cores(cores, progressbar), range(test.n_splits))
    warn_of_poor_mixing(found.numerators)
    check_failures(found.suprema)
    if (found.log_denominators == math.inf).all() and not isinstance(test, RelaxedTest):
        raise ValueError(
            "Too few rows: the null can fit every split's D0 exactly, so its likelihood there "
            "is unbounded. Add data, or give D0 a larger share."
        )
    return found


def check_failures(suprema: Sequence[Supremum]) -> None:
    """Refuse to go on if the null could not be maximised on most of the splits."""
    failures = [fit.failure for fit in suprema if fit.failure]
    if len(failures) > len(suprema) / 2:
        raise NullFitError(failures[0])


def smallest_bandwidths(numerators: Sequence[Numerator]) -> np.ndarray:
    """Return each split's smallest bandwidth, if there was smoothing."""
    chosen = [numerator.bandwidths for numerator in numerators if numerator.bandwidths]
    return np.array([np.concatenate(each).min() for each in chosen])
