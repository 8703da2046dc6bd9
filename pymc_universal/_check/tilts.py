"""Densities for residuals, each of which departs from the Normal in one way.

Each is a mixture of increasing maps to a Normal variable, so it is normalised whatever its
coefficients. They are shrunk toward 0, where it is the Normal itself.
"""

import itertools
import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy.special import expit, logit

from pymc_universal._check.residuals import Component, Residuals

Kind = Literal[
    "level", "dispersion", "tails", "skew", "modes", "zeros", "trend", "spread", "serial"
]

# What a coefficient can move. The last two mean something else for "modes" and for "zeros".
LOCATION, SCALE, SKEW, TAILS = range(4)
SHARE, GAP = EXCESS, FLATTENING = SKEW, TAILS
PRIOR_SCALE = 0.7
NARROW_PRIOR = 4.5  # over the root of the rows, the share of each prior scale that a narrow one has
BUMPS = np.linspace(-2.4, 2.4, 13)
BUMP_WIDTH = 0.25
LOWEST_TERM = -30  # one wild residual must not steer a fit. In D0, a Cauchy takes such rows
DIFFERENCE = 1e-5  # the finite-difference step of a score
BUMPS_GAIN = 6  # nats by which the bumps must beat two modes, for all their extra weights
MIN_RISE = 0.05  # nats, predicted for a step, below which a fit stops
MIN_GAIN = 0.03  # nats, achieved by a step, below which it stops


@dataclass(frozen=True)
class Sample:
    """Residuals, with whatever else a direction reads about their rows.

    Attributes
    ----------
    zero, is_zero
        For counts: the residuals that a zero would have, and which outcomes are one.
    features : numpy.ndarray or None
        Shape (n_terms, n_features): the functions of a covariate along which to look.
    """

    residuals: Residuals
    zero: Residuals | None = None
    is_zero: np.ndarray | None = None
    features: np.ndarray | None = None

    def take(self, places: np.ndarray, features: np.ndarray | None) -> "Sample":
        """Keep some residuals, and give them features."""
        zero = self.zero and self.zero.take(places)
        is_zero = None if self.is_zero is None else self.is_zero[places]
        return Sample(self.residuals.take(places), zero, is_zero, features)


@dataclass(frozen=True)
class Tilt:
    """One learned density.

    Attributes
    ----------
    constant : tuple of int
        What is moved alike in every row, by the first coefficients. The others go with features.
    bumps : numpy.ndarray or None
        If given, the density is instead the Normal and some narrow bumps, with these weights.
    """

    kind: Kind
    constant: tuple[int, ...]
    coefficients: np.ndarray
    bumps: np.ndarray | None = None

    @property
    def varying(self) -> int:
        """What the features move."""
        return LOCATION if self.kind == "trend" else SCALE

    def parameters(self, sample: Sample) -> list:
        """Return the location, log scale and two more, each a number or one for each row."""
        values: list = [0.0] * 4
        for slot, value in zip(self.constant, self.coefficients, strict=False):
            values[slot] = value
        if sample.features is not None:
            values[self.varying] = sample.features @ self.coefficients[len(self.constant) :]
            if self.varying in self.constant:
                values[self.varying] += self.coefficients[self.constant.index(self.varying)]
        return values

    def log_ratio(self, sample: Sample) -> np.ndarray:
        """Return each outcome's log-density less the model's."""
        if self.bumps is not None:
            return np.log(self.bumps @ _bumps(sample.residuals))
        return self.at(sample, self.parameters(sample))

    def at(self, sample: Sample, parameters: list) -> np.ndarray:
        """Return the log ratio for a location, a log scale and two shape parameters."""
        residuals = sample.residuals
        if self.kind == "modes":
            return residuals.log_ratio(_two_modes(residuals.ends, *parameters))
        if self.kind != "zeros":
            return residuals.log_ratio(_sinh_arcsinh(residuals.ends, *parameters))
        assert sample.zero is not None and sample.is_zero is not None
        shifted = residuals.log_ratio(_sinh_arcsinh(residuals.ends, parameters[LOCATION]))
        zero = sample.zero.log_ratio(_sinh_arcsinh(sample.zero.ends, parameters[LOCATION]))
        # A zero that lies in a far tail has only a part of it, so the others lose too much: safe.
        before = np.clip(np.exp(zero + sample.zero.log_mass), 1e-300, 1 - 1e-12)
        odds = parameters[EXCESS] + logit(before) * (1 - parameters[FLATTENING])
        change = np.where(sample.is_zero, expit(odds) / before, expit(-odds) / (1 - before))
        return shifted + np.log(change + 1e-300)


def _sinh_arcsinh(
    z: np.ndarray,
    location: np.ndarray | float,
    scale: float = 0.0,
    skew: float = 0.0,
    tails: float = 0.0,
) -> list[Component]:
    """Apply the sinh-arcsinh transformation to `z`, of shape (2, n_terms)."""
    t = (z - location) * np.exp(-scale)
    log_slope = np.zeros((2, 1)) - scale
    if skew or tails:
        power = np.exp(-tails)
        angle = power * np.arcsinh(t) - skew
        log_slope = log_slope + np.log(np.cosh(angle) / np.hypot(1, t))
        t = np.sinh(angle) / power
    return [(1.0, t, log_slope)]


def _two_modes(
    z: np.ndarray, location: float, scale: float, share: float, gap: float
) -> list[Component]:
    """Mix two Normals that together have this location and scale."""
    weight = expit(share)
    between = expit(3 * gap + 1)
    apart = np.sqrt(between / (weight * (1 - weight)))
    width = np.sqrt(1 - between)
    t = (z - location) * np.exp(-scale)
    log_slope = np.full((2, 1), -scale - np.log(width))
    return [
        (weight, (t + apart * (1 - weight)) / width, log_slope),
        (1 - weight, (t - apart * weight) / width, log_slope),
    ]


def _bumps(residuals: Residuals) -> np.ndarray:
    logs = [
        residuals.log_ratio(_sinh_arcsinh(residuals.ends, at, np.log(BUMP_WIDTH))) for at in BUMPS
    ]
    return np.vstack([np.ones(len(residuals.point)), np.exp(logs)])


def _constants(kind: Kind, discrete: bool) -> tuple[int, ...]:
    # A model of continuous outcomes has widened its scale to cover any fault, which must be undone.
    # One of counts may be unable to, and then only "dispersion" should get the credit for it.
    scale = () if discrete else (SCALE,)
    return {
        "level": (LOCATION,),
        "dispersion": (LOCATION, SCALE, SKEW, TAILS) if discrete else (LOCATION, SCALE),
        "tails": (LOCATION, *scale, TAILS),
        "skew": (LOCATION, *scale, SKEW),
        "modes": (LOCATION, *scale, SHARE, GAP),
        "zeros": (LOCATION, EXCESS, FLATTENING),
        "trend": scale,
        "spread": scale,
    }[kind]


def _posterior(
    kind: Kind, sample: Sample, discrete: bool, spread: np.ndarray, narrowing: float = 1.0
) -> tuple[Tilt, float, np.ndarray, np.ndarray]:
    """Return the mode, its log-density, the curvature there, and the prior's precision."""
    constant = _constants(kind, discrete)
    precision = (narrowing * np.r_[np.full(len(constant), PRIOR_SCALE), spread]) ** -2.0
    return *_local_fit(Tilt(kind, constant, 0 * precision), sample, precision), precision


def draws(
    kind: Kind,
    sample: Sample,
    discrete: bool,
    spread: np.ndarray,
    count: int,
    rng: np.random.Generator,
) -> list[tuple[Tilt, float]]:
    """Draw near the best fit. With their log weights, the draws stand for a prior, unbiased.

    They take turns between the usual prior and one for departures that these rows can just show.
    """
    narrow = min(NARROW_PRIOR / math.sqrt(len(sample.residuals.point)), 1)
    posteriors = [_posterior(kind, sample, discrete, spread, each) for each in (narrow, 1)[:count]]
    found = []
    for mode, _, curvature, precision in itertools.islice(itertools.cycle(posteriors), count):
        root = np.linalg.inv(np.linalg.cholesky(curvature)).T
        step = rng.normal(size=len(precision))
        coefficients = mode.coefficients + root @ step
        log_weight = np.log(np.diag(root) * np.sqrt(precision)).sum()
        log_weight += (step @ step - precision @ coefficients**2) / 2
        found.append((replace(mode, coefficients=coefficients), float(log_weight)))
    return found


def learn(kind: Kind, sample: Sample, discrete: bool, spread: np.ndarray) -> Tilt:
    """Fit one kind of departure. `spread` is the prior scale of the features' coefficients."""
    tilt, value, curvature, _ = _posterior(kind, sample, discrete, spread)
    if len(spread):
        # A coefficient within its own noise would only add that noise to D0's predictions.
        noise = np.diag(np.linalg.inv(curvature))
        kept = np.clip(1 - noise / (tilt.coefficients**2 + 1e-300), 0, 1)
        kept[: len(tilt.constant)] = 1
        return replace(tilt, coefficients=tilt.coefficients * kept)
    if kind == "modes" and not discrete:
        heights = _bumps(sample.residuals)
        weights = np.full(len(heights), 1 / len(heights))
        for _ in range(25):  # EM, with a Dirichlet prior that favours the Normal
            weights *= heights @ (1 / (weights @ heights))
            weights[0] += 4
            weights /= weights.sum()
        if np.log(weights @ heights).sum() > value + BUMPS_GAIN:
            return replace(tilt, bumps=weights)
    return tilt


def _local_fit(tilt: Tilt, sample: Sample, precision: np.ndarray) -> tuple[Tilt, float, np.ndarray]:
    """Maximise the penalised likelihood by BHHH steps. Stopping short costs only power."""

    def evaluate(coefficients: np.ndarray) -> tuple[float, Tilt, np.ndarray]:
        moved = Tilt(tilt.kind, tilt.constant, coefficients)
        terms = moved.log_ratio(sample)
        value = float(np.maximum(terms, LOWEST_TERM).sum() - precision @ coefficients**2 / 2)
        return (value if np.isfinite(value) else -np.inf), moved, terms

    def slope(slot: int, parameters: list) -> np.ndarray:
        moved = [each + DIFFERENCE if i == slot else each for i, each in enumerate(parameters)]
        return ((tilt.at(sample, moved) - terms) * (terms > LOWEST_TERM) / DIFFERENCE)[:, None]

    value, tilt, terms = evaluate(tilt.coefficients)
    for _ in range(12):
        parameters = tilt.parameters(sample)
        columns = [slope(slot, parameters) for slot in tilt.constant]
        if sample.features is not None:
            columns.append(slope(tilt.varying, parameters) * sample.features)
        scores = np.hstack(columns)
        scores[~np.isfinite(scores)] = 0
        curvature = scores.T @ scores + np.diag(precision)
        gradient = scores.sum(axis=0) - precision * tilt.coefficients
        step = np.linalg.solve(curvature, gradient)
        if (rise := gradient @ step) < MIN_RISE:
            break
        start = tilt.coefficients
        before = value
        tried = evaluate(start + step)
        # The scores misjudge the curvature when the model is far off, hence a line search.
        length = float(np.clip(rise / 2 / max(rise + value - tried[0], 1e-300), 0.1, 6))
        others = [] if 0.7 < length < 1.4 else [evaluate(start + length * step)]
        value, tilt, terms = max([(value, tilt, terms), tried, *others], key=lambda each: each[0])
        if value < before + MIN_GAIN:
            break
    return tilt, value, curvature
