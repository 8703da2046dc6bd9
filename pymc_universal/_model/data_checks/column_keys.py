"""Recognising a column of data again, in other units or under other labels."""

import hashlib

import numpy as np
import pandas as pd

MAX_LABELS = 24  # a column with more distinct values is taken as numbers, whose order counts


def key(values: np.ndarray) -> bytes:
    """Return what a column shares with its monotone functions, or with its relabellings."""
    codes, distinct = pd.factorize(values)
    if len(distinct) > MAX_LABELS:
        codes = np.argsort(np.argsort(distinct))[codes]
        codes = min(codes, len(distinct) - 1 - codes, key=lambda each: each[:50].tolist())
    return hashlib.sha256(codes.astype(np.int64).tobytes()).digest()
