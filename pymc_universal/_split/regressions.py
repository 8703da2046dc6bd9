"""Both sides of many splits at once, for a logistic or a Poisson regression.

Each function gives its answers by split, and leaves out any split of which it is not sure. The
usual fit then serves for that one.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from pymc_universal._core.splits import Splits
from pymc_universal._fit.denominator.supremum import Supremum
from pymc_universal._likelihood.counts import CountRegressions
from pymc_universal._likelihood.interface import Likelihood
from pymc_universal._likelihood.moments import Prior
from pymc_universal._likelihood.region import Region
from pymc_universal._optimize.problem import TOLERANCE, LocalMaximum
from pymc_universal._optimize.together import Derivatives, left_to_gain, newton_together

ENTRIES_A_BATCH = 400_000  # of the designs that are climbed together
MODE_TOLERANCE = 1e-3  # nats left when a posterior mode is good enough
#: Priors that cost D1 fewer nats than this, and one for each coefficient, are not in conflict.
MILD_PRIORS = 5.0
D0, D1 = 0, 1


@np.errstate(all="ignore")
def scored_modes(
    likelihood: Likelihood, prior: Prior, splits: Splits, numbers: Sequence[int]
) -> dict[int, tuple[np.ndarray, float]]:
    """Return each D1's posterior mode, and D0's log-likelihood there.

    Validity: each climb starts from the priors' centre, and takes its steps and its stop from its
    own D1 alone. So it owes nothing to the other splits, whose D1 holds its D0.
    """
    whole, base = likelihood.count_regression(), likelihood.parameters.base
    if whole is None or prior.reads:
        return {}
    if (normal := _as_normal(likelihood, prior, whole.scales()[0])) is None:
        return {}
    found = {}
    for batch in _batches(whole, numbers):
        d1, d0 = (whole.on_rows(_rows(likelihood, splits, batch, side)) for side in (D1, D0))
        modes, is_known = _modes(d1, base, *normal)
        scores = d0.values(modes)
        for i in np.flatnonzero(is_known & np.isfinite(scores)).tolist():
            found[batch[i]] = modes[i], float(scores[i])
    return found


def _as_normal(
    likelihood: Likelihood, prior: Prior, scales: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the log prior's slope at its centre and its precision, if it is Normal or flat."""
    base, function = likelihood.parameters.base, prior.given(likelihood.on(), jacobian=True)
    slope = function(base)[1]
    steps = np.diag(scales)
    precision = np.array([slope - function(base + step)[1] for step in steps]) / scales[:, None]
    for length in (-0.3, 20.0):
        step = length * scales * np.cos(np.arange(len(base)))
        value, there = function(base + step)[:2]
        misfit = (there - slope + step @ precision) * scales
        if not (np.isfinite(value) and np.abs(misfit).max() < 1e-6):
            return None
    return slope, precision


def _modes(
    d1: CountRegressions, base: np.ndarray, slope: np.ndarray, precision: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the modes, and mark those that were reached and that the priors have not held back."""

    def log_prior(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        slopes = slope - (points - base) @ precision
        return ((points - base) * (slope + slopes)).sum(axis=1) / 2, slopes

    def posteriors(points: np.ndarray, places: np.ndarray) -> Derivatives:
        values, gradients, curvatures = d1.members(places)(points)
        log_priors, slopes = log_prior(points)
        return values + log_priors, gradients + slopes, curvatures + precision

    scales = d1.scales()
    peaks = newton_together(posteriors, np.tile(base, (len(d1), 1)), scales, MODE_TOLERANCE)
    of_likelihood = peaks.gradients - log_prior(peaks.points)[1], peaks.curvatures - precision
    is_mild = left_to_gain(*of_likelihood, scales)[0] < MILD_PRIORS + len(base)
    return peaks.points, np.isfinite(peaks.left) & is_mild


@np.errstate(all="ignore")
def suprema(
    likelihood: Likelihood,
    region: Region,
    start: np.ndarray,
    splits: Splits,
    numbers: Sequence[int],
) -> dict[int, Supremum]:
    """Maximise the null on each D0. It is concave, so a verified peak is the highest."""
    whole = _restricted(likelihood, region)
    if whole is None:
        return {}
    found, free = {}, region.box.free
    for batch in _batches(whole, numbers):
        rows = _rows(likelihood, splits, batch, D0)
        points, values, gaps = _maxima(whole.on_rows(rows), start[free])
        for i in np.flatnonzero(np.isfinite(values + gaps)).tolist():
            z, value, gap = region.box.clip(start), float(values[i]), float(gaps[i])
            z[free] = points[i]
            peaks = [LocalMaximum(z, value, gap)]
            found[batch[i]] = Supremum(value + gap, peaks, gap, len(rows[i]), 1, 1)
    return found


def _restricted(likelihood: Likelihood, region: Region) -> CountRegressions | None:
    """Return the regression on a region's free coefficients, if it only fixes the others."""
    box = region.box
    is_plain = region.constraints is None and not (region.prior_bounds or box.bounded)
    if not (is_plain and box.free.any()) or (whole := likelihood.count_regression()) is None:
        return None
    return whole.holding(~box.free, np.where(np.isnan(region.fixed), box.lower, region.fixed))


def _maxima(
    regressions: CountRegressions, start: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each one's peak, its value, and the most that may be left; inf if that is unknown."""
    peaks = newton_together(
        lambda points, places: regressions.members(places)(points),
        np.tile(start, (len(regressions), 1)),
        regressions.scales(),
        TOLERANCE,
    )
    gaps = peaks.left + TOLERANCE + regressions.rounding_errors(peaks.values)
    return peaks.points, peaks.values + regressions.constants(), gaps


def _batches(whole: CountRegressions, numbers: Sequence[int]) -> Iterator[Sequence[int]]:
    size = max(ENTRIES_A_BATCH // whole.design.size, 1)
    return (numbers[first : first + size] for first in range(0, len(numbers), size))


def _rows(
    likelihood: Likelihood, splits: Splits, numbers: Sequence[int], side: int
) -> list[np.ndarray]:
    """Return the places of the rows on one side of each split."""
    units = likelihood.first_units[0] + likelihood.outcomes[0].rows
    return [np.flatnonzero(splits.mask(number)[units] == (side == D0)) for number in numbers]
