"""The equivariant split: both sides see only what has one law under the whole null."""

import math
from dataclasses import dataclass, replace

import numpy as np

from pymc_universal._model.likelihood import Likelihood, Subset
from pymc_universal._model.linear import flat_values, with_values
from pymc_universal._numerics.arguments import stream
from pymc_universal._numerics.regression import LinearFamily, log_student
from pymc_universal._statistic.split import ESTIMATE, Experiment

#: For an alternative of positive outcomes: where to try D1's smallest, in the reference's scales.
FLOORS = (0.05, 0.5, 2.0, 6.0)


def holding(likelihood: Likelihood, values: np.ndarray) -> Likelihood:
    """Give a likelihood other outcomes."""
    return replace(likelihood, outcomes=with_values(likelihood.outcomes, values))


def needs_positive(likelihood: Likelihood) -> bool:
    """Tell whether a model rules out negative outcomes."""
    negative = holding(likelihood, np.full(len(flat_values(likelihood.outcomes)), -1.0)).on()
    return likelihood.latent is None and negative.is_impossible(likelihood.parameters.base)


@dataclass(frozen=True)
class EquivariantSplits:
    """Compares an alternative with a Gaussian linear null, at no cost for the null's parameters.

    The null's fit to D1 is taken out of all the data, and the reference member is put in its place.
    Given D1, what is left of D0 then has one known Student-t law whichever member is true, and any
    density fitted to what is left of D1 may bet against that.
    """

    experiment: Experiment
    family: LinearFamily
    positive: bool

    def __call__(self, number: int) -> float:
        """Return one split's log e-value."""
        family, likelihood = self.family, self.experiment.alternative
        d0, d1 = self.experiment.splits.sides(number)
        spans = zip(likelihood.starts, likelihood.outcomes, strict=True)
        units = np.concatenate([np.repeat(at + o.rows, o.values[0].size) for at, o in spans])
        past, white = np.isin(units, d1), family.whitened(flat_values(likelihood.outcomes))
        left, values, right = np.linalg.svd(family.columns[past], full_matrices=False)
        degrees = past.sum() - family.columns.shape[1]
        if degrees < 1 or (values < 1e-7).any():
            return -math.inf  # D1 lacks some level of a factor, so it cannot fit the null.
        loadings = family.columns @ (right.T / values)
        rest = white - loadings @ (left.T @ white[past])
        if family.scaled:
            scale = math.sqrt(rest[past] @ rest[past] / degrees)
            if scale <= 1e-13 * np.abs(white[past]).max():
                return -math.inf
            rest /= scale
        bottom = log_student(
            rest[~past], loadings[~past], degrees if family.scaled else math.inf, 1
        )
        bottom -= np.log(family.weights[~past]).sum()

        y, fits = family.offset + family.weights * rest, []
        unit = np.median(family.weights)
        for shift in [floor * unit - y[past].min() for floor in FLOORS] if self.positive else [0]:
            moved = holding(likelihood, y + shift)
            training: Subset = moved.on(d1)
            estimate = self.experiment.estimator(
                training, d1, stream(self.experiment.seed, ESTIMATE, number)
            )
            fits.append((estimate.log_density(training) if self.positive else 0, estimate, moved))
        _, estimate, moved = max(fits, key=lambda fit: fit[0])
        return estimate.log_density(moved.on(d0, d1)) - bottom
