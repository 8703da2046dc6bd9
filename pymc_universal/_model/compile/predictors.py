"""The linear predictors of a Normal model, given any earlier outcomes."""

from collections.abc import Callable
from dataclasses import replace

import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_universal._model.analysis import linear
from pymc_universal._model.analysis.transform import ParameterTransform
from pymc_universal._model.graphs.dists import arguments, dist_name
from pymc_universal._model.graphs.functions import CompiledFunction
from pymc_universal._model.read.model_graph import ModelGraph, ObservedRV
from pymc_universal._model.rewrites.series import autoregression_step

#: From an observed variable to two graphs that broadcast to its outcomes, if it has them.
Reading = Callable[[ModelGraph, ObservedRV], list[Variable] | None]


def predictors_function(transform: ParameterTransform, read: Reading) -> CompiledFunction | None:
    """Compile what is read of every observed variable."""
    outputs = []
    for obs in transform.model_graph.observed:
        if (found := read(transform.model_graph, obs)) is None:
            return None
        outputs += [each + pt.zeros(obs.data.shape, "float64") for each in found]
    inputs = [transform.z, transform.fixed, transform.effects]
    return CompiledFunction(inputs, transform.express(outputs), "numpy")


def autoregression_order(obs: ObservedRV) -> int:
    """Return the number of lags of a `pm.AR`, and 0 for any other variable."""
    if obs.dist is None or dist_name(obs.dist) != "AutoRegressive":
        return 0
    return obs.dist.owner.op.ar_order


def linear_moments(model_graph: ModelGraph, obs: ObservedRV) -> list[Variable] | None:
    """Read the mean and the scale given the past, if those make a Normal linear model."""
    if autoregression_order(obs) and not obs.step and obs.rows is None:
        obs = replace(obs, dist=autoregression_step(obs.data, obs.dist), term=None)
    if linear.not_linear(replace(model_graph, observed=[obs])):
        return None
    return arguments(obs.dist)
