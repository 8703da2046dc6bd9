"""Nulls about one entry of a Normal linear model: a coefficient, a contrast or the scale."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from pymc_universal._core import evalues
from pymc_universal._invariant import bayes_factor, linear_nulls
from pymc_universal._invariant.linear_nulls import Design, NotLinear
from pymc_universal._invariant.regression import LeastSquares
from pymc_universal._invariant.scale import Scale
from pymc_universal._likelihood.region import restrict
from pymc_universal._model.analysis import linear
from pymc_universal._model.prepare.comparison import Comparison
from pymc_universal._model.prepare.hypothesis import Null
from pymc_universal._split.method import Map, in_turn


@dataclass(frozen=True)
class Coefficient:
    """The invariant e-value of one entry, which is a function of its t statistic.

    Attributes
    ----------
    estimate, error : float
        The least-squares estimate and its standard error.
    degrees : float
        Those of the t statistic; infinite if σ is known.
    loadings : numpy.ndarray
        The estimate's error, in terms of the fit's independent errors of variance 1.
    """

    estimate: float
    error: float
    degrees: float
    loadings: np.ndarray

    def log_e_value(self, value: float, side: int = 0) -> float:
        """Test a value; with a `side`, against larger (1) or smaller (-1) ones only."""
        t = np.clip((self.estimate - value) / self.error, -1e150, 1e150)  # which can be squared
        return bayes_factor.of_t_statistic(t, self.degrees, side)

    @property
    def centre(self) -> float:
        """The value against which there is least evidence."""
        return self.estimate

    def interval(self, log_threshold: float) -> tuple[float, float]:
        """Return the values whose log e-value is below a threshold."""
        width = self.error * bayes_factor.critical_t(log_threshold, self.degrees)
        return self.estimate - width, self.estimate + width


class Coefficients:
    """The tests of all the entries of a Normal linear model, from one factorisation."""

    def __init__(self, whole: Null, design: Design) -> None:
        self._whole, self._design = whole, design
        y = linear_nulls.outcomes_in_order(whole.likelihood)
        self.fit = LeastSquares(design.columns, (y - design.offset) / design.weights, design.scaled)
        self._contrasts: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        self._entries: dict[tuple[str, int], Coefficient | Scale | None] = {}

    @classmethod
    def of(cls, comparison: Comparison) -> Self | None:
        """Fit the model that a null is part of, if that is linear and leaves some residuals."""
        null = comparison.null
        whole = replace(null, region=restrict(null.likelihood.parameters, {}, {}), bounds={})
        try:
            found = cls(whole, linear_nulls.design_of(whole))
        except NotLinear:
            return None
        return found if found.fit.n_residuals > 0 else None

    def entry(self, name: str, position: int) -> Coefficient | Scale | None:
        """Return an entry's test, if it is the scale or an estimable contrast.

        The model and its covariates alone decide whether it is.
        """
        if (name, position) not in self._entries:
            self._entries[name, position] = self._coefficient(name, position) or self._scale(name)
        return self._entries[name, position]

    def _scale(self, name: str) -> Scale | None:
        design, parameters = self._design, self._whole.likelihood.parameters
        variable = parameters.variables.get(name)
        if variable is None or variable.kind != "elementwise":
            return None
        at = variable.natural
        if design.columns[:, at].any() or (parameters.lower[at] < 0).any():
            return None
        power = linear.power_in_scale(self._whole.model.model_graph, name)
        if not power:
            return None
        unbiased = design.reference[at].item() * self.fit.sigma ** (1 / power)
        if not 0 < unbiased < math.inf:
            return None
        return Scale(unbiased, power, self.fit.n_residuals, len(design.offset))

    def _coefficient(self, name: str, position: int) -> Coefficient | None:
        try:
            offsets, slopes = self._contrast(name)
        except NotLinear:
            return None
        return self.contrast(offsets[position], slopes[position])

    @property
    def reference(self) -> np.ndarray:
        """The natural values from which a contrast is measured."""
        return self._design.reference

    def contrast(self, offset: float, contrast: np.ndarray) -> Coefficient | None:
        """Return the test of an affine function, from its value at the reference and its slopes."""
        design = self._design
        (estimate,), (error,) = self.fit.estimates(contrast[None])
        if not (error > 0 and contrast.any()):
            return None
        scales = design.moments(design.reference + linear.LONG_STEP * contrast)[1]
        if not np.array_equal(scales, design.weights):
            return None  # The entry says something of the scale too.
        loadings = self.fit.sigma * self.fit.loadings(contrast[None])[0]
        estimate = float(offset + estimate)
        return Coefficient(estimate, float(error), self.fit.degrees, loadings)

    def _contrast(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Return a variable's values at the reference, and its slopes: (n_entries, n_natural)."""
        if name not in self._contrasts:
            function = linear_nulls.affine_function(self._whole, name)
            reference = self._design.reference
            self._contrasts[name] = function(reference), linear.slopes(function, reference)
        return self._contrasts[name]


@dataclass(frozen=True)
class RangeTest:
    """The mean of a one-sided e-value at each finite end of a range.

    Attributes
    ----------
    ends : dict
        From the side on which an end lies, 1 or -1, to its value.
    n_nuisance : int
        The coefficients that are not tested.
    """

    coefficient: Coefficient | Scale
    ends: Mapping[int, float]
    n_nuisance: int
    n_added: ClassVar[int] = 1

    @classmethod
    def of(cls, comparison: Comparison) -> Self | None:
        """Return the test, if all that the null says is that one entry lies in a range.

        That of the scale may be a single value.
        """
        if len(comparison.null.bounds) != 1:
            return None
        ((name, (lower, upper)),) = comparison.null.bounds.items()
        bounded = np.flatnonzero(np.isfinite(lower) | np.isfinite(upper))
        if len(bounded) != 1:
            return None
        position = int(bounded[0])
        low = float(lower.flat[position])
        high = float(upper.flat[position])
        if low == high and not linear.power_in_scale(comparison.null.model.model_graph, name):
            return None
        coefficients = Coefficients.of(comparison)
        if coefficients is None or not (coefficient := coefficients.entry(name, position)):
            return None
        is_scale = isinstance(coefficient, Scale)
        least = 0 if is_scale else -math.inf
        ends = {side: end for side, end in ((-1, low), (1, high)) if least < end < math.inf}
        if not ends:
            return None
        return cls(coefficient, ends, coefficients.fit.rank - (not is_scale))

    def log_e_values(self, for_each: Map = in_turn) -> np.ndarray:
        """Return the one log e-value."""
        logs = [self.coefficient.log_e_value(end, side) for side, end in self.ends.items()]
        return np.array([evalues.log_mean(logs)])
