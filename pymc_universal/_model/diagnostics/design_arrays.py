"""The arrays of data that a distribution reads row by row, and what the graph tells of each."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.tensor.type import TensorType

from pymc_universal._model.compile.model import CompiledModel
from pymc_universal._model.compile.predictions import uncensored
from pymc_universal._model.graphs import graph
from pymc_universal._model.graphs.functions import Reader
from pymc_universal._model.read.model_graph import ObservedRV

HSGP_SUFFIX = re.compile(r"_hsgp_coeffs_?$")  # which PyMC adds to the name of the function


@dataclass(frozen=True)
class DesignArray:
    """One of the largest expressions of data in a distribution.

    Attributes
    ----------
    columns : list of numpy.ndarray
        Its columns, with the rows along the first axis.
    is_index : bool
        Whether it picks entries of a variable.
    role : str
        What it does in the model, in words that can stand for a name.
    labels : list of str
        For each column, the coordinate of its coefficient; empty if there are none.
    inputs : list of numpy.ndarray
        If the graph computes it as a basis, the few columns from which it does so.
    """

    columns: list[np.ndarray]
    is_index: bool
    role: str
    labels: list[str]
    inputs: list[np.ndarray]


def read(model: CompiledModel, obs: ObservedRV, axis: int) -> tuple[np.ndarray, list[DesignArray]]:
    """Return a variable's outcomes and its arrays, with the rows of the first along `axis`."""
    model_graph = model.model_graph
    assert obs.dist is not None
    dist = uncensored(obs.dist)
    others = model_graph.outcomes
    # A hidden chain's filter reads every outcome, though each row's chances use only earlier ones.
    filters = [var for var in graph.sources([dist]) if graph.op_name(var) == "ForwardFilter"]
    used = [var for var in graph.sources([dist], stop=filters) if var not in filters]
    live = graph.dependents([dist], [*model_graph.unknowns, *filter(graph.is_random, used)])
    readers: dict[Variable, Variable] = {}
    for var in (var for var in used if var in live):
        for each in graph.value_inputs(var):
            if each not in live and isinstance(each.type, TensorType) and each.ndim:
                readers[each] = var
    graphs = graph.rewrite(list(readers), model.centres.stand_ins | others)
    data, *found = Reader([obs.data, *graphs])()
    size = data.shape[axis]
    arrays = []
    for values, expression, reader in zip(found, graphs, readers.values(), strict=True):
        if obs.dependence == "joint" and values.shape == (size, size):
            continue  # It is part of a covariance, and its columns are rows of the data.
        if values.shape == data.shape:
            columns = [np.moveaxis(values, axis, 0)]
        elif size in values.shape:
            columns = _columns(values, size)
        else:
            continue
        is_index = "Subtensor" in graph.op_name(reader)
        names = _coefficients(model, [var for var in graph.value_inputs(reader) if var in live])
        labels = _labels(model, names, len(columns))
        inputs = [] if is_index else _inputs(expression, columns, list(others.values()))
        arrays.append(DesignArray(columns, is_index, _role(reader, names), labels, inputs))
    return data, arrays


def _columns(values: np.ndarray, size: int) -> list[np.ndarray]:
    return list(np.moveaxis(values, values.shape.index(size), 0).reshape(size, -1).T)


def _coefficients(model: CompiledModel, factors: Sequence[Variable]) -> list[str]:
    """Name the nearest variables of the user's from which some expressions are made."""
    model_graph = model.model_graph
    names = {var: name for name, var in model_graph.deterministics.items()}
    for each in (*model_graph.free_rvs, *model_graph.effects):
        if not each.hidden:
            names[each.value] = each.name
    found = [var for var in graph.sources(factors, stop=names) if var in names]
    # Of a scale and a vector that it scales, the vector is the coefficient.
    most = max((var.ndim for var in found), default=0)
    return [HSGP_SUFFIX.sub("", names[var]) for var in found if var.ndim == most]


def _role(reader: Variable, names: Sequence[str]) -> str:
    operation = graph.op_name(reader)
    if graph.is_random(reader):
        return "the known parameter"
    if "Subtensor" in operation:
        return f"the index of {names[0]}" if names else "the index"
    if operation == "Add":
        return "the offset"
    return f"the predictor of {' and '.join(sorted(names)[:3])}" if names else "the predictor"


def _labels(model: CompiledModel, names: Sequence[str], count: int) -> list[str]:
    for dim in model.model_graph.dims.get(names[0], ()) if len(names) == 1 else ():
        labels = model.coords.get(dim or "")
        if labels is not None and len(labels) == count > 1:
            return list(map(str, labels))
    return []


def _inputs(
    expression: Variable, columns: Sequence[np.ndarray], outcomes: Sequence[Variable]
) -> list[np.ndarray]:
    """Return the columns from which the graph computes a basis, if it does, and row by row."""
    size = len(columns[0])
    leaves = {var: graph.data_value(var) for var in _data([expression])}
    leaves = {var: values for var, values in leaves.items() if size in values.shape}
    inputs = [column for values in leaves.values() for column in _columns(values, size)]
    if not 0 < 2 * len(inputs) < len(columns) or leaves.keys() & set(_data(outcomes)):
        return []
    if any(len(np.unique(column)) == 2 for column in columns):
        return []  # These are the dummies of a factor.
    # Validity: an input that the graph lags could hold the outcome of its own row.
    moved = {var: pt.constant(_shuffled(values, size)) for var, values in leaves.items()}
    again = _columns(Reader(graph.rewrite([expression], moved))()[0], size)
    expected = [_shuffled(column, size) for column in columns]
    return inputs if np.allclose(again, expected) else []


def _shuffled(values: np.ndarray, size: int) -> np.ndarray:
    """Put the rows in another order, the same each time."""
    return values.take(np.random.default_rng(0).permutation(size), values.shape.index(size))


def _data(graphs: Sequence[Variable]) -> Iterator[Variable]:
    return filter(graph.is_data, graph.sources(graphs))
