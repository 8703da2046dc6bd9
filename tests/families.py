"""Null models with priors that ignore the data's units, and data from them with SciPy's density.

`draw` returns the data to set, and each row's log-density at the true parameter.
"""

import numpy as np
import pymc as pm
from scipy import special, stats

FAMILIES = {}


def family(draw):
    def register(build):
        FAMILIES[build.__name__] = (build, draw)
        return build

    return register


def data(*names):
    return [pm.Data(name, np.ones(3)) for name in names]


def sample(law, rng, n, **others):
    y = law.rvs(size=n, random_state=rng)
    return {"y_data": y, **others}, (law.logpdf if hasattr(law, "pdf") else law.logpmf)(y)


def draw_regression(rng, n, scale):
    x = rng.choice([1e-4 * rng.normal(size=n), 2000.0 + rng.integers(0, 25, n)])
    return sample(stats.norm(scale * (50 + (x - x.mean()) / x.std()), scale), rng, n, x=x)


@family(draw_regression)
def regression():
    x, y = data("x", "y_data")
    pm.Normal("y", pm.Normal("a") + pm.Normal("b") * x, pm.HalfNormal("sigma"), observed=y)


def draw_mixture(rng, n, scale, k=2):
    w, mu = (
        rng.dirichlet(np.full(k, 2.0)),
        scale * (50 + rng.choice([1, 4, 15]) * rng.normal(size=k)),
    )
    y = rng.normal(mu[rng.choice(k, n, p=w)], scale)
    return {"y_data": y}, special.logsumexp(stats.norm.logpdf(y[:, None], mu, scale), axis=1, b=w)


@family(draw_mixture)
def two_normals():
    w, mu = pm.Dirichlet("w", np.ones(2)), pm.Normal("mu", shape=2)
    pm.NormalMixture("y", w=w, mu=mu, sigma=pm.HalfNormal("sigma"), observed=data("y_data")[0])


@family(lambda rng, n, scale: draw_mixture(rng, n, scale, 3))
def three_ordered_normals():
    ordered = pm.distributions.transforms.ordered
    w, mu = pm.Dirichlet("w", np.ones(3)), pm.Normal("mu", shape=3, transform=ordered)
    pm.NormalMixture("y", w=w, mu=mu, sigma=pm.HalfNormal("sigma"), observed=data("y_data")[0])


@family(lambda rng, n, scale: sample(stats.t(rng.choice([2, 8, 1e3]), 30 * scale, scale), rng, n))
def student():
    nu, mu, sigma = pm.Gamma("nu", 2, 0.1), pm.Normal("mu"), pm.HalfNormal("sigma")
    pm.StudentT("y", nu=nu, mu=mu, sigma=sigma, observed=data("y_data")[0])


@family(lambda rng, n, scale: sample(stats.gamma(rng.choice([0.5, 3, 200]), 0, scale), rng, n))
def gamma():
    pm.Gamma("y", pm.HalfNormal("alpha"), pm.HalfNormal("beta"), observed=data("y_data")[0])


@family(lambda rng, n, scale: sample(stats.weibull_min(rng.uniform(0.6, 6), 0, scale), rng, n))
def weibull():
    pm.Weibull("y", pm.HalfNormal("k"), pm.HalfNormal("scale"), observed=data("y_data")[0])


@family(lambda rng, n, scale: sample(stats.uniform(3 * scale, scale), rng, n))
def uniform():
    lower = pm.Normal("lower")
    pm.Uniform("y", lower, lower + pm.HalfNormal("width"), observed=data("y_data")[0])


@family(lambda rng, n, scale: sample(stats.pareto(2.5, 0, scale), rng, n))
def pareto():
    pm.Pareto("y", pm.HalfNormal("alpha"), pm.HalfNormal("m"), observed=data("y_data")[0])


def draw_laplace(rng, n, scale):
    x = rng.normal(size=n)
    return sample(stats.laplace(scale * (20 + x), scale), rng, n, x=x)


@family(draw_laplace)
def median_regression():
    x, y = data("x", "y_data")
    pm.Laplace("y", pm.Normal("a") + pm.Normal("b") * x, pm.HalfNormal("s"), observed=y)


def draw_logistic(rng, n, scale):
    x = rng.normal(size=n)
    return sample(
        stats.bernoulli(special.expit(rng.choice([1, 12]) * x)), rng, n, x=scale * (x + 9)
    )


@family(draw_logistic)
def logistic():
    x, y = data("x", "y_data")
    pm.Bernoulli("y", logit_p=pm.Normal("a") + pm.Normal("b") * x, observed=y)


def draw_counts(rng, n, scale):
    x, alpha = rng.normal(size=n), rng.choice([0.7, 5, 1e4])
    mean = np.exp(1.5 + 0.4 * x)
    return sample(stats.nbinom(alpha, alpha / (alpha + mean)), rng, n, x=scale * x)


@family(draw_counts)
def negative_binomial():
    x, y = data("x", "y_data")
    mean = pm.math.exp(pm.Normal("a") + pm.Normal("b") * x)
    pm.NegativeBinomial("y", mu=mean, alpha=pm.Exponential("alpha"), observed=y)


def draw_zeros(rng, n, scale):
    psi, mean = rng.choice([0.6, 1.0]), np.clip(scale, 0.7, 1e4)
    y = rng.poisson(mean, n) * (rng.random(n) < psi)
    return {"y_data": y}, np.log(psi * stats.poisson.pmf(y, mean) + (1 - psi) * (y == 0))


@family(draw_zeros)
def zero_inflated():
    psi, mu = pm.Beta("psi", 1, 1), pm.Exponential("mu")
    pm.ZeroInflatedPoisson("y", psi=psi, mu=mu, observed=data("y_data")[0])


def draw_saturation(rng, n, scale):
    x = rng.uniform(0, 5, n)
    return sample(stats.norm(10 * scale * x / (1.5 + x), scale), rng, n, x=x * scale)


@family(draw_saturation)
def michaelis_menten():
    x, y = data("x", "y_data")
    mean = pm.Normal("top") * x / (pm.HalfNormal("half") + x)
    pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=y)


def draw_censored(rng, n, scale):
    law, limit = stats.norm(40 * scale, scale), np.full(n, 40.5 * scale)
    y = np.minimum(law.rvs(n, random_state=rng), limit)
    return {"y_data": y, "x": limit}, np.where(y < limit, law.logpdf(y), law.logsf(y))


@family(draw_censored)
def censored():
    limit, y = data("x", "y_data")
    pm.Censored(
        "y", pm.Normal.dist(pm.Normal("mu"), pm.HalfNormal("sigma")), None, limit, observed=y
    )


def draw_two_lines(rng, n, scale):
    x = rng.uniform(-2, 2, n)
    means = scale * (10 + x[:, None] * rng.normal(0, 3, 2) + rng.normal(0, 2, 2))
    y = rng.normal(means[np.arange(n), rng.integers(0, 2, n)], scale)
    logs = stats.norm.logpdf(y[:, None], means, scale)
    return {"y_data": y, "x": x}, special.logsumexp(logs, axis=1, b=0.5)


@family(draw_two_lines)
def two_lines():
    x, y = data("x", "y_data")
    mean = pm.Normal("a", shape=2) + pm.Normal("b", shape=2) * x[:, None]
    w = pm.Dirichlet("w", np.ones(2))
    pm.NormalMixture("y", w=w, mu=mean, sigma=pm.HalfNormal("sigma"), observed=y)
