"""A model's mean at some new rows, as a function of its parameters."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.basic import MergeOptimizer
from pytensor.graph.traversal import toposort
from pytensor.tensor.elemwise import Elemwise

from pymc_universal._core.errors import UnsupportedModelError
from pymc_universal._model.analysis import linear
from pymc_universal._model.analysis.transform import Centres
from pymc_universal._model.graphs import graph
from pymc_universal._model.graphs.affine import is_affine
from pymc_universal._model.graphs.dists import arguments
from pymc_universal._model.graphs.functions import Reader, compiling
from pymc_universal._model.prediction import means, predictive
from pymc_universal._model.prediction.affine import Affine, Function, compiled_if_affine
from pymc_universal._model.prediction.from_arrays import Arrays
from pymc_universal._model.prediction.regression import Regression
from pymc_universal._model.prediction.rows import NewData, Rows, Values, at_values
from pymc_universal._model.prediction.tolerances import LINK_GRID, SAME_LINK
from pymc_universal._model.prepare import other_data
from pymc_universal._model.read.model_graph import ModelGraph

#: The name of the Deterministic that holds a curve's entries.
NAME = "the mean curve"
#: The operations with which an inverse link begins.
LINKS = ("Erf", "Erfc", "Exp", "Sigmoid", "Softplus")


@dataclass(frozen=True)
class LinearModel:
    """Normal outcomes whose mean and curve are affine in the same coefficients.

    Attributes
    ----------
    mean : callable
        From the coefficients to each outcome's mean.
    weights : numpy.ndarray
        Each outcome's standard deviation, up to one unknown factor if `is_scaled`.
    """

    y: np.ndarray
    mean: Function
    weights: np.ndarray
    is_scaled: bool
    curve: Affine


class Curve:
    """The mean at some rows. Where it is a monotone link of a predictor, that is worked with.

    Attributes
    ----------
    predictor : Variable
        The linear predictor at each row, or else the mean itself.
    n_parameters : int
        The entries of the free variables that it depends on.
    """

    @compiling()
    def __init__(self, regression: Regression, new: NewData) -> None:
        if means.is_categorical(regression.old_rows.dist):
            raise UnsupportedModelError(
                "The outcome is categorical, so it has no mean curve. Model whether it is in one "
                "category, as a Bernoulli outcome, or use `average_effect` or `prediction_set`."
            )
        self.regression = regression
        self.rows = regression.at(new)
        self.model_graph = self.rows.model_graph
        self._points = arbitrary_points(regression)
        mean = mean_at(self.rows, self._points[0])
        if isinstance(regression.covariates, Arrays):
            regression.covariates.check_complete(lambda d, y: means.of(d), self._points[0])
        predictor, self._link = self._predictor_and_link(mean)
        self.predictor = self.rows.joined(predictor)
        self._parents = self.model_graph.parents(self.predictor)
        self._shapes = {each.value: self._points[0][each.name].shape for each in self._parents}
        self.n_parameters = sum(map(math.prod, self._shapes.values()))

    @cached_property
    @compiling()
    def affine(self) -> Affine | None:
        """The predictor, if it is affine in the free variables."""
        return Affine.measured(self.predictor, self._shapes)

    @compiling()
    def examples(self) -> np.ndarray:
        """Evaluate the predictor at some arbitrary parameters. Shape (n_examples, n_points)."""
        graphs = [at_values(self.model_graph, at, [self.predictor])[0] for at in self._points]
        return np.array(Reader(graphs)())

    def _predictor_and_link(self, mean: Variable) -> tuple[Variable, Function | None]:
        """Find the predictor whose link gives the mean, with no other parameter's help."""
        moving = graph.dependents([mean], [each.value for each in self.model_graph.free_rvs])
        for node in toposort([mean]):
            if graph.op_name(node.outputs[0]) not in LINKS:
                continue
            (inner,) = node.inputs
            is_by_row = inner in moving and inner.broadcastable == (False,)
            if not is_by_row or not _acts_by_entry(mean, inner):
                continue
            links = [self._as_function(mean, inner, at) for at in self._points]
            tables = np.array([[f(np.full(self.rows.count, x)) for x in LINK_GRID] for f in links])
            steps = np.diff(tables[0], axis=0)
            is_monotone = ((steps >= 0).all(axis=0) | (steps <= 0).all(axis=0)).all()
            if is_monotone and np.allclose(tables, tables[0], rtol=SAME_LINK, atol=0):
                return inner, links[0]
        return mean, None

    def _as_function(self, mean: Variable, inner: Variable, values: Values) -> Function:
        size = self.rows.batch_size
        given = pt.tensor(dtype="float64", shape=(size,))
        (outer,) = graph.rewrite([mean], {inner: inner.type.filter_variable(given)})
        outputs = at_values(self.model_graph, values, [outer + pt.zeros(size, "float64")])
        batches = list(self.rows.bound([given], outputs))

        @np.errstate(all="ignore")
        def link(predictor: np.ndarray) -> np.ndarray:
            pieces = np.split(predictor, np.arange(size, len(predictor), size))
            pairs = zip(batches, pieces, strict=True)
            return np.concatenate([f(np.resize(piece, size))[0][:n] for (f, n), piece in pairs])

        return link

    def mean(self, predictor: np.ndarray) -> np.ndarray:
        """Return the mean at each row, given its predictor."""
        return predictor if self._link is None else self._link(predictor)

    def mean_between(self, lower: np.ndarray, upper: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Turn bounds on the predictor into bounds on the mean."""
        first, last = (self.mean(np.full(len(lower), end)) for end in LINK_GRID[[0, -1]])
        is_rising = first <= last
        low, high = (
            self.mean(np.where(is_rising, *ends)) for ends in ((lower, upper), (upper, lower))
        )
        # Far out, a link may overflow. An empty band stays empty.
        is_empty = np.isnan(lower)
        low[np.isnan(low) & ~is_empty] = -np.inf
        high[np.isnan(high) & ~is_empty] = np.inf
        return low, high

    @compiling()
    def model_with(self, places: np.ndarray) -> Any:
        """Return the model with the predictor at some of the rows as the Deterministic `NAME`."""
        entries = self.predictor[places]
        if self.affine is not None:
            entries = self.affine.written(places, self._shapes)
        return with_entries(self.regression, self.model_graph, NAME, entries)

    @compiling()
    def linear_model(self) -> LinearModel | None:
        """Return the model as a Normal linear one, if it is. Any effects count as coefficients."""
        old = self.regression.old_rows
        model_graph = old.model_graph
        (obs,) = old.model_graph.observed
        if linear.not_normal(model_graph) or self._link or not linear.has_one_scale(model_graph):
            return None
        mean, scale = map(old.joined, arguments(obs.dist))
        # A Bambi model was built again for the new rows, with placeholders of its own.
        twins = {each.name: each.value for each in model_graph.free_rvs}
        (curve,) = graph.rewrite([self.predictor], {u.value: twins[u.name] for u in self._parents})
        merged = FunctionGraph(outputs=[mean, curve], copy_inputs=False, copy_orphans=False)
        MergeOptimizer().rewrite(merged)
        (mean, curve) = merged.outputs
        stand_ins = Centres(model_graph).stand_ins
        roots = _coefficients(mean, curve, list(twins.values()))
        y, weights, *shapes = Reader(
            graph.rewrite([obs.data, scale, *(each.shape for each in roots)], stand_ins)
        )()
        sizes = dict(zip(roots, map(tuple, shapes), strict=True))
        kept = self.regression.likelihood.outcomes[0].columns[0]
        of_rows, of_points = (compiled_if_affine(each, sizes) for each in (mean[kept], curve))
        if not (of_rows and of_points and (np.isfinite(weights) & (weights > 0)).all()):
            return None
        return LinearModel(
            y=y[kept].astype(float),
            mean=of_rows,
            weights=weights[kept],
            is_scaled=not linear.has_known_scale(model_graph),
            curve=Affine.of(of_points, sum(map(math.prod, sizes.values()))),
        )


def with_entries(
    regression: Regression, model_graph: ModelGraph, name: str, entries: Variable
) -> Any:
    """Return the user's model with one more Deterministic, which is written in placeholders."""

    def expression(model: pm.Model) -> Variable:
        own = {}
        for each in model_graph.inputs(entries):
            variable = model.named_vars[each.name]
            if hasattr(variable.type, "dims"):
                variable = variable.transpose(*model_graph.dims[each.name]).values
            own[each.value] = each.value.type.filter_variable(variable)
        return graph.rewrite([entries], own)[0]

    return other_data.with_deterministic(regression.model, name, expression)


def mean_at(rows: Rows, known: Values) -> Variable:
    """Return the mean of a batch of rows, unless it reads a class that is not among `known`."""
    mean = means.of(rows.dist)
    if summed := [each.name for each in rows.model_graph.parents(mean) if each.name not in known]:
        raise UnsupportedModelError(
            f"The mean depends on `{summed[0]}`, which is a class for each row and is unknown "
            "in a new one. Write the model with `pm.Mixture`."
        )
    return mean


def arbitrary_points(regression: Regression) -> list[Values]:
    """Return some values of the parameters, with nothing special about them.

    The last is very near the priors' centres, so that a covariate in large units, such as a year,
    does not drive a link to its limit.
    """
    compiled = regression.prepared.alternative
    parameters = regression.likelihood.parameters
    named = predictive.by_name(compiled)
    rng = np.random.default_rng(0)
    return [
        named(
            parameters.base + reach * rng.uniform(-0.3, 0.3, len(parameters.base)),
            parameters.nothing_fixed(),
            reach * rng.normal(size=compiled.transform.n_effects),
        )
        for reach in (1, 1, 1, 1e-7)
    ]


def _acts_by_entry(outer: Variable, inner: Variable) -> bool:
    """Tell whether each entry of `outer` reads only the same entry of `inner`."""
    return all(
        var is inner or isinstance(var.owner.op, Elemwise) or graph.unwrapped(var) is not var
        for var in graph.dependents([outer], [inner])
    )


def _coefficients(mean: Variable, curve: Variable, values: Sequence[Variable]) -> list[Variable]:
    """List the last expressions of the parameters that old and new rows share, as `scale * raw`.

    To let those vary freely can only add to the curves that the model allows.
    """
    own, other = (graph.dependents([each], values) for each in (mean, curve))
    shared = own & other

    def is_coefficient(var: Variable) -> bool:
        return var.owner is None or (var in shared and not is_affine(var, shared))

    ends = [var for var in own | other if is_coefficient(var)]
    return [var for var in graph.sources([mean, curve], stop=ends) if var in ends]
