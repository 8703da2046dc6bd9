"""LogNormal outcomes get the exact tests of their logs."""

import numpy as np
import pymc as pm
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

import pymc_universal as pu
from pymc_universal._model.prepare.preparation import Options, PreparedModel

QUIET = {"random_seed": 1, "progressbar": False}


def regression(x, y, centre=0.0):
    with pm.Model() as model:
        mean = pm.Normal("a", centre) + pm.Normal("b") * x
        pm.LogNormal("y", mean, pm.HalfNormal("sigma"), observed=y)
    return model


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
@pytest.mark.parametrize("n_missing", [0, 3])
def test_a_regression_has_the_t_interval_of_the_logs(n_missing, rng):
    x = rng.normal(size=15)
    y = rng.lognormal(1 + x / 2, 0.7)
    y[:n_missing] = np.nan
    model, fit = regression(x, y), sm.OLS(np.log(y), sm.add_constant(x), missing="drop").fit()
    found = pu.confidence_set("b", model=model, robust=False, **QUIET)
    assert_allclose(found.interval("b"), fit.conf_int()[1], rtol=1e-6)
    test = pu.universal_test({"b": 0}, model=model, robust=False, **QUIET)
    assert test.p_value == pytest.approx(fit.pvalues[1], rel=1e-6)
    expected = stats.lognorm.logpdf(
        y[n_missing:], np.sqrt(fit.ssr / fit.nobs), 0, np.exp(fit.fittedvalues)
    )
    assert pu.fit_mle(model=model).log_likelihood == pytest.approx(expected.sum(), abs=1e-5)


@pytest.mark.long
def test_a_mixed_model_has_the_table_of_the_logs(rng):
    subject, x = np.arange(48) // 6, rng.normal(size=48)
    y = rng.lognormal(x / 3 + rng.normal(size=8)[subject], 0.5)
    tables = []
    for law, outcomes in ((pm.LogNormal, y), (pm.Normal, np.log(y))):
        with pm.Model():
            effects = pm.Normal("u", pm.Normal("a"), pm.HalfNormal("tau"), shape=8)
            law("y", effects[subject] + pm.Normal("b") * x, pm.HalfNormal("s"), observed=outcomes)
            tables.append(pu.summary(**QUIET).summary()[["lower", "upper", "p_value"]])
    assert_allclose(*tables, rtol=1e-6)


def test_a_prior_from_the_outcomes_is_computed_from_d1(rng):
    x, y = rng.normal(size=20), rng.lognormal(3, 1, 20)
    prepared = PreparedModel(regression(x, y, np.log(y.mean())), Options(any_priors=True), ["b"])
    likelihood = prepared.likelihood(prepared.alternative)
    assert_allclose(likelihood.outcomes[0].values, np.log(y))
    log_prior = prepared.alternative.prior().given(likelihood.on(np.arange(8)), jacobian=False)
    slopes = log_prior(np.zeros(3))[1][likelihood.parameters.variables["a"].unconstrained]
    assert_allclose(slopes, np.log(y[:8].mean()))


def test_an_outcome_of_0_is_still_refused(rng):
    model = regression(rng.normal(size=20), np.r_[0, rng.lognormal(size=19)])
    with pytest.raises(ValueError, match="`y`"):
        pu.universal_test({"b": 0}, model=model, **QUIET)


def test_power_is_that_of_the_t_test(rng):
    model = regression(np.tile([0, 1], 10), rng.lognormal(size=20))
    truth = {"a": 0, "b": 1, "sigma": 1}
    found = pu.simulate_power({"b": 0}, model=model, truth=truth, n_sims=300, robust=False, **QUIET)
    expected = stats.nct.sf(stats.t.isf(0.025, 18), 18, np.sqrt(5))
    assert found.rejection_rate == pytest.approx(expected, abs=0.085)
