"""Each row's law and scores at any member of a regression, from the engine's own density."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from pymc_universal._exact.regression.nodes import Nodes
from pymc_universal._exact.regression.supports import Support
from pymc_universal._exact.tolerances import MASS_ERROR
from pymc_universal._likelihood.outcome import Outcome
from pymc_universal._likelihood.regression import RowModel

#: Errors of mass: of a row, that is aimed for, and of all the rows, that makes the grid finer.
SETTLED, TOO_COARSE = 1e-9, 2e-5
MAX_REFINEMENTS, FINEST = 30, 3
PROBED_ROWS = 8


@dataclass(frozen=True)
class Rows:
    """The rows of one observed variable.

    Attributes
    ----------
    rows : numpy.ndarray
        Their places in the model's designs. Shape (n_rows,).
    data : list
        What the density reads of them, each with shape (n_rows,). The outcome is None.
    y : numpy.ndarray
        The observed outcomes.
    sources : numpy.ndarray
        For each row of the data, the one here that has its law. Shape (n_outcomes,).
    """

    model: RowModel
    rows: np.ndarray
    data: Sequence[np.ndarray | None]
    y: np.ndarray
    sources: np.ndarray

    @classmethod
    def of(cls, model: RowModel, outcome: Outcome) -> Self | None:
        """Gather the rows, if each has one outcome."""
        rows = model.design_rows(outcome.columns)
        entries = model.density.outcome_entries
        if rows is None or outcome.values.size != len(outcome) or any(at for _, at in entries):
            return None
        data: list[Any] = [d.offset[rows] for d in model.designs[model.density.n_predictors :]]  # type: ignore[index]
        for column, _ in entries:
            values = np.broadcast_to(outcome.columns[column].ravel(), len(rows))
            data.append(None if column == outcome.own else values.astype(float))
        return cls(model, rows, data, outcome.values.ravel().astype(float), np.arange(len(rows)))

    def taken(self, kept: np.ndarray) -> Self:
        """Keep the rows at some places, which may repeat."""
        data = [None if each is None else each[kept] for each in self.data]
        sources = np.arange(len(kept))
        return replace(self, rows=self.rows[kept], data=data, y=self.y[kept], sources=sources)

    def with_data(self, place: int, values: np.ndarray) -> Self:
        """Replace one of the arrays that the density reads."""
        return replace(self, data=[*self.data[:place], values, *self.data[place + 1 :]])

    @cached_property
    def distinct(self) -> Self:
        """One row of each set that has the same covariates, and so the same law."""
        columns = [np.zeros(len(self.y)), *(each for each in self.data if each is not None)]
        columns += [part for _, *design in self._designs for part in design if part is not None]
        _, kept, sources = np.unique(
            np.column_stack(columns), axis=0, return_index=True, return_inverse=True
        )
        return replace(self.taken(kept), sources=sources.ravel())

    @cached_property
    def counts(self) -> np.ndarray:
        """The rows of the data that each stands for. Shape (n_rows,)."""
        return np.bincount(self.sources)

    @cached_property
    def _designs(self) -> list[tuple[np.ndarray, np.ndarray | None, np.ndarray | None]]:
        designs = self.model.designs[: self.model.density.n_predictors]
        return [
            (each.columns, None, None)
            if each.offset is None or each.matrix is None
            else (each.columns, each.offset[self.rows], each.matrix[self.rows])
            for each in designs
        ]

    def predictors(self, natural: np.ndarray) -> list[np.ndarray]:
        """Return each predictor, with shape (n_rows,), or (1,) if the rows share it."""
        return [
            natural[columns] if matrix is None else offset + matrix @ natural[columns]
            for columns, offset, matrix in self._designs
        ]

    def slopes(self, frame: np.ndarray) -> np.ndarray:
        """Return the predictors' slopes along some axes. Shape (n_predictors, n_rows, n_axes)."""
        shape = len(self.y), frame.shape[1]
        return np.array(
            [
                np.broadcast_to(
                    frame[columns] if matrix is None else matrix @ frame[columns], shape
                )
                for columns, _, matrix in self._designs
            ]
        )

    @cached_property
    def observed(self) -> "Density":
        """The density of the observed outcomes."""
        return Density(self, self.y, np.ones(len(self.y), dtype=int))

    def observed_totals(self, predictors: Sequence[np.ndarray]) -> tuple[float, np.ndarray]:
        """From the distinct rows' predictors, return the log-likelihood and their summed scores."""
        sources = self.distinct.sources
        logs, scores = self.observed([p if len(p) == 1 else p[sources] for p in predictors])
        return float(logs.sum()), np.array([np.bincount(sources, each) for each in scores])

    def log_densities(self, y: np.ndarray, natural: np.ndarray) -> np.ndarray:
        """Return the log-density of another outcome for each row."""
        return Density(self, y, np.ones(len(y), dtype=int))(self.predictors(natural))[0]

    def __getstate__(self) -> dict[str, Any]:
        # What was staged holds closures, and is made again where it is needed.
        return {name: getattr(self, name) for name in ("model", "rows", "data", "y", "sources")}


class Density:
    """The density of some rows at several outcomes for each, which lie one row after another."""

    @np.errstate(all="ignore")
    def __init__(self, rows: Rows, y: np.ndarray, sizes: np.ndarray) -> None:
        self._sizes, self._n_nodes = sizes, len(y)
        data = [(y if each is None else each.repeat(sizes))[None] for each in rows.data]
        self._staged = rows.model.density.with_gradient.stage(*data)

    @np.errstate(all="ignore")
    def __call__(self, predictors: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Return the log-densities, and the scores with shape (n_predictors, n_nodes)."""
        repeated = [(p if len(p) == 1 else p.repeat(self._sizes))[None] for p in predictors]
        table = np.empty((1 + len(predictors), self._n_nodes))
        for line, values in zip(table, self._staged(*repeated), strict=True):
            line[:] = np.ravel(values)
        is_usable = np.isfinite(table).all(axis=0)
        if not is_usable.all():
            table[:, ~is_usable] = 0
            table[0, ~is_usable] = -np.inf
        return table[0], table[1:]


@dataclass(frozen=True)
class Law:
    """The law of some rows at one member.

    Attributes
    ----------
    log_chances : numpy.ndarray
        Those of the nodes, which sum to 1 in each row. Shape (n_nodes,).
    scores : numpy.ndarray
        The slopes of each node's log-density along the predictors. Shape (n_predictors, n_nodes).
    errors : numpy.ndarray
        How far each row's mass was from 1. Shape (n_rows,).
    """

    quadrature: "Quadrature"
    log_chances: np.ndarray
    scores: np.ndarray
    errors: np.ndarray

    @property
    def nodes(self) -> Nodes:
        """The nodes."""
        return self.quadrature.nodes

    @cached_property
    def _chances(self) -> np.ndarray:
        return np.exp(self.log_chances)

    def mean(self, values: np.ndarray) -> np.ndarray:
        """Return each row's mean of some values. From shape (..., n_nodes) to (..., n_rows)."""
        return np.add.reduceat(self._chances * values, self.nodes.starts, axis=-1)

    def total(self, values: np.ndarray) -> np.ndarray:
        """Return that mean times the number of rows that each stands for."""
        return self.mean(values) * self.quadrature.rows.counts

    @property
    def lost(self) -> float:
        """The mass that the nodes miss, over all the rows of the data."""
        return float(self.errors @ self.quadrature.rows.counts)

    def combined(self, weights: np.ndarray) -> np.ndarray:
        """Weight the scores. From shape (n_predictors, n_rows) to (n_nodes,)."""
        return np.einsum("kn,kn->n", weights.repeat(self.nodes.sizes, axis=1), self.scores)

    def draw(self, uniforms: np.ndarray) -> np.ndarray:
        """Draw sets of outcomes from nearly this law. The shapes are (n_draws, n_outcomes)."""
        sources = self.quadrature.rows.sources
        return self.nodes.draw(self._chances[None], np.zeros(len(uniforms)), uniforms, sources)[0]

    @cached_property
    def information(self) -> np.ndarray:
        """Each row's Fisher information. Shape (n_predictors, n_predictors, n_rows)."""
        return self.mean(self.scores[:, None] * self.scores)


@dataclass(frozen=True)
class Quadrature:
    """Some rows, and nodes that suit some of their laws.

    Attributes
    ----------
    settled : float
        The error of a row's mass, up to which its nodes stay where they are.
    """

    rows: Rows
    nodes: Nodes
    settled: float = SETTLED

    @cached_property
    def _density(self) -> Density:
        return Density(self.rows, self.nodes.outcomes[0], self.nodes.sizes)

    @np.errstate(all="ignore")
    def on_these_nodes(self, predictors: Sequence[np.ndarray]) -> Law:
        """Evaluate the law, however well the nodes suit it."""
        nodes = self.nodes
        logs, scores = self._density(predictors)
        logs = logs + nodes.outcomes[1]
        tops = np.maximum(np.maximum.reduceat(logs, nodes.starts), -1e300)
        totals = np.add.reduceat(np.exp(logs - tops.repeat(nodes.sizes)), nodes.starts)
        log_masses = tops + np.log(np.maximum(totals, 1e-300))
        logs -= log_masses.repeat(nodes.sizes)
        # A node with no chance may have a score whose powers overflow.
        is_remote = logs < -300
        scores[:, is_remote], logs[is_remote] = 0, -np.inf
        return Law(self, logs, scores, np.abs(np.expm1(np.minimum(log_masses, 1.0))))

    def law(self, predictors: Sequence[np.ndarray]) -> Law:
        """Evaluate the law, on nodes that have followed it for as long as that helped."""
        law = best = self.on_these_nodes(predictors)
        has_stalled = False
        for _ in range(MAX_REFINEMENTS):
            is_off, before = law.errors > self.settled, law.lost
            if not is_off.any():
                break
            if not has_stalled or (is_off & ~law.nodes.is_integrated).any():
                nodes = law.nodes.refined(law.log_chances, is_off)
            elif before > TOO_COARSE and law.nodes.fineness < FINEST:
                nodes = replace(law.nodes, fineness=law.nodes.fineness + 1)
            else:
                break
            law = Quadrature(self.rows, nodes).on_these_nodes(predictors)
            best = min(best, law, key=lambda each: each.lost)
            has_stalled |= law.errors.max() < 1e-2 and before / 2 < law.lost < 2 * before
        return best

    @classmethod
    def fitted(cls, rows: Rows, support: Support, natural: np.ndarray) -> Self:
        """Find nodes for the distinct rows at one member, starting from the observed outcomes."""
        spread = Nodes.about(support, rows.y).spread[0]
        rows = rows.distinct
        support = support.of_rows(np.unique(rows.sources, return_index=True)[1])
        nodes = replace(Nodes.about(support, rows.y), spread=np.full(len(rows.y), spread))
        law = cls(rows, nodes).law(rows.predictors(natural))
        nodes = law.nodes.refined(law.log_chances, np.ones(len(rows.y), dtype=bool))
        # One more step leaves room for the members nearby.
        roomy = cls(rows, nodes).on_these_nodes(rows.predictors(natural))
        if roomy.lost <= 2 * law.lost + SETTLED:
            law = roomy
        # Other members need do no better than this one could.
        settled = float(np.clip(4 * law.errors.max(), SETTLED, MASS_ERROR))
        return cls(rows, law.nodes.trimmed(law.log_chances), settled)


def support_of(
    rows: Rows, candidates: Sequence[Support], members: Sequence[np.ndarray]
) -> Support | None:
    """Find a support on which the mass is 1, at one of some members. No outcome is read."""
    few = rows.taken(np.linspace(0, len(rows.y) - 1, PROBED_ROWS).astype(int))
    ones = np.ones(PROBED_ROWS)
    for natural, support in itertools.product(members, candidates):
        if any(few.log_densities(y * ones, natural).max() > -np.inf for y in support.outside):
            continue
        nodes = Nodes.about(support, support.inside * ones)
        if Quadrature(few, nodes).law(few.predictors(natural)).errors.max() < MASS_ERROR:
            return support
    return None
