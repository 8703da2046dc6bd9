"""Recognising columns that are smooth functions of one variable, as a spline's basis is."""

from collections.abc import Iterator, Sequence

import numpy as np

MIN_COLUMNS = 3  # of a basis
MIN_VALUES = 12  # distinct ones, of its variable
#: Roughness is a value's distance from the line through its neighbours, over the column's sd. For
#: unrelated columns it is about 1.2. This is the most for a column of a basis.
ROUGHEST = 0.5
USUAL = 0.1  # the most for the median column
STRAIGHT = 0.9  # correlation with the variable, above which a column may be a mere near-copy
MAX_ROWS = 2000


def find(columns: np.ndarray, others: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray] | None:
    """Return a variable, and marks for its basis among some columns, if there is one.

    The variable is one of `others` if possible. Otherwise it is worked out from the columns.
    `columns` has shape (n_rows, n_columns), and each of `others` has shape (n_rows,).
    """
    varied = np.array([len(np.unique(each[:MAX_ROWS])) > 2 for each in columns.T])
    if varied.sum() < MIN_COLUMNS or not np.isfinite(columns).all():
        return None
    rows = slice(None, None, len(columns) // MAX_ROWS + 1)
    best = None
    most = MIN_COLUMNS - 1
    for x in (*others, *_positions(columns[:, varied])):
        if not np.isfinite(x).all() or len(np.unique(x[rows])) < MIN_VALUES:
            continue
        roughness, correlation = _along(x[rows], columns[rows])
        marks = varied & (roughness < ROUGHEST)
        is_curved = (np.abs(correlation[marks]) < STRAIGHT).sum() >= 2
        if marks.sum() > most and is_curved and np.median(roughness[marks]) < USUAL:
            best = (x, marks)
            most = marks.sum()
    return best


def _positions(columns: np.ndarray) -> Iterator[np.ndarray]:
    """Suggest increasing functions of the variable behind a basis."""
    # A spline's columns are bumps of height at most about 1, in the order of its knots.
    bumps = columns[:, np.abs(columns).max(axis=0) < 1.5]
    yield (bumps * np.arange(1, bumps.shape[1] + 1)).sum(axis=1)
    # A polynomial's first column is the variable, and a Fourier basis has a slow wave early on.
    yield from columns.T[:2]


@np.errstate(all="ignore")
def _along(x: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's roughness along a variable, and its correlation with it."""
    knots, first, place = np.unique(x, return_index=True, return_inverse=True)
    values = columns[first]
    sd = columns.std(axis=0)
    share = ((knots[1:-1] - knots[:-2]) / (knots[2:] - knots[:-2]))[:, None]
    off_line = values[1:-1] - (1 - share) * values[:-2] - share * values[2:]
    squares = (off_line**2).mean(axis=0) + ((columns - values[place]) ** 2).mean(axis=0)
    return np.sqrt(squares) / sd, (x - x.mean()) @ columns / (len(x) * x.std() * sd)
