"""Confidence sets against closed forms, and sets that are not intervals."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from helpers import mixture_model, normal_model, ols_maximum, rest
from scipy import optimize, special, stats

import pymc_universal as pu
from pymc_universal._model.prepare.preparation import Options, PreparedModel
from pymc_universal._model.prepare.rewriting import read_model

QUICK = {"splits": 3, "random_seed": 0}


def test_gaussian_ball(rng):
    y = rng.normal([1, -2], 1, (40, 2))
    with pm.Model():
        pm.Normal("y", pm.Flat("theta", shape=2), 1, observed=y)
        found = pu.confidence_set("theta", splits=pu.Holdout(), alpha=0.1, random_seed=0)
    d0 = found.splits[0]
    centre = y[d0].mean(axis=0)
    radius = np.sqrt(2 * np.log(10) / 20 + ((centre - y[rest(d0, 40)].mean(axis=0)) ** 2).sum())
    np.testing.assert_allclose(
        found.interval("theta"), [centre - radius, centre + radius], atol=1e-5, rtol=0
    )
    assert found.contains({"theta": centre + 0.70 * radius})
    assert not found.contains({"theta": centre + 0.71 * radius})
    assert found.summary().index.tolist() == ["theta[0]", "theta[1]"]
    assert "simultaneously" in repr(found)


@pytest.mark.parametrize("estimator", ["auto", "predictive"])
def test_profile_ends_are_where_the_e_value_crosses(rng, estimator):
    x = np.c_[np.ones(70), rng.normal(size=70)]
    y = x @ [1, 2] + rng.normal(size=70)
    with pm.Model():
        b = pm.Normal("b", 0, 10, shape=2)
        pm.Deterministic("at_three", b[0] + 3 * b[1])
        pm.Normal("y", x @ b, pm.HalfNormal("sigma", 3), observed=y)
        found = pu.confidence_set(
            ["at_three", "sigma"], estimator=estimator, backend="numpy", **QUICK
        )
    for end in found.interval("at_three"):
        bottoms = [ols_maximum(x[d0, 1:] - 3, y[d0] - end) for d0 in found.splits]
        log_e = special.logsumexp(found.log_numerators - bottoms, b=1 / 3)
        assert log_e == pytest.approx(np.log(20), abs=1e-4)
    for end in found.interval("sigma"):
        assert found.log_e_value({"sigma": end}) == pytest.approx(np.log(20), abs=1e-4)
    assert not found.contains({"sigma": -1})


def test_uniform_endpoint(rng):
    y = rng.uniform(0, 3, 40)
    with pm.Model():
        pm.Uniform("y", 0, pm.HalfNormal("theta", 5), observed=y)
        found = pu.confidence_set("theta", splits=pu.Holdout(), random_seed=0)
    lower, upper = found.interval("theta")
    assert lower == pytest.approx(y[found.splits[0]].max(), rel=1e-6)
    assert upper == pytest.approx(np.exp((np.log(20) - found.log_numerators[0]) / 20), rel=1e-6)


def test_ratio_with_a_denominator_near_zero(rng):
    top, bottom = rng.normal(3, 1, 40), rng.normal(0, 1, 40)
    with pm.Model():
        a, b = pm.Normal("a", 0, 10), pm.Normal("b", 0, 10)
        pm.Deterministic("ratio", a / b)
        pm.Normal("top", a, 1, observed=top)
        pm.Normal("bottom", b, 1, observed=bottom - bottom.mean() + 0.05)
        found = pu.confidence_set("ratio", **QUICK)
    (far_left, left), (right, far_right) = found.pieces("ratio")["ratio"]
    assert (far_left, far_right) == found.interval("ratio") == (-np.inf, np.inf)
    assert left < 0 < right
    assert found.log_e_value({"ratio": right}) == pytest.approx(np.log(20), abs=1e-3)
    assert found.summary().set.item() == "unbounded, disconnected"


@pytest.mark.long
def test_exchangeable_means_have_a_piece_at_each_component(rng):
    y = rng.normal(np.where(rng.random(120) < 0.15, -5, 5))
    found = pu.confidence_set(["mu", "w"], model=mixture_model(y, 2), splits=2, random_seed=0)
    for name, truths in {"mu": [-5, 5], "w": [0.15, 0.85]}.items():
        for pieces in found.pieces(name).values():
            assert len(pieces) == 2
            assert all(
                low < truth < high for (low, high), truth in zip(pieces, truths, strict=True)
            )


def test_separation_gives_an_unbounded_set(rng):
    x = rng.normal(size=40)
    with pm.Model():
        pm.Bernoulli("y", logit_p=pm.Normal("b", 0, 3) * x, observed=x > 0)
        lower, upper = pu.confidence_set("b", **QUICK).interval("b")
    assert 0 < lower < upper == np.inf


def test_a_set_can_be_empty():
    y = np.r_[np.full(20, -5.0), np.full(20, 5.0), -5, 5]
    with pm.Model():
        pm.Normal("y", pm.Flat("mu"), 1, observed=y)
        found = pu.confidence_set(
            "mu",
            estimator=lambda d1: {"mu": -5 if 40 in d1 and 0 not in d1 else 5},
            splits=[range(20), range(20, 40)],
        )
    assert np.isnan(found.interval("mu")).all()
    assert "evidence against the model" in repr(found)


def test_smoothed_set(rng):
    y = rng.normal(2, 1, 80)
    found = pu.confidence_set(
        "mu", model=normal_model(y), smoothing=pu.Smoothing(kernel="box"), **QUICK
    )
    plain = pu.confidence_set("mu", model=normal_model(y), **QUICK)
    np.testing.assert_allclose(found.interval("mu"), plain.interval("mu"), atol=0.02)


@pytest.mark.parametrize(
    ("names", "message"), [("nu", "no variable"), ([], "empty"), ("y", "not a parameter")]
)
def test_bad_names(normal, names, message):
    with pytest.raises(ValueError, match=message):
        pu.confidence_set(names, model=normal)


def test_single_entries(rng):
    with pm.Model(coords={"arm": ["a", "b", "c"]}):
        pm.Normal("y", pm.Normal("mu", dims="arm"), 1, observed=rng.normal(size=(30, 3)))
        whole = pu.confidence_set("mu", splits=2, random_seed=0)
        some = pu.confidence_set(["mu[c]", "mu[a]"], splits=2, random_seed=0)
        sequences = [
            pu.confidence_sequence(n, method="split", batch_size=10, random_seed=0)
            for n in ("mu", "mu[b]")
        ]
        with pytest.raises(ValueError, match=r"no entry `mu\[d\]`"):
            pu.confidence_set("mu[d]")
    assert some.interval("mu[c]") == tuple(end[2] for end in whole.interval("mu"))
    assert some.log_e_value({"mu[a]": 0.1, "mu[c]": 1}) == whole.log_e_value(
        {"mu": {"a": 0.1, "c": 1}}
    )
    np.testing.assert_array_equal(sequences[0].upper[:, 1], sequences[1].upper)


def test_a_link_that_overflows_far_away_leaves_the_set_bounded(rng):
    x = rng.normal(size=120)
    with pm.Model():
        rate = pm.math.exp(pm.Normal("a") + pm.Normal("b") * x)
        y = rng.poisson(3, 120) * (rng.random(120) < 0.7)
        pm.ZeroInflatedPoisson("y", pm.Beta("psi", 1, 1), rate, observed=y)
        found = pu.confidence_set("b", splits=2, random_seed=0)
    lower, upper = found.interval("b")
    assert -0.6 < lower < 0 < upper < 0.6
    assert found.log_e_value({"b": upper}) == pytest.approx(np.log(20), abs=1e-3)


def test_repeated_labels_keep_their_own_intervals(rng):
    with pm.Model(coords={"arm": ["a", "a"]}):
        pm.Normal("y", pm.Normal("mu", dims="arm"), 1, observed=rng.normal([-2, 2], 1, (30, 2)))
        lower, upper = pu.confidence_set("mu", splits=2, random_seed=0).interval("mu")
    assert upper[0] < 0 < lower[1]


def profile_log_e(sets, profile):
    """The set's log e-value, from its own numerators and an independent profile of each D0."""
    bottoms = np.array([profile(d0) for d0 in sets.splits])
    return special.logsumexp(sets.log_numerators - bottoms) - np.log(len(bottoms))


@pytest.mark.parametrize("bounds", [(1e-15, 1e10), (0, 1e30)])
def test_a_very_wide_prior(rng, bounds):
    y = rng.poisson(1.4, 60)
    with pm.Model():
        pm.Poisson("y", pm.Uniform("rate", *bounds), observed=y)
        sets = pu.confidence_set("rate", splits=3, random_seed=0)
    for end in sets.interval("rate"):
        found = profile_log_e(sets, lambda d0, end=end: stats.poisson.logpmf(y[d0], end).sum())
        assert found == pytest.approx(np.log(20), abs=1e-3)


def test_a_lift_over_a_control_that_never_converts(rng):
    arm = np.tile([0, 1], 600)
    y = rng.binomial(1, 0.05 * arm)
    with pm.Model():
        p = pm.Beta("p", 1, 10, shape=2)
        pm.Deterministic("lift", p[1] / p[0] - 1)
        pm.Bernoulli("y", p[arm], observed=y)
        sets = pu.confidence_set("lift", splits=2, random_seed=0)
    lower, upper = sets.interval("lift")

    def profile(d0):
        def loss(q):
            return -stats.bernoulli.logpmf(y[d0], np.where(arm[d0], q, q / (1 + lower))).sum()

        return -optimize.minimize_scalar(loss, bounds=(1e-9, 1), options={"xatol": 1e-9}).fun

    assert profile_log_e(sets, profile) == pytest.approx(np.log(20), abs=1e-3)
    assert upper == np.inf
    assert not sets.contains({"lift": -2})


@pytest.mark.parametrize(
    ("quantity", "ends"),
    [
        (lambda m, s, t: pm.math.sigmoid(m), (0, 1)),
        (lambda m, s, t: pm.math.exp(-((5 / s) ** t)), (0, 1)),
        (lambda m, s, t: t**2 / (t**2 + s**2), (0, 1)),
        (lambda m, s, t: 100 * (s / t - 1), (-100, np.inf)),
        (lambda m, s, t: pm.math.tanh(m) - pm.math.sqrt(s), (-np.inf, 1)),
        (lambda m, s, t: m**2 * s + 3, (3, np.inf)),
        (lambda m, s, t: m / s, (-np.inf, np.inf)),
    ],
)
def test_the_range_of_a_deterministic(quantity, ends):
    with pm.Model() as model:
        m, s, t = pm.Normal("m"), pm.HalfNormal("s"), pm.HalfNormal("t")
        pm.Deterministic("q", quantity(m, s, t))
        pm.Normal("y", m, s + t, observed=np.arange(5.0))
    form = read_model(model).compiled()
    parameters = form.likelihood().bind().parameters
    np.testing.assert_allclose(
        np.ravel(form.value_range("q", parameters, parameters.support)), ends
    )


@pytest.mark.parametrize("bounds", [(0, 4), (-1, 0), (1, 2)])
def test_an_underflow_does_not_end_a_range(bounds, rng):
    year, y = rng.normal(2000, 1, 60), rng.gamma(3, 1, 60)
    with pm.Model() as model:
        mean = pm.math.exp(pm.Normal("a", -3000, 3000) + pm.Uniform("b", *bounds) * year)
        pm.Gamma("y", shape := pm.HalfNormal("shape"), shape / mean, observed=y)
    prepared = PreparedModel(model, Options())
    assert np.ravel(prepared.value_range("b")).tolist() == [-np.inf, np.inf]
    assert np.ravel(prepared.value_range("shape")).tolist() == [0, np.inf]


def test_an_overflow_does_not_extend_a_range(rng):
    with pm.Model() as model:
        shape = pm.HalfNormal("shape")
        scale = pm.math.exp(pm.Normal("a") - pt.gammaln(1 + 1 / shape))
        pm.Weibull("y", shape, scale, observed=rng.weibull(2, 30))
    assert np.ravel(PreparedModel(model, Options()).value_range("shape")).tolist() == [0, np.inf]


@pytest.mark.parametrize("n_rows", [24, 80])
def test_a_set_keeps_its_e_values_when_the_model_gets_other_data(n_rows, rng):
    x = rng.normal(size=n_rows)
    with pm.Model():
        slope = pm.Normal("slope", 0, pm.Data("width", 2.0))
        log_rate = pm.Normal("intercept") + slope * pm.Data("x", x) + pm.Data("offset", 1.0)
        pm.Poisson("y", pm.math.exp(log_rate), observed=rng.poisson(np.exp(1 + x / 2)))
        expected = pu.confidence_set("slope", random_seed=0).log_e_value({"slope": 0})
        found = pu.confidence_set("slope", random_seed=0)
        pm.set_data({"x": -x, "width": 0.01, "offset": 3.0})
    assert found.log_e_value({"slope": 0}) == expected


@pytest.mark.slow
def test_a_correlation_stays_within_its_range():
    rng, t = np.random.default_rng(2), np.array([2.0, 4, 6, 8])
    u = rng.multivariate_normal([0, 0], [[36, -0.15], [-0.15, 0.06]], 40)
    y = 20 - 0.7 * t + u[:, :1] + u[:, 1:] * t + rng.normal(0, 4, (40, 4))
    with pm.Model():
        chol, corr, _ = pm.LKJCholeskyCov("L", n=2, eta=2, sd_dist=pm.HalfNormal.dist(10))
        pm.Deterministic("rho", corr[0, 1])
        b = pm.Normal("b", 0, 30, shape=2) + pm.Normal("z", shape=(40, 2)) @ chol.T
        pm.Normal("y", b[:, :1] + b[:, 1:] * t, pm.HalfNormal("sigma", 10), observed=y)
        assert pu.confidence_set("rho", splits=2, random_seed=1).interval("rho") == (-1, 1)
