"""Rows whose terms multiply: independent ones, or a series with each row given the past."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any, ClassVar, cast

import numpy as np
import pytensor.tensor as pt

from pymc_universal._fit.starts import Starts
from pymc_universal._likelihood.counts import CountRegressions
from pymc_universal._likelihood.functions import BoundFunction, PartialFunction
from pymc_universal._likelihood.interface import Likelihood, Stacked, Subset
from pymc_universal._likelihood.outcome import Outcome
from pymc_universal._likelihood.parameters import Parameters
from pymc_universal._model.analysis import links, terms
from pymc_universal._model.analysis.structure import plain_mixture
from pymc_universal._model.compile import design
from pymc_universal._model.compile.kind import Kind, ModelTerms
from pymc_universal._model.graphs import graph
from pymc_universal._model.graphs.dists import dist_name
from pymc_universal._model.graphs.functions import (
    CompiledFunction,
    LinkedCode,
    compiling,
    with_gradient,
)
from pymc_universal._model.graphs.stacked import StackedCode
from pymc_universal._model.kinds.mixture.starts import MixtureStarts
from pymc_universal._model.read.model_graph import ModelGraph

#: Subsets are evaluated together if they are at least the first, with at most the second outcomes.
FEW_SUBSETS, FEW_VALUES = 3, 600


@dataclass(frozen=True)
class RowsLikelihood(Likelihood):
    """A product of terms. `function` gives the total, its gradient and error, and the terms."""

    function: BoundFunction
    stacked: StackedCode
    #: For a small regression of counts, each row's predictor and whether it is a logit.
    predictor: tuple[BoundFunction, bool] | None

    @cached_property
    def _regression(self) -> CountRegressions | None:
        if self.predictor is None or self.ordered:
            return None
        return design.regression(self, *self.predictor)

    def count_regression(self) -> CountRegressions | None:
        """Return the closed form of a small logistic or Poisson regression on `z`."""
        return self._regression

    def _subset(self, outcomes: tuple[Outcome, ...]) -> Subset:
        return _Rows(self, outcomes, self.parameters.nothing_fixed())


@dataclass(frozen=True)
class _Rows(Subset):
    likelihood: RowsLikelihood

    @cached_property
    def _outputs(self) -> PartialFunction:
        staged = self.likelihood.function.stage(self.fixed, *self._columns)
        # A fit's last point is looked at again, for its terms and its rounding error.
        remembered = lru_cache(maxsize=1)(lambda key: staged(np.frombuffer(key).copy()))
        return lambda z: remembered(np.asarray(z, dtype=float).tobytes())

    def _evaluate(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        outputs = self._outputs(z)
        if self.copies != 1:
            return float(outputs[0]) / self.copies, outputs[1] / self.copies
        return float(outputs[0]), outputs[1]

    @property
    def is_stacked(self) -> bool:
        likelihood = self.likelihood
        is_small = sum(outcome.values.size for outcome in self.outcomes) <= FEW_VALUES
        is_plain = likelihood.is_product and likelihood.hard_constraints is None
        return is_small and is_plain and likelihood.stacked.code is not None

    @np.errstate(all="ignore")
    def stacked(self, alike: Sequence[Subset]) -> Stacked:
        likelihood, in_turn = self.likelihood, super().stacked(alike)
        if len(alike) < FEW_SUBSETS or not self.is_stacked:
            return in_turn
        inputs = zip(*([each.fixed, *each._columns] for each in alike), strict=True)
        staged = cast(LinkedCode, likelihood.stacked.code).stage(
            *map(np.array, inputs), *likelihood.function.data
        )

        @np.errstate(all="ignore")
        def together(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            try:
                values, gradients = staged(points)
            except np.linalg.LinAlgError:
                return in_turn(points)
            return np.where(values < np.inf, values / self.copies, -np.inf), gradients / self.copies

        return together

    @np.errstate(all="ignore")
    def rounding_error(self, z: np.ndarray) -> float:
        return float(self._outputs(z)[2]) / self.copies

    @np.errstate(all="ignore")
    def terms(self, z: np.ndarray) -> list[np.ndarray]:
        return list(self._outputs(z)[3 : 3 + len(self.outcomes)])

    @np.errstate(all="ignore")
    def components(self, z: np.ndarray) -> list[np.ndarray]:
        arrays = self._outputs(z)[3 + len(self.outcomes) :] if self.mixtures else []
        return [array.reshape(-1, array.shape[-1]) for array in arrays]


class IndependentRows(Kind):
    """The sum of every row's log-density."""

    likelihood: ClassVar[type[RowsLikelihood]] = RowsLikelihood

    @staticmethod
    def applies(model_graph: ModelGraph) -> bool:
        """Take any model that no other kind has claimed."""
        return True

    def __init__(self, model: ModelTerms) -> None:
        self.transform = model.transform
        z, fixed = model.transform.z, model.transform.fixed
        rows = [each.term for each in model.lifted]
        error = sum(
            terms.rounding_error(each.term, {z, fixed}, each.observed.dist) for each in model.lifted
        )
        components = [each.components for each in model.lifted if each.components is not None]
        outputs = [sum(term.sum() for term in rows) - error, error, *rows, *components]
        outputs = graph.rewrite(outputs, model.transform.no_effects)
        inputs = [z, fixed, *model.columns]
        self.function = CompiledFunction(inputs, outputs, model.backend, with_gradient)
        self.stacked = StackedCode(self.function.linked, 2 + len(model.columns))
        self.starts: Callable[[Subset], Starts] = Starts
        if components:
            self.starts = partial(MixtureStarts, plain_mixture(model.transform.model_graph))

    @cached_property
    @compiling()
    def _predictor(self) -> CompiledFunction | None:
        transform = self.transform
        if (predictor := links.linear_predictor(transform.model_graph)) is None:
            return None
        zeros = pt.zeros(transform.model_graph.observed[0].data.shape, "float64")
        return CompiledFunction(
            [transform.z, transform.fixed], transform.express([predictor + zeros])
        )

    def bind(self, shared: dict[str, Any]) -> Likelihood:
        """Attach the current data."""
        parameters, predictor = shared["parameters"], None
        is_small = shared["outcomes"][0].length * len(parameters.base) <= design.MAX_ENTRIES
        if is_small and _are_coefficients(parameters) and self._predictor:
            law = dist_name(self.transform.model_graph.observed[0].dist)
            predictor = self._predictor.bind(), law != "Poisson"
        return self.likelihood(
            **shared,
            starts=self.starts,
            function=self.function.bind(),
            stacked=self.stacked,
            predictor=predictor,
        )


def _are_coefficients(parameters: Parameters) -> bool:
    """Tell whether `z` holds the natural values themselves, which may be any real numbers."""
    is_plain = all(v.kind == "elementwise" and not v.hidden for v in parameters.variables.values())
    is_real = not (parameters.discontinuities or np.isfinite(parameters.support).any())
    return is_plain and is_real and len(parameters.base) > 0
