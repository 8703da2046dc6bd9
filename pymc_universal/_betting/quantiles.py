"""Anytime-valid inference on a quantile, which assumes nothing of the distribution.

A value is a q-quantile if P(X < value) <= q <= P(X <= value). So the rows above it arrive with a
chance of at most 1 - q, and those below it with at most q, whatever ties there are. The e-value is
a mixture of likelihood ratios for a higher chance.
"""

import heapq
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, gammaln, logit

from pymc_universal._betting import inputs, looks
from pymc_universal._betting.bets import CHUNK, normalised_logs
from pymc_universal._betting.inputs import ALTERNATIVES, SIDES
from pymc_universal._betting.tolerances import COUNT_ROUNDING, WEALTH_MARGIN
from pymc_universal._core import arguments, docstrings
from pymc_universal._core.sequences import ConfidenceSequence, SequentialResult
from pymc_universal._core.streams import Stream

#: The alternatives, in standard deviations of one row. Their weights follow a half-Cauchy law.
SHIFTS = 3 * 1.45 ** -np.arange(26.0)
LOG_WEIGHTS = normalised_logs(SHIFTS / (1 + (SHIFTS / 0.1) ** 2))[:, None]


@dataclass(frozen=True)
class _Counts:
    """Bets that some event has a chance, or a share of a population, above `chance`.

    The counts of `rows` and of `events` have shape (n_looks,).
    """

    chance: float
    population_size: int | None

    def log_wealth(self, rows: np.ndarray, events: np.ndarray) -> np.ndarray:
        """Return the log e-value of so many events in so many rows. It rises with the events."""
        null = self.chance
        size = self.population_size
        higher = expit(logit(null) + np.minimum(SHIFTS / math.sqrt(null * (1 - null)), 30))[:, None]
        if size is None:
            for_event = np.log(higher / null)
            for_other = np.log((1 - higher) / (1 - null))
            logs = events * for_event + (rows - events) * for_other
            return np.logaddexp.reduce(logs + LOG_WEIGHTS)
        # The most events that the null allows in the population, and each alternative's number.
        most = math.floor(size * null * (1 + COUNT_ROUNDING))
        totals = np.clip(np.ceil(size * higher), min(most + 1, size), size)
        logs = _log_ways(totals, events) + _log_ways(size - totals, rows - events)
        logs -= _log_ways(most, events) + _log_ways(size - most, rows - events)
        found = np.logaddexp.reduce(np.where(np.isnan(logs), -np.inf, logs) + LOG_WEIGHTS)
        return np.where(events > most, np.inf, found)

    def fewest_rejected(self, rows: np.ndarray, level: float) -> np.ndarray:
        """Return the least count of events that reaches `level`; `rows + 1` if none does."""
        low = np.floor(rows * self.chance) - 1
        high = rows + 1.0
        # A guess a little above the answer saves most of the bisection.
        near = np.minimum(np.ceil(low + (4 + level) * (1 + np.sqrt(rows) / 4)), rows)
        high = np.where(self.log_wealth(rows, near) >= level + WEALTH_MARGIN, near, high)
        while (high - low > 1).any():
            middle = np.maximum((low + high) // 2, 0)
            rejects = (self.log_wealth(rows, middle) >= level + WEALTH_MARGIN) & (middle > low)
            low = np.where(rejects, low, middle)
            high = np.where(rejects, middle, high)
        return high


def _log_ways(total: Any, drawn: np.ndarray) -> np.ndarray:
    """Return the log of the number of ordered draws, which is -inf if they are too many."""
    return gammaln(total + 1.0) - gammaln(np.maximum(total - drawn + 1.0, 0))


def _settings(function: str, q: Any, population_size: Any, alpha: Any) -> dict[str, Any]:
    settings = inputs.settings_of(function, alpha) | inputs.population(population_size)
    return settings | {"q": arguments.proportion("q", q)}


def _beyond(side: int, settings: dict[str, Any]) -> _Counts:
    """Return the bets on the rows that lie beyond a value, on one side."""
    return _Counts(1 - settings["q"] if side > 0 else settings["q"], settings["population_size"])


def _chunks(stream: Stream, count: int) -> list[np.ndarray]:
    times = stream.count + 1.0 + np.arange(count)
    return [times[start : start + CHUNK] for start in range(0, count, CHUNK)]


@docstrings.shared
@np.errstate(all="ignore")
def quantile_test(
    x: ArrayLike,
    value: float,
    *,
    q: float,
    alternative: str = "two-sided",
    population_size: int | None = None,
    resume: SequentialResult | None = None,
    alpha: float = 0.05,
) -> SequentialResult:
    """Test a quantile after every observation, with the right to stop at any time.

    Nothing is assumed of the distribution, which may have ties or heavy tails.

    Parameters
    ----------
    {x}
    value : float
        The null value of the quantile.
    q : float
        Which quantile, such as 0.5 for the median.
    {alternative, population_size, stream_resume, test_alpha}

    Returns
    -------
    SequentialResult
        The path of the e-value, its first crossing, and an anytime-valid p-value.

    See Also
    --------
    quantile_confidence_sequence : Intervals for the quantile.

    References
    ----------
    {quantiles}

    Examples
    --------
    >>> import numpy as np, pymc_universal as pu
    >>> seconds = np.random.default_rng(0).lognormal(size=500)
    >>> pu.quantile_test(seconds, 2.0, q=0.9, alternative="greater").reject
    True

    So more than a tenth of the requests take over two seconds.
    """
    values = inputs.observations(x, "x", may_be_empty=resume is not None)
    sides, relation = arguments.choice("alternative", alternative, ALTERNATIVES)
    value = arguments.finite("value", value)
    settings = _settings("quantile_test", q, population_size, alpha)
    stream = Stream.of(resume, settings | {"value": value, "alternative": alternative})
    values = inputs.new_rows(values, stream)
    arrays = dict(stream.arrays)
    paths = []
    for side in sides:
        name = SIDES[side]
        bets = _beyond(side, settings)
        events = np.cumsum(np.r_[arrays.get(name, 0), side * values > side * value])
        parts = [
            bets.log_wealth(rows, events[rows.astype(int) - stream.count])
            for rows in _chunks(stream, len(values))
        ]
        arrays[name] = events[-1:]
        paths.append(np.concatenate([np.zeros(0), *parts]))
    path = looks.mean_of_sides(paths)
    null = f"the {q:g}-quantile {relation} {value:g}"
    stream = stream.after(values, arrays)
    return looks.test_result(resume, path, null, "bets on ranks", stream)


@docstrings.shared
@np.errstate(all="ignore")
def quantile_confidence_sequence(
    x: ArrayLike,
    *,
    q: float,
    population_size: int | None = None,
    resume: ConfidenceSequence | None = None,
    alpha: float = 0.05,
) -> ConfidenceSequence:
    """Find nested intervals, one after every observation, that all cover a quantile.

    Nothing is assumed of the distribution, which may have ties or heavy tails.

    Parameters
    ----------
    {x}
    q : float
        Which quantile, such as 0.5 for the median.
    {population_size, stream_resume, sequence_alpha}

    Returns
    -------
    ConfidenceSequence
        The ends after every observation. Each is one of the observations, or infinite.

    See Also
    --------
    quantile_test : The test that this inverts.

    References
    ----------
    {quantiles}

    Examples
    --------
    >>> import numpy as np, pymc_universal as pu
    >>> x = np.random.default_rng(0).standard_cauchy(2000)
    >>> median = pu.quantile_confidence_sequence(x, q=0.5)
    >>> bool(-0.2 < median.lower[-1] < 0 < median.upper[-1] < 0.2)
    True
    """
    values = inputs.observations(x, "x", may_be_empty=resume is not None)
    settings = _settings("quantile_confidence_sequence", q, population_size, alpha)
    stream = Stream.of(resume, settings)
    values = inputs.new_rows(values, stream)
    arrays = dict(stream.arrays)
    ends = []
    for side, name in SIDES.items():
        bets = _beyond(side, settings)
        level = math.log(2 / alpha)
        # Below the value of this rank, too many rows lie above any value.
        times = _chunks(stream, len(values))
        ranks = [rows - bets.fewest_rejected(rows, level) + 1 for rows in times]
        bound, passed, *waiting = arrays.get(name, np.array([-np.inf, 0])).tolist()
        found, passed = _order_statistics(
            side * values, np.concatenate([[], *ranks]), bound, passed, waiting
        )
        arrays[name] = np.r_[found[-1], passed, waiting]
        ends.append(side * found[1:])
    for name, other in (("up", "down"), ("down", "up")):
        # A bound that passes the other end leaves the set empty, so no value beyond that matters.
        waiting = np.sort(arrays[name][2:])
        arrays[name] = np.r_[arrays[name][:2], waiting[waiting <= -arrays[other][0]]]
    stream = stream.after(values, arrays)
    lower, passed, *inside = arrays["up"].tolist()
    # The sample quantile; or the nearer end, if it lies outside the set.
    kept = [lower, *inside, -float(arrays["down"][0])]
    place = np.clip(math.ceil(q * stream.count) - int(passed), 0, len(kept) - 1)
    estimate = {f"{q:g}-quantile": kept[place]}
    return looks.sequence_result(resume, np.array(ends), estimate, "bets on ranks", stream)


def _order_statistics(
    x: np.ndarray, ranks: np.ndarray, bound: float, passed: float, waiting: list[float]
) -> tuple[np.ndarray, float]:
    """Return `bound`, and then the running maximum of the order statistics of these ranks.

    `passed` counts the rows that the bound has reached, and the heap `waiting` holds the others.
    """
    found = [bound]
    for value, rank in zip(x.tolist(), ranks.tolist(), strict=True):
        if value <= bound:
            passed += 1
        else:
            heapq.heappush(waiting, value)
        while passed < rank:
            bound = heapq.heappop(waiting) if waiting else math.inf
            passed += 1
        found.append(bound)
    return np.array(found), passed
