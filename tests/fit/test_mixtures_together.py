"""A plain mixture's estimates on many D1 at once."""

import numpy as np
import pymc as pm
import pytest
from helpers import mixture_model, normal_model, rest
from scipy import optimize, special, stats

import pymc_universal as pu


def split_test(y, model, **options):
    return pu.split_lrt(normal_model(y), model=model, random_seed=1, progressbar=False, **options)


@pytest.fixture(scope="module")
def y():
    rng = np.random.default_rng(0)
    return rng.normal(rng.choice([-1.5, 1.5], 150))


def test_each_estimate_is_its_own_posterior_mode(y):
    with pm.Model() as model:
        parts = pm.StudentT.dist(5, mu=pm.Normal("mu", 0, 2, shape=2), sigma=pm.HalfNormal("sigma"))
        pm.Mixture("y", pm.Dirichlet("w", np.ones(2)), parts, observed=y)
    result = split_test(y, model, splits=6)

    def log_likelihood(x, rows):
        logs = stats.t.logpdf(y[rows, None], 5, x[1:3], np.exp(x[3]))
        return special.logsumexp(logs + special.log_expit([x[0], -x[0]]), axis=1).sum()

    def loss(x, rows):
        jacobians = special.log_expit([x[0], -x[0]]).sum() + x[3]
        return x[1:3] @ x[1:3] / 8 + np.exp(2 * x[3]) / 2 - jacobians - log_likelihood(x, rows)

    for d0, point, value in zip(
        result.splits, result.estimates, result.log_numerators, strict=True
    ):
        x, d1 = (
            np.r_[special.logit(point["w"][0]), point["mu"], np.log(point["sigma"])],
            rest(d0, 150),
        )
        assert loss(x, d1) - optimize.minimize(loss, x, d1).fun < 0.03
        assert value == pytest.approx(log_likelihood(x, d0))


@pytest.mark.parametrize("components", [2, 3])
def test_no_estimate_feels_its_d0_through_the_other_splits(y, components):
    first = split_test(y, mixture_model(y, components), splits=6)
    changed = y.copy()
    changed[first.splits[2]] *= 7
    second = split_test(changed, mixture_model(changed, components), splits=6)
    np.testing.assert_array_equal(first.estimates[2]["mu"], second.estimates[2]["mu"])


def test_priors_that_conflict_with_the_data_are_still_set_aside(y):
    result = split_test(y, mixture_model(y, 2, centre=30.0, spread=0.1), splits=6)
    for d0, value in zip(result.splits, result.log_numerators, strict=True):
        assert value > stats.norm.logpdf(y[d0], 0, y.std()).sum() - 15
