"""Markov chains for a density whose mode and scale are known.

These run on the compiled likelihood, so a new split costs no compilation.
"""

import math
from collections.abc import Callable

import numpy as np

from pymc_universal._optimize.problem import Objective

CHAINS = 4


def sample(
    objective: Objective,
    mode: np.ndarray,
    basis: np.ndarray,
    draws: int,
    rng: np.random.Generator,
    *,
    smooth: bool,
    allowed: Callable[[np.ndarray], bool],
) -> np.ndarray:
    """Draw from exp(objective) where `allowed`, as an array of chains, draws and coordinates.

    A `smooth` density gets Hamiltonian Monte Carlo, and any other gets slice sampling.
    """
    kind = _Hamiltonian if smooth else _Slice
    chains = [kind(objective, mode, basis, rng, allowed) for _ in range(CHAINS)]
    warm_up = min(draws // 4, 60)
    for _ in range(2):
        warm = np.array([chain.step(tune=True) for chain in chains for _ in range(warm_up)])
        # Blend the spread of the draws with the old basis, which also keeps it of full rank.
        white = np.linalg.lstsq(basis, (warm - warm.mean(axis=0)).T)[0]
        weight = 10.0 * basis.shape[1]
        spread = (white @ white.T + weight * np.eye(len(white))) / (len(warm) + weight)
        basis = basis @ np.linalg.cholesky(spread)
        for chain in chains:
            chain.basis = basis
    steps = range(-warm_up, draws)
    return np.array([[chain.step(tune=i < 0) for i in steps][warm_up:] for chain in chains])


class _Chain:
    def __init__(
        self,
        objective: Objective,
        start: np.ndarray,
        basis: np.ndarray,
        rng: np.random.Generator,
        allowed: Callable[[np.ndarray], bool],
    ) -> None:
        self.objective = objective
        self.z = start
        self.value, self.gradient = objective(start)
        self.basis = basis
        self.rng = rng
        self.allowed = allowed
        self.size = basis.shape[1] ** -0.25


class _Hamiltonian(_Chain):
    def step(self, tune: bool) -> np.ndarray:
        rng, basis = self.rng, self.basis
        size = self.size * rng.uniform(0.6, 1.2)
        momentum: np.ndarray = rng.standard_normal((basis.shape[1],))
        energy = self.value - momentum @ momentum / 2
        z, value, gradient = self.z, self.value, self.gradient
        push = gradient @ basis * (size / 2)
        for _ in range(min(math.ceil(rng.uniform(0.8, 2.2) / size), 24)):
            momentum += push
            z = z + basis @ momentum * size
            value, gradient = self.objective(z)
            push = gradient @ basis * (size / 2)
            momentum += push
            if not value > energy - 1e3:
                break
        change = value - momentum @ momentum / 2 - energy
        chance = math.exp(min(change, 0.0)) if math.isfinite(change) else 0.0
        if rng.random() < chance and self.allowed(z):
            self.z, self.value, self.gradient = z, value, gradient
        if tune:
            self.size *= math.exp(0.25 * (chance - 0.8))
        return self.z


class _Slice(_Chain):
    def step(self, tune: bool) -> np.ndarray:
        for direction in self.basis.T:
            level = self.value - self.rng.exponential()
            low = -8 * self.rng.random()
            high = low + 8
            for _ in range(50):
                length = self.rng.uniform(low, high)
                z = self.z + length * direction
                if (value := self.objective(z)[0]) > level and self.allowed(z):
                    self.z, self.value = z, value
                    break
                low, high = (length, high) if length < 0 else (low, length)
        return self.z
