"""The fitted distribution of each of some rows, as plain functions."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from scipy import optimize

from pymc_universal._likelihood.functions import BoundFunction, PartialFunction
from pymc_universal._likelihood.interface import Subset
from pymc_universal._model.compile.model import CompiledModel
from pymc_universal._model.graphs import graph
from pymc_universal._model.graphs.dists import POSITIVE, arguments, bounds, dist_name, nested, parts
from pymc_universal._model.graphs.functions import CompiledFunction, Reader, compiling
from pymc_universal._model.prediction.rows import Rows, Values, at_values
from pymc_universal._model.read.repairs import log_cdf, log_density

#: From an outcome for each row to a number for each row.
ByRow = Callable[[np.ndarray], np.ndarray]

NOT_NEGATIVE = POSITIVE | {
    "Beta", "BetaBinomial", "Binomial", "DiscreteWeibull", "Geometric", "HyperGeometric",
    "Kumaraswamy", "NegBinomial", "Poisson",
}  # fmt: skip


@dataclass(frozen=True)
class Predictive:
    """The distributions of a batch of rows.

    Attributes
    ----------
    log_density, log_cdf : callable
        The second is None if the distribution has no CDF.
    lowest, highest : numpy.ndarray
        For each row, ends of the support that no parameter moves.
    """

    log_density: ByRow
    log_cdf: ByRow | None
    lowest: np.ndarray
    highest: np.ndarray


@compiling()
def predictives(rows: Rows, draws: Sequence[Values]) -> list[Predictive]:
    """Return the distributions batch by batch, each an even mixture over some values."""
    y = pt.tensor(dtype=_outcome_type(rows.dist), shape=(rows.batch_size,))
    varying = {
        each.name: each.value
        for each in rows.model_graph.parents(rows.dist)
        if any(not np.array_equal(draw[each.name], draws[0][each.name]) for draw in draws[1:])
    }
    settings = [[np.asarray(draw[n], var.dtype) for n, var in varying.items()] for draw in draws]

    def compiled(*outputs: Variable) -> Iterator[tuple[BoundFunction, int]]:
        fixed = at_values(rows.model_graph, draws[0], outputs, but=varying)
        return rows.bound([y, *varying.values()], fixed)

    def by_row(output: Variable) -> list[ByRow]:
        return [
            partial(_log_mean, [each.quietly(*setting) for setting in settings], y, count)
            for each, count in compiled(output)
        ]

    densities = by_row(log_density(rows.model_graph.observed[0].name, rows.dist, y))
    try:
        cdfs: list = by_row(log_cdf(rows.dist, y)) if _has_cdf(rows.dist) else []
    except (NotImplementedError, TypeError):  # The second is for a CDF of one value at a time.
        cdfs = []
    ends = [pt.zeros(y.type.shape, "float64") + end for end in _support(rows)]
    supports = [
        [end[:count] for end in each(np.zeros(rows.batch_size, y.dtype), *settings[0])]
        for each, count in compiled(*ends)
    ]
    return [
        Predictive(density, cdfs[i] if cdfs else None, *supports[i])
        for i, density in enumerate(densities)
    ]


def _has_cdf(dist: Variable) -> bool:
    """PyMC would sum some CDFs term by term in a loop, for which a table is far quicker."""
    return all(
        dist_name(each) not in ("BetaBinomial", "Categorical", "HyperGeometric")
        for each in nested(dist)
    )


def _outcome_type(dist: Variable) -> str:
    return "int64" if is_discrete(dist) else "float64"


def is_discrete(dist: Variable) -> bool:
    """Tell whether a distribution gives whole numbers only."""
    return "float" not in dist.dtype


@np.errstate(all="ignore")
def _log_mean(
    functions: Sequence[PartialFunction], y: Variable, count: int, values: np.ndarray
) -> np.ndarray:
    batch = np.resize(values, y.type.shape).astype(y.dtype)
    logs = [function(batch)[0][:count] for function in functions]
    return np.logaddexp.reduce(logs, axis=0) - math.log(len(logs))


def _support(rows: Rows) -> tuple[Variable, Variable]:
    """Return bounds on the outcome that hold whatever the parameters are."""

    def ends(dist: Variable) -> tuple[Variable, Variable]:
        name = dist_name(dist)
        inner = parts(dist)
        if name in ("Mixture", "Hurdle") and len(inner) > 1:
            lows, highs = zip(*map(ends, inner), strict=True)
            return reduce(pt.minimum, lows), reduce(pt.maximum, highs)
        is_positive = all(dist_name(e) in NOT_NEGATIVE for e in list(nested(dist))[1:] or [dist])
        low = pt.constant(0.0 if is_positive else -math.inf)
        high = pt.constant(math.inf)
        given = {"DiracDelta": [dist.owner.inputs[-1]] * 2}.get(name, bounds(dist))
        if name in ("Beta", "Kumaraswamy"):
            given = [low, pt.constant(1.0)]
        elif name in ("Binomial", "BetaBinomial"):
            given = [low, arguments(dist)[0]]
        if given and not rows.model_graph.parents(given[0]):
            low = pt.maximum(low, given[0])
        if len(given) == 2 and not rows.model_graph.parents(given[1]):
            high = given[1]
        return low, high

    return ends(rows.dist)


@compiling()
def n_categories(compiled: CompiledModel) -> int:
    """Count the categories of the outcome; 0 if it is a number."""
    dist = compiled.model_graph.observed[0].dist
    if dist_name(dist) == "Categorical":
        length = arguments(dist)[0].shape[-1]
        return int(Reader(graph.rewrite([length], compiled.centres.stand_ins))()[0])
    return 2 if dist_name(dist) == "Bernoulli" else 0


@compiling()
def fitted_effects(compiled: CompiledModel, d1: Subset, z: np.ndarray) -> np.ndarray:
    """Return the standardised effects that D1 suggests at `z`."""
    effects = d1.likely_effects(z)
    if compiled.transform.n_effects and not effects.any():
        return _effects_mode(compiled, d1, z)
    return effects


@compiling()
def by_name(compiled: CompiledModel) -> Callable[[np.ndarray, np.ndarray, np.ndarray], Values]:
    """Return a function from `z`, `fixed` and the effects to the user's variables."""
    transform = compiled.transform
    model_graph = compiled.model_graph
    named = {each.name: each.value for each in model_graph.free_rvs}
    for name, expression in model_graph.deterministics.items():
        if graph.is_function_of(expression, set(model_graph.unknowns)):
            named[name] = expression
    inputs = [transform.z, transform.fixed, transform.effects]
    function = CompiledFunction(inputs, transform.express(list(named.values()))).bind()
    return np.errstate(all="ignore")(lambda *at: dict(zip(named, function(*at), strict=True)))


@np.errstate(all="ignore")
def _effects_mode(compiled: CompiledModel, d1: Subset, z: np.ndarray) -> np.ndarray:
    """Find the effects' mode given D1, for the kinds of model that do not supply it."""
    transform = compiled.transform
    model_graph = compiled.model_graph
    (outcome,) = d1.outcomes
    (obs,) = model_graph.observed
    places = outcome.columns[0]
    # Validity: the other rows hold one of D1's outcomes, and their terms are dropped.
    y = np.full(Rows.observed(model_graph).count, outcome.values.min(), obs.value.dtype)
    y[places] = outcome.values
    priors = [each.log_prior().sum() for each in model_graph.effects]
    total = transform.express([sum(priors, obs.log_density()[places].sum())])
    (total,) = graph.rewrite(total, hook=graph.checks_as_values)
    inputs = [transform.effects, transform.z, transform.fixed, obs.value]
    outputs = [-total, -graph.gradient(total, transform.effects)]
    loss = CompiledFunction(inputs, outputs, "numpy").bind().stage(z, d1.fixed, y)
    start = np.zeros(transform.n_effects)
    found = optimize.minimize(lambda at: tuple(loss(at)), start, jac=True, method="L-BFGS-B")
    return found.x if np.isfinite(found.fun) else start
