"""Each term's linear predictor, for many sets of rows that are each at a point of their own.

A table has a column for each term. Its rows are the predictor with no effects, its loading on each
of the term's effects, and any scale. In most mixed models the table is affine in the parameters'
natural values, and so is one product with a design matrix, however the model was written.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_universal._likelihood.functions import PartialFunction
from pymc_universal._likelihood.natural import NaturalValues
from pymc_universal._likelihood.parameters import Parameters
from pymc_universal._model.compile.effect_pattern import Pattern
from pymc_universal._model.compile.natural import NaturalCode

#: From the gradient along a table's entries, to the gradient along each point.
ChainRule = Callable[[np.ndarray], np.ndarray]
#: From points of shape (n_subsets, n_params), to their subsets' tables side by side.
Predictors = Callable[[np.ndarray], tuple[np.ndarray, ChainRule]]

#: A column of the design is measured over this step, so that an offset takes none of its digits.
LONG_STEP = 2.0**30
MAX_COLUMNS, MAX_ENTRIES = 40, 1_000_000  # of a design


def suits_design(parameters: Parameters, pattern: Pattern) -> bool:
    """Tell whether a design matrix would be small enough to be the quicker way."""
    (n_terms, colours) = pattern.index.shape
    size = len(parameters.lower)
    return 0 < size <= MAX_COLUMNS and n_terms * (colours + 2) * size <= MAX_ENTRIES


@dataclass(frozen=True)
class Coefficients:
    """The natural values in which a table is affine, and the places of those that it reads."""

    natural: NaturalValues
    used: np.ndarray

    @classmethod
    def of(cls, code: NaturalCode, parameters: Parameters) -> "Coefficients | None":
        """Attach the current data, unless the transforms cannot be run as a batch."""
        variables = parameters.variables.values()
        places = np.arange(len(parameters.lower))
        used = [j for each in variables if each.in_likelihood for j in places[each.natural]]
        natural = code.bind(parameters)
        return None if natural is None else cls(natural, np.array(used, int))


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
        self.base = np.hstack(bases)
        self.spans = _spans(subsets)
        fixed = np.array([each.fixed for each in subsets])
        self.used = coefficients.used
        self.natural = coefficients.natural.given(fixed)

    def __call__(self, points: np.ndarray) -> tuple[np.ndarray, ChainRule]:
        """Return the tables side by side, and the chain rule from them to the points."""
        at = self.natural(points)
        pairs = zip(at.values[:, self.used], self.designs, strict=True)
        parts = [(natural @ design).reshape(len(self.base), -1) for natural, design in pairs]

        def chain_rule(weights: np.ndarray) -> np.ndarray:
            by_natural = np.zeros(at.values.shape)
            by_natural[:, self.used] = [
                design @ weights[:, span].ravel()
                for design, span in zip(self.designs, self.spans, strict=True)
            ]
            return at.gradients(by_natural)

        return self.base + np.concatenate(parts, axis=1), chain_rule


class ByGraph:
    """The tables of some subsets, each from a call of the model's graph."""

    def __init__(self, subsets: Sequence[Any]) -> None:
        self.subsets = subsets
        self.spans = _spans(subsets)

    def __call__(self, points: np.ndarray) -> tuple[np.ndarray, ChainRule]:
        """Return the tables side by side, and the chain rule from them to the points."""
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
