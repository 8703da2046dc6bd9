"""Checks of multivariate rows, joint draws, shared classes, and laws with no CDF."""

import numpy as np
import pymc as pm
import pytest
from scipy import integrate, stats

import pymc_universal as pu
from pymc_universal._likelihood import tabulated
from pymc_universal._model.compile.predictions import CDF, LOG_DENSITY
from pymc_universal._model.prepare.preparation import Options, PreparedModel

QUICK = {"splits": 4, "random_seed": 0, "progressbar": False}
COV, SHAPES = np.array([[1, 0.6, 0.2], [0.6, 2, 0.5], [0.2, 0.5, 1]]), np.array([2.0, 3, 4])
#: A distribution with one parameter, whose prior is centred on 1, and its draws there.
ROWS = {
    "MvNormal": (
        lambda s, y: pm.MvNormal("y", 0, s * COV, observed=y),
        stats.multivariate_normal(cov=COV),
    ),
    "MvStudentT": (
        lambda s, y: pm.MvStudentT("y", nu=5, mu=np.zeros(3), scale=s * COV, observed=y),
        stats.multivariate_t(shape=COV, df=5),
    ),
    "Dirichlet": (lambda s, y: pm.Dirichlet("y", s * SHAPES, observed=y), stats.dirichlet(SHAPES)),
    "Multinomial": (
        lambda s, y: pm.Multinomial("y", 20, SHAPES**s / (SHAPES**s).sum(), observed=y),
        stats.multinomial(20, SHAPES / 9),
    ),
}


@np.errstate(all="ignore")
def table_at_centre(model):
    """Return the predictions of all the rows, and their log-likelihood."""
    read = PreparedModel(model, Options())
    data = read.likelihood(read.alternative).on()
    predictor, z = read.alternative.predictions().bind([False]), data.likelihood.parameters.base
    return predictor.fitted_at(z, data)(data)[0], data(z)[0]


def assert_calibrated(model, rng, entries):
    """The entries' densities multiply to the likelihood, and their ranks are independent."""
    table, expected = table_at_centre(model)
    assert table[LOG_DENSITY].sum() == pytest.approx(expected)
    is_count = "int" in model["y"].dtype
    ranks = table[CDF] - is_count * rng.random(table.shape[1]) * np.exp(table[LOG_DENSITY])
    ranks = ranks.reshape(-1, entries)[:, :2]
    assert stats.kstest(ranks.ravel(), "uniform").pvalue > 1e-3
    assert stats.pearsonr(*ranks.T).pvalue > 1e-3


@pytest.mark.parametrize("name", ROWS)
def test_a_multivariate_row(rng, name):
    observe, law = ROWS[name]
    with pm.Model() as model:
        observe(pm.Exponential("s", 1), law.rvs(size=300, random_state=rng))
    assert_calibrated(model, rng, 3)
    assert not pu.check_model(model, **QUICK).reject


def test_overdispersed_counts_fail_as_multinomial(rng):
    y = rng.multinomial(20, rng.dirichlet(SHAPES, 150))
    with pm.Model() as plain:
        pm.Multinomial("y", 20, pm.Dirichlet("p", np.ones(3)), observed=y)
    with pm.Model() as right:
        pm.DirichletMultinomial("y", 20, pm.Exponential("s", 1) * SHAPES, observed=y)
    assert pu.check_model(plain, **QUICK).reject
    assert_calibrated(right, rng, 3)


def test_an_entry_that_is_a_covariate_of_its_row(rng):
    lever, errors = rng.normal(size=200), rng.multivariate_normal([0, 0], COV[:2, :2], 200)
    dose = lever + errors[:, 1]
    with pm.Model() as model:
        mean = pm.math.stack([pm.Normal("b") * dose, pm.Normal("c") * lever], axis=1)
        pm.MvNormal("y", mean, COV[:2, :2], observed=np.c_[dose + errors[:, 0], dose])
    assert not pu.check_model(model, **QUICK).reject


def test_a_marginal_gaussian_process(rng):
    x = np.linspace(0, 10, 120)
    curve = rng.multivariate_normal(0 * x, np.exp(-((x[:, None] - x) ** 2) / 2))
    with pm.Model() as model:
        gp, y = (
            pm.gp.Marginal(cov_func=pm.gp.cov.ExpQuad(1, 1)),
            pm.Data("y_data", rng.normal(curve)),
        )
        gp.marginal_likelihood("y", x[:, None], y, sigma=pm.Exponential("s", 1))
    assert_calibrated(model, rng, 2)
    check = pu.check_model(model, **QUICK)
    assert not check.reject
    assert len(check.summary()) < 15  # No column of the covariance is taken for a covariate.
    pm.set_data({"y_data": curve + rng.standard_cauchy(120)}, model=model)
    assert pu.check_model(model, **QUICK).reject


def test_visits_that_share_a_class(rng):
    present = rng.random((300, 1)) < 0.5
    with pm.Model() as model:
        there = pm.Bernoulli("there", pm.Beta("occupied", 1, 1), shape=300)
        y = pm.Data("y_data", rng.binomial(1, present * np.full(4, 0.5)))
        pm.Bernoulli("y", there[:, None] * pm.Beta("seen", 1, 1), observed=y)
    assert_calibrated(model, rng, 4)
    assert not pu.check_model(model, **QUICK).reject
    pm.set_data({"y_data": rng.binomial(1, present * np.array([0.9, 0.6, 0.3, 0.1]))}, model=model)
    assert pu.check_model(model, **QUICK).failed[0] == "trend along column"


@pytest.mark.parametrize("law", [stats.gamma(2), stats.t(2), stats.uniform(1, 3)])
def test_a_tabulated_law_is_normalised_and_matches_its_cdf(rng, law):
    points, y = np.sort(law.rvs(12, random_state=rng)) * 1.5, np.linspace(-30, 30, 60_001)
    logs = np.repeat(law.logpdf(points)[:, None], len(y), axis=1)
    with np.errstate(all="ignore"):
        log_density, cdf, _ = tabulated.of_density(points, logs, y)
    np.testing.assert_allclose(
        integrate.cumulative_trapezoid(np.exp(log_density), y), cdf[1:], atol=2e-3
    )
    assert cdf[-1] == pytest.approx(1)


@pytest.mark.parametrize("kind", ["counts", "continuous"])
def test_a_law_with_no_cdf(rng, kind):
    law, wrong = stats.logistic(1), stats.expon(0, 4)
    logp, dtype = (lambda v, a: pm.logp(pm.Logistic.dist(a, 1), v)), "float64"
    if kind == "counts":
        law, wrong = stats.poisson(np.e), stats.nbinom(1, 0.25)
        logp, dtype = (lambda v, a: pm.logp(pm.Poisson.dist(pm.math.exp(a)), v)), "int64"
    with pm.Model() as model:
        y = pm.Data("y_data", law.rvs(200, random_state=rng))
        pm.CustomDist("y", pm.Normal("a", 1), logp=logp, dtype=dtype, observed=y)
    np.testing.assert_allclose(table_at_centre(model)[0][CDF], law.cdf(y.get_value()), atol=1e-3)
    assert not pu.check_model(model, **QUICK).reject
    pm.set_data({"y_data": wrong.rvs(200, random_state=rng)}, model=model)
    assert pu.check_model(model, **QUICK).reject
