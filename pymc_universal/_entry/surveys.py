"""A first fit of the null to all the data, which refuses one that has no maximum."""

import math
from dataclasses import replace

from pymc_universal._errors import NullFitError, UnsupportedModelError
from pymc_universal._model.hypothesis import Null
from pymc_universal._numerics.arguments import stream
from pymc_universal._statistic import denominator
from pymc_universal._statistic.denominator import Supremum
from pymc_universal._statistic.split import (
    SURVEY,
)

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
    denominator.check_enumerable(null.region)
    if any(outcome.widths for outcome in null.likelihood.outcomes):
        return
    if denominator.collapses(null.likelihood.on(), null.region, stream(seed, SURVEY)):
        raise Unbounded(f"{COLLAPSE}.")
    _check_arguments(null)


def survey(null: Null, seed: int) -> Supremum:
    """Maximise a null on all the data, thoroughly, and refuse one that has no maximum."""
    screen(null, seed)
    data, rng = null.likelihood.on(), stream(seed, SURVEY)
    fit = denominator.supremum(data, null.region, rng)
    if fit.log_likelihood == math.inf:
        raise Unbounded(f"{EXACT_FIT}.")
    return fit


def outline(null: Null, seed: int) -> Supremum:
    """Survey a null only to start the splits' searches, for which part of long data is enough."""
    if (thinned := null.likelihood.on().thinned) is None:
        return survey(null, seed)
    part = replace(null.likelihood, outcomes=thinned.outcomes)
    try:
        return survey(replace(null, likelihood=part), seed)
    except (Unbounded, NullFitError):
        return survey(null, seed)


def _check_arguments(null: Null) -> None:
    """Refuse a fixed value at which the distribution does not exist, such as a scale of 0."""
    base, region = null.likelihood.parameters.base, null.region
    data = null.likelihood.on()
    fixed = data.pin(region.pinned)
    if fixed(region.box.clip(base))[0] > -math.inf or not data.is_distribution(base):
        return
    if not fixed.is_distribution(base) and not fixed.violation(base)[1][region.box.free].any():
        raise ValueError(
            f"The null ({null.statement}) is outside the distribution's range, as a scale of 0 "
            "is. Use a value inside it, or pass the limiting model as the null."
        )
