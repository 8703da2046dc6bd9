"""Nulls, splits and groups as users write them, and the messages when they are wrong."""

import dataclasses
import math

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from helpers import normal_model
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import pymc_universal as pu
from pymc_universal._core import evalues
from pymc_universal._core.splits import Splits, Units

Y = np.random.default_rng(0).normal([1, -1, 2], 1, (20, 3))
MEANS = Y.mean(axis=0)


@pytest.fixture(scope="module")
def arms():
    with pm.Model(coords={"arm": ["a", "b", "<i>c</i>"]}) as model:
        pm.Normal("y", pm.Normal("mu", dims="arm"), 1, observed=Y)
    return model


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (0, [0, 0, 0]),
        ([1, 2, 3], [1, 2, 3]),
        (pd.Series([1, 2, 3], dtype="Int64"), [1, 2, 3]),
        ({"b": 5}, [MEANS[0], 5, MEANS[2]]),
        (pd.Series({"b": 5, "a": 4}), [4, 5, MEANS[2]]),
        (xr.DataArray([3, 2, 1], {"arm": ["<i>c</i>", "b", "a"]}), [1, 2, 3]),
        (pu.Between(upper=0), [0, MEANS[1], 0]),
        ({"a": pu.Between(3, 4), "b": 0}, [3, 0, MEANS[2]]),
    ],
)
def test_ways_to_write_a_null(arms, given, expected):
    fit = pu.fit_mle({"mu": given}, model=arms)
    np.testing.assert_allclose(fit.point["mu"], expected, atol=1e-6)
    assert fit.log_likelihood == pytest.approx(stats.norm.logpdf(Y, expected).sum())


@pytest.mark.parametrize(
    ("null", "options", "message"),
    [
        ({"mew": 0}, {}, "no variable `mew`"),
        ({"y": 0}, {}, "not a parameter"),
        ({"sigma": -1}, {}, "outside its support"),
        ({"sigma": 0}, {}, "outside the distribution's range"),
        ({"sigma": pu.Between(-3, -1)}, {}, "outside its support"),
        ({"sigma": pu.Between(0, np.inf)}, {}, "restricts nothing"),
        ({}, {}, "restricts nothing"),
        ({"mu": [1, 2]}, {}, "shape"),
        ({"mu": {"a": 1}}, {}, "is one number"),
        ({"mu": "zero"}, {}, "must be a number"),
        ({"mu": np.nan}, {}, "cannot be fixed at nan"),
        ("mu = 0", {}, "must be a dict"),
        ({"mu": 0}, {"alpha": 5}, "`alpha`"),
        ({"mu": 0}, {"splits": 0}, "`splits`"),
        ({"mu": 0}, {"splits": 10**9}, "limit of 20,000"),
        ({"mu": 0}, {"splits": pu.AllSplits()}, "limit of 20,000"),
        ({"mu": 0}, {"splits": pu.KFold(61)}, "Too few rows"),
        ({"mu": 0}, {"splits": [[0, 0, 1]]}, "repeats a row"),
        ({"mu": 0}, {"splits": [[60]]}, "0 to 59"),
        ({"mu": 0}, {"splits": [range(60)]}, "leaves D1 empty"),
        ({"sigma": pu.Between(0, 1)}, {"splits": [[3]]}, "Too few rows"),
        ({"mu": 0}, {"groups": [1, 2]}, "2 labels"),
        ({"mu": 0}, {"groups": "site"}, "not a dim"),
        ({"mu": 0}, {"groups": [None] + [1] * 59}, "no label for row 0"),
        ({"mu": 0}, {"groups": np.arange(60) // 2, "splits": [[0]]}, "both sides"),
        ({"mu": 0}, {"backend": "jax"}, "`backend`"),
    ],
)
def test_bad_arguments(normal, null, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        pu.split_lrt(null, model=normal, **options)


@pytest.mark.parametrize(
    ("y", "message"),
    [([1.0], "Too few rows"), ([1, np.inf, 2], r"inf at index \[1\]"), ([0.0] * 9, "unbounded")],
)
def test_bad_data(y, message):
    with pytest.raises(ValueError, match=message):
        pu.split_lrt({"mu": 0}, model=normal_model(np.array(y)))


def test_data_that_the_model_cannot_produce():
    with pm.Model():
        pm.Exponential("y", pm.HalfNormal("rate"), observed=[1.0, 2.0, -3.0, 1.0])
        with pytest.raises(ValueError, match="row 2"):
            pu.split_lrt({"rate": 1})


@pytest.mark.long
def test_the_recorded_seed_reproduces_a_result_on_any_cores(normal):
    first = pu.split_lrt({"mu": 0}, model=normal, splits=4)
    again = pu.split_lrt({"mu": 0}, model=normal, splits=4, random_seed=first.random_seed, cores=2)
    np.testing.assert_array_equal(first.log_e_values, again.log_e_values)
    other = pu.split_lrt({"mu": 0}, model=normal, splits=4, random_seed=first.random_seed + 1)
    assert other.log_e_value != first.log_e_value


def test_all_splits_need_no_seed():
    model = normal_model(Y[:6, 0])
    first, second = (pu.split_lrt({"mu": 0}, model=model, splits=pu.AllSplits()) for _ in "12")
    assert len({tuple(d0) for d0 in first.splits}) == math.comb(6, 3)
    assert first.log_e_value == pytest.approx(second.log_e_value)


def test_groups_by_the_dim_that_rows_index(rng):
    site = rng.integers(0, 6, 40)
    with pm.Model(coords={"site": list("abcdef")}):
        pm.Normal("y", pm.Normal("mu", dims="site")[site], 1, observed=rng.normal(size=40))
        result = pu.split_lrt({"mu": 0}, groups="site", splits=4)
    for d0 in result.splits:
        np.testing.assert_array_equal(d0, np.flatnonzero(np.isin(site, site[d0])))


def test_a_result_reads_well_and_is_frozen(arms):
    result = pu.split_lrt({"mu": {"<i>c</i>": 2}}, model=arms, splits=4, random_seed=0)
    assert "not evidence for the null" in " ".join(repr(result).split())
    assert "mu[&lt;i&gt;c&lt;/i&gt;] = 2" in result._repr_html_()
    assert "<code>check_model</code>" in result._repr_html_()
    marked = dataclasses.replace(result, null="`<b>x</b>` = 0")
    assert "<code>&lt;b&gt;x&lt;/b&gt;</code> = 0" in marked._repr_html_()
    assert result.summary().p_value.item() == result.p_value
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.alpha = 0.5


SCHEMES = [pu.Holdout(0.3), pu.CrossFit(), pu.KFold(2), pu.Subsample(3, 0.9), pu.Ordered()]


@given(
    st.lists(st.integers(0, 9), min_size=2).filter(lambda g: len(set(g)) > 1),
    st.sampled_from(SCHEMES),
)
def test_splits_partition_whole_groups(labels, scheme):
    group = pd.factorize(np.array(labels))[0]
    splits = Splits.draw(scheme, Units(group, (np.unique(group),)), np.random.default_rng(0))
    for number in range(len(splits)):
        d0, d1 = splits.sides(number)
        assert len(d0) * len(d1) > 0
        assert sorted([*d0, *d1]) == list(range(len(group)))
        assert not set(group[d0]) & set(group[d1])


@given(st.lists(st.floats(-1e5, 1e5), min_size=1))
def test_the_mean_of_e_values_neither_overflows_nor_underflows(values):
    mean = evalues.log_mean(values)
    assert max(values) - math.log(len(values)) - 1e-6 <= mean <= max(values) + 1e-6
