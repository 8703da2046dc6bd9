"""What an optimiser needs to know about a log-density, read from its graph."""

from collections.abc import Iterator, Sequence

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors, walk

from pymc_universal._model.analysis import tolerances
from pymc_universal._model.graphs import compat, graph
from pymc_universal._model.graphs.dists import dist_name, nested

ORDER = {"GE": 1, "GT": 1, "LE": -1, "LT": -1}


def log_sum_exp(terms: Variable) -> Variable:
    """Sum over the last axis in logs, with a gradient that stays finite far from the data."""
    top = pt.maximum(disconnected_grad(terms).max(axis=-1, keepdims=True), np.float64(-1e308))
    # The `abs` keeps PyTensor from recognising the pattern and stabilising it a second time.
    return pt.log(abs(pt.exp(terms - top).sum(axis=-1))) + top[..., 0]


def _components(var: Variable) -> Variable | None:
    """If `var` is the log of a sum of densities, return their logs along the last axis."""
    name = graph.op_name(var)
    if name == "LogAddExp":
        return pt.stack(pt.broadcast_arrays(*var.owner.inputs), axis=-1)
    if name == "LogSumExp" and len(var.owner.op.axis) == 1:
        return pt.moveaxis(var.owner.inputs[0], var.owner.op.axis[0], -1)
    if name != "Log" or graph.op_name(total := var.owner.inputs[0]) not in ("Sum", "Add"):
        return None
    logs = [_log_of_density(part) for part in total.owner.inputs]
    if any(part is None for part in logs):
        return None
    if graph.op_name(total) == "Add":
        return pt.stack(pt.broadcast_arrays(*logs), axis=-1)
    axes = total.owner.op.axis
    return pt.moveaxis(logs[0], axes[0], -1) if axes is not None and len(axes) == 1 else None


def _log_of_density(var: Variable) -> Variable | None:
    name = graph.op_name(var)
    if name == "Exp":
        return var.owner.inputs[0]
    if name in ("Mul", "TrueDiv", "Add"):
        logs = [_log_of_density(part) for part in var.owner.inputs]
        if name == "Mul" and any(part is not None for part in logs):
            pairs = zip(logs, var.owner.inputs, strict=True)
            return pt.add(*(pt.log(part) if log is None else log for log, part in pairs))
        if name == "TrueDiv" and logs[0] is not None:
            return logs[0] - pt.log(var.owner.inputs[1])
    return None


def expose_mixture(term: Variable, outcome: Variable) -> tuple[Variable, Variable, Variable] | None:
    """Add an offset to each mixture component's log-density, so that rows can be assigned.

    An offset of -inf on all components but one gives the complete-data likelihood, whatever the
    parametrisation. Returns the new term, the offsets' placeholder and the components.
    """
    on_outcome = graph.dependents([term], [outcome])
    found: dict[Variable, Variable] = {}

    def expand(var: Variable) -> list[Variable]:
        if var not in on_outcome or var.owner is None:
            return []
        parts = _components(var)
        if parts is not None and parts.ndim == term.ndim + 1 and parts.type.shape[-1] != 1:
            found[var] = parts
            return []
        return var.owner.inputs

    list(walk([term], expand, bfs=False))
    if not found:
        return None
    components = next(iter(found.values()))
    offsets = pt.TensorType("float64", [1 if one else None for one in components.broadcastable])()
    new = {var: log_sum_exp(parts + offsets) for var, parts in found.items()}
    return graph.rewrite([term], new)[0], offsets, components


def rounding_error(term: Variable, live: set[Variable], dist: Variable | None) -> Variable:
    """Bound the error, term by term, from large numbers that nearly cancel.

    A Student-t or negative binomial log-density is wrong by whole nats at a shape of 1e14. So is a
    truncated distribution that has 1e-16 of its mass left. Subtracting the bound keeps a fit
    that runs to infinity where the value can be trusted.
    """
    moving = graph.dependents([term], live)
    truncated = any(dist_name(each) == "Truncated" for each in nested(dist))
    sizes = []
    for var in (var for var in ancestors([term]) if var in moving):
        if graph.op_name(var) == "GammaLn":
            sizes.append(abs(var.owner.inputs[0]))
        elif truncated and graph.op_name(var) == "Log1mexp" and _is_log_of_cdf(var.owner.inputs[0]):
            sizes.append(0.1 / pt.maximum(-var.owner.inputs[0], np.float64(1e-300)))
    error = pt.constant(0.0, dtype="float64")
    for size in sizes:
        total = pt.switch(size < np.inf, size, 0.0).sum()
        error += total * term.shape.prod() / pt.maximum(size.size, 1)
    return tolerances.CANCELLING_ERROR * error if sizes else error


def _is_log_of_cdf(var: Variable) -> bool:
    """Tell whether a log-probability is the log of a number that may have been rounded to 1."""
    name = graph.op_name(var)
    inputs = graph.value_inputs(var)
    if name == "Switch":
        return any(map(_is_log_of_cdf, inputs[1:]))
    if name == "Sub":
        return _is_log_of_cdf(inputs[0])
    passes = name in compat.REARRANGING or graph.is_parameter_check(var)
    return name == "Log" or (passes and _is_log_of_cdf(inputs[0]))


def _support_conditions(term: Variable) -> Iterator[tuple[Variable, Variable, bool]]:
    """Find the conditions outside which the term is -inf, and the truth value that each needs."""
    for var in ancestors([term]):
        if graph.is_parameter_check(var):
            yield from ((var, condition, True) for condition in var.owner.inputs[1:])
        elif graph.op_name(var) == "Switch" and is_support_edge(var):
            condition, _, if_false = var.owner.inputs
            yield var, condition, graph.is_constant(if_false, -np.inf)


def is_support_edge(switch: Variable) -> bool:
    """Tell whether one branch of a switch is a log-density of -inf."""
    return any(graph.is_constant(branch, -np.inf) for branch in switch.owner.inputs[1:])


def is_undefined(terms: Sequence[Variable]) -> Variable:
    """Tell whether a condition met NaN, which it would report as a likelihood of 0."""
    conditions = [condition for term in terms for _, condition, _ in _support_conditions(term)]
    compared = [var for var in ancestors(conditions) if graph.op_name(var) in ORDER]
    sides = {side: None for var in compared for side in var.owner.inputs if "float" in side.dtype}
    return pt.any([pt.constant(False), *(pt.isnan(side).any() for side in sides)])


def has_kinks(terms: Sequence[Variable], live: set[Variable], outcomes: Sequence[Variable]) -> bool:
    """Tell whether the slope may jump as the parameters change."""
    moving = graph.dependents(terms, live)
    of_outcomes = graph.dependents(terms, outcomes)
    signs = [var for var in moving if graph.op_name(var) == "Sign"]
    # PyMC passes a scale through `sign` and `abs` only to keep a negative one invalid.
    scales = {var.owner.inputs[0] for var in signs if var not in of_outcomes}
    kinks = ("Abs", "Clip", "Maximum", "Minimum", "Sign")
    found = {v for v in moving if graph.op_name(v) in kinks and v.owner.inputs[0] not in scales}
    # An absolute value that only a condition reads, as in the check that chances sum to 1, is none.
    found &= set(walk(terms, lambda v: graph.value_inputs(v) if _is_number(v) else []))
    covariances = set(graph.sources(v for v in moving if graph.op_name(v) == "Cholesky"))
    return any(not (var in covariances and _guards_distances(var)) for var in found)


def _is_number(var: Variable) -> bool:
    return getattr(var.type, "dtype", None) != "bool"


def _guards_distances(var: Variable) -> bool:
    """Recognise how a kernel keeps squared distances from being rounded below 0."""
    if graph.op_name(var) != "Clip" or var.ndim != 2:
        return False
    return all(map(graph.is_constant, var.owner.inputs[1:], (0, np.inf)))


def support_moves(term: Variable, live: set[Variable], outcome: Variable) -> bool:
    """Tell whether a parameter decides which outcomes are possible."""
    both = graph.dependents([term], live) & graph.dependents([term], [outcome])

    def expand(var: Variable) -> list[Variable]:
        return var.owner.inputs if var.owner and graph.op_name(var) not in ORDER else []

    conditions = [condition for _, condition, _ in _support_conditions(term)]
    return any(var in both and graph.op_name(var) in ORDER for var in walk(conditions, expand))


def violations(terms: Sequence[Variable], live: set[Variable]) -> tuple[Variable, Variable]:
    """Measure how far outcomes lie outside the support, and arguments outside their ranges.

    Only the conditions that depend on `live` are counted.
    """
    moving = graph.dependents(terms, live)
    zero = pt.constant(0.0, dtype="float64")

    def distance(condition: Variable, wanted: bool) -> Variable:
        name = graph.op_name(condition)
        if condition not in moving or not name:
            return zero
        inputs = condition.owner.inputs
        if name in ORDER:
            shortfall = (inputs[1] - inputs[0]) * (ORDER[name] if wanted else -ORDER[name])
            # The tiny constant counts a strict inequality that fails by exactly zero.
            failed = pt.neq(condition, int(wanted)) & (shortfall < np.inf)
            return pt.switch(failed, shortfall + 1e-300, 0.0)
        if name in ("AND", "OR"):
            parts = [distance(each, wanted) for each in inputs]
            if (name == "AND") == wanted:
                return pt.add(*parts)
            met = pt.eq(condition, int(wanted))
            return pt.switch(met, 0.0, pt.add(*parts))
        if name in ("All", "Any", "MakeVector", "ScalarFromTensor", "TensorFromScalar"):
            return pt.add(zero, *(distance(each, wanted).sum() for each in inputs))
        if name in ("Invert", "DimShuffle", "Cast"):
            inner = distance(inputs[0], wanted != (name == "Invert"))
            return inner if name != "DimShuffle" else inner.sum()
        return zero

    of_outcomes = of_arguments = zero
    for term in terms:
        for guarded, condition, wanted in _support_conditions(term):
            if graph.is_parameter_check(guarded):
                of_arguments += distance(condition, wanted).sum()
            else:
                of_outcomes += distance(condition, wanted).sum()
    return of_outcomes, of_arguments
