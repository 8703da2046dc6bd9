"""Subjects who each answer the same items, from a seed, in one of the ways of writing that."""

import numpy as np
import pymc as pm
from scipy import special


def build(seed):
    """Return a model, and the true values of its parameters and of the items' effects."""
    rng = np.random.default_rng([seed, 3])
    n_subjects, n_items = int(rng.integers(12, 25)), int(rng.integers(4, 9))
    subject, item = np.divmod(rng.permutation(n_subjects * n_items), n_items)
    x = (subject + item) % 2 if rng.random() < 0.5 else rng.normal(size=len(item))
    truth = {"a": rng.normal(), "b": rng.normal(0, 0.4), "tau": rng.choice([0.1, 1.0])}
    truth["ease"] = rng.normal(0, rng.choice([0.1, 0.8]), n_items)
    ability = rng.normal(0, truth["tau"], n_subjects)
    eta = truth["a"] + truth["b"] * x + ability[subject] + truth["ease"][item]
    with pm.Model() as model:
        if rng.random() < 0.5:
            ease = pm.Normal("ease", 0, pm.HalfNormal("omega"), shape=n_items)
        else:
            ease = pm.HalfCauchy("omega", 1) * pm.Normal("ease", shape=n_items)
        ability = pm.Normal("ability", pm.Normal("a"), pm.HalfNormal("tau"), shape=n_subjects)
        predictor = pm.Normal("b") * x + ability[subject] + ease[item]
        if rng.random() < 0.3:
            pm.Poisson("y", pm.math.exp(predictor), observed=rng.poisson(np.exp(eta)))
        else:
            pm.Bernoulli("y", logit_p=predictor, observed=rng.binomial(1, special.expit(eta)))
    return model, truth
