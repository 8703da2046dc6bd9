"""Totals are dealt into parts: for a split, and for the first rows of a stream."""

import itertools

import bambi
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import pymc_universal as pu
from pymc_universal._likelihood import trials
from pymc_universal._sequential import totals

SEED = {"random_seed": 1}
HOURS = np.array([0.5, 1.0, 2.0])


def poisson(counts):
    with pm.Model() as model:
        rate = pm.HalfNormal("rate", 10) * HOURS[: len(counts)]
        pm.Poisson("y", rate, observed=pm.Data("counts", counts))
    return model


def test_poisson_packets_are_independent_poisson_counts(rng):
    shares = np.array([0.3, 0.7])
    packets = np.array([trials.deal(y, shares, rng)[0] for y in rng.poisson(4, 5000)])
    np.testing.assert_allclose(packets.mean(axis=0), 4 * shares, atol=0.08)
    np.testing.assert_allclose(np.cov(packets.T), np.diag(4 * shares), atol=0.2)


def test_one_poisson_count_is_split_by_exposure():
    """With a fixed numerator, the e-value is that of D0's count, which has half the exposure."""
    options = {"estimator": {"rate": 900}, "splits": pu.CrossFit(), **SEED}
    result = pu.split_lrt({"rate": 700}, model=poisson([440]), **options)
    whole = stats.poisson.logpmf(440, 450) - stats.poisson.logpmf(440, 350)
    assert np.sum(result.log_e_values) == pytest.approx(whole)
    in_d0 = (result.log_e_values + 50) / np.log(9 / 7)
    np.testing.assert_allclose(in_d0, np.round(in_d0), atol=1e-6)
    assert "exposure" in repr(result)


@pytest.mark.parametrize(("most", "is_dealt"), [(1, False), (2, True)])
def test_survival_times_in_poisson_form_are_not_dealt(most, is_dealt, rng):
    times, events = rng.exponential(size=20), rng.permutation(np.arange(20) % (most + 1))
    with pm.Model():
        pm.Poisson("events", pm.LogNormal("hazard") * times, observed=events)
        test = pu.split_lrt({"hazard": 1}, random_seed=1)
        stream = pu.sequential_lrt({"hazard": 1}, random_seed=1)
    assert (test.splits.n_units > 20) == is_dealt
    assert (stream.checkpoint.totals is not None) == is_dealt


def test_counts_that_may_be_each_others_covariates_are_not_dealt():
    cases = np.array([40, 60, 50, 45])
    with pm.Model():
        pm.Poisson("cases", pm.HalfNormal("rate", 100), observed=cases)
        pm.Poisson("deaths", pm.HalfNormal("risk") * cases, observed=[4, 7, 3, 5])
        assert pu.split_lrt({"risk": 0.1}, splits=2, **SEED).splits.n_units == 4


@pytest.mark.parametrize("is_shared", [True, False])
def test_binomial_totals_are_dealt_only_if_they_share_their_covariates(is_shared):
    dose, first = np.array([0.0, 1, 2, 3]), np.array([4, 6, 9, 15])
    with pm.Model():
        b = pm.Normal("b")
        pm.Binomial("first", 20, logit_p=b * dose, observed=first)
        x = dose if is_shared else first / 20
        pm.Binomial("second", 20, logit_p=b * x, observed=[9, 12, 11, 16])
        result = pu.split_lrt({"b": 0}, splits=2, **SEED)
    assert ("Packets" in result.report.units) == is_shared


@pytest.mark.parametrize("layout", ["variables", "columns"])
def test_the_first_days_e_value_has_a_mean_of_one_in_a_funnel(layout, monkeypatch):
    """Every outcome and every deal is listed. The second count is out of the first."""
    n_visits, chance = 3, 0.6
    with pm.Model() as model:
        p = pm.Beta("p", 2, 2)
        n, y = pm.Data("n", [[n_visits, 1]]), pm.Data("counts", [[1, 1]])
        if layout == "columns":
            pm.Binomial("y", n, p, observed=y)
        else:
            for step in range(2):
                pm.Binomial(f"y{step}", n[:, step], p, observed=y[:, step])
    real, dealt = trials.deal, []

    def deal(total, parts, rng):
        if parts.ndim == 2:
            return real(total, parts, rng)
        return np.array(dealt.pop(0)), parts

    monkeypatch.setattr(trials, "deal", deal)

    def deals(size):
        parts = totals._two_sizes(np.int64(size))
        for counts in itertools.product(*(range(each + 1) for each in parts)):
            yield counts, stats.binom.pmf(counts, parts, chance).prod()

    mean = 0.0
    for first, first_chance in deals(n_visits):
        for second, second_chance in deals(sum(first)):
            dealt[:] = first, second
            data = {"n": [[n_visits, sum(first)]], "counts": [[sum(first), sum(second)]]}
            pm.set_data(data, model=model)
            result = pu.sequential_lrt({"p": chance}, model=model, **SEED)
            mean += first_chance * second_chance * result.e_value
    assert mean == pytest.approx(1, abs=1e-6)


def test_a_sample_ratio_is_checked_on_the_first_day(rng):
    shares, n = np.array([0.5, 0.25, 0.25]), rng.integers(15_000, 25_000, 7)
    counts = rng.multinomial(n, [0.53, 0.25, 0.22])
    with pm.Model():
        pm.Multinomial("counts", n, pm.Dirichlet("share", np.ones(3)), observed=counts)
        result = pu.sequential_lrt({"share": shares}, **SEED)
        only_trained = pu.sequential_lrt({"share": shares}, burn_in=8, **SEED)
    assert result.times.tolist() == list(range(1, 8)) and result.stopping_time == 1
    whole = counts.sum(axis=0)
    best = whole @ np.log(whole / whole.sum() / shares)
    assert 0.55 * best < result.log_e_value < best
    assert not len(only_trained.times)


@pytest.mark.parametrize(
    ("family", "formula"), [("binomial", "p(k, n) ~ arm"), ("poisson", "k ~ arm + offset(log_n)")]
)
def test_daily_resuming_gives_the_same_path(family, formula, rng, tmp_path):
    table = pd.DataFrame({"arm": ["a", "b"] * 6, "n": rng.integers(80_000, 120_000, 12)})
    table["k"] = rng.binomial(table.n, np.where(table.arm == "a", 0.01, 0.015))
    table["log_n"] = np.log(table.n)
    models = [bambi.Model(formula, table[:rows], family=family) for rows in (2, 6, 12)]
    result = sequence = None
    for model in models:
        result = pu.sequential_lrt({"arm": 0}, model=model, resume=result, **SEED)
        sequence = pu.confidence_sequence("arm", model=model, resume=sequence, **SEED)
        for each in (result, sequence):
            each.save(tmp_path / f"{each._kind}.nc")
        result, sequence = (pu.load(tmp_path / f"{e._kind}.nc") for e in (result, sequence))
    at_once = pu.sequential_lrt({"arm": 0}, model=models[-1], **SEED)
    assert result.stopping_time == 2
    np.testing.assert_array_equal(result.times, at_once.times)
    np.testing.assert_allclose(result.log_e_values, at_once.log_e_values, atol=0.05)
    np.testing.assert_array_equal(sequence.times, result.times)
    assert 0 < sequence.lower[1] < sequence.lower[-1] < np.log(1.5) < sequence.upper[-1]


def test_small_counts_lose_at_most_the_stake(rng):
    with pm.Model():
        pm.Poisson("y", pm.HalfNormal("rate", 3), observed=rng.poisson(1.4, 80))
        opened, plain = (pu.sequential_lrt({"rate": 1}, burn_in=b, **SEED) for b in (None, 5))
    assert opened.log_e_values[4] >= np.log1p(-totals.WEIGHT)
    np.testing.assert_allclose(opened.log_e_values[5:], opened.log_e_values[4] + plain.log_e_values)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["Binomial", "Poisson"])
def test_error_rates_of_daily_totals(family, rng):
    arm, n = np.arange(16) % 2, rng.integers(500, 5_000, 16)
    with pm.Model() as model:
        risk = pm.math.invlogit(pm.Normal("a", 0, 3) + pm.Normal("b") * arm)
        y = pm.Data("counts", n // 10)
        if family == "Binomial":
            pm.Binomial("y", n, risk, observed=y)
        else:
            pm.Poisson("y", n * risk, observed=y)
    errors = []
    for _ in range(50):
        counts = rng.binomial(n, 0.1) if family == "Binomial" else rng.poisson(0.1 * n)
        pm.set_data({"counts": counts}, model=model)
        options = {"model": model, "alpha": 0.2, "random_seed": rng}
        sequence = pu.confidence_sequence("b", **options)
        tests = (pu.sequential_lrt({"b": 0}, **options), pu.split_lrt({"b": 0}, **options))
        errors.append(
            [not sequence.lower[-1] <= 0 <= sequence.upper[-1], *(t.reject for t in tests)]
        )
    print(f"\n{family}: errors of the sequence, its test and the split {np.mean(errors, axis=0)}")
    assert (np.mean(errors, axis=0) <= 0.2).all()
