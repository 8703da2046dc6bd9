"""The search reaches independent maxima, and never takes its own failures for answers."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import statsmodels.api as sm
from families import FAMILIES
from helpers import normal_maximum, ols_maximum
from scipy import optimize, special, stats
from statsmodels.discrete.count_model import ZeroInflatedPoisson

import pymc_universal as pu


def highest(log_likelihood, starts):
    options = {"xatol": 1e-9, "fatol": 1e-11, "maxiter": 5000, "maxfev": 5000}

    def loss(point):
        with np.errstate(all="ignore"):
            return -np.nan_to_num(log_likelihood(point), nan=-np.inf)

    return -min(
        optimize.minimize(loss, s, method="Nelder-Mead", options=options).fun for s in starts
    )


def fitted(law, y, **fixed):
    return law.logpdf(y, *law.fit(y, **fixed)).sum()


def by_em(y, design, count):
    """Fit a mixture of regressions with one scale, from many starts at once."""
    shares = np.random.default_rng(0).dirichlet(np.full(count, 0.1), (40, len(y))).mT
    cuts = np.sort(np.random.default_rng(1).choice(y, (20, count - 1)))
    shares[:20] = 1e-9 + (
        np.sum(y[:, None] > cuts[:, None], axis=2)[:, None] == np.arange(count)[:, None]
    )
    for _ in range(1500):
        weighted = design.T * shares[:, :, None]
        means = (design @ np.linalg.solve(weighted @ design, weighted @ y[:, None]))[..., 0]
        variance = (shares * (y - means) ** 2).sum(axis=(1, 2), keepdims=True) / len(y)
        logs = np.log(shares.mean(axis=2, keepdims=True)) + stats.norm.logpdf(
            y, means, variance**0.5
        )
        shares = special.softmax(logs, axis=1) + 1e-300
    return special.logsumexp(logs, axis=1).sum(axis=1).max()


def line(x):
    return np.c_[np.ones(len(x)), (x - x.mean()) / x.std()]


def by_linear_program(y, x):
    design, eye = line(x), np.eye(len(y))
    cost, bounds = np.r_[0, 0, np.ones(2 * len(y))], [(None, None)] * 2 + [(0, None)] * 2 * len(y)
    total = optimize.linprog(cost, A_eq=np.c_[design, eye, -eye], b_eq=y, bounds=bounds).fun
    return -len(y) * (1 + np.log(2 * total / len(y)))


def negative_binomial(y, x):
    def at(p):
        mean, shape = np.exp(line(x) @ p[:2]), np.exp(min(p[2], 15))
        return stats.nbinom.logpmf(y, shape, shape / (shape + mean)).sum()

    return max(highest(at, [[1.5, 0.4, 1]]), sm.Poisson(y, line(x)).fit(disp=0).llf)


def censored(y, x):
    law = stats.norm(*stats.norm.fit(stats.CensoredData.right_censored(y, y >= x)))
    return np.where(y < x, law.logpdf(y), law.logsf(y)).sum()


def student(y, x):
    def at(p):
        return stats.t.logpdf(y, np.exp(min(p[0], 14)), p[1], np.exp(p[2])).sum()

    return max(highest(at, [[1, np.median(y), 0]]), normal_maximum(y - y.mean()))


MAXIMA = {
    "regression": lambda y, x: sm.OLS(y, line(x)).fit().llf,
    "two_normals": lambda y, x: by_em(y, np.ones((len(y), 1)), 2),
    "three_ordered_normals": lambda y, x: by_em(y, np.ones((len(y), 1)), 3),
    "student": student,
    "gamma": lambda y, x: fitted(stats.gamma, y, floc=0),
    "weibull": lambda y, x: fitted(stats.weibull_min, y, floc=0),
    "uniform": lambda y, x: -len(y) * np.log(np.ptp(y)),
    "pareto": lambda y, x: fitted(stats.pareto, y, floc=0),
    "median_regression": by_linear_program,
    "logistic": lambda y, x: sm.Logit(y, line(x)).fit(disp=0, maxiter=200).llf,
    "negative_binomial": negative_binomial,
    "zero_inflated": lambda y, x: max(
        highest(ZeroInflatedPoisson(y, np.ones(len(y))).loglike, [[-1, 0], [-3, 0], [1, 1]]),
        stats.poisson.logpmf(y, y.mean()).sum(),
    ),
    "michaelis_menten": lambda y, x: highest(
        lambda p: ols_maximum((x / (np.exp(p) + x))[:, None], y), [[0]]
    ),
    "censored": censored,
    "two_lines": lambda y, x: by_em(y, line(x), 2),
}


@pytest.mark.parametrize("name", FAMILIES)
def test_a_denominator_is_the_independent_maximum(name):
    build, draw = FAMILIES[name]
    data = draw(np.random.default_rng(0), 120, 1.0)[0]
    models = [pm.Model(), pm.Model()]
    for model in models:
        with model:
            build()
            pm.set_data(data)
    result = pu.split_lrt(models[0], model=models[1], splits=1, random_seed=0)
    d0 = result.splits[0]
    expected = MAXIMA[name](data["y_data"][d0], data.get("x", data["y_data"])[d0])
    assert expected - 1e-6 < result.log_denominators[0] < expected + 2e-3


def periodogram(t, y, periods):
    return max(ols_maximum(np.c_[np.sin(w * t), np.cos(w * t)], y) for w in 2 * np.pi / periods)


@pytest.mark.parametrize("spacing", ["irregular", "regular"])
def test_an_unknown_period_is_scanned(spacing):
    rng = np.random.default_rng(2)
    t = np.sort(rng.uniform(0, 100, 80)) if spacing == "irregular" else np.arange(80.0)
    y = rng.normal(2 * np.sin(2 * np.pi * t / 2.34 + 1))
    with pm.Model():
        period = pm.Uniform("P", 1, 20) if spacing == "irregular" else pm.LogNormal("P", 3, 1)
        w = 2 * np.pi / period
        wave = pm.Normal("a") * pt.sin(w * t) + pm.Normal("b") * pt.cos(w * t)
        pm.Normal("y", wave, pm.HalfNormal("s"), observed=y)
        fit = pu.fit_mle()
    assert fit.maximum == "searched"
    assert fit.log_likelihood == pytest.approx(
        periodogram(t, y, 1 / np.linspace(0.05, 1, 12_000)), abs=1e-2
    )


def test_a_frequency_with_no_limit_and_no_signal_is_an_error(rng):
    t = rng.uniform(0, 100, 30)
    with pm.Model():
        wave = pm.Normal("a") * pt.sin(pm.HalfNormal("w") * t)
        pm.Normal("y", wave, pm.HalfNormal("s"), observed=rng.normal(size=30))
        with pytest.raises(pu.NullFitError, match=r"`w` sets a frequency.*bounded prior"):
            pu.fit_mle()


@pytest.mark.parametrize("form", ["sign", "potential"])
def test_other_ways_to_write_a_switchpoint(rng, form):
    t = np.arange(200) + 0.5
    y = rng.normal(np.sign(t - 141))
    with pm.Model():
        k, a, s = pm.Uniform("k", 0, 200), pm.Normal("a"), pm.HalfNormal("s")
        if form == "sign":
            pm.Normal("y", a * pt.sign(t - k), s, observed=y)
        else:
            pm.Potential("y", pm.logp(pm.Normal.dist(pt.switch(t > k, a, -a), s), y))
        found = pu.fit_mle(potentials={"y": "likelihood"} if form == "potential" else None)
    best = max(ols_maximum(np.sign(t - k)[:, None], y) for k in range(201))
    assert found.log_likelihood == pytest.approx(best)


def test_every_cell_is_searched_when_each_may_have_several_peaks(rng):
    x = np.linspace(0, 10, 120)
    y = rng.normal(3 * np.exp(-(np.abs(x - 8.7) ** 4) / 0.02), 0.3)

    def at(power, place):
        return normal_maximum(y - 3 * np.exp(-(np.abs(x - place) ** power) / 0.02))

    with pm.Model():
        bump = pt.exp(
            -(abs(x - pm.Uniform("m", 0, 10)) ** pm.DiscreteUniform("power", 2, 9)) / 0.02
        )
        pm.Normal("y", 3 * bump, pm.HalfNormal("s"), observed=y)
        found = pu.fit_mle().log_likelihood
    best = max(at(power, place) for power in range(2, 10) for place in np.linspace(8.5, 8.9, 401))
    assert found == pytest.approx(best, abs=1e-2)


@pytest.mark.parametrize("law", [pm.Normal, pm.Poisson])
def test_a_value_that_cannot_be_computed_is_not_infinite_evidence(rng, law):
    t = np.arange(1.0, 31)
    with pm.Model():
        k = pm.Normal("k", 0.1)
        law("y", (1 - pt.exp(-k * t)) / k, observed=rng.poisson(t))
        with pytest.raises(pu.NullFitError, match="could not be computed"):
            pu.split_lrt({"k": 0}, splits=2)


def test_too_many_parameters_at_a_kink_are_refused_after_one_climb(rng):
    with pm.Model():
        mean = rng.normal(size=(300, 45)) @ pm.Normal("b", shape=45)
        pm.Laplace("y", mean, pm.HalfNormal("s"), observed=rng.laplace(size=300))
        with pytest.raises(pu.NullFitError, match=r"past the limit of 40.*StudentT"):
            pu.split_lrt({"s": 1})


def test_a_truncated_count_with_a_cell_of_ones(rng):
    cell = np.repeat([0, 1], 25)
    y = np.where(cell, 1, stats.poisson(2.5).ppf(rng.uniform(np.exp(-2.5), 1, 50))).astype(int)
    with pm.Model():
        rate = pt.exp(pm.Normal("b", 0, 3, shape=2)[cell])
        pm.Truncated("y", pm.Poisson.dist(rate), lower=1, observed=y)
        found = pu.fit_mle().log_likelihood
    best = highest(
        lambda b: (stats.poisson.logpmf(y[:25], np.exp(b)) - np.log(-np.expm1(-np.exp(b)))).sum(),
        [[1]],
    )
    assert found == pytest.approx(best, abs=1e-6)


def test_the_spike_that_a_student_t_leaves_out_is_stated(rng):
    with pm.Model():
        pm.StudentT(
            "y", nu=pm.Gamma("nu", 2, 0.1), mu=pm.Normal("mu"), observed=rng.standard_t(4, 60)
        )
        assert any("degrees of freedom" in line for line in pu.fit_mle().null_space)


@pytest.mark.parametrize(
    ("mean", "exact"),
    [
        (lambda a, b, x: a + b * x, True),
        (lambda a, b, x: a + pt.tanh(b * x), False),
        (lambda a, b, x: a + b**2 * x, False),
    ],
)
def test_exactness_follows_from_the_model_and_not_from_the_outcomes(rng, mean, exact):
    x = np.tile([-1.0, 0.3, 1.0], 10)
    unrelated = np.repeat(rng.normal(size=10), 3) + np.tile([1, -1, 1], 10) * np.repeat(
        [1e-3, -1e-3] * 5, 3
    )
    with pm.Model():
        outcome = pm.Data("y_data", x)
        pm.Normal(
            "y", mean(pm.Normal("a"), pm.Normal("b"), x), pm.HalfNormal("s"), observed=outcome
        )
        for y in (unrelated, rng.normal(3 * x)):
            pm.set_data({"y_data": y})
            assert pu.monte_carlo_lrt({"b": 0}, draws=1, random_seed=0).exact == exact


@pytest.mark.parametrize("start", [-1.0, 1.0])
def test_a_shallow_peak_does_not_capture_the_climbs_to_its_higher_neighbour(start):
    # The peaks are near -0.8 and 0.8, and the dip between them is under half a nat deep.
    y, z = np.full(4, 0.64), np.full(4, -0.2 * start)
    with pm.Model():
        a = pm.Normal("a", start)
        pm.Normal("y", a**2 + pm.Normal("b"), 1.5, observed=y)
        pm.Normal("z", a, 4, observed=z)
        result = pu.split_lrt({"b": 0}, splits=[np.arange(2)], random_seed=1)
    grid = np.linspace(-2, 2, 40_001)
    logs = 2 * (stats.norm.logpdf(y[0], grid**2, 1.5) + stats.norm.logpdf(z[0], grid, 4))
    assert result.log_denominators[0] == pytest.approx(logs.max(), abs=1e-6)
