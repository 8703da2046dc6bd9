"""The compiled likelihood: its value and gradient for any parameters on any set of units.

This is the seam between the model and the statistics. It holds arrays and kernels only, so it
can be sent to another process.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pymc_universal._model.parameters import Parameters
from pymc_universal._model.program import Bound, Staged
from pymc_universal._numerics.problem import Box, Problem


@dataclass(frozen=True)
class Outcome:
    """An observed variable, or some of its rows.

    Attributes
    ----------
    name : str
        The user's name for it.
    columns : tuple of numpy.ndarray
        The arrays that its term reads row by row. The first holds the row numbers.
    axes : tuple of int
        The row axis of each.
    own : int
        Which column holds the outcomes.
    cells : tuple of int
        The shape of one row's terms: empty unless a row holds several independent outcomes.
    components : int
        The number of mixture components, whose offsets are the last column; otherwise 0.
    continuous : numpy.ndarray
        Marks the outcomes at which the term is a density, not a probability.
    manifold : str
        The surface on which that density lies, such as "simplex"; empty for the whole space.
    blur : float
        The smoothing bandwidth, below which the density has no detail; otherwise 0.
    """

    name: str
    columns: tuple[np.ndarray, ...]
    axes: tuple[int, ...]
    own: int
    cells: tuple[int, ...]
    components: int
    continuous: np.ndarray
    manifold: str
    blur: float = 0.0

    def __len__(self) -> int:
        return len(self.columns[0])

    @property
    def values(self) -> np.ndarray:
        """The outcomes, with rows along the first axis."""
        return np.moveaxis(self.columns[self.own], self.axes[self.own], 0)

    @property
    def cell_values(self) -> np.ndarray:
        """The outcomes as floats, with one line for each term."""
        size = math.prod(self.values.shape[1 + len(self.cells) :])
        return self.values.reshape(-1, size).astype(float)

    def covariates(self) -> np.ndarray:
        """Return the other row-by-row inputs, one a column."""
        last = len(self.columns) - bool(self.components)
        arrays = [
            np.moveaxis(self.columns[i], self.axes[i], 0).reshape(len(self), -1)
            for i in range(1, last)
            if i != self.own and self.columns[i].size
        ]
        return np.hstack([np.zeros((len(self), 0)), *arrays])

    def take(self, rows: np.ndarray) -> "Outcome":
        """Keep these rows, which may repeat."""
        pairs = zip(self.columns, self.axes, strict=True)
        columns = tuple(column.take(rows, axis) for column, axis in pairs)
        return replace(self, columns=columns, continuous=self.continuous[rows])

    def with_column(self, position: int, values: np.ndarray) -> "Outcome":
        """Replace a column by an array that has rows along its first axis."""
        columns = list(self.columns)
        moved = np.moveaxis(values, 0, self.axes[position])
        columns[position] = np.array(moved, dtype=columns[position].dtype, order="C")
        return replace(self, columns=tuple(columns))


@dataclass(frozen=True)
class Likelihood:
    """A model's log-likelihood, with the data that it had when it was bound.

    Attributes
    ----------
    parameters : Parameters
        The free variables.
    outcomes : tuple of Outcome
        The observed variables.
    starts : tuple of int
        The number of each variable's first unit. Variables that share rows share units.
    one_peak : bool
        Whether every local maximum is known to be the global one.
    support_moves : bool
        Whether the parameters decide which outcomes are possible.
    """

    parameters: Parameters
    outcomes: tuple[Outcome, ...]
    starts: tuple[int, ...]
    one_peak: bool
    support_moves: bool
    density: Bound
    violation: Bound

    @property
    def blocks(self) -> list[range]:
        """The units of each set of variables that share rows."""
        spans = zip(self.starts, self.outcomes, strict=True)
        return [range(a, b) for a, b in sorted({(at, at + len(seen)) for at, seen in spans})]

    @property
    def n_units(self) -> int:
        """The number of units."""
        return self.blocks[-1].stop

    def on(self, units: np.ndarray | None = None) -> "Subset":
        """Restrict to the given units, in increasing order; by default, take them all."""
        if units is None:
            return Subset(self, self.outcomes, self.parameters.unpinned())
        outcomes = []
        for start, outcome in zip(self.starts, self.outcomes, strict=True):
            first, last = np.searchsorted(units, [start, start + len(outcome)])
            outcomes.append(outcome.take(units[first:last] - start))
        return Subset(self, tuple(outcomes), self.parameters.unpinned())


@dataclass(frozen=True)
class Subset:
    """The log-likelihood of some units, which holds no outcome of any other unit."""

    likelihood: Likelihood
    outcomes: tuple[Outcome, ...]
    pinned: np.ndarray

    @cached_property
    def _columns(self) -> list[np.ndarray]:
        return [column for outcome in self.outcomes for column in outcome.columns]

    @cached_property
    def _outputs(self) -> Staged:
        return self.likelihood.density.stage(self.pinned, *self._columns)

    @property
    def size(self) -> int:
        """The number of rows of the longest variable."""
        return max(len(outcome) for outcome in self.outcomes)

    @np.errstate(all="ignore")
    def __call__(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the log-likelihood, less a bound on its rounding error, and the gradient."""
        try:
            outputs = self._outputs(z)
        except np.linalg.LinAlgError:
            return -math.inf, np.full(len(z), np.nan)
        value = float(outputs[0])
        return (value if value < math.inf else -math.inf), outputs[1]

    @np.errstate(all="ignore")
    def rounding_error(self, z: np.ndarray) -> float:
        """Return the bound that a call subtracts."""
        return float(self._outputs(z)[2])

    @np.errstate(all="ignore")
    def terms(self, z: np.ndarray) -> list[np.ndarray]:
        """Return each variable's log-densities, with rows along the first axis."""
        return list(self._outputs(z)[3 : 3 + len(self.outcomes)])

    @np.errstate(all="ignore")
    def components(self, z: np.ndarray) -> list[np.ndarray]:
        """Return each mixture's weighted log-densities: a line a term, a column a component."""
        arrays = self._outputs(z)[3 + len(self.outcomes) :]
        return [array.reshape(-1, array.shape[-1]) for array in arrays]

    @property
    def mixtures(self) -> list[Outcome]:
        """The variables that are mixtures."""
        return [outcome for outcome in self.outcomes if outcome.components]

    def violation(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        """Return minus the distance from where the likelihood is positive, and its gradient."""
        support, arguments, gradient, _ = self.likelihood.violation(z, self.pinned, *self._columns)
        return -float(support + arguments), -gradient

    def is_distribution(self, z: np.ndarray) -> bool:
        """Tell whether every distribution's arguments are in range."""
        return not self.likelihood.violation(z, self.pinned, *self._columns)[1] > 0

    def is_impossible(self, z: np.ndarray) -> bool:
        """Tell whether the likelihood is 0 at `z` for a reason that no parameter can change."""
        fixed = self.likelihood.violation(z, self.pinned, *self._columns)[3]
        return bool(fixed > 0) and self(z)[0] == -math.inf

    def problem(self, box: Box) -> Problem:
        """Pose the maximisation within `box`."""
        return Problem(self, box, self.violation, self.likelihood.support_moves)

    def pin(self, pinned: np.ndarray) -> "Subset":
        """Override some natural values."""
        return replace(self, pinned=pinned)

    def sample(self, size: int, rng: np.random.Generator) -> "Subset":
        """Keep up to `size` random rows of each variable."""
        chosen = (rng.choice(len(o), min(size, len(o)), replace=False) for o in self.outcomes)
        outcomes = tuple(o.take(rows) for o, rows in zip(self.outcomes, chosen, strict=True))
        return replace(self, outcomes=outcomes)

    def assigned(self, masks: Sequence[np.ndarray]) -> "Subset":
        """Let each mixture's terms use only some components: a line a term, a column each."""
        remaining = iter(masks)
        outcomes = []
        for outcome in self.outcomes:
            if outcome.components:
                allowed = next(remaining).reshape(len(outcome), *outcome.cells, -1)
                outcome = outcome.with_column(-1, np.where(allowed, 0.0, -np.inf))
            outcomes.append(outcome)
        return replace(self, outcomes=tuple(outcomes))
