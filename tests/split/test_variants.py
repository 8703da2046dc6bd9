"""Relaxations, any density as the numerator, model selection and the decision rules."""

import numpy as np
import pymc as pm
import pytest
from helpers import mixture_model, normal_maximum, normal_model, rest
from scipy import stats
from sklearn.mixture import GaussianMixture

import pymc_universal as pu

QUICK = {"splits": 3, "random_seed": 0}


def test_a_relaxation_replaces_the_null_fit(normal):
    y = normal["y_data"].get_value()
    exact = pu.split_lrt({"mu": 0}, model=normal, **QUICK)
    relaxed = pu.split_lrt(
        {"mu": 0}, model=normal, relaxation=lambda d0: normal_maximum(y[d0]) + 1, **QUICK
    )
    assert relaxed.log_e_value == pytest.approx(exact.log_e_value - 1)
    with pytest.raises(ValueError, match="not an upper bound"):
        pu.split_lrt({"mu": 0}, model=normal, relaxation=lambda d0: normal_maximum(y[d0]) - 0.01)


def test_kernel_estimate_as_the_numerator(waiting):
    result = pu.split_lrt(normal_model(waiting), estimator=pu.Density(stats.gaussian_kde), **QUICK)
    d0 = result.splits[0]
    top = stats.gaussian_kde(waiting[rest(d0, 272)]).logpdf(waiting[d0]).sum()
    assert result.log_e_values[0] == pytest.approx(
        top - normal_maximum(waiting[d0] - waiting[d0].mean())
    )
    assert result.reject


def test_scikit_learn_mixture_as_the_numerator(waiting):
    density = pu.Density(lambda y: GaussianMixture(2, random_state=0).fit(y[:, None]))
    assert pu.split_lrt(normal_model(waiting), estimator=density, **QUICK).reject


def test_a_density_must_be_normalised_and_on_the_same_measure(rng, waiting):
    class Doubled:
        def logpdf(self, y):
            return stats.norm.logpdf(y, 70, 13) + np.log(2)

    with pytest.raises(ValueError, match="not normalised"):
        pu.split_lrt(normal_model(waiting), estimator=pu.Density(lambda y: Doubled()))
    with pytest.raises(ValueError, match="already fitted"):
        pu.Density(stats.gaussian_kde(waiting))
    with pm.Model() as counts:
        pm.Poisson("y", pm.HalfNormal("rate"), observed=rng.geometric(0.1, 80))
    with pytest.raises(pu.UnsupportedModelError, match="logpmf"):
        pu.split_lrt(counts, estimator=pu.Density(stats.gaussian_kde))
    assert pu.split_lrt(
        counts, estimator=pu.Density(lambda y: stats.geom(1 / y.mean())), **QUICK
    ).reject


@pytest.mark.long
def test_select_model(waiting):
    models = {"k=1": normal_model(waiting)} | {
        f"k={k}": mixture_model(waiting, k, centre=70, spread=20) for k in (2, 3, 4)
    }
    selection = pu.select_model(models, **QUICK)
    assert selection.selected == "k=2"
    assert selection.summary().reject.tolist() == [True, False]
    assert "Selected model: k=2" in repr(selection)
    with pytest.raises(ValueError, match="at least two"):
        pu.select_model({"k=1": models["k=1"]})


def test_decision_rules_keep_the_e_value(normal):
    rules = ("mean", "exchangeable", "randomized")
    mean, running, randomized = (
        pu.split_lrt({"mu": 0.2}, model=normal, rule=r, splits=8, random_seed=3) for r in rules
    )
    assert mean.e_value == running.e_value == randomized.e_value
    highest = (np.cumsum(np.exp(mean.log_e_values)) / np.arange(1, 9)).max()
    assert running.p_value == pytest.approx(min(1, 1 / highest))
    assert randomized.p_value < mean.p_value
    for splits in (pu.KFold(3), pu.Ordered(), [range(9), range(9, 30)]):
        with pytest.raises(ValueError, match="not exchangeable"):
            pu.split_lrt({"mu": 0}, model=normal, rule="exchangeable", splits=splits)


def test_the_randomized_threshold_is_uniform(normal):
    options = {
        "model": normal,
        "estimator": {"mu": 0, "sigma": 1},
        "splits": 1,
        "rule": "randomized",
    }
    p_values = [
        pu.split_lrt({"mu": 0, "sigma": 1}, random_seed=s, **options).p_value for s in range(100)
    ]
    assert stats.kstest(p_values, "uniform").pvalue > 0.001
