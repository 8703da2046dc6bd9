"""Potentials, each in the role that the user gives it. A role is never guessed."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import ancestors

from pymc_universal._errors import UnsupportedModelError
from pymc_universal._model import graph
from pymc_universal._model.null import listed
from pymc_universal._model.program import evaluate
from pymc_universal._model.reading import Observed, Reading

ROLES = ("likelihood", "prior", "constraint")


def assigned(reading: Reading, roles: Mapping[str, str], stand_ins: Mapping) -> Reading:
    """Move every Potential to the likelihood, the prior or the constraints."""
    potentials = {name: var for name, var in reading.potentials.items() if reading.parents(var)}
    if unknown := [name for name in potentials if name not in roles]:
        raise UnsupportedModelError(
            f"The model has Potentials whose role is not known: {listed(unknown)}. The answer "
            f'depends on it, so say which each is, as in `potentials={{"{unknown[0]}": '
            '"likelihood"}`: "likelihood" for the log-density of some data, "prior" for a '
            'penalty, or "constraint" for a condition on the parameters.'
        )
    outcomes = {seen.value: seen.data for seen in reading.observed}
    observed, priors, walls = list(reading.observed), [], []
    for name, term in potentials.items():
        if roles[name] == "likelihood":
            observed.append(_as_rows(name, graph.rewrite([term], outcomes)[0], stand_ins))
            continue
        if set(graph.sources([term])) & {*outcomes, *outcomes.values()}:
            raise UnsupportedModelError(
                f"The Potential `{name}` reads the outcomes, so as a {roles[name]} it would have "
                'seen D0. If it is part of their density, its role is "likelihood".'
            )
        if roles[name] == "prior":
            priors.append(term.sum())
        else:
            walls.append(_condition(name, term))
    if not observed:
        raise ValueError("The model has no observed variable, so there are no data to test it on.")
    return replace(reading, observed=observed, potentials={}, priors=priors, walls=walls)


def unsummed(term: Variable) -> Variable:
    """Return the terms of a sum over rows, or anything else as it is."""
    while term.ndim == 0 and graph.op_name(term) in ("Identity", "ViewOp", "Sum", "Neg"):
        inner = term.owner.inputs[0]
        term = -unsummed(inner) if graph.op_name(term) == "Neg" else inner
        if graph.op_name(term) == "Neg":
            break
    return term


def _as_rows(name: str, term: Variable, stand_ins: Mapping) -> Observed:
    term = unsummed(term)
    if term.ndim == 0:
        term = _repeated(name, term)
    (shape,) = graph.detach_shapes([term.shape], stand_ins)
    size = tuple(evaluate(shape))
    # The outcomes only guide the starts and tell two models' data apart.
    arrays = [
        v for v in ancestors([term]) if graph.is_data(v) and graph.data_value(v).shape == size
    ]
    data = max(arrays, key=lambda var: len(np.unique(graph.data_value(var))), default=None)
    if data is None:
        data = pt.zeros(shape, dtype="int64")
    value = data.type(name=name)
    (term,) = graph.rewrite([term], {data: value})
    return Observed(name, value, None, data, term=term + pt.zeros_like(value, dtype="float64"))


def _repeated(name: str, term: Variable) -> Variable:
    """Read `count * term` as that many equal rows, as a censoring term is often written."""
    factors = term.owner.inputs if graph.op_name(term) == "Mul" else []
    for i, factor in enumerate(factors):
        if all(var.owner or graph.is_data(var) for var in ancestors([factor])):
            count = float(evaluate(factor))
            if count == round(count) and count:
                one = pt.mul(np.sign(count), *factors[:i], *factors[i + 1 :])
                return pt.full((abs(factor).astype("int64"),), one)
    raise UnsupportedModelError(
        f"The Potential `{name}` is one number, so its data cannot be split. Give it one term "
        "for each row, or write it as a count of rows times the term of each."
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
