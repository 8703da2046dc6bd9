"""Compile a model's log-likelihood for any rows, and bind it to the data."""

import math
from dataclasses import replace

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_universal._core.errors import UnsupportedModelError
from pymc_universal._likelihood.interface import Likelihood, number_units
from pymc_universal._likelihood.parameters import Parameters
from pymc_universal._model.analysis import concavity, discontinuities, periods, structure, terms
from pymc_universal._model.analysis.spreads import CompiledSpreads
from pymc_universal._model.analysis.tolerances import MAX_PARAMETERS
from pymc_universal._model.analysis.transform import (
    ParameterTransform,
    TooManyParameters,
)
from pymc_universal._model.compile.kind import Kind, ModelTerms
from pymc_universal._model.compile.reference import Reference
from pymc_universal._model.compile.row_terms import RowTerms
from pymc_universal._model.graphs import graph
from pymc_universal._model.graphs.dists import is_normalised, support_ndim
from pymc_universal._model.graphs.functions import Backend, CompiledFunction, Graph, evaluate
from pymc_universal._model.read.model_graph import ObservedRV
from pymc_universal._model.rewrites import smoothing

#: The constraints whose transforms map the whole space smoothly onto a convex set.
CONVEX_SUPPORTS = {"elementwise", "interval", "log", "logodds", "ordered", "simplex", "zerosum"}


class CompiledLikelihood:
    """The compiled functions of one model's likelihood.

    Parameters
    ----------
    transform : ParameterTransform
        The model and its parameters.
    kind : type
        The kind of model, which compiles the sum or the integral of the terms.
    unit_dim : str or None
        The dim along which to split the variables that have it. Others split along their first.
    backend : str
        What runs the likelihood.
    kernel : tuple or None
        The kernel with which to convolve the continuous variables, if any.
    opened : bool
        Whether the rows of Poisson counts and of binomial tables are to be divisible too.
    """

    def __init__(
        self,
        transform: ParameterTransform,
        kind: type[Kind],
        unit_dim: str | None,
        backend: Backend,
        kernel: smoothing.Edges | None,
        opened: bool,
    ) -> None:
        if transform.size > MAX_PARAMETERS:
            raise TooManyParameters(
                f"The model has {transform.size:,} free parameters, past the limit of "
                f"{MAX_PARAMETERS:,} for which a maximum can be verified."
            )
        self.transform = transform
        model_graph = transform.model_graph
        if kernel is not None and kind.no_smoothing:
            raise UnsupportedModelError(
                f"{kind.no_smoothing} cannot be smoothed. If it is unbounded, as when a group of "
                "one or two rows has its own scale, give each scale a prior with a floor, such as "
                "`pm.Uniform(name, 0.1, 10)`. If not, leave out `smoothing`."
            )
        self.comparisons = discontinuities.comparisons(transform)
        if self.comparisons:
            self.differences = discontinuities.differences(transform, self.comparisons)
        self.phases = periods.phases(transform)
        populations = [effect.prior for effect in model_graph.effects]
        read = [*model_graph.graphs, *model_graph.hard_constraints, *populations]
        dependent = [name for name, own in transform.kinds.items() if own == "dependent"]
        used = model_graph.ancestors(read, through=dependent)
        self.used = {each.value for each in used}
        supports = {part for each in used for part in transform.kinds[each.name].split(" and ")}
        self.concavity = concavity.Concavity()
        if supports <= CONVEX_SUPPORTS:
            self.concavity = concavity.of(model_graph, self.comparisons)
        self.concave_in = self.concavity.linear | self.concavity.logs
        self.nonlinear_in = structure.nonlinear_in(model_graph) - self.concave_in

        bandwidths = pt.vector("bandwidths", dtype="float64")
        self.terms = self._lift(unit_dim, bandwidths, kernel, kind.needs_moments, opened)
        self.support_moves = kernel is None and any(term.support_moves for term in self.terms)
        columns = [bandwidths, *(row.holder for each in self.terms for row in each.inputs)]
        inputs = [transform.z, transform.fixed, *columns]
        checked = graph.rewrite([each.term for each in self.terms], transform.no_effects)
        support, arguments = terms.violations(checked, {transform.z, transform.fixed})
        impossible = terms.violations(checked, set(inputs))[0] - support
        outputs = [support, arguments, impossible, terms.is_undefined(checked)]
        self.violation = CompiledFunction(inputs, outputs, derive=_with_gradient_of_violations)
        self.kinked = terms.has_kinks(checked, {transform.z}, [each.values for each in self.terms])
        self.reference = Reference(transform, self.terms)
        self.hard_constraints = self._hard_constraints() if model_graph.hard_constraints else None
        self.spreads = CompiledSpreads(transform)

        self.kind = kind.of(ModelTerms(transform, self.terms, columns, backend))

    def _lift(
        self,
        unit_dim: str | None,
        bandwidths: Variable,
        kernel: smoothing.Edges | None,
        moments: bool,
        opened: bool,
    ) -> list[RowTerms]:
        """Write each observed variable's log-density as a graph of any rows."""
        transform = self.transform
        observed = transform.model_graph.observed
        live = {transform.z, transform.fixed, transform.effects, bandwidths}
        counts = [0 if kernel is None else _n_bandwidths(obs) for obs in observed]
        stand_ins = transform.all_stand_ins() | {bandwidths: pt.constant(np.ones(sum(counts)))}
        lifted = []
        for obs, count, end in zip(observed, counts, np.cumsum(counts), strict=True):
            axis = obs.axis
            dims = transform.model_graph.dims.get(obs.name, ())
            if unit_dim and unit_dim in dims and obs.dependence == "none":
                axis = dims.index(unit_dim)
            smoothed = None
            if count:
                own = pt.specify_shape(bandwidths[end - count : end], (count,))
                smoothed = smoothing.log_density(obs, own, kernel or ())
            lifted.append(
                RowTerms(transform, obs, axis, smoothed, live, stand_ins, moments, opened)
            )
            lifted[-1].n_bandwidths = count
        return lifted

    def _hard_constraints(self) -> CompiledFunction:
        """Compile whether the constraints are met, the distance from them, and its gradient."""
        transform = self.transform
        inputs = [transform.z, transform.fixed]
        conditions = transform.express(transform.model_graph.hard_constraints)
        conditions = graph.rewrite(conditions, transform.no_effects)
        logs = [pt.switch(each, np.float64(0), np.float64(-np.inf)) for each in conditions]
        distance = terms.violations(logs, set(inputs))[0]
        met = pt.all([each.all() for each in conditions])
        outputs = [met, distance, graph.gradient(distance, transform.z)]
        return CompiledFunction(inputs, outputs, "numpy")

    def _parameters(self) -> Parameters:
        parameters = self.transform.bind(self.used)
        if self.phases:
            scans = periods.scans(self.phases.bind(), parameters)
            parameters = replace(
                parameters,
                discontinuities={j: scan.edges for j, scan in scans.items()}
                | parameters.discontinuities,
                open_ended=tuple(j for j, scan in scans.items() if scan.open_ended),
            )
        if not self.comparisons:
            return parameters
        found = discontinuities.thresholds(
            self.transform.model_graph, self.comparisons, self.differences.bind(), parameters
        )
        return replace(parameters, discontinuities={**found, **parameters.discontinuities})

    def bind(self) -> Likelihood:
        """Attach the model's current data."""
        observed = self.transform.model_graph.observed
        outcomes = tuple(each.outcome() for each in self.terms)
        first_units, strata = number_units([outcome.length for outcome in outcomes])
        if any(obs.dist is None for obs in observed):
            # Which rows went into a Potential, such as the censored ones, is itself an outcome.
            strata = (range(strata[-1].stop),)
        shared = dict(
            parameters=self._parameters(),
            outcomes=outcomes,
            first_units=first_units,
            order=tuple(range(len(outcomes))),
            strata=strata,
            one_peak=self.concavity.one_peak,
            concave_in=self.concave_in,
            nonlinear_in=frozenset() if self.concavity.one_peak else self.nonlinear_in,
            support_moves=self.support_moves,
            kinked=self.kinked,
            hand_written=not all(is_normalised(obs.dist) for obs in observed),
            ordered=any(obs.dependence == "past" for obs in observed),
            violation=self.violation.bind(),
            hard_constraints=self.hard_constraints.bind() if self.hard_constraints else None,
            spreads=self.spreads.bind(),
        )
        return self.kind.bind(shared)


def _n_bandwidths(obs: ObservedRV) -> int:
    """Count the entries of one draw that a kernel smooths."""
    if not smoothing.is_continuous(obs):
        return 0
    return math.prod(evaluate(obs.data.shape[obs.data.ndim - support_ndim(obs.dist) :]))


def _with_gradient_of_violations(given: Graph) -> list[Variable]:
    """Put the outputs in the order of a `Violation`. Most fits never ask for them."""
    support, arguments, *others = given.outputs
    return [support, arguments, graph.gradient(support + arguments, given.inputs[0]), *others]
