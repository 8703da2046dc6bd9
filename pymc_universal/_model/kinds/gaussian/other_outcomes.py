"""Any outcomes, with many linked Normal effects in one linear predictor: a lower bound.

Each term is stood in for by a Normal "working" outcome, which gives the effects a Normal posterior.
That of D1 owes nothing to D0. So D0's density under it may be a numerator, and so may the evidence
lower bound on that density, which is what is computed. None of this is used in a denominator.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.traversal import toposort
from scipy.special import roots_hermitenorm

from pymc_universal._fit.search import Search
from pymc_universal._fit.starts import Starts
from pymc_universal._likelihood.functions import BoundFunction
from pymc_universal._likelihood.interface import Subset
from pymc_universal._model.compile.effect_pattern import Pattern
from pymc_universal._model.compile.kind import NotIntegrable
from pymc_universal._model.compile.row_terms import RowTerms
from pymc_universal._model.graphs import graph, numpy_linker
from pymc_universal._model.graphs.affine import is_affine
from pymc_universal._model.graphs.functions import CompiledFunction, compiling
from pymc_universal._model.graphs.stable import stabilised
from pymc_universal._model.kinds.effects import EffectsLikelihood, flattened, remembered
from pymc_universal._model.kinds.gaussian.linear_effects import LinearEffects, LinearPredictors
from pymc_universal._model.kinds.gaussian.tolerances import BOUND_NODES
from pymc_universal._model.read.model_graph import ModelGraph
from pymc_universal._optimize.newton import ascend
from pymc_universal._optimize.problem import Problem

N_NODES = 5  # over a predictor's posterior, for the working outcomes
ROUNDS, UPDATES = 4, 15  # of fitting the parameters, and at most of the working outcomes in each
CONVERGED = 0.02  # posterior standard deviations by which the predictors still move
WORST_FALL = 5.0  # nats that a term may lose in one update


class Working(NamedTuple):
    """The Normal outcome and scale that stand in for each term, and its predictor's posterior."""

    y: np.ndarray
    sigma: np.ndarray
    mean: np.ndarray
    sd: np.ndarray


def _gauss_hermite(count: int) -> tuple[np.ndarray, np.ndarray]:
    nodes, weights = roots_hermitenorm(count)
    return nodes, weights / weights.sum()


@dataclass(frozen=True, kw_only=True)
class _BoundedLikelihood(EffectsLikelihood):
    """Its functions give the terms and a weighted gradient, at predictors (n_nodes, n_terms)."""

    at_predictors: BoundFunction
    slopes: BoundFunction

    def on(self, units: np.ndarray | None = None, given: np.ndarray | None = None) -> Subset:
        """Return the bound if units are `given`, even none. Otherwise, only a guide to a fit."""
        alone = super().on(units)
        if units is None or given is None:
            return alone
        both = super().on(np.concatenate([units, given]))
        past = super().on(given)
        return _LowerBound(self, alone.outcomes, alone.fixed, both=both, past=past)


@dataclass(frozen=True)
class _WorkingModel(LinearPredictors):
    """The likelihood of the working outcomes, which is near the true one about its peak."""

    likelihood: _BoundedLikelihood

    def _terms(self, z: np.ndarray, predictors: np.ndarray) -> np.ndarray:
        return self.likelihood.at_predictors(z, self.fixed, predictors, *self._columns)[0]

    def _with_no_effects(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        means, *dynamics = self._forward(z)
        total, gradient, by_mean = self.likelihood.slopes(
            z, self.fixed, means[:1], np.ones(1), *self._columns
        )
        weights = np.vstack([by_mean, 0 * means[1:]]), *map(np.zeros_like, dynamics)
        value = float(total) if total < math.inf else -math.inf
        return value, gradient + self._backward(z, *weights)[0]

    def posterior(self, z: np.ndarray, y: np.ndarray, sigma: np.ndarray) -> tuple[float, Working]:
        """Return the log-density of some working outcomes, and what they say of the predictors."""
        means, *dynamics = self._forward(z)
        found = self._integral(y, sigma, means, dynamics)[0]
        sd = sigma * np.sqrt(np.maximum(found.leverage, 1e-12))
        return found.value, Working(y, sigma, y - sigma * found.noise, sd)

    def newton_update(self, z: np.ndarray, last: Working) -> tuple[np.ndarray, np.ndarray]:
        """Return working outcomes with each term's mean slope and curvature over its predictor."""
        nodes, weights = _gauss_hermite(N_NODES)
        terms = self._terms(z, last.mean + nodes[:, None] * last.sd)
        slope = np.nan_to_num((weights * nodes) @ terms / last.sd, posinf=0, neginf=0)
        precision = np.nan_to_num(
            (weights * (1 - nodes**2)) @ terms / last.sd**2, posinf=0, neginf=0
        )
        # A term may be flat or convex here, and Newton's step must still be of a sensible length.
        least = np.minimum(np.median(slope**2) / 4, np.abs(slope) / 3)
        precision = np.maximum(precision, least + 1e-4 * np.abs(precision).mean() + 1e-200)
        return last.mean + slope / precision, precision**-0.5

    def converged(
        self, z: np.ndarray, last: Working | None, held: Working | None = None
    ) -> Working:
        """Update the working outcomes until they agree with their posterior.

        Those of `held` stay as they are, wherever they are not NaN.
        """
        if last is None:
            mean = self._forward(z)[0][0]
            last = Working(mean, mean, mean, 1e-2 * (1 + np.abs(mean)))
        for _ in range(UPDATES):
            y, sigma = self.newton_update(z, last)
            if held is not None:
                y, sigma = np.where(np.isnan(held.y), (y, sigma), held[:2])
            found = self.posterior(z, y, sigma)[1]
            moved = np.abs(found.mean - last.mean) / found.sd + np.abs(last.sd / found.sd - 1)
            if moved.mean() < CONVERGED:
                break
            candidates = last.mean + np.outer([1, 0.3, 0.1, 0.01, 0], found.mean - last.mean)
            terms = self._terms(z, candidates)
            mean = np.choose((terms >= terms[-1] - WORST_FALL).argmax(axis=0), candidates)
            last = found._replace(mean=mean, sd=np.minimum(found.sd, 30 * last.sd))
        return found

    def _objective(self, z: np.ndarray, working: Working) -> tuple[float, np.ndarray]:
        """Add to the working likelihood the terms' means, which fit their own parameters."""
        means, *dynamics = self._forward(z)
        found, by_means, _ = self._integral(working.y, working.sigma, means, dynamics)
        nodes, weights = _gauss_hermite(3)
        predictors = working.mean + nodes[:, None] * working.sd
        total, gradient, _ = self.likelihood.slopes(
            z, self.fixed, predictors, weights, *self._columns
        )
        gradient = gradient + self._backward(z, by_means, *found.by_dynamics)[0]
        return float(np.fmax(found.value + total, -np.inf)), gradient

    @remembered
    @np.errstate(all="ignore")
    def fitted(self) -> tuple[np.ndarray, Working]:
        """Take turns at fitting the parameters and the working outcomes."""
        parameters = self.likelihood.parameters
        z = ascend(
            Problem(self._with_no_effects, parameters.box), parameters.base, rough=1, rounds=4
        ).z
        working = self.converged(z, None)
        for _ in range(ROUNDS):
            # A scale that reached 0 for want of good working outcomes would never come back.
            reach = np.where(parameters.is_log_scale, 2.0, np.inf)
            box = parameters.box
            box = replace(
                box, lower=np.maximum(box.lower, z - reach), upper=np.minimum(box.upper, z + reach)
            )
            z = ascend(
                Problem(partial(self._objective, working=working), box), z, rough=0.1, rounds=2
            ).z
            working = self.converged(z, working)
        return z, working

    def _evaluate(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        return self._objective(z, self.fitted[1]) if len(self.numbers) else (0.0, 0 * z)

    def rounding_error(self, z: np.ndarray) -> float:
        return 0.0

    def terms(self, z: np.ndarray) -> list[np.ndarray]:
        return self.terms_given(z, np.zeros(len(self.likelihood.pattern.block)))

    def terms_given(self, z: np.ndarray, effects: np.ndarray) -> list[np.ndarray]:
        predictors = self._shifts(self._forward(z)[0], effects)
        return self._by_outcome(self._terms(z, predictors[None])[0])


@dataclass(frozen=True, kw_only=True)
class _LowerBound(Subset):
    """The bound for some units, with the effects as the `past` ones leave them."""

    both: Any
    past: Any

    def _evaluate(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        both = self.both.fix(self.fixed)
        past = self.past.fix(self.fixed)
        is_new = ~np.isin(both.numbers, past.numbers)
        held = np.full((4, len(both.numbers)), np.nan)
        log_past = 0.0
        if len(past.numbers):
            log_past, held[:, ~is_new] = past.posterior(z, *past.converged(z, None)[:2])
        log_both, found = both.posterior(z, *both.converged(z, None, Working(*held))[:2])
        coarse, fine = (
            (weights @ both._terms(z, found.mean + nodes[:, None] * found.sd))[is_new]
            for nodes, weights in map(_gauss_hermite, BOUND_NODES)
        )
        squares = ((found.y - found.mean) ** 2 + found.sd**2) / found.sigma**2
        working = -(squares + np.log(2 * math.pi * found.sigma**2))[is_new] / 2
        value = log_both - log_past + np.sum(fine - np.abs(fine - coarse) - working)
        return float(value), np.full(len(z), np.nan)

    def rounding_error(self, z: np.ndarray) -> float:
        return 0.0

    def terms(self, z: np.ndarray) -> list[np.ndarray]:
        return self.likelihood._subset(self.outcomes).fix(self.fixed).terms(z)


class _FittedStarts(Starts):
    first_suffices = True

    def first(self, search: Search) -> None:
        data: Any = search.data
        search.local_fit(data.fitted[0] if len(data.numbers) else search.base)


class OtherOutcomes(LinearEffects):
    """Compiles each term's predictor, and the term as a function of that."""

    likelihood = _BoundedLikelihood
    subset = _WorkingModel
    starts = _FittedStarts

    @staticmethod
    def applies(model_graph: ModelGraph) -> bool:
        """Tell whether a lower bound was asked for."""
        return model_graph.integral == "lower bound"

    @cached_property
    def _cut(self) -> list[tuple[Variable, Variable]]:
        """Each variable's term, and its predictor."""
        return [_cut(each, self.model.transform.effects) for each in self.model.lifted]

    def _values(self) -> Variable:
        pairs = zip(self._cut, self.model.lifted, strict=True)
        return flattened([predictor + _zeros(each) for (_, predictor), each in pairs])

    def _outputs(self, nodes: Variable) -> tuple[list[Variable], list[Variable]]:
        return [self._at_nodes(self._values(), nodes), *self._dynamics()], [self.model.transform.z]

    @cached_property
    @compiling()
    def _of_predictors(self) -> tuple[CompiledFunction, CompiledFunction]:
        model = self.model
        predictors = pt.vector(dtype="float64")
        start = 0
        parts = []
        for (term, predictor), each in zip(self._cut, model.lifted, strict=True):
            zeros = _zeros(each)
            own = predictors[start : start + zeros.size].reshape(zeros.shape, ndim=zeros.ndim)
            parts.append(graph.rewrite([term], {predictor: own})[0])
            start += zeros.size
        stable = stabilised(graph.rewrite([flattened(parts)], hook=graph.checks_as_values))
        nodes = pt.matrix(dtype="float64")
        weights = pt.vector(dtype="float64")
        (terms,) = vectorize_graph(numpy_linker.inlined(stable), {predictors: nodes})
        total = weights @ terms.sum(axis=1)
        first = [model.transform.z, model.transform.fixed, nodes]
        slopes = [graph.gradient(total, each) for each in (model.transform.z, nodes)]
        return (
            CompiledFunction([*first, *model.columns], [terms], model.backend),
            CompiledFunction([*first, weights, *model.columns], [total, *slopes], model.backend),
        )

    def _arranged(self, pattern: Pattern) -> dict[str, Any]:
        arranged = super()._arranged(pattern)
        terms, slopes = self._of_predictors
        return arranged | {"at_predictors": terms.bind(), "slopes": slopes.bind()}


def _zeros(lifted: RowTerms) -> Variable:
    return pt.zeros_like(pt.moveaxis(lifted.values, lifted.axis, 0), dtype="float64")


def _cut(lifted: RowTerms, effects: Variable) -> tuple[Variable, Variable]:
    """Find the last linear function of the effects through which all their paths to a term go."""
    term = lifted.term
    nodes = []
    moving = graph.dependents([term], [effects])
    of_outcomes = graph.dependents([term], [lifted.values])
    if term not in moving:
        return term, _zeros(lifted)
    # Only what was computed for the chosen rows has a value for each of them.
    of_rows = graph.dependents([term], [row.holder for row in lifted.inputs])
    for node in toposort([term]):
        var = node.outputs[0]
        if var in moving and var in of_rows and var not in of_outcomes and var.ndim == term.ndim:
            nodes.append(var)
    for var in reversed(nodes if term.ndim == lifted.values.ndim else []):
        if is_affine(var, moving) and effects not in set(graph.sources([term], stop=[var])):
            return term, var
    raise NotIntegrable(
        f"`{lifted.observed.name}` does not have one predictor that is linear in them"
    )
