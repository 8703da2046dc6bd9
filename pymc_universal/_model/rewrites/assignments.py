"""Sum out a discrete variable that gives each row a class of its own."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_universal._model.graphs import compat, graph
from pymc_universal._model.graphs.dists import (
    arguments,
    bounds,
    dist_name,
    support_ndim,
    untruncated,
)
from pymc_universal._model.graphs.functions import evaluate
from pymc_universal._model.graphs.rows import Rows
from pymc_universal._model.read.model_graph import FreeRV, ModelGraph, ObservedRV
from pymc_universal._model.read.repairs import log_density
from pymc_universal._model.rewrites import conditionals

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
    for name in [each.name for each in reversed(model_graph.free_rvs) if not each.is_real]:
        free_rv = model_graph.free_rv(name)
        users = model_graph.users(free_rv)
        is_vector = free_rv.value.ndim == 1 and not support_ndim(free_rv.prior)
        if not is_vector or not users or model_graph.in_priors(free_rv):
            continue
        ends = graph.rewrite(list(map(pt.as_tensor, integer_support(free_rv.prior))), stand_ins)
        low = evaluate(ends[0].min())
        high = evaluate(ends[1].max())
        if not high - low < MAX_CLASSES:
            continue
        if all(is_by_row(model_graph, free_rv, obs, stand_ins) for obs in users):
            labels = [filled(free_rv, users[0], k) for k in range(int(low), int(high) + 1)]
            new = mixed(free_rv, users, labels, _weights(free_rv, labels))
            model_graph = without(model_graph, free_rv, dict(zip(users, new, strict=True)))
    return model_graph


def without(
    model_graph: ModelGraph, summed: FreeRV, mixtures: Mapping[ObservedRV, ObservedRV]
) -> ModelGraph:
    """Drop a variable that has been summed out, and put mixtures in place of those that read it."""
    return replace(
        model_graph,
        free_rvs=[u for u in model_graph.free_rvs if u is not summed],
        observed=[mixtures.get(obs, obs) for obs in model_graph.observed],
        summed=(*model_graph.summed, summed.name),
    )


def is_by_row(
    model_graph: ModelGraph, free_rv: FreeRV, obs: ObservedRV, stand_ins: Mapping, axis: int = 0
) -> bool:
    """Tell whether each row along an axis reads its own entry of a variable and no other."""
    if obs.dependence != "none" or obs.axis or obs.data.ndim <= axis:
        return False
    length = obs.data.shape[axis]
    if evaluate(pt.neq(stand_ins[free_rv.value].shape[axis], length)):
        return False
    rows = Rows(
        set(model_graph.unknowns), {free_rv.value: axis, obs.value: axis}, stand_ins, length
    )
    return rows.can_take(obs.log_density(), axis)


def filled(free_rv: FreeRV, user: ObservedRV, label: int) -> Variable:
    """Return the value of a variable that puts every row in one class."""
    value = free_rv.value
    return value.type.filter_variable(pt.full(user.data.shape[: value.ndim], label, value.dtype))


def _weights(free_rv: FreeRV, labels: list[Variable]) -> Variable:
    if dist_name(free_rv.prior) == "Categorical":
        return arguments(free_rv.prior)[0]
    return pt.exp(pt.stack([log_density(free_rv.name, free_rv.prior, k) for k in labels], -1))


def by_class(free_rv: FreeRV, users: list[ObservedRV], labels: list[Variable]) -> Variable:
    """Return each row's log-density in each class. Only the first user's outcomes are not data."""
    terms = [obs.log_density() for obs in users]
    joint = pt.add(*(term.sum(axis=tuple(range(free_rv.value.ndim, term.ndim))) for term in terms))
    (joint,) = graph.rewrite([joint], {obs.value: obs.data for obs in users[1:]})
    return pt.stack([graph.rewrite([joint], {free_rv.value: k})[0] for k in labels], -1)


def mixed(
    free_rv: FreeRV, users: list[ObservedRV], labels: list[Variable], weights: Variable
) -> list[ObservedRV]:
    """Sum a variable out of those that use it, given weights of shape (..., n_classes)."""
    first, *others = users
    dists = [
        [graph.rewrite([obs.dist], {free_rv.value: k})[0] for k in labels]
        if obs.dist is not None
        else [None]
        for obs in users
    ]
    is_one_draw = first.data.ndim - support_ndim(first.dist) == free_rv.value.ndim
    if not others and first.term is None and is_one_draw:
        return [replace(first, dist=pm.Mixture.dist(weights, dists[0]))]
    # Variables that share the class share one term. Being of one length, they share a split too.
    total = pt.logsumexp(pt.log(weights) + by_class(free_rv, users, labels), axis=-1)
    nothing = [pt.zeros_like(obs.value, dtype="float64") for obs in others]
    is_plain = all(obs.term is None and not support_ndim(obs.dist) for obs in users)
    in_turn = [None] * len(users)
    if is_plain:
        in_turn = conditionals.of_shared_class(users, dists, weights)
    parts = zip(users, dists, [total, *nothing], in_turn, strict=True)
    return [replace(obs, dist=own[0], term=term, in_turn=each) for obs, own, term, each in parts]
