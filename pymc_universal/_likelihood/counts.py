"""Logistic and Poisson regressions in closed form, with exact curvature, many in one pass."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import gammaln

#: Validity: the relative error allowed for, in a sum of terms whose parts nearly cancel.
ROUNDING = 1e-14


@dataclass(frozen=True)
class CountRegressions:
    """Each term is `constant + y * eta - trials * cumulant(eta)`, at `eta = offset + design @ b`.

    Every array has a first axis for the regressions, and a second for the rows.

    Attributes
    ----------
    design : numpy.ndarray
        The covariates, along the last axis.
    trials : numpy.ndarray
        1 for a Poisson count, and 0 for a blank row, which pads a regression to the others' length.
    """

    design: np.ndarray
    offset: np.ndarray
    y: np.ndarray
    trials: np.ndarray
    is_binomial: bool

    def __len__(self) -> int:
        return len(self.y)

    def on_rows(self, chosen: Sequence[np.ndarray]) -> "CountRegressions":
        """Make a regression of each set of the first one's rows. It holds no other row."""
        blank = self.y.shape[1]
        places = np.full((len(chosen), max(map(len, chosen))), blank)
        for line, rows in zip(places, chosen, strict=True):
            line[: len(rows)] = rows
        arrays = (self.design, self.offset, self.y, self.trials)
        padded = (np.concatenate([each[0], np.zeros_like(each[0, :1])]) for each in arrays)
        design, offset, y, trials = (each.take(places, axis=0) for each in padded)
        return CountRegressions(design, offset, y, trials, self.is_binomial)

    def holding(self, held: np.ndarray, values: np.ndarray) -> "CountRegressions":
        """Fix the coefficients that are marked, and leave regressions on the others."""
        offset = self.offset + self.design[..., held] @ values[held]
        return replace(self, design=self.design[..., ~held], offset=offset)

    def members(self, places: np.ndarray) -> "CountRegressions":
        """Keep some of the regressions, whose places are in increasing order."""
        if len(places) == len(self):
            return self
        arrays = (self.design, self.offset, self.y, self.trials)
        design, offset, y, trials = (each[places] for each in arrays)
        return CountRegressions(design, offset, y, trials, self.is_binomial)

    def scales(self) -> np.ndarray:
        """Return the change in each coefficient that moves a typical predictor by 1."""
        squares = np.einsum("kij,kij->kj", self.design, self.design) / self.design.shape[1]
        return 1 / np.sqrt(np.where(squares > 0, squares, 1.0))

    def constants(self) -> np.ndarray:
        """Return the part of each log-likelihood that no coefficient changes."""
        if not self.is_binomial:
            return -gammaln(self.y + 1).sum(axis=1)
        if self.trials.max() <= 1:
            return np.zeros(len(self))
        ways = gammaln(self.trials + 1) - gammaln(self.y + 1) - gammaln(self.trials - self.y + 1)
        return ways.sum(axis=1)

    def rounding_errors(self, values: np.ndarray) -> np.ndarray:
        """Bound the error in each of the values that a call gave, with its constant added."""
        # No part of a term near a peak is much larger than the count times its log.
        sizes = np.maximum(self.y, self.trials)
        return ROUNDING * (np.abs(values) + (sizes * (1 + np.log1p(sizes))).sum(axis=1))

    def _moments(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each log-likelihood less its constant, and each count's mean and variance."""
        eta = self.offset + (self.design @ points[..., None])[..., 0]
        if not self.is_binomial:
            means = self.trials * np.exp(eta)
            return (self.y * eta - means).sum(axis=1), means, means
        odds = np.exp(-np.abs(eta))  # of the less likely outcome, so nothing overflows or cancels
        likelier = 1 / (1 + odds)
        is_success = eta > 0
        terms = (self.y - self.trials * is_success) * eta - self.trials * np.log1p(odds)
        means = self.trials * likelier * np.maximum(odds, is_success)
        return terms.sum(axis=1), means, self.trials * odds * likelier**2

    def cumulants(self, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the cumulant and the mean for one trial, quickly. A large `eta` overflows."""
        odds = np.exp(eta)
        return (np.log1p(odds), odds / (1 + odds)) if self.is_binomial else (odds, odds)

    def values(self, points: np.ndarray) -> np.ndarray:
        """Return each log-likelihood at its own line of `points`."""
        return self._moments(points)[0] + self.constants()

    def __call__(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each log-likelihood less its constant, its gradient, and minus its Hessian."""
        values, means, variances = self._moments(points)
        gradients = ((self.y - means)[:, None] @ self.design)[:, 0]
        return values, gradients, (self.design.mT * variances[:, None]) @ self.design
