"""A regression on its own lags has no t law, so its series is simulated forward."""

import itertools

import bambi
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import statsmodels.api as sm
from exact_nulls import Tester, is_within_level
from helpers import assert_inverts_the_test
from scipy import signal

import pymc_universal as pu

SEED = {"random_seed": 1, "progressbar": False}
FORWARD = "simulating the series forward"


class Steps:
    """A model with a step `b`, whose outcomes and lags can be drawn afresh."""

    def __init__(self, rows, start, order=1):
        self.order, self.is_on = order, 1.0 * (np.arange(rows) >= start)
        with pm.Model() as self.model:
            y = pm.Data("series", np.sin(np.arange(rows + order) ** 2))
            lags = pm.math.stack([y[order - k : -k] for k in range(1, order + 1)], axis=1)
            mean = lags @ pm.Normal("rho", shape=order) + pm.Normal("b") * self.is_on
            pm.Normal("y", pm.Normal("a") + mean, pm.HalfNormal("sigma"), observed=y[order:])

    def draw(self, rng, rho, a=0.0, b=0.0, sigma=1.0):
        shocks = np.r_[np.zeros(self.order), rng.normal(a + b * self.is_on, sigma)]
        shocks[: self.order] = rng.normal(0, sigma, self.order)
        return signal.lfilter([1], [1, *np.negative(rho)], shocks)

    def test(self, series, null, seed=0):
        """Return the test, and a function from a point to its natural values."""
        pm.set_data({"series": series}, model=self.model)
        tester = Tester(null, self.model)
        chosen = tester.chosen(series[self.order :], seed)
        assert FORWARD in chosen.method
        return chosen.test, tester.natural


@pytest.fixture(scope="module")
def data():
    steps = Steps(80, 50)
    y = 10 + steps.draw(np.random.default_rng(0), [0.4], b=1.5)
    return pd.DataFrame({"y": y[1:], "lag": y[:-1], "on": steps.is_on})


def regression(y, **columns):
    with pm.Model() as model:
        mean = sum(pm.Normal(name) * np.asarray(each) for name, each in columns.items())
        pm.Normal("y", pm.Normal("a", 0, 10) + mean, pm.HalfNormal("sigma"), observed=y)
    return model


@pytest.mark.long
def test_every_writing_has_one_interval_a_little_wider_than_least_squares(data):
    model = regression(data.y, lag=data.lag, on=data.on)
    ends = assert_inverts_the_test("on", model=model, robust=False, **SEED).interval("on")
    classical = sm.OLS.from_formula("y ~ lag + on", data).fit().conf_int().loc["on"]
    assert 1 < np.ptp(ends) / np.ptp(classical) < 1.3
    model = bambi.Model("y ~ scale(lag) + on", data)
    found = pu.confidence_set("on", model=model, robust=False, **SEED)
    np.testing.assert_allclose(found.interval("on"), ends, atol=0.005)


def test_an_autoregression_has_the_law_of_dickey_and_fuller(rng):
    y = rng.normal(size=101).cumsum()
    with pm.Model():
        rho, first = pm.Normal("rho", shape=2), pm.Normal.dist(0, 10)
        pm.AR("y", rho, sigma=pm.HalfNormal("sigma"), constant=True, init_dist=first, observed=y)
        found = pu.confidence_set("rho[1]", robust=False, **SEED)
    by_hand = pu.confidence_set("b", model=regression(y[1:], b=y[:-1]), robust=False, **SEED)
    np.testing.assert_allclose(found.interval("rho[1]"), by_hand.interval("b"), atol=1e-3)

    # Given its first and last values, a random walk is a bridge.
    steps = rng.normal(size=(4000, 100))
    steps -= steps.mean(axis=1, keepdims=True)
    steps = np.diff(y).mean() + np.diff(y).std() * steps / steps.std(axis=1, keepdims=True)
    steps[0] = np.diff(y)
    levels = steps.cumsum(axis=1) - steps
    correlations = np.array([np.corrcoef(*pair)[0, 1] for pair in zip(levels, steps, strict=True)])
    null = {"b": pu.Between(1, np.inf)}
    result = pu.universal_test(null, model=regression(y[1:], b=y[:-1]), robust=False, **SEED)
    expected = np.mean(correlations <= correlations[0]) / 0.97
    assert result.p_value_at({"a": 0, "b": 1, "sigma": 1}) == pytest.approx(expected, abs=0.04)


def test_a_short_series_gets_no_t_law(rng):
    y = rng.normal(size=8).cumsum()
    model = regression(y[1:], lag=y[:-1], x=rng.normal(size=7))
    assert FORWARD in pu.universal_test({"x": 0}, model=model, **SEED).method
    assert "exact" not in pu.universal_test({"x": 0, "lag": 0}, model=model, **SEED).method


@pytest.mark.parametrize(
    "other",
    [
        lambda d: d.lag * (d.index >= 75),
        lambda d: d.lag * np.cos(d.index),
        lambda d: d.lag**2,
        lambda d: d.lag.diff().fillna(0),
        lambda d: d.lag.rolling(5, min_periods=1).mean(),
        lambda d: d.lag.ewm(alpha=0.2, adjust=False).mean(),
        lambda d: d.lag.cummax(),
        lambda d: 1.0 * (d.lag > d.lag.median()),
    ],
)
def test_any_other_function_of_the_past_falls_back_on_the_e_value(data, other):
    columns = {"late": 1.0 * (data.index >= 75), "wave": np.cos(data.index), "other": other(data)}
    model = regression(data.y, lag=data.lag, on=data.on, **columns)
    assert Tester({"on": 0}, model).chosen(data.y.to_numpy()) is None


def test_a_broken_series_falls_back_on_the_e_value(data):
    data = data.drop(index=[30, 31])
    model = regression(data.y, lag=data.lag, on=data.on)
    assert Tester({"on": 0}, model).chosen(data.y.to_numpy()) is None


def test_the_sandwich_widens_a_step_into_noisier_times(rng):
    steps = Steps(120, 95)
    y = steps.draw(rng, [0.3], sigma=1)
    y[96:] *= 5
    pm.set_data({"series": y}, model=steps.model)
    assert "b" in pu.confidence_set("b", model=steps.model, **SEED).widened


@pytest.mark.parametrize("rho", [[0.9], pytest.param([0.5, 0.3], marks=pytest.mark.slow)])
def test_the_supremum_is_that_of_brute_force(rho, rng):
    steps = Steps(40, 20, len(rho))
    tests = (steps.test(steps.draw(rng, rho, b=1), {"b": 0}) for _ in range(50))
    results = ((test.run(0.0), natural) for test, natural in tests)
    found, natural = next(each for each in results if 0.02 < each[0].value < 0.3)
    axis = np.linspace(-0.5, 1.3, 120 if len(rho) == 1 else 19)
    members = (
        {"a": 0, "rho": each, "sigma": 1} for each in itertools.product(axis, repeat=len(rho))
    )
    highest = max(found.at(natural(each)) for each in members)
    assert highest <= found.value < 1.5 * highest


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rows", "start", "member", "name", "count"),
    [
        (40, 20, {"rho": [1.0], "a": 0, "b": 0}, "b", 4000),
        (12, 8, {"rho": [0.9], "a": 0.5, "b": 1}, "b", 1000),
        (40, 36, {"rho": [1.3, -0.35], "a": 0, "b": 0}, "b", 1000),
        (40, 20, {"rho": [1.0], "a": 0, "b": 0}, "rho[0]", 1000),
    ],
)
def test_the_size_at_hard_members(rows, start, member, name, count, rng):
    """The search is run wherever the truth's own p-value leaves any room for a rejection."""
    steps = Steps(rows, start, len(member["rho"]))
    null = {name: member["b"] if name == "b" else member["rho"][0]}
    p_values = np.ones((count, 2))
    for seed in range(count):
        test, natural = steps.test(steps.draw(rng, **member), null, seed)
        truth = natural(member | {"sigma": 1})
        if min(test.entry.tails.p_value_at(truth, side, 2) for side in (1, -1)) < 0.07:
            found = test.run(0.0)
            p_values[seed] = found.at(truth), found.value
    at_truth, whole = (p_values <= 0.05).sum(axis=0)
    print(f"\n{rows} rows, {member}, {name}: of {count}, {whole} rejected; {at_truth} at the truth")
    assert (p_values[:, 0] <= p_values[:, 1]).all()
    assert is_within_level(at_truth, count)
