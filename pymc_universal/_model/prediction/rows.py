"""An outcome's distribution at some rows, as a graph of the model's parameters."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.replace import vectorize_graph
from pytensor.tensor.type import TensorType

from pymc_universal._core.columns import label
from pymc_universal._core.errors import UnsupportedModelError
from pymc_universal._core.text import listed, shown
from pymc_universal._likelihood.functions import BoundFunction
from pymc_universal._model.graphs import graph, numpy_linker
from pymc_universal._model.graphs.dists import describe, support_ndim
from pymc_universal._model.graphs.functions import CompiledFunction, Reader
from pymc_universal._model.read.model_graph import ModelGraph, ObservedRV

#: The value of each free variable, by name and on the natural scale.
Values = Mapping[str, np.ndarray]


def only_outcome(model_graph: ModelGraph, function: str) -> ObservedRV:
    """Return the observed variable, if there is just one, and it has one number in each row."""
    obs, *others = model_graph.observed
    if others:
        names = listed([f"`{each.name}`" for each in model_graph.observed])
        raise UnsupportedModelError(
            f"The model observes {names}, but `{function}` takes one outcome. Write a model of the "
            "outcome that you want, with the others as covariates."
        )
    if obs.dist is None:
        raise UnsupportedModelError(
            f"`{obs.name}` is a Potential, which gives `{function}` no distribution for a new row. "
            "Write it as an observed variable, with `pm.CustomDist` if need be."
        )
    if obs.dependence != "none":
        raise UnsupportedModelError(
            f"`{obs.name}` is a series or one joint draw ({describe(obs.dist)}). `{function}` "
            "needs rows that could have come in any order. Write a Gaussian process with an HSGP."
        )
    if obs.data.ndim != 1 or support_ndim(obs.dist) or obs.term is not None:
        raise UnsupportedModelError(
            f"`{function}` needs one number in each row, and `{obs.name}` is not of that form. "
            "Reshape the data so that each outcome has a row of its own."
        )
    return obs


def at_values(
    model_graph: ModelGraph, values: Values, graphs: Sequence[Variable], but: Collection[str] = ()
) -> list[Variable]:
    """Put numbers in place of the free variables, other than those named in `but`."""
    constants = {}
    for free_rv in model_graph.inputs(*graphs):
        if free_rv.name in but:
            continue
        number = pt.constant(np.asarray(values[free_rv.name], free_rv.value.dtype))
        constants[free_rv.value] = free_rv.value.type.filter_variable(number)
    return graph.rewrite(graph.rewrite(graphs, hook=_unchecked), constants, graph.double_precision)


def _unchecked(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
    """Drop PyMC's checks of parameters, by which one bad row would spoil all the others."""
    return inputs[:1] if graph.is_parameter_check(node.outputs[0]) else None


@dataclass(frozen=True)
class Rows:
    """Some rows, and their distribution.

    A PyMC graph may have its number of rows built in. So new rows go through it in batches of that
    length, and the last batch is filled up with repeats.

    Attributes
    ----------
    model_graph : ModelGraph
        The model whose placeholders `dist` is written in.
    dist : Variable
        The distribution of one batch.
    batch_size, count : int
        The number of rows in a batch, and in all.
    contents : dict
        For each container that `dist` reads, the values of all the rows, and their axis.
    """

    model_graph: ModelGraph
    dist: Variable
    batch_size: int
    count: int
    contents: Mapping[Variable, tuple[np.ndarray, int]] = field(default_factory=dict)

    @classmethod
    def observed(cls, model_graph: ModelGraph) -> "Rows":
        """Return the rows that a model observes."""
        (obs,) = model_graph.observed
        size = len(Reader([obs.data])()[0])
        return cls(model_graph, obs.dist, size, size)

    def _batches(self) -> Iterator[tuple[dict[Variable, np.ndarray], int]]:
        for start in range(0, self.count, self.batch_size):
            count = min(self.batch_size, self.count - start)
            places = start + np.arange(self.batch_size) % count
            yield {k: v.take(places, axis) for k, (v, axis) in self.contents.items()}, count

    def _loaded(self) -> Iterator[int]:
        """Put each batch in the containers in turn, and yield its count of real rows."""
        for contents, count in self._batches():
            for container, values in contents.items():
                container.set_value(values)
            yield count

    def bound(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable]
    ) -> Iterator[tuple[BoundFunction, int]]:
        """Compile some graphs. Yield them bound to each batch, with its count of real rows."""
        function = CompiledFunction(inputs, outputs)
        return ((function.bind(), count) for count in self._loaded())

    def evaluated(self, expressions: Sequence[Variable], axes: Sequence[int]) -> list[np.ndarray]:
        """Evaluate expressions of the data along their row axes, each as (n_rows, n_columns)."""
        read = Reader(expressions)
        batches = []
        for count in self._loaded():
            arrays = [np.moveaxis(each, axis, 0) for each, axis in zip(read(), axes, strict=True)]
            batches.append([each[:count].reshape(count, -1) for each in arrays])
        return [np.concatenate(pieces) for pieces in zip(*batches, strict=True)]

    def joined(self, expression: Variable) -> Variable:
        """Turn an expression with an entry for each row of a batch into one for all the rows."""
        expression = expression + pt.zeros(self.batch_size, "float64")
        batches = [contents for contents, _ in self._batches()]
        is_plain = all(isinstance(container.type, TensorType) for container in self.contents)
        if len(batches) > 1 and self.contents and is_plain:
            stacked = {k: pt.constant(np.array([b[k] for b in batches])) for k in self.contents}
            table = vectorize_graph(numpy_linker.inlined([expression])[0], stacked)
            return (table + pt.zeros((len(batches), 1), "float64")).ravel()[: self.count]
        # Arrays with dims have no axis to spare for the batches.
        pieces = []
        for contents in batches:
            constants = {k: k.type.constant_type(k.type, values) for k, values in contents.items()}
            pieces += graph.rewrite([expression], constants)
        return pt.concatenate(pieces)[: self.count]


@dataclass(frozen=True)
class NewData:
    """The user's new rows, checked.

    Attributes
    ----------
    columns : dict
        The values under the user's names.
    index : pandas.Index
        A label for each row.
    """

    columns: dict[str, np.ndarray]
    index: pd.Index


def as_columns(new_data: Any) -> tuple[dict[str, Any], pd.Index]:
    """Read a table or a dict. Return its columns, and its own index or else an empty one."""
    if isinstance(new_data, pd.DataFrame):
        if not len(new_data):
            raise ValueError("`new_data` has no rows.")
        if new_data.columns.has_duplicates:
            name = new_data.columns[new_data.columns.duplicated()][0]
            raise ValueError(f"`new_data` has two columns named `{name}`.")
        return {str(name): values for name, values in new_data.items()}, new_data.index
    if isinstance(new_data, Mapping):
        return {str(getattr(k, "name", k)): v for k, v in new_data.items()}, pd.RangeIndex(0)
    if hasattr(new_data, "columns"):
        return {str(name): new_data[name].to_list() for name in new_data.columns}, pd.RangeIndex(0)
    raise TypeError(
        "`new_data` must be a DataFrame, or a dict from the name of each column or `pm.Data` to "
        f"its new values, not {type(new_data).__name__}."
    )


def common_index(lengths: Mapping[str, int], index: pd.Index) -> pd.Index:
    """Label the new rows, whose columns must agree in length. With no column, there is one row."""
    if len(set(lengths.values())) > 1:
        sizes = listed([f"`{name}` has {length:,}" for name, length in lengths.items()])
        raise ValueError(f"The columns of `new_data` differ in their numbers of rows: {sizes}.")
    if 0 in lengths.values():
        raise ValueError("`new_data` has no rows.")
    return index if len(index) else pd.RangeIndex(max(lengths.values(), default=1))


def check_present(name: str, values: np.ndarray, index: pd.Index) -> None:
    """Refuse a missing or infinite value. The rows lie along the first axis."""
    wrong = pd.isna(values)
    problem = "missing"
    if not wrong.any() and values.dtype.kind == "f":
        wrong = np.isinf(values)
        problem = "infinite"
    if wrong.any():
        row = index[wrong.reshape(len(index), -1).any(axis=1).argmax()]
        raise ValueError(
            f"`{name}` is {problem} in row {row} of `new_data`. Fill it in, or drop that row."
        )


def unseen_level(columns: dict[str, np.ndarray], row: int, index: pd.Index) -> ValueError:
    """Word the refusal of a new row whose group has no outcome."""
    held = []
    for name, values in columns.items():
        value = shown(label(values[row])) if values.ndim == 1 else "an indicator of a group"
        held.append(f"`{name}` is {value}")
    return ValueError(
        f"{' and '.join(held)} in row {index[row]} of `new_data`, which is an unseen level: no row "
        "with an outcome has it. The old rows say nothing certain about a new level. Drop that "
        "row, or use a model without that grouping."
    )
