"""Which outcomes a distribution gives a density, and which a probability."""

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_universal._model.reading import family, parts


def censoring_bounds(law: Variable) -> list[Variable]:
    """Return the lower and upper bound of a censored law, or nothing."""
    return list(law.owner.inputs[-2:]) if family(law) == "Censored" else []


def manifold(law: Variable) -> str:
    """Name the surface that a density lies on, if that is not the whole space."""
    surfaces = {"Dirichlet": "simplex", "StickBreakingWeights": "simplex", "ZeroSumNormal": "plane"}
    inner = [manifold(part) for part in parts(law)]
    return surfaces.get(family(law), max(inner, default=""))


def atoms(law: Variable, data: Variable) -> Variable:
    """Mark the outcomes at which the log-density is the log of a probability."""
    name = family(law)
    marked = pt.full(data.shape, np.array("float" not in (data if law is None else law).dtype))
    if name == "DiracDelta":
        return marked | pt.eq(data, law.owner.inputs[-1])
    for bound in censoring_bounds(law):
        marked |= pt.eq(data, bound)
    inner = parts(law)
    if name in ("Censored", "Hurdle") or (name == "Mixture" and len(inner) > 1):
        for part in inner:
            marked |= atoms(part, data)
    return marked
