"""Group effects with any law, effects that variables share, and missing covariates."""

from functools import partial

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from helpers import gradient_error, log_likelihood
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, optimize, special, stats

import pymc_universal as pu
from pymc_universal._model.graphs.dists import dist_name
from pymc_universal._model.graphs.functions import Reader
from pymc_universal._model.rewrites import quantiles

SEED = {"random_seed": 1, "progressbar": False}
LAWS = {
    "Beta": (pm.Beta.dist(0.7, 4), stats.beta(0.7, 4)),
    "Cauchy": (pm.Cauchy.dist(1, 2), stats.cauchy(1, 2)),
    "Exponential": (pm.Exponential.dist(4), stats.expon(scale=0.25)),
    "Gamma": (pm.Gamma.dist(3, 2), stats.gamma(3, scale=0.5)),
    "Gumbel": (pm.Gumbel.dist(1, 2), stats.gumbel_r(1, 2)),
    "HalfCauchy": (pm.HalfCauchy.dist(2), stats.halfcauchy(scale=2)),
    "HalfNormal": (pm.HalfNormal.dist(2), stats.halfnorm(scale=2)),
    "HalfStudentT": (pm.HalfStudentT.dist(1, 2), stats.halfcauchy(scale=2)),
    "InvGamma": (pm.InverseGamma.dist(3, 2), stats.invgamma(3, scale=2)),
    "Kumaraswamy": (pm.Kumaraswamy.dist(1, 3), stats.beta(1, 3)),
    "Laplace": (pm.Laplace.dist(1, 2), stats.laplace(1, 2)),
    "LogNormal": (pm.LogNormal.dist(1, 0.5), stats.lognorm(0.5, scale=np.e)),
    "Logistic": (pm.Logistic.dist(1, 2), stats.logistic(1, 2)),
    "Pareto": (pm.Pareto.dist(3, 2), stats.pareto(3, scale=2)),
    "StudentT": (pm.StudentT.dist(4, mu=1, sigma=2), stats.t(4, 1, 2)),
    "Uniform": (pm.Uniform.dist(1, 3), stats.uniform(1, 2)),
    "WeibullBeta": (pm.Weibull.dist(1.5, 2), stats.weibull_min(1.5, scale=2)),
}


@pytest.mark.parametrize("name", quantiles.FROM_NORMAL)
def test_each_quantile_is_scipys(name):
    (dist, law), x = LAWS[name], np.linspace(-5, 5, 24)
    assert dist_name(dist) == name
    (found,) = Reader([quantiles.from_normal(dist, pt.constant(x))])()
    expected = np.where(x < 0, law.ppf(special.ndtr(x)), law.isf(special.ndtr(-x)))
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("name", quantiles.FROM_NORMAL)
def test_each_quantile_has_its_slope_at_the_median(name):
    (dist, law), x = LAWS[name], pt.constant(np.zeros(1))
    (slope,) = Reader([pt.grad(quantiles.from_normal(dist, x).sum(), x)])()
    assert slope == pytest.approx(stats.norm.pdf(0) / law.pdf(law.median()), rel=1e-4)


def test_laplace_effects_are_integrated_about_their_modes(rng):
    group, grid = np.repeat(np.arange(6), 30), np.linspace(-12, 12, 4801)
    y = rng.normal(np.array([-3, -2, 2, 2.5, 3, 4])[group], 0.3)
    with pm.Model() as model:
        pm.Normal("y", pm.Laplace("u", 0, pm.HalfNormal("b"), shape=6)[group], 0.3, observed=y)
    by_group = stats.norm.logpdf(y, grid[:, None], 0.3).reshape(len(grid), 6, 30).sum(axis=2)
    joint = np.exp(by_group) * stats.laplace.pdf(grid, scale=2)[:, None]
    exact = np.log(integrate.simpson(joint, x=grid, axis=0)).sum()
    assert pu.fit_mle({"b": 2}, model=model).log_likelihood == pytest.approx(exact, abs=1e-3)


@pytest.mark.parametrize(("apart", "allowed"), [(0.5, 1e-3), (20, 10)])
def test_a_denominator_covers_every_mode_of_an_effect(rng, apart, allowed):
    group, grid = np.repeat(np.arange(4), 4), np.linspace(-80, 80, 16_001)
    y = rng.normal(np.tile([-0.5, -0.5, 0.5, 0.5], 4) * apart, 0.05)
    with pm.Model() as model:
        u = pm.Normal("u", 1, pm.HalfNormal("sd"), shape=4)
        pm.StudentT("y", nu=3, mu=u[group], sigma=0.5, observed=y)
    by_group = stats.t.logpdf(y, 3, grid[:, None], 0.5).reshape(len(grid), 4, 4).sum(axis=2)
    joint = np.exp(by_group) * stats.norm.pdf(grid, 1, 10)[:, None]
    exact = np.log(integrate.simpson(joint, x=grid, axis=0)).sum()
    assert exact - 1e-6 < pu.fit_mle({"sd": 10}, model=model).log_likelihood < exact + allowed


@pytest.mark.parametrize(("apart", "allowed"), [(0.2, 0.05), (8, 25)])
def test_a_denominator_covers_every_mode_of_two_effects(rng, apart, allowed):
    group, x = np.repeat(np.arange(3), 8), np.tile([-1.0, -1, 1, 1], 6)
    y = rng.normal(np.repeat([-0.5, 0.5] * 3, 4) * apart, 0.05)
    with pm.Model() as model:
        sd = pm.HalfNormal("sd")
        u, v = pm.Normal("u", 1, sd, shape=3), pm.Normal("v", 0, sd, shape=3)
        pm.StudentT("y", nu=3, mu=u[group] + v[group] * x, sigma=0.2, observed=y)
    a, b = np.meshgrid(*[np.linspace(-8, 8, 401)] * 2)
    prior = stats.norm.logpdf(a, 1, 4) + stats.norm.logpdf(b, 0, 4) + 2 * np.log(0.04)
    terms = stats.t.logpdf(y, 3, a[..., None] + b[..., None] * x, 0.2)
    exact = sum(special.logsumexp(terms[..., group == g].sum(axis=2) + prior) for g in range(3))
    assert exact - 1e-4 < pu.fit_mle({"sd": 4}, model=model).log_likelihood < exact + allowed


@given(st.floats(-1, 7), st.floats(-1, 7), st.floats(-5, 5))
def test_an_interpolated_quantile_has_the_right_rank(log_a, log_b, x):
    a, b, x = 10**log_a, 10**log_b, np.array([x])
    with np.errstate(all="ignore"):
        gamma = quantiles._interpolated("gamma", x, (a,))[0]
        beta = quantiles._interpolated("beta", x, (a, b))[0]
    assert special.gammainc(a, np.exp(gamma)) == pytest.approx(special.ndtr(x), abs=1e-6)
    own, side = (a, b) if beta < 0 else (b, a), -np.sign(beta)
    rank = special.betainc(*own, special.expit(-abs(beta)))
    assert rank == pytest.approx(special.ndtr(side * x), abs=1e-6)


def test_a_beta_binomial(rng):
    hits = rng.binomial(40, rng.beta(3, 9, 30))
    with pm.Model() as model:
        mean, size = pm.Beta("mean", 1, 1), pm.LogNormal("size", 2, 1)
        pm.Binomial(
            "hits", 40, pm.Beta("p", mean * size, (1 - mean) * size, shape=30), observed=hits
        )
    bounds = {"n": (40, 40), "a": (0.1, 50), "b": (0.1, 150)}
    seeded = partial(optimize.differential_evolution, rng=0)
    peer = stats.fit(stats.betabinom, hits, bounds, optimizer=seeded)
    assert pu.fit_mle(model).log_likelihood == pytest.approx(-peer.nllf(), abs=1e-3)
    assert gradient_error(model) < 1e-4
    assert pu.split_lrt({"mean": 0.5}, model=model, splits=2, **SEED).reject


def test_a_gamma_frailty(rng):
    counts = rng.poisson(3 * rng.gamma(1, size=25).repeat(2))
    with pm.Model() as model:
        shape = pm.HalfNormal("shape", 5)
        frailty = pm.Gamma("frailty", shape, shape, shape=25)
        pm.Poisson("y", pm.Exponential("rate", 1) * frailty[np.arange(50) // 2], observed=counts)
    totals = counts.reshape(25, 2).sum(axis=1)
    shared = stats.binom.logpmf(counts[::2], totals, 0.5).sum()
    shapes = np.geomspace(0.2, 20, 2000)[:, None]
    best = stats.nbinom.logpmf(totals, shapes, shapes / (shapes + totals.mean())).sum(axis=1).max()
    assert pu.fit_mle(model).log_likelihood == pytest.approx(shared + best, abs=1e-3)


def test_correlated_effects_that_two_variables_share(rng):
    counts, heights = rng.poisson(2, (6, 3)), rng.normal(size=12)
    with pm.Model() as model:
        covariance = pm.HalfNormal("variance") * np.array([[1, 0.6], [0.6, 1]])
        u = pm.MvNormal("u", 0, covariance, shape=(6, 2))
        pm.Poisson("counts", pm.math.exp(u[np.arange(18) // 3, 0]), observed=counts.ravel())
        pm.Normal("heights", u[np.arange(12) // 2, 1], 1, observed=heights)
    axis = np.linspace(-5, 5, 201)
    first, second = (each[..., None, None] for each in np.meshgrid(axis, axis))
    prior = stats.multivariate_normal([0, 0], [[0.5, 0.3], [0.3, 0.5]]).pdf(
        np.dstack(np.meshgrid(axis, axis))
    )
    given = stats.poisson.pmf(counts, np.exp(first)).prod(-1) * stats.norm.pdf(
        heights.reshape(6, 2), second
    ).prod(-1)
    expected = np.log((prior[..., None] * given).sum(axis=(0, 1)) * 0.05**2).sum()
    assert log_likelihood(model, {"variance": 0.5}) == pytest.approx(expected, abs=1e-4)


@pytest.mark.long
@pytest.mark.filterwarnings("ignore:Data in")
def test_a_missing_covariate(rng):
    x = rng.normal(size=60)
    y = rng.binomial(1, special.expit(3 * x))
    missing = np.arange(60) % 5 == 0
    with pm.Model() as model:
        imputed = pm.Normal("x", pm.Normal("centre"), 1, observed=np.where(missing, np.nan, x))
        pm.Bernoulli("y", logit_p=pm.Normal("b", 0, 3) * imputed, observed=y)
    chance = integrate.quad(lambda v: special.expit(2 * v) * stats.norm.pdf(v, 0.3), -9, 9)[0]
    expected = stats.bernoulli.logpmf(y, np.where(missing, chance, special.expit(2 * x))).sum()
    expected += stats.norm.logpdf(x[~missing], 0.3).sum()
    assert log_likelihood(model, {"centre": 0.3, "b": 2}) == pytest.approx(expected, abs=1e-4)
    assert pu.universal_test({"b": 0}, model=model, **SEED).reject


@pytest.mark.filterwarnings("ignore:Data in")
def test_a_missing_category(rng):
    x, missing = rng.integers(2, size=40), np.arange(40) % 4 == 0
    y = rng.normal(2 * x)
    with pm.Model() as model:
        imputed = pm.Bernoulli("x", pm.Beta("p", 1, 1), observed=np.ma.masked_array(x, missing))
        pm.Normal("y", pm.Normal("b") * imputed, 1, observed=y)
    joint = np.array([0.7 * stats.norm.pdf(y), 0.3 * stats.norm.pdf(y, 1.5)])
    expected = np.log(np.where(missing, joint.sum(axis=0), joint[x, np.arange(40)])).sum()
    assert log_likelihood(model, {"p": 0.3, "b": 1.5}) == pytest.approx(expected)


def test_a_horseshoe_coefficient_is_tested_as_a_free_one(rng):
    x = rng.normal(size=(60, 5))
    y = rng.normal(0.6 * x[:, 0])
    results = []
    for is_horseshoe in (True, False):
        with pm.Model():
            b = pm.Normal("raw" if is_horseshoe else "b", shape=5)
            if is_horseshoe:
                b = pm.Deterministic(
                    "b", b * pm.HalfCauchy("tau", 1) * pm.HalfCauchy("local", 1, shape=5)
                )
            pm.Normal("y", x @ b, pm.HalfNormal("sigma"), observed=y)
            results.append(pu.universal_test({"b": {0: 0}}, **SEED).log_e_value)
    assert results[0] == pytest.approx(results[1])


def test_a_truncated_dirichlet_process(rng):
    y = rng.normal(rng.choice([-1.0, 1.0], 120), 0.25)
    with pm.Model() as process:
        weights = pm.StickBreakingWeights("w", pm.Gamma("alpha", 1, 1), K=11)
        pm.NormalMixture("y", weights, pm.Normal("mu", shape=12), pm.HalfNormal("s"), observed=y)
    with pm.Model() as one:
        pm.Normal("y", pm.Normal("mu"), pm.HalfNormal("s"), observed=y)
    assert pu.universal_test(one, model=process, **SEED).reject
