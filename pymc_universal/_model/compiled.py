"""The programs for one form of a model, each compiled when it is first needed."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_universal._errors import UnsupportedModelError
from pymc_universal._model import graph, linear, ranges, smoothing
from pymc_universal._model.chart import Centres, Chart
from pymc_universal._model.checking.predictions import PredictionPrograms
from pymc_universal._model.density import Density
from pymc_universal._model.laws import describe, family
from pymc_universal._model.likelihood import Subset
from pymc_universal._model.null import Bounds, Layout
from pymc_universal._model.parameters import Parameters
from pymc_universal._model.program import (
    Backend,
    Bound,
    Decisions,
    Program,
    Reader,
    Staged,
    compiling,
)
from pymc_universal._model.reading import Reading
from pymc_universal._model.region import Function
from pymc_universal._model.steps import ROUNDING
from pymc_universal._model.structure import is_affine, scales
from pymc_universal._model.terms import ORDER


@dataclass(frozen=True)
class Prior:
    """The log prior. Where it was computed from the outcomes, it reads only those it is given."""

    program: Bound
    reads: tuple[int, ...]

    def given(self, data: Subset, jacobian: bool) -> Staged:
        """Return a function from `z` to the log prior, its gradient and the natural values."""
        outcomes = (data.outcomes[i] for i in self.reads)
        values = (np.ascontiguousarray(each.columns[each.own]) for each in outcomes)
        return self.program.stage(data.pinned, np.array(float(jacobian)), *values)


class Compiled:
    """One form of a model, and its programs.

    Attributes
    ----------
    names, testable : list of str
        All the model's names, and those of its parameters and the functions of them.
    families : list of str
        Each observed variable with its distribution.
    coords : dict
        The model's coordinates.
    """

    def __init__(
        self, reading: Reading, names: list[str], coords: dict[str, Any], decisions: Decisions
    ) -> None:
        self.decisions = decisions
        self.reading, self.names, self.coords = reading, names, coords
        self.families = [f"{seen.name} ~ {describe(seen.law)}" for seen in reading.observed]
        self.centres = Centres(reading)
        self.chart = Chart(reading, self.centres)
        self._expressions = {unknown.name: unknown.value for unknown in reading.unknowns} | {
            name: expression
            for name, expression in reading.deterministics.items()
            if self.chart.is_function_of_parameters(expression)
        }
        self.testable = [name for name in self._expressions if name in names]
        self._densities: dict[tuple, Density] = {}
        self._priors: dict[Backend, Program] = {}
        self._functions: dict[str, tuple[Program, bool, bool]] = {}
        self._predictions: PredictionPrograms | None = None
        self._moments: Program | None = None
        self._shapes: dict[str, Reader] = {}

    @property
    def is_gaussian(self) -> bool:
        """Whether the Gaussian kernel can smooth every continuous variable."""
        continuous = filter(smoothing.is_continuous, self.reading.observed)
        return all(smoothing.is_gaussian(seen.law) for seen in continuous)

    def density(
        self,
        unit_dim: str | None = None,
        backend: Backend = "numpy",
        kernel: smoothing.Edges | None = None,
    ) -> Density:
        """Return the programs of the likelihood."""
        key = (unit_dim, backend, kernel)
        if key not in self._densities:
            with self.decisions.recorded():
                self._densities[key] = Density(self.chart, *key)
        return self._densities[key]

    def prior(self, backend: Backend = "numpy") -> Prior:
        """Return the log prior."""
        if backend not in self._priors:
            with self.decisions.recorded():
                self._priors[backend] = self.chart.prior_program(backend)
        names = [seen.name for seen in self.reading.observed]
        return Prior(self._priors[backend].bind(), tuple(map(names.index, self.reading.training)))

    def predictions(self) -> PredictionPrograms:
        """Return the programs that predict each outcome."""
        if self._predictions is None:
            with self.decisions.recorded():
                self._predictions = PredictionPrograms(self.chart)
        return self._predictions

    def moments(self) -> linear.Moments:
        """Return the means and scales of a model with Normal outcomes."""
        if self._moments is None:
            with self.decisions.recorded():
                self._moments = linear.moments_program(self.chart)
        return linear.Moments(self._moments.bind(), self.chart.n_effects)

    def parents(self, name: str) -> set[str]:
        """Name the free variables that a variable is a function of."""
        return {unknown.name for unknown in self.reading.parents(self._expressions[name])}

    def layout(self, name: str) -> Layout:
        """Return a variable's shape and labels."""
        if name not in self._shapes:
            shape = self._expressions[name].shape
            self._shapes[name] = Reader(graph.rewrite([shape], self.centres.stand_ins))
        shape = tuple(self._shapes[name]()[0].tolist())
        dims = self.reading.dims.get(name) or (None,) * len(shape)
        labels = tuple(
            given if (given := self.coords.get(dim or "")) and len(given) == size else range(size)
            for dim, size in zip(dims, shape, strict=True)
        )
        return Layout(name, shape, dims, labels)

    def value_range(self, name: str, parameters: Parameters, support: Bounds) -> Bounds:
        """Return the lowest and the highest value of each entry, given those of the parameters."""
        if name in parameters.variables:
            at = parameters.variables[name].natural
            return support[0][at], support[1][at]
        with compiling():
            known = {}
            for unknown in self.reading.unknowns:
                variable = parameters.variables[unknown.name]
                low, high = (end[variable.natural].reshape(variable.shape) for end in support)
                known[unknown.value] = pt.constant(low), pt.constant(high)
                # Arithmetic on intervals cannot see that a correlation is at most 1.
                correlation = self._expressions.get(f"{unknown.name}_corr")
                if family(unknown.prior) == "LKJCholeskyCov" and correlation is not None:
                    ones = pt.ones(self.layout(f"{unknown.name}_corr").shape)
                    known[correlation] = -ones, ones
            lower, upper = Reader(
                ranges.of(self._expressions[name], known, self.centres.stand_ins)
            )()
        return lower.ravel().astype(float), upper.ravel().astype(float)

    def function(self, name: str) -> Function:
        """Return a variable as a function of the parameters, with its gradient."""
        if name not in self._functions:
            with self.decisions.recorded():
                self._functions[name] = self._compile(name, self._expressions[name])
        program, affine, quotient = self._functions[name]
        return Function(program.bind(), math.prod(self.layout(name).shape), affine, quotient)

    def _compile(self, name: str, value: Variable) -> tuple[Program, bool, bool]:
        chart = self.chart
        moving = graph.dependents([value], chart.values)
        jumps = any(graph.op_name(var) in (*ROUNDING, *ORDER, "Sign") for var in moving)
        integers = any("float" not in each.value.dtype for each in self.reading.parents(value))
        if jumps or integers or "float" not in value.dtype:
            raise UnsupportedModelError(
                f"`{name}` changes in steps, so a restriction on it cannot be followed by "
                "gradients. Restrict the smooth quantity that it is made from, with `Between`."
            )
        parts = _as_quotient(value, moving)
        quotient, parts = parts is not None, parts or (value, pt.constant(1.0))
        moving = graph.dependents([value, *parts], chart.values)
        # A likelihood with one peak is concave in its locations, but not jointly with its scale.
        others = [argument for seen in self.reading.observed for argument in scales(seen.law)]
        affine = all(is_affine(part, moving) for part in parts)
        affine &= not set(self.reading.parents(value)) & set(self.reading.parents(*others))
        top, bottom = chart.express([pt.second(value, part).astype("float64") for part in parts])
        weights = [pt.vector(dtype="float64") for _ in range(2)]
        total = top.ravel() @ weights[0] + bottom.ravel() @ weights[1]
        (total,) = graph.rewrite([total], hook=graph.checks_as_values)
        outputs = [top, bottom, graph.gradient(total, chart.z)]
        return Program([chart.z, chart.pinned, *weights], outputs, "numpy"), affine, quotient


def _as_quotient(value: Variable, moving: set[Variable]) -> tuple[Variable, Variable] | None:
    """Write a ratio, or one such as `100 * (b / a - 1)`, as one expression over another."""
    name, inputs = graph.op_name(value), graph.value_inputs(value)
    if name == "TrueDiv" and inputs[1] in moving:
        return inputs[0], inputs[1]
    varying = [each for each in inputs if each in moving]
    if len(varying) != 1 or name not in ("Identity", "ViewOp", "Add", "Sub", "Mul", "Neg"):
        return None
    if (inner := _as_quotient(varying[0], moving)) is None:
        return None
    top, bottom = inner
    scaled = bottom if name in ("Add", "Sub") else 1
    terms = [top if each in moving else each * scaled for each in inputs]
    return (top if name in ("Identity", "ViewOp") else value.owner.op(*terms)), bottom
