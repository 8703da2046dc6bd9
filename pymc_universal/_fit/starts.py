"""Where to start climbing. Starts come from the rows being fitted, in whatever units they have."""

import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np

from pymc_universal._likelihood.interface import Subset
from pymc_universal._optimize.problem import Box, LocalMaximum

#: A rough fit of some rows, from a start.
Fit = Callable[[Subset, np.ndarray], np.ndarray]


def generic(
    data: Subset, box: Box, best: Callable[[], LocalMaximum], fit: Fit, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Yield starts without end, by several rules in turn, since each fails on some model."""
    base = data.likelihood.parameters.base
    landmarks = _landmarks(data.sample(500, rng))
    free = int(box.free.sum())
    for turn in itertools.count():
        peak = best()
        found = math.isfinite(peak.value)
        if not found or turn % 4 == 0:
            draws = [box.clip(_guess(base, box, landmarks, rng)) for _ in range(4)]
            yield max(draws, key=lambda z: data(z)[0])
        elif turn % 4 == 1:
            # A few rows lead to the peak that they support, as in fitting a robust regression.
            yield fit(data.sample(int(rng.integers(free + 1, 2 * free + 4)), rng), peak.z)
        elif turn % 4 == 2 and peak.basis is not None:
            step = peak.basis @ rng.standard_normal(peak.basis.shape[1])
            step *= math.sqrt(data.size) * rng.choice([0.3, 1, 3])
            yield _tamed(peak.z, base, box) + np.where(box.is_log_scale, np.clip(step, -3, 3), step)
        else:
            chosen = rng.random(len(base)) < max(1.5 / free, 0.3)
            chosen[rng.choice(np.flatnonzero(box.free))] = True
            scaled = peak.z * np.exp(rng.standard_normal(len(base))) * rng.choice([-1, 1, 1])
            other = np.where(
                box.is_log_scale | (turn % 8 == 3), _guess(base, box, landmarks, rng), scaled
            )
            yield np.where(chosen, other, _tamed(peak.z, base, box))


def _tamed(z: np.ndarray, base: np.ndarray, box: Box) -> np.ndarray:
    """Bring back the logs and logits that have run off toward a boundary."""
    return np.where(box.is_log_scale & (np.abs(z - base) > 18), base, z)


def _landmarks(data: Subset) -> np.ndarray:
    """List values that a location, a scale, a slope or a rate might have."""
    marks = []
    for outcome in data.outcomes:
        if not len(outcome):
            continue
        values = outcome.values.astype(float)
        spread = values.std() or 1.0
        marks += [*np.quantile(values, [0, 0.1, 0.3, 0.5, 0.5, 0.7, 0.9, 1]), spread, 1 / spread]
        for column in outcome.covariates().T[:20]:
            if np.isfinite(column).all() and (width := column.std()):
                marks += [*np.quantile(column, [0.2, 0.5, 0.8]), width, 1 / width, spread / width]
                marks += [-spread / width, 5 / width]
    return np.array(marks or [1.0])


def _guess(
    base: np.ndarray, box: Box, landmarks: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    size = len(base)
    marks = rng.choice(landmarks, size) * np.exp(
        rng.standard_normal(size) * rng.choice([0.01, 0.5])
    )
    marks = np.where(box.is_log_scale, np.log(np.abs(marks) + (marks == 0)), marks)
    guess = np.where(rng.random(size) < 0.5, marks, base + rng.logistic(size=size))
    inside = np.isfinite(box.lower) & np.isfinite(box.upper)
    guess[inside] = rng.uniform(box.lower[inside], box.upper[inside])
    return guess
