"""A density that the package does not know is measured, and used only if its mass is 1."""

import bambi
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from helpers import ols_maximum
from scipy import special, stats

import pymc_universal as pu

rng = np.random.default_rng(0)
N = 80
X = rng.normal(size=N)
Y = rng.normal(0.5 * X)
COUNTS, FLIPS = rng.poisson(np.exp(1 + 0.3 * X)), rng.binomial(1, special.expit(X))
TIMES, EVENT = rng.exponential(np.exp(-0.5 * X)), rng.random(N) < 0.7
AMOUNTS = TIMES * EVENT
WEIGHTS = rng.uniform(20, 200, N)
HALF_LOG_2PI = np.log(2 * np.pi) / 2


def normal(y, mean, s):
    return -(((y - mean) / s) ** 2) / 2 - pt.log(s) - HALF_LOG_2PI


def line():
    return pm.Normal("a") + pm.Normal("b") * X


def fit(build, potential):
    with pm.Model():
        term = build()
        if potential:
            pm.Potential("rows", term)
        return pu.fit_mle(potentials={"rows": "likelihood"} if potential else None).log_likelihood


def survival():
    return pm.Censored(
        "y",
        pm.Exponential.dist(pt.exp(line())),
        None,
        np.where(EVENT, np.inf, TIMES),
        observed=TIMES,
    )


def logistic():
    return pm.Bernoulli("y", logit_p=line(), observed=FLIPS)


def poisson():
    return pm.Poisson("y", pt.exp(line()), observed=COUNTS)


def regression():
    return pm.Normal("y", line(), pm.HalfNormal("s"), observed=Y)


def hazards(eta):
    return EVENT * eta - TIMES * pt.exp(eta)


def flips(p):
    return FLIPS * pt.log(p) + (1 - FLIPS) * pt.log(1 - p)


def counts(eta):
    return COUNTS * eta - pt.exp(eta) - special.gammaln(COUNTS + 1)


POTENTIALS = {
    "logp": (lambda: pm.logp(pm.Normal.dist(line(), pm.HalfNormal("s")), Y), regression),
    "by hand": (lambda: normal(Y, line(), pm.HalfNormal("s")).sum(), regression),
    "flips": (lambda: flips(pt.sigmoid(line())), logistic),
    "signs": (lambda: -pt.softplus(-(2.0 * FLIPS - 1) * line()), logistic),
    "bernoulli logp": (lambda: pm.logp(pm.Bernoulli.dist(logit_p=line()), FLIPS), logistic),
    "counts": (lambda: counts(line()), poisson),
    "hazards": (lambda: hazards(line()), survival),
}


@pytest.mark.parametrize("name", POTENTIALS)
def test_a_normalised_potential_is_accepted(name):
    by_hand, built_in = POTENTIALS[name]
    assert fit(by_hand, True) == pytest.approx(fit(built_in, False), abs=1e-5)


def custom(logp, y, *parameters, **options):
    return pm.CustomDist("y", *parameters, logp=logp, observed=y, **options)


def hurdle(y, p, rate):
    return pt.switch(pt.eq(y, 0), pt.log(1 - p), pt.log(p * rate) - rate * y)


def truncated(y, mean):
    return normal(y, mean, 1.0) - pt.log(pt.erfc((-0.25 - mean) / np.sqrt(2)) / 2)


def bivariate(y, mean, s):
    return normal(y[..., 0], mean, s) + normal(y[..., 1], y[..., 0], s)


CUSTOM = {
    "survival": (
        lambda: custom(lambda t, eta, d: d * eta - t * pt.exp(eta), TIMES, line(), EVENT * 1.0),
        survival,
    ),
    "hurdle": (
        lambda: custom(hurdle, AMOUNTS, pm.Beta("p", 1, 1), pm.HalfNormal("r")),
        lambda: pm.HurdleGamma("y", pm.Beta("p", 1, 1), 1, pm.HalfNormal("r"), observed=AMOUNTS),
    ),
    "truncated": (
        lambda: custom(truncated, TIMES, pm.Normal("m")),
        lambda: pm.TruncatedNormal("y", pm.Normal("m"), 1, lower=-0.25, observed=TIMES),
    ),
    "floor": (
        lambda: custom(
            lambda y, m, s: pt.maximum(normal(y, m, s), -40), Y, line(), pm.HalfNormal("s")
        ),
        regression,
    ),
    "weights of 1": (
        lambda: custom(
            lambda y, m, s, w: w * normal(y, m, s), Y, line(), pm.HalfNormal("s"), np.ones(N)
        ),
        regression,
    ),
    "bivariate": (
        lambda: custom(
            bivariate, np.c_[X, X + Y], pm.Normal("m"), pm.HalfNormal("s"), signature="(),()->(2)"
        ),
        lambda: pm.Normal(
            "y", pm.Normal("m") * np.array([1, 0]), pm.HalfNormal("s"), observed=np.c_[X, Y]
        ),
    ),
}


@pytest.mark.parametrize("name", CUSTOM)
def test_a_normalised_custom_dist_is_accepted(name):
    by_hand, built_in = CUSTOM[name]
    assert fit(by_hand, False) == pytest.approx(fit(built_in, False), abs=1e-5)


def test_interval_censoring():
    low, high = np.floor(2 * Y) / 2, np.floor(2 * Y) / 2 + rng.choice([0.5, 1], N)

    def interval():
        law = pm.Normal.dist(pm.Normal("m"), pm.HalfNormal("s"))
        return pt.log(pt.exp(pm.logcdf(law, high)) - pt.exp(pm.logcdf(law, low)))

    law = stats.norm(*stats.norm.fit(stats.CensoredData.interval_censored(low, high)))
    assert fit(interval, True) == pytest.approx(
        np.log(law.cdf(high) - law.cdf(low)).sum(), abs=1e-4
    )


ONE_HEAVY = np.where(np.arange(N) == 57, 30.0, 1.0)
NOT_DENSITIES = {
    "weighted": lambda: WEIGHTS * pm.logp(pm.Normal.dist(line(), pm.HalfNormal("s")), Y),
    "weighted sum": lambda: (normal(Y, line(), pm.HalfNormal("s")) * WEIGHTS).sum(),
    "tempered": lambda: 1.002 * normal(Y, line(), pm.HalfNormal("s")),
    "weighted flips": lambda: WEIGHTS * flips(pt.sigmoid(line())),
    "weights inside": lambda: WEIGHTS * COUNTS * line() - WEIGHTS * pt.exp(pm.Normal("c")),
    "no scale term": lambda: -(((Y - line()) / pm.HalfNormal("s")) ** 2) / 2 - HALF_LOG_2PI,
    "a loss": lambda: -abs(Y - line()) * 40,
}


@pytest.mark.parametrize("name", NOT_DENSITIES)
def test_a_potential_that_is_no_density_is_refused(name):
    with pytest.raises(pu.UnsupportedModelError, match="not a normalised density"):
        fit(NOT_DENSITIES[name], True)


NOT_LAWS = {
    "a namesake": lambda: custom(lambda y, m: -50 * (y - m) ** 2, Y, line(), class_name="Normal"),
    "one weight": lambda: custom(lambda y, m, w: w * normal(y, m, 1.0), Y, line(), ONE_HEAVY),
    "half a per cent": lambda: custom(lambda y, m: normal(y, m, 1.0) + 0.005, Y, line()),
    "flat": lambda: [pm.Flat("y", observed=X), regression_named("z")],
    "bivariate": lambda: custom(
        lambda y, m: 2 * bivariate(y, m, 1.0), np.c_[X, Y], pm.Normal("m"), signature="()->(2)"
    ),
    "in a mixture": lambda: pm.Mixture(
        "y",
        [0.5, 0.5],
        [pm.Normal.dist(), pm.CustomDist.dist(line(), logp=lambda y, m: -((y - m) ** 2))],
        observed=Y,
    ),
}


def regression_named(name):
    return pm.Normal(name, line(), observed=Y)


@pytest.mark.parametrize("name", NOT_LAWS)
def test_a_law_that_is_not_normalised_is_refused(name):
    with pytest.raises(pu.UnsupportedModelError, match="not a normalised density"):
        fit(NOT_LAWS[name], False)


@pytest.mark.parametrize(("family", "y"), [("gaussian", Y), ("poisson", COUNTS)])
def test_bambi_weights_are_refused_and_named(family, y):
    model = bambi.Model(
        "weighted(y, w) ~ x", pd.DataFrame({"x": X, "y": y, "w": WEIGHTS}), family=family
    )
    with pytest.raises(pu.UnsupportedModelError, match="survey weights"):
        pu.split_lrt({"x": 0}, model=model)


def test_a_potentials_outcome_is_found_beside_a_sorted_covariate():
    t = np.linspace(-1, 1, N)
    y = np.round(Y + t, 1)
    with pm.Model():
        pm.Potential("rows", normal(y, pm.Normal("b") * t, pm.HalfNormal("s")))
        roles = {"potentials": {"rows": "likelihood"}}
        assert len(pu.sequential_lrt({"b": 0}, random_seed=0, **roles).times)
        assert pu.fit_mle(**roles).log_likelihood == pytest.approx(ols_maximum(t[:, None], y))


@pytest.mark.parametrize("prior_scale", [0.3, 2, 20])
def test_a_density_with_a_floor_whatever_the_prior(prior_scale):
    law = stats.invgauss(0.25, loc=0.3, scale=2)
    times = law.rvs(150, random_state=np.random.default_rng(0))

    def logp(x, start, mu, lam):
        d = x - start
        wald = pt.log(lam / (2 * np.pi * d**3)) / 2 - lam * (d - mu) ** 2 / (2 * mu**2 * d)
        return pt.switch(d > 0, wald, -60.0)

    with pm.Model():
        custom(logp, times, *(pm.HalfNormal(name, prior_scale) for name in ("start", "mu", "lam")))
        found = pu.fit_mle().log_likelihood
    best = stats.invgauss(*stats.invgauss.fit(times, 0.25, loc=0.3, scale=2))
    assert found == pytest.approx(best.logpdf(times).sum(), abs=1e-3)
