"""Models and closed forms that several test files use."""

import numpy as np
import pymc as pm
from scipy import stats


def rest(d0, n):
    return np.setdiff1d(np.arange(n), d0)


def normal_maximum(residuals):
    """The Normal log-likelihood at its best scale."""
    return stats.norm.logpdf(residuals, 0, np.sqrt(np.mean(residuals**2))).sum()


def ols_maximum(design, y):
    design = design / np.abs(design).max(axis=0)
    return normal_maximum(y - design @ np.linalg.lstsq(design, y)[0])


def normal_model(y):
    with pm.Model() as model:
        mu, sigma = pm.Normal("mu", 0, 100), pm.HalfNormal("sigma", 10)
        pm.Normal("y", mu, sigma, observed=pm.Data("y_data", y))
    return model


def mixture_model(y, k, *, free_scales=False, centre=0.0, spread=10.0):
    with pm.Model() as model:
        w = pm.Dirichlet("w", np.ones(k))
        mu = pm.Normal("mu", centre, spread, shape=k)
        sigma = pm.HalfNormal("sigma", spread / 2, shape=k if free_scales else ())
        pm.NormalMixture("y", w=w, mu=mu, sigma=sigma, observed=pm.Data("y_data", y))
    return model


def mixture_log_likelihood(y, w, mu, sigma):
    return np.log(stats.norm.pdf(y[:, None], mu, sigma) @ w).sum()
