"""Which outcomes a distribution gives a density, and which a probability."""

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_universal._model.laws import family, nested, parts


def censoring_bounds(law: Variable | None) -> list[Variable]:
    """Return the lower and upper bound of a censored law, or nothing."""
    return list(law.owner.inputs[-2:]) if law is not None and family(law) == "Censored" else []


def manifold(law: Variable) -> str:
    """Name the surface that a density lies on, if that is not the whole space."""
    surfaces = {"Dirichlet": "simplex", "StickBreakingWeights": "simplex", "ZeroSumNormal": "plane"}
    inner = [manifold(part) for part in parts(law)]
    return surfaces.get(family(law), max(inner, default=""))


def has_atoms(law: Variable) -> bool:
    """Tell whether some value of a distribution has a probability, as opposed to a density."""
    return any(family(each) in ("Censored", "DiracDelta") for each in nested(law))


def atoms(law: Variable | None, data: Variable) -> Variable:
    """Mark the outcomes at which the log-density is the log of a probability."""
    name, inner = family(law), parts(law)
    if law is not None and name == "DiracDelta":
        return pt.zeros(data.shape, "bool") | pt.eq(data, law.owner.inputs[-1])
    marked = pt.full(data.shape, np.array("float" not in (data if law is None else law).dtype))
    for bound in censoring_bounds(law):
        marked |= pt.eq(data, bound)
    if name in ("Censored", "Hurdle") or (name == "Mixture" and len(inner) > 1):
        for part in inner:
            marked |= atoms(part, data)
    elif name == "Mixture" and has_atoms(inner[0]):
        marked |= atoms(inner[0], data[..., None]).any(axis=-1)
    return marked
