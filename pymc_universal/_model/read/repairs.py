"""Log-densities and CDFs: PyMC's own, except where those are wrong or missing.

Each repair is a private subclass of PyMC's operation. It stands in for the original only while a
density is formed, so it also serves inside a mixture, or a censored or truncated distribution.
"""

import copy
import functools
import math
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.continuous import SkewNormalRV, WaldRV
from pymc.distributions.custom import CustomDistRV
from pymc.distributions.discrete import DiscreteUniformRV
from pymc.distributions.dist_math import check_parameters, normal_lcdf
from pymc.distributions.mixture import MixtureRV
from pymc.distributions.multivariate import CARRV, KroneckerNormalRV, StickBreakingWeightsRV
from pytensor.graph.basic import Apply, Variable
from pytensor.tensor.random.basic import BetaBinomialRV, HyperGeometricRV

from pymc_universal._core.errors import UnsupportedModelError
from pymc_universal._model.graphs import compat, graph, measure
from pymc_universal._model.graphs.dists import arguments, dist_name, parts, untruncated
from pymc_universal._model.read import large_shapes, survival
from pymc_universal._model.read.truncated_normal import TruncatedNormal


def log_density(name: str, dist: Variable, value: Variable) -> Variable:
    """Return a distribution's log-density, term by term."""
    try:
        term = pm.logp(repaired(dist), value, warn_rvs=False)
    except NotImplementedError as error:
        raise UnsupportedModelError(
            f"`{name}` has no log-density ({error}). Give it a `logp`: the method is a "
            "likelihood ratio."
        ) from None
    except ValueError as error:
        raise UnsupportedModelError(
            f"PyMC cannot form the log-density of `{name}` ({error}). If its parameters have a "
            "larger shape than its data, values are broadcast and counted more than once: a "
            "column of shape (n, 1) against (n,) is the usual cause."
        ) from None
    if any(graph.is_random(var) for var in graph.sources([term])):
        raise UnsupportedModelError(
            f"The log-density of `{name}` is random, as with `pm.Simulator` or a `.dist()` used "
            "as a parameter. Give every random quantity a name in the model."
        )
    return term


def log_cdf(dist: Variable, value: Variable) -> Variable:
    """Return a distribution's log CDF. Raises `NotImplementedError` if it has none."""
    if isinstance(dist.owner.op, CustomDistRV):
        # PyMC 5 would hand the user's function a keyword that it does not take.
        return compat.logcdf(dist.owner.op, value, *dist.owner.inputs)
    return pm.logcdf(repaired(dist), value, warn_rvs=False)


def log_survival(dist: Variable, value: Variable) -> Variable:
    """Return the log of one minus that CDF."""
    if isinstance(dist.owner.op, CustomDistRV):
        return pt.log1mexp(log_cdf(dist, value))
    return pm.logccdf(repaired(dist), value, warn_rvs=False)


def repaired(dist: Variable) -> Variable:
    """Return a distribution with each faulty operation in it replaced."""
    node = dist.owner
    op = dist.owner.op
    inputs = [repaired(var) if graph.is_random(var) else var for var in node.inputs]
    if dist_name(dist) == "Truncated":
        base = repaired(untruncated(dist)).owner.op
        if base is not op.base_rv_op:
            op = copy.copy(op)
            op.base_rv_op = base
    elif dist_name(dist) == "Mixture" and "float" in dist.dtype and measure.has_atoms(dist):
        op = compat.recast(op, _MixtureWithAtoms) if len(parts(dist)) > 1 else op
    elif type(op) in _REPAIRS:
        op = compat.recast(op, _REPAIRS[type(op)])
    if op is node.op and all(a is b for a, b in zip(inputs, node.inputs, strict=True)):
        return dist
    return Apply(op, inputs, [output.type() for output in node.outputs]).outputs[dist.index]


class _MixtureWithAtoms(MixtureRV):
    """At a point mass, PyMC adds the other components' densities to its probability."""


@compat.logprob.register(_MixtureWithAtoms)
def _mixture_logp(
    op: Any, values: list[Variable], rng: Any, weights: Variable, *components: Variable, **_: Any
) -> Variable:
    (value,) = values
    atoms = [measure.atoms(component, value) for component in components]
    somewhere = pt.any(pt.stack(atoms), axis=0)
    terms = []
    for component, own in zip(components, atoms, strict=True):
        counts = pt.eq(own, somewhere)
        # Many densities have no gradient at 0, even in the branch that is not taken.
        term = pm.logp(component, pt.switch(counts, value, 0.5), warn_rvs=False)
        terms.append(pt.switch(counts, term, np.float64(-np.inf)))
    total = pt.logsumexp(pt.log(weights) + pt.stack(terms, axis=-1), axis=-1)
    return check_parameters(total, weights >= 0, pt.isclose(weights.sum(axis=-1), 1))


class _CAR(CARRV):
    """PyMC leaves out the normalising constant."""


@compat.logprob.register(_CAR)
def _car_logp(op: Any, values: list[Variable], *inputs: Variable, **_: Any) -> Variable:
    mean, neighbours, alpha, tau, valid = inputs[2:]
    neighbours = graph.unwrapped(neighbours).astype("float64")
    alpha = alpha.squeeze()
    tau = tau.squeeze()
    degrees = neighbours.sum(axis=0)
    residual = values[0] - mean
    spectrum = pt.linalg.eigh(neighbours / pt.sqrt(pt.outer(degrees, degrees)))[0]
    log_determinant = (pt.log(tau * degrees) + pt.log1p(-alpha * spectrum)).sum()
    distance = tau * (residual * (degrees * residual - alpha * (residual @ neighbours))).sum(-1)
    total = (log_determinant - distance - degrees.shape[0] * np.float64(math.log(2 * math.pi))) / 2
    return check_parameters(total, alpha > -1, alpha < 1, tau > 0, valid)


class _KroneckerNormal(KroneckerNormalRV):
    """PyMC reshapes all the rows together."""


@compat.logprob.register(_KroneckerNormal)
def _kronecker_logp(op: Any, values: list[Variable], *inputs: Variable, **_: Any) -> Variable:
    mean, sigma, *factors = inputs[2:]
    covariance = functools.reduce(pt.linalg.kron, map(graph.unwrapped, factors))
    covariance += sigma.squeeze() ** 2 * pt.eye(covariance.shape[0])
    return pm.logp(pm.MvNormal.dist(mean, covariance), values[0], warn_rvs=False)


class _StickBreakingWeights(StickBreakingWeightsRV):
    """PyMC checks that all the rows sum to 1 at once, which ties each to the others."""


@compat.logprob.register(_StickBreakingWeights)
def _stick_logp(op: Any, values: list[Variable], *inputs: Variable, **_: Any) -> Variable:
    (value,) = values
    alpha, breaks = inputs[-2:]
    left = pt.cumsum(value[..., ::-1], axis=-1)
    total = breaks * pt.log(alpha) + alpha * pt.log(value[..., -1]) - pt.log(left).sum(axis=-1)
    inside = (value > 0).all(axis=-1) & pt.isclose(value.sum(axis=-1), 1)
    return check_parameters(pt.switch(inside, total, -np.inf), alpha > 0)


class _Wald(WaldRV):
    """Before version 6.4, PyMC's CDF is that of another distribution unless `lam` is 1."""


@compat.logcdf.register(_Wald)
def _wald_logcdf(op: Any, value: Variable, *inputs: Variable, **_: Any) -> Variable:
    mean, shape, shift = inputs[-3:]
    inside = (value > shift) & (value < np.inf)
    x = pt.switch(inside, value - shift, 1.0)
    root = pt.sqrt(shape / x)
    first = normal_lcdf(0, 1, root * (x / mean - 1))
    second = 2 * shape / mean + normal_lcdf(0, 1, -root * (x / mean + 1))
    total = pt.minimum(first + pt.softplus(second - first), 0)
    total = pt.switch(inside, total, pt.switch(value > shift, 0, -np.inf))
    return check_parameters(total, mean > 0, shape > 0, shift >= 0)


class _DiscreteUniform(DiscreteUniformRV):
    """PyMC 5 gives the lowest value a CDF of 0."""


@compat.logcdf.register(_DiscreteUniform)
def _uniform_logcdf(op: Any, value: Variable, *inputs: Variable, **_: Any) -> Variable:
    lower, upper = (end.astype("float64") for end in inputs[-2:])
    return pt.log(pt.clip((pt.floor(value) - lower + 1) / (upper - lower + 1), 0, 1))


class _SkewNormal(SkewNormalRV):
    """PyMC has no CDF for it, and it is a remedy that `check_model` suggests."""


@compat.logcdf.register(_SkewNormal)
def _skew_logcdf(op: Any, value: Variable, *inputs: Variable, **_: Any) -> Variable:
    location, scale, skew = inputs[-3:]
    z = (value - location) / scale
    return pt.log(pt.maximum(pt.erfc(-z / np.sqrt(2)) / 2 - 2 * pt.owens_t(z, skew), 0))


class _BetaBinomial(BetaBinomialRV):
    """PyMC's CDF takes one value at a time."""


compat.logprob.register(_BetaBinomial, large_shapes.beta_binomial_logp)


class _HyperGeometric(HyperGeometricRV):
    """PyMC's CDF takes one value at a time."""


@compat.logcdf.register(_BetaBinomial)
@compat.logcdf.register(_HyperGeometric)
def _summed_logcdf(op: Any, value: Variable, *inputs: Variable, **_: Any) -> Variable:
    given = arguments(op.make_node(*inputs).default_output())
    trials = given[0] if isinstance(op, _BetaBinomial) else given[2]
    counts = pt.arange(trials.max() + 1)
    dist = op.make_node(inputs[0], None, *(each[..., None] for each in given)).default_output()
    masses = pt.exp(pm.logp(dist, counts, warn_rvs=False))
    return pt.log(pt.minimum((masses * (counts <= value[..., None])).sum(axis=-1), 1))


_DENSITIES = (
    _CAR,
    _KroneckerNormal,
    _StickBreakingWeights,
    TruncatedNormal,
    *large_shapes.DENSITIES,
)
_CDFS = (_Wald, _DiscreteUniform, _SkewNormal, _BetaBinomial, _HyperGeometric)
_REPAIRS = {subclass.__base__: subclass for subclass in (*_DENSITIES, *_CDFS, *survival.REPAIRED)}
