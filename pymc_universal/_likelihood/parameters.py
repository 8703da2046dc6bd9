"""The model's parameters as numbers: one unconstrained vector `z`, and its natural values."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pymc_universal._likelihood.functions import BoundFunction
from pymc_universal._optimize.problem import Box

Point = dict[str, np.ndarray]


@dataclass(frozen=True)
class Parameter:
    """Where a free variable lies in the vectors.

    Attributes
    ----------
    name : str
        The user's name for it.
    shape : tuple of int
        Its shape on the natural scale.
    natural, unconstrained : slice
        Its place among the natural values, and in `z`.
    kind : str
        "elementwise" if each entry has an interval of its own, "dependent" if its support moves
        with another parameter, and otherwise the joint constraint, such as "simplex".
    in_likelihood : bool
        False for a variable that appears only in priors.
    hidden : bool
        True for a variable of our own, which points leave out.
    """

    name: str
    shape: tuple[int, ...]
    natural: slice
    unconstrained: slice
    kind: str
    in_likelihood: bool
    hidden: bool


@dataclass(frozen=True)
class Parameters:
    """All the free variables.

    A point is `z` together with `fixed`, which holds natural values that override `z` and NaN
    elsewhere. Fixing is exact and reaches the boundaries that no finite `z` does. An entry of
    `fixed` that is infinite releases a variable from its prior's bounds: it then equals its `z`.

    Attributes
    ----------
    variables : dict
        The free variables by name.
    derived : tuple of str
        The Deterministics that points report.
    base : numpy.ndarray
        The priors' centre. It owes nothing to the outcomes or to the user's initial values.
    lower, upper : numpy.ndarray
        The support of each natural value; infinite where no interval describes it.
    is_log_scale : numpy.ndarray
        Marks the entries of `z` that are transformed nonlinearly.
    discontinuities : dict
        The entries of `z` that gradients cannot move: for each, the values at which the likelihood
        jumps or passes half a cycle, or None if it is an integer.
    open_ended : tuple of int
        The entries of `z` that set a frequency with no upper limit, and so cannot be scanned whole.
    initial : numpy.ndarray or None
        The user's initial values. They may have seen any rows, so only a denominator may use them.
    """

    variables: dict[str, Parameter]
    derived: tuple[str, ...]
    base: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    is_log_scale: np.ndarray
    discontinuities: dict[int, np.ndarray | None]
    _backward: BoundFunction
    _forward: BoundFunction
    open_ended: tuple[int, ...] = ()
    initial: np.ndarray | None = None

    @property
    def support(self) -> tuple[np.ndarray, np.ndarray]:
        """Both ends of the support."""
        return self.lower, self.upper

    def is_integer(self, variable: Parameter) -> bool:
        """Tell whether a variable takes only whole values."""
        return self.discontinuities.get(variable.unconstrained.start, ()) is None

    def nothing_fixed(self) -> np.ndarray:
        """Return a `fixed` that overrides nothing."""
        return np.full(len(self.lower), np.nan)

    def natural(self, z: np.ndarray, fixed: np.ndarray) -> np.ndarray:
        """Return the natural values as one vector."""
        return np.array(self._backward(z, fixed)[0])

    def unconstrained(self, natural: np.ndarray) -> np.ndarray:
        """Return `z`, which is infinite on a boundary and NaN outside it."""
        return np.array(self._forward(natural)[0])

    def point(self, z: np.ndarray, fixed: np.ndarray) -> Point:
        """Return the values under the user's names."""
        natural, *derived = self._backward(z, fixed)
        values = {
            name: natural[variable.natural].reshape(variable.shape)
            for name, variable in self.variables.items()
            if not variable.hidden
        }
        for name in values:
            if self.is_integer(self.variables[name]):
                values[name] = values[name].astype(int)
        values.update(zip(self.derived, derived, strict=True))
        return {name: np.array(value)[()] for name, value in values.items()}

    @cached_property
    def centre(self) -> np.ndarray:
        """The natural values at `base`."""
        return self.natural(self.base, self.nothing_fixed())

    @cached_property
    def box(self) -> Box:
        """The priors' support, as bounds on `z`."""
        return self.box_between(self.lower, self.upper)

    def box_between(self, lower: np.ndarray, upper: np.ndarray) -> Box:
        """Express bounds on the natural values of elementwise variables as bounds on `z`."""
        low, high = np.full((2, len(self.base)), [[-np.inf], [np.inf]])
        ends = [self.unconstrained(end) for end in (lower, upper)]
        for variable in self.variables.values():
            if variable.kind == "elementwise":
                at = variable.unconstrained
                low[at], high[at] = np.sort([ends[0][at], ends[1][at]], axis=0)
        return Box(low, high, self.is_log_scale)
