"""Checks and conversions for the arguments that entry points share."""

import math
import numbers
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

from pymc_universal._core.text import shown

Seed = int | np.integer | np.random.Generator | None


def proportion(name: str, value: Any) -> float:
    """Return `value` if it is a number strictly between 0 and 1."""
    if not isinstance(value, numbers.Real):
        raise TypeError(f"`{name}` must be a number between 0 and 1, not {shown(value)}.")
    if not 0 < float(value) < 1:
        raise ValueError(f"`{name}` must be strictly between 0 and 1, not {value}.")
    return float(value)


def finite(name: str, value: Any) -> float:
    """Return `value` if it is a finite number."""
    if not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise ValueError(f"`{name}` must be a finite number, not {shown(value)}.")
    return float(value)


def positive(name: str, value: Any) -> float:
    """Return `value` if it is a finite number above 0."""
    if not finite(name, value) > 0:
        raise ValueError(f"`{name}` must be positive, not {value}.")
    return float(value)


def flag(name: str, value: Any) -> bool:
    """Return `value` if it is True or False."""
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"`{name}` must be True or False, not {shown(value)}.")
    return bool(value)


def count(name: str, value: Any, minimum: int = 1) -> int:
    """Return `value` if it is a whole number of at least `minimum`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"`{name}` must be a whole number, not {shown(value)}.")
    if int(value) < minimum:
        raise ValueError(f"`{name}` must be at least {minimum}, not {value}.")
    return int(value)


def choice(name: str, value: Any, options: Collection[str]) -> Any:
    """Return `value` if it is among some names, or what it maps to if they are a dict."""
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"`{name}` must be one of {', '.join(options)}, not {shown(value)}.")
    return options[value] if isinstance(options, Mapping) else value


def seed(random_seed: Seed) -> int:
    """Return one integer that reproduces a run, drawing it if none is given."""
    if random_seed is None or isinstance(random_seed, np.random.Generator):
        return int(np.random.default_rng(random_seed).integers(2**63))
    return count("random_seed", random_seed, minimum=0)


def floats(name: str, value: Any) -> np.ndarray:
    """Convert lists, pandas objects and masked arrays to floats, with NaN where missing."""
    try:
        if isinstance(value, np.ma.MaskedArray):
            return np.ma.filled(value.astype(float), np.nan)
        array = np.asarray(value)
        if array.dtype == object:
            return np.where(pd.isna(array), np.nan, array).astype(float)
        return array.astype(float, casting="same_kind")
    except (TypeError, ValueError):
        raise TypeError(
            f"{name} must be a number or an array of numbers, not {shown(value)}."
        ) from None
