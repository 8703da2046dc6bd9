"""A series' predictive density: against closed forms, as a density, and for its power."""

import itertools

import numpy as np
import pymc as pm
import pytest
from helpers import assert_inverts_the_test
from scipy import integrate, stats

import pymc_universal as pu
from pymc_universal._model.prepare import preparation
from pymc_universal._model.prepare.comparison import Comparison
from pymc_universal._universal import paths, predictive

QUIET = {"random_seed": 0, "progressbar": False}


def comparison(null, model):
    return Comparison.of(*preparation.read(null, model, preparation.Options()))


@pytest.mark.parametrize(("centre", "guess"), [(0.8, 1.0), (-6.0, 40.0)])
def test_it_matches_quadrature(centre, guess, rng):
    y = rng.normal(1, 1, 30)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), 1, observed=y)
    rows = comparison({"mu": 0}, model).alternative.on()
    expected = integrate.quad(
        lambda mu: stats.norm.pdf(y, mu).prod() * stats.t.pdf(mu, predictive.DEGREES, centre, 0.5),
        -2,
        4,
        epsabs=0,
    )[0]
    arguments = rows, np.array([centre]), np.array([[0.5]]), np.array([guess]), rng
    found = np.exp([predictive.log_predictive(*arguments) for _ in range(40)])
    assert found.mean() / expected == pytest.approx(1, abs=0.02)


def test_it_sums_to_one_over_the_later_outcomes(rng):
    with pm.Model() as model:
        y = pm.Data("y_data", np.zeros(17, int))
        log_odds = pm.Normal("a", 0, 1.5) + pm.Normal("b", 0, 1.5) * y[:-1]
        pm.Bernoulli("y", logit_p=log_odds, observed=y[1:])
    total = 0.0
    for later in itertools.product([0, 1], repeat=6):
        pm.set_data({"y_data": [0, 1, 1, 0, 0, 1, 0, 1, 1, 0, 1, *later]}, model=model)
        found = comparison({"b": 0}, model)
        batch_of = np.repeat([0, 1, 2], [10, 3, 3])
        path = paths.follow(found.alternative, found.model.alternative.prior(), None, batch_of, rng)
        _, averaged = path.forecasts
        total += np.exp(averaged.log_density)
    assert total == pytest.approx(1, abs=0.04)


def late_step(rng):
    is_after, counts = np.arange(150) > 90, np.zeros(151, int)
    for t, step in enumerate(0.3 * is_after):
        counts[t + 1] = rng.poisson(np.exp(1 + 0.4 * np.log1p(counts[t]) + step))
    with pm.Model() as model:
        log_rate = pm.Normal("a", 0, 5) + pm.Normal("r") * np.log1p(counts[:-1])
        pm.Poisson("y", pm.math.exp(log_rate + pm.Normal("step") * is_after), observed=counts[1:])
    return model


def test_a_late_step_in_a_series_of_counts_has_a_narrower_set(monkeypatch, rng):
    models = [late_step(rng) for _ in range(6)]
    assert_inverts_the_test("step", model=models[0], **QUIET)

    def widths():
        sets = (pu.confidence_set("step", model=model, **QUIET) for model in models)
        return np.array([np.ptp(each.interval("step")) for each in sets])

    averaged = widths()
    monkeypatch.setattr(paths, "MAX_AVERAGED", 0)
    assert np.mean(averaged / widths()) < 0.95
