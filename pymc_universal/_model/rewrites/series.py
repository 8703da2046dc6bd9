"""Dependent data: each time point's density given the past, or one joint density to condition."""

from collections.abc import Callable
from dataclasses import replace

import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pytensor.graph.basic import Variable
from pytensor.tensor.random.op import RandomVariable

from pymc_universal._model import compat
from pymc_universal._model.dists import arguments, dist_name, redrawn, support_ndim
from pymc_universal._model.model_graph import ObservedRV
from pymc_universal._model.rewrites.potentials import unsummed
from pymc_universal._model.rewrites.repairs import log_density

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
    if kind in ("AutoRegressive", "RandomWalk") and observed.data.ndim >= support_ndim(dist):
        axis = observed.data.ndim - support_ndim(dist)
        term = given_the_past(observed, log_density)
        return replace(observed, term=term, axis=axis, dependence="past")
    if kind == compat.UNKNOWN and observed.data.ndim:
        term = _raw_term(dist, observed.value)
        if term is not None and term.ndim == 0:
            return replace(observed, term=unsummed(term))
    return observed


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
    if dist_name(observed.dist) == "AutoRegressive":
        return _autoregression(observed, evaluator)
    return _random_walk(observed, evaluator, -support_ndim(observed.dist))


def _autoregression(observed: ObservedRV, evaluator: Evaluator) -> Variable:
    assert observed.dist is not None
    node, data = observed.dist.owner, observed.data
    rho, sigma, start = node.inputs[:3]
    order, constant = node.op.ar_order, int(node.op.constant_term)
    summands = [rho[..., constant + i, None] * _lagged(data, i + 1, -1) for i in range(order)]
    if constant:
        summands.append(rho[..., 0, None])
    mean = pt.add(*summands)
    later = evaluator(observed.name, pm.Normal.dist(mean, sigma[..., None]), observed.value)
    first = evaluator(observed.name, start, data[..., :order])
    time = pt.arange(data.shape[-1])
    if support_ndim(start):
        first = first[..., None] * pt.eq(time, order - 1)
    else:
        first = pt.take(first, pt.minimum(time, order - 1), axis=-1)
    return pt.switch(time < order, first, later)


def _random_walk(observed: ObservedRV, evaluator: Evaluator, axis: int) -> Variable:
    assert observed.dist is not None
    start, step = observed.dist.owner.inputs[:2]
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


def joint_terms(dist: Variable, values: Variable, index: Variable) -> Variable:
    """Return terms that sum to the marginal log-density of some entries of one draw."""
    *shape, mean, matrix = arguments(dist)
    if dist_name(dist) == "PrecisionMvNormal":
        matrix = pt.linalg.inv(matrix)
    factor = pt.linalg.cholesky(matrix[index][:, index], on_error="nan")
    mean = pt.broadcast_to(mean, matrix.shape[:1])[index]
    white = pt.linalg.solve_triangular(factor, values - mean, lower=True, check_finite=False)
    log_scale = pt.log(pt.diagonal(factor))
    if not shape:
        return pm.logp(pm.Normal.dist(), white) - log_scale
    # Each entry of a Student-t, given the earlier ones, is a Student-t with one more degree.
    nu = shape[0] + pt.arange(index.shape[0])
    spread = pt.sqrt((shape[0] + pt.cumsum(white**2) - white**2) / nu)
    return pm.logp(pm.StudentT.dist(nu, sigma=spread), white) - log_scale
