"""An estimate that does not exist is NaN or infinite, with its cause, in every result alike."""

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import special

import pymc_universal as pu

QUICK = {"random_seed": 0, "progressbar": False}
INF, NAN = np.inf, np.nan
rng = np.random.default_rng(0)
N = 90
X, NOISE = rng.normal(size=(2, N))
CELL = np.arange(N) % 3
COUNTS = rng.poisson(4, N)


def least_squares(y, *columns):
    return np.linalg.lstsq(np.column_stack([np.ones(N), *columns]), y)[0]


def coefficients(*columns):
    return pm.Normal("a", 0, 5) + np.column_stack(columns) @ pm.Normal("b", shape=len(columns))


def empty_cell():
    pm.Normal("y", coefficients(X, 0 * X), pm.HalfNormal("s"), observed=X + NOISE)
    a, b = least_squares(X + NOISE, X)
    return {"a": a, "b[0]": b, "b[1]": NAN, "b[0] + b[1]": NAN}


def collinear():
    pm.Normal("y", coefficients(X, 2000 * X, CELL), pm.HalfNormal("s"), observed=X + NOISE)
    a, b, c = least_squares(X + NOISE, X, CELL)
    return {"a": a, "b[0]": NAN, "b[1]": NAN, "b[2]": c, "b[0] + 2000 * b[1]": b}


def nearly_collinear():
    year = 2010.0 + np.arange(N) % 11
    pm.Normal("y", coefficients(year, year**2, 0 * X), pm.HalfNormal("s"), observed=NOISE)
    return {"b[1]": np.polyfit(year - 2015, NOISE, 2)[0], "b[2]": NAN}


def product():
    mean = pm.Deterministic("slope", pm.Normal("a", 1) * pm.Normal("b", 1)) * X
    pm.Normal("y", mean, 1, observed=X + NOISE)
    return {"a": NAN, "b": NAN, "slope": X @ (X + NOISE) / (X @ X)}


def complete_separation():
    pm.Bernoulli("y", logit_p=-pm.Normal("b") * X * 1000, observed=X > 0)
    return {"b": -INF, "exp(b)": 0}


def quasi_separation():
    y = (NOISE > 0) | (CELL == 2)
    pm.Bernoulli("y", logit_p=coefficients(CELL == 1, CELL == 2), observed=y)
    first, second = (special.logit(y[i == CELL].mean()) for i in (0, 1))
    return {"a": first, "b[0]": second - first, "b[1]": INF, "exp(b[1])": INF}


def zeros_in_the_reference_cell():
    y = COUNTS * (CELL > 0)
    pm.Poisson("y", pm.math.exp(coefficients(CELL == 1, CELL == 2)), observed=y)
    ratio = np.log(y[CELL == 2].mean() / y[CELL == 1].mean())
    return {"a": -INF, "b[0]": INF, "b[1]": INF, "b[1] - b[0]": ratio}


def two_cells_of_zeros():
    y = COUNTS * (CELL == 0)
    pm.Poisson("y", pm.math.exp(pm.Normal("b", shape=3)[CELL]), observed=y)
    return {"b[0]": np.log(y[CELL == 0].mean()), "b[1]": -INF, "b[1] - b[2]": NAN}


def rate_of_zero():
    y = COUNTS * (CELL == 0)
    pm.Poisson("y", pm.Exponential("rate", 1, shape=2)[np.minimum(CELL, 1)], observed=y)
    return {"rate[1]": 0, "log(rate[1])": -INF}


def no_overdispersion():
    y = np.random.default_rng(1).binomial(8, 0.5, N)
    pm.NegativeBinomial("y", mu=pm.HalfNormal("mu", 5), alpha=pm.Exponential("k", 1), observed=y)
    return {"mu": y.mean(), "k": INF}


def light_tails():
    y = special.ndtr(NOISE)
    pm.StudentT(
        "y", pm.Gamma("nu", 2, 0.1), mu=pm.Normal("a"), sigma=pm.HalfNormal("s"), observed=y
    )
    return {"a": y.mean(), "s": y.std(), "nu": INF}


def bounded_prior():
    y = COUNTS * (CELL > 0)
    pm.Poisson("y", pm.math.exp(pm.Uniform("b", -5, 5, shape=3)[CELL]), observed=y)
    return {"b[0]": -INF, "b[1]": np.log(y[CELL == 1].mean())}


def empty_cell_at_a_kink():
    pm.Laplace("y", pm.Normal("b", shape=2)[0 * CELL[1:]], 1, observed=NOISE[1:])
    return {"b[1]": NAN}


MODELS = [
    empty_cell,
    collinear,
    nearly_collinear,
    product,
    complete_separation,
    quasi_separation,
    zeros_in_the_reference_cell,
    two_cells_of_zeros,
    rate_of_zero,
    no_overdispersion,
    light_tails,
    empty_cell_at_a_kink,
]


@pytest.mark.parametrize("build", [*MODELS, bounded_prior])
def test_entries_and_contrasts(build):
    with pm.Model():
        expected = build()
        for name, value in expected.items():
            result = pu.split_lrt({name: pu.Between(lower=1e-3)}, splits=1, **QUICK)
            (found,) = result.estimate.values()
            # It is the fit to D1, which need only be finite where the estimate exists.
            assert np.isfinite(found) if np.isfinite(value) else str(found) == str(value), name


@pytest.mark.parametrize("build", MODELS)
def test_maximum_likelihood(build):
    with pm.Model():
        expected = build()
        found = pu.fit_mle().summary()["estimate"]
    names = [name for name in expected if name in found]
    assert_allclose(found[names], [expected[name] for name in names], atol=2e-4)


@pytest.mark.long
@pytest.mark.parametrize("build", [collinear, zeros_in_the_reference_cell])
def test_every_result_agrees_and_can_be_drawn_and_saved(build, tmp_path):
    with pm.Model():
        expected = build()
        null, cause = {"b[0]": 0}, "do not identify" if build is collinear else "keeps rising"
        sets = pu.confidence_set(list(expected), **QUICK)
        assert_allclose(sets.summary()["estimate"], list(expected.values()), atol=1e-4)
        tables = [sets, pu.summary(var_names="b[0]", **QUICK), pu.fit_mle()]
        tests = [
            pu.universal_test(null, **QUICK),
            pu.split_lrt(null, splits=2, **QUICK),
            pu.equivalence_test("b[0]", -1, 1, **QUICK),
        ]
    for i, result in enumerate(tables + tests):
        result.save(tmp_path / f"{i}.nc")
        loaded = pu.load(tmp_path / f"{i}.nc")
        found = loaded.estimate if result in tests else loaded.summary().iloc[:, 0]
        assert_allclose(found["b[0]"], expected["b[0]"])
        assert cause in " ".join(str(loaded).split())
        loaded.plot().figure.canvas.draw()
    sets.plot("b[0]", kind="profile").figure.canvas.draw()


def test_a_band_keeps_its_estimates_beside_a_cell_of_zeros():
    x = np.arange(N) % 2 * 1.0
    y = COUNTS * (x == 0)
    with pm.Model():
        pm.Poisson("y", pm.math.exp(pm.Normal("a") + pm.Normal("b") * pm.Data("x", x)), observed=y)
        band = pu.confidence_band({"x": [0, 0.5, 1]}, **QUICK)
    assert_allclose(band.estimate, [y[x == 0].mean(), 0, 0], atol=1e-4)
