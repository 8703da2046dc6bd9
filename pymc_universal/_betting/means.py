"""Anytime-valid inference on a mean, with no model."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize

from pymc_universal._betting import inputs, looks
from pymc_universal._betting.bets import Bettor, chunks
from pymc_universal._betting.families import Family, SubGaussian
from pymc_universal._betting.inputs import ALTERNATIVES, SIDES, observations, sample
from pymc_universal._betting.results import ClosestNull, Plan
from pymc_universal._core import arguments, docstrings
from pymc_universal._core.arguments import choice
from pymc_universal._core.seeds import seeded_rng
from pymc_universal._core.sequences import ConfidenceSequence, SequentialResult
from pymc_universal._core.streams import Stream

METHODS = {"mixture": "mixture of bets", "klinf": "KLinf threshold"}
LEAST_RATE = 1e-12  # a smaller KLinf is rounding error, and the assumed mean meets the null
MAX_SIMULATED = 1e6  # rows that a plan simulates in all
MAX_LENGTH = 20_000  # rows that it simulates in one stream


@docstrings.shared
def klinf(x: ArrayLike, mean: float, *, family: Family) -> float:
    """Return the least Kullback-Leibler divergence from the data to any distribution with a mean.

    No valid test of that mean stops sooner, on average, than ``log(1 / alpha) / klinf``.

    Parameters
    ----------
    x : array_like
        The observations.
    {mean, family}

    Returns
    -------
    float
        KLinf of the empirical distribution.

    See Also
    --------
    closest_null : The distribution that attains it.

    References
    ----------
    {klinf}

    Examples
    --------
    >>> import pymc_universal as pu
    >>> round(pu.klinf([1, 1, 1, 0, 0], 0.5, family=pu.Bounded(0, 1)), 5)
    0.02014
    """
    values, weights = _empirical(sample(x, family))
    return family._solve(values, weights, family._check_mean(mean)).value


@docstrings.shared
def closest_null(x: ArrayLike, mean: float, *, family: Family) -> ClosestNull:
    """Find the distribution that attains `klinf`, and the bet that proves it.

    Parameters
    ----------
    x : array_like
        The observations.
    {mean}
    family : Bounded, MomentBound, CentredMomentBound or MomentConstraints
        What is assumed of the distribution. The KLinf of `SubGaussian` is that of a bet alone.

    Returns
    -------
    ClosestNull
        KLinf, the optimal multipliers, and the distribution with any extra mass.

    References
    ----------
    {klinf}

    Examples
    --------
    Among the laws with a mean of a half, the closest to three successes in five is a fair coin.

    >>> import pymc_universal as pu
    >>> found = pu.closest_null([1, 1, 1, 0, 0], 0.5, family=pu.Bounded(0, 1))
    >>> found.probabilities.round(3).tolist()
    [0.5, 0.5]
    """
    values, weights = _empirical(sample(x, family))
    if isinstance(family, SubGaussian):
        raise ValueError(
            "`SubGaussian` is not defined by moments, so it has no closest null. Use `klinf`."
        )
    found = family._solve(values, weights, family._check_mean(mean))
    null = f"mean = {mean:g}, for {family}"
    masses = found.probabilities, found.extra_points, found.extra_mass
    return ClosestNull(found.value, found.multipliers, values, weights, *masses, null)


@docstrings.shared
def mean_test(
    x: ArrayLike,
    mean: float,
    *,
    family: Family,
    method: str = "mixture",
    alternative: str = "two-sided",
    population_size: int | None = None,
    resume: SequentialResult | None = None,
    alpha: float = 0.05,
) -> SequentialResult:
    """Test a mean after every observation, with the right to stop at any time.

    The observations need not be independent or alike: it is enough that each, given those before
    it, is in `family` and has the null mean. As the data grow, pass the new rows with `resume`.

    Parameters
    ----------
    {x, mean, family, mean_method, alternative, population_size, stream_resume, test_alpha}

    Returns
    -------
    SequentialResult
        The path of the e-value, its first crossing, and an anytime-valid p-value.

    See Also
    --------
    mean_confidence_sequence : Intervals for the mean.
    plan_mean_test : How many observations this will need.

    References
    ----------
    {klinf}

    {betting}

    Examples
    --------
    >>> import numpy as np, pymc_universal as pu
    >>> covered = np.random.default_rng(0).random(500) < 0.8
    >>> pu.mean_test(covered, 0.9, family=pu.Bounded(0, 1), alternative="less").reject
    True
    """
    values = sample(x, family, may_be_empty=resume is not None)
    sides, relation = choice("alternative", alternative, ALTERNATIVES)
    name = choice("method", method, METHODS)
    mean = family._check_mean(mean)
    settings = inputs.settings_of("mean_test", alpha, family) | inputs.population(population_size)
    settings |= {"mean": mean, "method": method, "alternative": alternative}
    if method == "klinf" and population_size is not None:
        raise ValueError('Sampling without replacement needs `method="mixture"`.')
    stream = Stream.of(resume, settings)
    path, stream = _path(inputs.new_rows(values, stream), family, sides, stream)
    return looks.test_result(resume, path, f"mean {relation} {mean:g}, for {family}", name, stream)


def _bettor(family: Family, side: int, settings: dict[str, Any]) -> Bettor:
    if (size := settings.get("population_size")) is not None:
        return family._without_replacement(side, size)
    if "mean" in settings:
        return family._bets_against(side, settings["mean"])
    return family._bets(side)


def _states(
    bettor: Bettor, x: np.ndarray, totals: looks.Totals, side_name: str, seen: int
) -> Iterator[np.ndarray]:
    """Yield the states after each row, a chunk at a time, and leave the last in `totals`."""
    totals.setdefault(side_name, bettor.start())
    for rows in chunks(len(x), seen):
        states = bettor.after(totals[side_name], x[rows])
        yield states
        totals[side_name] = states[:, -1].copy()


@np.errstate(all="ignore")
def _path(
    x: np.ndarray, family: Family, sides: tuple[int, ...], stream: Stream
) -> tuple[np.ndarray, Stream]:
    """Return the log e-value after each new row, and the stream that has taken them in."""
    if not len(x):
        return x, stream
    mean = stream.settings["mean"]
    is_klinf = stream.settings["method"] == "klinf"
    arrays = dict(stream.arrays)
    paths = []
    for side in sides:
        name = SIDES[side]
        if is_klinf:
            path, arrays[name] = family._best_in_hindsight(x, mean, side, arrays.get(name))
        else:
            bettor = _bettor(family, side, stream.settings)
            states = _states(bettor, side * x, arrays, name, stream.count)
            path = looks.log_e_values(bettor, states, side * mean)
        is_over = np.logical_or.accumulate(family._is_ruled_out(x, mean, side))
        paths.append(np.where(is_over | arrays.get("is_over", False), np.inf, path))
    if is_klinf:
        path = np.max(paths, axis=0) - family._regret(stream.count + 1 + np.arange(len(x)))
    else:
        path = looks.mean_of_sides(paths)
    return path, stream.after(x, arrays | {"is_over": np.isposinf(path[-1:])})


@docstrings.shared
def mean_confidence_sequence(
    x: ArrayLike,
    *,
    family: Family,
    population_size: int | None = None,
    resume: ConfidenceSequence | None = None,
    alpha: float = 0.05,
) -> ConfidenceSequence:
    """Find nested intervals, one after every observation, that all cover the mean.

    Parameters
    ----------
    {x, family, population_size, stream_resume, sequence_alpha}

    Returns
    -------
    ConfidenceSequence
        The ends after every observation. Any numerical error widens them.

    References
    ----------
    {betting}

    Examples
    --------
    >>> import numpy as np, pymc_universal as pu
    >>> x = np.random.default_rng(0).beta(10, 30, size=1000)
    >>> found = pu.mean_confidence_sequence(x, family=pu.Bounded(0, 1))
    >>> bool(0.23 < found.lower[-1] < 0.25 < found.upper[-1] < 0.27)
    True
    """
    values = sample(x, family, may_be_empty=resume is not None)
    settings = inputs.settings_of("mean_confidence_sequence", alpha, family)
    settings |= inputs.population(population_size)
    stream = Stream.of(resume, settings)
    values = inputs.new_rows(values, stream)
    arrays = dict(stream.arrays)
    ends = []
    for side, name in SIDES.items():
        bettor = _bettor(family, side, settings)
        states = _states(bettor, side * values, arrays, name, stream.count)
        ends.append(side * looks.lower_bounds(bettor, states, alpha, arrays, name))
    arrays["total"] = arrays.get("total", np.zeros(1)) + values.sum()
    method = f"mixture of bets, for {family}"
    stream = stream.after(values, arrays)
    estimate = {"mean": arrays["total"].item() / stream.count}
    return looks.sequence_result(resume, np.array(ends), estimate, method, stream)


@docstrings.shared
def plan_mean_test(
    assumed: Any,
    mean: float,
    *,
    family: Family,
    method: str = "mixture",
    alternative: str = "two-sided",
    alpha: float = 0.05,
    n_sims: int = 400,
    random_seed: arguments.Seed = None,
) -> Plan:
    """Estimate how many observations `mean_test` will need.

    Parameters
    ----------
    assumed : array_like or frozen SciPy distribution
        Pilot data, or the distribution that you expect.
    {mean, family, mean_method, alternative, alpha}
    n_sims : int, default 400
        The most streams to simulate. Fewer are used when they are long.
    random_seed : int or numpy.random.Generator, optional
        Reproduces the simulations.

    Returns
    -------
    Plan
        KLinf, the lower bound ``log(1 / alpha) / KLinf``, and the expected stopping time.

    References
    ----------
    {klinf}

    Examples
    --------
    No valid test can tell a rate of 0.6 from one of 0.5 in fewer rows than this, on average.

    >>> import pymc_universal as pu
    >>> plan = pu.plan_mean_test([1, 1, 1, 0, 0], 0.5, family=pu.Bounded(0, 1), n_sims=0)
    >>> round(plan.lower_bound)
    149
    """
    alpha = arguments.proportion("alpha", alpha)
    n_sims = arguments.count("n_sims", n_sims, minimum=0)
    sides, relation = choice("alternative", alternative, ALTERNATIVES)
    name = choice("method", method, METHODS)
    rng = seeded_rng(arguments.seed(random_seed))
    values, weights = _atoms(assumed)
    values = sample(values, family)
    mean = family._check_mean(mean)
    rate = family._solve(values, weights, mean).value
    if rate < LEAST_RATE or (len(sides) == 1 and sides[0] * (weights @ values - mean) <= 0):
        raise ValueError(
            f"The assumed mean, {weights @ values:g}, meets the null, so the test would not stop."
        )
    level = -math.log(alpha)
    needed = 1.0
    if math.isfinite(rate):
        most = (level + 400) / rate
        needed = optimize.brentq(lambda n: n * rate - level - family._regret(np.array(n)), 0, most)
    times = []
    n_sims = min(n_sims, int(MAX_SIMULATED / needed)) if needed <= MAX_LENGTH else 0
    for _ in range(n_sims):
        x = np.zeros(0)
        crossed = np.zeros(0, dtype=bool)
        while not crossed.any() and len(x) < 1e3 * needed + 1e4:
            x = np.r_[x, rng.choice(values, max(len(x), int(1.5 * needed) + 8), p=weights)]
            crossed = _path(x, family, sides, Stream({"mean": mean, "method": method}))[0] >= level
        times.append(crossed.argmax() + 1 if crossed.any() else math.inf)
    null = f"mean {relation} {mean:g}, for {family}"
    return Plan(rate, level / rate, needed, np.array(times, dtype=float), alpha, null, name)


def _empirical(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct values of `x`, and their frequencies."""
    values, counts = np.unique(x, return_counts=True)
    return values, counts / counts.sum()


def _atoms(assumed: Any) -> tuple[np.ndarray, np.ndarray]:
    """Turn pilot data or a distribution into values with probabilities."""
    if not hasattr(assumed, "ppf"):
        return _empirical(observations(assumed, "assumed"))
    tail = np.geomspace(1e-10, 1e-2, 400)
    edges = np.unique(np.r_[0, tail, np.linspace(0.01, 0.99, 2000), 1 - tail, 1])
    values, codes = np.unique(assumed.ppf((edges[1:] + edges[:-1]) / 2), return_inverse=True)
    if hasattr(assumed, "pmf") and len(values) < 100:
        weights = assumed.pmf(values)
    else:
        weights = np.bincount(codes, np.diff(edges))
    return values, weights / weights.sum()
