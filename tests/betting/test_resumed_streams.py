"""Resuming, the newer families, quantiles, and sampling without replacement."""

import itertools
import math
from functools import partial

import numpy as np
import pytest
from scipy import stats

import pymc_universal as pu
from pymc_universal._betting.quantiles import _Counts

UNIT = pu.Bounded(0, 1)
SQUARE = pu.MomentConstraints([np.square], [1], support=(0, np.inf))
FAMILIES = [UNIT, pu.MomentBound(2, 1), pu.CentredMomentBound(2, 0.1), pu.SubGaussian(0.5), SQUARE]
FAMILIES += [pu.CentredMomentBound(1.5, 0.2), pu.FiniteVariance()]
CALLS = {
    **{f"test {f}": partial(pu.mean_test, mean=0.4, family=f) for f in FAMILIES},
    **{f"sequence {f}": partial(pu.mean_confidence_sequence, family=f) for f in FAMILIES},
    **{
        f"klinf {f}": partial(pu.mean_test, mean=0.4, family=f, method="klinf")
        for f in FAMILIES[:2]
    },
    "population": partial(pu.mean_confidence_sequence, family=UNIT, population_size=700),
    "quantile test": partial(pu.quantile_test, value=0.3, q=0.4),
    "quantile": partial(pu.quantile_confidence_sequence, q=0.8),
    "quantile of a population": partial(
        pu.quantile_confidence_sequence, q=0.3, population_size=600
    ),
}


def paths(result):
    return result.summary().select_dtypes(float).to_numpy()


@pytest.mark.parametrize("name", CALLS)
def test_a_saved_stream_gives_the_path_of_one_call(name, rng, tmp_path):
    x, call = rng.beta(2, 2, 600), CALLS[name]
    call(x[1:150], resume=call(x[:1])).save(tmp_path / "so_far.nc")
    resumed = call([], resume=call(x[150:], resume=pu.load(tmp_path / "so_far.nc")))
    np.testing.assert_allclose(paths(resumed), paths(call(x)), atol=1e-7)
    assert resumed.exact == ("FiniteVariance" not in name) != ("Asymptotic" in repr(resumed))


@pytest.mark.parametrize("family", FAMILIES, ids=repr)
def test_two_arms_of_any_family(family, rng):
    x, y = rng.beta(6, 2, 1500), rng.beta(2, 6, 1500)
    whole = pu.mean_difference_sequence(x, y, family=family)
    assert 0 < whole.lower[-1] < 0.5 < whole.upper[-1]
    first = pu.mean_difference_sequence(x[:400], y[:400], family=family)
    resumed = pu.mean_difference_sequence(x[400:], y[400:], family=family, resume=first)
    np.testing.assert_allclose(paths(resumed), paths(whole), atol=1e-5)
    assert pu.mean_difference_test(x, y, family=family).reject
    assert not pu.mean_difference_test(x, y, 0.5, family=family).reject


def test_no_row_is_counted_twice(rng):
    x, call = rng.random(300), CALLS[f"sequence {UNIT}"]
    first = call(x[:200])
    np.testing.assert_allclose(paths(call(x, resume=first)), paths(call(x)), atol=1e-7)
    for repeat in (x[:100], x[150:], x[100:200]):
        with pytest.raises(ValueError, match="repeats some of the 200 rows"):
            call(repeat, resume=first)
    with pytest.raises(ValueError, match="`family` was"):
        pu.mean_confidence_sequence(x[200:], family=pu.Bounded(0, 2), resume=first)
    with pytest.raises(TypeError, match="earlier result of `mean_test`"):
        pu.mean_test(x[200:], 0.5, family=UNIT, resume=first)


@pytest.mark.parametrize("order", [1.3, 2])
def test_a_centred_bet_is_fair_for_laws_on_the_edge_of_the_family(order):
    family = pu.CentredMomentBound(order, 1)
    for chance, shift in itertools.product((0.5, 0.1, 1e-3, 0.9, 0.999), (0, -0.3, -5)):
        values, chances = np.array([1 - chance, -chance]), np.array([chance, 1 - chance])
        values = values / (chances @ np.abs(values) ** order) ** (1 / order) + shift
        tests = (pu.mean_test([v], 0, family=family, alternative="greater") for v in values)
        assert chances @ [test.e_value for test in tests] <= 1 + 1e-12


def test_a_centred_bound_does_not_care_where_the_mean_is(rng):
    x, family = rng.standard_t(3, 4000), pu.CentredMomentBound(2, 3)
    near, far = (pu.mean_confidence_sequence(x + shift, family=family) for shift in (0, 1e6))
    assert -0.25 < near.lower[-1] < 0 < near.upper[-1] < 0.25
    np.testing.assert_allclose(far.lower[-1] - 1e6, near.lower[-1], atol=1e-5)
    assert pu.klinf(x + 5, 5.3, family=family) == pytest.approx(
        pu.klinf(x - 0.3, 0, family=pu.MomentBound(2, 3)), rel=1e-6
    )


@pytest.mark.parametrize("family", [UNIT, pu.MomentBound(2, 0.5)], ids=repr)
def test_the_mean_e_value_over_every_order_of_a_population(family):
    members = np.array([0, 0, 0.2, 0.7, 1, 1.0])
    call = partial(pu.mean_test, mean=members.mean(), family=family, population_size=6)
    orders = set(itertools.permutations(members))
    means = np.mean([np.exp(call(x).log_e_values) for x in orders], axis=0)
    # Each draw's bet is fair by itself, however far below 1 the earlier ones have left the mean.
    assert (np.diff(means, prepend=1) <= 1e-9).all()


def test_a_whole_population_leaves_no_doubt(rng):
    x = rng.random(400)
    finite = pu.mean_confidence_sequence(x, family=UNIT, population_size=400)
    endless = pu.mean_confidence_sequence(x, family=UNIT)
    np.testing.assert_allclose([finite.lower[-1], finite.upper[-1]], x.mean(), atol=1e-6)
    assert (finite.upper - finite.lower)[350] < 0.6 * (endless.upper - endless.lower)[350]
    median = pu.quantile_confidence_sequence(x, q=0.5, population_size=400)
    assert [median.lower[-1], median.upper[-1]] == np.sort(x)[199:201].tolist()
    with pytest.raises(ValueError, match="drawn only once"):
        pu.mean_test(x, 0.5, family=UNIT, population_size=399)


@pytest.mark.parametrize(("chance", "size"), [(0.5, None), (0.1, None), (0.98, None), (0.3, 1500)])
def test_the_exact_chance_that_a_quantile_is_ever_missed(chance, size):
    rows = np.arange(1.0, 1501)
    with np.errstate(all="ignore"):
        edges = _Counts(chance, size).fewest_rejected(rows, math.log(40))
    alive = np.ones(1)
    for seen, edge in enumerate(edges.astype(int)):
        next_is = (
            chance if size is None else (size * chance - np.arange(len(alive))) / (size - seen)
        )
        alive = (np.r_[alive * (1 - next_is), 0] + np.r_[0, alive * next_is])[:edge]
    assert 0.003 < 1 - alive.sum() <= 0.025


def test_a_quantile_sequence_inverts_the_test_even_with_ties(rng):
    x = rng.poisson(30, 800)
    found = pu.quantile_confidence_sequence(x, q=0.75)
    assert found.lower[-1] <= stats.poisson(30).ppf(0.75) <= found.upper[-1]
    for value, times in itertools.product(np.arange(28, 39, 0.5), (100, 800)):
        above, below = (
            pu.quantile_test(x[:times], value, q=0.75, alternative=side, alpha=0.025).reject
            for side in ("greater", "less")
        )
        assert (above, below) == (value < found.lower[times - 1], value > found.upper[times - 1])


def test_a_resumed_sequence_shows_the_estimate_from_all_the_rows(rng):
    x, y = rng.beta(2, 5, (2, 500))
    mean = partial(pu.mean_confidence_sequence, family=UNIT)
    assert mean(x[200:], resume=mean(x[:200])).estimate == {"mean": pytest.approx(x.mean())}
    gap = partial(pu.mean_difference_sequence, family=UNIT)
    (found,) = gap(x[200:], y[200:], resume=gap(x[:200], y[:200])).estimate.values()
    assert found == pytest.approx(x.mean() - y.mean())
    quantile = partial(pu.quantile_confidence_sequence, q=0.75)
    (found,) = quantile(x[200:], resume=quantile(x[:200])).estimate.values()
    assert found == np.quantile(x, 0.75, method="inverted_cdf")


def test_old_rows_are_skipped_though_their_ends_hold_no_event(tmp_path):
    x = np.zeros(9000)
    x[3000:6000:300] = 1
    calls = (
        lambda n, **resume: pu.mean_test(x[:n], 0.001, family=UNIT, **resume),
        lambda n, **resume: pu.mean_difference_test(x[:n], x[:n], family=UNIT, **resume),
    )
    for call in calls:
        call(8500, resume=call(7000)).save(tmp_path / "rare.nc")
        resumed = call(9000, resume=pu.load(tmp_path / "rare.nc"))
        np.testing.assert_array_equal(resumed.times, call(9000).times)


def test_both_arms_must_be_passed_alike(rng):
    x, y = rng.random((2, 300))
    first = pu.mean_difference_test(x[:100], y[:100], family=UNIT)
    with pytest.raises(ValueError, match="`y` does not start with its old rows"):
        pu.mean_difference_test(x, y[100:], family=UNIT, resume=first)


def test_an_impossible_difference_is_named():
    with pytest.raises(ValueError, match="null difference 2 is outside"):
        pu.mean_difference_test([0.1], [0.2], 2, family=UNIT)
    with pytest.raises(ValueError, match="`difference` must be a finite number"):
        pu.mean_difference_test([0.1], [0.2], np.nan, family=UNIT)
