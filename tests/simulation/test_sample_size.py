"""Sample sizes against the noncentral t law, and against direct simulation."""

import bambi
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats
from statsmodels.stats.power import TTestIndPower

import pymc_universal as pu
from pymc_universal._model.prediction import resized
from pymc_universal._simulation.resampling import systematic

QUIET = {"random_seed": 1, "progressbar": False}
NULL = {"b": 0}


def two_arms(n_rows=20, is_binary=False):
    arm = np.arange(n_rows) % 2
    with pm.Model() as model:
        eta = pm.Normal("a") + pm.Normal("b") * arm
        if is_binary:
            pm.Bernoulli("y", logit_p=eta, observed=arm)
        else:
            pm.Normal("y", eta, pm.HalfNormal("sigma"), observed=np.zeros(n_rows))
    return model


def totals(trials):
    with pm.Model() as model:
        eta = pm.Normal("a") + pm.Normal("b") * np.arange(2)
        pm.Binomial("y", trials, logit_p=eta, observed=[1, 1])
    return model


def clusters(group, arm, y=None):
    y = np.sin(group) if y is None else y
    with pm.Model(coords={"site": range(len(arm)), "term": ["arm"]}) as model:
        b = pm.Normal("b", dims="term")
        own = pm.Normal("u", pm.Normal("a") + b[0] * arm, pm.HalfNormal("tau"), dims="site")
        pm.Normal("y", own[pm.Data("group", group)], pm.HalfNormal("sigma"), observed=y)
    return model


@pytest.mark.long
def test_the_size_of_a_t_test_is_the_exact_one():
    found = pu.sample_size(NULL, model=two_arms(), truth={"a": 0, "b": 0.5, "sigma": 1}, **QUIET)
    exact = 2 * TTestIndPower().solve_power(0.5, alpha=0.05, power=0.8)
    assert found.size == pytest.approx(exact, rel=0.1)
    assert 0.02 < found.error / found.size < 0.05
    curve = found.summary()
    powers = TTestIndPower().power(0.5, curve.index.to_numpy() / 2, 0.05)
    assert np.mean((curve.lower < powers) & (powers < curve.upper)) > 0.7
    assert found.plot().get_xlabel() == "rows"


def test_a_systematic_sample_keeps_the_arms_balanced(rng):
    covariates = np.c_[rng.normal(size=90), np.arange(90) % 3]
    for size in (6, 33, 180):
        chosen = systematic(covariates, size, rng)
        assert_array_equal(np.bincount(chosen % 3), size // 3)
        assert np.bincount(chosen).max() == -(-size // 90)


def test_censored_groups_are_refused_with_a_remedy():
    group = np.repeat(np.arange(7), 3)
    with pm.Model() as model:
        effects = pm.Normal("u", 0, pm.HalfNormal("tau"), shape=7)
        pm.Censored("y", pm.Normal.dist(effects[group]), None, 1, observed=np.sin(group))
    with pytest.raises(pu.UnsupportedModelError, match="Build it at each size"):
        resized.with_groups(model, {"u"}, np.arange(12), group[:12])


def test_a_model_with_other_groups_has_the_density_of_one_that_is_built_so():
    group, arm = np.repeat(np.arange(5), [2, 3, 2, 4, 2]), np.array([0, 1, 0, 1, 1.0])
    model, taken = clusters(group, arm), [3, 0, 3, 1, 2, 2, 4]
    rows = np.concatenate([np.flatnonzero(group == each) for each in taken])
    new_group = np.arange(7).repeat(np.bincount(group)[taken])
    larger = resized.with_groups(model, {"u"}, rows, new_group)
    u = np.cos(np.arange(7))
    point = {"a": 0.2, "b": [0.7], "u": u, "tau_log__": 0.0, "sigma_log__": 0.0}
    expected = stats.norm.logpdf(u, 0.2 + 0.7 * arm[taken]).sum()
    expected += stats.norm.logpdf(np.sin(group[rows]), u[new_group]).sum()
    density = larger.compile_logp([larger["u"], larger["y"]], mode="FAST_COMPILE")
    assert_allclose(density(point), expected)
    assert_array_equal(model["group"].get_value(), group)


@pytest.mark.long
@pytest.mark.parametrize("unit", ["groups", "trials"])
def test_bambi_is_counted_in_groups_or_in_trials(unit):
    site = np.arange(40) // 5
    model = bambi.Model(
        "y ~ b + (1 | site)", pd.DataFrame({"y": site, "b": site % 2, "site": site})
    )
    truth = {"Intercept": 0, "b": 5, "sigma": 1, "1|site_sigma": 0.1}
    if unit == "trials":
        table = pd.DataFrame({"k": [3, 4], "n": 10, "b": [0, 1]})
        model, truth = bambi.Model("p(k, n) ~ b", table, "binomial"), {"Intercept": -3, "b": 6}
    found = pu.sample_size(NULL, model=model, truth=truth, n_sims=50, max_size=14, **QUIET)
    assert found.unit == unit
    assert 4 <= found.size <= 14


def test_a_power_that_no_size_reaches_is_named():
    truth = {"a": 0, "b": 0, "sigma": 1}
    with pytest.raises(ValueError, match="the truth meets the null"):
        pu.sample_size(NULL, model=two_arms(), truth=truth)
    with pytest.raises(ValueError, match="No size up to 200 rows reaches"):
        pu.sample_size(NULL, model=two_arms(), truth=truth | {"b": 0.01}, max_size=200, **QUIET)
    with pytest.raises(ValueError, match="above `alpha`"):
        pu.sample_size(NULL, model=two_arms(), truth=truth, power=0.01)


def test_crossed_groups_are_refused():
    first, second = np.divmod(np.arange(36), 6)
    with pm.Model() as model:
        u, v = (pm.Normal(k, 0, pm.HalfNormal(f"{k}_sd"), shape=6) for k in "uv")
        pm.Normal("y", pm.Normal("b") + u[first] + v[second], 1, observed=np.zeros(36))
    with pytest.raises(pu.UnsupportedModelError, match="crossed"):
        pu.sample_size(NULL, model=model, truth={"b": 1, "u_sd": 1, "v_sd": 1})


def size_from(build, truth, sizes):
    """Interpolate the power of `simulate_power` on models that are built at two sizes."""
    options = {"truth": truth, "n_sims": 1000, "random_seed": 2}
    rates = [pu.simulate_power(NULL, model=build(each), **options).rejection_rate for each in sizes]
    line = np.polyfit(special.ndtri(rates), np.sqrt(sizes), 1)
    return np.polyval(line, special.ndtri(0.8)) ** 2


@pytest.mark.slow
def test_the_sizes_of_two_proportions_and_a_cluster_trial_are_those_of_direct_simulation():
    truth = {"a": -1, "b": 1.2}
    expected = size_from(lambda n: totals(n // 2), truth, [80, 120])
    for model in (two_arms(is_binary=True), totals(20)):
        found = pu.sample_size(NULL, model=model, truth=truth, **QUIET)
        print(f"\nTwo proportions: {found.size} {found.unit}, and directly {expected:.1f}")
        assert found.size == pytest.approx(expected, rel=0.1)

    def build(count):
        rows = np.arange(10 * count)
        return clusters(rows // 10, np.arange(count) % 2, np.sin(rows))

    truth = {"a": 0, "b": 0.6, "sigma": 1, "tau": 0.4}
    found = pu.sample_size(NULL, model=build(8), truth=truth, **QUIET)
    expected = size_from(build, truth, [22, 30])
    print(f"A cluster trial: {found.size} {found.unit}, and directly {expected:.1f}")
    assert found.size == pytest.approx(expected, rel=0.1)
