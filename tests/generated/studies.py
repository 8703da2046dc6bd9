"""A meta-analysis of counts from a seed, in one of the ways that it may be written."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special

CODINGS = [0, 1], [1, 0], [-0.5, 0.5], [-1, 1]


def build(seed):
    """Return a model, and the true values of its likelihood's parameters."""
    rng = np.random.default_rng([seed, 2])
    count, is_poisson = int(rng.choice([4, 7, 12, 25])), rng.random() < 0.3
    coding, sizes = np.array(CODINGS[rng.integers(4)]), rng.integers(20, 400, (count, 2))
    truth = {"mu": rng.normal(0, 0.4), "tau": rng.choice([0.01, 0.3, 0.7])}
    baselines = rng.normal(rng.uniform(-4, 0), 0.6, count)
    eta = baselines[:, None] + np.outer(rng.normal(truth["mu"], truth["tau"], count), coding)
    events = (
        rng.poisson(sizes * np.exp(eta)) if is_poisson else rng.binomial(sizes, special.expit(eta))
    )

    def observe(name, eta, at):
        if is_poisson:
            pm.Poisson(name, pt.exp(eta[at] + np.log(sizes[at])), observed=events[at])
        else:
            pm.Binomial(name, sizes[at], logit_p=eta[at], observed=events[at])

    with pm.Model() as model:
        mu, tau = pm.Normal("mu"), pm.HalfNormal("tau")
        if rng.random() < 0.5:
            effects = pm.Normal("effect", mu, tau, shape=count)
        else:
            effects = mu + tau * pm.Normal("z", shape=count)
        if rng.random() < 0.6:
            truth["baseline"], centre, spread = baselines, -2, 3
        else:
            truth |= {"centre": baselines.mean(), "spread": 0.6}
            centre, spread = pm.Normal("centre", -2, 3), pm.HalfNormal("spread")
        eta = (
            pm.Normal("baseline", centre, spread, shape=count)[:, None] + effects[:, None] * coding
        )
        layout = rng.choice(["wide", "by arm", "shuffled"])
        if layout == "by arm":
            observe("first", eta, np.s_[:, 0])
            observe("second", eta, np.s_[:, 1])
        else:
            rows = np.divmod(rng.permutation(2 * count), 2)
            observe("events", eta, np.s_[:] if layout == "wide" else rows)
    return model, truth
