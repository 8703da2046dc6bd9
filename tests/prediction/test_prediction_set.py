import bambi
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from matplotlib.figure import Figure
from scipy import special, stats

import pymc_universal as pu
from pymc_universal._prediction.calibration import conformal_threshold

SEED = {"random_seed": 1}
LAWS = {
    "continuous": lambda rng, x: x**2 + np.exp(x / 2) * rng.standard_t(2, len(x)),
    "count": lambda rng, x: rng.negative_binomial(1, 1 / (1 + np.exp(1.5 + x - x**2 / 2))),
    "categorical": lambda rng, x: np.digitize(2 * np.sin(3 * x) + rng.normal(size=len(x)), [-1, 1]),
}


def regression(kind, x, y):
    with pm.Model() as model:
        shape = (3,) if kind == "categorical" else ()
        a, b = pm.Normal("a", 0, 5, shape=shape), pm.Normal("b", 0, 5, shape=shape)
        x, y = pm.Data("x", x), pm.Data("y_data", y)
        if kind == "continuous":
            pm.Normal("y", a + b * x, pm.HalfNormal("sigma", 5), observed=y)
        elif kind == "count":
            pm.Poisson("y", pm.math.exp(a + b * x), observed=y)
        else:
            pm.Categorical("y", logit_p=a + b * x[:, None], observed=y)
    return model


def repeated(kind, law, rng, n_rows, n_sims, n_new, alpha):
    """Yield the sets for fresh data sets, with the new rows and the old ones."""
    x = rng.normal(size=n_rows)
    model = regression(kind, x, law(rng, x))
    for _ in range(n_sims):
        x, new_x = rng.normal(size=n_rows), rng.normal(size=n_new)
        y = law(rng, x)
        pm.set_data({"x": x, "y_data": y}, model=model)
        yield (
            pu.prediction_set({"x": new_x}, model=model, alpha=alpha, random_seed=rng),
            new_x,
            x,
            y,
        )


@pytest.mark.parametrize("n_sims", [12, pytest.param(150, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", LAWS)
def test_a_wrong_model_covers(kind, n_sims, rng):
    runs = repeated(kind, LAWS[kind], rng, 118, n_sims, 118, alpha=0.1)
    rates = [sets.contains(LAWS[kind](rng, x)).mean() for sets, x, *_ in runs]
    error = stats.sem(rates)
    print(f"\n{kind}: coverage {np.mean(rates):.4f}, standard error {error:.4f}")
    # With 59 rows held out and no ties, it is exactly 54 / 60.
    assert np.mean(rates) == pytest.approx(0.9, abs=3 * error)


def posterior_predictive_width(kind, x, y, new_x, rng):
    """Use the Normal approximation to the posterior, which 500 rows make close."""
    import statsmodels.api as sm

    old, new = sm.add_constant(x), sm.add_constant(new_x)
    if kind == "continuous":
        return np.ptp(sm.OLS(y, old).fit().get_prediction(new).conf_int(obs=True), axis=1).mean()
    fit = (sm.Poisson if kind == "count" else sm.MNLogit)(y, old).fit(disp=False)
    draws = rng.multivariate_normal(fit.params.T.ravel(), fit.cov_params(), 2000)
    if kind == "count":
        counts = rng.poisson(np.exp(draws @ new.T))
        return np.ptp(np.quantile(counts, [0.025, 0.975], axis=0), axis=0).mean() + 1
    logits = np.pad(draws.reshape(-1, 2, 2) @ new.T, [(0, 0), (1, 0), (0, 0)])
    chances = -np.sort(-special.softmax(logits, axis=1).mean(axis=0), axis=0)
    return ((chances.cumsum(axis=0) < 0.95).sum(axis=0) + 1).mean()


RIGHT = {
    "continuous": lambda rng, x: rng.normal(1 + 2 * x),
    "count": lambda rng, x: rng.poisson(np.exp(1.5 + 0.5 * x)),
    "categorical": lambda rng, x: (np.outer(x, [-2, 0, 2]) + rng.gumbel(size=(len(x), 3))).argmax(
        1
    ),
}


@pytest.mark.parametrize("n_sims", [4, pytest.param(40, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", RIGHT)
def test_a_right_model_is_about_as_narrow_as_its_posterior_predictive(kind, n_sims, rng):
    ratios = []
    for sets, new_x, x, y in repeated(kind, RIGHT[kind], rng, 500, n_sims, 100, alpha=0.05):
        if kind == "categorical":
            width = np.mean([len(each) for each in sets.labels])
        else:
            width = np.mean(sets.upper - sets.lower) + (kind == "count")
        ratios.append(width / posterior_predictive_width(kind, x, y, new_x, rng))
    print(f"\n{kind}: mean ratio {np.mean(ratios):.3f}, largest {max(ratios):.3f}")
    assert np.mean(ratios) <= 1.15


@pytest.mark.parametrize(("size", "alpha"), [(19, 0.05), (18, 0.05), (99, 0.07), (50, 0.3)])
def test_the_threshold_is_the_smallest_that_covers(size, alpha):
    scores = np.arange(size + 1.0)
    missed = sum(s > conformal_threshold(np.delete(scores, int(s)), alpha) for s in scores)
    assert missed <= round(alpha * (size + 1), 9) < missed + 1


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x, site = rng.uniform(1, 5, 240), rng.integers(8, size=240)
    y = rng.normal(x + 3 * np.sin(site), 0.5)
    trials = rng.integers(5, 30, 240)
    return pd.DataFrame(
        {
            "x": x,
            "site": np.array(list("abcdefgh"))[site],
            "code": site,
            "y": y,
            "grade": pd.cut(y, [-99, 2, 4, 99], labels=["low", "mid", "high"]),
            "trials": trials,
            "wins": rng.binomial(trials, special.expit(2 * x - 6)),
            "count": rng.poisson(np.exp(2 + 1.5 * np.sin(site))),
        }
    )


@pytest.fixture(scope="module")
def formula(table):
    return bambi.Model("y ~ scale(x) + (1 | site)", table)


@pytest.fixture(scope="module")
def hierarchy(table):
    with pm.Model() as model:
        x = pm.Data("x", table["x"].to_numpy())
        u = pm.Normal("u", pm.Normal("a", 0, 5), pm.HalfNormal("tau", 5), shape=8)
        mean = u[pm.Data("code", table["code"].to_numpy())]
        mean += pm.Normal("b", 0, 5) * (x - x.mean()) / x.std()
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=table["y"].to_numpy())
    return model


@pytest.mark.parametrize("name", ["formula", "hierarchy"])
def test_groups_and_old_scalings_carry_over(name, table, request, tmp_path):
    model = request.getfixturevalue(name)
    new = pd.concat([table, table]).query("x > 2")
    sets = pu.prediction_set(new, model=model, **SEED)
    assert len(new) > len(table)
    np.testing.assert_allclose(sets.prediction, new["x"] + 3 * np.sin(new["code"]), atol=0.5)
    assert (sets.upper - sets.lower).max() < 2.6
    alone = pu.prediction_set(new.iloc[[-1]].convert_dtypes(), model=model, **SEED)
    pd.testing.assert_frame_equal(alone.summary(), sets.summary().iloc[[-1]])
    sets.save(tmp_path / "sets.nc")
    pd.testing.assert_frame_equal(pu.load(tmp_path / "sets.nc").summary(), sets.summary())
    assert sets.plot(ax=Figure().subplots()).get_ylabel() == "y"
    if name == "hierarchy":
        np.testing.assert_array_equal(model["x"].get_value(), table["x"])


def test_the_fit_never_sees_a_held_out_outcome(table):
    """Bambi scales its priors by the outcomes. An old row is either fitted or has no say at all."""

    def median(y):
        model = bambi.Model("y ~ x", table[:8].assign(y=y))
        return pu.prediction_set({"x": 2}, model=model, alpha=0.3, **SEED).prediction[0]

    y = table["y"][:8].to_numpy()
    changes = np.abs([median(y + 50 * step) for step in np.eye(8)] - median(y))
    assert (changes < 1e-9).sum() == 4


def test_effects_that_are_not_normal_are_fitted_too(table):
    with pm.Model():
        shape = pm.HalfNormal("shape", 3)
        rates = pm.Gamma("rates", shape, pm.HalfNormal("rate"), shape=8)
        pm.Poisson("y", rates[pm.Data("code", table["code"].to_numpy())], observed=table["count"])
        sets = pu.prediction_set({"code": range(8)}, **SEED)
    np.testing.assert_allclose(sets.prediction, np.exp(2 + 1.5 * np.sin(range(8))), 0.2, 1)


def test_crossed_effects_of_counts_are_fitted_too(rng):
    site, day = rng.integers(20, size=(2, 600))
    with pm.Model():
        by_site = pm.Normal("u", 0, pm.HalfNormal("tau_u"), shape=20)[pm.Data("site", site)]
        by_day = pm.Normal("v", 0, pm.HalfNormal("tau_v"), shape=20)[pm.Data("day", day)]
        y = rng.poisson(np.exp(4 + np.sin(site) + 0.5 * np.cos(day)))
        pm.Poisson("y", pm.math.exp(pm.Normal("a", 3) + by_site + by_day), observed=y)
        sets = pu.prediction_set({"site": site[:30], "day": day[:30]}, **SEED)
    truth = np.exp(4 + np.sin(site[:30]) + 0.5 * np.cos(day[:30]))
    np.testing.assert_allclose(sets.prediction, truth, 0.25)


@pytest.mark.filterwarnings("ignore:The intercept is omitted")
@pytest.mark.parametrize(
    ("left", "family", "categories"),
    [
        ("grade", "cumulative", ("low", "mid", "high")),
        ("grade", "categorical", ("low", "mid", "high")),
        ("grade['high']", "bernoulli", ("not high", "high")),
    ],
)
def test_categories_have_the_users_labels(left, family, categories, table, tmp_path):
    model = bambi.Model(f"{left} ~ y", table, family=family)
    sets = pu.prediction_set({"y": [-3, 9]}, model=model, **SEED)
    assert sets.categories == categories
    assert sets.labels == [categories[:1], ("high",)]
    assert sets.contains(["low", "mid"]).tolist() == [True, False]
    sets.save(tmp_path / "sets.nc")
    assert repr(pu.load(tmp_path / "sets.nc")) == repr(sets)
    assert sets.plot(ax=Figure().subplots()).has_data()


@pytest.mark.parametrize("family", ["binomial", "beta_binomial"])
def test_successes_stay_within_the_new_trials(family, table):
    model = bambi.Model("p(wins, trials) ~ x", table, family=family)
    sets = pu.prediction_set({"x": [1, 5, 3], "trials": [10, 7, 400]}, model=model, **SEED)
    assert (sets.lower[0], sets.upper[1]) == (0, 7)
    assert 100 < sets.lower[2] < 200 < sets.upper[2] < 300
    with pytest.raises(ValueError, match="lacks `trials`"):
        pu.prediction_set({"x": [1]}, model=model)


def test_a_law_with_no_cdf_and_no_covariate(rng):
    law = stats.skewnorm(5, 10, 2)
    with pm.Model():
        mu, sigma, alpha = pm.Normal("mu", 10), pm.HalfNormal("s", 3), pm.Normal("a", 4)
        pm.SkewNormal("y", mu=mu, sigma=sigma, alpha=alpha, observed=law.rvs(2000, rng))
        sets = pu.prediction_set(**SEED)
    np.testing.assert_allclose([*sets.lower, *sets.upper], law.interval(0.95), atol=0.4)


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
def test_missing_outcomes_and_a_column_of_whole_numbers(rng):
    x = np.arange(100)
    with pm.Model():
        y = np.where(x % 3, rng.normal(x, 0.01), np.nan)
        pm.Normal("y", pm.Normal("b") * pm.Data("x", x), pm.HalfNormal("s"), observed=y)
        sets = pu.prediction_set({"x": [2.5]}, **SEED)
    assert sets.n_fitted + sets.n_calibration == 66
    assert 2.4 < sets.lower[0] < 2.5 < sets.upper[0] < 2.6


def test_rows_that_bambi_drops_and_an_offset(table):
    gappy = table.assign(count=table["count"].where(table["x"] > 2))
    model = bambi.Model("count ~ C(code) + offset(np.log(trials))", gappy, "poisson", dropna=True)
    sets = pu.prediction_set({"code": 1.0, "trials": [10, 100]}, model=model, **SEED)
    assert sets.n_fitted + sets.n_calibration == gappy["count"].count()
    assert sets.prediction[1] / sets.prediction[0] == pytest.approx(10, rel=0.1)


def test_a_table_fills_a_matrix_by_its_coordinates(table):
    with pm.Model(coords={"column": ["code", "x"]}):
        matrix = pm.Data("X", table[["code", "x"]].to_numpy(), dims=(None, "column"))
        pm.Normal("y", matrix @ pm.Normal("b", dims="column"), 2, observed=table["y"])
        first = pu.prediction_set(table[:2], **SEED)
        second = pu.prediction_set({"X": table[["code", "x"]][:2]}, **SEED)
    np.testing.assert_array_equal(first.upper, second.upper)


@pytest.mark.parametrize(
    ("name", "new", "message"),
    [
        ("formula", {"x": [1]}, "lacks `site`"),
        ("formula", {"x": [1], "site": ["z"]}, "`site` is 'z' in row 0 .* unseen level"),
        ("formula", {"x": [1, None], "site": "a"}, "`x` is missing in row 1"),
        ("formula", {"x": [1, 2], "site": ["a", pd.NA]}, "`site` is missing in row 1"),
        ("formula", {"x": ["one"], "site": "a"}, "`x` in `new_data` must be a number"),
        ("formula", {"x": [1, 2], "site": ["a"]}, "differ in their numbers of rows"),
        ("formula", pd.DataFrame({"x": [], "site": []}), "no rows"),
        ("formula", [1, 2], "must be a DataFrame"),
        ("hierarchy", {"x": [1]}, "lacks `code`"),
        ("hierarchy", {"x": 1, "code": [8]}, "`code` is 8 in row 0 .* unseen level"),
        ("hierarchy", {"x": 1, "code": [0, -1]}, "`code` is -1 in row 1 .* unseen level"),
        ("hierarchy", {"x": 1, "code": 0.5}, "unseen level"),
        ("hierarchy", {"x": np.inf, "code": 0}, "`x` is infinite"),
        ("hierarchy", {"x": np.ones((2, 2)), "code": 0}, "`x` has shape"),
        ("hierarchy", {"x": 1, "code": 0, "z": 1}, "`z`, which is no `pm.Data`"),
    ],
)
def test_bad_new_data_are_named(name, new, message, request):
    with pytest.raises((ValueError, TypeError), match=message):
        pu.prediction_set(new, model=request.getfixturevalue(name))


def test_too_few_rows(table):
    assert pu.prediction_set(model=bambi.Model("y ~ 1", table[:30])).n_calibration == 19
    with pytest.raises(ValueError, match=r"at least 19 .*alpha=0.063"):
        pu.prediction_set(model=bambi.Model("y ~ 1", table[:20]))


def test_a_row_outside_the_models_range(table):
    with pm.Model():
        rate = pm.HalfNormal("b", 10) * pm.Data("x", table["x"].to_numpy())
        pm.Poisson("y", rate, observed=table["count"])
        with pytest.raises(ValueError, match="no distribution to row 1"):
            pu.prediction_set({"x": [1, -1]})


@pytest.mark.parametrize(
    ("outcome", "message"),
    [
        (lambda b, x, y: pm.Normal("y", b * x, observed=y), "Wrap each covariate"),
        (lambda b, x, y: pm.AR("y", [b], init_dist=pm.Normal.dist(), observed=y), "series"),
        (lambda b, x, y: pm.Normal("y", b * y[:-1], observed=y[1:]), "series"),
        (
            lambda b, x, y: [
                pm.Normal(n, b, observed=v) for n, v in zip("xy", (x, y), strict=True)
            ],
            "one outcome",
        ),
        (lambda b, x, y: pm.Normal("y", b, observed=y.reshape(-1, 2)), "one number in each row"),
        (
            lambda b, x, y: pm.Censored("y", pm.Normal.dist(b), None, 4, observed=y.clip(max=4)),
            "censored",
        ),
    ],
)
def test_what_cannot_be_predicted_is_refused(outcome, message, table):
    with pm.Model():
        outcome(pm.Normal("b"), table["x"].to_numpy(), table["y"].to_numpy())
        with pytest.raises(pu.UnsupportedModelError, match=message):
            pu.prediction_set()
