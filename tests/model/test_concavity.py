"""Which likelihoods are proved to have one peak, or to be concave in some of their parameters."""

import bambi
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import pymc_universal as pu
from pymc_universal._model.prepare.preparation import Options, PreparedModel

_rng = np.random.default_rng(0)
X, COINS, COUNTS, TIMES = (
    _rng.normal(size=40),
    _rng.integers(2, size=40),
    _rng.poisson(3, 40),
    _rng.gamma(2, size=40),
)
GROUP, exp = np.arange(40) // 4, pm.math.exp


def scale(name="s"):
    return pm.HalfNormal(name)


#: An observed variable given a predictor, whether it has one peak, and what it is concave in.
MODELS = {
    "probit": (lambda eta: pm.Bernoulli("y", pm.math.invprobit(eta), observed=COINS), True, "ab"),
    "cloglog": (lambda eta: pm.Bernoulli("y", 1 - exp(-exp(eta)), observed=COINS), True, "ab"),
    "guessing": (
        lambda eta: pm.Bernoulli("y", 0.6 + 0.4 * pm.math.erf(eta), observed=COINS),
        False,
        "",
    ),
    "exposure": (
        lambda eta: pm.Poisson("y", TIMES * scale() * exp(eta), observed=COUNTS),
        True,
        "abs",
    ),
    "background": (lambda eta: pm.Poisson("y", 1 + exp(eta), observed=COUNTS), False, ""),
    "sum": (
        lambda eta: pm.Poisson("y", (s := scale()) * exp(eta + s), observed=COUNTS),
        False,
        "ab",
    ),
    "negative binomial": (
        lambda eta: pm.NegativeBinomial("y", exp(eta), scale(), observed=COUNTS),
        False,
        "ab",
    ),
    "gamma": (lambda eta: pm.Gamma("y", (s := scale()), s / exp(eta), observed=TIMES), False, "ab"),
    "gamma by its sd": (
        lambda eta: pm.Gamma("y", mu=exp(eta), sigma=scale(), observed=TIMES),
        False,
        "",
    ),
    "censored Weibull": (
        lambda eta: pm.Censored(
            "y", pm.Weibull.dist(scale(), exp(eta)), None, 3, observed=TIMES.clip(0, 3)
        ),
        True,
        "ab",
    ),
    "student": (lambda eta: pm.StudentT("y", nu=4, mu=eta, observed=TIMES - 2), False, ""),
    "two scales": (
        lambda eta: pm.Normal("y", eta, scale() + scale("t") * X**2, observed=TIMES - 2),
        False,
        "ab",
    ),
    "mixed": (
        lambda eta: pm.Poisson(
            "y", exp(eta + pm.Normal("u", 0, scale(), shape=10)[GROUP]), observed=COUNTS
        ),
        False,
        "ab",
    ),
}


def likelihood_of(model):
    read = PreparedModel(model, Options())
    return read.likelihood(read.restricted)


@pytest.mark.parametrize("name", MODELS)
def test_what_is_proved_is_true(rng, name):
    observe, one_peak, concave_in = MODELS[name]
    with pm.Model() as model:
        observe(pm.Normal("a") + pm.Normal("b") * X)
    likelihood = likelihood_of(model)
    assert (likelihood.one_peak, likelihood.concave_in) == (one_peak, set(concave_in))
    data, variables = likelihood.on(), likelihood.parameters.variables
    moves = np.array([each in concave_in for each in variables])
    for z, step in rng.normal(0, 0.4, (20, 2, len(variables))):
        assert data(z + moves * step)[0] + data(z - moves * step)[0] <= 2 * data(z)[0] + 1e-6


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_bambis_links(link):
    data = pd.DataFrame({"y": COINS, "x": X})
    assert likelihood_of(bambi.Model("y ~ x", data, family="bernoulli", link=link)).one_peak


def test_rates_with_no_events_vanish_and_the_rest_are_fitted(rng):
    exposure = rng.uniform(0.5, 2, (6, 40))
    counts = rng.poisson(exposure * (np.arange(40) % 4 == 0))
    with pm.Model():
        pm.Poisson("y", exposure * pm.Gamma("rate", 0.01, 0.01, shape=40), observed=counts)
        found = pu.fit_mle().log_likelihood
    best = stats.poisson.logpmf(counts, exposure * counts.sum(0) / exposure.sum(0)).sum()
    assert found == pytest.approx(best, abs=1e-4)
