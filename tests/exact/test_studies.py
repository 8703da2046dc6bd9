"""A meta-analysis of counts, with a baseline and an effect for each study."""

import itertools

import bambi
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from exact_nulls import Tester, is_within_level
from scipy import integrate, optimize, special, stats

import pymc_universal as pu
from pymc_universal._exact.studies.evidence import Evidence
from pymc_universal._exact.studies.model import Member

QUIET = {"random_seed": 1, "progressbar": False}
SIZES = np.random.default_rng(0).integers(80, 900, (2, 10))
BASELINES = np.linspace(-5.2, -3.2, 10)


def draw(rng, mu, tau, share=0.0, sizes=SIZES, baselines=BASELINES):
    effects = rng.normal(mu, tau, len(baselines))
    return rng.binomial(sizes, special.expit(baselines + np.outer([share, share + 1], effects)))


def trials(events, share=0.0, sizes=SIZES, change=""):
    count = events.shape[1]
    study, treated = np.tile(np.arange(count), 2), np.repeat([0, 1], count)
    with pm.Model() as model:
        mu, tau = pm.Normal("mu", 0, 2), pm.HalfNormal("tau")
        pm.Deterministic("benefit", 1 - 2 * mu)
        pm.Deterministic("odds_ratio", pm.math.exp(mu))
        if change == "heavy tails":
            effect = pm.StudentT("effect", 4, mu=mu, sigma=tau, shape=count)
        elif change == "moderator":
            effect = pm.Normal("effect", mu + pm.Normal("b") * np.arange(count), tau)
        elif change == "own spreads":
            effect = pm.Normal("effect", mu, tau * np.arange(1, count + 1))
        else:
            effect = pm.Normal("effect", mu, tau, shape=count)
        eta = pm.Normal("baseline", -4, 3, shape=count)[study] + effect[study] * (treated + share)
        if change == "rates":
            pm.Poisson("events", sizes.ravel() * pm.math.exp(eta), observed=events.ravel())
        else:
            pm.Binomial("events", sizes.ravel(), logit_p=eta, observed=events.ravel())
    return model


def tails_of(model, events, name="mu"):
    chosen = Tester({name: 0.1}, model).chosen(events.ravel())
    return chosen and chosen.test.entry.tails


def conditional_interval(events):
    """The hypergeometric-Normal model's profile interval, at Student's critical value."""
    grid, mu = np.linspace(-8, 8, 641), np.linspace(-3, 2, 501)
    by_study = []
    for (n0, n1), (k0, k1) in zip(SIZES.T, events.T, strict=True):
        k = np.arange(k0 + k1 + 1)
        logs = stats.hypergeom.logpmf(k, n0 + n1, n1, k0 + k1) + np.outer(grid, k)
        by_study.append(special.softmax(logs, axis=1)[:, k1])
    laws = (
        special.softmax(-((grid - mu[:, None]) ** 2) / 2 / tau**2, 1)
        for tau in np.linspace(0.03, 2, 30)
    )
    profile = np.max([np.log(each @ np.transpose(by_study)).sum(axis=1) for each in laws], axis=0)
    return mu[profile > profile.max() - stats.t.isf(0.025, 9) ** 2 / 2][[0, -1]]


@pytest.fixture(scope="module")
def events():
    return draw(np.random.default_rng(1), -0.9, 0)


@pytest.mark.parametrize(("share", "change"), [(0, ""), (-0.5, ""), (0, "rates")])
def test_a_plain_effect_is_found(events, share, change):
    found = pu.universal_test({"mu": 0}, model=trials(events, share, change=change), **QUIET)
    assert found.reject
    assert found.e_value == pytest.approx(0.5 / np.sqrt(found.p_value))


def test_the_interval_is_near_the_conditional_likelihoods(events):
    found = pu.confidence_set(
        ["mu", "benefit", "odds_ratio"], model=trials(events), simultaneous=False, **QUIET
    )
    (low, high), wanted = found.interval("mu"), conditional_interval(events)
    assert low < wanted.mean() < high < 0
    assert 0.9 < (high - low) / np.ptp(wanted) < 1.4
    assert found.interval("benefit") == pytest.approx((1 - 2 * high, 1 - 2 * low))
    assert found.interval("odds_ratio") == pytest.approx(np.exp([low, high]))
    assert "power is low" not in str(found)
    assert found.p_value({"mu": high + 0.02}) < 0.05 < found.p_value({"mu": high - 0.05})


def test_a_baseline_has_clopper_and_pearsons_interval(events):
    found = pu.confidence_set("baseline[7]", model=trials(events), **QUIET)
    wanted = stats.binomtest(events[0, 7], SIZES[0, 7]).proportion_ci()
    assert found.interval("baseline[7]") == pytest.approx(special.logit(wanted))
    rates = pu.confidence_set("baseline[7]", model=trials(events, change="rates"), **QUIET)
    wanted = stats.chi2.ppf([0.025, 0.975], 2 * events[0, 7] + np.array([0, 2])) / 2
    assert rates.interval("baseline[7]") == pytest.approx(np.log(wanted / SIZES[0, 7]))


def test_the_spread_of_large_studies_has_the_q_profiles_interval(rng):
    sizes = 100 * SIZES
    events = draw(rng, -0.5, 0.5, sizes=sizes)
    found = pu.confidence_set("tau", model=trials(events, sizes=sizes), **QUIET).interval("tau")
    y = np.diff(special.logit(events / sizes), axis=0)[0]
    variances = (1 / events + 1 / (sizes - events)).sum(axis=0)

    def excess(tau, chance):
        weights = 1 / (variances + tau**2)
        return weights @ (y - np.average(y, weights=weights)) ** 2 - stats.chi2.isf(chance, 9)

    wanted = [optimize.brentq(excess, 0, 9, args=(each,)) for each in (0.025, 0.975)]
    assert 0.85 * wanted[0] < found[0] < wanted[0] < wanted[1] < found[1] < 1.25 * wanted[1]


@pytest.mark.parametrize("formula", ["t + (t|s)", "t + C(s) + (0 + t|s)"])
def test_bambis_random_slope_is_the_same_design(events, formula):
    columns = {
        "y": events.ravel(),
        "n": SIZES.ravel(),
        "t": np.repeat([0, 1], 10),
        "s": [*range(10)] * 2,
    }
    model = bambi.Model(f"p(y, n) ~ {formula}", pd.DataFrame(columns), family="binomial")
    evidence = tails_of(model, events, "t").evidence
    order = np.argsort(evidence.studies.sizes[0])
    assert np.array_equal(evidence.events[:, order], events[:, np.argsort(SIZES[0])])
    assert not evidence.studies.shares.any()


@pytest.mark.parametrize("change", ["heavy tails", "moderator", "own spreads"])
def test_another_law_of_the_effects_is_not_simulated(events, change):
    assert tails_of(trials(events, change=change), events) is None


def test_groups_that_join_studies_are_not_simulated(events):
    assert Tester({"mu": 0}, trials(events), groups=np.arange(20) % 10).chosen(events.ravel())
    assert not Tester({"mu": 0}, trials(events), groups=np.arange(20) % 5).chosen(events.ravel())


def test_a_member_has_the_models_own_law(events):
    tester = Tester({"mu": 0.3}, trials(events, -0.5))
    evidence = tester.chosen(events.ravel()).test.entry.tails.evidence
    member = evidence.studies.member(tester.natural({"tau": 2.0, "baseline": BASELINES}))

    def density(effect, study):
        chances = special.expit(BASELINES[study] + np.array([-0.5, 0.5]) * effect)
        chance = stats.binom.pmf(events[:, study], SIZES[:, study], chances).prod()
        return (
            chance * stats.norm.pdf(effect, 0.3, 2) / special.binom(SIZES, events)[:, study].prod()
        )

    wanted = [integrate.quad(density, -12, 12, (g,), epsabs=0, points=[-1])[0] for g in range(10)]
    assert evidence.log_likelihoods(member).sum() == pytest.approx(np.log(wanted).sum(), abs=1e-3)


def test_the_confining_e_value_has_a_mean_of_1():
    sizes = np.array([[1, 2, 1], [2, 1, 1]])
    studies = tails_of(trials(sizes, sizes=sizes), sizes).evidence.studies
    member, total = Member(0.4, 1.5, np.array([-1, 0, 0.5])), 0
    for table in itertools.product(*(range(int(n) + 1) for n in studies.sizes.ravel())):
        evidence = Evidence(studies, np.reshape(table, (2, 3)))
        chance = (
            np.exp(evidence.log_likelihoods(member).sum())
            * special.binom(studies.sizes, evidence.events).prod()
        )
        total += chance * np.exp(evidence.log_e_value(member))
    assert total == pytest.approx(1)


def test_no_likely_member_passes_the_p_value(events, rng):
    tester = Tester({"mu": -0.4}, trials(events))
    found = tester(events.ravel())
    fitted = special.logit((events.sum(axis=0) + 0.5) / (SIZES[0] + np.exp(-0.4) * SIZES[1]))
    members = (
        {"tau": tau, "baseline": fitted + rng.normal(0, 0.2, 10)} for tau in np.linspace(0, 1.5, 15)
    )
    assert (
        0.3 * found.value < max(found.at(tester.natural(each)) for each in members) <= found.value
    )


def test_too_few_events_or_studies_leave_the_interval_open():
    """A huge τ could have given either, and under that only the studies' signs say anything."""
    sparse = np.array([[1, 0, 2, 0, 1, 3, 0, 2, 1, 2], [0] * 10])
    few, sizes = np.array([[9, 7, 11], [1, 0, 2]]), np.full((2, 3), 50)
    for model in (trials(sparse), trials(few, sizes=sizes)):
        assert pu.confidence_set("mu", model=model, **QUIET).interval("mu")[1] > 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "count", "tau", "level"),
    [
        ("mu", 10, 0.6, 0),
        ("mu", 10, 2, -2),
        ("mu", 4, 0.4, 2),
        ("mu", 4, 15, 2),
        ("tau", 10, 0.6, 0),
    ],
)
def test_the_size(name, count, tau, level, rng):
    """The search is run wherever the true member leaves room for a rejection."""
    sizes, baselines = SIZES[:, :count], BASELINES[:count] + level
    sets = [draw(rng, 0.5, tau, 0, sizes, baselines) for _ in range(500)]
    truth = {"mu": 0.5, "tau": tau, "baseline": baselines}
    tester = Tester({name: truth.pop(name)}, trials(sets[0], sizes=sizes))
    natural, at_truth, whole = tester.natural(truth), [], []
    for seed, each in enumerate(sets):
        chosen = tester.chosen(each.ravel(), seed)
        at_truth.append(
            min(chosen.test.entry.tails.p_value_at(natural, side, 2) for side in (1, -1))
        )
        whole.append(chosen.run(0.0).value if at_truth[-1] < 0.2 else 1.0)
    rejected = np.sum(np.array([at_truth, whole]) <= 0.05, axis=1)
    n_below = np.sum(np.less(whole, np.minimum(at_truth, 1)))
    print(f"\n{name}, {count}, {tau}: {rejected} of 500; {n_below} below")
    assert all(is_within_level(each, len(sets)) for each in rejected)


def test_entries_with_no_evidence_have_an_e_value_below_1(events):
    shares = special.logit((events[0] + 0.25) / SIZES[0])
    found = pu.confidence_set("baseline", model=trials(events), **QUIET)
    assert np.exp(found.log_e_value({"baseline": shares})) == pytest.approx(0.5)
