"""Totals, divided by trial or by exposure.

The packets of a binomial count are independent binomial counts with the same probability. Those of
a Poisson count are independent Poisson counts, each with a share of the exposure. So the packets
have the total's likelihood, but for a factor with no parameter in it.
"""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pymc_universal._likelihood.interface import Likelihood
from pymc_universal._likelihood.outcome import Outcome

PACKETS = 120  # a row's trials are dealt into this many, which then serve as its units
#: Poisson rows share about this many packets, since any of them can be divided without end.
POISSON_PACKETS, FEWEST_PACKETS = 1_200, 20
MOST_TRIALS = 10**9  # that NumPy can deal

#: One row's packets: the outcomes of each, and its trials or its share of the exposure.
Packets = tuple[np.ndarray, np.ndarray]


def sizes(outcome: Outcome) -> np.ndarray:
    """Return the trials of each row or cell, as integers, or each row's share of its exposure."""
    assert outcome.trials is not None
    return outcome.columns[outcome.trials]


def is_poisson(outcome: Outcome) -> bool:
    """Tell whether some totals are divided by exposure."""
    return sizes(outcome).dtype.kind == "f"


def are_alike(likelihoods: Sequence[Likelihood]) -> bool:
    """Tell whether all the data are totals, which every model would divide in the same way."""
    if any(each.ordered or any(o.trials is None for o in each.outcomes) for each in likelihoods):
        return False
    first, *others = ([each.outcomes[i] for i in np.argsort(each.order)] for each in likelihoods)
    return all(
        is_poisson(a) == is_poisson(b) and np.array_equal(sizes(a), sizes(b))
        for other in others
        for a, b in zip(first, other, strict=True)
    )


def are_divisible(likelihood: Likelihood) -> bool:
    """Tell whether some total is more than one trial, and no trials can be other outcomes."""
    outcomes = likelihood.outcomes
    # Validity: one cell's trials may be another's outcome, which its packets in D1 would show.
    if any(sizes(each).ndim > 1 for each in outcomes) or is_funnel(outcomes):
        return False
    return any(is_poisson(each) or sizes(each).max() > 1 for each in outcomes)


def is_funnel(outcomes: Sequence[Outcome]) -> bool:
    """Tell whether one variable's trials are another's successes or failures, in every row.

    In a single row that is often so by chance, and shows nothing.
    """
    totals = [each for each in outcomes if each.trials is not None and not is_poisson(each)]
    for reader, source in itertools.product(totals, outcomes):
        if reader is source or len(reader) < 2 or sizes(reader).shape != source.values.shape:
            continue
        counts = [source.values]
        if any(source is each for each in totals):
            if np.array_equal(sizes(reader), sizes(source)):
                continue  # Two arms of one size, of which one may have only successes.
            counts.append(sizes(source) - source.values)
        if any(np.array_equal(sizes(reader), each) for each in counts):
            return True
    return False


def dealt(likelihoods: Sequence[Likelihood], rng: np.random.Generator) -> list[Likelihood]:
    """Deal each row at random into packets, alike for every model. The first is the alternative."""
    n_rows = sum(map(len, likelihoods[0].outcomes))
    packets = [
        [
            deal(y, _even_sizes(size, n_rows), rng)
            for y, size in zip(o.values, sizes(o), strict=True)
        ]
        for o in likelihoods[0].outcomes
    ]
    counts = [[len(own) for _, own in rows] for rows in packets]
    ends = np.cumsum([0, *itertools.chain(*counts)]).tolist()
    strata = tuple(range(a, b) for a, b in itertools.pairwise(ends) if b > a)
    first_units = np.cumsum([0, *map(sum, counts)]).tolist()
    result = []
    for likelihood in likelihoods:
        outcomes = []
        for outcome, i in zip(likelihood.outcomes, likelihood.order, strict=True):
            length = sum(counts[i])
            outcomes.append(
                replace(divided(outcome, packets[i]), rows=np.arange(length), length=length)
            )
        firsts = tuple(first_units[i] for i in likelihood.order)
        result.append(
            replace(likelihood, outcomes=tuple(outcomes), first_units=firsts, strata=strata)
        )
    return result


def _even_sizes(size: np.ndarray, n_rows: int) -> np.ndarray:
    if size.dtype.kind == "f":
        number = int(np.clip(POISSON_PACKETS // n_rows, FEWEST_PACKETS, PACKETS))
        return np.full(number, size / number)
    if size >= MOST_TRIALS:
        raise ValueError(
            f"A row has {size:,} trials, past the limit of a billion. Split it into several rows."
        )
    number = min(int(size), PACKETS)
    return (size + np.arange(number)) // max(number, 1)


def deal(total: np.ndarray, parts: np.ndarray, rng: np.random.Generator) -> Packets:
    """Deal one row into packets of the sizes `parts`: (n_packets,), or (n_packets, n_cells)."""
    if parts.dtype.kind == "f":
        counts = rng.multinomial(total.astype(np.int64), parts / parts.sum())
        return np.moveaxis(counts, -1, 0), parts
    if parts.ndim == 2:
        cells = [deal(cell, own, rng)[0] for cell, own in zip(total, parts.T, strict=True)]
        return np.column_stack(cells), parts
    left = np.array([total, parts.sum() - total] if total.ndim == 0 else total, dtype=np.int64)
    counts = np.zeros((len(parts), len(left)), dtype=np.int64)
    for i in np.flatnonzero(parts):
        is_last = parts[i] == left.sum()
        counts[i] = left if is_last else rng.multivariate_hypergeometric(left, parts[i])
        left -= counts[i]
    return (counts if total.ndim else counts[:, 0]), parts


def divided(outcome: Outcome, packets: Sequence[Packets]) -> Outcome:
    """Put each row's packets in its place. They keep its number in `rows`."""
    assert outcome.trials is not None
    counts, parts = zip(*packets, strict=True)
    repeated = outcome.take(np.repeat(np.arange(len(outcome)), list(map(len, parts))))
    repeated = repeated.with_column(outcome.own, np.concatenate(counts))
    return repeated.with_column(outcome.trials, np.concatenate(parts))
