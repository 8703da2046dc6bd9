"""Integrating the effects of many sets of rows, each at its own point, in one pass.

On few rows, nearly all of a call's time goes on NumPy's bookkeeping, which the sets then share. A
fit's curvature and a sum of likelihood ratios both ask for many at once.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

from pymc_universal._likelihood.functions import PartialFunction
from pymc_universal._likelihood.interface import Stacked, Subset
from pymc_universal._model.kinds.effects import Integrated, remembered
from pymc_universal._model.kinds.predictors import (
    ByDesign,
    ByGraph,
    Predictors,
    design_of,
    table_of,
)
from pymc_universal._optimize.problem import Evaluations, Objective, remembering

#: From some subsets' tables of predictors, to each one's value and the gradient along the tables.
Integrals = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
MOST_TERMS = 5_000  # in one pass; with more, the arrays outgrow the processor's cache


class Grouping:
    """The terms of some subsets, sorted by group.

    Attributes
    ----------
    count : int
        The number of subsets.
    order, back : numpy.ndarray
        The permutation that sorts the terms, and its inverse.
    sizes, owner : numpy.ndarray
        Each group's number of terms, and its subset.
    """

    def __init__(self, subsets: Sequence["Batched"]) -> None:
        n_groups = np.array([each.group.max(initial=-1) + 1 for each in subsets])
        pairs = zip(subsets, n_groups.cumsum() - n_groups, strict=True)
        group = np.concatenate([each.group + first for each, first in pairs])
        self.count = len(subsets)
        self.order = np.argsort(group, kind="stable")
        self.back = np.argsort(self.order)
        self.sizes = np.bincount(group)
        self.owner = np.arange(self.count).repeat(n_groups)


@dataclass(frozen=True)
class Batched(Integrated):
    """Terms that depend on the parameters only through a table of predictors."""

    reads_table = True

    @property
    def probes(self) -> np.ndarray:
        """No effects, and then those that have each place in their groups."""
        return self.likelihood.pattern.by_position

    @remembered
    def group(self) -> np.ndarray:
        """Each term's group, from 0. The terms with no effect make one more."""
        blocks = self.likelihood.pattern.block_of_term[self.numbers]
        return np.unique(blocks, return_inverse=True)[1]

    @abstractmethod
    def _integrals(self, alike: Sequence[Any]) -> Integrals:
        """Prepare to integrate some subsets like this one."""

    @cached_property
    def at_probes(self) -> PartialFunction:
        """From `z`, to what the graph gives at each probe."""
        return self._forward_at(self.probes)

    @cached_property
    def back_from_probes(self) -> PartialFunction:
        """From `z` and a weight for each of those values, to the gradient of their sum."""
        return self._backward_at(self.probes)

    @remembered
    def design(self) -> tuple[np.ndarray, np.ndarray]:
        """The table as an affine function of the natural values."""
        likelihood, z = self.likelihood, self.likelihood.parameters.base
        assert likelihood.coefficients is not None

        def table(natural: np.ndarray) -> Any:
            return table_of(likelihood.forward(z, natural, self.probes, *self._columns))

        return design_of(table, len(self.fixed), likelihood.coefficients.used)

    @np.errstate(all="ignore")
    def _predictors_of(self, alike: Sequence[Subset]) -> Predictors:
        coefficients = self.likelihood.coefficients
        return ByGraph(alike) if coefficients is None else ByDesign(alike, coefficients)

    @cached_property
    def _predictors(self) -> Predictors:
        return self._predictors_of([self])

    @remembered
    def _alone(self) -> Any:
        return self._integrals([self])

    @np.errstate(all="ignore")
    def _table(self, z: np.ndarray) -> np.ndarray:
        return self._predictors(z[None])[0]

    def _shifted(self, table: np.ndarray, effects: np.ndarray) -> np.ndarray:
        """Return each term's predictor given the effects."""
        pattern = self.likelihood.pattern
        size = len(self.probes) - 1
        by_block = np.zeros((size, pattern.block.max() + 2))
        by_block[pattern.position, pattern.block] = effects
        own = by_block[:, pattern.block_of_term[self.numbers]]
        return table[0] + (table[1 : 1 + size] * own).sum(axis=0)

    def _integral_at(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        table, chain_rule = self._predictors(z[None])
        values, by_table = self._alone(table)
        return float(values[0]), chain_rule(by_table)[0]

    @cached_property
    def _remembered(self) -> Objective:
        return remembering(self._integral_at)

    def _evaluate(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        return self._remembered(z)

    @property
    def stacks_with(self) -> Hashable:
        """Any subset of the same likelihood, whatever its length."""
        return type(self), id(self.likelihood.forward)

    def stacked(self, alike: Sequence[Any]) -> Stacked:
        """Return a function that calls each of some subsets at its own point, many in a pass."""
        if self.likelihood.hard_constraints is not None:
            return super().stacked(alike)
        starts = []
        count = math.inf
        for place, each in enumerate(alike):
            count += len(each.numbers)
            if count > MOST_TERMS:
                starts.append(place)
                count = len(each.numbers)
        spans = list(map(slice, starts, [*starts[1:], None]))
        passes = [self._one_pass(alike[span]) for span in spans]

        def together(points: np.ndarray) -> Evaluations:
            found = [each(points[span]) for each, span in zip(passes, spans, strict=True)]
            values, gradients = map(np.concatenate, zip(*found, strict=True))
            return values, gradients

        return together

    def _one_pass(self, alike: Sequence[Subset]) -> Stacked:
        in_turn = Subset.stacked(self, alike)
        if len(alike) == 1:
            return in_turn
        predictors, integrals = self._predictors_of(alike), self._integrals(alike)

        @np.errstate(all="ignore")
        def together(points: np.ndarray) -> Evaluations:
            try:
                table, chain_rule = predictors(points)
                values, by_table = integrals(table)
                return np.where(values < np.inf, values, -np.inf), chain_rule(by_table)
            except np.linalg.LinAlgError:
                return in_turn(points)

        return together

    @cached_property
    def _repeated(self) -> Callable[[int], Stacked]:
        return cache(lambda count: self.stacked([self] * count))

    def at_points(self, points: np.ndarray) -> Evaluations:
        """Evaluate at all the points together."""
        return self._repeated(len(points))(points)
