"""Everything compiled for a model, kept for as long as the model lives."""

import math
import weakref
from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_universal._errors import UnsupportedModelError
from pymc_universal._model import graph
from pymc_universal._model.chart import Centres, Chart
from pymc_universal._model.density import Density
from pymc_universal._model.likelihood import Likelihood
from pymc_universal._model.null import Layout
from pymc_universal._model.program import Backend, Bound, Program, Reader, without_c
from pymc_universal._model.reading import describe, read
from pymc_universal._model.region import Function
from pymc_universal._model.structure import is_affine, scales

_compiled: weakref.WeakKeyDictionary[pm.Model, "Compiled"] = weakref.WeakKeyDictionary()

STEPS = {"Round", "RoundHalfToEven", "RoundHalfAwayFromZero", "Floor", "Ceil", "Sign", "Argmax"}


def compiled(model: pm.Model) -> "Compiled":
    """Return a model's programs. New data need no new ones; new variables or shapes do."""
    known = _compiled.get(model)
    if known is None or known.form != _form(model) or known.shapes != known.current_shapes():
        with without_c():
            known = _compiled[model] = Compiled(model)
    known.coords = dict(model.coords)
    return known


def _form(model: pm.Model) -> list[Any]:
    return [list(model.named_vars.values()), list(model.rvs_to_transforms.values())]


class Compiled:
    """One model's programs, each compiled when it is first needed.

    Attributes
    ----------
    names, testable : list of str
        All the model's names, and those of its parameters and the functions of them.
    families : list of str
        Each observed variable with its distribution.
    """

    def __init__(self, model: pm.Model) -> None:
        self.form = _form(model)
        self.names = list(model.named_vars)
        self.data = {var.name: var for var in model.data_vars}
        self.coords: dict[str, Any] = {}
        self.reading = reading = read(model)
        self.families = [f"{seen.name} ~ {describe(seen.law)}" for seen in reading.observed]
        self.centres = Centres(reading)
        self.shapes = self.current_shapes()
        self.chart = Chart(reading, self.centres)
        self._expressions = {unknown.name: unknown.value for unknown in reading.unknowns} | {
            name: expression
            for name, expression in reading.deterministics.items()
            if self.chart.is_function_of_parameters(expression)
        }
        self.testable = list(self._expressions)
        self._densities: dict[tuple[str | None, Backend], Density] = {}
        self._priors: dict[Backend, Program] = {}
        self._functions: dict[str, tuple[Program, bool, bool]] = {}
        self._shapes: dict[str, Reader] = {}

    def current_shapes(self) -> list[tuple[int, ...]]:
        """Return the free variables' shapes, which `pm.set_data` can change."""
        return [value.shape for value in self.centres()[0]]

    def likelihood(self, unit_dim: str | None = None, backend: Backend = "numpy") -> Likelihood:
        """Return the likelihood of the current data."""
        if (unit_dim, backend) not in self._densities:
            with without_c():
                self._densities[unit_dim, backend] = Density(self.chart, unit_dim, backend)
        return self._densities[unit_dim, backend].bind()

    def prior(self, backend: Backend = "numpy") -> Bound:
        """Return the log prior: from `z`, `pinned` and the Jacobian's weight."""
        if backend not in self._priors:
            with without_c():
                self._priors[backend] = self.chart.prior_program(backend)
        return self._priors[backend].bind()

    def parents(self, name: str) -> set[str]:
        """Name the free variables that a variable is a function of."""
        found = set(graph.sources([self._expressions[name]]))
        return {unknown.name for unknown in self.reading.unknowns if unknown.value in found}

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
        if any(graph.op_name(var) in STEPS for var in moving) or "float" not in value.dtype:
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
        affine &= not moving & set(graph.sources(others))
        top, bottom = chart.express([pt.second(value, part).astype("float64") for part in parts])
        weights = [pt.vector(dtype="float64") for _ in range(2)]
        total = top.ravel() @ weights[0] + bottom.ravel() @ weights[1]
        (total,) = graph.rewrite([total], hook=graph.checks_as_values)
        outputs = [top, bottom, graph.gradient(total, chart.z)]
        return Program([chart.z, chart.pinned, *weights], outputs, "numpy"), affine, quotient
