"""Results show what a reader needs, and hold back what would mislead."""

import numpy as np
import pymc as pm
import pytest
from helpers import normal_model

import pymc_universal as pu


def lines_of(ax):
    return {line.get_label(): line for line in ax.lines}


@pytest.fixture(scope="module")
def regression():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 2))
    y = rng.normal(x @ [0.6, 1.0])
    with pm.Model(coords={"term": ["age", "bmi"]}) as model:
        pm.Normal("y", x @ pm.Normal("slope", dims="term"), 1, observed=y)
    return model, np.linalg.lstsq(x, y)[0]


def test_a_forest_shows_the_null_the_estimates_and_the_names(regression):
    model, estimates = regression
    ax = pu.confidence_set("slope", model=model, random_seed=0).plot()
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("slope", "term")
    assert lines_of(ax)["null value, 0"].get_xdata()[0] == 0 > ax.get_xlim()[0]
    np.testing.assert_allclose(lines_of(ax)["estimate"].get_xdata(), estimates, atol=1e-3)


def test_a_sequence_does_too(regression):
    model, estimates = regression
    ax = pu.confidence_sequence("slope", model=model, random_seed=0).plot()
    assert ax.get_ylabel() == "slope"
    assert lines_of(ax)["null value, 0"].get_ydata()[0] == 0 > ax.get_ylim()[0]
    assert lines_of(ax)["estimate"].get_ydata()[0] == pytest.approx(estimates[0], abs=1e-3)


def test_a_distant_null_does_not_flatten_the_picture(rng):
    ax = pu.confidence_set("mu", model=normal_model(rng.normal(20, 1, 200)), random_seed=0).plot()
    assert ax.get_xlim()[0] > 15
    assert "null value, 0 (off the axis)" in lines_of(ax)


@pytest.mark.parametrize(("splits", "shown"), [(1, False), (2, False), (4, False), (5, True)])
def test_split_noise_needs_enough_splits(rng, splits, shown):
    result = pu.split_lrt({"mu": 0}, model=normal_model(rng.normal(size=40)), splits=splits)
    assert ("Resampling" in repr(result)) == shown


@pytest.mark.long
@pytest.mark.parametrize("scale", [1, 8])
def test_no_advice_about_a_parameter_that_the_null_makes_irrelevant(rng, scale):
    with pm.Model():
        w = pm.Beta("w", 1, 1)
        means = [pm.Normal("mu"), pm.Uniform("mu_second", 2, 6)]
        scales = [pm.Uniform("sd", 0.5, 4), pm.Uniform("sd_second", 0.5, 4)]
        pm.NormalMixture("y", [1 - w, w], means, scales, observed=rng.normal(0, scale, 100))
        result = pu.split_lrt({"w": 0}, splits=8, random_seed=0)
    named = (*result.at_bounds, *result.report.lifted)
    assert {bound.split()[0] for bound in named} == ({"sd"} if scale > 4 else set())


def test_nor_about_a_switchpoint_between_equal_rates():
    time = np.arange(100)
    counts = np.random.default_rng(1).poisson(np.where(time < 40, 3, 1))
    with pm.Model():
        early, late = pm.Exponential("early", 1), pm.Exponential("late", 1)
        pm.Deterministic("change", early - late)
        rate = pm.math.switch(pm.DiscreteUniform("switch", 5, 95) >= time, early, late)
        pm.Poisson("y", rate, observed=counts)
        assert pu.split_lrt({"change": 0}, splits=6, random_seed=0).at_bounds == ()
