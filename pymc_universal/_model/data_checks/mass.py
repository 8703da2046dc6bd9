"""The mass of a function that claims to be a density, measured numerically."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import stats
from scipy.special import roots_legendre

from pymc_universal._model.data_checks import tolerances

#: From outcomes of shape (n_values,) or (n_values, n_entries), to the log-density at each.
LogDensity = Callable[[np.ndarray], np.ndarray]

NODES, WEIGHTS = roots_legendre(6)
DOUBLINGS = 2.0 ** np.arange(-40, 45)
#: Whole numbers: each of the first, and then a sample that thins out.
COUNTS = np.unique(np.round(np.r_[np.arange(400), 400 * 1.01 ** np.arange(1500)]))

ATOM_ROWS = 3  # that must share a real number for it to be tried as an atom
ATOM_SHARE = 0.02  # their least share of all the rows
MAX_STRATA = 8  # patterns of atoms that are integrated separately


@dataclass(frozen=True)
class Measure:
    """What a function was found to be.

    Attributes
    ----------
    kind : str
        "continuous" or "discrete" if it has mass 1. "tail" or "interval" if it is the probability
        of an event, such as survival beyond the outcome, and "constant" if it is a
        probability that the outcome does not change. "unknown" if its mass could not be
        measured, so that nothing was shown either way. "relative" if it is right up to a factor
        with no parameter in it. Empty if it was shown to be no density.
    mass : float
        The mass that came closest to 1.
    atoms : tuple of float
        The points at which a continuous distribution has a probability.
    companions : frozenset of bytes
        The `column_keys.key` of each other array that is part of the outcome.
    """

    kind: Literal[
        "continuous", "discrete", "tail", "interval", "constant", "relative", "unknown", ""
    ]
    mass: float
    atoms: tuple[float, ...] = ()
    companions: frozenset[bytes] = frozenset()


def _closest(masses: np.ndarray) -> float:
    masses = np.nan_to_num(masses, nan=np.inf, posinf=np.inf)
    return float(masses[np.abs(np.log(masses + 1e-300)).argmin()])


def discrete(
    f: LogDensity, value: float, lows: np.ndarray, highs: np.ndarray, tolerance: float
) -> Measure:
    """Sum over the integers, between each pair of ends that a support might have."""
    grid = np.unique(np.r_[COUNTS, -COUNTS, value + COUNTS, value - COUNTS])
    widths = np.gradient(grid)
    masses = np.nan_to_num(np.exp(f(grid)), nan=0, posinf=np.inf) * widths
    totals = []
    for low in lows:
        for high in highs:
            inside = (grid >= low) & (grid <= high)
            totals.append(masses[inside].sum())
            sampled = min(masses[inside & (widths > 1)].sum(), 1)
            if abs(totals[-1] - 1) <= tolerance + tolerances.SUM_ERROR * sampled:
                return Measure("discrete", totals[-1])
    return Measure("", _closest(np.array(totals)))


def continuous(
    f: LogDensity,
    value: float,
    spread: float,
    lows: np.ndarray,
    highs: np.ndarray,
    points: np.ndarray,
    tolerance: float,
) -> Measure:
    """Integrate between each pair of ends that a support might have, with any atoms at `points`."""
    ends = np.r_[lows, highs]
    anchors = np.unique(np.r_[value, 0.0, ends[np.isfinite(ends)], points])
    offsets = spread * np.r_[DOUBLINGS[:40:4], -DOUBLINGS[:40:4]]
    near = np.add.outer(anchors[anchors != value], offsets)
    edges = np.r_[value + spread * DOUBLINGS[25:], value - spread * DOUBLINGS[25:], near.ravel()]
    # A density may be infinite at 0, with much of its mass very close to it.
    edges = np.unique(np.r_[edges, anchors, spread * 10.0 ** np.arange(-280, -10, 6)])
    floor = _floor(f, value, spread)
    masses = integrals(lambda x: np.maximum(np.exp(f(x)) - floor, 0), edges)

    step = 1e-9 * (spread + np.abs(anchors))
    left, at, right = f(np.r_[anchors - step, anchors, anchors + step]).reshape(3, -1)
    heights = np.where(at <= 0, np.exp(at), 0)
    jumps = [~(np.abs(at - side) < tolerances.JUMP) for side in (left, right)]
    totals = []
    for low in lows:
        for high in highs:
            total = masses[(edges[:-1] >= low) & (edges[1:] <= high)].sum()
            atoms = (anchors >= low) & (anchors <= high) & (heights > 0)
            atoms &= (jumps[0] | (anchors == low)) & (jumps[1] | (anchors == high))
            for counted in (np.zeros_like(atoms), atoms):
                totals.append(total + heights[counted].sum())
                if abs(totals[-1] - 1) <= tolerance:
                    return Measure("continuous", totals[-1], tuple(anchors[counted].tolist()))
    return Measure("", _closest(np.array(totals)))


def _floor(f: LogDensity, value: float, spread: float) -> float:
    """Return the tiny constant that a density has in place of 0, if it has one."""
    far = np.exp(f(value + spread * np.array([-2e9, -1e9, 1e9, 2e9])))
    level = [a for a, b in (far[:2], far[2:]) if a == b and a * spread < tolerances.FLOOR_MASS]
    return float(max(level, default=0.0))


def integrals(density: LogDensity, edges: np.ndarray) -> np.ndarray:
    """Integrate over each interval, halving the pieces until Gauss's rule stops changing."""

    def rule(low: np.ndarray, high: np.ndarray) -> np.ndarray:
        half = (high - low) / 2
        heights = density(((low + half)[:, None] + half[:, None] * NODES).ravel())
        return np.nan_to_num(heights, nan=0, posinf=np.inf).reshape(len(low), -1) @ WEIGHTS * half

    low = edges[:-1]
    high = edges[1:]
    owner = np.arange(len(low))
    totals = np.zeros(len(low))
    whole = rule(low, high)
    for _ in range(45):
        # Cutting off centre keeps a jump from hiding in the same way at both levels.
        cut = low + 0.47 * (high - low)
        first, second = rule(np.r_[low, cut], np.r_[cut, high]).reshape(2, -1)
        both = first + second
        rough = (np.abs(both - whole) > tolerances.PIECE_ERROR * np.maximum(both, 1)) & (both < 1e6)
        np.add.at(totals, owner[~rough], both[~rough])
        low = np.r_[low[rough], cut[rough]]
        high = np.r_[cut[rough], high[rough]]
        owner = np.tile(owner[rough], 2)
        whole = np.r_[first[rough], second[rough]]
        if not 0 < len(low) < 4000:
            break
    np.add.at(totals, owner, whole)
    return totals


def event(f: LogDensity, value: float, spread: float, lowest: float, points: np.ndarray) -> Measure:
    """Tell whether a function is the probability of an event, such as lying beyond the value."""
    grid = np.unique(np.r_[value + spread * DOUBLINGS[30:], value - spread * DOUBLINGS[30:]])
    if lowest >= 0:
        grid = np.unique(np.r_[grid[grid > 0], value * DOUBLINGS[:40]])
    logs = np.maximum(f(grid), -1e300)
    logs = logs[~np.isnan(logs)]
    # Far out, a difference of two CDFs is all rounding error.
    steps = np.diff(np.maximum(logs, logs.max(initial=-np.inf) - 25))
    monotone = (steps >= -tolerances.WOBBLE).all() or (steps <= tolerances.WOBBLE).all()
    if not (len(logs) and monotone and -1e300 < logs.max() <= tolerances.ABOVE_ONE):
        return Measure("", np.nan)
    if not steps.any():
        return Measure("constant", np.nan)
    if len(points) and (f(points) == -np.inf).any():
        return Measure("interval", np.nan)
    return Measure("tail" if logs.max() > -tolerances.NEAR_ONE else "", np.nan)


def joint(f: LogDensity, sample: np.ndarray) -> Measure:
    """Estimate a multivariate mass by importance sampling, to about one part in a thousand.

    `sample` holds the outcomes, with shape (n_rows, n_entries). A real entry may have an atom, such
    as a time of 0 if nothing happened. Each pattern of atoms is then integrated separately.
    """
    is_whole = (sample == np.round(sample)).all(axis=0)
    atoms = stats.mode(sample, axis=0)
    has_atom = ~is_whole & (atoms.count >= max(ATOM_ROWS, ATOM_SHARE * len(sample)))
    results = [_sampled(f, sample, np.zeros(len(is_whole), dtype=bool), is_whole)]
    if has_atom.any() and not any(_is_one(*each) for each in results[0]):
        at_atom = has_atom & (sample == atoms.mode)
        patterns = np.unique(at_atom, axis=0)
        if len(patterns) > MAX_STRATA:
            return Measure("unknown", np.nan)
        parts = []
        for held in patterns:
            estimates = _sampled(f, sample[(at_atom == held).all(axis=1)], held, is_whole)
            parts.append(min(estimates, key=lambda estimate: estimate[1]))
        masses, errors = np.transpose(parts)
        results.append([(masses.sum(), float(np.linalg.norm(errors)))])
    for total, error in (each for result in results for each in result):
        if _is_one(total, error):
            return Measure("discrete" if is_whole.all() else "continuous", total)
    masses, errors = np.transpose(results[-1])
    # Sampling can miss some of the mass, but it cannot find much that is not there.
    is_shown = errors < tolerances.JOINT_MAX_ERROR * np.minimum(masses, 1)
    is_shown |= masses > tolerances.JOINT_EXCESS
    is_shown |= masses - tolerances.JOINT_ERRORS * errors > 1 + tolerances.JOINT_SLACK
    return Measure("" if is_shown.any() else "unknown", _closest(masses))


def _is_one(total: float, error: float) -> bool:
    allowed = tolerances.JOINT_ERRORS * error + tolerances.JOINT_SLACK
    return error < tolerances.JOINT_MAX_ERROR and abs(total - 1) < allowed


def _sampled(
    f: LogDensity, sample: np.ndarray, held: np.ndarray, is_whole: np.ndarray
) -> list[tuple[float, float]]:
    """Integrate over the entries that are not held. Return each proposal's estimate and error."""
    # The last entry of a set of shares, or of counts with one total, follows from the others.
    tied = (~held).sum() > 1 and np.ptp(sample.sum(axis=1)) < 1e-8
    moving = np.flatnonzero(~held)
    last = moving[-1:]
    moving = moving[:-1] if tied else moving
    if not len(moving):
        return [(float(np.exp(f(sample[:1]))[0]), 0.0)]
    if len(sample) <= len(moving) + 1:
        return [(np.nan, np.inf)]
    free = sample[:, moving]
    whole = is_whole[moving]
    uniform = stats.qmc.Sobol(free.shape[1], seed=0).random_base2(17).clip(1e-12, 1 - 1e-12)
    draws = stats.t.ppf(uniform, 4)
    found = []
    log_proposal = stats.t.logpdf(draws, 4).sum(axis=1)
    for logged in dict.fromkeys([tuple((free > 0).all(axis=0) & ~whole), (False,) * len(whole)]):
        scaled = np.where(logged, np.log(free), free)
        jitter = 1e-12 * scaled.var(axis=0) + whole / 4 + 1e-300
        factor = 1.3 * np.linalg.cholesky(np.atleast_2d(np.cov(scaled.T)) + np.diag(jitter))
        moved = scaled.mean(axis=0) + draws @ factor.T
        points = np.tile(sample[0], (len(draws), 1))
        points[:, moving] = np.where(logged, np.exp(moved), np.where(whole, np.round(moved), moved))
        if tied:
            points[:, last] += (sample[0].sum() - points.sum(axis=1))[:, None]
        volume = np.log(factor.diagonal()).sum() + moved @ np.array(logged)
        # A `logp` may take it for granted that counts and shares are not negative.
        is_count = is_whole.copy()
        is_count[last] |= tied
        allowed = ((points >= 0) | (sample < 0).any(axis=0) | ~is_count).all(axis=1)
        weights = np.nan_to_num(np.exp(f(points) + volume - log_proposal), nan=0) * allowed
        found.append((weights.mean(), weights.reshape(16, -1).mean(axis=1).std() / 4))
        if _is_one(*found[-1]):
            break
    return found
