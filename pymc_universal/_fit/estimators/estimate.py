"""Estimators on D1, and the density that each gives D0."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import logsumexp

from pymc_universal._core.text import listed
from pymc_universal._fit.estimators.densities import Density, FittedDensity
from pymc_universal._fit.estimators.linearised import Linearised
from pymc_universal._likelihood.bounds import Layout, check_support
from pymc_universal._likelihood.entries import by_variable
from pymc_universal._likelihood.interface import Subset
from pymc_universal._likelihood.parameters import Parameters, Point

SAMPLED = ("posterior_mean", "predictive")
NAMED = ("auto", "map", *SAMPLED)
EstimatorLike = str | Density | Mapping[Any, Any] | Callable[[np.ndarray], Mapping[Any, Any]]

SAW_D0 = (
    "An estimate fitted to all the data has seen D0, and would turn noise into evidence. Use "
    '`estimator="posterior_mean"`, `"predictive"` or `"map"`, which fit D1 alone, or pass a '
    "function from D1's indices to a point."
)


@dataclass(frozen=True)
class Estimate:
    """A mixture of the model's distributions, chosen from D1.

    Attributes
    ----------
    point : dict
        The estimate to report; for several draws, their centre.
    z : numpy.ndarray
        The draws. Shape (n_draws, n_params).
    fixed : numpy.ndarray
        Natural values that override them.
    r_hat, ess : float
        The worst diagnostics of the chains, if any were run.
    weights : numpy.ndarray, optional
        The weights of the draws, if they are not equal.
    """

    point: Point
    z: np.ndarray
    fixed: np.ndarray
    r_hat: float = math.nan
    ess: float = math.nan
    weights: np.ndarray | None = None

    @classmethod
    def at(cls, parameters: Parameters, z: np.ndarray, fixed: np.ndarray) -> "Estimate":
        """Return the estimate that is one point."""
        return cls(parameters.point(z, fixed), z[None], fixed)

    def log_density(self, data: Subset) -> float:
        """Return the log of the mean, over the draws, of the joint likelihood of `data`."""
        values = data.fix(self.fixed).log_densities(self.z)
        weights = 1 / len(values) if self.weights is None else self.weights
        return float(values[0]) if len(values) == 1 else float(logsumexp(values, b=weights))


Fitted = Estimate | FittedDensity | Linearised
#: From D1's likelihood, D1's indices and a generator.
Estimator = Callable[[Subset, np.ndarray, np.random.Generator], Fitted]


@dataclass(frozen=True)
class Given:
    """A point from the user: a fixed one, or a function of D1's indices."""

    source: Any
    layouts: Mapping[str, Layout]

    def __call__(self, d1: Subset, indices: np.ndarray, rng: np.random.Generator) -> Estimate:
        """Fetch the point for this D1."""
        point = self.source(indices.copy()) if callable(self.source) else self.source
        parameters = d1.likelihood.parameters
        fixed = fix_point(parameters, self.layouts, point, "The estimate")
        return Estimate.at(parameters, parameters.base, fixed)


def fix_point(
    parameters: Parameters, layouts: Mapping[str, Layout], point: Any, what: str
) -> np.ndarray:
    """Check that a point gives every parameter of the likelihood a possible value, and pin it."""
    if not isinstance(point, Mapping):
        raise TypeError(f"{what} must be a dict from names to values, not {type(point).__name__}.")
    point = by_variable(point, layouts, layouts.__getitem__)
    fixed = parameters.nothing_fixed()
    for name, variable in parameters.variables.items():
        if name not in point and not variable.in_likelihood:
            continue
        lower, upper = layouts[name].bounds(point[name]) if name in point else (0, 1)
        if np.any(lower != upper):
            needed = [each.name for each in parameters.variables.values() if each.in_likelihood]
            raise ValueError(f"{what} lacks a value for `{name}`. It needs {listed(needed)}.")
        check_support(parameters, layouts[name], np.asarray(lower), np.asarray(upper))
        fixed[variable.natural] = np.ravel(lower)
    return fixed


def check(estimator: Any) -> None:
    """Refuse an `estimator` argument that is of no known kind, or that was fitted to D0."""
    fitted = isinstance(estimator, xr.DataTree | xr.Dataset) or type(estimator).__name__ in (
        "InferenceData",
        "MultiTrace",
    )
    if isinstance(estimator, Mapping) and not fitted:
        # `pm.find_MAP` leaves transformed names in its result, and posterior summaries are xarray.
        fitted = any(
            str(name).endswith("__") or (isinstance(value, xr.DataArray) and "draw" in value.dims)
            for name, value in estimator.items()
        )
    if fitted:
        raise ValueError(f"`estimator` is a fit or a posterior of the model. {SAW_D0}")
    if isinstance(estimator, str) and estimator not in NAMED:
        raise ValueError(f"`estimator` must be one of {listed(NAMED)}, not {estimator!r}.")
    if not isinstance(estimator, str | Mapping | Density) and not callable(estimator):
        raise TypeError(
            "`estimator` must be a name, a point, a function or a `Density`, not "
            f"{type(estimator).__name__}."
        )


def describe(estimator: Any) -> str:
    """Name an `estimator` argument for a result."""
    if isinstance(estimator, str):
        return estimator
    if isinstance(estimator, Density):
        return "user's density"
    return "fixed point" if isinstance(estimator, Mapping) else "user's function"
