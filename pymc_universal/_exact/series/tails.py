"""The exact tail of a t statistic at each ρ, by simulating the series forward, and its supremum.

Given ρ and the entry's value, the model is a Normal linear one. So given the fit of its other
coefficients and the length of its residuals, their direction is uniform, whatever β and σ are.
Each direction that is drawn gives a series, which is refitted. The observed series is ranked among
those, and only ρ is left to search.

The statistic is t, plus a penalty if the refit shows that the member's ρ is wrong. Without that,
the heavy tail at a unit root would count for every series.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from scipy import optimize, signal, special, stats

from pymc_universal._core.guarantees import Guarantee
from pymc_universal._core.seeds import TRIALS, seeded_rng
from pymc_universal._exact.sandwich import Widening
from pymc_universal._exact.series.model import Series
from pymc_universal._exact.tolerances import (
    END_MARGIN,
    EVALUATIONS,
    FURTHER_VALUES,
    NEAR_MISS,
    NEAR_UNIT_ROOT,
    RADII,
    RANK_MARGIN,
    TAIL_SHARE,
    TIE,
)
from pymc_universal._invariant.regression import project_out

#: The chance, in a long series, that a true ρ is penalised; and the penalty per standard error.
PENALISED, PENALTY = 0.1, 0.5
RIDGE = 1e-12  # relative, which keeps the lags of an explosive draw invertible
FARTHEST = 1e3  # standard errors from the estimate, beyond which an interval has no end
MAX_ROUNDS = 8  # of testing an end, and moving it outward


@dataclass(frozen=True)
class SeriesTails:
    """The tests of one coefficient or contrast, `offset + slopes @ coefficients`."""

    series: Series
    offset: float
    slopes: np.ndarray
    n_draws: int
    seed: int
    guarantee: ClassVar[Guarantee] = "searched"
    is_confined: ClassVar[bool] = True

    @cached_property
    def _fitted(self) -> tuple[float, float]:
        (estimate,), (error,) = self.series.residuals.fit.estimates(self.slopes[None])
        return self.offset + float(estimate), float(error)

    @property
    def estimate(self) -> float:
        """The least-squares estimate."""
        return self._fitted[0]

    @cached_property
    def _weights(self) -> np.ndarray:
        """Those of the rows in the estimate, were ρ known. Shape (n_rows,)."""
        others, slopes = self.series.others, np.delete(self.slopes, self.series.places)
        return others.basis @ others.loadings(slopes[None])[0]

    @cached_property
    def _directions(self) -> np.ndarray:
        """Uniform directions of a member's residuals. Shape (n_draws, n_rows)."""
        noise = seeded_rng(self.seed, TRIALS).standard_normal((len(self.series.y), self.n_draws))
        residuals = self._residuals(noise, self._weights @ noise)
        return np.ascontiguousarray((residuals / np.linalg.norm(residuals, axis=0)).T)

    def _residuals(self, values: np.ndarray, errors: np.ndarray) -> np.ndarray:
        """Fit X to some values, with the entry held off its estimates by some errors."""
        weights = self._weights
        held = np.multiply.outer(weights, errors) / (weights @ weights) if weights.any() else 0.0
        return project_out(values, self.series.others.basis) + held

    @cached_property
    def _plane(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The estimate of ρ, its slope along the entry, and a root of its covariance given that."""
        fit = self.series.residuals.fit
        selection = np.eye(len(self.slopes))[self.series.places]
        own, loadings = fit.loadings(self.slopes[None])[0], fit.loadings(selection)
        drift = loadings @ own / (own @ own)
        axes, lengths, _ = np.linalg.svd(loadings - np.outer(drift, own), full_matrices=False)
        n_free = len(selection) - (not self._weights.any())
        return fit.estimates(selection)[0], drift, fit.sigma * (axes * lengths)[:, :n_free]

    @cached_property
    def _allowed(self) -> float:
        """The standard errors by which a refit may miss the member's ρ with no penalty."""
        n_free, degrees = self._plane[2].shape[1], self.series.residuals.fit.degrees
        return math.sqrt(n_free * stats.f.isf(PENALISED, n_free, degrees)) if n_free else math.inf

    @np.errstate(all="ignore")
    def _excesses(self, value: float, rho: np.ndarray, side: int) -> np.ndarray:
        """Return each draw's statistic at a member, less the observed one. Shape (n_draws,)."""
        series, weights, basis = self.series, self._weights, self.series.others.basis
        columns, own_slopes = series.design[:, series.places], self.slopes[series.places]
        filtered = series.y - columns @ rho
        observed = self._residuals(
            filtered, weights @ filtered + own_slopes @ rho + self.offset - value
        )
        length = np.linalg.norm(observed)
        # The observed series is the last, so that it goes through the very same function.
        errors = np.r_[length * self._directions, observed[None]]
        polynomial = np.eye(1, 1 + max(lag.rows for lag in series.lags.values()))[0]
        for lag, coefficient in zip(series.lags.values(), rho, strict=True):
            polynomial[lag.rows] = -lag.gain * coefficient
        changes = signal.lfilter([1.0], polynomial, errors - observed)

        # Each series' lags. X's part of the observed ones is left out, since it could cost digits.
        lags = np.tile(project_out(columns, basis).T, (len(errors), 1, 1))
        for j, lag in enumerate(series.lags.values()):
            lags[:, j, lag.rows :] += lag.gain * changes[:, : -lag.rows]
        flat, shape = lags.reshape(-1, len(observed)), (*lags.shape[:2], -1)
        lags_on_x, errors_on_x = (flat @ basis).reshape(shape), errors @ basis
        gram = np.einsum("dit,djt->dij", lags, lags)
        gram = gram * (1 + RIDGE * np.eye(len(rho))) - lags_on_x @ lags_on_x.mT
        products = np.einsum("dit,dt->di", lags, errors)
        products -= np.einsum("dip,dp->di", lags_on_x, errors_on_x)
        slopes = own_slopes - weights @ columns - (flat @ weights).reshape(shape[:2])

        misses, leverages = np.linalg.solve(gram, np.stack([products, slopes], axis=2)).T
        explained = np.sum(errors_on_x**2, axis=1) + np.sum(products.T * misses, axis=0)
        variances = (length**2 - explained) / series.residuals.fit.degrees
        t = errors @ weights + np.sum(slopes.T * misses, axis=0)
        t /= np.sqrt(variances * (weights @ weights + np.sum(slopes.T * leverages, axis=0)))
        distances = np.sqrt(np.maximum(explained / variances - t**2, 0))
        statistics = side * t + PENALTY * np.maximum(distances - self._allowed, 0)
        # A refit that fails counts against rejection.
        return np.nan_to_num(statistics[:-1] - statistics[-1], nan=np.inf)

    def _rho(self, value: float, steps: np.ndarray) -> np.ndarray:
        """Move ρ some standard errors from its fit, given the entry's value."""
        fitted, drift, root = self._plane
        return fitted + drift * (value - self.estimate) + root @ steps

    def _log_count(self, value: float, steps: np.ndarray, side: int) -> float:
        """Count the draws that reach the observed statistic, and in part those that nearly do."""
        excesses = self._excesses(value, self._rho(value, steps), side)
        return float(special.logsumexp(np.minimum(excesses / NEAR_MISS, 0)))

    def _p_value(self, log_count: float, n_sides: int) -> float:
        count = math.exp(log_count)
        count += RANK_MARGIN * math.sqrt(count + 1)
        return n_sides * (1 + count) / (1 + self.n_draws) / TAIL_SHARE

    def _candidates(self, value: float) -> list[np.ndarray]:
        """List steps of ρ: along each axis, and about the nearest unit root."""
        root = self._plane[2]
        axes = self._allowed * np.eye(root.shape[1])
        found = [
            np.zeros(len(axes)),
            *(radius * each for radius in RADII for each in (*axes, *-axes)),
        ]
        gains = np.array([lag.gain for lag in self.series.lags.values()])
        slopes = gains @ root
        if slopes.any():
            gap, length = 1 - gains @ self._rho(value, found[0]), np.linalg.norm(slopes)
            # The tail is heaviest there, in a peak about 1 / n_rows wide.
            gaps = gap - np.array(NEAR_UNIT_ROOT) / len(self.series.y)
            found += [each * slopes / length for each in (*gaps / length, self._allowed)]
        return found

    def _highest(self, value: float, side: int) -> tuple[float, np.ndarray]:
        """Search the null for the highest log count. Return too its steps of ρ."""
        tried = self._candidates(value)
        logs = [self._log_count(value, each, side) for each in tried]
        highest, best = max(logs), tried[np.argmax(logs)]
        if size := len(best):
            simplex = best + np.r_[np.zeros((1, size)), 0.3 * np.eye(size)]
            options = dict(
                initial_simplex=simplex, maxfev=EVALUATIONS * size**1.5, xatol=0.1, fatol=0.02
            )
            found = optimize.minimize(
                lambda steps: -self._log_count(value, steps, side),
                best,
                method="Nelder-Mead",
                options=options,
            )
            highest, best = -found.fun, found.x
        further = value - side * self._fitted[1] * np.array(FURTHER_VALUES)
        return max(highest, *(self._log_count(each, best, side) for each in further)), best

    def p_value(self, value: float, side: int, n_sides: int) -> float:
        """Test the null that the entry is not beyond `value` on this side."""
        if side * (self.estimate - value) <= 0:
            return 1.0
        return self._p_value(self._highest(value, side)[0], n_sides)

    def p_value_at(self, natural: np.ndarray, side: int, n_sides: int) -> float:
        """Test one member of the model."""
        value = self.offset + self.slopes @ (natural - self.series.origin)
        excesses = self._excesses(value, natural[self.series.places], side)
        own = n_sides * float(1 + np.sum(excesses >= -TIE)) / (1 + self.n_draws) / TAIL_SHARE
        if np.isinf(excesses).any():
            # An explosive member's draws overflow. The test of the whole null is a test of it too.
            return min(own, self.p_value(value, side, n_sides))
        return own

    def end(self, level: float, side: int) -> float:
        """Move an end outward until its least favourable ρ is rejected, and then search again."""

        def value(t: float) -> float:
            return self.estimate - side * t * self._fitted[1]

        def excess(t: float) -> float:
            return math.log(self._p_value(self._log_count(value(t), steps, side), 2) / level)

        if self._p_value(-math.inf, 2) >= level:
            return -side * math.inf
        t = -float(special.ndtri(level / 2))
        steps = self._highest(value(t), side)[1]
        for number in range(MAX_ROUNDS):
            near, far = (t, 1.3 * t) if excess(t) > 0 else (t if number else 0.0, t)
            while excess(far) > 0:
                near, far = far, 2 * far
                if far > FARTHEST:
                    return -side * math.inf
            if excess(near) > 0:
                far = optimize.brentq(excess, near, far, xtol=END_MARGIN / 2)
            t = far + 2 * END_MARGIN * 2**number
            log_count, steps = self._highest(value(t), side)
            if self._p_value(log_count, 2) <= level:
                return value(t)
        return -side * math.inf

    def widening(self) -> Widening | None:
        """Return the sandwich's test, if the data call for it."""
        residuals = self.series.residuals
        loadings = residuals.fit.sigma * residuals.fit.loadings(self.slopes[None])
        spread = residuals.sandwich.spread(loadings.T)
        return Widening(self.estimate, spread) if spread else None
