"""Outcomes drawn at any point, for a model whose covariates owe nothing to its outcomes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor.random.basic import BinomialRV
from pytensor.tensor.random.type import RandomType

from pymc_universal._likelihood.parameters import Parameters
from pymc_universal._model.analysis.structure import has_exposure
from pymc_universal._model.analysis.transform import ParameterTransform
from pymc_universal._model.graphs import compat, graph, numpy_linker
from pymc_universal._model.graphs.dists import (
    bounds,
    censoring_bounds,
    dist_name,
    is_normalised,
    nested,
    support_ndim,
)
from pymc_universal._model.graphs.functions import CompiledFunction, compiling, evaluate
from pymc_universal._model.read.model_graph import ModelGraph, ObservedRV


def can_draw(model_graph: ModelGraph) -> bool:
    """Tell whether each row is drawn from a known distribution, given covariates alone.

    A censoring bound or an exposure is often set by the outcome, and so is not such a covariate.
    Nor is a second observed variable, whose values the first may read as a plain array.
    """
    obs, *others = model_graph.observed
    if others or obs.dist is None or not has_known_law(obs) or _is_bounded(obs):
        return False
    if support_ndim(obs.dist) and dist_name(obs.dist) != "Multinomial":
        return False  # One entry of a row may be a covariate of the others.
    if any(dist_name(effect.prior) != "Normal" for effect in model_graph.effects):
        return False
    return not has_exposure(obs.dist)


def has_known_law(obs: ObservedRV) -> bool:
    """Tell whether a variable's rows have one of PyMC's own distributions.

    Validity: a bound that differs by row is often set by the outcome, as a follow-up that ends at
    the event is. Other outcomes would then have had other bounds, so the law is not known.
    """
    return _is_known_but_for_censoring(obs) and all(map(_is_shared, censoring_bounds(obs.dist)))


def _is_known_but_for_censoring(obs: ObservedRV) -> bool:
    if obs.dist is None or obs.term is not None or obs.dependence != "none":
        return False
    for each in nested(obs.dist):
        if dist_name(each) == "Truncated":
            if "int" not in each.dtype or not all(map(_is_shared, bounds(each))):
                return False
        elif censoring_bounds(each) and each is not obs.dist:
            return False
    return is_normalised(obs.dist)


def _is_shared(bound: Variable) -> bool:
    return all(graph.unwrapped(bound).broadcastable) and graph.is_known(bound)


@compiling()
def bounds_by_row(obs: ObservedRV) -> tuple[int, np.ndarray] | None:
    """Return the side and the bounds of a continuous law that is known but for one such bound.

    The side is 1 for censoring on the right, and -1 on the left.
    """
    ends = censoring_bounds(obs.dist)
    if not (ends and _is_known_but_for_censoring(obs) and all(map(graph.is_known, ends))):
        return None
    for side, (other, own) in ((1, ends), (-1, ends[::-1])):
        if own.ndim == 1 and not _is_shared(own) and np.isinf(evaluate(other)).all():
            return side, evaluate(own)
    return None


@compiling()
def atoms_of(obs: ObservedRV) -> list[float] | None:
    """List the outcomes that have a chance of their own in such a law. None if it is discrete."""
    if all("float" not in each.dtype for each in nested(obs.dist) if not censoring_bounds(each)):
        return None
    ends = [evaluate(graph.unwrapped(each)).item() for each in censoring_bounds(obs.dist)]
    hurdles = [0.0 for each in nested(obs.dist) if dist_name(each) == "Hurdle"]
    return [*hurdles, *(float(each) for each in ends if math.isfinite(each))]


def _is_bounded(obs: ObservedRV) -> bool:
    return any(dist_name(each) in ("Censored", "Truncated") for each in nested(obs.dist))


def _for_each_row(obs: ObservedRV) -> Variable:
    """Return a variable's distribution, repeated if one serves all the rows."""
    assert obs.dist is not None
    if obs.dist.broadcastable == obs.data.broadcastable:
        return obs.dist
    return change_dist_size(obs.dist, obs.data.shape[: obs.data.ndim - support_ndim(obs.dist)])


def _as_binomial(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
    """Draw binary outcomes from NumPy itself. SciPy gives the same ones, several times slower."""
    if compat.dist_name(node.op) != "Bernoulli":
        return None
    generator, size, chance = inputs
    # The generator is spawned for one call, so it need not be copied first.
    return BinomialRV(inplace=True).make_node(generator, size, pt.constant(1), chance).outputs


def draws_function(transform: ParameterTransform) -> tuple[CompiledFunction, int] | None:
    """Compile the graph from a point to new outcomes, and count the generators that it takes."""
    if not can_draw(transform.model_graph):
        return None
    return _compiled(transform, transform.model_graph.observed)


def _compiled(
    transform: ParameterTransform, observed: list[ObservedRV]
) -> tuple[CompiledFunction, int]:
    dists = transform.express(list(map(_for_each_row, observed)))
    dists = graph.rewrite(dists, transform.model_graph.outcomes)
    # The model's own generators must not move, so each is replaced by an input.
    generators = {v: v.type() for v in graph_inputs(dists) if isinstance(v.type, RandomType)}
    outputs = numpy_linker.inlined(graph.rewrite(dists, generators, _as_binomial))
    inputs = [transform.z, transform.fixed, transform.effects, *generators.values()]
    return CompiledFunction(inputs, outputs), len(generators)


@compiling()
def row_draws(
    transform: ParameterTransform, parameters: Parameters, observed: ObservedRV, axis: int
) -> Callable[[np.ndarray, np.random.Generator], np.ndarray] | None:
    """Return a hand-written distribution's own sampler, with effects of 0; None if it has none."""
    function, count = _compiled(transform, [observed])
    bound = function.bind()
    rest = parameters.nothing_fixed(), np.zeros(transform.n_effects)

    def draw(z: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        generators: list[Any] = rng.spawn(count)
        return np.moveaxis(bound(z, *rest, *generators)[0], axis, 0)

    try:
        draw(parameters.base, np.random.default_rng(0))
    except NotImplementedError:
        return None
    return draw
