"""Coordinates for a search over all the values at which a likelihood is defined.

A model's own `z` stops at its priors' bounds, and a null does not.
"""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import special

from pymc_universal._exact.tolerances import SAME_STRUCTURE
from pymc_universal._invariant.regression import span
from pymc_universal._likelihood.parameters import Parameters
from pymc_universal._likelihood.quantity import Quantity
from pymc_universal._model.analysis import linear
from pymc_universal._model.prepare.preparation import PreparedModel

FARTHEST = 30.0  # that a log or a logit goes, beyond which a fraction would round to its end
STEP = 1e-6  # over which a transform's slope is measured


@dataclass(frozen=True)
class Coordinates:
    """An unconstrained vector `x` for some variables. The others stay at their priors' centres.

    Attributes
    ----------
    in_z : numpy.ndarray
        The coordinate of `z` that each stands for. Shape (size,).
    places : numpy.ndarray
        Its place among the natural values; -1 if it is under a joint constraint, and equals `z`.
    lower, upper : numpy.ndarray
        The range of that natural value.
    """

    parameters: Parameters
    in_z: np.ndarray
    places: np.ndarray
    lower: np.ndarray
    upper: np.ndarray

    @classmethod
    def of(
        cls, model: PreparedModel, parameters: Parameters, names: Collection[str]
    ) -> Self | None:
        """Describe some variables, unless one has a support that moves, wraps round or has gaps."""
        rows: list[tuple[int, int, float, float]] = []
        for name in names:
            variable = parameters.variables[name]
            in_z = range(variable.unconstrained.start, variable.unconstrained.stop)
            if variable.kind in ("dependent", "circular") or parameters.is_integer(variable):
                return None
            if variable.kind == "elementwise":
                places = range(variable.natural.start, variable.natural.stop)
                rows += zip(in_z, places, *model.value_range(name), strict=True)
            else:
                rows += [(each, -1, -np.inf, np.inf) for each in in_z]
        table = np.reshape(rows, (-1, 4)).T
        return cls(parameters, table[0].astype(int), table[1].astype(int), table[2], table[3])

    @property
    def size(self) -> int:
        """The number of coordinates."""
        return len(self.in_z)

    @cached_property
    def is_bounded(self) -> np.ndarray:
        """Marks the coordinates that are logs or logits."""
        return np.isfinite(self.lower) | np.isfinite(self.upper)

    @np.errstate(all="ignore")
    def unstretched(self, x: np.ndarray) -> np.ndarray:
        """Map each coordinate onto its own range. The shape is (..., size)."""
        values = np.array(x, dtype=float)
        for j in np.flatnonzero(self.is_bounded):
            lower, upper, own = self.lower[j], self.upper[j], x[..., j]
            if upper == np.inf:
                values[..., j] = lower + np.exp(own)
            elif lower == -np.inf:
                values[..., j] = upper - np.exp(-own)
            else:
                values[..., j] = lower + (upper - lower) * special.expit(np.minimum(own, FARTHEST))
        return values

    def natural(self, x: np.ndarray) -> np.ndarray:
        """Return all the model's natural values. From shape (size,) to (n_natural,)."""
        parameters, is_own = self.parameters, self.places >= 0
        if is_own.all():
            natural = parameters.centre.copy()
        else:
            z = parameters.base.copy()
            z[self.in_z[~is_own]] = x[~is_own]
            natural = parameters.natural(z, parameters.nothing_fixed())
        natural[self.places[is_own]] = self.unstretched(x)[is_own]
        return natural

    @np.errstate(all="ignore")
    def at(self, natural: np.ndarray) -> np.ndarray:
        """Invert `natural`. An end of a range is at a large finite coordinate."""
        values = natural[self.places]
        above = np.where(np.isfinite(self.lower), np.log(values - self.lower), 0.0)
        below = np.where(np.isfinite(self.upper), np.log(self.upper - values), 0.0)
        stretched = np.nan_to_num(above - below, posinf=10 * FARTHEST, neginf=-10 * FARTHEST)
        own = np.where(self.is_bounded, stretched, values)
        return np.where(self.places >= 0, own, self.parameters.unconstrained(natural)[self.in_z])

    def contains(self, natural: np.ndarray) -> bool:
        """Tell whether some natural values are in range, and meet any joint constraints."""
        is_own, values = self.places >= 0, natural[self.places]
        if not ((self.lower < values) & (values < self.upper))[is_own].all():
            return False
        return bool(is_own.all() or np.isfinite(self.at(natural)).all())

    def jacobian(self, x: np.ndarray) -> np.ndarray:
        """Return the slopes of the natural values. Shape (n_natural, size)."""
        slopes = np.zeros((len(self.parameters.centre), self.size))
        is_own = self.places >= 0
        own = (self.unstretched(x + STEP) - self.unstretched(x - STEP)) / (2 * STEP)
        slopes[self.places[is_own], is_own] = np.where(self.is_bounded, own, 1.0)[is_own]
        for j in np.flatnonzero(~is_own):
            step = STEP * np.eye(self.size)[j]
            slopes[:, j] = (self.natural(x + step) - self.natural(x - step)) / (2 * STEP)
        return slopes

    @cached_property
    @np.errstate(all="ignore")
    def released(self) -> np.ndarray:
        """The `fixed` under which each coordinate of `z` that has a natural value equals it."""
        fixed = self.parameters.nothing_fixed()
        fixed[self.places[self.places >= 0]] = np.inf
        # A variable that has no transform equals its `z` already, and would take that infinity.
        fixed[np.isinf(self.parameters.natural(self.parameters.base, fixed))] = np.nan
        return fixed

    def arbitrary(self, number: int) -> np.ndarray:
        """Return one of a series of points with nothing special about them."""
        return 0.4 * np.sin((1.3 + number) * (1.0 + np.arange(self.size)) + number)

    @cached_property
    def frame(self) -> np.ndarray | None:
        """Orthonormal axes of the plane in which the natural values lie, if they lie in one.

        A simplex and a sum of zero do. Shape (n_natural, size).
        """
        is_own = self.places >= 0
        axes = np.zeros((len(self.parameters.centre), self.size))
        axes[self.places[is_own], is_own] = 1
        if is_own.all():
            return axes
        first, second = (self.jacobian(self.arbitrary(number))[:, ~is_own] for number in (0, 1))
        joint = span(first)
        outside = second - joint @ (joint.T @ second)
        if joint.shape != first.shape or np.abs(outside).max() > SAME_STRUCTURE:
            return None
        axes[:, ~is_own] = joint
        return axes


@dataclass(frozen=True)
class EntryValue:
    """One entry of a variable, as a function of the natural values.

    Attributes
    ----------
    source : Quantity or int
        A Deterministic's function, or the first place of a free variable among the natural values.
    base : numpy.ndarray
        Any `z`, since the natural values override it.
    is_own : bool
        False if it is only made from the variable, as is a weighted sum of a ratio's two parts.
    """

    name: str
    position: int
    source: Quantity | int
    base: np.ndarray
    is_own: bool = True

    @property
    def quantity(self) -> Quantity | None:
        """The function, unless the variable is free."""
        return self.source if isinstance(self.source, Quantity) else None

    @property
    def is_affine(self) -> bool:
        """Whether it is a free variable, or is affine in those in which the mean is."""
        return self.quantity is None or (self.quantity.affine and not self.quantity.quotient)

    @property
    def is_linear(self) -> bool:
        """Whether it is affine in the natural values."""
        return self.quantity is None or (self.quantity.linear and not self.quantity.quotient)

    def __call__(self, natural: np.ndarray) -> float:
        """Evaluate it. `natural` has shape (n_natural,)."""
        if isinstance(self.source, Quantity):
            return float(self.source.values(self.base, natural)[self.position])
        return float(natural[self.source + self.position])

    def linear_slopes(self, natural: np.ndarray) -> np.ndarray:
        """Return the slopes of an entry that is linear. Shape (n_natural,)."""
        return linear.slopes(lambda at: np.array([self(at)]), natural)[0]

    def slopes(self, natural: np.ndarray, moves: np.ndarray) -> np.ndarray:
        """Return its change along each of some short moves, of shape (n_natural, n_moves)."""
        return np.array([self(natural + move) - self(natural - move) for move in moves.T]) / 2

    def with_gradients(
        self, coordinates: Coordinates, x: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Evaluate a Deterministic at points of shape (n_points, size), and differentiate it.

        That is along each natural value, or along `x` where a coordinate has none.
        """
        assert self.quantity is not None
        z = np.tile(self.base, (len(x), 1))
        z[:, coordinates.in_z] = coordinates.unstretched(x)
        values, gradients = self.quantity.with_gradients(z, coordinates.released, self.position)
        return values, gradients[:, coordinates.in_z]
