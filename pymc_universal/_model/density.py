"""Compile a model's log-likelihood for any rows, and bind it to the data."""

import math
from dataclasses import replace

import numpy as np
import pytensor.tensor as pt
from pymc.pytensorf import rewrite_pregrad
from pytensor.graph.basic import Variable

from pymc_universal._model import graph, periods, smoothing, steps, terms
from pymc_universal._model.agreement import Reference
from pymc_universal._model.chart import Chart
from pymc_universal._model.latent.programs import LatentPrograms, is_linear_gaussian
from pymc_universal._model.laws import is_normalised, support_ndim
from pymc_universal._model.likelihood import Likelihood, Subset
from pymc_universal._model.parameters import Parameters
from pymc_universal._model.program import Backend, Program, evaluate
from pymc_universal._model.row_terms import RowTerms
from pymc_universal._model.structure import has_one_peak, normal_mixture

#: The constraints whose transforms map the whole space smoothly onto a convex set.
CONVEX_SUPPORTS = {"elementwise", "interval", "log", "logodds", "ordered", "simplex", "zerosum"}


class Density:
    """The programs for one model's likelihood.

    Parameters
    ----------
    chart : Chart
        The model and its parameters.
    unit_dim : str or None
        The dim along which to split the variables that have it. Others split along their first.
    backend : str
        What runs the likelihood.
    kernel : tuple or None
        The kernel with which to convolve the continuous variables, if any.
    """

    def __init__(
        self, chart: Chart, unit_dim: str | None, backend: Backend, kernel: smoothing.Edges | None
    ) -> None:
        self.chart = chart
        reading = chart.reading
        self.comparisons = steps.comparisons(chart)
        self.phases = periods.phases(chart)
        if self.comparisons:
            differences = chart.express([steps.differences(self.comparisons)])
            self.differences = Program(
                [chart.z, chart.pinned], graph.rewrite(differences, chart.no_effects)
            )
        self.used = set(graph.sources([*(seen.graph for seen in reading.observed), *reading.walls]))
        for unknown in reversed(reading.unknowns):
            if unknown.value in self.used and chart.kinds[unknown.name] == "dependent":
                self.used.update(graph.sources([unknown.prior]))
        convex = all(
            set(kind.split(" and ")) <= CONVEX_SUPPORTS
            for unknown in reading.unknowns
            if unknown.value in self.used
            for kind in [chart.kinds[unknown.name]]
        )
        self.one_peak = convex and has_one_peak(reading, self.comparisons)
        self.normal_mixture = normal_mixture(reading)

        bandwidths = pt.vector("bandwidths", dtype="float64")
        self.terms = self._lift(unit_dim, bandwidths, kernel)
        self.support_moves = kernel is None and any(term.support_moves for term in self.terms)
        columns = [bandwidths, *(row.holder for each in self.terms for row in each.inputs)]
        inputs = [chart.z, chart.pinned, *columns]
        checked = graph.rewrite([each.term for each in self.terms], chart.no_effects)
        support, arguments = terms.violations(checked, {chart.z, chart.pinned})
        impossible = terms.violations(checked, set(inputs))[0] - support
        outputs = [support, arguments, graph.gradient(support + arguments, chart.z), impossible]
        self.violation = Program(inputs, [*outputs, terms.is_undefined(checked)])
        self.kinked = terms.has_kinks(checked, {chart.z})
        self.reference = Reference(chart, self.terms)
        self.walls = self._walls() if reading.walls else None

        self.latent = self.density = None
        if reading.effects:
            self.latent = LatentPrograms(chart, self.terms, columns, backend)
            return
        error = sum(
            terms.rounding_error(term, {chart.z, chart.pinned}, seen.law)
            for term, seen in zip(checked, reading.observed, strict=True)
        )
        components = [each.components for each in self.terms if each.components is not None]
        outputs = [sum(term.sum() for term in checked) - error, error, *checked, *components]
        total, *others = rewrite_pregrad(graph.rewrite(outputs, hook=graph.checks_as_values))
        self.density = Program(inputs, [total, graph.gradient(total, chart.z), *others], backend)

    def _lift(
        self, unit_dim: str | None, bandwidths: Variable, kernel: smoothing.Edges | None
    ) -> list[RowTerms]:
        chart, reading = self.chart, self.chart.reading
        live = {chart.z, chart.pinned, chart.effects, bandwidths}
        widths = [
            math.prod(evaluate(seen.data.shape[seen.data.ndim - support_ndim(seen.law) :]))
            if kernel is not None and smoothing.is_continuous(seen)
            else 0
            for seen in reading.observed
        ]
        stand_ins = chart.all_stand_ins() | {bandwidths: pt.constant(np.ones(sum(widths)))}
        lifted, moments = [], bool(reading.effects) and is_linear_gaussian(reading)
        for seen, count, end in zip(reading.observed, widths, np.cumsum(widths), strict=True):
            dims = reading.dims.get(seen.name, ())
            axis = (
                dims.index(unit_dim)
                if unit_dim in dims and unit_dim and seen.dependence == "none"
                else seen.axis
            )
            own = pt.specify_shape(bandwidths[end - count : end], (count,))
            term = smoothing.log_density(seen, own, kernel or ()) if count else None
            lifted.append(RowTerms(chart, seen, axis, term, live, stand_ins, moments))
            lifted[-1].widths = count
        return lifted

    def _walls(self) -> Program:
        chart = self.chart
        conditions = graph.rewrite(chart.express(chart.reading.walls), chart.no_effects)
        walls = [pt.switch(each, np.float64(0), np.float64(-np.inf)) for each in conditions]
        distance = terms.violations(walls, {chart.z, chart.pinned})[0]
        met = pt.all([each.all() for each in conditions])
        return Program(
            [chart.z, chart.pinned], [met, distance, graph.gradient(distance, chart.z)], "numpy"
        )

    def _parameters(self) -> Parameters:
        parameters = self.chart.bind(self.used)
        if self.phases:
            scans = periods.scans(self.phases.bind(), parameters)
            parameters = replace(
                parameters,
                steps={j: scan.edges for j, scan in scans.items()} | parameters.steps,
                open_ended=tuple(j for j, scan in scans.items() if scan.open_ended),
            )
        if not self.comparisons:
            return parameters
        found = steps.thresholds(
            self.chart.reading, self.comparisons, self.differences.bind(), parameters
        )
        return replace(parameters, steps={**found, **parameters.steps})

    def bind(self) -> Likelihood:
        """Attach the model's current data."""
        observed = self.chart.reading.observed
        outcomes = tuple(each.outcome() for each in self.terms)
        # Variables of one length may be paired in ways that the graph does not show, such as a
        # NumPy covariate that is also observed. Sharing a split is valid whether they are or not.
        starts: dict[int, int] = {}
        for outcome in outcomes:
            starts.setdefault(outcome.length, sum(starts))
        strata = tuple(range(start, start + length) for length, start in starts.items())
        if any(seen.law is None for seen in observed):
            # Which rows went into a Potential, such as the censored ones, is itself an outcome.
            strata = (range(sum(starts)),)
        parameters = self._parameters()
        latent, subset = self.latent.bind(parameters, outcomes) if self.latent else (None, Subset)
        return Likelihood(
            parameters=parameters,
            outcomes=outcomes,
            starts=tuple(starts[outcome.length] for outcome in outcomes),
            order=tuple(range(len(outcomes))),
            strata=strata,
            one_peak=self.one_peak,
            normal_mixture=self.normal_mixture,
            support_moves=self.support_moves,
            kinked=self.kinked,
            hand_written=not all(is_normalised(seen.law) for seen in observed),
            ordered=any(seen.dependence == "past" for seen in observed),
            joint=any(seen.dependence == "joint" for seen in observed),
            density=self.density and self.density.bind(),
            violation=self.violation.bind(),
            walls=self.walls.bind() if self.walls else None,
            latent=latent,
            subset=subset,
        )
