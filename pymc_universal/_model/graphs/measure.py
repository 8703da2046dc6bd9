"""Which outcomes a distribution gives a density, and which a probability."""

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_universal._model.graphs.dists import censoring_bounds, dist_name, nested, parts


def manifold(dist: Variable) -> str:
    """Name the surface that a density lies on, if that is not the whole space."""
    surfaces = {"Dirichlet": "simplex", "StickBreakingWeights": "simplex", "ZeroSumNormal": "plane"}
    inner = [manifold(part) for part in parts(dist)]
    return surfaces.get(dist_name(dist), max(inner, default=""))


def has_atoms(dist: Variable) -> bool:
    """Tell whether some value of a distribution has a probability, as opposed to a density."""
    return any(dist_name(each) in ("Censored", "DiracDelta") for each in nested(dist))


def atoms(dist: Variable | None, data: Variable) -> Variable:
    """Mark the outcomes at which the log-density is the log of a probability."""
    name = dist_name(dist)
    inner = parts(dist)
    if dist is not None and name == "DiracDelta":
        return pt.zeros(data.shape, "bool") | pt.eq(data, dist.owner.inputs[-1])
    marked = pt.full(data.shape, np.array("float" not in (data if dist is None else dist).dtype))
    for bound in censoring_bounds(dist):
        marked |= pt.eq(data, bound)
    if name in ("Censored", "Hurdle") or (name == "Mixture" and len(inner) > 1):
        for part in inner:
            marked |= atoms(part, data)
    elif name == "Mixture" and has_atoms(inner[0]):
        marked |= atoms(inner[0], data[..., None]).any(axis=-1)
    return marked
