"""Every result survives a file and can be drawn, and a bad file gets a clear error."""

import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import xarray as xr
from helpers import known_scale
from matplotlib.figure import Figure
from matplotlib.text import Text
from saved_results import RESULTS, RUNS, Y

import pymc_universal as pu

FILES = Path(__file__).parents[1] / "data" / "version_1"
VERSION_1 = FILES / "known_scale.nc"
EXPECTED = json.loads((FILES / "expected.json").read_text("utf-8"))


@pytest.mark.parametrize("kind", [*RESULTS, *RUNS])
def test_a_version_1_file_opens_whole(kind):
    loaded = pu.load(FILES / f"{kind}.nc")
    assert type(loaded).__name__ == EXPECTED[kind]["type"]
    assert loaded.summary().to_csv(float_format="%.10g") == EXPECTED[kind]["summary"]
    assert "<b>" not in loaded._repr_html_()
    assert loaded.plot(ax=Figure().subplots()).has_data()


@pytest.mark.filterwarnings("ignore::pymc_universal.SamplingWarning")
@pytest.mark.parametrize("kind", RUNS)
def test_a_version_1_run_goes_on_as_it_would_have(kind):
    earlier = pu.load(FILES / f"{kind}.nc")
    later = RUNS[kind](120, resume=earlier)
    pd.testing.assert_frame_equal(later.summary().iloc[: len(earlier.times)], earlier.summary())
    last = later.upper[-1] if kind == "sequence" else later.log_e_value
    assert last == pytest.approx(EXPECTED[kind]["resumed"], abs=0.2)


@pytest.mark.parametrize("kind", [*RESULTS, "sequential"])
def test_round_trip(kind, tmp_path):
    result = RESULTS[kind]() if kind in RESULTS else RUNS[kind](60)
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
