"""Covariates that were computed from the outcomes, recognised by exact identities.

A correlation, however strong, shows nothing: a trend has one too. Every test here asks for
equality to rounding error, on more rows than chance could explain. Throughout, `x` is one covariate
and `y` is the outcome, each of shape (n_rows,).
"""

import contextlib
import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, special

from pymc_universal._model.data_checks import tolerances
from pymc_universal._model.data_checks.tolerances import HEAD, MAX_LAG

#: Which outcomes a covariate holds, as seen from its own row.
Reach = Literal["earlier", "own", "later"]

GLANCE = 40  # rows on which most candidates fail, and which are therefore compared first
TRIMMINGS = 5  # fits of a line, each to the rows that were nearest to the last


@dataclass(frozen=True)
class Identity:
    """That some covariate is a function of the outcomes, and which function, in words."""

    reach: Reach
    what: str


GROUP_MEAN = Identity("own", "a group's mean")


#: The latest findings, by a digest of the data. A table of results asks again for each entry.
_findings: dict[tuple, Identity | None] = {}
MAX_FINDINGS = 256


def find(columns: np.ndarray, y: np.ndarray) -> Identity | None:
    """Compare covariates with an outcome, and return the gravest finding.

    `columns` has shape (n_rows, n_covariates), and `y` has shape (n_rows,).
    """
    table = np.column_stack([columns, y]).astype(float, order="C")
    key = table.shape, hashlib.sha256(table.data).digest()
    with contextlib.suppress(KeyError):
        return _findings[key]
    if len(_findings) >= MAX_FINDINGS:
        _findings.clear()
    found = _findings[key] = _find(columns, y)
    return found


@np.errstate(all="ignore")
def _find(columns: np.ndarray, y: np.ndarray) -> Identity | None:
    if len(y) < tolerances.MIN_ROWS or not np.ptp(y):
        return None
    outcome = _Outcome(y)
    usable = [x for x in columns.T if np.isfinite(x).all() and x.min() < x.max()]
    groupings = [x for x in usable if _is_grouping(x)]
    groups = _Groups(groupings)
    # The model may hold a cause of the outcome and its lag, and the lag then tracks the outcome's.
    order = np.argsort(y[:HEAD], kind="stable")
    few = tolerances.CAUSE_REVERSALS * len(order)
    determined = any(
        _n_reversals(x[order]) <= few and _separates(x[:HEAD], y[:HEAD]) for x in usable
    )
    found = []
    for x in usable:
        identity = _group_summary(x, y, groups) or _copied_values(x, outcome)
        may_be_cause = determined and not outcome.is_fine and _is_grouping(x)
        if identity is None and not may_be_cause:
            identity = _by_position(x, outcome, groupings)
        if identity is None and not determined:
            identity = _monotone_lag(x[:HEAD], y[:HEAD]) or _rounded_lag(x[:HEAD], y[:HEAD])
        if identity is not None:
            found.append(identity)
    return min(found, key=lambda each: each.reach == "earlier", default=None)


class _Outcome:
    """An outcome, with what the tests need of it."""

    def __init__(self, y: np.ndarray) -> None:
        self.y = y
        transforms = (y, np.log(y), np.log1p(y), np.sqrt(y), y**2, np.abs(y))
        usable = [np.isfinite(each).all() and np.ptp(each) > 0 for each in transforms]
        usable[-1] = y.min() < 0
        self.transforms = [each for each, use in zip(transforms, usable, strict=True) if use]
        self.is_fine = len(np.unique(y[:HEAD])) > tolerances.FINE * len(y[:HEAD])

    @cached_property
    def features(self) -> "_Features":
        return _Features(self.transforms)

    @cached_property
    def steps(self) -> "_Spectrum":
        return _Spectrum(self.transforms[0])


def _shifted(values: np.ndarray, lag: int) -> np.ndarray:
    moved = np.full(len(values), np.nan)
    if abs(lag) < len(values):
        ahead = max(lag, 0)
        behind = max(-lag, 0)
        moved[ahead : len(values) - behind] = values[behind : len(values) - ahead]
    return moved


def _lag(lag: int) -> Identity:
    return Identity("earlier" if lag > 0 else "later", "a lag")


class _Features:
    """What people compute from a series, on its first rows. Each is a row of a table, shifted."""

    def __init__(self, transforms: list[np.ndarray]) -> None:
        y = transforms[0][:HEAD]
        self.places, self.shifts, self.meanings = _recipes(len(y), len(transforms))
        centred = y - y.mean()
        widths = np.array(_widths(len(y)), int)
        sums, squares = (np.append(0, np.cumsum(centred**power)) for power in (1, 2))
        expanding = sums[1:] / np.arange(1, len(y) + 1)
        mean, square = (
            (each[1:] - _all_shifts(each, widths)[:, 1:]) / widths[:, None]
            for each in (sums, squares)
        )
        heads = [each[:HEAD] for each in transforms]
        self.table = np.vstack([*heads, expanding, mean, np.sqrt(square - mean**2)])
        # Shifting a series shifts its difference ratios, so those of each are computed once.
        ratios = _difference_ratios(self.table)
        ratios = np.pad(ratios, ((0, 0), (MAX_LAG, MAX_LAG)), constant_values=np.nan)
        count = min(len(y), tolerances.RANKED_ROWS + MAX_LAG) - 2
        starts = MAX_LAG + len(y) - 2 - count - self.shifts
        self.ratios = sliding_window_view(ratios, count, axis=1)[self.places, starts]

    def __getitem__(self, place: int) -> np.ndarray:
        return _shifted(self.table[self.places[place]], int(self.shifts[place]))


def _widths(length: int) -> list[int]:
    return [width for width in tolerances.WINDOWS if width < length - tolerances.MIN_ROWS]


def _all_shifts(values: np.ndarray, lags: np.ndarray) -> np.ndarray:
    """Shift some values by each of some positive lags. Shape (n_lags, n_values)."""
    padded = np.append(np.full(len(values), np.nan), values)
    return sliding_window_view(padded, len(values))[len(values) - lags]


@lru_cache(maxsize=16)
def _recipes(length: int, n_transforms: int) -> tuple[np.ndarray, np.ndarray, tuple[Identity, ...]]:
    """Return each feature's place in the table, its shift, and its meaning."""
    recipes = []
    for place in range(n_transforms):
        longest = tolerances.MAX_TRANSFORMED_LAG if place else MAX_LAG
        for lag in range(1, min(longest, length // 2) + 1):
            recipes += [(place, lag, _lag(lag)), (place, -lag, _lag(-lag))]

    def add(place: int, what: str) -> None:
        recipes.extend([(place, 0, Identity("own", what)), (place, 1, Identity("earlier", what))])

    add(n_transforms, "a running mean")
    widths = _widths(length)
    for place, width in enumerate(widths, n_transforms + 1):
        add(place, "a rolling mean")
        add(place + len(widths), "a rolling spread")
        if width <= MAX_LAG:
            for shift in {width // 2, (width - 1) // 2} - {0}:
                recipes.append((place, -shift, Identity("own", "a centred rolling mean")))
    places, shifts, meanings = zip(*recipes, strict=True)
    return np.array(places), np.array(shifts), meanings


def _difference_ratios(values: np.ndarray) -> np.ndarray:
    """Return the ratio of each step to the one before, which no change of units alters."""
    steps = values[..., 1:] - values[..., :-1]
    ratios = (steps[..., 1:] / steps[..., :-1]).astype(np.float32)
    ratios[np.isinf(ratios) | (ratios == 0)] = np.nan
    return ratios


def _are_close(values: np.ndarray, targets: np.ndarray | float, error: float) -> np.ndarray:
    return np.abs(values - targets) <= error * np.abs(targets)


def _tolerance(x: np.ndarray) -> float:
    """Return the error in a column that was kept in a file, or in single precision."""
    x = x[np.isfinite(x)]
    if not len(x):
        return 0.0
    single = (x.astype(np.float32) == x).all() and (x != np.round(x)).any()
    rounding = tolerances.SINGLE_ERROR if single else tolerances.DOUBLE_ERROR
    return float(tolerances.FILE_ERROR * x.std() + rounding * np.abs(x).max())


def _commonest(values: np.ndarray, tolerance: float) -> float:
    """Return the value that has the most others within a tolerance of it."""
    values = np.sort(values[np.isfinite(values)])
    if not len(values):
        return math.nan
    ends = np.searchsorted(values, values + tolerance, side="right")
    start = int((ends - np.arange(len(values))).argmax())
    return float(values[(start + ends[start] - 1) // 2])


def _commonest_slope(slopes: np.ndarray, error: float) -> float:
    return _commonest(slopes, error * np.median(np.abs(slopes))) if len(slopes) else math.nan


def _agreement(x: np.ndarray, feature: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Convert a feature to the units in which it equals most of a column. Mark where it does."""
    slopes = np.diff(x) / np.diff(feature)
    slopes = slopes[np.isfinite(slopes) & (slopes != 0)]
    slope = _commonest_slope(slopes, tolerances.QUOTIENT_ERROR)
    tolerance = tolerances.ERROR_MARGIN * _tolerance(x)
    fitted = slope * feature + _commonest(x - slope * feature, tolerance)
    return fitted, np.abs(x - fitted) <= tolerance


def _evidence(x: np.ndarray, fitted: np.ndarray, equal: np.ndarray) -> float:
    """Return the nats against so many rows agreeing, were the two columns shuffled."""
    known = np.isfinite(fitted) & np.isfinite(x)
    count = int(known.sum())
    tolerance = tolerances.ERROR_MARGIN * _tolerance(x)
    # A step or a spike agrees with any other step or spike, on all but a row or two.
    if count < 3 or np.count_nonzero(np.diff(x[equal])) < tolerances.MIN_CHANGES:
        return 0.0
    ordered = np.sort(fitted[known])
    start, stop = _matches(ordered, x[known], tolerance)
    chance = (stop - start).mean() / count
    if len(np.unique(ordered)) == len(np.unique(x[known])) == count:
        chance = 1e-3  # Values that never repeat have digits to spare.
    # Two rows went into choosing the units.
    share = (equal.sum() - 2) / (count - 2)
    if not share > chance + tolerances.AGREEING_SHARE * (1 - chance):
        return 0.0
    divergence = special.rel_entr(share, chance) + special.rel_entr(1 - share, 1 - chance)
    return float((count - 2) * divergence)


def _is_periodic(x: np.ndarray) -> bool:
    """Tell whether a column repeats itself, as a design or a calendar does."""
    x = x[:HEAD]
    tolerance = _tolerance(x)
    returns = np.flatnonzero(np.abs(x[1 : len(x) // 2 + 1] - x[0]) <= tolerance) + 1
    first = np.arange(min(GLANCE, len(x) // 2))
    returns = returns[(np.abs(x[returns[:, None] + first] - x[first]) <= tolerance).all(axis=1)]
    return any(np.abs(x[period:] - x[:-period]).max() <= tolerance for period in returns)


def _holds(
    x: np.ndarray, feature: np.ndarray, y: np.ndarray, reach: Reach, groupings: list[np.ndarray]
) -> bool:
    """Tell whether a column is this feature, but for the first rows of each series in a panel."""
    fitted, equal = _agreement(x, feature)
    if _evidence(x, fitted, equal) < tolerances.EVIDENCE:
        return False
    known = np.isfinite(fitted) & np.isfinite(x)
    wrong = np.flatnonzero(known & ~equal)
    fine = len(np.unique(x[equal])) > tolerances.FINE * equal.sum()
    breaks = [np.flatnonzero(np.diff(each[: len(x)])) + 1 for each in groupings]
    is_regular = len(wrong) > 3 and np.gcd.reduce(np.diff(wrong)) > 2
    at_breaks = any(len(each) < len(x) / 2 and np.isin(wrong, each).all() for each in breaks)
    explained = is_regular or at_breaks
    # An outcome that all but copies an earlier covariate looks, from there, like a later outcome.
    has_many_wrong = len(wrong) > tolerances.STRAY * known.sum()
    if reach != "earlier" and has_many_wrong and not (fine or explained):
        return False
    # In a series that seldom changes, or changes steadily, the row's own outcome agrees as well.
    unexplained = 0 if explained else len(wrong)
    return bool((known & ~_agreement(x, y)[1]).sum() >= 2 * unexplained + tolerances.MIN_MATCHES)


class _Spectrum:
    """The Fourier transform of a column's first differences."""

    def __init__(self, values: np.ndarray) -> None:
        steps = np.diff(values)
        steps -= steps.mean()
        self.size = fft.next_fast_len(2 * len(steps), real=True)
        self.spectrum = fft.rfft(steps, self.size)
        self.norm = np.linalg.norm(steps)


def _long_lags(x: _Spectrum, y: _Spectrum) -> list[int]:
    """Return the shift at which the steps of two columns are most alike, if they plainly are."""
    products = fft.irfft(x.spectrum * y.spectrum.conj(), x.size)
    products[0] = 0
    best = int(np.abs(products).argmax())
    plain = abs(products[best]) > tolerances.LAG_CORRELATION * x.norm * y.norm
    return [best if best < x.size / 2 else best - x.size] if plain else []


def _by_position(x: np.ndarray, outcome: _Outcome, groupings: list[np.ndarray]) -> Identity | None:
    """Look for a function of the outcomes a fixed number of rows away."""
    y = outcome.transforms[0]
    head = x[:HEAD]
    if _is_periodic(x) or not np.ptp(np.diff(x)):
        return None
    ratios = _difference_ratios(head[-tolerances.RANKED_ROWS - MAX_LAG :])
    known = np.isfinite(ratios)
    features = outcome.features
    steps = _Spectrum(x)
    agree = _are_close(features.ratios[:, known], ratios[known], tolerances.RATIO_ERROR)
    counts = agree.sum(axis=1)
    for i in np.argsort(-counts, kind="stable")[: tolerances.N_CANDIDATES]:
        meaning = features.meanings[i]
        if counts[i] < tolerances.MIN_RATIOS:
            break
        if _holds(head, features[i], y[:HEAD], meaning.reach, groupings):
            return meaning
    for lag in _long_lags(steps, outcome.steps):
        meaning = _lag(lag)
        for values in outcome.transforms:
            if _holds(x, _shifted(values, lag), y, meaning.reach, groupings):
                return meaning
    return _accumulated(x, steps, y) or _filtered(head, y[:HEAD])


def _accumulated(x: np.ndarray, steps: _Spectrum, y: np.ndarray) -> Identity | None:
    """Look for a level whose changes are the outcomes."""
    for lag in {1, *(abs(each) for each in _long_lags(steps, steps))}:
        rows = slice(0, HEAD + lag)
        level = x[rows]
        before = _shifted(x[rows], lag)
        changes = np.array([level - before, np.log(level / before), level / before])
        features = np.array([_shifted(y[rows], lag), y[rows]])
        ratios = _difference_ratios(changes)[:, None]
        agree = _are_close(_difference_ratios(features), ratios, tolerances.RATIO_ERROR)
        for i, is_own in np.argwhere(agree.sum(axis=-1) >= tolerances.MIN_RATIOS):
            change = changes[i]
            varies = not _is_periodic(change[lag:])
            agreement = _agreement(change, features[is_own])
            if varies and _evidence(change, *agreement) > tolerances.EVIDENCE:
                return Identity("own" if is_own else "earlier", "a running total")
    return None


def _filtered(x: np.ndarray, y: np.ndarray) -> Identity | None:
    """Look for an expanding, exponential or weighted mean, and for a group's mean taken out."""
    if len(np.unique(x)) < max(len(x) / 2, tolerances.MIN_VALUES):
        return None
    # Each step of an expanding mean is a whole share of the way to the new outcome.
    for lag in (0, 1):
        shares = (_shifted(y, lag)[1:] - x[:-1]) / np.diff(x)
        counting = np.abs(np.diff(shares) - 1) < tolerances.QUOTIENT_ERROR
        steady = np.abs(np.diff(shares)) < tolerances.DERIVED_ERROR
        steady &= shares[1:] > 1 + tolerances.LEAST_WEIGHT
        is_usual = max(counting.mean(), steady.mean()) > tolerances.RUNNING_SHARE
        exact = is_usual and np.ptp(np.diff(y)) > _tolerance(y)
        few_weights = len(np.unique(np.round(shares[1:][steady], 4))) < 3
        if exact and few_weights and not _is_periodic(np.diff(x)):
            return Identity("earlier" if lag else "own", "a running mean")
    reach_back = min(len(x) // 10, tolerances.MAX_FILTER_LAG)
    lags = np.arange(-reach_back // 2, reach_back + 1)
    rows = np.arange(len(x) // 2, len(x) + lags.min())
    design = np.column_stack([np.ones(len(rows)), x[rows - 1], *(y[rows - lag] for lag in lags)])
    design = (design - design.mean(axis=0)) / (design.std(axis=0) + 1e-300)
    target = (x[rows] - x[rows].mean()) / x[rows].std()
    if len(rows) < design.shape[1] + tolerances.MIN_MATCHES or not np.isfinite(target).all():
        return None
    weights, _, rank, singular = np.linalg.lstsq(design[:, 1:], target)
    # A smooth curve is a linear function of its neighbours, whatever it was computed from.
    rough = rank == len(weights) and singular[-1] > tolerances.LEAST_CONDITION * singular[0]
    used = lags[np.abs(weights[1:]) > tolerances.LEAST_WEIGHT]
    # A multiple of the row's own outcome alone is a noiseless line, or a censoring bound.
    filters = used.any() or (len(used) and abs(weights[0]) > tolerances.LEAST_WEIGHT)
    error = np.abs(design[:, 1:] @ weights - target).max()
    if not (rough and filters) or error > tolerances.DERIVED_ERROR:
        return None
    if used.min() > 0:
        return Identity("earlier", "a weighted mean")
    return Identity("later" if used.max() < 0 else "own", "a weighted mean")


def _n_reversals(values: np.ndarray) -> int:
    steps = np.diff(values)
    return int(min((steps > 0).sum(), (steps < 0).sum()))


def _separates(x: np.ndarray, y: np.ndarray) -> bool:
    """Tell whether the rows with one outcome nearly all have one value of a column."""
    order = np.argsort(y, kind="stable")
    tied = np.diff(y[order]) == 0
    n_changes = np.count_nonzero(np.diff(x[order])[tied])
    return bool(n_changes <= tolerances.STRAY * len(y)) or not _is_grouping(y)


def _monotone(x: np.ndarray, y: np.ndarray) -> bool:
    """Tell whether a column never falls, or never rises, with the outcome."""
    order = np.argsort(y, kind="stable")
    steps = np.diff(x[order])
    return _n_reversals(x[order]) == 0 and not steps[np.diff(y[order]) == 0].any()


def _monotone_lag(x: np.ndarray, y: np.ndarray) -> Identity | None:
    """Look for any monotone function of a nearby outcome, such as whether it was positive."""
    # Two series that mostly rise are in the same order by no coincidence.
    if min(_n_reversals(x), _n_reversals(y)) < tolerances.MIN_REVERSALS:
        return None
    # At such a lag, the two always step in the same direction, or always in opposite ones.
    first = np.sign(np.diff(x))
    second = np.sign(np.diff(y))
    alike = np.abs(np.correlate(first, second, "full"))
    is_possible = alike == np.correlate(np.abs(first), np.abs(second), "full")
    is_varied = len(np.unique(x)) >= tolerances.MIN_LEAD_VALUES
    for lag in range(1, min(tolerances.MAX_TRANSFORMED_LAG, len(y) // 4) + 1):
        if is_possible[len(first) - 1 + lag] and _monotone(x[lag:], y[:-lag]) and np.ptp(x[lag:]):
            return None if _is_periodic(x) else _lag(lag)
        if is_possible[len(first) - 1 - lag] and is_varied and _monotone(x[:-lag], y[lag:]):
            return None if _is_periodic(x) else _lag(-lag)
    return None


def _rounded_lag(x: np.ndarray, y: np.ndarray) -> Identity | None:
    """Look for a nearby outcome, where the two columns were rounded apart, in any units."""
    x_steps, y_steps = np.diff(np.unique(x)), np.diff(np.unique(y))
    if min(len(x_steps), len(y_steps)) < tolerances.MIN_MATCHES:
        return None
    reach = min(tolerances.MAX_TRANSFORMED_LAG, len(y) // 4)
    lags = np.arange(reach, -reach - 1, -1)
    shifted = sliding_window_view(np.pad(y, reach, constant_values=np.nan), len(y))
    # In a panel, the first row of each subject has a lag from elsewhere.
    for share, margin in tolerances.ROUNDING_MARGINS.items():
        slopes, errors, spreads = _trimmed_lines(x, shifted, share)
        best = int(np.nan_to_num(errors, nan=np.inf).argmin())
        # Rounding to a step leaves a uniform error, whose variance is a twelfth of its square.
        rounding = math.hypot(x_steps.min(), slopes[best] * y_steps.min()) / math.sqrt(12)
        if not lags[best] or not errors[best] <= margin * rounding:
            continue
        # A trend fits about as well at every lag, and a column that is mostly 0 with no slope.
        ratio = min(*np.delete(errors, best), spreads[best]) / max(errors[best], rounding)
        if share * len(y) * np.log(ratio) > tolerances.EVIDENCE and not _is_periodic(x):
            return _lag(int(lags[best]))
    return None


def _trimmed_lines(x: np.ndarray, ys: np.ndarray, share: float) -> np.ndarray:
    """Fit `x` on each of `ys`, in the share of the rows that fit best.

    Return the slopes, and the standard deviations of the residuals and of `x`: (3, n_lines).
    `ys` has shape (n_lines, n_rows), with NaN where a row has no partner.
    """
    is_kept = np.isfinite(ys)
    for _ in range(TRIMMINGS if share < 1 else 1):
        kept: dict[str, Any] = dict(axis=1, keepdims=True, where=is_kept)
        first, second = (each - each.mean(**kept) for each in np.broadcast_arrays(x, ys))
        slopes = np.sum(first * second, **kept) / np.sum(second**2, **kept)
        squares = np.nan_to_num((first - slopes * second) ** 2, nan=np.inf)
        found = slopes, np.sqrt(squares.mean(**kept)), first.std(**kept)
        is_kept = squares <= np.sort(squares)[:, [math.ceil(share * len(x)) - 1]]
    return np.hstack(found).T


def _units(x: np.ndarray, y: np.ndarray) -> Iterator[tuple[float, float]]:
    """Propose slopes and offsets that take outcomes to a column's values, in whatever rows."""
    yield 1.0, 0.0
    xs = np.unique(x)
    ys = np.unique(y)
    # In a panel of few waves, only every second or third row has a lag among the outcomes.
    strided = [
        (x[start::step], y[(start - 1) % step :: step]) for step in (2, 3) for start in (0, 1)
    ]
    for first, second in ((x, y), (xs, ys), (xs[::-1], ys), *strided):
        if min(len(first), len(second)) < tolerances.MIN_MATCHES:
            continue
        own = _difference_ratios(first)
        other = _difference_ratios(second)
        order = np.argsort(other)
        places = np.flatnonzero(np.isfinite(own))[:: max(len(own) // 200, 1)]
        lowest = own[places] - tolerances.DERIVED_ERROR * np.abs(own[places])
        nearest = np.searchsorted(other[order], lowest)
        partners = order[np.minimum(nearest, len(order) - 1)]
        alike = _are_close(other[partners], own[places], tolerances.DERIVED_ERROR)
        places = places[alike]
        partners = partners[alike]
        slopes = np.diff(first)[places] / np.diff(second)[partners]
        slope = _commonest_slope(slopes, tolerances.SLOPE_ERROR)
        agreeing = _are_close(slopes, slope, tolerances.SLOPE_ERROR)
        if agreeing.sum() >= tolerances.MIN_RATIOS:
            # The widest pair of matches gives the most digits.
            a = first[places[agreeing]]
            b = second[partners[agreeing]]
            slope = (a[b.argmax()] - a[b.argmin()]) / np.ptp(b) if np.ptp(b) else slope
            yield float(slope), float(a[0] - slope * b[0])


def _copied_values(x: np.ndarray, outcome: _Outcome) -> Identity | None:
    """Look for the outcomes of other rows, at any distance and in any order."""
    if not outcome.is_fine or len(np.unique(x[: 4 * HEAD])) <= tolerances.MIN_MATCHES:
        return None
    if not _n_reversals(x) and _is_on_a_grid(outcome.y):
        return None  # A polynomial in time lands on a grid by design.
    for y in outcome.transforms[:3]:
        for slope, offset in _units(x, y):
            if found := _copies_in_units(x, y, slope, offset):
                return found
    return None


def _copies_in_units(x: np.ndarray, y: np.ndarray, slope: float, offset: float) -> Identity | None:
    """Tell whether a column holds `offset + slope * y` of other rows, and of which."""
    order = np.argsort(y)
    ordered = y[order]
    wanted = (x - offset) / slope
    tolerance = min(_tolerance(x) / abs(slope), tolerances.GAP_SHARE * np.median(np.diff(ordered)))
    start, stop = _matches(ordered, wanted, tolerance)
    own = np.abs(wanted - y) <= tolerance
    rows = np.flatnonzero((stop - start == 1) & ~own)
    count = len(np.unique(start[rows]))
    if count < max(tolerances.MIN_MATCHES, tolerances.COPIED_SHARE * len(np.unique(x[~own]))):
        return None
    least_on_grid = max(tolerances.MIN_VALUES, tolerances.COPIED_SHARE_ON_GRID * len(np.unique(x)))
    if _is_on_a_grid(y) and count < least_on_grid:
        return None
    # Values on one grid are found in each other whatever the rows, and also when shifted.
    gaps = np.quantile(np.diff(np.unique(y)), [0.1, 0.5, 0.9], method="lower")
    shifted = (_matches(ordered, wanted + gap, tolerance) for gap in gaps)
    chance = max(len(np.unique(a[b > a])) for a, b in shifted)
    if count < tolerances.CHANCE_MULTIPLE * chance + tolerances.MIN_MATCHES:
        return None
    has_own = own.sum() >= max(3, tolerances.OWN_SHARE * count)
    if has_own and np.isin(start[own], start[rows]).mean() > tolerances.OWN_SHARE:
        return Identity("own", "a median, an extreme or a first value")
    later = (order[start[rows]] > rows).sum()
    return _lag(-1 if later > max(chance, tolerances.STRAY * len(rows)) else 1)


def _matches(ordered: np.ndarray, values: np.ndarray, tolerance: float) -> tuple[np.ndarray, ...]:
    """Return where the entries near each value start and stop, in a sorted array."""
    start = np.searchsorted(ordered, values - tolerance)
    return start, np.searchsorted(ordered, values + tolerance, "right")


def _is_on_a_grid(y: np.ndarray) -> bool:
    """Tell whether values have so few digits that some could match by chance."""
    places = y / 10 ** math.floor(math.log10(np.ptp(y)) - 3)
    return bool(np.allclose(places, np.round(places), 0, tolerances.DERIVED_ERROR))


def _is_grouping(x: np.ndarray) -> bool:
    return len(np.unique(x)) <= tolerances.COARSE * len(x)


class _Groups:
    """The columns that may label groups, and each row's group under each."""

    def __init__(self, columns: list[np.ndarray]) -> None:
        self.columns = columns
        self.numbers = [pd.factorize(each)[0] for each in columns]
        # Under each, the first row of the group of each of some rows spread over the data.
        length = len(columns[0]) if columns else 0
        self._rows = np.arange(0, length, max(length // (4 * GLANCE), 1))
        firsts = [np.unique(each, return_index=True)[1][each[self._rows]] for each in self.numbers]
        self._firsts = np.array(firsts, int).reshape(len(columns), len(self._rows))

    def level_in(self, x: np.ndarray, tolerance: float) -> list[np.ndarray]:
        """Return the other groupings, less some within whose groups a column plainly varies."""
        gaps = np.abs(x[self._firsts] - x[self._rows]).max(axis=1, initial=0)
        places = np.flatnonzero(gaps <= 3 * tolerance)
        return [self.numbers[i] for i in places if self.columns[i] is not x]


def _group_summary(x: np.ndarray, y: np.ndarray, groups: _Groups) -> Identity | None:
    """Look for the mean or the total of a group's outcomes, with or without the row's own."""
    if _is_grouping(x):
        runs = np.append(0, np.cumsum(np.diff(x) != 0))
        tolerance = tolerances.ERROR_MARGIN * _tolerance(x)
        for group in (pd.factorize(x)[0], runs, *groups.level_in(x, tolerance)):
            if _is_summary(x, y, group, tolerance):
                return GROUP_MEAN
        return None
    # Within a group, the mean of the others and the distance from the mean are linear in y.
    head = x[: 4 * HEAD]
    values = y[: 4 * HEAD]
    if len(np.unique(values)) < tolerances.FINE * len(values):
        return None
    labels = groups.columns[: tolerances.MAX_GROUP_COLUMNS]
    orders = [np.argsort(each[: len(head)], kind="stable") for each in labels]
    for order in (np.arange(len(head)), *orders):
        slopes = np.diff(head[order]) / np.diff(values[order])
        level = _are_close(slopes[:-1], slopes[1:], tolerances.SLOPE_ERROR)
        rest = (head[order][2:] - slopes[1:] * values[order][2:])[level & (slopes[1:] != 0)]
        distinct = len(np.unique(np.round(rest / (1e3 * _tolerance(head)))))
        is_usual = len(rest) >= max(tolerances.MIN_MATCHES + 1, tolerances.COPIED_SHARE * len(head))
        if is_usual and distinct >= 3 and not _is_on_a_grid(values):
            return GROUP_MEAN
    return None


def _is_summary(x: np.ndarray, y: np.ndarray, group: np.ndarray, tolerance: float) -> bool:
    sizes = np.bincount(group)
    level = np.bincount(group, x) / sizes
    if len(sizes) < 2 or np.abs(level[group] - x).max() > tolerance:
        return False
    means = np.bincount(group, y) / sizes
    spread = np.sqrt(np.bincount(group, (y - means[group]) ** 2) / sizes)
    # The coarser the outcomes, the likelier that a mean of them hits a given number.
    step = max(np.diff(np.unique(y)).min(), tolerances.FILE_ERROR * y.std())
    nats = np.sort(np.log1p(2.5 * spread * np.sqrt(sizes) / step))
    for summary in (means, means * sizes):
        is_equal = np.abs(summary - level).max() <= tolerance
        if is_equal and nats.sum() > tolerances.EXACT_MEAN_EVIDENCE:
            return True
        if nats[:-2].sum() > tolerances.EVIDENCE and np.ptp(summary) and len(np.unique(level)) > 2:
            centred = summary - summary.mean()
            fitted = np.polyval(np.polyfit(centred, level, 1), centred)
            if np.abs(fitted - level).max() <= tolerance:
                return True
    return False


def has_copied_rows(columns: np.ndarray, y: np.ndarray) -> bool:
    """Tell whether rows of a continuous outcome were repeated, as in applying weights or a join.

    `columns` has shape (n_rows, n_covariates), and `y` has shape (n_rows,).
    """
    codes, distinct = pd.factorize(y)
    counts = np.bincount(codes)
    repeated = counts > 1
    if repeated.sum() < tolerances.MIN_REPEATED or repeated.mean() < tolerances.REPEATED_SHARE:
        return False
    # Rounding repeats values too, but then it leaves few places on the grid between them unused.
    gaps = np.diff(np.sort(distinct))
    if np.median(gaps) < tolerances.SPARSE_GAPS * gaps.min():
        return False
    first = np.unique(codes, return_index=True)[1]
    if not (columns[first[codes]] == columns).all():
        return False
    # Without a covariate to agree, only the same number of copies of every row is a sign.
    varied = columns.size and len(np.unique(columns[first], axis=0)) > len(first) / 2
    return bool(varied or np.gcd.reduce(counts) > 1)
