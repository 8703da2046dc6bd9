"""Censored, truncated and hurdle outcomes have exact tails if no outcome has set a bound."""

import numpy as np
import pymc as pm
import pytest
from exact_nulls import Tester
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.discrete.truncated_model import TruncatedLFPoisson

import pymc_universal as pu

SEED = {"random_seed": 1, "progressbar": False}
X = np.linspace(-1, 1, 30)


def censored(lower, upper, y):
    with pm.Model() as model:
        latent = pm.Normal.dist(pm.Normal("a") + pm.Normal("b") * X, pm.HalfNormal("sigma"))
        pm.Censored("y", latent, lower, upper, observed=y)
    return model


@pytest.mark.parametrize(("lower", "upper"), [(0.4, None), (None, -0.4), (None, 0.7)])
def test_the_law_of_a_censored_row_is_scipys(lower, upper, rng):
    y = np.clip(rng.normal(X), lower, upper)
    tester = Tester({"b": 1}, censored(lower, upper, y))
    centre = tester.chosen(y).test.entry.tails.centre
    (law,) = centre.member(tester.natural({"a": 0.3, "sigma": 1.5})).laws
    outcomes, bound = law.nodes.outcomes[0], lower or upper
    latent = stats.norm(0.3 + X, 1.5)
    at_bound = latent.cdf(bound) if lower else latent.sf(bound)
    shortfall = 1.5**2 * latent.pdf(bound) * (1 if lower else -1)
    rows = law.quadrature.rows.sources
    assert_allclose(law.mean(outcomes == bound)[rows], at_bound, atol=1e-7)
    means = bound * at_bound + latent.mean() * (1 - at_bound) + shortfall
    assert_allclose(law.mean(outcomes)[rows], means, atol=1e-6)


def test_censoring_on_both_sides_has_no_exact_tail(rng):
    y = np.clip(rng.normal(X), -1, 0.5)
    by_row = np.where(y == -1, y, -np.inf), np.where(y == 0.5, y, np.inf)
    for bounds in ((-1, 0.5), by_row):
        assert Tester({"b": 0}, censored(*bounds, y)).chosen(y) is None


@pytest.mark.parametrize("has_zeros", [False, True])
def test_counts_above_a_hurdle_have_nearly_the_interval_of_statsmodels(has_zeros, rng):
    x = rng.normal(size=200)
    y = rng.poisson(np.exp(0.5 + x / 2))
    fit = TruncatedLFPoisson(y[y > 0], np.c_[np.ones(200), x][y > 0]).fit(disp=0)
    x, y = (x, y) if has_zeros else (x[y > 0], y[y > 0])
    with pm.Model():
        rate = pm.math.exp(pm.Normal("a") + pm.Normal("b") * x)
        if has_zeros:
            pm.HurdlePoisson("y", pm.Beta("chance", 1, 1), rate, observed=y)
        else:
            pm.Truncated("y", pm.Poisson.dist(rate), lower=1, observed=y)
        found = pu.confidence_set("b", robust=False, **SEED)
    assert "exact tail" in found.method
    low, high = fit.conf_int()[1]
    assert_allclose(found.interval("b"), (low, high), atol=0.12 * (high - low))
