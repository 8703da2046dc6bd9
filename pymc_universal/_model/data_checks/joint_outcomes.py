"""Potentials whose outcome is several arrays, such as both ends of an interval.

Such a Potential has no mass of 1 in any one array, so that is no evidence against it. What is left
when one outcome array is integrated out must be a distribution of the others. A covariate or a
weight fails that test, and so a Potential with one outcome array is still held to a mass of 1.
"""

import itertools
import math
from collections.abc import Callable, Collection, Sequence
from functools import partial

import numpy as np
import pandas as pd
from pytensor.graph.basic import Variable
from scipy import special

from pymc_universal._likelihood.interface import Subset
from pymc_universal._likelihood.outcome import Outcome
from pymc_universal._model.data_checks import mass, tolerances
from pymc_universal._model.data_checks.column_keys import key
from pymc_universal._model.data_checks.mass import Measure
from pymc_universal._model.data_checks.normalisation import Probe, rows_to_check
from pymc_universal._model.graphs import graph
from pymc_universal._model.graphs.functions import Reader

#: From a row's covariates, of shape (n_covariates,), to the mass over the outcome array.
Marginal = Callable[[np.ndarray], float]

MAX_VALUES = 150  # of a column, at which the marginal is evaluated
MAX_COLUMNS = 100  # that are examined
MAX_LEVELS = 30  # of a column of whole numbers, for a sum over them
MAX_CATEGORIES = 6  # with more values than this, whole numbers are taken as counts
MAX_BINARY = 9  # columns, for a sum over all their patterns


def is_interval(term: Variable, data: Subset, which: int, points: Sequence[np.ndarray]) -> bool:
    """Tell whether a term is the log of a difference of probabilities, as for a censored time."""
    if not _has_log_difference(term):
        return False
    return all((data.terms(z)[which] <= tolerances.ABOVE_ONE).all() for z in points[:2])


def _has_log_difference(term: Variable) -> bool:
    """Look for `log(a - b)` or `logdiffexp(a, b)`, through any choice between kinds of row."""
    term = graph.unwrapped(term)
    name = graph.op_name(term)
    inputs = graph.value_inputs(term)
    if name == "Log":
        inner = graph.unwrapped(inputs[0])
        while graph.op_name(inner) in ("Maximum", "Clip", "Add"):  # a guard against log(0)
            live = [each for each in inner.owner.inputs if not graph.is_known(each)]
            if len(live) != 1:
                return False
            inner = graph.unwrapped(live[0])
        return graph.op_name(inner) == "Sub" and not graph.is_known(inner.owner.inputs[1])
    if name == "Log1mexp":
        return graph.op_name(graph.unwrapped(inputs[0])) == "Sub"
    return name in ("Switch", "Add") and any(map(_has_log_difference, inputs))


def counted_together(term: Variable, data: Subset, which: int, z: np.ndarray) -> frozenset[bytes]:
    """Find the counts of a term whose constant, such as a binomial coefficient, is an array.

    It was computed from several arrays before the model was built, so it does not follow the
    outcome when that is varied. Return the keys of the counts, or none if there is no such array.
    """
    outcome = data.outcomes[which]
    if not _is_whole(outcome.values) or not (data.terms(z)[which] <= 0).all():
        return frozenset()
    columns = np.c_[outcome.first_values, outcome.covariates()].T.astype(float)
    counts = [each for each in columns if _is_whole(each) and each.min() >= 0][:MAX_BINARY]
    pairs = list(itertools.combinations(counts, 2))
    totals = [*counts, *(abs(a - b) for a, b in pairs), *(a + b for a, b in pairs), sum(counts)]
    factorials = [special.gammaln(each + 1) for each in totals if np.ndim(each)]
    # With a fixed number of trials, the constant is a function of the outcome alone.
    levels = [outcome.first_values == level for level in np.unique(outcome.first_values)]
    for constant in Reader([each for each in graph.addends(term) if graph.is_data(each)])():
        if constant.shape != (len(outcome),) or not 0 < np.ptp(constant) < np.inf:
            continue
        for basis in (factorials, levels):
            design = np.column_stack([np.ones(len(outcome)), *basis])
            weights, _, rank, _ = np.linalg.lstsq(design, constant)
            error = np.abs(design @ weights - constant).max() / np.ptp(constant)
            if error < tolerances.CONSTANT_ERROR and rank < len(outcome) / 2:
                return frozenset(map(key, (*counts, constant)))
    return frozenset()


def other_ends(outcome: Outcome) -> frozenset[bytes]:
    """Find the columns that no outcome crosses, which may be the other end of its interval."""
    columns = outcome.covariates()
    values = outcome.first_values[:, None]
    is_end = (columns >= values).all(axis=0) | (columns <= values).all(axis=0)
    # A covariate on another scale is not crossed either, but its range is apart.
    is_end &= (columns.min(axis=0) <= values.max()) & (columns.max(axis=0) >= values.min())
    return frozenset(key(column) for column in columns.T[is_end])


def positions(outcome: Outcome, keys: Collection[bytes]) -> tuple[int, ...]:
    """Find the arrays of a variable that hold a column with one of these keys."""
    found = []
    for i in outcome.covariate_columns if keys else ():
        columns = outcome.column(i).reshape(len(outcome), -1)
        if any(key(column) in keys for column in columns.T[:MAX_COLUMNS]):
            found.append(i)
    return tuple(found)


def measure_of(outcome: Outcome, arrays: frozenset[bytes]) -> Measure:
    """Describe a Potential that is taken as the density of several arrays."""
    values = np.unique(outcome.values)
    atoms = tuple(values.tolist()) if _is_whole(values) else ()
    return Measure("unknown", math.nan, atoms, arrays)


def together(found: Sequence[set[tuple[bytes, bytes]]]) -> frozenset[bytes]:
    """Return the keys of the outcome arrays, once two have each been linked to the other."""
    pairs = set().union(*found)
    mutual = {own for own, other in pairs if own != other and (other, own) in pairs}
    return frozenset(mutual | {other for own, other in pairs if own in mutual})


@np.errstate(all="ignore")
def links(data: Subset, which: int, points: Sequence[np.ndarray]) -> set[tuple[bytes, bytes]]:
    """Pair the key of the outcome array with that of each column that may be an outcome too."""
    outcome = data.outcomes[which]
    columns = outcome.covariates().astype(float)
    rows = rows_to_check(outcome)
    if outcome.term_values.shape[1] > 1 or not columns.size:
        return set()
    # At the priors' centre every pattern may be equally likely, which would show nothing.
    for z in points:
        probe = Probe(data, which, z)
        masses = np.array([_marginal(probe, row, columns[row]) for row in rows.tolist()])
        if not np.isfinite(masses).all():
            return set()  # This array has no distribution.
        if _varies(masses):
            break
    else:
        return set()  # The other arrays have none.
    row = int(rows[masses.argmax()])
    marginal = partial(_marginal, probe, row)
    ties = _ties(columns[:, :MAX_COLUMNS])
    levels = {name: np.unique(columns[:, tied[0]]) for name, tied in ties.items()}
    discrete = [name for name in ties if _is_discrete(levels[name])]
    reals = [name for name in ties if name not in discrete]
    reals = [name for name in reals if _has_tails(marginal, columns, row, ties[name])]
    partners = list(reals)
    for name in discrete:
        masses = _at_levels(marginal, columns, row, ties[name])[1]
        # Beside a real outcome these are densities, whose sum need not be below 1.
        if masses.sum() <= 1 + tolerances.SUM_ERROR or (reals and _varies(masses)):
            partners.append(name)
    groups = [ties[name] for name in partners]
    if 0 < len(partners) <= MAX_BINARY and all(len(levels[name]) == 2 for name in partners):
        is_plausible = _can_sum_to_one(marginal, columns, row, groups)
    elif len(partners) == 1:
        values, masses = _at_levels(marginal, columns, row, groups[0])
        total = np.trapezoid(masses, values) if reals else masses.sum()
        is_plausible = tolerances.LEAST_SEEN < total < tolerances.MOST_SEEN
    else:
        is_plausible = True
    return {(key(outcome.first_values), name) for name in partners if is_plausible}


def _ties(columns: np.ndarray) -> dict[bytes, list[int]]:
    """Gather, under each column's key, its own position and those of its functions."""
    codes = [pd.factorize(column)[0] for column in columns.T]
    ties: dict[bytes, list[int]] = {}
    # Whole numbers come first among equals, as a count does before the log of its factorial.
    order = sorted(range(len(codes)), key=lambda j: (-codes[j].max(), not _is_whole(columns[:, j])))
    for j in (j for j in order if codes[j].any()):
        name = key(columns[:, j])
        for other, (i, *_) in ties.items():
            n_levels = codes[i].max() + 1
            n_pairs = len(np.unique(codes[i] * len(columns) + codes[j]))
            if n_pairs == n_levels <= len(columns) / 3:
                name = other
        ties.setdefault(name, []).append(j)
    return ties


def _varies(masses: np.ndarray) -> bool:
    return bool(np.ptp(masses) > tolerances.SUM_ERROR * masses.max())


def _is_discrete(levels: np.ndarray) -> bool:
    return len(levels) == 2 or (_is_whole(levels) and len(levels) <= MAX_LEVELS)


def _is_whole(values: np.ndarray) -> bool:
    return bool((values == np.round(values)).all())


def _marginal(probe: Probe, row: int, covariates: np.ndarray) -> float:
    """Sum or integrate over the outcome array, on the smallest support that its values suggest."""
    values = probe.values[:, 0]
    distinct = np.unique(values)

    def density(x: np.ndarray) -> np.ndarray:
        return np.nan_to_num(np.exp(probe(row, x[:, None], covariates)), nan=0, posinf=np.inf)

    if len(distinct) == 2 or (_is_whole(distinct) and len(distinct) <= MAX_CATEGORIES):
        return float(density(distinct).sum())
    spread = np.ptp(values)
    edges = np.median(values) + spread * np.sinh(np.linspace(-8, 8, 81)) / 10
    if values.min() >= 0:
        edges = np.r_[0, edges[edges > 0]]
    if _is_whole(distinct):
        grid = np.unique(np.round(np.linspace(edges[0], values.max() + spread, 2000)))
        try:
            return float(density(grid) @ np.gradient(grid))
        except IndexError:
            return float(density(distinct).sum())  # It picks a category out of a table.
    if values.min() >= 0 and values.max() <= 1:
        edges = np.r_[edges[edges < 1], 1]
    return float(mass.integrals(density, edges).sum())


def _replaced(covariates: np.ndarray, tied: list[int], values: np.ndarray) -> np.ndarray:
    changed = covariates.copy()
    changed[tied] = values
    return changed


def _at_levels(
    marginal: Marginal, columns: np.ndarray, row: int, tied: list[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the values that a column takes, and the marginal at each.

    `columns` has shape (n_rows, n_covariates). Those in `tied` determine each other, and so change
    together. The others stay as they are in `row`.
    """
    levels, first_rows = np.unique(columns[:, tied[0]], return_index=True)
    kept = np.unique(np.linspace(0, len(levels) - 1, MAX_VALUES).round().astype(int))
    masses = [marginal(_replaced(columns[row], tied, columns[i, tied])) for i in first_rows[kept]]
    return levels[kept], np.array(masses)


def _has_tails(marginal: Marginal, columns: np.ndarray, row: int, tied: list[int]) -> bool:
    """Tell whether the marginal falls away far from a real column's values, as a density does."""

    def at(values: np.ndarray) -> float:
        return marginal(_replaced(columns[row], tied, values))

    if np.abs(np.corrcoef(columns[:, tied].T)).min() < 1 - tolerances.SAME_COLUMN:
        return True  # They are nonlinear functions of each other, known only at these rows.
    ordered = columns[np.argsort(columns[:, tied[0]])][:, tied]
    low, middle, high = ordered[[0, len(columns) // 2, -1]]
    if low[0] >= 0 and high[0] <= 1:  # A share has no far tail.
        masses = np.array([at(low + share * (high - low)) for share in np.arange(21) / 20])
        return bool(np.ptp(masses) > tolerances.SHARE_VARIATION * masses.max())
    ends = [high + tolerances.FAR * (high - low)]
    if low[0] < 0:
        ends.append(low - tolerances.FAR * (high - low))
    highest = max(marginal(columns[row]), at(middle))
    return all(at(end) < tolerances.FALLEN * highest for end in ends)


def _can_sum_to_one(
    marginal: Marginal, columns: np.ndarray, row: int, partners: list[list[int]]
) -> bool:
    """Tell whether the marginal sums to 1 over the patterns of some binary columns.

    Any of them may be a covariate, and a pattern that was never seen may be impossible. So for some
    choice, the sum over all patterns must reach 1, and the sum over those seen must not pass it.
    """
    differs = np.column_stack([columns[:, tied[0]] != columns[row, tied[0]] for tied in partners])
    patterns = np.array(list(itertools.product([False, True], repeat=len(partners))))
    masses = np.zeros(len(patterns))
    for i, pattern in enumerate(patterns):
        covariates = columns[row].copy()
        for j in np.flatnonzero(pattern):
            covariates[partners[j]] = columns[differs[:, j].argmax(), partners[j]]
        masses[i] = marginal(covariates)
    numbers = 2 ** np.arange(len(partners))[::-1]
    for chosen in patterns[1:]:
        possible = ~patterns[:, ~chosen].any(axis=1)
        seen = pd.unique((differs & chosen) @ numbers)
        if max(masses[seen].sum() - 1, 1 - masses[possible].sum()) <= tolerances.SUM_ERROR:
            return True
    return False
