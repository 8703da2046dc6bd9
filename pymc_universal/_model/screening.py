"""Checks on the numbers, for what a graph does not show."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import gammaln

from pymc_universal._errors import UnsupportedModelError
from pymc_universal._model.likelihood import Likelihood, Subset
from pymc_universal._model.outcome import Outcome
from pymc_universal._model.reading import describe
from pymc_universal._model.row_terms import RowTerms, coupled_rows
from pymc_universal._numerics.local import maximise

MAX_LAG = 60
HEAD = 400  # rows that are enough to show a lag


def has_lags(outcomes: Sequence[Outcome]) -> bool:
    """Tell whether some covariate is an earlier outcome, or a monotone function of one."""
    heads = [outcome.take(np.arange(min(len(outcome), HEAD))) for outcome in outcomes]
    for reader in heads:
        x = reader.covariates()
        x = x[:, np.isfinite(x).all(axis=0)]
        for source in heads:
            if not x.size or source.length != reader.length or len(source) != len(reader):
                continue
            for y in source.values.reshape(len(source), -1).T[:20].astype(float):
                # A model of differences has the level before them as its covariate.
                steps = np.abs(np.diff(x, axis=0) - y[:-1, None]) <= 1e-9 * np.abs(x).max(axis=0)
                if _shifted(x, y) or (_informative(y[:-1]) and steps.all(axis=0).any()):
                    return True
                if _shifted(x[::-1], y[::-1]):
                    raise UnsupportedModelError(
                        f"A covariate of `{reader.name}` holds later outcomes of `{source.name}`. "
                        "Sort the rows oldest first, and let each depend only on earlier ones."
                    )
    return False


def _informative(y: np.ndarray) -> bool:
    """Tell whether values vary enough that another column will not match them by chance."""
    return bool(gammaln(len(y) + 1) - gammaln(np.unique(y, return_counts=True)[1] + 1).sum() > 20)


def _in_step(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    order = np.argsort(y)
    rises, moves = np.diff(y[order])[:, None] > 0, np.sign(np.diff(x[order], axis=0))
    return (moves == rises).all(axis=0) | (-moves == rises).all(axis=0)


def _shifted(x: np.ndarray, y: np.ndarray) -> bool:
    trending = _in_step(x, y)
    varied = len(np.unique(y)) > len(y) / 2
    for lag in range(1, min(MAX_LAG, len(y) // 2) + 1):
        later, earlier = x[lag:], y[:-lag]
        # In a panel, the first row of each series is not a lag of the row above it.
        same = later == earlier[:, None]
        copied = same.mean(axis=0) > (0.45 if varied else 0.95)
        copied &= (x == y[:, None]).mean(axis=0) < 0.9
        # Rows that match only in one common value, such as a censoring bound, show nothing.
        if any(_informative(earlier[rows]) for rows in same.T[copied]):
            return True
        if (_in_step(later, earlier) & ~trending).any() and _informative(earlier):
            return True
    return False


def screened(likelihood: Likelihood, lifted: Sequence[RowTerms]) -> Likelihood:
    """Refuse a density that is not one, and mark a hand-written one of counts as discrete."""
    outcomes = list(likelihood.outcomes)
    lengths = {
        each.observed.value: outcome.length for each, outcome in zip(lifted, outcomes, strict=True)
    }
    for which, (each, outcome) in enumerate(zip(lifted, likelihood.outcomes, strict=True)):
        if any(lengths[other] != outcome.length for other in each.reads):
            raise coupled_rows(outcome.name)
        custom = "CustomDist" in describe(each.observed.law) and not outcome.widths
        if not (custom or each.assumed) or any(other.widths for other in outcomes):
            continue
        data = likelihood.on().sample(200, np.random.default_rng(0))
        with np.errstate(all="ignore"):
            parameters = likelihood.parameters
            fitted = maximise(data.problem(parameters.box), parameters.base, rough=0.1).z
            if each.assumed:
                _check_independent(data, which, fitted)
            if custom and outcome.cell_values.shape[1] == 1 and _is_discrete(data, which, fitted):
                outcomes[which] = replace(outcome, continuous=np.zeros_like(outcome.continuous))
    return replace(likelihood, outcomes=tuple(outcomes))


def _only(data: Subset, which: int, outcome: Outcome) -> Subset:
    return replace(data, outcomes=(*data.outcomes[:which], outcome, *data.outcomes[which + 1 :]))


def _check_independent(data: Subset, which: int, z: np.ndarray) -> None:
    outcome = data.outcomes[which]
    rows = np.arange(len(outcome))[::-3]
    try:
        alone = _only(data, which, outcome.take(rows)).terms(z)[which]
        same = np.allclose(alone, data.terms(z)[which][rows], equal_nan=True)
    except (ValueError, IndexError):
        same = False
    if not same:
        raise coupled_rows(outcome.name)


def _is_discrete(data: Subset, which: int, fitted: np.ndarray) -> bool:
    """Find a range and a measure over which a density has mass 1, at two parameter values."""
    outcome = data.outcomes[which]
    nearby = fitted + 0.3 * data.likelihood.parameters.curved
    masses = []
    # One row is enough: in a survival model, only the uncensored rows' terms are densities.
    for row in range(min(len(outcome), 12)):
        for grid, weights, discrete in _ranges(outcome, row):
            copies = outcome.take(np.full(len(grid), row))
            values = np.broadcast_to(
                grid.reshape(-1, *[1] * (copies.values.ndim - 1)), copies.values.shape
            )
            probe = _only(data, which, copies.with_column(outcome.own, values))
            logs = [probe.terms(z)[which].reshape(len(grid), -1)[:, 0] for z in (fitted, nearby)]
            mass = [np.nansum(np.exp(each) * weights) for each in logs]
            if np.allclose(mass, 1, atol=0.01):
                return discrete
            masses.append(max(mass, key=lambda each: abs(each - 1)))
    closest = min(masses, key=lambda mass: abs(math.log(mass + 1e-300)))
    raise UnsupportedModelError(
        f"The `logp` of `{outcome.name}` is not a normalised density: it integrates to "
        f"{closest:.3g}, not 1. A likelihood ratio needs every constant, so add its "
        "normalising term."
    )


def _ranges(outcome: Outcome, row: int) -> Iterator[tuple[np.ndarray, np.ndarray, bool]]:
    """List the supports that a `logp` may take for granted, each as points and their weights."""
    values = outcome.values.astype(float)
    low, high, centre = values.min(), values.max(), values[row].flat[0]
    if (values == np.round(values)).all() and high - low < 1e5:
        reach = 20 * (high - low) + 2000
        counts = np.arange(max(low - reach, 0 if low >= 0 else -np.inf), high + reach)
        for kept in (counts >= counts[0], counts >= 1, counts <= 1):
            if kept[np.isin(counts, values)].all():
                yield counts[kept], np.ones(kept.sum()), True
    if "float" not in outcome.values.dtype.name:
        return
    spread = np.subtract(*np.quantile(values, [0.75, 0.25])) or 1.0
    line = centre + 0.02 * spread * np.sinh(np.linspace(-25, 25, 20_001))
    ends = [
        (-np.inf, np.inf),
        (0, np.inf),
        (0, 1),
        (1, np.inf),
        (-np.pi, np.pi),
        (0, 2 * np.pi),
        (-1, 1),
    ]
    for start, stop in ends:
        if start <= low and high <= stop:
            near = spread * np.geomspace(1e-14, 1, 600)
            edges = np.concatenate([line, start + near, stop - near])
            edges = np.unique(edges[(edges > start) & (edges < stop)])
            yield (edges[1:] + edges[:-1]) / 2, np.diff(edges), False
