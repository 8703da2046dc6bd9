"""Numbers and names, written for a reader."""

import math
import textwrap
from collections.abc import Mapping, Sequence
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


def coverage(alpha: float) -> str:
    """Write one minus a level as a percentage."""
    return f"{100 * (1 - alpha):g}%"


def estimate_fact(estimate: Mapping[str, float] | None, source: str = "") -> tuple[str, str]:
    """Put an estimate in words."""
    entries = listed([f"{name} = {value:.4g}" for name, value in (estimate or {}).items()])
    text = f"{entries} ({source})" if entries and source else entries
    causes = why_no_estimate(estimate or {})
    return "Estimate", f"{text}. {causes}" if causes else text


def why_no_estimate(estimate: Mapping[str, float]) -> str:
    """Give the cause of each estimate that is NaN or infinite. That is empty if none is."""
    unknown = [name for name, value in estimate.items() if math.isnan(value)]
    infinite = [name for name, value in estimate.items() if math.isinf(value)]
    causes = []
    if unknown:
        causes.append(
            f"The data do not identify {listed(unknown)}: many values fit equally well, as with an "
            "empty cell or collinear columns."
        )
    if infinite:
        causes.append(
            f"The likelihood keeps rising toward an infinite {listed(infinite)}, as under "
            "separation, in a cell of zeros, or where a limiting distribution fits best."
        )
    return " ".join(causes)


def p_value_text(p_value: float) -> str:
    """Write a p-value that may have underflowed."""
    return f"{p_value:.3g}" if p_value > 1e-300 else "< 1e-300"


def widened_fact(reason: str | None) -> tuple[str, str]:
    """Say why an exact result was widened to the sandwich's."""
    return "Widened", f"To the sandwich's, since {reason}." if reason else ""


def widened_entries(reasons: Mapping[str, str]) -> tuple[str, str]:
    """Name the intervals that were widened, and give the reason for the first."""
    if not reasons:
        return widened_fact(None)
    first, reason = next(iter(reasons.items()))
    whose = f"for {first}, " if len(reasons) > 1 else ""
    return widened_fact(f"{whose}{reason}. That applies to {listed(list(reasons))}")
