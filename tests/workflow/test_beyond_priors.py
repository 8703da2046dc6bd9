"""A null that lies beyond a prior's bound is tested wherever the likelihood is defined."""

import numpy as np
import pymc as pm
import pytest

import pymc_universal as pu

SEED = {"random_seed": 1}
X, NOISE = np.random.default_rng(0).normal(size=(2, 400))
PRIORS = {
    "half": lambda: pm.HalfNormal("b", 5),
    "uniform": lambda: pm.Uniform("b", -0.5, 0.5),
    "share": lambda: pm.Beta("b", 2, 2),
    "derived": lambda: pm.Deterministic("b", 2 * pm.Exponential("raw", 1)),
    "array": lambda: pm.HalfNormal("b", 5, shape=1),
}


def line(prior, slope, counts=False):
    with pm.Model() as model:
        mean = pm.Normal("a", 0, 10) + PRIORS[prior]() * X
        if counts:
            y = np.random.default_rng(1).poisson(np.exp(1 + slope * X))
            pm.Poisson("y", pm.math.exp(mean), observed=y)
        else:
            pm.Normal("y", mean, pm.HalfNormal("s", 5), observed=1 + slope * X + NOISE)
    return model


@pytest.mark.parametrize("counts", [False, True])
@pytest.mark.parametrize("prior", PRIORS)
def test_equivalence_tests_both_sides(prior, counts):
    assert pu.equivalence_test("b", -0.5, 0.5, model=line(prior, -1, counts), **SEED).e_value < 1
    assert pu.equivalence_test("b", -0.5, 0.5, model=line(prior, 0.05, counts), **SEED).reject


@pytest.mark.parametrize("test", [pu.universal_test, pu.split_lrt, pu.sequential_lrt])
@pytest.mark.parametrize(
    "null", [-1, pu.Between(upper=0), pu.Between(upper=0.3), pu.Between(-2, 0), pu.Between(-2, -1)]
)
def test_a_true_null_beyond_the_bound_is_kept(test, null):
    assert not test({"b": null}, model=line("half", -1), **SEED).reject
    assert test({"b": null}, model=line("half", 1), **SEED).reject


@pytest.mark.parametrize("truth", [-2, 2])
def test_a_second_peak_beyond_the_bound(truth):
    def curve(b):
        return b**2 * X + 0.2 * b * X[::-1]

    with pm.Model():
        pm.Normal("y", curve(pm.HalfNormal("b", 3)), 1, observed=curve(truth) + NOISE)
        assert pu.universal_test({"b": pu.Between(upper=0.3)}, **SEED).reject == (truth > 0)


def test_the_null_is_maximised_beyond_the_bound():
    with pm.Model():
        pm.Normal("y", pm.HalfNormal("b"), 1, observed=NOISE - 2)
        result = pu.split_lrt({"b": pu.Between(upper=0)}, splits=2, **SEED)
    assert result.null_estimates[0]["b"] == pytest.approx(-2, abs=0.25)


def test_a_scale_passes_its_priors_bounds_but_not_zero():
    def spread(scale):
        with pm.Model() as model:
            pm.Normal("y", pm.Normal("a", 0, 100), pm.Uniform("s", 2, 10), observed=scale * NOISE)
        return model

    assert not pu.equivalence_test("s", 5, 20, model=spread(60), **SEED).reject
    assert not pu.equivalence_test("s", 1, 8, model=spread(0.3), **SEED).reject
    assert pu.equivalence_test("s", 1, 20, model=spread(6), **SEED).reject
    assert pu.equivalence_test("s", 0, 20, model=spread(6), **SEED).null == "s ≥ 20"


@pytest.mark.parametrize("is_centred", [True, False])
def test_a_group_scale_and_a_chance_end_at_zero(is_centred):
    group = np.arange(400) % 40
    with pm.Model():
        tau = pm.HalfNormal("tau")
        u = pm.Normal("u", 0, tau, shape=40) if is_centred else tau * pm.Normal("u", shape=40)
        pm.Normal("y", pm.Normal("a") + u[group], 1, observed=NOISE)
        result = pu.equivalence_test("tau", 0, 1, **SEED)
    assert result.reject and result.null == "tau ≥ 1"
    with pm.Model():
        pm.Binomial("y", 200, pm.Beta("p", 1, 1), observed=0)
        assert pu.equivalence_test("p", 0, 0.2, **SEED).null == "p ≥ 0.2"


def test_an_integer_is_refused_with_the_remedy():
    with pm.Model():
        pm.Normal("y", pm.DiscreteUniform("k", 0, 5), 1, observed=NOISE - 8)
        with pytest.raises(pu.UnsupportedModelError, match="Widen that prior"):
            pu.equivalence_test("k", -2, 2, **SEED)


def test_a_maximum_likelihood_fit_keeps_the_bounds():
    assert pu.fit_mle({"b": pu.Between(upper=0)}, model=line("half", -1)).point["b"] == 0


@pytest.mark.long
def test_the_share_of_a_category_ends_at_zero():
    y = np.repeat([0, 1, 2], [120, 76, 4])[np.argsort(NOISE[:200])]
    with pm.Model():
        pm.Categorical("y", pm.Dirichlet("w", np.ones(3)), observed=y)
        np.testing.assert_allclose(pu.fit_mle().point["w"], [0.6, 0.38, 0.02], atol=1e-4)
        result = pu.equivalence_test("w[2]", 0, 0.3, **SEED)
    assert result.reject and result.null == "w[2] ≥ 0.3"
