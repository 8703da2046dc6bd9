"""The quick integrals of the usual mixed models, against sums over a fine grid."""

import functools

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

from pymc_universal._likelihood.stack import Stack
from pymc_universal._model.prepare import preparation

RNG = np.random.default_rng(0)
GROUP, X = RNG.permutation(np.arange(60) % 12), RNG.normal(size=60)
TRIALS = RNG.integers(1, 12, 60)
EXPOSURE = RNG.uniform(0.5, 2, 60) * (np.arange(60) > 2)
ETA = 0.3 + 0.5 * X + RNG.normal(size=12)[GROUP]
OUTCOMES = {
    "bernoulli": RNG.binomial(1, special.expit(ETA)),
    "binomial": RNG.binomial(TRIALS, special.expit(ETA)),
    "poisson": RNG.poisson(EXPOSURE * np.exp(ETA)),
    "normal": RNG.normal(ETA, 0.7),
}
#: Effects on the intercept; on the slope too; and with a slope in which the predictor is curved.
FORMS = ("intercepts", "slopes", "curved")


@functools.cache
def likelihood_of(family, form):
    y = OUTCOMES[family]
    with pm.Model() as model:
        a, b, sd = pm.Normal("a"), pm.Normal("b"), pm.HalfNormal("sd")
        eta = pm.Normal("u", a, sd, shape=12)[GROUP] + (b**3 if form == "curved" else b) * X
        if form == "slopes":
            eta += pm.Normal("v", 0, sd / 5, shape=12)[GROUP] * X
        if family == "bernoulli":
            pm.Bernoulli("y", logit_p=eta, observed=y)
        elif family == "binomial":
            pm.Binomial("y", TRIALS, pm.math.invlogit(eta), observed=y)
        elif family == "poisson":
            pm.Poisson("y", EXPOSURE * pm.math.exp(eta), observed=y)
        else:
            pm.Normal("y", eta, 0.7, observed=y)
    return preparation.read(None, model, preparation.Options())[2].likelihood


def on_a_grid(family, form, a, b, sd):
    has_slopes = form == "slopes"
    u = np.linspace(-12, 12, 601 if has_slopes else 4001)
    v = np.linspace(-7, 7, 101) if has_slopes else np.zeros(1)
    log_weights = np.add.outer(*(special.log_softmax(-(each**2) / 2) for each in (u, v)))
    eta = a + sd * u[:, None, None] + ((b**3 if form == "curved" else b) + sd / 5 * v[:, None]) * X
    y = OUTCOMES[family]
    if family == "poisson":
        terms = stats.poisson.logpmf(y, EXPOSURE * np.exp(eta))
    elif family == "normal":
        terms = stats.norm.logpdf(y, eta, 0.7)
    else:
        n = TRIALS if family == "binomial" else 1
        terms = y * special.log_expit(eta) + (n - y) * special.log_expit(-eta)
        terms += np.log(special.comb(n, y))
    return sum(special.logsumexp(terms[..., g == GROUP].sum(-1) + log_weights) for g in range(12))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("family", OUTCOMES)
def test_the_value_and_its_shortfall_enclose_the_integral(family, form):
    likelihood = likelihood_of(family, form)
    assert (likelihood.coefficients is None) == (form == "curved")
    data = likelihood.on()
    # Each point starts from the modes of the last, which lies far from it.
    for a, b, sd in [(0.3, 0.5, 1), (-5, 1.1, 2), (2, -1, 1e-3), (0, 0, 2)]:
        z, exact = np.array([a, b, np.log(sd)]), on_a_grid(family, form, a, b, sd)
        value, gradient = data(z)
        assert value - 1e-5 <= exact <= value + data.shortfall(z) + 1e-9
        assert value == pytest.approx(exact, abs=1e-3)
        slopes = [(data(z + h)[0] - data(z - h)[0]) / 2e-3 for h in 1e-3 * np.eye(3)]
        np.testing.assert_allclose(gradient, slopes, rtol=2e-3, atol=5e-3)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("family", ["binomial", "normal"])
def test_subsets_of_any_length_are_evaluated_together(family, form, rng):
    likelihood, order = likelihood_of(family, form), rng.permutation(60)
    subsets = [likelihood.on(order[:size]) for size in (7, 60, 0, 31, 31)]
    subsets += [likelihood.on(order[size:], order[:size]) for size in (20, 45, 50)]
    subsets[3] = subsets[3].fix(np.array([np.nan, 0.4, 0.0]))
    points = rng.normal(size=(len(subsets), 3))
    points[4, 2] = 800  # A scale that overflows must spoil no other subset.
    values, gradients = Stack(subsets)(points)
    assert values[4] == -np.inf
    for i in set(range(len(subsets))) - {4}:
        np.testing.assert_allclose(
            np.r_[subsets[i](points[i])], np.r_[values[i], gradients[i]], atol=1e-3
        )


def test_outcomes_that_are_all_but_certain_lose_no_digits():
    certain = likelihood_of("bernoulli", "intercepts").with_values((X > 0).astype(float))
    assert certain.on()(np.array([0, 1e18, 0]))[0] == pytest.approx(0, abs=1e-9)


def test_a_count_with_no_exposure_is_impossible():
    impossible = likelihood_of("poisson", "intercepts").with_values(np.ones(60))
    assert impossible.on()(np.zeros(3))[0] == -np.inf
