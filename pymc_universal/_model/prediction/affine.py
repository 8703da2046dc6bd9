"""Predictions that are affine in a model's free variables, as an offset and slopes."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_universal._model.analysis import linear
from pymc_universal._model.analysis.tolerances import MAX_PARAMETERS
from pymc_universal._model.graphs import graph
from pymc_universal._model.graphs.affine import is_affine
from pymc_universal._model.graphs.functions import CompiledFunction

Function = Callable[[np.ndarray], np.ndarray]
#: The shape of each of some variables, whose entries are the coefficients, in this order.
Shapes = dict[Variable, tuple[int, ...]]


@dataclass(frozen=True)
class Affine:
    """The values ``offset + slopes @ θ``. Shapes (n_points,) and (n_points, n_coefficients)."""

    offset: np.ndarray
    slopes: np.ndarray

    @classmethod
    def of(cls, function: Function, size: int) -> Self:
        """Measure an affine function of `size` coefficients."""
        return cls(function(np.zeros(size)), linear.slopes(function, np.zeros(size)))

    @classmethod
    def measured(cls, expression: Variable, shapes: Shapes) -> Self | None:
        """Measure a vector, if it is affine in some variables and those are not too many."""
        size = sum(map(math.prod, shapes.values()))
        function = compiled_if_affine(expression, shapes) if size <= MAX_PARAMETERS else None
        return None if function is None else cls.of(function, size)

    def written(self, places: np.ndarray, shapes: Shapes) -> Variable:
        """Write some of the values as a graph, which reads only the variables that move them."""
        total = pt.constant(self.offset[places])
        for var, columns in zip(shapes, _spans(shapes), strict=True):
            if (slopes := self.slopes[places, columns]).any():
                total = total + pt.dot(slopes, var.ravel())
        return total


def _spans(shapes: Shapes) -> Sequence[slice]:
    ends = [0, *itertools.accumulate(map(math.prod, shapes.values()))]
    return list(itertools.starmap(slice, itertools.pairwise(ends)))


def compiled_if_affine(expression: Variable, shapes: Shapes) -> Function | None:
    """Compile an expression as a function of some variables' entries, if it is affine in them."""
    if not any(map(math.prod, shapes.values())) or any("float" not in v.dtype for v in shapes):
        return None
    flat = pt.vector(dtype="float64")
    holders = [each.type() for each in shapes]
    (expression,) = graph.rewrite([expression], dict(zip(shapes, holders, strict=True)))
    if not is_affine(expression, graph.dependents([expression], holders)):
        return None
    blocks = {
        each: each.type.filter_variable(flat[span].reshape(shape).astype(each.dtype))
        for each, shape, span in zip(holders, shapes.values(), _spans(shapes), strict=True)
    }
    outputs = graph.rewrite([expression], blocks, graph.double_precision)
    function = CompiledFunction([flat], outputs).bind().quietly()
    return lambda at: np.array(function(at)[0])
