"""A user's model with other groups or other numbers of trials, for planning a study."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import walk
from pytensor.tensor.type import TensorType

from pymc_universal._core.errors import UnsupportedModelError
from pymc_universal._model.graphs import graph
from pymc_universal._model.graphs.dists import arguments
from pymc_universal._model.graphs.functions import compiling, evaluate
from pymc_universal._model.prediction import groups
from pymc_universal._model.prepare import other_data
from pymc_universal._model.read import bambi

#: The operations that are given a shape, and the first of the inputs that hold it.
SHAPED = {"Alloc": 1, "Reshape": 1, "SpecifyShape": 1, "ARange": 0}


def not_resizable(reason: str) -> UnsupportedModelError:
    """Word the refusal."""
    return UnsupportedModelError(
        f"The model cannot be given another number of groups: {reason}. Build it at each size, "
        "and call `simulate_power` on each."
    )


@compiling()
def with_groups(model: Any, effects: Collection[str], rows: np.ndarray, group: np.ndarray) -> Any:
    """Return the model on some of its rows, which may repeat in new groups.

    `rows` and `group` have shape (n_new_rows,). `effects` names the variables that groups have.
    """
    if bambi.is_bambi(model):
        table = pd.DataFrame(other_data.named(model)).iloc[rows].reset_index(drop=True)
        for name in bambi.grouping_columns(model):
            table[name] = _relabelled(table[name], group)[0].astype(str)
        return bambi.on_data(model, table)
    (observed,) = model.observed_RVs
    n_rows = len(evaluate(model.rvs_to_values[observed]))
    of_groups = graph.dependents(
        [observed], [each for each in model.free_RVs if each.name in effects]
    )
    indices = [
        (source in of_groups, int(_shape(source)[axis]), index)
        for source, by_axis in groups.indexings(observed)
        for axis, index in by_axis.items()
    ]
    lengths = {length for is_effect, length, _ in indices if is_effect}
    kept, replaced = {n_rows: rows}, {}
    for _, length, index in (each for each in indices if each[1] in lengths):
        if (levels := evaluate(index)).shape != (n_rows,):
            raise not_resizable("an effect is picked by something other than an index of the rows")
        codes, levels = _relabelled(levels[rows], group)
        if not np.array_equal(kept.setdefault(length, levels), levels):
            raise not_resizable(f"two different things have {length} levels")
        replaced[index] = pt.constant(codes)
    resized = _rebuilt(model, kept, replaced)
    if resized[observed.name].type.shape[0] not in (None, len(rows)):
        raise not_resizable("its shapes are built in")
    for each in (each for each in model.free_RVs if each.name not in effects):
        if not np.array_equal(_shape(each), _shape(resized[each.name])):
            raise not_resizable(f"`{each.name}` has as many entries as there are groups or rows")
    return resized


@compiling()
def with_trials(model: Any, trials: np.ndarray) -> Any:
    """Return a model of binomial totals with other numbers of trials, and made-up outcomes."""
    if bambi.is_bambi(model):
        table = pd.DataFrame(other_data.named(model))
        names = bambi.response_term(model).term.var_names & set(table)
        if not (column := bambi.trials_column(model)):
            raise UnsupportedModelError("Give the numbers of trials as a column of the table.")
        return bambi.on_data(
            model, table.assign(**dict.fromkeys(names, trials // 2) | {column: trials})
        )
    (observed,) = model.observed_RVs
    given, outcomes = arguments(observed)[0], model.rvs_to_values[observed]
    return _rebuilt(model, {}, {given: pt.constant(trials), outcomes: pt.constant(trials // 2)})


def _relabelled(levels: Any, group: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Number each level anew in each group. Return too the old level of each new one."""
    codes, pairs = pd.factorize(pd.MultiIndex.from_arrays([group, levels]))
    return codes, np.asarray(pairs.get_level_values(1))


def _shape(var: Variable) -> np.ndarray:
    return var.shape.eval(mode="FAST_COMPILE")


def _rebuilt(
    model: pm.Model, kept: Mapping[int, np.ndarray], replaced: dict[Variable, Variable]
) -> pm.Model:
    """Copy a model. Along an axis whose length is a key of `kept`, take those entries."""
    variables = [*model.basic_RVs, *model.deterministics, *model.potentials]
    outputs = variables + [model.rvs_to_values[each] for each in model.observed_RVs]
    sizes = set(_sizes(outputs))
    for var in (each for each in graph.sources(outputs) if each not in replaced):
        if not isinstance(var, Constant | SharedVariable) or not isinstance(var.type, TensorType):
            continue
        values = np.array(var.data if isinstance(var, Constant) else var.get_value())
        if var in sizes:
            lengths = [len(kept[each]) if each in kept else each for each in values.flat]
            values = np.reshape(np.array(lengths, values.dtype), values.shape)
        elif axes := [axis for axis, length in enumerate(values.shape) if length in kept]:
            values = values.take(kept[values.shape[axes[0]]], axes[0])
        replaced[var] = pt.constant(values)
    try:
        copies = dict(zip(outputs, graph.rewrite(outputs, replaced, _remade), strict=True))
    except (TypeError, ValueError, AssertionError) as error:
        raise not_resizable("its shapes are built in") from error
    coords = {k: v for k, v in model.coords.items() if v is not None and len(v) not in kept}
    with pm.Model(coords=coords, model=None) as resized:
        for each in variables:
            dims = model.named_vars_to_dims.get(each.name, ())
            dims = dims if dims and set(dims) <= set(coords) else None
            if each in model.free_RVs:
                transform = model.rvs_to_transforms[each]
                resized.register_rv(copies[each], each.name, dims=dims, default_transform=transform)
            elif each in model.observed_RVs:
                observed = evaluate(copies[model.rvs_to_values[each]])
                resized.register_rv(copies[each], each.name, observed=observed, dims=dims)
            else:
                kind = pm.Potential if each in model.potentials else pm.Deterministic
                kind(each.name, copies[each], dims=dims)
    return resized


def _remade(node: Apply, inputs: list[Variable]) -> list[Variable]:
    """Copy a node, and infer its outputs' shapes afresh."""
    return node.op.make_node(*inputs).outputs


def _sizes(outputs: list[Variable]) -> Iterator[Variable]:
    """Yield what the shapes in some graphs are computed from, short of other arrays' shapes."""

    def inputs(var: Variable) -> list[Variable]:
        return [] if not var.owner or graph.op_name(var).startswith("Shape") else var.owner.inputs

    for var in (each for each in graph.sources(outputs) if each.owner):
        if graph.is_random(var):
            # A censored variable has no size of its own.
            size = var.owner.op.size_param(var.owner)
            yield from walk([] if size is None else [size], inputs)
        elif graph.op_name(var) in SHAPED:
            yield from walk(var.owner.inputs[SHAPED[graph.op_name(var)] :], inputs)
