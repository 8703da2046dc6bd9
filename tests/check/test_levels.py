"""A check's picture along a column of text."""

import bambi
import numpy as np
import pandas as pd
import pytest

import pymc_universal as pu


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x + sex"])
def test_the_axis_has_the_column_s_own_labels(rng, formula):
    sex, x = np.tile(["male", "female"], 100), rng.normal(size=200)
    table = pd.DataFrame({"sex": sex, "x": x, "y": rng.normal(x, np.where(sex == "male", 4, 1))})
    check = pu.check_model(bambi.Model(formula, table), covariates="sex", random_seed=1)
    ax = check.plot("spread along sex")
    assert [each.get_text() for each in ax.get_xticklabels()] == ["male", "female"]
    found = check.findings["spread along sex"]
    assert found.residuals[found.x == 0].std() > 2 * found.residuals[found.x == 1].std()
