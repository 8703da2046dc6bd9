"""Rows that are the entries of one multivariate draw, as in a Gaussian process.

Each row's term is conditional on the rows that are listed before it. So the terms of any rows sum
to their marginal density, and with some given rows put first, the rest sum to their density given
those.
"""

import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt

from pymc_universal._likelihood.functions import BoundFunction, PartialFunction
from pymc_universal._likelihood.interface import Conditional, Likelihood, Stacked, Subset
from pymc_universal._model.compile.kind import ModelTerms
from pymc_universal._model.kinds.independent_rows import IndependentRows, RowsLikelihood
from pymc_universal._model.read.model_graph import ModelGraph
from pymc_universal._optimize.problem import Evaluations, in_turn


@dataclass(frozen=True)
class _JointLikelihood(RowsLikelihood):
    """Its function's first data say how many rows of each variable are given: none."""

    is_product = False

    def _depends(self, units: np.ndarray, given: np.ndarray) -> bool:
        return True

    def on(self, units: np.ndarray | None = None, given: np.ndarray | None = None) -> Subset:
        """Restrict to some units, and condition on the `given` ones."""
        found = super().on(units, given)
        return _AfterGiven(**vars(found)) if isinstance(found, Conditional) else found


@dataclass(frozen=True, kw_only=True)
class _AfterGiven(Conditional):
    """The ratio of two likelihoods, from one factorisation."""

    likelihood: _JointLikelihood

    @cached_property
    def _outputs(self) -> PartialFunction:
        columns = [self.both.bandwidths]
        function = self.likelihood.function
        for old, new in zip(self.given.outcomes, self.alone.outcomes, strict=True):
            pairs = zip(old.columns, new.columns, strict=True)
            columns += map(np.concatenate, pairs, old.axes)
        n_given = np.array([len(outcome) for outcome in self.given.outcomes], dtype="int64")
        return function.code.stage(self.fixed, *columns, n_given, *function.data[1:])

    def _evaluate(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient, *_ = self._outputs(z)
        return float(value), gradient

    def at_points(self, points: np.ndarray) -> Evaluations:
        return in_turn(self, points)

    def stacked(self, alike: Any) -> Stacked:
        return Subset.stacked(self, alike)


class JointDraw(IndependentRows):
    """Compiled as rows are, but with every row dependent on every other."""

    likelihood = _JointLikelihood

    @staticmethod
    def applies(model_graph: ModelGraph) -> bool:
        """Tell whether some variable is one such draw."""
        return any(obs.dependence == "joint" for obs in model_graph.observed)

    def __init__(self, model: ModelTerms) -> None:
        n_given = pt.vector(dtype="int64")
        lifted = [copy.copy(each) for each in model.lifted]
        for i, each in enumerate(lifted):
            is_new = pt.arange(each.inputs[0].holder.shape[0]) >= n_given[i]
            each.term = pt.switch(pt.shape_padright(is_new, each.term.ndim - 1), each.term, 0.0)
        super().__init__(replace(model, lifted=lifted, columns=[*model.columns, n_given]))

    def bind(self, shared: dict[str, Any]) -> Likelihood:
        """Attach the current data."""
        bound: Any = super().bind(shared)
        none_given = np.zeros(len(bound.outcomes), dtype="int64")
        function = BoundFunction(bound.function.code, [none_given, *bound.function.data])
        return replace(bound, function=function)
