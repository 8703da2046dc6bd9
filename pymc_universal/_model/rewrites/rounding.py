"""Continuous outcomes that were recorded on a grid: each stands for the interval around it."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from pymc_universal._model.read.model_graph import ModelGraph
from pymc_universal._model.rewrites import smoothing, tolerances

MAX_DISTINCT = 0.9  # with a larger share of distinct values, rounding does not show


def step_of(values: np.ndarray) -> float:
    """Return the step of the grid that holds all the values, or 0 if they show none."""
    distinct = np.unique(values).astype(float)
    if not 2 < len(distinct) < MAX_DISTINCT * values.size:
        return 0.0
    places = (distinct - distinct[0]) / np.diff(distinct).min()
    # The whole range measures the step more finely than one gap does.
    step = np.ptp(distinct) / round(places[-1])
    places = (distinct - distinct[0]) / step
    return float(step) if np.abs(places - np.round(places)).max() < tolerances.GRID_ERROR else 0.0


def rounded(model_graph: ModelGraph, steps: Mapping[str, float]) -> ModelGraph:
    """Give some variables the probability of each outcome's interval, in place of a density."""
    observed = [
        replace(obs, term=smoothing.log_mass(obs, steps[obs.name]), step=steps[obs.name])
        if obs.name in steps
        else obs
        for obs in model_graph.observed
    ]
    return replace(model_graph, observed=observed)
