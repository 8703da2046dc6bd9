"""Bets that one randomised arm beats another.

Weighted by its inverse propensity, a row's residual has the mean of the residuals that all rows
would have in its arm. A drift that the arms share cancels from their difference, row by row.
A stake may depend on earlier rows and on the propensities, but never on the row's covariates.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from pymc_universal._betting import linear_bets
from pymc_universal._betting.arms.predictions import Predicted
from pymc_universal._betting.bets import Bets, Bettor, accumulate, normalised_logs, roots
from pymc_universal._betting.families import Family
from pymc_universal._betting.linear_bets import (
    CAUTION,
    SMALL_STAKES,
    ClippedBets,
    Increments,
    LinearBettor,
    SubGaussianBets,
    clipped,
)
from pymc_universal._betting.tolerances import (
    MOST_LOST,
    PAYOFF_MARGIN,
    UNSTAKED_ROWS,
    WEALTH_MARGIN,
)

HALVINGS = 44  # of the range in which a ratio's bound lies


class Rows(NamedTuple):
    """Some rows, as a comparison of a `high` arm with a `low` one sees them.

    Attributes
    ----------
    weights, chances, levels : numpy.ndarray
        Shape (2, n_rows). An arm's weight is the inverse propensity in its own rows, and else 0.
    counts, errors : numpy.ndarray
        Shape (2,), as in `Predicted`.
    """

    y: np.ndarray
    weights: np.ndarray
    chances: np.ndarray
    levels: np.ndarray
    counts: np.ndarray
    errors: np.ndarray
    predicted: Predicted

    @classmethod
    def of(
        cls,
        y: np.ndarray,
        arm: np.ndarray,
        chances: np.ndarray,
        predicted: Predicted,
        pair: list[int],
    ) -> "Rows":
        """Pick out two arms."""
        weights = (arm == np.array(pair)[:, None]) / chances[pair]
        own = predicted.levels[pair], predicted.counts[pair], predicted.errors[pair]
        return cls(y, weights, chances[pair], *own, predicted)


class _Parts(NamedTuple):
    """Two terms whose means are at most μ(high) - level and level - μ(low).

    Each has shape (n_bets, n_rows). Neither is below -1 / stakes, and nor is their sum.
    """

    high: np.ndarray
    low: np.ndarray
    levels: np.ndarray
    stakes: np.ndarray


@dataclass(frozen=True)
class _ByPayoffs:
    """For a family whose own bets have payoffs that are bounded below."""

    up: Bets
    down: Bets

    @property
    def log_weights(self) -> np.ndarray:
        return normalised_logs(np.exp(self.up.log_weights[: len(self.down.offsets)]))

    def parts(self, rows: Rows) -> _Parts:
        size = len(self.log_weights)
        adjustment = rows.predicted.adjustment
        levels = np.clip(rows.levels, self.up.lowest, -self.down.lowest)
        terms = []
        reaches = []
        for i, (side, bets) in enumerate(((1, self.up), (-1, self.down))):
            expected = bets.offsets[:size, None] + side * levels[i]
            payoffs = np.maximum(bets.payoff(side * rows.y)[:size], 0)
            residuals = payoffs - expected - side * adjustment
            terms.append(rows.weights[i] * residuals + side * adjustment)
            reaches.append((expected + rows.predicted.spread) / rows.chances[i])
        stakes = (1 - PAYOFF_MARGIN) / (np.maximum(*reaches) + rows.predicted.spread)
        return _Parts(terms[0], terms[1], levels, stakes)

    def log_payoffs(self, returns: np.ndarray) -> np.ndarray:
        return np.log1p(returns)

    def curvatures(self, worst: np.ndarray) -> np.ndarray:
        """Return ψ such that log(1 + x) >= x - ψx² for every x above -worst (Fan et al., 2015)."""
        worst = np.maximum(worst, 1e-3)
        return -(np.log1p(-worst) + worst) / worst**2


class _Studentised:
    """For outcomes with only a finite variance. The bound on the terms is only typical."""

    log_weights = linear_bets.weights_of(SMALL_STAKES)

    def parts(self, rows: Rows) -> _Parts:
        adjustment = rows.predicted.adjustment
        noise = rows.predicted.noise
        high, low = rows.weights * (rows.y - rows.levels - adjustment) + adjustment
        is_staked = noise > 0 and 2 * rows.counts.min() >= UNSTAKED_ROWS
        stakes = SMALL_STAKES[:, None] * rows.chances.min(axis=0)
        return _Parts(high, -low, rows.levels, stakes / noise if is_staked else 0 * stakes)

    def log_payoffs(self, returns: np.ndarray) -> np.ndarray:
        return linear_bets.asymptotic_log_payoffs(returns)

    def curvatures(self, worst: np.ndarray) -> np.ndarray:
        return np.full(worst.shape, 0.5)


class _Difference(LinearBettor):
    """Bets on μ(high) - μ(low), by the sum of the two parts."""

    def __init__(self, bets: _ByPayoffs | _Studentised, lowest: float) -> None:
        self.bets = bets
        self.log_weights = bets.log_weights
        self.lowest = lowest

    def _increments(self, extras: np.ndarray, rows: Rows) -> tuple[Increments, np.ndarray]:  # type: ignore[override]
        high, low, levels, stakes = self.bets.parts(rows)
        gains = self.bets.log_payoffs(stakes * (high + low)) + stakes * (levels[0] - levels[1])
        floor = np.full(len(rows.y), self.lowest)
        no_extras = np.zeros((0, len(rows.y)))
        return Increments(gains, stakes, floor), no_extras

    def lower_bounds(self, states: np.ndarray, bound: float, level: float) -> np.ndarray:
        """Start from where the boldest bet alone would reject, if there is no bound yet."""
        size = len(self.log_weights)
        alone = np.fmax((states[0] - level - 1) / states[size], -np.inf)
        starts = np.maximum(bound, np.where(states[size] > 0, alone, -np.inf))
        return roots(lambda rows, mean: self.wealth(states[:, rows], mean), starts, level)


class _ClippedDifference(LinearBettor):
    """For a bounded centred moment. Both arms are clipped alike, so any shared mean is allowed."""

    log_weights = ClippedBets.log_weights

    def __init__(self, order: float, scale: float) -> None:
        self.order = order
        self.scale = scale

    def _increments(self, extras: np.ndarray, rows: Rows) -> tuple[Increments, np.ndarray]:  # type: ignore[override]
        limits = self.scale * linear_bets.clipping_limits(self.order)
        is_staked = rows.counts.all()
        error = self.scale * (1 / np.maximum(rows.counts, 1)).sum() ** (1 - 1 / self.order)
        half = CAUTION * max(error, math.hypot(*rows.errors)) / 2
        origins = rows.levels + np.array([[-half], [half]])
        centre = clipped(np.array(half), limits)
        adjustment = np.clip(rows.predicted.adjustment, -limits, limits)
        high = rows.weights[0] * (clipped(rows.y - origins[0], limits) - centre - adjustment)
        low = rows.weights[1] * (clipped(rows.y - origins[1], limits) + centre - adjustment)
        reach = limits + centre + np.minimum(rows.predicted.spread, limits)
        stakes = is_staked * (1 - PAYOFF_MARGIN) * rows.chances.min(axis=0) / reach
        gap = origins[0] - origins[1]
        bias = linear_bets.clipping_bias(self.order, self.scale, limits)
        gains = np.log1p(stakes * (high - low)) + stakes * (gap + 2 * centre - 2 * bias)
        return Increments(gains, stakes, np.where(is_staked, gap, -np.inf)), np.zeros((0, len(gap)))


class _Ratio(Bettor):
    """Bets on (1 - s) μ(high) - s μ(low), which is 0 when the ratio is s / (1 - s).

    Each bet's log wealth is bounded below by a concave quadratic in s. The state holds its five
    sums.
    """

    lowest = 0.0

    def __init__(self, bets: _ByPayoffs | _Studentised) -> None:
        self.bets = bets

    def start(self) -> np.ndarray:
        return np.zeros(5 * len(self.bets.log_weights))

    def after(self, state: np.ndarray, rows: Rows) -> np.ndarray:  # type: ignore[override]
        high, low, levels, stakes = self.bets.parts(rows)
        stakes = stakes * (MOST_LOST if isinstance(self.bets, _ByPayoffs) else 2)
        # To give up part of a large gain is valid, and keeps its square from cancelling it.
        high = np.minimum(stakes * high, 1)
        low = np.minimum(stakes * low, 1)
        curvature = self.bets.curvatures(-np.minimum(high, low))
        sums = [high + stakes * levels[0], low - stakes * levels[1]]
        sums += [curvature * each for each in (high**2, high * low, low**2)]
        return accumulate(state, np.vstack(sums))

    def wealth(self, states: np.ndarray, mean: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        high, low, highs, both, lows = np.split(states, 5)
        rest = 1 - mean
        logs = rest * high + mean * low - rest**2 * highs - 2 * rest * mean * both - mean**2 * lows
        # A concave function is least at an end, so this holds for every smaller ratio too.
        logs = np.minimum(logs, high - highs) + self.bets.log_weights[:, None]
        return logsumexp(logs, axis=0), np.zeros(0)

    def log_wealth(self, states: np.ndarray, mean: float) -> np.ndarray:
        return self.wealth(states, np.array(mean / (1 + mean)))[0]

    def lower_bounds(self, states: np.ndarray, bound: float, level: float) -> np.ndarray:
        found = np.full(states.shape[1], bound)
        rows = np.flatnonzero(self.log_wealth(states, bound) > level + WEALTH_MARGIN)
        shares = np.zeros(len(rows))
        states = states[:, rows]
        for halving in range(1, HALVINGS if len(rows) else 0):
            tried = shares + 0.5**halving
            shares = np.where(self.wealth(states, tried)[0] > level + WEALTH_MARGIN, tried, shares)
        found[rows] = np.maximum(shares / (1 - shares), bound)
        return found


def bettor(family: Family, contrast: str) -> Bettor:
    """Return the bets on a difference or a ratio. They take `Rows`."""
    up = family._bets(1)
    down = family._bets(-1)
    if isinstance(up, ClippedBets | SubGaussianBets):
        if contrast == "ratio":
            raise ValueError(
                f"{family} does not bound the means, so it cannot bound their ratio. Use `Bounded` "
                "or `MomentBound`, or compare the differences."
            )
        return _ClippedDifference(up.order if isinstance(up, ClippedBets) else 2, up.scale)
    bets: _ByPayoffs | _Studentised = _Studentised()
    if isinstance(up, Bets) and isinstance(down, Bets):
        bets = _ByPayoffs(up, down)
    return _Ratio(bets) if contrast == "ratio" else _Difference(bets, up.lowest + down.lowest)
