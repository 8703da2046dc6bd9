"""A departure in words and as something to draw. This describes all the data, and tests nothing."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from pymc_universal._check.method import (
    FITTED_MEAN,
    MAX_TERMS,
    Check,
    Checked,
    Departure,
    Direction,
    Predicted,
)
from pymc_universal._check.residuals import Residuals
from pymc_universal._check.tilts import LOCATION, SCALE, SKEW, TAILS, Sample

MAX_POINTS = 600
ROW_ORDER = "row order"

CLUSTERS = (
    "The outcomes form more clusters than the model has. Add a mixture component, or the "
    "covariate that separates them."
)
#: What a negative and a positive coefficient mean.
WORDS = {
    "level": (
        "The outcomes run lower than the model allows. Add an intercept, or widen its range.",
        "The outcomes run higher than the model allows. Add an intercept, or widen its range.",
    ),
    "dispersion": (
        "The outcomes vary less than the model allows. Give the scale a parameter of its own.",
        "The outcomes vary more than the model allows. Give the scale a parameter of its own, "
        "as NegativeBinomial does for Poisson, or add a group effect.",
    ),
    "tails": (
        "The tails are lighter than the model's. Try a bounded or truncated distribution.",
        "The tails are heavier than the model's. Try StudentT, or a component for outliers.",
    ),
    "skew": (
        "The outcomes are skewed to the left of the model. Try SkewNormal or a reflected Gamma.",
        "The outcomes are skewed to the right of the model. Try Gamma, LogNormal or SkewNormal.",
    ),
    "modes": (CLUSTERS, CLUSTERS),
    "zeros": (
        "There are fewer zeros than the model allows. Try a hurdle or truncated distribution.",
        "There are more zeros than the model allows. Try a zero-inflated or hurdle distribution.",
    ),
}


@dataclass(frozen=True)
class Finding:
    """What the residuals show in one direction.

    Attributes
    ----------
    kind : str
        "trend" or "spread" along a covariate, "zeros", "hazard", or a kind of shape.
    advice : str
        What is wrong, and what kind of change would address it.
    along : str
        The covariate, for a trend or a spread.
    residuals : numpy.ndarray
        Up to 600 outcomes, on the scale where a right model makes them standard Normal.
    x, curves : numpy.ndarray
        For a shape, a grid and the learned density on it. For a trend or a spread, the covariate
        and the learned centre and scale. For zeros, the model's and the observed share. For a
        hazard, bins of the covariate and the learned ratio, with the ratio seen as `residuals`.
    """

    kind: str
    advice: str
    along: str
    residuals: np.ndarray
    x: np.ndarray
    curves: np.ndarray


@np.errstate(all="ignore")
def findings(check: Check, fit: Checked, directions: Sequence[Direction]) -> dict[str, Finding]:
    """Learn some directions again, from all the rows."""
    data = check.alternative.on().fix(fit.fixed)
    rows = check.predicted(data, check.predictor.fitted_at(fit.z, data))
    found = {}
    for direction in directions:
        own = rows[direction.variable].thinned(MAX_TERMS)
        departure = Departure.learn(direction, own, check.steps[direction.variable] > 0)
        if departure.tilt is not None:
            found[direction.name] = _finding(departure, own)
    return found


def _finding(departure: Departure, rows: Predicted) -> Finding:
    tilt, along, shown = departure.tilt, departure.direction.along, rows.thinned(MAX_POINTS)
    assert tilt is not None
    kind, settings = tilt.kind, tilt.settings(departure.sample(shown))
    residuals = shown.sample.residuals.jittered(np.random.default_rng(0))
    if along is not None:
        x = shown.values(along)
        curves = np.array([settings[LOCATION] + 0 * x, np.exp(settings[SCALE]) + 0 * x])
        advice = _advice(kind, along.name, along.in_model)
        return Finding(kind, advice, along.name, residuals, x, curves)
    if rows.sample.zero is not None and rows.sample.is_zero is not None and kind == "zeros":
        shares = np.array([np.exp(rows.sample.zero.log_mass).mean(), rows.sample.is_zero.mean()])
        advice = _words(kind, shares[1] - shares[0])
        return Finding(kind, advice, "", residuals, np.zeros(0), shares)
    x = np.linspace(-4, 4, 161)
    grid = Sample(Residuals.of(stats.norm.cdf(x), 0 * x))
    density = stats.norm.pdf(x) * np.exp(tilt.log_ratio(grid))
    sign = settings[{"level": LOCATION, "skew": SKEW}.get(kind, TAILS)]
    if kind == "dispersion":
        sign = np.log(np.var(residuals))
    advice = _words(kind, sign)
    if kind in ("tails", "skew") and not rows.outcome.continuous.any():
        advice = f"{advice.partition('.')[0]}. Try a more flexible count model, or a mixture."
    return Finding(kind, advice, "", residuals, x, density)


def _words(kind: str, sign: float) -> str:
    negative, positive = WORDS[kind]
    return positive if sign > 0 else negative


def _advice(kind: str, name: str, in_model: bool) -> str:
    if kind == "spread":
        return f"The spread changes along {name}. Let the scale depend on it."
    if name == FITTED_MEAN:
        remedy = "Try another link function, or an interaction."
    elif name == ROW_ORDER:
        remedy = "Add time, or whatever the rows are sorted by, or let rows depend on earlier ones."
    elif in_model:
        remedy = "Add a nonlinear term in it, such as a spline."
    else:
        remedy = "Add it to the mean."
    return f"The mean is wrong along {name}. {remedy}"
