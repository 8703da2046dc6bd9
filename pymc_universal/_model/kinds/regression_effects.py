"""Any outcome whose few Normal effects a group act through one linear predictor.

These are the usual generalised linear mixed models. The graph gives only each term's predictors,
and `group_integrals.py` does the rest, many times as quickly as evaluating it at every node.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable

from pymc_universal._likelihood.functions import BoundFunction
from pymc_universal._model.compile import term_density
from pymc_universal._model.compile.effect_pattern import Pattern
from pymc_universal._model.compile.kind import Kind, ModelTerms
from pymc_universal._model.compile.term_density import CutTerms, TermDensity
from pymc_universal._model.graphs.functions import CompiledFunction, compiling
from pymc_universal._model.graphs.scalars import NotElementwise
from pymc_universal._model.kinds.batches import Batched, Grouping
from pymc_universal._model.kinds.effects import EffectsLikelihood, flattened, remembered
from pymc_universal._model.kinds.group_integrals import Groups
from pymc_universal._model.kinds.quadrature_effects import Quadrature, QuadratureEffects
from pymc_universal._model.kinds.tolerances import SETTLED_ERROR
from pymc_universal._model.read.model_graph import ModelGraph
from pymc_universal._model.rewrites.latent_series import is_series


@dataclass(frozen=True, kw_only=True)
class _RegressionLikelihood(EffectsLikelihood):
    density: TermDensity
    #: From `z` and the rows, to what the density reads of each term.
    data: BoundFunction


class _Integrals:
    """Integrates the groups of some subsets, and starts each time from the last modes."""

    def __init__(self, subsets: Sequence["_Regression"]) -> None:
        self.grouping = grouping = Grouping(subsets)
        data = np.hstack([each.data for each in subsets]).take(grouping.order, axis=1)
        self.groups = Groups(subsets[0].likelihood.density, data, grouping.sizes)
        self.mode = np.zeros((len(subsets[0].probes) - 1, len(grouping.sizes)))

    def centred(self, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the table sorted by group, and the frame at the groups' modes."""
        table = table.take(self.grouping.order, axis=1)
        frame = self.groups.frame(table, self.mode)
        self.mode = np.where(np.isfinite(frame[0]), frame[0], 0.0)
        return table, frame

    def with_errors(self, table: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each subset's value and error, and the gradient along the table."""
        return self.groups.integrate(*self.centred(table), self.grouping.owner, self.grouping.count)

    def __call__(self, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, errors, gradient = self.with_errors(table)
        return values - errors, gradient.take(self.grouping.back, axis=1)


@dataclass(frozen=True)
class _Regression(Batched, Quadrature):
    likelihood: _RegressionLikelihood

    @remembered
    def data(self) -> np.ndarray:
        likelihood = self.likelihood
        return np.array(likelihood.data(likelihood.parameters.base, *self._columns), dtype=float)

    def _integrals(self, alike: Sequence[Any]) -> _Integrals:
        return _Integrals(alike)

    def _sorted_table(self, z: np.ndarray) -> np.ndarray:
        return self._table(z).take(self._alone.grouping.order, axis=1)

    def _joint(self, z: np.ndarray, points: np.ndarray) -> np.ndarray:
        return self._alone.groups.joint(self._sorted_table(z), points.mT)

    def _newton(self, z: np.ndarray, mode: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        step, length, root = self._alone.groups.newton(self._sorted_table(z), mode.T)
        return mode + step.T, root.T, float(length.max())

    @np.errstate(all="ignore")
    def centres(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        frame = self._alone.centred(self._table(z))[1]
        self._memory["mode"] = frame[0].T
        return frame[0].T, frame[1:].T

    @np.errstate(all="ignore")
    def rounding_error(self, z: np.ndarray) -> float:
        error = float(self._alone.with_errors(self._table(z))[1][0]) + SETTLED_ERROR
        if self.likelihood.concave_in:
            return error
        return error + self._in_other_modes(z, self._integrate(z)[0])

    @np.errstate(all="ignore")
    def terms_given(self, z: np.ndarray, effects: np.ndarray) -> list[np.ndarray]:
        table = self._table(z)
        density = self.likelihood.density.value.stage(*self.data)
        (terms,) = density(self._shifted(table, effects), *table[len(self.probes) :])
        return self._by_outcome(np.broadcast_to(terms, table.shape[1:]))


class RegressionEffects(QuadratureEffects):
    """Compiles each term's predictors, and its log-density as a formula of them."""

    subset, likelihood = _Regression, _RegressionLikelihood

    @staticmethod
    def applies(model_graph: ModelGraph) -> bool:
        """Tell whether the model has effects that are not a series."""
        effects = model_graph.effects
        return bool(effects) and not any(is_series(each.prior) for each in effects)

    @classmethod
    def of(cls, model: ModelTerms) -> Kind:
        """Compile a model, unless its terms have no such form, or differ in it."""
        try:
            cuts = [term_density.cut(each, model.transform) for each in model.lifted]
        except NotElementwise:
            return QuadratureEffects(model)
        is_alike = all(each.density is cuts[0].density for each in cuts)
        return cls(model, cuts) if is_alike else QuadratureEffects(model)

    def __init__(self, model: ModelTerms, cuts: Sequence[CutTerms]) -> None:
        self._cuts = cuts
        by_predictor = zip(*(each.predictors for each in self._cuts), strict=True)
        self._predictors = [flattened(list(parts)) for parts in by_predictor]
        super().__init__(model)

    def _is_table_affine(self) -> bool:
        return all(each.is_affine for each in self._cuts)

    def _values(self) -> Variable:
        return self._predictors[0]

    def _outputs(self, nodes: Variable) -> tuple[list[Variable], list[Variable]]:
        first, *others = self._predictors
        return [self._at_nodes(first, nodes), *others], [self.model.transform.z]

    @cached_property
    @compiling()
    def _data(self) -> CompiledFunction:
        by_column = zip(*(each.data for each in self._cuts), strict=True)
        inputs = [self.model.transform.z, *self.model.columns]
        return CompiledFunction(inputs, [flattened(list(parts)) for parts in by_column])

    def _arranged(self, pattern: Pattern) -> dict[str, Any]:
        arranged = super()._arranged(pattern)
        return arranged | {"density": self._cuts[0].density, "data": self._data.bind()}
