"""Gamma effects on Poisson rates, and Beta effects that are binomial chances, in closed form.

Predictions, which need each row's law given the earlier ones, still come from quadrature.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_universal._likelihood.functions import BoundFunction, PartialFunction
from pymc_universal._model.compile.effect_pattern import Pattern
from pymc_universal._model.compile.kind import NotIntegrable
from pymc_universal._model.graphs import compat, graph
from pymc_universal._model.graphs.affine import is_affine
from pymc_universal._model.graphs.dists import arguments, dist_name
from pymc_universal._model.graphs.functions import CompiledFunction, compiling
from pymc_universal._model.kinds.effects import EffectsLikelihood, flattened
from pymc_universal._model.kinds.quadrature_effects import Quadrature, QuadratureEffects
from pymc_universal._model.kinds.tolerances import CLOSED_FORM_ERROR
from pymc_universal._model.read.large_shapes import log_rising
from pymc_universal._model.read.model_graph import ModelGraph
from pymc_universal._model.rewrites.quantiles import Quantile

#: For each law: the outcomes that it is conjugate to, the operation that turns its quantile into
#: the effect, and those that may lie between the effect and an outcome's last argument.
PAIRS = {
    "gamma": ({"Poisson"}, "Exp", compat.REARRANGING | {"Mul", "TrueDiv"}),
    "beta": ({"Bernoulli", "Binomial"}, "Sigmoid", compat.REARRANGING),
}


@dataclass(frozen=True, kw_only=True)
class _ConjugateLikelihood(EffectsLikelihood):
    #: From `z`, `fixed`, each term's group and the rows, to the value and the gradient.
    closed_form: BoundFunction


@dataclass(frozen=True)
class _Conjugate(Quadrature):
    likelihood: _ConjugateLikelihood

    @cached_property
    def _staged(self) -> PartialFunction:
        groups = self._groups.of_term.astype("int64")
        return self.likelihood.closed_form.stage(self.fixed, groups, *self._columns)

    def _evaluate(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = self._staged(z)
        return float(value) - CLOSED_FORM_ERROR, gradient

    def rounding_error(self, z: np.ndarray) -> float:
        return CLOSED_FORM_ERROR


def _quantiles(graphs: list[Variable]) -> list[Variable]:
    found = (var for var in graph.sources(graphs) if var.owner)
    return [var for var in found if isinstance(var.owner.op, Quantile)]


class ConjugateEffects(QuadratureEffects):
    """One array of effects, all from one law, each of which is or scales its rows' parameter."""

    subset, likelihood, needs_moments = _Conjugate, _ConjugateLikelihood, True

    @staticmethod
    def applies(model_graph: ModelGraph) -> bool:
        """Tell whether the graph has that form."""
        observed = model_graph.observed
        if len(model_graph.effects) != 1 or any(obs.term is not None for obs in observed):
            return False
        quantile, *others = _quantiles([obs.dist for obs in observed]) or [None]
        if quantile is None or others or quantile.owner.op.family not in PAIRS:
            return False
        outcomes, link, passing = PAIRS[quantile.owner.op.family]
        standard, *shapes = quantile.owner.inputs
        is_one_law = all(all(shape.broadcastable) for shape in shapes)
        if standard is not model_graph.effects[0].value or not is_one_law:
            return False
        if any(dist_name(obs.dist) not in outcomes for obs in observed):
            return False
        lasts = [arguments(obs.dist)[-1] for obs in observed]
        linked = [var for var in graph.sources(lasts) if quantile in graph.value_inputs(var)]
        moving = graph.dependents(lasts, linked)
        between = {graph.op_name(var) for var in moving.difference(linked)}
        stand_ins = {var: var.type() for var in linked}
        lasts = graph.rewrite(lasts, stand_ins)
        moving = graph.dependents(lasts, stand_ins.values())
        is_multiple = all(last in moving and is_affine(last, moving) for last in lasts)
        counts = [count for obs in observed for count in arguments(obs.dist)[:-1]]
        is_linked = [graph.op_name(var) for var in linked] == [link]
        return is_linked and between <= passing and is_multiple and all(map(graph.is_known, counts))

    def _arranged(self, pattern: Pattern) -> dict[str, Any]:
        if np.bincount(pattern.block).max() > 1:
            raise NotIntegrable("a row depends on several of them")
        return {"pattern": pattern, "closed_form": self._closed_form.bind()}

    @cached_property
    @compiling()
    def _closed_form(self) -> CompiledFunction:
        model = self.model
        group = pt.vector(dtype="int64")
        values = [pt.moveaxis(each.values, each.axis, 0) for each in model.lifted]
        y = flattened(values).astype("float64")
        quantiles = _quantiles([each.moments[-1] for each in model.lifted])
        shapes = [shape.ravel()[0] for shape in quantiles[0].owner.inputs[1:]]

        def by_group(terms: Variable) -> Variable:
            return pt.zeros((group.max() + 1,), "float64")[group].inc(terms)

        if quantiles[0].owner.op.family == "gamma":
            rate = flattened([each.moments[0] for each in model.lifted])
            (rate,) = graph.rewrite([rate], {each: pt.zeros_like(each) for each in quantiles})
            own = y * pt.log(pt.switch(y > 0, rate, 1)) - pt.gammaln(y + 1)
            shared = log_rising(shapes[0], by_group(y))
            shared -= (shapes[0] + by_group(y)) * pt.log1p(by_group(rate))
            is_possible = (rate >= 0).all() & (y >= 0).all()
        else:
            pairs = zip(model.lifted, values, strict=True)
            counts = [e.moments[0] if len(e.moments) > 1 else pt.ones_like(v) for e, v in pairs]
            misses = flattened(counts) - y
            own = pt.gammaln(y + misses + 1) - pt.gammaln(y + 1) - pt.gammaln(misses + 1)
            # The three ratios of gamma functions make one array, which takes a third of the calls.
            starts = pt.stack([shapes[0], shapes[1], shapes[0] + shapes[1]])[:, None]
            rising = log_rising(starts, pt.stack([by_group(n) for n in (y, misses, y + misses)]))
            shared = rising[0] + rising[1] - rising[2]
            is_possible = (misses >= 0).all() & (y >= 0).all()
        is_possible &= pt.all([shape > 0 for shape in shapes])
        total = pt.switch(is_possible, own.sum() + shared.sum(), -np.inf)
        (total,) = graph.rewrite([total], model.transform.no_effects, graph.checks_as_values)
        z, fixed = model.transform.z, model.transform.fixed
        outputs = [total, graph.gradient(total, z)]
        return CompiledFunction([z, fixed, group, *model.columns], outputs, model.backend)
