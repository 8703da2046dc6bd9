"""Free values that are written as `raw * scale`, as under a horseshoe prior or in a hierarchy.

Whatever the scale, `raw` lets the product take any value. So to treat the product as free leaves
the same set of distributions, without the ridges along which a search would crawl.
"""

import itertools
import math
from collections.abc import Collection, Mapping
from dataclasses import replace

import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable, equal_computations
from pytensor.graph.traversal import ancestors
from pytensor.tensor.elemwise import Elemwise

from pymc_universal._model.graphs import compat, graph
from pymc_universal._model.graphs.affine import is_affine
from pymc_universal._model.graphs.dists import LOCATION_SCALE, arguments, dist_name
from pymc_universal._model.read.model_graph import FreeRV, ModelGraph

WIDTH = 30  # of the stand-in prior, over the scales at their own priors' centres


def freed(
    model_graph: ModelGraph, name: str, shapes: Mapping[str, tuple[int, ...]], centres: Mapping
) -> ModelGraph:
    """Make a Deterministic a free variable, if it has a raw value and a scale for each entry."""
    expression = model_graph.deterministics[name]
    parents = model_graph.parents(expression)
    raw = next((each for each in parents if _is_raw(each, expression)), None)
    sizes = [math.prod(shapes.get(each.name, ())) for each in parents]
    if raw is None or sum(sizes) < 2 * math.prod(shapes[raw.name]):
        return model_graph
    value = pt.TensorType("float64", shapes[raw.name])(name=name)
    copies = [
        v
        for v in ancestors(model_graph.graphs)
        if v.owner and v.type == expression.type and equal_computations([v], [expression])
    ]
    centre, moved = (
        graph.rewrite([expression], {**centres, raw.value: pt.full_like(centres[raw.value], at)})[0]
        for at in (0, WIDTH)
    )
    own = FreeRV(name, value, pm.Normal.dist(centre, abs(moved - centre), size=shapes[raw.name]))
    changed = model_graph.substituted({each: each.type.filter_variable(value) for each in copies})
    changed = _pruned(replace(changed, free_rvs=[*changed.free_rvs, own]), name)
    is_raw_read = any(each.name == raw.name for each in changed.free_rvs)
    return model_graph if is_raw_read or changed.priors or changed.hard_constraints else changed


def _pruned(model_graph: ModelGraph, name: str) -> ModelGraph:
    """Drop the variables that no longer bear on the outcomes, and any Deterministic `name`."""
    every = [each.name for each in model_graph.free_rvs]
    needed = model_graph.ancestors(model_graph.graphs, through=every)
    kept = {
        key: each
        for key, each in model_graph.deterministics.items()
        if key != name and set(model_graph.parents(each)) <= set(needed)
    }
    return replace(model_graph, free_rvs=needed, deterministics=kept)


def has_local_scales(model_graph: ModelGraph, effects: FreeRV, others: Collection[str]) -> bool:
    """Tell whether each entry of a centred array has a scale of its own, with no population."""
    if dist_name(effects.prior) not in LOCATION_SCALE or model_graph.priors:
        return False
    scale = arguments(effects.prior)[LOCATION_SCALE[dist_name(effects.prior)] + 1]
    return not model_graph.hard_constraints and any(
        each.transform is not None and each.name not in others and _is_by_entry(each, scale)
        for each in model_graph.parents(scale)
        if not all(each.value.broadcastable)
    )


def unshrunk(model_graph: ModelGraph, name: str, shape: tuple, centres: Mapping) -> ModelGraph:
    """Give such an array a fixed prior, as `freed` does."""
    old = model_graph.free_rv(name)
    place = LOCATION_SCALE[dist_name(old.prior)]
    centre, scale = graph.rewrite(arguments(old.prior)[place : place + 2], centres)
    own = replace(old, prior=pm.Normal.dist(centre, WIDTH * scale, size=shape))
    free_rvs = [own if each is old else each for each in model_graph.free_rvs]
    return _pruned(replace(model_graph, free_rvs=free_rvs), name)


def with_local_scales(
    model_graph: ModelGraph, shapes: Mapping[str, tuple[int, ...]], effects: Collection[str]
) -> list[str]:
    """Name the Deterministics whose entries each have a scale of their own, with no population."""

    def is_local_scale(free_rv: FreeRV, expression: Variable) -> bool:
        is_array = math.prod(shapes.get(free_rv.name, ())) > 1
        is_scale = free_rv.transform is not None and free_rv.name not in effects
        return is_array and is_scale and _is_by_entry(free_rv, expression)

    return [
        name
        for name, expression in model_graph.deterministics.items()
        if any(is_local_scale(each, expression) for each in model_graph.parents(expression))
    ]


def _is_raw(free_rv: FreeRV, expression: Variable) -> bool:
    """Tell whether an expression shifts and stretches each entry of an unbounded array."""
    if dist_name(free_rv.prior) != "Normal" or free_rv.transform is not None:
        return False
    moving = graph.dependents([expression], [free_rv.value])
    return _is_by_entry(free_rv, expression) and is_affine(expression, moving)


def _is_by_entry(free_rv: FreeRV, expression: Variable) -> bool:
    """Tell whether each entry of an expression reads one entry of an array."""
    is_elementwise = all(
        var.owner is None or isinstance(var.owner.op, Elemwise) or graph.op_name(var) == "ViewOp"
        for var in graph.dependents([expression], [free_rv.value])
    )
    same_shape = free_rv.value.ndim and free_rv.value.broadcastable == expression.broadcastable
    return bool(same_shape and is_elementwise)


def unscaled(model_graph: ModelGraph, arrays: Collection[str], kept: Collection[str]) -> ModelGraph:
    """Take out of the likelihood each scale that only multiplies one of some free arrays."""
    for name in arrays:
        graphs = [*model_graph.graphs, *model_graph.hard_constraints]
        raw = model_graph.free_rv(name)
        products = {
            var: parts for var in ancestors(graphs) if (parts := _scaling(model_graph, var, raw))
        }
        scales = {scale for _, scale in products.values()}
        elsewhere = set(graph.sources(graphs, stop=products))
        if len(scales) == 1 and raw.transform is None and raw.value not in elsewhere:
            (scale,) = scales
            if scale.value not in elsewhere and scale.name not in kept:
                changed = model_graph.substituted({var: own for var, (own, _) in products.items()})
                model_graph = replace(model_graph, observed=changed.observed)
    return model_graph


def as_constants(model_graph: ModelGraph, arrays: Collection[str], centres: Mapping) -> ModelGraph:
    """Give some arrays of effects fixed priors, unless a scale of theirs would stay behind.

    Validity: given their values, effects are constants, so a null that leaves them free holds the
    truth. Their population then has no bearing on the likelihood.
    """
    changed = model_graph
    for name in arrays:
        old = changed.free_rv(name)
        if changed.parents(old.prior):
            own = replace(old, prior=graph.rewrite([old.prior], centres)[0])
            changed = replace(changed, free_rvs=[own if u is old else u for u in changed.free_rvs])
        elif (without_scale := unscaled(changed, [name], ())) is not changed:
            changed = without_scale
        else:
            return model_graph
    if changed.priors or changed.hard_constraints:
        return model_graph
    # A Deterministic of a raw value would no longer be the effect that it names.
    raw = {changed.free_rv(name) for name in arrays}
    kept = {k: v for k, v in changed.deterministics.items() if raw.isdisjoint(changed.parents(v))}
    return _pruned(replace(changed, deterministics=kept), "")


def idle_scales(model_graph: ModelGraph) -> set[str]:
    """Name the scales that only multiply a free array, whose size then makes no difference."""
    arrays = [each.name for each in model_graph.free_rvs if each.value.ndim]
    before, after = (
        {each.name for each in form.parents(*form.graphs)}
        for form in (model_graph, unscaled(model_graph, arrays, ()))
    )
    return before - after


def _scaling(model_graph: ModelGraph, var: Variable, raw: FreeRV) -> tuple[Variable, FreeRV] | None:
    """If `var` is a scalar variable times a linear function of `raw`, return those two."""
    if graph.op_name(var) != "Mul" or len(var.owner.inputs) != 2:
        return None
    scalars = {each.value: each for each in model_graph.free_rvs if not each.value.ndim}
    for own, factor in itertools.permutations(var.owner.inputs):
        scale = scalars.get(graph.unwrapped(factor))
        if scale is None or own.type != var.type or model_graph.parents(own) != [raw]:
            continue
        steps = graph.dependents([own], [raw.value]).intersection(graph.sources([own]))
        if all(graph.op_name(each) in compat.LINEAR for each in steps - {raw.value}):
            return own, scale
    return None
