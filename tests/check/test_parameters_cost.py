"""The terms with which a check avoids paying for the model's parameters."""

import numpy as np
import pymc as pm
import pytest
from helpers import known_scale, normal_model
from scipy import integrate, optimize, special, stats

import pymc_universal as pu
from pymc_universal._check import invariant, moving, tilts
from pymc_universal._check.residuals import Residuals
from pymc_universal._invariant.regression import LinearNull, span

SEED = {"random_seed": 0, "progressbar": False}
FAMILIES = [family[1:] for families in invariant.SHAPES.values() for family in families]


def regression(observe, x, y):
    with pm.Model() as model:
        eta = pm.Normal("a", 0, 5) + pm.Data("x", x) @ pm.Normal("b", 0, 5, shape=x.shape[1])
        observe(eta, pm.Data("y_data", y))
    return model


def normal(eta, y):
    pm.Normal("y", eta, pm.HalfNormal("sigma", 5), observed=y)


def poisson(eta, y):
    pm.Poisson("y", pm.math.exp(eta), observed=y)


@pytest.mark.parametrize(("shape", "count"), FAMILIES)
def test_each_shape_is_a_density(rng, shape, count):
    for settings in rng.normal(size=(5, count)):
        mass = integrate.quad(lambda t, s=settings: np.exp(shape(t, *s)), -np.inf, np.inf)[0]
        assert mass == pytest.approx(1, abs=1e-6)


@pytest.mark.parametrize("scaled", [True, False])
def test_a_bayes_factor_matches_its_closed_form(rng, scaled):
    null = LinearNull(np.zeros(30), np.ones(30), span(rng.normal(size=(30, 3))), scaled)
    columns = 0.4 * rng.normal(size=(30, 2))
    residuals = null.residuals(rng.normal(columns @ [1, -1]))
    factor = invariant._BayesFactor(null, residuals, columns, columns[:, :0], invariant._normal, 0)
    estimate = special.logsumexp([factor.estimate(rng) for _ in range(20)], b=1 / 20)
    assert estimate == pytest.approx(invariant._against_trend(null, residuals, columns), abs=0.02)


def test_the_factor_for_heavy_tails_matches_quadrature(rng):
    y = rng.standard_t(2, 15)
    null = LinearNull(np.zeros(15), np.ones(15), span(np.ones((15, 1))), True)
    y, nothing = (y - y.mean()) / y.std(), np.zeros((15, 0))
    factor = invariant._BayesFactor(
        null, null.residuals(y), nothing, nothing, invariant._student, 1
    )
    mu, log_sd = np.meshgrid(np.linspace(-2, 2, 161), np.linspace(-3, 2, 101))

    def marginal(law):
        t = (y - mu[..., None]) / np.exp(log_sd)[..., None]
        return special.logsumexp(law.logpdf(t).sum(axis=-1) - 15 * log_sd)

    nodes, weights = special.roots_hermitenorm(15)
    logs = [marginal(stats.t(np.exp(1.6 + 0.8 * node))) for node in nodes]
    expected = special.logsumexp(logs, b=weights / weights.sum()) - marginal(stats.norm)
    estimate = special.logsumexp([factor.estimate(rng) for _ in range(100)], b=1 / 100)
    assert estimate == pytest.approx(expected, abs=0.05)


def test_twenty_coefficients_do_not_hide_heavy_tails(rng):
    x = rng.normal(size=(250, 19))
    model = regression(
        normal, x, x.sum(axis=1) + stats.t.ppf(rng.permutation(250) / 250 + 0.002, 3)
    )
    check, split = (pu.check_model(model, method=m, splits=4, **SEED) for m in ("auto", "split"))
    assert check.failed[0] == "shape: tails"
    assert not split.reject
    assert split.method is None
    assert sum(check.weights.values()) == pytest.approx(1)
    assert "invariant" in repr(check)


def test_a_known_scale_is_checked_too(rng):
    check = pu.check_model(known_scale(rng.normal(0, 1.6, 80)), splits=2, **SEED)
    assert "invariant" in check.method
    assert check.reject


@pytest.fixture
def searches(monkeypatch):
    """Search in every check, and record each ratio with its infimum."""
    found, search = [], moving.supremum

    def recording(ratio, *arguments):
        fit = search(ratio, *arguments)
        found.append((ratio, -fit.log_likelihood))
        return fit

    monkeypatch.setattr(moving, "supremum", recording)
    monkeypatch.setattr(moving, "NO_EVIDENCE", -np.inf)
    return found


def test_a_moving_check_finds_what_the_splits_miss(rng):
    x = rng.normal(size=(400, 11))
    y = stats.nbinom.ppf(rng.permutation(400) / 400 + 0.001, 6, 6 / (6 + np.exp(1 + x[:, 0] / 3)))
    model = regression(poisson, x, y.astype(int))
    check, split = (pu.check_model(model, method=m, **SEED) for m in ("auto", "split"))
    assert check.failed[0] == "dispersion"
    assert check.log_e_value > split.log_e_value + 4
    assert check.maximum == "searched"


def test_the_infimum_matches_brute_force(rng, searches):
    x = rng.normal(size=(100, 1))
    pu.check_model(regression(poisson, x, rng.negative_binomial(5, 0.6, 100)), splits=8, **SEED)
    ratio, lowest = searches[0]
    ranges = [(0, 2.5), (-1, 1)]
    brute = optimize.brute(lambda z: -ratio(z)[0], ranges, Ns=15, full_output=True)[1]
    assert brute - 0.01 < lowest <= brute + 1e-6


def test_the_moving_terms_have_a_mean_of_at_most_one(rng, searches):
    """One row of D0 is summed over every outcome that it might have had."""
    x = rng.normal(size=(60, 1))
    pu.check_model(regression(poisson, x, rng.negative_binomial(2, 0.5, 60)), splits=2, **SEED)
    ratio, z = searches[0][0], np.array([0.4, -0.2])
    term = ratio.tilt_terms[0]
    row, outcome, mean = term.d0[0][:1], ratio.rows.outcomes[0], 0
    law, standing = stats.poisson(np.exp(z[0] + z[1] * x[row[0], 0])), stats.poisson(2)
    for y in range(25):
        rows = ratio.rows.likelihood.with_values(np.full(len(outcome), y)).on()
        features = None if term.features is None else term.features[:1]
        one = moving.TiltTerm([row], [standing.logpmf([y])], 0, row, term.tilt, features, 0)
        predicted = moving._predicted(ratio.tables, rows, z[None])
        with np.errstate(all="ignore"):
            mean += law.pmf(y) * np.exp(one.log_ratios(predicted, 1))
    np.testing.assert_allclose(mean, 1, atol=1e-4)


@pytest.mark.parametrize("runs", [3, pytest.param(150, marks=pytest.mark.slow)])
def test_the_infimum_is_never_above_the_value_at_the_truth(rng, searches, runs):
    model = regression(poisson, np.zeros((60, 2)), np.zeros(60, int))
    for unit in np.geomspace(1e-3, 1e3, runs):
        x, truth = unit * rng.normal(size=(60, 2)), np.array([1, 0.4 / unit, -0.2 / unit])
        y = rng.poisson(np.exp(truth[0] + x @ truth[1:]))
        pm.set_data({"x": x, "y_data": y}, model=model)
        searches.clear()
        pu.check_model(model, splits=4, **SEED)
        assert searches
        assert all(lowest <= -ratio(truth)[0] + 1e-6 for ratio, lowest in searches)


@pytest.mark.slow
def test_each_invariant_e_value_has_a_mean_of_one(rng):
    model, logs = normal_model(np.zeros(12)), []
    for _ in range(1500):
        pm.set_data({"y_data": rng.normal(5, 3, 12)}, model=model)
        logs.append(pu.check_model(model, splits=1, random_seed=rng, progressbar=False).log_e_value)
    mean, error = np.exp(logs).mean(), stats.sem(np.exp(logs))
    print(f"{mean:.2f} ± {error:.2f}")
    assert 0.6 < mean < 1 + 2 * error


def test_weighted_draws_stand_for_the_prior(rng):
    sample = tilts.Sample(Residuals.of(rng.random(3), np.zeros(3)))
    drawn = tilts.draws("level", sample, False, np.zeros(0), 20_000, rng)
    locations = np.array([tilt.coefficients[0] for tilt, _ in drawn])
    mass = np.mean(np.exp([weight for _, weight in drawn]) * (np.abs(locations) < 0.5))
    assert mass == pytest.approx(2 * stats.norm.cdf(0.5 / tilts.PRIOR_SCALE) - 1, abs=0.03)


def test_splits_that_are_skipped_count_as_nothing(rng, monkeypatch):
    x = rng.normal(size=(200, 16))
    with pm.Model() as model:
        pm.Poisson("y", pm.math.exp(x @ pm.Normal("b", shape=16)), observed=rng.poisson(1, 200))
    stopped = pu.check_model(model, random_seed=0)
    monkeypatch.setattr("pymc_universal._check.running.HOPELESS", {})
    whole = pu.check_model(model, random_seed=0)
    assert (len(stopped.splits), len(stopped.estimates), len(whole.splits)) == (8, 8, 32)
    np.testing.assert_allclose(stopped.log_e_values, whole.log_e_values[:8])
    assert all(stopped.directions[name] <= value for name, value in whole.directions.items())
    shares = np.exp(list(stopped.directions.values()))
    assert shares.mean() == pytest.approx(0.4 * np.exp(stopped.log_e_values).sum() / 32)
