"""The `groups` argument: which rows must stay on one side together."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from pymc_universal._model import graph
from pymc_universal._model.compiled import Compiled
from pymc_universal._model.likelihood import Likelihood
from pymc_universal._model.null import listed
from pymc_universal._model.program import evaluate
from pymc_universal._model.reading import Observed
from pymc_universal._numerics.splits import Units


def unit_dim(model: Compiled, groups: Any) -> str | None:
    """Return the dim to split along, if `groups` names one that is not an outcome's first."""
    later = {
        d for seen in model.reading.observed for d in model.reading.dims.get(seen.name, ())[1:]
    }
    return groups if isinstance(groups, str) and groups in later else None


def units(model: Compiled, likelihood: Likelihood, groups: Any) -> Units:
    """Read the `groups` argument."""
    group = np.arange(likelihood.n_units)
    if groups is not None:
        group = _join(likelihood, _labels(model, likelihood, groups))
    strata = tuple(np.unique(group[block.start : block.stop]) for block in likelihood.blocks)
    if sum(map(len, strata)) > group.max() + 1:
        strata = (np.unique(group),)
    return Units(group, strata)


def _labels(model: Compiled, likelihood: Likelihood, groups: Any) -> dict[str, Any]:
    names = [outcome.name for outcome in likelihood.outcomes]
    if isinstance(groups, str):
        found = {seen.name: _named(model, seen, groups) for seen in model.reading.observed}
        if all(labels is None for labels in found.values()):
            raise ValueError(
                f"`groups={groups!r}` is not a dim of an observed variable, a dim that its rows "
                "index, or a `pm.Data`. Pass a label for each row instead."
            )
        return {name: labels for name, labels in found.items() if labels is not None}
    if isinstance(groups, Mapping):
        if unknown := [name for name in groups if name not in names]:
            raise ValueError(
                f"`groups` names `{unknown[0]}`, but the model observes {listed(names)}."
            )
        return dict(groups)
    if np.ndim(groups) != 1:
        raise TypeError("`groups` must be a label for each row, a dict of them, or a dim's name.")
    if len(groups) != likelihood.n_units:
        return dict.fromkeys(names, groups)
    spans = zip(likelihood.starts, likelihood.outcomes, strict=True)
    return {seen.name: pd.Series(groups).iloc[at : at + len(seen)] for at, seen in spans}


def _named(model: Compiled, observed: Observed, name: str) -> Any:
    """Find each row's label along a dim, or in a `pm.Data`."""
    reading = model.reading
    if name in reading.dims.get(observed.name, ()):
        size = evaluate(observed.data.shape)[reading.dims[observed.name].index(name)]
        return np.arange(size) if model.coords.get(name) is None else list(model.coords[name])
    if name in model.data:
        return graph.data_value(model.data[name])
    variables = reading.deterministics | {u.name: u.value for u in reading.unknowns}
    along = {key for key in variables if name in reading.dims.get(key, ())}
    for var in graph.sources([observed.law]):
        if graph.op_name(var).startswith("AdvancedSubtensor"):
            source, *indices = var.owner.inputs
            arrays = [index for index in indices if getattr(index, "ndim", 0) == 1]
            if arrays and any(each.name in along for each in graph.sources([source])):
                return evaluate(arrays[0])
    return None


def _join(likelihood: Likelihood, labels: Mapping[str, Any]) -> np.ndarray:
    """Number the groups in order of appearance, merging those that share a unit."""
    members, pieces = [], []
    for start, outcome in zip(likelihood.starts, likelihood.outcomes, strict=True):
        if outcome.name not in labels:
            continue
        given = pd.Series(labels[outcome.name])
        if len(given) != len(outcome):
            raise ValueError(
                f"`groups` has {len(given)} labels, but `{outcome.name}` has {len(outcome)} rows."
            )
        if given.isna().any():
            raise ValueError(f"`groups` has no label for row {given.isna().to_numpy().argmax()}.")
        members.append(start + np.arange(len(outcome)))
        pieces.append(given)
    size = likelihood.n_units
    codes = size + pd.factorize(pd.concat(pieces))[0]
    links = (np.ones(len(codes)), (np.concatenate(members), codes))
    linked = connected_components(coo_array(links, shape=(codes.max() + 1,) * 2), directed=False)
    return pd.factorize(linked[1][:size])[0]
