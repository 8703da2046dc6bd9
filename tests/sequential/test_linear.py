"""The anytime-valid t-test and regression."""

import numpy as np
import pymc as pm
import pytest
from helpers import known_scale, normal_model
from scipy import special, stats

import pymc_universal as pu
from pymc_universal._invariant import stream
from pymc_universal._invariant.stream import InvariantLook, Regression

SEED = {"random_seed": 1, "progressbar": False}
NULL = {"b": {0: 0}}


def regression(x, y):
    with pm.Model() as model:
        b = pm.Normal("b", 0, 2.5, shape=x.shape[1])
        mean = pm.Normal("a", 0, 2.5) + pm.Data("x", x) @ b
        pm.Deterministic("gap", b[0] - b[1])
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=pm.Data("y_data", y))
    return model


def data(seed, rows=300, others=4, effect=0.6):
    rng = np.random.default_rng(seed)
    x = np.c_[rng.integers(2, size=rows), rng.normal(size=(rows, others))]
    return x, rng.normal(x @ np.r_[effect, rng.normal(size=others)])


X, Y = data(0)


@pytest.fixture(scope="module")
def model():
    return regression(X, Y)


def on(model, x, y):
    pm.set_data({"x": x, "y_data": y}, model=model)
    return {"model": model, **SEED}


def variances(count, first_rows):
    """The priors' variances of a standardised mean, with their log weights."""
    own = 15 / stream.REACH / np.array(first_rows)
    return np.r_[own[0] * stream.WIDER, own], stream.LOG_WEIGHTS[: len(stream.WIDER) + count]


def test_one_mean_is_a_mixture_of_t_ratios(rng):
    y = rng.normal(0.5, 3, 40)
    result = pu.sequential_lrt({"mu": 0}, model=normal_model(y), **SEED)
    variance, log_weights = variances(5, [4, 6, 10, 18, 34])
    t, width = stats.ttest_1samp(y, 0).statistic, np.sqrt(1 + 40 * variance)
    ratios = stats.t.logpdf(t, 39, scale=width) - stats.t.logpdf(t, 39)
    assert "invariant" in result.method
    assert result.log_e_value == pytest.approx(special.logsumexp(log_weights + ratios))
    assert result.estimate["mu"] == pytest.approx(y.mean(), abs=1e-3)


def test_a_known_scale_gives_the_normal_mixture(rng):
    y = rng.normal(0.5, 1, 20)
    result = pu.sequential_lrt({"mu": 0.1}, model=known_scale(y), **SEED)
    variance, log_weights = variances(4, [3, 5, 9, 17])
    z = (y.mean() - 0.1) * np.sqrt(20)
    ratios = stats.norm.logpdf(z, scale=np.sqrt(1 + 20 * variance)) - stats.norm.logpdf(z)
    assert result.log_e_value == pytest.approx(special.logsumexp(log_weights + ratios))


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_the_path_is_the_same_for_every_member_of_the_null(model, scale):
    path = pu.sequential_lrt(NULL, **on(model, X, Y)).log_e_values
    moved = scale * (Y + 1000 + X[:, 1:] @ [5, -3, 0, 40])
    np.testing.assert_allclose(
        pu.sequential_lrt(NULL, **on(model, X, moved)).log_e_values, path, atol=1e-6
    )


def test_the_next_row_leaves_the_mean_unchanged(rng):
    """Given the rows so far, the next outcome is Student-t about their fit."""
    table = np.c_[np.ones(10), rng.normal(size=(10, 4))]
    table[:, :2] = np.linalg.qr(table[:, :2])[0]
    past = Regression(np.zeros((0, 5)), 2).including(table[:9])
    priors = [Regression(np.zeros((0, 5)), 2).including(table[:7]).prior()]
    fit, squares, *_ = np.linalg.lstsq(table[:9, :2], table[:9, -1])
    leverage = table[9, :2] @ np.linalg.solve(table[:9, :2].T @ table[:9, :2], table[9, :2])
    law = stats.t(7, table[9, :2] @ fit, np.sqrt(squares[0] / 7 * (1 + leverage)))

    def e_value(rows):
        return np.exp(InvariantLook.of(rows, priors, scaled=True).log_e_value())

    later = law.expect(lambda y: e_value(past.including(np.r_[table[9, :-1], y][None])))
    assert later == pytest.approx(e_value(past), rel=1e-6)


@pytest.mark.parametrize("first", [1, 5, 30, 171])
def test_a_resumed_run_gives_the_path_of_one_call(model, first, tmp_path):
    x = X.copy()
    x[:40, 0], x[:100, 3] = 0, 0  # The first rows show neither the treatment nor one covariate.
    whole = pu.sequential_lrt(NULL, **on(model, x, Y))
    pu.sequential_lrt(NULL, **on(model, x[:first], Y[:first])).save(tmp_path / "run.nc")
    later = pu.sequential_lrt(NULL, resume=pu.load(tmp_path / "run.nc"), **on(model, x, Y))
    shared = np.isin(later.times, whole.times)
    np.testing.assert_array_equal(later.times[shared], whole.times)
    np.testing.assert_allclose(later.log_e_values[shared], whole.log_e_values, atol=1e-7)


def test_a_run_keeps_its_method(model):
    early = pu.sequential_lrt(NULL, method="split", **on(model, X[:50], Y[:50]))
    assert pu.sequential_lrt(NULL, resume=early, **on(model, X, Y)).method == early.method
    early = pu.sequential_lrt(NULL, **on(model, X[:50], Y[:50]))
    with pytest.raises(ValueError, match="Cannot resume: the method"):
        pu.sequential_lrt(NULL, resume=early, method="split", **on(model, X, Y))


def test_a_lag_is_not_taken_for_a_fixed_covariate(model):
    x = np.c_[X[:60, :4], np.r_[0, Y[:59]]]
    assert "move" in pu.sequential_lrt(NULL, batch_size=60, **on(model, x, Y[:60])).method


@pytest.mark.parametrize("name", ["b[0]", "gap"])
def test_a_sequence_ends_where_the_test_rejects(model, name):
    options = {"batch_size": 300, **on(model, X, Y)}
    found = pu.confidence_sequence(name, **options)
    for end in (found.lower[-1], found.upper[-1]):
        null = {"gap": end} if name == "gap" else {"b": {0: end}}
        assert pu.sequential_lrt(null, **options).log_e_value == pytest.approx(np.log(20), abs=1e-5)
    assert f"{name} = {found.estimate[name]:.4g}" in repr(found)


def test_several_entries_share_the_error_rate(model):
    together = pu.confidence_sequence("b", **on(model, X, Y))
    alone = pu.confidence_sequence("b[2]", alpha=0.01, **on(model, X, Y))
    np.testing.assert_allclose(together.lower[:, 2], alone.lower)


def test_equal_outcomes_are_no_evidence_against_their_own_value(model):
    y = np.r_[np.full(20, 3.3), Y[20:]]
    result = pu.sequential_lrt(NULL, **on(model, X, y))
    assert result.log_e_values[result.times <= 20].max() < 0.1


@pytest.mark.slow
@pytest.mark.parametrize("greed", [0, 0.9])
def test_null_streams_seldom_cross_even_if_a_bandit_picks_the_arm(model, greed):
    crossed = 0
    for seed in range(500):
        x, y = data(seed, 500, effect=0)
        rng, sums, counts = np.random.default_rng(seed), np.zeros(2), np.full(2, 1e-9)
        for i in range(500):
            arm = int(np.argmax(sums / counts) if i > 9 and rng.random() < greed else x[i, 0])
            x[i, 0], sums[arm], counts[arm] = arm, sums[arm] + y[i], counts[arm] + 1
        crossed += pu.sequential_lrt(NULL, **on(model, x, y)).reject
    print(f"{crossed} of 500 crossed")
    assert crossed <= 25


@pytest.mark.parametrize("cohort", [1, 3])
def test_a_dose_that_follows_the_level_of_earlier_outcomes(rng, cohort):
    y = rng.normal(size=150)
    steps = -np.sign(y.reshape(-1, cohort).mean(axis=1))
    dose = np.repeat(np.r_[0, np.cumsum(steps)[:-1]], cohort)
    with pm.Model() as model:
        mean = pm.Normal("a") + pm.Normal("b") * pm.Data("dose", dose[:9])
        pm.Normal("y", mean, pm.HalfNormal("s"), observed=pm.Data("y_data", y[:9]))
    options = {"model": model, "random_seed": 1, "progressbar": False}
    early = pu.sequential_lrt({"b": 0}, **options)
    pm.set_data({"dose": dose, "y_data": y}, model=model)
    assert "move with the null" in pu.sequential_lrt({"b": 0}, **options).method
    with pytest.raises(ValueError, match="level of earlier outcomes"):
        pu.sequential_lrt({"b": 0}, resume=early, **options)
    pm.set_data({"dose": dose, "y_data": rng.permutation(y)}, model=model)
    assert "invariant" in pu.sequential_lrt({"b": 0}, **options).method
