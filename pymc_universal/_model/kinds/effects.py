"""What the Gaussian and the quadrature likelihoods share."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pymc_universal._likelihood.functions import BoundFunction
from pymc_universal._likelihood.interface import Likelihood, Subset
from pymc_universal._likelihood.outcome import Outcome
from pymc_universal._model.kinds.effect_pattern import Pattern


@dataclass(frozen=True)
class Latent:
    """The effects of a model, and its programs for many values of them at once.

    Attributes
    ----------
    pattern : Pattern
        The effects of each term of the whole data.
    terms : tuple of numpy.ndarray
        For each observed variable and row, the numbers of its terms in `pattern`.
    forward : BoundFunction
        From `z`, `fixed`, the effects (a line a node) and the rows, to a line of values a node.
    backward : BoundFunction
        The same with weights after the effects, to the gradients of the values' weighted sum.
    """

    pattern: Pattern
    terms: tuple[np.ndarray, ...]
    forward: BoundFunction
    backward: BoundFunction

    def numbers(self, outcomes: Sequence[Outcome]) -> np.ndarray:
        """Return the numbers of some rows' terms."""
        pairs = zip(self.terms, outcomes, strict=True)
        return np.concatenate([terms[outcome.columns[0]].ravel() for terms, outcome in pairs])

    def links(self, likelihood: Likelihood) -> tuple[np.ndarray, np.ndarray]:
        """Return pairs of a unit and a block of effects on which it depends."""
        blocks = self.pattern.block_of_term[self.numbers(likelihood.outcomes)]
        spans = zip(likelihood.first_units, likelihood.outcomes, self.terms, strict=True)
        units = np.concatenate([np.repeat(at + o.rows, t[0].size) for at, o, t in spans])
        return units[blocks >= 0], blocks[blocks >= 0]


@dataclass(frozen=True)
class Integrated(Subset):
    """The likelihood of some units with the effects integrated out."""

    @property
    def latent(self) -> Latent:
        """The effects."""
        return self.likelihood.latent

    @cached_property
    def numbers(self) -> np.ndarray:
        """The numbers of these rows' terms."""
        return self.latent.numbers(self.outcomes)

    def _forward(self, z: np.ndarray, nodes: np.ndarray) -> Sequence[np.ndarray]:
        return self.latent.forward(z, self.fixed, nodes, *self._columns)

    def _backward(
        self, z: np.ndarray, nodes: np.ndarray, *weights: np.ndarray
    ) -> Sequence[np.ndarray]:
        return self.latent.backward(z, self.fixed, nodes, *weights, *self._columns)

    def _by_outcome(self, values: np.ndarray) -> list[np.ndarray]:
        shapes = [(len(outcome), *outcome.row_shape) for outcome in self.outcomes]
        pieces = np.split(values, np.cumsum([np.prod(shape) for shape in shapes])[:-1])
        return [piece.reshape(shape) for piece, shape in zip(pieces, shapes, strict=True)]
