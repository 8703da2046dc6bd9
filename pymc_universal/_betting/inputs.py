"""Reading the observations and the arguments of a method that has no model."""

from typing import Any

import numpy as np

from pymc_universal._betting.families import Family
from pymc_universal._core import arguments, ordering
from pymc_universal._core.streams import Stream
from pymc_universal._core.text import shown

#: For each alternative, the sides to bet on and the null's relation.
ALTERNATIVES = {"two-sided": ((1, -1), "="), "greater": ((1,), "≤"), "less": ((-1,), "≥")}
SIDES = {1: "up", -1: "down"}  # their names in a stream's state


def observations(x: Any, name: str, may_be_empty: bool = False) -> np.ndarray:
    """Read one column of finite numbers."""
    values = arguments.floats(f"`{name}`", x)
    if values.ndim != 1 and values.shape[1:] != (1,):
        raise ValueError(
            f"`{name}` must be one column of observations, but has shape {values.shape}."
        )
    values = values.ravel()
    if not (len(values) or may_be_empty):
        raise ValueError(f"`{name}` is empty.")
    if not np.isfinite(values).all():
        at = np.isfinite(values).argmin()
        cause = "is missing" if np.isnan(values[at]) else "is infinite"
        raise ValueError(
            f"`{name}` has the value {values[at]} at position {at}: row {at} {cause}. Drop it."
        )
    return values


def sample(x: Any, family: Family, name: str = "x", may_be_empty: bool = False) -> np.ndarray:
    """Read observations, and check them against a family."""
    _check_family(family)
    values = observations(x, name, may_be_empty)
    if len(outside := np.flatnonzero(family._outside(values))):
        at = outside[0]
        raise ValueError(
            f"`{name}` has the value {values[at]} at position {at}, outside {family}. Correct row "
            f"{at}, or start again with wider bounds."
        )
    return values


def settings_of(function: str, alpha: Any, family: Family | None = None) -> dict[str, Any]:
    """Describe a call for its stream, under keys that are part of the file format."""
    settings = {"function": function, "alpha": arguments.proportion("alpha", alpha)}
    if family is None:
        return settings
    _check_family(family)
    return settings | {"family": family._identity, "asymptotic": not family._is_exact}


def _check_family(family: Any) -> None:
    if not isinstance(family, Family):
        raise TypeError(
            "`family` must be one such as `Bounded(0, 1)` or `MomentBound(2, 100)`, "
            f"not {shown(family)}."
        )


def check_order(values: np.ndarray, name: str = "x") -> None:
    """Refuse observations that were sorted."""
    if len(values) and ordering.sorted_rows(values):
        raise ValueError(ordering.refusal(name))


def new_rows(values: np.ndarray, stream: Stream) -> np.ndarray:
    """Leave out the rows that a stream has seen, and check the rest against its population."""
    values = values[stream.n_old(values, "x") :]
    check_order(values)
    size = stream.settings["population_size"]
    count = stream.count + len(values)
    if size is not None and count > size:
        raise ValueError(
            f"There are {count:,} rows, but `population_size` is {size:,}. Each member of the "
            "population can be drawn only once."
        )
    return values


def population(size: Any) -> dict[str, Any]:
    """Read the `population_size` argument, as a setting."""
    return {"population_size": None if size is None else arguments.count("population_size", size)}
