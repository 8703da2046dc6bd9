"""Normal groups that each have a scale of their own."""

import numpy as np
import pymc as pm
import pytest
from exact_nulls import Tester, is_within_level
from helpers import assert_inverts_the_test
from scipy import stats

import pymc_universal as pu
from pymc_universal._exact.covariance.blocks import highest_tail

SEED = {"random_seed": 1, "progressbar": False}
GROUP = np.repeat(np.arange(12), 30)
IS_TREATED = np.arange(12) >= 6


def own_scales(y, x, group=GROUP):
    count = len(np.unique(group))
    with pm.Model() as model:
        level = pm.Normal("level", pm.Normal("a", 0, 5), pm.HalfNormal("tau", 3), shape=count)
        mean = level[group] if x is None else level[group] + pm.Normal("b", 0, 5) * x
        pm.Normal("y", mean, pm.HalfNormal("sigma", 3, shape=count)[group], observed=y)
    return model


@pytest.fixture(scope="module")
def y():
    rng = np.random.default_rng(0)
    return rng.normal(rng.normal(3, 1, 12)[GROUP], rng.uniform(0.5, 2, 12)[GROUP])


def test_the_bound_has_its_published_values():
    """Bakirov and Székely give the limit's 75% and 90% points, and Student's law below 5%."""
    assert highest_tail(1 + 1e-9, 10**5) == pytest.approx(0.25, abs=1e-4)
    assert highest_tail(4 * np.sqrt(3) / 5, 10**5) == pytest.approx(0.1, abs=1e-4)
    for count in (4, 7, 30, 400):
        assert highest_tail(stats.t.isf(0.025, count - 1), count) == pytest.approx(0.025)


@pytest.mark.parametrize("t", [1.05, 1.3, 1.6, 2.5])
def test_the_bound_is_reached_and_never_passed(t, rng):
    noise = rng.normal(size=(100_000, 8))
    patterns = [*np.tri(8)[1:], *np.exp(2 * rng.normal(size=(8, 8)))]
    rates = [(stats.ttest_1samp(noise * each, 0, axis=1).statistic > t).mean() for each in patterns]
    assert max(rates) == pytest.approx(highest_tail(t, 8), abs=0.005)


def test_the_mean_has_the_t_interval_of_the_groups_means(y):
    model = own_scales(y, None)
    found = assert_inverts_the_test("a", model=model, **SEED)
    classical = stats.ttest_1samp(y.reshape(12, -1).mean(axis=1), 2)
    np.testing.assert_allclose(found.interval("a"), classical.confidence_interval(), rtol=1e-6)
    result = pu.universal_test({"a": 2}, model=model, **SEED)
    assert result.p_value == pytest.approx(classical.pvalue)
    assert result.guarantee == "proved"


def test_the_spread_of_the_groups_is_found_within_them(y):
    result = pu.universal_test({"tau": 0}, model=own_scales(y, None), **SEED)
    assert result.reject
    assert "conditional on D1" in result.report.units


def test_each_block_has_both_arms(y):
    tails = Tester({"b": 0}, own_scales(y, IS_TREATED[GROUP])).chosen(y).test.entry.tails
    means = y.reshape(12, -1).mean(axis=1)
    assert len(tails.estimates) == 6
    assert tails.estimate == pytest.approx(means[IS_TREATED].mean() - means[~IS_TREATED].mean())


def test_named_clusters_stay_in_one_block(y):
    tester = Tester({"a": 0}, own_scales(y, None), groups=GROUP // 2)
    estimates = tester.chosen(y).test.entry.tails.estimates
    np.testing.assert_allclose(np.sort(estimates), np.sort(y.reshape(6, -1).mean(axis=1)))


@pytest.mark.parametrize("count", [40, pytest.param(4000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("is_within", [True, False])
def test_the_size_holds_with_unequal_groups(is_within, count, rng):
    group = np.repeat(np.arange(12), [2, 3, 40, 5, 9, 2, 4, 25, 3, 6, 12, 2])
    x = rng.normal(size=len(group)) if is_within else IS_TREATED[group]
    tester = Tester({"b": 0}, own_scales(np.sin(np.arange(len(group))), x, group))
    rejected = 0
    for i in range(count):
        sigma, tau = np.exp(i % 2 * 2 * np.sin(np.arange(12))), (0.1, 10)[i // 2 % 2]
        chosen = tester.chosen(rng.normal(rng.normal(7, tau, 12)[group], sigma[group]))
        assert "blocks" in chosen.method
        rejected += chosen.run(0.0).value <= 0.05
    print(f"{rejected} of {count} were rejected")
    assert is_within_level(rejected, count)


def test_a_lone_row_with_its_own_scale_needs_a_floor(y):
    group = np.r_[GROUP[::5], 12]
    y = np.r_[y[::5], 3.0]
    with pytest.raises(pu.UnsupportedModelError, match="prior with a floor"):
        pu.confidence_set("a", model=own_scales(y, None, group), **SEED)
    with pm.Model():
        level = pm.Normal("level", pm.Normal("a", 0, 5), pm.HalfNormal("tau", 3), shape=13)
        pm.Normal("y", level[group], pm.Uniform("sigma", 0.1, 10, shape=13)[group], observed=y)
        low, high = pu.confidence_set("a", **SEED).interval("a")
    assert 2 < low < 3 < high < 4
