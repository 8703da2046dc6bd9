"""The graph from the unconstrained vector to the model's free variables."""

import itertools
import math
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.distribution import support_point
from pymc.distributions.transforms import Ordered
from pymc.logprob.transforms import ChainedTransform, CircularTransform, SimplexTransform
from pytensor.graph.basic import Variable

from pymc_universal._core.errors import UnsupportedModelError
from pymc_universal._likelihood.parameters import Parameter, Parameters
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
MAX_PARAMETERS = 2_000  # the curvature that verifies a fit is a dense matrix of this size
MAX_REPORTED = 100  # entries of a Deterministic that points include
MIN_BEND = 1e-9  # a joint transform with a larger second difference along a coordinate is nonlinear


class TooManyParameters(UnsupportedModelError):
    """The model is past `MAX_PARAMETERS`."""


def _transform(free_rv: FreeRV) -> Any:
    """Choose a transform whose image stays within the prior's support."""
    given, default = free_rv.transform, compat.default_transform(free_rv.prior)
    if isinstance(given, Ordered) and not given.positive and default and _is_elementwise(default):
        return ChainedTransform([default, given])
    return given or default


def _is_real(free_rv: FreeRV) -> bool:
    return "float" in free_rv.value.dtype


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
    kind, inputs = dist_name(prior), prior.owner.inputs
    if kind in ("AutoRegressive", "DiscreteMarkovChain"):
        # PyMC's own would compile a loop, even to find the shape.
        start, steps = inputs[2], inputs[3 if kind == "AutoRegressive" else 1]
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
        self.stand_ins = {observed.value: observed.data for observed in model_graph.observed}
        # Priors that read D1 get made-up outcomes here, so that the centres owe nothing to D0.
        for training in model_graph.training.values():
            made_up = np.array([0.25, 0.5, 0.75] if "float" in training.dtype else [0, 1, 1])
            shape = (3,) + (1,) * (training.ndim - 1)
            self.stand_ins[training] = pt.constant(made_up.reshape(shape).astype(training.dtype))
        for effect in model_graph.effects:
            self.stand_ins[effect.value] = pt.zeros(effect.value.type.shape, "float64")
        natural, unconstrained = [], []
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
        """Evaluate them for the current data."""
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
        start = 0
        for effect, size in zip(model_graph.effects, sizes, strict=True):
            at = slice(start, start + size)
            self.values[effect.value] = _block(self.effects, at, effect.value.type.shape)
            start = at.stop
        self.stand_ins |= self.no_effects
        self.stand_ins |= {each: centres.stand_ins[each] for each in model_graph.training.values()}
        self._places: list[tuple[tuple[int, ...], slice, slice, str]] = []
        self.kinds: dict[str, str] = {}
        self._log_jacobians: list[Variable] = []
        forward, ends = [], []
        at_natural = at_z = slice(0, 0)
        for free_rv, value, z in zip(model_graph.free_rvs, natural, unconstrained, strict=True):
            at_natural = slice(at_natural.stop, at_natural.stop + value.size)
            at_z = slice(at_z.stop, at_z.stop + z.size)
            transform = _transform(free_rv)
            coordinates = _block(self.z, at_z, z.shape)
            raw = _apply(transform, "backward", coordinates, free_rv)
            kind = self.kinds[free_rv.name] = _kind(transform, raw, self.values)
            fix = _block(self.fixed, at_natural, value.shape)
            if kind == "elementwise" and transform is not None:
                released = pt.isinf(fix)
                inside = _apply(transform, "backward", pt.switch(released, 0, coordinates), free_rv)
                raw = pt.switch(released, coordinates, inside)
                fix = pt.switch(released, np.nan, fix)
            (raw,) = graph.rewrite([raw], self.values)
            fixed = _fix(pt.specify_shape(raw, value.shape), fix, kind)
            self.values[free_rv.value] = fixed if _is_real(free_rv) else fixed.astype("int64")
            if transform is not None:
                self._log_jacobians.append(_apply(transform, "log_jac_det", coordinates, free_rv))
            forward.append(_apply(transform, "forward", free_rv.value, free_rv))
            ends.append(_support(free_rv, transform, value.shape, kind))
            self._places.append((value.shape, at_natural, at_z, kind))

        self.natural = _joined([self.values[free_rv.value] for free_rv in model_graph.free_rvs])
        self.derived = self._reportable()
        inputs = [self.z, self.fixed]
        self._backward = CompiledFunction(inputs, [self.natural, *self.derived.values()])
        given = {
            free_rv.value: _block(self.fixed, at, shape)
            for free_rv, (shape, at, _, _) in zip(model_graph.free_rvs, self._places, strict=True)
        }
        self._forward = CompiledFunction([self.fixed], graph.rewrite([_joined(forward)], given))
        support = [_joined([end[side] for end in ends]) for side in (0, 1)]
        self._support = Reader(graph.rewrite(support, centres.stand_ins))

    @property
    def is_identity(self) -> bool:
        """Whether `z` holds the natural values themselves."""
        return not self._log_jacobians

    def express(self, graphs: list[Variable]) -> list[Variable]:
        """Rewrite graphs of the placeholders in terms of `z`, with shapes that are data alone."""
        graphs = graph.rewrite(graphs, self.values, graph.double_precision)
        return graph.detach_shapes(graphs, self.all_stand_ins())

    def anywhere(self, expression: Variable) -> Variable:
        """Turn a graph into one of the data alone, at a point with nothing special about it."""
        centre = self.stand_ins[self.z]
        generic = {self.z: centre + np.linspace(0.11, 0.23, centre.data.size)}
        return graph.rewrite(self.express([expression]), self.all_stand_ins() | generic)[0]

    def all_stand_ins(self) -> dict[Variable, Variable]:
        """Return expressions of the data that have the shapes of `z` and the outcomes."""
        return self.stand_ins | {obs.value: obs.data for obs in self.model_graph.observed}

    def is_function_of_parameters(self, expression: Variable) -> bool:
        """Tell whether an expression of the placeholders owes nothing to outcomes or chance."""
        free = {free_rv.value for free_rv in self.model_graph.free_rvs}
        return all(
            not graph.is_random(var) and (var.owner or var in free or graph.is_fixed(var))
            for var in graph.sources([expression])
        )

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

    def prior_function(self, backend: Backend) -> CompiledFunction:
        """Compile the log prior, plus a multiple of the log-Jacobian, and its gradient."""
        weight = pt.scalar("jacobian", dtype="float64")
        terms = [free_rv.log_prior().sum() for free_rv in self.model_graph.free_rvs]
        total = sum([*terms, *self.model_graph.priors], pt.constant(0.0, dtype="float64"))
        total += weight * sum(term.sum() for term in self._log_jacobians)
        outputs = [*self.express([total]), self.natural]
        inputs = [self.z, self.fixed, weight, *self.model_graph.training.values()]
        # Rewrites earn their time only on the algebra of vectors and matrices.
        is_simple = all(_is_simple(each.prior) for each in self.model_graph.free_rvs)
        if backend == "numpy" and is_simple and set(self.kinds.values()) <= {"elementwise"}:
            backend = "plain"
        return CompiledFunction(inputs, outputs, backend, with_gradient)

    def bind(self, used: set[Variable]) -> Parameters:
        """Describe the parameters in numbers. `used` holds the placeholders in the likelihood."""
        variables = {
            free_rv.name: Parameter(free_rv.name, *place, free_rv.value in used, free_rv.hidden)
            for free_rv, place in zip(self.model_graph.free_rvs, self._places, strict=True)
        }
        backward = self._backward.bind()
        base = _flat(self.centres()[1])
        lower, upper = self._support()
        is_log_scale = np.zeros(len(base), dtype=bool)
        nothing_fixed = np.full(len(lower), np.nan)
        discontinuities: dict[int, np.ndarray | None] = {}
        for free_rv in self.model_graph.free_rvs:
            variable = variables[free_rv.name]
            if not _is_real(free_rv):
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
                is_log_scale[j] = np.abs(np.diff(values, 2, axis=0)).max() > MIN_BEND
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


def _support(
    free_rv: FreeRV, transform: Any, shape: tuple[int, ...], kind: str
) -> tuple[Variable, Variable]:
    """Intersect the interval that the prior covers with the one that its transform reaches."""
    lower, upper = (pt.full(shape, end, dtype="float64") for end in (-np.inf, np.inf))
    if kind == "simplex":
        return pt.zeros(shape), pt.ones(shape)
    if kind != "elementwise":
        return lower, upper
    if not _is_real(free_rv):
        low, high = integer_support(free_rv.prior)
        return pt.full(shape, low, dtype="float64"), pt.full(shape, high, dtype="float64")
    far = [lower, upper]
    for each in (transform, compat.default_transform(free_rv.prior)):
        if _is_elementwise(each) and not isinstance(each, CircularTransform):
            first, second = (_apply(each, "backward", end, free_rv) for end in far)
            lower = pt.maximum(lower, pt.minimum(first, second))
            upper = pt.minimum(upper, pt.maximum(first, second))
    return lower, upper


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
