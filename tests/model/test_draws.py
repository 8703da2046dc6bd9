"""A posterior is read by its dims and coords."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

from pymc_universal._model.prepare import draws, rewriting

COORDS = {"site": [2, 0, 1], "day": pd.date_range("2020-01-01", periods=3)}
VALUES = np.arange(2 * 4 * 9.0).reshape(2, 4, 3, 3)
POSTERIOR = xr.Dataset({"b": (("chain", "draw", "site", "day"), VALUES)}, COORDS)


@pytest.fixture(scope="module")
def compiled():
    with pm.Model(coords=COORDS) as model:
        b = pm.Normal("b", dims=("site", "day"))
        pm.Normal("y", pm.Deterministic("twice", 2 * b), 1, observed=np.zeros((3, 3)))
    return rewriting.read_model(model).compiled()


@pytest.mark.parametrize(
    "posterior",
    [
        POSTERIOR,
        POSTERIOR.transpose("day", "draw", "site", "chain"),
        POSTERIOR.sortby("site").isel(day=[1, 2, 0]),
        POSTERIOR.reindex(site=[3, 2, 1, 0]),
        POSTERIOR.drop_vars(["site", "day"]).transpose(..., "day", "site"),
        POSTERIOR.drop_vars(["site", "day"]).rename(site="b_dim_0", day="b_dim_1"),
        POSTERIOR.stack(sample=("chain", "draw")),
    ],
)
def test_any_layout_gives_the_models_order(posterior, compiled):
    np.testing.assert_array_equal(draws.of(posterior, "b", compiled), VALUES.reshape(8, 9))
    np.testing.assert_array_equal(draws.of(posterior, "twice", compiled), 2 * VALUES.reshape(8, 9))


@pytest.mark.parametrize(
    ("posterior", "cause"),
    [
        (POSTERIOR.sel(site=[0, 1]), "lacks 2 along `site`"),
        (POSTERIOR.assign_coords(site=list("abc")), "lacks 2, 0, 1 along `site`"),
        (POSTERIOR.drop_vars("site").isel(site=[0, 1]), "has 2 entries"),
        (POSTERIOR.sel(site=0), "has the dims"),
        (POSTERIOR.rename(site="clinic"), "has the dims"),
        (POSTERIOR.mean(("chain", "draw")), "no `chain` or `draw`"),
    ],
)
def test_a_posterior_that_does_not_fit_is_refused(posterior, cause, compiled):
    with pytest.raises(ValueError, match=cause):
        draws.of(posterior, "b", compiled)
