"""Quick forms of a likelihood, against slow and independent ones."""

import mpmath
import numpy as np
import pymc as pm
import pytensor
import pytest
from scipy import integrate, optimize, special, stats

import pymc_universal as pu
from pymc_universal._likelihood.stack import Stack
from pymc_universal._model.prepare import preparation
from pymc_universal._model.read.repairs import log_density


def likelihood_of(model):
    return preparation.read(None, model, preparation.Options())[2].likelihood


def at(likelihood, **point):
    natural = np.concatenate([np.ravel(point[name]) for name in likelihood.parameters.variables])
    return likelihood.on()(likelihood.parameters.unconstrained(natural))[0]


@pytest.mark.parametrize("shape", [0.3, 999.0, 1001.0, 1e9, 1e18, 1e100])
def test_large_shapes_keep_their_digits(shape):
    one = pytensor.tensor.dscalar()

    def ours(dist, value):
        return log_density("y", dist, pm.math.constant(value)).eval(
            {one: 1.0}, mode="FAST_COMPILE", on_unused_input="ignore"
        )

    with mpmath.workdps(150):
        a, gamma, log = mpmath.mpf(shape), mpmath.loggamma, mpmath.log
        student = gamma((a + 1) / 2) - gamma(a / 2) - log(a * mpmath.pi) / 2 - log(2)
        student -= (a + 1) / 2 * log(1 + 2.25 / a)
        counts = gamma(a + 7) - gamma(a) - gamma(8) + a * log(a / (a + 3)) + 7 * log(3 / (a + 3))
        hits = log(120) + gamma(a + 3) + gamma(2 * a + 7) - gamma(3 * a + 10)
        hits += gamma(3 * a) - gamma(a) - gamma(2 * a)
    shape, two = np.float64(shape), np.float64(2)
    found = [
        ours(pm.StudentT.dist(nu=shape, mu=1.0, sigma=two), 4.0),
        ours(pm.NegativeBinomial.dist(mu=3 * one, alpha=shape * one), 7),
        ours(pm.BetaBinomial.dist(shape, 2 * shape, 10), 3),
        ours(pm.DirichletMultinomial.dist(10, np.array([shape, 2 * shape])), np.array([3, 7])),
    ]
    np.testing.assert_allclose(found, np.array([student, counts, hits, hits], float), atol=1e-9)


def test_gamma_effects_on_rates_match_numerical_integration(rng):
    group, exposure = np.arange(36) % 12, rng.uniform(0, 2, 36) * (np.arange(36) > 1)
    y = rng.poisson(exposure * rng.gamma(2, 1, 12)[group])
    with pm.Model() as model:
        effects = pm.Gamma("g", pm.Exponential("a", 1), pm.Exponential("b", 1), shape=12)
        pm.Poisson("y", exposure * effects[group], observed=y)

    def one(j):
        def density(g):
            rows = stats.poisson.pmf(y[group == j], g * exposure[group == j])
            return rows.prod() * stats.gamma.pdf(g, 1.7, scale=1 / 0.8)

        return np.log(integrate.quad(density, 0, 60, epsabs=0)[0])

    likelihood = likelihood_of(model)
    assert hasattr(likelihood, "closed_form")
    assert at(likelihood, a=1.7, b=0.8) == pytest.approx(sum(map(one, range(12))), abs=1e-6)


def test_a_gamma_effect_that_is_added_to_a_rate_has_no_closed_form(rng):
    with pm.Model() as model:
        effects = pm.Gamma("g", pm.Exponential("a", 1), 1, shape=12)
        pm.Poisson("y", 0.5 + effects, observed=rng.poisson(2, 12))
    assert not hasattr(likelihood_of(model), "closed_form")


def test_beta_effects_match_the_beta_binomial(rng):
    trials = rng.integers(5, 40, 15)
    y = rng.binomial(trials, rng.beta(2, 5, 15))
    with pm.Model() as model:
        chance = pm.Beta("p", pm.Exponential("a", 1), pm.Exponential("b", 1), shape=15)
        pm.Binomial("y", trials, chance, observed=y)
    likelihood = likelihood_of(model)
    assert hasattr(likelihood, "closed_form")
    exact = stats.betabinom.logpmf(y, trials, 2.5, 4).sum()
    assert at(likelihood, a=2.5, b=4) == pytest.approx(exact, abs=1e-6)


@pytest.fixture(scope="module")
def logistic():
    rng = np.random.default_rng(0)
    x = np.c_[np.ones(120), rng.normal(size=(120, 2))]
    with pm.Model() as model:
        b = pm.Normal("b", shape=3)
        pm.Deterministic("gap", b[1] - 2 * b[2])
        pm.Bernoulli("y", logit_p=x @ b, observed=rng.binomial(1, special.expit(x[:, 1])))
    return model


def test_a_stack_gives_what_each_subset_does(logistic, rng):
    likelihood = likelihood_of(logistic)
    subsets = [likelihood.on(rng.choice(120, size, replace=False)) for size in (9, 9, 30, 9, 9)]
    subsets[1] = subsets[1].fix(np.array([np.nan, 0.4, np.nan]))
    points = rng.normal(size=(5, 3))
    values, gradients = Stack(subsets)(points)
    assert subsets[0].is_stacked
    for subset, z, value, gradient in zip(subsets, points, values, gradients, strict=True):
        np.testing.assert_allclose(np.r_[subset(z)], np.r_[value, gradient])


def test_ratios_fitted_together_are_those_fitted_alone(logistic, monkeypatch):
    options = {"model": logistic, "draws": 40, "random_seed": 1}
    together = pu.monte_carlo_lrt({"b": {2: 0}}, **options).simulated
    monkeypatch.setattr("pymc_universal._simulation.monte_carlo.VALUES_A_BATCH", 1)
    np.testing.assert_allclose(
        together, pu.monte_carlo_lrt({"b": {2: 0}}, **options).simulated, atol=1e-5
    )


def test_an_estimate_leaves_the_saddle_where_all_loadings_are_zero(rng):
    table = rng.normal(rng.normal(size=(6, 1)) @ rng.normal(size=(1, 120)), 0.5)
    with pm.Model():
        mean = pm.Normal("w", shape=(6, 1)) @ pm.Normal("f", shape=(1, 120))
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=table)
        result = pu.split_lrt({"sigma": 0.5}, splits=2, random_seed=0)
    assert all(abs(each["sigma"] - 0.5) < 0.1 for each in result.estimates)


def test_entries_of_one_draw_given_others_beside_independent_rows(rng):
    near, (y, w) = 0.6 ** np.abs(np.subtract.outer(*[np.arange(14)] * 2)), rng.normal(size=(2, 14))
    with pm.Model() as model:
        mu, scale = pm.Normal("mu"), pm.HalfNormal("scale")
        pm.MvStudentT("y", nu=4, mu=mu * np.ones(14), scale=scale * near, observed=y)
        pm.Normal("w", mu, observed=w)

    def exact(z, rows):
        law = stats.multivariate_t(z[0] + 0 * y[rows], np.exp(z[1]) * near[rows][:, rows], df=4)
        return law.logpdf(y[rows]) + stats.norm.logpdf(w[rows], z[0]).sum()

    def conditional(z):
        return exact(z, order[:11]) - exact(z, order[6:11])

    order, z = rng.permutation(14), np.array([0.3, -0.4])
    value, gradient = likelihood_of(model).on(order[:6], order[6:11])(z)
    assert value == pytest.approx(conditional(z))
    np.testing.assert_allclose(gradient, optimize.approx_fprime(z, conditional), atol=1e-5)
