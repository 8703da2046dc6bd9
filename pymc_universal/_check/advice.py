"""What to do about a departure, in words that suit the kind of outcome."""

from typing import Literal

import numpy as np
from scipy.special import log_ndtr

from pymc_universal._check.method import FITTED_MEAN
from pymc_universal._check.residuals import Residuals
from pymc_universal._model.diagnostics.covariates import Covariate

Family = Literal[
    "real", "positive", "bounded", "lifetimes", "counts", "successes", "categories", "binary"
]
ROW_ORDER = "row order"

#: What a negative and a positive coefficient mean.
SYMPTOMS = {
    "level": (
        "The outcomes run lower than the model allows.",
        "The outcomes run higher than the model allows.",
    ),
    "dispersion": (
        "The outcomes vary less than the model allows.",
        "The outcomes vary more than the model allows.",
    ),
    "tails": ("The tails are lighter than the model's.", "The tails are heavier than the model's."),
    "skew": (
        "The outcomes are skewed to the left of the model.",
        "The outcomes are skewed to the right of the model.",
    ),
    "modes": ("The outcomes form more clusters than the model has.",) * 2,
    "zeros": (
        "There are fewer zeros than the model allows.",
        "There are more zeros than the model allows.",
    ),
}
#: The remedy for each, unless the family has its own below.
REMEDIES = {
    "level": ("Add an intercept, or widen its range.",) * 2,
    "dispersion": (
        "Give the scale a parameter of its own.",
        "Give the scale a parameter of its own, or add a group effect.",
    ),
    "tails": (
        "Try a bounded or truncated distribution.",
        "Try StudentT, or a component for outliers.",
    ),
    "skew": (
        "Try SkewNormal or a reflected Gamma.",
        "Try SkewNormal, or for positive outcomes Gamma or LogNormal.",
    ),
    "modes": ("Add a mixture component, or the covariate that separates them.",) * 2,
    "zeros": (
        "Try a hurdle or truncated distribution.",
        "Try a zero-inflated or hurdle distribution.",
    ),
}
FLEXIBLE_COUNTS = ("Try NegativeBinomial, a zero-inflated distribution, or a mixture.",) * 2
FLEXIBLE_SUCCESSES = ("Try BetaBinomial, or a mixture of Binomials.",) * 2
FREE_CATEGORIES = ("Give each category a cutpoint or a probability of its own.",) * 2
FLEXIBLE_SHARES = ("Try Beta, LogitNormal or Kumaraswamy in its place, or a mixture.",) * 2
OWN_REMEDIES: dict[Family, dict[str, tuple[str, ...]]] = {
    "positive": {
        "dispersion": ("Try a distribution with a shape parameter, such as Gamma or Weibull.",) * 2,
        "tails": (
            "Try Gamma or Weibull, or truncate the distribution.",
            "Try LogNormal, StudentT for the logs of the outcomes, or a component for outliers.",
        ),
        "skew": (
            "Try one with a shorter right tail: Gamma for LogNormal, or Weibull for Gamma.",
            "Try one with a longer right tail: LogNormal for Gamma, or InverseGamma for LogNormal.",
        ),
    },
    "bounded": {
        "dispersion": ("Give the precision a parameter of its own, as Beta does.",) * 2,
        "tails": (
            FLEXIBLE_SHARES[0],
            "Try a mixture of Betas, or a component for the outcomes at the bounds.",
        ),
        "skew": FLEXIBLE_SHARES,
    },
    "counts": {
        "dispersion": (
            "Try Binomial if the counts have a ceiling, or else DiscreteWeibull.",
            "Try NegativeBinomial in place of Poisson, or add a group effect.",
        ),
        "tails": ("Try Binomial or DiscreteWeibull.", FLEXIBLE_COUNTS[1]),
        "skew": FLEXIBLE_COUNTS,
    },
    "successes": {
        "dispersion": (
            "The trials in a row may differ in their chances, or depend on each other.",
            "Try BetaBinomial in place of Binomial, or add a group effect.",
        ),
        "tails": FLEXIBLE_SUCCESSES,
        "skew": FLEXIBLE_SUCCESSES,
    },
    "categories": dict.fromkeys(SYMPTOMS, FREE_CATEGORIES),
}
#: What a trend is a trend in.
MEANS: dict[Family, str] = {
    "lifetimes": "hazard",
    "binary": "probability",
    "successes": "probability",
    "counts": "rate",
}
SPREAD_REMEDIES: dict[Family, str] = {
    "positive": "Let the shape or the log's scale depend on it.",
    "bounded": "Let the precision depend on it.",
    "counts": "Let the dispersion depend on it, as NegativeBinomial's `alpha` can.",
    "successes": "Let the dispersion depend on it, as BetaBinomial's can.",
    "categories": "Let the cutpoints, or each category's own slope, depend on it.",
}


def on_shape(family: Family, kind: str, sign: float) -> str:
    """Word a fault in the shape of the outcomes' distribution."""
    side = int(sign > 0)
    if kind == "level" and family in ("binary", "lifetimes"):
        # Longer lifetimes are a lower hazard.
        is_higher = bool(side) == (family == "binary")
        symptom = f"The {MEANS[family]} is {'higher' if is_higher else 'lower'} than the model's."
        return f"{symptom} {REMEDIES[kind][side]}"
    remedies = OWN_REMEDIES.get(family, {}).get(kind, REMEDIES[kind])
    return f"{SYMPTOMS[kind][side]} {remedies[side]}"


def on_hazard(residuals: Residuals) -> str:
    """Word a fault in the shape of a law of lifetimes, by the events seen over those expected."""
    is_event = residuals.beyond[1] == 0
    # A right model makes each row's cumulative hazard a standard exponential lifetime.
    exposure = -log_ndtr(-np.where(is_event, residuals.means, residuals.ends[0]))
    ratios = np.ones(3)
    if is_event.sum() >= 10:
        edges = np.r_[0, np.quantile(exposure[is_event], [0.15, 0.75]), np.inf]
        expected = np.diff(np.minimum(exposure[:, None], edges).sum(axis=0))
        ratios = np.array([0.15, 0.6, 0.25]) * is_event.sum() / np.maximum(expected, 1e-9)
    early, middle, late = ratios
    seen = (
        f"The hazard has another shape: it is {early:.2g} times the model's at first, "
        f"{middle:.2g} times in the middle and {late:.2g} times late on."
    )
    if late < middle:
        law = "LogNormal or log-logistic, whose hazards rise and then fall"
        if early > middle:
            law = "a Weibull with a free shape, or a frailty"
        return f"{seen} If some never have the event, add a cure fraction. Otherwise try {law}."
    if early > middle:
        return f"{seen} Try a piecewise-constant hazard, or a mixture of early and late failures."
    return f"{seen} Try one that keeps rising, such as Weibull or Gompertz, or a piecewise one."


def on_covariate(family: Family, kind: str, along: Covariate) -> str:
    """Word a trend or a spread."""
    name = along.name
    if kind == "spread" and family == "lifetimes":
        return (
            f"The hazard's shape changes along {name}, so its effect is not the same at all "
            "times. Let the shape parameter, or a cure fraction, depend on it."
        )
    if kind == "spread":
        remedy = SPREAD_REMEDIES.get(family, "Let the scale depend on it.")
        return f"The spread changes along {name}. {remedy}"
    if name == FITTED_MEAN:
        remedy = "Try another link function, or an interaction."
    elif name == ROW_ORDER:
        remedy = "Add time, or whatever the rows are sorted by, or let rows depend on earlier ones."
    elif along.basis_size:
        remedy = "Make its curve more flexible, with more knots or basis functions."
    elif along.in_model:
        remedy = "Add a nonlinear term in it, such as a spline."
    else:
        remedy = "Add it to the mean." if family == "real" else "Add it as a predictor."
    return f"The {MEANS.get(family, 'mean')} is wrong along {name}. {remedy}"


def on_serial(family: Family, correlation: float) -> str:
    """Word a serial correlation."""
    remedy = "add the last outcome as a predictor, or a latent `pm.AR` or random walk"
    if family == "real":
        remedy = "give the errors a `pm.AR`, or add the last outcome as a predictor"
    if family == "lifetimes":
        remedy = "add the date of entry as a predictor"
    return (
        f"The residuals of neighbouring rows have a correlation of {correlation:.2f}, but the "
        f"model takes rows as independent. If they are in order of time, {remedy}. If they are "
        "listed by group, add a group effect."
    )
