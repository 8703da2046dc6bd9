"""Scales of effects that are maximised over, about which a set can say nothing."""

import numpy as np
import pytest
from helpers import sleep

import pymc_universal as pu


@pytest.mark.parametrize("centred", [False, True])
def test_the_set_is_the_whole_range_but_zero_which_is_still_tested(centred):
    found = pu.confidence_set("subject_sd", model=sleep(centred), integrate=[], random_seed=1)
    assert found.interval("subject_sd") == (np.finfo(float).tiny, np.inf)
    assert np.isnan(found.summary().loc["subject_sd", "estimate"])
    assert found.contains({"subject_sd": 1e4})
    assert not found.contains({"subject_sd": 0})
    assert found.plot().has_data()
