"""What PyMC can evaluate is evaluated, and what it cannot is explained."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import pymc_universal as pu

X, Y = np.random.default_rng(0).normal(size=(2, 40))
NULL = {"b": 0}
CALLS = {
    "check_model": lambda model: pu.check_model(model),
    "compare": lambda model: pu.compare({"changed": model, "plain": regression()}),
    "confidence_band": lambda model: pu.confidence_band({"x": X[:3]}, model=model),
    "confidence_sequence": lambda model: pu.confidence_sequence("b", model=model),
    "confidence_set": lambda model: pu.confidence_set("b", model=model),
    "contrast": lambda model: pu.confidence_set("a - b", model=model),
    "entry": lambda model: pu.universal_test({"u[0]": 0}, model=model),
    "equivalence_test": lambda model: pu.equivalence_test("b", -1, 1, model=model),
    "fit_mle": lambda model: pu.fit_mle(model),
    "invariant_test": lambda model: pu.invariant_test(NULL, model=model),
    "monte_carlo_lrt": lambda model: pu.monte_carlo_lrt(NULL, model=model),
    "prediction_set": lambda model: pu.prediction_set({"x": X[:3]}, model=model),
    "second model": lambda model: pu.split_lrt(model, model=regression()),
    "select_model": lambda model: pu.select_model({"changed": model, "plain": regression()}),
    "sequential_lrt": lambda model: pu.sequential_lrt(NULL, model=model),
    "simulate_power": lambda model: pu.simulate_power(
        NULL, model=model, truth={"a": 0, "b": 1, "s": 1, "u": [0, 0]}
    ),
    "split_lrt": lambda model: pu.split_lrt(NULL, model=model),
    "summary": lambda model: pu.summary(model),
    "universal_test": lambda model: pu.universal_test(NULL, model=model),
}


def regression(resizable=True):
    with pm.Model() as model:
        x, y = pm.Data("x", X), pm.Data("y_data", Y)
        effects = pm.Normal("u", shape=2)[pm.Data("group", np.arange(40) % 2)]
        mean = pm.Normal("a") + pm.Normal("b") * x + effects
        pm.Normal("y", mean, pm.HalfNormal("s"), observed=y, shape=x.shape if resizable else None)
    return model


@pytest.mark.parametrize("name", CALLS)
def test_every_function_names_the_arrays(name):
    model = regression()
    pm.set_data({"x": X[:20], "group": np.zeros(20, int)}, model=model)
    with pytest.raises(pu.UnsupportedModelError, match=r"x \(20,\).*y_data \(40,\).*set_data"):
        CALLS[name](model)


CHANGES = {
    "one row": {"x": X[:1], "group": [0]},
    "more rows": {"x": np.tile(X, 2), "group": np.zeros(80, int)},
    "no rows": {"x": X[:0], "group": np.zeros(0, int)},
    "one covariate": {"x": X[:7]},
    "the outcomes": {"y_data": Y[:7]},
    "a new group": {"group": np.arange(40) % 3},
}


@pytest.mark.parametrize("resizable", [True, False])
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_after_a_call_and_its_remedy(change, resizable):
    model = regression(resizable)
    before = pu.fit_mle(model).log_likelihood
    old = {name: model[name].get_value() for name in CHANGES[change]}
    pm.set_data(CHANGES[change], model=model)
    with pytest.raises(pu.UnsupportedModelError, match="do not fit each other"):
        pu.fit_mle(model)
    pm.set_data(old, model=model)
    assert pu.fit_mle(model).log_likelihood == before


T = np.arange(1, 41)
POWERS = {
    "data": (lambda: pm.Data("t", T) ** -1, T == 1),
    "constant": (lambda: pt.as_tensor(T) ** -2, T == 1),
    "exponent": (lambda: 2 ** pm.Data("t", 3 - T), np.floor(2.0 ** (3 - T))),
    "signs": (lambda: (-1) ** -pm.Data("t", T), (-1.0) ** T),
    "reciprocal": (lambda: 1 / pm.Data("t", T) ** 2, 1 / T**2),
    "real exponent": (lambda: pm.Data("t", T) ** -2.0, 1 / T**2),
}


@pytest.mark.parametrize("name", POWERS)
def test_an_integer_to_a_negative_power_is_what_pymc_makes_it(name):
    build, x = POWERS[name]
    with pm.Model():
        pm.Normal("y", pm.Normal("b") * build(), observed=Y)
        found = pu.fit_mle().log_likelihood
    slope = x @ Y / (1.0 * x @ x)
    assert found == pytest.approx(stats.norm.logpdf(Y, slope * x).sum())
