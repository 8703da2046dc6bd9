"""The programs for one form of a model, each compiled when it is first needed."""

import math
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_universal._likelihood.bounds import Bounds, Layout
from pymc_universal._likelihood.functions import Lazy
from pymc_universal._likelihood.moments import Draw, Moments, Prior
from pymc_universal._likelihood.parameters import Parameters
from pymc_universal._likelihood.quantity import Divisor, Quantity
from pymc_universal._model.analysis import linear, ranges
from pymc_universal._model.analysis.transform import Centres, ParameterTransform
from pymc_universal._model.compile import predictors, quantities
from pymc_universal._model.compile.draws import draws_function
from pymc_universal._model.compile.kind import Kind
from pymc_universal._model.compile.likelihood import CompiledLikelihood
from pymc_universal._model.compile.predictions import CompiledPredictions
from pymc_universal._model.graphs import graph, numpy_linker
from pymc_universal._model.graphs.dists import describe, dist_name
from pymc_universal._model.graphs.functions import (
    Backend,
    CompiledFunction,
    Decisions,
    Reader,
)
from pymc_universal._model.read.model_graph import ModelGraph
from pymc_universal._model.rewrites import smoothing

Program = TypeVar("Program")


class CompiledModel:
    """One form of a model, and its programs.

    Attributes
    ----------
    names, testable : list of str
        All the model's names, and those of its parameters and the functions of them.
    dist_names : list of str
        Each observed variable with its distribution.
    coords : dict
        The model's coordinates.
    """

    def __init__(
        self,
        model_graph: ModelGraph,
        kind: type[Kind],
        names: list[str],
        coords: dict[str, Any],
        decisions: Decisions,
    ) -> None:
        self._kind = kind
        self.decisions = decisions
        self.model_graph = model_graph
        self.names = names
        self.coords = coords
        self.dist_names = [f"{obs.name} ~ {describe(obs.dist)}" for obs in model_graph.observed]
        self.centres = Centres(model_graph)
        self.transform = ParameterTransform(model_graph, self.centres)
        self._expressions = {free_rv.name: free_rv.value for free_rv in model_graph.free_rvs} | {
            name: expression
            for name, expression in model_graph.deterministics.items()
            if self.transform.is_function_of_parameters(expression)
        }
        self.testable = [name for name in self._expressions if name in names]
        self._programs: dict[tuple, Any] = {}

    def _once(self, compile: Callable[..., Program], *arguments: Hashable) -> Program:
        """Compile a program when it is first asked for, and record what that reads of the data."""
        key = (compile, *arguments)
        if key not in self._programs:
            with self.decisions.recorded():
                self._programs[key] = compile(*arguments)
        return self._programs[key]

    @property
    def is_gaussian(self) -> bool:
        """Whether the Gaussian kernel can smooth every continuous variable."""
        continuous = filter(smoothing.is_continuous, self.model_graph.observed)
        return all(smoothing.is_gaussian(obs.dist) for obs in continuous)

    def likelihood(
        self,
        unit_dim: str | None = None,
        backend: Backend = "numpy",
        kernel: smoothing.Edges | None = None,
        opened: bool = False,
    ) -> CompiledLikelihood:
        """Return the programs of the likelihood."""
        return self._once(
            CompiledLikelihood, self.transform, self._kind, unit_dim, backend, kernel, opened
        )

    def prior(self, backend: Backend = "numpy") -> Prior:
        """Return the log prior."""
        names = [obs.name for obs in self.model_graph.observed]
        function = self._once(self.transform.prior_function, backend).bind()
        reads = tuple(map(names.index, self.model_graph.training))
        return Prior(function, reads, Lazy(lambda: None if reads else function.stacked(2, 2)))

    def predictions(self) -> CompiledPredictions:
        """Return the programs that predict each outcome."""
        return self._once(CompiledPredictions, self.transform)

    def moments(self) -> Moments:
        """Return the means and scales of a model with Normal outcomes."""
        return self._moments(self._once(linear.moments_function, self.transform))

    def _moments(self, function: CompiledFunction) -> Moments:
        bound, n_outputs = function.bind(), 2 * len(self.model_graph.observed)
        return Moments(bound, self.transform.n_effects, Lazy(lambda: bound.stacked(3, n_outputs)))

    def predictors(self, read: predictors.Reading) -> Moments | None:
        """Return the two numbers that `read` finds in each outcome's law, if it finds them."""
        function = self._once(predictors.predictors_function, self.transform, read)
        return self._moments(function) if function else None

    def draw(self) -> Draw | None:
        """Return a way to draw outcomes, if that cannot leak the real ones."""
        if (found := self._once(draws_function, self.transform)) is None:
            return None
        function, n_generators = found
        return Draw(function.bind(), self.transform.n_effects, n_generators)

    def expression(self, name: str) -> Variable:
        """Return a variable in terms of the free variables' placeholders."""
        return self._expressions[name]

    def parents(self, name: str) -> set[str]:
        """Name the free variables that a variable is a function of."""
        return {free_rv.name for free_rv in self.model_graph.parents(self._expressions[name])}

    def _shape_reader(self, expression: Variable) -> Reader:
        return Reader(graph.rewrite([expression.shape], self.centres.stand_ins))

    def _shape(self, expression: Variable) -> tuple[int, ...]:
        return tuple(self._once(self._shape_reader, expression)()[0].tolist())

    def layout(self, name: str) -> Layout:
        """Return a variable's shape and labels."""
        shape = self._shape(self._expressions[name])
        dims = self.model_graph.dims.get(name) or (None,) * len(shape)
        labels = tuple(
            given if (given := self.coords.get(dim or "")) and len(given) == size else range(size)
            for dim, size in zip(dims, shape, strict=True)
        )
        return Layout(name, shape, dims, labels)

    def value_range(self, name: str, parameters: Parameters, support: Bounds) -> Bounds:
        """Return the lowest and the highest value of each entry, given those of the parameters."""
        if name in parameters.variables:
            at = parameters.variables[name].natural
            if parameters.variables[name].kind == "elementwise":
                return support[0][at], support[1][at]
            lower, upper = self._once(self.transform.limits, name)()
            return np.maximum(support[0][at], lower), np.minimum(support[1][at], upper)
        return self._range(self._expressions[name], parameters, support)

    def _range(self, expression: Variable, parameters: Parameters, support: Bounds) -> Bounds:
        places = tuple((n, v.natural.start, v.shape) for n, v in parameters.variables.items())
        lower, upper = self._once(self._range_function, expression, places).bind()(*support)
        return lower.ravel().astype(float), upper.ravel().astype(float)

    def _range_function(
        self, expression: Variable, places: tuple[tuple[str, int, tuple[int, ...]], ...]
    ) -> CompiledFunction:
        """Compile an expression's range, given each variable's first natural value and shape."""
        support = pt.vector(dtype="float64"), pt.vector(dtype="float64")
        known = {}
        for name, first, shape in places:
            free_rv = self.model_graph.free_rv(name)
            low, high = (end[first : first + math.prod(shape)].reshape(shape) for end in support)
            known[free_rv.value] = low, high
            # Arithmetic on intervals cannot see that a correlation is at most 1.
            correlation = self._expressions.get(f"{free_rv.name}_corr")
            if dist_name(free_rv.prior) == "LKJCholeskyCov" and correlation is not None:
                ones = pt.ones(self.layout(f"{free_rv.name}_corr").shape)
                known[correlation] = -ones, ones
        ends = ranges.of(expression, known, self.centres.stand_ins)
        return CompiledFunction(support, numpy_linker.inlined(ends))

    def function(self, name: str) -> Quantity:
        """Return a variable as a function of the parameters, with its gradient."""
        return self._function(self._expressions[name], name)

    def _function(self, expression: Variable, name: str) -> Quantity:
        function, traits = self._once(quantities.compiled, self.transform, expression, name)
        parts, size = function.bind(), math.prod(self._shape(expression))
        return Quantity(parts, Lazy(lambda: parts.stacked(1, 3)), size, *traits)

    def logarithm(self, name: str) -> Quantity | None:
        """Return a variable's log, if it is written as a power of a constant."""
        exponent = self._once(quantities.logarithm, self.transform, self._expressions[name])
        return None if exponent is None else self._function(exponent, name)

    def divisors(self, name: str) -> list[Variable]:
        """List what a variable's formula divides by."""
        return self._once(quantities.divisors, self.transform, self._expressions[name])

    def with_divisors(self, name: str, parameters: Parameters, support: Bounds) -> Quantity:
        """Return `function`, with the divisors that can change sign within some support."""
        found, shape = [], self.layout(name).shape
        for divisor in self.divisors(name):
            lower, upper = self._range(divisor, parameters, support)
            is_signed, is_by_entry = (lower < 0) & (upper > 0), self._shape(divisor) == shape
            if is_signed.any() and (is_by_entry or len(lower) <= quantities.MAX_DIVISOR):
                found.append(Divisor(self._function(divisor, name), is_signed, is_by_entry))
        return replace(self.function(name), divisors=tuple(found))
