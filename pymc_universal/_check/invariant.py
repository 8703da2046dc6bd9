"""The check of a Normal linear model, at no cost for its coefficients and with no split.

The residuals' direction has one law under the whole model. Each e-value is its density under some
departure, over that law's: a Bayes factor with flat priors on the coefficients and on log σ. Where
that has no closed form it is estimated without bias, which keeps its mean at 1.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from pymc_universal._check import serial
from pymc_universal._check.features import Features
from pymc_universal._check.method import Direction
from pymc_universal._core import evalues
from pymc_universal._invariant import bayes_factor, linear_nulls
from pymc_universal._invariant.regression import LinearNull, project_out, span
from pymc_universal._likelihood.outcome import Outcome
from pymc_universal._model.prepare.comparison import Comparison

SPLIT_SHARE = 0.15  # of each direction's e-value, which the split test keeps
MIN_DEGREES = 5
#: The prior scale of a trend or a spread, in standard errors, and at most in a row's own.
PRIOR_ERRORS, WIDEST_PRIOR = 6.0, 0.5
STUDENT_SHARE = 0.75  # of the tails' e-value; the rest is for a shape that may be lighter too
DIFFERENCE = 1e-3
DRAWS, MOST_TERMS = 512, 2_000_000  # of an estimate, and at most over all its draws
TERMS_AT_ONCE = 50_000  # over the draws that are evaluated together, which bounds the memory
HALF_LOG_2PI = math.log(2 * math.pi) / 2

#: From residuals, and some settings that have standard Normal priors, to log-densities.
Shape = Callable[..., np.ndarray]


def _normal(t: np.ndarray) -> np.ndarray:
    return -(t**2) / 2 - HALF_LOG_2PI


def _student(t: np.ndarray, setting: np.ndarray) -> np.ndarray:
    nu = np.exp(np.clip(1.6 + 0.8 * setting, -3, 12))
    # The scale is chosen so that the information about it hardly changes with the degrees.
    squared = (nu + 0.8) / (nu + 3)
    constant = special.betaln(nu / 2, 0.5) + np.log(nu * squared) / 2
    return -constant - (nu + 1) / 2 * np.log1p(t**2 / (nu * squared))


def _sinh_arcsinh(t: np.ndarray, skew: np.ndarray | float, tails: np.ndarray | float) -> np.ndarray:
    power = np.exp(-0.4 * tails)
    shift = 0.5 * skew
    stretch = np.cosh(shift) * power**0.35
    t = t * stretch + 1.3 * np.sinh(shift)
    angle = power * np.arcsinh(t) - shift
    return _normal(np.sinh(angle) / power) + np.log(stretch * np.cosh(angle) / np.hypot(1, t))


def _two_modes(t: np.ndarray, share: np.ndarray, gap: np.ndarray) -> np.ndarray:
    weight = special.expit(share)
    between = special.expit(1.2 * gap + 1.2)
    apart = np.sqrt(between / (weight * (1 - weight)))
    width = np.sqrt(1 - between)
    return np.logaddexp(
        np.log(weight / width) + _normal((t + apart * (1 - weight)) / width),
        np.log((1 - weight) / width) + _normal((t - apart * weight) / width),
    )


#: For each kind of shape: the weight, the density and the number of settings of its families.
SHAPES: dict[str, list[tuple[float, Shape, int]]] = {
    "tails": [
        (STUDENT_SHARE, _student, 1),
        (1 - STUDENT_SHARE, lambda t, s: _sinh_arcsinh(t, 0, s), 1),
    ],
    "skew": [(1.0, lambda t, s: _sinh_arcsinh(t, s, 0), 1)],
    "modes": [(1.0, _two_modes, 2)],
}


def linear_model(comparison: Comparison) -> LinearNull | None:
    """Return the model as a Gaussian linear null, if it is one with residuals enough to check."""
    likelihood = comparison.alternative
    if likelihood.ordered or comparison.smoother or len(likelihood.outcomes) > 1:
        return None
    try:
        null = linear_nulls.distributions(comparison.null)
    except linear_nulls.NotLinear:
        return None
    return null if null.degrees >= MIN_DEGREES else None


@np.errstate(all="ignore")
def log_e_values(
    null: LinearNull, outcome: Outcome, directions: Sequence[Direction], rng: np.random.Generator
) -> np.ndarray:
    """Return each direction's log e-value."""
    white = null.whitened(outcome.values.ravel())
    residuals = null.residuals(white)
    ones = np.ones((len(white), 1))
    # Under the model, the fitted mean is independent of the residuals, so it is a fixed covariate.
    fitted = null.offset + null.weights * null.fitted(white)
    scale = min(PRIOR_ERRORS / math.sqrt(len(white)), WIDEST_PRIOR)
    nothing = ones[:, :0]
    # A shape has a location and a scale of its own, unless the model can supply them.
    location = ones * WIDEST_PRIOR if span(ones, beyond=null.columns).size else nothing
    spread = nothing if null.scaled else ones * WIDEST_PRIOR
    found = []
    for direction in directions:
        columns = ones * scale
        along = direction.along
        if along is not None:
            values = along.at(outcome) if along.values.size else fitted
            features = Features.fit(values, along.categorical, nothing, direction.basis_size)
            columns = features(values, nothing) * features.spread * 2 * scale
        if direction.kind in ("level", "trend"):
            found.append(_against_trend(null, residuals, columns))
        elif direction.kind == "serial":
            found.append(serial.log_bayes_factor(null, outcome, residuals))
        elif direction.kind in SHAPES:
            logs = [
                math.log(weight)
                + _BayesFactor(null, residuals, location, spread, shape, count).estimate(rng)
                for weight, shape, count in SHAPES[direction.kind]
            ]
            found.append(np.logaddexp.reduce(logs))
        elif direction.kind == "dispersion" and null.scaled:
            found.append(0.0)  # The model has every constant scale already.
        else:
            factor = _BayesFactor(null, residuals, nothing, columns / math.sqrt(2), _normal, 0)
            found.append(factor.estimate(rng))
    return np.fmax(found, -np.inf)


def _against_trend(null: LinearNull, residuals: np.ndarray, columns: np.ndarray) -> float:
    """Test against added columns whose coefficients, over σ, have standard Normal priors."""
    axes, values, _ = np.linalg.svd(project_out(columns, null.columns), full_matrices=False)
    coordinates = axes.T @ residuals
    unexplained = np.sum((residuals - axes @ coordinates) ** 2)
    degrees = null.degrees_of_scale
    return float(bayes_factor.along_axes(coordinates**2, unexplained, values**2, degrees))


@dataclass(frozen=True)
class _BayesFactor:
    """A departure with no closed form.

    A point holds 1 / σ if that is free, the null's coefficients over σ, and then the departure's
    own: those of its `location` and `log_scale` columns, and the settings of its `shape`.
    """

    null: LinearNull
    residuals: np.ndarray
    location: np.ndarray
    log_scale: np.ndarray
    shape: Shape
    n_settings: int

    @cached_property
    def _designs(self) -> list[np.ndarray]:
        """What gives each of the density's arguments: the residual, its log scale, each setting."""
        free_scale = self.residuals[:, None][:, : int(self.null.scaled)]
        first = np.c_[free_scale, -self.null.columns, -self.location]
        return [first, self.log_scale, *[np.ones((1, 1))] * self.n_settings]

    @cached_property
    def _has_prior(self) -> np.ndarray:
        size = sum(design.shape[1] for design in self._designs)
        return np.arange(size) >= self.null.scaled + self.null.columns.shape[1]

    def _arguments(self, points: np.ndarray) -> list[np.ndarray]:
        """From shape (n_points, n_params) to arrays that broadcast to (n_points, n_terms)."""
        ends = np.cumsum([design.shape[1] for design in self._designs])[:-1]
        t, *others = (
            part @ design.T if design.size else np.zeros((len(points), 1))
            for part, design in zip(np.split(points, ends, axis=1), self._designs, strict=True)
        )
        return [t if self.null.scaled else t + self.residuals, *others]

    def _terms(self, t: np.ndarray, log_scale: np.ndarray, *settings: np.ndarray) -> np.ndarray:
        return self.shape(t * np.exp(-log_scale), *settings) - log_scale

    def _log_integrand(self, points: np.ndarray) -> np.ndarray:
        logs = self._terms(*self._arguments(points)).sum(axis=1)
        logs += _normal(points[:, self._has_prior]).sum(axis=1)
        if self.null.scaled:
            logs += (self.null.degrees - 1) * np.log(points[:, 0])
        return np.fmax(logs, -np.inf)

    def _derivatives(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the gradient and minus the Hessian, from differences in each row's arguments."""
        arguments = self._arguments(point[None])
        size = len(self.residuals)
        used = [i for i, design in enumerate(self._designs) if design.size]
        designs = {
            i: np.broadcast_to(self._designs[i], (size, self._designs[i].shape[1])) for i in used
        }

        def moved(sign: int, *which: int) -> np.ndarray:
            steps = [sign * DIFFERENCE * (i in which) for i in range(len(arguments))]
            return self._terms(*map(np.add, arguments, steps))[0]

        here = moved(0)
        up = {i: moved(1, i) for i in used}
        down = {i: moved(-1, i) for i in used}
        second = {(i, i): up[i] + down[i] - 2 * here for i in used}
        for i, j in itertools.combinations(used, 2):
            both = moved(1, i, j) + moved(-1, i, j) - 2 * here
            second[i, j] = second[j, i] = (both - second[i, i] - second[j, j]) / 2
        gradient = np.concatenate([(up[i] - down[i]) @ designs[i] for i in used]) / (2 * DIFFERENCE)
        hessian = np.block([[designs[i].T * second[i, j] @ designs[j] for j in used] for i in used])
        gradient -= self._has_prior * point
        curvature = np.diag(self._has_prior * 1.0) - hessian / DIFFERENCE**2
        if self.null.scaled:
            gradient[0] += (self.null.degrees - 1) / point[0]
            curvature[0, 0] += (self.null.degrees - 1) / point[0] ** 2
        return np.nan_to_num(gradient), np.nan_to_num(curvature, posinf=0, neginf=0)

    def _mode(self) -> tuple[np.ndarray, np.ndarray]:
        """Return a rough mode, and a root of the covariance there. A poor one costs only power."""
        point = np.zeros(len(self._has_prior))
        point[: int(self.null.scaled)] = 1
        value = self._log_integrand(point[None])[0]
        for _ in range(30):
            gradient, curvature = self._derivatives(point)
            units = 1 / np.sqrt(np.abs(np.diag(curvature)) + 1e-12)
            values, axes = np.linalg.eigh(curvature * np.outer(units, units))
            root = units[:, None] * axes / np.sqrt(np.maximum(np.abs(values), 1e-3))
            if np.sum((gradient @ root) ** 2) < 0.05:
                break
            candidates = point + np.outer([2, 1, 0.4, 0.1, 0.01], root @ (gradient @ root))
            logs = self._log_integrand(candidates)
            if not logs.max() > value:
                break
            point = candidates[logs.argmax()]
            value = logs.max()
        return point, root

    @np.errstate(all="ignore")
    def estimate(self, rng: np.random.Generator) -> float:
        """Return the log of an unbiased estimate, by importance sampling about the mode."""
        mode, root = self._mode()
        degrees = self.null.degrees
        normal = -degrees * HALF_LOG_2PI - self.residuals @ self.residuals / 2
        if self.null.scaled:
            normal += special.gammaln(degrees / 2) - degrees / 2 * (math.log(degrees / 2) - 1)
            normal -= math.log(2)
        log_volume = np.linalg.slogdet(root)[1] - normal
        roughly = self._log_integrand(mode[None])[0] + log_volume + len(mode) * HALF_LOG_2PI
        count = DRAWS if roughly > 0 else DRAWS // 16
        count = max(min(count, MOST_TERMS // len(self.residuals)), 4)
        steps = rng.standard_normal((count, len(mode)))
        n_chunks = min(math.ceil(count * len(self.residuals) / TERMS_AT_ONCE), count)
        chunks = np.array_split(mode + steps @ root.T, n_chunks)
        logs = np.concatenate([self._log_integrand(points) for points in chunks])
        logs -= _normal(steps).sum(axis=1)
        return evalues.log_mean(logs) + log_volume
