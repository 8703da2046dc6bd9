"""True nulls in many families, with priors that ignore the data's units.

Each function builds a model on `n` rows in context. It returns the null, and a function from a
generator and a scale to new data and their true parameters.
"""

import numpy as np
import pymc as pm
from scipy import special

import pymc_universal as pu

NULLS = {}
NO_EFFECT = {"b": {0: 0}}


def null(build):
    NULLS[build.__name__] = build
    return build


def regression(n, dtype=float):
    x = pm.Data("x", np.ones((n, 3)))
    return pm.Normal("a", 0, 3) + x @ pm.Normal("b", 0, 3, shape=3), pm.Data(
        "y_data", np.ones(n, dtype)
    )


def drawn(n, outcomes, **others):
    """Draw covariates on a scale, and `outcomes(rng, predictor)`."""

    def draw(rng, scale):
        x = rng.normal(size=(n, 3))
        x[:, 0] += x[:, 1]
        b = np.array([0, 0.5, -0.3])
        data = {"x": x * scale, "y_data": outcomes(rng, 0.3 + x @ b)}
        return data, {"a": 0.3, "b": b / scale, **others}

    return draw


def coins(rng, eta):
    return rng.binomial(1, special.expit(eta))


def counts(rng, eta):
    return rng.poisson(np.exp(eta))


@null
def logistic(n):
    eta, y = regression(n, int)
    pm.Bernoulli("y", logit_p=eta, observed=y)
    return NO_EFFECT, drawn(n, coins)


@null
def poisson(n):
    eta, y = regression(n, int)
    pm.Poisson("y", pm.math.exp(eta), observed=y)
    return NO_EFFECT, drawn(n, counts)


@null
def one_sided(n):
    return {"b": {0: pu.Between(-np.inf, 0)}}, poisson(n)[1]


@null
def binomial(n):
    eta, y = regression(n, int)
    pm.Binomial("y", 6, logit_p=eta, observed=y)
    return NO_EFFECT, drawn(n, lambda rng, eta: rng.binomial(6, special.expit(eta)))


@null
def student(n):
    eta, y = regression(n)
    pm.StudentT("y", nu=4, mu=eta, sigma=pm.HalfNormal("s"), observed=y)
    return NO_EFFECT, drawn(n, lambda rng, eta: eta + 2 * rng.standard_t(4, n), s=2)


@null
def gamma(n):
    eta, y = regression(n)
    shape = pm.HalfNormal("k", 5)
    pm.Gamma("y", shape, shape / pm.math.exp(eta), observed=y)
    return NO_EFFECT, drawn(n, lambda rng, eta: rng.gamma(3, np.exp(eta) / 3), k=3)


@null
def censored_weibull(n):
    eta, y = regression(n)
    pm.Censored(
        "y", pm.Weibull.dist(pm.HalfNormal("k", 2), pm.math.exp(eta)), None, 2.0, observed=y
    )
    return NO_EFFECT, drawn(
        n, lambda rng, eta: np.minimum(np.exp(eta) * rng.weibull(1.5, n), 2), k=1.5
    )


@null
def a_scale(n):
    eta, y = regression(n)
    pm.Logistic("y", eta, pm.HalfNormal("s"), observed=y)
    return {"s": 0.7}, drawn(n, lambda rng, eta: rng.logistic(eta, 0.7), s=0.7)


@null
def a_factor(n):
    level, y = np.arange(n) % 3, pm.Data("y_data", np.ones(n, int))
    effects = pm.math.concatenate([np.zeros(1), pm.Normal("b", shape=2)])
    pm.Poisson("y", pm.math.exp(pm.Normal("a") + effects[level]), observed=y)
    return {"b": 0}, lambda rng, scale: (
        {"y_data": rng.poisson(1 + scale, n)},
        {"a": np.log1p(scale)},
    )


@null
def a_deterministic(n):
    y, rates = pm.Data("y_data", np.ones(n)), pm.HalfNormal("rate", shape=2)
    pm.Deterministic("gap", rates[1] - rates[0])
    pm.Exponential("y", rates[np.arange(n) % 2], observed=y)
    return {"gap": 0}, lambda rng, scale: (
        {"y_data": rng.exponential(scale, n)},
        {"rate": 1 / scale},
    )


@null
def random_intercepts(n):
    x, group, y = np.sin(np.arange(n)), np.arange(n) // 2, pm.Data("y_data", np.ones(n))
    effects = pm.Normal("u", pm.Normal("a"), pm.HalfNormal("tau"), shape=n // 2)
    pm.Normal("y", effects[group] + pm.Normal("b") * x, pm.HalfNormal("s"), observed=y)

    def draw(rng, scale):
        y = scale * rng.normal(rng.normal(size=n // 2)[group])
        return {"y_data": y}, {"a": 0, "tau": scale, "s": scale}

    return {"b": 0}, draw


@null
def a_boundary(n):
    x, y = np.linspace(0, 2, n), pm.Data("y_data", np.ones(n, int))
    pm.Poisson("y", pm.HalfNormal("background") + pm.HalfNormal("signal") * x, observed=y)
    return {"signal": 0}, lambda rng, scale: (
        {"y_data": rng.poisson(1 + scale, n)},
        {"background": 1 + scale},
    )


@null
def series(n):
    y = pm.Data("y_data", np.ones(n))
    start = pm.Normal.dist(0, 1e4)
    pm.AR("y", pm.Normal("rho", shape=1), pm.HalfNormal("s"), init_dist=start, observed=y)
    return {"rho": 0}, lambda rng, scale: (
        {"y_data": np.r_[rng.normal(0, 1e4), rng.normal(0, scale, n - 1)]},
        {"s": scale},
    )


@null
def volatility(n):
    y, share = pm.Data("y_data", np.ones(n)), pm.Uniform("reaction", 0, 1)
    pm.GARCH11("y", pm.HalfNormal("floor"), share, pm.Uniform("memory", 0, 1), 1.0, observed=y)

    def draw(rng, scale):
        y, variance = np.zeros(n), 1.0
        for t in range(n):
            y[t] = rng.normal(0, np.sqrt(variance))
            variance = scale + 0.3 * y[t] ** 2 + 0.5 * variance
        return {"y_data": y}, {"floor": scale, "memory": 0.5}

    return {"reaction": 0.3}, draw


@null
def median(n):
    eta, y = regression(n)
    pm.AsymmetricLaplace("y", kappa=1, mu=eta, b=pm.HalfNormal("rate", 3), observed=y)
    return NO_EFFECT, drawn(n, lambda rng, eta: rng.laplace(eta), rate=1)
