"""Simulated power against closed forms, and many e-values at once."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
from helpers import known_scale, mixture_model, normal_model
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import pymc_universal as pu
from pymc_universal._model.graphs import functions

WALD = {"estimator": {"mu": 0.5}, "splits": pu.Holdout(), "random_seed": 0}


@pytest.fixture(scope="module")
def one_mean():
    return known_scale(np.zeros(60))


def test_curves_match_the_closed_form(one_mean):
    means, sizes = np.array([0, 0.3, 0.5]), np.array([30, 150])
    power = pu.simulate_power(
        {"mu": 0},
        model=one_mean,
        truth={},
        vary={"mu": means},
        sample_sizes=sizes,
        n_sims=100,
        **WALD,
    )
    centre, scale = np.outer(means - 0.25, sizes / 4), np.sqrt(sizes / 8)
    for logs, law in zip(
        power.log_e_values.reshape(6, -1), np.c_[centre.ravel(), np.tile(scale, 3)], strict=True
    ):
        assert stats.kstest(logs, stats.norm(*law).cdf).pvalue > 0.001
    count = round(power.rejection_rate[1, 1] * 100)
    ends = [end[1, 1] for end in power.interval]
    np.testing.assert_allclose(ends, stats.binomtest(count, 100).proportion_ci())
    assert power.summary().loc[(0.3, 150), "rejection_rate"] == count / 100


def test_nothing_is_compiled_or_changed(monkeypatch, rng):
    y = rng.normal(size=80)
    one, two = normal_model(y), mixture_model(y, 2)
    truth = {"w": [0.5, 0.5], "mu": [-3, 3], "sigma": 1}
    state = repr([rv.owner.inputs[0].get_value().bit_generator.state for rv in two.free_RVs])
    options = {"model": two, "truth": truth, "splits": 2, "n_sims": 4, "random_seed": 0}
    first = pu.simulate_power(one, **options)
    for module, name in ((pytensor, "function"), (functions, "_link")):
        monkeypatch.setattr(module, name, None)
    np.testing.assert_array_equal(
        pu.simulate_power(one, **options).log_e_values, first.log_e_values
    )
    assert first.rejection_rate == 1
    assert len(set(first.log_e_values)) == 4
    np.testing.assert_array_equal(two["y_data"].get_value(), y)
    assert state == repr(
        [rv.owner.inputs[0].get_value().bit_generator.state for rv in two.free_RVs]
    )


def test_group_effects_are_drawn_afresh():
    with pm.Model():
        u = pm.Normal("u", 0, pm.HalfNormal("tau"), shape=20)
        pm.Normal("y", u[np.arange(100) // 5], pm.HalfNormal("sigma"), observed=np.zeros(100))
        options = {"truth": {"sigma": 1}, "n_sims": 5, "splits": 2, "random_seed": 0}
        power = pu.simulate_power({"tau": 0}, vary={"tau": [0, 3]}, **options)
        assert power.rejection_rate.tolist() == [0, 1]
        with pytest.raises(ValueError, match="lacks a value for `tau`"):
            pu.simulate_power({"tau": 0}, **options)
        with pytest.raises(pu.UnsupportedModelError, match="resamples rows"):
            pu.simulate_power({"tau": 0}, vary={"tau": [1]}, sample_sizes=[50], **options)


def test_totals_censoring_and_series():
    options = {"n_sims": 4, "splits": 2, "random_seed": 0}
    with pm.Model(coords={"arm": ["a", "b"]}):
        p = pm.Beta("p", 1, 1, dims="arm")
        pm.Deterministic("lift", p[1] - p[0])
        pm.Binomial("y", 1000, p, observed=[0, 0])
        power = pu.simulate_power(
            {"lift": 0}, truth={"p": 0.1}, vary={"p": {"b": [0.1, 0.3]}}, **options
        )
        assert power.rejection_rate.tolist() == [0, 1]
        with pytest.raises(ValueError, match="`lift` is a Deterministic"):
            pu.simulate_power({"lift": 0}, truth={"p": 0.1, "lift": 0.2})
    with pm.Model():
        pm.Censored("y", pm.Normal.dist(pm.Normal("mu")), None, 1, observed=np.zeros(80))
        assert pu.simulate_power({"mu": 0}, truth={"mu": 1.2}, **options).rejection_rate == 1
    with pm.Model():
        pm.AR("y", pm.Normal("rho", shape=1), 1, init_dist=pm.Normal.dist(), observed=np.zeros(100))
        assert pu.simulate_power({"rho": 0}, truth={"rho": 0.9}, **options).rejection_rate == 1


def test_a_minibatch_is_simulated_in_full(one_mean):
    with pm.Model() as batched:
        y = pm.Minibatch(np.zeros(60), batch_size=5)
        pm.Normal("y", pm.Normal("mu"), 1, observed=y, total_size=60)
    first, second = (
        pu.simulate_power({"mu": 0}, model=model, truth={"mu": 1}, n_sims=3, **WALD).log_e_values
        for model in (batched, one_mean)
    )
    np.testing.assert_allclose(first, second)


def test_bad_truths(one_mean):
    for truth, message in [
        ({"nu": 1}, "no variable `nu`"),
        ({"mu": pu.Between(0, 1)}, "one value"),
    ]:
        with pytest.raises(ValueError, match=message):
            pu.simulate_power({"mu": 0}, model=one_mean, truth=truth)


@given(st.lists(st.floats(1e-3, 1e3), min_size=1, max_size=30))
def test_e_bh_is_bh_on_the_reciprocals(e):
    adjusted = stats.false_discovery_control(np.minimum(1 / np.array(e), 1))
    np.testing.assert_array_equal(pu.e_bh(e, alpha=0.1), adjusted <= 0.1 + 1e-13)


def test_e_values_as_users_hold_them():
    huge = pu.mean_test([1] * 2000, 0.5, family=pu.Bounded(0, 1))
    assert pu.e_bh({"a": huge, "b": 0, "c": 30}).tolist() == [True, False, True]
    assert pu.e_bh(pd.Series([40, 1], dtype="Int64")).tolist() == [True, False]
    assert pu.merge_e_values([huge, 1]).log_e_value == pytest.approx(huge.log_e_value - np.log(2))
    assert pu.merge_e_values([4, 6], method="product").e_value == pytest.approx(24)
    for bad in ([1, -2], [1, None], np.ma.masked_equal([1, 2], 2)):
        with pytest.raises(ValueError, match="position 1"):
            pu.e_bh(bad)


def test_more_groups_than_a_fit_could_maximise_over(rng):
    x = np.c_[np.ones(5000), rng.normal(size=5000)]
    with pm.Model():
        effects = pm.Normal("u", 0, pm.HalfNormal("tau"), shape=2500)
        mean = x @ pm.Normal("b", shape=2) + effects[np.arange(5000) // 2]
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=rng.normal(size=5000))
        truth = {"b[0]": 0, "b[1]": 1, "tau": 1, "sigma": 1}
        power = pu.simulate_power({"tau": 0}, truth=truth, n_sims=1, random_seed=1)
    assert power.log_e_values.min() > 100
