"""A file that was sorted by anything that comes from its outcomes is no evidence, and no stream."""

import numpy as np
import pymc as pm
import pytest
import statsmodels.api as sm

import pymc_universal as pu
from pymc_universal._model.data_checks import sort_keys
from pymc_universal._model.data_checks.sort_keys import Table

QUICK = {"random_seed": 0, "progressbar": False}
N = 200
GROUP = np.arange(N) // 8


def rates(rng, arrange):
    n = rng.integers(10, 500, N)
    k = rng.binomial(n, 0.3)
    order = arrange(k / n)
    pm.Binomial("y", n[order], pm.Beta("a", 1, 1), observed=k[order])
    return 0.3


def offsets(rng, arrange):
    exposure = rng.uniform(1, 50, N)
    y = rng.poisson(exposure)
    order = arrange(np.round(y / exposure, 1))
    pm.Poisson("y", pm.math.exp(pm.Normal("a") + np.log(exposure[order])), observed=y[order])
    return 0


def lifetimes(rng, arrange, by):
    life, end, year = rng.exponential(1, N), rng.uniform(0, 3, N), np.linspace(0, 1, N)
    time, event = np.minimum(life, end), life < end
    order = arrange({"flag": event * 1.0, "time": time}[by])
    hazard = pm.math.exp(pm.Normal("a") + pm.Normal("b") * year[order])
    return time[order], event[order], hazard


def censored(rng, arrange, by):
    time, event, hazard = lifetimes(rng, arrange, by)
    upper = np.where(event, np.inf, time)
    pm.Censored("y", pm.Exponential.dist(hazard), lower=None, upper=upper, observed=time)
    return 0


def poisson_form(rng, arrange):
    time, event, hazard = lifetimes(rng, arrange, "time")
    pm.Poisson("y", time * hazard, observed=event * 1)
    return 0


def hierarchy(rng, arrange, summary):
    y = rng.normal(size=(N // 8, 1)) + rng.normal(size=(N // 8, 8))
    effects = pm.HalfNormal("tau") * pm.Normal("z", shape=N // 8)
    y = y[arrange(summary(y, axis=1))].ravel()
    pm.Normal("y", pm.Normal("a") + effects[GROUP], pm.HalfNormal("s"), observed=y)
    return 0


def within_arms(rng, arrange):
    y = rng.normal(size=(N // 8, 8))
    y = np.concatenate([each[arrange(each)] for each in y.reshape(5, -1)])
    mean = pm.Normal("a") + pm.Normal("b") * (np.arange(N) // 40)
    pm.Normal("y", mean, pm.HalfNormal("s"), observed=y)
    return 0


def wide(rng, arrange, weights):
    y = rng.normal(size=(N, 4))
    pm.Normal("y", pm.Normal("a"), pm.HalfNormal("s"), observed=y[arrange(y @ weights)])
    return 0


def two_variables(rng, arrange):
    before, after = rng.normal(size=(2, N))
    order, mean = arrange(after - before), pm.Normal("a")
    pm.Normal("y", mean, 1, observed=before[order])
    pm.Normal("after", mean, 1, observed=after[order])
    return 0


MODELS = {
    "rate": rates,
    "rounded rate": offsets,
    "event flag": lambda *given: censored(*given, "flag"),
    "censored time": lambda *given: censored(*given, "time"),
    "time in Poisson form": poisson_form,
    "group mean": lambda *given: hierarchy(*given, np.mean),
    "group maximum": lambda *given: hierarchy(*given, np.max),
    "within arms": within_arms,
    "last column": lambda *given: wide(*given, [0, 0, 0, 1]),
    "weighted score": lambda *given: wide(*given, [1, 2, 0.5, 3]),
    "change": two_variables,
}


def descending_with_rows_added(key):
    n_sorted = len(key) - max(len(key) // 50, 1)
    return np.r_[np.argsort(-key[:n_sorted], kind="stable"), n_sorted : len(key)]


@pytest.mark.parametrize("name", MODELS)
def test_a_sorted_file_is_no_evidence_and_no_stream(name, rng):
    with pm.Model():
        truth = MODELS[name](rng, descending_with_rows_added)
        assert not pu.check_model(splits=4, **QUICK).reject
        with pytest.raises(pu.UnsupportedModelError, match=r"is sorted.*shuffle"):
            pu.sequential_lrt({"a": truth}, **QUICK)
        with pytest.raises(pu.UnsupportedModelError, match="is sorted"):
            pu.split_lrt({"a": truth}, splits=pu.Ordered(), **QUICK)


@pytest.mark.parametrize("name", MODELS)
def test_the_same_rows_as_they_arrived_are_accepted(name, rng):
    with pm.Model():
        truth = MODELS[name](rng, lambda key: np.arange(len(key)))
        assert not pu.split_lrt({"a": truth}, splits=pu.Ordered(), **QUICK).reject


def test_an_event_flag_in_a_hand_written_density_is_an_outcome(rng):
    with pm.Model():
        time, event, hazard = lifetimes(rng, np.argsort, "flag")
        pm.Potential("y", event * pm.math.log(hazard) - time * hazard)
        with pytest.raises(pu.UnsupportedModelError, match="is sorted"):
            pu.sequential_lrt({"a": 0}, potentials={"y": "likelihood"}, **QUICK)


def table(y, *covariates, **groups):
    return Table(np.c_[y].astype(float), np.column_stack([np.zeros(len(y)), *covariates]), **groups)


def real_orders(rng):
    """Yield tables whose order is real, whatever the strength of the trend in them."""
    t, noise, size = np.arange(N), rng.normal(size=N), 10 ** rng.uniform(-3, 2)
    visit, exposure = t % 8, np.exp(t / 40)
    yield "no order", table(noise, rng.normal(size=N), populations=[GROUP])
    yield "trend", table(size * t + noise, t)
    yield "year and month", table(size * t + noise, t // 12, t % 12)
    yield "trend in years", table(size * GROUP + noise, GROUP, populations=[GROUP])
    yield "years as a factor", table(size * GROUP + noise, labels=[GROUP])
    yield "growth", table(size * visit + noise, visit, populations=[GROUP])
    yield "visits as dummies", table(size * visit + noise, *np.eye(8)[visit].T, labels=[GROUP])
    yield "growing exposure", table(rng.poisson(size * exposure), exposure)
    yield "omitted drift", table(min(size, 0.2) * t + noise)
    yield "omitted drift in groups", table(min(size, 0.2) * t + noise, labels=[GROUP])
    yield "omitted steps", table(min(size, 3) * (t // 50) + noise)
    yield "random walk", table(noise.cumsum(), rng.normal(size=N), labels=[GROUP])
    events = rng.random(N) < 0.2
    yield "followed until an event", table(events, populations=[np.r_[0, events.cumsum()[:-1]]])


@pytest.mark.long
def test_no_real_order_is_taken_for_sorted(rng):
    for _ in range(12):
        assert not [name for name, each in real_orders(rng) if sort_keys.find(each)]


def test_groups_that_nothing_labels_and_groups_that_lie_apart(rng):
    y = rng.normal(size=(40, 5))
    y = y[np.argsort(y.sum(axis=1))]
    assert sort_keys.find(table(y.ravel()))
    assert sort_keys.find(table(y.T.ravel(), populations=[np.tile(np.arange(40), 5)]))


def test_keys_that_covariates_enter(rng):
    x, exposure = rng.normal(size=N), rng.uniform(1, 20, N)
    y = 2 * x + rng.normal(size=N)
    order = np.argsort(abs(y))
    assert sort_keys.find(table(y[order], x[order]))
    order = np.lexsort((y > 0, GROUP))
    assert sort_keys.find(table(y[order] > 0, x[order], populations=[GROUP]))
    counts = rng.poisson(exposure)
    rates = np.bincount(GROUP, counts) / np.bincount(GROUP, exposure)
    order = np.argsort(rates[GROUP], kind="stable")
    assert sort_keys.find(table(counts[order], np.log(exposure[order]), populations=[GROUP]))


def test_drift_in_a_rate_is_still_found(rng):
    n = rng.integers(10, 500, N)
    with pm.Model():
        pm.Binomial("y", n, pm.Beta("p", 1, 1), observed=rng.binomial(n, np.linspace(0.2, 0.4, N)))
        assert pu.check_model(splits=4, **QUICK).failed[0] == "trend along row order"


@pytest.mark.parametrize("kind", ["response", "working", "pearson", "deviance"])
def test_counts_that_were_sorted_by_the_residuals_of_a_glm(kind, rng):
    x = rng.normal(size=N)
    y = rng.poisson(np.exp(3 + 1.5 * x))
    fit = sm.GLM(y, sm.add_constant(x), sm.families.Poisson()).fit()
    order = np.argsort(getattr(fit, f"resid_{kind}"))
    with pm.Model():
        pm.Poisson("y", pm.math.exp(pm.Normal("a") + pm.Normal("b") * x[order]), observed=y[order])
        check = pu.check_model(splits=4, **QUICK)
    assert (check.sorted_by, check.reject) == (("y",), False)
