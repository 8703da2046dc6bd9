"""Dependent data: each time point's density given the past, or one joint density to condition."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.op import RandomVariable

from pymc_universal._core.errors import UnsupportedModelError
from pymc_universal._model.graphs import compat, graph
from pymc_universal._model.graphs.dists import (
    arguments,
    dist_name,
    is_derived,
    redrawn,
    support_ndim,
)
from pymc_universal._model.graphs.functions import evaluate
from pymc_universal._model.graphs.operations import LinearFilter
from pymc_universal._model.read.model_graph import ObservedRV
from pymc_universal._model.read.repairs import log_density
from pymc_universal._model.read.state_space import MISSING
from pymc_universal._model.rewrites.potentials import in_rows_of, unsummed

#: From a variable's name, a distribution and a value, to a log-density or the like.
Evaluator = Callable[[str, Variable, Variable], Variable]


def by_row(observed: ObservedRV) -> ObservedRV:
    """Break a density of many values into rows, if it is of a kind that can be."""
    dist = observed.dist
    kind = dist_name(dist)
    if dist is None:
        return observed
    if kind in ("MvNormal", "PrecisionMvNormal", "MvStudentT") and observed.data.ndim == 1:
        return replace(observed, dependence="joint")
    if kind in GIVEN_THE_PAST and observed.data.ndim >= support_ndim(dist):
        axis = observed.data.ndim - support_ndim(dist)
        term = given_the_past(observed, log_density)
        series = replace(observed, term=term, axis=axis, dependence="past")
        return _without_gaps(series) if kind == "KalmanFilter" else series
    if _is_scanned(dist) and observed.data.ndim:
        # PyMC works out each step's density given the earlier ones, which are read as data.
        term = log_density(observed.name, dist, observed.data)
        if term.ndim:
            return replace(observed, term=in_rows_of(observed.value, term), dependence="past")
    if kind == compat.UNKNOWN and observed.data.ndim:
        term = _raw_term(dist, observed.value)
        if term is not None and term.ndim == 0:
            return replace(observed, term=unsummed(term))
    return observed


def _is_scanned(dist: Variable) -> bool:
    """Tell whether a distribution's recipe is a `scan`, whose steps stay in their order."""
    if not is_derived(dist):
        return False
    var = dist.owner.op.inner_outputs[dist.index]
    while (name := graph.op_name(var)) != "Scan":
        if name == "Subtensor":
            index = compat.indices(var.owner.op, var.owner.inputs[1:])[0]
            if not isinstance(index, slice) or index.step is not None:
                return False
        elif name not in ("Join", "SpecifyShape", "Identity", "ViewOp", "Cast"):
            return False
        var = compat.joined(var.owner)[1][-1] if name == "Join" else var.owner.inputs[0]
    return any(map(graph.is_random, ancestors(var.owner.op.inner_outputs)))


def _raw_term(dist: Variable, value: Variable) -> Variable | None:
    node = dist.owner
    try:
        return compat.logprob(node.op, (value,), *node.inputs)
    except NotImplementedError:
        return None


def _lagged(data: Variable, lag: int, axis: int) -> Variable:
    """Shift the data, which as a covariate are read from the past only."""
    return pt.take(data, pt.maximum(pt.arange(data.shape[axis]) - lag, 0), axis=axis)


def given_the_past(observed: ObservedRV, evaluator: Evaluator) -> Variable:
    """Evaluate each time point of a series under its distribution given the past."""
    return GIVEN_THE_PAST[dist_name(observed.dist)](observed, observed.dist, evaluator)


def _after_start(
    observed: ObservedRV, evaluator: Evaluator, start: Variable, later: Variable
) -> Variable:
    """Evaluate the first time point under one distribution, and the others under another."""
    data = observed.data
    first_value = data[..., :1] if start.ndim == data.ndim else data[..., 0]
    first = evaluator(observed.name, start, first_value)
    first = first if first.ndim == data.ndim else first[..., None]
    is_first = pt.arange(data.shape[-1]) < 1
    others = evaluator(observed.name, later, observed.value)
    return pt.switch(is_first, first.sum(-1, keepdims=True), others)


def _garch(observed: ObservedRV, dist: Variable, evaluator: Evaluator) -> Variable:
    data = observed.data
    omega, alpha, beta, volatility = (each[..., None] for each in dist.owner.inputs[:4])
    is_first = pt.arange(data.shape[-1]) < 1
    shocks = pt.switch(is_first, volatility**2, omega + alpha * _lagged(data, 1, -1) ** 2)
    variance = LinearFilter(1)(shocks, beta + pt.zeros_like(shocks[..., :1]))
    return evaluator(observed.name, pm.Normal.dist(0, pt.sqrt(variance)), observed.value)


def _euler_maruyama(observed: ObservedRV, dist: Variable, evaluator: Evaluator) -> Variable:
    op = dist.owner.op
    start, _, *given, _ = dist.owner.inputs
    last = _lagged(observed.data, 1, -1)
    drift, diffusion = op.sde_fn(last, *(each[..., None] for each in given))
    scale = pt.sqrt(pt.as_tensor(op.dt).astype("float64")) * diffusion
    later = pm.Normal.dist(last + op.dt * drift, scale)
    return _after_start(observed, evaluator, start, later)


def _markov_chain(observed: ObservedRV, dist: Variable, evaluator: Evaluator) -> Variable:
    first, moves = chain_chances(observed.name, dist)
    data = observed.data
    time = pt.clip(pt.arange(data.shape[-1]) - 1, 0, moves.shape[-3] - 1)
    was_in = pt.eq(_lagged(data, 1, -1)[..., None], pt.arange(moves.shape[-1]))
    chances = (was_in[..., None] * pt.take(moves, time, axis=-3)).sum(axis=-2)
    chances = pt.switch(pt.arange(data.shape[-1])[:, None] < 1, first[..., None, :], chances)
    return evaluator(observed.name, pm.Categorical.dist(chances), observed.value)


def chain_chances(name: str, chain: Variable) -> tuple[Variable, Variable]:
    """Return a Markov chain's first chances, and its transition matrices with an axis for time."""
    op = chain.owner.op
    moves, _, start = chain.owner.inputs[:3]
    if op.n_lags != 1 or support_ndim(start):
        raise UnsupportedModelError(
            f"`{name}` is a Markov chain with more than one lag, or with a multivariate start. "
            "Write it as a chain of one lag, whose states are runs of the old ones."
        )
    states = pt.shape_padright(pt.arange(moves.shape[-1]), start.ndim)
    first = pt.exp(log_density(name, start, states + pt.zeros(start.shape, "int64")))
    first = pt.moveaxis(first[..., 0] if start.ndim == chain.ndim else first, 0, -1)
    return first, moves if getattr(op, "time_varying_P", False) else moves[..., None, :, :]


def autoregression_step(data: Variable, dist: Variable) -> Variable:
    """Return the Normal law of each time point after the first few, given the past."""
    node = dist.owner
    rho, sigma = node.inputs[:2]
    order = node.op.ar_order
    constant = int(node.op.constant_term)
    summands = [rho[..., constant + i, None] * _lagged(data, i + 1, -1) for i in range(order)]
    if constant:
        summands.append(rho[..., 0, None])
    return pm.Normal.dist(pt.add(*summands), sigma[..., None])


def _autoregression(observed: ObservedRV, dist: Variable, evaluator: Evaluator) -> Variable:
    data, start, order = observed.data, dist.owner.inputs[2], dist.owner.op.ar_order
    later = evaluator(observed.name, autoregression_step(data, dist), observed.value)
    first = evaluator(observed.name, start, data[..., :order])
    time = pt.arange(data.shape[-1])
    if support_ndim(start):
        first = first[..., None] * pt.eq(time, order - 1)
    else:
        first = pt.take(first, pt.minimum(time, order - 1), axis=-1)
    return pt.switch(time < order, first, later)


def _random_walk(observed: ObservedRV, dist: Variable, evaluator: Evaluator) -> Variable:
    axis = -support_ndim(dist)
    start, step = dist.owner.inputs[:2]
    # PyMC gives the steps' distribution time as its first axis, and one step fewer than the rows.
    data, value = (pt.moveaxis(each, axis, 0) for each in (observed.data, observed.value))
    time = pt.arange(data.shape[0])
    if isinstance(step.owner.op, RandomVariable):
        by_time = [
            each if each.type.shape[0] == 1 else each[pt.maximum(time - 1, 0)]
            for each in arguments(step)
        ]
        step = redrawn(step, by_time)
    else:
        step = change_dist_size(step, tuple(data.shape)[: data.ndim - support_ndim(step)])
    later = evaluator(observed.name, step, value - _lagged(data, 1, 0))
    first = evaluator(observed.name, start, data[0])
    terms = pt.switch(pt.shape_padright(time < 1, later.ndim - 1), first, later)
    return pt.moveaxis(terms, 0, -1)


def _state_space(observed: ObservedRV, dist: Variable, evaluator: Evaluator) -> Variable:
    """Take pymc-extras' own predictions of each time point, which read only the earlier ones."""
    draws = graph.opened(dist.owner, dist.owner.inputs)[dist.index]
    step = next(filter(graph.is_random, graph.sources([draws])))
    means, covariances = arguments(step)
    if observed.data.type.shape[-1] == 1 or evaluate(observed.data.shape[-1]) == 1:
        law = pm.Normal.dist(means, pt.sqrt(covariances[..., 0]))
        return evaluator(observed.name, law, observed.value)
    return evaluator(observed.name, pm.MvNormal.dist(means, covariances), observed.value)


def _without_gaps(observed: ObservedRV) -> ObservedRV:
    """Drop the time points that pymc-extras marks as missing. Its filter steps over them."""
    is_missing = evaluate(pt.eq(observed.data, MISSING))
    if not is_missing.any():
        return observed
    if (is_missing != is_missing[:, :1]).any():
        raise UnsupportedModelError(
            f"Some time points of `{observed.name}` have only some of their values. Mark the "
            "whole of each such time point as missing."
        )
    rows = np.where(is_missing[:, 0], -1, np.arange(len(is_missing)))
    return replace(observed, rows=rows, length=len(rows))


GIVEN_THE_PAST: dict[str, Callable[[ObservedRV, Variable, Evaluator], Variable]] = {
    "AutoRegressive": _autoregression,
    "DiscreteMarkovChain": _markov_chain,
    "EulerMaruyama": _euler_maruyama,
    "GARCH11": _garch,
    "KalmanFilter": _state_space,
    "RandomWalk": _random_walk,
    "StationaryVAR": _state_space,
}
