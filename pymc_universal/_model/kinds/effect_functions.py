"""Compile a model's terms for many values of its effects at once."""

import numpy as np
import pytensor.tensor as pt
from pymc.pytensorf import rewrite_pregrad
from pytensor.graph.basic import Variable
from pytensor.graph.replace import vectorize_graph

from pymc_universal._likelihood.outcome import Outcome
from pymc_universal._likelihood.parameters import Parameters
from pymc_universal._model import graph
from pymc_universal._model.analysis import terms
from pymc_universal._model.analysis.structure import is_affine
from pymc_universal._model.compile import numpy_linker
from pymc_universal._model.compile.functions import Backend, CompiledFunction, compiling
from pymc_universal._model.compile.row_terms import RowTerms
from pymc_universal._model.compile.transform import ParameterTransform
from pymc_universal._model.dists import arguments, dist_name
from pymc_universal._model.kinds import gaussian_effects, quadrature_effects
from pymc_universal._model.kinds.effect_pattern import NotIntegrable, Pattern, traced
from pymc_universal._model.kinds.effects import Integrated, Latent
from pymc_universal._model.model_graph import ModelGraph


def is_linear_gaussian(model_graph: ModelGraph) -> bool:
    """Tell whether every outcome is Normal, with a mean that is linear in the effects."""
    if any(dist_name(obs.dist) != "Normal" or obs.term is not None for obs in model_graph.observed):
        return False
    dists = [obs.graph for obs in model_graph.observed]
    moving = graph.dependents(dists, [effect.value for effect in model_graph.effects])
    return all(
        is_affine(mean, moving) and scale not in moving for mean, scale in map(arguments, dists)
    )


class CompiledEffects:
    """The programs of a model with effects to integrate. The costly ones are compiled late."""

    def __init__(
        self,
        transform: ParameterTransform,
        lifted: list[RowTerms],
        columns: list[Variable],
        backend: Backend,
    ) -> None:
        self.transform, self.lifted, self.columns, self.backend = (
            transform,
            lifted,
            columns,
            backend,
        )
        self.gaussian = is_linear_gaussian(transform.model_graph)
        for each in lifted:
            obs = each.observed
            if obs.dependence == "joint" or each.support_moves:
                raise NotIntegrable(f"the density of `{obs.name}` is not one that allows it")
            if "float" in obs.data.dtype and terms.expose_mixture(obs.log_density(), obs.value):
                raise NotIntegrable(f"`{obs.name}` is a mixture")
        self.values = _joined([each.moments[0] if self.gaussian else each.term for each in lifted])
        trace = [traced(self.values, transform.effects)]
        self.trace = CompiledFunction(
            [transform.effects, transform.z, transform.fixed, *columns], trace
        )
        self._functions: list[CompiledFunction] = []

    def _compile(self) -> list[CompiledFunction]:
        transform, nodes = self.transform, pt.matrix("nodes", dtype="float64")
        values = self.values
        if not self.gaussian:
            live = {transform.z, transform.fixed, transform.effects}
            values = _joined([_less_rounding(each, live) for each in self.lifted])
        values = rewrite_pregrad(graph.rewrite([values], hook=graph.checks_as_values))
        outputs = vectorize_graph(numpy_linker.inlined(values), {transform.effects: nodes})
        if self.gaussian:
            scales = [_joined([each.moments[1] for each in self.lifted])]
            outputs += graph.rewrite(scales, transform.no_effects, graph.checks_as_values)
        weights = [pt.TensorType("float64", (None,) * each.ndim)() for each in outputs]
        total = pt.add(
            *((each * weight).sum() for each, weight in zip(outputs, weights, strict=True))
        )
        slopes = [graph.gradient(total, each) for each in (transform.z, nodes)[: 2 - self.gaussian]]
        first = [transform.z, transform.fixed, nodes]
        return [
            CompiledFunction([*first, *self.columns], outputs, self.backend),
            CompiledFunction([*first, *weights, *self.columns], slopes, self.backend),
        ]

    def bind(
        self, parameters: Parameters, outcomes: tuple[Outcome, ...]
    ) -> tuple[Latent, type[Integrated]]:
        """Find which rows share effects in the current data, and choose how to integrate."""
        # Any point will do, so long as nothing in it is 0 by chance.
        z = parameters.base + np.linspace(0.11, 0.23, len(parameters.base))
        z = np.where([j in parameters.discontinuities for j in range(len(z))], parameters.base, z)
        columns = [np.zeros(0), *(column for outcome in outcomes for column in outcome.columns)]
        with np.errstate(all="ignore"):
            trace = self.trace.bind().stage(z, parameters.nothing_fixed(), *columns)
            pattern = Pattern.find(trace, self.transform.n_effects)
        largest = int(np.bincount(pattern.block).max())
        limit = gaussian_effects.MAX_BLOCK if self.gaussian else max(quadrature_effects.LEVELS)
        if largest > limit:
            raise NotIntegrable(
                f"{largest:,} of them are linked, past the limit of {limit:,} for this outcome"
            )
        numbers, count = [], 0
        for outcome in outcomes:
            table = np.zeros(
                (outcome.columns[0].max() + 1, int(np.prod(outcome.row_shape))), dtype=int
            )
            size = len(outcome) * table.shape[1]
            table[outcome.columns[0]] = np.arange(count, count + size).reshape(len(outcome), -1)
            numbers.append(table)
            count += size
        with compiling():
            self._functions = self._functions or self._compile()
        latent = Latent(pattern, tuple(numbers), *(function.bind() for function in self._functions))
        return latent, gaussian_effects.Gaussian if self.gaussian else quadrature_effects.Quadrature


def _less_rounding(lifted: RowTerms, live: set[Variable]) -> Variable:
    term = lifted.term
    error = terms.rounding_error(term, live, lifted.observed.dist)
    # PyTensor 2 rewrites 0 / size for ever.
    return term if graph.is_constant(error, 0) else term - error / pt.maximum(term.size, 1)


def _joined(parts: list[Variable]) -> Variable:
    flat = [part if part.ndim == 1 else part.ravel() for part in parts]
    return flat[0] if len(flat) == 1 else pt.concatenate(flat)
