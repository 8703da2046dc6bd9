"""Where each continuous outcome's distribution lies, and how widely it spreads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from scipy import special

from pymc_universal._likelihood.functions import BoundFunction
from pymc_universal._likelihood.outcome import Outcome

Link = Literal["identity", "log", "logit"]
LINKS = {"identity": np.positive, "log": np.log, "logit": special.logit}


class SpreadTable(NamedTuple):
    """Arrays of shape (n_values,), with an entry for each outcome.

    Attributes
    ----------
    residual : numpy.ndarray
        The outcome less its location, on the scale on which the distribution has one.
    log_spread : numpy.ndarray
        This falls without limit as the distribution collapses onto its location.
    tail_index : numpy.ndarray
        The power at which the tails fall, or inf if they are lighter than any power.
    censored : numpy.ndarray
        1 if the outcome is censored on the right, -1 if on the left, and otherwise 0.
    """

    residual: np.ndarray
    log_spread: np.ndarray
    tail_index: np.ndarray
    censored: np.ndarray


@dataclass(frozen=True)
class Spreads:
    """The locations and spreads of some observed variables, with any effects at 0.

    Attributes
    ----------
    function : BoundFunction or None
        From `z` and `fixed` to four arrays for each variable. None if no spread has a parameter.
    links : dict
        By variable, the scale on which it has a location. Any other's spread is not known.
    spread_names : frozenset of str
        The free variables that bear on a spread.
    is_shared : bool
        Whether all the outcomes have one spread.
    """

    function: BoundFunction | None
    links: Mapping[str, Link]
    spread_names: frozenset[str]
    is_shared: bool

    def __call__(
        self, outcomes: Sequence[Outcome], z: np.ndarray, fixed: np.ndarray
    ) -> SpreadTable:
        """Evaluate them for some rows of the variables in `links`."""
        assert self.function is not None
        arrays = self.function(z, fixed)
        pieces = []
        for outcome in outcomes:
            first = 4 * list(self.links).index(outcome.name)
            location, spread, *others = (_at(each, outcome) for each in arrays[first : first + 4])
            residual = LINKS[self.links[outcome.name]](outcome.values.ravel()) - location
            pieces.append([residual, np.log(spread), *others])
        return SpreadTable(*np.hstack(pieces))


def _at(array: np.ndarray, outcome: Outcome) -> np.ndarray:
    """Pick some rows from an array that broadcasts against all the variable's outcomes."""
    values = outcome.values
    array = np.moveaxis(np.array(array, ndmin=values.ndim, copy=None), outcome.axes[outcome.own], 0)
    rows = array if len(array) == 1 else array[outcome.columns[0]]
    return np.broadcast_to(rows, values.shape).ravel()
