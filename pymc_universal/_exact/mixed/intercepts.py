"""A logistic or Poisson regression with one Normal intercept for each group.

    predictor = offset + design @ β + τ · z[group],    z ~ Normal(0, 1)

θ is β, and then the parameter that sets τ. Rows of a group that have one law are merged as a cell.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import linalg, optimize, special

from pymc_universal._exact.coordinates import Coordinates
from pymc_universal._exact.mixed.model import N_PROBES, Layout
from pymc_universal._exact.regression.score import Member, RegressionModel
from pymc_universal._exact.regression.supports import Support
from pymc_universal._exact.tolerances import LARGEST_LOG_RATE, SAME_STRUCTURE
from pymc_universal._likelihood.interface import Likelihood, Subset
from pymc_universal._likelihood.moments import Moments
from pymc_universal._likelihood.outcome import flat_values
from pymc_universal._model.analysis.linear import LONG_STEP

RIDGE = 1e-4  # an information on each coefficient, in units of its column's mean square
STEP = 1e-6  # over which τ is differentiated, along its search coordinate


class Information(NamedTuple):
    """The linearised model, for some sets of outcomes along a first axis.

    Attributes
    ----------
    totals, means : numpy.ndarray
        Each group's summed variances, and its design's mean with those weights. Shapes
        (n_sets, n_groups) and (n_sets, n_groups, n_coefficients).
    within : numpy.ndarray
        The information on β within the groups. Shape (n_sets, n_coefficients, n_coefficients).
    """

    totals: np.ndarray
    means: np.ndarray
    within: np.ndarray

    def weights(self, variance: np.ndarray | float) -> np.ndarray:
        """Return the precision of each group's mean, given τ²."""
        return 1 / (variance + 1 / self.totals)

    def whole(self, weights: np.ndarray) -> np.ndarray:
        """Add the information between the groups."""
        return self.within + (self.means * weights[..., None]).mT @ self.means


@dataclass(frozen=True)
class Cells:
    """The cells, sorted by group. Poisson counts have no `trials`."""

    offset: np.ndarray
    design: np.ndarray
    trials: np.ndarray | None
    labels: np.ndarray

    @cached_property
    def starts(self) -> np.ndarray:
        """The first cell of each group."""
        return np.flatnonzero(np.diff(self.labels, prepend=-1))

    def sum(self, values: np.ndarray) -> np.ndarray:
        """Sum over each group, along the last axis."""
        return np.add.reduceat(values, self.starts, axis=-1)

    def mean(self, values: np.ndarray) -> np.ndarray:
        """Average over each group."""
        return self.sum(values) / np.bincount(self.labels)

    def moments(self, predictors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the outcomes' means and variances."""
        if self.trials is None:
            means = np.exp(np.minimum(predictors, LARGEST_LOG_RATE))
            return means, means
        chances = 1 / (1 + np.exp(-predictors))
        means = self.trials * chances
        return means, means * (1 - chances)

    def log_normalisers(self, predictors: np.ndarray) -> np.ndarray:
        """Return what each set's log-density falls short of `outcomes @ predictors` by."""
        if self.trials is None:
            return self.moments(predictors)[0].sum(axis=1)
        return (np.maximum(predictors, 0) + np.log1p(np.exp(-np.abs(predictors)))) @ self.trials

    def draw(self, predictors: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw an outcome for each predictor."""
        if self.trials is None:
            return rng.poisson(self.moments(predictors)[0]).astype(float)
        if (self.trials == 1).all():
            return 1.0 * (rng.random(predictors.shape) < special.expit(predictors))
        return rng.binomial(self.trials.astype(int), special.expit(predictors)).astype(float)

    @cached_property
    def _deviations(self) -> np.ndarray:
        """The design less each group's first row, which leaves 0 where it is constant in each."""
        return self.design - self.design[self.starts][self.labels]

    @cached_property
    def _products(self) -> np.ndarray:
        deviations = self._deviations
        return (deviations[:, :, None] * deviations[:, None]).reshape(len(deviations), -1)

    def information(self, variances: np.ndarray) -> Information:
        """Linearise the model, from the cells' variances with shape (n_sets, n_cells)."""
        size = self.design.shape[1]
        totals = self.sum(variances) + 1e-12
        means = np.zeros((*totals.shape, size))
        for j in np.flatnonzero(self._deviations.any(axis=0)):
            means[..., j] = self.sum(variances * self._deviations[:, j]) / totals
        within = (variances @ self._products).reshape(-1, size, size)
        within -= (means * totals[..., None]).mT @ means
        within += RIDGE * np.diag(self.design.var(axis=0) + 1e-6 * np.mean(self.design**2, axis=0))
        return Information(totals, means + self.design[self.starts], within)


@dataclass(frozen=True)
class InterceptModel(RegressionModel):
    """The model, whose likelihood has the intercepts integrated out.

    Attributes
    ----------
    y, sources : numpy.ndarray
        Each cell's outcome, and one of its rows.
    """

    cells: Cells
    y: np.ndarray
    sources: np.ndarray
    likelihood: Likelihood
    predictors: Moments

    @classmethod
    def of(
        cls,
        layout: Layout,
        likelihood: Likelihood,
        predictors: Moments,
        coordinates: Coordinates,
        is_poisson: bool,
    ) -> Self | None:
        """Merge the rows, if each reads one effect with the same scale. τ's parameter is last."""
        frame = coordinates.frame
        if frame is None or (coordinates.places < 0).any():
            return None
        rng = np.random.default_rng(0)
        for number in range(N_PROBES):
            natural = coordinates.natural(coordinates.arbitrary(number))
            effects = rng.normal(size=predictors.n_effects)
            scales, shifts = (
                _shifts(predictors, likelihood, natural, each)
                for each in (np.ones(len(effects)), effects)
            )
            effects.sort()
            places = np.searchsorted(effects, shifts / scales[0] - 1e-10).clip(max=len(effects) - 1)
            if not np.abs(shifts - scales[0] * effects[places]).max() < 1e-10 * abs(scales[0]):
                return None
            if np.ptp(scales) > SAME_STRUCTURE * abs(scales[0]):
                return None
        sizes = np.exp(layout.offset) if is_poisson else layout.trials
        rows, design = np.flatnonzero(sizes > 0), layout.design @ frame[:, :-1]
        table = np.c_[layout.labels, layout.offset * (not is_poisson), design][rows]
        table, firsts, merged = np.unique(table, axis=0, return_index=True, return_inverse=True)
        y = np.bincount(merged, flat_values(likelihood.outcomes)[rows])
        sizes, labels = np.bincount(merged, sizes[rows]), pd.factorize(table[:, 0])[0]
        offset = np.log(sizes) if is_poisson else table[:, 1]
        cells = Cells(offset, table[:, 2:], None if is_poisson else sizes, labels)
        parts = cells, y, rows[firsts], likelihood, predictors
        return cls((), (Support("counts"),), coordinates, frame, *parts)

    @cached_property
    def slopes(self) -> list[np.ndarray]:
        """The cells' design, and a column of ones for τ. Shape (1, n_cells, n_params)."""
        return [np.c_[self.cells.design, np.ones(len(self.y))][None]]

    @property
    def n_rows(self) -> int:
        """The number of cells."""
        return len(self.y)

    @cached_property
    def degrees(self) -> int:
        """The groups, less the coefficients that only they can estimate; 0 if any is aliased."""
        cells = self.cells
        design = cells.design / (np.linalg.norm(cells.design, axis=0) + 1e-300)
        whole, within = (
            np.linalg.matrix_rank(each, SAME_STRUCTURE)
            for each in (design, design - design[cells.starts][cells.labels])
        )
        return int(len(cells.starts) - whole + within) if whole == design.shape[1] else 0

    def spread(self, natural: np.ndarray) -> float:
        """Return τ."""
        ones = np.ones(self.predictors.n_effects)
        return abs(float(_shifts(self.predictors, self.likelihood, natural, ones)[0]))

    def with_spread(self, x: np.ndarray, spread: float) -> np.ndarray | None:
        """Move some search coordinates to another τ; None if they cannot reach it."""

        def excess(last: float) -> float:
            return self.spread(self.coordinates.natural(np.append(x[:-1], last))) - spread

        for far in x[-1] + np.outer(4.0 ** np.arange(5), [1, -1]).ravel():
            if excess(x[-1]) * excess(far) <= 0:
                return np.append(x[:-1], optimize.bisect(excess, x[-1], far, xtol=0.01))
        return None

    @cached_property
    def _rows(self) -> Subset:
        return self.likelihood.on().fix(self.coordinates.released)

    def released(self, natural: np.ndarray) -> np.ndarray:
        """Return the `z` of some natural values, if the priors' bounds are released."""
        z = self.coordinates.parameters.base.copy()
        z[self.coordinates.in_z] = natural[self.coordinates.places]
        return z

    def log_likelihood(self, natural: np.ndarray) -> tuple[float, np.ndarray]:
        """Return a lower bound on the log-likelihood, and its gradient along θ."""
        value, gradient = self._rows(self.released(natural))
        return value, np.nan_to_num(gradient[self.coordinates.in_z])

    def upper_bound(self, natural: np.ndarray) -> float:
        """Return an upper bound on it, which is infinite if it cannot be computed."""
        rows, z = self._rows, self.released(natural)
        value = rows(z)[0]
        return np.inf if value == -np.inf and rows.fails(z) else value + rows.shortfall(z)


def _shifts(
    predictors: Moments, likelihood: Likelihood, natural: np.ndarray, effects: np.ndarray
) -> np.ndarray:
    """Return the part of each row's predictor that some effects give it."""
    base = likelihood.parameters.base
    return predictors(likelihood.outcomes, base, natural, LONG_STEP * effects)[0] / LONG_STEP


class InterceptMember(Member):
    """One θ. It is linearised with each intercept up to τ nearer to a predictor of 0."""

    model: InterceptModel

    def __init__(self, model: InterceptModel, natural: np.ndarray) -> None:
        self.model, self.natural, cells = model, natural, model.cells
        self.log_likelihood = model.upper_bound(natural)
        self.spread = model.spread(natural)
        self.predictors = cells.offset + cells.design @ (natural @ model.frame)[:-1]
        effects = np.clip(-cells.mean(self.predictors), -self.spread, self.spread)
        variances = cells.moments(self.predictors + effects[cells.labels])[1]
        self.linearised = cells.information(variances[None])
        self.weights = self.linearised.weights(self.spread**2)

    @cached_property
    def information(self) -> np.ndarray:
        """Shape (n_params, n_params). That on τ is kept from vanishing at 0."""
        coordinates, frame = self.model.coordinates, self.model.frame
        x = coordinates.at(self.natural)
        ahead = coordinates.natural(x + STEP * np.eye(len(x))[-1])
        slope = (self.model.spread(ahead) - self.spread) / ((ahead - self.natural) @ frame[:, -1])
        variance = self.spread**2 + 0.25 / self.weights.mean()
        of_spread = 2 * variance * np.sum(self.weights**2) * np.nan_to_num(slope) ** 2
        return linalg.block_diag(self.linearised.whole(self.weights)[0], of_spread + 1e-100)
