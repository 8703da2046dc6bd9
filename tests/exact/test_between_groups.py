"""A cluster trial of counts is tested by simulating its groups."""

import itertools

import bambi
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from exact_nulls import Tester, is_within_level
from helpers import assert_inverts_the_test
from numpy.testing import assert_allclose
from scipy import special, stats

import pymc_universal as pu
from pymc_universal._exact.regression.search import Point

SEED = {"random_seed": 1, "progressbar": False}
BETWEEN = "simulating the groups"


class Trial:
    """Some of the groups are treated. A covariate `c` may vary within them."""

    def __init__(self, sizes, n_treated, is_poisson=False, has_covariate=False, b=0):
        self.group = np.repeat(np.arange(len(sizes)), sizes)
        self.arm, self.is_poisson, self.b = 1.0 * (self.group < n_treated), is_poisson, b
        self.x = (np.sin(np.arange(len(self.arm)) ** 2) + self.arm / 2) * has_covariate
        with pm.Model() as self.model:
            effects = pm.Normal("u", 0, pm.HalfNormal("tau"), shape=len(sizes))
            eta = pm.Normal("a") + pm.Normal("b") * self.arm + effects[self.group]
            if has_covariate:
                eta += pm.Normal("c") * self.x
            y = pm.Data("outcomes", np.arange(len(self.arm)) % 2)
            if is_poisson:
                pm.Poisson("y", pm.math.exp(eta), observed=y)
            else:
                pm.Bernoulli("y", logit_p=eta, observed=y)
        self.tester = Tester({"b": b}, self.model)

    def draw(self, rng, a, tau, c=0, shift=0, size=()):
        effects = rng.normal(0, tau, (*size, self.group[-1] + 1))[..., self.group]
        eta = a + (self.b + shift) * self.arm + c * self.x + effects
        return rng.poisson(np.exp(eta)) if self.is_poisson else rng.binomial(1, special.expit(eta))


SIZES = [40, 8, 15, 25, 6, 12, 30, 10]


@pytest.fixture(scope="module", params=[False, True])
def trial(request):
    return Trial(SIZES, 3, is_poisson=request.param, has_covariate=True)


def test_large_counts_have_the_t_interval_of_their_logs(rng):
    arm = np.arange(10) % 2
    y = rng.poisson(np.exp(9 + 0.5 * arm + rng.normal(0, 0.3, 10)))
    with pm.Model():
        logs = pm.Normal("logs", pm.Normal("a", 9) + pm.Normal("b") * arm, pm.HalfNormal("tau"))
        pm.Poisson("y", pm.math.exp(logs), observed=y)
        found = pu.confidence_set("b", robust=False, **SEED)
    assert BETWEEN in found.method
    low, high = stats.ttest_ind(*np.log([y[arm == 1], y[arm == 0]])).confidence_interval()
    assert low - 0.1 * (high - low) < found.interval("b")[0] < low
    assert high < found.interval("b")[1] < high + 0.1 * (high - low)


def test_the_likelihood_is_the_integral_over_each_intercept(trial, rng):
    y, nodes = trial.draw(rng, -0.5, 0.7, 0.4), np.linspace(-8, 8, 801)[:, None]
    centre = trial.tester.chosen(y).test.entry.tails.centre
    eta = 0.2 - 0.3 * trial.x + 1.4 * nodes
    logs = (
        stats.poisson.logpmf(y, np.exp(eta)) if trial.is_poisson else y * eta - np.logaddexp(0, eta)
    )
    by_group = logs @ np.eye(8)[trial.group] + stats.norm.logpdf(nodes)
    expected = special.logsumexp(by_group, axis=0, b=0.02).sum()
    natural = trial.tester.natural({"a": 0.2, "c": -0.3, "tau": 1.4})
    assert centre.model.log_likelihood(natural)[0] <= expected + 1e-9
    assert expected - 1e-9 <= centre.member(natural).log_likelihood < expected + 0.05


@pytest.mark.parametrize("tau", [0, 0.6, 3])
def test_the_weighted_tail_is_that_of_plain_simulation(trial, tau, rng):
    member = {"a": -0.5, "c": 0.4, "tau": tau}
    tails = trial.tester.chosen(trial.draw(rng, **member)).test.entry.tails
    model = tails.centre.model
    point = Point(tails, -1, model.coordinates.at(trial.tester.natural(member)))
    y = trial.draw(rng, **member, size=(10_000,))[:, model.sources].astype(float)
    plain = -tails._z_scores(y, point)
    weighted = tails._simulated(point, -1, np.quantile(plain, 0.96), 6000)
    assert weighted.weights.mean() == pytest.approx(1, abs=0.08)
    assert weighted.tail == pytest.approx(0.04, abs=0.008)


@pytest.mark.long
@pytest.mark.parametrize("is_poisson", [False, True])
def test_the_supremum_is_that_of_brute_force(is_poisson, rng):
    trial = Trial(SIZES, 3, is_poisson)
    results = (trial.tester(trial.draw(rng, -0.5, 0.4, shift=1.2)) for _ in range(50))
    found = next(each for each in results if each.value < 0.2)
    grid = itertools.product(np.linspace(-2, 2, 9), [0, *np.geomspace(0.15, 10, 9)])
    highest = max(found.at(trial.tester.natural({"a": a, "tau": tau})) for a, tau in grid)
    assert highest <= found.value < 1.6 * highest


@pytest.mark.parametrize(
    ("y", "are_few"), [([9, 9, 12, 20, 9, 25], False), ([0, 3, 0, 1, 1, 0], True)]
)
def test_few_events_need_the_e_value_too(y, are_few):
    with pm.Model() as model:
        means = pm.Normal("a") + pm.Normal("b") * (np.arange(6) % 2)
        pm.Binomial("y", n=40, logit_p=pm.Normal("u", means, pm.HalfNormal("tau")), observed=y)
    assert Tester({"b": 0}, model).chosen(np.array(y)).needs_e_value == are_few


def test_an_arm_with_no_events_has_a_finite_end(rng):
    trial = Trial([30] * 12, 6)
    pm.set_data({"outcomes": trial.draw(rng, -0.5, 0.2) * (trial.arm == 0)}, trial.model)
    low, high = pu.confidence_set("b", model=trial.model, **SEED).interval("b")
    assert low == -np.inf
    assert -5 < high < -1


@pytest.mark.long
def test_a_set_inverts_its_test_however_the_trial_is_written(rng):
    trial = Trial(SIZES, 4, has_covariate=True)
    y = trial.draw(rng, -0.5, 0.5, 0.4, shift=1)
    table = pd.DataFrame({"y": y, "b": trial.arm, "x": trial.x, "site": trial.group.astype(str)})
    formula = bambi.Model("y ~ b + x + (1 | site)", table, family="bernoulli")
    with pm.Model() as by_precision:
        means = pm.Normal("a") + pm.Normal("b") * (np.arange(8) < 4)
        sites = pm.Normal("sites", means, tau=pm.Gamma("precision", 1, 1))
        pm.Bernoulli("y", logit_p=sites[trial.group] + pm.Normal("c") * trial.x, observed=y)
    found = [assert_inverts_the_test("b", model=each, **SEED) for each in (formula, by_precision)]
    assert all(BETWEEN in each.method for each in found)
    first, second = (each.interval("b") for each in found)
    assert_allclose(first, second, atol=0.08 * np.ptp(first))


@pytest.mark.parametrize("form", ["slopes", "scale by arm", "nested", "heavy tails"])
def test_other_effects_are_not_drawn_as_intercepts(form, rng):
    group = np.arange(120) // 10
    arm, y = group % 2, rng.integers(2, size=120)
    with pm.Model() as model:
        tau, z = pm.HalfNormal("tau"), pm.Normal("z", shape=12)
        if form == "slopes":
            effects = tau * z[group] * np.sin(np.arange(120))
        elif form == "scale by arm":
            effects = tau * (1 + arm) * z[group]
        elif form == "nested":
            effects = tau * (z[group] + pm.Normal("w", shape=3)[group // 4])
        else:
            effects = tau * pm.StudentT("t", nu=3, shape=12)[group]
        pm.Bernoulli("y", logit_p=pm.Normal("a") + pm.Normal("b") * arm + effects, observed=y)
    chosen = Tester({"b": 0}, model).chosen(y)
    assert chosen is None or BETWEEN not in chosen.method


def test_larger_groups_widen_the_interval(rng):
    trial = Trial([30] * 32, 16)
    shared = rng.binomial(1, special.expit(rng.normal(0, 1, (8, 1, 1)) + np.zeros((8, 4, 30))))
    pm.set_data({"outcomes": shared.ravel()}, trial.model)
    plain, by_region = (
        pu.confidence_set("b", model=trial.model, groups=groups, **SEED).interval("b")
        for groups in (None, trial.group // 4)
    )
    assert np.ptp(by_region) > 1.5 * np.ptp(plain)


@pytest.mark.long
def test_a_risk_difference_has_nearly_the_interval_of_the_groups_shares(rng):
    arm = np.arange(16) % 2
    y = rng.binomial(50, special.expit(rng.normal(-0.5 + 0.6 * arm, 0.4)))
    with pm.Model():
        a, b = pm.Normal("a"), pm.Normal("b")
        pm.Deterministic("gap", pm.math.sigmoid(a + b) - pm.math.sigmoid(a))
        logits = pm.Normal("logits", a + b * arm, pm.HalfNormal("tau"))
        pm.Binomial("y", n=50, logit_p=logits, observed=y)
        found = pu.confidence_set("gap", robust=False, **SEED)
        test = pu.universal_test({"gap": (end := found.interval("gap")[1])}, robust=False, **SEED)
    assert BETWEEN in found.method
    classical = stats.ttest_ind(y[1::2] / 50, y[::2] / 50).confidence_interval()
    assert_allclose(found.interval("gap"), classical, atol=0.25 * np.ptp(classical))
    for chance, tau in itertools.product(np.linspace(0.1, 0.55, 6), (0.1, 0.5, 1.2)):
        a, other = special.logit([chance, chance + end])
        assert test.p_value_at({"a": a, "b": other - a, "tau": tau}) <= test.p_value


def test_the_heaviest_tail_may_lie_below_the_fitted_scale():
    trial = Trial(SIZES, 3)
    events = np.array([7, 6, 4, 0, 0, 0, 1, 0])
    y = np.concatenate([np.arange(size) < count for size, count in zip(SIZES, events, strict=True)])
    members = list(itertools.product((-0.5, 0), (1, 1.5)))
    for seed in range(5):
        found = trial.tester.chosen(1 * y, seed).test.run(0.0)
        highest = max(found.at(trial.tester.natural({"a": a, "tau": tau})) for a, tau in members)
        assert highest <= found.value < 1.6 * highest


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "member"),
    [
        ((SIZES, 3), {"a": -1, "tau": 1.5}),
        (([50, 20, 10, 5, 40, 15], 2, True), {"a": -1, "tau": 1}),
        (([4] * 30, 8, False, True, 1.5), {"a": -1.5, "c": 1, "tau": 1}),
        ((SIZES, 3, True, True, -1), {"a": 0, "c": 0.5, "tau": 0.3}),
    ],
)
def test_the_size_at_hard_members(arguments, member, rng):
    trial, p_values = Trial(*arguments), np.ones((1000, 2))
    truth = trial.tester.natural(member)
    for seed in range(len(p_values)):
        test = trial.tester.chosen(trial.draw(rng, **member), seed).test
        tails = test.entry.tails
        observed = tails.observed(Point(tails, 1, tails.centre.model.coordinates.at(truth)))
        if abs(observed) > 1.5:
            found = test.run(0.0)
            p_values[seed] = found.at(truth), found.value
    at_truth, whole = (p_values <= 0.05).sum(axis=0)
    print(f"\n{member}: of 1000, {whole} rejected; {at_truth} at the truth")
    assert (p_values[:, 0] <= p_values[:, 1]).all()
    assert is_within_level(at_truth, len(p_values))
