"""Sum out a discrete variable that gives each row a class of its own."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_universal._model import compat, graph
from pymc_universal._model.compile.functions import evaluate
from pymc_universal._model.compile.rows import CoupledRows, Rows
from pymc_universal._model.dists import arguments, bounds, dist_name, support_ndim, untruncated
from pymc_universal._model.model_graph import FreeRV, ModelGraph, ObservedRV
from pymc_universal._model.rewrites.repairs import log_density

MAX_CLASSES = 50


def integer_support(prior: Variable) -> tuple[Variable | float, Variable | float]:
    """Return the lowest and the highest value of a discrete prior."""
    name = dist_name(prior)
    given = [] if name in ("Truncated", compat.UNKNOWN) else arguments(prior)
    if name == "DiscreteUniform":
        return given[0], given[1]
    if name == "Categorical":
        return 0.0, given[0].shape[-1] - 1
    if name in ("Binomial", "BetaBinomial"):
        return 0.0, given[0]
    if name == "Truncated":
        low, high = integer_support(untruncated(prior))
        lower, upper = bounds(prior)
        return pt.maximum(low, pt.ceil(lower)), pt.minimum(high, pt.floor(upper))
    if name == "HyperGeometric":
        return 0.0, given[2]
    if name == "Bernoulli":
        return 0.0, 1.0
    return (1.0 if name == "Geometric" else 0.0), np.inf


def summed_out(model_graph: ModelGraph, stand_ins: Mapping[Variable, Variable]) -> ModelGraph:
    """Turn every per-row assignment into a mixture."""
    for name in [u.name for u in reversed(model_graph.free_rvs) if "float" not in u.value.dtype]:
        free_rv = next(u for u in model_graph.free_rvs if u.name == name)
        users = [obs for obs in model_graph.observed if free_rv in model_graph.parents(obs.graph)]
        priors = [u.prior for u in model_graph.free_rvs]
        in_priors = model_graph.parents(*priors, *model_graph.priors, *model_graph.hard_constraints)
        if free_rv.value.ndim != 1 or not users or free_rv in in_priors:
            continue
        ends = graph.rewrite(list(map(pt.as_tensor, integer_support(free_rv.prior))), stand_ins)
        low, high = evaluate(ends[0].min()), evaluate(ends[1].max())
        if high - low < MAX_CLASSES and all(
            _by_row(model_graph, free_rv, u, stand_ins) for u in users
        ):
            classes = range(int(low), int(high) + 1)
            mixed = dict(zip(users, _mixed(free_rv, users, classes), strict=True))
            model_graph = replace(
                model_graph,
                free_rvs=[u for u in model_graph.free_rvs if u is not free_rv],
                observed=[mixed.get(obs, obs) for obs in model_graph.observed],
                summed=(*model_graph.summed, name),
            )
    return model_graph


def _by_row(model_graph: ModelGraph, free_rv: FreeRV, obs: ObservedRV, stand_ins: Mapping) -> bool:
    """Tell whether each row reads its own entry of a variable and no other."""
    length = obs.data.shape[0]
    if obs.dependence != "none" or obs.axis:
        return False
    if evaluate(pt.neq(stand_ins[free_rv.value].shape[0], length)):
        return False
    (term,) = graph.detach_shapes([obs.log_density()], stand_ins)
    free = {each.value for each in model_graph.free_rvs}
    try:
        Rows(free, {free_rv.value: 0, obs.value: 0}, stand_ins, length).take(term, 0)
    except CoupledRows:
        return False
    return True


def _mixed(free_rv: FreeRV, users: list[ObservedRV], classes: range) -> list[ObservedRV]:
    first, *others = users
    labels = [pt.full(first.data.shape[:1], k, dtype=free_rv.value.dtype) for k in classes]
    labels = [free_rv.value.type.filter_variable(each) for each in labels]
    if dist_name(free_rv.prior) == "Categorical":
        weights = arguments(free_rv.prior)[0]
    else:
        logs = [log_density(free_rv.name, free_rv.prior, k) for k in labels]
        weights = pt.exp(pt.stack(logs, -1))

    def given(var: Variable | None, label: Variable) -> Variable:
        return graph.rewrite([var], {free_rv.value: label})[0]

    if not others and first.term is None and first.data.ndim - support_ndim(first.dist) == 1:
        dist = pm.Mixture.dist(weights, [given(first.dist, label) for label in labels])
        return [replace(first, dist=dist)]
    # Variables that share the class share one term. Being of one length, they share a split too.
    terms = [obs.log_density() for obs in users]
    joint = pt.add(*(term.sum(axis=tuple(range(1, term.ndim))) for term in terms))
    (joint,) = graph.rewrite([joint], {obs.value: obs.data for obs in others})
    total = pt.logsumexp(pt.log(weights) + pt.stack([given(joint, k) for k in labels], -1), axis=-1)
    nothing = [pt.zeros_like(obs.value, dtype="float64") for obs in others]
    return [
        replace(obs, dist=given(obs.dist, labels[0]), term=term)
        for obs, term in zip(users, [total, *nothing], strict=True)
    ]
