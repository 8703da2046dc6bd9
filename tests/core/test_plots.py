"""What the plots of a confidence set draw is where the set's own test says it is."""

import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.path import Path

import pymc_universal as pu


@pytest.fixture
def sets(normal):
    return pu.confidence_set(["mu", "sigma"], model=normal, splits=2, random_seed=0)


def test_intervals_beside_a_posterior(sets, rng):
    draws = rng.normal(size=(2, 500))
    posterior = xr.DataTree.from_dict({"posterior": xr.Dataset({"mu": (("chain", "draw"), draws)})})
    ours, theirs = sets.plot("mu", posterior=posterior, ax=Figure().subplots()).collections
    np.testing.assert_allclose(ours.get_segments()[0][:, 0], sets.interval("mu"))
    np.testing.assert_allclose(theirs.get_segments()[0][:, 0], np.quantile(draws, [0.025, 0.975]))
    with pytest.raises(ValueError, match="draws of `sigma`"):
        sets.plot(posterior=posterior)


def test_the_profile_meets_the_threshold_at_the_ends(sets):
    curve = sets.plot("mu", kind="profile", ax=Figure().subplots()).lines[0].get_data()
    np.testing.assert_allclose(np.interp(sets.interval("mu"), *curve), np.log(20), atol=1e-3)
    with pytest.raises(ValueError, match="exactly 1 of mu, sigma"):
        sets.plot(kind="profile")


def test_the_regions_edge_is_on_the_threshold(sets):
    (edge,) = sets.plot(kind="region", ax=Figure().subplots()).collections[-1].get_paths()
    for mu, sigma in edge.vertices[edge.codes == Path.LINETO][::60]:
        assert sets.log_e_value({"mu": mu, "sigma": sigma}) == pytest.approx(np.log(20), abs=0.05)
