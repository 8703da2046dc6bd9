"""KLinf against primal solutions, and the tests of a mean against exact recursions."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special, stats

import pymc_universal as pu

UNIT = pu.Bounded(0, 1)
FAMILIES = [
    pu.Bounded(-4, 6),
    pu.MomentBound(1.5, 4),
    pu.SubGaussian(1),
    pu.MomentConstraints([np.square], [4], support=(-4, np.inf)),
]


@given(st.integers(0, 50), st.integers(1, 50), st.floats(1e-6, 1 - 1e-6))
def test_dual_is_the_bernoulli_divergence(ones, zeros, mean):
    x, p = np.repeat([7.0, 3.0], [ones, zeros]), ones / (ones + zeros)
    expected = special.rel_entr([p, 1 - p], [mean, 1 - mean]).sum()
    assert pu.klinf(x, 3 + 4 * mean, family=pu.Bounded(3, 7)) == pytest.approx(expected, abs=1e-8)


def primal(x, mean, moments, bounds, support):
    """Minimise the divergence over masses on the data and on two atoms that are free to move."""

    def solve(atoms):
        def constraints(v):
            points, mass = np.r_[x, v[-2:]], v[:-2]
            return (
                mass.sum() - 1,
                mass @ points - mean,
                *(b - mass @ g(points) for g, b in zip(moments, bounds, strict=True)),
            )

        return optimize.minimize(
            lambda v: -np.log(len(x) * v[: len(x)]).mean(),
            np.r_[np.full(len(x) + 2, 1 / (len(x) + 2)), atoms],
            method="SLSQP",
            bounds=[(1e-9, 1)] * len(x) + [(0, 1)] * 2 + [support] * 2,
            constraints=[
                {"type": "eq", "fun": lambda v: constraints(v)[:2]},
                {"type": "ineq", "fun": lambda v: [1, *constraints(v)[2:]]},
            ],
            options={"ftol": 1e-13, "maxiter": 1000},
        )

    return min(
        r.fun for r in map(solve, np.clip([[-3, 3], [-1, 8], [-8, 1]], *support)) if r.success
    )


@pytest.mark.parametrize("mean", [0.3, 1.6])
@pytest.mark.parametrize(
    ("family", "moments", "bounds", "support"),
    [
        (pu.Bounded(0, 4), [], [], (0, 4)),
        (pu.MomentConstraints([], [], (0, 4)), [], [], (0, 4)),
        (pu.MomentBound(1.5, 3), [lambda x: np.abs(x) ** 1.5], [3], (-1e3, 1e3)),
        (pu.MomentBound(2, 2.8), [np.square], [2.8], (-1e3, 1e3)),
        (pu.MomentConstraints([np.square], [2.8]), [np.square], [2.8], (-1e3, 1e3)),
        (
            pu.MomentConstraints([np.square, np.exp], [3, 6], (-1, 9)),
            [np.square, np.exp],
            [3, 6],
            (-1, 9),
        ),
    ],
)
def test_dual_matches_the_primal(family, moments, bounds, support, mean):
    x = np.array([0.4, 0.7, 0.9, 1.2, 2.0])
    found = pu.closest_null(x, mean, family=family)
    assert found.klinf == pytest.approx(primal(x, mean, moments, bounds, support), abs=1e-4)
    table = found.summary().closest_null
    assert table.sum() == pytest.approx(1, abs=1e-4)
    assert table @ table.index == pytest.approx(mean, abs=1e-4)
    features = np.column_stack(
        [x - mean, *(g(x) - b for g, b in zip(moments, bounds, strict=True))]
    )
    assert np.log1p(features @ found.multipliers).mean() == pytest.approx(found.klinf)


def test_extra_mass_at_an_endpoint():
    found = pu.closest_null([0.8] * 3, 0.2, family=UNIT)
    assert (found.extra_points.item(), found.extra_mass.item()) == pytest.approx((0, 0.75))


def crossing_counts(mean, method, horizon):
    """For each n, the counts of ones at or below which, and at or above which, the test rejects."""
    n = np.arange(1, horizon + 1)
    if method == "klinf":

        def log_e(k):
            divergence = special.rel_entr([k / n, 1 - k / n], [[mean], [1 - mean]]).sum(axis=0)
            # The threshold allows for the chance that Jeffreys' prior gives to n equal outcomes.
            return n * divergence + stats.betabinom.logpmf(n, n, 0.5, 0.5)
    else:

        def log_e(k):
            sides = []
            for side in (1, -1):
                bets = UNIT._bets(side)
                gains = np.log(bets.payoff(side * np.array([1.0, 0.0])))
                totals = bets.log_weights[:, None] + gains @ [k, n - k]
                sides.append(bets.log_wealth(np.vstack([n, totals]), side * mean))
            return np.logaddexp(*sides) - np.log(2)

    x = np.random.default_rng(0).binomial(1, 0.3, horizon)
    path = pu.mean_test(x, mean, family=UNIT, method=method).log_e_values
    np.testing.assert_allclose(path, log_e(np.cumsum(x)), atol=1e-7)
    edges = []
    for rejected, kept in ((-1 + 0 * n, np.ceil(n * mean)), (n + 1, np.floor(n * mean))):
        while (unsettled := np.abs(rejected - kept) > 1).any():
            middle = np.clip((rejected + kept) // 2, 0, n)
            crossed = log_e(middle) >= np.log(20)
            rejected, kept = (
                np.where(unsettled & crossed, middle, rejected),
                np.where(unsettled & ~crossed, middle, kept),
            )
        edges.append(rejected.astype(int))
    return edges


def survival(p, low, high):
    """The exact chance of not having rejected, after each row."""
    alive, left = np.ones(1), []
    for below, above in zip(low, high, strict=True):
        alive = np.convolve(alive, [1 - p, p])[:above]
        alive[: below + 1] = 0
        left.append(alive.sum())
    return np.array(left)


@pytest.mark.parametrize("method", ["mixture", "klinf"])
@pytest.mark.parametrize("mean", [0.001, 0.01, 0.049, 0.2, 0.5, 0.9])
def test_exact_error_rate(mean, method):
    error = 1 - survival(mean, *crossing_counts(mean, method, 10_000))[-1]
    assert 0.002 < error <= 0.05


def test_exact_stopping_time_and_its_plan():
    exact = 1 + survival(0.6, *crossing_counts(0.5, "klinf", 4000)).sum()
    plan = pu.plan_mean_test(stats.bernoulli(0.6), 0.5, family=UNIT, method="klinf", random_seed=0)
    assert plan.lower_bound == pytest.approx(np.log(20) / stats.entropy([0.6, 0.4], [0.5, 0.5]))
    assert plan.expected_stopping_time == pytest.approx(
        exact, abs=3 * stats.sem(plan.stopping_times)
    )


@pytest.mark.parametrize("method", ["mixture", "klinf"])
def test_stopping_time_approaches_the_lower_bound(method):
    options = {"family": UNIT, "method": method, "n_sims": 100, "random_seed": 0}
    plans = [
        pu.plan_mean_test(stats.bernoulli(0.7), 0.5, alpha=a, **options)
        for a in (1e-2, 1e-8, 1e-32)
    ]
    ratios = [plan.expected_stopping_time / plan.lower_bound for plan in plans]
    assert ratios[0] > ratios[1] > ratios[2] > 0.97
    assert ratios[2] < 1.12


@pytest.mark.parametrize("family", FAMILIES, ids=repr)
def test_sequences_are_nested_and_invert_the_one_sided_tests(rng, family):
    x = rng.uniform(-0.5, 2.5, 400)
    found = pu.mean_confidence_sequence(x, family=family)
    assert (np.diff(found.lower) >= 0).all()
    assert (np.diff(found.upper) <= 0).all()
    assert found.lower[-1] < 1 < found.upper[-1] < found.lower[-1] + 1.5
    for end, step, side in ((found.lower[-1], 1e-6, "greater"), (found.upper[-1], -1e-6, "less")):
        assert pu.mean_test(x, end, family=family, alternative=side, alpha=0.025).reject
        assert not pu.mean_test(x, end + step, family=family, alternative=side, alpha=0.025).reject
    np.testing.assert_allclose(
        pu.mean_confidence_sequence(x[:77], family=family).lower, found.lower[:77], atol=1e-6
    )


@pytest.mark.parametrize("family", FAMILIES, ids=repr)
def test_threshold_path_is_klinf_or_a_little_less(rng, family):
    x = rng.uniform(-0.5, 2.5, 400)
    path = pu.mean_test(x, 0.2, family=family, method="klinf").log_e_values
    best = 400 * pu.klinf(x, 0.2, family=family)
    assert 0.95 * best < path[-1] + family._regret(400) <= best
    assert not pu.mean_test(x, 0.2, family=family, method="klinf", alternative="less").reject


@pytest.mark.parametrize("family", [FAMILIES[0], FAMILIES[1], FAMILIES[3]], ids=repr)
def test_no_bet_can_lose_more_than_everything(family):
    x = np.r_[np.linspace(-4, 6, 20001), np.geomspace(1, 1e9, 999), -np.geomspace(1, 1e9, 999)]
    x = x[~family._outside(x)]
    for side in (1, -1):
        assert family._bets(side).payoff(side * x).min() > -1e-9


@pytest.mark.long
def test_coverage_with_infinite_variance(rng):
    law = stats.pareto(1.8)
    family = pu.MomentBound(1.5, 1.8 / 0.3)
    found = [
        pu.mean_confidence_sequence(law.rvs(2000, random_state=rng), family=family)
        for _ in range(200)
    ]
    assert np.mean([each.lower[-1] <= law.mean() <= each.upper[-1] for each in found]) >= 0.95
    assert np.median([each.upper[-1] - each.lower[-1] for each in found]) < 2.5


def test_a_rare_event_gets_a_useful_interval(rng):
    found = pu.mean_confidence_sequence(rng.random(500_000) < 1e-4, family=UNIT)
    assert 4e-5 < found.lower[-1] < 1e-4 < found.upper[-1] < 2.2e-4


@pytest.mark.parametrize("method", ["mixture", "klinf"])
def test_constant_data_and_a_mean_on_an_endpoint(method):
    assert not pu.mean_test([0.3] * 200, 0.3, family=UNIT, method=method).reject
    assert not pu.mean_test([0] * 200, 0, family=UNIT, method=method).reject
    assert pu.mean_test([1, 1, 0.999, 1], 1, family=UNIT, method=method).stopping_time == 3
    assert (pu.klinf([0, 0], 0, family=UNIT), pu.klinf([0, 0.1], 0, family=UNIT)) == (0, np.inf)
    found = pu.mean_confidence_sequence([1] * 200, family=UNIT)
    assert 0.97 < found.lower[-1] < found.upper[-1] == 1


def test_two_arms(rng):
    x, y = rng.binomial(1, 0.5, 900), rng.beta(3, 7, 200)
    result = pu.mean_difference_test(x, y, family=UNIT, alternative="greater")
    assert result.reject

    def product(mean):
        sides = ((x, "greater"), (y, "less"))
        return sum(pu.mean_test(v, mean, family=UNIT, alternative=a).log_e_value for v, a in sides)

    least = optimize.minimize_scalar(product, bounds=(0.01, 0.99), options={"xatol": 1e-8}).fun
    assert least - 1e-5 < result.log_e_value <= least
    found = pu.mean_difference_sequence(x, y, family=UNIT)
    assert 0 < found.lower[-1] < 0.2 < found.upper[-1] < 0.4
    options = {"family": UNIT, "alternative": "greater", "alpha": 0.025}
    assert pu.mean_difference_test(x, y, found.lower[-1] - 1e-7, **options).reject
    assert not pu.mean_difference_test(x, y, found.lower[-1] + 1e-4, **options).reject
    order = rng.permutation(1100) < 900
    shuffled = pu.mean_difference_test(x, y, family=UNIT, alternative="greater", order=order)
    assert shuffled.log_e_value == pytest.approx(result.log_e_value, abs=1e-5)


def test_two_arms_at_the_edges():
    found = pu.mean_difference_sequence(np.ones(300), np.zeros(100), family=UNIT)
    assert 0.9 < found.lower[-1] < found.upper[-1] == 1
    found = pu.mean_difference_sequence(np.zeros(300), np.zeros(300), family=UNIT)
    assert -0.03 < found.lower[-1] < 0 < found.upper[-1] < 0.03


def test_input_as_users_hold_it():
    expected = pu.mean_test(np.array([1.0, 0, 1]), 0.5, family=UNIT).log_e_values
    for x in (
        [True, False, True],
        pd.Series([1, 0, 1], dtype="Int64"),
        pd.Series([1, 0, 1], dtype="boolean"),
        pd.DataFrame({"x": [1, 0, 1]}),
    ):
        np.testing.assert_array_equal(pu.mean_test(x, 0.5, family=UNIT).log_e_values, expected)


@pytest.mark.parametrize(
    ("x", "mean", "family", "message"),
    [
        ([0.5, 1.25], 0.5, UNIT, "1.25 at position 1"),
        (pd.Series([1, 0, None], dtype="Int64"), 0.5, UNIT, "nan at position 2"),
        (np.ma.masked_equal([1, 0], 1), 0.5, UNIT, "nan at position 0"),
        ([], 0.5, UNIT, "empty"),
        ([0.5], 2, UNIT, "outside Bounded"),
        ([0.5], 3, pu.MomentBound(2, 9), "contradicts a mean of 3"),
        ([0.5], 0, pu.MomentConstraints([np.tanh], [1]), "do not bound the mean"),
        ([0.5], 0, "bounded", "`family` must be"),
        (["a"], 0, UNIT, "numbers"),
    ],
)
def test_bad_input(x, mean, family, message):
    for function in (pu.klinf, pu.mean_test):
        with pytest.raises((ValueError, TypeError), match=message):
            function(x, mean, family=family)


def test_unequal_arms_with_a_shared_drift():
    for seed in range(10):
        rng = np.random.default_rng(seed)
        converted, in_x = rng.random(2000) < np.linspace(0.1, 0.6, 2000), rng.random(2000) < 0.9
        whole = pu.mean_difference_test(converted[in_x], converted[~in_x], family=UNIT, order=in_x)
        for seen in (300, 2000):
            x, y = converted[:seen][in_x[:seen]], converted[:seen][~in_x[:seen]]
            result = pu.mean_difference_test(x, y, family=UNIT)
            # However often it is called, each look is one of those in the true order.
            assert result.times.tolist() == [seen]
            assert result.log_e_value == pytest.approx(whole.log_e_values[seen - 1], abs=1e-5)
            assert not result.reject
        found = pu.mean_difference_sequence(x, y, family=UNIT)
        assert found.lower[-1] < 0 < found.upper[-1]
