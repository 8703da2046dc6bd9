"""The mean of an outcome's distribution."""

from pymc.distributions.moments.means import mean
from pymc.exceptions import UndefinedMomentException
from pytensor.graph.basic import Variable

from pymc_universal._core.errors import UnsupportedModelError
from pymc_universal._model.analysis.structure import BELLS
from pymc_universal._model.graphs import graph
from pymc_universal._model.graphs.dists import arguments, describe, dist_name, parts

POSITIVE = "Poisson", "NegativeBinomial", "Gamma", "Exponential", "LogNormal", "Weibull", "Hurdle"


def is_share(dist: Variable) -> bool:
    """Tell whether an outcome counts successes, so that its curve is that of one trial's chance."""
    return dist_name(dist) in ("Binomial", "BetaBinomial")


def is_chance(dist: Variable) -> bool:
    """Tell whether that curve is a chance."""
    return is_share(dist) or dist_name(dist) in ("Bernoulli", "Beta")


def is_positive(dist: Variable) -> bool:
    """Tell whether it is known to be above 0."""
    return is_chance(dist) or dist_name(dist) in POSITIVE


def of(dist: Variable) -> Variable:
    """Return the mean; the centre of a symmetric law that may have none; or a trial's chance."""
    name = dist_name(dist)
    if name in BELLS:
        return arguments(dist)[-2]
    if name in ("Bernoulli", "Binomial", "Poisson"):
        return arguments(dist)[-1]
    if name == "BetaBinomial":
        _, successes, failures = arguments(dist)
        return successes / (successes + failures)
    if name == "Categorical":
        raise UnsupportedModelError(
            "The outcome is categorical, so it has no mean curve. Model whether it is in one "
            "category, as a Bernoulli outcome, or use `prediction_set`."
        )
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


def _signs(dist: Variable) -> dict[Variable, Variable]:
    """Map to 1 the sign that PyMC gives a Gamma's shape, only to keep a negative scale invalid."""
    if dist_name(dist) not in ("Gamma", "InvGamma"):
        return {}
    shape = graph.unwrapped(arguments(dist)[0])
    factors = map(graph.unwrapped, shape.owner.inputs if graph.op_name(shape) == "Mul" else [])
    signs = (each for each in factors if graph.op_name(each) == "Sign")
    return {each: each.owner.inputs[0].ones_like() for each in signs}
