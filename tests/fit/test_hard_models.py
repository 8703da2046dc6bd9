"""Models on which the obvious implementation gives false evidence."""

import numpy as np
import pymc as pm
import pytest
from helpers import (
    mixture_log_likelihood,
    mixture_model,
    normal_maximum,
    normal_model,
    ols_maximum,
    rest,
)
from scipy import optimize, stats

import pymc_universal as pu
from pymc_universal._model.prepare import preparation
from pymc_universal._optimize.local import maximise

QUICK = {"splits": 3, "random_seed": 0}


@pytest.mark.parametrize(("centre", "step"), [(0, 1e-4), (2010, 5)])
def test_awkward_units(rng, centre, step):
    x, w = centre + step * rng.normal(size=80), rng.normal(size=80)
    y = 1e6 + 3e3 * (x - centre) / step + 1e3 * rng.normal(size=80)
    with pm.Model():
        mean = pm.Normal("a") + pm.Normal("b") * x + pm.Normal("c") * w
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=y)
        result = pu.split_lrt({"c": 0}, **QUICK)
        assert pu.split_lrt({"b": 0}, **QUICK).reject
    expected = [ols_maximum(np.c_[np.ones(80), x][d0], y[d0]) for d0 in result.splits]
    np.testing.assert_allclose(result.log_denominators, expected, atol=1e-6, rtol=0)


def test_components_that_start_equal(rng):
    y = np.r_[rng.normal(50, 3, 60), rng.normal(90, 3, 40)]
    low, high = y[:60], y[60:]
    sigma = np.r_[low - low.mean(), high - high.mean()].std()
    expected = mixture_log_likelihood(y, np.array([0.6, 0.4]), [low.mean(), high.mean()], sigma)
    assert pu.fit_mle(mixture_model(y, 2)).log_likelihood == pytest.approx(expected, abs=1e-6)


def test_support_that_moves(rng):
    y = rng.uniform(0, 7, 50)
    with pm.Model():
        pm.Uniform("y", 0, pm.HalfNormal("theta", 2), observed=y)
        result = pu.split_lrt({"theta": pu.Between(0, 30)}, splits=6, random_seed=0)
        assert pu.split_lrt({"theta": 10}, **QUICK).reject
        assert pu.split_lrt({"theta": pu.Between(0, 5)}, **QUICK).e_value == np.inf
    expected = [-len(d0) * np.log(y[d0].max()) for d0 in result.splits]
    np.testing.assert_allclose(result.log_denominators, expected, atol=1e-6, rtol=0)
    assert np.isfinite(result.log_numerators).all()


def test_supremum_at_infinity(rng):
    counts = rng.binomial(8, 0.5, 100)
    with pm.Model():
        pm.NegativeBinomial("y", pm.HalfNormal("mu"), pm.HalfNormal("alpha"), observed=counts)
        excess = pu.fit_mle().log_likelihood - stats.poisson.logpmf(counts, counts.mean()).sum()
        with pytest.raises(ValueError, match="limiting model"):
            pu.fit_mle({"alpha": np.inf})
    assert -1e-6 < excess < 1e-3
    y = rng.uniform(-1, 1, 100)
    with pm.Model():
        pm.StudentT(
            "y", pm.HalfNormal("nu"), mu=pm.Normal("mu"), sigma=pm.HalfNormal("s"), observed=y
        )
        assert -1e-6 < pu.fit_mle().log_likelihood - normal_maximum(y - y.mean()) < 1e-3


def test_separation(rng):
    x = rng.normal(size=40)
    with pm.Model():
        pm.Bernoulli("y", logit_p=pm.Normal("a") + pm.Normal("b") * x, observed=x > 0.2)
        assert pu.fit_mle().log_likelihood == pytest.approx(0, abs=1e-6)


def test_nan_gradient_at_the_start(rng):
    dose = np.r_[0, rng.uniform(0, 3, 59)]
    y = 2 * dose**0.6 + rng.normal(0, 0.2, 60)
    with pm.Model():
        mean = pm.math.sqrt(pm.Normal("a") ** 2) * dose ** pm.HalfNormal("power")
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=y)
        found = pu.fit_mle().log_likelihood
    best = optimize.least_squares(lambda p: y - p[0] * dose ** p[1], [2, 0.6], xtol=1e-14)
    assert found == pytest.approx(normal_maximum(best.fun), abs=1e-6)


@pytest.mark.parametrize("backend", ["numpy", "numba"])
def test_rows_left_out_have_no_effect(rng, backend):
    x = np.r_[rng.uniform(0, 1, 40), 50.0]
    y = rng.normal(0, np.abs(2 - 1.8 * x))
    with pm.Model():
        pm.Normal("y", 0, 2 + pm.Normal("b") * x, observed=y)
        options = {"estimator": {"b": 0}, "splits": [np.arange(40)], "backend": backend}
        result = pu.split_lrt({"b": pu.Between(-5, 0)}, **options)
    best = optimize.minimize_scalar(
        lambda b: -stats.norm.logpdf(y[:40], 0, 2 + b * x[:40]).sum(),
        bounds=(-2, 0),
        options={"xatol": 1e-9},
    )
    assert best.x < -1  # where the last row's scale is negative
    assert result.log_denominators[0] == pytest.approx(-best.fun, abs=1e-6)


def test_null_on_the_edge_of_a_simplex(rng):
    y = rng.normal(3, 1, 60)
    model = mixture_model(y, 2)
    for null in ({"w": [1, 0]}, {"w": {1: 0}}):
        found = pu.fit_mle(null, model=model).log_likelihood
        assert found == pytest.approx(normal_maximum(y - y.mean()), abs=1e-6)


@pytest.mark.long
def test_null_on_a_deterministic(rng):
    a, b = rng.random(70) < 0.2, rng.random(90) < 0.7
    with pm.Model():
        pa, pb = pm.Beta("pa", 1, 1), pm.Beta("pb", 1, 1)
        pm.Deterministic("delta", pb - pa)
        pm.Deterministic("unrelated", 2 * pm.Normal("spare"))
        pm.Bernoulli("b", pb, observed=b)
        pm.Bernoulli("a", pa, observed=a)
        result = pu.split_lrt({"delta": 0}, **QUICK)
        one_sided = pu.split_lrt({"delta": pu.Between(upper=0)}, **QUICK)
        with pytest.raises(ValueError, match="restricts nothing"):
            pu.split_lrt({"unrelated": 0})
        with pytest.raises((ValueError, pu.NullFitError), match="no parameters"):
            pu.split_lrt({"delta": 2})
    both = np.r_[b, a]
    for d0, found, point in zip(
        result.splits, result.log_denominators, result.null_estimates, strict=True
    ):
        assert found == pytest.approx(
            stats.bernoulli.logpmf(both[d0], both[d0].mean()).sum(), abs=1e-6
        )
        assert point["delta"] == pytest.approx(0, abs=1e-6)
        assert (d0 < 90).mean() == pytest.approx(90 / 160, abs=0.01)
    assert result.reject
    assert one_sided.reject


def test_null_on_a_correlation(rng):
    y = rng.multivariate_normal([5, -2], [[1, 1.2], [1.2, 4]], 70)
    with pm.Model():
        chol, corr, _ = pm.LKJCholeskyCov("c", n=2, eta=2, sd_dist=pm.Exponential.dist(1))
        pm.Deterministic("rho", corr[0, 1])
        pm.MvNormal("y", pm.Normal("mu", 0, 10, shape=2), chol=chol, observed=y)
        result = pu.split_lrt({"rho": 0}, **QUICK)
    expected = [sum(normal_maximum(c - c.mean()) for c in y[d0].T) for d0 in result.splits]
    np.testing.assert_allclose(result.log_denominators, expected, atol=1e-6, rtol=0)


def test_second_model_must_share_the_data_and_the_measure(rng):
    y = rng.poisson(30, 40)
    with pm.Model() as counts:
        pm.Poisson("y", pm.HalfNormal("rate", 50), observed=y)
    with pytest.raises(pu.UnsupportedModelError, match="same data"):
        pu.split_lrt(normal_model(np.log(y)), model=normal_model(y))
    with pytest.raises(pu.UnsupportedModelError, match="different measures"):
        pu.split_lrt(counts, model=normal_model(y))


def test_second_model_may_order_its_variables_differently(rng):
    arms = {"a": rng.normal(0, 1, 20), "b": rng.normal(2, 1, 30)}
    with pm.Model() as null:
        mu = pm.Normal("mu")
        for name in "ba":
            pm.Normal(name, mu, 1, observed=arms[name])
    with pm.Model():
        for name in "ab":
            pm.Normal(name, pm.Normal(f"mu_{name}"), 1, observed=arms[name])
        result = pu.split_lrt(null, **QUICK)
    y = np.r_[arms["a"], arms["b"]]
    expected = [stats.norm.logpdf(y[d0], y[d0].mean()).sum() for d0 in result.splits]
    np.testing.assert_allclose(result.log_denominators, expected, atol=1e-6)


def test_no_estimate_starts_from_the_initial_values(rng):
    y, group = rng.normal(size=12), np.repeat(np.arange(4), 3)
    with pm.Model():
        effects = pm.Flat("effects", shape=4, initval=y.reshape(4, 3).mean(axis=1))
        pm.Normal("y", effects[group], 1, observed=y)
        result = pu.split_lrt({"effects": 0}, groups=group, **QUICK)
    for d0, point in zip(result.splits, result.estimates, strict=True):
        assert (point["effects"][group[d0]] == 0).all()
        d1 = rest(d0, 12)
        np.testing.assert_allclose(point["effects"][group[d1][0]], y[d1[:3]].mean(), atol=1e-4)


def test_ordered_transform_narrows_the_null(rng):
    y = rng.normal([2, 0], 1, (30, 2))
    with pm.Model():
        mu = pm.Normal("mu", shape=2, transform=pm.distributions.transforms.ordered)
        pm.Normal("y", mu, 1, observed=y)
        fit = pu.fit_mle()
    assert fit.log_likelihood == pytest.approx(stats.norm.logpdf(y, y.mean()).sum(), abs=1e-6)
    assert "ordered" in repr(fit)


def test_a_prior_bound_is_reported(rng):
    y = rng.normal(0, 30, 60)
    with pm.Model():
        pm.Normal("y", pm.Normal("mu", 0, 10), pm.Uniform("sigma", 0.1, 10), observed=y)
        result = pu.split_lrt({"mu": 0}, **QUICK)
    assert result.at_bounds == ("sigma = 10",)
    assert "bound set by a prior" in repr(result)


def test_rows_of_a_table(rng):
    y = rng.normal(1, 1, (6, 10))
    with pm.Model(coords={"site": range(6), "day": range(10)}):
        pm.Normal("y", pm.Normal("mu"), 1, observed=y, dims=("site", "day"))
        by_site, by_day = (pu.split_lrt({"mu": 0}, groups=g, **QUICK) for g in (None, "day"))
    assert by_site.log_denominators[0] == pytest.approx(
        stats.norm.logpdf(y[by_site.splits[0]]).sum()
    )
    assert by_day.log_denominators[0] == pytest.approx(
        stats.norm.logpdf(y[:, by_day.splits[0]]).sum()
    )


def test_broadcast_data_are_refused(rng):
    x = rng.normal(size=40)
    with pm.Model():
        pm.Normal("y", pm.Normal("b") * x, 1, observed=x[:, None] + 1)
        with pytest.raises(pu.UnsupportedModelError, match="counted more than once"):
            pu.split_lrt({"b": 0})


def test_many_peaks(rng):
    t = rng.uniform(0, 10, 80)
    y = np.sin(4.3 * t) + rng.normal(0, 0.5, 80)
    with pm.Model():
        pm.Normal("y", pm.math.sin(pm.Uniform("frequency", 0, 6) * t), 0.5, observed=y)
        found = pu.fit_mle().log_likelihood
    grid = np.linspace(0, 6, 20001)[:, None]
    assert found > stats.norm.logpdf(y, np.sin(grid * t), 0.5).sum(axis=1).max() - 1e-6


def test_a_supremum_that_cannot_be_established_is_an_error(rng):
    y = rng.normal(size=30)
    with pm.Model():
        pm.Normal("y", pm.math.log(-pm.HalfNormal("a")), 1, observed=y)
        with pytest.raises(pu.NullFitError, match="undefined at every start"):
            pu.fit_mle()


def test_a_climb_from_level_ground_ends_at_the_peak(rng):
    """Far from the outcomes a Laplace likelihood is a plane in its location, with no curvature."""
    y = rng.laplace(size=120)
    with pm.Model() as model:
        pm.Laplace("y", pm.Normal("mu"), pm.HalfNormal("b"), observed=y)
    whole = preparation.read(None, model, preparation.Options())[2]
    problem = whole.likelihood.on().problem(whole.region.box)
    expected = stats.laplace.logpdf(y, *stats.laplace.fit(y)).sum()
    for start in rng.normal(0, [10, 0.3], (20, 2)):
        with np.errstate(all="ignore"):
            rough = maximise(problem, start, rough=1e-4)
            peak = maximise(problem, rough.z, rough.basis)
        assert peak.value + peak.gap > expected - 1e-6
