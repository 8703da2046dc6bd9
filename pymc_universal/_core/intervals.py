"""Unions of intervals, as arrays of shape (n_intervals, 2) that hold the two ends."""

import math

import numpy as np
from scipy import special

MAX_STRETCHED = 200  # stands for the very end of a support, whose log or logit is infinite


def common(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Intersect two unions."""
    low = np.maximum.outer(first[:, 0], second[:, 0]).ravel()
    high = np.minimum.outer(first[:, 1], second[:, 1]).ravel()
    return np.c_[low, high][low <= high]


def union(pieces: np.ndarray) -> np.ndarray:
    """Put intervals in order, and join those that meet."""
    joined: list[list[float]] = []
    for low, high in sorted(pieces.tolist()):
        if joined and low <= joined[-1][1]:
            joined[-1][1] = max(joined[-1][1], high)
        else:
            joined.append([low, high])
    return np.reshape(joined, (-1, 2))


def hull(pieces: np.ndarray) -> tuple[float, float]:
    """Return the smallest interval that holds all the pieces; NaN if there are none."""
    return (pieces[0, 0], pieces[-1, 1]) if len(pieces) else (math.nan, math.nan)


def stretched(value: np.ndarray | float, lower: float, upper: float) -> np.ndarray:
    """Map an interval onto the whole line, by a log or a logit."""
    if math.isinf(lower) and math.isinf(upper):
        return np.asarray(value)
    value = np.clip(value, lower, upper)
    t = np.zeros(np.shape(value))
    if math.isfinite(lower):
        t = t + np.log(value - lower)
    if math.isfinite(upper):
        t = t - np.log(upper - value)
    return np.clip(t, -MAX_STRETCHED, MAX_STRETCHED)


def unstretched(t: float, lower: float, upper: float) -> float:
    """Invert `stretched`."""
    if math.isfinite(upper - lower):
        # Measured from the nearer end, a value keeps its digits in a range of any width.
        distance = (upper - lower) * special.expit(-abs(t))
        return float(lower + distance if t < 0 else upper - distance)
    if math.isfinite(lower):
        return float(lower + np.exp(t))
    if math.isfinite(upper):
        return float(upper - np.exp(-t))
    return float(t)


def written(pieces: np.ndarray) -> str:
    """Write a union."""
    return " ∪ ".join(f"[{low:.4g}, {high:.4g}]" for low, high in pieces) or "empty"
