"""Operations that PyTensor lacks, or would run as a loop that takes long to compile."""

import math
from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op

from pymc_universal._model.graphs import compat


def _floats(*inputs: Any) -> list[Variable]:
    return [pt.as_tensor(each).astype("float64") for each in inputs]


class LinearFilter(compat.Differentiable):
    """y[t] = x[t] + Σ rho[i] · y[t - 1 - i], along the last axis.

    Any other axes of `rho` are the last ones before that, and `x` may have more in front.
    """

    __props__ = ("order",)

    def __init__(self, order: int) -> None:
        self.order = order

    def make_node(self, x: Variable, rho: Variable) -> Apply:
        """Give the output the type of `x`."""
        x, rho = _floats(x, rho)
        return Apply(self, [x, rho], [x.type()])

    def perform(self, node: Apply, inputs: Sequence[np.ndarray], outputs: list) -> None:
        """Filter each series."""
        x, rho = inputs
        y = outputs[0][0] = np.array(x, order="C")
        series = y.reshape(math.prod(y.shape[:-1]), y.shape[-1])
        _filter(series, np.array(rho, order="C").reshape(-1, self.order))

    def pullback(self, inputs: Sequence, outputs: Sequence, weights: Sequence) -> list[Variable]:
        """Run the same filter backward in time."""
        x, rho = inputs
        (y,) = outputs
        by_x = self(weights[0][..., ::-1], rho)[..., ::-1]
        axes = [*range(x.ndim - rho.ndim), -1]
        by_lag = [(by_x[..., i:] * y[..., :-i]).sum(axes) for i in range(1, self.order + 1)]
        return [by_x, pt.stack(by_lag, axis=-1)]


@numba.njit(cache=True)
def _filter(series: np.ndarray, rho: np.ndarray) -> None:
    """Filter each row in place. The rows of `rho` are taken in turn, and then again."""
    for s in range(len(series)):
        own = rho[s % len(rho)]
        for t in range(series.shape[1]):
            for lag in range(min(len(own), t)):
                series[s, t] += own[lag] * series[s, t - 1 - lag]


@compat.vectorize.register(LinearFilter)
def _batched_filter(op: Op, node: Apply, x: Variable, rho: Variable) -> Apply:
    if rho.ndim > node.inputs[1].ndim:
        x = x + pt.zeros_like(rho[..., :1])
        rho = rho + pt.zeros_like(x[..., :1])
    return op.make_node(x, rho)


class ForwardFilter(compat.Differentiable):
    """The probability of each state of a hidden Markov chain, given the earlier outcomes.

    It takes the outcomes' log-densities, of shape (n_series, n_times, n_states); the first state's
    probabilities, of shape (n_series, n_states); and the transition matrices, of shape
    (n_series, n_times - 1 or 1, n_states, n_states).
    """

    __props__ = ()

    def make_node(self, *inputs: Variable) -> Apply:
        """Give the output the type of the log-densities."""
        arrays = _floats(*inputs)
        return Apply(self, arrays, [arrays[0].type()])

    def perform(self, node: Apply, inputs: Sequence[np.ndarray], outputs: list) -> None:
        """Run the forward algorithm."""
        outputs[0][0] = _forward(*(np.array(each, order="C") for each in inputs))

    def pullback(self, inputs: Sequence, outputs: Sequence, weights: Sequence) -> list[Variable]:
        """Run it backward."""
        return _BackwardFilter()(*inputs, *outputs, *weights)


class _BackwardFilter(Op):
    __props__ = ()

    def make_node(self, *inputs: Variable) -> Apply:
        arrays = _floats(*inputs)
        return Apply(self, arrays, [each.type() for each in arrays[:3]])

    def perform(self, node: Apply, inputs: Sequence[np.ndarray], outputs: list) -> None:
        found = _backward(*(np.array(each, order="C") for each in inputs))
        for slot, value in zip(outputs, found, strict=True):
            slot[0] = value


@numba.njit(cache=True, error_model="numpy", inline="always")
def _ratios(log_densities: np.ndarray, predicted: np.ndarray, ratios: np.ndarray) -> None:
    """Fill in the factor by which an outcome changes the probability of each state."""
    top = -np.inf
    total = 0.0
    for k in range(len(ratios)):
        if predicted[k] > 0:
            top = max(top, log_densities[k])
    for k in range(len(ratios)):
        ratios[k] = np.exp(min(log_densities[k] - top, 300.0))
        total += ratios[k] * predicted[k]
    for k in range(len(ratios)):
        # An impossible outcome has its own term of -inf, and must not spoil the later ones.
        ratios[k] = ratios[k] / total if top > -np.inf else 1.0


@numba.njit(cache=True, error_model="numpy")
def _forward(log_densities: np.ndarray, first: np.ndarray, transitions: np.ndarray) -> np.ndarray:
    n_series, length, size = log_densities.shape
    predicted = np.zeros(log_densities.shape)
    ratios = np.empty(size)
    for s in range(n_series):
        for k in range(size):
            predicted[s, 0, k] = first[s, k]
        for t in range(length - 1):
            _ratios(log_densities[s, t], predicted[s, t], ratios)
            transition = transitions[s, min(t, transitions.shape[1] - 1)]
            for j in range(size):
                for k in range(size):
                    predicted[s, t + 1, k] += predicted[s, t, j] * ratios[j] * transition[j, k]
    return predicted


@numba.njit(cache=True, error_model="numpy")
def _backward(
    log_densities: np.ndarray,
    first: np.ndarray,
    transitions: np.ndarray,
    predicted: np.ndarray,
    by_predicted: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the gradients along the first three. `by_predicted` is used up."""
    n_series, length, size = log_densities.shape
    by_densities = np.zeros(log_densities.shape)
    by_transitions = np.zeros(transitions.shape)
    ratios = np.empty(size)
    by_updated = np.empty(size)
    for s in range(n_series):
        for t in range(length - 2, -1, -1):
            _ratios(log_densities[s, t], predicted[s, t], ratios)
            when = min(t, transitions.shape[1] - 1)
            mean = 0.0
            for j in range(size):
                updated = predicted[s, t, j] * ratios[j]
                by_updated[j] = 0.0
                for k in range(size):
                    by_updated[j] += transitions[s, when, j, k] * by_predicted[s, t + 1, k]
                    by_transitions[s, when, j, k] += updated * by_predicted[s, t + 1, k]
                mean += updated * by_updated[j]
            for j in range(size):
                by_predicted[s, t, j] += ratios[j] * (by_updated[j] - mean)
                by_densities[s, t, j] = predicted[s, t, j] * ratios[j] * (by_updated[j] - mean)
    return by_densities, by_predicted[:, 0].copy(), by_transitions
