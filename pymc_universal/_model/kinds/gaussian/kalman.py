"""The Kalman filter for scalar outcomes with unit noise, and its exact gradient.

A step either moves a block's state on in time, or takes in one term. The gradient comes from going
through the same steps backward. The loops are written out, as the matrices are too small for BLAS.
"""

from typing import NamedTuple

import numba
import numpy as np


class Steps(NamedTuple):
    """The filter's steps, and the chains of effects that make up each block's state.

    Attributes
    ----------
    block, time, term : numpy.ndarray
        For each step. The term is -1 for a move in time.
    slots : numpy.ndarray
        For each term and colour, where its effect lies in the state; -1 if it has none.
    first_chain : numpy.ndarray
        For each block, and then one past the last.
    chains : numpy.ndarray
        Shape (n_chains, 4): the first effect, the length, the order, and the place in the state.
        An effect that is not part of a series is a chain of length 1.
    size : int
        That of the largest state.
    """

    block: np.ndarray
    time: np.ndarray
    term: np.ndarray
    slots: np.ndarray
    first_chain: np.ndarray
    chains: np.ndarray
    size: int


@numba.njit(cache=True, inline="always")
def _transition(
    chains: np.ndarray, first: int, stop: int, time: int, rho: np.ndarray, move: np.ndarray
) -> None:
    """Fill in the matrix that moves some chains' state. At time 0 it forgets the last block."""
    for i in range(len(move)):
        for j in range(len(move)):
            move[i, j] = 0
    for chain in range(first, stop if time else 0):
        length = chains[chain, 1]
        order = chains[chain, 2]
        at = chains[chain, 3]
        for lag in range(order):
            if time >= length:
                move[at + lag, at + lag] = 1
                continue
            if lag:
                move[at + lag, at + lag - 1] = 1
            if time >= order:
                move[at, at + lag] = rho[chain, lag]


@numba.njit(cache=True, inline="always")
def _multiply(left: np.ndarray, right: np.ndarray, product: np.ndarray) -> None:
    for i in range(left.shape[0]):
        for j in range(right.shape[1]):
            product[i, j] = 0
        for k in range(left.shape[1]):
            if left[i, k]:
                for j in range(right.shape[1]):
                    product[i, j] += left[i, k] * right[k, j]


@numba.njit(cache=True, inline="always")
def _gain(covariance: np.ndarray, slots: np.ndarray, loading: np.ndarray, gain: np.ndarray) -> None:
    """Fill in the covariance of the state with one term."""
    gain[:] = 0
    for colour in range(len(slots)):
        if slots[colour] >= 0:
            for i in range(len(gain)):
                gain[i] += covariance[i, slots[colour]] * loading[colour]


@numba.njit(cache=True, error_model="numpy")
def forward(
    steps: Steps,
    residual: np.ndarray,
    loading: np.ndarray,
    drift: np.ndarray,
    sd: np.ndarray,
    rho: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return each term's predicted mean and variance, and the state's moments before each step."""
    size = steps.size
    count = len(steps.time)
    means = np.zeros((count + 1, size))
    covariances = np.zeros((count + 1, size, size))
    predicted = np.zeros(len(residual))
    variances = np.ones(len(residual))
    move = np.zeros((size, size))
    half = np.zeros((size, size))
    gain = np.zeros(size)
    for step in range(count):
        term = steps.term[step]
        time = steps.time[step]
        block = steps.block[step]
        if term < 0:
            first, stop = steps.first_chain[block], steps.first_chain[block + 1]
            _transition(steps.chains, first, stop, time, rho, move)
            _multiply(move, covariances[step], half)
            _multiply(move, half.T, covariances[step + 1])
            for i in range(size):
                for j in range(size):
                    if move[i, j]:
                        means[step + 1, i] += move[i, j] * means[step, j]
            for chain in range(first, stop):
                if time < steps.chains[chain, 1]:
                    effect = steps.chains[chain, 0] + time
                    at = steps.chains[chain, 3]
                    means[step + 1, at] += drift[effect]
                    covariances[step + 1, at, at] += sd[effect] ** 2
            continue
        _gain(covariances[step], steps.slots[term], loading[term], gain)
        for colour in range(loading.shape[1]):
            slot = steps.slots[term, colour]
            if slot >= 0:
                predicted[term] += loading[term, colour] * means[step, slot]
                variances[term] += loading[term, colour] * gain[slot]
        scaled_innovation = (residual[term] - predicted[term]) / variances[term]
        for i in range(size):
            means[step + 1, i] = means[step, i] + gain[i] * scaled_innovation
            for j in range(size):
                shrinkage = gain[i] * gain[j] / variances[term]
                covariances[step + 1, i, j] = covariances[step, i, j] - shrinkage
    return predicted, variances, means, covariances


@numba.njit(cache=True, error_model="numpy")
def backward(
    steps: Steps,
    residual: np.ndarray,
    loading: np.ndarray,
    sd: np.ndarray,
    rho: np.ndarray,
    filtered: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the gradient along each residual, noise variance, loading, drift, sd and rho."""
    (predicted, variances, means, covariances), size = filtered, steps.size
    by_residual = np.zeros(len(residual))
    by_variance = np.zeros(len(residual))
    by_loading = np.zeros(loading.shape)
    by_rho = np.zeros(rho.shape)
    by_drift = np.zeros(len(sd))
    by_sd = np.zeros(len(sd))
    # The gradients along the state's mean and, kept symmetric, its covariance.
    by_mean = np.zeros(size)
    by_covariance = np.zeros((size, size))
    move = np.zeros((size, size))
    half = np.zeros((size, size))
    gain = np.zeros(size)
    by_gain = np.zeros(size)
    moved = np.zeros(size)
    for step in range(len(steps.time) - 1, -1, -1):
        term = steps.term[step]
        time = steps.time[step]
        block = steps.block[step]
        if term < 0:
            first, stop = steps.first_chain[block], steps.first_chain[block + 1]
            _transition(steps.chains, first, stop, time, rho, move)
            _multiply(move, covariances[step], half)
            for chain in range(first, stop):
                if time >= steps.chains[chain, 1]:
                    continue
                effect = steps.chains[chain, 0] + time
                at = steps.chains[chain, 3]
                by_drift[effect] = by_mean[at]
                by_sd[effect] = 2 * sd[effect] * by_covariance[at, at]
                order = steps.chains[chain, 2]
                for lag in range(order if time >= order else 0):
                    by_rho[chain, lag] += by_mean[at] * means[step, at + lag]
                    for k in range(size):
                        by_rho[chain, lag] += 2 * by_covariance[at, k] * half[k, at + lag]
            _multiply(move.T, by_covariance, half)
            _multiply(move.T, half.T, by_covariance)
            moved[:] = 0
            for i in range(size):
                for j in range(size):
                    moved[j] += move[i, j] * by_mean[i]
            for i in range(size):
                by_mean[i] = moved[i]
            continue
        _gain(covariances[step], steps.slots[term], loading[term], gain)
        variance = variances[term]
        scaled_innovation = (residual[term] - predicted[term]) / variance
        along = 0.0
        across = 0.0
        for i in range(size):
            product = 0.0
            for j in range(size):
                product += by_covariance[i, j] * gain[j] / variance
            by_gain[i] = by_mean[i] * scaled_innovation - 2 * product
            along += by_mean[i] * gain[i] / variance
            across += product * gain[i] / variance
        by_residual[term] = along - scaled_innovation
        by_variance[term] = (
            across - along * scaled_innovation + (scaled_innovation**2 - 1 / variance) / 2
        )
        for colour in range(loading.shape[1]):
            slot = steps.slots[term, colour]
            if slot >= 0:
                by_gain[slot] += by_variance[term] * loading[term, colour]
        for colour in range(loading.shape[1]):
            slot = steps.slots[term, colour]
            if slot < 0:
                continue
            total = by_variance[term] * gain[slot] - by_residual[term] * means[step, slot]
            by_mean[slot] -= by_residual[term] * loading[term, colour]
            for i in range(size):
                total += covariances[step, slot, i] * by_gain[i]
                by_covariance[i, slot] += by_gain[i] * loading[term, colour] / 2
                by_covariance[slot, i] += by_gain[i] * loading[term, colour] / 2
            by_loading[term, colour] = total
    return by_residual, by_variance, by_loading, by_drift, by_sd, by_rho


@numba.njit(cache=True, error_model="numpy")
def with_gradient(
    fields: tuple,
    residual: np.ndarray,
    loading: np.ndarray,
    drift: np.ndarray,
    sd: np.ndarray,
    rho: np.ndarray,
) -> tuple[float, tuple]:
    """Return the log-likelihood, and what `backward` does.

    `fields` are those of `Steps`. Numba is slow to take in a named tuple, beside a short series.
    """
    steps = Steps(*fields)
    filtered = forward(steps, residual, loading, drift, sd, rho)
    predicted, variance = filtered[0], filtered[1]
    value = -np.sum(np.log(2 * np.pi * variance) + (residual - predicted) ** 2 / variance) / 2
    return value, backward(steps, residual, loading, sd, rho, filtered)
