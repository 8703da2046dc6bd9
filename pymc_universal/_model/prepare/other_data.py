"""A user's model with other data, or one more Deterministic. The model itself is never changed."""

from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from pytensor.graph.basic import Variable
from pytensor.tensor.variable import TensorConstant

from pymc_universal._core.text import listed
from pymc_universal._model.graphs import graph
from pymc_universal._model.prepare import rewriting
from pymc_universal._model.prepare.preparation import Options, PreparedModel
from pymc_universal._model.read import bambi


def named(model: Any) -> dict[str, Any]:
    """Return a Bambi model's columns, or the values of a PyMC model's `pm.Data`."""
    if bambi.is_bambi(model):
        return dict(model.data[bambi.kept_rows(model)].items())
    return {var.name: graph.data_value(var) for var in model.data_vars}


def column(model: Any, argument: str, name: str) -> Any:
    """Look up one of those."""
    if name not in (known := named(model)):
        kind = "column of the model's table" if bambi.is_bambi(model) else "`pm.Data` of the model"
        raise ValueError(
            f"`{argument}` names `{name}`, which is no {kind}. Those are: "
            f"{listed(list(known)) or 'none, so wrap the array in `pm.Data`'}."
        )
    return known[name]


def covariates(model: Any, without: str) -> dict[Hashable, np.ndarray]:
    """Return the numeric arrays that a model reads, other than one, under keys for `prepared`.

    A key is the name of a column or of a `pm.Data`, or else a constant of the graph.
    """
    found: dict[Hashable, Any]
    if bambi.is_bambi(model):
        used = [name for name in bambi.predictors(model) if not bambi.is_factor(model, name)]
        found = {name: values.to_numpy() for name, values in named(model).items() if name in used}
    else:
        read = list(graph.sources([*model.observed_RVs, *model.potentials]))
        found = {var.name: graph.data_value(var) for var in model.data_vars if var in read}
        found |= {var: var.data for var in read if isinstance(var, TensorConstant)}
    return {
        key: values
        for key, values in found.items()
        if key != without and values.ndim and values.dtype.kind in "iuf"
    }


class _WithData(PreparedModel):
    def __init__(self, model: Any, options: Options, data: Mapping[Any, np.ndarray]) -> None:
        self._reader = partial(rewriting.read_with, data)
        super().__init__(model, options)


def prepared(model: Any, data: Mapping[Any, Any], options: Options) -> PreparedModel:
    """Read a model with new values for some of the arrays that `named` or `covariates` lists."""
    if bambi.is_bambi(model):
        table = pd.DataFrame({**named(model), **data})
        return PreparedModel(bambi.on_data(model, table), options)
    return _WithData(model, options, data)


def with_deterministic(model: Any, name: str, expression: Callable[[pm.Model], Variable]) -> Any:
    """Return a model that shares the user's variables, and has one more that is made from them."""
    if bambi.is_bambi(model):
        return bambi.with_deterministic(model, name, expression)
    # PyMC's own `copy` refuses ordinary models, such as one with initial values.
    extended = object.__new__(type(model))
    added = expression(model).copy(name)
    vars(extended).update(vars(model))
    extended.deterministics = [*model.deterministics, added]
    extended.named_vars = {**model.named_vars, name: added}
    return extended
