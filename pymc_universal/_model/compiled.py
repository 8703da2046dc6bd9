"""The programs for one form of a model, each compiled when it is first needed."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_universal._errors import UnsupportedModelError
from pymc_universal._model import graph, linear, smoothing
from pymc_universal._model.chart import Centres, Chart
from pymc_universal._model.checking.predictions import PredictionPrograms
from pymc_universal._model.density import Density
from pymc_universal._model.likelihood import Likelihood, Subset
from pymc_universal._model.null import Layout
from pymc_universal._model.program import Backend, Bound, Program, Reader, Staged, without_c
from pymc_universal._model.reading import Reading, describe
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

    def __init__(self, reading: Reading, names: list[str], coords: dict[str, Any]) -> None:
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

    def likelihood(
        self,
        unit_dim: str | None = None,
        backend: Backend = "numpy",
        kernel: smoothing.Edges | None = None,
    ) -> Likelihood:
        """Return the likelihood of the current data."""
        key = (unit_dim, backend, kernel)
        with without_c():
            if key not in self._densities:
                self._densities[key] = Density(self.chart, *key)
            return self._densities[key].bind()

    def prior(self, backend: Backend = "numpy") -> Prior:
        """Return the log prior."""
        if backend not in self._priors:
            with without_c():
                self._priors[backend] = self.chart.prior_program(backend)
        names = [seen.name for seen in self.reading.observed]
        return Prior(self._priors[backend].bind(), tuple(map(names.index, self.reading.training)))

    def predictions(self) -> PredictionPrograms:
        """Return the programs that predict each outcome."""
        if self._predictions is None:
            with without_c():
                self._predictions = PredictionPrograms(self.chart)
        return self._predictions

    def moments(self) -> linear.Moments:
        """Return the means and scales of a model with Normal outcomes."""
        if self._moments is None:
            with without_c():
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

    def function(self, name: str) -> Function:
        """Return a variable as a function of the parameters, with its gradient."""
        if name not in self._functions:
            with without_c():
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
        while graph.op_name(value) in ("Identity", "ViewOp"):
            value = value.owner.inputs[0]
        quotient = graph.op_name(value) == "TrueDiv" and value.owner.inputs[1] in moving
        parts = value.owner.inputs if quotient else [value, pt.constant(1.0)]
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
