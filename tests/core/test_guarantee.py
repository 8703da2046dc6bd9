"""The weaker guarantees, and how they pass into results that are built from others."""

import json
from pathlib import Path

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from helpers import known_scale
from saved_results import RESULTS, RUNS, X, Y

import pymc_universal as pu
from pymc_universal._core.result import KINDS

DATA = Path(__file__).parents[1] / "data"
COUNTS = np.random.default_rng(0).poisson(np.exp(0.5 + 0.3 * X))
FAMILIES = [
    (pu.Bounded(-1, 2), "proved"),
    (pu.MomentBound(2, 3), "proved"),
    (pu.MomentConstraints([np.square], [3]), "searched"),
    (pu.FiniteVariance(), "asymptotic"),
]


def reloaded(result, folder):
    result.save(folder / "result.nc")
    return pu.load(folder / "result.nc")


def poisson_regression():
    with pm.Model() as model:
        a, b = pm.Normal("a"), pm.Normal("b")
        pm.Deterministic("product", a * b)
        pm.Poisson("y", pm.math.exp(a + b * pm.Data("x", X)), observed=COUNTS)
    return model


def test_every_kind_of_result_has_an_example_whose_guarantee_is_checked():
    saved = {}
    for version in ("version_2", "version_3"):
        saved |= json.loads((DATA / version / "expected.json").read_text("utf-8"))
    assert {saved[name]["kind"] for name in (*RESULTS, *RUNS)} == set(KINDS)


@pytest.mark.parametrize(("family", "guarantee"), FAMILIES)
def test_a_stream_has_the_guarantee_of_its_family(family, guarantee, tmp_path):
    arms = {"control": 0, "propensity": {0: 0.5, 1: 0.5}}
    results = [
        pu.mean_test(Y, 0, family=family),
        pu.mean_confidence_sequence(Y, family=family),
        pu.mean_difference_test(Y[:30], Y[30:], family=family),
        pu.compare_arms(Y, np.arange(60) % 2, family=family, **arms),
    ]
    for result in results:
        assert result.guarantee == reloaded(result, tmp_path).guarantee == guarantee
        assert result.exact == (guarantee != "asymptotic")


def test_merged_evidence_has_the_weakest(tmp_path):
    tests = [pu.mean_test(Y, 0, family=family) for family, _ in FAMILIES]
    for count, (_, guarantee) in enumerate(FAMILIES, 1):
        merged = pu.merge_e_values(reversed(tests[:count]))
        assert merged.guarantee == reloaded(merged, tmp_path).guarantee == guarantee
    assert "Asymptotic only" in repr(merged)
    assert pu.merge_e_values([tests[0], 2.0]).guarantee == "none"


def test_a_users_bound_is_not_vouched_for():
    options = {"model": known_scale(Y), "splits": 2, "random_seed": 1}
    assert pu.split_lrt({"mu": 0}, relaxation=lambda d0: 0.0, **options).guarantee == "none"


def test_moving_numerators_are_searched_and_the_bootstrap_is_asymptotic(tmp_path):
    options = {"model": poisson_regression(), "random_seed": 1}
    assert pu.split_lrt({"b": 0}, splits=2, **options).guarantee == "proved"
    assert pu.monte_carlo_lrt({"b": 0}, draws=9, **options).guarantee == "asymptotic"
    searched = [
        pu.universal_test({"b": 0}, **options),
        pu.equivalence_test("b", -1, 1, **options),
        pu.confidence_band("x", points=3, **options),
        pu.summary(var_names="b", **options),
    ]
    for result in searched:
        assert result.guarantee == reloaded(result, tmp_path).guarantee == "searched"


@pytest.mark.parametrize(("name", "guarantee"), [("b", "proved"), ("product", "searched")])
def test_a_sequence_for_a_nonlinear_quantity_is_searched(name, guarantee):
    options = {"method": "split", "burn_in": 60, "batch_size": 60, "random_seed": 1}
    sequence = pu.confidence_sequence(name, model=poisson_regression(), **options)
    assert sequence.guarantee == sequence.maximum == guarantee


@pytest.mark.parametrize(("name", "guarantee"), [("b", "proved"), ("product", "searched")])
def test_version_2_called_such_a_sequence_proved(name, guarantee, tmp_path):
    dataset = xr.load_dataset(DATA / "version_2" / "sequence.nc", engine="h5netcdf")
    record = json.loads(dataset.attrs["record"])
    assert record["checkpoint"]["report"]["maximum"] == "proved"
    record["checkpoint"]["settings"] |= {"variable": name, "method": None}
    dataset.assign_attrs(record=json.dumps(record)).to_netcdf(tmp_path / "a.nc", engine="h5netcdf")
    assert pu.load(tmp_path / "a.nc").guarantee == guarantee
