"""An exact test spends nearly all of α, so its size and its supremum are checked closely."""

import itertools

import numpy as np
import pymc as pm
import pytest
from exact_nulls import NULLS, Tester, X, logistic, meta_analysis, poisson, unequal_groups
from helpers import mixture_model, normal_model
from scipy import special, stats

ALPHA = 0.05


def is_within_level(count, total, level=ALPHA):
    """Allow three standard errors of simulation."""
    return count <= total * level + 3 * np.sqrt(total * level * (1 - level))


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


def two_by_two(sizes):
    with pm.Model() as model:
        eta = pm.Normal("a", 0, 3) + pm.Normal("b", 0, 3) * np.array([1, 0])
        pm.Binomial("y", n=sizes, logit_p=eta, observed=[1, 1])
    return Tester({"b": 0}, model)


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
