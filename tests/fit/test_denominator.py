"""The denominator is never below the likelihood at the true parameter."""

import numpy as np
import pymc as pm
import pytest
import statsmodels.api as sm
from families import FAMILIES

import pymc_universal as pu


def shortfalls(name, scales, seed):
    """By how much each split's null fit falls below the truth, on data at each scale."""
    build, draw = FAMILIES[name]
    with pm.Model() as null:
        build()
    with pm.Model() as alternative:
        build()
    rng = np.random.default_rng(seed)
    found = []
    for scale in scales:
        data, truth = draw(rng, int(rng.choice([40, 100, 300])), scale)
        for model in (null, alternative):
            pm.set_data(data, model=model)
        result = pu.split_lrt(null, model=alternative, splits=3, random_seed=rng, progressbar=False)
        found.append([truth[d0].sum() for d0 in result.splits] - result.log_denominators)
        assert np.isfinite(result.log_denominators).all()
        assert pu.fit_mle(model=null).log_likelihood > truth.sum() - 1e-6
    return np.concatenate(found)


@pytest.mark.parametrize("name", FAMILIES)
def test_denominator_reaches_the_truth_in_any_units(name):
    assert shortfalls(name, [1e-4, 1e6], seed=0).max() < 1e-6


@pytest.mark.slow
@pytest.mark.parametrize("name", FAMILIES)
def test_denominator_reaches_the_truth_over_many_fits(name):
    found = shortfalls(name, np.geomspace(1e-4, 1e6, 25), seed=1)
    assert found.max() < 1e-6


def test_long_data_with_a_rare_category(rng):
    x = np.c_[np.ones(70_000), 1e3 + rng.normal(size=70_000), np.zeros(70_000)]
    for rare in ([], 1 + 8 * rng.choice(8000, 6)):
        x[:, 2] = 0 if len(rare) else rng.normal(size=70_000)
        x[rare, 2] = 1
        y = rng.poisson(np.exp(0.1 * (x[:, 1] - 1e3) + x[:, 2]))
        with pm.Model():
            pm.Poisson("y", pm.math.exp(x @ pm.Normal("b", shape=3)), observed=y)
            found = pu.fit_mle().log_likelihood
        assert found == pytest.approx(sm.GLM(y, x, sm.families.Poisson()).fit().llf, abs=1e-4)
