"""What other libraries do to a model, written here with PyMC alone."""

from types import SimpleNamespace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats

import pymc_universal as pu

QUIET = {"random_seed": 1, "progressbar": False}
RNG = np.random.default_rng(0)
X = RNG.normal(size=60)
Y = 3 + X + RNG.normal(size=60)
TRUTH = {"a": 3, "b": 1, "sigma": 1}


def line(y=Y, is_rescaled=False):
    with pm.Model() as model:
        x, y = pm.Data("x", X, dims="row"), pm.Data("sales", y, dims="row")
        outcome = y / pm.Data("scale", y.get_value().max()) if is_rescaled else y
        mean = pm.Normal("a", 0, 0.5) + pm.Normal("b", 0, 0.5) * x
        pm.Normal("y", mean, pm.HalfNormal("sigma", 0.5), observed=outcome, dims="row")
    return model


def slope(model):
    return pu.fit_mle(model=model).point["b"]


@pytest.mark.parametrize("left", [np.zeros(5), Y], ids=["zeros", "old outcomes"])
def test_a_holder_that_has_predicted_is_read_with_the_data_of_its_fit(left):
    fit = SimpleNamespace(
        constant_data=xr.Dataset({"x": ("row", X)}, {"row": np.arange(60)}),
        observed_data=xr.Dataset({"y": ("row", Y)}, {"row": np.arange(60)}),
    )
    holder = SimpleNamespace(model=line(), idata=fit)
    pm.set_data({"x": np.ones(len(left)), "sales": left}, holder.model)
    assert slope(holder) == pytest.approx(stats.linregress(X, Y).slope)
    assert (holder.model["x"].get_value() == 1).all()
    # New outcomes are the user's own, and are kept.
    pm.set_data({"x": X, "sales": -Y}, holder.model)
    assert slope(holder) == pytest.approx(-stats.linregress(X, Y).slope)


def test_every_kind_of_call_takes_a_holder():
    holder = SimpleNamespace(model=line())
    new = {"x": [0.0, 1.0]}
    for call in (
        lambda m: pu.summary(m, **QUIET),
        lambda m: pu.average_effect("x", model=m, **QUIET),
        lambda m: pu.prediction_set(new, model=m, **QUIET),
        lambda m: pu.confidence_band(new, model=m, **QUIET),
        lambda m: pu.sequential_lrt({"b": 0}, model=m, **QUIET),
        lambda m: pu.simulate_power({"b": 0}, model=m, truth=TRUTH, n_sims=3, **QUIET),
    ):
        assert call(holder).summary().equals(call(holder.model).summary())
    with pytest.raises(TypeError, match="has no model yet"):
        pu.summary(SimpleNamespace(model=pm.Model()))


def test_a_scale_from_all_the_outcomes_does_not_carry_d0_into_the_estimate():
    d0 = np.arange(30)
    estimates = []
    for y in (Y, np.where(np.arange(60) == 0, 500, Y)):
        model = line(y, is_rescaled=True)
        result = pu.split_lrt({"b": 0}, model=model, splits=[d0], estimator="map", **QUIET)
        estimates.append([y.max() * result.estimates[0][name] for name in TRUTH])
    assert_allclose(*estimates, rtol=1e-4)
    assert "`sales` is divided by `scale` (500)" in " ".join(repr(result).split())


def purchases(power=1.0, has_sampler=True):
    """A Poisson process's last time and count, less a factor with no parameter in it."""

    def logp(value, rate):
        is_possible = (value[..., 0] >= 0) & (value[..., 0] <= 10) & (value[..., 1] >= 0)
        return pt.switch(is_possible, power * value[..., 1] * pt.log(rate) - 10 * rate, -np.inf)

    def random(rate, rng=None, size=None):
        count = rng.poisson(10 * rate, size)
        return np.stack([(count > 0) * 10 * rng.beta(np.maximum(count, 1), 1), count], axis=-1)

    data = random(0.15, np.random.default_rng(0), 400)
    with pm.Model() as model:
        sampler = {"random": random} if has_sampler else {}
        rate = pm.HalfNormal("rate")
        pm.CustomDist("rf", rate, logp=logp, signature="()->(2)", observed=data, **sampler)
    return model, data[:, 1].sum()


def test_a_likelihood_that_lacks_a_factor_serves_within_its_own_model():
    model, total = purchases()
    lower, upper = pu.confidence_set("rate", model=model, **QUIET).interval("rate")
    exact = stats.gamma.ppf([0.025, 0.975], [total, total + 1]) / 4000
    assert lower < exact[0] < exact[1] < upper < lower + 2 * np.ptp(exact)
    for call in (pu.check_model, lambda model: pu.split_lrt(purchases()[0], model=model)):
        with pytest.raises(pu.UnsupportedModelError, match="cancels only within one model"):
            call(model=model)


@pytest.mark.parametrize("fault", [{"power": 1.05}, {"has_sampler": False}])
def test_a_factor_that_is_not_shown_to_be_free_of_parameters_is_refused(fault):
    with pytest.raises(pu.UnsupportedModelError, match="`random` function"):
        pu.fit_mle(model=purchases(**fault)[0])


def test_a_penalty_needs_no_role_but_a_chance_of_censoring_does():
    with line() as model:
        pm.Potential("ridge", -(model["b"] ** 2) - pt.log(model["sigma"]))
    assert slope(model) == pytest.approx(stats.linregress(X, Y).slope)
    with model:
        pm.Potential("above", 7 * pm.logcdf(pm.Normal.dist(-model["a"], model["sigma"]), -5))
    with pm.Model() as lifetimes:
        pm.Exponential("y", rate := pm.HalfNormal("rate"), observed=np.exp(X))
        pm.Potential("above", -60 * rate)
    for each in (model, lifetimes):
        with pytest.raises(pu.UnsupportedModelError, match="not known: above"):
            pu.fit_mle(model=each)


def test_a_centred_horseshoe_is_summarised_by_its_coefficients():
    design = np.c_[X, np.random.default_rng(1).normal(size=(60, 3))]
    with pm.Model():
        scales = pm.HalfCauchy("tau", 1) * pm.HalfCauchy("local", 1, shape=4)
        mean = design @ pm.Normal("beta", 0, scales)
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=Y - 3)
        table = pu.confidence_set(**QUIET).summary()
    assert list(table.index) == [*(f"beta[{i}]" for i in range(4)), "sigma"]
    assert_allclose(table.estimate[:4], np.linalg.lstsq(design, Y - 3)[0], rtol=1e-6)


@pytest.mark.long
def test_a_packed_factor_is_summarised_by_its_scales_and_correlation():
    data = np.c_[X, Y - 3]
    with pm.Model():
        factor = pm.LKJCholeskyCov("cov", n=2, eta=1, sd_dist=pm.HalfNormal.dist(2))[0]
        pm.MvNormal("y", np.zeros(2), chol=factor, observed=data)
        table = pu.confidence_set(**QUIET).summary()
    moments = data.T @ data / 60
    scales = np.sqrt(moments.diagonal())
    assert list(table.index) == ["cov_stds[0]", "cov_stds[1]", "cov_corr[0, 1]"]
    assert_allclose(table.estimate, [*scales, moments[0, 1] / scales.prod()], rtol=1e-4)
    assert 0 < table.lower.iloc[2] < table.upper.iloc[2] < 1
