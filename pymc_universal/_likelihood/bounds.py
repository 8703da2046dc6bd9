"""A null as the user writes it, turned into bounds on named variables."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_universal._core import arguments
from pymc_universal._core.text import listed
from pymc_universal._likelihood.parameters import Parameters

#: The lower and upper bound of each entry of a variable; equal where it is fixed.
Bounds = tuple[np.ndarray, np.ndarray]

SUM_ERROR = 1e-9  # by which weights that a user typed may miss a total of 1
ROUND_TRIP_ERROR = 1e-7  # a value in a joint support comes back through its transform within this


@dataclass(frozen=True)
class Between:
    """A closed interval of values, for use in a null.

    Parameters
    ----------
    lower, upper : float or array_like
        The ends, which may be infinite. They broadcast to the variable's shape.

    Examples
    --------
    The one-sided null that a slope is not positive is ``{"slope": Between(-np.inf, 0)}``.
    """

    lower: Any = -np.inf
    upper: Any = np.inf

    def __post_init__(self) -> None:
        lower = arguments.floats("An end of `Between`", self.lower)
        upper = arguments.floats("An end of `Between`", self.upper)
        if not (lower <= upper).all():
            raise ValueError(
                f"Between({self.lower}, {self.upper}) is empty: the ends must be numbers, with "
                "the lower one first. Use `-np.inf` or `np.inf` for a side with no bound."
            )


@dataclass(frozen=True)
class Layout:
    """A variable's shape and labels.

    Attributes
    ----------
    name : str
        The user's name for it.
    shape : tuple of int
        Its shape.
    dims : tuple
        The name of each axis, or None.
    labels : tuple
        The coordinates along each axis; positions if the model has none.
    """

    name: str
    shape: tuple[int, ...]
    dims: tuple[str | None, ...]
    labels: tuple[Sequence[Any], ...]

    def entry(self, index: Sequence[int]) -> str:
        """Name one entry as ArviZ does: `beta[age]`."""
        labels = [str(axis[i]) for axis, i in zip(self.labels, index, strict=True)]
        return f"{self.name}[{', '.join(labels)}]" if labels else self.name

    def entries(self) -> list[str]:
        """Name every entry."""
        return [self.entry(index) for index in np.ndindex(self.shape)]

    def bounds(self, given: Any) -> Bounds:
        """Read what a null says of this variable."""
        lower = np.full(self.shape, -np.inf)
        upper = np.full(self.shape, np.inf)
        self._fill(lower, upper, (), given)
        return lower, upper

    def _fill(self, lower: np.ndarray, upper: np.ndarray, at: tuple, given: Any) -> None:
        if _is_labelled(given):
            if isinstance(given, pd.DataFrame):
                given = dict(given.iterrows())
            for key, value in given.items():
                self._fill(lower, upper, self._locate(at, key), value)
        elif isinstance(given, Between):
            lower[at], upper[at] = self._array(at, given.lower), self._array(at, given.upper)
        else:
            values = self._array(at, given)
            if not np.isfinite(values).all():
                raise ValueError(
                    f"`{self.name}` cannot be fixed at {values[~np.isfinite(values)][0]}. For a "
                    "limit, such as a Poisson as a negative binomial with infinite `alpha`, pass "
                    "the limiting model as the null."
                )
            lower[at] = upper[at] = values

    def _locate(self, at: tuple, key: Any) -> tuple:
        nested = isinstance(key, tuple) and not (at[len(self.shape) :] or self._has(len(at), key))
        for label in key if nested else [key]:
            if len(at) == len(self.shape):
                raise ValueError(f"`{self.entry(at)}` is one number, so it has no entry {label!r}.")
            labels = list(self.labels[len(at)])
            if labels.count(label) != 1:
                problem = "several entries labelled" if label in labels else "no entry"
                raise ValueError(
                    f"`{self.name}` has {problem} {label!r}. Its labels are {listed(labels)}."
                )
            at = (*at, labels.index(label))
        return at

    def _has(self, axis: int, label: tuple) -> bool:
        labels = self.labels[axis] if axis < len(self.shape) else ()
        return any(isinstance(each, tuple) and each == label for each in labels)

    def _array(self, at: tuple, given: Any) -> np.ndarray:
        shape = self.shape[len(at) :]
        if isinstance(given, xr.DataArray) and set(given.dims) <= set(self.dims[len(at) :]):
            axes = dict(zip(self.dims[len(at) :], self.labels[len(at) :], strict=True))
            given = given.sel({d: list(axes[str(d)]) for d in given.dims if d in given.coords})
            given = given.expand_dims([d for d in axes if d not in given.dims]).transpose(*axes)
        values = arguments.floats(f"The value of `{self.name}`", given)
        try:
            return np.broadcast_to(values.squeeze() if not shape else values, shape)
        except ValueError:
            raise ValueError(
                f"`{self.name}` has shape {shape}, which a value of shape {values.shape} does not "
                "broadcast to."
            ) from None

    def describe(self, lower: np.ndarray, upper: np.ndarray) -> list[str]:
        """Put bounds in words, for all the entries at once if they are alike."""
        if lower.size and (lower == lower.flat[0]).all() and (upper == upper.flat[0]).all():
            lines = [_condition(self.name, lower.flat[0], upper.flat[0])]
        else:
            lines = [
                _condition(self.entry(i), lower.item(i), upper.item(i))
                for i in np.ndindex(self.shape)
            ]
        return [line for line in lines if line]


def _is_labelled(given: Any) -> bool:
    if isinstance(given, pd.Series | pd.DataFrame):
        return not isinstance(given.index, pd.RangeIndex)
    return isinstance(given, Mapping)


def _condition(name: str, lower: float, upper: float) -> str:
    if lower == upper:
        return f"{name} = {lower:g}"
    if upper == np.inf:
        return "" if lower == -np.inf else f"{name} ≥ {lower:g}"
    return f"{name} ≤ {upper:g}" if lower == -np.inf else f"{lower:g} ≤ {name} ≤ {upper:g}"


class OutsideSupport(ValueError):
    """A value that a variable cannot take."""


def variable_names(names: Iterable[Any]) -> list[str]:
    """Accept the model's variables in place of their names."""
    return [getattr(name, "name", name) for name in names]


def check_support(
    parameters: Parameters, layout: Layout, lower: np.ndarray, upper: np.ndarray
) -> bool:
    """Refuse bounds that miss a variable's support. Report whether they cut any of it off."""
    variable = parameters.variables.get(layout.name)
    if variable is None:
        return bool(np.isfinite([lower, upper]).any())
    low, high = (end[variable.natural].reshape(layout.shape) for end in parameters.support)
    for index in map(tuple, np.argwhere((upper < low) | (lower > high))):
        given = f"{lower[index]:g}"
        if upper[index] > lower[index]:
            given += f" to {upper[index]:g}"
        raise OutsideSupport(
            f"`{layout.entry(index)}` cannot be {given}: that is outside its support, which runs "
            f"from {low[index]:g} to {high[index]:g}."
        )
    fixed = lower[lower == upper]
    fractions = fixed[fixed % 1 > 0]
    if parameters.is_integer(variable) and len(fractions):
        raise ValueError(f"`{layout.name}` is an integer, so it cannot be {fractions[0]:g}.")
    if variable.kind == "simplex":
        possible = (np.maximum(lower, 0).sum(-1) < 1 + SUM_ERROR) & (upper.sum(-1) > 1 - SUM_ERROR)
    elif variable.kind in ("elementwise", "dependent", "circular") or (lower != upper).any():
        possible = np.array(True)
    else:
        # A step toward the centre brings a point on the boundary inside, where `z` is finite.
        natural = parameters.centre.copy()
        natural[variable.natural] += (lower.ravel() - natural[variable.natural]) * (1 - 1e-10)
        back = parameters.natural(parameters.unconstrained(natural), parameters.nothing_fixed())
        possible = np.isclose(back, natural, ROUND_TRIP_ERROR, ROUND_TRIP_ERROR)[variable.natural]
    if not possible.all():
        raise OutsideSupport(
            f"The value given for `{layout.name}` is outside its support, which has the "
            f"constraint: {variable.kind}."
        )
    return bool(((lower > low) | (upper < high)).any())
