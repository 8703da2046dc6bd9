"""Sequential tests whose numerators move with the null."""

import itertools

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import pymc_universal as pu
from pymc_universal._sequential.moving import MovingProcess

SEED = {"random_seed": 1, "progressbar": False}
NULL = {"b": {0: 0}}


def stream(seed, rows, others, effect):
    rng = np.random.default_rng(seed)
    x = np.c_[rng.integers(2, size=rows), rng.normal(size=(rows, others))]
    slopes = np.r_[effect, 0.6 * rng.normal(size=others) / np.sqrt(others)]
    return x, rng.binomial(1, special.expit(x @ slopes))


def logistic(x, y):
    with pm.Model() as model:
        eta = pm.Normal("a", 0, 2.5) + pm.Data("x", x) @ pm.Normal("b", 0, 2.5, shape=x.shape[1])
        pm.Bernoulli("y", logit_p=eta, observed=pm.Data("y_data", y))
    return model


X, Y = stream(0, 400, 4, 1.1)


@pytest.fixture(scope="module")
def whole():
    return pu.sequential_lrt(NULL, model=logistic(X, Y), batch_size=50, **SEED)


def test_it_pays_less_for_the_other_coefficients(whole):
    split = pu.sequential_lrt(NULL, model=logistic(X, Y), batch_size=50, method="split", **SEED)
    assert "move" in whole.method
    assert whole.log_e_value > split.log_e_value + 4
    assert (whole.log_e_values >= split.log_e_values + np.log(0.1) - 1e-9).all()


def test_a_look_owes_nothing_to_later_rows_and_resumes(whole, tmp_path):
    rows = whole.times[4]
    early = pu.sequential_lrt(NULL, model=logistic(X[:rows], Y[:rows]), batch_size=50, **SEED)
    np.testing.assert_allclose(early.log_e_values, whole.log_e_values[:5], atol=1e-8)
    early.save(tmp_path / "run.nc")
    later = pu.sequential_lrt(NULL, model=logistic(X, Y), resume=pu.load(tmp_path / "run.nc"))
    np.testing.assert_allclose(later.log_e_values, whole.log_e_values, atol=1e-4)
    with pytest.raises(ValueError, match="Cannot resume: the method"):
        pu.sequential_lrt(NULL, model=logistic(X, Y), resume=early, method="split")


def test_steps_that_cannot_be_read_leave_the_running_ratio():
    early = pu.sequential_lrt(NULL, model=logistic(X[:67], Y[:67]), batch_size=400, **SEED)
    early.checkpoint.steps["probe"] += 1
    later = pu.sequential_lrt(NULL, model=logistic(X, Y), resume=early)
    split = pu.sequential_lrt(NULL, model=logistic(X, Y), batch_size=400, method="split", **SEED)
    assert later.log_e_value == pytest.approx(split.log_e_value + np.log(0.1), abs=1e-4)


def test_a_sequence_is_narrower_and_agrees_with_the_test():
    options = {"model": logistic(X, Y), "batch_size": 400, **SEED}
    found = pu.confidence_sequence("b[0]", **options)
    split = pu.confidence_sequence("b[0]", method="split", **options)
    assert split.lower[-1] < found.lower[-1] < 1.1 < found.upper[-1] < split.upper[-1]
    at_end = pu.sequential_lrt({"b": {0: found.lower[-1]}}, **options)
    assert at_end.log_e_value == pytest.approx(np.log(20), abs=0.1)


def test_the_mean_at_a_stopping_time_by_enumeration(monkeypatch):
    """At the truth the process is a martingale, and what is reported is a lower bound on it."""
    x = np.array([0, 1, 1, 0, 1, 0.0])[:, None]
    model, grid = logistic(x, np.zeros(6, int)), np.linspace(-3, 3, 7)
    at_truth, ratio = {}, MovingProcess.ratio

    def recorded(process, look):
        found = ratio(process, look)
        null = found.fix(np.array([np.nan, 0.0]))
        at_truth[look.time] = np.exp([-null(np.array([a, 0.0]))[0] for a in grid])
        return found

    monkeypatch.setattr(MovingProcess, "ratio", recorded)
    mean = np.zeros(len(grid))
    for y in map(np.array, itertools.product([0, 1], repeat=6)):
        pm.set_data({"y_data": y}, model=model)
        result = pu.sequential_lrt(NULL, model=model, burn_in=2, batch_size=2, **SEED)
        path = np.array([at_truth[time] for time in result.times])
        assert (np.exp(result.log_e_values) <= path.min(axis=1) + 1e-9).all()
        stopped = np.where(path[0] > 1, path[0], path[-1])
        mean += stats.bernoulli.pmf(y[:, None], special.expit(grid)).prod(axis=0) * stopped
    np.testing.assert_allclose(mean, 1, rtol=1e-9)


@pytest.mark.slow
def test_null_streams_seldom_cross():
    model, crossed = logistic(*stream(0, 300, 2, 0)), 0
    for seed in range(100):
        pm.set_data(dict(zip(("x", "y_data"), stream(seed, 300, 2, 0), strict=True)), model=model)
        crossed += pu.sequential_lrt(NULL, model=model, **SEED).reject
    print(f"{crossed} of 100 crossed")
    assert crossed <= 5


def test_the_scale_of_maximised_effects_has_its_whole_range_and_no_estimate(rng):
    group = np.arange(60) % 4
    with pm.Model():
        effects = pm.Normal("effect", 0, pm.HalfNormal("spread"), shape=4)
        pm.Normal("y", effects[group], pm.HalfNormal("sigma"), observed=rng.normal(group))
        found = pu.confidence_sequence("spread", integrate=[], random_seed=1)
    assert (found.times[-1], found.lower[-1], found.upper[-1]) == (60, 0, np.inf)
    assert found.estimate is None
    assert found.plot().has_data()
