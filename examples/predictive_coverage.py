"""Watch whether a fitted model's 90% predictive interval still covers 90% of new data."""

import numpy as np
import pymc as pm

import pymc_universal as pu

rng = np.random.default_rng(0)
x = rng.uniform(-2, 2, 2_000)
new_x = rng.uniform(-2, 2, 1_500)
# The noise grows by half after 700 new rows.
new_y = rng.normal(1 + 2 * new_x, np.where(np.arange(1_500) < 700, 1.0, 1.5))

with pm.Model():
    mean = pm.Normal("a", 0, 5) + pm.Normal("b", 0, 5) * (data := pm.Data("x", x))
    pm.Normal(
        "y", mean, pm.HalfNormal("sigma", 5), observed=rng.normal(1 + 2 * x), shape=data.shape
    )
    posterior = pm.sample(chains=2, cores=1, random_seed=1, progressbar=False)
    pm.set_data({"x": new_x})
    predicted = pm.sample_posterior_predictive(posterior, random_seed=1, progressbar=False)

lower, upper = predicted.posterior_predictive["y"].quantile([0.05, 0.95], ("chain", "draw")).values
covered = (lower <= new_y) & (new_y <= upper)
print(pu.mean_test(covered, 0.9, family=pu.Bounded(0, 1), alternative="less"))
