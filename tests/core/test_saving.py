"""Every result survives a file and can be drawn, and a bad file gets a clear error."""

import dataclasses
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from helpers import known_scale
from matplotlib.figure import Figure
from matplotlib.text import Text
from saved_results import GUARANTEES, RESULTS, RUNS, Y, layout

import pymc_universal as pu
from pymc_universal._core import result as results
from pymc_universal._core.schema import Labelled, Schema

DATA = Path(__file__).parents[1] / "data"
FILES = DATA / "version_1"
VERSION_1 = FILES / "known_scale.nc"
VERSIONS = ["version_1", "version_2", "version_3"]
UNRECORDED = {
    "version_1": {
        "mean_test",
        "mean_sequence",
        "split",
        "smoothed_split",
        "set",
        "check",
        "selection",
        "array_sequence",
        *RUNS,
    },
    "version_2": {"mean_test", "mean_sequence", "band", "summary", "comparison"},
    "version_3": set(),
}


def expected(version, kind):
    return json.loads((DATA / version / "expected.json").read_text("utf-8"))[kind]


@pytest.mark.parametrize(
    ("version", "kind"),
    [(v, kind) for v in VERSIONS for kind in json.loads((DATA / v / "expected.json").read_bytes())],
)
def test_an_old_file_opens_whole(kind, version):
    loaded = pu.load(DATA / version / f"{kind}.nc")
    assert type(loaded).__name__ == expected(version, kind)["type"]
    table = expected(version, kind)["summary"]
    if (version, kind) == ("version_2", "mle"):
        # The file has the coordinates, by which its rows are now labelled.
        table = table.replace("[0]", "[a/b]").replace("[1]", "[é $x$]")
    table = table.replace(",mle,", ",estimate,", 1)  # That column has been renamed.
    assert loaded.summary().to_csv(float_format="%.10g") == table
    assert "<b>" not in loaded._repr_html_()
    assert loaded.plot(ax=Figure().subplots()).has_data()
    # An old file may not record that a maximum was proved.
    is_cautious = GUARANTEES[kind] == "proved" and kind in UNRECORDED[version]
    assert loaded.guarantee == ("searched" if is_cautious else GUARANTEES[kind])


@pytest.mark.filterwarnings("ignore::pymc_universal.SamplingWarning")
@pytest.mark.parametrize(
    ("version", "kind"),
    [(v, kind) for v in VERSIONS for kind in RUNS if (DATA / v / f"{kind}.nc").exists()],
)
def test_an_old_run_goes_on_as_it_would_have(kind, version):
    earlier = pu.load(DATA / version / f"{kind}.nc")
    later = RUNS[kind](120, resume=earlier)
    pd.testing.assert_frame_equal(later.summary().iloc[: len(earlier.times)], earlier.summary())
    last = later.upper[-1] if kind == "sequence" else later.log_e_value
    assert last == pytest.approx(expected(version, kind)["resumed"], abs=0.2)
    assert later.checkpoint.version_1 is None
    assert len(later.checkpoint.fingerprints) == 2


@pytest.mark.parametrize("kind", [*RESULTS, *RUNS])
def test_the_names_and_dims_in_a_file_stay(kind):
    """Entries and variables may be added. To rename or drop one takes a new format version."""
    version = "version_2" if (DATA / "version_2" / f"{kind}.nc").exists() else "version_3"
    path = DATA / version / f"{kind}.nc"
    tree, saved = pu.load(path).to_datatree(), xr.load_dataset(path, engine="h5netcdf")
    assert tree.attrs["kind"] == saved.attrs["kind"] == expected(version, kind)["kind"]
    assert layout(tree).items() >= expected(version, kind)["variables"].items()
    assert entries(json.loads(tree.attrs["record"])) >= entries(json.loads(saved.attrs["record"]))


def entries(node, path=()):
    if isinstance(node, dict | list):
        pairs = node.items() if isinstance(node, dict) else enumerate(node)
        return {path}.union(*(entries(value, (*path, key)) for key, value in pairs))
    return {path}


def test_a_schema_covers_its_class():
    for cls in results.KINDS.values():
        fields = {each.name for each in dataclasses.fields(cls) if not each.name.startswith("_")}
        assert set(cls._schema.fields.values()) == fields


def test_a_tree_has_headline_numbers_and_the_users_dims():
    split, found, sequence, check = (
        pu.load(DATA / "version_2" / f"{kind}.nc")
        for kind in ("split", "set", "array_sequence", "check")
    )
    tree = split.to_datatree()
    for name in ("log_e_value", "e_value", "p_value", "reject", "alpha"):
        assert tree[name].item() == getattr(split, name)
    assert split.random_seed == 2**70
    estimate = tree["estimates_μ__b__x"].sel(split=2, arm="é $x$")
    assert estimate == split.estimates[2]["μ|<b> x"][1]
    lower = found.interval("μ|<b> x")[0][0]
    assert found.to_datatree()["lower"].sel(entry="μ|<b> x[a/b]") == lower
    assert found.to_datatree()["lower_μ__b__x"].sel(arm="a/b") == lower
    assert sequence.to_datatree()["upper"].sel(time=30, arm="a/b") == sequence.upper[-1, 0]
    level = check.to_datatree()["direction_log_e_values"].sel(direction="level")
    assert level == check.directions["level"]


@pytest.mark.parametrize("dim", ["time", "split", "upper", "entry", "a/b"])
def test_names_that_clash_and_labels_that_repeat(dim, tmp_path):
    with pm.Model(coords={dim: ["x", "x"]}) as model:
        pm.Normal(
            "y", pm.Normal("$float", dims=dim), 1, observed=Y.reshape(-1, 2) + 5 * np.arange(2)
        )
    options = {"model": model, "random_seed": 1}
    found = pu.confidence_set("$float", splits=2, **options)
    assert list(found.summary().index) == ["$float[x]"] * 2
    np.testing.assert_array_equal(found.summary()["lower"], found.interval("$float")[0])
    split = pu.split_lrt({"$float": 0}, splits=2, **options)
    for result in (found, split, pu.confidence_sequence("$float", batch_size=11, **options)):
        result.save(tmp_path / "result.nc")
        loaded = pu.load(tmp_path / "result.nc")
        pd.testing.assert_frame_equal(loaded.summary(), result.summary())
        xr.testing.assert_identical(loaded.to_datatree(), result.to_datatree())


def test_a_new_kind_and_a_new_entry_need_no_new_version(tmp_path, monkeypatch):
    monkeypatch.setattr(results, "KINDS", {})

    @dataclasses.dataclass(frozen=True, repr=False)
    class Old(pu.MergedEvidence, kind="new"):
        pass

    Old(np.zeros(2), "mean", 0.05).save(tmp_path / "old.nc")
    results.KINDS.clear()
    with pytest.raises(ValueError, match=r"the kind 'new'.*Upgrade"):
        pu.load(tmp_path / "old.nc")

    @dataclasses.dataclass(frozen=True, repr=False)
    class New(pu.MergedEvidence, kind="new"):
        state: dict | None = None
        _schema = Schema("log_e_values method alpha guarantee extra", fields={"extra": "state"})

        def _variables(self):
            return {"total": Labelled(self.log_e_value)}

    assert pu.load(tmp_path / "old.nc").state is None
    New(np.zeros(2), "mean", 0.05).save(tmp_path / "unused.nc")
    New(np.zeros(2), "mean", 0.05, {"w": np.ones(3)}).save(tmp_path / "used.nc")
    assert pu.load(tmp_path / "used.nc").state["w"].tolist() == [1, 1, 1]
    results.KINDS["new"] = Old
    assert pu.load(tmp_path / "unused.nc").log_e_value == 0
    with pytest.raises(ValueError, match=r"the entry 'extra'.*Upgrade"):
        pu.load(tmp_path / "used.nc")


def test_a_version_1_file_with_a_fuller_report(tmp_path):
    dataset = xr.load_dataset(FILES / "split.nc", engine="h5netcdf")
    record = json.loads(dataset.attrs["record"])
    more = {"maximum": "proved", "lifted": ["s = 2"], "rounded": ["y"]}
    record["fields"]["handling"]["fields"] |= more
    dataset.assign_attrs(record=json.dumps(record)).to_netcdf(tmp_path / "a.nc", engine="h5netcdf")
    report = pu.load(tmp_path / "a.nc").report
    assert (report.maximum, report.lifted, report.rounded) == ("proved", ("s = 2",), ("y",))


@pytest.mark.parametrize("kind", [*RESULTS, "sequential"])
def test_round_trip(kind, tmp_path):
    result = RESULTS[kind]() if kind in RESULTS else RUNS[kind](60)
    result.save(tmp_path / "result.nc")
    loaded = pu.load(tmp_path / "result.nc")
    assert type(loaded) is type(result)
    assert repr(loaded) == repr(result)
    assert loaded.guarantee == result.guarantee == GUARANTEES[kind]
    assert loaded.to_datatree()["guarantee"].item() == result.guarantee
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
    assert tree["universal"].attrs["format_version"] == 3
    assert tree["universal"].to_dataset().attrs["record"]


def test_a_version_1_file_can_be_resumed(tmp_path):
    pu.load(VERSION_1).save(tmp_path / "run.nc")
    earlier = pu.load(tmp_path / "run.nc")
    for null, y, alpha in [(1, Y, 0.05), (pu.Between(0, 1), Y, 0.05), (0, -Y, 0.05), (0, Y, 0.1)]:
        with pytest.raises(ValueError, match="Cannot resume"):
            pu.sequential_lrt({"mu": null}, model=known_scale(y), alpha=alpha, resume=earlier)
    assert earlier.times[-1] == 40
    result = pu.sequential_lrt({"mu": 0}, model=known_scale(Y), resume=earlier)
    whole = pu.sequential_lrt({"mu": 0}, model=known_scale(Y), method="split", random_seed=1)
    assert result.log_e_value == pytest.approx(whole.log_e_value, abs=1e-4)


@pytest.mark.long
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


@pytest.mark.parametrize("version", VERSIONS[:2])
def test_bad_files(tmp_path, version):
    good = DATA / version / "wald.nc"
    path, whole = tmp_path / "bad.nc", good.read_bytes()
    for content in (b"", b"time,e\n1,2\n", whole[: len(whole) // 2], whole[:-1]):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="cut short, damaged or not a netCDF"):
            pu.load(path)
    changes = [
        ({"format": "other"}, "not a result"),
        ({"format_version": 4}, "Upgrade"),
        ({"record": '{"class": "Popen", "fields": {}}'}, "damaged|Upgrade"),
        ({"record": "{}"}, "damaged"),
        ({"record": "[1"}, "damaged"),
    ]
    for attrs, message in changes:
        xr.load_dataset(good, engine="h5netcdf").assign_attrs(attrs).to_netcdf(
            path, engine="h5netcdf"
        )
        with pytest.raises(ValueError, match=message):
            pu.load(path)
    with pytest.raises(FileNotFoundError):
        pu.load(tmp_path / "absent.nc")


@pytest.mark.parametrize("version", VERSIONS[:2])
def test_an_old_file_gains_a_checksum_when_it_is_saved_again(version, tmp_path):
    old = pu.load(DATA / version / "set.nc")
    old.save(tmp_path / "new.nc")
    assert len(xr.load_dataset(tmp_path / "new.nc").attrs["checksum"]) == 64
    xr.testing.assert_identical(pu.load(tmp_path / "new.nc").to_datatree(), old.to_datatree())


def outcome_of_loading(content, path):
    path.write_bytes(content)
    try:
        return pu.load(path).to_datatree().attrs["checksum"]
    except ValueError as error:
        assert "damaged" in str(error)
        return None


def flipped(content, place, bit):
    changed = bytearray(content)
    changed[place] ^= 1 << bit
    return changed


def test_no_flipped_bit_or_lost_end_changes_a_result(tmp_path):
    whole, path = (DATA / "version_3" / "wald.nc").read_bytes(), tmp_path / "bad.nc"
    allowed = {None, outcome_of_loading(whole, path)}
    assert len(allowed) == 2
    for place in [*range(0, len(whole), 7), *range(len(whole) - 100, len(whole), 3)]:
        assert outcome_of_loading(flipped(whole, place, place % 8), path) in allowed
    for length in [*range(0, len(whole), 997), len(whole) - 1]:
        assert outcome_of_loading(whole[:length], path) in allowed


def test_a_copy_made_with_xarray_loads_unless_it_was_edited(tmp_path):
    saved, path = xr.load_dataset(DATA / "version_3" / "set.nc"), tmp_path / "copy.nc"
    saved.to_netcdf(path, engine="h5netcdf", encoding={"lower": {"zlib": True}})
    assert pu.load(path).alpha == 0.05
    edits = [
        saved.assign(lower=saved["lower"] / 2),
        saved.assign_coords(entry=saved["entry"].to_numpy()[::-1]),
        saved.assign_attrs(record=saved.attrs["record"].replace("0.05", "0.01")),
        saved.assign_attrs(format_version=2),
        saved.drop_attrs().assign_attrs({k: v for k, v in saved.attrs.items() if k != "checksum"}),
    ]
    for edited in edits:
        edited.to_netcdf(path, engine="h5netcdf")
        with pytest.raises(ValueError, match="do not match their checksum"):
            pu.load(path)


def test_an_old_file_whose_text_would_hang_hdf5(tmp_path):
    content = bytearray((DATA / "version_2" / "wald.nc").read_bytes())
    first_object = content.index(b"GCOL") + 16
    content[first_object : first_object + 16] = bytes(16)
    (tmp_path / "bad.nc").write_bytes(content)
    with pytest.raises(ValueError, match="its text is not stored as it should be"):
        pu.load(tmp_path / "bad.nc")
