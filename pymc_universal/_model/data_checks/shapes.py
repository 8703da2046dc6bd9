"""Arrays that do not fit each other, as after `pm.set_data` on the covariates alone."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable
from pytensor.tensor.elemwise import Elemwise

from pymc_universal._core.errors import UnsupportedModelError
from pymc_universal._core.text import listed
from pymc_universal._model.analysis.transform import Centres
from pymc_universal._model.graphs import graph
from pymc_universal._model.graphs.functions import Reader, compiling
from pymc_universal._model.read import loading
from pymc_universal._model.read.model_graph import ObservedRV

#: What NumPy and PyTensor raise for arrays of the wrong shape.
SHAPE_ERRORS = (ValueError, IndexError, AssertionError)


@contextlib.contextmanager
def explained(model: Any) -> Iterator[None]:
    """Read a model. If that fails because its arrays do not fit, say which they are."""
    try:
        yield
    except SHAPE_ERRORS as error:
        if isinstance(model, pm.Model) and not isinstance(error, UnsupportedModelError):
            _check(model)
        raise


@compiling()
@np.errstate(all="ignore")
def _check(model: pm.Model) -> None:
    model_graph = loading.read(model)
    try:
        stand_ins = Centres(model_graph).stand_ins
    except SHAPE_ERRORS as error:
        raise _mismatch(model, "the priors", error) from None
    observed = {obs.name: obs for obs in model_graph.observed}
    for name, term in (model_graph.potentials | observed).items():
        try:
            _evaluate(term, stand_ins)
        except UnsupportedModelError:
            raise
        except SHAPE_ERRORS as error:
            raise _mismatch(model, f"`{name}`", error) from None


def _evaluate(term: Variable | ObservedRV, stand_ins: dict[Variable, Variable]) -> None:
    """Compute a Potential or an observed variable's terms, and compare any outcomes' shape."""
    if isinstance(term, Variable):
        (known,) = graph.rewrite(graph.detach_shapes([term], stand_ins), stand_ins)
        Reader([known])()
        _check_broadcasting(known)
        return
    assert term.dist is not None
    wanted = [term.data.shape, term.dist.shape]
    observed, expected = Reader(graph.rewrite(graph.detach_shapes(wanted, stand_ins), stand_ins))()
    if len(observed) == len(expected) and (observed != expected).any():
        raise ValueError(
            f"its outcomes have shape {tuple(observed.tolist())}, and its distribution has shape "
            f"{tuple(expected.tolist())}"
        )
    _evaluate(term.log_density(), stand_ins)


def _check_broadcasting(term: Variable) -> None:
    """Refuse an array of length 1 where a longer one was declared. NumPy would stretch it."""
    for var in graph.sources([term]):
        if var.owner and isinstance(var.owner.op, Elemwise) and len(var.owner.inputs) > 1:
            whole, *parts = Reader([each.shape for each in (var, *var.owner.inputs)])()
            for each, shape in zip(var.owner.inputs, parts, strict=True):
                if ((shape != whole) & ~np.array(each.broadcastable, dtype=bool)).any():
                    raise ValueError(
                        f"an array of shape {tuple(shape.tolist())} meets one of shape "
                        f"{tuple(whole.tolist())}"
                    )


def _mismatch(model: pm.Model, where: str, error: Exception) -> UnsupportedModelError:
    shapes = [f"{var.name} {graph.data_value(var).shape}" for var in model.data_vars]
    held = f" The `pm.Data` have the shapes {listed(shapes)}." if shapes else ""
    cause = str(error).strip().partition("\n")[0] or "a size is not the one that was declared"
    return UnsupportedModelError(
        f"The arrays of {where} do not fit each other: {cause}.{held} "
        "Each covariate needs one value for each outcome, and each index must be in range. If you "
        "changed some of them with `pm.set_data`, as for a prediction, set them back or change the "
        "outcomes too. To predict at new covariates, pass them to `prediction_set` or "
        "`confidence_band`."
    )
