"""A new row's group must have outcomes among the old rows, however the groups are written."""

import bambi
import numpy as np
import pandas as pd
import pymc as pm
import pytest

import pymc_universal as pu

# Site 2 has no rows, and site 3 has none in arm 1.
SITE = np.tile([0, 0, 1, 1, 3, 3, 4, 4], 10)
ARM = np.tile([0, 1, 0, 1, 0, 0, 0, 1], 10)
Y = np.sin(np.arange(80.0)) + SITE

MEANS = {
    "index": lambda a, site, arm: a[site, 0] + arm,
    "shifted": lambda a, site, arm: a[:, 0][site - 1] + arm,
    "slope": lambda a, site, arm: a[:, 0][site] * (1 + arm),
    "crossed": lambda a, site, arm: a[:, 0][site] + a[:, 1][arm],
    "second axis": lambda a, site, arm: a.T[:, site].sum(axis=0) + arm,
    "looked up": lambda a, site, arm: a[pm.math.constant([4, 3, 2, 1, 0])[site], 0] + arm,
    "indicators": lambda a, site, arm: pm.math.eq(site[:, None], np.arange(5)) @ a[:, 0] + arm,
    "cells": lambda a, site, arm: a[site, arm],
    "nested": lambda a, site, arm: a.ravel()[2 * site + arm],
}


def grouped(mean, y=Y):
    with pm.Model() as model:
        a = pm.Normal("a", 0, 5, shape=(5, 2))
        pm.Normal("y", mean(a, pm.Data("site", SITE), pm.Data("arm", ARM)), 1, observed=y)
    return model


@pytest.mark.parametrize("form", MEANS)
def test_groups_are_known_by_their_codes(form):
    model = grouped(MEANS[form])
    with pytest.raises(ValueError, match=r"`site` is 2 .*in row 100 .* unseen level"):
        pu.prediction_set({"site": [0] * 100 + [2], "arm": 0}, model=model)
    if form in ("cells", "nested"):
        with pytest.raises(ValueError, match="`site` is 3 and `arm` is 1 in row 1"):
            pu.prediction_set({"site": [4, 3], "arm": 1}, model=model)
    else:
        assert len(pu.prediction_set({"site": [4, 3], "arm": 1}, model=model).lower) == 2


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
def test_a_group_whose_outcomes_are_missing_is_unseen():
    with pm.Model() as model:
        mean = pm.Normal("a", 0, 5, shape=5)[pm.Data("site", SITE)]
        pm.Normal("y", mean, 1, observed=np.where(SITE == 4, np.nan, Y))
    for function in (pu.prediction_set, pu.confidence_band):
        with pytest.raises(ValueError, match="unseen level"):
            function({"site": [4]}, model=model)
    means = [Y[site == SITE].mean() for site in (0, 1, 3)]
    np.testing.assert_allclose(pu.confidence_band("site", model=model).estimate, means)


@pytest.mark.parametrize(
    ("terms", "has_cells"),
    [("(1 | site) + (1 | arm)", False), ("(1 | site / arm)", True), ("site * arm", True)],
)
def test_bambi_with_an_unused_level_and_an_empty_cell(terms, has_cells):
    table = pd.DataFrame({"site": pd.Categorical(SITE, range(5)), "arm": ARM, "y": Y})
    model = bambi.Model(f"y ~ {terms}", table, categorical="arm", auto_scale=False)
    with pytest.raises(ValueError, match="unseen level"):
        pu.prediction_set({"site": [2], "arm": 0}, model=model)
    assert len(pu.prediction_set({"site": [4], "arm": 1}, model=model).lower) == 1
    if has_cells:
        with pytest.raises(ValueError, match="`site` is 3 and `arm` is 1 in row 0"):
            pu.prediction_set({"site": [3], "arm": 1}, model=model)
    else:
        assert len(pu.prediction_set({"site": [3], "arm": 1}, model=model).lower) == 1
