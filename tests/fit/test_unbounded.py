"""A null that can fit some of its rows exactly has an infinite supremum, and no other has."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from helpers import ols_maximum
from hypothesis import given
from hypothesis import strategies as st

import pymc_universal as pu
from pymc_universal._fit.denominator.unbounded import may_be_unbounded
from pymc_universal._model.prepare import preparation

SEED = {"random_seed": 1, "progressbar": False}
RNG = np.random.default_rng(0)
X, GROUP = RNG.normal(size=(40, 4)), np.arange(40) % 4
Y = RNG.uniform(0.1, 0.9, 40)
LAWS = {
    "Normal": lambda eta, s: (pm.Normal, dict(mu=eta, sigma=s)),
    "precision": lambda eta, s: (pm.Normal, dict(mu=eta, tau=s)),
    "Laplace": lambda eta, s: (pm.Laplace, dict(mu=eta, b=s)),
    "LogNormal": lambda eta, s: (pm.LogNormal, dict(mu=eta, sigma=s)),
    "Gamma": lambda eta, s: (pm.Gamma, dict(alpha=s, beta=s / pt.exp(eta))),
    "Gamma by its moments": lambda eta, s: (pm.Gamma, dict(mu=pt.exp(eta), sigma=s)),
    "Weibull": lambda eta, s: (pm.Weibull, dict(alpha=s, beta=pt.exp(eta))),
    "Beta": lambda eta, s: (pm.Beta, dict(mu=pt.sigmoid(eta), nu=s)),
    "hand-written": lambda eta, s: (
        lambda name, observed: pm.CustomDist(
            name, eta, s, logp=lambda y, m, s: pm.logp(pm.Normal.dist(m, s), y), observed=observed
        ),
        {},
    ),
}


def unbounded_on(model, null=None):
    tested = preparation.read(null, model, preparation.Options())[2]
    return lambda rows: may_be_unbounded(tested.likelihood.on(np.asarray(rows)), tested.region)


def slopes(units=1.0):
    return X * units @ pm.Normal("b", shape=4)


@pytest.mark.parametrize("units", [1.0, 1e4])
@pytest.mark.parametrize("name", LAWS)
def test_as_many_rows_as_coefficients(name, units):
    with pm.Model() as model:
        law, arguments = LAWS[name](slopes(units), pm.HalfNormal("s"))
        law("y", **arguments, observed=Y)
    is_unbounded = unbounded_on(model)
    assert [is_unbounded(range(n)) for n in (2, 4, 5, 30)] == [True, True, False, False]


@pytest.fixture(scope="module")
def factor():
    with pm.Model() as model:
        mean = pm.Normal("a", shape=4)[GROUP] + pm.Normal("b") * X[:, 0]
        pm.Normal("y", mean, pm.HalfNormal("s"), observed=Y)
    return unbounded_on(model)


@given(st.sets(st.integers(0, 39), min_size=1, max_size=8))
def test_it_is_the_rank_that_counts(factor, rows):
    design = np.c_[np.eye(4)[GROUP], X[:, 0]][sorted(rows)]
    assert factor(sorted(rows)) == (np.linalg.matrix_rank(design) == len(rows))


def test_a_null_takes_a_coefficient_away():
    with pm.Model() as model:
        pm.Normal("y", slopes(), pm.HalfNormal("s"), observed=Y)
    for null in ({"b": {0: 0}}, {"b[0] - b[1]": 0}):
        assert [unbounded_on(model, null)(range(n)) for n in (3, 4)] == [True, False]


@pytest.mark.parametrize(
    "scale",
    [
        lambda: 1.0,
        lambda: pm.Uniform("s", 0.1, 10),
        lambda: pt.sqrt(0.2 + pm.HalfNormal("s") ** 2),
    ],
)
def test_a_floor_under_the_scale_keeps_it_bounded(scale):
    with pm.Model() as model:
        pm.Normal("y", slopes(), scale(), observed=Y)
    assert not unbounded_on(model)(range(3))


@pytest.mark.parametrize("coding", ["one each", "against the first"])
@pytest.mark.parametrize("level", [0, 2])
def test_one_row_with_a_scale_of_its_own(coding, level):
    with pm.Model() as model:
        if coding == "one each":
            scale = pm.HalfNormal("s", shape=4)[GROUP]
        else:
            scale = pt.exp(np.c_[np.ones(40), np.eye(4)[GROUP, 1:]] @ pm.Normal("s", shape=4))
        pm.Normal("y", pm.Normal("mu"), scale, observed=Y)
    is_unbounded, others = unbounded_on(model), np.flatnonzero(level != GROUP)
    assert is_unbounded([level, *others])
    assert not is_unbounded([level, level + 4, *others])


def test_tied_outcomes_with_a_scale_of_their_own():
    with pm.Model() as model:
        scale = pm.HalfNormal("s", shape=4)[GROUP]
        pm.Normal("y", pm.Normal("mu"), scale, observed=np.where(np.arange(40) % 8, Y, 3.0))
    others = np.flatnonzero(GROUP)
    assert unbounded_on(model)([0, 8, 16, *others])
    assert not unbounded_on(model)([0, 4, 8, *others])


def test_heavy_tails_need_fit_only_some_rows():
    # With 4 rows fitted, the likelihood grows as scale ** (2 * (n - 4) - 4).
    with pm.Model() as model:
        pm.StudentT("y", nu=2, mu=slopes(), sigma=pm.HalfNormal("s"), observed=Y)
    assert [unbounded_on(model)(range(n)) for n in (5, 7)] == [True, False]


def test_a_later_censored_time_keeps_one_event_from_being_a_spike():
    time, limit = np.array([2.0, 1, 3, 4, 5]), np.array([np.inf, 1, 3, np.inf, np.inf])
    with pm.Model() as model:
        life = pm.Weibull.dist(pm.HalfNormal("shape"), pm.HalfNormal("scale"))
        pm.Censored("time", life, lower=None, upper=limit, observed=time)
    is_unbounded = unbounded_on(model)
    assert [is_unbounded(rows) for rows in ([0, 1], [0, 2], [1, 2])] == [True, False, False]


@pytest.mark.parametrize("method", ["auto", "split"])
def test_the_first_looks_of_a_monthly_series_are_no_evidence(rng, method):
    y = np.zeros(91)
    for t in range(90):
        y[t + 1] = 0.4 * y[t] + rng.normal()
    design = np.c_[rng.integers(2, size=90), np.eye(12)[np.arange(90) % 12], np.arange(90), y[:-1]]
    with pm.Model():
        pm.Normal("y", design @ pm.Normal("b", 0, 5, shape=15), pm.HalfNormal("s"), observed=y[1:])
        result = pu.sequential_lrt({"b": {0: 0}}, method=method, **SEED)
    is_saturated = result.times - (2 + 3 * 16) <= 14
    assert is_saturated.any() and not is_saturated.all()
    np.testing.assert_array_equal(result.log_e_values == -np.inf, is_saturated)
    assert not result.reject


def test_a_small_d0_has_the_least_squares_maximum_or_none():
    splits = [np.arange(n) for n in (2, 3, 4, 6)]
    with pm.Model():
        pm.Normal("y", slopes(), pm.HalfNormal("s"), observed=Y)
        result = pu.split_lrt({"b": {0: 0}}, splits=splits, **SEED)
    expected = [np.inf, np.inf, *(ols_maximum(X[d0, 1:], Y[d0]) for d0 in splits[2:])]
    np.testing.assert_allclose(result.log_denominators, expected, atol=1e-6)
