"""Group effects, written in terms of standard variables."""

from collections.abc import Mapping
from dataclasses import replace

import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_universal._model import graph
from pymc_universal._model.laws import arguments, family, redrawn
from pymc_universal._model.reading import Reading, Unknown


def standardised(
    reading: Reading, shapes: Mapping[str, tuple[int, ...]], *, integrate: bool
) -> Reading:
    """Write effects as a location plus a scale times a standard variable.

    A scale of 0 then collapses them, as the user means it to.
    """
    for name in [unknown.name for unknown in reading.unknowns if unknown.name in shapes]:
        unknown = next(u for u in reading.unknowns if u.name == name)
        if not (integrate or reading.parents(unknown.prior)):
            continue
        value = pt.TensorType("float64", shapes[name])(name=name)
        prior, expression = _standard(unknown.prior, value)
        standard = Unknown(f"{name} (standardised)", value, prior, hidden=True)
        expression = unknown.value.type.filter_variable(expression.astype(unknown.value.dtype))
        unknowns = list(reading.unknowns)
        if not integrate:
            unknowns.insert(unknowns.index(unknown), standard)
        reading = replace(
            reading,
            unknowns=unknowns,
            effects=[*reading.effects, *[standard] * integrate],
            deterministics=reading.deterministics | {name: unknown.value},
        ).substituted({unknown.value: expression})
    return reading


def _standard(prior: Variable, value: Variable) -> tuple[Variable, Variable]:
    size = value.type.shape
    kind, normal = family(prior), pm.Normal.dist(size=size)
    if kind == "ZeroSumNormal":
        for axis in range(-prior.owner.op.ndim_supp, 0):
            value = value - value.mean(axis=axis, keepdims=True)
        return normal, arguments(prior)[0] * value
    *shape, location, scale = arguments(prior)
    if kind == "MvNormal":
        return normal, location + (_factor(scale) * value[..., None, :]).sum(axis=-1)
    units = [pt.ones((1,) * each.ndim, each.dtype) * k for k, each in enumerate((location, scale))]
    standard = redrawn(prior, [*shape, *units], size)
    return standard, location + scale * value


def _factor(covariance: Variable) -> Variable:
    """Return a covariance's square root: the user's own if any, as it may be singular."""
    inner = graph.unwrapped(covariance)
    if graph.op_name(inner) == "Dot" and inner.ndim == 2:
        left, right = inner.owner.inputs
        transposed = graph.op_name(right) == "DimShuffle" and right.owner.op.new_order == (1, 0)
        if transposed and right.owner.inputs[0] is left:
            return left
    return pt.linalg.cholesky(covariance, on_error="nan")
