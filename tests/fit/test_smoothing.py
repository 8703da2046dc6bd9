"""The smoothed likelihood is an exact convolution, is bounded, and keeps the guarantee."""

import numpy as np
import pymc as pm
import pytest
from helpers import mixture_model, normal_model, three_components
from scipy import integrate, stats

import pymc_universal as pu
from pymc_universal._fit.smoothing import with_bandwidths
from pymc_universal._model.prepare.rewriting import read_model

Y = np.array([0.05, 0.4, 1.3, 2.2, 9.0])
H = 0.3


def smoothed_terms(model, kernel, natural, bandwidths=(H,)):
    likelihood = (
        read_model(model).compiled().likelihood(kernel=pu.Smoothing(kernel=kernel)._edges).bind()
    )
    data = with_bandwidths(likelihood.on(), [np.array(bandwidths)]).fix(np.array(natural, float))
    return data.terms(likelihood.parameters.base)[0]


def convolved(pdf, noise, reach):
    def one(y):
        kinks = [*np.linspace(-reach, reach, 41)[1:-1], min(y / H, reach)]
        return integrate.quad(
            lambda u: pdf(y - H * u) * noise(u), -reach, reach, points=kinks, limit=200, epsabs=0
        )[0]

    return np.log([one(y) for y in Y])


@pytest.mark.parametrize(
    ("kernel", "noise", "reach"),
    [
        ("gaussian", stats.norm.pdf, 12),
        ("box", stats.uniform(-1, 2).pdf, 1),
        ([-2, 0, 0.5], lambda u: 0.25 * (-2 < u < 0) + 1.0 * (0 <= u < 0.5), 2),
    ],
)
def test_normal_mixture_matches_numerical_convolution(kernel, noise, reach):
    found = smoothed_terms(mixture_model(Y, 2, free_scales=True), kernel, [0.3, 0.7, 0, 2, 0.2, 1])
    expected = convolved(lambda y: stats.norm.pdf(y, [0, 2], [0.2, 1]) @ [0.3, 0.7], noise, reach)
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_box_kernel_serves_any_cdf():
    with pm.Model() as model:
        parts = [pm.Gamma.dist(2, pm.HalfNormal("rate")), pm.Logistic.dist(1, pm.HalfNormal("s"))]
        pm.Mixture("y", [0.4, 0.6], parts, observed=Y)
    expected = convolved(
        lambda y: 0.4 * stats.gamma.pdf(y, 2, 0, 1 / 3) + 0.6 * stats.logistic.pdf(y, 1, 0.5),
        lambda u: 0.5,
        1,
    )
    np.testing.assert_allclose(smoothed_terms(model, "box", [3, 0.5]), expected, atol=1e-6)


@pytest.mark.long
def test_multivariate_mixture(rng):
    y, cov = rng.normal(size=(6, 2)), np.array([[1, 0.5], [0.5, 2]])
    with pm.Model() as model:
        parts = [pm.MvNormal.dist(np.full(2, k), pm.HalfNormal(f"s{k}") * cov) for k in (0, 1)]
        pm.Mixture("y", [0.5, 0.5], parts, observed=y)
    wider = [
        stats.multivariate_normal([k, k], s * cov + np.diag([0.01, 0.04]))
        for k, s in enumerate([2, 3])
    ]
    expected = np.log(np.mean([each.pdf(y) for each in wider], axis=0))
    np.testing.assert_allclose(smoothed_terms(model, "gaussian", [2, 3], [0.1, 0.2]), expected)


@pytest.mark.parametrize(("kernel", "peak"), [("gaussian", stats.norm.pdf(0)), ("box", 0.5)])
def test_a_collapsing_component_stays_bounded(kernel, peak):
    terms = smoothed_terms(mixture_model(Y, 2, free_scales=True), kernel, [1, 0, Y[0], 2, 1e-12, 1])
    assert terms[0] == pytest.approx(np.log(peak / H))


@pytest.mark.long
@pytest.mark.parametrize("kernel", ["gaussian", "box", stats.triang(0.3, -1, 2)])
def test_mean_e_value_is_one_under_a_point_null(rng, kernel):
    # Noise shared between rows, or a wrong convolution, would move the mean far from 1.
    model, values = normal_model(np.zeros(12)), []
    options = {"estimator": {"mu": 0.5, "sigma": 1.2}, "smoothing": pu.Smoothing(2.0, kernel)}
    for seed in range(150):
        pm.set_data({"y_data": rng.normal(size=12)}, model=model)
        result = pu.split_lrt(
            {"mu": 0, "sigma": 1}, model=model, splits=1, random_seed=seed, **options
        )
        values.append(result.e_value)
    assert 0.5 < np.mean(values) < 1 + 2 * stats.sem(values)


@pytest.mark.long
@pytest.mark.parametrize("decimals", [12, 1])
def test_free_scales_just_work(rng, decimals):
    y = three_components(rng).round(decimals)
    two, three = (mixture_model(y, k, free_scales=True) for k in (2, 3))
    result = pu.split_lrt(two, model=three, splits=2, random_seed=0)
    assert result.reject
    assert result.smoothing == pu.Smoothing()
    assert "smoothed" in repr(result)
    assert ((result.bandwidths > 0.015) & (result.bandwidths < 0.06)).all()
    with pytest.raises(pu.UnsupportedModelError, match="unbounded"):
        pu.split_lrt(two, model=three, smoothing=None)
    with pytest.raises(pu.UnsupportedModelError, match="unbounded"):
        pu.fit_mle(two)


def test_the_smoothed_maximum_may_be_a_spike_on_ties(rng):
    y = np.r_[rng.normal(size=90), np.full(10, 0.4)]
    two = mixture_model(y, 2, free_scales=True)
    smoothing = pu.Smoothing(1e-3)
    result = pu.split_lrt(
        two, estimator=pu.Density(stats.gaussian_kde), smoothing=smoothing, splits=2, random_seed=0
    )
    for point in result.null_estimates:
        assert point["mu"][point["sigma"].argmin()] == pytest.approx(0.4, abs=0.01)


@pytest.mark.long
def test_the_bandwidth_comes_from_d1(rng):
    y, d0, found = three_components(rng, 80), np.arange(40), []
    for _ in range(2):
        y[d0] = rng.normal(0, 9, 40)
        two, three = (mixture_model(y, k, free_scales=True) for k in (2, 3))
        result = pu.split_lrt(two, model=three, splits=[d0], random_seed=0)
        found.append((result.bandwidths, result.estimates))
    np.testing.assert_equal(*found)


@pytest.mark.long
def test_mixture_of_other_families_gets_the_box_kernel(rng):
    y = np.exp(three_components(rng, 120) / 2)
    with pm.Model() as two:
        parts = pm.LogNormal.dist(pm.Normal("mu", shape=2), pm.HalfNormal("s", shape=2))
        pm.Mixture("y", pm.Dirichlet("w", np.ones(2)), parts, observed=y)
    result = pu.split_lrt(two, model=mixture_model(y, 3, free_scales=True), splits=1, random_seed=0)
    assert result.smoothing.kernel == "box"
    assert np.isfinite(result.log_e_value)


def test_refusals(rng):
    with pytest.raises(ValueError, match="positive"):
        pu.Smoothing(0)
    with pytest.raises(ValueError, match="`kernel`"):
        pu.Smoothing(kernel="cosine")
    cases = [
        (lambda m: pm.Poisson("y", m, observed=[1, 2, 4]), "gaussian", "discrete"),
        (lambda m: pm.Exponential("y", m, observed=Y), "gaussian", 'kernel="box"'),
        (lambda m: pm.VonMises("y", 0, m, observed=Y[:4]), "box", "logcdf"),
    ]
    for build, kernel, message in cases:
        with pm.Model():
            build(pm.HalfNormal("m"))
            with pytest.raises(pu.UnsupportedModelError, match=message):
                pu.split_lrt({"m": 1}, smoothing=pu.Smoothing(kernel=kernel))
