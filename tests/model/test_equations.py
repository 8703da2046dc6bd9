"""Observed variables that share no parameter, each of which is tested on its own."""

import numpy as np
import pymc as pm
import pytest
import statsmodels.api as sm
from scipy import stats

import pymc_universal as pu

SEED = {"random_seed": 1, "progressbar": False}
RNG = np.random.default_rng(0)
X = RNG.normal(size=40)
M = RNG.normal(2 + 0.5 * X, 0.5)
Y = RNG.normal(0.6 * M + 0.3 * X, 0.8)


def mediation(reads_variable=True, shares_scale=False):
    with pm.Model() as model:
        a, b, c, i, j = (pm.Normal(name, 0, 10) for name in "abcij")
        s = pm.HalfNormal("s")
        m = pm.Normal("m", i + a * X, s, observed=M)
        mean = j + b * (m if reads_variable else M) + c * X
        pm.Normal("y", mean, s if shares_scale else pm.HalfNormal("t"), observed=Y)
        pm.Deterministic("indirect", a * b)
    return model


@pytest.mark.parametrize("reads_variable", [True, False])
def test_each_equation_gets_its_own_t_intervals(reads_variable):
    first = sm.OLS(M, sm.add_constant(X)).fit()
    second = sm.OLS(Y, sm.add_constant(np.c_[M, X])).fit()
    options = {"model": mediation(reads_variable), "robust": False, **SEED}
    found = pu.confidence_set(["a", "b", "c"], simultaneous=False, **options)
    wanted = np.vstack([first.conf_int()[1:], second.conf_int()[1:]])
    np.testing.assert_allclose(found.summary()[["lower", "upper"]], wanted, rtol=1e-6)
    test = pu.universal_test({"c": 0}, **options)
    assert test.p_value == pytest.approx(second.pvalues[2], rel=1e-6)
    point = {"a": 0.5, "b": 0.6, "i": 2, "j": 0, "s": 0.5, "t": 0.8}
    assert test.p_value_at(point) <= test.p_value * (1 + 1e-9)


def test_a_shared_scale_or_a_product_needs_both_equations():
    shared = pu.universal_test({"c": 0}, model=mediation(shares_scale=True), **SEED)
    product = pu.universal_test({"indirect": 0.05}, model=mediation(), **SEED)
    for test in (shared, product):
        assert test.exact_p_value is None
        assert test.alternative.count("Normal") == 2


def test_a_series_in_two_equations_is_not_taken_for_two_regressions():
    """Each covariate carries the other's past, so neither has a t law."""
    u, v = np.random.default_rng(1).normal(size=(2, 61)).cumsum(axis=1)
    with pm.Model():
        pm.Normal("u", pm.Normal("a") * v[:-1], pm.HalfNormal("s"), observed=u[1:])
        pm.Normal("v", pm.Normal("b") * u[:-1], pm.HalfNormal("t"), observed=v[1:])
        assert pu.universal_test({"a": 0}, **SEED).exact_p_value is None


def test_power_is_that_of_the_equations_t_test():
    truth = {"a": 0.25, "b": 0.6, "c": 0.3, "i": 2, "j": 0, "s": 0.5, "t": 0.8}
    found = pu.simulate_power(
        {"a": 0}, truth=truth, model=mediation(), n_sims=300, robust=False, **SEED
    )
    shift, critical = 0.25 / 0.5 * X.std() * 40**0.5, stats.t.isf(0.025, 38)
    assert found.rejection_rate == pytest.approx(stats.nct.sf(critical, 38, shift), abs=0.08)


@pytest.mark.parametrize("of_failures", [False, True])
def test_a_funnel_of_plain_arrays(of_failures):
    """The second step's trials are outcomes, so they are neither held fixed nor dealt."""
    visits, first, second = np.array([[40, 50, 45], [18, 22, 25], [6, 9, 8]])
    with pm.Model():
        p, q = pm.Beta("p", 1, 1), pm.Beta("q", 1, 1)
        pm.Binomial("first", visits, p, observed=visits - first if of_failures else first)
        pm.Binomial("second", first, q, observed=second)
        pm.Deterministic("both", p * q)
        both = pu.universal_test({"both": 0.05}, **SEED)
        step = pu.universal_test({"q": pu.Between(upper=0.2)}, **SEED)
    assert both.exact_p_value is None
    assert "Packets" not in both.report.units
    assert step.p_value == pytest.approx(stats.binom.sf(22, 65, 0.2), rel=0.05)
