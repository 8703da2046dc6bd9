"""The program for a function of the parameters, and what its formula divides by."""

import pytensor.tensor as pt
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import ancestors

from pymc_universal._core.errors import UnsupportedModelError
from pymc_universal._model.analysis import concavity
from pymc_universal._model.analysis.discontinuities import ROUNDING, comparisons
from pymc_universal._model.analysis.terms import ORDER
from pymc_universal._model.analysis.transform import ParameterTransform
from pymc_universal._model.graphs import graph
from pymc_universal._model.graphs.affine import is_affine
from pymc_universal._model.graphs.functions import CompiledFunction

#: The entries of a divisor that all of a variable's entries read. A longer one is taken to be part
#: of each row's mean, at whose poles the likelihood is 0.
MAX_DIVISOR = 8


def compiled(
    transform: ParameterTransform, value: Variable, name: str
) -> tuple[CompiledFunction, tuple[bool, bool, bool]]:
    """Return the function and the traits of a `Quantity`. `name` is for a refusal."""
    model_graph = transform.model_graph
    parents = model_graph.parents(value)
    moving = graph.dependents([value], transform.values)
    jumps = any(graph.op_name(var) in (*ROUNDING, *ORDER, "Sign") for var in moving)
    if jumps or not all(each.is_real for each in parents) or "float" not in value.dtype:
        raise UnsupportedModelError(
            f"`{name}` changes in steps, so a restriction on it cannot be followed by "
            "gradients. Restrict the smooth quantity that it is made from, with `Between`."
        )
    parts = _as_quotient(value, moving)
    quotient = parts is not None
    parts = parts or (value, pt.constant(1.0))
    moving = graph.dependents([value, *parts], transform.values)
    # A likelihood with one peak is concave in its locations, but not jointly with its scale.
    linear = concavity.of(model_graph, comparisons(transform)).linear
    is_linear = all(is_affine(part, moving) for part in parts)
    broadcast = [pt.second(value, part).astype("float64") for part in parts]
    top, bottom = transform.express(broadcast)
    weights = [pt.vector(dtype="float64") for _ in range(2)]
    total = top.ravel() @ weights[0] + bottom.ravel() @ weights[1]
    (total,) = graph.rewrite([total], hook=graph.checks_as_values)
    outputs = [top, bottom, graph.gradient(total, transform.z)]
    function = CompiledFunction([transform.z, transform.fixed, *weights], outputs, "numpy")
    affine = is_linear and {each.name for each in parents} <= linear
    return function, (affine, is_linear, quotient)


def _as_quotient(value: Variable, moving: set[Variable]) -> tuple[Variable, Variable] | None:
    """Write a ratio, or one such as `100 * (b / a - 1)`, as one expression over another."""
    name = graph.op_name(value)
    inputs = graph.value_inputs(value)
    if name == "TrueDiv" and inputs[1] in moving:
        return inputs[0], inputs[1]
    varying = [each for each in inputs if each in moving]
    if len(varying) != 1 or name not in ("Identity", "ViewOp", "Add", "Sub", "Mul", "Neg"):
        return None
    if (inner := _as_quotient(varying[0], moving)) is None:
        return None
    top, bottom = inner
    scaled = bottom if name in ("Add", "Sub") else 1
    terms = [top if each in moving else each * scaled for each in inputs]
    return (top if name in ("Identity", "ViewOp") else value.owner.op(*terms)), bottom


def logarithm(transform: ParameterTransform, value: Variable) -> Variable | None:
    """Return the log of an expression such as `exp(x)` or `10 ** x`, in terms of x."""
    name, inputs = graph.op_name(value), graph.value_inputs(value)
    if name in ("Identity", "ViewOp"):
        return logarithm(transform, inputs[0])
    if name == "Pow" and inputs[0] not in graph.dependents([value], transform.values):
        return pt.log(inputs[0].astype("float64")) * inputs[1]
    return inputs[0] if name == "Exp" else None


def divisors(transform: ParameterTransform, value: Variable) -> list[Variable]:
    """List what an expression divides by, wherever that depends on the parameters."""
    moving = graph.dependents([value], transform.values)
    found = []
    for var in (each for each in ancestors([value]) if each in moving):
        name, inputs = graph.op_name(var), graph.value_inputs(var)
        if name == "TrueDiv":
            found.append(inputs[1])
        elif name == "Reciprocal" or (name == "Pow" and _is_negative(inputs[1])):
            found.append(inputs[0])
    return [each for each in dict.fromkeys(found) if each in moving]


def _is_negative(power: Variable) -> bool:
    power = graph.unwrapped(power)
    return isinstance(power, Constant) and bool((power.data < 0).any())
