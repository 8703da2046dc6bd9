"""Ratios whose divisor can take either sign, against Fieller's theorem."""

import numpy as np
import pymc as pm
import pytest
import statsmodels.api as sm
from exact_nulls import Tester
from scipy import stats
from test_sizes import is_within_level

import pymc_universal as pu

X = np.c_[np.random.default_rng(0).normal(size=(200, 2)), np.ones(200)]
EXACT = {"random_seed": 1, "robust": False, "progressbar": False}


def regression(y):
    with pm.Model() as model:
        b = pm.Normal("b", 0, 2, shape=3)
        pm.Deterministic("ratio", b[0] / b[1])
        pm.Deterministic("dose", 10 ** (b[0] / b[1]))
        pm.Deterministic("inverse", 1 / b[1])
        pm.Deterministic("squashed", pm.math.tanh(b[0] / b[1] / 10))
        if y.dtype == int:
            pm.Poisson("y", pm.math.exp(X @ b), observed=y)
        else:
            pm.Normal("y", X @ b, pm.HalfNormal("sigma"), observed=y)
    return model


def fitted(y):
    return (sm.GLM(y, X, sm.families.Poisson()) if y.dtype == int else sm.OLS(y, X)).fit()


def outcomes(draw, top, low, high):
    """Draw until the divisor's t statistic is between two values."""
    rng = np.random.default_rng(1)
    while not low < fitted(y := draw(rng, X @ [top, low / 14, 0])).tvalues[1] < high:
        pass
    return y


def normal(rng, mean):
    return rng.normal(mean)


def counts(rng, log_mean):
    return rng.poisson(np.exp(log_mean))


def fiellers_roots(y):
    fit = fitted(y)
    form = np.outer(fit.params, fit.params) - stats.t.isf(0.025, 197) ** 2 * fit.cov_params()
    return np.sort(np.roots([form[1, 1], -2 * form[0, 1], form[0, 0]]))


def pieces(name, y):
    found = pu.confidence_set(name, model=regression(y), **EXACT)
    return found.variables[name].sections[0].pieces


def test_a_firm_divisor_gives_fiellers_interval():
    y = outcomes(normal, 0.5, 3, 4)
    assert pieces("ratio", y) == pytest.approx(fiellers_roots(y)[None])
    assert pieces("dose", y) == pytest.approx(10 ** fiellers_roots(y)[None])
    assert pieces("inverse", y) == pytest.approx(1 / fitted(y).conf_int()[None, 1, ::-1])


def test_a_weak_divisor_leaves_out_an_interval_or_nothing():
    y = outcomes(normal, 0.5, 1, 1.7)
    low, high = fiellers_roots(y)
    assert pieces("ratio", y) == pytest.approx(np.array([[-np.inf, low], [high, np.inf]]))
    assert pieces("dose", y) == pytest.approx(np.array([[0, 10**low], [10**high, np.inf]]))
    y = outcomes(normal, 0, 0.1, 0.5)
    assert np.iscomplex(fiellers_roots(y)).all()
    assert pieces("ratio", y).tolist() == [[-np.inf, np.inf]]


def test_a_value_is_tested_as_a_contrast():
    y = outcomes(normal, 0.5, 1, 1.7)
    found = pu.universal_test({"ratio": 1.5}, model=regression(y), **EXACT)
    assert found.p_value == pytest.approx(fitted(y).t_test([1, -1.5, 0]).pvalue)
    assert found.guarantee == "proved"


@pytest.mark.parametrize("method", ["auto", "e_value", "split"])
@pytest.mark.parametrize("name", ["ratio", "squashed"])
def test_a_range_keeps_its_members_beyond_the_pole(name, method):
    """A divisor just below 0 fits well and is in the null, though a top of 0 fits very badly."""
    y = outcomes(counts, 0.8, 1.7, 1.9)
    null = {name: pu.Between(-np.inf, 0)}
    found = pu.universal_test(null, model=regression(y), method=method, **EXACT)
    assert found.p_value > stats.norm.sf(1.9)


def test_the_denominator_reaches_the_members_beyond_the_pole():
    y = outcomes(counts, 0.8, 1.7, 1.9)
    null, held_out = {"ratio": pu.Between(-np.inf, 0)}, np.arange(200) % 2 == 0
    found = pu.split_lrt(
        null, model=regression(y), splits=[np.flatnonzero(held_out)], random_seed=1
    )
    at_pole = sm.GLM(y[held_out], X[held_out][:, [0, 2]], sm.families.Poisson()).fit()
    assert found.log_denominators[0] >= at_pole.llf - 1e-6


def test_a_range_is_rejected_where_the_divisor_is_firm():
    y = outcomes(normal, 0.5, 3, 4)
    found = pu.universal_test({"ratio": pu.Between(-np.inf, 0)}, model=regression(y), **EXACT)
    assert found.p_value == pytest.approx(fitted(y).pvalues[:2].max())


def test_the_set_of_counts_is_near_fiellers_and_inverts_its_test():
    y = outcomes(counts, 0.5, 3.5, 4)
    ((low, high),) = pieces("ratio", y)
    assert high - low < 1.25 * np.ptp(fiellers_roots(y))
    for value, is_kept in (
        (0.99 * low, False),
        (1.02 * low, True),
        (0.95 * high, True),
        (1.01 * high, False),
    ):
        found = pu.universal_test({"ratio": value}, model=regression(y), **EXACT)
        assert (found.p_value > 0.05) == is_kept


def test_a_range_is_simulated_in_workers_as_it_is_here():
    def rate(cores):
        null, truth = {"ratio": pu.Between(-np.inf, 0)}, {"b": [0.3, 0.2, 0], "sigma": 1}
        model = regression(outcomes(normal, 0.5, 3, 4))
        found = pu.simulate_power(null, truth=truth, model=model, n_sims=4, cores=cores, **EXACT)
        return found.summary()

    assert rate(2).equals(rate(1))


@pytest.mark.slow
@pytest.mark.parametrize("bottom", [-0.01, -0.1])
def test_the_size_of_a_range_beside_the_pole(bottom, rng):
    sets = rng.poisson(np.exp(X @ [0.8, bottom, 0]), (1000, len(X)))
    tester = Tester({"ratio": pu.Between(-np.inf, 0)}, regression(sets[0]))
    truth = tester.natural({"b": [0.8, bottom, 0]})
    found = [tester(y, seed) for seed, y in enumerate(sets) if fitted(y).tvalues[1] > 1]
    assert all(each.at(truth) <= each.value for each in found)
    assert is_within_level(sum(each.value <= 0.05 for each in found), len(sets))
