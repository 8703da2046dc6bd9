"""The plan depends on the model, the covariates and the sizes, and never on the outcomes."""

import numpy as np
import pymc as pm
import pytest

import pymc_universal as pu

SEED = {"random_seed": 1}


@pytest.mark.parametrize(("n_rows", "method"), [(16, "split"), (48, "move")])
def test_a_curve_has_one_plan_whatever_its_outcomes(n_rows, method, rng):
    x = np.linspace(0.2, 6, n_rows)
    with pm.Model() as model:
        mean = pm.Normal("top") * pm.math.exp(-pm.LogNormal("rate") * x)
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=pm.Data("data", x))
    curve = np.exp(-x)
    noise = rng.normal(0, 0.1, n_rows)
    # The second leaves the null a fitted mean of 0, and so no tangent.
    methods = set()
    for y in (3 * curve + noise, noise - curve * (curve @ noise) / (curve @ curve)):
        pm.set_data({"data": y}, model=model)
        result = pu.universal_test({"rate": 1}, model=model, method="e_value", **SEED)
        assert not result.reject
        methods.add(result.method)
    (only,) = methods
    assert method in only
    assert ("too few" in result.reason) == (method == "split")


def test_the_split_test_skips_no_search_that_would_decide(rng):
    with pm.Model():
        mu, sigma = pm.Normal("mu"), pm.HalfNormal("sigma")
        pm.StudentT("y", nu=4, mu=mu, sigma=sigma, observed=1 + rng.standard_t(4, 24))
        full = pu.split_lrt({"mu": 0}, **SEED)
        assert pu.universal_test({"mu": 0}, method="e_value", **SEED).e_value < full.e_value / 1.001
        assert pu.universal_test(
            {"mu": 0}, method="e_value", alpha=1.001 / full.e_value, **SEED
        ).reject
