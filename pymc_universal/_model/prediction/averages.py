"""A model's mean at its own rows with other covariates, averaged over those rows."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.tensor.variable import TensorConstant

from pymc_universal._model.analysis.transform import Centres
from pymc_universal._model.graphs import graph
from pymc_universal._model.graphs.functions import Reader, compiling
from pymc_universal._model.prediction import curve, groups, means
from pymc_universal._model.prediction.affine import Affine
from pymc_universal._model.prediction.from_arrays import Arrays
from pymc_universal._model.prediction.regression import Regression
from pymc_universal._model.prediction.rows import NewData, Values, at_values
from pymc_universal._model.prediction.tolerances import SAME_RATIO

#: The name of the Deterministic that holds the effects.
NAME = "the average effect"

Scale = Literal["difference", "ratio", "log_ratio", "log_odds_ratio"]
#: The values of each covariate, with the rows along the first axis.
Columns = dict[str, np.ndarray]


@compiling()
def plain_arrays(regression: Regression) -> list[np.ndarray]:
    """List the covariates of the mean that are no `pm.Data`, each as (n_rows, n_columns)."""
    if not isinstance(covariates := regression.covariates, Arrays):
        return []
    indexings = groups.indexings(covariates.wanted)
    indices = set(graph.sources([each for _, by_axis in indexings for each in by_axis.values()]))
    size = covariates.size
    return [
        np.moveaxis(var.data, var.data.shape.index(size), 0).reshape(size, -1).astype(float)
        for var in graph.sources([covariates.wanted])
        if isinstance(var, TensorConstant) and size in var.data.shape and var not in indices
    ]


class Averages:
    """The mean of every row in each of some scenarios, or its chance of each category.

    Parameters
    ----------
    scenarios : sequence of dict
        The covariates of all the model's rows, in their own order.
    varied : str
        The covariate in which they differ. Any effects of its own levels are kept.

    Attributes
    ----------
    typical : list of str
        The group effects that are put at the mean of their population.
    """

    @compiling()
    def __init__(self, regression: Regression, scenarios: Sequence[Columns], varied: str) -> None:
        self._regression = regression
        columns = {name: np.concatenate([s[name] for s in scenarios]) for name in scenarios[0]}
        rows = regression.at(NewData(columns, pd.RangeIndex(len(columns[varied]))))
        self._model_graph = rows.model_graph
        self._points = curve.arbitrary_points(regression)
        self.typical = list(regression.left_out)
        mean = curve.mean_at(rows, self._points[0])
        if not regression.is_bambi:
            mean = self._for_typical_group(mean, rows.batch_size, varied)
        self._rows, self._mean = rows, mean
        curves = [mean]
        if means.is_categorical(rows.dist):
            curves = [mean[..., k] for k in range(len(regression.categories))]
        self._means = pt.stack(
            [rows.joined(each).reshape((len(scenarios), -1)) for each in curves], 1
        )
        if self.typical and not regression.is_bambi:
            self._means = self._without_idle(self._means)

    def _for_typical_group(self, mean: Variable, n_rows: int, varied: str) -> Variable:
        """Put each effect that rows pick by an index at its population's mean."""
        model_graph = self._model_graph
        picked = set()
        for source, by_axis in groups.indexings(mean):
            if varied not in {var.name for var in graph.sources(list(by_axis.values()))}:
                picked |= {each.name for each in model_graph.parents(source)}
        effects = {each.name for each in self._regression.prepared.rewritten.effects}
        by_row = {name for name in effects if n_rows in np.shape(self._points[0].get(name, 0.0))}
        wanted = effects & picked | by_row
        while found := [each for each in model_graph.parents(mean) if each.name in wanted]:
            for each in found:
                shape = self._points[0][each.name].shape
                centre = pt.broadcast_to(means.of(each.prior), shape).astype(each.value.dtype)
                (mean,) = graph.rewrite(
                    [mean], {each.value: each.value.type.filter_variable(centre)}
                )
                self.typical.append(each.name)
        return graph.detach_shapes([mean], Centres(model_graph).stand_ins)[0]

    def _without_idle(self, expression: Variable) -> Variable:
        """Fix the variables that no longer matter, such as the scale of effects that are 0."""
        first, *others, last = self._points
        starts = [(at, self._evaluated(expression, at)) for at in (last, first)]
        for each in self._model_graph.parents(expression):
            if all(
                np.array_equal(self._evaluated(expression, {**at, each.name: value}), before, True)
                for at, before in starts
                for value in (other[each.name] for other in others)
            ):
                fixed = each.value.type.filter_variable(pt.constant(first[each.name]))
                (expression,) = graph.rewrite([expression], {each.value: fixed})
        return expression

    @np.errstate(all="ignore")
    def _evaluated(self, expression: Variable, values: Values) -> np.ndarray:
        return Reader(at_values(self._model_graph, values, [expression]))()[0]

    @compiling()
    def examples(self) -> np.ndarray:
        """Evaluate the means at two arbitrary points. Shape (2, n_scenarios, n_curves, n_rows)."""
        return np.array([self._evaluated(self._means, self._points[i]) for i in (0, -1)])

    @compiling()
    def model_with(self, weights: np.ndarray, scale: Scale) -> Any:
        """Return the model with each scenario's contrast with the first as `NAME`.

        `weights` has shape (n_rows, n_averages). The contrasts lie by scenario, curve and average.
        """
        if scale == "difference":
            entries = pt.dot(self._means[1:] - self._means[:1], weights)
        elif scale == "log_ratio" and (common := self._common_log_ratios(weights)) is not None:
            entries = common
        else:
            averages = pt.dot(self._means, weights)
            if scale == "ratio":
                others, first = averages[1:], pt.broadcast_to(averages[:1], averages[1:].shape)
                entries = others.ravel() / first.ravel()
            else:
                logs = pt.log(averages) - (pt.log1p(-averages) if scale == "log_odds_ratio" else 0)
                entries = logs[1:] - logs[:1]
        return curve.with_entries(self._regression, self._model_graph, NAME, entries.ravel())

    def _common_log_ratios(self, weights: np.ndarray) -> Variable | None:
        """Write the log ratios as contrasts of coefficients, if the rows of each average agree.

        They do with a log link and no interaction. The ratio then reads no other coefficient.
        """
        if means.is_categorical(self._rows.dist):
            return None
        n_rows = len(weights)
        logs = self._rows.joined(means.log_by_row(self._mean)).reshape((-1, n_rows))
        ratios = (logs[1:] - logs[:1]).ravel()
        shapes = {u.value: self._points[0][u.name].shape for u in self._model_graph.parents(ratios)}
        if (affine := Affine.measured(ratios, shapes)) is None:
            return None
        table = np.c_[affine.offset, affine.slopes]
        table = table.reshape(-1, n_rows, table.shape[1])
        firsts = (weights > 0).argmax(axis=0)
        for first, is_counted in zip(firsts, weights.T > 0, strict=True):
            if not np.allclose(table[:, is_counted], table[:, [first]], SAME_RATIO, 0):
                return None
        return affine.written(np.add.outer(n_rows * np.arange(len(table)), firsts).ravel(), shapes)
