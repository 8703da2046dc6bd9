"""Models that people write, each of which must give the right answer and no raw exception."""

import bambi
import joblib
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
import statsmodels.api as sm
from helpers import normal_maximum, normal_model, ols_maximum
from pytensor import ifelse
from scipy import stats
from statsmodels.miscmodels.ordinal_model import OrderedModel

import pymc_universal as pu
from pymc_universal._core import parallel

rng = np.random.default_rng(0)
N = 40
X, Y = rng.normal(size=(2, N))
LEVELS, PANEL = rng.integers(0, 3, N), rng.normal(size=(8, 8)).cumsum(axis=1)
QUICK = {"splits": 2, "random_seed": 0}


def regression(mean, name="y"):
    pm.Normal(name, mean, pm.HalfNormal("s"), observed=Y)


def ordered_probit():
    cuts = pm.Normal("c", [-1, 1], 2, transform=pm.distributions.transforms.ordered)
    pm.OrderedProbit("y", pm.Normal("b") * X, cuts, observed=LEVELS)
    return OrderedModel(LEVELS, X[:, None], distr="probit").fit(method="bfgs", disp=0).llf


def probit_by_its_cdf():
    pm.Bernoulli("y", pt.exp(pm.logcdf(pm.Normal.dist(), pm.Normal("b") * X)), observed=Y > 0)
    return sm.Probit(Y > 0, X).fit(disp=0).llf


def truncated_integer():
    regression(pm.Truncated("k", pm.Poisson.dist(3), lower=2, upper=9) * X / 20)
    return max(normal_maximum(Y - k * X / 20) for k in range(2, 10))


def a_name_that_ends_in_observed():
    regression(pm.Deterministic("y", pm.Normal("b") * X), "y_observed")
    return ols_maximum(X[:, None], Y)


def walks(drift):
    start = pm.Normal.dist()
    pm.GaussianRandomWalk("y", drift, pm.HalfNormal("s"), init_dist=start, observed=PANEL)
    return stats.norm.logpdf(PANEL[:, 0]).sum()


def walks_with_one_drift():
    return walks(pm.Normal("m")) + normal_maximum(np.diff(PANEL) - np.diff(PANEL).mean())


def walks_with_a_drift_each():
    steps = np.diff(PANEL)
    return walks(pm.Normal("m", shape=8)) + normal_maximum(
        steps - steps.mean(axis=1, keepdims=True)
    )


def a_walk_with_weibull_steps():
    step = pm.Weibull.dist(pm.HalfNormal("k"), pm.HalfNormal("s"))
    pm.RandomWalk("y", init_dist=pm.Normal.dist(), innovation_dist=step, observed=abs(Y).cumsum())
    law = stats.weibull_min(*stats.weibull_min.fit(abs(Y[1:]), floc=0))
    return stats.norm.logpdf(Y[0]) + law.logpdf(abs(Y[1:])).sum()


def a_multivariate_walk():
    start, steps = pm.MvNormal.dist(np.zeros(2), np.eye(2)), np.c_[X, Y]
    pm.MvGaussianRandomWalk(
        "y", mu=pm.Normal("m", shape=2), cov=np.eye(2), init_dist=start, observed=steps.cumsum(0)
    )
    return (
        stats.norm.logpdf(steps[0]).sum()
        + stats.norm.logpdf(steps[1:], steps[1:].mean(axis=0)).sum()
    )


def a_branch():
    a = pm.Normal("a")
    regression(ifelse(pm.Data("linear", 0) > 0, a * X, a * X**2))
    return ols_maximum(X[:, None] ** 2, Y)


def a_median():
    table = np.c_[X, X**2, X**3]
    regression(pt.median(pm.HalfNormal("b") * table, axis=1) + Y.mean())
    median = np.median(table, axis=1)
    return normal_maximum(
        Y - Y.mean() - median * max(median @ (Y - Y.mean()) / (median @ median), 0)
    )


def a_diagonal():
    regression((np.outer(X, X) * pm.Normal("a"))[pt.arange(N), pt.arange(N)])
    return ols_maximum(X[:, None] ** 2, Y)


def a_precision():
    pm.Normal("y", 0, tau=pt.exp(pm.Normal("c", shape=3)[LEVELS]), observed=Y)
    return sum(normal_maximum(Y[level == LEVELS]) for level in range(3))


@pytest.mark.parametrize(
    "build",
    [
        ordered_probit,
        probit_by_its_cdf,
        truncated_integer,
        a_name_that_ends_in_observed,
        walks_with_one_drift,
        walks_with_a_drift_each,
        a_walk_with_weibull_steps,
        a_multivariate_walk,
        a_branch,
        a_median,
        a_diagonal,
        a_precision,
    ],
)
def test_maximum(build):
    with pm.Model():
        expected = build()
        assert pu.fit_mle().log_likelihood == pytest.approx(expected, abs=1e-4)


@pytest.mark.long
def test_checks_of_laws_whose_cdf_pymc_lacks_or_cannot_batch():
    rng = np.random.default_rng(1)
    with pm.Model():
        a, b = pm.HalfNormal("a", 5), pm.HalfNormal("b", 5)
        pm.BetaBinomial("y", n=9, alpha=a, beta=b, observed=rng.binomial(9, rng.beta(2, 3, 100)))
        assert not pu.check_model(**QUICK).reject
    with pm.Model():
        components = pm.Censored.dist(pm.Normal.dist(pm.Normal("mu", [0, 1], 3)), 0, np.inf)
        pm.Mixture("y", [0.5, 0.5], components, observed=np.maximum(Y, 0))
        assert not pu.check_model(**QUICK).reject


def test_bambi_with_a_sparse_design(monkeypatch):
    table = pd.DataFrame({"x": X, "y": Y + np.arange(N) % 5, "g": np.arange(N) % 5})
    dense = pu.fit_mle(bambi.Model("y ~ x + (x | g)", table))
    monkeypatch.setattr(bambi.config, "SPARSE_DOT", True)
    found = pu.fit_mle(bambi.Model("y ~ x + (x | g)", table))
    assert found.log_likelihood == pytest.approx(dense.log_likelihood)
    assert found.integrated == dense.integrated != ()


def test_bambi_drops_the_rows_of_added_covariates_too():
    table = pd.DataFrame({"x": np.where(np.arange(N) == 3, np.nan, X), "y": Y, "z": LEVELS * 1.0})
    clean = pu.check_model(bambi.Model("y ~ x", table.dropna()), covariates=["z"], **QUICK)
    for covariates in (["z"], {"z": table.z}):
        found = pu.check_model(
            bambi.Model("y ~ x", table, dropna=True), covariates=covariates, **QUICK
        )
        assert found.directions == clean.directions


def test_a_joblib_backend_that_cannot_stream():
    expected = pu.split_lrt({"mu": 0}, model=normal_model(Y), **QUICK).log_e_value
    with joblib.parallel_config(backend="multiprocessing"):
        assert pu.split_lrt({"mu": 0}, model=normal_model(Y), **QUICK).log_e_value == expected


def test_progress_goes_to_standard_error(capsys, monkeypatch):
    monkeypatch.setattr(parallel, "QUIET_SECONDS", -1)
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    pu.split_lrt({"mu": 0}, model=normal_model(Y), **QUICK)
    printed = capsys.readouterr()
    assert not printed.out
    assert "Fitting D1" in printed.err


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
@pytest.mark.parametrize(
    ("y", "message"), [(Y * np.nan, "Every value"), (Y * 1e200, "Rescale"), (Y * 1e-200, "Rescale")]
)
def test_extreme_outcomes(y, message):
    with pm.Model():
        pm.Normal("y", pm.Normal("a") + pm.Normal("b") * X, pm.HalfNormal("s"), observed=y)
        for test in (pu.invariant_test, pu.split_lrt):
            with pytest.raises(ValueError, match=message):
                test({"b": 0})


@pytest.mark.parametrize("units", [1e-100, 1e100])
def test_outcomes_within_the_limits_on_units(units):
    found = []
    for y in (Y, Y * units):
        with pm.Model():
            pm.Normal("y", pm.Normal("a") + pm.Normal("b") * X, pm.HalfNormal("s"), observed=y)
            found.append(pu.invariant_test({"b": 0}).log_e_value)
    assert found[1] == pytest.approx(found[0])


def test_a_message_is_short_whatever_the_input():
    with pytest.raises(TypeError) as caught:
        pu.mean_test(["a"] * 100_000, 0.5, family=pu.Bounded(0, 1))
    assert len(str(caught.value)) < 300


@pytest.mark.parametrize("step", [1, 0.5])
def test_rounded_outcomes_are_checked_as_rounded(step):
    rng = np.random.default_rng(0)
    y = np.round(rng.normal(size=500) / step) * step
    check = pu.check_model(normal_model(y), **QUICK)
    assert not check.reject
    assert f"rounded to steps of {step}" in repr(check)
    d0 = y[check.splits[0]]
    law = stats.norm(
        *stats.norm.fit(stats.CensoredData.interval_censored(d0 - step / 2, d0 + step / 2))
    )
    best = np.log(law.cdf(d0 + step / 2) - law.cdf(d0 - step / 2)).sum()
    assert check.log_denominators[0] == pytest.approx(best, abs=1e-4)
    assert pu.check_model(normal_model(np.round(rng.gamma(3, size=500))), **QUICK).reject


@pytest.mark.long
def test_rounded_outcomes_in_a_hierarchy():
    rng, group = np.random.default_rng(0), np.arange(300) // 10
    with pm.Model():
        u = pm.Normal("u", pm.Normal("mu"), pm.HalfNormal("tau"), shape=30)
        y = np.round(rng.normal(rng.normal(size=30)[group], 0.7))
        pm.Normal("y", u[group], pm.HalfNormal("s"), observed=y)
        assert not pu.check_model(**QUICK).reject
