"""Cutting a log-likelihood into linear predictors, and each row's log-density as a formula of them.

No distribution or link is named here. The formula is the compiled likelihood's own graph, run on
one row.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
import pytensor.scalar as ps
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import walk
from pytensor.tensor.elemwise import DimShuffle, Elemwise

from pymc_universal._likelihood.functions import BoundFunction
from pymc_universal._likelihood.interface import Likelihood, Subset
from pymc_universal._likelihood.outcome import Outcome
from pymc_universal._likelihood.regression import Design, Regression, RowDensity, RowModel
from pymc_universal._likelihood.tolerances import AGREEMENT
from pymc_universal._model.compile.natural import NaturalCode
from pymc_universal._model.graphs import graph, one_row, scalar_linker
from pymc_universal._model.graphs.affine import is_affine
from pymc_universal._model.graphs.functions import Graph, LinkedCode, compiling
from pymc_universal._model.graphs.scalars import Algebra, Formula, NotElementwise

MAX_PREDICTORS = 16  # of one row; the Hessian's formulas grow as the square
#: Of the natural values, and of a design. With more, a dense design is slower than the graph.
MAX_COLUMNS, MAX_ENTRIES = 64, 500_000
LONG_STEP = 2.0**100  # a coefficient at which an offset costs its covariate no digits


def regression_of(
    likelihood: Likelihood, function: BoundFunction, natural: NaturalCode
) -> Regression | None:
    """Return a likelihood's form for the engine, unless it has none or the two disagree."""
    if likelihood.hard_constraints or not likelihood.is_product:
        return None
    try:
        models = _row_models(function, likelihood.outcomes, len(likelihood.parameters.lower))
    except NotElementwise:
        return None
    if (transforms := natural.bind(likelihood.parameters)) is None:
        return None
    regression = Regression(tuple(models), transforms)
    return regression if _agrees(regression, likelihood.on()) else None


def _agrees(regression: Regression, whole: Subset) -> bool:
    """Compare with the compiled likelihood, at a point that owes nothing to the outcomes."""
    parameters = whole.likelihood.parameters
    batch = regression.on([whole.outcomes], whole.fixed[None])
    assert batch is not None
    direction = np.sin(1.0 + np.arange(len(parameters.base)))
    # A covariate may be in large units, and then only a short step keeps the likelihood positive.
    for length in (1e-1, 1e-4, 1e-8):
        z = parameters.base + length * direction
        value, gradient = whole(z)
        if np.isfinite([value, *gradient]).all():
            (own,), (slopes,) = batch(z[None])
            allowed = AGREEMENT * (np.abs(gradient) + np.abs(gradient).max() * 1e-3 + 1e-3)
            is_level = abs(own - value) <= AGREEMENT * (1 + abs(value))
            return bool(is_level and (np.abs(slopes - gradient) <= allowed).all())
    return False


def _row_models(function: BoundFunction, outcomes: Sequence[Outcome], size: int) -> list[RowModel]:
    """Describe each observed variable's rows, or raise `NotElementwise`.

    `function` takes `z`, `fixed` (of length `size`), the bandwidths and the columns. Its first
    output is the log-likelihood.
    """
    n_values = sum(each.values.size for each in outcomes)
    if size > MAX_COLUMNS or size * n_values > MAX_ENTRIES or not all(map(len, outcomes)):
        raise NotElementwise
    sizes = tuple(len(each.columns) for each in outcomes)
    cut = _cut(cast(LinkedCode, function.code), sizes, tuple(each.replaceable for each in outcomes))
    if cut is None:
        raise NotElementwise
    return cut.row_models(outcomes, function.data, size)


@functools.lru_cache(maxsize=64)
@compiling()
def _cut(code: LinkedCode, sizes: tuple[int, ...], replaceable: tuple[tuple[int, ...], ...]) -> Any:
    if code.graph is None:
        return None
    (z, natural, bandwidths, *rest), outputs, _ = code.graph
    (total,) = graph.rewrite(outputs[:1], hook=functools.partial(_all_fixed, natural))
    if {z, bandwidths} & set(graph.sources([total])):
        return None
    return _Cut(Graph([natural, z, bandwidths, *rest], [total]), sizes, replaceable)


def is_natural_value(var: Variable, fixed: Variable) -> bool:
    """Recognise the switch by which an entry of `fixed` overrides a parameter's own value."""
    if graph.op_name(var) != "Switch":
        return False
    condition = graph.unrearranged(var.owner.inputs[0]).owner
    if condition is None or getattr(condition.op, "scalar_op", None) not in (ps.isnan, ps.isinf):
        return False
    tested = graph.unrearranged(condition.inputs[0])
    return tested is fixed or is_natural_value(tested, fixed)


def _all_fixed(fixed: Variable, node: Apply, inputs: list[Variable]) -> list[Variable] | None:
    """Take every entry of `fixed` to be finite, so that it is the vector of natural values."""
    output = node.outputs[0]
    if is_natural_value(output, fixed) and inputs[2].broadcastable == output.broadcastable:
        return [inputs[2]]
    return None


def _has_rows(var: Variable) -> bool:
    return None in getattr(var.type, "shape", ())


class _Cut:
    """A log-likelihood's graph, divided where its predictors and covariates enter the density.

    Attributes
    ----------
    outcome_columns : dict
        For each input that holds outcomes, the number of its variable and of its column.
    by_row : list of Variable
        The predictors and covariates: affine in the natural values, and free of the outcomes.
    constants : list of Variable
        The rest of what the density reads, which is the same for all rows.
    """

    def __init__(
        self, whole: Graph, sizes: Sequence[int], replaceable: Sequence[Sequence[int]]
    ) -> None:
        (self.total,) = whole.outputs
        self.natural = whole.inputs[0]
        places = [(i, j) for i, size in enumerate(sizes) for j in range(size)]
        columns = dict(zip(whole.inputs[3:], places, strict=False))
        self.outcome_columns = {
            var: (i, j) for var, (i, j) in columns.items() if j in replaceable[i]
        }
        self._moving = graph.dependents([self.total], [self.natural])
        self._of_rows = graph.dependents([self.total], columns)
        self._of_outcomes = graph.dependents([self.total], self.outcome_columns)
        self.by_row: list[Variable] = []
        self.constants: list[Variable] = []
        list(walk([self.total], self._inputs_to_trace))
        leaves = [*self.by_row, *self.constants]
        self._by_row_code = LinkedCode(Graph(whole.inputs, self.by_row))
        self._leaves_code = LinkedCode(Graph(whole.inputs, leaves))
        self._densities: dict[Any, Any] = {}

    def _inputs_to_trace(self, var: Variable) -> list[Variable]:
        if var is self.natural or var in self.outcome_columns:
            return []
        if var not in self._moving and var not in self._of_rows:
            self.constants.append(var)
            return []
        if self._is_predictor(var):
            self.by_row.append(var)
            return []
        return var.owner.inputs

    def _is_predictor(self, var: Variable) -> bool:
        """Stop at the first affine array in which parameters meet, so that predictors are few."""
        if var not in self._of_rows or var in self._of_outcomes:
            return False
        if var.owner is None:
            return True
        if not _has_rows(var) or not is_affine(var, self._moving):
            return False
        if var not in self._moving or not isinstance(var.owner.op, Elemwise | DimShuffle):
            return True
        has_many_columns = var.broadcastable.count(False) > 1
        return len(self._moving.intersection(var.owner.inputs)) > 1 and not has_many_columns

    @np.errstate(all="ignore")
    def row_models(
        self, outcomes: Sequence[Outcome], data: list[np.ndarray], size: int
    ) -> list[RowModel]:
        """Find each variable's density, and measure its design on the current data."""

        def staged(code: LinkedCode, rows: Sequence[Outcome]) -> Callable:
            columns = [column for each in rows for column in each.columns]
            return code.stage(np.zeros(size), np.zeros(0), *columns, *data)

        by_row = staged(self._by_row_code, outcomes)
        at_zero = by_row(np.zeros(size))
        ahead = [by_row(step) for step in LONG_STEP * np.eye(size)]
        models = []
        for which, outcome in enumerate(outcomes):
            rows = [each.take(np.arange(int(each is outcome))) for each in outcomes]
            leaves = list(map(np.asarray, staged(self._leaves_code, rows)(np.zeros(size))))
            density, symbols = self._density(which, rows, leaves, size)
            designs = []
            for kind, number, entry in symbols:
                if kind == "natural":
                    designs.append(Design(np.array([entry])))
                    continue
                arrays = [at_zero[number], *(each[number] for each in ahead)]
                table = _by_row(np.array(arrays, dtype=float), leaves[number], len(outcome))
                designs.append(_design(table[..., entry]))
            models.append(RowModel(density, outcome, tuple(designs)))
        return models

    def _density(
        self, which: int, rows: Sequence[Outcome], leaves: list[np.ndarray], size: int
    ) -> tuple[RowDensity, list[tuple[str, int, int]]]:
        """Return one variable's density and its symbols, and keep them for other data."""
        shapes = [each.shape for each in (*leaves, *(c for o in rows for c in o.columns))]
        constants = [repr(each.tolist()) for each in leaves[len(self.by_row) :] if each.size < 100]
        key = which, size, *shapes, *constants
        if key not in self._densities:
            if len(self._densities) > 100:
                self._densities.clear()
            self._densities[key] = None
            with compiling():
                self._densities[key] = self._traced(rows, leaves, size)
        if self._densities[key] is None or len(constants) < len(self.constants):
            raise NotElementwise
        return self._densities[key]

    def _traced(
        self, rows: Sequence[Outcome], leaves: list[np.ndarray], size: int
    ) -> tuple[RowDensity, list[tuple[str, int, int]]]:
        algebra = Algebra()
        symbols = dict[Any, Formula]()

        def array(kind: str, number: int, shape: tuple[int, ...]) -> np.ndarray:
            keys = [(kind, number, entry) for entry in range(np.prod(shape, dtype=int))]
            for key in keys:
                variables = frozenset([key] if kind in ("natural", "predictor") else [])
                symbols[key] = Formula(variables=variables, by_row=kind != "natural")
            return np.array([symbols[key] for key in keys], dtype=object).reshape(shape)

        values = dict(zip(self.constants, leaves[len(self.by_row) :], strict=True))
        values[self.natural] = array("natural", 0, (size,))
        for number, var in enumerate(self.by_row):
            kind = "predictor" if var in self._moving else "covariate"
            values[var] = array(kind, number, leaves[number].shape)
        for var, (i, j) in self.outcome_columns.items():
            values[var] = array("outcome", j, rows[i].columns[j].shape)
        value = one_row.trace(algebra, self.total, values).item()

        used = set(walk([value], lambda each: each.operands))
        moving = [key for key in symbols if key in value.variables]
        covariates = [key for key in symbols if key[0] == "covariate" and symbols[key] in used]
        observed = [key for key in symbols if key[0] == "outcome" and symbols[key] in used]
        if not 0 < len(moving) <= MAX_PREDICTORS:
            raise NotElementwise
        gradient = [algebra.derivative(value, key) for key in moving]
        pairs = itertools.combinations_with_replacement(range(len(moving)), 2)
        hessian = {(k, m): algebra.derivative(gradient[k], moving[m]) for k, m in pairs}
        hessian = {pair: each for pair, each in hessian.items() if each is not algebra.zero}
        inputs = [[symbols[key] for key in keys] for keys in (moving, covariates + observed)]
        density = RowDensity(
            with_gradient=scalar_linker.link(inputs[0], inputs[1], [value, *gradient]),
            with_hessian=scalar_linker.link(
                inputs[0], inputs[1], [value, *gradient, *hessian.values()]
            ),
            n_predictors=len(moving),
            pairs=tuple(hessian),
            outcome_entries=tuple(key[1:] for key in observed),
        )
        return density, moving + covariates


def _by_row(arrays: np.ndarray, of_one_row: np.ndarray, n_rows: int) -> np.ndarray:
    """Reshape arrays that have a row axis somewhere to (n_arrays, n_rows, n_entries)."""
    axes = 1 + np.flatnonzero(np.not_equal(arrays.shape[1:], of_one_row.shape))
    if len(axes) > 1 or arrays[0].size != n_rows * of_one_row.size:
        raise NotElementwise
    return np.moveaxis(arrays, axes, [1] * len(axes)).reshape(len(arrays), n_rows, -1)


def _design(table: np.ndarray) -> Design:
    """Read a predictor at 0, and a long step along each value. Shape (1 + size, n_rows)."""
    offset = table[0]
    # An infinite offset, such as the log of no exposure, leaves the coefficients nothing to change.
    slopes = np.where(np.isinf(offset), 0.0, table[1:] - offset) / LONG_STEP
    if not np.isfinite(slopes).all():
        raise NotElementwise
    columns = np.flatnonzero(slopes.any(axis=1))
    return Design(columns, offset, np.ascontiguousarray(slopes[columns].T))
