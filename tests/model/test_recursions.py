"""Likelihoods that are defined by a recursion, against plain loops."""

import itertools

import numpy as np
import pymc as pm
import pytensor
import pytest
from helpers import gradient_error, log_likelihood
from scipy import stats

import pymc_universal as pu

SEED = {"random_seed": 1, "progressbar": False}
MOVES = np.array([[0.9, 0.1], [0.3, 0.7]])


def test_garch(rng):
    y, variances = np.zeros(300), np.full(301, 0.25)
    for t in range(300):
        y[t] = rng.normal(0, np.sqrt(variances[t]))
        variances[t + 1] = 0.5 + 0.7 * y[t] ** 2 + 0.2 * variances[t]
    with pm.Model() as model:
        shock, memory = pm.Uniform("shock"), pm.Uniform("memory")
        pm.GARCH11("y", pm.HalfNormal("omega"), shock, memory, 0.5, observed=pm.Data("y_data", y))
    point = {"omega": 0.5, "shock": 0.7, "memory": 0.2}
    terms = stats.norm.logpdf(y, 0, np.sqrt(variances[:-1]))
    d0 = np.arange(200, 300)
    first = pu.split_lrt(point, model=model, splits=[d0], **SEED)
    assert first.log_denominators[0] == pytest.approx(terms[d0].sum())
    assert gradient_error(model) < 1e-6
    assert pu.universal_test({"shock": 0}, model=model, **SEED).reject
    assert not pu.check_model(model, splits=2, **SEED).reject

    pm.set_data({"y_data": np.r_[y[:200], 3 * y[200:]]}, model=model)
    second = pu.split_lrt(point, model=model, splits=[d0], **SEED)
    np.testing.assert_equal(first.estimates, second.estimates)


def test_euler_maruyama(rng):
    y = rng.normal(size=40)
    with pm.Model() as model:
        given = pm.Normal("pull"), pm.HalfNormal("noise")
        start = pm.Normal.dist(0, 2)
        pm.EulerMaruyama(
            "y", 0.1, lambda x, a, s: (-a * x**3, s), given, init_dist=start, observed=y
        )
    steps = stats.norm.logpdf(y[1:], y[:-1] - 0.1 * 0.4 * y[:-1] ** 3, 3 * np.sqrt(0.1))
    expected = stats.norm.logpdf(y[0], 0, 2) + steps.sum()
    assert log_likelihood(model, {"pull": 0.4, "noise": 3}) == pytest.approx(expected)
    assert "trend along lag 1" in pu.check_model(model, splits=2, **SEED).directions


def test_a_series_built_with_scan(rng):
    y = np.convolve(rng.normal(size=100), 0.8 ** np.arange(21), "valid")

    def series(rho, size):
        def step(last, rho):
            value = pm.Laplace.dist(rho * last, 1)
            return value, pm.pytensorf.collect_default_updates([value])

        return pytensor.scan(step, outputs_info=np.zeros(()), non_sequences=rho, n_steps=80)[0]

    with pm.Model() as model:
        pm.CustomDist("y", pm.Normal("rho"), dist=series, observed=y)
    result = pu.split_lrt({"rho": 0.1}, model=model, splits=2, **SEED)
    terms = stats.laplace.logpdf(y, 0.1 * np.r_[0, y[:-1]])
    np.testing.assert_allclose(result.log_denominators, [terms[d0].sum() for d0 in result.splits])
    assert all(d0[-1] - d0[0] == len(d0) - 1 for d0 in result.splits)
    assert result.reject
    with pytest.raises(pu.UnsupportedModelError, match="no distribution for a single outcome"):
        pu.check_model(model)


def chain(name, shape, **options):
    extras = pytest.importorskip("pymc_extras.distributions")
    moves, start = pm.Dirichlet("moves", np.ones(2), shape=(2, 2)), pm.Categorical.dist([0.4, 0.6])
    return extras.DiscreteMarkovChain(name, P=moves, init_dist=start, shape=shape, **options)


def path_chance(states):
    return [0.4, 0.6][states[0]] * MOVES[states[:-1], states[1:]].prod()


def test_an_observed_markov_chain(rng):
    states = rng.integers(2, size=30)
    with pm.Model() as model:
        chain("states", 30, observed=states)
    assert log_likelihood(model, {"moves": MOVES}) == pytest.approx(np.log(path_chance(states)))


@pytest.mark.parametrize("shape", [(8,), (3, 8)])
def test_a_hidden_markov_model_sums_over_every_path(rng, shape):
    y = rng.poisson(3, shape)
    with pm.Model() as model:
        pm.Poisson("y", pm.Exponential("rate", 0.3, shape=2)[chain("states", shape)], observed=y)
    paths, rates = np.array(list(itertools.product([0, 1], repeat=8))), np.array([1.0, 5.0])
    given = stats.poisson.pmf(y.reshape(-1, 1, 8), rates[paths]).prod(axis=-1)
    expected = np.log(given @ list(map(path_chance, paths))).sum()
    assert log_likelihood(model, {"moves": MOVES, "rate": rates}) == pytest.approx(expected)
    assert gradient_error(model) < 1e-6


@pytest.mark.long
def test_memory_is_found_in_a_hidden_markov_model(rng):
    y = rng.normal(4.0 * (np.cumsum(rng.random(150) < 0.1) % 2))
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", [0, 3])[chain("states", 150)], 1, observed=y)
        pm.Deterministic("memory", model["moves"][0, 0] - model["moves"][1, 0])
    assert pu.split_lrt({"memory": 0}, model=model, splits=2, **SEED).reject
    assert not pu.check_model(model, splits=2, **SEED).reject
