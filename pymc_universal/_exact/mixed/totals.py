"""The law of binomial or Poisson counts, given the total of each group.

A constant that is added to a group's predictors does not change that law. So one is chosen that
makes the total a likely one. Fourier's formula for the chance of the total then writes the law as a
mixture, with complex weights, of laws under which the rows are independent.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special, stats

from pymc_universal._exact.regression.convolution import Statistic
from pymc_universal._exact.tolerances import MOST_ANGLES, NEGLIGIBLE_MODULUS, TOTAL_PERIOD

MAX_STEPS = 200  # toward a group's constant


@dataclass(frozen=True)
class Groups:
    """Rows that are sorted by group. No total is the least or the most that it could be.

    Attributes
    ----------
    labels, trials : numpy.ndarray
        Each row's group, and its trials or its multiple of a Poisson rate. Shape (n_rows,).
    totals : numpy.ndarray
        Shape (n_groups,).
    """

    labels: np.ndarray
    trials: np.ndarray
    totals: np.ndarray
    is_poisson: bool

    @cached_property
    def starts(self) -> np.ndarray:
        """The first row of each group."""
        return np.flatnonzero(np.diff(self.labels, prepend=-1))

    def sum(self, values: np.ndarray) -> np.ndarray:
        """Add within each group. From shape (n_rows, ...) to (n_groups, ...)."""
        return np.add.reduceat(values, self.starts)

    def centred(self, predictors: np.ndarray) -> np.ndarray:
        """Add to each group's predictors the constant at which its total is the expected one."""
        predictors = predictors - np.maximum.reduceat(predictors, self.starts)[self.labels]
        if self.is_poisson:
            expected = self.sum(self.trials * np.exp(predictors))
            return predictors + np.log(self.totals / expected)[self.labels]
        shifts = low = special.logit(self.totals / self.sum(self.trials))
        high = low - np.minimum.reduceat(predictors, self.starts)
        for number in range(MAX_STEPS):
            chances = special.expit(predictors + shifts[self.labels])
            gaps = self.totals - self.sum(self.trials * chances)
            if (is_near := np.abs(gaps) < 0.01).all():
                return predictors + shifts[self.labels]
            low, high = np.where(gaps > 0, shifts, low), np.where(gaps > 0, high, shifts)
            newton = shifts + gaps / (self.sum(self.trials * chances * (1 - chances)) + 1e-100)
            # Newton's steps can cycle inside the bracket, so every fourth one halves it.
            is_taken = (low < newton) & (newton < high) & (number % 4 < 3)
            moved = np.where(is_taken, newton, (low + high) / 2)
            shifts = np.where(is_near, shifts, moved)
        raise FloatingPointError("The predictors are too far apart.")


class GivenTotals:
    """That law at some predictors. Arrays by angle have shape (n_rows or n_groups, n_angles).

    Attributes
    ----------
    predictors : numpy.ndarray
        Centred, so that they differ from those given by a constant in each group.
    periods : numpy.ndarray
        For each group, the number of angles round the circle. A total is confused only with those
        that differ from it by a multiple of that. It is odd, since at π a factor can be 0.
    """

    def __init__(self, groups: Groups, predictors: np.ndarray) -> None:
        self.groups, self.predictors = groups, groups.centred(predictors)
        trials, totals = groups.trials[:, None], groups.totals
        if groups.is_poisson:
            rates = np.exp(self.predictors)[:, None]
            others, widest = np.ones_like(rates), np.full(len(totals), np.inf)
            self._log_scale = groups.trials @ rates[:, 0]
        else:
            rates, others = (special.expit(sign * self.predictors[:, None]) for sign in (1, -1))
            self._log_scale = groups.trials @ np.logaddexp(0, self.predictors)
            widest = np.maximum(totals, groups.sum(groups.trials) - totals) + 1
        self.rates, self.spreads = rates[:, 0], (trials * rates * others)[:, 0]
        periods = TOTAL_PERIOD[0] + TOTAL_PERIOD[1] * np.sqrt(groups.sum(self.spreads))
        self.periods = np.ceil(np.minimum(periods, widest)).astype(int) | 1

        # Each angle above 0 stands for its mirror image too.
        numbers = np.arange(min(self.periods.max(initial=1) // 2 + 1, MOST_ANGLES))
        copies = np.where(2 * numbers < self.periods[:, None], 1 + (numbers > 0), 0)
        angles = 2 * math.pi * numbers / self.periods[:, None]
        circle = np.exp(1j * angles)
        turns = circle[groups.labels]
        if groups.is_poisson:
            inverses, self._skews = 1.0, 1.0
            products = np.exp(groups.sum(trials * rates) * (circle - 1))
        else:
            factors = others + rates * turns
            inverses = 1 / factors
            self._skews = 2 * others * inverses - 1
            powers = np.power(factors, trials, out=factors, where=trials != 1)
            products = np.multiply.reduceat(powers, groups.starts)
        weights = copies * products * np.exp(-1j * angles * totals[:, None])
        self.chances = weights.real.sum(axis=1) / self.periods
        self._weights = weights / (self.chances * self.periods)[:, None]
        shifts = self.spreads[:, None] * (turns - 1) * inverses
        mean_shifts = self._mixed(shifts)
        self.means = groups.trials * self.rates + mean_shifts
        self._deviations = shifts - mean_shifts[:, None]
        self._variances = self.spreads[:, None] * turns * inverses**2

    def _mixed(self, by_row: np.ndarray) -> np.ndarray:
        return np.einsum("nk,nk->n", self._weights[self.groups.labels], by_row).real

    def _by_group(self, design: np.ndarray) -> np.ndarray:
        """Return each angle's mean of `design.T @ y`, centred: (n_groups, n_angles, n_columns)."""
        return self.groups.sum(self._deviations[..., None] * design[:, None])

    def log_density(self, y: np.ndarray) -> float:
        """Return the log chance of some counts, less a term that no predictor changes."""
        return float(y @ self.predictors - self._log_scale - np.log(self.chances).sum())

    def covariances(self, design: np.ndarray) -> np.ndarray:
        """Return that of each group's part of `design.T @ y`: (n_groups, n_columns, n_columns)."""
        means = self._by_group(design)
        weighted = design * self._mixed(self._variances)[:, None]
        within = self.groups.sum(weighted[..., None] * design[:, None])
        return within + ((means.mT * self._weights[:, None]) @ means).real

    def third_moments(self, design: np.ndarray, matrix: np.ndarray) -> np.ndarray:
        """Return E[(S · matrix S) S], where S is `design.T @ y` less its mean."""
        matrix, labels = (matrix + matrix.T) / 2, self.groups.labels
        means, own = self._by_group(design), np.sum(design @ matrix * design, axis=1)[:, None]
        pulled = means @ matrix
        squares = self.groups.sum(own * self._variances) + np.sum(pulled * means, axis=2)
        crossed = np.einsum("nkp,np->nk", pulled[labels], design)
        by_row = self._variances * (own * self._skews + 2 * crossed)
        return self._mixed(by_row + squares[labels] * self._deviations) @ design

    def characteristic(self, group: int, rows: slice, turns: np.ndarray) -> np.ndarray:
        """Return a group's mean of the product of `turns**y`, from shape (n_frequencies, size)."""
        rates, trials = self.rates[rows], self.groups.trials[rows]
        total, period = self.groups.totals[group], self.periods[group]
        if self.groups.is_poisson:
            return (turns @ (trials * rates) / (trials @ rates)) ** total
        angles = 2 * math.pi * np.arange(period) / period
        product, circle = np.ones((len(turns), period), dtype=complex), np.exp(1j * angles)
        for turn, rate, count in zip(turns.T, rates, trials.tolist(), strict=True):
            factor = np.outer(rate * turn, circle) + (1 - rate)
            product *= factor if count == 1 else factor**count
        return product @ np.exp(-1j * angles * total) / (period * self.chances[group])


@dataclass(frozen=True)
class WeightedTotal(Statistic):
    """The law of `weights @ y` less its mean, given the totals."""

    law: GivenTotals
    weights: np.ndarray

    def tilted(self, tilt: float) -> GivenTotals:
        """Return the rows' law, weighted by exp(tilt · statistic)."""
        if tilt not in self._tilted:
            self._tilted[tilt] = GivenTotals(
                self.law.groups, self.law.predictors + tilt * self.weights
            )
        return self._tilted[tilt]

    @cached_property
    def _tilted(self) -> dict[float, GivenTotals]:
        return {}

    def mean_and_variance(self, tilt: float) -> tuple[float, float]:
        """Return those under a tilt."""
        tilted = self.tilted(tilt)
        variance = tilted.covariances(self.weights[:, None]).sum()
        return self.weights @ (tilted.means - self.law.means), max(variance, 0.0)

    def cumulants(self, tilt: float) -> np.ndarray:
        """Return the cumulant generating function and three derivatives. Shape (4, 1)."""
        law, tilted = self.law, self.tilted(tilt)
        log_mean = law.log_density(law.means) - tilted.log_density(law.means)
        (third,) = tilted.third_moments(self.weights[:, None], np.eye(1))
        return np.array([log_mean, *self.mean_and_variance(tilt), third])[:, None]

    def n_nodes(self) -> int:
        """Count the angles of all the rows."""
        return int(self.law.periods[self.law.groups.labels].sum())

    def log_mode(self) -> float:
        """Return about the log chance of the likeliest outcomes."""
        law, trials = self.law, self.law.groups.trials
        if law.groups.is_poisson:
            logs = stats.poisson.logpmf(np.floor(trials * law.rates), trials * law.rates)
        else:
            modes = np.minimum(np.floor((trials + 1) * law.rates), trials)
            logs = stats.binom.logpmf(modes, trials, law.rates)
        return float(logs.sum() - np.log(law.chances).sum())

    def typical_step(self) -> float:
        """Average the change from moving one count within its group, by the variance it gives."""
        groups, spreads = self.law.groups, self.law.spreads + 1e-100
        sums = groups.sum(spreads)
        gaps = self.weights - (groups.sum(spreads * self.weights) / sums)[groups.labels]
        second, fourth = (groups.sum(spreads * gaps**power) for power in (2, 4))
        return math.sqrt(np.sum(fourth + 3 * second**2 / sums) / second.sum())

    def _characteristic(
        self, tilt: float, frequencies: np.ndarray, sizes: np.ndarray
    ) -> tuple[np.ndarray, float]:
        law, groups = self.tilted(tilt), self.law.groups
        function = np.exp(-1j * frequencies * (self.weights @ law.means))
        live, dropped = np.arange(len(frequencies)), 0.0
        ends = np.append(groups.starts[1:], len(self.weights))
        # The groups that vary most go first, since they end most frequencies.
        for group in np.argsort(-law.covariances(self.weights[:, None]).ravel()):
            rows = slice(groups.starts[group], ends[group])
            turns = np.exp(1j * np.outer(frequencies[live], self.weights[rows]))
            # At any angle, a row's modulus is at most exp(-variance · (1 - cosine)).
            spreads = law.spreads[rows]
            most = np.exp(np.abs(turns @ spreads) - spreads.sum()) / law.chances[group]
            moduli = np.abs(function[live]) * np.minimum(most, 1)
            is_kept = moduli > NEGLIGIBLE_MODULUS
            dropped += moduli[~is_kept] @ sizes[live[~is_kept]]
            function[live[~is_kept]] = 0
            live = live[is_kept]
            function[live] *= law.characteristic(group, rows, turns[is_kept])
        return function, dropped
