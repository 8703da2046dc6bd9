"""Numbers and names, written for a reader."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

from pymc_universal._core import evalues


def listed(items: Sequence[Any], limit: int = 12) -> str:
    """Join names for a message, leaving out the tail of a long list."""
    shown = ", ".join(str(item) for item in items[:limit])
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit} more"


def from_log(log_value: float) -> str:
    """Write a number that may be too large or too small for a float."""
    if abs(log_value) < 600 or not math.isfinite(log_value):
        return f"{evalues.exp(log_value):.3g}"
    exponent, fraction = divmod(log_value / math.log(10), 1)
    return f"{10**fraction:.3g}e{exponent:+.0f}"


def plural(number: int, noun: str) -> str:
    """Count things in words."""
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def shown(value: Any) -> str:
    """Write an argument for a message, leaving out the rest of a long one."""
    return textwrap.shorten(repr(value)[:1000], 200, placeholder=" …")
