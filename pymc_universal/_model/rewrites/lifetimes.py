"""Censored lifetimes as one number a row: the time, made negative if the row was censored then.

A row's data as they stood at any earlier date are then a matter of changing that number alone.
"""

from dataclasses import replace

import numpy as np
import pytensor.tensor as pt

from pymc_universal._core.errors import UnsupportedModelError
from pymc_universal._model.graphs import graph
from pymc_universal._model.graphs.dists import censoring_bounds, dist_name, parts
from pymc_universal._model.graphs.functions import evaluate
from pymc_universal._model.read.model_graph import ModelGraph
from pymc_universal._model.read.repairs import log_density, log_survival

NEEDED = (
    "`entry_times` needs one observed variable of lifetimes, with a row for each subject, that are "
    'censored on the right: `pm.Censored("time", dist, lower=None, upper=np.where(event, np.inf, '
    "time), observed=time)`."
)


def signed(model_graph: ModelGraph) -> ModelGraph:
    """Rewrite the model's one observed variable in that way."""
    obs, *others = model_graph.observed
    is_real_vector = obs.data.ndim == 1 and "float" in obs.value.dtype
    is_plain = is_real_vector and obs.term is None and obs.rows is None
    if others or dist_name(obs.dist) != "Censored" or not is_plain:
        raise UnsupportedModelError(NEEDED)
    (inner,) = parts(obs.dist)
    lower, upper = censoring_bounds(obs.dist)
    if not graph.is_known(lower + upper) or evaluate(((obs.data <= lower) & (obs.data > 0)).any()):
        raise UnsupportedModelError(NEEDED)
    is_wrong = (obs.data < 0) | (obs.data > upper) | (pt.eq(obs.data, 0) & (upper > 0))
    if (row := int(evaluate(pt.switch(is_wrong.any(), is_wrong.argmax(), -1)))) >= 0:
        raise ValueError(
            f"With `entry_times`, `{obs.name}` must hold the times since entry, with no event at 0 "
            f"and none past its censoring bound. Row {row} does not."
        )
    time = abs(obs.value)
    term = pt.switch(obs.value > 0, log_density(obs.name, inner, time), log_survival(inner, time))
    data = pt.switch(obs.data >= upper, -obs.data, obs.data)
    term = pt.switch(pt.eq(obs.value, 0), np.float64(0), term)
    return replace(model_graph, observed=[replace(obs, data=data, term=term)])
