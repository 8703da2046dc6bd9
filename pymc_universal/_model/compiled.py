"""Everything compiled for a model, kept for as long as the model lives."""

import weakref
from functools import cached_property
from typing import Any

import pymc as pm
import pytensor.tensor as pt

from pymc_universal._model import graph
from pymc_universal._model.chart import Centres, Chart
from pymc_universal._model.density import Density
from pymc_universal._model.likelihood import Likelihood
from pymc_universal._model.program import Bound, Program, without_c
from pymc_universal._model.reading import read

_compiled: weakref.WeakKeyDictionary[pm.Model, "Compiled"] = weakref.WeakKeyDictionary()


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
    """One model's programs, each compiled when it is first needed."""

    def __init__(self, model: pm.Model) -> None:
        self.form = _form(model)
        self.names = list(model.named_vars)
        self.coords: dict[str, Any] = {}
        self.reading = read(model)
        self.centres = Centres(self.reading)
        self.shapes = self.current_shapes()
        self.chart = Chart(self.reading, self.centres)
        self._densities: dict[str | None, Density] = {}
        self._functions: dict[str, Program] = {}

    def current_shapes(self) -> list[tuple[int, ...]]:
        """Return the free variables' shapes, which `pm.set_data` can change."""
        return [value.shape for value in self.centres()[0]]

    def likelihood(self, unit_dim: str | None = None) -> Likelihood:
        """Return the likelihood of the current data."""
        if unit_dim not in self._densities:
            with without_c():
                self._densities[unit_dim] = Density(self.chart, unit_dim)
        return self._densities[unit_dim].bind()

    @cached_property
    def _prior(self) -> Program:
        with without_c():
            return self.chart.prior_program()

    def prior(self) -> Bound:
        """Return the log prior: from `z`, `pinned` and the Jacobian's weight."""
        return self._prior.bind()

    def expression(self, name: str) -> Any:
        """Return a free variable or a Deterministic as a graph of the placeholders."""
        free = {unknown.name: unknown.value for unknown in self.reading.unknowns}
        return (free | self.reading.deterministics)[name]

    def function(self, name: str) -> Bound:
        """Return a variable as a quotient, with the gradient of a weighted sum of both parts.

        From `z`, `pinned` and the weights of each part. The divisor is 1 unless the user divided.
        """
        if name not in self._functions:
            chart = self.chart
            with without_c():
                (value,) = chart.express([self.expression(name)])
                inner = value
                while graph.op_name(inner) in ("Identity", "ViewOp"):
                    inner = inner.owner.inputs[0]
                quotient = graph.op_name(inner) == "TrueDiv"
                parts = inner.owner.inputs if quotient else [value, pt.constant(1.0)]
                top, bottom = (pt.second(value, part).astype("float64") for part in parts)
                weights = [pt.vector(dtype="float64") for _ in range(2)]
                total = top.ravel() @ weights[0] + bottom.ravel() @ weights[1]
                (total,) = graph.rewrite([total], hook=graph.checks_as_values)
                outputs = [top, bottom, graph.gradient(total, chart.z)]
                program = Program([chart.z, chart.pinned, *weights], outputs, fast=True)
            self._functions[name] = program
        return self._functions[name].bind()
