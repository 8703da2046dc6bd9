import bambi
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import statsmodels.formula.api as smf
from matplotlib.figure import Figure
from scipy import special, stats
from statsmodels.api import families

import pymc_universal as pu
from pymc_universal._model.prediction.affine import Affine
from pymc_universal._prediction.bands import Band, from_anchors

SEED = {"random_seed": 1}


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x, trials = rng.uniform(0, 4, 120), rng.integers(5, 30, 120)
    arm = rng.choice(["a", "b", "c"], 120, p=[0.2, 0.6, 0.2])
    y, wins = rng.normal(np.sin(x) + (arm == "b")), rng.binomial(trials, special.expit(x - 2))
    return pd.DataFrame({"x": x, "arm": arm, "y": y, "trials": trials, "wins": wins})


def test_a_line_has_the_band_of_working_and_hotelling(table, tmp_path):
    band = pu.confidence_band("x", model=bambi.Model("y ~ scale(x) + arm", table))
    new = pd.DataFrame({"x": np.linspace(table["x"].min(), table["x"].max(), 25), "arm": "b"})
    fit = smf.ols("y ~ x + arm", table).fit().get_prediction(new)
    half = np.sqrt(2 * stats.f.isf(0.05, 2, 116)) * fit.se_mean
    expected = np.c_[new["x"], fit.predicted_mean[:, None] + np.outer(half, [0, -1, 1])]
    np.testing.assert_allclose(band.summary()[["x", "estimate", "lower", "upper"]], expected, 1e-8)
    assert band.held == ("arm = b",)
    band.save(tmp_path / "band.nc")
    loaded = pu.load(tmp_path / "band.nc")
    pd.testing.assert_frame_equal(loaded.summary(), band.summary())
    ax = loaded.plot(ax=Figure().subplots())
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("x", "y")
    np.testing.assert_array_equal(ax.lines[0].get_xydata(), table[["x", "y"]])


def test_a_spline_keeps_its_knots(table):
    new = pd.DataFrame({"x": [1.0, 1.1, 3.0]}, list("pqr"))
    band = pu.confidence_band(new, model=bambi.Model("y ~ bs(x, df=5)", table))
    fit = smf.ols("y ~ bs(x, df=5)", table).fit().get_prediction(new)
    np.testing.assert_allclose(band.summary()[["lower", "upper"]], fit.conf_int(alpha=0.05 / 3))
    assert list(band.summary().index) == list("pqr")


@pytest.mark.parametrize("right", ["arm", "1 + (1 | arm)"])
def test_a_factor_has_an_interval_for_each_level(right, table):
    band = pu.confidence_band("arm", model=bambi.Model(f"y ~ {right}", table))
    fit = smf.ols("y ~ arm", table).fit().get_prediction(pd.DataFrame({"arm": list("abc")}))
    assert list(band.summary()["arm"]) == list("abc")
    np.testing.assert_allclose(np.c_[band.lower, band.upper], fit.conf_int(alpha=0.05 / 3))


def test_one_of_thousands_of_groups_has_the_band_of_the_within_estimator(rng):
    x, y = rng.normal(size=(2, 2500, 3))
    with pm.Model():
        effects = pm.Normal("u", 0, pm.HalfNormal("tau"), shape=2500)
        mean = effects[pm.Data("group", np.arange(7500) // 3)] + pm.Normal("a")
        mean += pm.Normal("b") * pm.Data("x", x.ravel())
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=y.ravel())
        band = pu.confidence_band({"x": [2.0], "group": 7})
    dx, dy = ((each - each.mean(axis=1, keepdims=True)).ravel() for each in (x, y))
    slope, gap = dx @ dy / (dx @ dx), 2 - x[7].mean()
    variance = np.sum((dy - slope * dx) ** 2) / 4999 * (1 / 3 + gap**2 / (dx @ dx))
    expected = stats.t.interval(0.95, 4999, y[7].mean() + slope * gap, np.sqrt(variance))
    np.testing.assert_allclose(np.r_[band.lower, band.upper], expected)


def test_more_points_than_rows_with_a_matrix_and_an_index(rng):
    x, new = rng.normal(size=(20, 2)), rng.normal(size=(70, 2))
    y = rng.normal(size=20)
    with pm.Model():
        levels = pm.Normal("a", shape=3)[pm.Data("arm", np.arange(20) % 3)]
        mean = pm.Data("x", x) @ pm.Normal("b", shape=2) + levels
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=y)
        band = pu.confidence_band({"x": new, "arm": np.arange(70) // 30})
    coefficients = np.linalg.lstsq(np.c_[x, np.eye(3)[np.arange(20) % 3]], y)[0]
    expected = np.c_[new, np.eye(3)[np.arange(70) // 30]] @ coefficients
    np.testing.assert_allclose(band.estimate, expected)
    assert "Normal linear" in band.method


def test_known_scales_and_a_point_that_the_data_cannot_reach(table):
    x, y, scales = (table[name].to_numpy(float) for name in ("x", "y", "trials"))
    with pm.Model():
        mean = pm.Normal("b") * pm.Data("x", x) + pm.Normal("c") * pm.Data("never", 0 * x)
        pm.Normal("y", mean, scales, observed=y)
        band = pu.confidence_band({"x": [1, 1], "never": [0, 1]})
    precision = np.sum((x / scales) ** 2)
    expected = stats.norm.interval(0.95, np.sum(x * y / scales**2) / precision, precision**-0.5)
    np.testing.assert_allclose(np.c_[band.lower, band.upper], [expected, (-np.inf, np.inf)])


def test_a_logistic_band_is_somewhat_wider_than_the_asymptotic_one(table):
    model = bambi.Model("p(wins, trials) ~ x", table, family="binomial")
    band = pu.confidence_band("x", model=model, **SEED)
    fit = smf.glm("wins + I(trials - wins) ~ x", table, family=families.Binomial()).fit()
    expected = fit.get_prediction(band.summary(), which="linear")
    np.testing.assert_allclose(special.logit(band.estimate), expected.predicted, atol=1e-3)
    errors = (special.logit([band.lower, band.upper]) - expected.predicted) / expected.se
    assert (np.abs(errors) > np.sqrt(stats.chi2.isf(0.05, 2))).all()
    assert (np.abs(errors) < 5).all()
    np.testing.assert_allclose(band.axis.outcomes, table["wins"] / table["trials"])


def test_a_falling_link_and_the_model_is_left_alone(table):
    x = table["x"].to_numpy()
    with pm.Model() as model:
        slope = pm.Normal("slope", initval=1.0)
        chance = 1 - pm.math.sigmoid(slope * (2 - pm.Data("x", x)))
        pm.Binomial("wins", table["trials"].to_numpy(), chance, observed=table["wins"])
        names = list(model.named_vars), list(model.deterministics)
        band = pu.confidence_band({"x": [0, 2, 3]}, **SEED)
    assert (list(model.named_vars), list(model.deterministics)) == names
    assert band.lower[1] == band.upper[1] == 0.5
    truth = special.expit([-2, 0, 1])
    assert ((band.lower <= truth) & (truth <= band.upper)).all()
    # Both other points rest on the one slope.
    assert special.logit(band.lower[0]) == pytest.approx(-2 * special.logit(band.upper[2]))


def test_a_nonlinear_curve_is_bounded_point_by_point(rng):
    x = np.linspace(0, 5, 60)
    with pm.Model():
        mean = 1 - pm.math.exp(-pm.HalfNormal("rate") * pm.Data("x", x))
        mean *= pm.Normal("height", 0, 5)
        pm.Normal("y", mean, 0.2, observed=rng.normal(3 * (1 - np.exp(-x)), 0.2))
        band = pu.confidence_band("x", points=2, **SEED)
    assert band.lower[0] == band.upper[0] == 0
    assert 2.5 < band.lower[1] < 3 * (1 - np.exp(-5)) < band.upper[1] < 3.5


def test_anchors_imply_bounds_that_hold_for_every_curve_within_them(rng):
    curve = Affine(rng.normal(size=40), np.vander(np.linspace(0, 1, 40), 4))
    curves = curve.offset + rng.normal(size=(20_000, 4)) @ curve.slopes.T
    chosen = []

    def bound(places):
        chosen.extend(places)
        return Band(curve.offset[places] + np.array([[0], [-0.5], [1]]), "")

    _, lower, upper = from_anchors(curve, bound, is_costly=False).ends
    moved = (curves - curve.offset)[:, chosen]
    inside = curves[((moved >= -0.5) & (moved <= 1)).all(axis=1)]
    assert len(chosen) < 10 < len(inside)
    assert ((lower <= inside) & (inside <= upper)).all()
    assert (upper - lower).max() < 2.2


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "n_sims"), [("normal", 300), ("poisson", 30)])
def test_the_whole_curve_is_covered(kind, n_sims, rng):
    x, covered = np.linspace(-1, 1, 40), 0
    with pm.Model():
        line, y = pm.Normal("a") + pm.Normal("b") * pm.Data("x", x), pm.Data("y_data", 0 * x)
        if kind == "normal":
            pm.Normal("y", line, pm.HalfNormal("sigma"), observed=y)
        else:
            pm.Poisson("y", pm.math.exp(line), observed=y)
        link, draw = (np.positive, rng.normal) if kind == "normal" else (np.exp, rng.poisson)
        for _ in range(n_sims):
            pm.set_data({"y_data": draw(link(1 + x))})
            band = pu.confidence_band("x", alpha=0.2, random_seed=rng)
            truth = link(1 + band.axis.new)
            covered += ((band.lower <= truth) & (truth <= band.upper)).all()
    print(f"\n{kind}: {covered} of {n_sims} covered")
    assert stats.binom.cdf(covered, n_sims, 0.8) > 0.001


@pytest.mark.parametrize(
    ("formula", "family", "new", "message"),
    [
        ("y ~ x + arm", "gaussian", "z", "does not read `z`. Its covariates are: x, arm"),
        ("y ~ x + arm", "gaussian", {"x": [1]}, "lacks `arm`"),
        ("y ~ x + arm", "gaussian", {"x": 1, "arm": "d"}, "unseen level"),
        ("y ~ np.log(x)", "gaussian", {"x": [1, -1]}, "undefined in row 1"),
        ("y ~ I(x - np.mean(x))", "gaussian", {"x": [1]}, "computed over all the rows"),
        ("arm ~ x", "categorical", "x", "no mean curve"),
    ],
)
def test_refusals_name_the_cause(formula, family, new, message, table):
    with pytest.raises((ValueError, pu.UnsupportedModelError), match=message):
        pu.confidence_band(new, model=bambi.Model(formula, table, family=family))


def test_a_covariate_that_new_data_cannot_set_is_refused(table):
    x = table["x"].to_numpy()
    with pm.Model():
        mean = pm.Normal("b") * pm.Data("x", x) + pm.Normal("c") * x**2
        pm.Normal("y", mean, observed=table["y"])
        with pytest.raises(pu.UnsupportedModelError, match="a plain array"):
            pu.confidence_band("x")
