"""A latent autoregression or random walk: as a function of its innovations, or as dynamics."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_universal._model.graphs.dists import arguments, dist_name, support_ndim
from pymc_universal._model.graphs.operations import LinearFilter

#: From a suffix for its name, a distribution and a shape, to a variable with that distribution.
NewPart = Callable[[str, Variable, tuple[int, ...]], Variable]


def is_series(dist: Variable) -> bool:
    """Tell whether a distribution is an autoregression or a random walk."""
    return dist_name(dist) in ("AutoRegressive", "RandomWalk")


def pieces(dist: Variable) -> list[Variable]:
    """Return the distributions of a series' start and of any steps that are not simply Normal."""
    return dist.owner.inputs[:2] if dist_name(dist) == "RandomWalk" else dist.owner.inputs[2:3]


def has_states(dist: Variable) -> bool:
    """Tell whether a series is of Normal scalars, and so suits the Kalman filter."""
    return is_series(dist) and all(dist_name(each) == "Normal" for each in pieces(dist))


def _coefficients(dist: Variable, batch: tuple[int, ...]) -> tuple[Variable, Variable]:
    """Return an autoregression's constant and its coefficients, for each series."""
    op = dist.owner.op
    rho = dist.owner.inputs[0]
    constant = rho[..., :1] if op.constant_term else pt.zeros(1)
    return constant, rho[..., int(op.constant_term) :] + np.zeros((*batch, op.ar_order))


def from_innovations(
    dist: Variable, shape: tuple[int, ...], new: NewPart, normal: Variable
) -> Variable:
    """Build a series from its start and its steps. `normal` is a standard Normal distribution."""
    if dist_name(dist) == "RandomWalk":
        # PyMC gives both distributions time as their first axis.
        axis = len(shape) - support_ndim(dist)
        rest = shape[:axis] + shape[axis + 1 :]
        start, step = pieces(dist)
        moves = [new("start", start, (1, *rest)), new("steps", step, (shape[axis] - 1, *rest))]
        return pt.moveaxis(pt.cumsum(pt.concatenate(moves), axis=0), 0, axis)
    *batch, length = shape
    order = dist.owner.op.ar_order
    constant, rho = _coefficients(dist, tuple(batch))
    start = new("start", pieces(dist)[0], (*batch, order))
    innovations = new("steps", normal, (*batch, length - order))
    steps = constant + dist.owner.inputs[1][..., None] * innovations
    # The filter would add earlier values to the start too, so those are taken off first.
    inputs = start
    for lag in range(1, order):
        inputs = inputs - rho[..., lag - 1, None] * (start @ np.eye(order, k=lag))
    return LinearFilter(order)(pt.concatenate([inputs, steps], axis=-1), rho)


@dataclass(frozen=True)
class Dynamics:
    """`count` chains, in which a value is `drift + rho · earlier values + sd · standard Normal`.

    The first `order` values of a chain have no part from earlier ones. `drift` and `sd` have
    `count * length` entries, chain by chain, and `rho` has shape (count, order).
    """

    count: int
    length: int
    order: int
    drift: Variable
    sd: Variable
    rho: Variable


def dynamics(dist: Variable, shape: tuple[int, ...]) -> Dynamics:
    """Describe a series that `has_states`, or else an array of standard Normal effects."""
    if not is_series(dist):
        size = math.prod(shape)
        return Dynamics(size, 1, 1, pt.zeros(size), pt.ones(size), pt.zeros((size, 1)))
    *batch, length = shape
    if dist_name(dist) == "RandomWalk":
        order = 1
        rho = pt.ones((*batch, 1))
        start, later = ([pt.moveaxis(a, 0, -1) for a in arguments(each)] for each in pieces(dist))
    else:
        order = dist.owner.op.ar_order
        constant, rho = _coefficients(dist, tuple(batch))
        start = arguments(pieces(dist)[0])
        later = [constant, dist.owner.inputs[1][..., None]]
    first = np.zeros((*batch, order))
    rest = np.zeros((*batch, length - order))
    drift, sd = (
        pt.concatenate([a + first, b + rest], axis=-1) for a, b in zip(start, later, strict=True)
    )
    count = math.prod(batch)
    return Dynamics(count, length, order, drift, sd, rho.reshape((count, order)))
