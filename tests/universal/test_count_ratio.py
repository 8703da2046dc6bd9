"""The closed form of a count regression's e-value, against the compiled likelihood's."""

import bambi
import numpy as np
import pandas as pd
import pymc as pm
import pytest

import pymc_universal as pu
from pymc_universal._universal import moving
from pymc_universal._universal.count_ratio import InverseOfCounts, inverse_e_value
from pymc_universal._universal.ratio import InverseEValue

X = np.c_[np.ones(120), np.random.default_rng(0).normal(size=(120, 2))]


def logistic(rng):
    pm.Bernoulli("y", logit_p=X @ pm.Normal("b", shape=3), observed=rng.binomial(1, 0.4, 120))


def with_missing_rows(rng):
    y = np.ma.masked_array(rng.binomial(1, 0.4, 120), np.arange(120) % 7 == 0)
    with pytest.warns(pm.exceptions.ImputationWarning):
        pm.Bernoulli("y", logit_p=X @ pm.Normal("b", shape=3), observed=y)


def few_rows_of_many_trials(rng):
    chance = pm.math.sigmoid(X[:12] @ pm.Normal("b", shape=3))
    pm.Binomial("y", np.arange(30, 42), chance, observed=rng.binomial(30, 0.4, 12))


def with_exposure(rng):
    exposure = rng.uniform(1, 50, 120)
    rate = exposure * pm.math.exp(X @ pm.Normal("b", shape=3))
    pm.Poisson("y", rate, observed=rng.poisson(exposure))


def ratios_in(monkeypatch, null, model):
    """Run a test, and return the e-value that it searched, in both forms."""
    made = []

    def recorded(*arguments):
        made.append((inverse_e_value(*arguments), InverseEValue.of(*arguments)))
        return made[-1][0]

    monkeypatch.setattr(moving, "inverse_e_value", recorded)
    pu.universal_test(null, model=model, random_seed=0)
    return made[0]


@pytest.mark.parametrize(
    "write", [logistic, with_missing_rows, few_rows_of_many_trials, with_exposure]
)
def test_values_slopes_and_curvature_agree(write, rng, monkeypatch):
    with pm.Model() as model:
        write(rng)
    closed, plain = ratios_in(monkeypatch, {"b[1]": 0.1}, model)
    assert isinstance(closed, InverseOfCounts)
    fixed, steps = np.array([np.nan, 0.1, np.nan]), 1e-6 * rng.normal(size=(3, 3))
    for z in 0.3 * rng.normal(size=(5, 3)):
        for ours, theirs in [
            (closed.fix(fixed), plain.fix(fixed)),
            (closed.fix(fixed).pruned(z), plain.fix(fixed).pruned(z)),
        ]:
            (value, gradient), expected = ours(z), theirs(z)
            assert value == pytest.approx(expected[0], abs=1e-7)
            np.testing.assert_allclose(gradient, expected[1], atol=1e-7)
            changes = [each.nearby(z, steps)[1] - gradient for each in (ours, theirs)]
            np.testing.assert_allclose(*changes, atol=2e-3 * np.abs(changes).max())


def test_an_overflowing_mean_is_left_to_the_compiled_likelihood(rng, monkeypatch):
    with pm.Model() as model:
        logistic(rng)
    closed, plain = ratios_in(monkeypatch, {"b[1]": 0}, model)
    z = np.array([0.0, 0.0, 900.0])
    assert closed(z)[0] == pytest.approx(plain(z)[0])
    assert np.isfinite(closed(z)[0])


def test_a_bambi_model_has_the_closed_form(rng, monkeypatch):
    frame = pd.DataFrame({"y": rng.poisson(2, 120), "x": 5 + X[:, 1], "g": [*"abc"] * 40})
    model = bambi.Model("y ~ x + g", frame, family="poisson")
    closed, plain = ratios_in(monkeypatch, {"g": 0}, model)
    z = 0.1 * rng.normal(size=4)
    assert isinstance(closed, InverseOfCounts)
    assert closed(z)[0] == pytest.approx(plain(z)[0], abs=1e-7)
