"""The graph from the unconstrained vector to the model's free variables."""

import itertools
import math
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.distribution import support_point
from pymc.distributions.transforms import CholeskyCovPacked, Ordered
from pymc.logprob.transforms import (
    ChainedTransform,
    CircularTransform,
    IntervalTransform,
    SimplexTransform,
)
from pytensor.graph.basic import Variable

from pymc_universal._core.errors import UnsupportedModelError
from pymc_universal._likelihood.parameters import Parameter, Parameters
from pymc_universal._model.analysis.tolerances import MIN_SECOND_DIFFERENCE
from pymc_universal._model.graphs import compat, graph
from pymc_universal._model.graphs.dists import arguments, dist_name, is_derived, support_ndim
from pymc_universal._model.graphs.functions import (
    Backend,
    CompiledFunction,
    Reader,
    decide,
    with_gradient,
)
from pymc_universal._model.read.model_graph import FreeRV, ModelGraph
from pymc_universal._model.rewrites.assignments import integer_support

ELEMENTWISE = ("log", "logodds", "interval", "log_exp_m1", "circular")
MAX_REPORTED = 100  # entries of a Deterministic that points include


class TooManyParameters(UnsupportedModelError):
    """The model is past `MAX_PARAMETERS`."""


def _transform(free_rv: FreeRV) -> Any:
    """Choose a transform whose image stays within the prior's support."""
    given = free_rv.transform
    default = compat.default_transform(free_rv.prior)
    if isinstance(given, Ordered) and not given.positive and default and _is_elementwise(default):
        return ChainedTransform([default, given])
    return given or default


def _is_elementwise(transform: Any) -> bool:
    if isinstance(transform, ChainedTransform):
        return all(map(_is_elementwise, transform.transform_list))
    # PyMC 5 does not give its own transforms an `ndim_supp`.
    return transform is None or transform.ndim_supp == 0 or transform.name in ELEMENTWISE


def _apply(transform: Any, direction: str, value: Variable, free_rv: FreeRV) -> Variable:
    if transform is None:
        return value
    return getattr(transform, direction)(value, *free_rv.prior.owner.inputs)


def _is_simple(prior: Variable) -> bool:
    """Tell whether a log prior is a formula in scalars, with no loop in it or its gradient."""
    return not (support_ndim(prior) or is_derived(prior) or dist_name(prior) == "Truncated")


def _centre(prior: Variable) -> Variable:
    kind = dist_name(prior)
    inputs = prior.owner.inputs
    if kind in ("AutoRegressive", "DiscreteMarkovChain"):
        # PyMC's own would compile a loop, even to find the shape.
        start = inputs[2]
        steps = inputs[3 if kind == "AutoRegressive" else 1]
        first = pt.atleast_1d(support_point(start))
        return pt.concatenate([first, pt.repeat(first[..., -1:], steps, axis=-1)], axis=-1)
    if kind == "TruncatedNormal":
        # Validity: PyMC's own ignores `mu`, which may be all that leads a search to the best peak.
        mu, _, lower, upper = arguments(prior)
        return pt.switch((lower < mu) & (mu < upper), mu, support_point(prior))
    try:
        return support_point(prior)
    except NotImplementedError:
        return pt.zeros(prior.shape)


class Centres:
    """The priors' centres on both scales, and so the shape of every free variable."""

    def __init__(self, model_graph: ModelGraph) -> None:
        self.stand_ins = model_graph.outcomes
        # Priors that read D1 get made-up outcomes here, so that the centres owe nothing to D0.
        for training in model_graph.training.values():
            made_up = np.array([0.25, 0.5, 0.75] if "float" in training.dtype else [0, 1, 1])
            shape = (3,) + (1,) * (training.ndim - 1)
            self.stand_ins[training] = pt.constant(made_up.reshape(shape).astype(training.dtype))
        for effect in model_graph.effects:
            self.stand_ins[effect.value] = pt.zeros(effect.value.type.shape, "float64")
        natural = []
        unconstrained = []
        for free_rv in model_graph.free_rvs:
            transform = _transform(free_rv)
            centre = _centre(free_rv.prior)
            z = _apply(transform, "forward", centre.astype("float64"), free_rv)
            z = pt.switch(pt.isnan(z) | pt.isinf(z), 0.0, z)
            value = _apply(transform, "backward", z, free_rv).astype(free_rv.value.dtype)
            detached = graph.detach_shapes([z, value], self.stand_ins)
            z, value = graph.rewrite(detached, self.stand_ins)
            self.stand_ins[free_rv.value] = value
            natural.append(value)
            unconstrained.append(z)
        self._read = Reader([*natural, *unconstrained])

    def __call__(self) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Return each variable's natural centre, and its unconstrained one."""
        values = self._read()
        return values[: len(values) // 2], values[len(values) // 2 :]


class ParameterTransform:
    """The free variables as graphs of `z` and `fixed`, and the functions of only those."""

    def __init__(self, model_graph: ModelGraph, centres: Centres) -> None:
        self.model_graph = model_graph
        self.centres = centres
        natural, unconstrained = centres()
        self.size = sum(z.size for z in unconstrained)
        self.z = pt.vector("z", dtype="float64")
        self.fixed = pt.vector("fixed", dtype="float64")
        self.values: dict[Variable, Variable] = {}
        self.stand_ins = {
            self.z: pt.constant(_flat(unconstrained)),
            self.fixed: pt.constant(np.full(sum(v.size for v in natural), np.nan)),
        }
        sizes = [math.prod(effect.value.type.shape) for effect in model_graph.effects]
        self.n_effects = sum(sizes)
        self.effects = pt.vector("effects", dtype="float64")
        self.no_effects = {self.effects: pt.constant(np.zeros(self.n_effects))}
        for effect, at in zip(model_graph.effects, _slices(sizes), strict=True):
            self.values[effect.value] = _block(self.effects, at, effect.value.type.shape)
        self.stand_ins |= self.no_effects
        self.stand_ins |= {each: centres.stand_ins[each] for each in model_graph.training.values()}
        self.kinds: dict[str, str] = {}
        self._log_jacobians: list[Variable] = []
        shapes = [value.shape for value in natural]
        in_natural = _slices([value.size for value in natural])
        in_z = _slices([z.size for z in unconstrained])
        self._places = list(zip(model_graph.free_rvs, shapes, in_natural, in_z, strict=True))
        given = {}
        for (free_rv, shape, at_natural, at_z), z in zip(self._places, unconstrained, strict=True):
            given[free_rv.value] = _block(self.fixed, at_natural, shape)
            self._add(free_rv, _block(self.z, at_z, z.shape), given[free_rv.value], shape)

        self.natural = _joined([self.values[free_rv.value] for free_rv in model_graph.free_rvs])
        self.derived = self._reportable()
        inputs = [self.z, self.fixed]
        self._backward = CompiledFunction(inputs, [self.natural, *self.derived.values()])
        forward = [_apply(_transform(u), "forward", u.value, u) for u in model_graph.free_rvs]
        self._forward = CompiledFunction([self.fixed], graph.rewrite([_joined(forward)], given))
        ends = [_support(u, shape, self.kinds[u.name]) for u, shape, _, _ in self._places]
        support = [_joined([end[side] for end in ends]) for side in (0, 1)]
        self._support = Reader(graph.rewrite(support, centres.stand_ins))

    @property
    def is_identity(self) -> bool:
        """Whether `z` holds the natural values themselves."""
        return not self._log_jacobians

    def _add(
        self, free_rv: FreeRV, coordinates: Variable, fix: Variable, shape: tuple[int, ...]
    ) -> None:
        """Write a variable in terms of its blocks of `z` and of `fixed`.

        In `fixed`, NaN leaves an entry free, and an infinity releases it from its transform.
        """
        transform = _transform(free_rv)
        raw = _apply(transform, "backward", coordinates, free_rv)
        kind = self.kinds[free_rv.name] = _kind(transform, raw, self.values)
        if kind == "elementwise" and transform is not None:
            released = pt.isinf(fix)
            inside = _apply(transform, "backward", pt.switch(released, 0, coordinates), free_rv)
            raw = pt.switch(released, coordinates, inside)
            fix = pt.switch(released, np.nan, fix)
        (raw,) = graph.rewrite([raw], self.values)
        fixed = _fix(pt.specify_shape(raw, shape), fix, kind)
        self.values[free_rv.value] = fixed if free_rv.is_real else fixed.astype("int64")
        if transform is not None:
            self._log_jacobians.append(_apply(transform, "log_jac_det", coordinates, free_rv))

    def express(self, graphs: list[Variable]) -> list[Variable]:
        """Rewrite graphs of the placeholders in terms of `z`, with shapes that are data alone."""
        graphs = graph.rewrite(graphs, self.values, graph.double_precision)
        return graph.detach_shapes(graphs, self.all_stand_ins())

    def function(self, graphs: list[Variable]) -> CompiledFunction:
        """Compile graphs of the placeholders as a function of `z` and `fixed`, with no effects."""
        outputs = graph.rewrite(self.express(graphs), self.model_graph.outcomes | self.no_effects)
        return CompiledFunction([self.z, self.fixed], outputs)

    def anywhere(self, expression: Variable) -> Variable:
        """Turn a graph into one of the data alone, at a point with nothing special about it."""
        centre = self.stand_ins[self.z]
        generic = {self.z: centre + np.linspace(0.11, 0.23, centre.data.size)}
        return graph.rewrite(self.express([expression]), self.all_stand_ins() | generic)[0]

    def all_stand_ins(self) -> dict[Variable, Variable]:
        """Return expressions of the data that have the shapes of `z` and the outcomes."""
        return self.stand_ins | self.model_graph.outcomes

    def is_function_of_parameters(self, expression: Variable) -> bool:
        """Tell whether an expression of the placeholders owes nothing to outcomes or chance."""
        return graph.is_function_of(expression, {each.value for each in self.model_graph.free_rvs})

    def _reportable(self) -> dict[str, Variable]:
        named = {
            name: self.express([expression])[0]
            for name, expression in self.model_graph.deterministics.items()
            if self.is_function_of_parameters(expression)
        }
        sizes = Reader(graph.rewrite([v.size for v in named.values()], self.stand_ins))
        rows = Reader([observed.data.size for observed in self.model_graph.observed])

        def are_small() -> list[bool]:
            most = min(MAX_REPORTED, max(min(rows()) - 1, 1))
            return [bool(size <= most) for size in sizes()]

        return dict(itertools.compress(named.items(), decide(are_small)))

    def limits(self, name: str) -> Reader:
        """Return the ends of each entry's range that hold whatever the other values are.

        The support leaves those out for a variable that is not elementwise.
        """
        ((free_rv, shape, *_),) = (each for each in self._places if each[0].name == name)
        transform = _transform(free_rv)
        ends = [pt.full(shape, end, dtype="float64") for end in (-np.inf, np.inf)]
        if isinstance(transform, CholeskyCovPacked):
            ends[0] = pt.set_subtensor(ends[0][..., transform.diag_idxs], 0.0)
        elif isinstance(transform, IntervalTransform) and self.kinds[name] == "dependent":
            for side, end in enumerate(transform.args_fn(*free_rv.prior.owner.inputs)):
                if end is not None and graph.is_known(end := pt.as_tensor(end)):
                    ends[side] = pt.full(shape, end, dtype="float64")
        return Reader([end.ravel() for end in ends])

    def prior_function(self, backend: Backend) -> CompiledFunction:
        """Compile the log prior, plus a multiple of the log-Jacobian, and its gradient."""
        weight = pt.scalar("jacobian", dtype="float64")
        terms = [free_rv.log_prior().sum() for free_rv in self.model_graph.free_rvs]
        total = sum([*terms, *self.model_graph.priors], pt.constant(0.0, dtype="float64"))
        total += weight * sum(term.sum() for term in self._log_jacobians)
        # A statistic of D1 needs its real length, and not that of the made-up outcomes.
        training = list(self.model_graph.training.values())
        real = [each.type() for each in training]
        (total,) = graph.rewrite([total], dict(zip(training, real, strict=True)))
        outputs = [*self.express([total]), self.natural]
        inputs = [self.z, self.fixed, weight, *real]
        # Rewrites earn their time only on the algebra of vectors and matrices.
        is_simple = all(_is_simple(each.prior) for each in self.model_graph.free_rvs)
        if backend == "numpy" and is_simple and set(self.kinds.values()) <= {"elementwise"}:
            backend = "plain"
        return CompiledFunction(inputs, outputs, backend, with_gradient)

    def bind(self, used: set[Variable]) -> Parameters:
        """Describe the parameters in numbers. `used` holds the placeholders in the likelihood."""
        variables = {}
        for free_rv, shape, at_natural, at_z in self._places:
            name = free_rv.name
            is_used = free_rv.value in used
            variables[name] = Parameter(
                name, shape, at_natural, at_z, self.kinds[name], is_used, free_rv.hidden
            )
        backward = self._backward.bind()
        base = _flat(self.centres()[1])
        lower, upper = self._support()
        is_log_scale = np.zeros(len(base), dtype=bool)
        nothing_fixed = np.full(len(lower), np.nan)
        discontinuities: dict[int, np.ndarray | None] = {}
        for free_rv in self.model_graph.free_rvs:
            variable = variables[free_rv.name]
            if not free_rv.is_real:
                discontinuities |= dict.fromkeys(range(len(base))[variable.unconstrained])
            if (transform := _transform(free_rv)) is None:
                continue
            if _is_elementwise(transform):
                at = variable.natural
                bounded = np.isfinite(lower[at]) | np.isfinite(upper[at])
                is_log_scale[variable.unconstrained] = bounded | (variable.kind == "dependent")
                continue
            for j in range(len(base))[variable.unconstrained]:
                line = np.outer([0.0, 1.0, 2.0], np.arange(len(base)) == j)
                values = [backward(z, nothing_fixed)[0][variable.natural] for z in line]
                is_log_scale[j] = np.abs(np.diff(values, 2, axis=0)).max() > MIN_SECOND_DIFFERENCE
        derived = tuple(self.derived)
        forward = self._forward.bind()
        return Parameters(
            variables, derived, base, lower, upper, is_log_scale, discontinuities, backward, forward
        )


def _kind(transform: Any, raw: Variable, parents: dict[Variable, Variable]) -> str:
    if any(var in parents for var in graph.sources([raw])):
        return "dependent"
    if isinstance(transform, CircularTransform):
        return "circular"
    if _is_elementwise(transform):
        return "elementwise"
    if isinstance(transform, SimplexTransform):
        return "simplex"
    return " and ".join(part.name for part in getattr(transform, "transform_list", [transform]))


def _fix(raw: Variable, fix: Variable, kind: str) -> Variable:
    loose = pt.isnan(fix)
    if kind == "simplex":
        # The loose weights share what the fixed ones leave.
        left = 1 - pt.switch(loose, 0.0, fix).sum(axis=-1, keepdims=True)
        # A floor by `maximum` would be taken for a kink.
        floor = pt.switch(loose.any(axis=-1, keepdims=True), np.float64(1e-300), 1.0)
        raw = raw * left / ((raw * loose).sum(axis=-1, keepdims=True) + floor)
    return pt.switch(loose, raw, fix)


def _support(free_rv: FreeRV, shape: tuple[int, ...], kind: str) -> tuple[Variable, Variable]:
    """Intersect the interval that the prior covers with the one that its transform reaches."""
    lower, upper = (pt.full(shape, end, dtype="float64") for end in (-np.inf, np.inf))
    if kind == "simplex":
        return pt.zeros(shape), pt.ones(shape)
    if kind != "elementwise":
        return lower, upper
    if not free_rv.is_real:
        low, high = integer_support(free_rv.prior)
        return pt.full(shape, low, dtype="float64"), pt.full(shape, high, dtype="float64")
    far = [lower, upper]
    for each in (_transform(free_rv), compat.default_transform(free_rv.prior)):
        if _is_elementwise(each) and not isinstance(each, CircularTransform):
            first, second = (_apply(each, "backward", end, free_rv) for end in far)
            lower = pt.maximum(lower, pt.minimum(first, second))
            upper = pt.minimum(upper, pt.maximum(first, second))
    return lower, upper


def _slices(sizes: list[int]) -> list[slice]:
    ends = itertools.accumulate(sizes, initial=0)
    return list(itertools.starmap(slice, itertools.pairwise(ends)))


def _block(vector: Variable, at: slice, shape: tuple[int, ...]) -> Variable:
    if not shape:
        return vector[at.start]
    block = pt.specify_shape(vector[at], (math.prod(shape),))
    return block if len(shape) == 1 else block.reshape(shape)


def _joined(parts: list[Variable]) -> Variable:
    flat = [pt.atleast_1d(part).ravel().astype("float64") for part in parts]
    return pt.concatenate(flat) if flat else pt.zeros(0, dtype="float64")


def _flat(parts: list[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.zeros(0), *(part.ravel() for part in parts)])
