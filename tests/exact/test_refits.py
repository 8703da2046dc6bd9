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
