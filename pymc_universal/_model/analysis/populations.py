"""Telling group effects from parameters that merely have a prior.

An effect's distribution becomes part of the null, so a mistake here is false evidence. An array is
an effect only if its distribution has a parameter that the likelihood uses for nothing else. Any
other array is maximised over, which is always valid.
"""

from pytensor.graph.basic import Variable
from pytensor.graph.traversal import toposort, walk

from pymc_universal._model import compat, graph
from pymc_universal._model.dists import arguments, dist_name
from pymc_universal._model.model_graph import FreeRV, ModelGraph
from pymc_universal._model.rewrites import effects, latent_series

#: Priors of a share, which cannot stretch an array to any size.
SHARES = ("Beta", "Dirichlet", "Kumaraswamy", "StickBreakingWeights")
#: Operations that any scale of their first input carries through.
STRETCHED = compat.LINEAR | {"Abs", "AllocDiag", "Cholesky", "Reciprocal", "Sqr", "Sqrt"}


def is_integrable(free_rv: FreeRV) -> bool:
    """Tell whether an array is a function of Normal variables, with no transform to narrow it."""
    own, usual = free_rv.transform, compat.default_transform(free_rv.prior)
    is_plain = own is None or type(own) is type(usual) if usual is not None else own is None
    return bool(free_rv.value.ndim) and is_plain and effects.is_from_normal(free_rv.prior)


def is_gaussian(free_rv: FreeRV) -> bool:
    """Tell whether it is a linear function of them."""
    return is_integrable(free_rv) and effects.is_gaussian(free_rv.prior)


def find(model_graph: ModelGraph) -> list[FreeRV]:
    """List the arrays that are drawn from a population with parameters of its own."""
    arrays = [free_rv for free_rv in model_graph.free_rvs if is_integrable(free_rv)]
    offsets = [each for each in arrays if not model_graph.parents(each.prior) and _is_centred(each)]
    likelihood = [obs.graph for obs in model_graph.observed]
    multiples = _Multiples([*likelihood, *(u.prior for u in model_graph.free_rvs)], offsets)
    elsewhere = multiples.used_elsewhere(likelihood)
    own = [
        each for each in model_graph.free_rvs if each.value not in elsewhere and each not in offsets
    ]
    scales = [u for u in own if "float" in u.value.dtype and dist_name(u.prior) not in SHARES]
    potentials = model_graph.parents(
        *(obs.graph for obs in model_graph.observed if obs.dist is None)
    )

    found = []
    for array in arrays:
        if array in offsets:
            # Beside a wide prior, an array of factors is a profile and not a scale.
            standard = graph.is_constant(_scale(array), 1)
            usable = {each.value for each in scales if standard or not each.value.ndim}
            is_effect = array not in potentials and multiples.always_scaled(array.value, usable)
        else:
            governing = model_graph.parents(_scale(array)) or model_graph.parents(array.prior)
            is_effect = any(parent.value not in elsewhere for parent in governing)
        if is_effect or array.is_latent:
            found.append(array)
    return found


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
    """

    def __init__(self, graphs: list[Variable], offsets: list[FreeRV]) -> None:
        self.graphs = graphs
        self.multiples = {each.value for each in offsets}
        #: For each product, the multiple in it and the other factors.
        self.products: dict[Variable, tuple[Variable, list[Variable]]] = {}
        for node in toposort(graphs):
            output = node.outputs[0]
            name, inputs = graph.op_name(output), graph.value_inputs(output)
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

    def used_elsewhere(self, likelihood: list[Variable]) -> set[Variable]:
        """Collect whatever the likelihood uses other than to scale one of the arrays."""

        def expand(var: Variable) -> list[Variable]:
            if var not in self.products:
                return graph.value_inputs(var)
            multiple, factors = self.products[var]
            return [multiple, *(part for factor in factors for part in _factored(factor)[1])]

        return set(walk(likelihood, expand))

    def always_scaled(self, array: Variable, scales: set[Variable]) -> bool:
        """Tell whether every use of an array multiplies it by one of `scales`."""
        bare, scaled = {array}, False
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
            elif graph.op_name(output) == "Dot":
                return False
            else:
                bare.add(output)
        return scaled and not bare.intersection(self.graphs)


def _factored(var: Variable) -> tuple[list[Variable], list[Variable]]:
    """Divide a factor into the variables that stretch it as a whole, and the other parts.

    `tau` and `exp(log_tau)` stretch, and so does a kernel's amplitude. The `k` in `exp(-k * t)`
    changes the factor's shape along the rows, and does not.
    """
    if var.owner is None:
        return [var], []
    name, inputs = graph.op_name(var), graph.value_inputs(var)
    if name in ("Exp", "Softplus"):
        return _offsets(inputs[0])
    if name in STRETCHED or name == "Pow":
        inner, others = inputs[:1], inputs[1:]
        if name == "Cholesky":
            # A covariance is a sum of kernels and a jitter.
            inner = _terms(inputs[0])
    elif name in compat.INSERTING:
        inner, others = inputs[:2], inputs[2:]
    elif name in ("Mul", "TrueDiv", "Dot", "Join", "MakeVector", "Second"):
        inner, others = inputs, []
    else:
        return [], [var]
    parts = [_factored(each) for each in inner]
    return [v for part in parts for v in part[0]], [*others, *(v for p in parts for v in p[1])]


def _terms(total: Variable) -> list[Variable]:
    total = graph.unwrapped(total)
    if graph.op_name(total) in ("Add", "Sub"):
        return [term for each in total.owner.inputs for term in _terms(each)]
    return [total]


def _offsets(log_scale: Variable) -> tuple[list[Variable], list[Variable]]:
    """Divide a log scale into the variables that shift it as a whole, and its other terms."""
    shifts, others = [], []
    for term in _terms(log_scale):
        inner = term
        while inner.owner is not None:
            name, (first, *rest) = graph.op_name(inner), inner.owner.inputs
            numbers = [each for each in inner.owner.inputs if _is_number(each)]
            if name in ("Mul", "TrueDiv") and len(rest) == len(numbers) == 1:
                inner = rest[0] if numbers[0] is first else first
            elif name in compat.LINEAR:
                inner = first
            else:
                break
        if inner.owner is None:
            shifts.append(inner)
        else:
            others.append(term)
    return shifts, others


def _is_number(var: Variable) -> bool:
    return graph.is_data(graph.unwrapped(var)) and all(var.type.broadcastable)
