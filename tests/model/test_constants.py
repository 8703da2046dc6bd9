"""An array with a fixed prior is a set of unknown constants, in any layout, and keeps its power."""

import math

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import statsmodels.api as sm
from helpers import log_likelihood, ols_maximum
from scipy import stats

import pymc_universal as pu
from pymc_universal._invariant import design
from pymc_universal._model.prepare import preparation
from pymc_universal._model.prepare.comparison import Comparison
from pymc_universal._model.prepare.rewriting import read_model

SEED = {"random_seed": 1, "progressbar": False}
N, T = 24, 6
SUBJECT, TIME = np.repeat(np.arange(N), T), np.tile(np.arange(T, dtype=float), N)


def panel(rng, slope):
    """Intercepts, and a covariate that is correlated with them."""
    own = rng.normal(size=(N, 1))
    x = own + 0.7 * rng.normal(size=(N, T))
    return x, 1 + 0.5 * own + slope * x


def written(layout, x, y, observe):
    with pm.Model() as model:
        a, b = pm.Normal("a", 0, 10, shape=N), pm.Normal("b", 0, 10)
        if layout == "long":
            observe(a[SUBJECT] + b * x.ravel(), y.ravel())
        elif layout == "wide":
            observe(a[:, None] + b * x, y)
        else:
            observe(a + b * x.T, y.T)
    return model


def normal(eta, y):
    pm.Normal("y", eta, pm.HalfNormal("s"), observed=y)


def poisson(eta, y):
    pm.Poisson("y", pt.exp(eta), observed=y)


def test_intercepts_that_go_with_a_covariate_have_the_exact_test_in_every_layout(rng):
    x, eta = panel(rng, 0)
    y = rng.normal(eta, 0.5)
    models = [written(layout, x, y, normal) for layout in ("long", "wide", "transposed")]
    results = [pu.universal_test({"b": 0}, model=model, **SEED) for model in models]
    expected = ols_maximum(np.eye(N)[SUBJECT], y.ravel())
    assert [log_likelihood(model, {"b": 0}) for model in models] == pytest.approx([expected] * 3)
    assert [each.log_e_value for each in results] == pytest.approx([results[0].log_e_value] * 3)
    assert not results[0].reject


@pytest.fixture
def whole_counts(monkeypatch):
    """Split the cells themselves. By default so few counts would be dealt into packets."""
    monkeypatch.setattr("pymc_universal._split.design.MAX_POISSON_ROWS", 0)


@pytest.mark.long
def test_a_wide_table_of_counts_has_the_power_of_a_long_one(rng):
    x, eta = panel(rng, 0.4)
    y = rng.poisson(np.exp(eta))
    long, wide, transposed = (written(k, x, y, poisson) for k in ("long", "wide", "transposed"))
    options = {"method": "e_value", **SEED}
    results = [pu.universal_test({"b": 0}, model=model, **options) for model in (long, wide)]
    assert results[0].reject
    assert results[1].log_e_value == pytest.approx(results[0].log_e_value, abs=0.05)
    assert "cells" in str(results[1])
    assert pu.universal_test({"b": 0}, model=transposed, **SEED).reject
    ends = [pu.confidence_set("b", model=model, **SEED).interval("b") for model in (long, wide)]
    assert ends[1] == pytest.approx(ends[0], abs=0.01)


def test_a_wide_table_of_counts_is_split_by_cell(rng, whole_counts):
    x, eta = panel(rng, 0.4)
    y = rng.poisson(np.exp(eta))
    wide = written("wide", x, y, poisson)
    split = pu.split_lrt({"b": 0}, model=wide, splits=1, **SEED)
    (d0,) = split.splits
    design = np.eye(N)[SUBJECT][d0]
    peer = sm.GLM(y.ravel()[d0], design[:, design.any(axis=0)], sm.families.Poisson()).fit()
    assert split.log_denominators[0] == pytest.approx(peer.llf, abs=1e-4)


@pytest.mark.long
def test_a_wide_table_is_checked_and_simulated_as_a_long_one(rng):
    x, eta = panel(rng, 0.4)
    y = rng.poisson(np.exp(1 + eta) * rng.gamma(1, size=eta.shape))
    models = [written(layout, x, y, poisson) for layout in ("long", "wide")]
    assert [pu.check_model(model, **SEED).reject for model in models] == [True, True]
    options = {"truth": {"a": eta[:, 0], "b": 0.4}, "n_sims": 2, **SEED}
    long, wide = (pu.simulate_power({"b": 0}, model=model, **options) for model in models)
    np.testing.assert_allclose(wide.log_e_values, long.log_e_values, atol=0.1)


@pytest.mark.parametrize("options", [{"splits": [np.arange(10)]}, {"groups": np.arange(N) // 2}])
def test_an_argument_that_refers_to_rows_keeps_them(rng, options):
    x, eta = panel(rng, 0)
    model = written("wide", x, rng.poisson(np.exp(eta)), poisson)
    assert (
        pu.split_lrt({"b": 0}, model=model, **{"splits": 1} | options, **SEED).splits.n_units == N
    )


TABLES = {
    "censored": lambda eta, y: pm.Censored("y", pm.Poisson.dist(pt.exp(eta)), None, 9, observed=y),
    "truncated": lambda eta, y: pm.Truncated("y", pm.Poisson.dist(pt.exp(eta)), 0, 9, observed=y),
    "zero-inflated": lambda eta, y: pm.ZeroInflatedPoisson("y", 0.9, pt.exp(eta), observed=y),
    "ordinal": lambda eta, y: pm.OrderedLogistic("y", eta, np.arange(9) / 2, observed=y),
    "a missing cell": lambda eta, y: poisson(eta, np.where(np.eye(N, T), np.nan, y)),
}


@pytest.mark.filterwarnings("ignore:Data in")
@pytest.mark.parametrize("name", TABLES)
def test_the_cells_of_any_table_have_its_likelihood(rng, name, whole_counts):
    x, eta = panel(rng, 0)
    model = written("wide", x, np.minimum(rng.poisson(np.exp(eta)), 9), TABLES[name])
    point = {"a": eta[:, 0], "b": 0.1}
    result = pu.split_lrt(point, model=model, splits=pu.CrossFit(), estimator=point, **SEED)
    assert result.splits.n_units == N * T - T * (name == "a missing cell")
    assert result.log_denominators.sum() == pytest.approx(log_likelihood(model, point))


def amplitudes():
    return pm.Normal("u", shape=N)


def by_time(parameter, mean):
    u = amplitudes()
    return pt.stack([mean(u, parameter, t) for t in range(1, T + 1)], axis=1)


def fold_changes():
    return pm.HalfNormal("fold", shape=T - 1)


CONSTANTS = {
    "a power": lambda: amplitudes()[:, None] * pm.Uniform("r", 0, 1) ** np.arange(T),
    "a decay": lambda: amplitudes()[:, None] * pt.exp(-pm.Normal("k") * np.arange(T)),
    "a power at each time": lambda: by_time(pm.Uniform("r", 0, 1), lambda u, r, t: u * r**t),
    "a decay at each time": lambda: by_time(pm.Normal("k"), lambda u, k, t: u * pt.exp(-k * t)),
    "a recursion": lambda: by_time(pm.HalfNormal("r"), lambda u, r, t: math.prod([r] * t, start=u)),
    "a reference level": lambda: amplitudes()[:, None] * pt.concatenate([[1.0], fold_changes()]),
    "one that is set": lambda: amplitudes()[:, None] * pt.ones(T)[1:].set(fold_changes()),
    "a frailty": lambda: pm.Gamma("u", 4, 4, shape=(N, 1)) * pm.HalfNormal("rate", shape=T),
    "a wide profile": lambda: pm.Normal("u", 0, 10, shape=(N, 1)) * pm.Normal("profile", shape=T),
    "a profile off 0": lambda: pm.Normal("u", 3, 1, shape=(N, 1)) * pm.Normal("profile", shape=T),
    "pairs": lambda: pm.MvNormal("u", np.zeros(2), np.eye(2), shape=(N, 2)) @ np.ones((2, T)),
    "a walk": lambda: pm.GaussianRandomWalk("u", 0, 0.1, init_dist=pm.Normal.dist(), shape=N)[
        :, None
    ],
}
SCORES = {
    "one factor": lambda: amplitudes()[:, None] * pm.Normal("loadings", shape=T),
    "a long table": lambda: (
        amplitudes()[SUBJECT] * pm.Normal("loadings", shape=T)[TIME.astype(int)]
    ).reshape((N, T)),
    "two factors": lambda: (
        pm.MvNormal("u", np.zeros(2), np.eye(2), shape=(N, 2)) @ pm.Normal("loadings", shape=(2, T))
    ),
    "a scale at each time": lambda: by_time(pm.HalfNormal("tau"), lambda u, tau, t: u * tau * t),
    "a variance": lambda: amplitudes()[:, None] * pm.HalfNormal("variance") ** 0.5,
}


@pytest.mark.parametrize("name", [*CONSTANTS, *SCORES])
def test_a_fixed_law_joins_the_null_only_to_set_a_free_scale(rng, name):
    with pm.Model() as model:
        normal((CONSTANTS | SCORES)[name](), rng.normal(size=(N, T)))
    assert [each.name for each in read_model(model).effects] == (["u"] if name in SCORES else [])


@pytest.fixture(scope="module")
def decays():
    with pm.Model() as model:
        normal(amplitudes()[SUBJECT] * pm.Uniform("r", 0, 1) ** TIME, pm.Data("y_data", TIME))
    return model


@pytest.mark.long
def test_a_decay_with_amplitudes_far_from_their_prior(rng, decays):
    y = rng.normal(rng.uniform(4, 6, N)[SUBJECT] * 0.8**TIME)
    pm.set_data({"y_data": y}, model=decays)
    design = np.eye(N)[SUBJECT] * 0.8 ** TIME[:, None]
    assert log_likelihood(decays, {"r": 0.8}) == pytest.approx(ols_maximum(design, y))
    assert not pu.universal_test({"r": 0.8}, model=decays, **SEED).reject
    assert pu.universal_test({"r": 0.68}, model=decays, **SEED).reject


def test_the_tangent_reads_only_the_fitted_values(rng, decays):
    columns = np.eye(N)[SUBJECT] * 0.8 ** TIME[:, None]
    fitted, found = columns @ rng.uniform(4, 6, N), []
    for noise in rng.normal(size=(2, N * T)) * [[1], [5]]:
        residuals = noise - columns @ np.linalg.lstsq(columns, noise)[0]
        pm.set_data({"y_data": fitted + residuals}, model=decays)
        comparison = Comparison.of(*preparation.read({"r": 0.8}, decays, preparation.Options()))
        found.append(design.tangent(comparison, design.linear_null_of(comparison)).added[:, 0])
    slope = fitted * TIME
    slope -= columns @ np.linalg.lstsq(columns, slope)[0]
    assert abs(found[0] @ found[1]) == pytest.approx(1, abs=1e-12)
    assert abs(found[0] @ slope) == pytest.approx(np.linalg.norm(slope), rel=1e-4)


def test_true_values_are_constants_until_they_are_named(rng):
    truth = rng.normal(size=30)
    x, y = rng.normal(truth, 0.5), rng.normal(truth, 0.5)
    with pm.Model() as model:
        own = pm.Normal("own", shape=30)
        pm.Normal("x", own, 0.5, observed=x)
        pm.Normal("y", pm.Normal("b") * own, 0.5, observed=y)
    free = stats.norm.logpdf(np.r_[x - y, y - x] / 2, 0, 0.5).sum()
    drawn = stats.multivariate_normal.logpdf(np.c_[x, y], cov=1 + 0.25 * np.eye(2)).sum()
    assert log_likelihood(model, {"b": 1}) == pytest.approx(free)
    assert log_likelihood(model, {"b": 1}, integrate=["own"]) == pytest.approx(drawn)
    assert "own (its prior is fixed" in str(pu.fit_mle(model))


def test_a_scale_with_an_axis_keeps_the_exact_test(rng):
    x = rng.normal(size=40)
    y, results = rng.normal(0.6 * x), []
    for shape in ((), (1,)):
        with pm.Model():
            pm.Normal("y", pm.Normal("b") * x, pm.HalfNormal("s", shape=shape), observed=y)
            results.append(pu.universal_test({"b": 0}, **SEED).log_e_value)
    assert results[1] == pytest.approx(results[0])


def test_a_recursion_over_several_observed_variables(rng):
    with pm.Model() as model:
        state, r = amplitudes(), pm.Uniform("r", 0, 1)
        for time in range(3):
            state = state * r
            pm.Normal(f"y{time}", state, 1, observed=rng.normal(size=N))
    assert not read_model(model).effects
