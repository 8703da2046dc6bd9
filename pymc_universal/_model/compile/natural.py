"""Compiling the parameters' transforms for many points at once."""

from functools import cached_property

import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_universal._likelihood.natural import NaturalValues
from pymc_universal._likelihood.parameters import Parameters
from pymc_universal._model.analysis.transform import ParameterTransform
from pymc_universal._model.graphs import graph
from pymc_universal._model.graphs.functions import Backend, CompiledFunction, Graph, compiling


class NaturalCode:
    """Compiles `weights @ natural(z)`, whose gradient has both a chain rule and the values."""

    def __init__(self, transform: ParameterTransform) -> None:
        self.transform = transform

    @cached_property
    @compiling()
    def _function(self) -> CompiledFunction:
        transform = self.transform
        size = transform.stand_ins[transform.z].data.size
        both = pt.vector(dtype="float64")
        (natural,) = graph.detach_shapes([transform.natural], transform.stand_ins)
        (natural,) = graph.rewrite([natural], {transform.z: both[:size]}, graph.checks_as_values)
        total = (both[size:] * natural).sum()
        is_simple = set(transform.kinds.values()) <= {"elementwise"}
        backend: Backend = "plain" if is_simple else "numpy"
        return CompiledFunction([both, transform.fixed], [total], backend, _with_gradient)

    def bind(self, parameters: Parameters) -> NaturalValues | None:
        """Attach the current data. None if the transforms cannot be run as a batch."""
        variables, size = parameters.variables.values(), len(parameters.lower)
        if any(map(parameters.is_integer, variables)):
            return None
        if self.transform.is_identity:
            return NaturalValues(None, size, True)
        if (function := self._function.bind().stacked(2, 2)) is None:
            return None
        is_elementwise = all(each.kind == "elementwise" for each in variables)
        return NaturalValues(function, size, is_elementwise)


def _with_gradient(given: Graph) -> list[Variable]:
    return [*given.outputs, graph.gradient(given.outputs[0], given.inputs[0])]
