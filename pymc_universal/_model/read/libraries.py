"""The PyMC model inside an object of pymc-marketing, CausalPy or pymc-extras.

None of those is imported. Each keeps its model in the attribute `model`, and its fit in `idata`.
"""

import copy
import weakref
from typing import Any

import numpy as np
import pymc as pm
from pymc.model.fgraph import clone_model
from pytensor.graph.traversal import ancestors

from pymc_universal._model.graphs import graph

LIBRARIES = {"causalpy", "pymc_extras", "pymc_marketing"}

#: From a library's model, to the copy that is given the data of its fit.
_copies: weakref.WeakKeyDictionary[pm.Model, pm.Model] = weakref.WeakKeyDictionary()


def _libraries(candidate: Any) -> set[str]:
    return LIBRARIES & {kind.__module__.partition(".")[0] for kind in type(candidate).__mro__}


def is_holder(candidate: Any) -> bool:
    """Tell whether an object is a PyMC model, or holds one, or would once it was built."""
    return isinstance(_inside(candidate), pm.Model) or bool(_libraries(candidate))


def _inside(holder: Any) -> Any:
    model = holder if isinstance(holder, pm.Model) else getattr(holder, "model", None)
    # CausalPy's state-space model leaves its own empty, and builds another.
    return getattr(model, "second_model", None) or model


def held_by(holder: Any) -> pm.Model:
    """Return an object's model, with the data that it was built or fitted with."""
    model = _inside(holder)
    if not isinstance(model, pm.Model) or (model is not holder and not model.named_vars):
        raise TypeError(_why_none(holder, model))
    if "pymc_marketing" in _libraries(holder):
        # It predicts in a copy, unless it is told not to, and may then overwrite its `idata`.
        if any(not each.get_value().any() for each in _outcome_data(model)):
            raise ValueError(
                f"The outcomes in this {type(holder).__name__} are all 0, as after a prediction "
                "with `clone_model=False`. Call its `build_model` again with your data."
            )
        return model
    if "pymc_extras" in _libraries(holder) and getattr(holder, "is_fitted_", False):
        # A prediction overwrites the record in its `idata`, but not the tables that it keeps.
        twin = copy.copy(holder)
        twin.model = _copy_of(model)
        twin._data_setter(holder.X, holder.y)
        return twin.model
    fitted = _fitted_data(model, getattr(holder, "idata", None))
    if not _was_used_to_predict(model, fitted):
        return model
    coords = {dim: each[dim].to_numpy() for each in fitted.values() for dim in each.coords}
    values = {name: each.to_numpy() for name, each in fitted.items()}
    pm.set_data(values, _copy_of(model), coords=coords)
    return _copy_of(model)


def _copy_of(model: pm.Model) -> pm.Model:
    if model not in _copies:
        _copies[model] = clone_model(model)
    return _copies[model]


def _outcome_data(model: pm.Model) -> list[Any]:
    """List the `pm.Data` from which the outcomes are computed."""
    behind = set(ancestors([model.rvs_to_values[rv] for rv in model.observed_RVs]))
    return [var for var in model.data_vars if var in behind]


def _why_none(holder: Any, model: Any) -> str:
    name = type(holder).__name__
    if hasattr(holder, "build_statespace_graph"):
        return f"A {name} holds no model. Pass the `pm.Model` in which you built its graph."
    if model is not None and not isinstance(model, pm.Model):
        return (
            f"This {name} was fitted with a {type(model).__name__}, which is no PyMC model. Fit "
            "it with one of the library's PyMC models."
        )
    return f"This {name} has no model yet. Call its `build_model`; it need not be fitted."


def _fitted_data(model: pm.Model, idata: Any) -> dict[str, Any]:
    """Return what each `pm.Data` held when the model was fitted, if that was recorded."""
    recorded = getattr(idata, "constant_data", {})
    found = {var.name: recorded[var.name] for var in model.data_vars if var.name in recorded}
    for rv in model.observed_RVs:
        data = graph.unwrapped(model.rvs_to_values[rv])
        if data in model.data_vars and rv.name in getattr(idata, "observed_data", {}):
            found[data.name] = idata.observed_data[rv.name]
    return found


def _was_used_to_predict(model: pm.Model, fitted: dict[str, Any]) -> bool:
    """Tell whether the data were replaced after the fit, other than by new outcomes.

    Validity: a prediction leaves new covariates in the model, beside zeros or the old outcomes.
    """
    now = {name: model[name].get_value() for name in fitted}
    changed = {name for name in fitted if not np.array_equal(now[name], fitted[name], True)}
    outcomes = {var.name for var in _outcome_data(model)}
    return bool(changed) and not any(now[name].any() for name in changed & outcomes)
