"""One equation of a model that has several, as in a mediation or a funnel.

An observed variable that shares no parameter with the others has a factor of the likelihood to
itself, which is its law given the outcomes that it reads. The other factors say nothing of its
parameters, so a question about those is asked of that factor alone.
"""

from collections.abc import Collection
from dataclasses import replace

from pymc_universal._model.graphs.dists import dist_name
from pymc_universal._model.graphs.functions import evaluate
from pymc_universal._model.read.model_graph import ModelGraph, ObservedRV

FEWEST_OUTCOMES = 8  # with fewer, a variable may be too short to split, unless it is a total


def of_parameters(model_graph: ModelGraph, names: Collection[str]) -> ObservedRV | None:
    """Find the one observed variable on which some free variables bear, if it shares none.

    Validity: two variables that share a parameter stay together, since one may read the other
    through a third. So do any that a constraint, a penalty or a prior from the data may link.
    """
    is_linked = model_graph.priors or model_graph.hard_constraints or model_graph.training
    if is_linked or len(model_graph.observed) < 2:
        return None
    every = [each.name for each in model_graph.free_rvs]
    parameters = {
        obs: {each.name for each in model_graph.ancestors([obs.graph], through=every)}
        for obs in model_graph.observed
    }
    wanted = set(names) & set(every)
    for obs, own in parameters.items():
        if wanted and wanted <= own:
            others = (each for other, each in parameters.items() if other is not obs)
            return obs if all(map(own.isdisjoint, others)) else None
    return None


def alone(model_graph: ModelGraph, name: str) -> ModelGraph:
    """Keep one observed variable, with the outcomes that it reads as covariates.

    One that is too short stays in the whole model.
    """
    given = {obs.value: obs.data for obs in model_graph.observed if obs.name != name}
    conditional = model_graph.substituted(given)
    (kept,) = (obs for obs in conditional.observed if obs.name == name)
    every = [each.name for each in conditional.free_rvs]
    own = conditional.ancestors([kept.graph], through=every)
    deterministics = {
        label: var
        for label, var in conditional.deterministics.items()
        if set(conditional.parents(var)) <= set(own)
    }
    is_total = dist_name(kept.dist) in ("Binomial", "Poisson")
    if not is_total and evaluate(kept.data.size < FEWEST_OUTCOMES):
        return model_graph
    return replace(conditional, free_rvs=own, observed=[kept], deterministics=deterministics)
