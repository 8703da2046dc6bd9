"""Sets from likelihoods that have kinks, or only seem to."""

import pymc as pm
from helpers import terrain

import pymc_universal as pu
from pymc_universal._model.prepare.preparation import Options, PreparedModel


def test_a_median_regression_s_set_ends_where_its_test_starts_to_reject(rng):
    x = rng.normal(size=120)
    with pm.Model():
        pm.Laplace("y", pm.Normal("a") + pm.Normal("b") * x, 1, observed=rng.laplace(x))
        found = pu.confidence_set("b", random_seed=1)
    lower, upper = found.interval("b")
    step = (upper - lower) / 50
    inside = [
        found.contains({"b": b}) for b in (lower - step, lower + step, upper - step, upper + step)
    ]
    assert inside == [False, True, True, False]


def test_the_check_that_chances_sum_to_one_is_no_kink(rng):
    with pm.Model() as model:
        cuts = pm.Normal("cuts", [-1, 1], transform=pm.distributions.transforms.ordered)
        eta = pm.Normal("b") * rng.normal(size=30)
        pm.OrderedLogistic("y", eta, cuts, observed=rng.integers(3, size=30))
    assert not PreparedModel(model, Options()).whole().likelihood.kinked


def test_a_kernel_s_guard_on_its_distances_is_no_kink():
    assert not PreparedModel(terrain(), Options()).whole().likelihood.kinked
