"""Drawing data from a model, into containers of our own in place of the user's."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pytensor
from pytensor.compile.mode import Mode
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor.random.type import RandomType

from pymc_universal._core.errors import UnsupportedModelError
from pymc_universal._model.graphs import graph, numpy_linker
from pymc_universal._model.graphs.functions import Reader, compiling
from pymc_universal._model.read.model_graph import ModelGraph


class OutcomeSampler:
    """Holds a model's outcomes, and can replace them by draws from it.

    Attributes
    ----------
    model_graph : ModelGraph
        The model, observing those containers.
    """

    def __init__(self, model_graph: ModelGraph) -> None:
        self._original = Reader([obs.data for obs in model_graph.observed])
        pairs = zip(model_graph.observed, self._original(), strict=True)
        observed = [
            replace(obs, data=pytensor.shared(values, shape=obs.data.type.shape))
            for obs, values in pairs
        ]
        self.model_graph = replace(model_graph, observed=observed)
        self._functions: dict[tuple[str, ...], tuple[list[Variable], Callable]] = {}

    def reset(self) -> None:
        """Hold the user's outcomes as they now stand."""
        for obs, values in zip(self.model_graph.observed, self._original(), strict=True):
            obs.data.set_value(values)

    def hold(self, outcomes: Sequence[np.ndarray]) -> None:
        """Replace the outcomes."""
        for obs, values in zip(self.model_graph.observed, outcomes, strict=True):
            shape = graph.data_value(obs.data).shape
            obs.data.set_value(np.array(values.reshape(shape), obs.data.dtype))

    def draw(self, truth: Mapping[str, np.ndarray], rng: np.random.Generator) -> list[np.ndarray]:
        """Draw outcomes. Variables that `truth` leaves out are drawn afresh, given the rest."""
        given = [each for each in self.model_graph.free_rvs if each.name in truth]
        key = tuple(each.name for each in given)
        with compiling():
            if key not in self._functions:
                self._functions[key] = self._compile([each.value for each in given])
            generators, function = self._functions[key]
            values = (np.array(truth[each.name], each.value.dtype) for each in given)
            try:
                return function(*values, *rng.spawn(len(generators)))
            except NotImplementedError as error:
                raise UnsupportedModelError(
                    f"Data cannot be drawn from this model ({str(error).splitlines()[0]}). Give "
                    "each `CustomDist` a `random` or a `dist`."
                ) from None

    def _compile(self, given: list[Variable]) -> tuple[list[Variable], Callable]:
        model_graph = self.model_graph
        raw: dict[Variable, Variable] = {}
        drawn: dict[Variable, Variable] = {}
        dists = [
            (each.value, each.prior) for each in model_graph.free_rvs if each.value not in given
        ]
        for value, dist in (*dists, *((obs.value, obs.dist) for obs in model_graph.observed)):
            (raw[value],) = graph.rewrite([dist], drawn)
            drawn[value] = value.type.filter_variable(raw[value])
        # A minibatch's placeholder has the length of one batch, and the draws must not.
        outputs = [raw[obs.value] for obs in model_graph.observed]
        # The model's own generators must not move, so each is replaced by an input.
        generators = {v: v.type() for v in graph_inputs(outputs) if isinstance(v.type, RandomType)}
        outputs = numpy_linker.inlined(graph.rewrite(outputs, generators))
        function = pytensor.function(
            [*given, *generators.values()], outputs, mode=Mode("py", None), on_unused_input="ignore"
        )
        return list(generators), function
