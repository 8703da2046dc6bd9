"""Checks of lifetimes that are not written as one censored variable."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_universal as pu
from pymc_universal._split.method import SplitTest

STARTS = np.arange(0, 3, 0.25)


@pytest.fixture(scope="module")
def by_period():
    with pm.Model() as model:
        x, at_risk = pm.Data("x", np.zeros(400)), pm.Data("at_risk", np.ones((400, 12)))
        risk = pm.math.exp(pm.Normal("a") + pm.Normal("b") * x)
        pm.Poisson("d", at_risk * risk[:, None], observed=pm.Data("died", np.ones((400, 12), int)))
    return model


def follow(model, x, life):
    time = np.minimum(life, 3)
    died = (life < 3)[:, None] & (time[:, None] // 0.25 == np.arange(12))
    at_risk = np.clip(time[:, None] - STARTS, 0, 0.25)
    pm.set_data({"x": x, "at_risk": at_risk, "died": died * 1}, model=model)


@pytest.mark.parametrize(
    ("shape", "curve", "worst"),
    [
        (lambda x: 2.0, 0, "trend along time"),
        (lambda x: 1.0, 0.7, "trend along x"),
        (lambda x: np.exp(0.6 * x), 0, "trend along x over time"),
    ],
)
def test_a_wrong_hazard_is_named(by_period, rng, shape, curve, worst):
    x = rng.normal(size=400)
    follow(by_period, x, rng.weibull(shape(x), 400) * np.exp(-curve * x**2))
    check = pu.check_model(by_period, splits=4, random_seed=0)
    assert check.failed[0] == worst
    assert "hazard" in check.findings[worst].advice
    assert check.plot().get_ylabel() == "events seen over those expected"


def test_a_right_hazard_passes_even_if_the_file_is_sorted_by_time(by_period, rng):
    x = rng.normal(size=400)
    life = rng.exponential(np.exp(-0.5 * x))
    order = np.argsort(life)
    follow(by_period, x[order], life[order])
    assert pu.check_model(by_period, splits=4, random_seed=0).log_e_value < 1


@pytest.mark.long
def test_each_bent_hazard_is_a_density_of_one_subject_s_lifetime(monkeypatch, by_period, rng):
    monkeypatch.setattr(SplitTest, "null_on_d0", lambda self, number: self.null.on())
    x = rng.normal(size=400)
    life = rng.weibull(1.5, 400) * np.exp(-0.5 * x)
    nodes, weights = np.polynomial.legendre.leggauss(2)
    at_risk = 0.125 * (nodes + 1)
    # The Poisson form of a death's density has the time at risk in its period as a further factor.
    deaths = zip(
        (STARTS[:, None] + at_risk).ravel(), np.tile(0.125 * weights / at_risk, 12), strict=True
    )
    totals = 0
    for life[0], weight in [*deaths, (4, 1)]:
        follow(by_period, x, life)
        check = pu.check_model(by_period, splits=[[0]], random_seed=0)
        logs = [check.directions[name] for name in sorted(check.directions)]
        totals += weight * np.exp(logs + check.log_denominators[0])
    assert "trend along time" in check.directions
    np.testing.assert_allclose(totals, 1, atol=1e-4)


def in_two_parts(life, limit, sign=1):
    died = life < limit
    with pm.Model() as model:
        rate = pm.Exponential("rate", 1)
        pm.Exponential("deaths", rate, observed=life[died])
        log_survival = -rate * limit[~died]
        pm.Potential("alive", log_survival if sign > 0 else pm.math.log1mexp(log_survival))
    return model


def test_deaths_and_survivors_are_checked_together(rng):
    options = {"potentials": {"alive": "likelihood"}, "splits": 4, "random_seed": 0}
    limit = rng.uniform(0.7, 1.2, 600)
    life = rng.exponential(size=600)
    # Alone, the deaths are far from exponential.
    dead = life[life < limit]
    assert stats.kstest(dead / dead.mean(), "expon").pvalue < 0.01
    assert pu.check_model(in_two_parts(life, limit), **options).log_e_value < 1
    assert pu.check_model(in_two_parts(rng.weibull(2, 600), limit), **options).reject
    with pytest.raises(pu.UnsupportedModelError, match="no distribution for a single outcome"):
        pu.check_model(in_two_parts(life, limit, sign=-1), **options)
