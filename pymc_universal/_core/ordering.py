"""Recognising a file that was sorted by its outcome, whose rows are in no order of arrival."""

import numpy as np
from scipy.special import gammaln

#: Validity: sorted rows would give false evidence in a sequential test. Rows count as sorted with
#: at most this share of the steps against the order that a shuffle would have,
STRAY_STEPS = 0.1
#: or if the first of them are in an order that a shuffle gives by a chance of this many nats,
SORTED_RUN = 30
#: or if one value divides them into two runs, each of at least this length.
SHORTEST_RUN = 15
#: Validity: a covariate accounts for the order if its steps agree with the outcome's by the first,
#: on average, or go one way by the second.
IN_STEP, ONE_WAY = 0.75, 0.9


def is_sorted(y: np.ndarray, tolerance: float = STRAY_STEPS) -> bool:
    """Tell whether outcomes were sorted, wholly or within a few groups."""
    steps = np.diff(y.astype(float))
    against = min((steps < 0).sum(), (steps > 0).sum())
    if against > tolerance * len(y) / 2:
        return False
    shares = np.unique(y, return_counts=True)[1] / len(y)
    expected = len(y) * (1 - shares @ shares) / 2
    return bool(expected >= 5 and against <= tolerance * expected)


def sorted_rows(y: np.ndarray) -> int:
    """Count the first rows that were sorted, or sorted by a cut. New rows may have been added."""
    if is_sorted(y) or _is_cut(y):
        return len(y)
    steps = np.diff(y.astype(float))
    length = 1 + max(int(np.argmax(np.r_[wrong, True])) for wrong in (steps < 0, steps > 0))
    orders = gammaln(length + 1) - gammaln(np.unique(y[:length], return_counts=True)[1] + 1).sum()
    # Rare events make long runs by themselves, so the run must hold more than a few of them.
    return length if orders > SORTED_RUN else 0


def _is_cut(y: np.ndarray) -> bool:
    """Tell whether the rows below some value all come first, with no gap to explain it."""
    for values in (y.astype(float), -y.astype(float)):
        gaps = np.minimum.accumulate(values[::-1])[::-1][1:] - np.maximum.accumulate(values)[:-1]
        cuts = np.flatnonzero(gaps > 0) + 1
        cuts = cuts[(cuts >= SHORTEST_RUN) & (cuts <= len(y) - SHORTEST_RUN)]
        if len(cuts) != 1:
            continue  # A trend with little noise is cut in many places.
        (cut,) = cuts
        below, above = np.sort(values[:cut])[-10:], np.sort(values[cut:])[:10]
        # A real change of level leaves a gap, and tails that thin out toward it.
        halves = min(values[:cut].std(), values[cut:].std())
        if above[-1] - below[0] < halves * min(1.0, 200 / min(cut, len(y) - cut)):
            return True
    return False


@np.errstate(invalid="ignore")
def follows(y: np.ndarray, covariates: np.ndarray) -> bool:
    """Tell whether some covariate, such as time, runs in order along with a sorted outcome."""
    steps = np.sign(np.diff(y.astype(float)))
    moves = steps != 0
    for x in covariates.T.astype(float):
        own = np.nan_to_num(np.sign(np.diff(x)))
        # Where the outcome takes few values, a covariate that is sorted too is all that can show.
        if moves.sum() >= 10:
            in_step = abs((own * steps)[moves].mean()) > IN_STEP
        else:
            in_step = is_sorted(x, 0)
        if in_step or abs(own.mean()) > ONE_WAY:
            return True
    return False


def refusal(name: str) -> str:
    """Word the refusal of a sorted outcome."""
    return (
        f"`{name}` is sorted, so its rows are not in the order in which they arrived, and each "
        "would seem to foretell the next. Put them in their order of arrival. If that is lost, "
        "shuffle them once, with a fixed seed."
    )
