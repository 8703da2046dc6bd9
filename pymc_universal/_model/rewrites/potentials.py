"""Potentials, each in the role that the user gives it, or in the only one that it could have."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import ancestors
from scipy import special

from pymc_universal._core.errors import UnsupportedModelError
from pymc_universal._core.text import listed
from pymc_universal._model.graphs import graph
from pymc_universal._model.graphs.functions import Reader, decide, evaluate
from pymc_universal._model.read.model_graph import ModelGraph, ObservedRV
from pymc_universal._model.rewrites import tolerances
from pymc_universal._model.rewrites.roles import evident_role

ROLES = ("likelihood", "prior", "constraint")
WEIGHTS = (
    "A weight makes one row count as evidence many times over. If the weights count identical "
    "rows, repeat the rows. If they are precisions, divide the scale by their root. If they are "
    "survey weights, leave them out, and add the variables that set them as covariates."
)


class NoOutcome(Exception):
    """Each of a Potential's arrays has been tried as its outcome. The argument is its name."""


def assigned(
    model_graph: ModelGraph,
    roles: Mapping[str, str],
    stand_ins: Mapping,
    attempts: Mapping[str, int],
) -> ModelGraph:
    """Move every Potential to the likelihood, the prior or the constraints.

    A graph does not say which of a Potential's arrays is the outcome. They are tried in turn until
    it is a density of one, and `attempts` counts those that have failed.
    """
    potentials = {
        name: var for name, var in model_graph.potentials.items() if model_graph.parents(var)
    }
    roles = {name: evident_role(model_graph, var) for name, var in potentials.items()} | dict(roles)
    if unrecognised := [name for name in potentials if not roles[name]]:
        raise UnsupportedModelError(
            f"The model has Potentials whose role is not known: {listed(unrecognised)}. The answer "
            f'depends on it, so say which each is, as in `potentials={{"{unrecognised[0]}": '
            '"likelihood"}`: "likelihood" for the log-density of some data, "prior" for a '
            'penalty, or "constraint" for a condition on the parameters.'
        )
    outcomes = model_graph.outcomes
    observed = list(model_graph.observed)
    priors = []
    constraints = []
    for name, term in potentials.items():
        if roles[name] == "likelihood":
            (term,) = graph.rewrite([term], outcomes)
            observed.append(_as_rows(name, term, stand_ins, attempts.get(name, 0)))
            continue
        if set(graph.sources([term])) & {*outcomes, *outcomes.values()}:
            raise UnsupportedModelError(
                f"The Potential `{name}` reads the outcomes, so as a {roles[name]} it would have "
                'seen D0. If it is part of their density, its role is "likelihood".'
            )
        if roles[name] == "prior":
            priors.append(term.sum())
        else:
            constraints.append(_condition(name, term))
    if not observed:
        raise ValueError("The model has no observed variable, so there are no data to test it on.")
    return replace(
        model_graph, observed=observed, potentials={}, priors=priors, hard_constraints=constraints
    )


def unsummed(term: Variable) -> Variable:
    """Return the terms of a sum over rows, or anything else as it is."""
    while term.ndim == 0 and graph.op_name(term) in ("Identity", "ViewOp", "Sum", "Neg"):
        inner = term.owner.inputs[0]
        term = -unsummed(inner) if graph.op_name(term) == "Neg" else inner
        if graph.op_name(term) == "Neg":
            break
    return term


def _as_rows(name: str, term: Variable, stand_ins: Mapping, attempt: int) -> ObservedRV:
    term = unsummed(term)
    if term.ndim == 0:
        term = _repeated(name, term)
    if is_weighted(term):
        raise UnsupportedModelError(
            f"The Potential `{name}` is multiplied by weights, so it is not a normalised density. "
            f"{WEIGHTS}"
        )
    (shape,) = graph.detach_shapes([term.shape], stand_ins)
    read = Reader([shape])
    arrays = [var for var in ancestors([term]) if graph.is_data(var)]

    def candidates() -> list[Variable]:
        size = tuple(read()[0])
        rowwise = [var for var in arrays if graph.data_value(var).shape[: len(size)] == size]
        distinct = {var: len(np.unique(graph.data_value(var))) for var in rowwise}
        return sorted(rowwise, key=lambda var: (var.ndim > len(size), -distinct[var]))

    ranked = decide(candidates)
    if attempt >= max(len(ranked), 1):
        raise NoOutcome(name)
    data = ranked[attempt] if ranked else pt.zeros(shape, dtype="int64")
    try:
        value, term = _in_terms_of(data, "float64" if ranked else "int64", ranked, term)
    except (TypeError, IndexError):
        value, term = _in_terms_of(data, data.dtype, ranked, term)  # It is an index, or a truth.
    return ObservedRV(name, value, None, data.astype(value.dtype), term=in_rows_of(value, term))


def in_rows_of(value: Variable, term: Variable) -> Variable:
    """Give a term the rows of a placeholder, even if it does not read that placeholder."""
    return term + pt.zeros_like(value, "float64").sum(axis=tuple(range(term.ndim, value.ndim)))


#: What people compute from an outcome in NumPy, up to a change of units, as they write a density.
FUNCTIONS = (
    lambda xp, special, y: y,
    lambda xp, special, y: xp.log(y),
    lambda xp, special, y: xp.log1p(y),
    lambda xp, special, y: xp.log1p(-y),
    lambda xp, special, y: y**2,
    lambda xp, special, y: special.gammaln(y + 1),
)


def _in_terms_of(
    data: Variable, dtype: str, arrays: list[Variable], term: Variable
) -> tuple[Variable, Variable]:
    """Replace the outcomes by a placeholder, and so too the arrays that follow from them."""
    value = pt.TensorType(dtype, data.type.shape)()
    new = {data: value}
    for other in arrays:
        if other is data or other.ndim != data.ndim:
            continue
        if found := decide(partial(_function_of, data, other)):
            which, slope, offset = found
            follows = np.float64(offset) + np.float64(slope) * FUNCTIONS[which](pt, pt, value)
            new[other] = follows if dtype == "float64" else follows.astype(other.dtype)
    return value, graph.rewrite([term], new)[0]


@np.errstate(all="ignore")
def _function_of(data: Variable, other: Variable) -> tuple[int, float, float] | None:
    y, target = (graph.data_value(var).astype(float).ravel() for var in (data, other))
    if y.shape != target.shape or not np.isfinite(target).all() or not np.ptp(target):
        return None
    for which, function in enumerate(FUNCTIONS):
        x = function(np, special, y)
        if np.isfinite(x).all() and np.ptp(x):
            low = x.argmin()
            high = x.argmax()
            slope = (target[high] - target[low]) / (x[high] - x[low])
            offset = target[low] - slope * x[low]
            error = np.abs(offset + slope * x - target).max()
            if error <= tolerances.FUNCTION_ERROR * np.ptp(target):
                return which, float(f"{slope:.12g}"), round(float(offset), 10)
    return None


def is_weighted(term: Variable) -> bool:
    """Recognise a weight times a log-probability, which could pass for another probability."""
    if graph.op_name(term) != "Mul":
        return False
    known = [factor for factor in term.owner.inputs if graph.is_known(factor)]
    rest = [graph.unwrapped(factor) for factor in term.owner.inputs if factor not in known]
    # A time multiplies a hazard in the log of a survival probability, and a square has a factor.
    logs = ("Add", "Sub", "Switch", "Log", "Log1p", "Log1mexp")
    if not (known and len(rest) == 1 and graph.op_name(rest[0]) in logs):
        return False
    weights = abs(pt.mul(np.float64(1), *known))
    unusual = pt.neq(weights, 0) & pt.neq(weights, 1)
    return not all(weights.broadcastable) and bool(evaluate(unusual.any()))


def _repeated(name: str, term: Variable) -> Variable:
    """Read `count * term` as that many equal rows, as a censoring term is often written."""
    factors = term.owner.inputs if graph.op_name(term) == "Mul" else []
    for i, factor in enumerate(factors):
        whole = pt.sign(factor) * pt.eq(factor, pt.floor(factor))
        if graph.is_known(factor) and (sign := int(evaluate(whole))):
            one = pt.mul(np.float64(sign), *factors[:i], *factors[i + 1 :])
            return pt.full((abs(factor).astype("int64"),), one)
    raise UnsupportedModelError(
        f"The Potential `{name}` is one number, so its data cannot be split. Give it one term "
        "for each row, or write it as a count of rows times the term of each. Write a hidden "
        "Markov model with pymc-extras' `DiscreteMarkovChain`, and another series with `scan` in "
        "a `CustomDist`."
    )


def _condition(name: str, term: Variable) -> Variable:
    """Find where a constraint is met."""
    term = graph.unwrapped(unsummed(term))
    if graph.op_name(term) == "Log":
        term = graph.unwrapped(term.owner.inputs[0])
    if term.dtype == "bool":
        return term
    if graph.op_name(term) == "Switch":
        condition, *branches = term.owner.inputs
        met, failed = map(graph.unwrapped, branches)
        if isinstance(met, Constant) and isinstance(failed, Constant):
            return condition if np.all(met.data > failed.data) else ~condition
    raise UnsupportedModelError(
        f"The Potential `{name}` is not a hard constraint. Write it as `pm.math.switch(condition, "
        '0, -np.inf)`, or if it is a soft penalty, give it the role "prior".'
    )
