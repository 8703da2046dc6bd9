"""Take a PyMC model apart, leaving it as it was."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.type import TensorType
from scipy import sparse

from pymc_universal._core.errors import UnsupportedModelError
from pymc_universal._model.graphs import compat, graph
from pymc_universal._model.graphs.dists import dist_name, redrawn, support_ndim
from pymc_universal._model.read import state_space
from pymc_universal._model.read.model_graph import FreeRV, ModelGraph, ObservedRV


def read(model: pm.Model) -> ModelGraph:
    """Give every variable a placeholder, and write every graph in terms of those."""
    if not model.observed_RVs and not model.potentials:
        raise ValueError("The model has no observed variable, so there are no data to test it on.")
    relevant = set(ancestors([*model.observed_RVs, *model.potentials]))
    free = [rv for rv in model.free_RVs if rv in relevant]
    for rv in free:
        if compat.is_bart(rv.owner.op):
            raise UnsupportedModelError(
                f"`{rv.name}` is BART. Its trees have no likelihood that can be maximised, and it "
                "holds all the outcomes, so no fit could be kept from seeing D0. Use a spline or "
                "an HSGP in its place, or test a simpler model against `estimator=Density(...)`."
            )
    dims = {name: tuple(dims) for name, dims in model.named_vars_to_dims.items()}
    dims |= {name: var.type.dims for name, var in model.named_vars.items() if _has_dims(var)}
    values = {}
    stand_ins = {}
    for rv in (*free, *model.observed_RVs):
        values[rv] = stand_ins[rv] = TensorType(rv.dtype, _drawn(rv).type.shape)(name=rv.name)
        if _has_dims(rv):
            # Importing `pytensor.xtensor` warns, so it is left to the models that use it.
            from pytensor.xtensor import as_xtensor

            dims[rv.name] = _drawn(rv).type.dims
            stand_ins[rv] = as_xtensor(values[rv], dims=dims[rv.name]).transpose(*rv.type.dims)

    def dist(rv: Variable) -> Variable:
        others = {other: value for other, value in stand_ins.items() if other is not rv}
        drawn = _drawn(rv)
        if dist_name(drawn) == "KalmanFilter" and rv in model.observed_RVs:
            drawn = state_space.refiltered(drawn, model.rvs_to_values[rv])
        return _plain(graph.rewrite([drawn], others, _simplified))[0]

    def expressions(named: Sequence[Variable]) -> dict[str, Variable]:
        graphs = _plain(graph.rewrite(named, stand_ins, _simplified))
        return {var.name: each for var, each in zip(named, graphs, strict=True)}

    free_rvs = []
    for rv in free:
        transform = None if _has_dims(rv) else model.rvs_to_transforms[rv]
        free_rvs.append(FreeRV(rv.name, values[rv], dist(rv), transform))
    observed = []
    for rv in model.observed_RVs:
        data = model.rvs_to_values[rv]
        axis = 0
        if _has_dims(rv) and rv.ndim:
            axis = dims[rv.name].index(_drawn(data).type.dims[0])
            data = data.transpose(*dims[rv.name])
        (data,) = _plain(graph.rewrite([data], hook=_simplified))
        observed.append(ObservedRV(rv.name, values[rv], dist(rv), pt.as_tensor(data), axis))
    deterministics = expressions(model.deterministics)
    potentials = expressions(model.potentials)
    data = {var.name: var for var in model.data_vars}
    return ModelGraph(free_rvs, observed, deterministics, dims, potentials, data)


def _has_dims(var: Variable) -> bool:
    return hasattr(var.type, "dims")


def _drawn(var: Variable) -> Variable:
    """Look through the transpositions with which `pymc.dims` orders a variable's axes."""
    while _has_dims(var) and graph.op_name(var) == "Transpose":
        var = var.owner.inputs[0]
    return var


def _plain(graphs: list[Variable]) -> list[Variable]:
    """Turn the operations of `pymc.dims` into ordinary tensor operations."""
    if not any(map(_has_dims, ancestors(graphs))):
        return graphs
    outputs = [var.values if _has_dims(var) else var for var in graphs]
    lowered = FunctionGraph(outputs=outputs, copy_inputs=False)
    rewrite_graph(lowered, include=("lower_xtensor",))
    return list(lowered.outputs)


def _simplified(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
    """Undo minibatching, and write branches and sparse products in ways that go row by row."""
    name = compat.name(node.op)
    if name == "MinibatchOp":
        return inputs
    if name == "MinibatchRandomVariable":
        return inputs[:1]
    if name == "IfElse":
        return _branches(inputs[0], inputs[1:])
    if name == "SparseDot" and isinstance(inputs[0], Constant) and sparse.issparse(inputs[0].data):
        return [_gathered(sparse.csr_array(inputs[0].data), inputs[1])]
    if graph.op_name(node.outputs[0]) == "Pow" and node.outputs[0].dtype.startswith("int"):
        exponent = graph.unwrapped(inputs[1])
        if not (isinstance(exponent, Constant) and (exponent.data >= 0).all()):
            return [_integer_power(*inputs)]
    pairs = zip(node.inputs, inputs, strict=True)
    if any(getattr(a.type, "shape", 0) != getattr(b.type, "shape", 0) for a, b in pairs):
        return graph.rebuild(node, inputs, keep_shape=False)
    return None


def _integer_power(base: Variable, exponent: Variable) -> Variable:
    """Round a negative power of an integer toward 0, as PyMC does. NumPy refuses to compute it."""
    power = base ** abs(exponent)
    return pt.switch((exponent < 0) & pt.neq(abs(base), 1), np.zeros((), power.dtype), power)


def _branches(condition: Variable, branches: list[Variable]) -> list[Variable]:
    first = branches[: len(branches) // 2]
    second = branches[len(branches) // 2 :]
    return [pt.switch(condition, *pair) for pair in zip(first, second, strict=True)]


def _gathered(matrix: sparse.csr_array, dense: Variable) -> Variable:
    """Multiply by picking out the few entries of `dense` that each row of the matrix uses."""
    counts = np.diff(matrix.indptr)[:, None]
    slots = np.arange(max(counts.max(), 1))
    # A short row repeats its first entry with a weight of 0, and so is tied to no other group.
    places = np.minimum(matrix.indptr[:-1, None] + slots * (slots < counts), matrix.nnz - 1)
    weights = pt.shape_padright(matrix.data[places] * (slots < counts), dense.ndim - 1)
    return (weights * dense[matrix.indices[places]]).sum(axis=1)


def with_rows(observed: ObservedRV) -> ObservedRV:
    """Give a single draw a row axis, and let one row stand for any number."""
    dist = observed.dist
    data = observed.data
    if dist is None or observed.dependence != "none" or observed.term is not None:
        return observed
    one_draw = data.ndim == support_ndim(dist)
    single = one_draw and (data.ndim == 0 or dist_name(dist) == "Multinomial")
    if single:
        data = data[None]
    elif data.type.shape == observed.value.type.shape and data.type.shape[observed.axis] != 1:
        return observed
    if isinstance(dist.owner.op, RandomVariable):
        dist = redrawn(dist)
    elif single:
        dist = change_dist_size(dist, (1,), expand=True)
    shape = [None if i == observed.axis else size for i, size in enumerate(data.type.shape)]
    value = TensorType(observed.value.dtype, shape)(name=observed.name)
    return replace(observed, value=value, dist=dist, data=data)
