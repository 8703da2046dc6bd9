"""The covariates along which a model is checked: its own, and those that the user adds."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pymc_universal._core import arguments
from pymc_universal._core.ordering import is_sorted
from pymc_universal._core.text import listed
from pymc_universal._likelihood.interface import Likelihood
from pymc_universal._likelihood.outcome import Outcome
from pymc_universal._model.compile.model import CompiledModel
from pymc_universal._model.data_checks.column_keys import key
from pymc_universal._model.diagnostics import bases, design_arrays
from pymc_universal._model.diagnostics.design_arrays import DesignArray
from pymc_universal._model.graphs import graph
from pymc_universal._model.read.bambi import Term
from pymc_universal._model.read.model_graph import ObservedRV

MAX_GROUPS = 12  # of an index that the model uses, for it to be a covariate too
COLUMN = "column"
NUMBERED = re.compile(r"\[\d+\]$")
LAGS = (1, 2, 3)
MAX_LEVELS = 50  # of a column of labels, for each label to name a dummy column of the model's


@dataclass(frozen=True)
class Covariate:
    """A value for each of a variable's outcomes, with the user's rows along the first axis.

    Attributes
    ----------
    basis_size : int
        How many basis functions of it the model has, as in a spline; otherwise 0.
    shown : numpy.ndarray or None
        The user's own column of that name, if the model reads a monotone function of it.
    levels : tuple of str or None
        The labels for which the values 0, 1, 2 and so on stand.
    """

    name: str
    values: np.ndarray
    categorical: bool = False
    in_model: bool = False
    basis_size: int = 0
    shown: np.ndarray | None = None
    levels: tuple[str, ...] | None = None

    def as_shown(self) -> "Covariate":
        """Return it in the units of the column that it is named after."""
        return self if self.shown is None else replace(self, values=self.shown)

    def at(self, outcome: Outcome) -> np.ndarray:
        """Return the value for each term of some rows."""
        chosen = self.values[outcome.rows if len(self.values) > 1 else 0 * outcome.rows]
        if chosen.shape == outcome.values.shape:
            return chosen.ravel()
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
    codes, levels = pd.factorize(column)
    return Covariate(name, np.where(codes < 0, np.nan, codes), True, levels=tuple(map(str, levels)))


def _data_columns(model: CompiledModel) -> Iterator[tuple[str, np.ndarray]]:
    for name, var in model.model_graph.data.items():
        values = graph.data_value(var)
        dims = model.model_graph.dims.get(name, ())
        if values.ndim == 1:
            yield name, values
        elif values.ndim == 2:
            labels = model.coords.get(dims[1] or "") if dims else None
            labels = labels or range(values.shape[1])
            yield from zip((f"{name}[{label}]" for label in labels), values.T, strict=False)


def _in_model(
    model: CompiledModel, obs: ObservedRV, outcome: Outcome, names: "_Names"
) -> Iterator[Covariate]:
    """Find what the distribution reads row by row, with each basis collapsed to its variable."""
    axis = outcome.axes[outcome.own]
    data, arrays = design_arrays.read(model, obs, axis)
    size = data.shape[axis]
    # Where PyMC has flattened the data, the graph's rows are not the user's.
    if size == outcome.length:
        lone = [each.columns[0] for each in arrays if len(each.columns) == 1 and not each.is_index]
        variables = [*names.variables, *(each.astype(float) for each in lone if each.ndim == 1)]
        for weights, inputs in names.processes.items():
            widths = [len(each.columns) for each in arrays if weights in each.role]
            for each in inputs:
                yield replace(each, basis_size=0 if each.categorical else max(widths, default=1))
        for array in arrays:
            if not any(weights in array.role for weights in names.processes):
                yield from _of_array(array, names, variables)
    if obs.dependence == "past":
        for lag in LAGS:
            earlier = np.moveaxis(data, axis, 0)[np.maximum(np.arange(size) - lag, 0)]
            yield Covariate(f"lag {lag}", earlier.astype(float), in_model=True)


def _of_array(
    array: DesignArray, names: "_Names", variables: list[np.ndarray]
) -> Iterator[Covariate]:
    columns = {j: column.astype(float) for j, column in enumerate(array.columns)}
    if array.inputs:
        for j, column in enumerate(array.inputs):
            role = array.role if len(array.inputs) == 1 else f"input {j} of {array.role}"
            covariate = Covariate(role, column.astype(float), in_model=True)
            yield names.named(replace(covariate, basis_size=len(columns)))
        return
    for j in list(columns) if names.bases else ():
        if found := names.bases.get(names.key(columns[j])):
            yield from found
            del columns[j]
    # Columns that have names of their own are no basis, however alike they are.
    labelled = {j: column for j, column in columns.items() if names.is_labelled(column)}
    while len(loose := [j for j in columns if j not in labelled]) >= bases.MIN_COLUMNS:
        candidates = [*variables, *labelled.values()]
        basis = bases.find(np.column_stack([columns[j] for j in loose]), candidates)
        if array.is_index or basis is None:
            break
        x, marks = basis
        covariate = Covariate(array.role, x, in_model=True, basis_size=int(marks.sum()))
        yield names.named(covariate, numbered=False)
        columns = {j: c for j, c in columns.items() if j not in np.array(loose)[marks]}
    for j, column in columns.items():
        if array.is_index and len(np.unique(column)) > MAX_GROUPS:
            continue
        label = array.labels[j] if array.labels else str(j)
        role = array.role if len(array.columns) == 1 else f"{array.role}[{label}]"
        covariate = names.named(Covariate(role, column, array.is_index, in_model=True))
        if not label.isdigit() and j not in labelled:
            covariate = replace(covariate, name=label)
        yield covariate


@dataclass(frozen=True)
class _Names:
    """The user's columns, each under the `key` that it shares with its monotone functions.

    Attributes
    ----------
    bases : dict
        For each column of a basis in a formula, the variables that it stands for.
    processes : dict
        The same for each HSGP in a formula, by the name of its coefficients.
    variables : list of numpy.ndarray
        The numbers that the user added, which may be what a basis was made from.
    """

    outcome: Outcome
    columns: dict[bytes, Covariate]
    bases: dict[bytes, list[Covariate]]
    processes: dict[str, list[Covariate]]
    variables: list[np.ndarray]

    @classmethod
    def of(
        cls,
        model: CompiledModel,
        outcome: Outcome,
        added: list[Covariate],
        frame: Mapping[Any, Any],
        terms: Sequence[Term],
    ) -> "_Names":
        size = outcome.length
        table = {str(k): v for k, v in (*_data_columns(model), *frame.items()) if len(v) == size}
        own = {name: _column(name, values) for name, values in table.items()}
        levels = [
            Covariate(f"{name}[{level}]", dummy.to_numpy(float))
            for name, values in frame.items()
            if values.dtype.kind == "O" and len(values) == size
            if values.nunique() <= MAX_LEVELS
            for level, dummy in pd.get_dummies(values).items()
        ]
        names = cls(outcome, {}, {}, {}, [each.values for each in added if not each.categorical])
        in_formula = []
        of_terms = []
        for term in terms:
            variables = [own[name] for name in term.variables if name in own]
            columns = {label: v for label, v in term.columns.items() if len(v) == size}
            in_formula += variables
            if not term.is_basis:
                of_terms += [Covariate(label, values) for label, values in columns.items()]
                continue
            variables = [
                replace(each, in_model=True, basis_size=0 if each.categorical else len(columns))
                for each in variables
            ]
            if term.weights:
                names.processes[term.weights] = variables
            names.bases.update(dict.fromkeys(map(names.key, columns.values()), variables))
        # The later names are the better: row numbers can match a sorted column by accident.
        for each in (*own.values(), *of_terms, *levels, *in_formula, *added):
            names.columns[names.key(each.values)] = each
        return names

    def key(self, values: np.ndarray) -> bytes:
        return key(Covariate("", values).at(self.outcome))

    def is_labelled(self, values: np.ndarray) -> bool:
        """Tell whether a column has a name, other than its number in a matrix."""
        found = self.columns.get(self.key(values))
        return found is not None and not NUMBERED.search(found.name)

    def named(self, covariate: Covariate, numbered: bool = True) -> Covariate:
        """Give a covariate the name, and for pictures the units, of any column that it matches."""
        found = self.columns.get(self.key(covariate.values))
        if found is None or (not numbered and NUMBERED.search(found.name)):
            return covariate
        is_complete = np.isfinite(found.at(self.outcome)).all()
        if (found.categorical and not found.levels) or not is_complete:
            return replace(covariate, name=found.name, shown=None, levels=None)
        return replace(covariate, name=found.name, shown=found.values, levels=found.levels)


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
    terms: Sequence[Term] = (),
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
    names = _Names.of(model, outcome, added, frame, terms)
    found: dict[bytes, Covariate] = {}
    obs = model.model_graph.observed[which]
    for each in (*_in_model(model, obs, outcome, names), *added):
        values = each.at(outcome)
        # Validity: a filter reads its whole series, and a basis may be made from a whole table.
        may_be_outcome = obs.dependence == "past" or each.basis_size
        if _holds_an_entry(values, outcome) or (may_be_outcome and key(values) == own):
            continue
        if np.isfinite(values).all() and np.ptp(values):
            first = found.setdefault(own_key := key(values), each)
            found[own_key] = replace(first, basis_size=max(first.basis_size, each.basis_size))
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
        outcomes.append(
            replace(outcome, columns=columns, axes=axes, own=1, components=0, companions=())
        )
    return outcomes
