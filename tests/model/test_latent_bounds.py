"""Latent structure under other outcomes: a lower bound on one side, and an upper on the other."""

import itertools

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import pymc_universal as pu
from pymc_universal._model.prepare.preparation import Options, PreparedModel

SEED = {"random_seed": 1, "progressbar": False}


def volatility(y):
    with pm.Model() as model:
        start, step = pm.Normal.dist(0, 10), pm.Exponential("step", 10)
        log_sd = pm.GaussianRandomWalk("log_sd", sigma=step, init_dist=start, shape=len(y))
        pm.Normal("y", pm.Normal("mu"), pm.math.exp(log_sd), observed=pm.Data("y_data", y))
    return model


@pytest.fixture(scope="module")
def returns():
    return volatility(np.zeros(300))


def draw(model, rng, step):
    y = rng.normal(0, 0.01 * np.exp(np.cumsum(rng.normal(0, step, 300))))
    pm.set_data({"y_data": y}, model=model)
    return y


@pytest.mark.long
def test_a_null_that_switches_it_off_is_exact(returns, rng):
    y = draw(returns, rng, 0.15)
    result = pu.split_lrt({"step": 0}, model=returns, splits=2, **SEED)
    assert result.reject
    assert "power is low" not in repr(result)
    expected = [stats.norm.logpdf(y[d0], y[d0].mean(), y[d0].std()).sum() for d0 in result.splits]
    np.testing.assert_allclose(result.log_denominators, expected)
    assert pu.sequential_lrt({"step": 0}, model=returns, batch_size=60, **SEED).reject

    draw(returns, rng, 0)
    assert not pu.universal_test({"step": 0}, model=returns, **SEED).reject


def test_the_estimate_owes_nothing_to_d0(returns, rng):
    y, d0 = draw(returns, rng, 0.15), np.arange(0, 300, 2)
    first = pu.split_lrt({"step": 0}, model=returns, splits=[d0], **SEED)
    y[d0] *= 3
    pm.set_data({"y_data": y}, model=returns)
    second = pu.split_lrt({"step": 0}, model=returns, splits=[d0], **SEED)
    np.testing.assert_equal(first.estimates, second.estimates)


def test_a_null_that_keeps_it_says_that_power_is_low(returns, rng):
    draw(returns, rng, 0.15)
    result = pu.universal_test({"mu": 0}, model=returns, **SEED)
    assert not result.reject
    assert "power is low" in " ".join(repr(result).split())
    assert pu.confidence_set("mu", model=returns, splits=2, **SEED).interval("mu") == (
        -np.inf,
        np.inf,
    )
    for call in (pu.check_model, pu.fit_mle):
        with pytest.raises(pu.UnsupportedModelError, match="cannot be integrated out"):
            call(returns)


def items(person, item, y):
    with pm.Model() as model:
        ability = pm.Normal("ability", pm.Normal("mu"), pm.HalfNormal("sd"), shape=len(set(person)))
        hardness = pm.Normal("hardness", 0, pm.HalfNormal("item_sd"), shape=len(set(item)))
        pm.Bernoulli("y", logit_p=ability[person] - hardness[item], observed=y)
    return model


def test_the_bound_is_just_below_the_density_and_sums_to_at_most_one(rng):
    person, item = np.divmod(np.arange(12), 3)
    y = rng.integers(2, size=12)
    read = PreparedModel(items(person, item, y), Options(), ["item_sd"], frozenset(["item_sd"]))
    likelihood = read.likelihood(read.alternative)
    point = {"mu": 0.3, "sd": 0.8, "item_sd": 0.6}
    fixed = np.array([point[name] for name in likelihood.parameters.variables])
    z, every = likelihood.parameters.base, np.arange(12)

    effects = rng.normal(size=(7, 400_000))
    chances = special.expit(0.3 + 0.8 * effects[person] - 0.6 * effects[4 + item])
    exact = np.log(np.where(y[:, None], chances, 1 - chances).prod(axis=0).mean())
    assert exact - 0.03 < likelihood.on(every, every[:0]).fix(fixed)(z)[0] < exact + 0.005

    total = 0
    for values in itertools.product([0, 1], repeat=3):
        changed = likelihood.with_values(np.r_[values, y[3:]])
        total += np.exp(changed.on(every[:3], every[3:]).fix(fixed)(z)[0])
    assert 0.97 < total <= 1


def test_item_response(rng):
    person, item = np.divmod(np.arange(480), 12)
    y = rng.binomial(1, special.expit(rng.normal(size=40)[person] - np.linspace(-2, 2, 12)[item]))
    result = pu.split_lrt({"item_sd": 0}, model=items(person, item, y), splits=2, **SEED)
    assert result.reject
    assert set(result.integrated) == {"ability", "hardness"}


def test_bart_is_refused():
    class BARTRV(type(pm.Normal.dist().owner.op)):
        pass

    with pm.Model() as model:
        trees = model.register_rv(BARTRV()(np.zeros(3), 1), "trees")
        pm.Poisson("y", pm.math.exp(trees), observed=[1, 2, 3])
    with pytest.raises(pu.UnsupportedModelError, match=r"`trees` is BART.*spline"):
        pu.fit_mle(model)


def test_maximised_items_leave_level_ridges_that_are_not_kinks(rng):
    person, item = np.divmod(np.arange(30 * 12), 12)
    y = rng.binomial(1, special.expit(rng.normal(size=30)[person] + rng.normal(size=12)[item]))
    with pm.Model():
        ability = pm.HalfNormal("spread") * pm.Normal("ability", shape=30)
        ease = pm.Normal("ease", pm.Normal("level"), pm.HalfNormal("range"), shape=12)
        eta = pm.Normal("a") + pm.Normal("b") * (item % 2) + ability[person] + ease[item]
        pm.Bernoulli("y", logit_p=eta, observed=y)
        # The items take up the intercept and the slope, so to fix either loses nothing.
        found = [pu.fit_mle(null).log_likelihood for null in ({"a": 0}, {"a": 0, "b": 0})]
    assert found[0] == pytest.approx(found[1], abs=1e-3)
