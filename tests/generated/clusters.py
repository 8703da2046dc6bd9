"""A cluster trial of counts, from a seed, in one of the ways of writing that."""

import numpy as np
import pymc as pm
from scipy import special


def build(seed):
    """Return a model, and the true values of its parameters."""
    rng = np.random.default_rng([seed, 4])
    n_groups = int(rng.integers(6, 30))
    group = rng.permutation(np.repeat(np.arange(n_groups), rng.integers(2, 20, n_groups)))
    arm = 1.0 * (np.arange(n_groups) < rng.integers(2, n_groups - 1))
    truth = {"a": rng.normal(), "b": rng.normal(0, 0.7), "tau": rng.choice([0.05, 0.5, 1.5])}
    eta = (truth["a"] + truth["b"] * arm + rng.normal(0, truth["tau"], n_groups))[group]
    with pm.Model() as model:
        means, tau = pm.Normal("a", 0, 3) + pm.Normal("b") * arm, pm.HalfCauchy("tau", 1)
        if rng.random() < 0.5:
            predictor = pm.Normal("u", means, tau)[group]
        else:
            predictor = (means + tau * pm.Normal("u", shape=n_groups))[group]
        if rng.random() < 0.5:
            age = rng.normal(rng.choice([0, 50]) + 3 * arm[group], 10)
            truth["c"] = rng.normal(0, 0.03)
            truth["a"] -= truth["c"] * age.mean()
            eta += truth["c"] * (age - age.mean())
            predictor += pm.Normal("c") * age
        sizes = rng.integers(1, rng.choice([2, 6, 200]), len(group))
        if rng.random() < 0.4:
            rates = sizes * pm.math.exp(predictor)
            pm.Poisson("y", rates, observed=rng.poisson(sizes * np.exp(eta)))
        else:
            events = rng.binomial(sizes, special.expit(eta))
            pm.Binomial("y", n=sizes, logit_p=predictor, observed=events)
    return model, truth
