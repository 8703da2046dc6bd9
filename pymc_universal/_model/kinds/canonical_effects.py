"""Binomial or Poisson outcomes, with a logit or log that is linear in a few Normal effects a group.

These are the usual generalised linear mixed models. The graph gives only each term's predictor, and
`group_integrals.py` does the rest, many times as quickly as the quadrature for any outcome.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from scipy.special import gammaln

from pymc_universal._likelihood.functions import BoundFunction
from pymc_universal._likelihood.outcome import flat_values
from pymc_universal._model.analysis.links import LINKS, predictor
from pymc_universal._model.graphs import graph
from pymc_universal._model.graphs.affine import is_affine
from pymc_universal._model.graphs.dists import arguments, dist_name
from pymc_universal._model.graphs.functions import CompiledFunction, compiling
from pymc_universal._model.kinds.batches import Batched, Grouping
from pymc_universal._model.kinds.effect_pattern import Pattern
from pymc_universal._model.kinds.effects import EffectsLikelihood, flattened, remembered
from pymc_universal._model.kinds.group_integrals import BINOMIAL, POISSON, Groups
from pymc_universal._model.kinds.quadrature_effects import Quadrature, QuadratureEffects
from pymc_universal._model.kinds.tolerances import SETTLED_ERROR
from pymc_universal._model.read.model_graph import ModelGraph
from pymc_universal._model.rewrites.latent_series import is_series

#: An infinite predictor is taken to be the first, and a value below minus the second to be -inf.
HUGE, IMPOSSIBLE = 1e200, 1e150


@dataclass(frozen=True, kw_only=True)
class _CanonicalLikelihood(EffectsLikelihood):
    is_binomial: bool
    #: From `z` and the rows, to each term's number of trials.
    trials: BoundFunction


class _Counts(NamedTuple):
    """Each term is `constant + y * eta - trials * cumulant(eta)`, at `eta = sign * predictor`."""

    y: np.ndarray
    trials: np.ndarray
    sign: np.ndarray
    constant: np.ndarray


class _Integrals:
    """Integrates the groups of some subsets, and starts each time from the last modes."""

    def __init__(self, subsets: Sequence["_Canonical"]) -> None:
        y, trials, self.sign = (
            np.concatenate([each.counts[i] for each in subsets]) for i in range(3)
        )
        self.constants = np.array([each.counts.constant.sum() for each in subsets])
        self.grouping = grouping = Grouping(subsets)
        family = BINOMIAL if subsets[0].likelihood.is_binomial else POISSON
        self.groups = Groups(family, y[grouping.order], trials[grouping.order], grouping.sizes)
        self.mode = np.zeros((len(subsets[0].probes) - 1, len(grouping.sizes)))

    def centred(self, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the table sorted by group, and the frame at the groups' modes."""
        table = (table * self.sign).take(self.grouping.order, axis=1)
        np.minimum(np.maximum(table[0], -HUGE), HUGE, out=table[0])
        frame = self.groups.frame(table, self.mode)
        self.mode = np.where(np.isfinite(frame[0]), frame[0], 0.0)
        return table, frame

    def with_errors(self, table: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each subset's value and error, and the gradient along the table."""
        return self.groups.integrate(*self.centred(table), self.grouping.owner, self.grouping.count)

    def __call__(self, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, errors, gradient = self.with_errors(table)
        values = np.where(values < -IMPOSSIBLE, -np.inf, values + self.constants - errors)
        return values, gradient.take(self.grouping.back, axis=1) * self.sign


@dataclass(frozen=True)
class _Canonical(Batched, Quadrature):
    likelihood: _CanonicalLikelihood

    @remembered
    def counts(self) -> _Counts:
        y = flat_values(self.outcomes)
        likelihood = self.likelihood
        if not likelihood.is_binomial:
            return _Counts(y, np.ones(len(y)), np.ones(len(y)), -gammaln(y + 1))
        (trials,) = likelihood.trials(likelihood.parameters.base, *self._columns)
        constant = gammaln(trials + 1) - gammaln(y + 1) - gammaln(trials - y + 1)
        # Counting the rarer outcome keeps large numbers from cancelling where a chance nears 1.
        is_common = 2 * y > trials
        return _Counts(np.where(is_common, trials - y, y), trials, 1 - 2.0 * is_common, constant)

    def _integrals(self, alike: Sequence[Any]) -> _Integrals:
        return _Integrals(alike)

    @np.errstate(all="ignore")
    def centres(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        frame = self._alone.centred(self._table(z))[1]
        return frame[0].T, frame[1:].T

    @np.errstate(all="ignore")
    def rounding_error(self, z: np.ndarray) -> float:
        return float(self._alone.with_errors(self._table(z))[1][0]) + SETTLED_ERROR

    @np.errstate(all="ignore")
    def terms_given(self, z: np.ndarray, effects: np.ndarray) -> list[np.ndarray]:
        counts = self.counts
        eta = counts.sign * self._shifted(self._table(z), effects)
        cumulants = self._alone.groups.family.cumulant(np.clip(eta, -HUGE, HUGE))
        linear = np.where(counts.y > 0, counts.y * eta, 0.0)
        return self._by_outcome(counts.constant + linear - counts.trials * cumulants)


class CanonicalEffects(QuadratureEffects):
    """Compiles each term's predictor and its number of trials."""

    subset, likelihood, needs_moments = _Canonical, _CanonicalLikelihood, True

    @staticmethod
    def applies(model_graph: ModelGraph) -> bool:
        """Tell whether every outcome has one such link, on a predictor of that form."""
        observed = model_graph.observed
        links = {LINKS.get(dist_name(obs.dist)) for obs in observed}
        if not model_graph.effects or len(links) > 1 or any(o.term is not None for o in observed):
            return False
        if None in links or any(is_series(each.prior) for each in model_graph.effects):
            return False
        if not all(graph.is_known(each) for obs in observed for each in arguments(obs.dist)[:-1]):
            return False
        predictors = _in_model(model_graph)
        if any(each is None for each in predictors):
            return False
        moving = graph.dependents(predictors, [each.value for each in model_graph.effects])
        return all(is_affine(each, moving) for each in predictors)

    def _table_in_model(self) -> list[Variable]:
        return _in_model(self.model.transform.model_graph)

    @property
    def _link(self) -> str:
        return LINKS[dist_name(self.model.lifted[0].observed.dist)]

    @cached_property
    def _lifted(self) -> Variable:
        transform = self.model.transform
        means = [each.moments[-1] for each in self.model.lifted]
        moving = graph.dependents(means, [transform.z, transform.effects])
        return flattened([predictor(mean, self._link, moving) for mean in means])

    def _values(self) -> Variable:
        return self._lifted

    def _outputs(self, nodes: Variable) -> tuple[list[Variable], list[Variable]]:
        return [self._at_nodes(self._lifted, nodes)], [self.model.transform.z]

    @cached_property
    @compiling()
    def _trials(self) -> CompiledFunction:
        model = self.model
        trials = [
            each.moments[0]
            if len(each.moments) > 1
            else pt.ones_like(pt.moveaxis(each.values, each.axis, 0))
            for each in model.lifted
        ]
        return CompiledFunction(
            [model.transform.z, *model.columns], [flattened(trials).astype("float64")]
        )

    def _arranged(self, pattern: Pattern) -> dict[str, Any]:
        arranged = super()._arranged(pattern)
        return arranged | {"is_binomial": self._link == "Sigmoid", "trials": self._trials.bind()}


def _in_model(model_graph: ModelGraph) -> list[Any]:
    """Return each variable's predictor as a graph of the placeholders, or None if it has none."""
    dists = [obs.dist for obs in model_graph.observed]
    unknown = [each.value for each in (*model_graph.free_rvs, *model_graph.effects)]
    moving = graph.dependents(dists, unknown)
    return [predictor(arguments(dist)[-1], LINKS[dist_name(dist)], moving) for dist in dists]
