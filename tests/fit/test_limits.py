"""Suprema at infinity, beyond a prior's bound, or where a scale is near 0."""

import itertools

import mpmath
import numpy as np
import pymc as pm
import pytest
import statsmodels.api as sm
from helpers import log_likelihood
from scipy import special, stats

import pymc_universal as pu

SEED = {"random_seed": 1, "progressbar": False}


@pytest.mark.long
@pytest.mark.parametrize("link", [pm.math.sigmoid, pm.math.invprobit])
def test_a_zero_inflation_that_becomes_a_step(rng, link):
    x = np.linspace(-2, 2, 60)
    y = np.where(x < -1, 0, 1 + rng.poisson(1.5, 60))
    with pm.Model() as model:
        c, d, a, b = (pm.Normal(name, 0, 5) for name in "cdab")
        pm.ZeroInflatedPoisson("y", link(c + d * x), pm.math.exp(a + b * x), observed=y)
    limit = stats.poisson.logpmf(y[y > 0], y[y > 0].mean()).sum()
    assert log_likelihood(model, {"b": 0}) == pytest.approx(limit, abs=1e-4)
    assert np.isfinite(pu.universal_test({"b": 0}, model=model, **SEED).log_e_value)


def test_a_null_at_a_links_limit(rng):
    y = rng.poisson(2.0, 200)
    with pm.Model():
        psi = pm.Deterministic("psi", pm.math.sigmoid(pm.Normal("g", 0, 2)))
        pm.ZeroInflatedPoisson("y", psi, pm.Exponential("mu", 0.3), observed=y)
        result = pu.split_lrt({"psi": 1}, splits=16, **SEED)
    expected = [stats.poisson.logpmf(y[d0], y[d0].mean()).sum() for d0 in result.splits]
    np.testing.assert_allclose(result.log_denominators, expected, atol=1e-4)


@pytest.mark.parametrize("ends", [(-5, 5), (-5, np.inf), (-np.inf, 5)])
def test_a_truncated_normal_keeps_its_digits(ends):
    y = np.array([-4.0, 0.5, 3.0])
    with pm.Model() as model:
        mu, sigma = pm.Normal("mu"), pm.HalfNormal("sigma")
        pm.TruncatedNormal("y", mu, sigma, lower=ends[0], upper=ends[1], observed=y)
    points = [
        (1, 2),
        (-90, 2),
        (40, 2),
        (3, 900),
        (3, 1100),
        (-1e8, 1e15),
        (1e12, 1e6),
        (-1e9, 1e4),
    ]
    for mu, sigma in points:
        with mpmath.workdps(60):
            low, high = sorted(np.sign(-mu) * (mpmath.mpf(end) - mu) / sigma for end in ends)
            log_mass = mpmath.log(mpmath.ncdf(-low) - mpmath.ncdf(-high))
            exact = sum(mpmath.log(mpmath.npdf(each, mu, sigma)) - log_mass for each in y)
        found = log_likelihood(model, {"mu": mu, "sigma": sigma})
        assert found == pytest.approx(float(exact), rel=1e-12, abs=1e-7)


@pytest.mark.long
def test_a_truncated_regression_whose_null_is_flat(rng):
    x = rng.uniform(-10, 10, 200)
    y = x + rng.normal(0, 2, 200)
    x, y = x[abs(y) < 5], y[abs(y) < 5]
    with pm.Model():
        mean = pm.Normal("a") + pm.Normal("b") * x
        pm.TruncatedNormal("y", mean, pm.HalfNormal("s"), lower=-5, upper=5, observed=y)
        result = pu.universal_test({"b": 0}, **SEED)
    assert result.reject
    assert result.log_e_value <= result.log_e_value_at({"a": 0, "s": 1e12})


def local_level(noise):
    with pm.Model() as model:
        x, y = (pm.Data(name, np.zeros(80)) for name in ("x", "y_data"))
        first = pm.Normal.dist(0, 0.05)
        level = pm.GaussianRandomWalk("level", 0, pm.HalfNormal("q", 5), init_dist=first, steps=79)
        pm.Normal("y", level + pm.Normal("b", 0, 5) * x, noise(), observed=y)
    return model


def with_a_slow_level(model, seed, slope):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=80)
    y = np.cumsum(0.05 * rng.normal(size=80)) + rng.normal(size=80) + slope * x
    pm.set_data({"x": x, "y_data": y}, model=model)
    return y


# A search from one ellipsoid about the best fit misses the infimum of each of these.
@pytest.mark.long
@pytest.mark.parametrize(("seed", "slope"), [(8, 0), (34, 0.45), (58, 0.45)])
def test_the_infimum_over_a_scale_near_zero(seed, slope):
    model = local_level(lambda: pm.HalfNormal("s", 5))
    with_a_slow_level(model, seed, slope)
    result = pu.universal_test({"b": 0}, model=model, random_seed=seed, progressbar=False)
    grid = itertools.product(np.geomspace(1e-3, 0.6, 12), np.linspace(0.75, 1.4, 8))
    assert result.log_e_value <= min(result.log_e_value_at({"q": q, "s": s}) for q, s in grid)


def test_a_peak_beyond_a_bound_that_no_fit_rests_on():
    model = local_level(lambda: pm.Uniform("s", 0, 0.5))
    y = with_a_slow_level(model, 0, 0)
    splits = [np.arange(first, 80) for first in range(56, 72, 2)]
    result = pu.split_lrt({"b": 0}, model=model, splits=splits, **SEED)
    covariance = 0.05**2 * (1 + np.minimum.outer(np.arange(80), np.arange(80))) + np.eye(80)

    def of_first(n):
        return stats.multivariate_normal.logpdf(y[:n], cov=covariance[:n, :n])

    assert (result.log_denominators >= [of_first(80) - of_first(d0[0]) for d0 in splits]).all()
    assert special.logsumexp(result.log_e_values) < np.log(20 * len(splits))


DECAYS = {
    "ratio": lambda t: pm.Uniform("r", 0, 1) ** t,
    "rate": lambda t: pm.math.exp(-pm.HalfNormal("k") * t),
}


@pytest.mark.parametrize("decay", DECAYS)
def test_a_ridge_that_runs_to_a_bound(rng, decay):
    t, x = np.tile(np.arange(1.0, 8), 7), rng.normal(size=49)
    truth = 4 * 2.0 ** (t - 7)
    y = rng.normal(truth, 0.2)
    with pm.Model() as model:
        a, b, height = (pm.Normal(name, 0, 5) for name in ("a", "b", "height"))
        pm.Normal("y", a + b * x + height * DECAYS[decay](t), pm.HalfNormal("s"), observed=y)
    splits = [np.sort(rng.permutation(49)[:25]) for _ in range(6)]
    result = pu.split_lrt({"b": 0}, model=model, splits=splits, **SEED)
    at_truth = stats.norm.logpdf(y, truth, 0.2)
    assert (result.log_denominators >= [at_truth[d0].sum() for d0 in splits]).all()


@pytest.mark.parametrize("multiple", [1, 0.3, 2000])
def test_a_contrast_of_collinear_columns(rng, multiple):
    x, other = rng.normal(size=(2, 60))
    counts, y = rng.poisson(np.exp(0.5 * x)), rng.normal(0.7 * x + other)
    contrast, models = f"b[1] + {multiple} * b[2]", []
    for law, outcomes in ((pm.Poisson, counts), (pm.Normal, y)):
        with pm.Model() as model:
            eta = np.c_[np.ones(60), x, multiple * x, other] @ pm.Normal("b", 0, 5, shape=4)
            given = (pm.math.exp(eta),) if law is pm.Poisson else (eta, pm.HalfNormal("s"))
            law("y", *given, observed=outcomes)
        models.append(model)
    peer = sm.GLM(counts, sm.add_constant(other), sm.families.Poisson()).fit()
    assert log_likelihood(models[0], {contrast: 0}) == pytest.approx(peer.llf, abs=1e-4)
    ends = pu.confidence_set(contrast, model=models[1], **SEED).interval(contrast)
    assert np.mean(ends) == pytest.approx(sm.OLS(y, np.c_[np.ones(60), x, other]).fit().params[1])


TAILS = {
    "probit": (pm.math.invprobit, stats.norm),
    "probit by erf": (lambda eta: 0.5 + 0.5 * pm.math.erf(eta / np.sqrt(2)), stats.norm),
    "cloglog": (lambda eta: 1 - pm.math.exp(-pm.math.exp(eta)), stats.gumbel_l),
}


@pytest.mark.parametrize("trials", [1, 3])
@pytest.mark.parametrize("name", TAILS)
def test_a_chance_that_would_round_to_0_or_1(name, trials):
    (link, law), x = TAILS[name], np.array([-1, -1, 0.5, 0.5])
    y = np.array([0, 1, 0, 1]) * trials
    with pm.Model() as model:
        chance = link(pm.Normal("b") * x)
        given = (chance,) if trials == 1 else (trials, chance)
        (pm.Bernoulli if trials == 1 else pm.Binomial)("y", *given, observed=y)
    b = 20 if law is stats.norm else 9
    expected = y @ law.logcdf(b * x) + (trials - y) @ law.logsf(b * x)
    assert log_likelihood(model, {"b": b}) == pytest.approx(expected, rel=1e-9)
