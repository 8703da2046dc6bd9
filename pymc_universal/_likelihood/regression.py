"""The engine: a likelihood as linear predictors, and a log-density for each row.

    log L(θ) = Σ over rows of f(η_1, ..., η_K; the row's outcomes and covariates)
    η_k = offset_k + design_k @ θ

θ holds the natural values. A shape or a cutpoint is a predictor that is the same in every row.
Many sets of rows, each with its own outcomes and at its own point, are evaluated in one pass, with
exact first and second derivatives.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg

from pymc_universal._likelihood.functions import Code
from pymc_universal._likelihood.natural import NaturalValues
from pymc_universal._likelihood.outcome import Outcome
from pymc_universal._likelihood.tolerances import LEAST_EIGENVALUE, MOST_OUTLYING
from pymc_universal._optimize.problem import Derivatives, Evaluations

ROWS_A_PASS = 16_000  # with more, the arrays outgrow the processor's cache
TILE_COST = 12  # the time that one more tile takes, in rows
#: The relative singular value at which columns are collinear, and a column's least part in that.
COLLINEAR, ALIASED = 1e-14, 1e-3


@dataclass(frozen=True)
class Design:
    """A predictor or a covariate: `offset + matrix @ θ[columns]`.

    Attributes
    ----------
    columns : numpy.ndarray
        The natural values that it reads. Shape (n_columns,).
    offset, matrix : numpy.ndarray or None
        Shapes (n_rows,) and (n_rows, n_columns). None if it is one natural value in every row.
    """

    columns: np.ndarray
    offset: np.ndarray | None = None
    matrix: np.ndarray | None = None


@dataclass(frozen=True)
class RowDensity:
    """One row's log-density, as elementwise code.

    Attributes
    ----------
    with_gradient, with_hessian : Code
        Staged with the covariates and the outcomes, and called with the predictors. The first
        gives the value and each first derivative, and the second adds the second derivatives.
    n_predictors : int
        K.
    pairs : tuple
        The pairs of predictors whose second derivative is not always 0.
    outcome_entries : tuple
        For each outcome that it reads, the column and the entry within a row.
    """

    with_gradient: Code
    with_hessian: Code
    n_predictors: int
    pairs: tuple[tuple[int, int], ...]
    outcome_entries: tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class RowModel:
    """One observed variable: its density, and the designs of its predictors and covariates."""

    density: RowDensity
    whole: Outcome
    designs: tuple[Design, ...]

    @cached_property
    def _row_at(self) -> np.ndarray:
        """The row of the designs, for each place in the graph."""
        places = self.whole.columns[0]
        rows = np.zeros(places.max() + 1, dtype=int)
        rows[places] = np.arange(len(places))
        return rows

    def design_rows(self, columns: Sequence[np.ndarray]) -> np.ndarray | None:
        """Find some rows in the designs. None if they have other covariates than the data's."""
        whole = self.whole
        rows = self._row_at.take(columns[0], mode="clip")
        for i, (column, axis) in enumerate(zip(columns, whole.axes, strict=True)):
            if i not in whole.replaceable and not np.array_equal(
                column, whole.columns[i].take(rows, axis)
            ):
                return None
        return rows


@dataclass(frozen=True)
class Regression:
    """A likelihood whose observed variables each have a `RowModel`."""

    models: tuple[RowModel, ...]
    natural: NaturalValues

    @property
    def _matrices(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each predictor's columns and design matrix."""
        designs = (each for model in self.models for each in model.designs)
        return [(d.columns, np.ones((1, 1)) if d.matrix is None else d.matrix) for d in designs]

    @cached_property
    def _correlations(self) -> np.ndarray:
        """The designs' cross-products, scaled to a diagonal of 1, or 0 for a value not read."""
        squares = np.zeros((self.natural.size, self.natural.size))
        for columns, matrix in self._matrices:
            squares[np.ix_(columns, columns)] += matrix.T @ matrix
        norms = np.sqrt(np.where(squares.diagonal() > 0, squares.diagonal(), 1.0))
        return np.nan_to_num(squares / np.outer(norms, norms))

    @cached_property
    def is_well_conditioned(self) -> bool:
        """Whether Newton's method can lose no direction to rounding error, or to an outlier."""
        for _, matrix in self._matrices:
            sizes = np.abs(matrix)
            is_usual = sizes > sizes.max(axis=0) / MOST_OUTLYING
            if (2 * is_usual.sum(axis=0) <= np.count_nonzero(sizes, axis=0)).any():
                return False
        used = np.unique(np.concatenate([columns for columns, _ in self._matrices]))
        eigenvalues = np.linalg.eigvalsh(self._correlations[np.ix_(used, used)])
        return bool(len(used) and eigenvalues[0] > LEAST_EIGENVALUE * eigenvalues[-1])

    def aliased(self, among: np.ndarray) -> np.ndarray:
        """List the natural values whose columns are combinations of others `among` them."""
        eigenvalues = np.linalg.eigvalsh(self._correlations[np.ix_(among, among)])
        if not len(among) or eigenvalues[0] > LEAST_EIGENVALUE * eigenvalues[-1]:
            return np.zeros(0, dtype=int)
        # Cross-products have half the digits, too few to tell a raw polynomial from collinearity.
        blocks = [matrix @ (columns[:, None] == among) for columns, matrix in self._matrices]
        triangle = np.linalg.qr(np.vstack(blocks), mode="r")
        norms = np.linalg.norm(triangle, axis=0)
        directions = linalg.null_space(triangle / np.where(norms > 0, norms, 1.0), COLLINEAR)
        return among[np.linalg.norm(directions, axis=1) > ALIASED]

    def on(self, subsets: Sequence[Sequence[Outcome]], fixed: np.ndarray) -> "Batch | None":
        """Prepare to evaluate some sets of rows. `fixed` has shape (n_subsets, n_natural)."""
        passes = []
        for model, outcomes in zip(self.models, zip(*subsets, strict=True), strict=True):
            lengths = np.array([len(each.rows) for each in outcomes])
            if not lengths.any():
                continue
            by_column = zip(*(each.columns for each in outcomes), strict=True)
            columns = list(map(np.concatenate, by_column, model.whole.axes))
            if (rows := model.design_rows(columns)) is None:
                return None
            entries = [
                np.moveaxis(columns[i], model.whole.axes[i], 0).reshape(len(rows), -1)[:, entry]
                for i, entry in model.density.outcome_entries
            ]
            tiles = _tiles(lengths)
            step = max(ROWS_A_PASS // tiles[0].shape[1], 1)
            for first in range(0, len(tiles[0]), step):
                some = (each[first : first + step] for each in tiles)
                passes.append(_Pass(model, rows, entries, *some))
        return Batch(passes, self.natural.given(fixed))


def _tiles(lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Cut consecutive subsets into tiles of one width.

    Return each tile's rows, a mask of those that are not padding, and each tile's subset. The
    first two have shape (n_tiles, width).

    Validity: a tile is padded with its own first row. Rows are gathered, never masked, so no
    outcome of another subset reaches its value.
    """
    widths = np.ceil(lengths.max() / np.array([1, 2, 3, 4, 6, 8, 12, 16, 24, 32])).astype(int)
    counts = -(-lengths // widths[:, None])
    best = np.argmin(counts.sum(axis=1) * (widths + TILE_COST))
    width, counts = widths[best], counts[best]
    owner = np.arange(len(lengths)).repeat(counts)
    within = width * (np.arange(len(owner)) - (counts.cumsum() - counts)[owner])
    is_real = within[:, None] + np.arange(width) < lengths[owner, None]
    first = (lengths.cumsum() - lengths)[owner] + within
    return first[:, None] + np.arange(width) * is_real, is_real, owner


class _Pass:
    """Some tiles of one observed variable, which are evaluated at once."""

    def __init__(
        self,
        model: RowModel,
        design_rows: np.ndarray,
        outcomes: list[np.ndarray],
        tiles: np.ndarray,
        is_real: np.ndarray,
        owner: np.ndarray,
    ) -> None:
        self.density = model.density
        self.owner = owner
        self.weights = 1.0 * is_real
        self.starts = np.flatnonzero(np.diff(owner, prepend=-1))
        self.subsets = owner[self.starts]
        rows = design_rows[tiles]
        count = model.density.n_predictors
        self.designs = model.designs[:count]
        self.offsets = [_gathered(each.offset, rows) for each in self.designs]
        self.matrices = [_gathered(each.matrix, rows) for each in self.designs]
        covariates = [_gathered(each.offset, rows) for each in model.designs[count:]]
        self.data = [*covariates, *(each[tiles].astype(float) for each in outcomes)]

    @cached_property
    def _with_gradient(self) -> Any:
        return self.density.with_gradient.stage(*self.data)

    @cached_property
    def _with_hessian(self) -> Any:
        return self.density.with_hessian.stage(*self.data)

    def _predictors(self, natural: np.ndarray) -> list[np.ndarray]:
        """Return each predictor, with shape (n_tiles, width), or (n_tiles, 1) if rows share it."""
        natural = natural[self.owner]
        predictors = []
        for design, offset, matrix in zip(self.designs, self.offsets, self.matrices, strict=True):
            own = natural[:, design.columns]
            predictors.append(own if matrix is None else offset + (matrix @ own[..., None])[..., 0])
        return predictors

    def _summed(self, terms: np.ndarray, k: int | None, m: int | None = None) -> np.ndarray:
        """Sum terms times the designs of up to two predictors. Shape (n_subsets, p_k, p_m)."""
        left, right = (None if i is None else self.matrices[i] for i in (k, m))
        weighted = (terms * self.weights)[:, None, :]
        if left is None:
            sums = weighted.sum(axis=2, keepdims=True) if right is None else weighted @ right
        else:
            sums = (weighted @ left).mT if right is None else (left.mT * weighted) @ right
        return sums if len(sums) == len(self.starts) else np.add.reduceat(sums, self.starts)

    def add_to(
        self,
        natural: np.ndarray,
        values: np.ndarray,
        gradients: np.ndarray,
        hessians: np.ndarray | None = None,
    ) -> None:
        """Add these tiles' share to each subset's value and derivatives in the natural values."""
        code = self._with_gradient if hessians is None else self._with_hessian
        terms, *derivatives = code(*self._predictors(natural))
        subsets = self.subsets
        values[subsets] += self._summed(terms, None)[:, 0, 0]
        for k, design in enumerate(self.designs):
            gradients[subsets[:, None], design.columns] += self._summed(derivatives[k], k)[..., 0]
        if hessians is None:
            return
        for (k, m), second in zip(
            self.density.pairs, derivatives[len(self.designs) :], strict=True
        ):
            block = self._summed(second, k, m)
            first, other = self.designs[k].columns, self.designs[m].columns
            hessians[subsets[:, None, None], first[:, None], other] += block
            if k != m:
                hessians[subsets[:, None, None], other[:, None], first] += block.mT


def _gathered(array: np.ndarray | None, rows: np.ndarray) -> Any:
    return None if array is None else array.take(rows, axis=0)


@dataclass(frozen=True)
class Batch:
    """The log-likelihoods of some sets of rows. Points have shape (n_subsets, n_params)."""

    passes: Sequence[_Pass]
    natural: Any

    def _evaluate(self, natural: np.ndarray, *hessians: np.ndarray) -> Evaluations:
        values = np.zeros(len(natural))
        gradients = np.zeros(natural.shape)
        for each in self.passes:
            each.add_to(natural, values, gradients, *hessians)
        return np.where(values < math.inf, values, -math.inf), gradients

    @np.errstate(all="ignore")
    def __call__(self, points: np.ndarray) -> Evaluations:
        """Return each subset's value at its own point, and the gradient."""
        at = self.natural(points)
        values, gradients = self._evaluate(at.values)
        return values, at.gradients(gradients)

    @np.errstate(all="ignore")
    def derivatives(self, points: np.ndarray) -> Derivatives:
        """Return the Hessians too."""
        at = self.natural(points)
        hessians = np.zeros((*at.values.shape, at.values.shape[1]))
        values, gradients = self._evaluate(at.values, hessians)
        return values, at.gradients(gradients), at.hessians(gradients, hessians)
