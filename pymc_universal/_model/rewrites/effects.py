"""Group effects and latent processes, written in terms of standard variables."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Literal

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_universal._model.graphs import graph
from pymc_universal._model.graphs.dists import arguments, dist_name, redrawn, support_ndim
from pymc_universal._model.read.model_graph import FreeRV, ModelGraph
from pymc_universal._model.rewrites import latent_series, quantiles, tolerances

GAUSSIAN = ("Normal", "MvNormal", "ZeroSumNormal", "CAR", "ICAR")
LOCATION_SCALE = ("StudentT", "Laplace", "Cauchy", "Logistic")

#: What the standard variables become: parameters; effects to integrate; or the same, with each
#: Normal series left as its states.
Role = Literal["parameters", "effects", "states"]


def _is_made_of(dist: Variable, families: Collection[str]) -> bool:
    """Tell whether a distribution, or each piece of a series, is in one of some families."""
    if latent_series.is_series(dist):
        return all(_is_made_of(piece, families) for piece in latent_series.pieces(dist))
    return dist_name(dist) in families


def is_gaussian(dist: Variable) -> bool:
    """Tell whether a distribution is a linear function of standard Normal variables."""
    return _is_made_of(dist, GAUSSIAN)


def is_from_normal(dist: Variable) -> bool:
    """Tell whether a distribution can be written as some function of standard Normal variables."""
    return _is_made_of(dist, (*GAUSSIAN, *quantiles.FROM_NORMAL))


def has_scale(dist: Variable) -> bool:
    """Tell whether a distribution has a non-centred form that collapses at a scale of 0."""
    return _is_made_of(dist, GAUSSIAN + LOCATION_SCALE)


def standardised(
    model_graph: ModelGraph, shapes: Mapping[str, tuple[int, ...]], role: Role
) -> ModelGraph:
    """Write effects as a location plus a scale times a standard variable, or the like.

    A scale of 0 then collapses them, as the user means it to.
    """
    for name in [free_rv.name for free_rv in model_graph.free_rvs if free_rv.name in shapes]:
        free_rv = model_graph.free_rv(name)
        if role == "parameters" and not model_graph.parents(free_rv.prior):
            continue
        parts = _Parts(name, role)
        expression = parts.new("standardised", free_rv.prior, shapes[name])
        expression = free_rv.value.type.filter_variable(expression.astype(free_rv.value.dtype))
        free_rvs = list(model_graph.free_rvs)
        effects = list(model_graph.effects)
        if role == "parameters":
            place = free_rvs.index(free_rv)
            free_rvs[place:place] = parts.made
        else:
            effects += parts.made
        deterministics = model_graph.deterministics | {name: free_rv.value}
        model_graph = replace(
            model_graph, free_rvs=free_rvs, effects=effects, deterministics=deterministics
        )
        model_graph = model_graph.substituted({free_rv.value: expression})
    return model_graph


class _Parts:
    """Makes the standard variables that one array is a function of."""

    def __init__(self, name: str, role: Role) -> None:
        self.name = name
        self.role = role
        self.made: list[FreeRV] = []

    def new(self, suffix: str, dist: Variable, shape: tuple[int, ...]) -> Variable:
        """Return an expression that has this distribution."""
        is_states = self.role == "states" and latent_series.has_states(dist)
        if latent_series.is_series(dist) and not is_states:
            return latent_series.from_innovations(dist, shape, self.new, pm.Normal.dist())
        value = pt.TensorType("float64", shape)(name=self.name)
        prior = pm.Normal.dist(size=shape)
        expression = value
        if is_states:
            prior = dist
        elif dist_name(dist) in GAUSSIAN:
            expression = _gaussian(dist, value)
        elif self.role == "parameters":
            *others, location, scale = arguments(dist)
            units = [pt.full((1,) * a.ndim, k, a.dtype) for k, a in enumerate((location, scale))]
            prior = redrawn(dist, [*others, *units], shape)
            expression = location + scale * value
        else:
            expression = quantiles.from_normal(dist, value)
        self.made.append(FreeRV(f"{self.name} ({suffix})", value, prior, hidden=True))
        return expression


def _gaussian(dist: Variable, value: Variable) -> Variable:
    kind = dist_name(dist)
    given = arguments(dist)
    if kind == "ZeroSumNormal":
        for axis in range(-support_ndim(dist), 0):
            value = value - value.mean(axis=axis, keepdims=True)
        return given[0] * value
    if kind == "CAR":
        mean, neighbours, alpha, tau = given[:4]
        neighbours = graph.unwrapped(neighbours).astype("float64")
        root = pt.sqrt(neighbours.sum(axis=0))
        spectrum, axes = pt.linalg.eigh(neighbours / pt.outer(root, root))
        scales = (tau[..., None] * (1 - alpha[..., None] * spectrum)) ** -0.5
        return mean + (scales * value) @ (axes.T / root)
    if kind == "ICAR":
        neighbours, sigma, slack = given
        neighbours = graph.unwrapped(neighbours).astype("float64")
        spectrum, axes = pt.linalg.eigh(pt.diag(neighbours.sum(axis=0)) - neighbours)
        # PyMC holds the mean softly at 0. Each island's is held likewise.
        held = slack[..., None] * np.sqrt(value.type.shape[-1])
        least = tolerances.ZERO_EIGENVALUE
        free = (spectrum > least) / pt.sqrt(pt.maximum(spectrum, least))
        return ((sigma[..., None] * free + held * (spectrum <= least)) * value) @ axes.T
    location, scale = given
    if kind == "MvNormal":
        factor = _factor(scale)
        if factor.ndim == 2:
            return location + value @ factor.T
        return location + (factor * value[..., None, :]).sum(axis=-1)
    return location + scale * value


def _factor(covariance: Variable) -> Variable:
    """Return a covariance's square root: the user's own if any, as it may be singular."""
    inner = graph.unwrapped(covariance)
    if graph.op_name(inner) == "Dot" and inner.ndim == 2:
        left, right = inner.owner.inputs
        transposed = graph.op_name(right) == "DimShuffle" and right.owner.op.new_order == (1, 0)
        if transposed and right.owner.inputs[0] is left:
            return left
    return pt.linalg.cholesky(covariance, on_error="nan")
