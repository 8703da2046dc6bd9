"""The burn-in of a stream of totals, which is tested too: a day's total can be a large sample.

Each of those rows is dealt at random into a part that trains and a part that is tested. The second
is predicted from the first and from the earlier rows, which gives a running ratio E. The burn-in's
e-value is 1 - WEIGHT + WEIGHT * E, and its last value multiplies that of the later rows. A product
of e-processes over consecutive rows is an e-process.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from pymc_universal._core.seeds import ESTIMATE, TRIALS, seeded_rng
from pymc_universal._likelihood import trials
from pymc_universal._likelihood.interface import Likelihood, Subset
from pymc_universal._likelihood.outcome import Outcome
from pymc_universal._sequential.forecasts import forecast
from pymc_universal._sequential.looks import Counts
from pymc_universal._sequential.process import Look, Process, Progress

#: The stake on the burn-in. It is all that small counts can lose, and large ones soon make it up.
WEIGHT = 0.1
TRAINING_SHARE = 0.3  # of each row's trials or exposure
EVENTS_EACH = 25  # for each parameter, from which a confidence sequence is narrowed


@dataclass(frozen=True)
class BurnIn:
    """How far the test of the burn-in has got.

    Attributes
    ----------
    seen : tuple of int
        The rows of each variable that it has used.
    log_numerator : float
        The log-density that was given to their tested parts.
    log_e_value : float
        At the last look, for a test. A confidence sequence has no one null, and keeps 0.
    """

    seen: Counts
    log_numerator: float = 0.0
    log_e_value: float = 0.0


def log_e_value(log_ratio: float) -> float:
    """Return the burn-in's log e-value, from its running ratio."""
    return float(np.logaddexp(math.log1p(-WEIGHT), math.log(WEIGHT) + log_ratio))


def looks_at(process: Process, done: BurnIn, end: Counts) -> Iterator[Look]:
    """Go through the burn-in, up to `end`. Both likelihoods of the process must be `divisible`."""
    seen = done.seen
    end = tuple(map(max, seen, end))
    if seen == end:
        return
    alternative, null = _in_two_parts(process, end)
    log_numerator = done.log_numerator
    while seen != end:
        later = tuple(map(min, process.schedule.advance(seen)[0], end))
        while seen != later:
            after = tuple(min(count + 1, most) for count, most in zip(seen, later, strict=True))
            for which in np.flatnonzero(np.less(seen, after)):
                log_numerator += _predict(process, alternative, seen, int(which))
            seen = after
        tested = _units(alternative, seen)[1::2]
        yield Look(Progress(seen, seen, seen), log_numerator, null.on(tested))


def _predict(process: Process, alternative: Likelihood, seen: Counts, which: int) -> float:
    """Return the log-density that is given to the tested part of one variable's next row."""
    training = alternative.first_units[which] + 2 * seen[which]
    tested = alternative.on(np.array([training + 1]))
    if not len(tested.outcomes[which]):
        return 0.0  # The row is missing.
    # Validity: no other count of this time is read, as its trials or covariates may have been set
    # by this one's outcome. A day's purchases are out of that day's visits.
    units = np.append(_units(alternative, seen), training)
    past = alternative.on(units)
    rng = seeded_rng(process.seed, ESTIMATE, TRIALS, which, seen[which])
    total = 0.0
    for known, unknown in zip(_by_cell(past, which), _by_cell(tested, which), strict=True):
        total += forecast(process.estimator, known, units, None, rng).score(unknown)[0]
    return total


def _by_cell(rows: Subset, which: int) -> Iterator[Subset]:
    """Yield some rows once for each cell of a variable's last row, with its other cells emptied."""
    outcome = rows.outcomes[which]
    sizes = trials.sizes(outcome)
    if outcome.trials is None or sizes.ndim == 1:
        yield rows
        return
    for is_kept in np.eye(sizes.shape[1], dtype=bool):
        mask = np.vstack([np.ones_like(sizes[:-1]), is_kept])
        alone = outcome.with_column(outcome.own, outcome.values * mask)
        outcomes = list(rows.outcomes)
        outcomes[which] = alone.with_column(outcome.trials, sizes * mask)
        yield replace(rows, outcomes=tuple(outcomes))


def _units(likelihood: Likelihood, seen: Counts) -> np.ndarray:
    """List the training part and then the tested part of each row so far."""
    spans = zip(likelihood.first_units, seen, strict=True)
    return np.concatenate([first + np.arange(2 * count) for first, count in spans])


def _in_two_parts(process: Process, end: Counts) -> list[Likelihood]:
    """Deal the rows up to `end`. Each has its own seed, so that a resumed run deals it alike."""

    def early(outcome: Outcome, which: int) -> Outcome:
        # The first row that is present is always kept, so that no variable is empty.
        return outcome.take(np.flatnonzero(outcome.rows < max(end[which], outcome.rows[0] + 1)))

    packets = []
    for which, whole in enumerate(process.alternative.outcomes):
        outcome = early(whole, which)
        rngs = (seeded_rng(process.seed, TRIALS, which, int(row)) for row in outcome.rows)
        parts = map(_two_sizes, trials.sizes(outcome))
        packets.append(list(map(trials.deal, outcome.values, parts, rngs)))
    ends = 2 * np.cumsum([0, *process.schedule.lengths])
    found = []
    for likelihood in (process.alternative, process.null):
        outcomes = []
        for whole, which in zip(likelihood.outcomes, likelihood.order, strict=True):
            outcome = trials.divided(early(whole, which), packets[which])
            rows = 2 * outcome.rows + np.arange(len(outcome)) % 2
            outcomes.append(replace(outcome, rows=rows, length=2 * whole.length))
        firsts = tuple(int(ends[which]) for which in likelihood.order)
        strata = (range(ends[-1]),)
        found.append(
            replace(likelihood, outcomes=tuple(outcomes), first_units=firsts, strata=strata)
        )
    return found


def _two_sizes(size: np.ndarray) -> np.ndarray:
    training = TRAINING_SHARE * size
    if size.dtype.kind != "f":
        training = np.where(size < trials.MOST_TRIALS, np.round(training), size).astype(np.int64)
    return np.array([training, size - training])
