"""Any density estimate as the numerator."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import stats

from pymc_universal._core.errors import UnsupportedModelError
from pymc_universal._likelihood.interface import Likelihood, Subset
from pymc_universal._likelihood.parameters import Point


@dataclass(frozen=True)
class Density:
    """An estimator that is not a PyMC model: any normalised density fitted to D1.

    Parameters
    ----------
    fit : callable
        From D1's outcomes, one a row, to an object with `logpdf`. For discrete outcomes it needs
        `logpmf` instead. A scikit-learn estimator's `score_samples` serves as `logpdf`.

    Examples
    --------
    ``Density(scipy.stats.gaussian_kde)`` tests a parametric null against a kernel estimate.
    """

    fit: Callable[[np.ndarray], Any]

    def __post_init__(self) -> None:
        if not callable(self.fit):
            raise TypeError(
                "`Density` takes a function that fits D1's values, not a density that is already "
                "fitted, which may have seen D0."
            )
        if isinstance(self.fit, stats.gaussian_kde):
            raise ValueError(
                "This kernel estimate is already fitted, so it may have seen D0. Pass "
                "`Density(scipy.stats.gaussian_kde)`."
            )


@dataclass(frozen=True)
class FittedDensity:
    """A user's density, as an estimate."""

    fitted: Any
    discrete: bool
    point: Point = field(default_factory=dict)
    r_hat: float = math.nan
    ess: float = math.nan

    def terms(self, values: np.ndarray) -> np.ndarray:
        """Return the log-density of each row."""
        fitted = self.fitted
        wanted = "logpmf" if self.discrete else "logpdf"
        if hasattr(fitted, wanted):
            # SciPy's kernel estimate is alone in taking one point a column.
            logs = getattr(fitted, wanted)(
                values.T if isinstance(fitted, stats.gaussian_kde) else values
            )
        elif hasattr(fitted, "score_samples") and not self.discrete:
            logs = fitted.score_samples(values.reshape(len(values), -1))
        else:
            raise UnsupportedModelError(
                f"The outcomes are {'discrete' if self.discrete else 'continuous'}, so the fitted "
                f"density needs `{wanted}`, which a {type(fitted).__name__} lacks. A probability "
                "and a density cannot be compared."
            )
        logs = np.asarray(logs, dtype=float)
        if logs.size not in (len(values), values.size) or not (logs < np.inf).all():
            raise ValueError(
                f"The fitted `{wanted}` must give each row a log-density below infinity."
            )
        return logs.reshape(len(values), -1).sum(axis=1)

    def log_density(self, data: Subset) -> float:
        """Return the log-density of some rows."""
        values = data.outcomes[0].values
        return float(self.terms(values).sum()) / data.copies if len(values) else 0.0


@dataclass(frozen=True)
class DensityEstimator:
    """Fits a user's density to each D1."""

    density: Density
    discrete: bool

    @classmethod
    def of(cls, density: Density, likelihood: Likelihood) -> "DensityEstimator":
        """Check that one density can stand for the model's."""
        outcome, *others = likelihood.outcomes
        if others or outcome.manifold or outcome.continuous.any() != outcome.continuous.all():
            raise UnsupportedModelError(
                "`Density` needs one observed variable that is wholly continuous or wholly "
                "discrete, with no censoring or constraint. Use a PyMC model as the alternative."
            )
        return cls(density, not outcome.continuous.any())

    def __call__(self, d1: Subset, indices: np.ndarray, rng: np.random.Generator) -> FittedDensity:
        """Fit D1, and make sure that a univariate density does not have too much mass."""
        values = d1.likelihood.on(indices).outcomes[0].values.copy()
        fitted = FittedDensity(self.density.fit(values), self.discrete)
        if values.size == len(values) and not self.discrete and np.ptp(values):
            edges = np.linspace(values.min() - values.std(), values.max() + values.std(), 401)
            with np.errstate(all="ignore"):
                heights = np.exp(fitted.terms(edges.reshape(-1, *values.shape[1:])))
            # The lower of each step's ends cannot mistake a narrow peak for mass.
            if (mass := np.minimum(heights[1:], heights[:-1]) @ np.diff(edges)) > 1.02:
                raise ValueError(
                    f"The fitted density is not normalised: it integrates to at least {mass:.3g}."
                )
        return fitted
