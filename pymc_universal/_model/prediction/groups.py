"""The groups that a PyMC model's rows belong to, found from how its parameters are picked."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.tensor.type import TensorType

from pymc_universal._model.graphs import compat, graph
from pymc_universal._model.read.model_graph import ModelGraph


@dataclass(frozen=True)
class Grouping:
    """An expression of the data that says which parameters each row reads.

    Attributes
    ----------
    codes : Variable
        Positions among the entries of an array of parameters; or a covariate, whose columns may be
        indicators of groups.
    is_index : bool
        Which of those it is.
    """

    codes: Variable
    is_index: bool

    def unseen(self, old: np.ndarray, new: np.ndarray) -> np.ndarray:
        """Mark the new rows of groups that no old row is in. Both are (n_rows, n_columns)."""
        if self.is_index:
            return ~np.isin(new, old).all(axis=1)
        return (new[:, ~old.any(axis=0)] == 1).any(axis=1)


def indexings(wanted: Variable) -> Iterator[tuple[Variable, dict[int, Variable]]]:
    """Yield each array that is indexed by arrays of integers, with the index of each such axis."""
    for var in graph.sources([wanted]):
        if graph.op_name(var) in ("AdvancedSubtensor", "AdvancedSubtensor1"):
            indices = enumerate(compat.indices(var.owner.op, var.owner.inputs[1:]))
            by_axis = {axis: each for axis, each in indices if "int" in getattr(each, "dtype", "")}
            yield var.owner.inputs[0], by_axis


def find(model_graph: ModelGraph, wanted: Variable, data: Sequence[Variable]) -> list[Grouping]:
    """List the groupings in `wanted` that are computed from some `pm.Data`."""
    moving = graph.dependents([wanted], [each.value for each in model_graph.free_rvs])
    by_row = graph.dependents([wanted], data) - moving
    found = []
    indices: set[Variable] = set()
    for source, by_axis in indexings(wanted):
        if source not in moving or not by_row & set(by_axis.values()):
            continue
        indices.update(by_axis.values())
        # With several indices, as in `a[site, arm]`, each cell is a group.
        cell = pt.constant(0, dtype="int64")
        for axis, index in by_axis.items():
            if index not in moving:
                positions = pt.arange(source.shape[axis])
                cell = cell * source.shape[axis] + positions[index]
        found.append(Grouping(cell, is_index=True))
    covariates = [
        given
        for var in graph.sources([wanted])
        if var in moving and var.owner
        for given in graph.value_inputs(var)
        if given in by_row and given not in indices and isinstance(given.type, TensorType)
    ]
    return found + [Grouping(each, is_index=False) for each in dict.fromkeys(covariates)]
