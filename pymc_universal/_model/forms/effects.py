"""Group effects: recognising them, and writing them in terms of standard variables."""

from collections.abc import Mapping
from dataclasses import replace

import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.transforms import ZeroSumTransform
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import toposort

from pymc_universal._model import graph
from pymc_universal._model.reading import Reading, Unknown, arguments, family, redrawn
from pymc_universal._model.structure import is_affine

GAUSSIAN = ("Normal", "MvNormal", "ZeroSumNormal")
LOCATION_SCALE = ("StudentT", "Laplace", "Cauchy", "Logistic")


def is_gaussian(unknown: Unknown) -> bool:
    """Tell whether a variable is Normal over its whole range, with no transform to narrow it."""
    plain = unknown.transform is None or isinstance(unknown.transform, ZeroSumTransform)
    return plain and family(unknown.prior) in GAUSSIAN


def find(reading: Reading) -> list[Unknown]:
    """List the arrays that are drawn from a population with unknown parameters."""
    found = []
    for unknown in reading.unknowns:
        shiftable = unknown.transform is None and family(unknown.prior) in LOCATION_SCALE
        possible = unknown.value.ndim and (is_gaussian(unknown) or shiftable)
        if possible and (reading.parents(unknown.prior) or _is_scaled(reading, unknown)):
            found.append(unknown)
    return found


def _is_scaled(reading: Reading, unknown: Unknown) -> bool:
    """Recognise the non-centred form: the likelihood sees the variable only times a scale."""
    if family(unknown.prior) != "ZeroSumNormal" and not graph.is_constant(
        arguments(unknown.prior)[-2], 0
    ):
        return False
    laws = (seen.law for seen in reading.observed if seen.law is not None)
    graphs = [*laws, *(each.prior for each in reading.unknowns)]
    if any(
        seen.law is None and unknown in reading.parents(seen.graph) for seen in reading.observed
    ):
        return False
    scales = [u.value for u in reading.unknowns if u is not unknown and _is_scale(u)]
    scaling, moving = graph.dependents(graphs, scales), graph.dependents(graphs, [unknown.value])
    bare = {unknown.value}
    for node in toposort(graphs):
        output = node.outputs[0]
        if not bare.intersection(graph.value_inputs(output)):
            continue
        # Coefficients are picked out one by one, or multiply a design matrix, before any scale.
        data_dot = graph.op_name(output) == "Dot" and not scaling.intersection(node.inputs)
        if data_dot or getattr(output, "ndim", 1) == 0:
            return False
        product = graph.op_name(output) in ("Mul", "Dot", "TrueDiv") and is_affine(output, moving)
        if not (product and any(var in scaling and var not in moving for var in node.inputs)):
            bare.update(node.outputs)
    return not bare.intersection(graphs) and bool(moving.intersection(graphs))


def _is_scale(unknown: Unknown) -> bool:
    """Tell whether a variable could be a scale: a bounded one, or a scalar to exponentiate."""
    return "float" in unknown.value.dtype and (
        unknown.transform is not None or not unknown.value.ndim
    )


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
        sigma = arguments(prior)[0]
        return normal, pt.shape_padright(sigma, value.ndim - sigma.ndim) * value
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
        if graph.op_name(right) == "DimShuffle" and right.owner.inputs[0] is left:
            return left
    return pt.linalg.cholesky(covariance, on_error="nan")
