"""Compile a model's log-likelihood for any rows, and bind it to the data."""

from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt
from pymc.pytensorf import rewrite_pregrad
from pytensor.graph.basic import Variable

from pymc_universal._errors import UnsupportedModelError
from pymc_universal._model import graph, measure, terms
from pymc_universal._model.chart import Chart
from pymc_universal._model.likelihood import Likelihood, Outcome
from pymc_universal._model.program import Backend, Program, Reader
from pymc_universal._model.reading import Observed, family, log_density
from pymc_universal._model.rows import CoupledRows, RowInput, Rows
from pymc_universal._model.structure import has_one_peak


@dataclass
class _Term:
    """One observed variable's log-density on chosen rows, which lie along the first axis."""

    observed: Observed
    axis: int
    term: Variable
    components: Variable | None
    inputs: list[RowInput]
    own: int
    support_moves: bool
    read: Reader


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
    """

    def __init__(self, chart: Chart, unit_dim: str | None, backend: Backend) -> None:
        self.chart = chart
        reading = chart.reading
        self.axes = {}
        for observed in reading.observed:
            dims = reading.dims.get(observed.name, ())
            self.axes[observed.value] = dims.index(unit_dim) if unit_dim and unit_dim in dims else 0
        densities = [log_density(seen.name, seen.law, seen.value) for seen in reading.observed]
        self.used = set(graph.sources(densities))
        for unknown in reversed(reading.unknowns):
            if unknown.value in self.used and chart.kinds[unknown.name] == "dependent":
                self.used.update(graph.sources([unknown.prior]))
        self.live = {chart.z, chart.pinned}
        pairs = zip(reading.observed, chart.express(densities), strict=True)
        self.terms = [self._on_rows(observed, term) for observed, term in pairs]
        self.one_peak = has_one_peak(reading) and "dependent" not in chart.kinds.values()
        self.support_moves = any(term.support_moves for term in self.terms)

        inputs = [chart.z, chart.pinned, *(row.holder for t in self.terms for row in t.inputs)]
        checked = [term.term for term in self.terms]
        support, arguments = terms.violations(checked, self.live)
        impossible = terms.violations(checked, set(inputs))[0] - support
        outputs = [support, arguments, graph.gradient(support + arguments, chart.z), impossible]
        self.violation = Program(inputs, outputs)

        error = sum(terms.rounding_error(term, self.live) for term in checked)
        components = [term.components for term in self.terms if term.components is not None]
        outputs = [sum(term.sum() for term in checked) - error, error, *checked, *components]
        total, *others = rewrite_pregrad(graph.rewrite(outputs, hook=graph.checks_as_values))
        self.density = Program(inputs, [total, graph.gradient(total, chart.z), *others], backend)

    def _on_rows(self, observed: Observed, term: Variable) -> _Term:
        name, axis = observed.name, self.axes[observed.value]
        stand_ins = self.chart.all_stand_ins()
        (whole,) = graph.rewrite([term], stand_ins)
        _check_shapes(name, *Reader([observed.data.shape, whole.shape])(), axis)
        moves = terms.support_moves(term, self.live, observed.value)
        if set(graph.sources(measure.censoring_bounds(observed.law))) & set(self.chart.values):
            raise UnsupportedModelError(
                f"The censoring bounds of `{name}` are parameters, so which outcomes are censored "
                "would change with them. Give the bounds as data."
            )

        outcomes, components, offsets = dict(self.axes), None, None
        if _may_mix(observed.law) and (exposed := terms.expose_mixture(term, observed.value)):
            if moves:
                raise UnsupportedModelError(
                    f"`{name}` is a mixture with a component whose support moves. Its likelihood "
                    "jumps at every outcome, so no supremum can be verified. Fix that support."
                )
            term, offsets, components = exposed
            outcomes[offsets] = axis
            stand_ins[offsets] = pt.zeros_like(graph.rewrite([components], stand_ins)[0])
            term, components = graph.detach_shapes([term, components], stand_ins)

        rows = Rows(self.live, outcomes, stand_ins, observed.data.shape[axis])
        try:
            own = rows.take(observed.value, axis)
            term = pt.moveaxis(rows.take(term, axis), axis, 0)
            if components is not None:
                components = pt.moveaxis(rows.take(components, axis), axis, 0)
        except CoupledRows:
            raise coupled_rows(name) from None
        inputs = sorted(rows.inputs, key=lambda row: row.source is offsets)
        atoms = measure.atoms(observed.law, observed.data)
        sources = graph.rewrite([atoms, whole.shape, *(row.source for row in inputs)], stand_ins)
        position = [row.holder for row in inputs].index(own)
        return _Term(observed, axis, term, components, inputs, position, moves, Reader(sources))

    def bind(self) -> Likelihood:
        """Attach the model's current data."""
        outcomes = tuple(_outcome(term) for term in self.terms)
        # Variables of one length may be paired in ways that the graph does not show, such as a
        # NumPy covariate that is also observed. Sharing a split is valid whether they are or not.
        starts: dict[int, int] = {}
        for outcome in outcomes:
            starts.setdefault(len(outcome), sum(starts))
        return Likelihood(
            self.chart.bind(self.used),
            outcomes,
            tuple(starts[len(outcome)] for outcome in outcomes),
            self.one_peak,
            self.support_moves,
            self.density.bind(),
            self.violation.bind(),
        )


def _may_mix(law: Variable) -> bool:
    """Leave out zero inflation, which has no components to search over."""
    return [family(part) for part in measure.parts(law)][:-1] != ["DiracDelta"]


def coupled_rows(name: str) -> UnsupportedModelError:
    """Word the refusal of a density whose rows are not independent."""
    return UnsupportedModelError(
        f"The log-density of one row of `{name}` depends on the outcomes of other rows, so D0 "
        "cannot be separated from D1. Write a `logp` that gives each row a term of its own."
    )


def _check_shapes(name: str, data: np.ndarray, term: np.ndarray, axis: int) -> None:
    if len(term) > len(data) or (term != data[: len(term)]).any():
        raise UnsupportedModelError(
            f"`{name}` has data of shape {tuple(data.tolist())} but log-density terms of shape "
            f"{tuple(term.tolist())}, so values are broadcast and counted more than once. Make "
            "its parameters match the data; a column of shape (n, 1) against (n,) is the usual "
            "cause."
        )
    if len(term) <= axis:
        raise UnsupportedModelError(
            f"`{name}` has one log-density for all its values along the axis to split, as a time "
            "series, a multivariate row or a summed `logp` has. Rows must be independent."
        )


def _outcome(term: _Term) -> Outcome:
    name = term.observed.name
    atoms, shape, *columns = term.read()
    values = columns[term.own]
    _check_shapes(name, np.array(values.shape), shape, term.axis)
    if not values.size:
        raise ValueError(f"Too few rows: `{name}` has no data.")
    if not np.isfinite(values).all():
        at = tuple(np.argwhere(~np.isfinite(values))[0].tolist())
        raise ValueError(f"`{name}` has the value {values[at]} at index {list(at)}. Drop that row.")
    for column, row in zip(columns, term.inputs, strict=True):
        if np.isnan(column).any():
            raise ValueError(
                f"A covariate of `{name}` is missing (NaN) in row "
                f"{np.argwhere(np.isnan(column))[0][row.axis]}. Drop that row."
            )
    return Outcome(
        name,
        tuple(columns),
        tuple(row.axis for row in term.inputs),
        term.own,
        tuple(np.delete(shape, term.axis).tolist()),
        0 if term.components is None else columns[-1].shape[-1],
        ~np.moveaxis(np.broadcast_to(atoms, values.shape), term.axis, 0),
        measure.manifold(term.observed.law),
    )
