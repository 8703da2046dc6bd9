"""pymc-extras' state-space models, with a compiled Kalman filter in place of their `scan`.

That `scan` takes minutes to compile with its gradient. Its log-density is kept in the graph, so
ours is compared with it on every call. Ours has no gradient, so differences are used.
"""

from collections.abc import Sequence

import numba
import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from pytensor.graph.traversal import ancestors

from pymc_universal._core.errors import UnsupportedModelError
from pymc_universal._model.graphs import graph
from pymc_universal._model.graphs.functions import evaluate

MISSING = -9999.0  # what pymc-extras puts in place of a missing value
JITTER = 1e-8  # and what it adds to each variance
FEW_STATES = 10
#: The name that it gives each matrix, and the matrix's axes other than time.
MATRICES = {
    "initial_state": 1, "initial_state_cov": 2, "state_intercept": 1, "obs_intercept": 1,
    "transition": 2, "design": 2, "selection": 2, "obs_cov": 2, "state_cov": 2,
}  # fmt: skip


def refiltered(rv: Variable, data: Variable) -> Variable:
    """Return an observed state-space variable, with its predictions taken from our filter."""
    outer = list(ancestors(rv.owner.inputs[:2]))
    loops = [var.owner.op for var in outer if graph.op_name(var) == "Scan"]
    # A constant matrix is inside the loop.
    inner = [var for loop in loops for var in ancestors(loop.inner_outputs)]
    matrices = []
    for name, ndim in MATRICES.items():
        found = next((var for var in (*outer, *inner) if var.name == name), None)
        if found is None:
            raise UnsupportedModelError(
                f"The state-space model `{rv.name}` has no matrix named `{name}`, as this release "
                "of pymc-extras was expected to give it. Write the series with `pm.AR` or "
                "`pm.GaussianRandomWalk`."
            )
        found = found if found in outer else pt.constant(evaluate(found))
        matrices.append(found[None] if found.ndim == ndim else found)
    predictions = _Predictions()(data, *graph.rewrite(matrices, hook=_with_direct_solve))
    return graph.rebuild(rv.owner, [*predictions, *rv.owner.inputs[2:]])[rv.index]


def _with_direct_solve(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
    """Find a small stationary covariance by one linear solve, where PyTensor takes several."""
    is_lyapunov = type(getattr(node.op, "core_op", node.op)).__name__.endswith("DiscreteLyapunov")
    if not is_lyapunov or inputs[0].ndim != 2 or (inputs[0].type.shape[0] or np.inf) > FEW_STATES:
        return None
    return _Stationary().make_node(*inputs).outputs


class _Stationary(Op):
    """The covariance P for which P = A P Aᵀ + Q."""

    __props__ = ()

    def make_node(self, move: Variable, shocks: Variable) -> Apply:
        return Apply(self, [move, shocks], [shocks.type()])

    def perform(self, node: Apply, inputs: Sequence[np.ndarray], outputs: list) -> None:
        move, shocks = inputs
        pairs = (move[:, None, :, None] * move[:, None]).reshape(move.size, -1)
        try:
            solved = np.linalg.solve(np.eye(move.size) - pairs, shocks.ravel())
        except np.linalg.LinAlgError:
            solved = np.full(move.size, np.nan)  # At a unit root there is none.
        outputs[0][0] = solved.reshape(move.shape)


class _Predictions(Op):
    """Each time point's mean and covariance, given the earlier ones."""

    __props__ = ()

    def make_node(self, *inputs: Variable) -> Apply:
        y, *matrices = (pt.as_tensor(each).astype("float64") for each in inputs)
        covariances = pt.tensor(dtype="float64", shape=(*y.type.shape, y.type.shape[1]))
        return Apply(self, [y, *matrices], [y.type(), covariances])

    def perform(self, node: Apply, inputs: Sequence[np.ndarray], outputs: list) -> None:
        y, first_mean, *others = (np.array(each, order="C") for each in inputs)
        if first_mean.ndim != 2:  # At a unit root, PyTensor's solve gives a matrix of NaN.
            first_mean = np.full(first_mean.shape[:2], np.nan)
        outputs[0][0], outputs[1][0] = _filter(y, first_mean, *others)


@numba.njit(cache=True)
def _at(matrices: np.ndarray, time: int) -> np.ndarray:
    return matrices[min(time, len(matrices) - 1)]


@numba.njit(cache=True)
def _moved(move: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """Return `move @ spread @ move.T`. The matrices are small, and `move` is mostly zeros."""
    for _ in range(2):
        product = np.zeros((spread.shape[1], len(move)))
        for i, j in np.ndindex(move.shape):
            if move[i, j]:
                for k in range(len(product)):
                    product[k, i] += move[i, j] * spread[j, k]
        spread = product
    return spread


@numba.njit(cache=True, error_model="numpy")
def _filter(
    y: np.ndarray,
    first_mean: np.ndarray,
    first_covariance: np.ndarray,
    state_intercept: np.ndarray,
    intercept: np.ndarray,
    transition: np.ndarray,
    design: np.ndarray,
    selection: np.ndarray,
    noise: np.ndarray,
    shocks: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Filter `y`, of shape (n_times, n_series). Every other array has a first axis for time."""
    length, width = y.shape
    size = first_mean.shape[1]
    means, covariances = np.empty((length, width)), np.empty((length, width, width))
    state, spread = first_mean[0].copy(), first_covariance[0].copy()
    # A time point's outcomes and its state make one Normal vector, with the outcomes first.
    loadings, mean = np.zeros((width + size, size)), np.empty(width + size)
    for t in range(length):
        for i in range(width + size):
            mean[i] = _at(intercept, t)[i] if i < width else 0.0
            for j in range(size):
                loadings[i, j] = _at(design, t)[i, j] if i < width else i - width == j
                mean[i] += loadings[i, j] * state[j]
        joint = _moved(loadings, spread)
        for i, j in np.ndindex(width, width):
            joint[i, j] += _at(noise, t)[i, j] + JITTER * (i == j)
            means[t, i], covariances[t, i, j] = mean[i], joint[i, j]
        for seen in range(0 if y[t, 0] == MISSING else width):
            for i in range(seen + 1, width + size):
                gain = joint[i, seen] / joint[seen, seen]
                mean[i] += gain * (y[t, seen] - mean[seen])
                for j in range(seen + 1, width + size):
                    joint[i, j] -= gain * joint[seen, j]
        for i, j in np.ndindex(size, size):
            spread[i, j] = joint[width + i, width + j] + JITTER * (i == j)
        spread = _moved(_at(transition, t), spread)
        added = _moved(_at(selection, t), _at(shocks, t))
        for i in range(size):
            state[i] = _at(state_intercept, t)[i]
            for j in range(size):
                state[i] += _at(transition, t)[i, j] * mean[width + j]
                spread[i, j] += added[i, j]
    return means, covariances
