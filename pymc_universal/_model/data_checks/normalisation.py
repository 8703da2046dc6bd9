"""Checking that a density which is not known to be normalised has mass 1 in every row."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from pymc_universal._core.errors import UnsupportedModelError
from pymc_universal._likelihood.interface import Subset
from pymc_universal._likelihood.outcome import Outcome
from pymc_universal._model.data_checks import mass, tolerances
from pymc_universal._model.data_checks.column_keys import key
from pymc_universal._model.data_checks.mass import Measure
from pymc_universal._model.rewrites.potentials import WEIGHTS

#: The ends of supports that a `logp` may take for granted.
USUAL_ENDS = (-math.inf, -math.pi, -1.0, 0.0, 1.0, math.pi, 2 * math.pi, math.inf)


class NotNormalised(UnsupportedModelError):
    """An observed variable's log-density is not that of a distribution of its outcome.

    Attributes
    ----------
    links : set of tuple
        For a Potential, pairs of keys: that of the array that was taken as its outcome, and that of
        another which may be an outcome along with it.
    """

    def __init__(self, name: str, found: float) -> None:
        self.name = name
        self.links: set[tuple[bytes, bytes]] = set()
        total = f": it integrates to {found:.6g}, not 1" if math.isfinite(found) else ""
        super().__init__(
            f"The log-density of `{name}` is not a normalised density{total}. A likelihood ratio "
            "needs every constant, so add its normalising term, or use `pm.Truncated` or "
            "`pm.Censored`. If the missing factor has no parameter in it, give the `CustomDist` a "
            f"`random` function, by which that can be checked. It may also be weighted. {WEIGHTS}"
        )

    def __reduce__(self) -> tuple:
        return UnsupportedModelError, self.args


@np.errstate(all="ignore")
def measure(
    data: Subset, which: int, points: Sequence[np.ndarray], numbers: Sequence[float]
) -> Measure:
    """Find the measure on which one variable has mass 1, at two of some parameter values.

    `numbers` are the constants in its graph, any of which may be an end of its support.
    """
    outcome = data.outcomes[which]
    rows = rows_to_check(outcome)
    passed = []
    closest = math.nan
    n_unknown = 0
    for z in points:
        found = _at_point(Probe(data, which, z), rows, numbers)
        if found.kind == "unknown":
            n_unknown += 1
        elif found.kind:
            passed.append(found)
        elif math.isnan(closest):
            closest = found.mass
        if len(passed) == tolerances.CHECKED_POINTS:
            return passed[0]
    if len(passed) + n_unknown == len(points):
        return passed[0] if passed else Measure("unknown", math.nan)
    raise NotNormalised(outcome.name, closest)


def rows_to_check(outcome: Outcome) -> np.ndarray:
    """Choose rows. A weight that is not 1 shows in the row where it is largest or smallest."""
    rng = np.random.default_rng(0)
    columns = outcome.covariates()
    extremes = [*columns.argmin(axis=0), *columns.argmax(axis=0)]
    if len(extremes) > 24:
        # A weight has a column to itself, and so is not among those of a wide design matrix.
        narrow = [each.ravel() for each in outcome.columns[1:] if each.size == len(outcome)]
        columns = np.column_stack(narrow)
        extremes = [*extremes[:6], *columns.argmin(axis=0), *columns.argmax(axis=0)]
    at_random = rng.choice(len(outcome), min(tolerances.CHECKED_ROWS, len(outcome)), replace=False)
    return np.unique([*extremes, *at_random])


class Probe:
    """One variable's log-density at some parameters, for other outcomes in one of its rows."""

    def __init__(self, data: Subset, which: int, z: np.ndarray) -> None:
        self.outcome = data.outcomes[which]
        self.which = which
        self.z = z
        self.data = replace(data, outcomes=tuple(o.take(np.zeros(1, int)) for o in data.outcomes))
        self.values = self.outcome.term_values
        self.row_size = math.prod(self.outcome.row_shape)

    def __call__(
        self, row: int, values: np.ndarray, covariates: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the log-density at each of some outcomes, in one term of the row.

        `values` has shape (n_values, n_entries). `covariates`, of shape (n_covariates,), replace
        the row's own.
        """
        copies = self.outcome.take(np.full(len(values), row))
        if covariates is not None:
            copies = _with_covariates(copies, covariates)
        dtype = copies.values.dtype
        ndim = len(copies.row_shape)
        shape = (len(values), *[1] * ndim, *copies.values.shape[1 + ndim :])
        if dtype.kind == "f":
            held = values
        elif dtype.kind == "b":
            held = np.clip(values, 0, 1)
        else:
            held = np.clip(values, np.iinfo(dtype).min, np.iinfo(dtype).max)
        column = np.broadcast_to(held.reshape(shape), copies.values.shape)
        copies = copies.with_column(copies.own, column)
        terms = self.data.terms_of(self.which, copies, self.z)
        logs = terms.reshape(len(values), -1)[:, row % self.row_size]
        return np.where((held == values).all(axis=1), logs, -np.inf)

    def own(self, row: int) -> np.ndarray:
        """Return the outcome in that term."""
        return self.values[row * self.row_size + row % self.row_size]


def _with_covariates(outcome: Outcome, covariates: np.ndarray) -> Outcome:
    """Give every row the same covariates, which are in the order of `Outcome.covariates`."""
    for i in outcome.covariate_columns:
        shape = outcome.column(i).shape
        own, covariates = np.split(covariates, [math.prod(shape[1:])])
        outcome = outcome.with_column(i, np.broadcast_to(own.reshape(shape[1:]), shape))
    return outcome


def ignores_outcome(data: Subset, which: int, z: np.ndarray) -> bool:
    """Tell whether a log-density stays the same when its outcome is replaced by other rows'."""
    probe = Probe(data, which, z)
    others = np.unique(probe.values[:50], axis=0)
    logs = probe(0, others)
    return len(others) > 1 and bool(np.isfinite(logs[0]) and (logs == logs[0]).all())


def _at_point(probe: Probe, rows: np.ndarray, numbers: Sequence[float]) -> Measure:
    width = probe.values.shape[1]
    # A row of several numbers may be one outcome with its censoring, or a multivariate draw.
    for column in range(width if width <= 3 else 0):
        found = _univariate(probe, rows, column, numbers)
        if found.kind or width == 1:
            return found
    for row in rows[:: max(len(rows) // 3, 1)].tolist():
        found = mass.joint(partial(probe, row), probe.values)
        if found.kind in ("", "unknown"):
            break
    return found


def _univariate(probe: Probe, rows: np.ndarray, column: int, numbers: Sequence[float]) -> Measure:
    """Combine the rows. In a survival model, only those that are not censored have densities."""
    found = []
    for row in rows.tolist():
        found.append(_one_row(probe, row, column, numbers))
        if not found[-1].kind:
            return found[-1]
    densities = [each for each in found if each.kind in ("continuous", "discrete")]
    if densities:
        discrete = all(each.kind == "discrete" for each in densities)
        shared = set.intersection(*(set(each.atoms) for each in densities))
        is_density = np.array([each.kind in ("continuous", "discrete") for each in found])
        flags = _event_flags(probe.outcome, rows, is_density)
        return Measure("discrete" if discrete else "continuous", 1.0, tuple(sorted(shared)), flags)
    # A survival probability is also what a density looks like when its constant is left out.
    beside_densities = len(probe.data.outcomes) > 1
    if beside_densities and all(each.kind == "constant" for each in found):
        return found[0]
    if beside_densities or any(each.kind == "interval" for each in found):
        return Measure("tail", math.nan)
    return Measure("", found[0].mass)


def _event_flags(outcome: Outcome, rows: np.ndarray, is_density: np.ndarray) -> frozenset[bytes]:
    """Find the two-valued columns that tell the rows with densities from the censored ones."""
    if is_density.all():
        return frozenset()
    flags = set()
    for column in outcome.covariates().T:
        is_like_first = column[rows] == column[rows[is_density][0]]
        if (is_like_first == is_density).all() and len(np.unique(column)) == 2:
            flags.add(key(column))
    return frozenset(flags)


def _one_row(probe: Probe, row: int, column: int, numbers: Sequence[float]) -> Measure:
    outcome = probe.outcome
    own = probe.own(row)
    values = probe.values[:, column]
    value = own[column]
    tolerance = max(tolerances.TOTAL_MASS_ERROR / len(values), tolerances.ROW_MASS_ERROR)

    def f(x: np.ndarray) -> np.ndarray:
        return probe(row, np.where(np.arange(len(own)) == column, x[:, None], own))

    # A bound that differs from row to row is a column that no outcome crosses.
    limits = np.delete(own, column)
    if probe.row_size == 1:
        columns = outcome.covariates()
        gaps = columns - values[:, None]
        limits = np.r_[limits, columns[row, (gaps <= 0).all(axis=0) | (gaps >= 0).all(axis=0)][:4]]
    ends = np.array([*USUAL_ENDS, *numbers])
    lows = np.unique(np.r_[ends[ends <= values.min()], limits[limits <= value]])
    highs = np.unique(np.r_[ends[ends >= values.max()], limits[limits >= value]])[::-1]
    spread = np.subtract(*np.quantile(values, [0.75, 0.25])) or np.abs(values).max() or 1.0
    distinct, counts = np.unique(values, return_counts=True)
    points = np.r_[distinct[np.argsort(-counts)[:3]], limits[np.isfinite(limits)]]

    def as_counts() -> Measure:
        try:
            found = mass.discrete(f, value, lows, highs, tolerance)
        except IndexError:
            found = Measure("", math.nan)  # The outcome picks a category out of a table.
        if not found.kind and len(distinct) <= 50:
            for support in (distinct, np.arange(max(distinct.max(), 0) + 1)[:1000]):
                if abs(np.exp(f(support)).sum() - 1) <= tolerance and len(support) > 1:
                    return Measure("discrete", 1.0)
        return found

    def as_real() -> Measure:
        return mass.continuous(f, value, spread, lows, highs, points, tolerance)

    is_real = outcome.values.dtype.kind == "f"
    if not is_real:
        attempts = [as_counts]
    elif (values != np.round(values)).any():
        attempts = [as_real]
    else:
        # Placeholders of 0 are no sign of counts.
        attempts = [as_counts, as_real] if np.ptp(values) else [as_real, as_counts]
    masses = []
    for attempt in attempts:
        if (found := attempt()).kind:
            return found
        masses.append(found.mass)
    if is_real or not np.ptp(values):
        return replace(mass.event(f, value, spread, values.min(), limits), mass=masses[-1])
    return found
