"""Size, power and coverage of the fixed-sample methods. `pytest -m slow -s` prints the figures."""

import numpy as np
import pymc as pm
import pytest
from helpers import mixture_model, normal_model, three_components
from scipy import stats

import pymc_universal as pu

pytestmark = pytest.mark.slow


def rejection_rate(null, model, draw, runs, **options):
    rng, rejections = np.random.default_rng(1), 0
    for _ in range(runs):
        y = draw(rng)
        for each in (null, model):
            pm.set_data({"y_data": y}, model=each)
        rejections += pu.split_lrt(
            null, model=model, random_seed=rng, progressbar=False, **options
        ).reject
    print(f"rejected {rejections} of {runs}")
    return rejections / runs


@pytest.mark.parametrize(("mu", "low", "high"), [(0, 0, 0.1), (1.5, 0.9, 1)])
def test_one_against_two_components(mu, low, high):
    def draw(rng):
        return rng.normal(rng.choice([-mu, mu], 200))

    models = normal_model(np.zeros(200)), mixture_model(np.zeros(200), 2)
    assert low <= rejection_rate(*models, draw, 200, alpha=0.1) <= high


def two_components(rng):
    k = rng.integers(0, 2, 400)
    return rng.normal(np.array([-3, 0])[k], np.array([0.6, 0.3])[k])


@pytest.mark.parametrize(
    ("draw", "runs", "low", "high"),
    [(two_components, 20, 0, 0.05), (three_components, 60, 0.95, 1)],
)
def test_two_against_three_components_with_free_scales(draw, runs, low, high):
    models = [mixture_model(np.zeros(400), k, free_scales=True) for k in (2, 3)]
    assert low <= rejection_rate(*models, draw, runs) <= high


@pytest.mark.parametrize(("size", "published"), [(1, 4.88), (2, 3.74), (10, 3.08)])
def test_squared_radius_over_the_classical_one(rng, size, published):
    ratios = []
    with pm.Model():
        theta = pm.Flat("theta", shape=size)
        pm.Deterministic("first", theta[0])
        pm.Normal("y", theta, 1, observed=pm.Data("y_data", np.zeros((40, size))))
        for _ in range(400):
            pm.set_data({"y_data": rng.normal(size=(40, size))})
            lower, upper = pu.confidence_set(
                "first", splits=pu.Holdout(), alpha=0.1, random_seed=rng
            ).interval("first")
            ratios.append(((upper - lower) / 2) ** 2 * 40 / stats.chi2.ppf(0.9, size))
    print(f"ratio {np.mean(ratios):.2f} ± {stats.sem(ratios):.2f}")
    assert np.mean(ratios) == pytest.approx(published, abs=3 * stats.sem(ratios))


def uniform_model():
    with pm.Model() as model:
        pm.Uniform("y", 0, pm.HalfNormal("theta", 5), observed=pm.Data("y_data", np.ones(30)))
    return model, {"theta": 3}, lambda rng: rng.uniform(0, 3, 30)


def ratio_model():
    with pm.Model() as model:
        means = pm.Normal("means", 0, 10, shape=2)
        pm.Deterministic("ratio", means[0] / means[1])
        pm.Normal("y", means, 1, observed=pm.Data("y_data", np.ones((30, 2))))
    return model, {"ratio": 20}, lambda rng: rng.normal([1, 0.05], 1, (30, 2))


def weights_model():
    truth = {"w": [0.3, 0.7], "mu": [-1.5, 1.5]}
    return (
        mixture_model(np.zeros(100), 2),
        truth,
        lambda rng: rng.normal(rng.choice(truth["mu"], 100, p=truth["w"])),
    )


@pytest.mark.parametrize(
    ("case", "runs"), [(uniform_model, 100), (ratio_model, 100), (weights_model, 20)]
)
def test_coverage(rng, case, runs):
    model, truth, draw = case()
    covered = 0
    for _ in range(runs):
        pm.set_data({"y_data": draw(rng)}, model=model)
        found = pu.confidence_set(
            list(truth), model=model, splits=2, alpha=0.1, random_seed=rng, progressbar=False
        )
        covered += all(
            any(low <= value <= high for low, high in pieces)
            for name in truth
            for value, pieces in zip(
                np.ravel(truth[name]), found.pieces(name).values(), strict=True
            )
        )
    print(f"covered {covered} of {runs}")
    assert covered >= 0.9 * runs
