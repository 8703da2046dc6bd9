"""A density of several arrays is not refused for having no mass of 1 in any one of them."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import optimize, special, stats

import pymc_universal as pu

rng = np.random.default_rng(0)
N = 120
ROLES = {"potentials": {"rows": "likelihood"}}
X, ARM = rng.normal(size=N), rng.integers(0, 2, N)
LIFE = 5 * rng.weibull(1.4, N)
DOUBLED = 2.0 ** np.floor(np.log2(LIFE))
PAIRS = rng.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], N) + X[:, None]
SEEN = rng.random((N, 4)) < 0.4 * (rng.random((N, 1)) < 0.7)


def fitted(term):
    with pm.Model():
        pm.Potential("rows", term())
        return pu.fit_mle(**ROLES).log_likelihood


def highest(log_likelihood, start):
    options = {"xatol": 1e-8, "fatol": 1e-10, "maxiter": 5000}
    return -optimize.minimize(
        lambda p: -log_likelihood(*p).sum(), start, method="Nelder-Mead", options=options
    ).fun


VISITS = {
    "doubling": (DOUBLED, 2 * DOUBLED),
    "half years": (np.floor(2 * LIFE) / 2, np.floor(2 * LIFE) / 2 + 0.5),
    "irregular": (LIFE * rng.uniform(0.5, 1, N), LIFE * rng.uniform(1, 2, N)),
}


@pytest.mark.parametrize("form", ["logdiffexp", "log", "width"])
@pytest.mark.parametrize("visits", VISITS)
def test_interval_censored_times(visits, form):
    low, high = VISITS[visits]

    def term():
        shape, scale = pm.HalfNormal("shape", 3), pm.HalfNormal("scale", 10)
        if form == "logdiffexp":
            law = pm.Weibull.dist(shape, scale)
            return pm.math.logdiffexp(pm.logcdf(law, high), pm.logcdf(law, np.maximum(low, 1e-30)))
        start = pm.Data("low", np.maximum(low, 1e-30))
        end = high if form == "log" else start + (high - low)
        return pt.log(pt.exp(-((start / scale) ** shape)) - pt.exp(-((end / scale) ** shape)))

    data = stats.CensoredData.interval_censored(low, high)
    law = stats.weibull_min(*stats.weibull_min.fit(data, floc=0))
    assert fitted(term) == pytest.approx(np.log(law.cdf(high) - law.cdf(low)).sum(), abs=1e-3)


def detections(present, p, log=pt.log):
    """Each site is occupied or not, and an empty one is marked as seen with a chance of 5%."""
    there, absent = present, 1 - present
    for y in SEEN.T * 1.0:
        there, absent = there * (y * p + (1 - y) * (1 - p)), absent * (0.05 * y + 0.95 * (1 - y))
    return log(there + absent)


@pytest.mark.parametrize("covariate", [0 * X, X, ARM], ids=["none", "real", "binary"])
def test_binary_columns(covariate):
    def term():
        present = pt.sigmoid(pm.Normal("a") + pm.Normal("b") * covariate)
        return detections(present, pt.sigmoid(pm.Normal("p")))

    def expected(a, b, p):
        return detections(special.expit(a + b * covariate), special.expit(p), np.log)

    assert fitted(term) == pytest.approx(highest(expected, [0, 0, 0]), abs=1e-4)


def pair(b, c, log_density):
    first, second = PAIRS.T
    return log_density(first - b * X) + log_density(second - b * X - c * (first - b * X))


def standard_normal(x):
    return pm.logp(pm.Normal.dist(), x)


def test_real_columns_beside_a_covariate():
    expected = highest(lambda b, c: pair(b, c, stats.norm.logpdf), [0, 0])
    found = fitted(lambda: pair(pm.Normal("b"), pm.Normal("c"), standard_normal))
    assert found == pytest.approx(expected, abs=1e-4)


def test_a_choice_and_its_time():
    choice, time = rng.random(N) < 0.3, rng.exponential(0.5, N)

    def term():
        p, rate = pm.Beta("p", 1, 1), pm.HalfNormal("rate", 5)
        return pm.logp(pm.Bernoulli.dist(p), choice) + pm.logp(pm.Exponential.dist(rate), time)

    expected = stats.bernoulli.logpmf(choice, choice.mean()) + stats.expon.logpdf(
        time, scale=time.mean()
    )
    assert fitted(term) == pytest.approx(expected.sum(), abs=1e-4)


@pytest.mark.parametrize("trials", [10, 5 + np.arange(N) % 20], ids=["fixed", "varied"])
def test_a_binomial_coefficient_that_was_computed_beforehand(trials):
    k = np.random.default_rng(1).binomial(trials, 0.3, N)

    def term():
        p = pm.Beta("p", 1, 1)
        return np.log(special.comb(trials, k)) + k * pt.log(p) + (trials - k) * pt.log(1 - p)

    best = k.mean() / np.mean(trials)
    assert fitted(term) == pytest.approx(stats.binom.logpmf(k, trials, best).sum())


def half_normal_with_no_constant(covariate):
    mean = pm.Normal("a") + pm.Normal("b") * covariate
    y = abs(PAIRS[:, 0])
    return pt.switch(pt.gt(y, 0), pm.logp(pm.Normal.dist(mean, pm.HalfNormal("s")), y), -np.inf)


def poisson(covariate):
    return pm.Poisson.dist(pt.exp(pm.Normal("a") + pm.Normal("b") * covariate))


COUNTS = rng.poisson(np.exp(1.5 + 0.3 * X))
NO_DENSITIES = {
    "squared": lambda: 2 * detections(pm.Beta("a", 1, 1), pm.Beta("p", 1, 1)),
    "raised": lambda: 0.2 + detections(pm.Beta("a", 1, 1), pm.Beta("p", 1, 1)),
    "truncated": lambda: half_normal_with_no_constant(X),
    "truncated, by arm": lambda: half_normal_with_no_constant(ARM),
    "truncated, by share": lambda: half_normal_with_no_constant(special.ndtr(X)),
    "tempered counts": lambda: 2 * pm.logp(poisson(X), COUNTS),
    "tempered counts, by age": lambda: 2 * pm.logp(poisson(X + 5), COUNTS),
    "tempered counts, by arm": lambda: 2 * pm.logp(poisson(ARM), COUNTS),
    "no factorial": lambda: pm.logp(poisson(X), COUNTS) + pt.gammaln(COUNTS + 1),
    "tempered flips": lambda: 3 * pm.logp(pm.Bernoulli.dist(logit_p=pm.Normal("b") * X), ARM),
    "weighted pairs": lambda: (1 + ARM) * pair(pm.Normal("b"), pm.Normal("c"), standard_normal),
}


@pytest.mark.parametrize("name", NO_DENSITIES)
def test_evidence_still_refuses(name):
    with pytest.raises(pu.UnsupportedModelError, match="not a normalised density"):
        fitted(NO_DENSITIES[name])


def test_several_arrays_are_not_set_against_one_of_them():
    with pm.Model() as both:
        pm.Potential("rows", pair(pm.Normal("b"), pm.Normal("c"), standard_normal))
    with pm.Model() as one:
        pm.Normal("rows", pm.Normal("b") * X, observed=PAIRS[:, 0])
    with pytest.raises(pu.UnsupportedModelError, match="several arrays"):
        pu.split_lrt(both, model=one, **ROLES)


@pytest.mark.parametrize("excess", [0, 0.1])
def test_a_multivariate_density_with_an_atom(excess):
    """The number of events of a Poisson process in a unit of time, and when the last one came."""
    counts = np.random.default_rng(1).poisson(1.5, 300)
    last = np.random.default_rng(2).beta(np.maximum(counts, 1), 1) * (counts > 0)

    def logp(value, rate):
        t, k = value[..., 0], value[..., 1]
        some = pm.logp(pm.Beta.dist(pt.maximum(k, 1), 1), t)
        given = pt.switch(pt.eq(k, 0), pt.log(pt.eq(t, 0)), pt.switch(t > 0, some, -np.inf))
        return pm.logp(pm.Poisson.dist(rate), k) + given + excess

    with pm.Model():
        rate, both = pm.HalfNormal("rate"), np.c_[last, counts]
        pm.CustomDist("y", rate, logp=logp, signature="()->(2)", observed=both)
        if excess:
            with pytest.raises(pu.UnsupportedModelError, match=r"integrates to 1\.10"):
                pu.fit_mle()
        else:
            assert pu.fit_mle().point["rate"] == pytest.approx(counts.mean(), abs=1e-5)


def test_a_logp_that_reads_the_outcomes_from_its_arguments_is_told_so():
    with pm.Model():
        y = pm.Data("y_data", X)
        terms = pm.logp(pm.Normal.dist(pm.Normal("mu")), y)
        pm.CustomDist("y", terms, logp=lambda value, terms: terms, observed=y)
        with pytest.raises(pu.UnsupportedModelError, match="ignores its value"):
            pu.fit_mle()
    remedy = fitted(lambda: pm.logp(pm.Normal.dist(pm.Normal("mu")), pm.Data("y_data", X)))
    assert remedy == pytest.approx(stats.norm.logpdf(X, X.mean()).sum())
