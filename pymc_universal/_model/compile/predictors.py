"""The linear predictors of an autoregression, and of counts with a canonical link."""

from collections.abc import Callable
from dataclasses import replace

import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_universal._model.analysis import linear
from pymc_universal._model.analysis.transform import ParameterTransform
from pymc_universal._model.graphs import graph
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


def canonical_predictor(model_graph: ModelGraph, obs: ObservedRV) -> list[Variable] | None:
    """Read a log odds and the trials, or a log rate and 1."""
    name = dist_name(obs.dist)
    if name not in ("Bernoulli", "Binomial", "Poisson"):
        return None
    *trials, mean = arguments(obs.dist)
    if name == "Poisson":
        return [_log(mean), pt.ones(())]
    chance = _unviewed(mean)
    if graph.op_name(chance) != "Sigmoid" or not all(map(graph.is_known, trials)):
        return None
    return [chance.owner.inputs[0], trials[0] if trials else pt.ones(())]


def _unviewed(var: Variable) -> Variable:
    while graph.op_name(var) in ("Identity", "ViewOp", "SpecifyShape"):
        var = var.owner.inputs[0]
    return var


def _log(rate: Variable) -> Variable:
    """Take a log factor by factor, so that no exponential is evaluated and can overflow."""
    rate = _unviewed(rate)
    name = graph.op_name(rate)
    if name == "Mul":
        return pt.add(*map(_log, rate.owner.inputs))
    return rate.owner.inputs[0] if name == "Exp" else pt.log(rate.astype("float64"))
