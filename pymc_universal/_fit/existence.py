"""Whether the maximum-likelihood estimate of a quantity exists.

A fit stops somewhere, even on a level ridge or on its way to infinity. To tell those from a peak,
the directions that are flat get a small quadratic penalty, which is then made to vanish. That is
done for a few penalties. A quantity that settles on one value under all of them has an estimate.
One that keeps growing under all of them is infinite, and any other is not identified.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from pymc_universal._fit import flat_directions
from pymc_universal._likelihood.interface import Subset
from pymc_universal._optimize.newton import ascend
from pymc_universal._optimize.problem import Box, LocalMaximum, Problem

#: From `z` to the values of the quantities, with shape (n_quantities,).
Quantities = Callable[[np.ndarray], np.ndarray]

#: Nats, at one unit from the penalty's centre. They are tried in turn until the fit is reached.
PENALTIES = 100.0 ** -np.arange(1, 9)
N_PATHS = 3
#: A quantity is settling if each change is below this share of the one before. A coefficient on its
#: way to infinity changes by about the same each time.
SETTLING = 0.4
NOISE = 0.01  # standard errors, below which a change is the optimiser's
SAME_HEIGHT = 1e-4  # nats, within which a point is as good as the fit
FAR = 5.0  # a log or a logit this far from the priors' centre may have run to the end of its range


@np.errstate(all="ignore")
def estimates(
    data: Subset,
    box: Box,
    peak: LocalMaximum,
    quantities: Quantities,
    *,
    is_maximum: bool = True,
    are_parameters: bool = False,
) -> np.ndarray:
    """Return the quantities at a fit, with NaN or an infinity for each that has no estimate.

    If the fit is not a maximum of the likelihood, only parameters with no bearing on it are found.
    `are_parameters` says that no quantity is derived, so none is infinite because a scale is 0.
    """
    z, likelihood = peak.z, data.likelihood
    values = quantities(z)
    held = (z <= box.lower) | (z >= box.upper)
    held[list(likelihood.parameters.discontinuities)] = True
    box = box.holding(held, z)
    if not (box.free.any() and values.size and math.isfinite(data(z)[0])):
        return values
    is_smooth = is_maximum and not (likelihood.kinked or likelihood.support_moves)
    basis = np.zeros((len(z), 0)) if peak.basis is None else peak.basis
    if is_smooth and basis.shape[1] == box.free.sum() and flat_directions.is_peak(data, z, basis):
        return values
    if is_smooth and are_parameters:
        box = box.holding(_at_ends_of_ranges(data, box, z), z)
    idle = _idle(data, box, z)
    if idle.any():
        moved = quantities(box.clip(np.where(idle, likelihood.parameters.base + 0.37, z)))
        values = np.where(np.isclose(moved, values, rtol=1e-9, atol=0), values, np.nan)
    if not is_smooth or not (box.free & ~idle).any():
        return values
    box = box.holding(idle, z)
    units = np.nan_to_num(flat_directions.scales(data, z, box), posinf=1.0)
    peaked, flat = flat_directions.divided(data, z, np.diag(units)[:, box.free])
    if not flat.size:
        return values
    problem = replace(data.problem(box), is_smooth=True, has_kinks=False)
    paths = _paths(_Ridge(problem, flat, units), z, likelihood.parameters.base)
    if len(paths) < 2:
        return values
    last = paths[0][-1]
    shifts = [quantities(last + 0.1 * direction) - quantities(last) for direction in peaked.T]
    errors = 10 * np.linalg.norm([np.zeros(len(values)), *shifts], axis=0)
    along = np.array([[quantities(point) for point in path] for path in paths])
    limits = _limits(values, along, errors)
    # A function of an infinite parameter may still be far from a finite limit, as `exp(b)` from 0.
    near, far = (quantities(last + times * (last - paths[0][-2])) for times in (100, 200))
    levels_off = np.abs(far - near) < NOISE * np.abs(along[0, -1] - along[0, -2])
    return np.where(np.isinf(limits) & levels_off, far, limits)


def _idle(data: Subset, box: Box, z: np.ndarray) -> np.ndarray:
    """Mark the coordinates that have no bearing on the likelihood, as for an empty cell."""
    (top, gradient) = data(z)
    base = data.likelihood.parameters.base
    idle = box.free & (gradient == 0)
    for j in np.flatnonzero(idle):
        reach = 10.0 if box.is_log_scale[j] else 1e6
        for offset in (-reach, 0.37, reach):
            moved = z.copy()
            moved[j] = base[j] + offset
            idle[j] &= abs(data(box.clip(moved))[0] - top) <= 1e-9 * (1 + abs(top))
    return idle


def _at_ends_of_ranges(data: Subset, box: Box, z: np.ndarray) -> np.ndarray:
    """Mark the scales and shares that have each run alone to a finite end, which is an estimate."""
    parameters = data.likelihood.parameters
    top = data(z)[0]
    found = box.free & box.is_log_scale & (np.abs(z - parameters.base) > FAR)
    for j in np.flatnonzero(found):
        further = z.copy()
        limit = z.copy()
        back = z.copy()
        way = np.sign(z[j] - parameters.base[j])
        further[j] = z[j] + way
        limit[j] = way * np.inf
        back[j] = parameters.base[j]
        is_finite = np.isfinite(parameters.natural(limit, data.fixed)).all()
        found[j] = is_finite and data(further)[0] > top - 1e-6 > data(back)[0] + SAME_HEIGHT
    return found


@dataclass(frozen=True)
class _Ridge:
    """A likelihood, its flat directions of shape (n_params, n_flat), and each coordinate's unit."""

    problem: Problem
    flat: np.ndarray
    units: np.ndarray

    def fit(self, start: np.ndarray, centre: np.ndarray, penalty: float) -> np.ndarray:
        """Maximise, with a penalty on the distance from `centre` along the flat directions."""
        axes = np.linalg.qr(self.flat / self.units[:, None])[0].T / self.units

        def penalised(z: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = self.problem.objective(z)
            distances = axes @ (z - centre)
            return (
                value - penalty * float(distances @ distances) / 2,
                gradient - penalty * distances @ axes,
            )

        return ascend(replace(self.problem, objective=penalised), start, rounds=8).z


def _paths(ridge: _Ridge, z: np.ndarray, base: np.ndarray) -> list[list[np.ndarray]]:
    """Fit under each vanishing penalty. Keep the last three fits of each path that reaches `z`."""
    objective, box = ridge.problem.objective, ridge.problem.box
    # Far out the likelihood has no scale, so first come back to where it still responds.
    start = z
    for _ in range(3):
        start = ridge.fit(start, base, PENALTIES[0])
        units = np.nan_to_num(flat_directions.scales(objective, start, box), posinf=1.0)
        ridge = replace(ridge, units=units)
    rng = np.random.default_rng(0)
    paths = []
    for _ in range(N_PATHS):
        own = replace(ridge, units=ridge.units * rng.uniform(0.5, 2, len(z)))
        centre = start + own.units * rng.standard_normal(len(z))
        path = [start]
        for penalty in PENALTIES:
            path.append(own.fit(path[-1], centre, penalty))
            if len(path) > 3 and objective(path[-1])[0] > objective(z)[0] - SAME_HEIGHT:
                paths.append(path[-3:])
                break
    return paths


def _limits(values: np.ndarray, along: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Read each quantity's limit from `along`, of shape (n_paths, 3, n_quantities)."""
    first, middle, last = np.moveaxis(along, 1, 0)
    noise = NOISE * errors + 1e-9 * np.abs(last).max(axis=0)
    change = last - middle
    spread = np.ptp(last, axis=0)
    moves = (np.abs(change) > noise) & (np.abs(change) > SETTLING * np.abs(middle - first))
    is_one_way = np.abs(np.sign(change).sum(axis=0)) == len(along)
    diverges = moves.all(axis=0) & is_one_way & (np.abs(change).mean(axis=0) > 0.2 * spread)
    differs = (spread > noise) & (spread > SETTLING * np.ptp(middle, axis=0))
    limits = np.where(differs, np.nan, values)
    limits = np.where(diverges, np.sign(change[0]) * np.inf, limits)
    return np.where(np.isnan(values), np.nan, limits)
