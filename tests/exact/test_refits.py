"""The simulated tail of a refitted likelihood ratio, on a curve that saturates."""

import numpy as np
import pymc as pm
import pytest
from exact_nulls import Tester
from scipy import optimize, stats
from test_sizes import is_within_level

import pymc_universal as pu
from pymc_universal._exact.regression.search import Point

DOSE = np.geomspace(0.1, 10, 24)


def curve(half):
    return DOSE / (np.asarray(half)[..., None] + DOSE)


def saturation(y):
    with pm.Model() as model:
        mean = pm.Normal("top", 5, 3) * DOSE / (pm.LogNormal("half") + DOSE)
        pm.Normal("y", pm.Normal("bottom", 0, 3) + mean, pm.HalfNormal("sigma"), observed=y)
    return model


def signed_roots(y, half):
    """Find the likelihood ratio's root of each set of outcomes, by least squares on a grid."""
    halves = np.r_[half, np.geomspace(1e-3, 1e4, 800)]
    correlations = stats.zscore(y, axis=-1) @ stats.zscore(curve(halves), axis=1).T / len(DOSE)
    logs = -len(DOSE) / 2 * np.log1p(-(correlations**2))
    return np.sign(halves[logs.argmax(axis=-1)] - half) * np.sqrt(2 * (logs.max(-1) - logs[..., 0]))


@pytest.mark.parametrize("sigma", [0.3, 0.9])
def test_the_tail_is_that_of_plain_simulation(sigma, rng):
    sets = rng.normal(1 + 5 * curve(3.0), sigma, (20_000, len(DOSE)))
    roots = signed_roots(sets, 3.0)
    y = sets[np.abs(roots + 2.3).argmin()]
    tester = Tester({"half": 3.0}, saturation(y))
    tails = tester.chosen(y).test.entry.tails
    natural = tester.natural({"top": 5, "bottom": 1, "sigma": sigma})
    found = tails.simulate(Point(tails, -1, tails.centre.model.coordinates.at(natural)), -1)
    expected = np.mean(roots <= -2.3)
    assert found.observed == pytest.approx(2.3, abs=0.02)
    assert found.tail == pytest.approx(expected, rel=0.3)
    assert expected < found.upper_bound < 1.8 * expected


def test_the_interval_is_little_wider_than_the_profile_likelihoods(rng):
    y = rng.normal(1 + 5 * curve(1.0), 0.4)
    low, high = pu.confidence_set("half", model=saturation(y), random_seed=1).interval("half")
    ends = [optimize.brentq(lambda h, z=z: signed_roots(y, h) - z, 0.1, 9) for z in (1.96, -1.96)]
    assert low < ends[0] < ends[1] < high
    assert high - low < 1.35 * np.ptp(ends)


@pytest.mark.slow
@pytest.mark.parametrize("sigma", [0.4, 1.2])
def test_the_size_on_a_curve(sigma, rng):
    """The search is run wherever the root leaves any room for a rejection."""
    sets = rng.normal(1 + 5 * curve(3.0), sigma, (2000, len(DOSE)))
    tester = Tester({"half": 3.0}, saturation(sets[0]))
    truth = tester.natural({"top": 5, "bottom": 1, "sigma": sigma})
    found = [tester(y, seed) for seed, y in enumerate(sets) if abs(signed_roots(y, 3.0)) > 1.6]
    at_truth, whole = np.transpose([(each.at(truth), each.value) for each in found])
    print(
        f"\nA curve, {sigma}: {np.sum(whole <= 0.05)} of 2000; {np.sum(at_truth <= 0.05)} at truth"
    )
    assert (at_truth <= whole).all()
    assert is_within_level(np.sum(at_truth <= 0.05), len(sets))


def test_a_precision_has_a_lower_end_though_its_score_is_bounded():
    """Draws that are tilted to a mean beyond that bound would miss the tail."""
    y = np.random.default_rng(0).gamma(100, 0.01, 20)
    with pm.Model():
        shape = pm.Exponential("shape", 0.01)
        pm.Gamma("y", shape, shape / pm.LogNormal("mean"), observed=y)
        low = pu.confidence_set("shape", alpha=0.01, random_seed=1).interval("shape")[0]
    # With so large a shape the logs are Normal, and their precision is that shape.
    wanted = stats.chi2.ppf(0.005, 19) / (20 * np.log(y).var())
    assert 0.75 * wanted < low < 1.02 * wanted


def spread(y):
    with pm.Model() as model:
        mean, sigma = pm.Normal("mean", 0, 3), pm.HalfNormal("sigma")
        pm.Deterministic("level", pm.math.exp(mean + sigma**2 / 2))
        pm.Normal("y", mean, sigma, observed=y)
    return model


def level_roots(y, level):
    """Find the root for a log-Normal's mean, from the logs, on a grid of their variance."""
    centre, variance = y.mean(-1)[..., None], y.var(-1)[..., None]
    grid = np.geomspace(0.1, 30, 1500)
    on_null = np.log(grid) + (variance + (centre - np.log(level) + grid / 2) ** 2) / grid
    gaps = on_null.min(-1, keepdims=True) - np.log(variance) - 1
    signs = np.sign(centre + variance / 2 - np.log(level))
    return (signs * np.sqrt(y.shape[-1] * np.maximum(gaps, 0)))[..., 0]


@pytest.mark.parametrize("side", [1, -1])
def test_the_tail_of_a_curved_null_is_that_of_plain_simulation(side, rng):
    sets, level = rng.normal(0, 1.4, (20_000, 20)), np.exp(1.4**2 / 2)
    roots = side * level_roots(sets, level)
    y = sets[np.abs(roots - 2.1).argmin()]
    tester = Tester({"level": level}, spread(y))
    tails = tester.chosen(y).test.entry.tails
    natural = tester.natural({"mean": 0, "sigma": 1.4})
    found = tails.simulate(Point(tails, side, tails.centre.model.coordinates.at(natural)), side)
    expected = np.mean(roots >= 2.1)
    assert found.observed == pytest.approx(2.1, abs=0.02)
    assert found.tail == pytest.approx(expected, rel=0.3)
    assert expected < found.upper_bound < 1.8 * expected


def test_no_member_of_a_curved_null_passes_its_p_value(rng):
    y = rng.normal(0, 1.4, 20)
    tester = Tester({"level": 1.0}, spread(y))
    found = tester(y, 1)
    members = [tester.natural({"mean": -(s**2) / 2, "sigma": s}) for s in np.linspace(0.6, 3, 25)]
    assert 0.4 * found.value < max(map(found.at, members)) <= found.value


@pytest.mark.slow
def test_the_size_on_a_curved_null(rng):
    sets, level = rng.normal(0, 1.4, (4000, 15)), np.exp(1.4**2 / 2)
    tester = Tester({"level": level}, spread(sets[0]))
    truth = tester.natural({"mean": 0, "sigma": 1.4})
    found = [tester(y, seed) for seed, y in enumerate(sets) if abs(level_roots(y, level)) > 1.6]
    at_truth, whole = np.transpose([(each.at(truth), each.value) for each in found])
    print(f"\nA curved null: {np.sum(whole <= 0.05)} of 4000; {np.sum(at_truth <= 0.05)} at truth")
    assert (at_truth <= whole).all()
    assert is_within_level(np.sum(at_truth <= 0.05), len(sets))


@pytest.mark.parametrize("means", [(0.1, -0.05), (-0.1, 0.05), (0.3, 0.35), (0.02, 0.5)])
def test_a_products_interval_holds_both_branches_of_its_profile(means, rng):
    y = stats.zscore(rng.normal(size=(25, 2))) + means
    with pm.Model():
        b = pm.Normal("b", shape=2)
        pm.Normal("y", b[np.arange(50) % 2], pm.HalfNormal("sigma"), observed=y.ravel())
        low, high = pu.confidence_set("b[0] * b[1]", random_seed=1).interval("b[0] * b[1]")
    radius = np.sqrt(2 * np.expm1(stats.chi2.isf(0.05, 1) / 50))
    edge = complex(*means) + radius * np.exp(1j * np.linspace(0, 2 * np.pi, 1000))
    products = edge.real * edge.imag
    assert low < 0.9 * products.min() + 0.1 * products.mean()
    assert high > 0.9 * products.max() + 0.1 * products.mean()
    assert high - low < 1.6 * np.ptp(products)
