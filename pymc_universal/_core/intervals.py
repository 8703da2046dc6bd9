"""Unions of intervals, as arrays of shape (n_intervals, 2) that hold the two ends."""

import math

import numpy as np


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


def written(pieces: np.ndarray) -> str:
    """Write a union."""
    return " ∪ ".join(f"[{low:.4g}, {high:.4g}]" for low, high in pieces) or "empty"
