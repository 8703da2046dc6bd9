"""An observed variable's rows, as arrays."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class Outcome:
    """An observed variable, or some of its rows.

    Attributes
    ----------
    name : str
        The user's name for it.
    columns : tuple of numpy.ndarray
        The arrays that its term reads row by row. The first holds the rows' places in the graph.
    axes : tuple of int
        The row axis of each.
    own : int
        Which column holds the outcomes.
    rows : numpy.ndarray
        The user's number for each row.
    length : int
        How many rows the user has, missing ones included.
    row_shape : tuple of int
        The shape of one row's terms: empty unless a row holds several independent outcomes.
    components : int
        The number of mixture components, whose offsets are the last column; otherwise 0.
    continuous : numpy.ndarray
        Marks the outcomes at which the term is a density, not a probability.
    manifold : str
        The surface on which that density lies, such as "simplex"; empty for the whole space.
    trials : int or None
        For binomial and multinomial counts, the column that holds the number of trials. For
        Poisson counts that are to be divided, that of each row's share of its exposure.
    n_bandwidths : int
        How many bandwidths it takes: 0 unless it is smoothed.
    min_bandwidth : float
        The smallest of them, below which the density has no detail.
    labels : tuple of int
        The columns that are only used as indices, so that their values are names and not numbers.
    companions : tuple of int
        The columns that a hand-written density reads as part of the outcome, such as an event flag.
    """

    name: str
    columns: tuple[np.ndarray, ...]
    axes: tuple[int, ...]
    own: int
    rows: np.ndarray
    length: int
    row_shape: tuple[int, ...]
    components: int
    continuous: np.ndarray
    manifold: str
    trials: int | None
    n_bandwidths: int
    min_bandwidth: float = 0.0
    labels: tuple[int, ...] = ()
    companions: tuple[int, ...] = ()

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def values(self) -> np.ndarray:
        """The outcomes, with rows along the first axis."""
        return self.column(self.own)

    def column(self, position: int) -> np.ndarray:
        """Return one of the arrays, with rows along the first axis."""
        column = self.columns[position]
        axis = self.axes[position]
        return np.moveaxis(column, axis, 0) if axis else column

    @property
    def first_values(self) -> np.ndarray:
        """The first outcome of each row."""
        return self.values.reshape(len(self), -1)[:, 0]

    @property
    def term_values(self) -> np.ndarray:
        """The outcomes as floats, with shape (n_terms, n_values)."""
        size = math.prod(self.values.shape[1 + len(self.row_shape) :])
        return self.values.reshape(-1, size).astype(float)

    @property
    def covariate_columns(self) -> list[int]:
        """The positions in `columns` of the other row-by-row inputs."""
        last = len(self.columns) - bool(self.components)
        return [i for i in range(1, last) if i != self.own and self.columns[i].size]

    @property
    def replaceable(self) -> tuple[int, ...]:
        """The columns that hold outcomes, trials or a mixture's offsets, and not covariates."""
        trials = () if self.trials is None else (self.trials,)
        offsets = (len(self.columns) - 1,) if self.components else ()
        return (self.own, *trials, *offsets)

    def covariates(self) -> np.ndarray:
        """Return the other row-by-row inputs, with shape (n_rows, n_covariates)."""
        arrays = [self.column(i).reshape(len(self), -1) for i in self.covariate_columns]
        return np.hstack([np.zeros((len(self), 0)), *arrays])

    def take(self, places: np.ndarray) -> "Outcome":
        """Keep the rows at these places, which may repeat."""
        pairs = zip(self.columns, self.axes, strict=True)
        columns = tuple(column.take(places, axis) for column, axis in pairs)
        rows, continuous = self.rows[places], self.continuous[places]
        return replace(self, columns=columns, rows=rows, continuous=continuous)

    def with_column(self, position: int, values: np.ndarray) -> "Outcome":
        """Replace a column by an array that has rows along its first axis."""
        columns = list(self.columns)
        moved = np.moveaxis(values, 0, self.axes[position])
        columns[position] = np.array(moved, dtype=columns[position].dtype, order="C")
        return replace(self, columns=tuple(columns))


def flat_values(outcomes: Sequence[Outcome]) -> np.ndarray:
    """Return the outcomes of some rows, in the order of their terms."""
    return np.concatenate([outcome.values.ravel() for outcome in outcomes]).astype(float)


def with_values(outcomes: Sequence[Outcome], values: np.ndarray) -> tuple[Outcome, ...]:
    """Replace those outcomes."""
    pieces = np.split(values, np.cumsum([outcome.values.size for outcome in outcomes])[:-1])
    pairs = zip(outcomes, pieces, strict=True)
    return tuple(o.with_column(o.own, piece.reshape(o.values.shape)) for o, piece in pairs)
