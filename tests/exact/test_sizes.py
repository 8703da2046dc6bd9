"""An exact test spends nearly all of α, so its size and its supremum are checked closely."""

import itertools

import numpy as np
import pymc as pm
import pytest
from exact_nulls import (
    NULLS,
    Tester,
    X,
    change_point,
    is_within_level,
    logistic,
    meta_analysis,
    poisson,
    unequal_groups,
)
from helpers import mixture_model, normal_model
from scipy import special, stats

import pymc_universal as pu

ALPHA = 0.05


@pytest.mark.parametrize("build", NULLS)
def test_no_member_has_a_higher_p_value(build, rng):
    null = build()
    tester = Tester({"b": 0}, null.model)
    for seed, member in enumerate(null.members * 2):
        chosen = tester.chosen(null.draw(rng, **member), seed)
        assert null.method in chosen.method
        found = chosen.run(0.0)
        for other in null.members:
            assert found.at(tester.natural(other)) <= found.value


def with_effect(build, rng, *arguments):
    """Return a null's tester and its result on outcomes that lie near the edge of rejection."""
    null = build(*arguments)
    tester = Tester({"b": 0}, null.model)
    results = (tester(null.draw(rng, **null.members[0])) for _ in range(200))
    return tester, next(each for each in results if each.value < 0.25)


@pytest.mark.parametrize(
    ("build", "arguments", "grid"),
    [
        (logistic, [False], {"a": np.linspace(-4, 2, 121)}),
        (poisson, [False], {"a": np.linspace(-1.5, 1.5, 121)}),
        (logistic, [True], {"a": np.linspace(-2, 2, 21), "c": np.linspace(-2, 2.5, 21)}),
        (meta_analysis, [], {"tau": np.geomspace(0.01, 100, 60)}),
        (unequal_groups, [], {"a": [0], "tau": np.geomspace(0.01, 100, 40), "sigma": [1, 3]}),
    ],
)
def test_the_supremum_is_that_of_brute_force(build, arguments, grid, rng):
    tester, found = with_effect(build, rng, *arguments)
    points = (dict(zip(grid, each, strict=True)) for each in itertools.product(*grid.values()))
    highest = max(found.at(tester.natural(each)) for each in points)
    assert highest <= found.value < 1.15 * highest


@pytest.mark.parametrize(
    ("seed", "a", "c"),
    [
        (0, -0.08, [-0.79, -0.95, 0.79]),
        (8, -0.7, [-0.38, -0.61, 1.57]),
        (22, -0.23, [0.49, -0.89, 0.65]),
    ],
)
def test_the_supremum_holds_the_peak_of_an_influential_row(seed, a, c):
    """At these members an extreme row's rare outcome is likelier. Few random starts lead there."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(60, 4))
    y = rng.binomial(1, special.expit(x @ [0.7, 0.2, -0.2, 0] - 0.5))
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=pm.Normal("a") + x @ pm.Normal("b", shape=4), observed=y)
    result = pu.universal_test({"b[0]": 0}, model=model, robust=False, random_seed=1)
    at_peak = result.p_value_at({"a": a, "b": [0, *c]})
    assert at_peak <= result.p_value < 1.15 * at_peak


def two_by_two(sizes):
    with pm.Model() as model:
        eta = pm.Normal("a", 0, 3) + pm.Normal("b", 0, 3) * np.array([1, 0])
        pm.Binomial("y", n=sizes, logit_p=eta, observed=[1, 1])
    return Tester({"b": 0}, model)


@pytest.mark.long
@pytest.mark.parametrize(
    "sizes",
    [
        (5, 7),
        *(pytest.param(each, marks=pytest.mark.slow) for each in [(9, 13), (15, 15), (10, 40)]),
    ],
)
def test_the_size_and_the_power_of_two_by_two_tables(sizes):
    tester, tables = two_by_two(sizes), np.array(list(np.ndindex(*np.add(sizes, 1))))
    is_rejected = np.array([tester(each).value <= ALPHA for each in tables])
    chances = np.linspace(0, 1, 1001)[:, None, None]
    size = stats.binom.pmf(tables[is_rejected], sizes, chances).prod(axis=2).sum(axis=1).max()
    fisher = sum(stats.fisher_exact([each, sizes - each]).pvalue <= ALPHA for each in tables)
    print(
        f"\n{sizes}: size {size:.4f}; {is_rejected.sum()} rejected, and {fisher} by Fisher's test"
    )
    assert size <= ALPHA
    assert is_rejected.sum() >= 0.95 * fisher


@pytest.mark.long
@pytest.mark.parametrize(
    ("family", "rows", "most"),
    [
        ("logistic", 7, 1),
        pytest.param("logistic", 11, 1, marks=pytest.mark.slow),
        pytest.param("Poisson", 3, 12, marks=pytest.mark.slow),
    ],
)
def test_the_size_of_a_tiny_regression(family, rows, most):
    x = np.sort(X[:rows])
    with pm.Model() as model:
        eta = pm.Normal("a", 0, 3) + pm.Normal("b", 0, 3) * x
        if family == "logistic":
            pm.Bernoulli("y", logit_p=eta, observed=np.arange(rows) % 2)
        else:
            pm.Poisson("y", pm.math.exp(eta), observed=np.arange(rows))
    tester = Tester({"b": 0}, model)
    outcomes = np.array(list(itertools.product(range(most + 1), repeat=rows)))
    p_values = np.array([tester(each).value for each in outcomes])
    if family == "logistic":
        chances = stats.bernoulli.pmf(
            outcomes, special.expit(np.linspace(-6, 6, 241))[:, None, None]
        )
    else:
        chances = stats.poisson.pmf(outcomes, np.linspace(0.02, 4, 200)[:, None, None])
    # Outcomes beyond the list count as rejections.
    sizes = {level: 1 - chances.prod(axis=2) @ (p_values > level) for level in (0.05, 0.2, 0.5)}
    print(
        f"\n{family}, {rows} rows:", {level: each.max().round(4) for level, each in sizes.items()}
    )
    assert all(each.max() <= level for level, each in sizes.items())
    assert sizes[0.5].max() > 0.2


#: Each way of getting a tail has at least 4,000 data sets in all.
COUNTS = {"student": 2000, "negative_binomial": 2000, "change_point": 4000}


@pytest.mark.slow
@pytest.mark.parametrize("build", NULLS)
def test_the_size_at_hard_members(build, rng):
    """The search is run wherever the truth's own p-value leaves any room for a rejection."""
    null = build()
    tester = Tester({"b": 0}, null.model)
    count = COUNTS.get(build.__name__, 1000)
    for member in null.members:
        truth, p_values = tester.natural(member), np.ones((count, 2))
        for seed in range(count):
            test = tester.chosen(null.draw(rng, **member), seed).test
            if hasattr(test, "entry"):
                tails = test.entry.tails
                if tails.p_value_at(truth, int(np.sign(tails.estimate)) or 1, 2) > 3 * ALPHA:
                    continue
            found = test.run(0.0)
            p_values[seed] = found.at(truth), found.value
        at_truth, whole = (p_values <= ALPHA).sum(axis=0)
        print(f"\n{build.__name__} {member}: of {count}, {whole} rejected; {at_truth} at the truth")
        assert (p_values[:, 0] <= p_values[:, 1]).all()
        assert is_within_level(at_truth, count)


@pytest.mark.slow
def test_the_size_of_one_component_against_two(rng):
    """The data sets share their draws in sets of 400, which makes the count vary twice as much."""
    y = rng.normal(size=40)
    tester = Tester(normal_model(y), mixture_model(y, 2))
    count = 0
    for seed in range(10):
        designs = {}
        for _ in range(400):
            chosen = tester.chosen(rng.normal(1e3, 1e-2, 40), seed)
            assert "standardised residuals" in chosen.method
            count += chosen.test.sharing(designs).run(0.0).value <= ALPHA
    print(f"\nOne component against two: of 4000, {count} rejected")
    assert is_within_level(count / 2, 2000)


def effect_ratio(ours, theirs):
    """Turn two powers into a ratio of the effects needed, as for a Normal statistic."""
    needed = stats.norm.isf(ALPHA)
    print(f"\npower {np.mean(ours):.3f}, and {np.mean(theirs):.3f} by the bootstrap")
    return (needed + stats.norm.ppf(np.mean(theirs))) / (needed + stats.norm.ppf(np.mean(ours)))


@pytest.mark.slow
def test_a_change_point_has_the_bootstraps_power(rng):
    tester, time = Tester({"b": 0}, change_point().model), np.arange(30)
    sets = rng.normal(size=(20_500, 30))
    sets[:500] += 1.45 * (time > 17)
    statistics = [stats.ttest_ind(sets[:, :k], sets[:, k:], axis=1).statistic for k in range(2, 29)]
    largest = np.abs(statistics).max(axis=0)
    ours = [tester(y, seed).value <= ALPHA for seed, y in enumerate(sets[:500])]
    assert effect_ratio(ours, largest[:500] > np.quantile(largest[500:], 1 - ALPHA)) < 1.1


@pytest.mark.slow
def test_a_variance_of_zero_has_the_bootstraps_power(rng):
    group = np.repeat(np.arange(12), rng.integers(2, 12, 12))
    with pm.Model() as model:
        mean = pm.Normal("a") + pm.Normal("u", 0, pm.HalfNormal("tau"), shape=12)[group]
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=rng.normal(size=len(group)))
    sets = rng.normal(size=(22_000, len(group)))
    sets[:2000] += rng.normal(0, 0.6, (2000, 12))[:, group]
    values, axes = np.linalg.eigh(1.0 * (group[:, None] == group))
    rotated, ones, logs = sets @ axes, axes.sum(axis=0), []
    for weights in 1 / (1 + np.r_[0, np.geomspace(1e-3, 30, 80)][:, None] * values):
        squares = rotated**2 @ weights - (rotated @ (weights * ones)) ** 2 / (weights @ ones**2)
        logs.append(np.log(weights).sum() - len(group) * np.log(squares))
    ratios = np.max(logs, axis=0) - logs[0]
    tester = Tester({"tau": 0}, model)
    ours = [tester(y).value <= ALPHA for y in sets[:2000]]
    assert effect_ratio(ours, ratios[:2000] > np.quantile(ratios[2000:], 1 - ALPHA)) < 1.1


@pytest.mark.slow
def test_two_components_have_the_bootstraps_power(rng):
    y = rng.normal(size=70)
    one, two = normal_model(y), mixture_model(y, 2)
    simulated = pu.monte_carlo_lrt(one, model=two, draws=1999, random_seed=0).simulated
    tester, designs, ours, theirs = Tester(one, two), [{} for _ in range(5)], [], []
    for number in range(500):
        y = rng.normal(rng.choice([-1.5, 1.5], 70))
        test = tester.chosen(y, number % 5).test.sharing(designs[number % 5])
        ours.append(test.run(0.0).value <= ALPHA)
        theirs.append(test._statistic(0, test.null.whitened(y)) > np.quantile(simulated, 1 - ALPHA))
    assert effect_ratio(ours, theirs) < 1.1


@pytest.mark.slow
@pytest.mark.parametrize("name", ["first - second", "first / second"])
def test_the_coverage_of_two_proportions(name):
    sizes = 7, 12
    with pm.Model() as model:
        chances = pm.math.stack([pm.Beta("first", 1, 1), pm.Beta("second", 1, 1)])
        pm.Binomial("y", n=sizes, p=chances, observed=[1, 1])
    tester, tables = Tester({name: 0.5}, model), np.array(list(np.ndindex(8, 13)))
    tails = [tester.chosen(each).test.entry.tails for each in tables]
    lower, upper = np.array([[each.end(ALPHA, side) for each in tails] for side in (1, -1)])
    grid = np.array(list(itertools.product(np.linspace(0.005, 0.995, 150), repeat=2)))
    truths = (np.subtract if "-" in name else np.divide)(*grid.T)[:, None]
    weights = stats.binom.pmf(tables, sizes, grid[:, None]).prod(axis=2)
    coverage = np.sum(weights * ((lower <= truths) & (truths <= upper)), axis=1)
    print(f"\n{name}: the least coverage is {coverage.min():.4f}")
    assert coverage.min() >= 1 - ALPHA
