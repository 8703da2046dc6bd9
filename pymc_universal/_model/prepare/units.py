"""The `groups` argument: which rows must stay on one side together."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from pymc_universal._core.splits import Units
from pymc_universal._core.text import listed
from pymc_universal._likelihood.interface import Likelihood
from pymc_universal._model.compile.model import CompiledModel
from pymc_universal._model.graphs import graph
from pymc_universal._model.graphs.functions import evaluate
from pymc_universal._model.read.model_graph import ModelGraph, ObservedRV

FEWEST_BLOCKS = 4  # of linked rows, for those to be the units
ROWS_TO_LEARN = 6  # in a group, on average, for its own parameters to be learnt from part of it


def unit_dim(model_graph: ModelGraph, groups: Any) -> str | None:
    """Return the dim to split along, if `groups` names one that an outcome's rows are not on."""
    for obs in model_graph.observed:
        dims = model_graph.dims.get(obs.name, ())
        if isinstance(groups, str) and groups in dims and dims.index(groups) != obs.axis:
            if obs.dependence != "none":
                raise ValueError(
                    f"`{obs.name}` is a series, so it is split in time, not by `{groups}`."
                )
            return groups
    return None


def units(model: CompiledModel, likelihoods: Sequence[Likelihood], groups: Any) -> Units:
    """Read the `groups` argument. By default, rows that share an integrated effect go together."""
    likelihood = likelihoods[0]
    group = np.arange(likelihood.n_units)
    has_links = any(len(each.links[0]) for each in likelihoods)
    if groups is not None:
        group = join(likelihood.n_units, [_pairs(likelihood, _labels(model, likelihood, groups))])
    elif has_links and not any(each.ordered for each in likelihoods):
        linked = join(likelihood.n_units, [each.links for each in likelihoods])
        # Crossed factors link every row. D0 is then rows, and its likelihood is conditional on D1.
        if linked.max() + 1 >= FEWEST_BLOCKS and np.bincount(linked).max() <= len(linked) / 2:
            group = linked
    strata = tuple(
        np.flatnonzero(np.bincount(group[each.start : each.stop])) for each in likelihood.strata
    )
    if sum(map(len, strata)) > group.max() + 1:
        strata = (np.arange(group.max() + 1),)
    return Units(group, strata)


def to_split(model: CompiledModel, likelihoods: Sequence[Likelihood], groups: Any) -> Units:
    """Return those units, or the rows if other groups cannot teach a group's own parameters."""
    found, likelihood = units(model, likelihoods, groups), likelihoods[0]
    if groups is None and _have_own_parameters(found, likelihood):
        return ungrouped(likelihood)
    return found


def ungrouped(likelihood: Likelihood) -> Units:
    """Put each unit in a group of its own."""
    return Units(np.arange(likelihood.n_units), tuple(map(np.array, likelihood.strata)))


def _have_own_parameters(found: Units, likelihood: Likelihood) -> bool:
    """Tell whether most groups have a parameter to themselves, and rows enough to learn it."""
    parameters, n_groups = likelihood.parameters, found.n_groups
    if len(parameters.base) < n_groups / 2 or likelihood.n_units < ROWS_TO_LEARN * n_groups:
        return False
    # At an arbitrary point a slope is 0 only by the model's structure, whatever the outcomes.
    z = parameters.box.clip(parameters.base + 0.1 * np.sin(1.0 + np.arange(len(parameters.base))))
    halves = (np.flatnonzero(found.group % 2 == each) for each in (0, 1))
    in_first, in_second = (likelihood.on(half)(z)[1] != 0 for half in halves)
    return bool(np.sum(in_first != in_second) > n_groups / 2)


def _labels(model: CompiledModel, likelihood: Likelihood, groups: Any) -> dict[str, Any]:
    names = [outcome.name for outcome in likelihood.outcomes]
    if isinstance(groups, str):
        found = {obs.name: _named(model, obs, groups) for obs in model.model_graph.observed}
        if all(labels is None for labels in found.values()):
            raise ValueError(
                f"`groups={groups!r}` is not a dim of an observed variable, a dim that its rows "
                "index, or a `pm.Data`. Pass a label for each row instead."
            )
        return {name: labels for name, labels in found.items() if labels is not None}
    if isinstance(groups, Mapping):
        if unrecognised := [name for name in groups if name not in names]:
            raise ValueError(
                f"`groups` names `{unrecognised[0]}`, but the model observes {listed(names)}."
            )
        return dict(groups)
    if np.ndim(groups) != 1:
        raise TypeError("`groups` must be a label for each row, a dict of them, or a dim's name.")
    if len(groups) != likelihood.n_units:
        return dict.fromkeys(names, groups)
    spans = zip(likelihood.first_units, likelihood.outcomes, strict=True)
    return {obs.name: pd.Series(groups).iloc[at : at + obs.length] for at, obs in spans}


def _named(model: CompiledModel, observed: ObservedRV, name: str) -> Any:
    """Find each row's label along a dim, or in a `pm.Data`."""
    model_graph = model.model_graph
    if name in model_graph.dims.get(observed.name, ()):
        size = evaluate(observed.data.shape)[model_graph.dims[observed.name].index(name)]
        return np.arange(size) if model.coords.get(name) is None else list(model.coords[name])
    if name in model_graph.data:
        return graph.data_value(model_graph.data[name])
    along = {key for key, dims in model_graph.dims.items() if name in dims}
    for var in graph.sources([observed.graph]):
        if graph.op_name(var).startswith("AdvancedSubtensor"):
            source, *indices = var.owner.inputs
            arrays = [index for index in indices if getattr(index, "ndim", 0) == 1]
            if arrays and any(each.name in along for each in graph.sources([source])):
                return evaluate(arrays[0])
    return None


def _pairs(likelihood: Likelihood, labels: Mapping[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    """Return each labelled unit, and the number of its label."""
    members = []
    pieces = []
    for start, outcome in zip(likelihood.first_units, likelihood.outcomes, strict=True):
        if outcome.name not in labels:
            continue
        given = pd.Series(labels[outcome.name])
        if len(given) != outcome.length:
            raise ValueError(
                f"`groups` has {len(given)} labels, but `{outcome.name}` has {outcome.length} rows."
            )
        if given.isna().any():
            raise ValueError(f"`groups` has no label for row {given.isna().to_numpy().argmax()}.")
        members.append(start + np.arange(outcome.length))
        pieces.append(given)
    return np.concatenate(members), pd.factorize(pd.concat(pieces))[0]


def join(size: int, pairings: Sequence[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Number the groups in order of appearance, merging those that share a unit."""
    members = []
    codes = []
    total = size
    for paired, labels in pairings:
        members.append(paired)
        codes.append(total + labels)
        total += labels.max(initial=0) + 1
    ends = (np.concatenate(members), np.concatenate(codes))
    links = coo_array((np.ones(len(ends[0])), ends), shape=(total, total))
    return pd.factorize(connected_components(links, directed=False)[1][:size])[0]
