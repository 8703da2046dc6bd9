"""A prior enters the null only as the law of a real group effect. No rejection rests on a bound."""

from concurrent.futures import ThreadPoolExecutor

import bambi
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
import statsmodels.api as sm
import threadpoolctl
from helpers import normal_maximum, ols_maximum
from scipy import stats

import pymc_universal as pu
from pymc_universal._model.prepare.rewriting import read_model

QUICK = {"splits": 3, "random_seed": 0}
G, T = np.repeat(np.arange(6), 12), np.tile(np.linspace(1, 6, 12), 6)


def wide():
    return pm.Normal("u", 0, 10, shape=6)


def standard():
    return pm.Normal("u", shape=6)


def positive(name="k", **options):
    return pm.HalfNormal(name, **options)


def bateman(ka, ke):
    return ka / (ka - ke) * (pt.exp(-ke * T) - pt.exp(-ka * T))


def correlated():
    chol = pm.LKJCholeskyCov("c", n=2, eta=2, sd_dist=pm.Exponential.dist(1))[0]
    u = pm.Normal("u", shape=(6, 2)) @ chol.T
    return u[G, 0] + u[G, 1] * T


def process():
    kernel = positive() ** 2 * pm.gp.cov.ExpQuad(1, positive("ell"))
    cov = kernel(np.arange(6.0)[:, None]) + 1e-6 * np.eye(6)
    return (pt.linalg.cholesky(cov) @ standard())[G]


FIXED = {
    "decay": lambda s: wide()[G] * pt.exp(-positive() * T),
    "decay with a standard prior": lambda s: standard()[G] * pt.exp(-positive() * T),
    "saturation": lambda s: wide()[G] * T / (positive() + T),
    "power": lambda s: standard()[G] * T ** pm.Normal("k"),
    "logistic": lambda s: wide()[G] * pt.sigmoid(pm.Normal("k") * (T - 3)),
    "integral of a decay": lambda s: (k := positive()) ** -1 * standard()[G] * (1 - pt.exp(-k * T)),
    "two compartments": lambda s: wide()[G] * bateman(positive(), positive("ke")),
    "a basis that moves": lambda s: pt.exp(-positive(shape=6) * T[:, None]) @ wide(),
    "a share": lambda s: standard()[G] * pm.Beta("k", 1, 1),
    "a profile": lambda s: wide()[G] * positive(shape=12)[np.arange(72) % 12],
    "conjugate": lambda s: pm.Normal("u", 0, 100 * s, shape=6)[G],
    "conjugate and non-centred": lambda s: (s * standard())[G],
    "conjugate with a mean": lambda s: pm.Normal("u", pm.Normal("m"), 3 * s, shape=6)[G],
}
EFFECTS = {
    "centred": lambda s: pm.Normal("u", 0, positive(), shape=6)[G],
    "a known spread": lambda s: pm.Normal("u", pm.Normal("m"), 1, shape=6)[G],
    "a ratio of scales": lambda s: pm.Normal("u", 0, positive() * s, shape=6)[G],
    "non-centred": lambda s: (positive() * standard())[G],
    "a ratio, non-centred": lambda s: (standard() * s * positive())[G],
    "a log scale": lambda s: pt.exp(pm.Normal("k") / 2) * standard()[G],
    "a precision": lambda s: standard()[G] / pt.sqrt(positive()),
    "a slope": lambda s: standard()[G] * T * positive(),
    "amplitudes": lambda s: (
        (pm.Normal("m") + positive("tau") * standard())[G] * pt.exp(-positive() * T)
    ),
    "summing to 0": lambda s: (positive() * pm.ZeroSumNormal("u", shape=6))[G],
    "correlated": lambda s: correlated(),
    "a process": lambda s: process(),
}


@pytest.mark.parametrize("name", [*FIXED, *EFFECTS])
def test_only_real_effects_are_integrated(name):
    with pm.Model() as model:
        s = positive("s")
        pm.Normal("y", (FIXED | EFFECTS)[name](s), s, observed=np.sin(T + G))
    assert [each.name for each in read_model(model).effects] == (["u"] if name in EFFECTS else [])


def test_fixed_amplitudes(rng):
    y = rng.normal(np.linspace(80, 120, 6)[G] * np.exp(-0.3 * T), 10)
    with pm.Model():
        pm.Normal("y", FIXED["decay"](None), pm.HalfNormal("s", 100), observed=y)
        result = pu.split_lrt({"k": 0.3}, **QUICK)
        chosen = pu.fit_mle({"k": 0.3}, integrate=["u"])
    design = np.eye(6)[G] * np.exp(-0.3 * T)[:, None]
    expected = [ols_maximum(design[d0], y[d0]) for d0 in result.splits]
    np.testing.assert_allclose(result.log_denominators, expected, atol=1e-6)
    assert not result.reject
    assert chosen.integrated == ("u",)


def test_a_conjugate_prior(rng):
    y = rng.normal(10 + rng.normal(size=6)[G])
    with pm.Model():
        s = positive("s")
        pm.Normal("y", pm.Normal("mu", 0, s, shape=6)[G], s, observed=y)
        result = pu.split_lrt({"s": 1}, **QUICK)
    d0 = result.splits[0]
    means = pd.Series(y[d0]).groupby(G[d0]).transform("mean")
    assert result.log_denominators[0] == pytest.approx(stats.norm.logpdf(y[d0], means).sum())


def test_zero_sum_effects_with_a_scale_for_each_row(rng):
    scales, index = np.array([0.2, 1.0, 3.0]), tuple(np.indices((3, 3, 3)).reshape(3, -1))
    y = rng.normal(size=27)
    with pm.Model():
        u = pm.ZeroSumNormal("u", positive("t") * scales[:, None], shape=(3, 3, 3))
        pm.Normal("y", u[index], 0.3, observed=y)
        found = pu.fit_mle({"t": 1.0}).log_likelihood
    laws = [
        stats.multivariate_normal(cov=s**2 * (np.eye(3) - 1 / 3) + 0.09 * np.eye(3)) for s in scales
    ]
    assert found == pytest.approx(
        sum(laws[j].logpdf(y.reshape(3, 3, 3)[:, j]).sum() for j in range(3))
    )


BOUNDED = {
    "a ceiling on the scale": lambda: (pm.Normal("a"), pm.Uniform("s", 0, 10)),
    "a floor under the scale": lambda: (pm.Normal("a"), pm.Uniform("s", 500, 1000)),
    "a truncated scale": lambda: (pm.Normal("a"), pm.TruncatedNormal("s", 1, 1, lower=0, upper=3)),
    "a positive intercept": lambda: (positive("a"), positive("s")),
    "a share as intercept": lambda: (pm.Beta("a", 1, 1), positive("s")),
    "both": lambda: (pm.Uniform("a", -5, 5), pm.Uniform("s", 0.1, 2)),
}


@pytest.mark.parametrize("name", BOUNDED)
def test_a_bound_of_convenience_is_lifted(rng, name):
    x = rng.normal(size=120)
    y = rng.normal(-300 + 90 * x, 60)
    with pm.Model():
        a, s = BOUNDED[name]()
        pm.Normal("y", a + pm.Normal("b", 0, 100) * x, s, observed=y)
        true, false = (pu.split_lrt({"b": b}, **QUICK) for b in (90, 0))
    expected = [ols_maximum(np.ones((len(d0), 1)), (y - 90 * x)[d0]) for d0 in true.splits]
    np.testing.assert_allclose(true.log_denominators, expected, atol=1e-6)
    assert true.null_estimates[0]["s"] == pytest.approx((y - 90 * x)[true.splits[0]].std())
    assert true.at_bounds == true.report.lifted != ()
    assert not true.reject
    assert false.reject


@pytest.fixture(scope="module")
def too_narrow():
    rng = np.random.default_rng(0)
    x = rng.normal(size=150)
    with pm.Model() as model:
        mean = pm.Normal("a", 0, 50) + pm.Normal("b", 0, 50) * x
        pm.Normal("y", mean, pm.Uniform("s", 0, 10), observed=rng.normal(0, 60, 150))
    return model


def test_every_method_goes_past_the_bound(too_narrow):
    sets = pu.confidence_set(["b", "s"], model=too_narrow, **QUICK)
    assert -40 < sets.interval("b")[0] < 0 < sets.interval("b")[1] < 40
    assert 40 < sets.interval("s")[0] < 60 < sets.interval("s")[1] < 90
    assert sets.contains({"s": 60})
    assert not pu.check_model(too_narrow, **QUICK).reject
    assert not pu.sequential_lrt({"b": 0}, model=too_narrow, random_seed=0).reject
    assert not pu.split_lrt({"s": pu.Between(5)}, model=too_narrow, **QUICK).reject
    assert not pu.monte_carlo_lrt({"b": 0}, model=too_narrow, draws=39, random_seed=0).reject
    sequence = pu.confidence_sequence("s", model=too_narrow, batch_size=50, random_seed=0)
    assert sequence.lower[-1] < 60 < sequence.upper[-1]
    fit = pu.fit_mle(too_narrow)
    assert (fit.point["s"], fit.at_bounds) == (pytest.approx(10), ("s = 10",))


def test_bounds_under_other_likelihoods(rng):
    x = rng.normal(size=150)
    y = rng.poisson(np.exp(4 + 0.3 * x))
    with pm.Model():
        pm.Poisson("y", pm.Uniform("base", 0, 20) * pt.exp(pm.Normal("b") * x), observed=y)
        result = pu.split_lrt({"b": 0.3}, **QUICK)
    d0 = result.splits[0]
    best = sm.GLM(y[d0], np.ones(len(d0)), sm.families.Poisson(), offset=0.3 * x[d0]).fit().llf
    assert result.log_denominators[0] == pytest.approx(best)


@pytest.mark.parametrize("prior", [pm.DiscreteUniform, pm.Uniform])
def test_a_switchpoint_beyond_its_prior(rng, prior):
    t = np.arange(100)
    y = rng.normal(5 * (t > 70))
    with pm.Model():
        pm.Normal("y", pm.Normal("a") * (t > prior("k", 40, 60)), positive("s"), observed=y)
        result = pu.split_lrt({"s": 1}, splits=1, random_seed=0)
    assert result.log_denominators[0] >= stats.norm.logpdf(y, 5 * (t > 70))[result.splits[0]].sum()


def test_a_bound_that_is_the_hypothesis_stays(rng):
    x = rng.normal(size=100)
    y = rng.normal(-40 * x, 30)

    def model(slope):
        with pm.Model() as built:
            pm.Normal("y", slope("b", sigma=50) * x, pm.Uniform("s", 0, 10), observed=y)
        return built

    result = pu.split_lrt(model(pm.HalfNormal), model=model(pm.Normal), **QUICK)
    assert result.log_denominators[0] == pytest.approx(normal_maximum(y[result.splits[0]]))
    assert result.reject


def test_an_outcome_that_equals_a_bound_changes_no_support():
    for least, bound in [(126.0, 125.0), (125.0, 125.0), (125.3751, 125.3751)]:
        with pm.Model():
            mu = pm.Uniform("mu", 0.0, bound)
            pm.Normal("y", mu, 30, observed=np.r_[least, np.arange(170.0, 230)])
            assert pu.fit_mle().point["mu"] == pytest.approx(bound)


def test_earlier_calls_change_nothing(rng):
    first, second = rng.normal(0, 1, 100), rng.normal(1, 1, 100)

    def run(*earlier):
        with pm.Model():
            mu = pm.Normal("mu", first.mean(), 0.05)
            pm.Deterministic("table", mu * np.arange(30.0))
            pm.Normal("y", mu, 1, observed=pm.Data("y_data", first))
            for y in (*earlier, second):
                pm.set_data({"y_data": y})
                result = pu.split_lrt({"mu": 0}, estimator="map", **QUICK)
        return result.log_e_value, list(result.estimates[0])

    assert run() == run(first) == run(second[:20], first)


def test_threads_change_nothing():
    def model():
        with pm.Model() as built:
            counts = np.random.default_rng(0).poisson(3, 30)
            pm.Poisson("y", pm.Exponential("rate", 1), observed=counts)
        return built

    def run(rate):
        own = pu.split_lrt({"rate": rate}, model=model(), **QUICK).log_e_value
        simulated = pu.monte_carlo_lrt({"rate": rate}, model=shared, draws=39, random_seed=0)
        return own, simulated.statistic, simulated.simulated.tolist()

    shared, rates = model(), [3.0, 10.0, 3.0, 0.5, 3.0, 10.0]
    in_turn = list(map(run, rates))
    before = pytensor.config.cxx, threadpoolctl.threadpool_info()
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(run, rates)) == in_turn
    assert (pytensor.config.cxx, threadpoolctl.threadpool_info()) == before


@pytest.mark.parametrize(
    "prior",
    [bambi.Prior("Uniform", lower=30, upper=120), bambi.Prior("LogNormal", mu=4.2, sigma=0.3)],
)
def test_bambis_intercept_prior_is_at_the_predictors_means(rng, prior):
    height = rng.normal(170, 8, 200)
    weight = 70 + 0.9 * (height - 170) + rng.normal(0, 5, 200)
    table = pd.DataFrame({"height": height, "weight": weight})
    model = bambi.Model("weight ~ height", table, priors={"Intercept": prior})
    point = pu.fit_mle(model).point
    np.testing.assert_allclose(
        [point["height"], point["Intercept"]], np.polyfit(height, weight, 1), 1e-5
    )
    lower, upper = pu.confidence_set("height", model=model, **QUICK).interval("height")
    assert 0.5 < lower < 0.9 < upper < 1.3


def test_a_bambi_estimate_is_that_of_bambis_own_model(rng):
    x = rng.normal(50, 1, 40)
    table = pd.DataFrame({"x": x, "y": rng.normal(x - 48)})
    priors = {
        "Intercept": bambi.Prior("Normal", mu=0, sigma=0.1),
        "x": bambi.Prior("Flat"),
        "sigma": 1.0,
    }
    model = bambi.Model("y ~ x", table, priors=priors)
    found = pu.split_lrt({"x": 0}, model=model, estimator="map", splits=[np.arange(10)]).estimates[
        0
    ]
    design = np.c_[np.ones(30), x[10:] - x.mean()]
    centred, slope = np.linalg.solve(design.T @ design + np.diag([100, 0]), design.T @ table.y[10:])
    assert (found["Intercept"], found["x"]) == pytest.approx(
        (centred - slope * x.mean(), slope), 1e-4
    )


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        (bambi.Formula("y ~ x", "sigma ~ z"), "gaussian"),
        (bambi.Formula("y ~ x", "nu ~ z"), "t"),
        ("censored(y, status) ~ x", "gaussian"),
        ("y ~ x + (z | g)", "gaussian"),
        ("y ~ x + C(g)", "t"),
    ],
)
def test_bambis_priors_do_not_move_with_d0(rng, formula, family):
    table = pd.DataFrame(rng.normal(size=(60, 3)), columns=["x", "y", "z"])
    table = table.assign(status=["none", "none", "none", "right"] * 15, g=np.arange(60) % 3)
    d0, found = np.arange(36), []
    for stretch in (1, 20):
        changed = table.assign(y=np.where(table.index < 36, table.y * stretch + stretch, table.y))
        model = bambi.Model(formula, changed, family=family)
        found.append(
            pu.split_lrt({"x": 0}, model=model, splits=[d0], integrate=[], random_seed=1).estimates[
                0
            ]
        )
    np.testing.assert_equal(*found)


def test_a_student_t_regression_does_not_fall_into_a_spike(rng):
    """A fit to a few rows can put its scale near 0, with far under 1 degree of freedom."""
    table = pd.DataFrame(rng.normal(size=(60, 3)), columns=["x", "y", "z"])
    table = table.assign(y=np.where(table.index < 36, 20 * table.y + 20, table.y))
    model = bambi.Model("y ~ x + C(g)", table.assign(g=np.arange(60) % 3), family="t")
    design = np.eye(3)[np.arange(36) % 3]
    for seed in range(10):
        result = pu.split_lrt({"x": 0}, model=model, splits=[np.arange(36)], random_seed=seed)
        assert result.smoothing is None
        normal = ols_maximum(design, table.y[:36].to_numpy())
        assert result.log_denominators[0] == pytest.approx(normal, abs=1e-3)


def test_bambi_priors_that_change_in_the_fifth_decimal(rng):
    x = rng.normal(0, 3e4, 100)
    table = pd.DataFrame({"x": x, "y": 3e-5 * x + rng.normal(0, 0.1, 100)})
    model = bambi.Model("y ~ x", table, priors={"x": bambi.Prior("Uniform", lower=0, upper=1e-5)})
    assert pu.fit_mle(model).point["x"] == pytest.approx(1e-5)
    model.set_priors({"x": bambi.Prior("Uniform", lower=0, upper=4e-5)})
    assert pu.fit_mle(model).point["x"] == pytest.approx(np.polyfit(x, table.y, 1)[0])
