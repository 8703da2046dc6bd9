"""Telling group effects from parameters that merely have a prior.

An effect's distribution becomes part of the null, so a mistake here is false evidence. An array is
an effect only if its distribution has a parameter that the likelihood uses for nothing else, or if
it sets the scale of free loadings. Any other array is a set of unknown constants, however it is
laid out. It is maximised over, which is always valid.
"""

import itertools
import math
from collections.abc import Mapping

import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import toposort, walk

from pymc_universal._model.graphs import compat, graph
from pymc_universal._model.graphs.dists import arguments, dist_name
from pymc_universal._model.graphs.functions import evaluate
from pymc_universal._model.read.model_graph import FreeRV, ModelGraph
from pymc_universal._model.rewrites import effects, latent_series, tolerances

#: Priors of a share, which cannot stretch an array to any size.
SHARES = ("Beta", "Dirichlet", "Kumaraswamy", "StickBreakingWeights")
#: Operations that raise any scale of their first input to a power, and all that carry it through.
EXPONENTS = {"Cholesky": 0.5, "Reciprocal": -1.0, "Sqr": 2.0, "Sqrt": 0.5}
STRETCHED = compat.LINEAR | {"Abs", "AllocDiag", *EXPONENTS}
PRODUCTS = ("Dot", "Mul", "TrueDiv")

#: For each variable that stretches an array, the powers to which it does so in the array's parts.
Powers = dict[Variable, set[float]]


def is_integrable(free_rv: FreeRV) -> bool:
    """Tell whether an array is a function of Normal variables, with no transform to narrow it."""
    own = free_rv.transform
    usual = compat.default_transform(free_rv.prior)
    is_plain = own is None or type(own) is type(usual)
    return bool(free_rv.value.ndim) and is_plain and effects.is_from_normal(free_rv.prior)


def is_gaussian(free_rv: FreeRV) -> bool:
    """Tell whether it is a linear function of them."""
    return is_integrable(free_rv) and effects.is_gaussian(free_rv.prior)


def find(model_graph: ModelGraph, shapes: Mapping[str, tuple[int, ...]]) -> list[FreeRV]:
    """List the arrays that are drawn from a population with parameters of its own."""
    arrays = [free_rv for free_rv in model_graph.free_rvs if is_integrable(free_rv)]
    offsets = [each for each in arrays if _is_offset(model_graph, each)]
    multiples = _Multiples(model_graph, offsets)
    found = []
    for array in arrays:
        if array in offsets:
            # A population has no more scales than members. Beside a wide prior, an array of
            # factors is a profile and not a scale.
            is_standard = graph.is_constant(_scale(array), 1)
            most = math.prod(shapes.get(array.name, ())) if is_standard else 1
            usable = [u for u in multiples.scales if math.prod(shapes.get(u.name, ())) <= most]
            is_effect = multiples.always_scaled(array, usable)
        else:
            governing = model_graph.parents(_scale(array)) or model_graph.parents(array.prior)
            is_effect = any(parent.value not in multiples.elsewhere for parent in governing)
        if is_effect or array.is_latent:
            found.append(array)
    return found


def factor_scores(model_graph: ModelGraph, shapes: Mapping[str, tuple[int, ...]]) -> list[FreeRV]:
    """List the long standard Normal arrays whose every use is multiplied by free loadings.

    The loadings may be standard Normal too, so that only their number tells the two apart.
    """

    def length(free_rv: FreeRV) -> int:
        return max(shapes.get(free_rv.name, ()), default=1)

    def are_scores(array: FreeRV) -> bool:
        multiples = _Multiples(model_graph, [array])
        loadings = [each for each in multiples.scales if length(each) < length(array)]
        return multiples.always_scaled(array, loadings)

    known = find(model_graph, shapes)
    return [
        each
        for each in model_graph.free_rvs
        if each not in known
        and is_gaussian(each)
        and length(each) >= tolerances.FEWEST_SCORES
        and _is_offset(model_graph, each)
        and _has_unit_variance(each)
        and are_scores(each)
    ]


def _is_offset(model_graph: ModelGraph, free_rv: FreeRV) -> bool:
    """Tell whether an array has a fixed prior about 0."""
    return not model_graph.parents(free_rv.prior) and _is_centred(free_rv)


def _has_unit_variance(free_rv: FreeRV) -> bool:
    if dist_name(free_rv.prior) == "MvNormal":
        return bool(evaluate(pt.isclose(pt.diagonal(_scale(free_rv), 0, -2, -1), 1).all()))
    return graph.is_constant(_scale(free_rv), 1)


def _scale(free_rv: FreeRV) -> Variable:
    """Return the graph that sets an array's spread; the whole distribution if no one part does."""
    kind = dist_name(free_rv.prior)
    if kind == "CAR" or kind not in effects.GAUSSIAN + effects.LOCATION_SCALE:
        return free_rv.prior
    return arguments(free_rv.prior)[{"ZeroSumNormal": 0, "ICAR": 1}.get(kind, -1)]


def _is_centred(free_rv: FreeRV) -> bool:
    kind = dist_name(free_rv.prior)
    if kind in ("ZeroSumNormal", "ICAR") or latent_series.is_series(free_rv.prior):
        return True
    if kind not in effects.GAUSSIAN + effects.LOCATION_SCALE:
        return False
    return graph.is_constant(arguments(free_rv.prior)[0 if kind == "CAR" else -2], 0)


class _Multiples:
    """The parts of a graph that are multiples of arrays with a fixed prior about 0.

    In the non-centred form, the likelihood sees such an array only times its population's scale.

    Attributes
    ----------
    elsewhere : set of Variable
        Whatever the likelihood uses other than to scale one of the arrays.
    scales : list of FreeRV
        The other variables, which may be those scales.
    """

    def __init__(self, model_graph: ModelGraph, offsets: list[FreeRV]) -> None:
        self.graphs = [*model_graph.graphs, *(each.prior for each in model_graph.free_rvs)]
        self.in_potentials = model_graph.parents(
            *(obs.graph for obs in model_graph.observed if obs.dist is None)
        )
        self.multiples = {each.value for each in offsets}
        #: For each product, the multiple in it and the other factors.
        self.products: dict[Variable, tuple[Variable, list[Variable]]] = {}
        for node in toposort(self.graphs):
            output = node.outputs[0]
            name = graph.op_name(output)
            inputs = graph.value_inputs(output)
            carried = [each for each in inputs if each in self.multiples]
            if not carried:
                continue
            in_first = carried == inputs[:1]
            multiplies = name in ("Mul", "Dot") or (name == "TrueDiv" and in_first)
            combines = name in compat.COMBINING and all(
                each in carried or "float" not in each.dtype for each in inputs
            )
            if multiplies and len(carried) == 1:
                self.products[output] = carried[0], [v for v in inputs if v is not carried[0]]
                self.multiples.add(output)
            elif combines or (name in compat.LINEAR and in_first):
                self.multiples.add(output)
        self.elsewhere = set(walk(model_graph.graphs, self._other_inputs))
        self.scales = [
            each
            for each in model_graph.free_rvs
            if each.value not in self.elsewhere
            and each not in offsets
            and each.is_real
            and dist_name(each.prior) not in SHARES
        ]

    def _other_inputs(self, var: Variable) -> list[Variable]:
        if var not in self.products:
            return graph.value_inputs(var)
        multiple, factors = self.products[var]
        return [multiple, *(part for factor in factors for part in _factored(factor)[1])]

    def always_scaled(self, array: FreeRV, usable: list[FreeRV]) -> bool:
        """Tell whether every use of an array multiplies it by one of some scales."""
        if array in self.in_potentials:
            return False
        scales = {each.value for each in usable} - self._shaping(array)
        bare = {array.value}
        scaled = False
        for node in toposort(self.graphs):
            output = node.outputs[0]
            if not bare.intersection(graph.value_inputs(output)):
                continue
            # Coefficients are picked out one by one, or multiply a design matrix, with no scale.
            if output not in self.multiples or not output.ndim:
                return False
            factors = self.products[output][1] if output in self.products else []
            if any(scales.intersection(_factored(factor)[0]) for factor in factors):
                scaled = True
            elif graph.op_name(output) == "Dot" and all(map(graph.is_known, factors)):
                return False
            else:
                bare.add(output)
        return scaled and not bare.intersection(self.graphs)

    def _shaping(self, array: FreeRV) -> set[Variable]:
        """Collect the variables that multiply an array to several powers, as r and r**2 do."""
        powers: dict[Variable, Powers] = {array.value: {}}
        uses: list[Powers] = []
        for node in toposort(self.graphs):
            output = node.outputs[0]
            carried = [powers[each] for each in graph.value_inputs(output) if each in powers]
            if carried and output in self.products:
                sign = -1 if graph.op_name(output) == "TrueDiv" else 1
                factors = [_raised(_factored(f)[0], sign) for f in self.products[output][1]]
                powers[output] = _multiplied([*carried, *factors])
            elif carried and output in self.multiples:
                powers[output] = _joined(carried)
            else:
                uses += carried
        return {var for var, own in _joined(uses).items() if len(own) > 1}


def _raised(powers: Powers, exponent: float) -> Powers:
    return {var: {exponent * each for each in own} for var, own in powers.items()}


def _multiplied(factors: list[Powers]) -> Powers:
    return {
        var: set(map(sum, itertools.product(*(each.get(var, {0}) for each in factors))))
        for var in _joined(factors)
    }


def _joined(parts: list[Powers]) -> Powers:
    variables = {var for part in parts for var in part}
    return {var: {power for part in parts for power in part.get(var, ())} for var in variables}


def _factored(var: Variable) -> tuple[Powers, list[Variable]]:
    """Divide a factor into the variables that stretch it as a whole, and the other parts.

    `tau` and `exp(log_tau)` stretch, and so does a kernel's amplitude. The `k` in `exp(-k * t)`
    and the `r` in `r**t` change the factor's shape along the rows, and do not. Nor does a variable
    that is joined to a constant, such as a reference level's 1.
    """
    if var.owner is None:
        return {var: {1.0}}, []
    name = graph.op_name(var)
    inputs = graph.value_inputs(var)
    if name in ("Exp", "Softplus"):
        return _offsets(inputs[0])
    inner = inputs[:1]
    others = inputs[1:]
    exponent = EXPONENTS.get(name, 1.0)
    if name == "Pow" and _is_number(inputs[1]):
        exponent = evaluate(inputs[1]).item()
    elif name == "Cholesky":
        inner = graph.addends(inputs[0])  # A covariance is a sum of kernels and a jitter.
    elif name in compat.INSERTING:
        inner = inputs[:2]
        others = inputs[2:]
    elif name == "Join":
        inner = list(compat.joined(var.owner)[1])
        others = []
    elif name in (*PRODUCTS, "MakeVector", "Second"):
        inner = inputs
        others = []
    elif name not in STRETCHED:
        return {}, [var]
    is_joined = name in compat.INSERTING or name in ("Join", "MakeVector")
    if not exponent or (is_joined and any(map(_is_nonzero_constant, inner))):
        return {}, [var]
    parts = [_factored(each) for each in inner]
    powers = [part[0] for part in parts]
    if name == "TrueDiv":
        powers[1] = _raised(powers[1], -1)
    combined = _multiplied(powers) if name in PRODUCTS else _joined(powers)
    return _raised(combined, exponent), [*others, *(each for part in parts for each in part[1])]


def _is_nonzero_constant(var: Variable) -> bool:
    is_unset = graph.op_name(var) == "AllocEmpty"
    return graph.is_known(var) and not is_unset and bool(evaluate(pt.neq(var, 0).any()))


def _offsets(log_scale: Variable) -> tuple[Powers, list[Variable]]:
    """Divide a log scale into the variables that shift it as a whole, and its other terms."""
    shifts = []
    others = []
    for term in graph.addends(log_scale):
        inner = term
        coefficient = 1.0
        while inner.owner is not None:
            name = graph.op_name(inner)
            first, *rest = inner.owner.inputs
            numbers = [each for each in inner.owner.inputs if _is_number(each)]
            if name in ("Mul", "TrueDiv") and len(rest) == len(numbers) == 1:
                inner = rest[0] if numbers[0] is first else first
                is_divisor = name == "TrueDiv" and numbers[0] is not first
                coefficient *= float(evaluate(numbers[0]).item()) ** (-1 if is_divisor else 1)
            elif name in compat.LINEAR:
                inner = first
                coefficient = -coefficient if name == "Neg" else coefficient
            else:
                break
        if inner.owner is None and coefficient:
            shifts.append({inner: {coefficient}})
        else:
            others.append(term)
    return _multiplied(shifts), others


def _is_number(var: Variable) -> bool:
    return graph.is_known(var) and all(var.type.broadcastable)
