"""The running likelihood ratio against closed forms, and resuming it."""

import numpy as np
import pymc as pm
import pytest
from helpers import (
    known_scale,
    mixture_model,
    normal_maximum,
    normal_model,
    sleep,
    three_components,
)
from scipy import special, stats

import pymc_universal as pu
from pymc_universal._model.graphs import functions


def coin(y):
    with pm.Model() as model:
        pm.Bernoulli("y", pm.Beta("p", 2, 2), observed=pm.Data("y_data", y))
    return model


def two_arms(a, b):
    with pm.Model() as model:
        pa, pb = pm.Beta("pa", 1, 1), pm.Beta("pb", 1, 1)
        pm.Deterministic("lift", pb - pa)
        pm.Bernoulli("a", pa, observed=pm.Data("a_data", a))
        pm.Bernoulli("b", pb, observed=pm.Data("b_data", b))
    return model


def test_normal_path(rng):
    y = rng.normal(0.6, 2, 40)
    with pm.Model():
        pm.Normal("y", pm.Flat("mu"), pm.HalfFlat("sigma"), observed=y)
        result = pu.sequential_lrt({"mu": 0}, estimator="map", batch_size=1, burn_in=5)
    top = np.cumsum([stats.norm.logpdf(y[t], y[:t].mean(), y[:t].std()) for t in range(5, 40)])
    np.testing.assert_array_equal(result.times, np.arange(6, 41))
    np.testing.assert_allclose(
        result.log_e_values, top - [normal_maximum(y[5:t]) for t in result.times], atol=1e-4
    )


def test_bernoulli_path_and_first_crossing(rng):
    y = rng.binomial(1, 0.8, 60)
    result = pu.sequential_lrt({"p": 0.5}, model=coin(y), estimator="map", batch_size=1, burn_in=0)
    p = (np.r_[0, np.cumsum(y)[:-1]] + 1) / (np.arange(60) + 2)
    path = np.cumsum(stats.bernoulli.logpmf(y, p) + np.log(2))
    np.testing.assert_allclose(result.log_e_values, path, atol=1e-4)
    assert result.stopping_time == np.argmax(path >= np.log(20)) + 1
    assert result.p_value == pytest.approx(np.exp(-path.max()), rel=1e-3)


def test_predictive_tracks_the_bayes_factor_without_sampling_at_every_look(rng, monkeypatch):
    from pymc_universal._fit.estimators import posterior

    runs, real = [], posterior.draws
    monkeypatch.setattr(posterior, "draws", lambda *a, **k: runs.append(real(*a, **k)) or runs[-1])
    y = rng.binomial(1, 0.7, 60)
    options = {"batch_size": 2, "burn_in": 0, "random_seed": 0, "backend": "numpy"}
    result = pu.sequential_lrt({"p": 0.5}, model=coin(y), estimator="predictive", **options)
    ones = np.cumsum(y)[result.times - 1]
    exact = special.betaln(2 + ones, 2 + result.times - ones) - special.betaln(2, 2)
    np.testing.assert_allclose(result.log_e_values, exact + result.times * np.log(2), atol=0.25)
    assert len(runs) < 6


def test_walds_test_looks_at_every_row(rng):
    y = rng.normal(0.2, 1, 500)
    result = pu.sequential_lrt({"mu": 0}, model=known_scale(y), estimator={"mu": 0.2})
    np.testing.assert_allclose(result.log_e_values, np.cumsum(0.2 * y - 0.02), atol=1e-9)


@pytest.mark.long
def test_walds_stopping_time(rng):
    shift = np.sqrt(2 * np.log(20) / 200)
    model, times = known_scale(np.zeros(3000)), []
    for _ in range(400):
        pm.set_data({"y_data": rng.normal(shift, 1, 3000)}, model=model)
        times.append(
            pu.sequential_lrt({"mu": 0}, model=model, estimator={"mu": shift}).stopping_time
        )
    print(f"mean stopping time {np.mean(times):.0f} ± {stats.sem(times):.0f}")
    assert np.mean(times) == pytest.approx(200, rel=0.15)


@pytest.mark.parametrize("estimator", ["auto", "posterior_mean"])
def test_later_rows_change_nothing_before_them(rng, estimator):
    y = rng.normal(0.3, 1, 50)
    options = {"estimator": estimator, "random_seed": 0, "backend": "numpy"}
    first = pu.sequential_lrt({"mu": 0}, model=known_scale(y), **options)
    second = pu.sequential_lrt(
        {"mu": 0}, model=known_scale(np.r_[y[:30], rng.normal(9, 1, 3)]), **options
    )
    early = (first.times <= 30).sum()
    np.testing.assert_array_equal(first.times[:early], second.times[:early])
    np.testing.assert_array_equal(first.log_e_values[:early], second.log_e_values[:early])


def test_early_rows_do_not_ruin_the_process(rng):
    y = np.r_[np.full(12, 1.0) + 1e-3 * rng.normal(size=12), rng.normal(1, 1, 600)]
    assert pu.sequential_lrt({"mu": 0}, model=normal_model(y), random_seed=0).log_e_value > 20
    with pm.Model():
        pm.Bernoulli("y", pm.Beta("p", 1, 1), observed=np.r_[np.zeros(30), rng.random(300) < 0.1])
        assert pu.sequential_lrt({"p": 0.5}, estimator="map").log_e_value > 20
    with pm.Model():
        pm.Uniform("y", 0, pm.HalfNormal("theta", 5), observed=rng.uniform(0, 2, 150))
        assert pu.sequential_lrt({"theta": 3}, random_seed=0).log_e_value > 20


def test_two_arms_of_unequal_length(rng):
    a, b = rng.binomial(1, 0.2, 150), rng.binomial(1, 0.6, 110)
    result = pu.sequential_lrt({"lift": 0}, model=two_arms(a, b), estimator={"pa": 0.2, "pb": 0.6})
    both = np.r_[a, b]
    top = stats.bernoulli.logpmf(a, 0.2).sum() + stats.bernoulli.logpmf(b, 0.6).sum()
    assert result.times[-1] == 260
    assert result.log_e_value == pytest.approx(
        top - stats.bernoulli.logpmf(both, both.mean()).sum(), abs=1e-5
    )


def test_an_indexed_parameter_one_row_at_a_time(rng):
    arm, y = np.arange(12) % 3, rng.poisson(4, 12)
    with pm.Model():
        pm.Poisson("y", pm.Gamma("rate", 2, 0.5, shape=3)[arm], observed=y)
        result = pu.sequential_lrt({"rate": 2}, estimator={"rate": 4}, batch_size=1)
    np.testing.assert_allclose(result.log_e_values, np.cumsum(y * np.log(2) - 2), atol=1e-9)


def test_groups_that_arrive_whole():
    result = pu.sequential_lrt({"subject_sd": 0}, model=sleep(True), random_seed=0)
    assert result.reject
    assert not (result.times % 10).any()


@pytest.mark.long
def test_a_smoothed_null_can_be_resumed(rng, tmp_path):
    y = three_components(rng, 200)
    two, three = (mixture_model(y[:110], k, free_scales=True) for k in (2, 3))
    first = pu.sequential_lrt(two, model=three, batch_size=60, random_seed=0)
    first.save(tmp_path / "first.nc")
    for model in (two, three):
        pm.set_data({"y_data": y}, model=model)
    result = pu.sequential_lrt(two, model=three, resume=pu.load(tmp_path / "first.nc"))
    assert result.smoothing
    assert result.reject


def test_data_with_no_order():
    with pm.Model():
        pm.Binomial("y", 1000, pm.Beta("p", 1, 1, shape=2), observed=[100, 200])
        with pytest.raises(pu.UnsupportedModelError, match="no order"):
            pu.sequential_lrt({"p": 0.1}, burn_in=1)


def test_confidence_sequence_closed_form(rng):
    y = rng.normal(0.4, 1, 30)
    found = pu.confidence_sequence(
        "mu", model=known_scale(y), estimator="map", batch_size=1, burn_in=0
    )
    t = np.arange(1, 31)
    loss = np.cumsum((y - np.r_[0, np.cumsum(y)[:-1]] / t) ** 2)
    mean = np.cumsum(y) / t
    half = np.sqrt((2 * np.log(20) + loss - np.cumsum(y**2) + t * mean**2) / t)
    np.testing.assert_allclose(found.lower, np.maximum.accumulate(mean - half), atol=1e-4)
    np.testing.assert_allclose(found.upper, np.minimum.accumulate(mean + half), atol=1e-4)


def test_width_at_a_thousand_rows(rng):
    found = pu.confidence_sequence("mu", model=known_scale(rng.normal(0.4, 1, 1000)), random_seed=0)
    assert found.times[-1] == 1000
    assert found.upper[-1] - found.lower[-1] < 0.32


def test_a_drifting_mean_empties_the_sequence(rng):
    found = pu.confidence_sequence(
        "mu", model=known_scale(rng.normal(np.repeat([0, 6], 40))), random_seed=0
    )
    assert found.empty
    assert np.isnan(found.lower[-1])
    assert "evidence against the model" in repr(found)


@pytest.mark.parametrize("estimator", ["auto", "predictive", {"mu": 0.3}], ids=str)
def test_resuming_equals_one_run_and_compiles_nothing(rng, tmp_path, monkeypatch, estimator):
    y = rng.normal(0.3, 1, 90)
    model = known_scale(y)
    options = {"model": model, "estimator": estimator, "backend": "numpy"}
    whole = pu.sequential_lrt({"mu": 0}, random_seed=0, **options)
    monkeypatch.setattr(functions.LinkedCode, "__init__", None)
    result = None
    for count in (3, 47, 47, 90):
        pm.set_data({"y_data": y[:count]}, model=model)
        earlier, result = (
            result,
            pu.sequential_lrt({"mu": 0}, resume=result, random_seed=0, **options),
        )
        if earlier:
            np.testing.assert_array_equal(
                result.log_e_values[: len(earlier.times)], earlier.log_e_values
            )
        result.save(tmp_path / "run.nc")
        result = pu.load(tmp_path / "run.nc")
    assert 47 in result.times
    np.testing.assert_allclose(
        result.log_e_values[np.isin(result.times, whole.times)], whole.log_e_values, atol=1e-8
    )


def test_resuming_a_sequence_as_the_arms_draw_level(rng):
    a, b = rng.binomial(1, 0.2, 120), rng.binomial(1, 0.7, 120)
    model = two_arms(a[:60], b[:40])
    first = pu.confidence_sequence("lift", model=model, batch_size=25, random_seed=0)
    pm.set_data({"a_data": a, "b_data": b}, model=model)
    found = pu.confidence_sequence("lift", model=model, resume=first)
    np.testing.assert_array_equal(found.lower[: len(first.times)], first.lower)
    assert found.times[-1] == 240
    assert (np.diff(found.lower) >= 0).all()
    assert 0 < found.lower[-1] < 0.5 < found.upper[-1]


def test_resuming_something_else_is_refused(rng):
    y = rng.normal(size=30)
    first = pu.sequential_lrt({"mu": 0}, model=known_scale(y))
    with pm.Model() as wider:
        pm.Normal("y", pm.Normal("mu"), 2, observed=y)
    cases = [
        ({"mu": 0}, known_scale(np.r_[y[0] + 1e-9, y[1:], 0]), {}, "have changed"),
        ({"mu": 0}, known_scale(y[:20]), {}, "had 30 rows"),
        ({"mu": 1}, known_scale(y), {}, "null was mu = 0"),
        ({"mu": 0}, known_scale(y), {"alpha": 0.1}, "alpha was 0.05"),
        ({"mu": 0}, normal_model(y), {}, "Cannot resume"),
        ({"mu": 0}, wider, {}, "another model"),
    ]
    for null, model, options, message in cases:
        with pytest.raises(ValueError, match=message):
            pu.sequential_lrt(null, model=model, resume=first, **options)
    with pytest.raises(TypeError, match="same function"):
        pu.confidence_sequence("mu", model=known_scale(y), resume=first)
