"""LogNormal outcomes as Normal ones, by their logs.

The two likelihoods differ by a Jacobian that has no parameter in it, so it cancels in every ratio
within the model. The logs have all the exact tests of a Normal model.
"""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pymc_universal._model.graphs import graph
from pymc_universal._model.graphs.dists import dist_name
from pymc_universal._model.graphs.functions import evaluate
from pymc_universal._model.read.model_graph import ModelGraph, ObservedRV


def as_normal(model_graph: ModelGraph) -> ModelGraph:
    """Take the logs, if every observed variable is LogNormal and nothing else reads it."""
    observed = model_graph.observed
    if not all(dist_name(obs.dist) == "LogNormal" and obs.term is None for obs in observed):
        return model_graph
    others = [
        *model_graph.graphs,
        *(each.prior for each in model_graph.free_rvs),
        *model_graph.priors,
        *model_graph.hard_constraints,
    ]
    outcomes = {*model_graph.outcomes, *(graph.unwrapped(obs.data) for obs in observed)}
    if outcomes.intersection(graph.sources(others)) or not all(map(_is_positive, observed)):
        return model_graph
    return replace(model_graph, observed=list(map(_logged, observed)))


def _is_positive(obs: ObservedRV) -> bool:
    present = obs.data if obs.rows is None else obs.data[obs.rows >= 0]
    return bool(evaluate((present > 0).all()))


def _logged(obs: ObservedRV) -> ObservedRV:
    assert obs.dist is not None
    dist = pm.Normal.rv_op.make_node(*obs.dist.owner.inputs).outputs[1]
    # A missing row holds an arbitrary number.
    data = pt.log(pt.switch(obs.data > 0, obs.data, np.float64(1)))
    return replace(obs, value=obs.value.type.clone(dtype="float64")(), dist=dist, data=data)
