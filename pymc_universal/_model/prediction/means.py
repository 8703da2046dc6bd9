"""The mean of an outcome's distribution. That of a censored one is its mean before censoring."""

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.moments.means import mean
from pymc.exceptions import UndefinedMomentException
from pytensor.graph.basic import Variable

from pymc_universal._core.errors import UnsupportedModelError
from pymc_universal._model.analysis.structure import BELLS
from pymc_universal._model.graphs import graph
from pymc_universal._model.graphs.dists import (
    POSITIVE,
    arguments,
    bounds,
    censoring_bounds,
    describe,
    dist_name,
    mean_and_shape,
    parts,
    untruncated,
)

COUNTS = "Poisson", "NegBinomial", "Hurdle"
POWERS = {"Abs": 1.0, "Reciprocal": -1.0, "Sqr": 2.0, "Sqrt": 0.5}


def _uncensored(dist: Variable) -> Variable:
    return parts(dist)[0] if censoring_bounds(dist) else dist


def is_share(dist: Variable) -> bool:
    """Tell whether an outcome counts successes, so that its curve is that of one trial's chance."""
    return dist_name(_uncensored(dist)) in ("Binomial", "BetaBinomial")


def is_chance(dist: Variable) -> bool:
    """Tell whether that curve is a chance."""
    return is_share(dist) or dist_name(_uncensored(dist)) in ("Bernoulli", "Beta", "Categorical")


def is_categorical(dist: Variable) -> bool:
    """Tell whether it has such a curve for each of several categories."""
    return dist_name(dist) == "Categorical"


def is_positive(dist: Variable) -> bool:
    """Tell whether it is known to be above 0."""
    return is_chance(dist) or dist_name(_uncensored(dist)) in (*COUNTS, *POSITIVE)


def of(dist: Variable) -> Variable:
    """Return the mean; the centre of a symmetric law that may have none; or a trial's chance.

    A categorical outcome has a chance for each category, along a last axis.
    """
    dist = _uncensored(dist)
    name = dist_name(dist)
    if name in BELLS:
        return arguments(dist)[-2]
    if name in ("Bernoulli", "Binomial", "Poisson"):
        return arguments(dist)[-1]
    if written := mean_and_shape(dist):
        return written[0]
    if name == "BetaBinomial":
        _, successes, failures = arguments(dist)
        return successes / (successes + failures)
    if name == "Categorical":
        return arguments(dist)[0]
    if name == "Truncated" and (positive := _given_positive(dist)) is not None:
        return positive
    if name == "Hurdle":
        weights = dist.owner.inputs[-3]
        positive = parts(dist)[1]
        return weights[..., 1] * of(positive)
    try:
        found = mean(dist)
        if not any(map(graph.is_random, graph.sources([found]))):
            return graph.rewrite([found], _signs(dist))[0]
    except (NotImplementedError, UndefinedMomentException):
        pass
    raise UnsupportedModelError(
        f"The mean of {describe(dist)} is not known. Make the curve at your points a "
        "`pm.Deterministic`, and pass its name to `confidence_set`."
    )


def _given_positive(dist: Variable) -> Variable | None:
    """Return the mean of a Poisson or a negative binomial count that has lost its zeros."""
    counts, (lower, upper) = untruncated(dist), bounds(dist)
    if not (graph.is_constant(lower, 1) and graph.is_constant(upper, np.inf)):
        return None
    if dist_name(counts) == "Poisson":
        log_chance_of_0 = -of(counts)
    elif dist_name(counts) == "NegBinomial":
        shape = arguments(counts)[0]
        log_chance_of_0 = -shape * pt.log1p(of(counts) / shape)
    else:
        return None
    return of(counts) / -pt.expm1(log_chance_of_0)


def log_by_row(mean: Variable) -> Variable:
    """Return the log of a positive mean, less any terms that are the same in every row."""
    if all(mean.type.broadcastable):
        return pt.constant(0.0, dtype="float64")
    name, inputs = graph.op_name(mean), graph.value_inputs(mean) if mean.owner else []
    if (inner := graph.unwrapped(mean)) is not mean and inner.ndim <= 1:
        return log_by_row(inner)
    if name == "Exp":
        return _by_row(inputs[0])
    if name == "Mul":
        return sum(map(log_by_row, inputs))
    if name == "TrueDiv":
        return log_by_row(inputs[0]) - log_by_row(inputs[1])
    if name == "Pow" and all(inputs[1].type.broadcastable):
        return inputs[1] * log_by_row(inputs[0])
    if name in POWERS:
        return POWERS[name] * log_by_row(inputs[0])
    return pt.log(abs(mean.astype("float64")))


def _by_row(total: Variable) -> Variable:
    """Leave out of a sum the terms that are the same in every row."""
    if all(graph.unwrapped(total).broadcastable):
        return pt.constant(0.0, dtype="float64")
    return sum(map(_by_row, total.owner.inputs)) if graph.op_name(total) == "Add" else total


def _signs(dist: Variable) -> dict[Variable, Variable]:
    """Map to 1 the sign that PyMC gives a Gamma's shape, only to keep a negative scale invalid."""
    if dist_name(dist) not in ("Gamma", "InvGamma"):
        return {}
    shape = graph.unwrapped(arguments(dist)[0])
    factors = map(graph.unwrapped, shape.owner.inputs if graph.op_name(shape) == "Mul" else [])
    signs = (each for each in factors if graph.op_name(each) == "Sign")
    return {each: each.owner.inputs[0].ones_like() for each in signs}
