"""Other numbers of rows or groups, with the same mix of covariates as the model's own."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pymc_universal._likelihood.interface import Likelihood, number_units
from pymc_universal._likelihood.outcome import Outcome
from pymc_universal._model.prepare.comparison import Comparison


def systematic(covariates: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """Choose `size` units at even steps along their sorted covariates, so that arms stay balanced.

    `covariates` has shape (n_units, n_covariates). A unit repeats only if they are too few.
    """
    # The covariate with the fewest values is sorted first, and ties are broken at random.
    keys = sorted(covariates.T, key=lambda each: -len(np.unique(each)))
    order = np.lexsort([rng.random(len(covariates)), *keys])
    places = (np.arange(size) + rng.random()) * len(order) / size
    return rng.permutation(order[places.astype(int)])


def pooled(copies: Sequence[Comparison], size: int, seed: int) -> Comparison:
    """Choose `size` rows from several data sets; fewer, for a shorter variable."""
    first = copies[0]
    longest = max(map(len, first.alternative.outcomes))
    # Variables of one length get the same rows, since they may be paired.
    chosen: dict[int, np.ndarray] = {}
    for outcome in first.alternative.outcomes:
        if len(outcome) not in chosen:
            covariates = np.tile(outcome.covariates(), (len(copies), 1))
            count = max(round(size * len(outcome) / longest), 2)
            chosen[len(outcome)] = systematic(covariates, count, np.random.default_rng(seed))
    null = _taken([each.null.likelihood for each in copies], chosen)
    alternative = _taken([each.alternative for each in copies], chosen)
    return replace(first, alternative=alternative, null=replace(first.null, likelihood=null))


def _taken(copies: Sequence[Likelihood], chosen: dict[int, np.ndarray]) -> Likelihood:
    first = copies[0]
    outcomes = []
    for each in zip(*(likelihood.outcomes for likelihood in copies), strict=True):
        kept = _joined(each).take(chosen[len(each[0])])
        outcomes.append(replace(kept, rows=np.arange(len(kept)), length=len(kept)))
    # Units are numbered in the alternative's order.
    first_units, strata = number_units([len(outcomes[i]) for i in np.argsort(first.order)])
    own = tuple(first_units[i] for i in first.order)
    return replace(first, outcomes=tuple(outcomes), first_units=own, strata=strata)


def _joined(outcomes: Sequence[Outcome]) -> Outcome:
    first = outcomes[0]
    columns = zip(*(outcome.columns for outcome in outcomes), strict=True)
    return replace(
        first,
        columns=tuple(map(np.concatenate, columns, first.axes)),
        rows=np.concatenate([outcome.rows for outcome in outcomes]),
        continuous=np.concatenate([outcome.continuous for outcome in outcomes]),
    )
