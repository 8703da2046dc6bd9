"""A term with effects, as a formula of the one linear predictor through which they act.

    term = f(predictor, other predictors; covariates and outcome)

The other predictors, such as a shape or cutpoints, are free of the effects.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import graph_inputs, walk
from pytensor.tensor.elemwise import DimShuffle, Elemwise

from pymc_universal._likelihood.functions import Code
from pymc_universal._model.analysis import terms
from pymc_universal._model.analysis.transform import ParameterTransform
from pymc_universal._model.compile.regression import MAX_PREDICTORS, is_natural_value
from pymc_universal._model.compile.row_terms import RowTerms
from pymc_universal._model.graphs import graph, numpy_linker, one_row, scalar_linker
from pymc_universal._model.graphs.affine import is_affine
from pymc_universal._model.graphs.functions import CompiledFunction, Graph
from pymc_universal._model.graphs.scalars import Algebra, Formula, NotElementwise
from pymc_universal._model.graphs.stable import stabilised


@dataclass(frozen=True)
class TermDensity:
    """Elementwise code that is staged with the data, and called with the predictors.

    Attributes
    ----------
    value : Code
        The log-density.
    along_effects : Code
        Its first and second derivatives along the first predictor.
    with_gradient : Code
        The log-density, and its derivative along each predictor.
    """

    value: Code
    along_effects: Code
    with_gradient: Code


@dataclass(frozen=True)
class CutTerms:
    """One variable's terms, cut at their predictors.

    Attributes
    ----------
    predictors, data : list of Variable
        Graphs of the rows, each with shape (n_terms,). The first predictor has the effects.
    is_affine : bool
        Whether the predictors are affine in the natural values, given the effects.
    """

    density: TermDensity
    predictors: list[Variable]
    data: list[Variable]
    is_affine: bool


def cut(lifted: RowTerms, transform: ParameterTransform) -> CutTerms:
    """Cut a variable's terms, or raise `NotElementwise`."""
    if lifted.observed.dependence == "joint":
        raise NotElementwise
    term = graph.rewrite(numpy_linker.inlined([lifted.term]), hook=graph.checks_as_values)[0]
    # Placeholders stand for the natural values, so that what is affine in them can be seen.
    stops = [var for var in graph.sources([term]) if is_natural_value(var, transform.fixed)]
    holders = {var: var.type() for var in graph.sources([term], stops) if var in stops}
    (term,) = graph.rewrite([term], holders)
    leaves = _Leaves(term, lifted, transform.effects, list(holders.values()))
    if transform.z in set(graph.sources([term])):
        raise NotElementwise

    # Each leaf is replaced by scalars, which leaves the graph of a single term.
    outcomes = pt.moveaxis(lifted.values, lifted.axis, 0)
    single: dict[Variable, Variable] = {row.holder: _one_row(row.holder) for row in lifted.inputs}
    scalars: list[Variable] = []
    predictors: list[Variable] = []
    data: list[Variable] = []
    for found, kept in ((leaves.predictors, predictors), (leaves.data, data)):
        for leaf in found:
            shape, entries = leaves.entries(leaf)
            own = [pt.scalar(dtype=leaf.dtype) for _ in entries]
            single[leaf] = pt.stack(own).reshape(shape)
            scalars += own
            kept += [(each + pt.zeros(outcomes.shape, "float64")).ravel() for each in entries]
    if len(predictors) > MAX_PREDICTORS or outcomes.ndim != term.ndim:
        raise NotElementwise
    (one,) = graph.rewrite([term], single)
    one -= terms.rounding_error(one, set(scalars[: len(predictors)]), lifted.observed.dist)
    function = CompiledFunction(scalars, [one], "numpy", _stable, n_moving=len(scalars))
    constants = tuple(repr(each.tolist()) for each in function.read())
    density = _traced(function.linked, len(predictors), _Keyed(constants, function))
    moving = graph.dependents(predictors, holders.values())
    are_affine = all(is_affine(each, moving) for each in predictors)
    originals = {new: old for old, new in holders.items()}
    predictors = graph.rewrite(predictors, originals)
    # A column of data may be broadcast to the shape of an array of effects or of parameters.
    data = graph.rewrite(graph.rewrite(data, originals), transform.stand_ins)
    return CutTerms(density, predictors, data, are_affine)


def _one_row(holder: Variable) -> Variable:
    """Stand in for a column whose shape alone is still read."""
    return pt.constant(np.zeros([size or 1 for size in holder.type.shape], holder.dtype))


def _is_array(var: Variable) -> bool:
    return isinstance(var.type, pt.TensorType)


def _stable(given: Graph) -> list[Variable]:
    return stabilised(given.outputs)


class _Leaves:
    """Where the effects, the other parameters and the data enter a term's log-density."""

    def __init__(
        self, term: Variable, lifted: RowTerms, effects: Variable, natural: Sequence[Variable]
    ) -> None:
        self._ndim = term.ndim
        self._of_effects = graph.dependents([term], [effects])
        self._of_natural = graph.dependents([term], natural)
        self._of_outcomes = graph.dependents([term], [lifted.values])
        self._of_rows = graph.dependents([term], [row.holder for row in lifted.inputs])
        shared = [var for var in graph_inputs([term]) if isinstance(var, SharedVariable)]
        self._of_data = self._of_rows | graph.dependents([term], shared)
        self.predictors = [self._with_effects(term, effects)]
        self.data: list[Variable] = []
        list(walk([term], self._inputs))

    def _with_effects(self, term: Variable, effects: Variable) -> Variable:
        """Find the last array that is affine in the effects, and through which they all pass."""
        for var in graph.sources([term]):
            is_free = var in self._of_effects and var not in self._of_outcomes
            is_linear = is_free and self._is_by_term(var) and is_affine(var, self._of_effects)
            if is_linear and effects not in set(graph.sources([term], [var])):
                return var
        raise NotElementwise

    def _is_by_term(self, var: Variable) -> bool:
        """Tell whether an array broadcasts to the terms, and differs between them."""
        if not _is_array(var) or var.ndim != self._ndim or all(var.broadcastable):
            return False
        return self._ndim > 1 or (var.type.shape[0] is None and var in self._of_rows)

    def _is_shared(self, var: Variable) -> bool:
        """Tell whether every term reads the whole of an array, whose shape is known."""
        if not _is_array(var) or var in self._of_rows or None in var.type.shape:
            return False
        return self._ndim == 1 or all(var.broadcastable)

    def _inputs(self, var: Variable) -> list[Variable]:
        """Record a leaf, or return the inputs through which to go on."""
        is_moving = var in self._of_effects or var in self._of_natural
        is_step = var.owner is not None and isinstance(var.owner.op, Elemwise | DimShuffle)
        # In a table of terms, nothing but a check may combine one column with another.
        is_single = all(getattr(var, "broadcastable", ()))
        may_combine = self._ndim == 1 or is_single or var.dtype == "bool"
        is_constant = not (is_moving or var in self._of_data)
        if var is self.predictors[0] or (is_constant and may_combine):
            return []
        if is_moving and self._is_predictor(var, is_step):
            self.predictors.append(var)
            return []
        # A function of the outcomes is left in the density, whose rewrites may need it.
        is_column = self._is_by_term(var) and not (is_step and var in self._of_outcomes)
        if not is_moving and (is_column or self._is_shared(var)):
            self.data.append(var)
            return []
        if var.owner is None or not (may_combine or is_step):
            raise NotElementwise
        return graph.value_inputs(var)

    def _is_predictor(self, var: Variable, is_step: bool) -> bool:
        if var in self._of_effects or var in self._of_outcomes:
            return False
        if self._is_shared(var):
            return var.owner is None
        is_real = self._is_by_term(var) and "float" in var.dtype
        return is_real and (not is_step or is_affine(var, self._of_natural))

    def entries(self, leaf: Variable) -> tuple[tuple[int, ...], list[Variable]]:
        """Return a leaf's shape in a single term, and a graph for each of its entries there."""
        if not self._is_shared(leaf):
            return (1,) * leaf.ndim, [leaf]
        if math.prod(leaf.type.shape) > MAX_PREDICTORS:
            raise NotElementwise
        return leaf.type.shape, [leaf[index] for index in np.ndindex(leaf.type.shape)]


@dataclass(frozen=True)
class _Keyed:
    """A compiled function, which a cache compares by the constants that it reads."""

    key: Any
    function: CompiledFunction = field(compare=False)


@functools.lru_cache(maxsize=64)
def _traced(linked: Any, n_predictors: int, keyed: _Keyed) -> TermDensity:
    """Write a single term's graph as formulas, and differentiate them."""
    if linked.graph is None:
        raise NotElementwise
    inputs, (output,), n_scalars = linked.graph
    symbols = [
        Formula(variables=frozenset([k] if k < n_predictors else []), by_row=True)
        for k in range(n_scalars)
    ]
    values = [*(np.array(each) for each in symbols), *keyed.function.read()]
    leaves = {var: var.data for var in graph_inputs([output]) if isinstance(var, Constant)}
    algebra = Algebra()
    traced = one_row.trace(algebra, output, leaves | dict(zip(inputs, values, strict=True)))
    if traced.size != 1:
        raise NotElementwise
    value = traced.item()
    gradient = [algebra.derivative(value, k) for k in range(n_predictors)]
    link = functools.partial(scalar_linker.link, symbols[:n_predictors], symbols[n_predictors:])
    along_effects = [gradient[0], algebra.derivative(gradient[0], 0)]
    return TermDensity(link([value]), link(along_effects), link([value, *gradient]))
