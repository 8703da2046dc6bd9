"""Dependent data: each time point's density given the past, or one joint density to condition."""

from collections.abc import Callable
from dataclasses import replace

import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.tensor.random.op import RandomVariable

from pymc_universal._model.forms.potentials import unsummed
from pymc_universal._model.reading import Observed, family, log_density, redrawn, support_ndim

#: From a variable's name, a law and a value.
Measure = Callable[[str, Variable, Variable], Variable]


def by_row(observed: Observed) -> Observed:
    """Break a density of many values into rows, if it is of a kind that can be."""
    law = observed.law
    kind = family(law)
    if law is None:
        return observed
    if kind in ("MvNormal", "PrecisionMvNormal", "MvStudentT") and observed.data.ndim == 1:
        return replace(observed, dependence="joint")
    if kind in ("AutoRegressive", "RandomWalk") and support_ndim(law) in (1, observed.data.ndim):
        axis = observed.data.ndim - support_ndim(law)
        term = given_the_past(observed, log_density)
        return replace(observed, term=term, axis=axis, dependence="past")
    if kind == "CustomDist" and observed.data.ndim:
        term = _raw_term(law, observed.value)
        if term is not None and term.ndim == 0:
            return replace(observed, term=unsummed(term))
    return observed


def _raw_term(law: Variable, value: Variable) -> Variable | None:
    node = law.owner
    try:
        return pm.logprob.abstract._logprob(node.op, (value,), *node.inputs)
    except NotImplementedError:
        return None


def _lagged(data: Variable, lag: int, axis: int) -> Variable:
    """Shift the data, which as a covariate are read from the past only."""
    return pt.take(data, pt.maximum(pt.arange(data.shape[axis]) - lag, 0), axis=axis)


def given_the_past(observed: Observed, measure: Measure) -> Variable:
    """Return the log-density, or another function of its law, of each time point of a series."""
    if family(observed.law) == "AutoRegressive":
        return _autoregression(observed, measure)
    return _random_walk(observed, measure, -support_ndim(observed.law))


def _autoregression(observed: Observed, measure: Measure) -> Variable:
    assert observed.law is not None
    node, data = observed.law.owner, observed.data
    rho, sigma, start = node.inputs[:3]
    order, constant = node.op.ar_order, int(node.op.constant_term)
    lags = [rho[..., constant + i, None] * _lagged(data, i + 1, -1) for i in range(order)]
    mean = pt.add(*lags, *[rho[..., 0, None]] * constant)
    later = measure(observed.name, pm.Normal.dist(mean, sigma[..., None]), observed.value)
    first = measure(observed.name, start, data[..., :order])
    time = pt.arange(data.shape[-1])
    if support_ndim(start):
        first = first[..., None] * pt.eq(time, order - 1)
    else:
        first = pt.take(first, pt.minimum(time, order - 1), axis=-1)
    return pt.switch(time < order, first, later)


def _random_walk(observed: Observed, measure: Measure, axis: int) -> Variable:
    assert observed.law is not None
    start, step = observed.law.owner.inputs[:2]
    data = observed.data
    if isinstance(step.owner.op, RandomVariable):
        step = redrawn(step)
    later = measure(observed.name, step, observed.value - _lagged(data, 1, axis))
    first = measure(observed.name, start, pt.take(data, [0], axis=axis))
    return pt.switch(pt.arange(data.shape[axis]) < 1, first, later)


def joint_terms(law: Variable, values: Variable, index: Variable) -> Variable:
    """Return terms that sum to the marginal log-density of some entries of one draw."""
    *shape, mean, matrix = law.owner.op.dist_params(law.owner)
    if family(law) == "PrecisionMvNormal":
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
