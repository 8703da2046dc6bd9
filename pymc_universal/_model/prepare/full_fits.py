"""A first fit of the null to all the data, which refuses one that has no maximum."""

import math
from dataclasses import replace

import numpy as np

from pymc_universal._core.errors import NullFitError, UnsupportedModelError
from pymc_universal._core.seeds import FULL_FIT, seeded_rng
from pymc_universal._fit.denominator import supremum
from pymc_universal._fit.denominator.supremum import Supremum
from pymc_universal._likelihood.bounds import OutsideSupport
from pymc_universal._likelihood.interface import Subset
from pymc_universal._likelihood.region import Region, check_enumerable
from pymc_universal._model.prepare.hypothesis import Null

COLLAPSE = (
    "The null's likelihood is unbounded: a mixture component with a scale of its own can shrink "
    "onto one outcome. Share one scale between the components, or bound the scales away from 0"
)
EXACT_FIT = (
    "The null's likelihood is unbounded: it can fit some outcomes exactly, with a scale that "
    "shrinks to 0. There are too few rows, or too few distinct values, for its parameters. Add "
    "data, or bound the scale away from 0"
)


class Unbounded(UnsupportedModelError):
    """The null's likelihood has no maximum."""


def screen(null: Null, seed: int) -> None:
    """Refuse a null that has no maximum on any data, without maximising it."""
    check_enumerable(null.region)
    if any(outcome.n_bandwidths for outcome in null.likelihood.outcomes):
        return
    if null.likelihood.on().starts().collapses(null.region, seeded_rng(seed, FULL_FIT)):
        raise Unbounded(f"{COLLAPSE}.")
    _check_arguments(null)


def fit_all_rows(null: Null, seed: int) -> Supremum:
    """Maximise a null on all the data, thoroughly, and refuse one that has no maximum."""
    screen(null, seed)
    return bounded_fit(null.likelihood.on(), null.region, seeded_rng(seed, FULL_FIT))


def bounded_fit(data: Subset, region: Region, rng: np.random.Generator) -> Supremum:
    """Maximise a likelihood, and refuse one that has no maximum on these rows."""
    fit = supremum.supremum(data, region, rng)
    if fit.log_likelihood == math.inf:
        raise Unbounded(f"{EXACT_FIT}.")
    return fit


def fit_subsample(null: Null, seed: int) -> Supremum:
    """Fit a null only to start the splits' searches, for which part of long data is enough."""
    if (thinned := null.likelihood.on().thinned) is None:
        return fit_all_rows(null, seed)
    part = replace(null.likelihood, outcomes=thinned.outcomes)
    try:
        return fit_all_rows(replace(null, likelihood=part), seed)
    except (Unbounded, NullFitError):
        return fit_all_rows(null, seed)


def _check_arguments(null: Null) -> None:
    """Refuse a fixed value at which the distribution does not exist, such as a scale of 0."""
    base = null.likelihood.parameters.base
    region = null.region
    data = null.likelihood.on()
    held = data.fix(region.fixed)
    if held(region.box.clip(base))[0] > -math.inf or not data.is_distribution(base):
        return
    if not held.is_distribution(base) and not held.violation(base)[1][region.box.free].any():
        raise OutsideSupport(
            f"The null ({null.statement}) is outside the distribution's range, as a scale of 0 "
            "is. Use a value inside it, or pass the limiting model as the null."
        )
