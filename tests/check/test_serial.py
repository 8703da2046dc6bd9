"""Serial correlation: it is found and named, by true densities, and sorting is not taken for it."""

import itertools

import numpy as np
import pymc as pm
import pytest
from scipy import linalg, signal, special, stats

import pymc_universal as pu
from pymc_universal._check import serial
from pymc_universal._invariant.regression import LinearNull
from pymc_universal._likelihood.outcome import Outcome
from pymc_universal._split.method import SplitTest

QUICK = {"splits": 4, "random_seed": 0}
N = 300
LAWS = {
    "normal": lambda eta: stats.norm(eta),
    "gamma": lambda eta: stats.gamma(3, scale=np.exp(eta) / 3),
    "poisson": lambda eta: stats.poisson(np.exp(1 + eta)),
    "bernoulli": lambda eta: stats.bernoulli(special.expit(eta)),
}


def regression(law, n=N, group_size=0):
    with pm.Model() as model:
        dtype = float if law in ("normal", "gamma") else int
        y = pm.Data("y_data", np.ones(n, dtype))
        eta = pm.Normal("a") + pm.Normal("b") * pm.Data("x", np.zeros(n))
        if group_size:
            effects = pm.Normal("u", 0, pm.HalfNormal("tau"), shape=n // group_size)
            eta += effects[np.arange(n) // group_size]
        if law == "normal":
            pm.Normal("y", eta, pm.HalfNormal("s"), observed=y)
        elif law == "gamma":
            shape = pm.HalfNormal("k", 5)
            pm.Gamma("y", shape, shape / pm.math.exp(eta), observed=y)
        elif law == "poisson":
            pm.Poisson("y", pm.math.exp(eta), observed=y)
        else:
            pm.Bernoulli("y", logit_p=eta, observed=y)
    return model


@pytest.fixture(scope="module")
def models():
    return {law: regression(law) for law in LAWS}


def errors(rng, rho, n=N):
    return signal.lfilter([np.sqrt(1 - rho**2)], [1, -rho], rng.normal(size=n + 50))[50:]


def load(model, x, y):
    pm.set_data({"x": x, "y_data": y.astype(model["y_data"].dtype)}, model=model)
    return model


def draw(law, rng, rho, n=N):
    x = rng.normal(size=n)
    return x, LAWS[law](0.5 * x).ppf(special.ndtr(errors(rng, rho, n)))


@pytest.mark.parametrize(
    ("law", "rho"),
    [("normal", 0.53), ("normal", -0.53), ("gamma", 0.53), ("poisson", 0.53), ("bernoulli", 0.8)],
)
def test_it_is_found_and_named(models, rng, law, rho):
    check = pu.check_model(load(models[law], *draw(law, rng, rho)), random_seed=0)
    assert check.failed[0] == "serial correlation"
    assert check.plot().get_xlabel() == "residual of the row before"


def test_the_correlation_that_is_printed(models, rng):
    x, y = draw("normal", rng, 0.53)
    check = pu.check_model(load(models["normal"], x, y), random_seed=0)
    residuals = y - np.polyval(np.polyfit(x, y, 1), x)
    words = check.findings["serial correlation"].advice.split("correlation of ")[1]
    assert float(words[:4]) == pytest.approx(np.corrcoef(residuals[1:], residuals[:-1])[0, 1], 0.04)


def test_a_rising_series_that_is_regressed_on_time(models, rng):
    time = np.arange(N) / 10
    model = load(models["normal"], time, time + 0.03 * errors(rng, 0.6))
    assert pu.check_model(model, **QUICK).failed[0] == "serial correlation"


@pytest.mark.parametrize("size", [N, 50, 10, 5])
@pytest.mark.parametrize("by", ["outcome", "residual"])
def test_sorting_is_no_evidence(models, rng, by, size):
    x, y = draw("normal", rng, 0)
    key = y if by == "outcome" else y - np.polyval(np.polyfit(x, y, 1), x)
    order = np.lexsort((key, np.arange(N) // size))
    check = pu.check_model(load(models["normal"], x[order], y[order]), random_seed=0)
    assert not check.reject
    assert check.directions["serial correlation"] == -np.inf
    assert check.sorted_by == ("y",)


@pytest.mark.parametrize("law", ["poisson", "bernoulli"])
@pytest.mark.parametrize("size", [N, 20])
def test_discrete_outcomes_that_are_sorted_within_groups(models, rng, law, size):
    x, y = draw(law, rng, 0)
    site = np.arange(N) // size
    order = np.lexsort((y, site))
    model = load(models[law], x[order], y[order])
    assert not pu.check_model(model, covariates={"site": site.astype(str)}, **QUICK).reject


@pytest.mark.parametrize("law", ["normal", "poisson"])
def test_within_the_groups_of_a_hierarchy(rng, law):
    model, x = regression(law, 600, group_size=30), rng.normal(size=600)
    eta = 0.5 * x + np.repeat(rng.normal(0, 0.5, 20), 30)
    y = LAWS[law](eta).ppf(special.ndtr(errors(rng, 0.6, 600)))
    assert pu.check_model(load(model, x, y), **QUICK).failed[0] == "serial correlation"


@pytest.mark.parametrize(("law", "size"), [("normal", 2), ("bernoulli", 15)])
def test_a_hierarchy_that_is_sorted_within_its_groups(rng, law, size):
    x, y = draw(law, rng, 0)
    order = np.lexsort((y, np.arange(N) // size))
    check = pu.check_model(load(regression(law, N, size), x[order], y[order]), **QUICK)
    assert check.directions["serial correlation"] == -np.inf
    assert not check.reject


@pytest.mark.parametrize("group_size", [0, 20])
def test_the_numerator_sums_to_one_over_neighbouring_rows(monkeypatch, rng, group_size):
    monkeypatch.setattr(SplitTest, "null_on_d0", lambda self, number: self.null.on())
    model, (x, y) = regression("bernoulli", 160, group_size), draw("bernoulli", rng, 0.85, 160)
    d0, found = [0, 5, 6, 7], []
    for values in itertools.product([0, 1], repeat=len(d0)):
        y[d0] = values
        check = pu.check_model(load(model, x, y), splits=[d0], random_seed=0)
        logs = [check.directions[name] for name in ("serial correlation", "level")]
        found.append(np.exp(logs + check.log_denominators[0]))
    bent, plain = np.transpose(found)
    assert bent.sum() == pytest.approx(1, abs=1e-9)
    assert np.abs(bent - plain).sum() > 0.3


@pytest.mark.parametrize("scaled", [True, False])
def test_the_bayes_factor_is_the_density_ratio_of_the_residuals(rng, scaled):
    rows = np.array([0, 1, 2, 3, 5, 6, 7, 8, 9, 10])  # One is missing, which breaks the chain.
    n, y = len(rows), rng.normal(size=len(rows))
    columns = linalg.orth(np.c_[np.ones(n), rng.normal(size=n)])
    null = LinearNull(np.zeros(n), np.ones(n), columns, scaled)
    outcome = Outcome("y", (rows, y), (0, 0), 1, rows, 11, (), 0, y < np.inf, "", None, 0)
    contrasts = linalg.null_space(columns.T)
    u = contrasts.T @ y
    for rho in (-0.6, 0.3, 0.9):
        chains = [linalg.toeplitz(rho ** np.arange(size)) for size in (4, 6)]
        cov = contrasts.T @ linalg.block_diag(*chains) @ contrasts
        expected = stats.multivariate_normal(cov=cov).logpdf(u) - stats.norm.logpdf(u).sum()
        if scaled:  # The angular central Gaussian density.
            stretch = u @ np.linalg.solve(cov, u) / (u @ u)
            expected = -(np.linalg.slogdet(cov)[1] + len(u) * np.log(stretch)) / 2
        found = serial.log_ratios(null, outcome, null.residuals(y), np.array([rho]))
        assert found[0] == pytest.approx(expected)


@pytest.mark.slow
@pytest.mark.parametrize("law", LAWS)
def test_power(models, rng, law):
    rho, named = 0.8 if law == "bernoulli" else 0.53, 0
    for _ in range(40):
        model = load(models[law], *draw(law, rng, rho))
        check = pu.check_model(model, random_seed=rng, progressbar=False)
        named += check.failed[:1] == ["serial correlation"]
    print(f"{law}: named first in {named} of 40")
    assert named >= 36
