"""Finding the key by which a table was sorted, if that key was computed from the outcomes.

One test is made at three levels: over all the rows, within groups of rows, and over the groups. At
each, the keys are the outcomes, their rates, and the linear combination of all the columns that is
most nearly in order. A key does not count if the covariates give the same order, as time does.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import optimize, sparse

from pymc_universal._core import ordering
from pymc_universal._core.tolerances import DRIFT
from pymc_universal._model.data_checks import tolerances

SUMMARIES = ("mean", "sum", "median", "min", "max", "std", "first", "last")


@dataclass(frozen=True)
class Table:
    """Rows in the user's order.

    Attributes
    ----------
    outcomes : numpy.ndarray
        Shape (n_rows, n_outcomes): all that was observed. NaN marks an entry to pass over.
    covariates : numpy.ndarray
        Shape (n_rows, n_covariates): numbers that were known beforehand.
    labels : sequence of numpy.ndarray
        Each of shape (n_rows,): the names of groups. They may have been numbered after sorting.
    populations : sequence of numpy.ndarray
        The same, for groups that the model takes as exchangeable.
    """

    outcomes: np.ndarray
    covariates: np.ndarray
    labels: Sequence[np.ndarray] = ()
    populations: Sequence[np.ndarray] = ()

    def __len__(self) -> int:
        return len(self.outcomes)

    @cached_property
    def clocks(self) -> np.ndarray:
        """The columns that may give the rows a real order: covariates, and labels of periods.

        A label that never repeats is only a row's number.
        """
        periods = [each for each in self.labels if len(np.unique(each)) <= len(each) / 2]
        return np.column_stack([self.covariates, *periods])

    def head(self, n_rows: int) -> "Table":
        """Keep the first rows."""
        return Table(
            self.outcomes[:n_rows],
            self.covariates[:n_rows],
            [each[:n_rows] for each in self.labels],
            [each[:n_rows] for each in self.populations],
        )


@np.errstate(all="ignore")
def find(table: Table) -> str | None:
    """Say how a table was sorted, or return None if it shows no sign of that."""
    keys = list(_keys(table))
    whole = np.zeros(len(table), dtype=int)
    if _is_sorted_within(table, keys, whole):
        return "by its outcomes, or by a value computed from them"
    for groups, is_population in _groupings(table):
        runs = _runs(groups)
        if _is_sorted_within(table, keys, runs):
            return "by its outcomes within groups"
        # A group's rows may lie apart, as in a panel that is listed period by period.
        versions = [runs] if runs.max() == groups.max() else [runs, groups]
        for version in versions:
            can_be_real = not is_population and _differ(table, version)
            if not can_be_real and _are_groups_sorted(table, keys, version):
                return "by the outcomes of its groups"
    for size in tolerances.BLOCK_SIZES:
        if _are_blocks_sorted(table, size):
            return "by the outcomes of its groups"
    return None


def has_sorted_key(key: np.ndarray, table: Table) -> bool:
    """Tell whether one key is in order over the rows, with no covariate to account for it."""
    known = np.flatnonzero(np.isfinite(key))
    rows = known[: ordering.sorted_rows(key[known])] if len(known) > 1 else known[:0]
    return len(rows) > 0 and not _is_explained(key[rows], table.clocks[rows], 0 * rows)


def _keys(table: Table) -> Iterator[np.ndarray]:
    """Yield each outcome, some summaries of several, and their rates over other columns."""
    outcomes = list(table.outcomes.T)
    if len(outcomes) > 1:
        outcomes.insert(0, np.nansum(table.outcomes, axis=1))
    yield from outcomes
    if len(outcomes) > 1:
        yield from (summary(table.outcomes, axis=1) for summary in (np.std, np.min, np.max))
    others = _key_columns(np.c_[table.covariates, table.outcomes]).T
    sizes = [each for each in others if (each >= 0).all() and np.median(each) > 0]
    sizes += list(_exposures(table.covariates).T)
    pairs = [(y, size) for size in sizes for y in outcomes if (y >= 0).all()]
    for y, size in pairs[: tolerances.MAX_RATES]:
        # Single precision restores the ties that rounding has broken.
        yield (y / size).astype(np.float32).astype(float)


def _distances(table: Table) -> list[np.ndarray]:
    """List how far the first outcome is from 0, from its mean, and from a fitted line."""
    y = table.outcomes[:, 0]
    if not np.isfinite(y).all():
        return []
    centred = (y, y - y.mean(), _residuals(y, table.covariates))
    return [np.abs(each).astype(np.float32) for each in centred]


def _exposures(covariates: np.ndarray) -> np.ndarray:
    """Exponentiate the columns that may be an exposure's log."""
    columns = _key_columns(covariates)
    return np.exp(columns[:, np.abs(columns).max(axis=0) < 30])


def _residuals(y: np.ndarray, covariates: np.ndarray) -> np.ndarray:
    design = np.c_[np.ones(len(y)), _key_columns(covariates)]
    return y - design @ np.linalg.lstsq(design, y)[0]


def _varied(columns: np.ndarray) -> np.ndarray:
    """Keep the columns that are finite and not constant."""
    return columns[:, np.isfinite(columns).all(axis=0) & (np.ptp(columns, axis=0) > 0)]


def _key_columns(columns: np.ndarray) -> np.ndarray:
    return _varied(columns)[:, : tolerances.MAX_KEY_COLUMNS]


def _most_monotone(columns: np.ndarray, blocks: np.ndarray) -> np.ndarray | None:
    """Find the linear combination whose steps back, within blocks, add up to the least.

    This is a linear programme. It finds a weighted score, a difference or a residual. `columns`
    has shape (n_rows, n_columns), and `blocks` and the result have shape (n_rows,).
    """
    columns = _key_columns(columns)
    places = np.flatnonzero(np.diff(blocks) == 0)
    n_columns = columns.shape[1]
    if n_columns < 2 or len(places) < tolerances.STEPS_A_COLUMN * (n_columns + 2):
        return None
    columns = (columns - columns.mean(axis=0)) / columns.std(axis=0)
    places = places[:: -(-len(places) // tolerances.MAX_STEPS)]
    steps = columns[places + 1] - columns[places]
    # The scale is set by the slope along the rows, which a few stray rows hardly change.
    position = pd.Series(blocks).groupby(blocks).cumcount().to_numpy()
    slopes = (position - (np.bincount(blocks)[blocks] - 1) / 2) @ columns
    if np.abs(slopes).max() < 1e-9:
        return None
    found = optimize.linprog(
        np.r_[np.zeros(n_columns), np.ones(len(steps))],
        A_ub=sparse.hstack([-steps, -sparse.identity(len(steps))]),
        b_ub=np.zeros(len(steps)),
        A_eq=[np.r_[slopes / np.abs(slopes).max(), np.zeros(len(steps))]],
        b_eq=[1.0],
        bounds=[(None, None)] * n_columns + [(0, None)] * len(steps),
    )
    return np.round(columns @ found.x[:n_columns], 7) if found.success else None


def _is_explained(key: np.ndarray, covariates: np.ndarray, blocks: np.ndarray) -> bool:
    """Tell whether a covariate is in order too, or a combination such as year and month."""
    if ordering.follows(key, covariates, blocks):
        return True
    clock = _most_monotone(covariates, blocks)
    return clock is not None and ordering.follows(key, clock[:, None], blocks)


def _is_sorted_within(table: Table, keys: list[np.ndarray], blocks: np.ndarray) -> bool:
    combined = _most_monotone(np.c_[table.outcomes, table.covariates], blocks)
    is_one_block = not blocks.any()
    if is_one_block and any(has_sorted_key(key, table) for key in keys):
        return True
    further = _distances(table) + ([] if combined is None else [combined])
    for key in keys + further:
        rows = np.flatnonzero(np.isfinite(key))
        key = key[rows]
        own = _runs(blocks[rows])
        if not ordering.is_sorted(key, blocks=own) or _stops_at_event(key, own):
            continue
        if not _is_explained(key, table.clocks[rows], own):
            return True
    return False


def _stops_at_event(key: np.ndarray, blocks: np.ndarray) -> bool:
    """Tell whether each block is a subject who was followed until an event, and no further."""
    is_last = np.diff(blocks, append=-1) != 0
    return bool(blocks.any() and np.ptp(key[~is_last]) == 0)


def _runs(labels: np.ndarray) -> np.ndarray:
    """Number the runs of equal labels from 0."""
    return np.cumsum(np.diff(labels, prepend=labels[:1]) != 0)


def _groupings(table: Table) -> list[tuple[np.ndarray, bool]]:
    """List the ways to group the rows, each with whether its groups are exchangeable.

    The groups are numbered in the order in which they first appear.
    """
    populations = [pd.factorize(each)[0] for each in table.populations]
    labels = [pd.factorize(each)[0] for each in table.labels]
    factors = [pd.factorize(each)[0] for each in table.covariates.T]
    factors = [each for each in factors if 0 < each.max() < len(table) / 2]
    # A covariate in no order has runs too, but they are short.
    factors = [each for each in factors if _runs(each).max() < len(table) / tolerances.RUN_LENGTH]
    factors.sort(key=lambda each: _runs(each).max())
    cells = []
    if len(labels + factors) > 1:
        cells = [pd.MultiIndex.from_arrays(labels + factors).factorize()[0]]
    found: dict[bytes, tuple[np.ndarray, bool]] = {}
    for i, groups in enumerate(populations + labels + cells + factors):
        if 0 < groups.max() < tolerances.GROUP_SHARE * len(table):
            found.setdefault(groups.tobytes(), (groups, i < len(populations)))
    return list(found.values())[: tolerances.MAX_GROUPINGS]


def _differ(table: Table, groups: np.ndarray) -> bool:
    """Tell whether some groups differ by much more than their covariates and noise account for."""
    covariates = _varied(table.covariates)
    sizes = np.bincount(groups)
    if covariates.shape[1] >= len(sizes) / 2:
        covariates = covariates[:, :0]  # Each group may have a column of its own.
    residuals = _residuals(np.nan_to_num(table.outcomes[:, 0]), covariates)
    means = np.bincount(groups, residuals) / sizes
    between = sizes @ means**2 / (len(sizes) - 1)
    within = ((residuals - means[groups]) ** 2).sum() / (len(table) - len(sizes))
    return bool(between > tolerances.REAL_DIFFERENCES * within)


def _are_groups_sorted(table: Table, keys: list[np.ndarray], groups: np.ndarray) -> bool:
    """Tell whether groups are listed by some summary of their outcomes."""
    sizes = np.bincount(groups)
    if len(sizes) > tolerances.GROUP_SHARE * len(table):
        return False
    by_group = pd.DataFrame(np.column_stack(keys[: tolerances.MAX_KEY_COLUMNS])).groupby(groups)
    summaries = [column for name in SUMMARIES for column in by_group.agg(name).to_numpy().T]
    outcomes, covariates, exposures = (
        pd.DataFrame(columns).groupby(groups).mean().to_numpy()
        for columns in (table.outcomes, table.covariates, _exposures(table.covariates))
    )
    # A rate of totals is not a mean of rates.
    summaries += _keys(Table(outcomes, np.c_[covariates, exposures]))
    combined = _most_monotone(np.c_[outcomes, covariates], 0 * sizes)
    if combined is not None:
        summaries.append(combined)
    means = Table(outcomes, np.c_[covariates, sizes])
    return any(_is_in_order(summary, means, table, groups) for summary in summaries)


def _are_blocks_sorted(table: Table, size: int) -> bool:
    """Tell whether blocks of equal size are listed by their means, though nothing labels them."""
    n_blocks = len(table) // size
    if n_blocks < tolerances.FEWEST_BLOCKS:
        return False
    table = table.head(n_blocks * size)
    blocks = np.arange(n_blocks * size) // size
    outcomes = table.outcomes.reshape(n_blocks, size, -1).mean(axis=1)
    covariates = table.covariates.reshape(n_blocks, size, table.covariates.shape[1]).mean(axis=1)
    in_order = _is_in_order(outcomes[:, 0], Table(outcomes, covariates), table, blocks)
    return in_order and not _differ(table, blocks)


def _is_in_order(summary: np.ndarray, means: Table, table: Table, groups: np.ndarray) -> bool:
    """Tell whether a summary, of shape (n_groups,), is sorted and shows no real drift."""
    if not np.isfinite(summary).all():
        return False
    summary = summary.astype(np.float32)
    count = len(summary)
    if not ordering.is_sorted(summary, nats=tolerances.SORTED_GROUPS):
        count = ordering.first_run(summary)  # A few groups may have been added.
        is_most = count >= tolerances.SORTED_SHARE * len(summary)
        if not is_most or not ordering.is_sorted(summary[:count], 0):
            return False
    if _is_explained(summary[:count], means.covariates[:count], np.zeros(count, dtype=int)):
        return False
    # A drift goes on within each group. Sorting the groups leaves their own rows in no order.
    way = np.sign(summary[count - 1] - summary[0])
    return bool(way * ordering.drift_within(table.outcomes[:, 0], groups) < DRIFT)
