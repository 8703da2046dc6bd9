"""Missing outcomes: undo PyMC's imputation, and keep the user's names and row numbers."""

from dataclasses import replace

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Constant, Variable

from pymc_universal._errors import UnsupportedModelError
from pymc_universal._model import graph, ops
from pymc_universal._model.laws import arguments, family, redrawn, support_ndim
from pymc_universal._model.program import evaluate
from pymc_universal._model.reading import Observed, Reading


def dropped(reading: Reading) -> Reading:
    """Leave out the terms of missing outcomes, which is to integrate them out."""
    observed, dims = [], dict(reading.dims)
    for seen in reading.observed:
        name = seen.name.removesuffix("_observed")
        present = None
        if name != seen.name and name in reading.deterministics:
            present = _present(reading.deterministics[name], seen.value)
        if present is None:
            observed.append(seen)
            continue
        if not present.any():
            raise ValueError(f"Every value of `{name}` is missing, so there are no data to test.")
        if any(
            unknown.name == f"{name}_unobserved" for unknown in reading.parents(*_users(reading))
        ):
            raise UnsupportedModelError(
                f"`{name}` has missing values that other variables depend on, as an imputed "
                "covariate does. They cannot be integrated out: drop those rows."
            )
        observed.append(_restored(name, seen, present))
        if observed[-1].data.ndim != len(dims.get(name, ())):
            dims.pop(name, None)
    names = {seen.name for seen in observed}
    deterministics = {k: v for k, v in reading.deterministics.items() if k not in names}
    unknowns = [u for u in reading.unknowns if u.name.removesuffix("_unobserved") not in names]
    return replace(
        reading, unknowns=unknowns, observed=observed, deterministics=deterministics, dims=dims
    )


def _users(reading: Reading) -> list[Variable]:
    return [*(seen.graph for seen in reading.observed), *reading.potentials.values()]


def _present(joined: Variable, value: Variable) -> np.ndarray | None:
    """Find the mask with which PyMC sets the observed values into the whole array, if it does."""
    for var in graph.sources([joined]):
        if graph.op_name(var) in ops.INSERTING and var.owner.inputs[1] is value:
            return evaluate(var.owner.inputs[2])
    return None


def _restored(name: str, seen: Observed, present: np.ndarray) -> Observed:
    law, values = seen.law, evaluate(seen.data)
    assert law is not None
    partial = family(law) == "PartialObserved"
    whole = law.owner.inputs[0] if partial else law
    by_row = present.reshape(len(present), -1)
    complete = by_row.all(axis=1)
    if (complete != by_row.any(axis=1)).any() or (
        support_ndim(whole) >= present.ndim == 1 and partial
    ):
        if partial:
            raise UnsupportedModelError(
                f"`{name}` has a row or a series that is only partly observed, and the missing "
                "part cannot be integrated out. Drop those rows."
            )
        return replace(seen, name=name, rows=np.nonzero(present)[0], length=len(present))
    if not partial:
        if present.ndim - support_ndim(law) > 1:
            return replace(seen, name=name, rows=np.nonzero(present)[0], length=len(present))

        def unselect(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
            selecting = graph.op_name(node.outputs[0]) == "AdvancedSubtensor"
            masks = [i for i in inputs[1:2] if selecting and i.dtype == "bool"]
            if masks and np.array_equal(evaluate(masks[0]), complete):
                return inputs[:1]
            changed = any(a is not b for a, b in zip(inputs, node.inputs, strict=True))
            return graph.rebuild(node, inputs, keep_shape=False) if changed else None

        whole = redrawn(law, graph.rewrite(arguments(law), hook=unselect), len(present))
    # The rows to drop hold a copy of a real one, so that every shape is the user's.
    kept = values.reshape(
        complete.sum(),
        *whole.type.shape[1:] if None not in whole.type.shape[1:] else values.shape[1:],
    )
    data: Constant = pt.constant(kept[np.maximum(np.cumsum(complete) - 1, 0)])
    rows = np.where(complete, np.arange(len(complete)), -1)
    value = pt.tensor(name, dtype=whole.dtype, shape=data.type.shape)
    return Observed(name, value, whole, data, rows=rows, length=len(rows))
