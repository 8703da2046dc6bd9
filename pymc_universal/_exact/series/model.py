"""A Normal regression on its own lags, as `y = offset + X β + lags ρ + σ noise`."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from pymc_universal._exact.normal_linear import Residuals
from pymc_universal._exact.sandwich import Clusters
from pymc_universal._invariant.regression import LeastSquares
from pymc_universal._likelihood.interface import Likelihood
from pymc_universal._model.analysis import linear
from pymc_universal._model.compile import predictors
from pymc_universal._model.compile.model import CompiledModel
from pymc_universal._model.data_checks.lags import Lag, are_free_of_outcomes, exact_lags

FEWEST_RESIDUALS = 2


@dataclass(frozen=True)
class Series:
    """One unbroken series. Its first values, which are only ever lags, are taken as given.

    Attributes
    ----------
    origin : numpy.ndarray
        Natural values at which every coefficient is 0.
    y : numpy.ndarray
        The outcomes, less their mean there. Shape (n_rows,).
    design : numpy.ndarray
        The mean's slope along each natural value. Shape (n_rows, n_natural).
    lags : dict
        From the place of each column that is a lag, to which lag it is.
    """

    origin: np.ndarray
    y: np.ndarray
    design: np.ndarray
    lags: dict[int, Lag]
    clusters: Clusters

    @classmethod
    def of(cls, compiled: CompiledModel, likelihood: Likelihood, clusters: Clusters) -> Self | None:
        """Read the structure, unless the outcomes reach the mean in any way but as plain lags."""
        outcome, model_graph = likelihood.outcomes[0], compiled.model_graph
        if len(likelihood.outcomes) > 1 or outcome.values.ndim > 1 or model_graph.effects:
            return None
        if (moments := compiled.predictors(predictors.linear_moments)) is None:
            return None
        first = predictors.autoregression_order(model_graph.observed[0])
        parameters = likelihood.parameters

        def at(natural: np.ndarray) -> np.ndarray:
            return moments(likelihood.outcomes, parameters.base, natural)[:, first:]

        design = linear.slopes(lambda natural: at(natural)[0], parameters.centre)
        origin = np.where(design.any(axis=0), 0.0, parameters.centre)
        offset, scales = at(origin)[0], at(parameters.centre)[1]
        y = outcome.values[first:].astype(float)
        if not (np.isfinite(np.c_[design, offset]).all() and (scales == scales[:1]).all()):
            return None
        lags = exact_lags(design, y)
        places = list(lags)
        if len({each.rows for each in lags.values()}) < max(len(lags), first, 1):
            return None
        others = np.c_[np.delete(design, places, axis=1), offset]
        if exact_lags(others, y) or not are_free_of_outcomes(others, design[:, places], y):
            return None
        clusters = Clusters(pd.factorize(clusters.labels[first:])[0], clusters.are_given)
        found = cls(origin, y - offset, design, lags, clusters)
        fit = found.residuals.fit
        is_identified = fit.rank == found.others.rank + len(lags)
        return found if is_identified and fit.n_residuals >= FEWEST_RESIDUALS else None

    @property
    def places(self) -> list[int]:
        """Those of ρ among the natural values."""
        return list(self.lags)

    @cached_property
    def residuals(self) -> Residuals:
        """The least-squares fit, and its sandwich."""
        return Residuals(LeastSquares(self.design, self.y, scaled=True), self.clusters)

    @cached_property
    def others(self) -> LeastSquares:
        """The fit of X alone."""
        return LeastSquares(np.delete(self.design, self.places, axis=1), self.y, scaled=True)
