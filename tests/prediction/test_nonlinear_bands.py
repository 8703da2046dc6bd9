"""Bands for nonlinear curves, against brute force over their joint confidence sets."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import pymc_universal as pu
from pymc_universal._model.prepare import preparation
from pymc_universal._model.prepare.comparison import Comparison
from pymc_universal._prediction.joint_set import JointSet


def saturation(x, half, math=np):
    return [x / (half + x)]


def logistic(x, middle, slope, math=np):
    return [1 + 0 * x * middle, 1 / (1 + math.exp(slope * (middle - x)))]


def hinge(x, knot, math=np):
    return [1 + 0 * x * knot, x + 0 * knot, math.maximum(x - knot, 0)]


def curve_model(columns, x, y, n_nonlinear, sigma=lambda: pm.HalfNormal("sigma")):
    """Some columns, which depend on positive parameters, times free coefficients."""
    with pm.Model() as model:
        nonlinear = [pm.HalfNormal(f"k{i}", 5) for i in range(n_nonlinear)]
        terms = enumerate(columns(pm.Data("x", x), *nonlinear, math=pm.math))
        mean = sum(pm.Normal(f"b{i}", 0, 10) * column for i, column in terms)
        pm.Normal("y", mean, sigma(), observed=pm.Data("y_data", y))
    return model


def joint_set(model, seed=1):
    comparison = Comparison.of(*preparation.read(None, model, preparation.Options()))
    return JointSet.of(comparison, 0.05, seed)


@np.errstate(over="ignore")
def brute_force(columns, x, y, cutoff, grids, new):
    """At each of the nonlinear parameters' values, the coefficients' set is an ellipsoid."""
    values = np.reshape(np.meshgrid(*grids), (len(grids), -1, 1))
    q, r = np.linalg.qr(np.stack(columns(x, *values), axis=-1))
    fitted = y @ q
    largest = len(y) / (2 * np.pi) * np.exp(-2 * cutoff / len(y) - 1)
    room = largest - y @ y + (fitted**2).sum(axis=1)
    kept = room > 0
    loadings = np.stack(columns(new, *values[:, kept]), axis=-1) @ np.linalg.inv(r[kept])
    centre = np.einsum("gpc,gc->gp", loadings, fitted[kept])
    half = np.linalg.norm(loadings, axis=-1) * np.sqrt(room[kept])[:, None]
    return (centre - half).min(axis=0), (centre + half).max(axis=0)


HALVES = [np.r_[np.geomspace(0.01, 1e6, 5000), -np.geomspace(8.01, 1e6, 2000)]]
SIGMOIDS = [np.r_[np.linspace(3, 7, 200), np.linspace(7, 30, 40)], np.geomspace(0.2, 300, 120)]
#: The columns, the true nonlinear parameters and coefficients, the noise, and the grids.
CURVES = {
    "saturation": (saturation, [1], [3], 0.2, HALVES),
    "nearly a line": (saturation, [20], [5], 0.2, HALVES),
    "logistic": (logistic, [4, 1.5], [0, 3], 0.15, SIGMOIDS),
    "hinge": (hinge, [4], [0, 0.2, 1.5], 0.3, [np.linspace(1, 7, 3000)]),
    "no plateau": (logistic, [6.5, 1.5], [0, 3], 0.4, SIGMOIDS),
}


@pytest.mark.parametrize(
    "name", [*list(CURVES)[:-1], pytest.param("no plateau", marks=pytest.mark.slow)]
)
def test_the_band_holds_every_curve_of_the_joint_set_and_little_more(name, rng):
    columns, nonlinear, coefficients, noise, grids = CURVES[name]
    x, new = np.linspace(0.2, 8, 40), np.linspace(0.2, 8, 1000)
    y = rng.normal(np.dot(coefficients, columns(x, *nonlinear)), noise)
    model = curve_model(columns, x, y, len(nonlinear))
    band = pu.confidence_band({"x": new}, model=model, random_seed=1)
    exact = brute_force(columns, x, y, joint_set(model).cutoff, grids, new[::9])
    estimate = band.estimate[::9]
    ratios = (np.array([band.lower, band.upper])[:, ::9] - estimate) / (exact - estimate)
    assert ratios.min() >= 1
    assert np.median(ratios) < 1.2
    assert band.guarantee == "searched"


@pytest.mark.parametrize("seed", range(3))
def test_terms_that_can_change_places_cost_the_joint_set_little(seed, rng):
    def decays(x, fast, slow, math=np):
        return [math.exp(-fast * x), math.exp(-slow * x)]

    x = np.linspace(0, 8, 60)
    y = rng.normal(np.dot([5, 2], decays(x, 3, 0.3)), 0.1)
    joint = joint_set(curve_model(decays, x, y, 2), seed)
    # With five parameters the fall is about 12 nats, and 25 or more if a labelling is missed.
    assert stats.chi2.isf(0.05, 5) / 2 < joint.data(joint.known[0])[0] - joint.cutoff < 18


def test_a_band_goes_past_the_priors_bounds(rng):
    x = np.linspace(0.2, 8, 60)
    y = rng.normal(30 * x / (1 + x), 2)
    free = pu.confidence_band("x", model=curve_model(saturation, x, y, 1), random_seed=1)
    model = curve_model(saturation, x, y, 1, lambda: pm.Uniform("sigma", 0, 0.3))
    band = pu.confidence_band("x", model=model, random_seed=1)
    truth = 30 * band.axis.new / (1 + band.axis.new)
    assert ((band.lower < truth) & (truth < band.upper)).all()
    assert (band.upper - band.lower < 1.3 * (free.upper - free.lower)).all()


def test_a_plateau_that_the_data_do_not_show_is_unbounded(rng):
    x = np.linspace(0.2, 8, 40)
    model = curve_model(saturation, x, rng.normal(0.3 * x, 0.2), 1)
    band = pu.confidence_band({"x": [2, 4, 6, 1e12]}, model=model, random_seed=1)
    assert np.isfinite(band.upper[:3]).all()
    assert band.upper[3] == np.inf


def test_a_few_totals_give_a_band_for_the_chance(rng):
    dose, new = np.array([0.5, 1, 2, 4, 8.0]), np.geomspace(0.5, 8, 300)
    wins = rng.binomial(200, dose**2 / (4 + dose**2))
    with pm.Model():
        odds = (pm.Data("dose", dose) / pm.HalfNormal("half", 5)) ** pm.HalfNormal("hill", 3)
        pm.Binomial("wins", 200, odds / (1 + odds), observed=wins)
        band = pu.confidence_band({"dose": new}, random_seed=1)
    half, hill = np.reshape(
        np.meshgrid(np.linspace(1.3, 3, 150), np.linspace(1, 3, 150)), (2, -1, 1)
    )
    fits = stats.binom.logpmf(wins, 200, special.expit(hill * np.log(dose / half))).sum(axis=1)
    curves, drop = special.expit(hill * np.log(new / half)), 2 * (fits.max() - fits)
    usual, wide = curves[drop < stats.chi2.isf(0.05, 2)], curves[drop < 25]
    assert ((wide.min(axis=0) < band.lower) & (band.lower < usual.min(axis=0))).all()
    assert ((usual.max(axis=0) < band.upper) & (band.upper < wide.max(axis=0))).all()


@pytest.mark.slow
def test_the_e_value_behind_the_joint_set_has_a_mean_of_at_most_one(rng):
    x = np.linspace(0.2, 8, 12)
    mean, found = 3 * x / (1 + x), []
    model = curve_model(saturation, x, mean, 1)
    for seed in range(200):
        y = rng.normal(mean, 0.3)
        pm.set_data({"y_data": y}, model=model)
        excess = joint_set(model, seed).cutoff - stats.norm.logpdf(y, mean, 0.3).sum()
        found.append(20 * np.exp(2 / 3 * excess))
    print(f"\nmean e {np.mean(found):.2f} ± {stats.sem(found):.2f}")
    assert np.mean(found) <= 1 + 3 * stats.sem(found)
