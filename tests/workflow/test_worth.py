"""A result says what it is worth: a wide set, a powerless check, and a page that fits."""

import numpy as np
import pymc as pm
import pytest
import statsmodels.api as sm
import xarray as xr
from matplotlib.figure import Figure
from scipy import stats

import pymc_universal as pu

QUIET = {"random_seed": 1, "progressbar": False}


def regression(x, y, is_binary=False):
    with pm.Model() as model:
        mean = pm.Data("X", x) @ pm.Normal("b", 0, 10, shape=x.shape[1])
        if is_binary:
            pm.Bernoulli("y", logit_p=mean, observed=y)
        else:
            pm.Normal("y", mean, pm.HalfNormal("sigma", 5), observed=y)
    return model


def line(n_rows, intercept=0.0, bend=0.0):
    x, noise = np.random.default_rng(0).normal(size=(2, n_rows))
    return regression(sm.add_constant(x), intercept + x + bend * x**2 + noise)


@pytest.fixture(scope="module")
def logistic():
    rng = np.random.default_rng(0)
    x = sm.add_constant(rng.normal(size=(120, 4)))
    y = 1 * (rng.logistic(size=120) < x[:, 1])
    return regression(x, y, is_binary=True), sm.Logit(y, x).fit(disp=0)


def test_a_wide_set_stands_beside_walds_interval(logistic, tmp_path):
    model, fit = logistic
    sets = pu.confidence_set("b[1]", model=model, method="split", **QUIET)
    np.testing.assert_allclose(sets.large_sample["b[1]"], fit.conf_int()[1], rtol=1e-3)
    assert np.ptp(sets.interval("b[1]")) > 2 * np.ptp(fit.conf_int()[1])
    text = " ".join(repr(sets).split())
    assert "large-sample, with no guarantee" in text and "Leave out `method`" in text
    sets.save(tmp_path / "sets.nc")
    assert repr(pu.load(tmp_path / "sets.nc")) == repr(sets)


def test_a_sharp_set_stands_alone(logistic):
    sets = pu.confidence_set("b[1]", model=logistic[0], **QUIET)
    assert not sets.large_sample and "large-sample" not in repr(sets)


@pytest.mark.long
def test_an_effects_large_sample_interval_is_the_delta_methods(logistic):
    model, fit = logistic
    effect = pu.average_effect("X[1]", model=model, method="split", **QUIET)
    (ends,) = effect.large_sample.values()
    np.testing.assert_allclose(ends, fit.get_margeff().conf_int()[0], rtol=5e-3)


def test_a_table_shows_walds_intervals_at_its_own_level():
    y = np.array([1.0, 2.5, 2.0, 4.0])
    table = pu.summary(regression(np.ones((4, 1)), y), **QUIET)
    half = stats.norm.isf(0.05 / 4) * y.std() / 2
    expected = y.mean() - half, y.mean() + half
    np.testing.assert_allclose(table.sets.large_sample["b[0]"], expected, rtol=1e-3)
    assert "large-sample" in repr(table).splitlines()[1] and "are few" in table._repr_html_()


@pytest.mark.parametrize(("n_rows", "is_powerless"), [(10, True), (60, False)])
def test_a_check_is_called_powerless_where_it_misses_a_gross_fault(n_rows, is_powerless):
    assert pu.check_model(model=line(n_rows, bend=1.0), **QUIET).reject != is_powerless
    table = pu.summary(line(n_rows), **QUIET)
    assert table.check.is_powerless == is_powerless
    for text in (table._repr_html_(), table.check._repr_html_()):
        assert ("almost no power" in text) == is_powerless
    assert ("No fault found" in repr(table)) != is_powerless


def test_rare_events_leave_a_check_powerless_in_many_rows():
    x = sm.add_constant(np.random.default_rng(0).normal(size=(1000, 4)))
    model = regression(x, 1 * (np.arange(1000) % 125 == 60), is_binary=True)
    assert "most of them alike" in pu.check_model(model=model, **QUIET).why_powerless


def test_an_intercept_does_not_flatten_a_forest():
    sets = pu.confidence_set(model=line(60, intercept=5000), **QUIET)
    ax = sets.plot(ax=Figure().subplots())
    assert np.ptp(sets.interval("b[1]")) > np.ptp(ax.get_xlim()) / 5
    assert ax.texts[0].get_text().split()[0] == "5000"


def test_an_equivalence_test_speaks_of_its_range():
    shown, missed = (pu.equivalence_test("b[0]", -e, e, model=line(60), **QUIET) for e in (1, 0.01))
    assert repr(shown).startswith(
        "Test that b[0] is between -1 and 1\n  Decision     That is shown"
    )
    assert "That is not shown" in repr(missed)


def test_a_table_beside_a_posterior_fits_80_columns():
    rng = np.random.default_rng(0)
    draws = {"b": (("chain", "draw", "k"), rng.normal(size=(2, 50, 2)))}
    draws["sigma"] = ("chain", "draw"), rng.gamma(2, size=(2, 50))
    table = pu.summary(line(60), posterior=xr.Dataset(draws), **QUIET)
    assert max(map(len, repr(table).splitlines())) <= 80
    assert "posterior" in repr(table).splitlines()[1]
