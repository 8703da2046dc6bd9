"""Many splits of a regression, fitted in one pass, against fits of each on its own."""

from functools import partial

import numpy as np
import pymc as pm
import pytest
import statsmodels.api as sm
from scipy import stats
from scipy.special import expit
from statsmodels.othermod.betareg import BetaModel

import pymc_universal as pu
from pymc_universal._fit.estimators.bayesian import Auto
from pymc_universal._optimize import together
from pymc_universal._split import method
from pymc_universal._split.method import SplitTest

ROWS = 150
NULL = {"b": {2: 0.1}}
OPTIONS = {"splits": 6, "random_seed": 1}


def design(rng):
    return np.c_[np.ones(ROWS), rng.normal(2000, 10, ROWS), rng.normal(size=ROWS)]


def logistic(x, y, prior=lambda **size: pm.Normal("b", 0, 10, **size)):
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=x @ prior(shape=x.shape[1]), observed=y)
    return model


@pytest.fixture
def only_together(monkeypatch):
    monkeypatch.setattr(Auto, "__call__", None)
    monkeypatch.setattr(method, "supremum", None)


@pytest.mark.parametrize("law", ["Bernoulli", "Binomial", "Poisson"])
@pytest.mark.parametrize("splits", [6, pu.KFold(4)])
def test_both_sides_match_statsmodels_and_scipy(rng, only_together, law, splits):
    x, sizes = design(rng), rng.integers(1, 2 if law == "Bernoulli" else 30, ROWS)
    is_poisson = law == "Poisson"
    y = rng.poisson(sizes * np.exp(x[:, 2])) if is_poisson else rng.binomial(sizes, expit(x[:, 2]))
    y = np.ma.masked_array(y, np.arange(ROWS) == 7)
    with pm.Model():
        eta = x @ pm.Flat("b", shape=3)
        if is_poisson:
            arguments = {"mu": sizes * pm.math.exp(eta)}
        else:
            arguments = {"logit_p": eta} | ({"n": sizes} if law == "Binomial" else {})
        with pytest.warns(pm.exceptions.ImputationWarning):
            getattr(pm, law)("y", **arguments, observed=y)
        result = pu.split_lrt(NULL, splits=splits, random_seed=1)

    def fit(rows, columns, offset):
        if is_poisson:
            given = y.data[rows], x[rows, :columns], sm.families.Poisson()
            return sm.GLM(*given, offset[rows], exposure=sizes[rows]).fit(tol=1e-12)
        given = np.c_[y.data, sizes - y.data][rows], x[rows, :columns], sm.families.Binomial()
        return sm.GLM(*given, offset[rows]).fit(tol=1e-12)

    for i, d0 in enumerate(result.splits):
        d0, d1 = np.setdiff1d(d0, 7), np.setdiff1d(np.arange(ROWS), [*d0, 7])
        assert -1e-10 < result.log_denominators[i] - fit(d0, 2, 0.1 * x[:, 2]).llf < 1e-7
        own, b = fit(d1, 3, np.zeros(ROWS)), result.estimates[i]["b"]
        assert (np.abs(b - own.params) < 0.05 * own.bse).all()
        fitted = (
            stats.poisson(sizes * np.exp(x @ b)) if is_poisson else stats.binom(sizes, expit(x @ b))
        )
        assert result.log_numerators[i] == pytest.approx(fitted.logpmf(y.data)[d0].sum())


def test_rare_categories_are_fitted_to_their_limit(rng, only_together):
    """With a level for each category, the supremum is that of each category's own share."""
    category = np.r_[0, 0, 1, 2, 2, 2, rng.integers(3, 5, ROWS - 6)]
    x = np.c_[np.ones(ROWS), np.eye(5)[category, 1:], rng.normal(size=ROWS)]
    y = rng.binomial(1, 0.4, ROWS)
    result = pu.split_lrt({"b": {5: 0}}, model=logistic(x, y), splits=40, random_seed=1)
    for d0, found in zip(result.splits, result.log_denominators, strict=True):
        groups = [y[d0][category[d0] == each] for each in np.unique(category[d0])]
        limit = sum(stats.bernoulli.logpmf(each, each.mean()).sum() for each in groups)
        assert -1e-11 < found - limit < 1e-8


def test_an_estimate_owes_nothing_to_its_d0(rng, only_together):
    x, y = design(rng), rng.binomial(1, 0.5, ROWS)
    first = pu.split_lrt(NULL, model=logistic(x, y), **OPTIONS)
    y = np.where(np.isin(np.arange(ROWS), first.splits[2]), x[:, 2] > 0, y)
    second = pu.split_lrt(NULL, model=logistic(x, y), **OPTIONS)
    np.testing.assert_array_equal(first.estimates[2]["b"], second.estimates[2]["b"])
    assert (first.estimates[1]["b"] != second.estimates[1]["b"]).all()


def test_a_climb_that_has_not_ended_is_left_to_the_usual_search(rng, monkeypatch):
    model = logistic(design(rng), rng.binomial(1, 0.5, ROWS))
    first = pu.split_lrt(NULL, model=model, **OPTIONS)
    monkeypatch.setattr(together, "MAX_STEPS", 1)
    second = pu.split_lrt(NULL, model=model, **OPTIONS)
    np.testing.assert_allclose(first.log_denominators, second.log_denominators, atol=1e-7, rtol=0)


def test_a_far_outlier_does_not_hide_a_slope(rng):
    x = np.c_[np.ones(ROWS), rng.normal(size=(ROWS, 2))]
    y = rng.binomial(1, expit(2 * x[:, 1]))
    x[0, 1], y[0] = 1e7, 1
    result = pu.split_lrt({"b": {2: 0}}, model=logistic(x, y), **OPTIONS)
    for d0, found in zip(result.splits, result.log_denominators, strict=True):
        rest = d0[d0 > 0]
        assert found == pytest.approx(sm.Logit(y[rest], x[rest, :2]).fit(disp=0).llf, abs=1e-5)


def one_by_one(monkeypatch, null, model):
    with monkeypatch.context() as patch:
        patch.setattr(SplitTest, "with_estimates", lambda test, _: test)
        patch.setattr(SplitTest, "with_suprema", lambda test, _: test)
        return pu.split_lrt(null, model=model, **OPTIONS)


@pytest.mark.parametrize(
    "prior",
    [
        lambda **size: pm.Normal("b", -5, 0.01, **size),
        lambda **size: pm.Uniform("b", [2, 2, -2], [3, 3, 2], **size),
    ],
)
def test_priors_in_conflict_have_the_usual_fit(rng, monkeypatch, prior):
    x = np.c_[np.ones(ROWS), rng.normal(size=(ROWS, 2))]
    model = logistic(x, rng.binomial(1, expit(x[:, 2])), prior)
    found, usual = pu.split_lrt(NULL, model=model, **OPTIONS), one_by_one(monkeypatch, NULL, model)
    np.testing.assert_array_equal(found.log_numerators, usual.log_numerators)
    np.testing.assert_allclose(found.log_denominators, usual.log_denominators, atol=1e-6, rtol=0)


def negative_binomial(eta, y):
    pm.NegativeBinomial("y", mu=pm.math.exp(eta), alpha=pm.Exponential("a", 0.2), observed=y)


def beta(eta, y):
    pm.Beta("y", mu=pm.math.sigmoid(eta), nu=pm.Gamma("a", 2, 0.1), observed=y)


def probit(eta, y):
    pm.Bernoulli("y", pm.math.invprobit(eta), observed=y)


@pytest.mark.parametrize(
    ("write", "draw", "peer"),
    [
        (negative_binomial, lambda r, m: r.negative_binomial(1, 1 - m), sm.NegativeBinomial),
        (beta, lambda r, m: r.beta(8 * m, 8 - 8 * m), BetaModel),
        (probit, lambda r, m: r.binomial(1, m), sm.Probit),
    ],
)
@pytest.mark.parametrize("prior", [partial(pm.Uniform, "b", -6, 6), partial(pm.Cauchy, "b", 0, 2)])
def test_other_distributions_match_statsmodels(rng, only_together, write, draw, peer, prior):
    x = np.c_[np.ones(400), rng.normal(size=(400, 2))]
    y = draw(rng, expit(0.5 + 0.5 * x[:, 1]))
    with pm.Model():
        write(x @ prior(shape=3), y)
        result = pu.split_lrt({"b": {2: 0}}, **OPTIONS)
    for d0, found in zip(result.splits, result.log_denominators, strict=True):
        fit = peer(y[d0], x[d0, :2]).fit(disp=0, method="bfgs", gtol=1e-8, maxiter=500)
        assert -1e-9 < found - fit.llf < 1e-6
