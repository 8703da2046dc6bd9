"""A random-effects t statistic for sparse tables, in closed form, for many sets of events at once.

Validity: any function of the events would do. This one is chosen so that its law changes little
with the baselines and the spread.
"""

from typing import NamedTuple

import numpy as np

from pymc_universal._exact.studies.model import Studies

#: The information at which a study's estimate is half its score's and half its own log odds ratio.
HALF_WAY = 4.0
#: The standard errors that are added to the estimate of τ² in the weights, to make them more even.
CAUTION = 2.0
FEWEST_DEGREES, TINY = 0.5, 1e-9


class Fit(NamedTuple):
    """For each set: δ, Hartung and Knapp's error and its effective degrees of freedom, and τ."""

    contrast: np.ndarray
    error: np.ndarray
    degrees: np.ndarray
    spread: np.ndarray

    def z(self, contrast: float) -> np.ndarray:
        """Return about the z-score of the t statistic, by Wallace's formula."""
        t = (self.contrast - contrast) / self.error
        return np.sign(t) * np.sqrt(self.degrees * np.log1p(t**2 / self.degrees))


class Tables(NamedTuple):
    """Each study of each set of events. An array has shape (n_sets, n_studies).

    Attributes
    ----------
    pooled : numpy.ndarray
        Mantel and Haenszel's estimate of δ. Shape (n_sets, 1).
    deviations, informations : numpy.ndarray
        A study's own estimate less that, and its precision. Both are 0 if it has no events.
    levels, slopes : numpy.ndarray
        The log odds of an event in either arm, and its slope along the study's effect.
    evenness : numpy.ndarray or float
        The slope of the log information along the level.
    """

    pooled: np.ndarray
    deviations: np.ndarray
    informations: np.ndarray
    levels: np.ndarray
    slopes: np.ndarray
    evenness: np.ndarray | float

    def _kept(self, variance: np.ndarray | float) -> np.ndarray:
        """Return the share of each study's information that is left, given τ²."""
        return 1 / (1 + variance * self.informations)

    def _effects(self, variance: np.ndarray | float) -> np.ndarray:
        """Predict the change that each study's own effect makes to its level."""
        return self.slopes * self.deviations * (1 - self._kept(variance))

    def baselines(self, spread: float) -> np.ndarray:
        """Estimate each study's level without its effect, given τ."""
        return self.levels - np.clip(self._effects(spread**2), -10, 10)

    def heterogeneity(self, spread: float) -> np.ndarray:
        """Return the log of Cochran's Q, with the weights that some τ gives. Shape (n_sets,)."""
        return np.log(
            _fitted(self.deviations, self.informations * self._kept(spread**2))[1] + 0.01
        )[:, 0]

    def _variance(self, before: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
        """Return DerSimonian and Laird's τ², with an earlier one's weights; and its error."""
        kept = self._kept(before) * (self.informations > 0)
        weights = kept * self.informations
        total, squares = _sum(weights) + TINY, _sum(weights**2)
        expected = _sum(kept) - _sum(weights * kept) / total
        excess = np.maximum(_fitted(self.deviations, weights)[1] - expected, 0)
        return excess / (total - squares / total + TINY), np.sqrt(2 / (squares + TINY))

    def fit(self) -> Fit:
        """Fit each set."""
        variance, error = self._variance(self._variance(0.0)[0])
        cautious = variance + CAUTION * error
        # A large effect brings more events, and with them more weight. That part is taken off.
        changes = np.clip(self.evenness * self._effects(cautious), -3, 3)
        informations = self.informations * np.exp(-changes)
        weights = informations / (1 + cautious * informations)
        mean, total = _fitted(self.deviations, weights)[0], _sum(weights) + TINY
        shares = weights / total
        by_model = _sum(shares**2 * (variance + 1 / (self.informations + TINY)))
        own = self.informations * self._kept(variance)
        degrees = np.maximum(_sum(self.informations > 0) - 1, 1)
        inflation = np.maximum(_fitted(self.deviations, own)[1] / degrees, 1)
        error = np.sqrt(by_model * inflation + TINY)
        effective = np.maximum(1 / (_sum(shares**2) + TINY) - 1, FEWEST_DEGREES)
        parts = self.pooled + mean, error, np.minimum(effective, degrees), np.sqrt(variance)
        return Fit(*(each[:, 0] for each in parts))


def _sum(values: np.ndarray) -> np.ndarray:
    return values.sum(axis=1, keepdims=True)


def _fitted(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each weighted mean, and the weighted sum of squares about it."""
    products = weights * values
    mean = _sum(products) / (_sum(weights) + TINY)
    return mean, np.maximum(_sum(products * values) - mean * _sum(products), 0)


def tabulated(studies: Studies, events: np.ndarray) -> Tables:
    """Compare each table with the one that has its margins and the pooled odds ratio.

    `events` has shape (2, n_sets, n_studies).
    """
    sizes, (first, second) = studies.sizes, events.astype(float)
    totals, rest = first + second, sizes[:, None] - events * (not studies.is_poisson)
    factors = np.exp(studies.offsets)
    scale = sizes[0] + sizes[1] * factors
    pooled = (_sum(second * rest[0] / scale) + 0.1) / (
        _sum(first * rest[1] * factors / scale) + 0.1
    )
    odds = pooled * factors
    if studies.is_poisson:
        fitted = totals * odds * sizes[1] / (sizes[0] + odds * sizes[1])
        cells = [(second, fitted, 1), (first, totals - fitted, -1)]
        levels, evenness = np.log(totals + 0.5), 1.0
    else:
        # Cornfield's quadratic, in the form that keeps its digits at an odds ratio of 1.
        middle, last = sizes[0] - totals + odds * (sizes[1] + totals), odds * sizes[1] * totals
        root = np.sqrt(np.maximum(middle**2 + 4 * (1 - odds) * last, 0))
        fitted = 2 * last / (middle + root + TINY)
        cells = [(second, fitted, 1), (first, totals - fitted, -1)]
        cells += [(rest[1], sizes[1] - fitted, -1), (rest[0], sizes[0] - totals + fitted, 1)]
        chances = (totals + 0.5) / (sizes.sum(axis=0) + 1)
        levels, evenness = np.log(chances / (1 - chances)), 1 - 2 * chances
    variances = sum(1 / np.maximum(expected, TINY) for _, expected, _ in cells)
    informations = np.where(variances < 1e-3 / TINY, 1 / variances, 0.0)
    # Peto's estimate has no bias where events are few, and the log has little where they are many.
    logs = sum(sign * np.log((seen + 0.5) / (expected + 0.5)) for seen, expected, sign in cells)
    mixed = (informations * logs + HALF_WAY * (second - fitted) * variances) / (
        informations + HALF_WAY
    )
    slopes = studies.shares + fitted / np.maximum(totals, TINY)
    return Tables(
        np.log(pooled), mixed * (informations > 0), informations, levels, slopes, evenness
    )
