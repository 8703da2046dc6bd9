"""The infimum is found, each batch's numerator owes nothing to it, and the mean is at most 1."""

import itertools

import numpy as np
import pymc as pm
import pytest
from nulls import NULLS
from scipy import optimize, stats

import pymc_universal as pu
from pymc_universal._model.prepare import preparation
from pymc_universal._model.prepare.comparison import Comparison
from pymc_universal._universal import plan, ratio
from pymc_universal._universal.moving import MovingTest

MOVING = "numerators that move with the null"


@pytest.fixture(autouse=True)
def at_any_size(monkeypatch):
    """Small samples, which get the split test by default, are the hardest case for the search."""
    monkeypatch.setattr(plan, "MIN_UNITS", 0)


def gaps(name, n, scales, seed):
    """Return log e, and log e at the truth, for null data at each scale."""
    with pm.Model() as model:
        null, draw = NULLS[name](n)
    rng, found = np.random.default_rng(seed), []
    for scale in scales:
        data, truth = draw(rng, scale)
        pm.set_data(data, model=model)
        result = pu.universal_test(
            null, model=model, method="e_value", random_seed=rng, progressbar=False
        )
        assert result.method == MOVING
        found.append((result.log_e_value, result.log_e_value_at(truth)))
    return np.transpose(found)


@pytest.mark.parametrize("name", NULLS)
def test_the_e_value_is_never_above_that_at_the_truth(name):
    reported, at_truth = gaps(name, 40, [1e-3, 1e3], seed=0)
    assert np.isfinite(reported).all()
    assert (reported <= at_truth + 1e-6).all()


@pytest.mark.slow
@pytest.mark.parametrize("n", [20, 100])
@pytest.mark.parametrize("name", NULLS)
def test_the_same_over_many_data_sets(name, n, request):
    if (name, n) == ("volatility", 20):
        reason = "On so few rows, a fit past a prior's bound may have no peak, and is refused."
        request.applymarker(pytest.mark.xfail(raises=pu.NullFitError, reason=reason))
    reported, at_truth = gaps(name, n, np.geomspace(1e-4, 1e4, 80), seed=1)
    print(name, n, (reported - at_truth).max(), np.exp(at_truth).mean(), reported.max())
    assert (reported <= at_truth + 1e-6).all()
    assert (reported >= np.log(20)).mean() <= 0.05


@pytest.mark.parametrize("n", [16, 120])
def test_the_infimum_over_one_nuisance_parameter(rng, n):
    x = rng.normal(size=n)
    with pm.Model():
        rate = pm.math.exp(pm.Normal("a") + pm.Normal("b") * x)
        pm.Poisson("y", rate, observed=rng.poisson(np.exp(1 + 2 * x / np.sqrt(n))))
        result = pu.universal_test({"b": 0}, method="e_value", random_seed=0)
    grid = np.linspace(-2, 4, 601)
    lowest = min(result.log_e_value_at({"a": a}) for a in grid)
    assert lowest - 0.01 < result.log_e_value <= lowest


@pytest.mark.parametrize("n", [16, 120])
def test_the_infimum_over_two_nuisance_parameters(rng, n):
    x = rng.normal(size=n)
    with pm.Model():
        mean = pm.Normal("a") + pm.Normal("b") * x
        y = 4 * x / np.sqrt(n) + rng.standard_t(4, n)
        pm.StudentT("y", nu=4, mu=mean, sigma=pm.HalfNormal("s", 2), observed=y)
        result = pu.universal_test({"b": 0}, method="e_value", random_seed=0)

    def log_e(point):
        return result.log_e_value_at({"a": point[0], "s": np.exp(point[1])})

    _, lowest, *_ = optimize.brute(log_e, [(-2, 2), (-1.5, 1.5)], Ns=25, full_output=True)
    assert lowest - 0.01 < result.log_e_value <= lowest + 1e-6


@pytest.mark.parametrize(
    "name",
    ["logistic", "student", "censored_weibull", "a_factor", "a_boundary", "random_intercepts"],
)
def test_a_batch_is_scored_at_a_point_that_no_later_outcome_moves(rng, name):
    with pm.Model() as model:
        null, draw = NULLS[name](60)
    data, other = draw(rng, 1)[0], draw(rng, 1)[0]["y_data"]

    def offsets(y):
        pm.set_data(data | {"y_data": y}, model=model)
        test = MovingTest.of(
            Comparison.of(*preparation.read(null, model, preparation.Options())), 0
        )
        path = test.paths(0)
        return path, np.array([term.offsets for term in test._terms([path])])

    path, before = offsets(data["y_data"])
    for k, past in enumerate(path.past_units[:2]):
        after = offsets(np.where(np.isin(np.arange(60), past), data["y_data"], other))[1]
        np.testing.assert_array_equal(after[:, : k + 1], before[:, : k + 1])
        assert not np.array_equal(after[:, k + 1], before[:, k + 1])


@pytest.mark.long
def test_the_mean_at_the_truth_is_one_by_enumeration(monkeypatch):
    monkeypatch.setattr(ratio.InverseEValue, "pruned", lambda self, z: self)  # That only lowers it.
    n = 8
    with pm.Model() as model:
        eta = pm.Normal("a", 0, 1.5) + pm.Normal("b", 0, 1.5) * np.linspace(-1, 1, n)
        pm.Bernoulli("y", logit_p=eta, observed=pm.Data("y_data", np.zeros(n, int)))
    grid = np.linspace(-3, 3, 7)
    whole, pointwise = np.zeros((2, len(grid)))
    for y in map(np.array, itertools.product([0, 1], repeat=n)):
        pm.set_data({"y_data": y}, model=model)
        result = pu.universal_test(
            {"b": 0}, model=model, method="e_value", random_seed=0, progressbar=False
        )
        assert result.method == MOVING
        chance = stats.bernoulli.pmf(y[:, None], 1 / (1 + np.exp(-grid))).prod(axis=0)
        whole += chance * result.e_value
        pointwise += chance * np.exp([result.log_e_value_at({"a": a}) for a in grid])
    assert (whole <= pointwise).all()
    np.testing.assert_allclose(pointwise, 1, rtol=1e-9)


def test_no_covariate_that_may_hold_an_outcome_is_read_ahead(rng):
    x, counts = rng.uniform(1, 2, 40), rng.poisson(2, 40)

    def reads_ahead(observe):
        with pm.Model() as model:
            observe(pm.math.exp(pm.Normal("a") + pm.Normal("b") * x))
        comparison = Comparison.of(*preparation.read({"b": 0}, model, preparation.Options()))
        return MovingTest.of(comparison, 0).paths.draw is not None

    def with_x(rate):
        return pm.Poisson("y", rate, observed=counts), pm.Normal("x", pm.Normal("m"), observed=x)

    assert reads_ahead(lambda rate: pm.Poisson("y", rate, observed=counts))
    assert not reads_ahead(lambda rate: pm.Poisson("y", rate * x**2, observed=counts))
    assert not reads_ahead(
        lambda rate: pm.Censored("y", pm.Poisson.dist(rate), None, 9, observed=counts)
    )
    assert not reads_ahead(with_x)


def test_a_failed_search_gives_a_lower_e_value(rng, monkeypatch):
    with pm.Model() as model:
        null, draw = NULLS["poisson"](60)
    pm.set_data(draw(rng, 1)[0], model=model)
    searched = pu.universal_test(null, model=model, random_seed=0)
    monkeypatch.setattr(ratio.InfimumStarts, "explore", lambda *arguments: False)
    failed = pu.universal_test(null, model=model, random_seed=0)
    assert -np.inf < failed.log_e_value < searched.log_e_value
