"""Proof that an expression is affine in some placeholders."""

from pytensor.graph.basic import Variable

from pymc_universal._model.graphs import compat, graph

LINEAR_IN_FIRST = compat.LINEAR | compat.NAMING | {"LinearFilter", "TrueDiv"}


def is_affine(var: Variable, moving: set[Variable]) -> bool:
    """Tell whether `var` is affine in the placeholders, given everything that depends on them."""
    if var not in moving or var.owner is None:
        return True
    name = graph.op_name(var)
    inputs = var.owner.inputs
    varying = [each for each in inputs if each in moving]
    linear = (
        name in compat.COMBINING
        or (name in LINEAR_IN_FIRST and varying == inputs[:1] and "float" in var.dtype)
        or (name in ("Mul", "Dot") and len(varying) == 1)
        or (name == "Switch" and inputs[0] not in moving)
        or (name in compat.INSERTING and not any(each in moving for each in inputs[2:]))
    )
    if name == "Second":
        return is_affine(inputs[1], moving)
    return linear and all(is_affine(each, moving) for each in varying)
