"""The covariates along which a model is checked: its own, and those that the user adds."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from pytensor.graph.basic import Variable
from pytensor.tensor.type import TensorType

from pymc_universal._core import arguments
from pymc_universal._core.ordering import is_sorted
from pymc_universal._core.text import listed
from pymc_universal._likelihood.interface import Likelihood
from pymc_universal._likelihood.outcome import Outcome
from pymc_universal._model import graph
from pymc_universal._model.compile.functions import Reader
from pymc_universal._model.compile.model import CompiledModel
from pymc_universal._model.compile.predictions import uncensored
from pymc_universal._model.model_graph import ObservedRV

MAX_GROUPS = 12  # of an index that the model uses, for it to be a covariate too
COLUMN = "column"
LAGS = (1, 2, 3)
MAX_LEVELS = 50  # of a column of labels, for each label to name a dummy column of the model's


@dataclass(frozen=True)
class Covariate:
    """A value for each of a variable's outcomes, with the user's rows along the first axis."""

    name: str
    values: np.ndarray
    categorical: bool = False
    in_model: bool = False

    def at(self, outcome: Outcome) -> np.ndarray:
        """Return the value for each term of some rows."""
        chosen = self.values[outcome.rows if len(self.values) > 1 else 0 * outcome.rows]
        wide = chosen.reshape(chosen.shape + (1,) * (outcome.values.ndim - chosen.ndim))
        return np.broadcast_to(wide, outcome.values.shape).ravel()


def given(covariates: Any, model: CompiledModel, frame: Mapping[Any, Any]) -> list[Covariate]:
    """Read the `covariates` argument. Names are looked up in `frame`, then in the model."""
    if covariates is None:
        return []
    names = [covariates] if isinstance(covariates, str) else covariates
    texts = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
    # A list with repeats is a column of categories.
    if texts and len(set(names)) == len(names):
        known = {**dict(_data_columns(model)), **dict(frame.items())}
        if unrecognised := [name for name in names if name not in known]:
            raise ValueError(
                f"`covariates` names `{unrecognised[0]}`, but the model's data are "
                f"{listed(list(known)) or 'unnamed'}. Pass a dict from names to values."
            )
        covariates = {name: known[name] for name in names}
    elif not isinstance(covariates, Mapping | pd.DataFrame):
        if np.ndim(covariates) not in (1, 2):
            raise TypeError("`covariates` must be a DataFrame, a dict of columns, or an array.")
        table = pd.DataFrame(covariates)
        covariates = table.rename(columns={j: f"covariates[{j}]" for j in range(table.shape[1])})
    return [_column(str(name), values) for name, values in covariates.items()]


def _column(name: str, values: Any) -> Covariate:
    if np.ndim(values) != 1:
        raise ValueError(f"The covariate `{name}` must be one column, not {np.shape(values)}.")
    column = pd.Series(values).infer_objects()
    if column.dtype.kind in "mM":
        column = (column - column.min()).dt.total_seconds()
    if column.dtype.kind in "biuf":
        return Covariate(name, arguments.floats(f"`{name}`", column))
    codes = pd.factorize(column)[0]
    return Covariate(name, np.where(codes < 0, np.nan, codes), categorical=True)


def _data_columns(model: CompiledModel) -> Iterator[tuple[str, np.ndarray]]:
    for name, var in model.model_graph.data.items():
        values, dims = graph.data_value(var), model.model_graph.dims.get(name, ())
        if values.ndim == 1:
            yield name, values
        elif values.ndim == 2:
            labels = model.coords.get(dims[1] or "") if dims else None
            labels = labels or range(values.shape[1])
            yield from zip((f"{name}[{label}]" for label in labels), values.T, strict=False)


def key(values: np.ndarray) -> bytes:
    """Return what a column shares with its monotone functions, or with its relabellings."""
    codes, distinct = pd.factorize(values)
    if len(distinct) > 2 * MAX_GROUPS:
        codes = np.argsort(np.argsort(distinct))[codes]
        codes = min(codes, len(distinct) - 1 - codes, key=lambda each: each[:50].tolist())
    return hashlib.sha256(codes.astype(np.int64).tobytes()).digest()


def _in_model(model: CompiledModel, obs: ObservedRV, outcome: Outcome) -> Iterator[Covariate]:
    """Find the largest expressions of data that the distribution reads row by row."""
    model_graph, axis = model.model_graph, outcome.axes[outcome.own]
    assert obs.dist is not None
    dist, others = uncensored(obs.dist), {each.value: each.data for each in model_graph.observed}
    # A hidden chain's filter reads every outcome, though each row's chances use only earlier ones.
    filters = [var for var in graph.sources([dist]) if graph.op_name(var) == "ForwardFilter"]
    used = [var for var in graph.sources([dist], stop=filters) if var not in filters]
    roots = [each.value for each in (*model_graph.free_rvs, *model_graph.effects)]
    live = graph.dependents([dist], [*roots, *filter(graph.is_random, used)])
    is_index: dict[Variable, bool] = {}
    for var in (var for var in used if var in live):
        for each in graph.value_inputs(var):
            if each not in live and isinstance(each.type, TensorType) and each.ndim:
                is_index[each] = "Subtensor" in graph.op_name(var)
    graphs = graph.rewrite(list(is_index), model.centres.stand_ins | others)
    data, *found = Reader([obs.data, *graphs])()
    # Where PyMC has flattened the data, the graph's rows are not the user's.
    size = data.shape[axis]
    if size != outcome.length:
        found = []
    for values, index in zip(found, is_index.values(), strict=False):
        if values.shape == data.shape:
            columns = [np.moveaxis(values, axis, 0)]
        elif size in values.shape:
            columns = list(np.moveaxis(values, values.shape.index(size), 0).reshape(size, -1).T)
        else:
            continue
        for column in columns:
            if not index or len(np.unique(column)) <= MAX_GROUPS:
                yield Covariate("", column.astype(float), index, in_model=True)
    if obs.dependence == "past":
        for lag in LAGS:
            earlier = np.moveaxis(data, axis, 0)[np.maximum(np.arange(size) - lag, 0)]
            yield Covariate(f"lag {lag}", earlier.astype(float), in_model=True)


def _ranks(covariate: Covariate, outcome: Outcome) -> bool:
    """Tell whether a column puts the outcomes in order, as the row names of a sorted file do."""
    values = covariate.at(outcome)
    distinct = len(np.unique(values)) == len(values)
    return distinct and is_sorted(outcome.values.ravel()[np.argsort(values)], tolerance=0)


def _holds_an_entry(values: np.ndarray, outcome: Outcome) -> bool:
    """Tell whether a covariate gives away an entry of its own row, as an instrumented one does."""
    entries, columns = (
        a.reshape(len(outcome), -1).T[:MAX_LEVELS] for a in (outcome.values, values)
    )
    varied = {key(each) for each in entries if len(np.unique(each)) > 2}
    return len(entries) > 1 and bool(varied.intersection(map(key, columns)))


def collect(
    model: CompiledModel,
    which: int,
    outcome: Outcome,
    added: list[Covariate],
    frame: Mapping[Any, Any],
) -> list[Covariate]:
    """List a variable's distinct covariates, under the best names that can be found for them."""
    added = [each for each in added if len(each.values) == outcome.length]
    own = key(outcome.values.ravel())
    for each in added:
        values = each.at(outcome)
        if not (finite := np.isfinite(values)).all():
            row = outcome.rows[finite.reshape(len(outcome), -1).all(axis=1).argmin()]
            raise ValueError(f"The covariate `{each.name}` is missing or infinite in row {row}.")
        if key(values) == own or _ranks(each, outcome):
            raise ValueError(
                f"The covariate `{each.name}` is the outcome `{outcome.name}`, or follows from "
                "it, and would predict it whatever the model. Leave it out of `covariates`."
            )
    columns = [*_data_columns(model), *frame.items()]
    named = [_column(str(name), v) for name, v in columns if len(v) == outcome.length] + added
    levels = [
        Covariate(f"{name}[{level}]", dummy.to_numpy(float))
        for name, values in frame.items()
        if values.dtype.kind == "O" and len(values) == outcome.length
        if values.nunique() <= MAX_LEVELS
        for level, dummy in pd.get_dummies(values).items()
    ]
    names = {key(each.at(outcome)): each.name for each in (*levels, *named)}
    found: dict[bytes, Covariate] = {}
    for each in (*_in_model(model, model.model_graph.observed[which], outcome), *added):
        values = each.at(outcome)
        if _holds_an_entry(values, outcome):
            continue
        if (own_key := key(values)) not in found and np.isfinite(values).all() and np.ptp(values):
            name = each.name or names.get(own_key, f"covariate {len(found) + 1}")
            found[own_key] = replace(each, name=name)
    if (row_shape := outcome.values.shape[1:]) and outcome.values[0].size > 1:
        places = np.arange(outcome.values[0].size, dtype=float).reshape(1, *row_shape)
        return [*found.values(), Covariate(COLUMN, places, categorical=True)]
    return list(found.values())


def as_columns(likelihood: Likelihood, added: list[Covariate]) -> list[Outcome]:
    """Return the outcomes with the user's covariates in place of the model's."""
    outcomes = []
    for outcome in likelihood.outcomes:
        own = [each.values[outcome.rows] for each in added if len(each.values) == outcome.length]
        columns = (outcome.columns[0], outcome.values, *own)
        axes = (0,) * len(columns)
        outcomes.append(replace(outcome, columns=columns, axes=axes, own=1, components=0))
    return outcomes
