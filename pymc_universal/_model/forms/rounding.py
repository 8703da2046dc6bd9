"""Continuous outcomes that were recorded on a grid: each stands for the interval around it."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from pymc_universal._model import smoothing
from pymc_universal._model.reading import Reading


def step_of(values: np.ndarray) -> float:
    """Return the step of the grid that holds all the values, or 0 if they show none."""
    distinct = np.unique(values).astype(float)
    if not 2 < len(distinct) < 0.9 * values.size:
        return 0.0
    places = (distinct - distinct[0]) / np.diff(distinct).min()
    # The whole range measures the step more finely than one gap does.
    step = np.ptp(distinct) / round(places[-1])
    places = (distinct - distinct[0]) / step
    return float(step) if np.abs(places - np.round(places)).max() < 1e-3 else 0.0


def rounded(reading: Reading, steps: Mapping[str, float]) -> Reading:
    """Give some variables the probability of each outcome's interval, in place of a density."""
    observed = [
        replace(seen, term=smoothing.log_mass(seen, steps[seen.name]), step=steps[seen.name])
        if seen.name in steps
        else seen
        for seen in reading.observed
    ]
    return replace(reading, observed=observed)
