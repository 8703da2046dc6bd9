"""Test whether at most 5 of 30 predictors matter, without trying the 142,506 sets of five."""

import numpy as np
import pymc as pm

import pymc_universal as pu

ROWS, COLUMNS, KEPT = 600, 30, 5
rng = np.random.default_rng(0)
x = rng.normal(size=(ROWS, COLUMNS))
y = rng.normal(x[:, :20].sum(axis=1))

with pm.Model() as sparse:
    chosen = pm.Categorical("chosen", np.full(COLUMNS, 1 / COLUMNS), shape=KEPT)
    mean = pm.Data("x", x)[:, chosen] @ pm.Normal("beta", shape=KEPT)
    pm.Normal("y", mean, pm.HalfNormal("sigma", 3), observed=y)

with pm.Model() as dense:
    pm.Normal("y", x @ pm.Normal("beta", shape=COLUMNS), pm.HalfNormal("sigma", 3), observed=y)


def upper_bound(d0):
    """Bound the best five columns' log-likelihood, with one least-squares fit.

    A sparse fit is at least as far from the full fit as the latter's 25 smallest coefficients,
    and each unit of squared distance adds at least the design's least eigenvalue to the error.
    """
    beta, (error,), _, singular = np.linalg.lstsq(x[d0], y[d0])
    error += singular[-1] ** 2 * np.sort(beta**2)[:-KEPT].sum()
    return -len(d0) / 2 * (np.log(2 * np.pi * error / len(d0)) + 1)


print(pu.split_lrt(sparse, model=dense, relaxation=upper_bound, splits=8, random_seed=1))
