"""Sets that run on until floats give out."""

import numpy as np
import pytest
from helpers import terrain

import pymc_universal as pu


@pytest.mark.long
def test_no_end_is_put_where_the_arithmetic_fails():
    found = pu.confidence_set(["eta", "noise"], model=terrain(), random_seed=1)
    estimate = found.summary()["estimate"]
    (least_eta, most_eta), (least_noise, most_noise) = map(found.interval, ("eta", "noise"))
    assert (least_noise, most_eta) == (0, np.inf)
    assert 0 < least_eta < estimate["eta"] and estimate["noise"] < most_noise
    assert not found.contains({"eta": 0.9 * least_eta})
