"""The entries of a multivariate row, one at a time: the distribution of each given those before it.

Their densities multiply to the row's, and each has a CDF, which is what a model check needs.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.tensor.elemwise import Elemwise
from scipy import stats

from pymc_universal._model.graphs import graph
from pymc_universal._model.graphs.dists import arguments, dist_name, redrawn
from pymc_universal._model.graphs.functions import Reader, decide, evaluate
from pymc_universal._model.read.model_graph import ObservedRV
from pymc_universal._model.read.repairs import log_density
from pymc_universal._model.rewrites import tolerances


def _before(terms: Variable, axis: int) -> Variable:
    """Sum the terms before each one. None is added and taken off again, as that would round."""
    terms = pt.moveaxis(terms, axis, -1)
    sums = pt.concatenate([pt.zeros_like(terms[..., :1]), pt.cumsum(terms[..., :-1], -1)], -1)
    return pt.moveaxis(sums, -1, axis)


def _after(terms: Variable) -> Variable:
    return _before(terms[..., ::-1], -1)[..., ::-1]


def of_shared_class(
    users: Sequence[ObservedRV], dists: Sequence[Sequence[Variable]], weights: Variable
) -> list[Variable]:
    """Return, for each variable, a mixture whose weights take in the row's earlier entries."""
    log_weights = pt.log(weights)
    found = []
    for obs, components in zip(users, dists, strict=True):
        terms = pt.stack([log_density(obs.name, each, obs.value) for each in components], -1)
        # A class that an entry rules out must not make NaN of the others.
        terms = pt.maximum(terms, -1e30).reshape((terms.shape[0], -1, len(components)))
        chances = pt.special.softmax(log_weights[..., None, :] + _before(terms, 1), axis=-1)
        chances = chances.reshape((*obs.value.shape, len(components)))
        found.append(pm.Mixture.dist(chances, components))
        log_weights = log_weights + terms.sum(axis=1)
    return found


def _among(matrix: Variable, index: Variable) -> Variable:
    """Return `matrix[index][:, index]`, without computing a kernel at the other entries."""

    @cache
    def taken(var: Variable) -> Variable:
        node = var.owner
        name = graph.op_name(var)
        if node and isinstance(node.op, Elemwise) and not graph.is_known(var):
            return node.op.make_node(*map(taken, node.inputs)).outputs[var.index]
        if name == "AllocDiag" and node.op.offset == 0 and not any(var.broadcastable):
            return pt.diag(node.inputs[0][index])
        if name == "Dot" and not any(var.broadcastable):
            return node.inputs[0][index] @ node.inputs[1][:, index]
        for axis in (0, 1):
            var = var if var.broadcastable[axis] else pt.take(var, index, axis=axis)
        return var

    return matrix[index][:, index] if any(matrix.broadcastable) else taken(matrix)


def _whitened(
    dist: Variable, value: Variable, index: Variable | None
) -> tuple[Variable, Variable, Variable]:
    """Return the mean, the covariance's Cholesky factor, and the residuals that it whitens."""
    *_, mean, matrix = arguments(dist)
    if dist_name(dist) == "PrecisionMvNormal":
        matrix = pt.linalg.inv(matrix)
    if index is not None:
        mean = pt.broadcast_to(mean, matrix.shape[:1])[index]
        matrix = _among(matrix, index)
    factor = pt.linalg.cholesky(matrix, on_error="nan")
    white = pt.linalg.solve_triangular(
        factor, value - mean, lower=True, check_finite=False, b_ndim=1
    )
    return mean, factor, white


def _student_given_earlier(dist: Variable, white: Variable) -> tuple[Variable, Variable]:
    """Return each whitened entry's degrees of freedom, one more than the last's, and its scale."""
    first = arguments(dist)[0][..., None]
    nu = first + pt.arange(white.shape[-1])
    return nu, pt.sqrt((first + _before(white**2, -1)) / nu)


def joint_terms(dist: Variable, values: Variable, index: Variable) -> Variable:
    """Return terms that sum to the marginal log-density of the entries of one draw at `index`."""
    _, factor, white = _whitened(dist, values, index)
    standard = pm.Normal.dist()
    if dist_name(dist) == "MvStudentT":
        nu, spread = _student_given_earlier(dist, white)
        standard = pm.StudentT.dist(nu, sigma=spread)
    return pm.logp(standard, white) - pt.log(pt.diagonal(factor))


def normal(dist: Variable, value: Variable, index: Variable | None = None) -> Variable:
    """Take a multivariate Normal or Student-t in turn; only the entries at `index`, if given."""
    mean, factor, white = _whitened(dist, value, index)
    scale = pt.diagonal(factor, axis1=-2, axis2=-1)
    earlier = np.float64(1) * (pt.arange(value.shape[-1])[:, None] > pt.arange(value.shape[-1]))
    centre = mean + (factor * earlier * white[..., None, :]).sum(axis=-1)
    if dist_name(dist) != "MvStudentT":
        return pm.Normal.dist(centre, scale)
    nu, spread = _student_given_earlier(dist, white)
    return pm.StudentT.dist(nu, mu=centre, sigma=scale * spread)


def _multinomial(dist: Variable, value: Variable) -> Variable:
    trials, chances = arguments(dist)
    share = pt.clip(chances / pt.maximum(chances + _after(chances), 1e-300), 0, 1)
    return pm.Binomial.dist(pt.maximum(trials[..., None] - _before(value, -1), 0), share)


def _dirichlet_multinomial(dist: Variable, value: Variable) -> Variable:
    trials, shapes = arguments(dist)
    left = pt.maximum(trials[..., None] - _before(value, -1), 0)
    # The last entry takes all that is left, as it does at a second shape of nearly 0.
    return pm.BetaBinomial.dist(shapes, pt.maximum(_after(shapes), 1e-100), left)


def of_dirichlet(dist: Variable, value: Variable) -> list[Variable]:
    """Return each share's log-density, log CDF and mean. The last has a probability of 1."""
    (shapes,) = arguments(dist)
    is_last = pt.eq(pt.arange(value.shape[-1]), value.shape[-1] - 1)
    left = 1 - _before(value, -1)
    others = pt.switch(is_last, 1.0, _after(shapes))
    beta = pm.Beta.dist(shapes, others)
    share = pt.switch(is_last, 0.5, value / left)
    logs = pm.logp(beta, share) - pt.log(left), pm.logcdf(beta, share)
    return [*(pt.switch(is_last, 0.0, each) for each in logs), left * shapes / (shapes + others)]


IN_TURN = {
    "DirichletMultinomial": _dirichlet_multinomial,
    "Multinomial": _multinomial,
    "MvNormal": normal,
    "MvStudentT": normal,
    "PrecisionMvNormal": normal,
}


def in_turn(obs: ObservedRV) -> Variable | None:
    """Return the distribution of each entry given the row's earlier ones, if a row has several."""
    if obs.in_turn is not None or obs.term is not None or obs.dependence != "none":
        return obs.in_turn
    kind = dist_name(obs.dist)
    if kind not in IN_TURN:
        return None
    first = _read_as_covariates(obs)
    if not first:
        return IN_TURN[kind](obs.dist, obs.value)
    if len(first) > 1 or kind not in ("MvNormal", "MvStudentT"):
        return None
    # The others depend on it, as an outcome does on its instrumented treatment, so it comes first.
    order = np.argsort(np.arange(int(evaluate(obs.data.shape[-1]))) != first[0], kind="stable")
    *shape, mean, matrix = arguments(obs.dist)
    given = [*shape, mean[..., order], matrix[..., order, :][..., order]]
    turned = normal(redrawn(obs.dist, given), obs.value[..., order])
    return redrawn(turned, [each[..., np.argsort(order)] for each in arguments(turned)])


def _read_as_covariates(obs: ObservedRV) -> tuple[int, ...]:
    """List the entries of a row that are among its covariates too, in any units."""
    arrays = [var for var in graph.sources([obs.dist]) if graph.is_data(var) and var.ndim]
    read = Reader([obs.data, *arrays])

    @np.errstate(all="ignore")
    def entries() -> tuple[int, ...]:
        y, *others = read()
        y = y.reshape(-1, y.shape[-1])
        columns = [each.reshape(len(y), -1) for each in others if len(each) == len(y) > 5]
        ranks = stats.rankdata(np.hstack([y, *columns]), axis=0) - (len(y) + 1) / 2
        ranks /= np.linalg.norm(ranks, axis=0)
        agreement = np.abs(ranks[:, : y.shape[1]].T @ ranks[:, y.shape[1] :])
        return tuple(np.flatnonzero((agreement > 1 - tolerances.SAME_RANKS).any(axis=1)).tolist())

    return decide(entries)
