"""Means whose terms can change places: a set must hold the values of every arrangement."""

import numpy as np
import pymc as pm
import pytest
from helpers import assert_inverts_the_test
from scipy.special import logsumexp

import pymc_universal as pu
from pymc_universal._model.analysis.structure import nonlinear_in
from pymc_universal._model.prepare.rewriting import read_model

X = np.linspace(0.2, 12, 100)


@pytest.fixture(scope="module")
def two_exponentials():
    with pm.Model() as model:
        a = pm.Normal("a", 0, 10, shape=2)
        fast, slow = pm.LogNormal("fast"), pm.LogNormal("slow", 2)
        mean = a[0] * pm.math.exp(-X / fast) + a[1] * pm.math.exp(-X / slow)
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=pm.Data("data", X))
    return model


def profile(time, y, rows):
    """The highest log-likelihood with one time constant fixed, over a grid of the other."""
    designs = (np.exp(-X[rows, None] / [time, other]) for other in np.geomspace(0.02, 1e4, 500))
    least = min(((y[rows] - d @ np.linalg.lstsq(d, y[rows])[0]) ** 2).sum() for d in designs)
    return -len(rows) / 2 * (np.log(2 * np.pi * least / len(rows)) + 1)


@pytest.mark.long
@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 12))]
)
def test_a_set_agrees_with_brute_force(two_exponentials, seed):
    y = np.random.default_rng(seed).normal(4 * np.exp(-X / 1.5) - 6 * np.exp(-X / 9), 0.2)
    pm.set_data({"data": y}, model=two_exponentials)
    sets = pu.confidence_set("slow", model=two_exponentials, splits=3, random_seed=seed)
    pieces = sets.pieces("slow")["slow"]
    for time in (1, 1.5, 3, 5, 9):
        denominators = [profile(time, y, np.asarray(d0)) for d0 in sets.splits]
        exact = logsumexp(sets.log_numerators - denominators) - np.log(3)
        assert sets.log_e_value({"slow": time}) < exact + 1e-3
        assert exact > np.log(20) or any(low <= time <= high for low, high in pieces)


@pytest.mark.long
def test_the_default_set_holds_both_rates_of_an_oral_dose():
    """Absorption and elimination swap, if the volume changes with them."""
    y = np.random.default_rng(0).normal(5.6 * (np.exp(-0.15 * X) - np.exp(-1.4 * X)), 0.2)
    with pm.Model():
        ka, ke, volume = pm.LogNormal("ka", 0.5), pm.LogNormal("ke", -2), pm.LogNormal("volume")
        mean = 10 * ka / (volume * (ka - ke)) * (pm.math.exp(-ke * X) - pm.math.exp(-ka * X))
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=y)
        first, second = pu.confidence_set("ka", random_seed=0).pieces("ka")["ka"]
    assert first[0] < 0.15 < first[1] < second[0] < 1.4 < second[1]


def test_only_nonlinear_terms_are_taken_to_bend(two_exponentials):
    assert nonlinear_in(read_model(two_exponentials).compiled().model_graph) == {"fast", "slow"}
    with pm.Model() as model:
        mean = pm.math.exp(pm.Normal("a") + pm.Normal("b") * X)
        pm.StudentT("y", nu=4, mu=mean, sigma=pm.HalfNormal("sigma"), observed=X)
    assert not nonlinear_in(read_model(model).compiled().model_graph)


def test_an_ordinal_regression_does_not_bend():
    with pm.Model() as model:
        cuts = pm.Normal("cuts", [-1, 1], transform=pm.distributions.transforms.ordered)
        pm.OrderedLogistic("y", pm.Normal("b") * X, cuts, observed=np.arange(100) % 3)
    assert not nonlinear_in(read_model(model).compiled().model_graph)


@pytest.mark.parametrize("seed", range(4))
def test_a_piece_is_found_however_many_standard_errors_away(seed):
    y = np.random.default_rng(seed).normal(4, 1e-4, 50)
    with pm.Model():
        pm.Normal("y", pm.Normal("root", 1, 3) ** 2, 1e-4, observed=y)
        first, second = pu.confidence_set("root", splits=4, random_seed=seed).pieces("root")["root"]
    assert -2.001 < first[0] < -2 < first[1] < 0 < second[0] < 2 < second[1] < 2.001


@pytest.mark.long
def test_a_piece_is_found_where_two_signs_must_change_together():
    y = np.random.default_rng(0).normal(1 + 2 * np.sin(0.3 * X), 1e-3)
    with pm.Model():
        height, rate = pm.Normal("height", 1, 3), pm.Normal("rate", 0.3)
        pm.Normal("y", pm.Normal("level") + height * pm.math.sin(rate * X), 1e-3, observed=y)
        pieces = pu.confidence_set("height", splits=4, random_seed=0).pieces("height")["height"]
    assert all(any(low < truth < high for low, high in pieces) for truth in (-2, 2))


@pytest.mark.slow
def test_a_loading_is_followed_to_each_rotation_that_its_null_allows():
    rng = np.random.default_rng(list(b"factor_analysis"))
    table = rng.normal(rng.normal(size=(10, 2)) @ rng.normal(size=(2, 250)), 0.7)
    with pm.Model() as model:
        mean = pm.Normal("loadings", shape=(10, 2)) @ pm.Normal("factors", shape=(2, 250))
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=table)
    assert_inverts_the_test("loadings[3, 0]", model=model, random_seed=1)
