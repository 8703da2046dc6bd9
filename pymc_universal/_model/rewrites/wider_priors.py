"""Replacing a bounded prior by a wider one, so that a null beyond its bounds can be searched."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable

from pymc_universal._model.read.model_graph import ModelGraph


@dataclass(frozen=True)
class WiderPrior:
    """A truncated Normal prior for a variable. Each tuple has a number for each of its entries."""

    name: str
    shape: tuple[int, ...]
    centre: tuple[float, ...]
    scale: tuple[float, ...]
    lower: tuple[float, ...]
    upper: tuple[float, ...]

    def dist(self) -> Variable:
        """Return the distribution."""
        centre, scale, lower, upper = (
            np.reshape(each, self.shape)
            for each in (self.centre, self.scale, self.lower, self.upper)
        )
        if np.isinf([lower, upper]).all():
            return pm.Normal.dist(centre, scale)
        return pm.TruncatedNormal.dist(
            centre,
            scale,
            lower=None if np.isinf(lower).all() else lower,
            upper=None if np.isinf(upper).all() else upper,
        )


def widened(model_graph: ModelGraph, priors: Sequence[WiderPrior]) -> ModelGraph:
    """Give some free variables these priors, and the transforms that go with them."""
    by_name = {prior.name: prior for prior in priors}
    free_rvs = []
    for free_rv in model_graph.free_rvs:
        if free_rv.name in by_name:
            free_rv = replace(free_rv, prior=by_name[free_rv.name].dist(), transform=None)
        free_rvs.append(free_rv)
    return replace(model_graph, free_rvs=free_rvs)
