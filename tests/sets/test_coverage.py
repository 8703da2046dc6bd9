"""The default `confidence_set` and `summary` hold the truth in all their rows at once."""

import numpy as np
import pymc as pm
import pytest
import statsmodels.api as sm
from scipy import special, stats

import pymc_universal as pu

N, ALPHA = 60, 0.05
X = np.random.default_rng(0).normal(size=N)
GROUP, END = np.arange(N) // 5, np.linspace(1, 4, N)
ETA = 0.4 + 0 * X  # The slope is 0, so that `summary` tests a true null.
LINE = {"a": 0.4, "b": 0}


def outcomes(dtype=float):
    return pm.Data("y_data", np.ones(N, dtype))


def normal(eta):
    pm.Normal("y", eta, pm.HalfNormal("s", 5), observed=outcomes())
    return LINE | {"s": 2}, lambda rng: rng.normal(ETA, 2)


def logistic(eta):
    pm.Bernoulli("y", logit_p=eta, observed=outcomes(int))
    return LINE, lambda rng: rng.binomial(1, special.expit(ETA))


def poisson(eta):
    pm.Poisson("y", pm.math.exp(eta), observed=outcomes(int))
    return LINE, lambda rng: rng.poisson(np.exp(ETA))


def student(eta):
    pm.StudentT("y", nu=4, mu=eta, sigma=pm.HalfNormal("s", 5), observed=outcomes())
    return LINE | {"s": 1}, lambda rng: ETA + rng.standard_t(4, N)


def censored(eta):
    life = pm.Exponential.dist(scale=pm.math.exp(eta))
    pm.Censored("y", life, lower=None, upper=END, observed=outcomes())
    return LINE, lambda rng: np.minimum(rng.exponential(np.exp(ETA)), END)


def hierarchy(eta):
    effects = pm.HalfNormal("tau", 2) * pm.Normal("z", shape=12)
    pm.Normal("y", eta + effects[GROUP], pm.HalfNormal("s", 5), observed=outcomes())
    return LINE | {"tau": 0.7, "s": 1}, lambda rng: rng.normal(ETA + rng.normal(0, 0.7, 12)[GROUP])


def simulated(kind, count, rng):
    """Yield the outcomes, the truth and the results of both functions, each with its own seed."""
    with pm.Model() as model:
        truth, draw = kind(pm.Normal("a", 0, 3) + pm.Normal("b", 0, 3) * X)
    for _ in range(count):
        y = draw(rng)
        pm.set_data({"y_data": y}, model=model)
        options = {"model": model, "method": "e_value", "random_seed": rng, "progressbar": False}
        yield y, truth, pu.confidence_set("b", **options), pu.summary(**options)


def covers(sets, truth):
    pairs = ((sets.interval(name), truth[name]) for name in sets.variables)
    return all(lower <= value <= upper for (lower, upper), value in pairs)


@pytest.mark.parametrize("kind", [normal, logistic, poisson])
def test_each_interval_ends_where_its_test_rejects_and_holds_the_classical_one(kind, rng):
    families = {normal: sm.families.Gaussian, logistic: sm.families.Binomial}
    for y, truth, alone, table in simulated(kind, 2, rng):
        fit = sm.GLM(y, np.c_[np.ones(N), X], families.get(kind, sm.families.Poisson)()).fit()
        for sets in (alone, table.sets):
            assert covers(sets, truth)
            lower, upper = sets.interval("b")
            # No valid interval is narrower than the classical one for its share of the error rate.
            half = stats.t.isf(ALPHA / 2 / len(sets.variables), N - 2) * fit.bse[1]
            assert lower < fit.params[1] - half < fit.params[1] + half < upper
            for end in (lower, upper):
                assert sets.log_e_value({"b": end}) == pytest.approx(-np.log(ALPHA), abs=0.05)
        rows = table.summary()
        assert rows.estimate["b"] == pytest.approx(fit.params[1], abs=1e-4)
        assert (rows.e_value >= 20)[["a", "b"]].equals((rows.lower * rows.upper > 0)[["a", "b"]])


COUNTS = {normal: 160, logistic: 160, poisson: 100, student: 40, censored: 60, hierarchy: 20}


@pytest.mark.slow
@pytest.mark.parametrize("kind", COUNTS)
def test_coverage(kind, rng):
    count, misses = COUNTS[kind], np.zeros(3, int)
    for _, truth, alone, table in simulated(kind, count, rng):
        misses += [not covers(alone, truth), not covers(table.sets, truth), table.check.reject]
    print(f"\n{kind.__name__}: of {count}, the set, the table and its check err in {misses}")
    assert (misses <= ALPHA * count).all()
