"""Estimates come from D1 alone, and are what they claim to be."""

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from helpers import mixture_model, normal_model, rest
from scipy import special, stats

import pymc_universal as pu

D0 = np.arange(0, 60, 2)
ONE = {"splits": [D0], "random_seed": 0, "backend": "numpy"}


@pytest.mark.filterwarnings("ignore::pymc_universal.SamplingWarning")
@pytest.mark.parametrize("estimator", ["auto", "map", "posterior_mean", "predictive"])
def test_changing_d0_leaves_the_estimate_alone(rng, estimator):
    y = rng.normal(rng.choice([-3, 3], 60))
    null, model = normal_model(y), mixture_model(y, 2)
    first = pu.split_lrt(null, model=model, estimator=estimator, **ONE)
    y[D0] = rng.normal(100, 30, len(D0))
    for each in (null, model):
        pm.set_data({"y_data": y}, model=each)
    second = pu.split_lrt(null, model=model, estimator=estimator, **ONE)
    np.testing.assert_equal(first.estimates, second.estimates)
    assert first.log_numerators != second.log_numerators
    # Averaging over switched labels would put both means near 0.
    np.testing.assert_allclose(np.sort(first.estimates[0]["mu"]), [-3, 3], atol=0.8)


@pytest.mark.long
def test_posterior_mean_and_predictive_match_conjugate_answers(rng):
    y = rng.random(60) < 0.15
    with pm.Model():
        pm.Bernoulli("y", pm.Beta("p", 1, 2), observed=y)
        mean = pu.split_lrt({"p": 0.5}, estimator="posterior_mean", splits=[D0], random_seed=0)
        predictive = pu.split_lrt({"p": 0.5}, estimator="predictive", **ONE)
    a, b = 1 + y[rest(D0, 60)].sum(), 2 + (~y[rest(D0, 60)]).sum()
    error = stats.beta(a, b).std() / np.sqrt(mean.diagnostics.ess[0])
    assert mean.estimates[0]["p"] == pytest.approx(a / (a + b), abs=4 * error)
    assert mean.diagnostics.r_hat[0] < 1.05
    joint = special.betaln(a + y[D0].sum(), b + (~y[D0]).sum()) - special.betaln(a, b)
    assert predictive.log_numerators[0] == pytest.approx(joint, abs=0.15)


def test_chains_that_do_not_mix_are_reported(rng):
    with pm.Model():
        pm.Normal("y", pm.Flat("a") * pm.Flat("b"), 1, observed=rng.normal(3, 1, 60))
        with pytest.warns(pu.SamplingWarning, match="valid"):
            pu.split_lrt({"a": 0}, estimator="posterior_mean", **ONE)


@pytest.mark.long
def test_map_is_the_mode_that_find_map_means(normal):
    y = normal["y_data"].get_value()
    result = pu.split_lrt({"mu": 0}, model=normal, estimator="map", **ONE)
    pm.set_data({"y_data": y[rest(D0, 60)]}, model=normal)
    expected = pm.find_MAP(model=normal, progressbar=False)
    for name, value in result.estimates[0].items():
        assert value == pytest.approx(float(np.asarray(expected[name])), abs=1e-4)


def test_a_fixed_point_and_a_function(normal):
    y = normal["y_data"].get_value()
    fixed = pu.split_lrt({"mu": 0}, model=normal, estimator={"mu": 1, "sigma": 2}, **ONE)
    assert fixed.log_numerators[0] == pytest.approx(stats.norm.logpdf(y[D0], 1, 2).sum())
    own = pu.split_lrt(
        {"mu": 0}, model=normal, estimator=lambda d1: {"mu": np.median(y[d1]), "sigma": 1}, **ONE
    )
    assert own.log_numerators[0] == pytest.approx(
        stats.norm.logpdf(y[D0], np.median(y[1::2])).sum()
    )


POSTERIOR = xr.Dataset({"mu": (("chain", "draw"), np.zeros((2, 5)))})


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (xr.DataTree.from_dict({"posterior": POSTERIOR}), "has seen D0"),
        (POSTERIOR.mean(), "has seen D0"),
        ({"mu": 0.7, "sigma": 1.3, "sigma_log__": 0.26}, "has seen D0"),
        ({"mu": 1}, "lacks a value for `sigma`"),
        ({"mu": 1, "sigma": -1}, "outside its support"),
        ("mle", "one of auto, map"),
    ],
)
def test_refused_estimators(normal, estimator, message):
    with pytest.raises(ValueError, match=message):
        pu.split_lrt({"mu": 0}, model=normal, estimator=estimator)
