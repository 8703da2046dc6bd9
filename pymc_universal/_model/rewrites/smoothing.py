"""A model's density convolved with a kernel, exactly, as a rewrite of its graph."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pytensor.graph.basic import Variable

from pymc_universal._core.errors import UnsupportedModelError
from pymc_universal._model.graphs.dists import (
    arguments,
    describe,
    dist_name,
    mixture_weights,
    parts,
    support_ndim,
)
from pymc_universal._model.read.model_graph import ObservedRV
from pymc_universal._model.read.repairs import log_cdf, log_survival

#: The edges of equally likely boxes at unit bandwidth, or nothing for the Gaussian kernel.
Edges = tuple[float, ...]


def is_continuous(observed: ObservedRV) -> bool:
    """Tell whether every outcome of a variable has a density, and none a probability."""
    return observed.dist is not None and _has_density(observed.dist)


def _has_density(dist: Variable) -> bool:
    if dist_name(dist) in ("Censored", "Hurdle", "DiracDelta") or "float" not in dist.dtype:
        return False
    return all(map(_has_density, parts(dist)))


def is_gaussian(dist: Variable | None) -> bool:
    """Tell whether the Gaussian kernel can be convolved with a distribution."""
    if dist_name(dist) == "Mixture":
        return all(map(is_gaussian, parts(dist)))
    return dist_name(dist) in ("Normal", "MvNormal")


def log_density(observed: ObservedRV, bandwidth: Variable, edges: Edges) -> Variable:
    """Return the log-density of the outcomes plus the kernel's noise times `bandwidth`."""
    dist = observed.dist
    if observed.term is not None or observed.dependence != "none":
        raise UnsupportedModelError(
            f"`{observed.name}` cannot be smoothed, because its rows have no distribution of "
            "their own. Pass `smoothing=None`, and bound its scales away from 0."
        )
    if not edges and not is_gaussian(dist):
        raise UnsupportedModelError(
            f"The Gaussian kernel is exact only for Normal outcomes, and `{observed.name}` is "
            f'{describe(dist)}. Use `Smoothing(kernel="box")`.'
        )
    try:
        return _convolved(dist, observed.value, bandwidth, edges)
    except NotImplementedError:
        raise UnsupportedModelError(
            f"`{observed.name}` is {describe(dist)}, which this kernel cannot be convolved with: "
            "the Gaussian kernel needs Normal or MvNormal outcomes, and the others need a "
            "univariate CDF. Give it a `logcdf`, or bound its scales away from 0 and pass "
            "`smoothing=None`."
        ) from None


def log_mass(observed: ObservedRV, step: float) -> Variable:
    """Return the log-probability of the interval of this width around each outcome."""
    half = pt.constant(np.array([step / 2]))
    return _convolved(observed.dist, observed.value, half, (-1.0, 1.0)) + np.log(step)


def _convolved(dist: Variable, value: Variable, h: Variable, edges: Edges) -> Variable:
    if dist_name(dist) == "Mixture":
        inner = parts(dist)
        weights = mixture_weights(dist)
        if len(inner) == 1:
            terms = _convolved(inner[0], pt.expand_dims(value, -1 - support_ndim(dist)), h, edges)
        else:
            terms = pt.stack([_convolved(part, value, h, edges) for part in inner], axis=-1)
        total = pt.logsumexp(pt.log(weights) + terms, axis=-1)
        return check_parameters(total, weights >= 0, pt.isclose(weights.sum(axis=-1), 1))
    if not edges:
        mean, scale = arguments(dist)
        if dist_name(dist) == "MvNormal":
            return pm.logp(pm.MvNormal.dist(mean, cov=scale + pt.diag(h**2)), value)
        wider = pm.Normal.dist(mean, pt.sqrt(scale**2 + h[0] ** 2))
        return check_parameters(pm.logp(wider, value), scale >= 0)
    if support_ndim(dist):
        raise NotImplementedError
    points = [value - h[0] * edge for edge in edges]
    below = [log_cdf(dist, point) for point in points]
    above = [log_survival(dist, point) for point in points]
    boxes = []
    for i, width in enumerate(np.diff(edges)):
        # A difference of probabilities keeps its precision only in the tail that they are near.
        lower_tail = below[i + 1] < np.log(0.5)
        large = pt.switch(lower_tail, below[i], above[i + 1])
        small = pt.switch(lower_tail, below[i + 1], above[i])
        gap = pt.switch(pt.isinf(small), -800.0, small - large)
        mass = large + pt.log1mexp(pt.minimum(gap, np.float64(-1e-300)))
        boxes.append(mass - pt.log(h[0] * width * (len(edges) - 1)))
    if len(boxes) == 1:
        return boxes[0]
    stacked = pt.stack(boxes)
    top = pt.maximum(stacked.max(axis=0), np.float64(-1e308))
    return pt.log(abs(pt.exp(stacked - top).sum(axis=0))) + top
