"""Anytime-valid inference on a mean, with no model."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize

from pymc_universal._betting.families import Family, SubGaussian
from pymc_universal._betting.results import ClosestNull, Plan
from pymc_universal._core import arguments, docstrings, ordering
from pymc_universal._core.arguments import choice
from pymc_universal._core.seeds import seeded_rng
from pymc_universal._core.text import shown
from pymc_universal._sequential.results import ConfidenceSequence, SequentialResult

#: For each alternative, the sides to bet on and the null's relation.
ALTERNATIVES = {"two-sided": ((1, -1), "="), "greater": ((1,), "≤"), "less": ((-1,), "≥")}
METHODS = {"mixture": "mixture of bets", "klinf": "KLinf threshold"}
LEAST_RATE = 1e-12  # a smaller KLinf is rounding error, and the assumed mean meets the null
MAX_SIMULATED, MAX_LENGTH = 1e6, 20_000  # rows that a plan simulates in all, and in one stream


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
    Honda and Takemura (2010), and Agrawal, Juneja and Koolen (2021), for KLinf.

    Examples
    --------
    >>> import pymc_universal as pu
    >>> round(pu.klinf([1, 1, 1, 0, 0], 0.5, family=pu.Bounded(0, 1)), 5)
    0.02014
    """
    values, counts = np.unique(sample(x, family), return_counts=True)
    return family._solve(values, counts / counts.sum(), family._check_mean(mean)).value


@docstrings.shared
def closest_null(x: ArrayLike, mean: float, *, family: Family) -> ClosestNull:
    """Find the distribution that attains `klinf`, and the bet that proves it.

    Parameters
    ----------
    x : array_like
        The observations.
    {mean}
    family : Bounded, MomentBound or MomentConstraints
        What is assumed of the distribution. The KLinf of `SubGaussian` is that of a bet alone.

    Returns
    -------
    ClosestNull
        KLinf, the optimal multipliers, and the distribution with any extra mass.
    """
    values, counts = np.unique(sample(x, family), return_counts=True)
    if isinstance(family, SubGaussian):
        raise ValueError(
            "`SubGaussian` is not defined by moments, so it has no closest null. Use `klinf`."
        )
    weights = counts / counts.sum()
    found = family._solve(values, weights, family._check_mean(mean))
    null = f"mean = {mean:g}, for {family}"
    return ClosestNull(
        found.value,
        found.multipliers,
        values,
        weights,
        found.probabilities,
        found.extra_points,
        found.extra_mass,
        null,
    )


@docstrings.shared
def mean_test(
    x: ArrayLike,
    mean: float,
    *,
    family: Family,
    method: str = "mixture",
    alternative: str = "two-sided",
    alpha: float = 0.05,
) -> SequentialResult:
    """Test a mean after every observation, with the right to stop at any time.

    The observations need not be independent or alike: it is enough that each, given those before
    it, is in `family` and has the null mean. Call it again on the longer data as they grow.

    Parameters
    ----------
    x : array_like
        The observations, in order of arrival.
    {mean, family}
    method : {"mixture", "klinf"}, default "mixture"
        Average the wealth of fixed bets, or compare ``n * KLinf`` with a threshold. The first
        usually stops sooner.
    alternative : {"two-sided", "greater", "less"}, default "two-sided"
        With "greater", the null is that the mean is at most `mean`.
    alpha : float, default 0.05
        The chance of ever rejecting a true null.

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
    Honda and Takemura (2010), and Agrawal, Juneja and Koolen (2021), for KLinf.

    Examples
    --------
    >>> import numpy as np, pymc_universal as pu
    >>> covered = np.random.default_rng(0).random(500) < 0.8
    >>> pu.mean_test(covered, 0.9, family=pu.Bounded(0, 1), alternative="less").reject
    True
    """
    alpha, values = arguments.proportion("alpha", alpha), in_order(x, family)
    sides, relation = choice("alternative", alternative, ALTERNATIVES)
    name, mean = choice("method", method, METHODS), family._check_mean(mean)
    path = _path(values, mean, family, method, sides)
    return SequentialResult(
        np.arange(1, len(path) + 1), path, alpha, f"mean {relation} {mean:g}, for {family}", name
    )


@np.errstate(all="ignore")
def _path(
    x: np.ndarray, mean: float, family: Family, method: str, sides: tuple[int, ...]
) -> np.ndarray:
    if method == "klinf":
        return family._threshold_path(x, mean, sides)
    paths = [family._wealth(x, mean, side) for side in sides]
    return np.logaddexp.reduce(paths) - math.log(len(sides))


def mean_confidence_sequence(
    x: ArrayLike, *, family: Family, alpha: float = 0.05
) -> ConfidenceSequence:
    """Find nested intervals, one after every observation, that all cover the mean.

    Parameters
    ----------
    x : array_like
        The observations, in order of arrival.
    family : Bounded, MomentBound, SubGaussian or MomentConstraints
        What is assumed of the distribution.
    alpha : float, default 0.05
        The chance that any interval ever misses.

    Returns
    -------
    ConfidenceSequence
        The ends after every observation. Any numerical error widens them.

    Examples
    --------
    >>> import numpy as np, pymc_universal as pu
    >>> x = np.random.default_rng(0).beta(10, 30, size=1000)
    >>> found = pu.mean_confidence_sequence(x, family=pu.Bounded(0, 1))
    >>> bool(0.23 < found.lower[-1] < 0.25 < found.upper[-1] < 0.27)
    True
    """
    alpha, values = arguments.proportion("alpha", alpha), in_order(x, family)
    with np.errstate(all="ignore"):
        lower, upper = (
            side * family._bets(side).lower_bounds(side * values, math.log(2 / alpha))
            for side in (1, -1)
        )
    return sequence(lower, upper, alpha, "mean", f"mixture of bets, for {family}")


def sequence(
    lower: np.ndarray, upper: np.ndarray, alpha: float, label: str, method: str
) -> ConfidenceSequence:
    """Record bounds at every observation. Once they have crossed, the set is empty."""
    lower, upper = np.where(lower > upper, np.nan, [lower, upper + 0.0])
    pieces = np.array([[lower[-1], upper[-1]]]) if lower[-1] <= upper[-1] else np.zeros((0, 2))
    return ConfidenceSequence(
        np.arange(1, len(lower) + 1), lower, upper, alpha, (label,), (pieces,), method
    )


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
    {mean, family}
    method : {"mixture", "klinf"}, default "mixture"
        Average the wealth of fixed bets, or compare ``n * KLinf`` with a threshold.
    alternative : {"two-sided", "greater", "less"}, default "two-sided"
        With "greater", the null is that the mean is at most `mean`.
    {alpha}
    n_sims : int, default 400
        The most streams to simulate. Fewer are used when they are long.
    random_seed : int or numpy.random.Generator, optional
        Reproduces the simulations.

    Returns
    -------
    Plan
        KLinf, the lower bound ``log(1 / alpha) / KLinf``, and the expected stopping time.
    """
    alpha = arguments.proportion("alpha", alpha)
    n_sims = arguments.count("n_sims", n_sims, minimum=0)
    sides, relation = choice("alternative", alternative, ALTERNATIVES)
    name, rng = choice("method", method, METHODS), seeded_rng(arguments.seed(random_seed))
    values, weights = _atoms(assumed)
    values, mean = sample(values, family), family._check_mean(mean)
    rate = family._solve(values, weights, mean).value
    if rate < LEAST_RATE or (len(sides) == 1 and sides[0] * (weights @ values - mean) <= 0):
        raise ValueError(
            f"The assumed mean, {weights @ values:g}, meets the null, so the test would not stop."
        )
    level = -math.log(alpha)
    needed = 1.0
    if math.isfinite(rate):
        needed = optimize.brentq(
            lambda n: n * rate - level - family._regret(np.array(n)), 0, (level + 400) / rate
        )
    times = []
    n_sims = min(n_sims, int(MAX_SIMULATED / needed)) if needed <= MAX_LENGTH else 0
    for _ in range(n_sims):
        x, crossed = np.zeros(0), np.zeros(0, dtype=bool)
        while not crossed.any() and len(x) < 1e3 * needed + 1e4:
            x = np.r_[x, rng.choice(values, max(len(x), int(1.5 * needed) + 8), p=weights)]
            crossed = _path(x, mean, family, method, sides) >= level
        times.append(crossed.argmax() + 1 if crossed.any() else math.inf)
    null = f"mean {relation} {mean:g}, for {family}"
    return Plan(rate, level / rate, needed, np.array(times, dtype=float), alpha, null, name)


def _atoms(assumed: Any) -> tuple[np.ndarray, np.ndarray]:
    """Turn pilot data or a distribution into values with probabilities."""
    if not hasattr(assumed, "ppf"):
        values, counts = np.unique(_checked(assumed, "assumed"), return_counts=True)
        return values, counts / counts.sum()
    tail = np.geomspace(1e-10, 1e-2, 400)
    edges = np.unique(np.r_[0, tail, np.linspace(0.01, 0.99, 2000), 1 - tail, 1])
    values, codes = np.unique(assumed.ppf((edges[1:] + edges[:-1]) / 2), return_inverse=True)
    if hasattr(assumed, "pmf") and len(values) < 100:
        weights = assumed.pmf(values)
    else:
        weights = np.bincount(codes, np.diff(edges))
    return values, weights / weights.sum()


def sample(x: Any, family: Family, name: str = "x") -> np.ndarray:
    """Read observations, and check them against a family."""
    if not isinstance(family, Family):
        raise TypeError(
            "`family` must be one such as `Bounded(0, 1)` or `MomentBound(2, 100)`, "
            f"not {shown(family)}."
        )
    values = _checked(x, name)
    if len(outside := np.flatnonzero(family._outside(values))):
        at = outside[0]
        raise ValueError(f"`{name}` has the value {values[at]} at position {at}, outside {family}.")
    return values


def in_order(x: Any, family: Family, name: str = "x") -> np.ndarray:
    """Read observations whose order matters."""
    values = sample(x, family, name)
    if ordering.sorted_rows(values):
        raise ValueError(ordering.refusal(name))
    return values


def _checked(x: Any, name: str) -> np.ndarray:
    values = arguments.floats(f"`{name}`", x)
    if values.ndim != 1 and values.shape[1:] != (1,):
        raise ValueError(
            f"`{name}` must be one column of observations, but has shape {values.shape}."
        )
    values = values.ravel()
    if not len(values):
        raise ValueError(f"`{name}` is empty.")
    if not np.isfinite(values).all():
        at = np.isfinite(values).argmin()
        raise ValueError(f"`{name}` has the value {values[at]} at position {at}. Drop it.")
    return values
