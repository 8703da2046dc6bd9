"""A null that keeps about as many latent values as rows, none of which can be integrated out.

Maximising over them would fit each outcome all but exactly. So the bound that no outcome has a
probability above 1 loses little more, and takes no time. It serves in a denominator only.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_universal._fit.starts import Starts
from pymc_universal._likelihood.functions import BoundFunction
from pymc_universal._likelihood.interface import Likelihood, Subset
from pymc_universal._likelihood.outcome import Outcome
from pymc_universal._model.compile.kind import Kind, ModelTerms
from pymc_universal._model.graphs.functions import CompiledFunction
from pymc_universal._model.read.model_graph import ModelGraph


@dataclass(frozen=True)
class _SaturatedLikelihood(Likelihood):
    depends_on_parameters = False

    given_effects: BoundFunction

    def _subset(self, outcomes: tuple[Outcome, ...]) -> Subset:
        return _Bound(self, outcomes, self.parameters.nothing_fixed())


@dataclass(frozen=True)
class _Bound(Subset):
    likelihood: _SaturatedLikelihood

    def _evaluate(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        # A continuous outcome stands for the values that round to its float.
        dense = [outcome.values[outcome.continuous] for outcome in self.outcomes]
        widths = np.spacing(np.abs(np.concatenate(dense).astype(float)))
        return float(-np.log(widths).sum()), np.zeros(len(z))

    def rounding_error(self, z: np.ndarray) -> float:
        return 0.0

    def terms(self, z: np.ndarray) -> list[np.ndarray]:
        return [np.zeros((len(outcome), *outcome.row_shape)) for outcome in self.outcomes]

    def terms_given(self, z: np.ndarray, effects: np.ndarray) -> list[np.ndarray]:
        return list(self.likelihood.given_effects(z, self.fixed, effects, *self._columns))


class Saturated(Kind):
    """Compiles only what shows that the model was read rightly."""

    no_smoothing = "A likelihood that is only bounded"

    @staticmethod
    def applies(model_graph: ModelGraph) -> bool:
        """Tell whether an upper bound was asked for."""
        return model_graph.integral == "upper bound"

    def __init__(self, model: ModelTerms) -> None:
        transform = model.transform
        inputs = [transform.z, transform.fixed, transform.effects, *model.columns]
        self.function = CompiledFunction(inputs, [each.term for each in model.lifted])

    def bind(self, shared: dict[str, Any]) -> Likelihood:
        """Attach the current data. A constant has one peak."""
        shared = shared | {"one_peak": True}
        return _SaturatedLikelihood(**shared, starts=Starts, given_effects=self.function.bind())
