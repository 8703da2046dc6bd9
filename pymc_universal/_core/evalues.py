"""Arithmetic on e-values, in logs."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logsumexp


def log_ratio(log_numerator: ArrayLike, log_denominator: ArrayLike) -> np.ndarray:
    """Subtract log-likelihoods, counting 0/0 as no evidence."""
    numerator = np.asarray(log_numerator, dtype=float)
    with np.errstate(invalid="ignore"):
        return np.where(numerator == -np.inf, -np.inf, numerator - np.asarray(log_denominator))


def log_mean(log_values: ArrayLike) -> float:
    """Return the log of the mean. The mean of e-values is one; the mean of their logs is weaker."""
    values = np.asarray(log_values, dtype=float)
    return float(logsumexp(values) - np.log(values.size))


def exp(log_value: float) -> float:
    """Leave the log scale, overflowing quietly to infinity."""
    with np.errstate(over="ignore"):
        return float(np.exp(log_value))


def p_value(log_e_value: float) -> float:
    """Return min(1, 1/e), a p-value by Markov's inequality."""
    return exp(-max(log_e_value, 0.0))


def log_inverse(p_value: float) -> float:
    """Return log(1 / p), which has the threshold of a log e-value. It is finite even at 0."""
    return -float(np.log(max(p_value, np.finfo(float).tiny)))


def calibrated(p_value: float) -> float:
    """Return the log of the e-value 1 / (2√p), whose mean is 1 if the p-value is uniform."""
    return log_inverse(min(p_value, 1.0)) / 2 - float(np.log(2))
