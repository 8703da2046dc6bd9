"""A function of the parameters, such as a Deterministic, and the poles at which it jumps."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pymc_universal._likelihood.functions import BoundFunction, Code, Lazy, PartialFunction

MANY_POINTS = 16  # from which a batch is worth compiling


@dataclass(frozen=True)
class Quantity:
    """A variable as a quotient of two functions of the parameters.

    Attributes
    ----------
    parts : BoundFunction
        From `z`, `fixed` and weights for both parts: the parts, and their weighted gradient.
    stacked : Lazy
        The same for many `z` in one call, if it can be batched.
    size : int
        The number of entries.
    affine : bool
        Whether both parts are affine where the likelihood is concave, so that fixing the quotient
        leaves one peak.
    linear : bool
        Whether both are affine in the free variables, whatever the likelihood's shape in those.
    quotient : bool
        Whether the divisor depends on the parameters.
    divisors : tuple of Divisor
        Those anywhere in its formula that can change sign, if they have been looked for.
    """

    parts: BoundFunction
    stacked: Lazy[BoundFunction | None]
    size: int
    affine: bool
    linear: bool
    quotient: bool
    divisors: tuple["Divisor", ...] = ()

    def values(self, z: np.ndarray, fixed: np.ndarray) -> np.ndarray:
        """Evaluate the variable, flattened."""
        top, bottom, _ = self.parts(z, fixed, *np.zeros((2, self.size)))
        with np.errstate(all="ignore"):
            return np.ravel(top / bottom)

    @np.errstate(all="ignore")
    def with_gradients(
        self, points: np.ndarray, fixed: np.ndarray, entry: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Evaluate and differentiate one entry at many `z`, with shape (n_points, size)."""
        weights = np.zeros((2, self.size))
        weights[0, entry] = 1

        def of_part(weights: np.ndarray) -> list[np.ndarray]:
            if len(points) >= MANY_POINTS and self.stacked.value is not None:
                *both, gradients = self.stacked.value(points, fixed, *weights)
                return [*(each.reshape(len(points), -1)[:, entry] for each in both), gradients]
            found = map(self.parts.stage(fixed, *weights), points)
            rows = [(np.ravel(a)[entry], np.ravel(b)[entry], np.array(c)) for a, b, c in found]
            return list(map(np.array, zip(*rows, strict=True)))

        tops, bottoms, gradients = of_part(weights)
        values = tops / bottoms
        if self.quotient:
            gradients = (gradients - values[:, None] * of_part(weights[::-1])[2]) / bottoms[:, None]
        return values, gradients

    def gradient(self, z: np.ndarray, fixed: np.ndarray, entry: int) -> np.ndarray:
        """Differentiate one entry."""
        return self.with_gradients(z[None], fixed, entry)[1][0]

    def combined(self, of_top: float, of_bottom: float) -> "Quantity":
        """Return a weighted sum of the two parts."""
        parts = BoundFunction(_Combined(self.parts.code, of_top, of_bottom), self.parts.data)
        return Quantity(
            parts, Lazy(lambda: None), self.size, self.affine, self.linear, quotient=False
        )

    def poles(self, entries: Sequence[int]) -> list[tuple["Quantity", int]]:
        """List the divisors' entries that may be 0, and on which some entries depend."""
        return [
            (each.quantity, position)
            for each in self.divisors
            for position in (entries if each.is_by_entry else range(each.quantity.size))
            if each.is_signed[position]
        ]


@dataclass(frozen=True)
class Divisor:
    """What a variable, or a part of it, is divided by.

    Attributes
    ----------
    is_signed : numpy.ndarray
        Marks the entries that can take either sign. Shape (quantity.size,).
    is_by_entry : bool
        Whether each entry of the variable reads only the entry in the same place.
    """

    quantity: Quantity
    is_signed: np.ndarray
    is_by_entry: bool


@dataclass(frozen=True)
class _Combined:
    """The code of a weighted sum of two parts, over a bottom of 1."""

    code: Code
    of_top: float
    of_bottom: float

    def stage(self, *rest: np.ndarray) -> PartialFunction:
        fixed, weights, _, *data = rest
        parts = self.code.stage(fixed, self.of_top * weights, self.of_bottom * weights, *data)

        def evaluate(z: np.ndarray) -> Sequence[np.ndarray]:
            top, bottom, gradient = parts(z)
            return self.of_top * top + self.of_bottom * bottom, np.ones(np.shape(top)), gradient

        return evaluate

    def stacked(self, n_inputs: int, n_outputs: int) -> None:
        return None
