"""Each term's linear predictor, for many sets of rows that are each at a point of their own.

A table has a column for each term. Its lines are the predictor with no effects, its loading on each
of the term's effects, and any scale. In most mixed models the table is affine in the parameters'
natural values, and so is one product with a design matrix, however the model was written.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_universal._likelihood.functions import BoundFunction, PartialFunction
from pymc_universal._likelihood.parameters import Parameters
from pymc_universal._model.analysis.transform import ParameterTransform
from pymc_universal._model.graphs import graph
from pymc_universal._model.graphs.functions import Backend, CompiledFunction
from pymc_universal._model.graphs.stacked import StackedCode
from pymc_universal._model.kinds.effect_pattern import Pattern

#: From the gradient along a table's entries, to the gradient along each point.
ChainRule = Callable[[np.ndarray], np.ndarray]
#: From points, one a line, to their subsets' tables side by side.
Predictors = Callable[[np.ndarray], tuple[np.ndarray, ChainRule]]

#: A column of the design is measured over this step, so that an offset takes none of its digits.
LONG_STEP = 2.0**30
MAX_COLUMNS, MAX_ENTRIES = 40, 1_000_000  # of a design
FEW_POINTS = 3  # with fewer, the natural values are found for each in turn


def suits_design(parameters: Parameters, pattern: Pattern) -> bool:
    """Tell whether a design matrix would be small enough to be the quicker way."""
    (n_terms, colours), size = pattern.index.shape, len(parameters.lower)
    return 0 < size <= MAX_COLUMNS and n_terms * (colours + 2) * size <= MAX_ENTRIES


class CoefficientCode:
    """Compiles `weights @ natural(z)`, whose gradient has both a chain rule and the values."""

    def __init__(self, transform: ParameterTransform, backend: Backend) -> None:
        size, both = transform.stand_ins[transform.z].data.size, pt.vector(dtype="float64")
        (natural,) = graph.detach_shapes([transform.natural], transform.stand_ins)
        (natural,) = graph.rewrite([natural], {transform.z: both[:size]}, graph.checks_as_values)
        total: Variable = (both[size:] * natural).sum()
        outputs = [total, graph.gradient(total, both)]
        self.function = CompiledFunction([both, transform.fixed], outputs, backend)
        self.stacked = StackedCode(self.function.linked, 2)

    def bind(self, parameters: Parameters) -> "Coefficients":
        """Attach the current data."""
        variables, places = parameters.variables.values(), np.arange(len(parameters.lower))
        used = [j for each in variables if each.in_likelihood for j in places[each.natural]]
        is_elementwise = all(each.kind == "elementwise" for each in variables)
        return Coefficients(self.function.bind(), self.stacked, np.array(used, int), is_elementwise)


@dataclass(frozen=True)
class Coefficients:
    """The natural values in which a table is affine.

    Attributes
    ----------
    function, stacked
        Those of a `CoefficientCode`.
    used : numpy.ndarray
        The places of the natural values that the likelihood reads.
    is_elementwise : bool
        Whether each natural value depends on its own coordinate of `z` alone.
    """

    function: BoundFunction
    stacked: StackedCode
    used: np.ndarray
    is_elementwise: bool

    def staged(self, fixed: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """Return the function's gradient at several points, each with its line of `fixed`."""
        if len(fixed) >= FEW_POINTS and self.stacked.code:
            together = self.stacked.code.stage(fixed, *self.function.data)
            return lambda points: together(points)[1]
        each = [self.function.stage(line) for line in fixed]
        return lambda points: np.array([f(z)[1] for f, z in zip(each, points, strict=True)])


def table_of(outputs: Sequence[np.ndarray]) -> np.ndarray:
    """Make a table from the predictors with no effects and with each in turn, and any scales."""
    means, *scales = outputs
    # An infinite offset, such as the log of no exposure, leaves the effects nothing to change.
    loadings = np.where(np.isinf(means[0]), 0.0, means[1:] - means[0])
    return np.vstack([means[0], loadings, *scales])


def design_of(table: PartialFunction, size: int, used: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a table at natural values of 0, and its slope along each of those that are used."""
    base = np.asarray(table(np.zeros(size)))
    ahead = np.array([table(LONG_STEP * (np.arange(size) == j)) for j in used])
    slopes = np.where(np.isinf(base), 0.0, (ahead.reshape(len(used), *base.shape) - base))
    return base, slopes.reshape(len(used), base.size) / LONG_STEP


def _spans(subsets: Sequence[Any]) -> list[slice]:
    ends = itertools.accumulate((len(each.numbers) for each in subsets), initial=0)
    return list(itertools.starmap(slice, itertools.pairwise(ends)))


class ByDesign:
    """The tables of some subsets, from their design matrices."""

    def __init__(self, subsets: Sequence[Any], coefficients: Coefficients) -> None:
        bases, self.designs = zip(*(each.design for each in subsets), strict=True)
        self.base, self.spans = np.hstack(bases), _spans(subsets)
        fixed = np.array([each.fixed for each in subsets])
        self.coefficients, self.staged = coefficients, coefficients.staged(fixed)
        self.ones = np.ones(fixed.shape)

    def __call__(self, points: np.ndarray) -> tuple[np.ndarray, ChainRule]:
        """Evaluate."""
        size, used, lines = points.shape[1], self.coefficients.used, len(self.base)
        found = self.staged(np.concatenate([points, self.ones], axis=1))
        pairs = zip(found[:, size + used], self.designs, strict=True)
        parts = [(natural @ design).reshape(lines, -1) for natural, design in pairs]

        def chain_rule(weights: np.ndarray) -> np.ndarray:
            by_natural = np.zeros(self.ones.shape)
            by_natural[:, used] = [
                design @ weights[:, span].ravel()
                for design, span in zip(self.designs, self.spans, strict=True)
            ]
            if self.coefficients.is_elementwise:
                return by_natural * found[:, :size]
            return self.staged(np.concatenate([points, by_natural], axis=1))[:, :size]

        return self.base + np.concatenate(parts, axis=1), chain_rule


class ByGraph:
    """The tables of some subsets, each from a call of the model's graph."""

    def __init__(self, subsets: Sequence[Any]) -> None:
        self.subsets, self.spans = subsets, _spans(subsets)

    def __call__(self, points: np.ndarray) -> tuple[np.ndarray, ChainRule]:
        """Evaluate."""
        pairs = list(zip(self.subsets, points, strict=True))

        def chain_rule(weights: np.ndarray) -> np.ndarray:
            gradients = []
            for (subset, z), span in zip(pairs, self.spans, strict=True):
                count = len(subset.probes)
                by_means = np.array(weights[:count, span], order="C")
                by_means[0] -= by_means[1:].sum(axis=0)
                by_scales = np.ascontiguousarray(weights[count:, span])
                gradients.append(subset.back_from_probes(z, by_means, *by_scales)[0])
            return np.array(gradients)

        return np.hstack([table_of(subset.at_probes(z)) for subset, z in pairs]), chain_rule
