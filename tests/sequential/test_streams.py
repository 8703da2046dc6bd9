"""Error rates of the sequential test under peeking. `pytest -m slow -s` prints the figures."""

import numpy as np
import pymc as pm
import pytest
from helpers import mixture_model, normal_model
from scipy import special

import pymc_universal as pu

pytestmark = pytest.mark.slow
ROWS, STREAMS = 2000, 1000


def normal_mean(rng):
    model = normal_model(np.zeros(ROWS))
    return {"mu": 0}, model, lambda: rng.normal(size=ROWS)


def logistic_slope(rng):
    with pm.Model() as model:
        logit = pm.Normal("a", 0, 2) + pm.Normal("b", 0, 2) * rng.normal(size=ROWS)
        pm.Bernoulli("y", logit_p=logit, observed=pm.Data("y_data", np.zeros(ROWS, int)))
    return {"b": 0}, model, lambda: rng.binomial(1, special.expit(-0.7), ROWS)


def one_against_two(rng):
    zeros = np.zeros(ROWS)
    return normal_model(zeros), mixture_model(zeros, 2), lambda: rng.normal(size=ROWS)


@pytest.mark.parametrize("case", [normal_mean, logistic_slope, one_against_two])
def test_share_of_null_streams_that_ever_cross(rng, case):
    null, model, draw = case(rng)
    crossed = 0
    for _ in range(STREAMS):
        y = draw()
        for each in (model, null) if isinstance(null, pm.Model) else (model,):
            pm.set_data({"y_data": y}, model=each)
        crossed += pu.sequential_lrt(
            null, model=model, method="split", random_seed=rng, progressbar=False
        ).reject
    print(f"{case.__name__}: {crossed} of {STREAMS} crossed")
    assert crossed <= 0.05 * STREAMS


def test_stopping_when_the_posterior_interval_excludes_zero(rng):
    # With a N(0, 1) prior and unit scale, the posterior is N(sum / (n + 1), 1 / (n + 1)).
    sums = rng.normal(size=(STREAMS, ROWS)).cumsum(axis=1)
    stopped = (np.abs(sums) > 1.96 * np.sqrt(np.arange(2, ROWS + 2))).any(axis=1).sum()
    print(f"posterior interval: {stopped} of {STREAMS} stopped")
    assert stopped > 0.05 * STREAMS
