"""The interval for a constant shift, against enumeration and against the test that it inverts."""

import itertools
import pickle

import bambi
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import statsmodels.api as sm
from scipy import stats

import pymc_universal as pu


def linear(t, y, x=0.0, law=lambda mean, scale: pm.Normal.dist(mean, scale)):
    with pm.Model() as model:
        mean = pm.Normal("arm", 0, 1e3, shape=len(set(t)))[pm.Data("t", t)]
        if np.ndim(x):
            mean = mean + pm.Normal("c", 0, 1e3) * x
        model.register_rv(law(mean, pm.HalfNormal("s", 1e3)), "y", observed=pm.Data("seen", y))
    return model


def by_enumeration(t, y, assignments, alpha):
    """Invert the difference of means. Each assignment ties with the real one at two shifts."""
    signs, real = 2 * assignments - 1, 2 * t - 1
    with np.errstate(all="ignore"):
        ties = np.concatenate([(signs + s * real) @ y / ((signs + s * real) @ t) for s in (1, -1)])
    ties = ties[np.isfinite(ties)]
    adjusted = y - ties[:, None] * t
    p_values = (np.abs(adjusted @ signs.T) >= np.abs(adjusted @ real)[:, None] - 1e-9).mean(axis=1)
    return ties[p_values > alpha].min(), ties[p_values > alpha].max()


@pytest.mark.parametrize("design", ["complete", "pairs", "clusters", "three arms"])
def test_against_full_enumeration(design, rng):
    size = 16 if design == "pairs" else 10
    t = np.arange(size) % 2
    y = rng.exponential(size=size) + 1.5 * t
    every = np.array([a for a in itertools.product((0, 1), repeat=size) if sum(a) == size // 2])
    model, options, alpha = linear(t, y), {}, 0.05
    if design == "pairs":
        every = every[(every[:, ::2] != every[:, 1::2]).all(axis=1)]
        options = {"strata": np.arange(size) // 2}
    elif design == "clusters":
        noise = rng.normal(size=size)
        model = linear(np.tile(t, 2), np.r_[y + noise, y - noise])
        options = {"groups": np.tile(np.arange(size), 2)}
    elif design == "three arms":
        model, alpha = linear(np.r_[t, [2] * 4], np.r_[y, rng.normal(40, 9, 4)]), 0.025
    found = pu.randomization_test("t", model=model, random_seed=0, **options).interval(1)
    np.testing.assert_allclose(found, by_enumeration(t, y, every, alpha), atol=1e-4)


@pytest.mark.parametrize("design", ["complete", "strata", "coins", "few coins", "adaptive"])
def test_the_ends_are_where_the_test_changes_its_decision(design, rng):
    size = 9 if design == "few coins" else 80
    x = rng.normal(size=size)
    chance = np.where(x > 0, 0.6, 0.4)
    t = (rng.random(size) < chance).astype(int)
    y = 20 * x + 0.5 * t + rng.standard_t(3, size)
    options = {"complete": {}, "strata": {"strata": x > 0}}.get(
        design, {"propensity": chance, "adaptive": design == "adaptive"}
    )
    model = linear(t, y, x)

    def test(shift):
        model.set_data("seen", y - shift * t)
        return pu.randomization_test("t", model=model, random_seed=3, alpha=0.1, **options)

    result = test(0)
    model.set_data("seen", 0 * y)  # The result keeps the data that it had.
    lower, upper = result.interval()
    assert result.reject == (not lower <= 0 <= upper)
    nudge = 1e-3 * (upper - lower)
    shifts = (lower - nudge, lower + nudge, upper - nudge, upper + nudge)
    assert [test(shift).reject for shift in shifts] == [True, False, False, True]


def bandit(rng, size, shifts):
    """Favour whichever arm has done best so far. Return the arms, outcomes and propensities."""
    t, y, chances = np.zeros(size, int), rng.standard_t(5, size), np.zeros((size, 3))
    for row in range(size):
        means = np.bincount(t[:row], y[:row], 3) / (1 + np.bincount(t[:row], minlength=3))
        chances[row] = 0.25 + 0.25 * (np.arange(3) == means.argmax())
        t[row] = rng.choice(3, p=chances[row])
        y[row] += shifts[t[row]]
    return t, y, dict(enumerate(chances.T))


@pytest.mark.slow
def test_three_adaptive_arms_give_the_projection_of_the_joint_test(rng):
    t, y, propensity = bandit(rng, 90, [0, 2, -3])
    model = linear(t, y)

    def test(shifts):
        model.set_data("seen", y - np.array(shifts)[t])
        return pu.randomization_test("t", model=model, propensity=propensity, random_seed=0)

    lower, upper = test([0, 0, 0]).interval(1)
    assert 0 < lower < 2 < upper
    nudge = 0.02 * (upper - lower)
    other = y[t == 2].mean() - y[t == 0].mean() + np.linspace(-0.7, 0.7, 8) + 0.2
    assert all(test([0, upper + nudge, each]).reject for each in other)
    assert not all(test([0, upper - nudge, each]).reject for each in other)


def test_zero_leaves_the_interval_at_the_p_value(rng):
    t = rng.permutation(60) % 2
    result = pu.randomization_test("t", model=linear(t, rng.normal(0.5 * t)), random_seed=0)
    lower, upper = result.interval(alpha=result.p_value)
    assert not lower <= 0 <= upper
    lower, upper = result.interval(alpha=result.p_value - 1e-4)
    assert lower <= 0 <= upper


def test_bambi_is_as_narrow_as_the_t_interval_and_is_saved(rng, tmp_path):
    data = pd.DataFrame({"x": rng.normal(size=200), "arm": rng.permutation(["<a>", "b"] * 100)})
    data["y"] = rng.normal(1e4 + 300 * data.x + 40 * (data.arm == "b"), 100)
    result = pu.randomization_test("arm", model=bambi.Model("y ~ arm + x", data), random_seed=0)
    result.save(tmp_path / "test.nc")
    classical = sm.formula.ols("y ~ arm + x", data).fit().conf_int().iloc[1].to_numpy()
    lower, upper = result.interval()
    np.testing.assert_allclose([lower, upper], classical, atol=0.05 * np.ptp(classical))
    assert result.interval(control="b") == (-upper, -lower)
    loaded = pu.load(tmp_path / "test.nc")
    assert loaded.interval("b") == (lower, upper)
    with pytest.raises(ValueError, match=r"not saved.*random_seed=0"):
        loaded.interval(alpha=0.1)
    assert pickle.loads(pickle.dumps(result)).interval(alpha=0.1)[0] > lower
    with pytest.raises(ValueError, match="the arms are <a>, b"):
        result.interval("c")


def test_a_small_arm_is_not_taken_for_outliers(rng):
    t = (rng.permutation(150) < 25).astype(int)
    model = linear(
        t, 60 * t + rng.standard_t(2, 150), law=lambda m, s: pm.StudentT.dist(2, mu=m, sigma=s)
    )
    result = pu.randomization_test("t", model=model, draws=199, random_seed=0)
    lower, upper = result.interval()
    assert result.reject and 58 < lower < upper < 62


def test_only_the_outcomes_that_the_treatment_bears_on_are_shifted(rng):
    t = np.arange(10) % 2
    y = rng.normal(size=(10, 2)) + 3 * np.outer(t, [0, 1])
    with pm.Model():
        mean = pm.Normal("a", 0, 1e3, shape=2) + pm.Normal("b", 0, 1e3) * pm.Data("t", t)[
            :, None
        ] * [0, 1]
        pm.Normal("y", mean, 1, observed=y)
        found = pu.randomization_test("t").interval()
    np.testing.assert_allclose(
        found, pu.randomization_test("t", model=linear(t, y[:, 1])).interval(), atol=1e-4
    )


def test_too_few_assignments_and_an_effect_that_is_not_constant(rng):
    t = np.arange(6) % 2
    assert pu.randomization_test("t", model=linear(t, rng.normal(t))).interval() == (
        -np.inf,
        np.inf,
    )
    data = pd.DataFrame({"x": rng.normal(size=100), "t": np.arange(100) % 2})
    data["y"] = rng.normal(3 * data.x * data.t)
    result = pu.randomization_test("t", model=bambi.Model("y ~ t * x", data), draws=99)
    with pytest.warns(UserWarning, match="differs between units"):
        assert np.isnan(result.interval()).all()


@pytest.mark.parametrize(
    ("law", "outcomes", "cause"),
    [
        (lambda m, s: pm.Poisson.dist(pm.math.exp(m)), np.ceil, "count or a category"),
        (pm.Normal.dist, lambda y: 1.0 * (y > 1), "count or a category"),
        (
            lambda m, s: pm.Censored.dist(pm.Normal.dist(m, s), None, 1),
            lambda y: y.clip(0, 1),
            "censored",
        ),
        (lambda m, s: pm.Beta.dist(pm.math.exp(m), s), lambda y: y / (1 + y), "past the bound"),
    ],
)
def test_where_a_shift_means_nothing(law, outcomes, cause, rng, tmp_path):
    model = linear(np.arange(40) % 2, outcomes(rng.exponential(size=40)), law=law)
    pu.randomization_test("t", model=model, draws=19).save(tmp_path / "test.nc")
    with pytest.raises(ValueError, match=cause):
        pu.load(tmp_path / "test.nc").interval()


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gaussian", "t", "gamma"])
def test_coverage_and_width_with_200_rows(family, rng):
    covered, ratios = [], []
    for seed in range(60):
        t = rng.permutation(200) % 2
        y = rng.normal(10 + 0.3 * t)
        link = "log" if family == "gamma" else None
        model = bambi.Model("y ~ t", pd.DataFrame({"t": t, "y": y}), family=family, link=link)
        lower, upper = pu.randomization_test("t", model=model, random_seed=seed).interval()
        covered.append(lower <= 0.3 <= upper)
        ratios.append(
            (upper - lower) / np.ptp(stats.ttest_ind(y[t == 1], y[t == 0]).confidence_interval())
        )
    print(family, np.mean(covered), np.mean(ratios), np.max(ratios))
    assert stats.binom.cdf(sum(covered), len(covered), 0.95) > 0.005
    assert np.mean(ratios) < 1.1
