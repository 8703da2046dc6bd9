"""Rows whose terms multiply: independent ones, or a series with each row given the past."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Any, ClassVar

import numpy as np

from pymc_universal._fit.starts import Starts
from pymc_universal._likelihood.functions import BoundFunction, Lazy, PartialFunction
from pymc_universal._likelihood.interface import Likelihood, Stacked, Subset
from pymc_universal._likelihood.outcome import Outcome
from pymc_universal._likelihood.regression import Batch, Regression
from pymc_universal._model.analysis import terms
from pymc_universal._model.analysis.structure import plain_mixture
from pymc_universal._model.compile.kind import Kind, ModelTerms
from pymc_universal._model.compile.natural import NaturalCode
from pymc_universal._model.compile.regression import regression_of
from pymc_universal._model.graphs import graph
from pymc_universal._model.graphs.functions import (
    CompiledFunction,
    with_gradient,
)
from pymc_universal._model.kinds.mixture.starts import MixtureStarts
from pymc_universal._model.read.model_graph import ModelGraph

#: Subsets are evaluated together if they are at least the first, with at most the second outcomes.
FEW_SUBSETS, FEW_VALUES = 3, 1_500
DIFFERENCE = 1e-6  # the relative step of a central difference
FEW_PARAMETERS = 6  # with fewer, differences of gradients are as quick as an exact Hessian
ROWS_EACH = 4  # for each parameter; fewer rows may be nearly singular, though all of them are not


@dataclass(frozen=True)
class RowsLikelihood(Likelihood):
    """A product of terms. `function` gives the total, its gradient and error, and the terms."""

    function: BoundFunction
    #: The whole graph with a batch axis, for a likelihood that the engine cannot take.
    vectorised: Lazy[BoundFunction | None]
    engine: Lazy[Regression | None]

    @property
    def regression(self) -> Regression | None:
        """The same likelihood as predictors and a density for each row, if it has that form."""
        return self.engine.value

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
        total, gradient = self._outputs(z)[:2]
        if len(z) and math.isnan(gradient[0]) and np.isfinite(total) and self._lacks_gradient:
            gradient = self._differences(z)
        if self.copies != 1:
            return float(total) / self.copies, gradient / self.copies
        return float(total), gradient

    @cached_property
    def _lacks_gradient(self) -> bool:
        """Whether some operation has none. A NaN that comes only far out is an overflow."""
        return bool(np.isnan(self._outputs(self.likelihood.parameters.base)[1]).all())

    def _differences(self, z: np.ndarray) -> np.ndarray:
        steps = np.diag(DIFFERENCE * np.maximum(np.abs(z), 1))
        changes = [self._outputs(z + step)[0] - self._outputs(z - step)[0] for step in steps]
        return np.array(changes) / (2 * steps.diagonal())

    def batch(self, alike: Sequence[Subset]) -> Batch | None:
        regression = self.likelihood.regression
        if regression is None or self.copies != 1:
            return None
        return regression.on([each.outcomes for each in alike], np.array([e.fixed for e in alike]))

    @cached_property
    def _alone(self) -> Batch | None:
        is_worthwhile = FEW_PARAMETERS <= len(self.fixed) <= self.size / ROWS_EACH
        # Elsewhere, exact Hessians would follow a Student-t's spikes at under 1 degree of freedom.
        is_regular = is_worthwhile and self.likelihood.concave_in and self.likelihood.has_hessians
        return self.batch([self]) if is_regular else None

    def hessian(self, z: np.ndarray) -> np.ndarray | None:
        """Return the exact Hessian, if that is quicker than differences."""
        return None if self._alone is None else self._alone.derivatives(z[None])[2][0]

    @property
    def is_stacked(self) -> bool:
        return self.likelihood.regression is not None or self._is_vectorised

    @property
    def _is_vectorised(self) -> bool:
        likelihood = self.likelihood
        is_small = sum(outcome.values.size for outcome in self.outcomes) <= FEW_VALUES
        is_plain = likelihood.is_product and likelihood.hard_constraints is None
        return is_small and is_plain and likelihood.vectorised.value is not None

    @property
    def stacks_with(self) -> Hashable:
        return super().stacks_with if self.likelihood.regression is None else (_Rows, self.copies)

    def stacked(self, alike: Sequence[Subset]) -> Stacked:
        if len(alike) >= FEW_SUBSETS and (batch := self.batch(alike)):
            return _Checked(batch, alike)
        in_turn = super().stacked(alike)
        if len(alike) < FEW_SUBSETS or not self._is_vectorised:
            return in_turn
        return self._vectorised(alike, in_turn)

    @np.errstate(all="ignore")
    def _vectorised(self, alike: Sequence[Subset], in_turn: Stacked) -> Stacked:
        """Give the whole graph a batch axis."""
        likelihood = self.likelihood
        inputs = zip(*([each.fixed, *each._columns] for each in alike), strict=True)
        assert likelihood.vectorised.value is not None
        staged = likelihood.vectorised.value.stage(*map(np.array, inputs))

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


@dataclass(frozen=True)
class _Checked:
    """The engine's evaluations, with the graph's in place of any gradient that is undefined."""

    batch: Batch
    subsets: Sequence[Subset]

    def __call__(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, gradients = self.batch(points)
        for i in np.flatnonzero(np.isfinite(values) & ~np.isfinite(gradients).all(axis=1)).tolist():
            values[i], gradients[i] = self.subsets[i](points[i])
        return values, gradients


class IndependentRows(Kind):
    """The sum of every row's log-density."""

    likelihood: ClassVar[type[RowsLikelihood]] = RowsLikelihood

    @staticmethod
    def applies(model_graph: ModelGraph) -> bool:
        """Take any model that no other kind has claimed."""
        return True

    def __init__(self, model: ModelTerms) -> None:
        self.natural = NaturalCode(model.transform)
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
        self._n_stacked = 2 + len(model.columns)
        self.starts: Callable[[Subset], Starts] = Starts
        if components:
            self.starts = partial(MixtureStarts, plain_mixture(model.transform.model_graph))

    def bind(self, shared: dict[str, Any]) -> Likelihood:
        """Attach the current data."""
        function = self.function.bind()
        plain = self.likelihood(
            **shared,
            starts=self.starts,
            function=function,
            vectorised=Lazy(lambda: None),
            engine=Lazy(lambda: None),
        )
        engine = Lazy(partial(regression_of, plain, function, self.natural))
        vectorised = Lazy(lambda: None if engine.value else function.stacked(self._n_stacked, 2))
        return replace(plain, vectorised=vectorised, engine=engine)
