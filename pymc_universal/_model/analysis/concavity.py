"""Proof from the graph that a log-likelihood is concave in some parameters, or has one peak.

That spares the search for other peaks, or confines it to the other parameters. Integrating over
Normal effects keeps a log-concave function log-concave (Prékopa, 1973).
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.transforms import LogOddsTransform, LogTransform
from pytensor.graph.basic import Variable, equal_computations

from pymc_universal._model.analysis import tolerances
from pymc_universal._model.graphs import compat, graph
from pymc_universal._model.graphs.affine import is_affine
from pymc_universal._model.graphs.dists import (
    arguments,
    censoring_bounds,
    dist_name,
    negative_binomial_mean,
    parts,
)
from pymc_universal._model.graphs.functions import evaluate
from pymc_universal._model.read.model_graph import FreeRV, ModelGraph
from pymc_universal._model.rewrites import quantiles

MONOTONE = {"Exp", "Sqrt", "Softplus", "Reciprocal", "Pow"}
PLACES = tolerances.CONCAVE_IN_LOCATION | tolerances.CONCAVE_IN_LINK | tolerances.CONCAVE_IN_LOG


@dataclass(frozen=True)
class Concavity:
    """The variables in which a log-likelihood is concave, whatever values the others have.

    Attributes
    ----------
    linear, logs : frozenset of str
        Those in whose values it is, and those in whose logs it is.
    """

    linear: frozenset[str] = frozenset()
    logs: frozenset[str] = frozenset()
    one_peak: bool = False


@dataclass(frozen=True)
class _Regression:
    """A distribution as one argument that may be a predictor, and the rest."""

    family: str
    location: Variable
    is_log_linked: bool
    others: Sequence[Variable]


def of(model_graph: ModelGraph, comparisons: list[Variable]) -> Concavity:
    """Recognise generalised linear models, with or without effects.

    Integers and the results of `comparisons` are enumerated, so here they count as fixed.
    """
    if model_graph.hard_constraints or any(obs.term is not None for obs in model_graph.observed):
        return Concavity()
    dists = model_graph.graphs
    # The log of a Gamma effect and the logit of a Beta effect have log-concave densities too.
    drawn = {var: var.type() for var in graph.sources(dists) if quantiles.is_log_concave(var)}
    shapes = [shape for var in drawn for shape in var.owner.inputs[1:]]
    dists = graph.rewrite(dists, {each: each.type() for each in comparisons} | drawn)
    found = [each for each in map(_regression, dists) if each]
    others = [other for each in found for other in each.others]
    effects = {*(each.value for each in model_graph.effects), *drawn.values()}
    populations = [each.prior for each in model_graph.effects]
    elsewhere = set(graph.sources([*others, *shapes, *populations]))
    if len(found) < len(dists) or effects & elsewhere:
        return Concavity()
    real = [u for u in model_graph.parents(*dists) if u.is_real]
    candidates = [u for u in real if u.value not in elsewhere]
    unbounded = [u for u in candidates if u.transform is None]
    for chosen in (candidates, unbounded):
        logs = _concave_in(found, {*(u.value for u in chosen), *effects})
        if logs is not None and logs <= {u.value for u in chosen if _is_positive(u)}:
            break
    else:
        return Concavity()
    rest = {u.value for u in real if u not in chosen}
    is_scaled = not rest or (chosen is candidates and _has_one_spread(found, rest))
    return Concavity(
        frozenset(u.name for u in chosen if u.value not in logs),
        frozenset(u.name for u in chosen if u.value in logs),
        not effects and is_scaled,
    )


def _is_positive(free_rv: FreeRV) -> bool:
    return isinstance(compat.default_transform(free_rv.prior), LogTransform | LogOddsTransform)


def _regression(dist: Variable) -> _Regression | None:
    others: list[Variable] = []
    if dist_name(dist) == "Censored":
        others = censoring_bounds(dist)
        (dist,) = parts(dist)
        if dist_name(dist) not in (*tolerances.CONCAVE_WITH_SPREAD, "Exponential"):
            return None
    family = dist_name(dist)
    if family == "NegBinomial":
        shape, chance = arguments(dist)
        mean = negative_binomial_mean(shape, graph.unwrapped(chance))
        return None if mean is None else _Regression(family, mean, True, [shape])
    place = PLACES.get(family)
    if place is None:
        return None
    given = arguments(dist)
    location = given.pop(place)
    if family == "Gamma":
        given = [base for base, power in _powers(given[0], 1.0, []) if power]
    location = _unlinked(location) if family in tolerances.CONCAVE_IN_LINK else location
    return _Regression(family, location, family in tolerances.CONCAVE_IN_LOG, [*given, *others])


def _unlinked(chance: Variable) -> Variable:
    """Return what a chance is the logistic, the softmax, the probit or the cloglog of."""
    chance = graph.unwrapped(chance)
    if graph.op_name(chance) in ("Sigmoid", "Softmax"):
        return chance.owner.inputs[0]
    for names in (("Mul", "Erfc"), ("Add", "Mul", "Erf"), ("Sub", "Exp", "Neg", "Exp")):
        if (inner := graph.inside(chance, *names)) is not None and _spans_chances(chance, inner):
            return inner
    return chance


def _spans_chances(chance: Variable, predictor: Variable) -> bool:
    """Tell whether a link runs from 0 to 1. One with a floor for guessing is not log-concave."""
    stand_in = np.zeros([size or 1 for size in predictor.type.shape])
    (low,) = graph.rewrite([chance], {predictor: pt.constant(stand_in - 50.0)})
    (high,) = graph.rewrite([chance], {predictor: pt.constant(stand_in + 50.0)})
    return bool(evaluate(pt.isclose(low * high, 0).all() & pt.isclose(low + high, 1).all()))


def _powers(var: Variable, power: float, found: list) -> list:
    """Write a product as bases with their powers, so that what cancels is seen to."""
    if graph.op_name(var) == "DimShuffle" and all(var.broadcastable):
        var = graph.unwrapped(var)
    name = graph.op_name(var)
    inputs = graph.value_inputs(var)
    if name in ("Mul", "TrueDiv"):
        for i, each in enumerate(inputs):
            _powers(each, -power if i and name == "TrueDiv" else power, found)
    elif name == "Pow" and all(inputs[1].broadcastable) and graph.is_known(inputs[1]):
        _powers(inputs[0], power * evaluate(inputs[1]).item(), found)
    elif name != "Sign":  # A distribution's scale is positive, or else its density is 0.
        same = next((each for each in found if equal_computations([each[0]], [var])), None)
        if same is None:
            found.append([var, power])
        else:
            same[1] += power
    return found


def _concave_in(regressions: Sequence[_Regression], roots: set[Variable]) -> set[Variable] | None:
    """If every predictor is affine in some placeholders or their logs, return those of the logs."""
    moving = graph.dependents([each.location for each in regressions], roots)
    logs: set[Variable] = set()
    affine: list[Variable] = []
    for each in regressions:
        has_affine_rate = each.family == "Poisson" and is_affine(each.location, moving)
        if has_affine_rate or not each.is_log_linked:
            affine.append(each.location)
        elif not _factor(each.location, moving, logs, affine):
            return None
    is_linear = all(is_affine(each, moving) for each in affine)
    return logs if is_linear and not logs & set(graph.sources(affine)) else None


def _factor(var: Variable, moving: set[Variable], logs: set[Variable], exponents: list) -> bool:
    """Collect the placeholders and the exponentials of which `var` is a product of powers."""
    name = graph.op_name(var)
    inputs = graph.value_inputs(var)
    if var not in moving:
        return True
    if var.owner is None:
        logs.add(var)
        return True
    if name == "Exp":
        exponents.append(inputs[0])
        return True
    is_outer = name == "Dot" and inputs[0].type.shape[-1] == 1
    is_picking = name in compat.REARRANGING | {"Pow", "Reciprocal", "Second", "Sqrt"}
    is_product = name in ("Mul", "TrueDiv") or is_outer
    if not (is_product or (is_picking and moving.isdisjoint(inputs[1:]))):
        return False
    return all(_factor(each, moving, logs, exponents) for each in inputs)


def _has_one_spread(regressions: Sequence[_Regression], rest: set[Variable]) -> bool:
    """Tell whether the other parameters are one spread, which all the data share."""
    family, *other_families = {each.family for each in regressions}
    if other_families or family not in tolerances.CONCAVE_WITH_SPREAD:
        return False
    first, *others = (each.others[0] for each in regressions)
    parameter = _spread_parameter(first, graph.dependents([first], rest))
    elsewhere = [var for each in regressions for var in (each.location, *each.others[1:])]
    if rest != {parameter} or parameter in set(graph.sources(elsewhere)):
        return False
    return all(graph.is_same(first, each) for each in others)


def _spread_parameter(var: Variable, moving: set[Variable]) -> Variable | None:
    """Return the scalar placeholder of which `var` is a monotone function, if there is one."""
    var = graph.unwrapped(var)
    if var.owner is None:
        return var if all(var.broadcastable) else None
    first, *rest = var.owner.inputs
    if graph.op_name(var) not in MONOTONE:
        return None
    # A power that differs from row to row gives each row a scale of its own.
    common = all(each not in moving and all(each.broadcastable) for each in rest)
    return _spread_parameter(first, moving) if common else None
