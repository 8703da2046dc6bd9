"""Every result survives a file and can be drawn, and a bad file gets a clear error."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from helpers import mixture_model, normal_model
from matplotlib.figure import Figure
from matplotlib.text import Text
from test_sequential import known_scale

import pymc_universal as pu

Y = np.sin(np.arange(60.0)) + 0.5
VERSION_1 = Path(__file__).parent / "data" / "sequential_v1.nc"


def awkward_names():
    with pm.Model(coords={"arm": ["a/b", "é $x$"]}) as model:
        pm.Normal("y", pm.Normal("μ|<b> x", dims="arm"), 1, observed=Y.reshape(-1, 2))
    return model


RESULTS = {
    "mean test": lambda: pu.mean_test([0, 0.5, 1], 0, family=pu.Bounded(0, 1)),
    "mean sequence": lambda: pu.mean_confidence_sequence(Y, family=pu.SubGaussian(1)),
    "closest null": lambda: pu.closest_null(Y, 0, family=pu.MomentBound(2, 3)),
    "plan": lambda: pu.plan_mean_test(Y, 0, family=pu.Bounded(-1, 2), n_sims=5),
    "split": lambda: pu.split_lrt(
        {"μ|<b> x": 0}, model=awkward_names(), splits=3, random_seed=2**70
    ),
    "smoothed": lambda: pu.split_lrt(
        {"mu": 0}, model=normal_model(Y), splits=2, smoothing=pu.Smoothing(0.1, [-1, 0, 1])
    ),
    "mle": lambda: pu.fit_mle(awkward_names()),
    "set": lambda: pu.confidence_set("μ|<b> x", model=awkward_names(), splits=2),
    "selection": lambda: pu.select_model(
        {1: normal_model(Y), (2, "b"): mixture_model(Y, 2)}, splits=2
    ),
    "check": lambda: pu.check_model(awkward_names(), covariates={"$<b>_$": Y[:30]}, splits=2),
    "invariant": lambda: pu.invariant_test({"μ|<b> x": 0}, model=awkward_names()),
    "monte carlo": lambda: pu.monte_carlo_lrt({"μ|<b> x": 0}, model=awkward_names(), draws=9),
    "merged": lambda: pu.merge_e_values([0, 3, np.inf]),
    "power": lambda: pu.simulate_power(
        {"μ|<b> x": 0},
        model=awkward_names(),
        truth={"μ|<b> x": 0},
        vary={"μ|<b> x": {"é $x$": [0, 1]}},
        n_sims=3,
        splits=2,
    ),
    "sequential": lambda: pu.sequential_lrt({"mu": 0}, model=known_scale(Y)),
    "sequence": lambda: pu.confidence_sequence("μ|<b> x", model=awkward_names(), batch_size=10),
}


@pytest.mark.parametrize("kind", RESULTS)
def test_round_trip(kind, tmp_path):
    result = RESULTS[kind]()
    result.save(tmp_path / "result.nc")
    loaded = pu.load(tmp_path / "result.nc")
    assert type(loaded) is type(result)
    assert repr(loaded) == repr(result)
    assert "<b>" not in loaded._repr_html_()
    pd.testing.assert_frame_equal(loaded.summary(), result.summary())
    xr.testing.assert_identical(loaded.to_datatree(), result.to_datatree())
    ax = Figure().subplots()
    assert loaded.plot(ax=ax) is ax
    assert ax.has_data()
    ax.figure.savefig(tmp_path / "plot.png")
    assert not any("$" in text.get_text() and text.get_parse_math() for text in ax.findobj(Text))
    tree = xr.DataTree.from_dict({"posterior": xr.Dataset({"mu": ("draw", Y)})})
    tree["universal"] = result.to_datatree()
    assert tree["universal"].attrs["format_version"] == 1


def test_a_version_1_file_can_be_resumed():
    earlier = pu.load(VERSION_1)
    assert earlier.times[-1] == 40
    result = pu.sequential_lrt({"mu": 0}, model=known_scale(Y), resume=earlier)
    whole = pu.sequential_lrt({"mu": 0}, model=known_scale(Y), random_seed=1)
    assert result.log_e_value == pytest.approx(whole.log_e_value, abs=1e-4)


def test_resuming_in_another_process(tmp_path):
    pu.sequential_lrt({"mu": 0}, model=known_scale(Y[:30]), random_seed=1).save(tmp_path / "run.nc")
    script = (
        "import sys, numpy as np, pymc as pm, pymc_universal as pu\n"
        "with pm.Model():\n"
        "    pm.Normal('y', pm.Normal('mu'), 1, observed=np.sin(np.arange(60.0)) + 0.5)\n"
        "    pu.sequential_lrt({'mu': 0}, resume=pu.load(sys.argv[1])).save(sys.argv[1])"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "run.nc"], check=True)
    whole = pu.sequential_lrt({"mu": 0}, model=known_scale(Y), random_seed=1)
    assert pu.load(tmp_path / "run.nc").log_e_value == pytest.approx(whole.log_e_value)


def test_an_interrupted_save_leaves_the_old_file(tmp_path, monkeypatch):
    result, path = pu.load(VERSION_1), tmp_path / "run.nc"
    result.save(path)
    before = path.read_bytes()

    def interrupted(self, target, **options):
        Path(target).write_bytes(before[:100])
        raise KeyboardInterrupt

    monkeypatch.setattr(xr.DataTree, "to_netcdf", interrupted)
    with pytest.raises(KeyboardInterrupt):
        result.save(path)
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


def test_bad_files(tmp_path):
    path, whole = tmp_path / "bad.nc", VERSION_1.read_bytes()
    for content in (b"", b"time,e\n1,2\n", whole[: len(whole) // 2], whole[:-1]):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="cut short, damaged or not a netCDF"):
            pu.load(path)
    changes = [
        ({"format": "other"}, "not a result"),
        ({"format_version": 2}, "Upgrade"),
        ({"record": '{"class": "Popen", "fields": {}}'}, "damaged"),
    ]
    for attrs, message in changes:
        xr.load_dataset(VERSION_1, engine="h5netcdf").assign_attrs(attrs).to_netcdf(
            path, engine="h5netcdf"
        )
        with pytest.raises(ValueError, match=message):
            pu.load(path)
    with pytest.raises(FileNotFoundError):
        pu.load(tmp_path / "absent.nc")
