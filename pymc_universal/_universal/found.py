"""What each of the tests that `universal_test` chooses among must supply."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from pymc_universal._fit.denominator.supremum import Supremum
from pymc_universal._split.method import Map, in_turn


@dataclass(frozen=True)
class Found:
    """A test's evidence.

    Attributes
    ----------
    log_e_value : float
        Against the whole null.
    at : callable
        From the natural values of one member, to the log e-value against it, which is no lower.
    fits : sequence of Supremum
        The maximisations that were made.
    """

    log_e_value: float
    at: Callable[[np.ndarray], float]
    fits: Sequence[Supremum] = ()


class Test(Protocol):
    """A test that has yet to be run, in a form that can be sent to a worker."""

    @property
    def method(self) -> str:
        """Its name, in words."""

    @property
    def units(self) -> str:
        """What it divides, if not independent rows."""

    @property
    def maximum(self) -> str:
        """Whether its infimum is "proved" or "searched"; empty if the null's likelihood decides."""

    def run(self, for_each: Map = in_turn) -> Found:
        """Find the e-value."""
