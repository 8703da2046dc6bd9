"""Recognising a sort key: a column whose order is too perfect to be an order of arrival.

Drift moves a column on average, and its noise still makes many steps go back. Sorting leaves none.
"""

import math

import numpy as np
import pandas as pd
from scipy.special import gammaln

from pymc_universal._core import tolerances


def is_sorted(
    y: np.ndarray,
    tolerance: float = tolerances.STRAY_STEPS,
    blocks: np.ndarray | None = None,
    nats: float = tolerances.SORTED,
) -> bool:
    """Tell whether values were sorted, wholly or within a few groups.

    Both arrays have shape (n_rows,). `blocks` numbers some runs of rows from 0, and only steps
    within them count.
    """
    if blocks is None:
        blocks = np.zeros(len(y), dtype=int)
    steps = np.diff(y.astype(float))[np.diff(blocks) == 0]
    against = min((steps < 0).sum(), (steps > 0).sum())
    if not steps.any() or against > tolerance * len(y) / 2:
        return False
    sizes = np.bincount(blocks)
    codes = pd.factorize(y, use_na_sentinel=False)[0]
    cells, ties = np.unique(blocks * len(y) + codes, return_counts=True)
    expected_against = (len(y) - (ties**2 / sizes[cells // len(y)]).sum()) / 2
    log_orders = gammaln(sizes + 1).sum() - gammaln(ties + 1).sum()
    is_unlikely = log_orders - against * math.log(len(y)) >= nats
    return bool(is_unlikely and against <= tolerance * expected_against)


def sorted_rows(y: np.ndarray) -> int:
    """Count the first rows that were sorted, or sorted into bins. New rows may have been added."""
    if is_sorted(y):
        return len(y)
    for length in (len(y), math.ceil(tolerances.SORTED_HEAD * len(y))):
        head = y[:length].astype(float)
        if _is_binned(head) or _is_binned(-head):
            return length
    length = first_run(y)
    # Rare events make long runs by themselves, so the run must hold more than a few of them.
    return length if is_sorted(y[:length], 0, nats=tolerances.SORTED_RUN) else 0


def first_run(y: np.ndarray) -> int:
    """Count the first values that never fall, or never rise."""
    steps = np.diff(y.astype(float))
    return 1 + max(int(np.argmax(np.r_[wrong, True])) for wrong in (steps < 0, steps > 0))


def _is_binned(values: np.ndarray) -> bool:
    """Tell whether the rows below some values all come first, with no gap to explain it.

    A real change of level leaves a gap, and tails that thin out toward it.
    """
    n_rows = len(values)
    gaps = np.minimum.accumulate(values[::-1])[::-1][1:] - np.maximum.accumulate(values)[:-1]
    cuts = np.flatnonzero(gaps > 0) + 1
    inner = cuts[np.minimum(cuts, n_rows - cuts) >= tolerances.SHORTEST_RUN]
    if not len(inner):
        return False
    # A trend with little noise is cut too, but it goes on between the cuts.
    bins = np.searchsorted(cuts, np.arange(n_rows), side="right")
    if abs(drift_within(values, bins)) > tolerances.DRIFT:
        return False
    if len(inner) == 1:
        (cut,) = inner
        below = np.sort(values[:cut])[-tolerances.VALUES_AT_CUT]
        above = np.sort(values[cut:])[tolerances.VALUES_AT_CUT - 1]
        sd = min(values[:cut].std(), values[cut:].std())
        return bool(above - below < sd * min(1.0, tolerances.BIN_ROWS / min(cut, n_rows - cut)))
    spacings = np.diff(np.sort(values))
    within = np.delete(spacings, cuts - 1)
    if np.count_nonzero(within) < max(2 * len(cuts), 2 * tolerances.SHORTEST_RUN):
        return False
    between = np.median(spacings[inner - 1])
    return bool(between < tolerances.BIN_GAP * np.median(within[within > 0]))


def drift_within(values: np.ndarray, groups: np.ndarray) -> float:
    """Return the z-score of the ranks' slope along the rows of each group. Shapes (n_rows,)."""
    table = pd.DataFrame({"value": values, "row": np.arange(len(values))}).groupby(groups).rank()
    centred = table - table.groupby(groups).transform("mean")
    products = (centred["value"] * centred["row"]).to_numpy()
    return float(products.sum() / math.sqrt(products @ products)) if products.any() else 0.0


@np.errstate(invalid="ignore")
def follows(y: np.ndarray, covariates: np.ndarray, blocks: np.ndarray | None = None) -> bool:
    """Tell whether some covariate, such as time, runs in order along with a sorted outcome.

    `covariates` has shape (n_rows, n_columns), and `blocks` is as for `is_sorted`.
    """
    counted = np.ones(len(y) - 1, dtype=bool) if blocks is None else np.diff(blocks) == 0
    steps = np.sign(np.diff(y.astype(float)))[counted]
    moves = steps != 0
    way = np.sign(drift_within(y, np.zeros(len(y)) if blocks is None else blocks))
    forward = moves & (steps == way)
    for x in covariates.T.astype(float):
        own = np.nan_to_num(np.sign(np.diff(x)))[counted]
        # A strong predictor is in step at the one move that each block of a binary outcome has.
        is_one_way = blocks is None or not blocks.any() or abs(own.sum()) > np.abs(own).sum() / 2
        can_tell = is_one_way and moves.sum() >= tolerances.FEWEST_STEPS
        if can_tell and abs((own * steps)[moves].mean()) > tolerances.IN_STEP:
            return True
        # A stable sort keeps the times in order among ties, but they start again at each new value.
        goes_back = own * np.sign(own.sum()) < 0
        starts_again = goes_back[forward].sum() > (1 - tolerances.IN_STEP) * forward.sum()
        if not starts_again and is_sorted(x, blocks=blocks, nats=tolerances.SORTED / 2):
            return True
    return False


def refusal(name: str, how: str = "") -> str:
    """Word the refusal of a sorted outcome. `how` names the key, if it is not the outcome."""
    return (
        f"`{name}` is sorted{' ' if how else ''}{how}, so its rows are not in the order in which "
        "they arrived, and each would seem to foretell the next. Put them in their order of "
        "arrival. If that is lost, shuffle them once, with a fixed seed."
    )
