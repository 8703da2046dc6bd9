"""Aggregated counts, divided by trial."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pymc_universal._likelihood.interface import Likelihood
from pymc_universal._likelihood.outcome import Outcome

PACKETS = 120  # a row's trials are dealt into this many, which then serve as its units
MIN_ROWS, ROWS_PER_PARAMETER = 30, 10  # with fewer rows than either, the trials are split instead


def are_aggregated(likelihoods: Sequence[Likelihood], dimension: int) -> bool:
    """Tell whether all the data are counts of trials, in too few rows to split by row."""
    outcomes = [outcome for likelihood in likelihoods for outcome in likelihood.outcomes]
    if any(o.trials is None for o in outcomes) or any(each.ordered for each in likelihoods):
        return False
    trials = [
        np.concatenate([_trials(each.outcomes[i]) for i in np.argsort(each.order)])
        for each in likelihoods
    ]
    alike = all(np.array_equal(each, trials[0]) for each in trials)
    few = len(trials[0]) < max(MIN_ROWS, ROWS_PER_PARAMETER * dimension)
    return alike and trials[0].max() > 1 and few


def _trials(outcome: Outcome) -> np.ndarray:
    assert outcome.trials is not None
    return outcome.columns[outcome.trials]


def dealt(likelihoods: Sequence[Likelihood], rng: np.random.Generator) -> list[Likelihood]:
    """Deal each row's trials at random into packets, alike for every model of the data.

    The packets of a binomial count are independent binomial counts with the same probability.
    The first model is the alternative.
    """
    packets = [
        [_deal(*row, rng) for row in zip(o.values, _trials(o), strict=True)]
        for o in likelihoods[0].outcomes
    ]
    ends = np.cumsum([0, *(len(row) for rows in packets for row in rows)]).tolist()
    strata = tuple(range(a, b) for a, b in itertools.pairwise(ends) if b > a)
    first_units = np.cumsum([0, *(sum(map(len, rows)) for rows in packets)]).tolist()
    result = []
    for likelihood in likelihoods:
        order = likelihood.order
        outcomes = tuple(
            _divided(o, packets[i]) for o, i in zip(likelihood.outcomes, order, strict=True)
        )
        firsts = tuple(first_units[i] for i in order)
        result.append(replace(likelihood, outcomes=outcomes, first_units=firsts, strata=strata))
    return result


def _deal(counts: np.ndarray, trials: int, rng: np.random.Generator) -> np.ndarray:
    """Return each packet's count in every category."""
    left = np.array([counts, trials - counts] if counts.ndim == 0 else counts, dtype=np.int64)
    if trials >= 10**9:
        raise ValueError(
            f"A row has {trials:,} trials, past the limit of a billion. Split it into several rows."
        )
    number = min(int(trials), PACKETS)
    packets = np.zeros((number, len(left)), dtype=np.int64)
    for i in range(number):
        packets[i] = rng.multivariate_hypergeometric(left, int(left.sum()) // (number - i))
        left -= packets[i]
    return packets


def _divided(outcome: Outcome, packets: list[np.ndarray]) -> Outcome:
    assert outcome.trials is not None
    counts = np.concatenate(packets)
    divided = outcome.take(np.repeat(np.arange(len(outcome)), [len(row) for row in packets]))
    divided = divided.with_column(outcome.own, counts if outcome.values.ndim == 2 else counts[:, 0])
    divided = divided.with_column(outcome.trials, counts.sum(axis=1))
    return replace(divided, rows=np.arange(len(counts)), length=len(counts))
