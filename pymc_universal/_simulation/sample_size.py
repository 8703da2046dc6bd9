"""The rows or groups that give a stated power, by simulation."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pymc as pm
from scipy import optimize, special

from pymc_universal._core import arguments, docstrings
from pymc_universal._core.text import listed
from pymc_universal._simulation.size_result import SampleSize
from pymc_universal._simulation.sizes import Sizes
from pymc_universal._universal.request import Request

N_TRIED = 24  # data sets at each size, while the power is bracketed
#: For each later round, its share of the data sets, and its sizes over the best guess so far.
ROUNDS = (0.25, (0.7, 1.4)), (0.75, (0.85, 1.0, 1.15))
NEAR = 2.2  # the factor from that guess, within which the curve is fitted


@docstrings.shared
def sample_size(
    null: pm.Model | Mapping[Any, Any],
    *,
    truth: Mapping[Any, Any],
    model: pm.Model | None = None,
    power: float = 0.8,
    n_sims: int = 1000,
    max_size: int | None = None,
    method: str = "auto",
    robust: bool = True,
    groups: Any = None,
    potentials: Mapping[str, str] | None = None,
    integrate: str | Iterable[str] | None = "auto",
    alpha: float = 0.05,
    random_seed: arguments.Seed = None,
    progressbar: bool = True,
    cores: int = 1,
) -> SampleSize:
    """Find how large a study must be for `universal_test` to reject with a stated chance.

    Data sets of several sizes are drawn from the model at a given truth, with the mix of
    covariates that its rows have. So a small model of the planned design will do, with
    placeholders for its outcomes. The size counts groups if there are group effects or `groups`,
    trials if the rows are up to ten binomial totals, and otherwise rows.

    Parameters
    ----------
    {null}
    truth : dict
        A value for each of the model's parameters, other than the group effects.
    {model}
    power : float, default 0.8
        The chance of rejecting that is wanted.
    n_sims : int, default 1000
        The data sets to draw near the answer. With 1,000, its standard error is about 3%.
    max_size : int, optional
        The largest size to try. By default, that of about 100,000 rows, 2,000 groups or ten
        million trials.
    {method, robust, groups, potentials, integrate, alpha, random_seed, progressbar, cores}

    Returns
    -------
    SampleSize
        It has the `size`, its `unit` and its `error`. `summary()` and `plot()` give the curve.

    Raises
    ------
    UnsupportedModelError
        For a series, crossed groups, or a model that data cannot be drawn from.
    ValueError
        If no size reaches that power.

    See Also
    --------
    simulate_power : The power at the model's own size, or over a range of effects.

    References
    ----------
    {universal_inference}

    Examples
    --------
    >>> import numpy as np, pymc as pm, pymc_universal as pu
    >>> with pm.Model():
    ...     _ = pm.Normal("y", pm.Normal("mu"), 1, observed=np.zeros(100))
    ...     found = pu.sample_size({"mu": 0}, truth={"mu": 0.2}, n_sims=200, random_seed=1)
    >>> 150 < found.size < 250, found.unit
    (True, 'rows')
    """
    request = Request.of(
        model,
        method=method,
        robust=robust,
        groups=groups,
        potentials=potentials,
        integrate=integrate,
        alpha=alpha,
        random_seed=random_seed,
        progressbar=progressbar,
        cores=cores,
    )
    power, n_sims = arguments.proportion("power", power), arguments.count("n_sims", n_sims, 50)
    if power <= request.alpha:
        raise ValueError("`power` must be above `alpha`, which a test reaches with no data.")
    sizes = Sizes(null, request, truth)
    most = sizes.most if max_size is None else arguments.count("max_size", max_size, sizes.least)
    curve = _Curve(sizes, power, most)
    guess = curve.bracketed()
    for share, factors in ROUNDS:
        for factor in factors:
            curve.simulate(guess * factor, math.ceil(share * n_sims / len(factors)))
        guess, error = curve.crossing(guess)
    if guess > most:
        raise curve.out_of_reach()
    tried = sorted(curve.totals)
    return SampleSize(
        size=max(math.ceil(guess), sizes.least),
        error=error,
        unit=sizes.unit,
        power=power,
        sizes=np.array(tried),
        rejections=np.array([curve.rejections[each] for each in tried]),
        totals=np.array([curve.totals[each] for each in tried]),
        null=sizes.study.simulator.null.statement,
        truth=sizes.study.describe(sizes.truth),
        design=sizes.design,
        method=listed(list(sizes.methods)),
        alpha=request.alpha,
        random_seed=request.seed,
    )


class _Curve:
    """The rejections at each size that has been tried."""

    def __init__(self, sizes: Sizes, power: float, most: int) -> None:
        self.sizes, self.power, self.most = sizes, power, most
        self.rejections, self.totals = Counter[int](), Counter[int]()

    def simulate(self, size: float, count: int) -> float:
        """Draw more data sets at the nearest size that is allowed, and return the rate there."""
        size = min(max(round(size), self.sizes.least), self.most)
        numbers = range(self.totals[size], self.totals[size] + count)
        self.rejections[size] += self.sizes.rejections(size, numbers)
        self.totals[size] += count
        return self.rejections[size] / self.totals[size]

    def bracketed(self) -> float:
        """Double or halve the size until the power is passed, and return a first guess."""
        size = min(max(self.sizes.own, self.sizes.least), self.most)
        rate = self.simulate(size, N_TRIED)
        is_short = rate < self.power
        while (rate < self.power) == is_short and (is_short or size > self.sizes.least):
            if is_short and size == self.most:
                if rate < self.power / 2:
                    raise self.out_of_reach()
                break
            factor = 4 if rate < self.power / 3 else 2
            size = min(size * factor, self.most) if is_short else max(size // 2, self.sizes.least)
            rate = self.simulate(size, N_TRIED)
        return self.crossing(size * (0.7 if is_short else 1.4))[0]

    def crossing(self, guess: float) -> tuple[float, float]:
        """Return the size that has the power, and its standard error.

        Near the guess, the probit of the power is taken to be linear in the root of the size.
        """
        near = [each for each in self.totals if 1 / NEAR < each / guess < NEAR] or [*self.totals]
        rejections = np.array([self.rejections[each] for each in near])
        totals = np.array([self.totals[each] for each in near])
        wanted = special.ndtri(self.power)
        # That is the slope for a z-test. A weak prior about it keeps the fit finite.
        usual = math.log(wanted - special.ndtri(self.sizes.study.request.alpha / 2))

        def probits(logs: np.ndarray) -> np.ndarray:
            return wanted + np.exp(usual + logs[1]) * (np.sqrt(near / np.exp(logs[0]) / guess) - 1)

        def loss(logs: np.ndarray) -> float:
            z = probits(logs)
            fit = rejections @ special.log_ndtr(z) + (totals - rejections) @ special.log_ndtr(-z)
            return float(logs @ logs - fit)

        logs = optimize.minimize(loss, np.zeros(2)).x
        z, slopes = probits(logs), optimize.approx_fprime(logs, probits).reshape(-1, 2)
        weights = totals * np.exp(-(z**2) - special.log_ndtr(z) - special.log_ndtr(-z)) / 2 / np.pi
        covariance = np.linalg.inv((slopes.T * weights) @ slopes + 2 * np.eye(2))
        size = guess * math.exp(logs[0])
        return size, size * math.sqrt(covariance[0, 0])

    def out_of_reach(self) -> ValueError:
        """Word the refusal of a power that the largest size lacks."""
        size = max(self.totals)
        return ValueError(
            f"No size up to {self.most:,} {self.sizes.unit} reaches a power of {self.power:g}. "
            f"With {size:,}, the test rejected {self.rejections[size]} of {self.totals[size]} data "
            "sets. The truth is too near the null for that size, or these covariates cannot tell "
            "them apart. Raise `max_size`, or plan for a larger effect."
        )
