"""Media-mix and customer-lifetime models, against their truths and independent maximisations."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special

import pymc_universal as pu

pytestmark = pytest.mark.libraries
QUIET = {"random_seed": 1, "progressbar": False}


@pytest.fixture(scope="module")
def clv():
    return pytest.importorskip("pymc_marketing.clv")


def response(spend, decay, steepness):
    weights = decay ** np.arange(8)
    return np.tanh(steepness / 2 * np.convolve(spend, weights / weights.sum())[: len(spend)])


def test_a_media_mix_keeps_its_true_effects_and_rules_out_0():
    mmm = pytest.importorskip("pymc_marketing.mmm")
    rng, n = np.random.default_rng(3), 150
    spend = pd.DataFrame({"tv": rng.random(n) ** 2, "web": rng.random(n) * (rng.random(n) < 0.3)})
    spend /= spend.max()
    sales = 20 + 30 * response(spend.tv, 0.4, 4) + 20 * response(spend.web, 0.2, 3)
    sales += rng.normal(0, 1.5, n)
    weeks = pd.date_range("2020-01-06", periods=n, freq="W-MON")

    def built(outcomes=None):
        model = mmm.MMM(
            date_column="week",
            channel_columns=["tv", "web"],
            adstock=mmm.GeometricAdstock(l_max=8),
            saturation=mmm.LogisticSaturation(),
        )
        if outcomes is not None:
            model.build_model(spend.assign(week=weeks), pd.Series(outcomes, name="y"))
        return model

    with pytest.raises(TypeError, match="build_model"):
        pu.summary(built())
    model = built(sales)

    def residuals(p):
        both = p[1] * response(spend.tv, p[3], p[5]) + p[2] * response(spend.web, p[4], p[6])
        return (sales - p[0] - both) / sales.max()

    squares = 2 * optimize.least_squares(residuals, [20, 30, 20, 0.4, 0.2, 4, 3]).cost
    highest = -n / 2 * (1 + np.log(2 * np.pi * squares / n))
    fit = pu.fit_mle(model=model)
    assert fit.log_likelihood == pytest.approx(highest, abs=1e-4)

    point, estimates = {rv.name: fit.point[rv.name] for rv in model.model.free_RVs}, []
    for factor in (1, 5):
        # The largest outcome is in D0, and sets the scale of the outcomes in D1.
        changed = sales * np.where(np.arange(n) == sales.argmax(), factor, 1)
        other = built(changed)
        d0 = np.union1d(np.arange(0, n, 3), sales.argmax())
        split = pu.split_lrt(point, model=other, splits=[d0], **QUIET)
        estimates.append(split.estimates[0]["saturation_beta"] * changed.max())
    assert_allclose(*estimates, rtol=2e-3)

    truth = {"saturation_beta": np.array([30, 20]) / sales.max()}
    assert not pu.universal_test(truth, model=model, **QUIET).reject
    no_effect = pu.universal_test({"saturation_beta[web]": 0}, model=model, **QUIET)
    assert no_effect.reject and "`target_scale`" in repr(no_effect)
    assert not pu.check_model(model, **QUIET).reject


def test_a_bg_nbd_model_covers_its_parameters(clv):
    rng, n = np.random.default_rng(1), 1500
    age, rate = rng.uniform(27, 39, n), rng.gamma(0.5, 1 / 4, n)
    most = rng.geometric(rng.beta(1, 3, n))
    times = [
        np.sort(rng.uniform(0, own, rng.poisson(each * own)))[:count]
        for own, each, count in zip(age, rate, most, strict=True)
    ]
    x, last = np.array([(len(each), each.max(initial=0)) for each in times]).T
    model = clv.BetaGeoModel()
    data = {"customer_id": range(n), "frequency": x, "recency": last, "T": age}
    model.build_model(pd.DataFrame(data))

    def loss(logs):  # Equation 6 of Fader, Hardie and Lee (2005).
        r, alpha, a, b = np.exp(logs)
        alive = special.betaln(a, b + x) - (r + x) * np.log(alpha + age)
        gone = special.betaln(a + 1, np.maximum(b + x - 1, b)) - (r + x) * np.log(alpha + last)
        shared = special.gammaln(r + x) - special.gammaln(r) + r * np.log(alpha)
        return -np.sum(shared - special.betaln(a, b) + np.logaddexp(alive, np.where(x, gone, -1e9)))

    best = optimize.minimize(loss, np.zeros(4))
    fit = pu.fit_mle(model=model)
    assert fit.log_likelihood == pytest.approx(-best.fun, abs=1e-3)
    assert_allclose([fit.point[k] for k in ("r", "alpha", "a", "b")], np.exp(best.x), rtol=5e-3)

    truth = {"r": 0.5, "alpha": 4, "phi_dropout": 0.25}
    table = pu.summary(model, var_names=list(truth), **QUIET)
    for name, value in truth.items():
        lower, upper = table.sets.interval(name)
        assert value / 2 < lower < value < upper < 2 * value
    assert "no law to check" in table.unchecked


def test_a_model_that_is_one_potential_needs_no_role(clv):
    rng, n = np.random.default_rng(0), 400
    x = 1 + rng.poisson(3, n)
    spend = rng.gamma(6 * x, 1 / (x * rng.gamma(4, 1 / 15, n)))
    model = clv.GammaGammaModel()
    model.build_model(
        pd.DataFrame({"customer_id": range(n), "frequency": x, "monetary_value": spend})
    )
    assert not pu.universal_test({"q": 4}, model=model, **QUIET).reject
    assert pu.universal_test({"q": 2}, model=model, **QUIET).reject
