"""Compile a model's terms for many values of its effects at once."""

import numpy as np
import pytensor.tensor as pt
from pymc.pytensorf import rewrite_pregrad
from pytensor.graph.basic import Variable
from pytensor.graph.replace import vectorize_graph

from pymc_universal._model import graph, straight_line, terms
from pymc_universal._model.chart import Chart
from pymc_universal._model.latent import gaussian, quadrature
from pymc_universal._model.latent.integrated import Integrated, Latent
from pymc_universal._model.latent.pattern import NotIntegrable, Pattern, traced
from pymc_universal._model.laws import arguments, family
from pymc_universal._model.outcome import Outcome
from pymc_universal._model.parameters import Parameters
from pymc_universal._model.program import Backend, Program, compiling
from pymc_universal._model.reading import Reading
from pymc_universal._model.row_terms import RowTerms
from pymc_universal._model.structure import is_affine


def is_linear_gaussian(reading: Reading) -> bool:
    """Tell whether every outcome is Normal, with a mean that is linear in the effects."""
    if any(family(seen.law) != "Normal" or seen.term is not None for seen in reading.observed):
        return False
    laws = [seen.graph for seen in reading.observed]
    moving = graph.dependents(laws, [effect.value for effect in reading.effects])
    return all(
        is_affine(mean, moving) and scale not in moving for mean, scale in map(arguments, laws)
    )


class LatentPrograms:
    """The programs of a model with effects to integrate. The costly ones are compiled late."""

    def __init__(
        self, chart: Chart, lifted: list[RowTerms], columns: list[Variable], backend: Backend
    ) -> None:
        self.chart, self.lifted, self.columns, self.backend = chart, lifted, columns, backend
        self.gaussian = is_linear_gaussian(chart.reading)
        for each in lifted:
            seen = each.observed
            if seen.dependence == "joint" or each.support_moves:
                raise NotIntegrable(f"the density of `{seen.name}` is not one that allows it")
            if "float" in seen.data.dtype and terms.expose_mixture(seen.log_density(), seen.value):
                raise NotIntegrable(f"`{seen.name}` is a mixture")
        self.values = _joined([each.moments[0] if self.gaussian else each.term for each in lifted])
        trace = [traced(self.values, chart.effects)]
        self.trace = Program([chart.effects, chart.z, chart.pinned, *columns], trace)
        self._programs: list[Program] = []

    def _compile(self) -> list[Program]:
        chart, nodes = self.chart, pt.matrix("nodes", dtype="float64")
        values = self.values
        if not self.gaussian:
            live = {chart.z, chart.pinned, chart.effects}
            values = _joined([_less_rounding(each, live) for each in self.lifted])
        values = rewrite_pregrad(graph.rewrite([values], hook=graph.checks_as_values))
        outputs = vectorize_graph(straight_line.inlined(values), {chart.effects: nodes})
        if self.gaussian:
            scales = [_joined([each.moments[1] for each in self.lifted])]
            outputs += graph.rewrite(scales, chart.no_effects, graph.checks_as_values)
        weights = [pt.TensorType("float64", (None,) * each.ndim)() for each in outputs]
        total = pt.add(
            *((each * weight).sum() for each, weight in zip(outputs, weights, strict=True))
        )
        slopes = [graph.gradient(total, each) for each in (chart.z, nodes)[: 2 - self.gaussian]]
        first = [chart.z, chart.pinned, nodes]
        return [
            Program([*first, *self.columns], outputs, self.backend),
            Program([*first, *weights, *self.columns], slopes, self.backend),
        ]

    def bind(
        self, parameters: Parameters, outcomes: tuple[Outcome, ...]
    ) -> tuple[Latent, type[Integrated]]:
        """Find which rows share effects in the current data, and choose how to integrate."""
        # Any point will do, so long as nothing in it is 0 by chance.
        z = parameters.base + np.linspace(0.11, 0.23, len(parameters.base))
        z = np.where([j in parameters.steps for j in range(len(z))], parameters.base, z)
        columns = [np.zeros(0), *(column for outcome in outcomes for column in outcome.columns)]
        with np.errstate(all="ignore"):
            trace = self.trace.bind().stage(z, parameters.unpinned(), *columns)
            pattern = Pattern.find(trace, self.chart.n_effects)
        largest = int(np.bincount(pattern.block).max())
        limit = gaussian.MAX_BLOCK if self.gaussian else max(quadrature.LEVELS)
        if largest > limit:
            raise NotIntegrable(
                f"{largest:,} of them are linked, past the limit of {limit:,} for this outcome"
            )
        numbers, count = [], 0
        for outcome in outcomes:
            table = np.zeros((outcome.columns[0].max() + 1, int(np.prod(outcome.cells))), dtype=int)
            size = len(outcome) * table.shape[1]
            table[outcome.columns[0]] = np.arange(count, count + size).reshape(len(outcome), -1)
            numbers.append(table)
            count += size
        with compiling():
            self._programs = self._programs or self._compile()
        latent = Latent(pattern, tuple(numbers), *(program.bind() for program in self._programs))
        return latent, gaussian.Gaussian if self.gaussian else quadrature.Quadrature


def _less_rounding(lifted: RowTerms, live: set[Variable]) -> Variable:
    term = lifted.term
    error = terms.rounding_error(term, live, lifted.observed.law)
    # PyTensor 2 rewrites 0 / size for ever.
    return term if graph.is_constant(error, 0) else term - error / pt.maximum(term.size, 1)


def _joined(parts: list[Variable]) -> Variable:
    flat = [part if part.ndim == 1 else part.ravel() for part in parts]
    return flat[0] if len(flat) == 1 else pt.concatenate(flat)
