"""Sum out a discrete variable that gives each row a class of its own."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_universal._model import graph, ops
from pymc_universal._model.laws import arguments, family, support_ndim, untruncated
from pymc_universal._model.program import evaluate
from pymc_universal._model.reading import Observed, Reading, Unknown
from pymc_universal._model.repairs import log_density
from pymc_universal._model.rows import CoupledRows, Rows

MAX_CLASSES = 50


def integer_support(prior: Variable) -> tuple[Variable | float, Variable | float]:
    """Return the lowest and the highest value of a discrete prior."""
    name = family(prior)
    given = [] if name in ("Truncated", ops.UNKNOWN) else arguments(prior)
    if name == "DiscreteUniform":
        return given[0], given[1]
    if name == "Categorical":
        return 0.0, given[0].shape[-1] - 1
    if name in ("Binomial", "BetaBinomial"):
        return 0.0, given[0]
    if name == "Truncated":
        low, high = integer_support(untruncated(prior))
        lower, upper = prior.owner.inputs[-2:]
        return pt.maximum(low, pt.ceil(lower)), pt.minimum(high, pt.floor(upper))
    if name == "HyperGeometric":
        return 0.0, given[2]
    return float(name == "Geometric"), 1.0 if name == "Bernoulli" else np.inf


def summed_out(reading: Reading, stand_ins: Mapping[Variable, Variable]) -> Reading:
    """Turn every per-row assignment into a mixture."""
    for name in [u.name for u in reversed(reading.unknowns) if "float" not in u.value.dtype]:
        unknown = next(u for u in reading.unknowns if u.name == name)
        users = [seen for seen in reading.observed if unknown in reading.parents(seen.graph)]
        others = [*(u.prior for u in reading.unknowns), *reading.priors, *reading.walls]
        if unknown.value.ndim != 1 or not users or unknown in reading.parents(*others):
            continue
        ends = graph.rewrite(
            [pt.as_tensor(end) for end in integer_support(unknown.prior)], stand_ins
        )
        low, high = evaluate(ends[0].min()), evaluate(ends[1].max())
        if high - low < MAX_CLASSES and all(_by_row(reading, unknown, u, stand_ins) for u in users):
            classes = range(int(low), int(high) + 1)
            mixed = dict(zip(users, _mixed(unknown, users, classes), strict=True))
            reading = replace(
                reading,
                unknowns=[u for u in reading.unknowns if u is not unknown],
                observed=[mixed.get(seen, seen) for seen in reading.observed],
                summed=(*reading.summed, name),
            )
    return reading


def _by_row(reading: Reading, unknown: Unknown, seen: Observed, stand_ins: Mapping) -> bool:
    """Tell whether each row reads its own entry of a variable and no other."""
    length = seen.data.shape[0]
    if (
        seen.dependence != "none"
        or seen.axis
        or evaluate(pt.neq(stand_ins[unknown.value].shape[0], length))
    ):
        return False
    (term,) = graph.detach_shapes([seen.log_density()], stand_ins)
    free = {each.value for each in reading.unknowns}
    try:
        Rows(free, {unknown.value: 0, seen.value: 0}, stand_ins, length).take(term, 0)
    except CoupledRows:
        return False
    return True


def _mixed(unknown: Unknown, users: list[Observed], classes: range) -> list[Observed]:
    first, *others = users
    labels = [pt.full(first.data.shape[:1], k, dtype=unknown.value.dtype) for k in classes]
    labels = [unknown.value.type.filter_variable(each) for each in labels]
    if family(unknown.prior) == "Categorical":
        weights = arguments(unknown.prior)[0]
    else:
        weights = pt.exp(
            pt.stack([log_density(unknown.name, unknown.prior, k) for k in labels], -1)
        )

    def given(var: Variable | None, label: Variable) -> Variable:
        return graph.rewrite([var], {unknown.value: label})[0]

    if not others and first.term is None and first.data.ndim - support_ndim(first.law) == 1:
        law = pm.Mixture.dist(weights, [given(first.law, label) for label in labels])
        return [replace(first, law=law)]
    # Variables that share the class share one term. Being of one length, they share a split too.
    terms = [seen.log_density() for seen in users]
    joint = pt.add(*(term.sum(axis=tuple(range(1, term.ndim))) for term in terms))
    (joint,) = graph.rewrite([joint], {seen.value: seen.data for seen in others})
    total = pt.logsumexp(pt.log(weights) + pt.stack([given(joint, k) for k in labels], -1), axis=-1)
    nothing = [pt.zeros_like(seen.value, dtype="float64") for seen in others]
    return [
        replace(seen, law=given(seen.law, labels[0]), term=term)
        for seen, term in zip(users, [total, *nothing], strict=True)
    ]
