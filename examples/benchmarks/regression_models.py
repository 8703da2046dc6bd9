"""Regressions as users write them, over a grid of distributions, links and priors."""

import numpy as np
import pymc as pm
from scipy import special, stats

FAMILIES = (
    "logit",
    "probit",
    "cloglog",
    "poisson",
    "negative_binomial",
    "gamma",
    "beta",
    "ordinal",
)
PRIORS = {
    "normal": lambda name, **shape: pm.Normal(name, 0, 2.5, **shape),
    "student_t": lambda name, **shape: pm.StudentT(name, nu=3, sigma=2.5, **shape),
    "bounded": lambda name, **shape: pm.Uniform(name, -5, 5, **shape),
}
CUTPOINTS = np.array([-1.0, 0.0, 1.2])


def simulate(family, rng, n_rows=800, n_columns=8):
    """Return covariates, with a constant first unless the outcome is ordinal, and outcomes."""
    x = rng.normal(size=(n_rows, n_columns))
    if family != "ordinal":
        x[:, 0] = 1
    eta = x @ np.linspace(0.3, -0.2, n_columns)
    chances = {
        "logit": special.expit(eta),
        "probit": stats.norm.cdf(eta),
        "cloglog": -np.expm1(-np.exp(eta)),
    }
    if family in chances:
        return x, rng.binomial(1, chances[family])
    if family == "poisson":
        return x, rng.poisson(np.exp(eta))
    if family == "negative_binomial":
        return x, rng.negative_binomial(2, 2 / (2 + np.exp(eta)))
    if family == "gamma":
        return x, rng.gamma(3, np.exp(eta) / 3)
    if family == "beta":
        return x, rng.beta(10 * chances["logit"], 10 * (1 - chances["logit"]))
    return x, np.searchsorted(CUTPOINTS, eta + rng.logistic(size=n_rows))


def regression(family, prior, x, y):
    """Return a model whose coefficients are `b`."""
    with pm.Model() as model:
        eta = x @ PRIORS[prior]("b", shape=x.shape[1])
        if family == "logit":
            pm.Bernoulli("y", logit_p=eta, observed=y)
        elif family == "probit":
            pm.Bernoulli("y", pm.math.invprobit(eta), observed=y)
        elif family == "cloglog":
            pm.Bernoulli("y", 1 - pm.math.exp(-pm.math.exp(eta)), observed=y)
        elif family == "poisson":
            pm.Poisson("y", pm.math.exp(eta), observed=y)
        elif family == "negative_binomial":
            alpha = pm.Exponential("alpha", 0.2)
            pm.NegativeBinomial("y", mu=pm.math.exp(eta), alpha=alpha, observed=y)
        elif family == "gamma":
            shape = pm.HalfNormal("shape", 10)
            pm.Gamma("y", alpha=shape, beta=shape / pm.math.exp(eta), observed=y)
        elif family == "beta":
            precision = pm.Gamma("precision", 2, 0.1)
            pm.Beta("y", mu=pm.math.invlogit(eta), nu=precision, observed=y)
        else:
            ordered = pm.distributions.transforms.ordered
            cutpoints = pm.Normal("cutpoints", [-1, 0, 1], 2, transform=ordered)
            pm.OrderedLogistic("y", eta=eta, cutpoints=cutpoints, compute_p=False, observed=y)
    return model
