"""New rows for a PyMC model, as new values of its `pm.Data`. The model is never changed."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.type import TensorType

from pymc_universal._core import arguments
from pymc_universal._core.errors import UnsupportedModelError
from pymc_universal._core.text import listed
from pymc_universal._model.analysis.transform import Centres
from pymc_universal._model.graphs import graph
from pymc_universal._model.graphs.functions import Reader
from pymc_universal._model.prediction import groups, rows
from pymc_universal._model.prediction.rows import NewData, Rows, Values
from pymc_universal._model.prediction.tolerances import SAME_ROW
from pymc_universal._model.read.model_graph import ModelGraph


class Arrays:
    """The `pm.Data` of a model that have an entry for each row.

    Parameters
    ----------
    model_graph : ModelGraph
        A model with one outcome.
    wanted : Variable
        What is to be computed for new rows: the outcome's distribution, or some part of it.
    coords : dict
        The model's coordinates.
    """

    def __init__(
        self, model_graph: ModelGraph, wanted: Variable, coords: Mapping[str, Any]
    ) -> None:
        self.model_graph = model_graph
        self.coords = coords
        (self.obs,) = model_graph.observed
        self.size = Rows.observed(model_graph).count
        self.stand_ins = Centres(model_graph).stand_ins
        self.old = {name: graph.data_value(var) for name, var in model_graph.data.items()}
        self.axes = {
            name: values.shape.index(self.size)
            for name, values in self.old.items()
            if self.size in values.shape
        }
        read = set(graph.sources([wanted]))
        self.needed = [name for name in self.axes if model_graph.data[name] in read]
        outcomes = set(graph.sources([self.obs.data]))
        self.outcomes = [name for name in self.axes if model_graph.data[name] in outcomes]
        if both := [name for name in self.needed if name in self.outcomes]:
            raise UnsupportedModelError(
                f"The distribution of `{self.obs.name}` is computed from `{both[0]}`, which holds "
                "its own outcomes, so it cannot be formed for a row whose outcome is unknown."
            )
        self.wanted = wanted
        self.levels = self._levels(wanted)

    def _levels(self, wanted: Variable) -> dict[str, int]:
        """Find the arrays that are used as indices, and the length of what each picks from."""
        names = {var: name for name, var in self.model_graph.data.items()}
        lengths = {}
        for source, by_axis in groups.indexings(wanted):
            for axis, index in by_axis.items():
                while graph.op_name(index := graph.unwrapped(index)) == "TensorFromXTensor":
                    index = index.owner.inputs[0]
                if names.get(index) in self.axes:
                    lengths[names[index]] = source.shape[axis]
        found = Reader(graph.rewrite(list(lengths.values()), self.stand_ins))() if lengths else []
        return dict(zip(lengths, map(int, found), strict=True))

    def column(self, name: str) -> np.ndarray:
        """Return an array's old values, with the rows along the first axis."""
        return np.moveaxis(self.old[name], self.axes[name], 0)

    def read(self, new_data: Any) -> NewData:
        """Check the user's new values. Those returned have the rows along the first axis."""
        given, index = rows.as_columns(new_data)
        if not isinstance(new_data, Mapping):
            given = self._from_table(given)
        for name, values in given.items():
            self._check_name(name, values)
        if lacking := [f"`{name}`" for name in self.needed if name not in given]:
            raise ValueError(
                f"`new_data` lacks {listed(lacking)}. The model reads a value in each row from "
                f"each of these `pm.Data`: {listed(self.needed)}."
            )
        arrays = {
            name: self._array(name, values)
            for name, values in given.items()
            if name in self.axes and name not in self.outcomes
        }
        index = rows.common_index({k: len(v) for k, v in arrays.items() if v.ndim}, index)
        columns = {}
        for name, values in arrays.items():
            values = np.broadcast_to(values, (len(index), *self.column(name).shape[1:]))
            rows.check_present(name, values, index)
            columns[name] = self._typed(name, values, index)
        new = NewData(columns, index)
        self._check_groups(new)
        return new

    @property
    def has_outcome(self) -> np.ndarray:
        """Mark the old rows whose outcomes are not missing."""
        return np.full(self.size, True) if self.obs.rows is None else self.obs.rows >= 0

    def _check_groups(self, new: NewData) -> None:
        """Refuse a row that reads the parameters of a group in which no outcome was observed."""
        data = [self.model_graph.data[name] for name in self.needed]
        groupings = []
        codes = []
        axes = []
        old = []
        for grouping in groups.find(self.model_graph, self.wanted, data):
            # A band is infinite along a covariate that never varied, which is the right answer.
            if not grouping.is_index and self.wanted is not self.obs.dist:
                continue
            (detached,) = graph.detach_shapes([grouping.codes], self.stand_ins)
            (values,) = Reader([detached])()
            if self.size in values.shape:
                groupings.append(grouping)
                codes.append(detached)
                axes.append(values.shape.index(self.size))
                old.append(np.moveaxis(values, axes[-1], 0).reshape(self.size, -1))
        if not groupings:
            return
        moved, contents = self._moved(codes, new)
        batches = Rows(self.model_graph, self.obs.dist, self.size, len(new.index), contents)
        try:
            found = batches.evaluated(moved, axes)
        except IndexError as error:
            raise ValueError(f"`new_data` holds an unseen level: {error}.") from None
        for grouping, before, after in zip(groupings, old, found, strict=True):
            if (unseen := grouping.unseen(before[self.has_outcome], after)).any():
                read = set(graph.sources([grouping.codes]))
                names = [name for name, var in zip(self.needed, data, strict=True) if var in read]
                columns = {name: new.columns[name] for name in names}
                raise rows.unseen_level(columns, int(unseen.argmax()), new.index)

    def _from_table(self, table: dict[str, Any]) -> dict[str, Any]:
        """Pick out the columns that the model has. A matrix's are found by its coordinates."""
        found = {name: values for name, values in table.items() if name in self.axes}
        for name in self.needed:
            dims = self.model_graph.dims.get(name, ())
            if name not in found and len(dims) == 2 and self.axes[name] == 0:
                labels = [str(each) for each in self.coords.get(dims[1] or "") or ()]
                if lacking := [f"`{each}`" for each in labels if each not in table]:
                    raise ValueError(f"`new_data` lacks {listed(lacking)}, of the matrix `{name}`.")
                if labels:
                    found[name] = pd.DataFrame({each: table[each] for each in labels})
        return found

    def _check_name(self, name: str, values: Any) -> None:
        if name not in self.old:
            raise ValueError(
                f"`new_data` names `{name}`, which is no `pm.Data` of the model. Those are: "
                f"{listed(list(self.old)) or 'none, so wrap each covariate in `pm.Data`'}."
            )
        if name not in self.axes and not np.array_equal(values, self.old[name]):
            raise ValueError(
                f"`new_data` changes `{name}`, which has no entry for each row. That would be "
                "another model, of which the old rows say nothing. Leave it out."
            )

    def _array(self, name: str, given: Any) -> np.ndarray:
        old = self.column(name)
        axis = self.axes[name]
        values = arguments.floats(f"`{name}` in `new_data`", given)
        if values.ndim == old.ndim:
            values = np.moveaxis(values, axis, 0)
        elif values.ndim and values.shape == old.shape[1:]:
            values = values[None]
        elif values.ndim == 1 and old.shape[1:] == (1,):
            values = values[:, None]
        if values.shape[1:] != old.shape[1:]:
            raise ValueError(
                f"`{name}` has shape {np.shape(given)} in `new_data`, but {self.old[name].shape} "
                "in the model. Only the number of rows may differ."
            )
        return values

    def _typed(self, name: str, values: np.ndarray, index: pd.Index) -> np.ndarray:
        old = self.old[name]
        if name in self.levels:
            # pandas gives an unseen level the code -1, which as an index is the last level.
            lowest = min(old.min(), 0)
            count = self.levels[name]
            if (wrong := (values < lowest) | (values >= count) | (values % 1 != 0)).any():
                row = index[np.nonzero(wrong)[0][0]]
                raise ValueError(
                    f"`{name}` is {values[wrong][0]:g} in row {row} of `new_data`, which is an "
                    f"unseen level: the model has the levels 0 to {count - 1}. The old rows say "
                    "nothing certain about a new level."
                )
        with np.errstate(invalid="ignore"):
            typed = values.astype(old.dtype)
        # A covariate that happened to hold whole numbers must not round the new ones.
        return typed if old.dtype.kind == "f" or (typed == values).all() else values.copy()

    def at(self, new: NewData) -> Rows:
        """Return the distribution of new rows."""
        (dist,), contents = self._moved([self.obs.dist], new)
        return Rows(self.model_graph, dist, self.size, len(new.index), contents)

    def _moved(
        self, graphs: Sequence[Variable], new: NewData
    ) -> tuple[list[Variable], dict[Variable, tuple[np.ndarray, int]]]:
        """Copy graphs onto containers of our own. Return too what those are to hold."""
        new_containers = {}
        contents = {}
        for name in self.needed:
            old = self.model_graph.data[name]
            axis = self.axes[name]
            values = np.moveaxis(new.columns[name], 0, axis)
            kind = old.type.clone(dtype=values.dtype.name)
            first = np.zeros(self.old[name].shape, values.dtype)
            new_containers[old] = type(old)(type=kind, value=first, strict=False, name=name)
            contents[new_containers[old]] = values, axis
        summaries = self._summaries(graphs, list(new_containers))

        def keep_summaries(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
            return node.outputs if node.outputs[0] in summaries else None

        return graph.rewrite(graphs, new_containers, keep_summaries), contents

    def _summaries(self, graphs: Sequence[Variable], data: list[Variable]) -> set[Variable]:
        """Find what is computed over the rows, such as `x.mean()`. It keeps its old value."""
        drawn = graph.dependents(graphs, filter(graph.is_random, ancestors(graphs)))
        computed = [
            var
            for var in graph.dependents(graphs, data) - drawn
            if var.owner and isinstance(var.type, TensorType)
        ]
        if not computed:
            return set()
        shapes = Reader(graph.rewrite([var.shape for var in computed], self.stand_ins))()
        return {var for var, shape in zip(computed, shapes, strict=True) if self.size not in shape}

    @np.errstate(all="ignore")
    def check_complete(
        self, by_row: Callable[[Variable, Variable], Variable], values: Values
    ) -> None:
        """Refuse a model in which a row depends on more than its own entries of the `pm.Data`.

        Old rows are passed as new ones, in another order. `by_row` makes a number for each from a
        distribution and outcomes, and that must be the same as before.
        """
        order = np.random.default_rng(0).integers(self.size, size=self.size)
        order[: self.size // 2] = self.size - 1 - np.arange(self.size // 2)
        columns = {name: self.column(name)[order] for name in self.needed}
        (y,) = Reader([self.obs.data])()
        found = []
        for some, outcomes in (
            (Rows.observed(self.model_graph), y),
            (self.at(NewData(columns, pd.RangeIndex(self.size))), y[order]),
        ):
            expression = some.joined(by_row(some.dist, pt.constant(outcomes)))
            found += Reader(rows.at_values(self.model_graph, values, [expression]))()
        kept = self.has_outcome[order]
        before = found[0][order][kept]
        after = found[1][kept]
        tolerance = SAME_ROW * np.abs(before[np.isfinite(before)]).max(initial=0)
        if not np.allclose(before, after, rtol=SAME_ROW, atol=tolerance, equal_nan=True):
            raise UnsupportedModelError(
                f"`{self.obs.name}` depends on something that differs by row and that `new_data` "
                "cannot set: a plain array, a variable with an entry for each row, or other rows. "
                "Wrap each covariate and index in `pm.Data`, and give its new values. Those "
                f"that it reads by row are: {listed(self.needed) or 'none'}."
            )
