"""The engine's batched values and derivatives, against SciPy and the compiled likelihood."""

import pickle
from dataclasses import replace

import bambi
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import pymc_universal as pu
from pymc_universal._likelihood.stack import Stack
from pymc_universal._model.graphs import numpy_linker
from pymc_universal._model.prepare import preparation
from pymc_universal._universal.ratio import InverseEValue

RNG = np.random.default_rng(0)
X = np.c_[np.ones(120), RNG.normal(size=(120, 2))]
COUNTS, SHARES, SIZES = RNG.poisson(2, 120), RNG.beta(2, 3, 120), RNG.uniform(1, 5, 120)


def kumaraswamy(y, a, b):
    return pt.log(a * b) + (a - 1) * pt.log(y) + (b - 1) * pt.log1p(-(y**a))


def ordinal(eta, s):
    cuts = pm.Normal("cuts", [-1, 0, 1], transform=pm.distributions.transforms.ordered)
    pm.OrderedProbit("y", eta, cuts, sigma=s, compute_p=False, observed=COUNTS % 4)


def two_variables(eta, s):
    pm.Poisson("y", SIZES * pm.math.exp(eta), observed=COUNTS)
    pm.Laplace("other", s, 1, observed=SHARES[:50] + 9)


#: Each takes a linear predictor and a positive parameter.
MODELS = {
    "cloglog": lambda eta, s: pm.Binomial("y", 9, 1 - pt.exp(-s * pt.exp(eta)), observed=COUNTS),
    "negative binomial": lambda eta, s: pm.NegativeBinomial("y", pt.exp(eta), s, observed=COUNTS),
    "zero-inflated": lambda eta, s: pm.ZeroInflatedPoisson(
        "y", s / (1 + s), pt.exp(eta), observed=COUNTS
    ),
    "beta": lambda eta, s: pm.Beta("y", mu=pt.sigmoid(eta), nu=s, observed=SHARES),
    "student t": lambda eta, s: pm.StudentT("y", nu=s, mu=eta, sigma=SIZES, observed=SHARES),
    "censored": lambda eta, s: pm.Censored(
        "y", pm.Weibull.dist(s, pt.exp(eta)), None, 3, observed=np.minimum(SIZES, 3)
    ),
    "unheard of": lambda eta, s: pm.CustomDist(
        "y", pt.exp(eta), s, logp=kumaraswamy, observed=SHARES
    ),
    "curve": lambda eta, s: pm.Normal("y", eta * pt.exp(-s * SIZES), 1, observed=SHARES),
    "ordinal": ordinal,
    "two variables": two_variables,
}


def likelihood_of(model):
    return preparation.read(None, model, preparation.Options())[2].likelihood


def built(name):
    with pm.Model() as model:
        MODELS[name](X @ pm.Uniform("b", -3, 3, shape=3), pm.Gamma("s", 4, 2))
    return model


@pytest.fixture(scope="module")
def counts():
    return likelihood_of(built("negative binomial"))


@pytest.mark.parametrize("name", MODELS)
def test_values_gradients_and_hessians_are_those_of_the_graph(name, rng):
    likelihood = likelihood_of(built(name))
    fixed = likelihood.parameters.nothing_fixed()
    fixed[:2] = 0.2, np.inf  # One value is held, and one is let past its prior's bounds.
    subsets = [likelihood.on(rng.permutation(likelihood.n_units)[:n]) for n in (1, 7, 50, 119)]
    subsets[2] = subsets[2].fix(fixed)
    base = likelihood.parameters.base
    points = base + 0.1 * rng.normal(size=(4, len(base)))
    derivatives = subsets[0].batch(subsets).derivatives(points)
    for subset, z, value, gradient, hessian in zip(subsets, points, *derivatives, strict=True):
        assert value == pytest.approx(subset(z)[0], abs=1e-9)
        np.testing.assert_allclose(gradient, subset(z)[1], atol=1e-9)
        steps = 1e-5 * np.eye(len(z))
        differences = [(subset(z + step)[1] - subset(z - step)[1]) / 2e-5 for step in steps]
        np.testing.assert_allclose(hessian, differences, atol=1e-5 * np.abs(hessian).max())


def test_each_subset_may_have_outcomes_of_its_own(counts, rng):
    drawn, z = rng.poisson([[1], [4], [400]], (3, 120)), 0.2 * rng.normal(size=(3, 4))
    values = Stack([counts.with_values(each).on() for each in drawn])(z)[0]
    for y, point, value in zip(drawn, z, values, strict=True):
        mean, shape = np.exp(X @ (6 * special.expit(point[:3]) - 3)), np.exp(point[3])
        assert value == pytest.approx(stats.nbinom.logpmf(y, shape, shape / (shape + mean)).sum())


def test_points_on_both_sides_of_a_huge_shape_share_a_batch(counts):
    points = np.array([[0.1, 0, 0, 1], [0.1, 0, 0, 20], [0.1, 0, 0, 25]])
    for some in (points, points[1:]):
        rows = [counts.on()] * len(some)
        values, gradients = rows[0].batch(rows)(some)
        np.testing.assert_allclose(values, [rows[0](z)[0] for z in some], rtol=1e-12)
        np.testing.assert_allclose(gradients, [rows[0](z)[1] for z in some], atol=1e-9)


def test_a_subset_s_value_owes_nothing_to_the_others(counts):
    rows, points = [np.arange(37), np.arange(37, 120), np.arange(90, 95)], np.full((3, 4), 0.1)
    other = counts.with_values(np.where(np.arange(120) < 37, COUNTS, -1))
    first, second = (Stack([each.on(at) for at in rows])(points) for each in (counts, other))
    assert first[0][0] == second[0][0]
    np.testing.assert_array_equal(first[1][0], second[1][0])
    assert (second[0][1:] == -np.inf).all()


def test_rows_with_other_covariates_are_left_to_the_graph(counts):
    rows, z = counts.on(), np.full(4, 0.3)
    (outcome,) = rows.outcomes
    (column,) = outcome.covariate_columns
    moved = replace(rows, outcomes=(outcome.with_column(column, 2 * outcome.columns[column]),))
    assert moved.batch([moved]) is None
    assert Stack([moved] * 3)(np.tile(z, (3, 1)))[0][0] == moved(z)[0] != rows(z)[0]


def test_a_worker_gets_the_engine(counts):
    copy, points = pickle.loads(pickle.dumps(counts)), np.full((1, 4), 0.3)
    first, second = (each.on().batch([each.on()]).derivatives(points) for each in (counts, copy))
    np.testing.assert_array_equal(first[2], second[2])


def test_a_bambi_model_has_exact_hessians():
    frame = pd.DataFrame({"y": SIZES, "x": 5 + X[:, 1], "g": [*"abc"] * 40})
    assert likelihood_of(bambi.Model("y ~ x + g", frame, family="gamma", link="log")).has_hessians


def test_collinear_columns_get_no_hessians():
    with pm.Model() as model:
        pm.Poisson("y", pt.exp(np.c_[X, X[:, 1]] @ pm.Normal("b", shape=4)), observed=COUNTS)
    likelihood = likelihood_of(model)
    assert likelihood.regression is not None
    assert not likelihood.has_hessians


def test_an_e_value_s_hessian_is_that_of_its_gradient(rng, monkeypatch):
    made, pruned = [], InverseEValue.pruned
    monkeypatch.setattr(InverseEValue, "pruned", lambda *a: made.append(pruned(*a)) or made[-1])
    pu.universal_test({"b[1]": 0.1}, model=built("beta"), random_seed=0)
    ratio, z, steps = made[0], 0.1 * rng.normal(size=4), 1e-5 * np.eye(4)
    differences = [(ratio(z + step)[1] - ratio(z - step)[1]) / 2e-5 for step in steps]
    np.testing.assert_allclose(ratio.hessian(z), differences, atol=1e-4 * np.abs(differences).max())


def test_trigamma_far_below_zero_has_its_closed_form():
    assert numpy_linker._trigamma(np.array([-1e15 - 0.5])) == pytest.approx(np.pi**2)


def test_trigamma_is_scipy_s():
    x = np.geomspace(1e-8, 1e12, 200)
    np.testing.assert_allclose(numpy_linker._trigamma(x), special.polygamma(1, x), rtol=1e-10)


@pytest.mark.parametrize("name", ["negative binomial", "unheard of", "ordinal", "student t"])
def test_effects_are_integrated_under_any_distribution(name, rng):
    group = np.arange(120) % 12
    with pm.Model() as model:
        effects = pm.Normal("u", 0, pm.HalfNormal("tau"), shape=12)
        MODELS[name](X @ pm.Normal("b", shape=3) + effects[group], pm.Gamma("s", 4, 2))
    likelihood = likelihood_of(model)
    assert hasattr(likelihood, "density")
    z = likelihood.parameters.base + 0.2 * rng.normal(size=len(likelihood.parameters.base))
    point, grid = likelihood.parameters.point(z, likelihood.on().fixed), np.linspace(-9, 9, 2001)
    eta, s = X @ point["b"] + point["tau"] * grid[:, None], point["s"]
    if name == "negative binomial":
        logs = stats.nbinom.logpmf(COUNTS, s, s / (s + np.exp(eta)))
    elif name == "student t":
        logs = stats.t.logpdf(SHARES, s, eta, SIZES)
    elif name == "ordinal":
        cuts = np.r_[-np.inf, point["cuts"], np.inf]
        below, above = (stats.norm.cdf(cuts[COUNTS % 4 + k], eta, s) for k in (0, 1))
        logs = np.log(np.maximum(above - below, 1e-300))
    else:
        logs = stats.beta.logpdf(SHARES ** np.exp(eta), 1, s) + eta + np.expm1(eta) * np.log(SHARES)
    by_group = logs.reshape(-1, 10, 12).sum(axis=1) + stats.norm.logpdf(grid)[:, None]
    value, gradient = likelihood.on()(z)
    expected = special.logsumexp(by_group, axis=0, b=grid[1] - grid[0]).sum()
    assert value == pytest.approx(expected, abs=1e-4)
    step = 1e-4 * rng.normal(size=len(z))
    change = likelihood.on()(z + step)[0] - likelihood.on()(z - step)[0]
    assert change / 2 == pytest.approx(gradient @ step, abs=1e-6)
