"""A model of one outcome given covariates, whether PyMC's or Bambi's."""

from collections.abc import Collection
from typing import Any

import numpy as np

from pymc_universal._core.columns import Label
from pymc_universal._core.errors import UnsupportedModelError
from pymc_universal._model.graphs.dists import censoring_bounds, nested
from pymc_universal._model.graphs.functions import compiling
from pymc_universal._model.prediction import from_table, means, predictive
from pymc_universal._model.prediction.from_arrays import Arrays
from pymc_universal._model.prediction.from_table import Table
from pymc_universal._model.prediction.rows import NewData, Rows, Values, only_outcome
from pymc_universal._model.prepare import preparation
from pymc_universal._model.read import bambi, loading
from pymc_universal._model.read.repairs import log_density
from pymc_universal._model.rewrites import missing


class Regression:
    """A user's model, checked, with the means to carry it to new rows.

    Attributes
    ----------
    prepared : PreparedModel
        The model, for fitting.
    likelihood : Likelihood
        That of its rows.
    old_rows : Rows
        Their distribution.
    covariates : Arrays or Table
        What a new row has to supply.
    """

    old_rows: Rows
    covariates: Arrays | Table

    def __init__(self, model: Any, options: preparation.Options, function: str) -> None:
        self.prepared = prepared = preparation.PreparedModel(model, options)
        self.model = prepared.model
        self.is_bambi = bambi.is_bambi(prepared.model)
        self.name = only_outcome(prepared.rewritten.model_graph, function).name
        prepared.check_possible(prepared.alternative)
        self.likelihood = prepared.likelihood(prepared.alternative)
        if self.likelihood.ordered:
            raise UnsupportedModelError(
                f"`{self.name}` is a series: its rows depend on earlier ones. `{function}` needs "
                "rows that could have come in any order."
            )

    @classmethod
    def for_outcomes(cls, model: Any, options: preparation.Options) -> "Regression":
        """Read a model whose outcomes are to be predicted."""
        self = cls(model, options, "prediction_set")
        (obs,) = self.prepared.rewritten.model_graph.observed
        if any(map(censoring_bounds, nested(obs.dist))):
            raise UnsupportedModelError(
                f"`{obs.name}` is censored, so some outcomes were never seen, and `prediction_set` "
                "needs them all. `confidence_band` gives intervals for a censored model's mean."
            )
        with compiling():
            if self.is_bambi:
                self.old_rows = Rows.observed(from_table.graph_of(self.model))
                self.covariates = Table(self.model)
            else:
                self.old_rows = rows = Rows.observed(self.prepared.rewritten.model_graph)
                self.covariates = Arrays(rows.model_graph, rows.dist, self.model.coords)
        return self

    @classmethod
    def for_means(
        cls,
        model: Any,
        options: preparation.Options,
        supplied: Collection[str],
        function: str = "confidence_band",
    ) -> "Regression":
        """Read a model for its mean. Bambi's groupings that are not `supplied` are left out."""
        self = cls(model, options, function)
        with compiling():
            if self.is_bambi:
                self.old_rows = Rows.observed(from_table.graph_of(self.model))
                means.of(self.old_rows.dist)  # which refuses an outcome that has none
                left_out = bambi.grouping_columns(self.model) - set(supplied)
                self.covariates = Table(self.model, left_out, means.is_share(self.old_rows.dist))
            else:
                self.old_rows = rows = Rows.observed(missing.dropped(loading.read(self.model)))
                self.covariates = Arrays(rows.model_graph, means.of(rows.dist), self.model.coords)
        return self

    @compiling()
    def read(self, new_data: Any) -> NewData:
        """Check the user's new rows."""
        return self.covariates.read(new_data)

    @compiling()
    def at(self, new: NewData) -> Rows:
        """Return their distribution."""
        return self.covariates.at(new)

    @compiling()
    def check_outcomes_by_row(self, values: Values) -> None:
        """Refuse a model whose rows differ in some way that new data cannot set."""
        if isinstance(self.covariates, Arrays):
            self.covariates.check_complete(lambda dist, y: log_density(self.name, dist, y), values)

    @property
    def categories(self) -> tuple[Label, ...]:
        """The label of each code of a categorical outcome; empty for a number."""
        count = predictive.n_categories(self.prepared.alternative)
        if count and self.is_bambi:
            return from_table.outcome_labels(self.model)
        return tuple(np.arange(count).tolist())

    def levels(self, name: str) -> np.ndarray:
        """List the levels of a factor, or the values that an index has in rows with outcomes."""
        if isinstance(self.covariates, Table):
            return self.covariates.levels[name]
        return np.unique(self.covariates.column(name)[self.covariates.has_outcome])

    @property
    def left_out(self) -> list[str]:
        """The grouping columns whose effects are taken as 0."""
        return sorted(self.covariates.left_out) if isinstance(self.covariates, Table) else []

    @property
    def curve_name(self) -> str:
        """What the mean curve is, in words."""
        if means.is_categorical(self.old_rows.dist):
            return f"the chance of each category of {self.name}"
        if categories := self.categories:
            return f"the chance that {self.name} is {categories[1]}"
        if means.is_share(self.old_rows.dist):
            return f"the chance of success in {self.name}"
        if censoring_bounds(self.old_rows.dist):
            return f"the mean of {self.name} before censoring"
        return f"the mean of {self.name}"

    @np.errstate(all="ignore")
    def on_scale_of_curve(self) -> np.ndarray:
        """Return the outcomes that are present, with counts of successes as shares."""
        (outcome,) = self.likelihood.outcomes
        if outcome.trials is None or not means.is_share(self.old_rows.dist):
            return outcome.values.astype(float)
        return outcome.values / outcome.columns[outcome.trials]
