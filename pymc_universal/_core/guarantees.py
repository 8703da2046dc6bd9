"""How far a result's error rate is guaranteed."""

from collections.abc import Iterable
from typing import Literal, get_args

#: From the strongest to the weakest. docs/guarantee.md says what each means.
Guarantee = Literal["proved", "searched", "asymptotic", "none"]


def weakest(guarantees: Iterable[Guarantee]) -> Guarantee:
    """Return the guarantee of a result that is built from others."""
    return max(guarantees, key=get_args(Guarantee).index)


def asymptotic_fact(guarantee: Guarantee) -> tuple[str, str]:
    """Warn in print of a guarantee that does not hold at every sample size."""
    words = "Asymptotic only. With few rows or very skewed data, the error rate can exceed α."
    return "Guarantee", words if guarantee == "asymptotic" else ""
