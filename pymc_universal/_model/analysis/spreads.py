"""Each continuous distribution as a location and a spread, which show whether it can collapse."""

from collections.abc import Callable, Sequence

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_universal._likelihood.spreads import Link, Spreads
from pymc_universal._model.analysis.transform import ParameterTransform
from pymc_universal._model.graphs.dists import (
    LOCATION_SCALE,
    arguments,
    censoring_bounds,
    dist_name,
    parts,
    untruncated,
)
from pymc_universal._model.read.model_graph import ModelGraph, ObservedRV


def _first_two(location: Variable, scale: Variable, *others: Variable) -> tuple[Variable, Variable]:
    return location, scale


#: The scale on which each distribution has a location, and that and its spread from its arguments.
FAMILIES: dict[str, tuple[Link, Callable[..., tuple[Variable, Variable]]]] = {
    **{name: ("identity", _first_two) for name, place in LOCATION_SCALE.items() if place == 0},
    "AsymmetricLaplace": ("identity", lambda rate, kappa, mu: (mu, 1 / rate)),
    "Beta": ("logit", lambda a, b: (pt.log(a / b), 1 / pt.sqrt(a + b))),
    "Exponential": ("log", lambda scale: (pt.log(scale), pt.ones(()))),
    "Gamma": ("log", lambda shape, scale: (pt.log(shape * scale), 1 / pt.sqrt(shape))),
    "InvGamma": ("log", lambda shape, scale: (pt.log(scale / shape), 1 / pt.sqrt(shape))),
    "LogNormal": ("log", _first_two),
    "StudentT": ("identity", lambda nu, mu, sigma: (mu, sigma)),
    "TruncatedNormal": ("identity", _first_two),
    "VonMises": ("identity", lambda mu, kappa: (mu, 1 / pt.sqrt(kappa))),
    "Wald": ("log", lambda mu, lam, shift: (pt.log(mu + shift), 1 / pt.sqrt(lam))),
    "WeibullBeta": ("log", lambda shape, scale: (pt.log(scale), 1 / shape)),
}


class CompiledSpreads:
    """The locations and spreads of the observed variables whose distributions are listed."""

    def __init__(self, transform: ParameterTransform) -> None:
        model_graph = transform.model_graph
        known = [obs for obs in model_graph.observed if dist_name(_inner(obs)) in FAMILIES]
        self.links = {obs.name: FAMILIES[dist_name(_inner(obs))][0] for obs in known}
        tables = [_table(model_graph, obs) for obs in known]
        spreads = [table[1] for table in tables]
        self.spread_names = frozenset(each.name for each in model_graph.parents(*spreads))
        self.is_shared = len(known) == 1 and all(spreads[0].broadcastable)
        self.function = None
        if self.spread_names:
            self.function = transform.function([each for table in tables for each in table])

    def bind(self) -> Spreads:
        """Attach the current data."""
        function = self.function.bind() if self.function else None
        return Spreads(function, self.links, self.spread_names, self.is_shared)


def _inner(observed: ObservedRV) -> Variable | None:
    """Return the distribution inside any censoring or truncation, if it gives each row's term."""
    dist = observed.dist if observed.term is None else None
    if dist_name(dist) == "Censored":
        (dist,) = parts(dist)
    return untruncated(dist) if dist is not None and dist_name(dist) == "Truncated" else dist


def _table(model_graph: ModelGraph, observed: ObservedRV) -> Sequence[Variable]:
    """Return the location, the spread, the tail index and the side on which rows are censored."""
    dist = _inner(observed)
    family = dist_name(dist)
    given = arguments(dist)
    tail_index = pt.constant(np.float64(1 if family == "Cauchy" else np.inf))
    if family == "StudentT":
        # With degrees of freedom near 0 any one outcome can be a spike, so those below 1 are left
        # to the search.
        tail_index = pt.ones(()) if model_graph.parents(given[0]) else given[0]
    side = pt.zeros(())
    if ends := censoring_bounds(observed.dist):
        side = 1.0 * pt.eq(observed.data, ends[1]) - 1.0 * pt.eq(observed.data, ends[0])
    return *FAMILIES[family][1](*given), tail_index, side
