"""Series and processes use the likelihood of D0 given D1."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from helpers import normal_maximum, ols_maximum, rest
from scipy import stats

import pymc_universal as pu
from pymc_universal._model.rewrites.conditionals import joint_terms

QUICK = {"splits": 3, "random_seed": 0}


def autoregression(y):
    with pm.Model() as model:
        rho, sigma = pm.Normal("rho", shape=3), pm.HalfNormal("sigma")
        pm.AR("y", rho, sigma=sigma, constant=True, init_dist=pm.Normal.dist(0, 5), observed=y)
    return model


def test_autoregression(rng):
    y = np.zeros(120)
    for t in range(2, 120):
        y[t] = 1 + 0.8 * y[t - 1] + rng.normal()
    lags = np.c_[np.ones(120), np.roll(y, 1), np.roll(y, 2)]
    model = autoregression(y)
    whole = ols_maximum(lags[2:], y[2:]) + stats.norm.logpdf(y[:2], 0, 5).sum()
    assert pu.fit_mle(model).log_likelihood == pytest.approx(whole)
    result = pu.split_lrt({"rho": {2: 0}}, model=model, **QUICK)
    for d0, found in zip(result.splits, result.log_denominators, strict=True):
        np.testing.assert_array_equal(d0, np.arange(d0[0], 120))
        assert found == pytest.approx(ols_maximum(lags[d0, :2], y[d0]))
    assert pu.split_lrt({"rho": {1: 0, 2: 0}}, model=model, **QUICK).reject
    with pytest.raises(pu.UnsupportedModelError, match="D1 must be the past"):
        pu.split_lrt({"rho": {2: 0}}, model=model, splits=pu.KFold(3))
    y[result.splits[0]] = rng.normal(size=len(result.splits[0]))
    np.testing.assert_equal(
        pu.split_lrt({"rho": {2: 0}}, model=autoregression(y), **QUICK).estimates[0],
        result.estimates[0],
    )


def test_random_walk(rng):
    y = rng.normal(0.8, 1, 100).cumsum()
    with pm.Model():
        drift, sigma = pm.Normal("drift"), pm.HalfNormal("sigma")
        pm.GaussianRandomWalk(
            "y", mu=drift, sigma=sigma, init_dist=pm.Normal.dist(0, 9), observed=y
        )
        result = pu.split_lrt({"drift": 0}, splits=pu.Ordered())
    steps = np.diff(y)
    assert result.log_denominators[0] == pytest.approx(normal_maximum(steps[49:]))
    assert result.estimates[0]["drift"] == pytest.approx(steps[:49].mean(), abs=0.03)


@pytest.mark.long
def test_gaussian_process(rng):
    x = np.sort(rng.uniform(0, 10, 40))
    cov = np.exp(-((x[:, None] - x) ** 2) / 2) + (0.09 + 1e-6) * np.eye(40)
    y = rng.multivariate_normal(np.zeros(40), cov)

    def test(null, y, **options):
        with pm.Model():
            kernel = pm.HalfNormal("eta") ** 2 * pm.gp.cov.ExpQuad(1, ls=pm.Gamma("ell", 4, 3))
            pm.gp.Marginal(cov_func=kernel).marginal_likelihood(
                "y", x[:, None], y, sigma=pm.HalfNormal("sigma")
            )
            return pu.split_lrt(null, splits=2, random_seed=0, **options)

    result = test({"ell": 1}, y, estimator={"eta": 1, "ell": 1, "sigma": 0.3})
    d1 = rest(result.splits[0], 40)
    given = stats.multivariate_normal.logpdf(y[d1], cov=cov[np.ix_(d1, d1)])
    assert result.log_numerators[0] == pytest.approx(
        stats.multivariate_normal.logpdf(y, cov=cov) - given, abs=1e-5
    )
    assert (result.log_denominators > result.log_numerators).all()
    first = test({"eta": 0}, y)
    assert first.reject
    y[first.splits[0]] += 3
    np.testing.assert_equal(test({"eta": 0}, y).estimates[0], first.estimates[0])


KERNELS = {
    "Matern": lambda a, cov: a * cov.Matern32(2, ls=[a, 2 * a]) + cov.WhiteNoise(a),
    "periodic": lambda a, cov: cov.Periodic(2, period=3 * a, ls=a) * cov.RatQuad(2, a, ls=1),
    "polynomial": lambda a, cov: cov.Polynomial(2, c=a, d=2, offset=1) + cov.Constant(a),
    "scaled": lambda a, cov: cov.ScaledCov(
        2, cov.ExpQuad(2, ls=a), lambda x: pt.exp(a * x[:, 0] - x.mean())
    ),
}


@pytest.mark.parametrize("name", KERNELS)
def test_a_kernel_among_some_rows_is_that_block_of_the_whole(rng, name):
    x, y, a, rows = rng.normal(size=(12, 2)), rng.normal(size=12), pt.scalar(), [7, 2, 3, 11, 0]
    matrix = KERNELS[name](a, pm.gp.cov)(x) + np.eye(12)
    terms = joint_terms(pm.MvNormal.dist(0, matrix), pt.as_tensor(y[rows]), pt.as_tensor(rows))
    found, whole = pytensor.function([a], [terms, matrix], mode=pytensor.Mode("py", None))(0.7)
    block = whole[np.ix_(rows, rows)]
    assert found.sum() == pytest.approx(stats.multivariate_normal.logpdf(y[rows], cov=block))


@pytest.mark.parametrize("form", ["level", "log", "difference", "panel"])
def test_a_lag_built_in_numpy_is_found(rng, form):
    level = 50 + rng.normal(size=81).cumsum()
    x, y = {
        "level": (level[:-1], level[1:]),
        "log": (np.log(level[:-1]), level[1:]),
        "difference": (level[:-1], np.diff(level)),
        "panel": (level.reshape(9, 9)[:, :-1].ravel(), level.reshape(9, 9)[:, 1:].ravel()),
    }[form]
    with pm.Model():
        pm.Normal("y", pm.Normal("a") + pm.Normal("b") * x, pm.HalfNormal("sigma"), observed=y)
        result = pu.split_lrt({"b": 1}, **QUICK)
    assert all(len(d0) == len(y) - d0[0] for d0 in result.splits)


def test_a_trend_is_not_taken_for_a_lag():
    t = np.arange(60.0)
    with pm.Model():
        pm.Normal("y", pm.Normal("b") * t, pm.HalfNormal("sigma"), observed=t**1.5)
        assert "time order" not in repr(pu.split_lrt({"b": 1}, **QUICK))


def test_a_censoring_bound_is_not_taken_for_a_lag():
    limit = np.zeros(100)
    y = np.minimum(np.random.default_rng(0).permutation(np.linspace(-2.1, 2, 100)), limit)
    with pm.Model():
        pm.Censored("y", pm.Normal.dist(pm.Normal("mu")), None, limit, observed=y)
        assert not pu.split_lrt({"mu": 0}, splits=1, random_seed=0).report.units
