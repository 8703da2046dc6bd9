"""Sum out a hidden Markov chain: given the past, each time is a mixture over the states."""

from collections.abc import Mapping
from dataclasses import replace

import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_universal._core.errors import UnsupportedModelError
from pymc_universal._model.graphs import graph
from pymc_universal._model.graphs.dists import dist_name
from pymc_universal._model.graphs.functions import evaluate
from pymc_universal._model.graphs.operations import ForwardFilter
from pymc_universal._model.read.model_graph import FreeRV, ModelGraph, ObservedRV
from pymc_universal._model.rewrites import assignments
from pymc_universal._model.rewrites.series import chain_chances


def summed_out(model_graph: ModelGraph, stand_ins: Mapping[Variable, Variable]) -> ModelGraph:
    """Sum out every free `DiscreteMarkovChain`."""
    chains = [u.name for u in model_graph.free_rvs if dist_name(u.prior) == "DiscreteMarkovChain"]
    for name in chains:
        chain = model_graph.free_rv(name)
        users = model_graph.users(chain)
        _check(model_graph, chain, users, stand_ins)
        first, moves = chain_chances(name, chain.prior)
        size = int(evaluate(graph.rewrite([moves.shape[-1]], stand_ins)[0]))
        labels = [assignments.filled(chain, users[0], k) for k in range(size)]
        densities = assignments.by_class(chain, users, labels)
        (densities,) = graph.rewrite([densities], {users[0].value: users[0].data})
        by_series = densities.reshape((-1, *tuple(densities.shape)[-2:]))
        batch = pt.zeros_like(densities[..., 0, :])
        first = (first + batch).reshape((-1, size))
        moves = (moves + batch[..., None, None, :]).reshape((first.shape[0], -1, size, size))
        weights = ForwardFilter()(by_series, first, moves)
        weights = weights.reshape(densities.shape, ndim=densities.ndim)
        weights = pt.specify_shape(weights, (*[None] * chain.value.ndim, size))
        mixtures = assignments.mixed(chain, users, labels, weights)
        replaced = {
            old: replace(new, dependence="past", axis=chain.value.ndim - 1)
            for old, new in zip(users, mixtures, strict=True)
        }
        model_graph = assignments.without(model_graph, chain, replaced)
    return model_graph


def _check(
    model_graph: ModelGraph, chain: FreeRV, users: list[ObservedRV], stand_ins: Mapping
) -> None:
    is_by_time = all(
        obs.rows is None and assignments.is_by_row(model_graph, chain, obs, stand_ins, axis)
        for obs in users
        for axis in range(chain.value.ndim)
    )
    if not (users and is_by_time) or model_graph.in_priors(chain):
        raise UnsupportedModelError(
            f"The Markov chain `{chain.name}` cannot be summed out. Each time's outcomes must "
            "depend on that time's state alone, with none missing, and nothing else on the states."
        )
