"""A run is known by the user's names, values and data, and by nothing internal."""

import numpy as np
import pymc as pm
import pytest
from saved_results import GROUP, GROUPED, LINE, X

import pymc_universal as pu
from pymc_universal._likelihood import bounds


def line(n, x=X, upper=10, scale=1, rewritten=False):
    with pm.Model() as model:
        if rewritten:
            sigma = pm.TruncatedNormal("sigma", 3, 50, lower=0, upper=upper)
            b, a = pm.Normal("b", 1, 2), pm.Normal("a", -1, 2)
            mean = pm.Data("design", np.c_[np.ones(n), x[:n]]) @ pm.math.stack([a, b])
        else:
            mean = pm.Normal("a") + pm.Normal("b") * x[:n]
            sigma = pm.Uniform("sigma", 0, upper)
        pm.Normal("y", mean, scale * sigma, observed=LINE[:n])
    return model


@pytest.mark.filterwarnings("ignore::pymc_universal.SamplingWarning")
def test_other_words_coordinates_and_graphs_change_nothing(monkeypatch, tmp_path):
    options = {"estimator": "predictive", "backend": "numpy", "burn_in": 60, "random_seed": 1}
    pu.sequential_lrt({"b": 0}, model=line(66), **options).save(tmp_path / "run.nc")
    first = pu.load(tmp_path / "run.nc")
    assert (first.checkpoint.draws.values["sigma"] > 0).all()
    same = pu.sequential_lrt({"b": 0}, model=line(70), resume=first, **options)
    monkeypatch.setattr(bounds, "_condition", lambda name, low, high: f"{name} in {low}..{high}")
    other = pu.sequential_lrt({"b": 0}, model=line(70, rewritten=True), resume=first, **options)
    assert other.null != first.null
    np.testing.assert_allclose(other.log_e_values, same.log_e_values, atol=1e-4)


def test_real_changes_are_refused():
    null = {"b": pu.Between(-1, 0)}
    first = pu.sequential_lrt(null, model=line(30), batch_size=20)
    nudged = X + 1e-12 * (np.arange(len(X)) == 5)
    cases = [
        (null, line(40, x=nudged), {}, "have changed"),
        (null, line(40, scale=1.001), {}, "another model"),
        (null, line(40, upper=11), {}, "`sigma` in the parameters"),
        ({"b": pu.Between(-1 - 1e-9, 0)}, line(40), {}, "`b` in the null"),
        (null | {"a": pu.Between(0, 1)}, line(40), {}, "null was"),
        (null, line(40), {"estimator": "map"}, "estimator was auto"),
        (null, line(40), {"batch_size": 5}, "batch_size was 20"),
        (null, line(40), {"burn_in": 5}, "burn_in was None"),
    ]
    for changed, model, options, message in cases:
        with pytest.raises(ValueError, match=message):
            pu.sequential_lrt(changed, model=model, resume=first, **options)


def test_a_support_that_depends_on_a_parameter_must_stay():
    def model(n, width):
        with pm.Model() as model:
            a = pm.Normal("a")
            pm.Normal("y", a + pm.Uniform("b", a, a + width) * X[:n], 1, observed=LINE[:n])
        return model

    first = pu.sequential_lrt({"a": 0}, model=model(20, 1), batch_size=20)
    assert pu.sequential_lrt({"a": 0}, model=model(30, 1), resume=first).times[-1] == 30
    with pytest.raises(ValueError, match="another model"):
        pu.sequential_lrt({"a": 0}, model=model(30, 2), resume=first)


def test_effects_that_are_maximised_over_go_by_the_users_name():
    def run(n, **more):
        with pm.Model():
            u = pm.Normal("u", 0, pm.HalfNormal("tau"), shape=3)
            pm.Normal("y", u[GROUP[:n] % 3] + pm.Normal("b") * X[:n], 1, observed=GROUPED[:n])
            return pu.sequential_lrt({"b": 0}, integrate=None, batch_size=30, **more)

    later = run(50, resume=run(30))
    assert set(later.checkpoint.settings["parameters"]) == {"tau", "u", "b"}
