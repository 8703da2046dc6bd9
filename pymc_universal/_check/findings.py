"""A departure in words and as something to draw. This describes all the data, and tests nothing."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import stats

from pymc_universal._check import advice, serial
from pymc_universal._check.advice import Family
from pymc_universal._check.method import MAX_TERMS, Check, Checked, Departure, Direction, Predicted
from pymc_universal._check.residuals import Residuals
from pymc_universal._check.tilts import LOCATION, SCALE, SKEW, TAILS, Sample, Tilt
from pymc_universal._check.tolerances import LIMIT

MAX_POINTS = 600


@dataclass(frozen=True)
class Finding:
    """What the residuals show in one direction.

    Attributes
    ----------
    kind : str
        "trend" or "spread" along a covariate, "serial", "zeros", "hazard", or a kind of shape.
    advice : str
        What is wrong, and what kind of change would address it.
    along : str
        The covariate, for a trend or a spread.
    residuals : numpy.ndarray
        Up to 600 outcomes, on the scale where a right model makes them standard Normal. A discrete
        or censored outcome is an interval there, and is drawn from the learned density within it.
    x, curves : numpy.ndarray
        For a shape, a grid and the learned density on it. For a trend or a spread, the covariate
        and the learned centre and scale; for serial correlation, the same along the residual of the
        row before. For zeros, the model's and the observed share. For a hazard, bins of the
        covariate and the learned ratio, with the ratio seen as `residuals`.
    censored : numpy.ndarray or None
        Marks the residuals of censored outcomes, if there are any.
    """

    kind: str
    advice: str
    along: str
    residuals: np.ndarray
    x: np.ndarray
    curves: np.ndarray
    censored: np.ndarray | None = None
    levels: tuple[str, ...] | None = None  # the labels of `x`, if it numbers some categories


@np.errstate(all="ignore")
def findings(
    check: Check, families: Sequence[Family], fit: Checked, directions: Sequence[Direction]
) -> dict[str, Finding]:
    """Learn some directions again, from all the rows."""
    data = check.alternative.on().fix(fit.fixed)
    rows = check.predicted(data, check.predictor.fitted_at(fit.z, data))
    found = {}
    for direction in directions:
        family = families[direction.variable]
        if direction.kind == "serial":
            found[direction.name] = _of_serial(rows[direction.variable], family)
            continue
        own = rows[direction.variable].thinned(MAX_TERMS)
        departure = Departure.learn(direction, own, check.steps[direction.variable] > 0)
        if departure.tilt is not None:
            finding = _finding(departure, own, family)
            found[direction.name] = replace(finding, censored=_censored(own, family))
    return found


def _censored(rows: Predicted, family: Family) -> np.ndarray | None:
    """Mark the shown outcomes that are only known to lie beyond some value."""
    residuals = rows.thinned(MAX_POINTS).sample.residuals
    marks = residuals.beyond.any(axis=0) & (residuals.ends[1] > residuals.ends[0])
    if family != "lifetimes" and not (family == "real" and rows.continuous.any()):
        return None
    return marks if marks.any() else None


def _finding(departure: Departure, rows: Predicted, family: Family) -> Finding:
    tilt = departure.tilt
    along = departure.direction.along
    shown = rows.thinned(MAX_POINTS)
    assert tilt is not None
    kind = tilt.kind
    parameters = tilt.parameters(departure.sample(shown))
    rng = np.random.default_rng(0)
    intervals = shown.sample.residuals
    if along is not None:
        x = shown.values(along.as_shown())
        curves = np.array([parameters[LOCATION] + 0 * x, np.exp(parameters[SCALE]) + 0 * x])
        words = advice.on_covariate(family, kind, along)
        points = intervals.jittered(rng, *curves)
        return Finding(kind, words, along.name, points, x, curves, levels=along.levels)
    if rows.sample.zero is not None and rows.sample.is_zero is not None and kind == "zeros":
        shares = np.array([np.exp(rows.sample.zero.log_mass).mean(), rows.sample.is_zero.mean()])
        words = advice.on_shape(family, kind, shares[1] - shares[0])
        return Finding(kind, words, "", intervals.jittered(rng), np.zeros(0), shares)
    x = np.linspace(-4, 4, 161)
    grid = Sample(Residuals.of(stats.norm.cdf(x), 0 * x))
    density = stats.norm.pdf(x) * np.exp(tilt.log_ratio(grid))
    sign = parameters[{"level": LOCATION, "skew": SKEW}.get(kind, TAILS)]
    if kind == "dispersion":
        sign = np.log(np.var(intervals.jittered(rng)))
    words = advice.on_shape(family, kind, sign)
    if family == "lifetimes" and kind != "level":
        words = advice.on_hazard(rows.sample.residuals)
    return Finding(kind, words, "", _spread_by(tilt, intervals, rng), x, density)


def _spread_by(tilt: Tilt, residuals: Residuals, rng: np.random.Generator) -> np.ndarray:
    """Draw a point from each interval by a learned density, so that the two can be compared."""
    grid = np.linspace(-LIMIT, LIMIT, 1201)[1:-1]
    below = stats.norm.cdf(grid)
    cdf = below * np.exp(tilt.log_ratio(Sample(Residuals.of(below, below))))
    grid = np.r_[-LIMIT, grid, LIMIT]
    cdf = np.maximum.accumulate(np.r_[0, cdf, 1])
    low, high = np.interp(residuals.ends, grid, cdf)
    drawn = np.interp(low + rng.random(len(low)) * (high - low), cdf, grid)
    return np.clip(drawn, *residuals.ends)


def _of_serial(rows: Predicted, family: Family) -> Finding:
    residuals = rows.sample.residuals
    earlier, later = serial.pairs(rows.outcome, np.arange(len(residuals.point)))
    slope = serial.Autoregression.learn(rows.outcome, residuals).correlation
    means = residuals.means - residuals.means.mean()
    correlation = means[earlier] @ means[later] / (means @ means + 1e-300)
    shown = slice(None, None, len(later) // MAX_POINTS + 1)
    x = residuals.means[earlier[shown]]
    curves = np.array([slope * x, np.full(len(x), np.sqrt(1 - slope**2 * min(means.var(), 1)))])
    points = residuals.take(later[shown]).jittered(np.random.default_rng(0), *curves)
    words = advice.on_serial(family, correlation)
    return Finding("serial", words, "residual of the row before", points, x, curves)
