"""One observed variable's log-density as a graph of any of its rows, and those rows' data."""

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import walk

from pymc_universal._core.errors import UnsupportedModelError
from pymc_universal._likelihood.outcome import Outcome
from pymc_universal._model.analysis import terms
from pymc_universal._model.analysis.transform import ParameterTransform
from pymc_universal._model.graphs import graph, measure
from pymc_universal._model.graphs.dists import (
    arguments,
    censoring_bounds,
    dist_name,
    parts,
    redrawn,
)
from pymc_universal._model.graphs.functions import Reader
from pymc_universal._model.graphs.rows import CoupledRows, Rows
from pymc_universal._model.read.model_graph import ModelGraph, ObservedRV
from pymc_universal._model.read.repairs import log_density
from pymc_universal._model.rewrites.conditionals import joint_terms


class RowTerms:
    """Lifts a variable's graphs to chosen rows, which then lie along their first axis.

    Parameters
    ----------
    transform : ParameterTransform
        The model and its parameters.
    observed : ObservedRV
        The variable.
    axis : int
        Its row axis.
    smoothed : Variable or None
        A log-density to use in place of its own.
    live : set
        The inputs that are not data.
    moments : bool
        Whether to lift a Normal distribution's mean and scale too.
    opened : bool
        Whether the rows of Poisson counts and of binomial tables are to be divisible too.
    """

    def __init__(
        self,
        transform: ParameterTransform,
        observed: ObservedRV,
        axis: int,
        smoothed: Variable | None,
        live: set[Variable],
        stand_ins: dict[Variable, Variable],
        moments: bool = False,
        opened: bool = False,
    ) -> None:
        self.observed = observed
        self.axis = axis
        name = observed.name
        self.n_bandwidths = 0
        outcomes = {obs.value: obs.axis for obs in transform.model_graph.observed}
        outcomes[observed.value] = axis
        stand_ins = dict(stand_ins)
        joint = observed.dependence == "joint"
        trials = _trials(observed, transform, stand_ins) if smoothed is None else None
        if trials is None and opened and can_be_opened(observed, transform.model_graph):
            trials = _sizes(observed, stand_ins)
        if trials is not None:
            outcomes[trials] = 0
            size, *rest = arguments(observed.dist)
            if dist_name(observed.dist) == "Poisson":
                size = size * pt.shape_padright(trials, observed.data.ndim - 1)
            else:
                size = trials
            dist = redrawn(observed.dist, [size, *rest])
            term = log_density(name, dist, observed.value)
        elif joint:
            term = pt.zeros_like(observed.value)
        else:
            term = observed.log_density() if smoothed is None else smoothed
        (term,) = graph.detach_shapes(transform.express([term]), stand_ins)
        (whole,) = graph.rewrite([term], stand_ins)
        data_shape, term_shape = Reader([observed.data.shape, whole.shape])()
        _check_shapes(name, data_shape, term_shape, axis)
        self.support_moves = terms.support_moves(term, live, observed.value)
        if set(graph.sources(censoring_bounds(observed.dist))) & set(transform.values):
            raise UnsupportedModelError(
                f"The censoring bounds of `{name}` are parameters, so which outcomes are censored "
                "would change with them. Give the bounds as data."
            )

        components = offsets = None
        mixes = not transform.model_graph.effects and _may_mix(observed.dist)
        if mixes and (exposed := terms.expose_mixture(term, observed.value)):
            if self.support_moves and smoothed is None:
                raise UnsupportedModelError(
                    f"`{name}` is a mixture with a component whose support moves. Its likelihood "
                    "jumps at every outcome, so no supremum can be verified. Fix that support."
                )
            term, offsets, components = exposed
            outcomes[offsets] = axis
            stand_ins[offsets] = pt.zeros_like(graph.rewrite([components], stand_ins)[0])
            term, components = graph.detach_shapes([term, components], stand_ins)

        # Another variable's outcomes are a covariate here, read at the same rows.
        others = transform.model_graph.outcomes.keys() - {observed.value}
        self.reads = others.intersection(graph.sources([term]))
        rows = Rows(live, outcomes, stand_ins, observed.data.shape[axis])

        def lifted(var: Variable) -> Variable:
            return pt.moveaxis(rows.take(var, axis), axis, 0)

        try:
            own = self.values = rows.take(observed.value, axis)
            self.term = lifted(term)
            self.components = None if components is None else lifted(components)
            if joint:
                (self.term,) = transform.express([joint_terms(observed.dist, own, rows.index)])
            if moments:
                wide = [each + pt.zeros_like(observed.value) for each in arguments(observed.dist)]
                self.moments = [lifted(each) for each in transform.express(wide)]
        except CoupledRows:
            raise coupled_rows(name) from None
        self.assumed = rows.assumed
        self.inputs = sorted(rows.inputs, key=lambda row: row.source is offsets)
        holders = [row.holder for row in self.inputs]
        self._own = holders.index(own)
        numbers = _read_as_numbers(self.term)
        self._labels = tuple(i for i, each in enumerate(holders) if i and each not in numbers)
        self._trials = None if trials is None else holders.index(rows.take(trials, 0))
        sources = [
            measure.atoms(observed.dist, observed.data) | np.array(observed.step > 0),
            whole.shape,
            *(row.source for row in self.inputs),
        ]
        self._read = Reader(graph.rewrite(sources, stand_ins))

    def outcome(self) -> Outcome:
        """Read the current data."""
        observed = self.observed
        axis = self.axis
        name = self.observed.name
        atoms, shape, *columns = self._read()
        values = columns[self._own]
        _check_shapes(name, np.array(values.shape), shape, axis)
        rows = np.arange(values.shape[axis]) if observed.rows is None else observed.rows
        outcome = Outcome(
            name=name,
            columns=tuple(columns),
            axes=tuple(row.axis for row in self.inputs),
            own=self._own,
            rows=rows,
            length=observed.length or len(rows),
            row_shape=tuple(np.delete(shape, axis).tolist()),
            components=0 if self.components is None else columns[-1].shape[-1],
            continuous=~np.moveaxis(np.broadcast_to(atoms, values.shape), axis, 0),
            manifold=measure.manifold(observed.dist),
            trials=self._trials,
            n_bandwidths=self.n_bandwidths,
            labels=tuple(i for i in self._labels if i not in (self._own, self._trials)),
        )
        if observed.rows is not None:
            outcome = outcome.take(np.flatnonzero(rows >= 0))
        _check_values(outcome)
        return outcome


def _read_as_numbers(term: Variable) -> set[Variable]:
    """Find the variables whose values reach a term other than as an index."""

    def inputs(var: Variable) -> list[Variable]:
        found = graph.value_inputs(var)
        return found[:1] if graph.op_name(var).startswith("AdvancedSubtensor") else found

    return set(walk([term], inputs))


def _trials(
    observed: ObservedRV, transform: ParameterTransform, stand_ins: dict[Variable, Variable]
) -> Variable | None:
    """Make the number of trials a column of its own, so that rows can be divided by trial."""
    dist = observed.dist
    kind = dist_name(dist)
    if dist is None or observed.term is not None or transform.model_graph.effects:
        return None
    if (kind, observed.data.ndim) not in (("Binomial", 1), ("Multinomial", 2)) or observed.axis:
        return None
    count = arguments(dist)[0]
    if transform.model_graph.parents(count) or not transform.is_function_of_parameters(count):
        return None
    trials = pt.vector(dtype="int64")
    stand_ins[trials] = pt.full(observed.data.shape[:1], count, dtype="int64")
    return trials


def can_be_opened(observed: ObservedRV, model_graph: ModelGraph) -> bool:
    """Tell whether a variable is Poisson counts, or a table of binomial ones, that can be dealt."""
    if observed.term is not None or observed.axis or model_graph.effects:
        return False
    if dist_name(observed.dist) == "Binomial":
        count = arguments(observed.dist)[0]
        return observed.data.ndim == 2 and graph.is_function_of(count, set())
    return dist_name(observed.dist) == "Poisson"


def _sizes(observed: ObservedRV, stand_ins: dict[Variable, Variable]) -> Variable:
    """Make a column of each row's share of the exposure, or of each cell's trials."""
    shape = observed.data.shape
    if dist_name(observed.dist) == "Poisson":
        whole = pt.ones(shape[:1], dtype="float64")
    else:
        whole = pt.full(shape, arguments(observed.dist)[0], dtype="int64")
    sizes = pt.tensor(dtype=whole.dtype, shape=(None,) * whole.ndim)
    stand_ins[sizes] = whole
    return sizes


def _may_mix(dist: Variable | None) -> bool:
    """Leave out zero inflation, which has no components to search over."""
    kinds = [dist_name(part) for part in parts(dist)]
    return "DiracDelta" not in kinds or kinds.count("DiracDelta") < len(kinds) - 1


def coupled_rows(name: str) -> UnsupportedModelError:
    """Word the refusal of a density whose rows are not independent."""
    return UnsupportedModelError(
        f"The log-density of one row of `{name}` depends on the outcomes of other rows, so D0 "
        "cannot be separated from D1. Write a `logp` that gives each row a term of its own, with "
        "any earlier outcomes passed in as covariates."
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
            f"`{name}` has one log-density for all its values along the axis to split, and it is "
            "not of a kind that can be conditioned on some of them. Give each row a term of its "
            "own."
        )


def _check_values(outcome: Outcome) -> None:
    name = outcome.name
    values = outcome.values
    if not values.size:
        raise ValueError(f"Too few rows: `{name}` has no data.")
    if not np.isfinite(values).all():
        at = np.argwhere(~np.isfinite(values))[0].tolist()
        value = values[tuple(at)]
        at[0] = int(outcome.rows[at[0]])
        raise ValueError(f"`{name}` has the value {value} at index {at}. Drop that row.")
    for column, axis in zip(outcome.columns, outcome.axes, strict=True):
        if np.isnan(column).any():
            row = outcome.rows[np.argwhere(np.isnan(column))[0][axis]]
            raise ValueError(
                f"A covariate of `{name}` is missing (NaN) in row {row}. Drop that row."
            )
