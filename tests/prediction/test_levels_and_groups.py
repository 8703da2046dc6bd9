"""Prediction sets within levels, for new groups, and for outcomes that are mostly 0."""

import bambi
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import pymc_universal as pu
from pymc_universal._prediction.calibration import Holdout, conformal_threshold

SEED = {"random_seed": 1}


@pytest.mark.parametrize("alpha", [0.05, 0.2, 0.33])
def test_each_group_in_turn_is_covered_by_the_others(alpha, rng):
    group = np.repeat(np.arange(25), rng.integers(1, 30, 25))
    scores = rng.normal(3 * rng.normal(size=25)[group])
    missed = [
        np.mean(scores[own] > conformal_threshold(scores[~own], alpha, group[~own]))
        for own in group == np.arange(25)[:, None]
    ]
    assert alpha - 2 / 25 <= np.mean(missed) <= alpha


@pytest.mark.parametrize("is_by_group", [False, True])
@pytest.mark.parametrize("share", [None, 0.3, 0.5])
@pytest.mark.parametrize("alpha", [0.05, 0.1, 0.2])
def test_the_number_that_a_refusal_asks_for_is_the_least_that_works(alpha, share, is_by_group):
    holdout = Holdout(alpha, share, is_by_group, is_by_group)
    least = next(n for n in range(100) if holdout.size(n) >= holdout.needed)
    with pytest.raises(ValueError, match=f"needs {least},"):
        holdout.check(np.arange(least - 1), np.zeros(least - 1, bool), "")


def clinics(rng, n_groups, size):
    """Skewed effects, and a spread by sex. The models here know of neither."""
    group = rng.permutation(np.repeat(np.arange(n_groups), size))
    x, sex = rng.normal(size=len(group)), rng.choice(["f", "m"], len(group), p=[0.75, 0.25])
    effect = 3 * rng.exponential(size=n_groups)[group]
    y = rng.normal(effect + x, np.where(sex == "m", 3, 0.5))
    return pd.DataFrame({"clinic": group, "x": x, "sex": sex, "y": y})


def by_hand(table):
    with pm.Model() as model:
        pm.Data("male", 1 * (table.sex == "m").to_numpy())
        size = int(table.clinic.max()) + 1
        level = pm.Normal("level", pm.Normal("mu", 0, 9), pm.HalfNormal("tau", 9), shape=size)
        mean = level[pm.Data("clinic", table.clinic.to_numpy())]
        mean += pm.Normal("b", 0, 9) * pm.Data("x", table.x.to_numpy())
        pm.Normal("y", mean, pm.HalfNormal("sigma", 9), observed=pm.Data("seen", table.y))
    return model


@pytest.fixture(scope="module")
def table():
    return clinics(np.random.default_rng(0), 40, 60)


@pytest.fixture(scope="module")
def formula(table):
    return bambi.Model("y ~ x + (1 | clinic)", table[:1200])


def test_each_level_is_covered(table, formula):
    new = table[1200:].convert_dtypes()
    plain = pu.prediction_set(new, model=formula, alpha=0.1, **SEED)
    sets = pu.prediction_set(new, model=formula, by="sex", alpha=0.1, **SEED)
    is_male = (table.sex == "m")[1200:].to_numpy()
    assert plain.contains(new.y)[is_male].mean() < 0.75
    for rows in (is_male, ~is_male):
        assert sets.contains(new.y)[rows].mean() == pytest.approx(0.9, abs=0.08)
    assert sets.thresholds["level"].tolist() == ["f", "m"]
    assert sets.thresholds["n_calibration"].sum() == sets.n_calibration


def test_a_rare_category_is_covered_by_its_own_level(rng):
    x = rng.normal(size=4000)
    y = rng.binomial(1, special.expit(x - 3.8))
    with pm.Model():
        chance = pm.Normal("a", 0, 5) + pm.Normal("b", 0, 5) * pm.Data("x", x)
        pm.Bernoulli("y", logit_p=chance, observed=y)
        sets = pu.prediction_set({"x": x}, by="y", alpha=0.1, **SEED)
    assert sets.contains(y)[y == 1].mean() == pytest.approx(0.9, abs=0.07)
    assert sets.contains(y)[y == 0].mean() > 0.9  # The likeliest category is in every set.


@pytest.mark.parametrize(
    ("by", "new", "message"),
    [
        ("Sex", {}, "`by` names `Sex`, which is no column"),
        ("sex", {}, "lacks `sex`, which `by` names"),
        ("sex", {"sex": ["f", "other"]}, "`sex` is 'other' in row 1 .* have f, m"),
        ("sex", {"sex": ["f", None]}, "`sex` is missing in row 1"),
        ("y", {}, "`y`, which is the outcome"),
        (["sex"], {}, "the name of one"),
        ("clinic", {}, "rows in which `clinic` is 3: a 99% set needs 132"),
        (None, {"clinic": 77}, "77 in row 0 .* new group.* needs 102,.* have 40.*alpha=0.027"),
    ],
)
def test_refusals_name_the_cause(by, new, message, formula):
    with pytest.raises((ValueError, TypeError), match=message):
        pu.prediction_set({"x": 0, "clinic": 3} | new, model=formula, by=by, alpha=0.01)


def test_known_and_new_groups_in_one_call(table, formula, tmp_path):
    new = pd.DataFrame({"x": 0.0, "clinic": [3, "new", 5, 40]}, index=list("abcd"))
    sets = pu.prediction_set(new, model=formula, **SEED)
    summary = sets.summary()
    assert summary.pop("new_group").tolist() == [False, True, False, True]
    known = pu.prediction_set(new.loc[["a", "c"]], model=formula, **SEED).summary()
    pd.testing.assert_frame_equal(summary.loc[["a", "c"]], known)
    assert summary.loc["b"].tolist() == summary.loc["d"].tolist()
    same = pu.prediction_set({"x": 0, "clinic": -1}, model=by_hand(table[:1200]), **SEED)
    np.testing.assert_allclose(same.summary().iloc[0, :3].astype(float), summary.loc["b"], atol=0.5)
    sets.save(tmp_path / "sets.nc")
    loaded = pu.load(tmp_path / "sets.nc")
    assert repr(loaded) == repr(sets)
    pd.testing.assert_frame_equal(loaded.thresholds, sets.thresholds)


def meta_analysis(estimates, errors):
    with pm.Model() as model:
        tau = pm.HalfNormal("tau")
        effect = pm.Normal("effect", pm.Normal("mu"), tau, shape=len(errors))
        pm.Normal("y", effect, pm.Data("error", errors), observed=pm.Data("seen", estimates))
    return model


def test_a_new_study_gets_the_marginal_law(rng):
    errors = rng.uniform(0.1, 0.8, 2000)
    model = meta_analysis(rng.normal(0.5, np.hypot(0.3, errors)), errors)
    sets = pu.prediction_set({"error": [0.1, 0.8]}, model=model, **SEED)
    truth = stats.norm(0.5, np.hypot(0.3, [0.1, 0.8])).interval(0.95)
    np.testing.assert_allclose([sets.lower, sets.upper], truth, atol=0.15)
    with pytest.raises(ValueError, match=r"Too few groups: a 95% set needs 22,.* have 8"):
        pu.prediction_set({"error": 0.1}, model=meta_analysis(errors[:8], errors[:8]))


UNLIKE = {
    "covariate": lambda tau: pm.Normal("level", pm.Normal("b") * np.sin(np.arange(40)), tau),
    "walk": lambda tau: pm.GaussianRandomWalk(
        "level", 0, tau, init_dist=pm.Normal.dist(), steps=39
    ),
    "sums": lambda tau: tau * pm.Normal("step", shape=40).cumsum(),
}


@pytest.mark.parametrize("form", ["walk", "sums"])
def test_a_series_is_no_population_of_rows(form, table):
    with pm.Model():
        pm.Normal("y", UNLIKE[form](pm.HalfNormal("tau")), 1, observed=table.y[:40])
        with pytest.raises(pu.UnsupportedModelError):
            pu.prediction_set()


@pytest.mark.parametrize("form", UNLIKE)
def test_groups_that_differ_by_more_than_their_effects_are_refused(form, table):
    table = table[:400]
    with pm.Model():
        level = UNLIKE[form](pm.HalfNormal("tau"))
        pm.Normal("y", level[pm.Data("clinic", table.clinic.to_numpy())], observed=table.y)
        with pytest.raises(ValueError, match="does not say what a new group is like"):
            pu.prediction_set({"clinic": 40})


@pytest.mark.parametrize(
    ("family", "intercept", "alpha"),
    [("hurdle_gamma", -1.6, 0.1), ("zero_inflated_negativebinomial", -3.5, 0.05)],
)
def test_mostly_zeros_stay_even_and_short(family, intercept, alpha, rng):
    x = rng.normal(size=9000)
    chance, mean = special.expit(intercept + 1.2 * x), np.exp(3 + 0.4 * x)
    law = stats.gamma(2, scale=mean / 2) if "gamma" in family else stats.nbinom(2, 2 / (2 + mean))
    y = (rng.random(9000) < chance) * law.rvs(random_state=rng)
    data = pd.DataFrame({"x": x, "y": y})
    model = bambi.Model(bambi.Formula("y ~ x", "psi ~ x"), data[:6000], family=family)
    sets = pu.prediction_set(data, model=model, alpha=alpha, **SEED)
    true = np.maximum(law.ppf(np.clip(1 - alpha / chance, 0, 1)), 0)
    assert (sets.lower == 0).all() and (sets.upper[chance < alpha / 2] == 0).all()
    assert 0.75 < sets.upper.mean() / true.mean() < 1.25
    coverage = 1 - chance * law.sf(sets.upper)
    assert coverage[x > 1].mean() > 1 - alpha - 0.03


@pytest.mark.slow
@pytest.mark.parametrize("design", ["by", "new clinic", "new clinic by", "new study"])
def test_coverage_under_a_wrong_model(design, rng):
    rates = []
    errors = rng.uniform(0.1, 0.5, 29)
    model = meta_analysis(errors, errors) if design == "new study" else by_hand(clinics(rng, 24, 8))
    for _ in range(100):
        if design == "new study":
            errors = rng.uniform(0.1, 0.5, 58)
            y = rng.normal(0.4 * rng.exponential(size=58), errors)
            pm.set_data({"error": errors[:29], "seen": y[:29]}, model=model)
            new, outcomes = {"error": errors[29:]}, y[29:]
        else:
            both = clinics(rng, 24, 16) if design == "by" else clinics(rng, 48, 8)
            is_old = np.arange(384) < 192 if design == "by" else both.clinic < 24
            both["male"] = 1 * (both.sex == "m")
            old, new = both[is_old], both[~is_old]
            given = {name: old[name].to_numpy() for name in ("clinic", "x", "male")}
            pm.set_data(given | {"seen": old.y.to_numpy()}, model=model)
            new = new[new.male == 1] if "by" in design else new
            outcomes = new.y
        by = "male" if "by" in design else None
        sets = pu.prediction_set(new, model=model, by=by, alpha=0.1, random_seed=rng)
        rates.append(sets.contains(outcomes).mean())
    print(f"\n{design}: coverage {np.mean(rates):.3f}, standard error {stats.sem(rates):.3f}")
    assert 0.9 - 3 * stats.sem(rates) < np.mean(rates) < 0.97
