"""Given the totals of its groups, a mixed logistic or Poisson model has no effects left."""

import itertools

import bambi
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from exact_nulls import Tester, is_within_level
from helpers import assert_inverts_the_test
from scipy import special, stats
from statsmodels.discrete.conditional_models import ConditionalLogit

import pymc_universal as pu
from pymc_universal._exact.mixed.totals import GivenTotals, Groups, WeightedTotal
from pymc_universal._exact.regression.search import Point

SEED = {"random_seed": 1, "progressbar": False}
GIVEN = "given the total of each group"


class Counts:
    """A slope `b` beside random intercepts. The counts are Poisson if there are no trials."""

    def __init__(self, group, x, others=(), trials=1):
        self.group, self.x, self.trials = group, x, trials
        self.others = np.reshape(others, (-1, len(x))).T
        with pm.Model() as self.model:
            effects = pm.Normal("u", 0, pm.HalfNormal("tau"), shape=int(group.max()) + 1)
            eta = pm.Normal("a") + pm.Normal("b") * x + effects[group]
            if len(others):
                eta += self.others @ pm.Normal("c", shape=len(others))
            y = np.arange(len(x)) % 2
            if trials is None:
                pm.Poisson("y", pm.math.exp(eta), observed=y)
            else:
                pm.Binomial("y", n=trials, logit_p=eta, observed=y)
        self.tester = Tester({"b": 0}, self.model)

    def draw(self, rng, a, tau, c=(), b=0):
        eta = a + b * self.x + self.others @ c + rng.normal(0, tau, len(self.x))[self.group]
        if self.trials is None:
            return rng.poisson(np.exp(eta))
        return rng.binomial(self.trials, special.expit(eta))


def skewed(n_groups, size, n_others, trials=1, is_binary=False):
    """A skewed covariate, which goes with the others."""
    rng = np.random.default_rng(0)
    others = rng.normal(size=(n_others, n_groups * size))
    x = np.exp(rng.normal(size=n_groups * size) / 2) + others.sum(axis=0) / 2
    group = np.repeat(np.arange(n_groups), size)
    return Counts(group, 1.0 * (x > 1.3) if is_binary else x, others, trials)


@pytest.mark.parametrize("is_poisson", [False, True])
def test_the_law_is_that_of_enumeration(is_poisson, rng):
    labels, trials = np.array([0, 0, 0, 1, 1]), np.array([1, 3, 2, 150, 90])
    totals, eta, design = np.array([3, 70]), rng.normal(size=5), rng.normal(size=(5, 2))
    ways = itertools.product(range(4), range(4), range(71))
    y = np.array([[i, j, 3 - i - j, k, 70 - k] for i, j, k in ways])
    if is_poisson:
        chances = stats.poisson.pmf(y, trials * np.exp(eta)).prod(axis=1)
    else:
        chances = stats.binom.pmf(y, trials, special.expit(eta)).prod(axis=1)
    chances /= chances.sum()
    law = GivenTotals(Groups(labels, trials, totals, is_poisson), eta + 30 * labels)
    scores, matrix = (y - chances @ y) @ design, rng.normal(size=(2, 2))
    np.testing.assert_allclose(law.means, chances @ y, rtol=1e-8)
    covariance = scores.T * chances @ scores
    np.testing.assert_allclose(law.covariances(design).sum(axis=0), covariance, rtol=1e-7)
    third = chances * np.sum(scores @ matrix * scores, axis=1) @ scores
    np.testing.assert_allclose(law.third_moments(design, matrix), third, rtol=1e-6)
    values = scores[:, 0] / np.sqrt(covariance[0, 0])
    statistic = WeightedTotal(law, design[:, 0] / np.sqrt(covariance[0, 0]))
    for target in (1, 2, 3.5):
        t = values[np.abs(values - target).argmin()]
        assert chances[values >= t].sum() <= statistic.tail(t)
        assert statistic.tail(t) <= 1.02 * chances[values >= t - 0.06].sum()


def test_every_group_is_centred(rng):
    groups = Groups(np.arange(120_000) // 6, np.ones(120_000), rng.integers(1, 6, 20_000), False)
    chances = special.expit(groups.centred(rng.normal(0, 4, 120_000)))
    np.testing.assert_allclose(groups.sum(chances), groups.totals, atol=0.01)


def test_a_treatment_alone_has_the_exact_test_of_stratified_tables():
    trials, y = np.array([9, 12, 20, 7, 15, 15]), np.array([2, 7, 9, 5, 1, 4])
    counts = Counts(np.repeat([0, 1, 2], 2), np.tile([0.0, 1], 3), trials=trials)
    law = np.ones(1)
    for n, events in zip(trials.reshape(3, 2), y.reshape(3, 2), strict=True):
        law = np.convolve(law, stats.hypergeom.pmf(np.arange(21), n.sum(), events.sum(), n[1]))
    expected = 2 * law[y[1::2].sum() :].sum()
    assert expected <= counts.tester(y).value < 1.015 * expected


@pytest.mark.parametrize("trials", [1, pytest.param(None, marks=pytest.mark.slow)])
def test_the_supremum_is_that_of_brute_force(trials, rng):
    counts = skewed(8, 5, 1, trials)
    draws = (counts.draw(rng, -1, 1, [0.7], b=0.7) for _ in range(50))
    y = next(each for each in draws if 0.01 < counts.tester(each).value < 0.3)
    found = counts.tester(y)
    members = ({"a": 3, "tau": 2, "c": [c]} for c in np.linspace(-3, 4, 30))
    highest = max(found.at(counts.tester.natural(each)) for each in members)
    assert highest <= found.value < 1.25 * highest


def test_the_gradient_of_the_search(rng):
    counts = skewed(6, 5, 2, trials=3)
    tails = counts.tester.chosen(counts.draw(rng, 0, 1, [1, 0])).test.entry.tails
    x = tails.centre.x - 0.5
    moved = [[Point(tails, 1, x + step).score.z for step in h * np.eye(3)] for h in (1e-4, -1e-4)]
    np.testing.assert_allclose(Point(tails, 1, x).z_gradient, np.subtract(*moved) / 2e-4, atol=1e-3)


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": np.arange(160) % 16, "x": rng.normal(size=160)})
    data = data.assign(z=rng.normal(size=160), w=rng.normal(size=16)[data.g])
    return data.assign(y=rng.binomial(1, special.expit(data.x / 2 + data.w)))


def test_an_interval_is_near_that_of_conditional_logistic_regression(data):
    model = bambi.Model("y ~ x + z + w + (1 | g)", data, family="bernoulli")
    found = pu.confidence_set("x", model=model, robust=False, **SEED)
    classical = ConditionalLogit(data.y, data[["x", "z"]], groups=data.g).fit().conf_int().loc["x"]
    assert GIVEN in found.method
    np.testing.assert_allclose(found.interval("x"), classical, atol=0.08)
    for end in found.interval("x"):
        assert 0.048 < Tester({"x": end}, model)(data.y.to_numpy(), seed=1).value <= 0.05


@pytest.mark.parametrize(
    "predictor",
    [
        lambda d, b, u: (b + u) * d.x.values,
        lambda d, b, u: b * d.x.values + u * pm.math.exp(pm.Normal("k") * d.z.values),
        lambda d, b, u: b * d.x.values + u + pm.math.exp(pm.Normal("k") * d.z.values),
        lambda d, b, u: b * pm.math.exp(pm.Normal("k") * d.x.values) + u,
    ],
)
def test_what_the_totals_do_not_remove_falls_back_on_the_e_value(data, predictor):
    with pm.Model() as model:
        effects = pm.Normal("u", 0, pm.HalfNormal("tau"), shape=16)[data.g.values]
        pm.Bernoulli("y", logit_p=predictor(data, pm.Normal("b"), effects), observed=data.y)
    assert Tester({"b": 0}, model).chosen(data.y.to_numpy()) is None


@pytest.mark.parametrize("share", [0, 0.1])
def test_a_contrast_that_is_mostly_between_groups_is_not_conditioned(data, share):
    with pm.Model() as model:
        effects = pm.Normal("u", 0, pm.HalfNormal("tau"), shape=16)[data.g.values]
        column = (data.w + share * data.x).values
        pm.Bernoulli("y", logit_p=pm.Normal("b") * column + effects, observed=data.y)
    assert "simulating the groups" in Tester({"b": 0}, model).chosen(data.y.to_numpy()).method


def test_rows_that_end_at_their_event_need_the_e_value_too():
    time = np.concatenate([np.arange(1.0, 3 + each % 4) for each in range(20)])
    counts = Counts(np.cumsum(time == 1) - 1, time)
    chosen = counts.tester.chosen(1 * (np.roll(time, -1) == 1))
    assert GIVEN in chosen.method
    assert chosen.run(0.0).value == 1


def test_groups_with_no_variation_reject_nothing():
    counts = skewed(6, 4, 1)
    assert counts.tester(counts.group % 2).value == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("design", "member", "count"),
    [
        ((12, 6, 2), {"a": -1.5, "tau": 1.5, "c": [1.5, -0.5]}, 4000),
        ((10, 4, 1, None), {"a": 0, "tau": 1, "c": [0.8]}, 2000),
        ((6, 5, 1, 200, True), {"a": -1, "tau": 3, "c": [1]}, 1000),
        ((20, 5, 0), {"a": -1, "tau": 0.1}, 1000),
    ],
)
def test_the_size_at_hard_members(design, member, count, rng):
    """A p-value is at least the truth's own, which is checked for the first 30 that are small."""
    counts, p_values, searched = skewed(*design), np.ones(count), []
    truth = counts.tester.natural(member)
    for seed in range(count):
        test = counts.tester.chosen(counts.draw(rng, **member), seed).test
        tails = test.entry.tails
        x = tails.centre.model.coordinates.at(tails.centre.model.equivalent(truth))
        # The confining e-value is slow, and is far from rejecting unless the fit is much likelier.
        gap = tails.centre.peak[1].log_likelihood - Point(tails, 1, x).log_likelihood
        side = 1 if Point(tails, 1, x).score.observed > 0 else -1
        if gap > 4 or Point(tails, side, x).score.tail(False) < 0.03:
            p_values[seed] = min(tails.p_value_at(truth, side, 2) for side in (1, -1))
            if len(searched) < 30:
                searched.append(test.run(0.0).value / min(p_values[seed], 1))
    rejected = np.sum(p_values <= 0.05)
    print(f"\n{design}, {member}: {rejected} of {count} rejected at the truth")
    assert min(searched) > 1 - 1e-6
    assert is_within_level(rejected, count)


@pytest.mark.long
def test_crossed_effects_have_the_interval_of_a_constant_for_each_item(rng):
    subject, item = np.divmod(np.arange(40 * 8), 8)
    data = pd.DataFrame({"subject": subject, "item": item, "x": (subject + item) % 2})
    eta = data.x + rng.normal(size=40)[subject] + rng.normal(0, 0.7, 8)[item]
    data["y"] = rng.binomial(1, special.expit(eta - 0.5))
    model = bambi.Model("y ~ x + (1 | subject) + (1 | item)", data, family="bernoulli")
    columns = np.c_[data.x, item[:, None] == np.arange(1, 8)]
    low, high = ConditionalLogit(data.y.to_numpy(), columns, groups=subject).fit().conf_int()[0]
    found = assert_inverts_the_test("x", model=model, **SEED)
    lower, upper = found.interval("x")
    assert lower < low < high < upper
    assert upper - lower < 1.3 * (high - low)
    assert "1|item" in found.report.maximised[0]
