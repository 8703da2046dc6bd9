"""A posterior's draws of a variable, or of arithmetic on variables."""

import re
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.traversal import ancestors

from pymc_universal._core.text import listed
from pymc_universal._likelihood.bounds import Layout
from pymc_universal._model.compile.model import CompiledModel
from pymc_universal._model.graphs.functions import Reader

SAMPLE_DIMS = ("chain", "draw", "sample")


def of(posterior: Any, name: str, model: CompiledModel) -> np.ndarray:
    """Return a variable's draws, with shape (n_draws, n_entries)."""
    group = getattr(posterior, "posterior", posterior)
    held = set(getattr(group, "data_vars", ()))

    def stacked(variable: str) -> np.ndarray:
        if variable not in held:
            raise ValueError(
                f"`posterior` must be what `pm.sample` returns for this model, with draws of "
                f"`{variable}`."
            )
        return _aligned(group[variable], model.layout(variable))

    if name not in model.model_graph.deterministics or name in held:
        values = stacked(name)
    else:
        parts = _sampled_parts(name, held, model)
        drawn = {model.expression(part): pt.constant(stacked(part)) for part in parts}
        (values,) = Reader([vectorize_graph(model.expression(name), drawn)])()
    return values.reshape(len(values), -1)


def _aligned(draws: xr.DataArray, layout: Layout) -> np.ndarray:
    """Return draws in the shape (n_draws, *layout.shape), with the model's order of entries."""
    sample_dims = [dim for dim in draws.dims if dim in SAMPLE_DIMS and dim not in layout.dims]
    if not sample_dims:
        raise ValueError(
            f"`{layout.name}` has no `chain` or `draw` in `posterior`. Pass the draws themselves."
        )
    dims = _matching_dims([dim for dim in draws.dims if dim not in sample_dims], layout)
    for dim, labels in zip(dims, layout.labels, strict=True):
        draws = draws.isel({dim: _positions(draws, dim, labels)})
    sample_dims.sort(key=SAMPLE_DIMS.index)
    return draws.transpose(*sample_dims, *dims).to_numpy().reshape(-1, *layout.shape)


def _matching_dims(given: list[Hashable], layout: Layout) -> list[Hashable]:
    """Find the posterior's dim for each of a variable's axes."""
    # ArviZ numbers the axes that have no name.
    numbered = [dim for dim in given if re.fullmatch(r".*_dim_\d+", str(dim))]
    numbered = [dim for dim in numbered if dim not in layout.dims]
    numbered.sort(key=lambda dim: int(str(dim).rpartition("_")[2]))
    found: list[Hashable] = []
    for dim in layout.dims:
        if dim in given:
            found.append(dim)
        elif numbered:
            found.append(numbered.pop(0))
        elif dim is None and len(given) == 1:
            found.append(given[0])
    if len(found) != len(layout.dims) or len(found) != len(given):
        raise ValueError(
            f"`{layout.name}` has the dims {tuple(given)} in `posterior`, but {layout.dims} in the "
            "model. Pass all its draws, as `pm.sample` returns them for this model."
        )
    return found


def _positions(draws: xr.DataArray, dim: Hashable, labels: Sequence[Any]) -> np.ndarray:
    """Find where each of the model's labels lies along one of the posterior's dims."""
    size = draws.sizes[dim]
    wanted = _comparable(labels)
    if dim not in draws.indexes:
        cause = f"has {size} entries where the model has {len(wanted)}"
        if size == len(wanted):
            return np.arange(size)
    else:
        given = _comparable(draws.indexes[dim])
        if given.is_unique and wanted.is_unique and wanted.isin(given).all():
            return given.get_indexer(wanted)
        # Where one side has only numbered its entries, there is nothing to go by but their order.
        is_numbered = isinstance(labels, range) or given.equals(_comparable(range(size)))
        is_unrelated = size == len(wanted) and not given.isin(wanted).any()
        if given.equals(wanted) or (is_numbered and is_unrelated):
            return np.arange(size)
        lacking = list(wanted.difference(given, sort=False))
        cause = f"lacks {listed(lacking)}" if lacking else "has repeated labels in another order"
    raise ValueError(
        f"`{draws.name}` in `posterior` {cause} along `{dim}`. Pass all its draws, as `pm.sample` "
        "returns them for this model."
    )


def _comparable(labels: Iterable[Any]) -> pd.Index:
    """Write labels as text, with dates and tuples alike whichever library held them."""
    return pd.Index([str(each) for each in pd.Index(list(labels))], dtype=object)


def _sampled_parts(name: str, held: set[str], model: CompiledModel) -> list[str]:
    """Name the variables nearest to a Deterministic from which its draws can be computed."""
    named = {model.expression(each): each for each in model.testable if each in held}
    named = {each.value: each.name for each in model.model_graph.free_rvs} | named
    return [named[var] for var in ancestors([model.expression(name)], named) if var in named]
