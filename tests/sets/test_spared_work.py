"""Work that cannot narrow a set is left out, and a search that does not settle is given up."""

import pickle
from functools import partial
from unittest import mock

import numpy as np
import pymc as pm
import pytest
import statsmodels.api as sm
from helpers import sleep

import pymc_universal as pu
from pymc_universal._fit.denominator import search
from pymc_universal._model.prepare import preparation
from pymc_universal._optimize.problem import Box, Constraints, LocalMaximum, Problem
from pymc_universal._optimize.surface import maximise_on_surface
from pymc_universal._sets.profile import Profile
from pymc_universal._sets.targets import every_name
from pymc_universal._universal import infimum_starts, moving, ratio

SEED = {"method": "e_value", "random_seed": 1}


def test_a_horseshoe_regression_is_summarised_as_least_squares(rng):
    x = rng.normal(size=(60, 4))
    y = rng.normal(1 + x[:, 0])
    with pm.Model():
        scales = pm.HalfCauchy("tau", 1) * pm.HalfCauchy("local", 1, shape=4)
        b = pm.Deterministic("b", pm.Normal("raw", shape=4) * scales)
        pm.Normal("y", pm.Normal("a") + x @ b, pm.HalfNormal("sigma"), observed=y)
        found = pu.summary(simultaneous=False, robust=False, random_seed=1).summary()
        test = pu.universal_test({"a": 0}, robust=False, random_seed=1)
    fit = sm.OLS(y, sm.add_constant(x)).fit()
    assert sorted(found.index) == ["a", "b[0]", "b[1]", "b[2]", "b[3]", "sigma"]
    ends = found.drop("sigma").sort_index()[["lower", "upper"]]
    np.testing.assert_allclose(ends, fit.conf_int(), atol=1e-4)
    assert test.p_value == pytest.approx(fit.pvalues[0], rel=1e-2)


def frailties(rng, covariate):
    subject = np.arange(60) // 10
    with pm.Model() as model:
        rate = pm.math.exp(pm.Normal("b") * covariate(subject))
        rate *= pm.Gamma("frailty", 4, 4, shape=6)[subject]
        pm.Poisson("y", rate, observed=rng.poisson(5.0, 60))
    return model


def test_a_coefficient_that_free_values_make_up_for_needs_no_fit(rng):
    model = frailties(rng, lambda subject: subject % 2)
    with mock.patch.object(Profile, "sum_at", side_effect=AssertionError):
        found = pu.confidence_set("b", model=model, **SEED)
        assert found.interval("b") == (-np.inf, np.inf)
        assert found.contains({"b": 30})
    assert not pu.universal_test({"b": 3}, model=model, **SEED).reject


def test_a_coefficient_that_they_nearly_make_up_for_is_still_bounded(rng):
    model = frailties(rng, lambda subject: subject % 2 + 0.01 * rng.normal(size=60))
    assert np.isfinite(pu.confidence_set("b", model=model, **SEED).interval("b")).all()


@pytest.mark.long
def test_an_idle_scale_changes_no_other_set(rng):
    x, group = rng.normal(size=60), np.arange(60) % 6
    with pm.Model():
        effects = pm.HalfNormal("sd") * pm.Normal("raw", shape=6)
        rate = pm.math.exp(pm.Normal("b") * x + (effects - effects.mean())[group])
        pm.Poisson("y", rate, observed=rng.poisson(np.exp(0.5 * x + group / 2)))
        options = {"simultaneous": False, **SEED}
        alone = pu.confidence_set("b", **options)
        together = pu.confidence_set(["sd", "b"], **options)
    assert together.interval("b") == alone.interval("b")


def test_the_latent_value_of_each_row_has_no_set_by_default(rng):
    with pm.Model() as model:
        true_x = pm.Normal("true_x", shape=30)
        pm.Normal("x", true_x, 0.3, observed=rng.normal(size=30))
        pm.Normal("y", pm.Normal("b") * true_x, 1, observed=rng.normal(size=30))
    options = preparation.Options()
    assert every_name(model, options) == ["b"]


def test_a_large_mixture_is_refused_before_any_fit(rng):
    with pm.Model():
        weights = pm.Dirichlet("w", np.ones(15))
        scales = 1e-3 * pm.math.abs(pm.Normal("s", 1000, 100, shape=15))
        means = pm.Normal("mu", shape=15)
        pm.NormalMixture("y", weights, means, scales, observed=rng.normal(size=200))
        with pytest.raises(pu.NullFitError, match="few components"):
            pu.confidence_set("w[0]", smoothing=pu.Smoothing(), **SEED)


def test_an_infimum_that_uses_up_its_evaluations_gives_less_evidence(monkeypatch):
    options = {"model": sleep(False), **SEED}
    settled = pu.universal_test({"days": 6}, **options)
    monkeypatch.setattr(infimum_starts, "EVALUATIONS_EACH", 2)
    with mock.patch.object(ratio, "by_forecasts", wraps=ratio.by_forecasts) as by_forecasts:
        given_up = pu.universal_test({"days": 6}, **options)
    assert by_forecasts.call_count == 1
    assert -np.inf < given_up.log_e_value < settled.log_e_value


def test_an_e_value_that_remembers_its_points_can_be_sent_to_a_worker():
    with mock.patch.object(moving, "infimum", wraps=ratio.infimum) as infimum:
        pu.universal_test({"days": 6}, model=sleep(False), **SEED)
    inverse, _, near, *_ = infimum.call_args.args
    value = inverse(near.z)[0]
    assert pickle.loads(pickle.dumps(inverse))(near.z)[0] == pytest.approx(value)


def test_a_scale_of_0_that_no_distribution_has_needs_no_search(rng):
    x = rng.normal(size=40)
    with pm.Model(), pytest.warns(pm.exceptions.ImputationWarning):
        spread = pm.HalfNormal("spread")
        seen = pm.Normal("x", 0, spread, observed=np.where(np.arange(40) % 8, x, np.nan))
        pm.Normal("y", seen, 1, observed=rng.normal(x))
        found = pu.confidence_set("spread", **SEED)
    with mock.patch.object(Profile, "sum_at", side_effect=AssertionError):
        assert not found.contains({"spread": 0})


def test_a_fit_along_a_surface_is_a_start_for_the_next():
    def objective(z):
        return -((z - 1) ** 2).sum() / 2, 1 - z

    def scale(z, weights):
        return np.exp(z[:1]), weights[0] * np.array([np.exp(z[0]), 0.0])

    problem = Problem(objective, Box(np.full(2, -np.inf), np.full(2, np.inf), np.arange(2) == 0))
    on_surface = partial(maximise_on_surface, problem, Constraints(scale, np.ones(1), np.ones(1)))
    first = on_surface(np.zeros(2), None, None)
    assert on_surface(np.array([0.5, 3.0]), first.basis, None).value == pytest.approx(-0.5)


@pytest.mark.parametrize(("gain", "n_climbs"), [(0.0, 1), (5.0, 3)])
def test_a_climb_far_below_the_best_goes_on_only_while_it_gains(gain, n_climbs):
    def crawl(problem, z, basis, **options):
        return LocalMaximum(z + gain, z[0] + gain)

    at_best = mock.Mock(best=LocalMaximum(np.zeros(1), 0.0, 0.0))
    with mock.patch.object(search, "ascend", side_effect=crawl) as ascend:
        search.VerifiedSearch._to_rival(at_best, LocalMaximum(np.array([-20.0]), -20.0))
    assert ascend.call_count == n_climbs


def test_a_bound_past_which_the_data_are_impossible_needs_no_e_value(rng):
    cell, x = np.arange(60) % 3, rng.normal(size=60)
    with pm.Model():
        rate = pm.Exponential("base", 1, shape=3)[cell] * pm.math.exp(pm.Normal("b") * x)
        pm.Poisson("y", rate, observed=rng.poisson(cell * np.exp(x / 2)))
        found = pu.universal_test({"b": 0}, **SEED)
        with mock.patch.object(ratio.InverseSum, "is_ruled_out", return_value=False) as asked:
            in_full = pu.universal_test({"b": 0}, **SEED)
    assert asked.called
    assert found.log_e_value == in_full.log_e_value
