"""Going past a bound that a prior set for convenience, when the data press against it.

With `sigma ~ Uniform(0, 10)` and a true scale of 60, every null would fit badly, and be rejected
for it. A wider null is always valid, so the fit goes on for as far as the likelihood is defined.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from pymc_universal._fit.tolerances import (
    FIRM_ERROR,
    FIRM_REACH,
    MAX_STEPS_PAST_BOUND,
    NEAR_BOUND,
    RESTING,
    RUN_TO_BOUND,
)
from pymc_universal._likelihood.interface import Subset
from pymc_universal._likelihood.region import PriorBound, Region
from pymc_universal._optimize.problem import LocalMaximum

#: From a region and a start, to the highest point there; None if the likelihood is unbounded.
Maximiser = Callable[[Region, np.ndarray], LocalMaximum | None]

NO_CHANGE = 1e-4  # nats; a null that is a constraint holds only to within a tolerance
GAIN = 1e-6  # nats that make it worth reporting a point beyond the bound


@dataclass(frozen=True)
class Fit:
    """A peak, which may lie beyond some of the priors' bounds.

    Attributes
    ----------
    peak : LocalMaximum
        The value there, and the point in the usual coordinates.
    fixed : numpy.ndarray
        The natural values that override those: the null's, and any beyond a bound.
    passed : tuple of PriorBound
        Those bounds.
    """

    peak: LocalMaximum
    fixed: np.ndarray
    passed: tuple[PriorBound, ...] = ()


def highest(
    data: Subset,
    region: Region,
    peaks: Sequence[LocalMaximum],
    maximise: Maximiser,
    similar: Fit | None,
) -> Fit:
    """Return the best fit beyond the bounds, of a likelihood that may have several peaks.

    Validity: the best peak inside may rest on no bound, though a higher one lies beyond. So the
    ground is searched beyond each bound that a rival rests on, that is near, or that a ridge
    runs to; and beyond all those that a `similar` fit has passed.
    """
    best = peaks[0]
    fits = [lifted(data, region, best, maximise)]
    searched = {*fits[0].passed, *_resting(data, region, best)}
    for rival in (each for each in peaks[1:] if each.value > best.value - NEAR_BOUND):
        if resting := set(_resting(data, region, rival)) - searched:
            fits.append(lifted(data, region, rival, maximise))
            searched |= resting
    # How far beyond each bound its search starts.
    distances = {bound: abs(bound.value) / 2 for bound in _near(data, region, best)}
    distances |= _run_to(data, region, best)
    for bound in (each for each in distances if each not in searched):
        ends = (bound.value, bound.wider[1]) if bound.side > 0 else (bound.wider[0], bound.value)
        beyond = replace(bound, wider=ends)
        start = best.z.copy()
        start[bound.coordinate] = bound.value + bound.side * distances[bound]
        found = maximise(region.released([beyond]), start)
        if found is not None and found.value > best.value + GAIN:
            fits.append(lifted(data, region, best, maximise, ([beyond], found)))
    passed = _passed_by(similar, data, region) if similar else []
    if similar and not {bound.place for bound in passed} <= {b.place for b in fits[0].passed}:
        wider, start = region.released(passed), similar.peak.z.copy()
        for bound in passed:
            start[bound.coordinate] = similar.fixed[bound.place]
        found = maximise(wider, wider.box.clip(start))
        if found is not None and found.value > best.value + GAIN:
            fits.append(lifted(data, region, best, maximise, (passed, found)))
    return max(fits, key=lambda fit: fit.peak.value)


def _passed_by(fit: Fit, data: Subset, region: Region) -> list[PriorBound]:
    """List a region's bounds that another fit has passed, less those of integers."""
    ends = {(bound.place, bound.side) for bound in fit.passed}
    steps = data.likelihood.parameters.discontinuities
    return [
        bound
        for bound in region.prior_bounds
        if (bound.place, bound.side) in ends and steps.get(bound.coordinate, ()) is not None
    ]


def _near(data: Subset, region: Region, peak: LocalMaximum) -> list[PriorBound]:
    """List the bounds of nonlinear parameters to which a peak could move at a moderate loss."""
    likelihood = data.likelihood
    return [
        bound
        for bound in region.prior_bounds
        if bound.value not in (0, 1)
        and bound.name not in likelihood.concave_in
        and bound.coordinate not in likelihood.parameters.discontinuities
        and _released(data, region, bound)(_moved_to([bound], peak.z))[0] > peak.value - NEAR_BOUND
    ]


def _run_to(data: Subset, region: Region, peak: LocalMaximum) -> dict[PriorBound, float]:
    """Find the bounds to which a fit has run along a ridge, each with the distance that is left.

    In `a + A * exp(-k * t)`, data that grow send `k` to 0, and `a` and `A` to infinity. The fit
    presses against that bound, yet it is ruined if `k` alone moves there.
    """
    likelihood = data.likelihood
    parameters = likelihood.parameters
    steps = parameters.discontinuities
    found = {}
    for bound in region.prior_bounds:
        if bound.name not in likelihood.nonlinear_in or bound.coordinate in steps:
            continue
        if bound.value in (0, 1) and likelihood.hand_written:
            continue
        left, at_first = (
            abs(parameters.natural(z, region.fixed)[bound.place] - bound.value)
            for z in (peak.z, parameters.base)
        )
        if left < RUN_TO_BOUND * at_first and not _is_mirror(data, region, peak, bound):
            found[bound] = left
    return found


def lifted(
    data: Subset,
    region: Region,
    peak: LocalMaximum,
    maximise: Maximiser,
    beyond: tuple[list[PriorBound], LocalMaximum] | None = None,
) -> Fit:
    """Carry a fit past each bound that it rests on, unless that bound keeps it finite.

    `beyond` is some bounds that have been passed already, and the peak there, from which to go on.
    """
    parameters = data.likelihood.parameters
    wide = region
    best = peak
    passed = list[PriorBound]()
    if beyond is not None:
        passed, best = beyond
        wide = region.released(passed)
    while resting := _resting(data, wide, best):
        # A floor under a scale may be all that stops a spike. The ceilings can still go.
        ceilings = [bound for bound in resting if bound.side > 0]
        for chosen in (resting, ceilings) if 0 < len(ceilings) < len(resting) else (resting,):
            found = maximise(wide.released(chosen), _moved_to(chosen, best.z))
            if found is not None:
                break
        if found is None or not found.value > best.value + GAIN:
            break
        wide = wide.released(chosen)
        best = found
        passed = passed + chosen
    z, fixed = best.z.copy(), region.fixed.copy()
    passed = list({bound.place: bound for bound in passed}.values())
    for bound in passed:
        fixed[bound.place] = z[bound.coordinate]
        z[bound.coordinate] = peak.z[bound.coordinate]
    # A parameter with no bearing rests on any bound, and is carried past it with the others.
    idle = [bound for bound in passed if not matters(data, z, fixed, bound.place)]
    if len(idle) < len(passed):  # Validity: a fit that passed no bound would not be used.
        fixed[[bound.place for bound in idle]] = np.nan
        passed = [bound for bound in passed if not np.isnan(fixed[bound.place])]
    fit = Fit(replace(best, z=z, basis=None) if passed else peak, fixed, tuple(passed))
    for bound in region.prior_bounds:
        if bound.coordinate in parameters.discontinuities and math.isnan(fit.fixed[bound.place]):
            fit = _stepped_past(data, region, fit, bound, maximise)
    return fit


@np.errstate(all="ignore")
def matters(data: Subset, z: np.ndarray, fixed: np.ndarray, place: int) -> bool:
    """Tell whether the likelihood changes when one natural value moves into its prior's range."""
    parameters = data.likelihood.parameters
    here = data.fix(fixed)(z)[0]
    moved = fixed.copy()
    for shift in (-0.7, 0.4):
        moved[place] = parameters.natural(parameters.base + shift, fixed * np.nan)[place]
        if not abs(data.fix(moved)(z)[0] - here) <= NO_CHANGE:
            return True
    return False


def _released(data: Subset, region: Region, bound: PriorBound) -> Subset:
    """Return the likelihood in which one coordinate is a natural value, free of its bound."""
    fixed = region.fixed.copy()
    fixed[bound.place] = np.inf
    return data.fix(fixed)


def _moved_to(bounds: list[PriorBound], z: np.ndarray) -> np.ndarray:
    z = z.copy()
    for bound in bounds:
        z[bound.coordinate] = bound.value + bound.side * (1e-9 * abs(bound.value) + 1e-100)
    return z


def _resting(data: Subset, region: Region, peak: LocalMaximum) -> list[PriorBound]:
    """List the bounds just beyond which the likelihood is as high as at a peak, and rising."""
    found = {}
    at_peak = cache(lambda: data.fix(region.fixed)(peak.z)[0])
    box = region.box
    steps = data.likelihood.parameters.discontinuities
    for bound in region.prior_bounds if math.isfinite(peak.value) else ():
        j = bound.coordinate
        # A hand-written density may be no density at all with a weight or a rate below 0.
        natural_end = bound.value in (0, 1)
        held = peak.z[j] in (box.lower[j], box.upper[j])
        firm = peak.basis is not None and np.linalg.norm(peak.basis[j]) < FIRM_ERROR and not held
        firm = firm and abs(peak.z[j]) < FIRM_REACH
        firm = firm and not peak.gap > RESTING  # A huge likelihood's climb stops short of a bound.
        if (natural_end and data.likelihood.hand_written) or firm or steps.get(j, ()) is None:
            continue
        released, beyond = _released(data, region, bound), _moved_to([bound], peak.z)
        if released.is_ruled_out(beyond):
            continue
        value, gradient = released(beyond)
        # Under a constraint, it may be that which presses, and not the likelihood.
        is_constrained = region.constraints is not None and not natural_end
        rising = is_constrained or not bound.side * gradient[j] <= 0
        is_resting = rising and value > -math.inf and value > at_peak() - RESTING
        if is_resting and not _is_mirror(data, region, peak, bound):
            found[j] = bound
    return list(found.values())


def _is_mirror(data: Subset, region: Region, peak: LocalMaximum, bound: PriorBound) -> bool:
    """Recognise the 0 of a scale of integrated effects, whose sign makes no difference."""
    if bound.value != 0 or data.likelihood.is_product or region.constraints is not None:
        return False
    rows = _released(data, region, bound)
    z = peak.z.copy()
    values = []
    for scale in (0.0, 0.3, -0.3):
        z[bound.coordinate] = scale
        values.append(rows(z.copy())[0])
    return abs(values[1] - values[2]) < GAIN * abs(values[1] - values[0])


def _stepped_past(
    data: Subset, region: Region, fit: Fit, bound: PriorBound, maximise: Maximiser
) -> Fit:
    """Walk an integer or a switchpoint on from its bound, while that keeps raising the fit."""
    parameters, j = data.likelihood.parameters, bound.coordinate
    width = parameters.upper[bound.place] - parameters.lower[bound.place]
    jumps = parameters.discontinuities[j]
    step = 1.0 if jumps is None else width / max(len(jumps), 20)
    here = parameters.natural(fit.peak.z, fit.fixed)[bound.place]
    # The noise in single rows can put the best value a little short of the bound.
    near = abs(here - bound.value) <= max(3 * step, 0.1 * width)
    if not (math.isfinite(width) and near) or (jumps is None and bound.value in (0, 1)):
        return fit
    if region.constraints is not None:
        return fit
    held = [j, *(each.coordinate for each in fit.passed)]
    box = region.box.holding(np.isin(np.arange(len(fit.peak.z)), held), fit.peak.z)
    idle = 0
    passed = (*fit.passed, bound)
    for count in range(1, MAX_STEPS_PAST_BOUND):
        fixed = fit.fixed.copy()
        fixed[bound.place] = value = bound.value + bound.side * count * step
        if idle == 10 or not bound.wider[0] <= value <= bound.wider[1]:
            break
        try:
            found = maximise(Region(box, fixed), fit.peak.z)
        except IndexError:
            break  # It picks an entry of a table, so its bound is the table's.
        idle += 1
        if found is not None and found.value > fit.peak.value + GAIN:
            fit = Fit(found, fixed, passed)
            idle = 0
    return fit
