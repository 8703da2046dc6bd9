"""The models and data that the benchmarks share."""

import numpy as np
import pymc as pm


def mixture_data(rng, rows=200, mu=1.5):
    return rng.normal(rng.choice([-mu, mu], rows))


def one_and_two(y):
    """One Gaussian, and a mixture of two with a shared scale."""
    with pm.Model() as one:
        mu, sigma = pm.Normal("mu", 0, 10), pm.HalfNormal("sigma", 5)
        pm.Normal("y", mu, sigma, observed=pm.Data("y_data", y))
    with pm.Model() as two:
        w, mu = pm.Dirichlet("w", np.ones(2)), pm.Normal("mu", 0, 10, shape=2)
        pm.NormalMixture("y", w, mu, pm.HalfNormal("sigma", 5), observed=pm.Data("y_data", y))
    return one, two


def regression(x, y, family="normal"):
    with pm.Model() as model:
        mean = pm.Data("x", x) @ pm.Normal("b", 0, 10, shape=x.shape[1])
        y = pm.Data("y_data", y)
        if family == "normal":
            pm.Normal("y", mean, pm.HalfNormal("sigma", 5), observed=y)
        elif family == "poisson":
            pm.Poisson("y", pm.math.exp(mean), observed=y)
        else:
            pm.Bernoulli("y", logit_p=mean, observed=y)
    return model


def random_intercepts(y, size):
    with pm.Model() as model:
        u = pm.Normal("u", pm.Normal("mu", 0, 10), pm.HalfNormal("tau", 2), shape=len(y) // size)
        mean = u[np.arange(len(y)) // size]
        pm.Normal("y", mean, pm.HalfNormal("sigma", 5), observed=pm.Data("y_data", y))
    return model
