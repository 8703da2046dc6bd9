"""What users get from the default method: which way is taken, and what is safe outside them all."""

import numpy as np
import pymc as pm
import pytest
import statsmodels.api as sm
from exact_nulls import X, Z, change_point, logistic, negative_binomial, unequal_groups
from helpers import assert_inverts_the_test, mixture_model, normal_model
from scipy import special, stats

import pymc_universal as pu

SEED = {"random_seed": 1, "progressbar": False}


@pytest.fixture(scope="module")
def outcomes():
    rng = np.random.default_rng(0)
    x = np.c_[np.ones(300), rng.normal(size=(300, 3))]
    y = rng.binomial(1, special.expit(x @ [-0.5, 0.6, 0, 0.3]))
    with pm.Model() as model:
        b = pm.Normal("b", 0, 3, shape=4)
        pm.Deterministic("odds", pm.math.exp(b[1]))
        pm.Bernoulli("y", logit_p=x @ b, observed=y)
    return model, sm.Logit(y, x).fit(disp=0)


def test_a_logistic_interval_is_nearly_the_classical_one(outcomes):
    model, fit = outcomes
    found = assert_inverts_the_test("b[1]", model=model, **SEED)
    ends = found.interval("b[1]")
    assert 1 < np.ptp(ends) / np.ptp(fit.conf_int()[1]) < 1.12
    assert found.summary()["estimate"].item() == pytest.approx(fit.params[1], abs=1e-4)
    odds = pu.confidence_set("odds", model=model, **SEED).interval("odds")
    np.testing.assert_allclose(np.log(odds), ends, atol=0.003)
    assert not found.contains({"b[1]": ends[0]})
    assert found.p_value({"b[1]": ends[0] + 0.01}) > 0.05


@pytest.mark.long
@pytest.mark.parametrize("build", [unequal_groups, negative_binomial])
def test_a_simulated_set_inverts_its_test(build):
    assert_inverts_the_test("b", model=build().model, **SEED)


def test_the_e_value_is_still_reported(outcomes):
    options = {"model": outcomes[0], **SEED}
    exact = pu.universal_test({"b[3]": 0}, **options)
    by_e_value = pu.universal_test({"b[3]": 0}, method="e_value", **options)
    assert exact.log_e_value == by_e_value.log_e_value
    assert exact.p_value < by_e_value.p_value == min(1, 1 / by_e_value.e_value)
    assert pu.merge_e_values([exact]).e_value == pytest.approx(exact.e_value)
    assert pu.universal_test({"b[3]": 0}, method="split", **options).method.startswith("the split")


def test_overwhelming_evidence_needs_no_tail(outcomes):
    assert pu.universal_test({"b[1]": 30}, model=outcomes[0], **SEED).p_value < 1e-100


def test_a_null_of_several_numbers_falls_back_on_the_e_value(outcomes):
    result = pu.universal_test({"b": {1: 0, 2: 0}}, model=outcomes[0], **SEED)
    assert result.p_value == pytest.approx(1 / result.e_value)
    assert result.p_value_at({"b": [0, 0, 0, 0]}) <= result.p_value


def test_separation_leaves_one_end_infinite():
    with pm.Model():
        eta = pm.Normal("a", 0, 3) + pm.Normal("b", 0, 3) * X + pm.Normal("c", 0, 3) * (Z > 0.8)
        pm.Bernoulli("y", logit_p=eta, observed=(Z > 0.8) | (np.arange(40) % 3 == 0))
        lower, upper = assert_inverts_the_test("c", inward=0.2, **SEED).interval("c")
    assert -1 < lower < 2
    assert upper == np.inf


def test_survival_in_poisson_form_needs_its_e_value_too(rng):
    times = rng.exponential(np.exp(-0.8 * Z))
    with pm.Model():
        rate = np.minimum(times, 2) * pm.math.exp(pm.Normal("a") + pm.Normal("b") * Z)
        pm.Poisson("event", rate, observed=times < 2)
        result = pu.universal_test({"b": 0}, **SEED)
        ends = [pu.confidence_set("b", method=m, **SEED).interval("b") for m in ("auto", "e_value")]
    assert result.p_value >= 1 / max(result.e_value, 1)
    assert ends[0][0] <= ends[1][0] < ends[1][1] <= ends[0][1]


def test_twin_peaks_are_both_covered(rng):
    with pm.Model():
        rate = pm.math.exp(pm.Normal("a") + pm.Normal("b") ** 2 * Z)
        pm.Poisson("y", rate, observed=rng.poisson(np.exp(2 + Z)))
        found = pu.confidence_set("b", **SEED)
        for truth in (-1, 1):
            assert any(low < truth < high for low, high in found.pieces("b")["b"])
            assert found.contains({"b": truth})
            assert not pu.universal_test({"b": truth}, **SEED).reject


@pytest.mark.long
def test_a_change_point_has_the_law_of_the_largest_t(rng):
    time = np.arange(30)
    y = rng.normal(time > 20)
    with pm.Model():
        mean = pm.math.where(
            time > pm.DiscreteUniform("last", 1, 27), pm.Normal("b"), pm.Normal("a")
        )
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=y)
        result = pu.universal_test({"a - b": 0}, **SEED)
    sets = np.vstack([y, rng.normal(size=(4000, 30))])
    statistics = [stats.ttest_ind(sets[:, :k], sets[:, k:], axis=1).statistic for k in range(2, 29)]
    largest = np.abs(statistics).max(axis=0)
    expected = np.mean(largest >= largest[0])
    assert result.p_value == pytest.approx(expected, abs=4 * np.sqrt(expected / 2000), rel=0.05)
    assert "largest F" in pu.universal_test({"b": 0}, model=change_point().model, **SEED).method


@pytest.mark.long
def test_one_component_against_two_is_the_bootstrap(rng):
    y = rng.normal(rng.choice([-1.0, 1.0], 60))
    one, two = normal_model(y), mixture_model(y, 2)
    result = pu.universal_test(one, model=two, **SEED)
    bootstrap = pu.monte_carlo_lrt(one, model=two, draws=199, **SEED)
    assert "standardised residuals" in result.method
    assert result.p_value == pytest.approx(bootstrap.p_value, rel=0.4, abs=0.01)


@pytest.mark.long
def test_simulated_power_follows_the_default(tmp_path):
    options = {"model": logistic().model, "truth": {"a": -1, "b": 1, "c": 0}, "n_sims": 6, **SEED}
    exact = pu.simulate_power({"b": 0}, **options)
    by_e_value = pu.simulate_power({"b": 0}, method="e_value", **options)
    np.testing.assert_array_equal(exact.log_e_values, by_e_value.log_e_values)
    assert exact.rejection_rate == np.mean(exact.p_values <= 0.05)
    assert np.median(exact.p_values) < np.median(np.exp(-exact.log_e_values))
    np.testing.assert_allclose(
        pu.simulate_power({"b": 0}, cores=2, **options).p_values, exact.p_values
    )
    exact.save(tmp_path / "power.nc")
    assert repr(pu.load(tmp_path / "power.nc")) == repr(exact)
    assert exact.plot().has_data()


def test_the_options_are_checked(outcomes):
    with pytest.raises(TypeError, match="`robust` must be True or False"):
        pu.universal_test({"b[1]": 0}, model=outcomes[0], robust="HC3")
    with pytest.raises(ValueError, match="`method` must be one of"):
        pu.summary(outcomes[0], method="exact")
