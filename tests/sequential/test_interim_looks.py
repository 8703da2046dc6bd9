"""Censored lifetimes whose follow-up lengthens between looks."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_universal as pu
from pymc_universal._sequential.follow_up import FollowUp

OPTIONS = {"random_seed": 1, "progressbar": False}


@pytest.fixture(scope="module")
def model():
    with pm.Model() as model:
        arm, time, limit = (pm.Data(name, np.ones(9)) for name in ("arm", "time", "limit"))
        rate = pm.math.exp(pm.Normal("a", 0, 2) + pm.Normal("b") * arm)
        pm.Censored("y", pm.Exponential.dist(rate), lower=None, upper=limit, observed=time)
    return model


def trial(rng, effect, size=300):
    arm = rng.integers(2, size=size)
    return arm, np.linspace(0, 2, size), rng.exponential(np.exp(-effect * arm))


def look(model, data, now):
    arm, entry, life = (each[data[1] < now] for each in data)
    time = np.minimum(life, now - entry)
    limit = np.where(life <= now - entry, np.inf, time)
    pm.set_data({"arm": 1.0 * arm, "time": time, "limit": limit}, model=model)
    return {"model": model, "entry_times": entry, **OPTIONS}


def test_the_data_as_they_stood_at_each_event():
    follow_up = FollowUp.of([0, 1, 2, 5], np.array([4.0, -6, 0.5, -2]), None)
    np.testing.assert_array_equal(
        [follow_up.after(1), follow_up.after(2)], [[-2.5, -1.5, 0.5, 0], [4, -3, 0.5, 0]]
    )


def test_the_running_ratio_is_that_of_events_and_time_at_risk(model, rng):
    arm, entry, life = data = trial(rng, 0.5)
    point = {"a": 0.0, "b": 0.5}
    result = pu.sequential_lrt({"b": 0}, estimator=point, **look(model, data, 3))
    date = np.sort(entry + life)[result.times[-1] - 1]
    at_risk, died = np.clip(date - entry, 0, life), entry + life <= date
    numerator = 0.5 * arm @ died - np.exp(0.5 * arm) @ at_risk
    denominator = died.sum() * (np.log(died.sum() / at_risk.sum()) - 1)
    assert result.times[-1] == (entry + life <= 3).sum()
    assert result.log_e_value == pytest.approx(numerator - denominator, abs=1e-6)


def test_interim_looks_give_the_e_value_of_one_call(model, rng, tmp_path):
    data = trial(rng, 0.8)
    pu.sequential_lrt({"b": 0}, method="split", **look(model, data, 1)).save(tmp_path / "first.nc")
    second = pu.sequential_lrt(
        {"b": 0}, resume=pu.load(tmp_path / "first.nc"), **look(model, data, 3)
    )
    whole = pu.sequential_lrt({"b": 0}, method="split", **look(model, data, 3))
    assert second.reject and "events" in repr(second)
    assert second.log_e_value == pytest.approx(whole.log_e_value, abs=1e-6)


def test_a_sequence_for_the_log_hazard_ratio(model, rng):
    data = trial(rng, 0.9, 200)
    first = pu.confidence_sequence("b", batch_size=40, **look(model, data, 1.5))
    second = pu.confidence_sequence("b", resume=first, **look(model, data, 4))
    assert max(first.lower[-1], 0) < second.lower[-1] < 0.9 < second.upper[-1] < first.upper[-1]


def test_any_other_change_is_refused_by_its_cause(model, rng):
    arm, entry, life = data = trial(rng, 0, 80)
    first = pu.sequential_lrt({"b": 0}, **look(model, data, 1.5))
    dead, alive = (entry + life < 1).argmax(), ((entry < 1) & (entry + life > 2)).argmax()

    def changed(column, row, value):
        return np.where(np.arange(80) == row, value, column)

    faults = {
        f"row {dead} had an event, which is now at another time": (
            arm,
            entry,
            changed(life, dead, life[dead] / 2),
        ),
        f"row {dead} had an event, and is now censored": (arm, entry, changed(life, dead, 99)),
        f"row {alive} now has an event at a time when": (arm, entry, changed(life, alive, 0.01)),
        "row 3 has another entry time": (arm, changed(entry, 3, 0), life),
        "its covariates have changed": (changed(arm, 0, 1 - arm[0]), entry, life),
    }
    for message, later in faults.items():
        with pytest.raises(ValueError, match=message):
            pu.sequential_lrt({"b": 0}, resume=first, **look(model, later, 3))
    by_row = pu.sequential_lrt({"b": 0}, **look(model, data, 1.5) | {"entry_times": None})
    with pytest.raises(ValueError, match="start again with `entry_times`"):
        pu.sequential_lrt({"b": 0}, resume=by_row, **look(model, data, 3) | {"entry_times": None})


@pytest.mark.slow
def test_error_rate_with_three_interim_looks(model, rng):
    crossed = 0
    for _ in range(80):
        data, result = trial(rng, 0, 150), None
        for now in (1, 2, 4):
            result = pu.sequential_lrt({"b": 0}, resume=result, **look(model, data, now))
        crossed += result.reject
    assert stats.binomtest(crossed, 80, 0.05, "greater").pvalue > 0.2
