"""A posterior's draws of a variable, or of arithmetic on variables."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.traversal import ancestors

from pymc_universal._model.compile.functions import Reader
from pymc_universal._model.compile.model import CompiledModel


def of(posterior: Any, name: str, model: CompiledModel) -> np.ndarray:
    """Return the draws by line, with a column for each entry."""
    group = getattr(posterior, "posterior", posterior)
    held = set(getattr(group, "data_vars", ()))

    def stacked(variable: str) -> np.ndarray:
        shape = model.layout(variable).shape
        if variable not in held or group[variable].shape[2:] != shape:
            raise ValueError(
                f"`posterior` must be what `pm.sample` returns for this model, with draws of "
                f"`{variable}`."
            )
        return group[variable].transpose("chain", "draw", ...).to_numpy().reshape(-1, *shape)

    if name not in model.model_graph.deterministics or name in held:
        values = stacked(name)
    else:
        parts = _sampled_parts(name, held, model)
        drawn = {model.expression(part): pt.constant(stacked(part)) for part in parts}
        (values,) = Reader([vectorize_graph(model.expression(name), drawn)])()
    return values.reshape(len(values), -1)


def _sampled_parts(name: str, held: set[str], model: CompiledModel) -> list[str]:
    """Name the variables nearest to a Deterministic from which its draws can be computed."""
    named = {model.expression(each): each for each in model.testable if each in held}
    named = {each.value: each.name for each in model.model_graph.free_rvs} | named
    return [named[var] for var in ancestors([model.expression(name)], named) if var in named]
