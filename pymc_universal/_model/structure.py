"""Proof from the graph that a likelihood has one peak, which spares the search for others."""

from pytensor.graph.basic import Variable, equal_computations

from pymc_universal._model import graph, ops
from pymc_universal._model.laws import arguments, family, parts
from pymc_universal._model.reading import Reading

#: Operations that are linear in their first input, or in all of them together.
LINEAR_IN_FIRST = ops.REARRANGING | {"Cast", "CumSum", "Neg", "Sum", "TrueDiv"}
LINEAR_IN_ALL = {"Add", "Sub", "Join", "MakeVector"}
MONOTONE = {"Exp", "Sqrt", "Softplus", "Reciprocal", "Pow"}

#: The argument that may be linear in the parameters, and the links that keep the density concave.
CONCAVE = {
    "Normal": (0, ()),
    "LogNormal": (0, ()),
    "Laplace": (0, ()),
    "Poisson": (0, ("Exp",)),
    "Bernoulli": (0, ("Sigmoid",)),
    "Binomial": (1, ("Sigmoid",)),
    "Categorical": (0, ("Softmax",)),
    "Multinomial": (1, ("Softmax",)),
}


def is_affine(var: Variable, moving: set[Variable]) -> bool:
    """Tell whether `var` is affine in the placeholders, given everything that depends on them."""
    if var not in moving or var.owner is None:
        return True
    name, inputs = graph.op_name(var), var.owner.inputs
    varying = [each for each in inputs if each in moving]
    linear = (
        name in LINEAR_IN_ALL
        or (name in LINEAR_IN_FIRST and varying == inputs[:1] and "float" in var.dtype)
        or (name in ("Mul", "Dot") and len(varying) == 1)
        or (name == "Switch" and inputs[0] not in moving)
        or (name in ops.INSERTING and not any(each in moving for each in inputs[2:]))
    )
    if name == "Second":
        return is_affine(inputs[1], moving)
    return linear and all(is_affine(each, moving) for each in varying)


def _scale_parameter(var: Variable, moving: set[Variable]) -> Variable | None:
    """Return the scalar placeholder of which `var` is a monotone function, if there is one."""
    var = graph.unwrapped(var)
    if var.owner is None:
        return var if var.ndim == 0 else None
    first, *rest = var.owner.inputs
    if graph.op_name(var) not in MONOTONE:
        return None
    # A power that differs from row to row gives each row a scale of its own.
    common = all(each not in moving and all(each.broadcastable) for each in rest)
    return _scale_parameter(first, moving) if common else None


def scales(law: Variable | None) -> list[Variable]:
    """Return a distribution's arguments other than its location."""
    position = CONCAVE.get(family(law), (None,))[0]
    inputs = arguments(law) if position is not None and law is not None else []
    return [argument for i, argument in enumerate(inputs) if i != position]


def normal_mixture(reading: Reading) -> tuple[str, ...]:
    """Name the weights, means and scales of a model that is a Normal mixture and nothing more."""
    seen, *others = reading.observed
    inner = parts(seen.law)
    if others or family(seen.law) != "Mixture" or [family(each) for each in inner] != ["Normal"]:
        return ()
    names = {each.value: each.name for each in reading.unknowns if each.value.ndim < 2}
    given = [graph.unwrapped(each) for each in (seen.graph.owner.inputs[-2], *arguments(inner[0]))]
    plain = seen.term is None and seen.data.ndim == 1 and len(set(given) & set(names)) == 3
    return tuple(names[each] for each in given) if plain else ()


def has_one_peak(reading: Reading, comparisons: list[Variable]) -> bool:
    """Recognise generalised linear models, with at most one unknown scale for all the data.

    Integers and the results of `comparisons` are enumerated, so here they count as fixed.
    """
    if reading.effects or reading.walls or any(s.term is not None for s in reading.observed):
        return False
    laws = [seen.graph for seen in reading.observed]
    laws = graph.rewrite(laws, {each: each.type() for each in comparisons})
    moving = graph.dependents(laws, [u.value for u in reading.unknowns if "float" in u.value.dtype])
    locations, spreads = [], []
    for law in laws:
        if family(law) not in CONCAVE:
            return False
        position, links = CONCAVE[family(law)]
        location = graph.unwrapped(arguments(law)[position])
        if graph.op_name(location) in links:
            location = location.owner.inputs[0]
        if not is_affine(location, moving):
            return False
        locations.append(location)
        spreads.append(next((each for each in scales(law) if each in moving), None))
    if all(scale is None for scale in spreads):
        return True
    if len(laws) > 1 and len({family(law) for law in laws}) > 1:
        return False
    if any(scale is None for scale in spreads):
        return False
    first, *others = map(graph.unwrapped, spreads)
    parameter = _scale_parameter(first, moving)
    alike = all(equal_computations([first], [other]) for other in others)
    return alike and parameter is not None and parameter not in set(graph.sources(locations))
