"""Whether a check had the data to find even a gross fault. That bears only on its wording."""

import math
from collections.abc import Sequence

import numpy as np

from pymc_universal._core.text import plural
from pymc_universal._likelihood.interface import Likelihood

#: The nats that a gross fault adds for each row, as when a missed curve doubles the variance of
#: the residuals. A binary outcome can show less. Below these, simulated power is under a third.
GROSS_FAULT, GROSS_BINARY_FAULT = 1 / 3, 1 / 8


def why_powerless(
    likelihood: Likelihood, is_binary: Sequence[bool], log_e_values: np.ndarray, alpha: float
) -> str | None:
    """Say why a gross fault would have been missed; None if it would not.

    `log_e_values` are the directions'. Most directions have no fault, so their median measures
    what the check pays for the model's parameters.
    """
    sizes = [each.values.size for each in likelihood.outcomes]
    # Where most outcomes are alike, as with rare events, the others carry the information.
    others = [
        size - np.unique(each.values, return_counts=True)[1].max()
        for size, each in zip(sizes, likelihood.outcomes, strict=True)
    ]
    informative = np.minimum(sizes, np.multiply(2, others))
    n_params = len(likelihood.parameters.base)
    spare = 1 - n_params / sum(sizes)
    gained = spare * informative @ np.where(is_binary, GROSS_BINARY_FAULT, GROSS_FAULT)
    finite = log_e_values[np.isfinite(log_e_values)]
    paid = max(-np.median(finite), 0.0) if len(finite) else math.inf
    if gained >= math.log(len(log_e_values) / alpha) + paid:
        return None
    rows = plural(sum(sizes), "outcome")
    if informative.sum() < sum(sizes) / 2:
        rows = f"{rows}, most of them alike,"
    return f"with {rows} for {plural(n_params, 'parameter')}, it would miss even a gross fault"
