"""Nonlinear regressions with vague priors, against least squares started at the truth."""

import functools

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import optimize, stats

import pymc_universal as pu

X = np.linspace(0.2, 12, 100)
WAVELENGTH, YEAR, DOSE = 400 + 25 * X, 1960 + 5 * X, np.geomspace(1e-3, 1e3, 100)

#: The mean, the true values, which of them are positive, and the noise.
CURVES = {
    "two exponentials": (
        lambda m, a, b, s, t: a * m.exp(-X / s) + b * m.exp(-X / t),
        [4, -6, 1.5, 9],
        "..++",
        0.2,
    ),
    "narrow peak": (
        lambda m, a, b, c, w: a + b * m.exp(-(((X - c) / w) ** 2) / 2),
        [1, 3, 8.5, 0.4],
        "...+",
        0.3,
    ),
    "three exponentials": (
        lambda m, a, b, c, f, g, h: a * m.exp(-X * f) + b * m.exp(-X * g) + c * m.exp(-X * h),
        [6, -4, 2, 3, 0.7, 0.05],
        "...+++",
        0.03,
    ),
    "spectral line": (
        lambda m, a, b, c, w: a + b / (1 + ((WAVELENGTH - c) / w) ** 2),
        [20, -8, 656, 5],
        "...+",
        1,
    ),
    "two lines": (
        lambda m, a, b, c, d, v, w: (
            a * m.exp(-(((WAVELENGTH - c) / v) ** 2)) + b * m.exp(-(((WAVELENGTH - d) / w) ** 2))
        ),
        [5, 3, 450, 640, 30, 10],
        "....++",
        0.4,
    ),
    "adoption": (
        lambda m, a, b, c, k: a + b / (1 + m.exp(-k * (YEAR - c))),
        [5, 80, 2005, 0.4],
        "...+",
        3,
    ),
    "biphasic dose": (
        lambda m, a, b, c, s, t: a + b * DOSE / (s + DOSE) + c * DOSE / (t + DOSE),
        [1, 4, -3, 0.02, 50],
        "...++",
        0.2,
    ),
    "Gompertz": (lambda m, a, b, c: a * m.exp(-b * m.exp(-c * X)), [300, 8, 0.5], ".++", 10),
    "power law": (lambda m, a, b, c: a + b * X**c, [5, -2, 0.4], "...", 0.2),
}


@functools.cache
def model_of(name):
    mean, _, signs, _ = CURVES[name]
    with pm.Model() as model:
        parameters = [
            pm.LogNormal(f"p{i}", 0, 3) if sign == "+" else pm.Normal(f"p{i}", 0, 1000)
            for i, sign in enumerate(signs)
        ]
        pm.Normal("y", mean(pt, *parameters), pm.HalfNormal("sigma"), observed=pm.Data("data", X))
    return model


def check_maximum(name, seed):
    mean, truth, signs, noise = CURVES[name]
    y = np.random.default_rng(seed).normal(mean(np, *truth), noise)
    pm.set_data({"data": y}, model=model_of(name))
    lower = [0 if sign == "+" else -np.inf for sign in signs]
    errors = optimize.least_squares(lambda p: mean(np, *p) - y, truth, bounds=(lower, np.inf)).fun
    expected = stats.norm.logpdf(errors, 0, np.sqrt(np.mean(errors**2))).sum()
    found = pu.fit_mle(model=model_of(name), random_seed=seed).log_likelihood
    assert found > expected - 1e-3, seed


@pytest.mark.long
@pytest.mark.parametrize("name", ["two exponentials", "narrow peak"])
def test_the_maximum_is_reached(name):
    for seed in range(13):
        check_maximum(name, seed)


@pytest.mark.slow
@pytest.mark.parametrize("name", CURVES)
def test_the_maximum_is_reached_on_many_data_sets(name):
    for seed in range(40):
        check_maximum(name, seed)


def test_an_initial_value_leads_a_denominator_to_a_peak_that_nothing_else_points_to(rng):
    y = rng.normal(3, 1, 40)
    with pm.Model():
        key = pm.Normal("key", 0, 1e4, initval=7321.4)
        pm.Normal("y", 3 * pt.exp(-((key - 7321) ** 2)) + pm.Normal("shift"), 1, observed=y)
        result = pu.split_lrt({"shift": 0}, splits=2, random_seed=0)
    at_truth = [stats.norm.logpdf(y[d0], 3).sum() for d0 in result.splits]
    assert (result.log_denominators >= np.array(at_truth) - 1e-6).all()
    assert all(abs(point["key"] - 7321) > 100 for point in result.estimates)


@pytest.mark.parametrize(
    "seed", [3, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(4, 16))]
)
def test_a_positive_peak_is_found_under_heavy_tails(seed):
    mean = 1 + 2 * np.exp(-(((X - 9.3) / 0.3) ** 2) / 2)
    y = mean + 0.2 * np.random.default_rng(seed).standard_t(4, len(X))
    with pm.Model():
        height, width = pm.HalfNormal("height", 100), pm.LogNormal("width", 0, 3)
        peak = height * pt.exp(-(((X - pm.Normal("place", 0, 500)) / width) ** 2) / 2)
        level, sigma = pm.Normal("level", 0, 500), pm.HalfNormal("sigma")
        pm.StudentT("y", nu=4, mu=level + peak, sigma=sigma, observed=y)
        fit = pu.fit_mle(random_seed=seed)
    assert fit.log_likelihood >= stats.t.logpdf(y, 4, mean, 0.2).sum()


def test_a_phase_keeps_its_digits_while_its_amplitude_is_zero(rng):
    def wave(m, height, frequency, phase):
        return height * m.exp(-0.2 * X) * m.sin(frequency * X + phase)

    y = rng.normal(wave(np, 3, 2.3, 0.5), 0.2)
    with pm.Model():
        mean = wave(pt, pm.Normal("a", 0, 500), pm.Uniform("f", 0.1, 6), pm.Normal("p", 0, 500))
        pm.Normal("y", mean, 0.2, observed=y)
        fit = pu.fit_mle(random_seed=0)
    errors = optimize.least_squares(lambda p: wave(np, *p) - y, [3, 2.3, 0.5]).fun
    assert fit.log_likelihood == pytest.approx(stats.norm.logpdf(errors, 0, 0.2).sum(), abs=1e-4)
