"""The user's own labels and arrays, as the model holds them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pymc_universal._core.schema import Dims
from pymc_universal._model.compile.model import CompiledModel
from pymc_universal._model.graphs import graph


def dims_of(model: CompiledModel, arrays: Mapping[str, Any]) -> dict[str, Dims]:
    """Return the dims and coords of those variables that have some which fit their shape."""
    found = {}
    for name, array in arrays.items():
        dims = model.model_graph.dims.get(name) or ()
        shape = np.shape(array)
        if any(dims) and len(dims) == len(shape):
            axes = []
            for dim, size in zip(dims, shape, strict=True):
                labels = model.coords.get(dim or "") or ()
                if len(labels) != size:
                    labels = range(size)
                axes.append((dim, tuple(map(_plain, labels))))
            found[name] = tuple(axes)
    return found


def _plain(label: object) -> object:
    if isinstance(label, np.number):
        label = label.item()
    return label if isinstance(label, int | float) else str(label)


def arrays_behind(model: CompiledModel, name: str) -> list[np.ndarray]:
    """Return the `pm.Data` and the constants that an observed variable's distribution reads."""
    (observed,) = (each for each in model.model_graph.observed if each.name == name)
    sources = graph.sources([observed.graph if observed.dist is None else observed.dist])
    arrays = [graph.data_value(var) for var in sources if graph.is_data(var)]
    return [each for each in arrays if each.dtype.kind in "biuf"]
