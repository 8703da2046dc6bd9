"""CausalPy's experiments, which leave zeros in their models once they have predicted."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import pymc_universal as pu

pytestmark = pytest.mark.libraries
QUIET = {"random_seed": 1, "progressbar": False}
BRIEFLY = {"sample_kwargs": {"draws": 10, "tune": 10, "chains": 1, "progressbar": False}}


@pytest.fixture(scope="module")
def cp():
    return pytest.importorskip("causalpy")


def test_a_difference_in_differences_has_the_t_interval(cp):
    data, formula = cp.load_data("did"), "y ~ 1 + group*post_treatment"
    model = cp.pymc_models.LinearRegression(**BRIEFLY)
    experiment = cp.DifferenceInDifferences(data, formula, "t", "group", model=model)
    options = {"var_names": "beta", "simultaneous": False, "robust": False} | QUIET
    table = pu.summary(experiment, **options).summary()
    expected = smf.ols(formula, data).fit().conf_int()
    assert_allclose(table[["lower", "upper"]], expected, rtol=1e-6)


def test_a_synthetic_controls_weights_come_from_the_time_before_treatment(cp):
    data, controls = cp.load_data("sc"), list("abcdefg")
    model = cp.pymc_models.WeightedSumFitter(**BRIEFLY)
    experiment = cp.SyntheticControl(data, 70, controls, ["actual"], model=model)
    before = data[:70].sub(data.g[:70], axis=0)
    weights = np.linalg.lstsq(before[controls[:-1]], before.actual)[0]
    assert_allclose(pu.fit_mle(model=experiment).point["beta"][0, :-1], weights, atol=1e-4)
    table = pu.summary(experiment, **QUIET).summary()[:6]
    assert (table.lower <= weights).all() and (table.upper > weights).all()
    assert (table.upper - table.lower < 0.4).all()


def test_an_instruments_effect_is_the_two_stage_one(cp):
    data = cp.load_data("risk")
    experiment = cp.InstrumentalVariable(
        instruments_data=data[["risk", "logmort0"]],
        data=data[["loggdp", "risk"]],
        instruments_formula="risk ~ 1 + logmort0",
        formula="loggdp ~ 1 + risk",
        model=cp.pymc_models.InstrumentalVariableRegression(**BRIEFLY),
    )
    ratio = data.loggdp.cov(data.logmort0) / data.risk.cov(data.logmort0)
    sets = pu.confidence_set("beta_z[risk]", model=experiment, **QUIET)
    assert sets.summary().estimate.item() == pytest.approx(ratio, rel=1e-3)
    holds_0 = any(low <= 0 <= high for low, high in sets.pieces("beta_z[risk]")["beta_z[risk]"])
    assert holds_0 == sets.contains({"beta_z[risk]": 0})
