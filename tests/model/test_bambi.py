"""The model that is analysed is the one that Bambi itself would fit."""

import bambi
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
import statsmodels.formula.api as smf
from scipy import stats
from statsmodels.miscmodels.ordinal_model import OrderedModel

import pymc_universal as pu
from pymc_universal._fit.denominator.supremum import Supremum, supremum
from pymc_universal._model.prepare import preparation
from pymc_universal._model.read import bambi as reading
from pymc_universal._optimize.problem import LocalMaximum

pytestmark = pytest.mark.filterwarnings("ignore:The intercept is omitted")


@pytest.fixture
def table(rng):
    x, z = rng.normal(10, 1, 100), rng.normal(size=100)
    y = 5 + 2 * (x - 10) + rng.normal(size=100)
    return pd.DataFrame({"x": x, "z": z, "y": y, "g": np.arange(100) % 10})


def positive(value):
    return pt.switch(value > 0, 0.0, -np.inf)


def shrunk(name, *args, dims=None, **kwargs):
    raw = pm.Normal(f"{name}_raw", dims=dims)
    return pm.Deterministic(name, 10 * raw, dims=dims)


def test_a_constraint_on_the_intercept_holds_at_the_means(table):
    model = bambi.Model("y ~ x", table, potentials=[("Intercept", positive)])
    fit = pu.fit_mle(model, potentials={"pot_0": "constraint"})
    expected = smf.ols("y ~ x", table).fit().params
    assert expected["Intercept"] < 0
    assert fit.point["Intercept"] == pytest.approx(expected["Intercept"], abs=1e-2)
    assert fit.point["x"] == pytest.approx(expected["x"], abs=1e-3)


@pytest.mark.parametrize("centre", [True, False])
def test_potentials_have_the_values_that_bambi_gives_them(table, centre):
    potentials = [(("a", "x"), lambda a, x: -a * x), ("s", lambda s: -(s**2))]
    formula = bambi.Formula("y ~ x", "sigma ~ z")
    model = bambi.Model(formula, table, potentials=potentials, center_predictors=centre)
    model.set_alias({"mu": {"Intercept": "a"}, "sigma": {"Intercept": "s"}})
    model.build()
    point = {"a": 5.0, "x": 2.0, "s": 0.3, "sigma_z": 0.4}
    at_zero = point | {"a": 5 - 2 * table.x.mean(), "s": 0.3 - 0.4 * table.z.mean()}
    own = model.backend.model.compile_logp(mode="FAST_COMPILE", sum=False)(point)
    built = reading.build(model)
    found = built.compile_logp(built.potentials, mode="FAST_COMPILE", sum=False)
    np.testing.assert_allclose(found(at_zero if centre else point), own[-2:])


def test_another_table_keeps_every_setting(table):
    model = bambi.Model(
        "y ~ x + (1 | g)",
        table,
        priors={"x": bambi.Prior("Laplace", mu=0, b=3)},
        link="log",
        potentials=[("slope", positive)],
        auto_scale=False,
        noncentered=False,
    )
    model.set_alias({"x": "slope", "y": "outcome", "1|g": "u", "sigma": "s", "mu": "m"})
    moved = reading.on_data(model, table)
    assert str(moved) == str(model)
    assert list(reading.build(moved).named_vars) == list(reading.build(model).named_vars)


@pytest.mark.parametrize("terms", [["x"], ["Intercept"], ["Intercept", "x"]])
def test_a_prior_that_is_a_deterministic(table, terms):
    priors = {term: bambi.Prior("Shrunk", dist=shrunk) for term in terms}
    model = bambi.Model("y ~ x + z", table, priors=priors)
    fit, expected = pu.fit_mle(model).point, smf.ols("y ~ x + z", table).fit()
    for name, value in expected.params.items():
        assert fit[name] == pytest.approx(value, abs=1e-2)
    if "Intercept" in terms:
        assert 10 * fit["Intercept_raw"] == pytest.approx(table.y.mean(), abs=1e-2)
    new = pd.DataFrame({"x": [8.0, 9.0], "z": 0.0})
    band = pu.confidence_band(new, model=model)
    np.testing.assert_allclose(band.estimate, expected.predict(new), atol=1e-2)


def test_a_prior_that_names_no_variable(table):
    prior = bambi.Prior("Unnamed", dist=lambda name, **kwargs: 2 * pm.Normal("raw"))
    with pytest.raises(pu.UnsupportedModelError, match="makes no variable of that name"):
        pu.fit_mle(bambi.Model("y ~ x", table, priors={"x": prior}))


@pytest.mark.parametrize(
    ("family", "levels"),
    [("cumulative", "abcd"), ("cumulative", "adbc"), ("sratio", "dabc"), ("categorical", "adbc")],
)
def test_an_outcome_with_an_unused_level(family, levels, rng):
    x = rng.normal(size=200)
    codes = np.digitize(1.5 * x + rng.logistic(size=200), [-1, 1])
    y = pd.Categorical(np.array(list("abc"))[codes], list(levels), ordered=True)
    model = bambi.Model("y ~ x", pd.DataFrame({"x": x, "y": y}), family=family)
    assert pu.universal_test({"x": 0}, model=model, random_seed=1).reject
    assert "c" in pu.prediction_set({"x": [3]}, model=model, random_seed=1).labels[0]
    if family == "cumulative":
        expected = OrderedModel(codes, x[:, None], distr="logit").fit(method="bfgs", disp=False)
        assert pu.fit_mle(model).log_likelihood == pytest.approx(expected.llf, abs=1e-3)


@pytest.mark.parametrize("link", ["probit", "cloglog"])
def test_a_fit_does_not_stop_where_a_link_is_rounded_to_1(rng, link):
    table = pd.DataFrame({"x": rng.normal(size=50), "y": rng.integers(2, size=50)})
    model = bambi.Model("y ~ x", table, family="bernoulli", link=link)
    null = preparation.read({"x": 0}, model, preparation.Options())[2]
    data, far = null.likelihood.on(), LocalMaximum(np.full(2, 40.0), 0.0)
    found = supremum(data, null.region, rng, Supremum(0.0, [far], 0.0, 50, 1, 1))
    expected = stats.bernoulli.logpmf(table.y, table.y.mean()).sum()
    assert found.log_likelihood == pytest.approx(expected)


@pytest.mark.parametrize("version", ["0.16.0", "0.22.0", "1.17.0"])
def test_an_unknown_release_is_refused(table, version, monkeypatch):
    monkeypatch.setattr(bambi, "__version__", version)
    with pytest.raises(pu.UnsupportedModelError, match=f"Bambi {version} is installed"):
        pu.fit_mle(bambi.Model("y ~ x", table))
